use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::net::IpAddr;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rust_decimal::Decimal;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value as Json, json};
use uuid::Uuid;

use super::*;

fn encoded<V: Value + PartialEq + Debug>(value: &V) -> Result<Vec<u8>, Refusal> {
    let mut out = Vec::new();
    encode(value, same_by_eq_or_debug, usize::MAX, &mut out).map(|_| out)
}

#[track_caller]
fn assert_survives<V: Value + PartialEq + Debug>(value: &V) {
    assert_eq!(decode::<V>(&encoded(value).unwrap()).as_ref(), Some(value));
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: Uuid,
    from: IpAddr,
    at: DateTime<Utc>,
    total: Decimal,
    labels: HashSet<u32>,
    notes: HashMap<String, Json>,
}

fn order() -> Order {
    Order {
        id: Uuid::from_u128(7),
        from: IpAddr::from([192, 0, 2, 1]),
        at: DateTime::UNIX_EPOCH,
        total: Decimal::new(1990, 2),
        labels: (0..20).collect(),
        notes: (0..5).map(|n| (n.to_string(), json!([n, 0.5, null]))).collect(),
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged<T> {
    Placed { order: T },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "data")]
enum Adjacent<T> {
    Placed(T),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged<T> {
    Count(u64),
    Order(T),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flattened<T> {
    #[serde(flatten)]
    order: T,
}

/// Recurses through variants alone, which `rmp_serde` does not count as depth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Peano {
    Z,
    S(Box<Peano>),
}

#[test]
fn the_format_is_messagepack_with_named_fields() {
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    struct Shop {
        id: u64,
    }
    let mut out = b"head".to_vec();
    encode(&Shop { id: 7 }, same_by_eq, 5, &mut out).unwrap();
    assert_eq!(out, b"head\x81\xA2id\x07");
}

#[test]
fn types_with_two_forms_survive_wherever_they_are() {
    assert_survives(&order());
    assert_survives(&Tagged::Placed { order: order() });
    assert_survives(&Adjacent::Placed(order()));
    assert_survives(&Untagged::Order(order()));
    assert_survives(&Flattened { order: order() });
    assert_survives(&(i128::MIN, u128::MAX, c"bytes".to_owned(), "x".repeat(70_000)));
}

#[test]
fn what_serde_loses_is_refused() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct User {
        score: f64,
        #[serde(skip)]
        password: Option<u8>,
    }
    let user = |score, password| User { score, password };

    assert!(encoded(&user(f64::NAN, None)).is_ok());
    assert_eq!(encoded(&user(f64::NAN, Some(1))), Err(Refusal::Changed));
    assert_eq!(encoded(&user(1.0, Some(1))), Err(Refusal::Changed));
    assert_eq!(encoded(&Some(None::<u8>)), Err(Refusal::Changed));
    assert_eq!(encoded(&Untagged::Order(1_u8)), Err(Refusal::Changed));
    assert_eq!(encoded(&Untagged::Order(1_i128)), Err(Refusal::Unreadable));
}

#[test]
fn debug_compares_maps_in_any_order() {
    assert!(same_by_debug(&order(), &order()));
    assert!(!same_by_debug(&order(), &Order { total: Decimal::ONE, ..order() }));
}

#[test]
fn a_value_over_the_limit_leaves_the_buffer_as_it_was() {
    let mut out = b"head".to_vec();
    let refused = encode(&vec![1_u8; 10_000], same_by_eq, 100, &mut out);

    assert_eq!(refused, Err(Refusal::TooLarge));
    assert_eq!(out, b"head");
    assert!(out.capacity() < 1000);
}

#[test]
fn nesting_is_limited_in_both_directions() {
    let number = |depth| (0..depth).fold(Peano::Z, |inner, _| Peano::S(Box::new(inner)));
    assert_survives(&number(MAX_DEPTH));
    assert_eq!(encoded(&number(MAX_DEPTH + 1)), Err(Refusal::TooDeep));

    let mut endless = number(100_000);
    assert_eq!(encoded(&endless), Err(Refusal::TooDeep));
    // Dropping it in one piece would itself overflow the stack.
    while let Peano::S(inner) = endless {
        endless = *inner;
    }

    let payload = [b"\x81\xA1S".repeat(100_000), b"\xA1Z".to_vec()].concat();
    assert_eq!(decode::<Peano>(&payload), None);
}

#[test]
fn the_deepest_value_fits_a_small_stack() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Link {
        orders: Option<[Order; 4]>,
        next: Option<Box<Link>>,
    }
    let link = |next| Some(Box::new(Link { orders: None, next }));
    let chain = (0..MAX_DEPTH).fold(None, |next, _| link(next));
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    let check = thread.spawn(move || assert_survives(&Untagged::Order(chain)));
    check.unwrap().join().unwrap();
}

#[test]
fn damaged_payloads_are_misses() {
    let payload = encoded(&order()).unwrap();
    for end in 0..payload.len() {
        assert_eq!(decode::<Order>(&payload[..end]), None);
    }
    assert_eq!(decode::<Order>(&[payload, vec![0]].concat()), None);
    for claims_billions in [0xC6, 0xDB, 0xDD, 0xDF] {
        let payload = [claims_billions, 0xFF, 0xFF, 0xFF, 0xFF, 1];
        assert_eq!(wire::check(&payload), Err(Refusal::Unreadable));
    }
}

#[test]
fn a_panic_in_deserialize_is_a_miss() {
    #[derive(Clone, Debug, PartialEq, Serialize)]
    struct Digits(String);
    impl<'de> Deserialize<'de> for Digits {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let text = String::deserialize(deserializer)?;
            text.parse::<u64>().expect("digits");
            Ok(Self(text))
        }
    }
    assert_eq!(decode::<Digits>(b"\xA1x"), None);
    assert_survives(&Digits("12".into()));
}

#[test]
fn hidden_fields_of_another_build_are_a_miss_both_ways() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        id: u8,
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct New {
        id: u8,
        note: Option<u8>,
    }
    fn check<A: Value + PartialEq + Debug, B: Value + PartialEq + Debug>(old: &A, new: &B) {
        assert_eq!(decode::<B>(&encoded(old).unwrap()), None);
        assert_eq!(decode::<A>(&encoded(new).unwrap()), None);
    }
    let (old, new) = (|| Old { id: 1 }, || New { id: 1, note: None });

    check(&Tagged::Placed { order: old() }, &Tagged::Placed { order: new() });
    check(&Adjacent::Placed(old()), &Adjacent::Placed(new()));
    check(&vec![Untagged::Order(old())], &vec![Untagged::Order(new())]);
    check(&Flattened { order: old() }, &Flattened { order: new() });
}

#[test]
fn none_and_empty_collections_are_empty() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Settings {
        theme: Option<u8>,
    }
    assert!(is_empty(&encoded(&None::<u8>).unwrap()));
    assert!(is_empty(&encoded(&HashSet::<u8>::new()).unwrap()));
    assert!(is_empty(&encoded(&HashMap::<u8, u8>::new()).unwrap()));
    assert!(!is_empty(&encoded(&String::new()).unwrap()));
    assert!(!is_empty(&encoded(&vec![None::<u8>]).unwrap()));

    assert_eq!(empty::<Option<Vec<u8>>>(), Some(None));
    assert_eq!(empty::<Arc<Vec<u8>>>(), Some(Arc::default()));
    assert_eq!(empty::<HashMap<u8, u8>>(), Some(HashMap::new()));
    assert_eq!(empty::<Settings>(), None);
    assert_eq!(empty::<u8>(), None);
}

#[test]
fn the_footprint_follows_memory_rather_than_encoded_size() {
    #[track_caller]
    fn assert_near<V: Value>(value: &V, bytes: usize) {
        let estimate = footprint(value);
        assert!((bytes..bytes * 2).contains(&estimate), "{estimate} for {bytes}");
    }
    let sparse = (None::<[u64; 32]>, 0_u64);

    assert_near(&Uuid::nil(), 16);
    assert_near(&"x".repeat(1000), 1000);
    assert_near(&vec![0_u64; 1000], 8000);
    assert_near(&vec![String::from("x"); 1000], 1000 * (24 + 32));
    assert_near(&vec![sparse; 1000], 1000 * size_of_val(&sparse));
    assert_near(&Arc::new(sparse), size_of_val(&sparse));
    assert_near(&json!(vec![0; 1000]), 1000 * 32);
    assert_near(&(0..1000_u64).zip(0_u64..).collect::<BTreeMap<_, _>>(), 16_000);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), ..Config::default() })]

    // `read` has no guard against panics, so this finds one that `decode` would hide.
    #[test]
    fn whatever_is_read_from_a_corrupted_payload_is_a_sound_value(
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut payload = encoded(&json!({ "a": [1, -300, 0.5, "text", [null, { "b": true }]] })).unwrap();
        for (at, byte) in edits {
            *at.get_mut(&mut payload) = byte;
        }
        if let Ok(value) = read::<Json>(&payload) {
            assert_survives(&value);
        }
        prop_assert!(read::<Tagged<Order>>(&payload).is_err());
    }
}
