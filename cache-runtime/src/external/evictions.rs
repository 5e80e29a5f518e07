//! Everything that a batch of changes does to the cache.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Effect, Rule};
use crate::format::generations::Selection;
use crate::format::key::Member;
use crate::protocol::eviction::{FilterUpdate, Target};

/// Evictions, Bloom inserts and clears, for [`Source::apply`](super::Source::apply).
#[derive(Default)]
pub struct Evictions {
    pub(super) targets: BTreeSet<Target>,
}

impl Evictions {
    /// A row has changed. Each item of `old` and `new` has one value for each placeholder of `rule`.
    pub fn change<T: Serialize + PartialEq>(
        &mut self,
        rule: &Rule,
        old: &[Vec<T>],
        new: &[Vec<T>],
    ) {
        let new = if old == new { &[] } else { new };
        let keys = old.iter().chain(new).map(|values| rule.key(values));
        match &rule.effect {
            Effect::EvictKey => keys.for_each(|key| self.targets.extend(Target::entries(&key))),
            Effect::EvictTag => keys.for_each(|tag| self.targets.extend(Target::tags(&tag))),
            Effect::Insert(filter) => {
                for member in new.iter().filter_map(|values| Rule::members(values)).flatten() {
                    self.update(filter, Some(member));
                }
            }
        }
    }

    /// Any row may have changed, so this clears the template, or puts the filter in doubt.
    pub fn clear(&mut self, rule: &Rule) {
        match &rule.effect {
            Effect::EvictKey | Effect::EvictTag => {
                self.targets.insert(Target::Clear(Selection::Template(rule.pattern.clone())));
            }
            Effect::Insert(filter) => self.update(filter, None),
        }
    }

    /// The distinct keys, tags, filter updates and templates.
    #[must_use]
    pub fn count(&self) -> usize {
        self.targets.len()
    }

    /// The distinct templates to clear.
    #[must_use]
    pub fn clears(&self) -> usize {
        self.targets.iter().filter(|target| matches!(target, Target::Clear(_))).count()
    }

    fn update(&mut self, filter: &str, member: Option<Member>) {
        self.targets
            .insert(Target::Filter(FilterUpdate { filter: filter.to_owned().into(), member }));
    }
}
