use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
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

use super::depth::MAX_DEPTH;
use super::*;

fn encoded<V: Value + PartialEq + Debug>(value: &V) -> Result<Vec<u8>, Cause> {
    let mut out = Vec::new();
    encode(value, same_by_eq_and_debug, usize::MAX, &mut out)
        .map(|_| out)
        .map_err(|refusal| refusal.cause())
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
    assert_eq!(encoded(&user(f64::NAN, Some(1))), Err(Cause::Skipped));
    assert_eq!(encoded(&user(1.0, Some(1))), Err(Cause::Skipped));
    assert_eq!(encoded(&Untagged::Order(1_u8)), Err(Cause::OtherVariant));
    assert_eq!(encoded(&Untagged::Order(1_i128)), Err(Cause::Unreadable));
}

#[test]
fn a_nil_inside_somes_survives_wherever_it_is() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[expect(clippy::option_option, reason = "it is the subject")]
    struct Nils {
        options: Vec<Option<Option<Option<u8>>>>,
        unit: Option<()>,
        json: Option<Json>,
    }
    let options = vec![None, Some(None), Some(Some(None)), Some(Some(Some(1)))];
    let nils = Nils { options, unit: Some(()), json: Some(Json::Null) };

    assert_survives(&nils);
    assert_survives(&Tagged::Placed { order: nils.clone() });
    assert_survives(&Untagged::Order(nils.clone()));
    assert_survives(&Flattened { order: nils });
}

#[test]
fn a_whole_value_of_null_is_some_to_a_reader_of_options() {
    assert_eq!(decode(&encoded(&Json::Null).unwrap()), Some(Some(Json::Null)));
    assert_eq!(decode(&encoded(&Some(Json::Null)).unwrap()), Some(Json::Null));
    assert_eq!(decode(&encoded(&()).unwrap()), Some(Some(())));
}

#[test]
fn a_field_that_adds_its_own_some_survives() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[expect(clippy::option_option, reason = "absent, null or set")]
    struct Patch {
        #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
        note: Option<Option<u8>>,
    }
    fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
        from: D,
    ) -> Result<Option<T>, D::Error> {
        T::deserialize(from).map(Some)
    }
    assert_survives(&[None, Some(None), Some(Some(1))].map(|note| Patch { note }));
}

#[test]
fn bytes_take_their_own_size_wherever_they_are() {
    #[track_caller]
    fn assert_compact<V: Value + PartialEq + Debug>(value: &V, bytes: usize) {
        assert_survives(value);
        assert!(encoded(value).unwrap().len() <= bytes + 32);
    }
    for length in [16, 255, 256, 70_000] {
        assert_compact(&vec![200_u8; length], length);
    }
    let bytes = vec![200_u8; 1000];
    assert_compact(&Arc::<[u8]>::from(bytes.as_slice()), 1000);
    assert_compact(&VecDeque::from(bytes.clone()), 1000);
    assert_compact(&[[200_u8; 32]; 4], 128);
    assert_compact(&Tagged::Placed { order: bytes.clone() }, 1000);
    assert_compact(&Untagged::Order((0..=255_u8).collect::<HashSet<_>>()), 256);
}

#[test]
fn a_sequence_that_only_starts_with_bytes_survives() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Cell {
        Byte(u8),
        Text(String),
    }
    let mut cells = vec![Cell::Byte(200); 20];
    cells.extend([Cell::Text("x".into()), Cell::Byte(201)]);
    assert_survives(&cells);
}

#[test]
fn recursion_through_options_alone_ends() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Chain(Option<Box<Chain>>);
    let chain = |links| (0..links).fold(Chain(None), |inner, _| Chain(Some(Box::new(inner))));

    assert_survives(&chain(200));
    assert_eq!(encoded(&chain(1000)), Err(Cause::TooDeep));
    assert_eq!(decode::<Chain>(&[1]), None);
}

#[test]
fn a_value_over_the_limit_leaves_the_buffer_as_it_was() {
    let mut out = b"head".to_vec();
    let refused = encode(&vec![1_u8; 10_000], same_by_eq, 100, &mut out);

    assert_eq!(refused, Err(Cause::TooLarge.into()));
    assert_eq!(out, b"head");
    assert!(out.capacity() < 1000);
}

#[test]
fn nesting_is_limited_in_both_directions() {
    let number = |depth| (0..depth).fold(Peano::Z, |inner, _| Peano::S(Box::new(inner)));
    assert_survives(&number(u32::from(MAX_DEPTH)));
    assert_eq!(encoded(&number(u32::from(MAX_DEPTH) + 1)), Err(Cause::TooDeep));

    let mut endless = number(100_000);
    assert_eq!(encoded(&endless), Err(Cause::TooDeep));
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
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    let check = thread.spawn(move || {
        for depth in [64, MAX_DEPTH] {
            let chain = Untagged::Order((0..depth).fold(None, |next, _| link(next)));
            assert_survives(&chain);
            assert!(footprint(&chain) > usize::from(depth - 1) * size_of::<Link>());
        }
    });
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
        assert!(wire::token(&mut payload.as_slice()).is_none());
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
    assert!(is_empty(&encoded(&Some(None::<u8>)).unwrap()));
    assert!(!is_empty(&encoded(&String::new()).unwrap()));
    assert!(!is_empty(&encoded(&vec![None::<u8>]).unwrap()));

    assert_eq!(empty::<Option<Vec<u8>>>(), Some(None));
    assert_eq!(empty::<Arc<Vec<u8>>>(), Some(Arc::default()));
    assert_eq!(empty::<HashMap<u8, u8>>(), Some(HashMap::new()));
    assert_eq!(empty::<Settings>(), None);
    assert_eq!(empty::<u8>(), None);
}

#[test]
fn a_conversion_is_given_an_empty_only_after_it_wrote_one() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Derived(Vec<Order>);
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(from = "Vec<u8>")]
    struct Converted(Vec<u8>);
    impl From<Vec<u8>> for Converted {
        fn from(items: Vec<u8>) -> Self {
            Self(items)
        }
    }
    assert_eq!(empty::<Derived>(), Some(Derived(vec![])));
    assert_eq!(empty::<Option<Converted>>(), Some(None));
    assert_eq!(empty::<Converted>(), None);

    assert_survives(&Converted(vec![]));
    assert_eq!(empty::<Converted>(), Some(Converted(vec![])));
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Line {
    id: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
    state: State,
    by_state: BTreeMap<Sku, BTreeMap<Option<State>, u8>>,
    by_number: BTreeMap<u8, u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum State {
    Open,
    Packed,
    Sent { on: u8, by: u8 },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Sku(String);

/// Structs with and without a field, and maps whose keys are names only on the wire.
fn lines(count: u32) -> Vec<Line> {
    let counts = BTreeMap::from([(Some(State::Open), 1), (Some(State::Packed), 2)]);
    let line = |id| Line {
        id,
        note: (id % 3 == 0).then(|| id.to_string()),
        state: if id % 2 == 0 { State::Open } else { State::Sent { on: 1, by: 2 } },
        by_state: ["tea", "rice"].map(|sku| (Sku(sku.into()), counts.clone())).into(),
        by_number: [(1, 2), (3, 4)].into(),
    };
    (0..count).map(line).collect()
}

#[test]
fn a_long_list_names_each_field_once_and_is_compressed() {
    let stored = encoded(&lines(1000)).unwrap();
    let payload = compression::decompress(&stored).unwrap();

    assert!(stored.len() < payload.len() / 2);
    assert_eq!(payload.windows(4).filter(|bytes| bytes == b"note").count(), 1);
    assert_survives(&lines(1000));
    assert_survives(&Tagged::Placed { order: vec![order(); 100] });
}

#[test]
fn a_long_list_is_read_by_other_types() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Reordered {
        state: State,
        id: u32,
    }
    let stored = encoded(&lines(100)).unwrap();

    assert_eq!(
        decode::<Vec<Reordered>>(&stored).unwrap()[98],
        Reordered { state: State::Open, id: 98 }
    );
    assert!(decode::<Untagged<Vec<Reordered>>>(&stored).is_none());

    let pairs: Vec<_> = (0..200).map(|id| Reordered { state: State::Packed, id }).collect();
    let stored = encoded(&pairs).unwrap();
    assert_eq!(decode::<Json>(&stored).unwrap()[7], json!({ "state": "Packed", "id": 7 }));
    assert_eq!(decode(&stored), Some(Untagged::Order(pairs)));
}

#[test]
fn what_does_not_shrink_is_stored_as_it_is() {
    let noise: Vec<u8> = (0..500_u64)
        .flat_map(|n| xxhash_rust::xxh3::xxh3_64(&n.to_le_bytes()).to_le_bytes())
        .collect();
    assert!(encoded(&noise).unwrap().ends_with(&noise));
}

#[test]
fn more_layouts_than_can_be_numbered_survive() {
    let map = |n: u32| BTreeMap::from([(n.to_string(), 0_u8), ("shared-by-all".into(), 1)]);
    assert_survives(&(0..70_000).map(map).collect::<Vec<_>>());
}

fn any_json() -> impl Strategy<Value = Json> {
    let scalar = prop_oneof![
        any::<Option<bool>>().prop_map(|value| json!(value)),
        (any::<i64>(), 0..64_u32).prop_map(|(value, shift)| json!(value >> shift)),
        (any::<u64>(), 0..64_u32).prop_map(|(value, shift)| json!(value >> shift)),
        any::<f64>().prop_map(|value| json!(value)),
        ".{0,100}".prop_map(Json::from),
    ];
    scalar.prop_recursive(3, 60, 20, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..20).prop_map(Json::from),
            prop::collection::btree_map(".{0,5}", inner, 0..20).prop_map(Json::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), ..Config::default() })]

    // The first release wrote with `rmp_serde`, and rejected every extension type.
    #[test]
    fn a_payload_is_what_rmp_serde_writes_or_has_an_extension(
        json in any_json(),
        rest in any::<(Option<Option<i128>>, Result<f32, char>)>(),
        bytes in prop::collection::vec(any::<u8>(), 0..24),
    ) {
        let has_extension = rest.0 == Some(None) || bytes.len() >= 16;
        let value = (Flattened { order: BTreeMap::from([("json".to_owned(), json)]) }, rest, bytes);
        let mut plain = Vec::new();
        let serializer = rmp_serde::Serializer::new(&mut plain);
        value.serialize(&mut serializer.with_struct_map().with_human_readable()).unwrap();

        assert_survives(&value);
        let stored = encoded(&value).unwrap();
        prop_assert_eq!(compression::decompress(&stored).unwrap() != plain, has_extension);
        prop_assert!(value.1.0 == Some(None) || decode(&plain) == Some(value));
    }

    #[test]
    fn shared_names_read_as_the_payload_did(json in any_json(), other in any_json()) {
        let list = vec![json!({ "first-field": json, "second-field": other }); 3];
        let mut plain = Encoded::new(Vec::new(), usize::MAX);
        depth::bounded(|depth| plain.write(&list, Dialect::Extended, depth)).unwrap();
        prop_assert_eq!(decode(&records::share_names(plain.payload()).unwrap()), Some(list));
    }

    #[test]
    fn a_corrupted_list_never_panics(
        is_compressed in any::<bool>(),
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut stored = encoded(&lines(20)).unwrap();
        if !is_compressed {
            stored = compression::decompress(&stored).unwrap().into_owned();
        }
        for (at, byte) in edits {
            *at.get_mut(&mut stored) = byte;
        }
        if let Some(payload) = compression::decompress(&stored)
            && let Ok(value) = depth::bounded(|depth| read::<Vec<Line>>(&payload, depth))
        {
            assert_survives(&value);
        }
    }

    // `read` has no guard against panics, so this finds one that `decode` would hide.
    #[test]
    fn whatever_is_read_from_a_corrupted_payload_is_a_sound_value(
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut payload = encoded(&json!({ "a": [1, -300, 0.5, "text", [null, { "b": true }]] })).unwrap();
        for (at, byte) in edits {
            *at.get_mut(&mut payload) = byte;
        }
        if let Ok(value) = depth::bounded(|depth| read::<Json>(&payload, depth)) {
            assert_survives(&value);
        }
        prop_assert!(depth::bounded(|depth| read::<Tagged<Order>>(&payload, depth)).is_err());
    }
}
