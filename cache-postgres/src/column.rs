//! From a column's value to the Rust values that a reader may have put in its key.
//!
//! The feed cannot know a reader's type, and types print one value differently: `chrono` has a `T`
//! where `time` has a space. So it evicts the key of each usual type.

use std::collections::BTreeSet;

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use heck::{ToKebabCase, ToLowerCamelCase, ToShoutySnakeCase, ToSnakeCase, ToUpperCamelCase};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

#[derive(Deserialize)]
pub(crate) struct Column {
    pub(crate) name: String,
    /// `None` if a migration has dropped the column, or given it a type that is not supported.
    #[serde(rename = "type")]
    kind: Option<Type>,
}

/// As `column_type` in `sql/catalog.sql` names them.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    Integer,
    Bool,
    Text,
    Bpchar,
    Citext,
    Enum,
    Bytea,
    Date,
    Time,
    Timestamp,
    Timestamptz,
}

/// Serializes as the reader's value does.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
pub(crate) enum Argument {
    Null(Option<()>),
    Integer(i64),
    Bool(bool),
    Text(String),
    #[serde(serialize_with = "unit_variant")]
    Variant(&'static str),
    #[serde(serialize_with = "bytes")]
    Bytes(Vec<u8>),
    // The `time` crate writes text or tuples, depending on the features that the program gives it.
    Date(time::Date),
    Time(time::Time),
    Timestamp(time::PrimitiveDateTime),
    Instant(time::OffsetDateTime),
}

impl Column {
    /// `value` is what PostgreSQL's `to_json` wrote. `None` if it is not of the column's type.
    pub(crate) fn arguments(&self, value: &Value) -> Option<Vec<Argument>> {
        let arguments = match (self.kind?, value) {
            (_, Value::Null) => vec![Argument::Null(None)],
            (Type::Integer, Value::Number(number)) => vec![Argument::Integer(number.as_i64()?)],
            (Type::Bool, Value::Bool(value)) => vec![Argument::Bool(*value)],
            (kind, Value::String(text)) => of_text(kind, text)?,
            _ => return None,
        };
        Some(arguments.into_iter().unique().collect())
    }
}

fn of_text(kind: Type, text: &str) -> Option<Vec<Argument>> {
    let texts = |texts: &[&str]| texts.iter().map(|it| Argument::Text((*it).to_owned())).collect();
    Some(match kind {
        Type::Integer | Type::Bool => return None,
        Type::Text => texts(&[text]),
        Type::Bpchar => texts(&[text, text.trim_end_matches(' ')]),
        Type::Citext => texts(&[text, &text.to_lowercase(), &text.to_ascii_lowercase()]),
        Type::Enum => of_label(text),
        Type::Bytea => vec![Argument::Bytes(hex::decode(text.strip_prefix(r"\x")?).ok()?)],
        // Only a reader that takes text can ask for these.
        _ if ["infinity", "-infinity", "24:00:00"].contains(&text) => texts(&[text]),
        Type::Date => {
            let date: NaiveDate = with_signed_year(text)?.parse().ok()?;
            spellings(format!("{date:?}"), "", to_date(date).map(Argument::Date))
        }
        Type::Time => {
            let time: NaiveTime = text.parse().ok()?;
            spellings(format!("{time:?}"), "", to_time(time).map(Argument::Time))
        }
        Type::Timestamp => {
            let moment: NaiveDateTime = with_signed_year(text)?.parse().ok()?;
            spellings(format!("{moment:?}"), "", to_timestamp(moment).map(Argument::Timestamp))
        }
        Type::Timestamptz => {
            let moment: NaiveDateTime =
                with_signed_year(text)?.strip_suffix("+00:00")?.parse().ok()?;
            let instant = to_timestamp(moment).map(|it| Argument::Instant(it.assume_utc()));
            spellings(format!("{moment:?}"), "Z", instant)
        }
    })
}

/// A Rust enum has the label `in_stock` as `InStock`, unless serde is told to rename it too.
fn of_label(label: &str) -> Vec<Argument> {
    let cases = [
        str::to_owned,
        str::to_upper_camel_case,
        str::to_lower_camel_case,
        str::to_snake_case,
        str::to_shouty_snake_case,
        str::to_kebab_case,
    ];
    let variants = cases.map(|case| Argument::Variant(intern(&case(label))));
    [Argument::Text(label.to_owned())].into_iter().chain(variants).collect()
}

/// Serde takes only a static name for a variant. A database has few labels.
fn intern(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    names.get(name).copied().unwrap_or_else(|| {
        let name: &'static str = String::leak(name.to_owned());
        names.insert(name);
        name
    })
}

/// `chrono` pads a fraction to 3, 6 or 9 digits, and `jiff` pads a negative year to 6.
fn spellings(chrono: String, zone: &str, time: Option<Argument>) -> Vec<Argument> {
    let jiff = if chrono.contains('.') { chrono.trim_end_matches('0') } else { &chrono };
    let jiff = match jiff.strip_prefix('-') {
        Some(unsigned) => format!("-00{unsigned}{zone}"),
        None => format!("{jiff}{zone}"),
    };
    [chrono + zone, jiff].map(Argument::Text).into_iter().chain(time).collect()
}

/// ISO 8601 has no `BC`, and wants a sign on a year of five digits.
fn with_signed_year(text: &str) -> Option<String> {
    let common_era = text.strip_suffix(" BC");
    let (year, rest) = common_era.unwrap_or(text).split_once('-')?;
    let year: i32 = year.parse().ok()?;
    Some(format!("{:+05}-{rest}", if common_era.is_some() { 1 - year } else { year }))
}

fn to_date(date: NaiveDate) -> Option<time::Date> {
    time::Date::from_ordinal_date(date.year(), date.ordinal().try_into().ok()?).ok()
}

fn to_time(time: NaiveTime) -> Option<time::Time> {
    let seconds = time.num_seconds_from_midnight().into();
    Some(time::Time::MIDNIGHT + time::Duration::new(seconds, time.nanosecond().try_into().ok()?))
}

fn to_timestamp(moment: NaiveDateTime) -> Option<time::PrimitiveDateTime> {
    Some(to_date(moment.date())?.with_time(to_time(moment.time())?))
}

fn unit_variant<S: Serializer>(name: &&'static str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_unit_variant("", 0, name)
}

fn bytes<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}
