//! Turns changes into evictions, by the rules that the database holds for every build.

use std::collections::HashMap;

use cache_runtime::external::{Evictions, Rule};
use itertools::Itertools;

use crate::column::{Argument, Column};
use crate::error::Error;
use crate::outbox::{Change, Description, Revision, Values};

/// A row that readers could spell in more ways than this clears its template.
const MOST_SPELLINGS: usize = 1024;

pub(crate) struct Rules {
    pub(crate) revision: Revision,
    by_table: HashMap<i32, Vec<TableRule>>,
}

struct TableRule {
    id: i32,
    rule: Rule,
    /// One for each placeholder.
    columns: Vec<Column>,
}

impl Rules {
    pub(crate) fn of(Description { revision, rules, .. }: Description) -> Result<Self, Error> {
        let mut by_table = HashMap::<_, Vec<_>>::new();
        for stored in rules {
            let rule = stored.text.parse().map_err(Error::Mismatch)?;
            let rule = TableRule { id: stored.id, rule, columns: stored.columns };
            by_table.entry(stored.table_id).or_default().push(rule);
        }
        Ok(Self { revision, by_table })
    }

    pub(crate) fn apply(&self, change: &Change, evictions: &mut Evictions) {
        let rules = self.by_table.get(&change.table_id).into_iter().flatten();
        for rule in rules.filter(|rule| change.rule_id.is_none_or(|id| id == rule.id)) {
            if rule.apply(change, evictions).is_none() {
                evictions.clear(&rule.rule);
            }
        }
    }
}

impl TableRule {
    /// `None` if the change does not show which entries it concerns. Its row may have been written
    /// before a migration added this rule, or changed a column's type.
    fn apply(&self, change: &Change, evictions: &mut Evictions) -> Option<()> {
        let spell = |values: &Option<Values>| match values {
            Some(values) => self.spellings(values),
            None => Some(Vec::new()),
        };
        let (old, new) = (spell(&change.old_values)?, spell(&change.new_values)?);
        if old.is_empty() && new.is_empty() {
            return None;
        }
        evictions.change(&self.rule, &old, &new);
        Some(())
    }

    /// Each list of arguments with which a reader may have asked for the row.
    fn spellings(&self, values: &Values) -> Option<Vec<Vec<Argument>>> {
        let arguments = self.columns.iter().map(|it| it.arguments(values.get(&it.name)?));
        let lists = arguments.collect::<Option<Vec<_>>>()?.into_iter().multi_cartesian_product();
        let lists: Vec<_> = lists.take(MOST_SPELLINGS + 1).collect();
        (lists.len() <= MOST_SPELLINGS).then_some(lists)
    }
}
