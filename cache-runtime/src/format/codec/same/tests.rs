#![expect(dead_code, reason = "only `Debug` reads the skipped fields")]

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use chrono::{DateTime, Utc};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::json;
use serde_json::value::RawValue;

use super::*;
use crate::format::codec::{Value, encode};

macro_rules! values {
    ($($item:item)*) => {$(#[derive(Clone, Debug, Serialize, Deserialize)] $item)*};
}

/// The message of the refusal, if there is one.
fn refusal<V: Value>(value: &V, same: Same<V>) -> Option<String> {
    encode(value, same, usize::MAX, &mut Vec::new()).err().map(|refusal| refusal.to_string())
}

#[track_caller]
fn assert_stored<V: Value + Debug>(value: &V) {
    assert_eq!(refusal(value, same_by_debug), None, "{value:?}");
}

#[track_caller]
fn assert_refused<V: Value + Debug>(value: &V, words: &str) {
    let message = refusal(value, same_by_debug).unwrap_or_else(|| panic!("{value:?} is stored"));
    assert!(message.contains(words) && !message.contains("private"), "{message}");
}

values! {
    struct Holder<T> { id: u8, part: T }
    struct Skipping<T: Default> { id: u8, #[serde(skip)] part: T }
    /// Equal to every other.
    struct ById<T>(T);
}

impl<T> PartialEq for ById<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

fn holding<T>(part: T) -> Holder<T> {
    Holder { id: 1, part }
}

fn skipping<T: Default>(part: T) -> Skipping<T> {
    Skipping { id: 1, part }
}

const MASKS: [&str; 12] = [
    "SecretBox<str>([REDACTED])",
    "[REDACTED alloc::string::String]",
    "Token([redacted])",
    "Token { .. }",
    "Token(..)",
    "Token(_)",
    "***SECRET***",
    "<hidden>",
    "Sensitive",
    "\"***\"",
    "\"<redacted>\"",
    "\"*** Sensitive Data Redacted ***\"",
];

/// Prints one of the [`MASKS`], or past their end a mere word.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Masked<const MASK: usize>(String);

impl<const MASK: usize> Debug for Masked<MASK> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASKS.get(MASK).unwrap_or(&"Password"))
    }
}

#[test]
fn debug_is_asked_although_the_values_are_equal() {
    let message = refusal(&ById(skipping(true)), same_by_eq_and_debug).unwrap();
    assert!(message.starts_with("`part` would be lost"), "{message}");
    assert_eq!(refusal(&ById(skipping(false)), same_by_eq_and_debug), None);
}

#[test]
fn partial_eq_is_asked_although_the_texts_are_equal() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Login {
        score: f64,
        #[serde(skip)]
        token: Masked<0>,
    }
    let login = |score, token: &str| {
        refusal(&Login { score, token: Masked(token.into()) }, same_by_eq_and_debug)
    };
    assert_eq!(login(1.0, ""), None);
    assert!(login(1.0, "x").unwrap().ends_with("`Debug` hides of `token`"));
    assert!(login(f64::NAN, "x").unwrap().starts_with("`token` cannot be checked"));
}

#[test]
fn a_debug_that_hides_something_is_not_enough() {
    macro_rules! assert_masks {
        ($($mask:literal)*) => {$(
            assert_refused(&holding(Masked::<$mask>("x1".into())), "`part` cannot be checked");
            assert_refused(&vec![skipping(Masked::<$mask>("x1".into()))], "`[0].part` cannot be");
        )*};
    }
    assert_masks!(0 1 2 3 4 5 6 7 8 9 10 11);
    assert_refused(&skipping(Masked::<99>("x1".into())), "shows only a word");
}

#[test]
fn a_mask_that_serde_writes_too_is_not_taken_for_data() {
    values! {
        struct Login { #[serde(serialize_with = "stars")] password: Masked<9> }
    }
    fn stars<S: Serializer>(_: &Masked<9>, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str("***")
    }
    assert_refused(&Login { password: Masked("x1".into()) }, "`password` cannot be checked");
}

#[test]
fn data_that_looks_like_a_mask_is_stored() {
    values! {
        #[serde(rename_all = "snake_case")]
        enum Visibility { Hidden, Private, Redacted, CaseSensitive }
    }
    #[derive(Clone, Serialize, Deserialize)]
    struct Bytes(Vec<u8>);
    impl Debug for Bytes {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "b\"{}\"", self.0.escape_ascii())
        }
    }
    for text in ["***", "[REDACTED]", "..", "...", "<b>", "**bold**\n", "secret", "a { .. }", "_"] {
        assert_stored(&holding(text.to_owned()));
        assert_stored(&holding(json!({ text: [text] })));
    }
    assert_stored(&holding([Visibility::Hidden, Visibility::Private]));
    assert_stored(&holding([Visibility::Redacted, Visibility::CaseSensitive]));
    assert_stored(&holding(RawValue::from_string(r#"{"a":"***"}"#.into()).unwrap()));
    assert_stored(&holding(Bytes(b"***".to_vec())));
    assert_stored(&holding((1..5, ['"', '*', '\'', '{'], Arc::new(Mutex::new(1)))));
}

#[test]
fn fields_that_serde_leaves_out_or_renames_are_stored_if_debug_shows_them() {
    values! {
        #[derive(Default, PartialEq)]
        enum Level { #[default] Normal, High }
        #[serde(rename_all = "camelCase")]
        struct Row {
            access_level: Level,
            #[serde(rename = "type")]
            kind: Level,
            #[serde(rename = "n")]
            name: String,
            #[serde(default, skip_serializing_if = "is_normal")]
            usual: Level,
            #[serde(skip)]
            unset: (Option<String>, Vec<u8>, String, bool, OnceLock<u8>, PhantomData<Level>),
        }
    }
    fn is_normal(level: &Level) -> bool {
        *level == Level::Normal
    }
    let (name, unset) = ("long ".repeat(20), Default::default());
    assert_stored(&Row {
        access_level: Level::High,
        kind: Level::High,
        name,
        usual: Level::Normal,
        unset,
    });
}

#[test]
fn the_insides_of_a_type_that_is_written_as_text_are_not_skipped_fields() {
    values! {
        enum Algorithm { Hmac }
        #[serde(into = "String", from = "String")]
        struct SigningKey { algorithm: Algorithm, id: String }
    }
    impl From<String> for SigningKey {
        fn from(id: String) -> Self {
            Self { algorithm: Algorithm::Hmac, id }
        }
    }
    impl From<SigningKey> for String {
        fn from(key: SigningKey) -> Self {
            key.id
        }
    }
    assert_stored(&holding(vec![SigningKey::from("k".to_owned())]));
}

#[test]
fn only_maps_and_sets_may_change_their_order() {
    fn sorted<S: Serializer>(items: &[u64; 2], to: S) -> Result<S::Ok, S::Error> {
        BTreeSet::from(*items).serialize(to)
    }
    values! {
        struct Sorted(#[serde(serialize_with = "sorted")] [u64; 2]);
    }
    let sets = (0..20).map(|n| ((n, '}'), (0..n).map(|n| format!("{n}, \"{{")).collect()));
    let sets: HashMap<_, HashSet<_>> = sets.collect();

    assert_stored(&holding(sets));
    assert_refused(&holding(Sorted([2, 1])), "`part[0]` would come back changed");
}

#[test]
fn a_refusal_names_the_field_and_the_cause_but_no_data() {
    fn seconds<S: Serializer>(time: &SystemTime, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs())
    }
    fn from_seconds<'de, D: Deserializer<'de>>(from: D) -> Result<SystemTime, D::Error> {
        u64::deserialize(from).map(|seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
    }
    values! {
        struct Chrono { #[serde(with = "chrono::serde::ts_seconds")] at: DateTime<Utc> }
        struct System { #[serde(serialize_with = "seconds", deserialize_with = "from_seconds")] at: SystemTime }
        struct OneWay { #[serde(serialize_with = "seconds")] at: SystemTime }
        struct Required { #[serde(skip_serializing)] hash: String }
        #[serde(untagged)]
        enum Either { First(u8), Second(u8) }
    }
    let at = SystemTime::UNIX_EPOCH + Duration::from_millis(1500);
    let rows = vec![Chrono { at: DateTime::UNIX_EPOCH }, Chrono { at: at.into() }];
    let by_name = HashMap::from([("private".to_owned(), skipping(Some("private".to_owned())))]);

    assert_refused(&Some(holding(rows)), "`part[1].at` would come back changed");
    assert_refused(&holding(System { at }), "`part.at` would come back changed");
    assert_refused(&by_name, "`[_].part` would be lost");
    assert_refused(&skipping(Some(at..at)), "`part` would be lost");
    assert_refused(&holding(Either::Second(1)), "`part` would come back as another variant");
    assert_refused(&vec![OneWay { at }], "rejects what `Serialize` writes for `[0].at`");
    assert_refused(&holding(Required { hash: "private".into() }), "requires `part.hash`");
    assert_refused(&holding(SystemTime::UNIX_EPOCH - Duration::from_secs(1)), "fails on `part`");
}

#[test]
fn a_skipped_field_that_prints_without_end_is_refused() {
    #[derive(Clone, Default)]
    struct Cycle(bool);
    impl Debug for Cycle {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            if self.0 { f.debug_tuple("Cycle").field(self).finish() } else { f.write_str("0") }
        }
    }
    assert_refused(&skipping(Cycle(true)), "`part` would be lost");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), ..Config::default() })]

    #[test]
    fn any_text_is_stored(map in prop::collection::hash_map("[*<>\"'\\\\{}(),: a.é]{0,6}", any::<char>(), 0..5)) {
        assert_stored(&holding(map));
    }

    #[test]
    fn unbalanced_debug_text_hides_no_difference(text in "[\"'\\\\{}()\\[\\],: aé]{0,12}") {
        #[derive(Clone, Serialize, Deserialize)]
        struct Raw(String, #[serde(skip)] u8);
        impl Debug for Raw {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}{}{}", self.0, self.1, self.0)
            }
        }
        let message = refusal(&ById(Raw(text, 1)), same_by_eq_and_debug);
        prop_assert!(message.is_some_and(|message| !message.contains("panicked")));
    }
}
