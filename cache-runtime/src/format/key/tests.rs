use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use chrono::{DateTime, NaiveDate};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::{Serialize, Serializer};
use serde_json::json;
use uuid::Uuid;

use super::{Key, MAX_DEPTH, Member};

fn part<T: Serialize + ?Sized>(value: &T) -> Key {
    let mut key = Key::default();
    key.push_part(value);
    key
}

fn hashed<T: Serialize + ?Sized>(value: &T) -> Key {
    let mut key = Key::default();
    key.push_hashed(value);
    key
}

#[track_caller]
fn assert_distinct<T: Serialize>(values: &[T]) {
    for render in [part::<T>, hashed::<T>] {
        let keys: HashSet<_> = values.iter().map(render).collect();
        assert_eq!(keys.len(), values.len(), "{keys:?}");
    }
}

#[derive(Serialize)]
struct Id<T>(T);

#[derive(Serialize, Clone, Debug, PartialEq)]
enum Filter {
    All,
    Named(String),
    Maybe(Option<Box<Filter>>),
    Range(i64, i64),
    Both { left: Vec<Filter>, right: Vec<Filter> },
}

#[test]
fn simple_values_print_as_themselves() {
    assert_eq!(part(&7_u8), "7");
    assert_eq!(part(&i128::MIN), "-170141183460469231731687303715884105728");
    assert_eq!(part(&true), "true");
    assert_eq!(part(&0.1_f32), "0.1");
    assert_eq!(part(&-0.0_f64), "-0");
    assert_eq!(part(&'é'), "é");
    assert_eq!(part("São Paulo £"), "São Paulo £");
    assert_eq!(part(""), "");
    assert_eq!(part(&Some(Id(Arc::<str>::from("7")))), "7");
    assert_eq!(part(&Filter::All), "All");
    assert_eq!(part(&None::<u8>), "%none");
    assert_eq!(part(&()), "%unit");
    assert_eq!(part(&Uuid::from_u128(7)), "00000000-0000-0000-0000-000000000007");
    assert_eq!(part(&NaiveDate::from_ymd_opt(2024, 2, 29)), "2024-02-29");
    assert_eq!(part(&DateTime::UNIX_EPOCH), "1970-01-01T00%3A00%3A00Z");
}

#[test]
fn text_cannot_reach_another_key_or_slot() {
    assert_eq!(part("a:b{c}"), "a%3Ab%7Bc%7D");
    assert_eq!(part("\0\n\u{7f}\u{85}"), "%00%0A%7F%C2%85");
    assert_eq!(part("%none"), "%25none");
    assert_eq!(part("%tag:x"), "%25tag%3Ax");
}

#[test]
fn the_hashed_form_is_pinned() {
    #[derive(Serialize)]
    struct Query {
        z: (bool, f32, ()),
        a: Vec<Option<i16>>,
        f: Filter,
    }
    let query =
        Query { z: (true, 1.0, ()), a: vec![Some(-258), None], f: Filter::Named("hi".into()) };
    let canonical = b"{\
        s\x01a[-\x02\x02\x01n\x01\0.\
        s\x01fv\x05Nameds\x02hi\
        s\x01z[b\x01\x01f\x08\0\0\0\0\0\0\xF0\x3Fu\0..";
    let long = [b"s\xFF\xFF\0\0\0\0\0\0\0".as_slice(), &[b'x'; 255]].concat();
    let key_of = |bytes: &[u8]| Key::from(format!("%#{}", blake3::hash(bytes)));

    assert_eq!(part(&query), key_of(canonical));
    assert_eq!(part(&"x".repeat(255)), key_of(&long));
}

#[test]
fn a_long_part_is_hashed() {
    let longest = "x".repeat(128);
    assert_eq!(part(&longest), longest.as_str());
    for long in ["x".repeat(129), ":".repeat(43)] {
        assert_eq!(part(&long), hashed(&long));
        assert_eq!(part(&format_args!("{long}")), hashed(&long));
    }
}

#[test]
fn a_hash_ignores_widths_and_wrappers() {
    assert_eq!(hashed(&7_i8), hashed(&Some(Id(7_u128))));
    assert_eq!(hashed("token"), hashed(&String::from("token")));
    assert_eq!(part(&[1_u8, 2]), part(&vec![1_i64, 2]));
}

#[test]
fn values_that_look_alike_differ() {
    let text = hashed("x").to_string();
    assert_distinct(&[None, Some(""), Some("None"), Some("%none"), Some(&text), Some("x")]);
    assert_distinct(&[None, Some(None), Some(Some(None)), Some(Some(Some(())))]);
    assert_distinct(&[0.0, -0.0, f64::NAN, f64::INFINITY, f64::MAX, f64::MIN_POSITIVE]);
    assert_distinct(&[("ab", ""), ("a", "b"), ("", "ab")]);
    assert_distinct(&[vec![], vec![vec![]], vec![vec![0]], vec![vec![], vec![0]]]);
    assert_distinct(&[c"", c"a", c"ab"]);
    assert_distinct(&[json!(1), json!("1"), json!(1.0), json!([1]), json!(null), json!({})]);
    assert_distinct(&[Some(Id(Box::new(json!(true)))), Some(Id(Box::new(json!("true"))))]);
}

#[test]
fn equal_sets_and_maps_give_equal_keys() {
    #[derive(Serialize)]
    struct Search {
        groups: Vec<HashSet<u32>>,
        #[serde(flatten)]
        extra: HashMap<String, HashSet<u32>>,
    }
    // Every new hash set iterates in an order of its own.
    let set = || (0..50).collect::<HashSet<u32>>();
    let map = || (0..50).map(|n| (n.to_string(), set())).collect::<HashMap<_, _>>();
    let search = || Search { groups: vec![set()], extra: map() };

    assert_eq!(part(&set()), part(&BTreeSet::from_iter(set())));
    assert_eq!(part(&map()), part(&BTreeMap::from_iter(map())));
    assert_eq!(part(&search()), part(&search()));
}

#[test]
fn other_collections_keep_their_order() {
    struct SortBy([(&'static str, bool); 2]);
    impl Serialize for SortBy {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_map(self.0)
        }
    }
    let (name, age) = (("name", true), ("age", false));
    let (one, two) = (HashSet::from([1]), HashSet::from([2]));

    assert_distinct(&[SortBy([name, age]), SortBy([age, name])]);
    assert_distinct(&[vec![&one, &two], vec![&two, &one]]);
}

#[test]
fn nesting_past_the_limit_breaks_the_key() {
    #[derive(Serialize)]
    struct Chain(Option<Box<Chain>>);
    let nested =
        |depth| (0..depth).fold(json!(1), |inner, _| serde_json::Value::Array(vec![inner]));
    let mut endless = (0..100_000).fold(Chain(None), |next, _| Chain(Some(Box::new(next))));

    assert!(part(&nested(MAX_DEPTH)).bytes().is_some());
    assert_eq!(part(&nested(MAX_DEPTH + 1)).bytes(), None);
    assert_eq!(part(&endless).bytes(), None);
    // Dropping the chain in one piece would itself overflow the stack.
    while let Some(next) = endless.0.take() {
        endless = *next;
    }
}

#[test]
fn a_failing_placeholder_breaks_every_key_that_holds_it() {
    let borrowed = std::cell::RefCell::new(7);
    let _guard = borrowed.borrow_mut();
    let mut key = Key::from("shop:");
    key.push_key(&part(&borrowed));

    assert_eq!(key.bytes(), None);
    assert_eq!(Member::of(&(1, &borrowed)), None);
}

#[test]
fn a_member_is_the_hash_of_the_key_text() {
    let member = |text: &str| Some(Member(xxhash_rust::xxh3::xxh3_128(text.as_bytes())));

    assert_eq!(Member::of(&7_i32), member("7"));
    assert_eq!(Member::of(&&Id(7_u64)), member("7"));
    assert_eq!(Member::of(&(Id(7), "a:b", "")), member("7:a%3Ab:"));
    assert_eq!(Member::of(&(1, (2, 3))), member(&format!("1:{}", part(&(2, 3)))));
}

/// Few distinct pieces, so that near misses are common.
fn text() -> impl Strategy<Value = String> + Clone {
    let pieces = prop::sample::select(&[":", "%", "%3A", "%none", "None", "All", "a", "{", "\n"]);
    prop_oneof![
        8 => prop::collection::vec(pieces, 0..3).prop_map(|pieces| pieces.concat()),
        1 => prop::collection::vec(any::<char>(), 0..80).prop_map(String::from_iter),
    ]
}

fn filter() -> impl Strategy<Value = Filter> {
    let leaf = prop_oneof![
        Just(Filter::All),
        text().prop_map(Filter::Named),
        (-1..2_i64, -1..2_i64).prop_map(|(from, to)| Filter::Range(from, to)),
    ];
    leaf.prop_recursive(3, 8, 2, |inner| {
        let some = || prop::collection::vec(inner.clone(), 0..2);
        prop_oneof![
            (some(), some()).prop_map(|(left, right)| Filter::Both { left, right }),
            prop::option::of(inner.prop_map(Box::new)).prop_map(Filter::Maybe),
        ]
    })
}

/// Checks every pair of `arguments` under the template `<a>:<b>`.
fn check_injective<A, B>(arguments: &[(A, B)]) -> Result<(), TestCaseError>
where
    A: Serialize + PartialEq + std::fmt::Debug,
    B: Serialize + PartialEq + std::fmt::Debug,
{
    let mut seen = HashMap::new();
    for pair in arguments {
        let mut key = part(&pair.0);
        key.push_text(":");
        key.push_part(&pair.1);
        let text = key.to_string();
        prop_assert_eq!(text.find(|c: char| c.is_control() || "{}".contains(c)), None);
        prop_assert_eq!(*seen.entry(text).or_insert(pair), pair);
    }
    Ok(())
}

proptest! {
    #![proptest_config(Config { cases: 32, rng_seed: RngSeed::Fixed(7), ..Config::default() })]

    #[test]
    fn different_texts_give_different_keys(
        arguments in prop::collection::vec((prop::option::of(prop::option::of(text())), text()), 300),
    ) {
        check_injective(&arguments)?;
    }

    #[test]
    fn different_compounds_give_different_keys(
        arguments in prop::collection::vec((filter(), any::<bool>()), 100),
    ) {
        check_injective(&arguments)?;
    }
}
