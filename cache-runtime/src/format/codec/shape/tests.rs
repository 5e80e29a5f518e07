use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::net::IpAddr;
use std::num::NonZeroU8;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use chrono::{DateTime, NaiveDate, NaiveDateTime, Utc};
use rust_decimal::Decimal;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use super::{Value, hides_fields, shape};

macro_rules! values {
    ($($item:item)*) => {$(#[derive(Clone, Serialize, Deserialize)] $item)*};
}

values! {
    struct Old { id: u64 }
    struct New { id: u64, note: Option<String> }
    struct Id<T>(T);

    /// Every field rejects most made-up input.
    struct Picky {
        id: Uuid,
        at: DateTime<Utc>,
        local: NaiveDateTime,
        day: NaiveDate,
        from: IpAddr,
        count: NonZeroU8,
        total: Decimal,
        took: Duration,
        event: Event<Uuid>,
    }
    struct After<T> { first: Picky, last: T }
    enum Event<T> { Again(Box<Event<T>>), Plain, Pair(Uuid, u8), Last { id: Uuid, data: T } }
    struct Tree<T> { children: Vec<Tree<T>>, parent: Option<Box<Tree<T>>>, data: T }
}

/// Checks that the fingerprint alone tells `Old` from `New` in each of these places.
macro_rules! assert_sees {
    ($($place:ty),* $(,)?) => {$({
        type Place<T> = $place;
        assert_ne!(shape::<Place<Old>>(), shape::<Place<New>>(), stringify!($place));
        assert!(!hides_fields::<Place<New>>(), stringify!($place));
    })*};
}

#[test]
fn a_new_field_shows_wherever_it_is() {
    assert_sees! {
        T, Vec<Option<T>>, Id<T>, [T; 2], Result<u8, T>, Event<T>, Tree<T>,
        After<T>, HashMap<Uuid, T>, (Picky, T), Vec<(Uuid, NaiveDate, T)>,
    }
}

#[test]
fn names_and_kinds_count() {
    values! {
        struct Renamed { key: u64 }
        struct Narrower { id: u32 }
        struct Optional { id: Option<u64> }
        enum One { A }
        enum Two { A, B }
    }
    let shapes = [
        shape::<Old>(),
        shape::<Renamed>(),
        shape::<Narrower>(),
        shape::<Optional>(),
        shape::<Vec<Old>>(),
        shape::<One>(),
        shape::<Two>(),
        shape::<BTreeMap<u8, u8>>(),
        shape::<BTreeMap<String, u8>>(),
        shape::<(Old, New, Old)>(),
        shape::<(Old, New, New)>(),
    ];
    assert_eq!(BTreeSet::from(shapes).len(), shapes.len());
}

#[test]
fn harmless_changes_do_not_count() {
    fn assert_wrappers_agree<T: Value>() {
        assert_eq!(shape::<T>(), shape::<Option<T>>());
        assert_eq!(shape::<T>(), shape::<Option<Arc<T>>>());
        assert_eq!(shape::<T>(), shape::<Option<Box<Id<Option<T>>>>>());
        assert_eq!(shape::<Vec<T>>(), shape::<Arc<[Arc<T>]>>());
    }
    values! {
        struct Reordered { note: Option<Box<str>>, id: Id<u64> }
    }
    assert_wrappers_agree::<Picky>();
    assert_wrappers_agree::<Tree<u8>>();
    assert_eq!(shape::<New>(), shape::<Reordered>());
}

#[test]
fn recursion_without_a_struct_ends() {
    values! {
        struct Rose(Vec<(Rose, Rose)>);
        #[serde(transparent)]
        struct Nest(BTreeMap<String, Nest>);
    }
    assert_ne!(shape::<Rose>(), shape::<Nest>());
}

#[test]
fn only_types_that_hide_fields_pay_for_a_comparison() {
    values! {
        #[serde(tag = "kind")]
        enum Tagged { A }
        #[serde(untagged)]
        enum Untagged { A(u8) }
        struct Flattened { #[serde(flatten)] old: Old }
        #[serde(try_from = "String")]
        struct Unguessable(String);
    }
    impl TryFrom<String> for Unguessable {
        type Error = &'static str;
        fn try_from(text: String) -> Result<Self, Self::Error> {
            text.starts_with("sku-").then_some(Self(text)).ok_or("no prefix")
        }
    }
    assert!(hides_fields::<Tagged>());
    assert!(hides_fields::<After<Vec<Untagged>>>());
    assert!(hides_fields::<Flattened>());
    assert!(hides_fields::<(Unguessable, Old)>());
    assert!(!hides_fields::<After<serde_json::Value>>());
    assert!(!hides_fields::<After<Unguessable>>());
}

static CONVERSIONS: AtomicU32 = AtomicU32::new(0);

fn converted<T>(input: T) -> T {
    CONVERSIONS.fetch_add(1, Ordering::Relaxed);
    input
}

fn checked<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    String::deserialize(from).map(converted)
}

values! {
    #[serde(from = "String")]
    struct FromText(String);
    #[serde(from = "Old")]
    struct FromStruct(Old);
    #[serde(from = "Vec<u8>")]
    struct FromList(Vec<u8>);
    #[serde(from = "Option<u8>")]
    struct FromOption(Option<u8>);
    struct WithNewtype(#[serde(deserialize_with = "checked")] String);
    struct WithField { #[serde(deserialize_with = "checked")] sku: String }
    enum WithVariant { #[serde(deserialize_with = "checked")] Sku(String) }
    #[serde(untagged)]
    enum Either { Sku(FromText) }
    #[serde(remote = "Self")]
    struct Validated { id: u8 }
}

macro_rules! conversions {
    ($($from:ty => $to:ty,)*) => {$(
        impl From<$from> for $to {
            fn from(input: $from) -> Self {
                Self(converted(input))
            }
        }
    )*};
}

conversions!(String => FromText, Old => FromStruct, Vec<u8> => FromList, Option<u8> => FromOption,);

impl Serialize for Validated {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, to)
    }
}

impl<'de> Deserialize<'de> for Validated {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::deserialize(from).map(converted)
    }
}

/// Its own visitor, of text (0), a tuple (1) or a map (2).
#[derive(Clone, Serialize)]
struct ByHand<const FORM: u8>;

impl<'de, const FORM: u8> Deserialize<'de> for ByHand<FORM> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match FORM {
            0 => from.deserialize_str(Self),
            1 => from.deserialize_tuple(2, Self),
            _ => from.deserialize_map(Self),
        }
    }
}

impl<'de, const FORM: u8> Visitor<'de> for ByHand<FORM> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("anything")
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(converted(self))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        items.next_element::<u8>().map(|_| converted(self))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        entries.next_key::<String>().map(|_| converted(self))
    }
}

#[test]
fn no_made_up_input_reaches_a_conversion() {
    macro_rules! assert_spared {
        ($($type:ty),*) => {$(
            assert!(hides_fields::<($type, Old)>(), stringify!($type));
            assert!(hides_fields::<(Arc<Id<$type>>, Old)>(), stringify!($type));
            assert!(hides_fields::<[After<$type>; 2]>(), stringify!($type));
            _ = (shape::<$type>(), crate::format::codec::empty::<$type>());
            assert_eq!(CONVERSIONS.load(Ordering::Relaxed), 0, stringify!($type));
        )*};
    }
    assert_spared!(FromText, FromStruct, FromList, FromOption, Either, Validated);
    assert_spared!(WithNewtype, WithField, WithVariant, ByHand<0>, ByHand<1>, ByHand<2>);
}

#[test]
fn the_fingerprint_is_pinned() {
    values! {
        struct Row { id: i64, name: String, tags: BTreeMap<String, (bool, f64)>, tree: Tree<Event<u8>> }
    }
    assert_eq!(shape::<Row>(), 7_200_889_975_332_641_185);
}
