//! What a program declares: which entries each table's rows stand behind.

use cache_runtime::Bloom;
use cache_runtime::external::{self, Effect, Rule};
use cache_runtime::testing::KeyProblems;
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// The keys, tags and Bloom filters of a table's rows. Placeholders name columns.
///
/// ```
/// use cache_postgres::Table;
/// use cache_runtime::Bloom;
///
/// static SHOPS: Bloom = Bloom::new("shops", 1_000_000, 0.01);
///
/// let shops = Table::new("shops").key("shop:<id>").bloom(&SHOPS).tag("city:<city>");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Table {
    name: String,
    keys: Vec<String>,
    tags: Vec<String>,
    /// Each with the number of keys that were declared before it.
    filters: Vec<(&'static str, usize)>,
}

/// A rule as the database stores it.
#[derive(Serialize, Deserialize)]
pub(crate) struct RuleText {
    kind: Kind,
    template: String,
    /// Empty unless it is a filter's rule.
    filter: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Key,
    Tag,
    Filter,
}

/// Every rule of a program's tables.
pub(crate) struct Declaration(Vec<Declared>);

#[derive(Serialize)]
struct Declared {
    table: String,
    #[serde(flatten)]
    text: RuleText,
    placeholders: Vec<String>,
    #[serde(skip)]
    rule: Rule,
}

impl Table {
    /// A table, named as in SQL: `shops`, `sales.orders` or `"Order Lines"`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), keys: Vec::new(), tags: Vec::new(), filters: Vec::new() }
    }

    /// Evicts this key for the old and for the new values of each changed row.
    pub fn key(mut self, template: impl Into<String>) -> Self {
        self.keys.push(template.into());
        self
    }

    /// Evicts this tag for the old and for the new values of each changed row.
    pub fn tag(mut self, template: impl Into<String>) -> Self {
        self.tags.push(template.into());
        self
    }

    /// Adds each new row to a filter. Put it right after the key of the function that has the filter.
    ///
    /// The filter gets a member for each key since the previous filter, or if there is none for
    /// every key of the table.
    pub fn bloom(mut self, filter: &Bloom) -> Self {
        self.filters.push((external::filter_name(filter), self.keys.len()));
        self
    }

    fn rules(&self) -> Result<Vec<Declared>, String> {
        if self.keys.is_empty() && self.tags.is_empty() {
            return Err("it evicts nothing; add `.key(..)` or `.tag(..)`".into());
        }
        if self.keys.is_empty() && !self.filters.is_empty() {
            return Err("a Bloom filter holds the values of a key; add `.key(..)`".into());
        }
        let mut texts = Vec::new();
        let mut add = |kind, templates: &[String], filter: &str| {
            let text = |it: &String| RuleText { kind, template: it.clone(), filter: filter.into() };
            texts.extend(templates.iter().map(text));
        };
        add(Kind::Key, &self.keys, "");
        add(Kind::Tag, &self.tags, "");
        let mut start = 0;
        for &(filter, end) in &self.filters {
            let keys = if start < end { &self.keys[start..end] } else { &self.keys };
            add(Kind::Filter, keys, filter);
            start = end;
        }
        let declare = |text: RuleText| {
            if [&self.name, &text.template, &text.filter].iter().any(|it| it.contains('\0')) {
                return Err("PostgreSQL cannot store a name or a template with a NUL".to_owned());
            }
            let rule = text.parse()?;
            let placeholders = rule.placeholders().map(String::from).collect();
            Ok(Declared { table: self.name.clone(), text, placeholders, rule })
        };
        texts.into_iter().map(declare).collect()
    }
}

impl RuleText {
    pub(crate) fn parse(&self) -> Result<Rule, String> {
        let effect = match self.kind {
            Kind::Key => Effect::EvictKey,
            Kind::Tag => Effect::EvictTag,
            Kind::Filter => Effect::Insert(self.filter.clone()),
        };
        Rule::new(effect, &self.template).map_err(|error| format!("`{}`: {error}", self.template))
    }
}

impl Declaration {
    pub(crate) fn of(tables: &[Table]) -> Result<Self, Error> {
        let mut declared = Vec::new();
        for table in tables {
            let refuse = |problem| Error::Declaration { table: table.name.clone(), problem };
            declared.extend(table.rules().map_err(refuse)?);
        }
        Ok(Self(declared))
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter().map(|declared| &declared.rule)
    }

    /// As an SQL literal. A `$` is escaped too, since the literal may stand between dollar quotes.
    pub(crate) fn to_sql(&self) -> String {
        let json = serde_json::json!(self.0).to_string();
        let escaped = json.replace('$', r"\u0024").replace('\'', r"\u0027");
        format!("$json${escaped}$json$")
    }
}

/// Like [`cache_runtime::testing::check_keys`], and also checks the templates of `tables`.
///
/// # Errors
/// Lists what that function does, each key of a table that matches no `#[cached]` key, each tag of
/// a table that nothing attaches, and each table that cannot be used.
///
/// ```
/// use cache_postgres::{Table, check_keys};
///
/// #[cache_runtime::cached(key = "shop:<id>", ttl = 30)]
/// async fn shop(id: i64) -> String {
///     format!("shop {id}")
/// }
///
/// check_keys([Table::new("shops").key("shop:<id>")]).unwrap();
/// check_keys([Table::new("shops").key("shops:<id>")]).unwrap_err();
/// ```
pub fn check_keys(tables: impl AsRef<[Table]>) -> Result<(), KeyProblems> {
    let mut problems = Vec::new();
    for table in tables.as_ref() {
        let found: Vec<_> = match table.rules() {
            Ok(rules) => rules.iter().filter_map(|declared| declared.rule.problem()).collect(),
            Err(problem) => vec![problem],
        };
        problems.extend(found.iter().map(|problem| format!("table {}: {problem}", table.name)));
    }
    external::check_keys_with(problems)
}
