//! Values of many types, as earlier builds stored them, must stay hits.
//!
//! Commit 39678d4 wrote `stored_types_1.txt`, and the first build with extension types wrote
//! `stored_types_2.txt`. Do not regenerate them: a failure here means that a deploy would lose
//! its cache.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::CString;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::num::NonZeroU8;
use std::ops::{Bound, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cache_runtime::{Cache, cached};
use chrono::{DateTime, NaiveDate, Utc};
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value, json};
use uuid::Uuid;

use crate::Loads;
use crate::stored_format::restored;

macro_rules! values {
    ($($item:item)*) => {$(#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)] $item)*};
}

values! {
    struct Row { id: u32, note: Option<String> }
    struct Id(Uuid);
    struct Point(i32, Row);
    struct Marker;
    struct Page<T> { rows: Vec<T>, next: Option<Id> }
    struct Tree { children: Vec<Tree> }
    enum Event { Opened, Renamed(String), Moved(i8, Row), Sold { count: u16 } }
    #[serde(tag = "kind")]
    enum Tagged { File { bytes: Vec<u8>, row: Row } }
    #[serde(tag = "kind", content = "data")]
    enum Adjacent { Pair(Uuid, Row) }
    #[serde(untagged)]
    enum Untagged { Count(u64), Row(Row) }
    struct Flattened { page: u8, #[serde(flatten)] rest: BTreeMap<String, u8> }
    #[serde(from = "String")]
    struct Sku(String);
    struct Item { sku: Sku, row: Row }
}

impl From<String> for Sku {
    fn from(text: String) -> Self {
        Self(text)
    }
}

fn row() -> Row {
    Row { id: 7, note: Some("tea".into()) }
}

fn sku() -> Sku {
    Sku("sku-1".into())
}

fn id() -> Uuid {
    Uuid::from_u128(42)
}

/// Defines a function that reads each value through `cache`, and checks it by `Debug`.
macro_rules! readers {
    ($name:ident { $($key:literal: $type:ty = $value:expr;)* }) => {
        async fn $name(cache: &Cache, db: &Loads) {$({
            #[cached(key = $key, shared, ttl = "500years", empty_ttl = "500years")]
            async fn read(db: &Loads) -> $type {
                db.of($value)
            }
            let (found, expected): ($type, $type) = (cache.scope(read(db)).await, $value);
            assert_eq!(format!("{found:?}"), format!("{expected:?}"));
            assert_eq!(db.count(), 0, "{} missed", $key);
        })*}
    };
}

readers!(read_plain_forms {
    "unit": () = ();
    "null": Value = Value::Null;
    "no-json": Option<Value> = None;
    "no-option": Option<Option<u8>> = None;
    "no-raw": (u8, Option<Box<RawValue>>) = (1, None);
    "integers": (i8, i16, i32, i64, u8, u16, u32, u64) =
        (-33, -129, i32::MIN, i64::MIN, 128, 256, 65_536, u64::MAX);
    "scalars": (i128, u128, f32, f64, bool, char, ()) = (-1, u128::MAX, 0.5, f64::NAN, true, 'é', ());
    "texts": (String, Box<str>, Arc<str>, PathBuf, CString, Row) =
        ("x".repeat(300), "y".repeat(40).into(), "".into(), "/tmp".into(), c"c".into(), row());
    "bytes": (Vec<u8>, [u8; 20], Row) = ((120..140).collect(), [200; 20], row());
    "collections": (Vec<Row>, Arc<[Row]>, BTreeSet<u8>, HashMap<Uuid, Row>, Option<Row>, Row) =
        (vec![row()], [row()].into(), [1, 2].into(), [(id(), row())].into(), None, row());
    "addresses": (IpAddr, Ipv4Addr, NonZeroU8, Row) =
        (Ipv4Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST, NonZeroU8::MAX, row());
    "socket": (SocketAddr, Row) = ((Ipv4Addr::LOCALHOST, 80).into(), row());
    "times": (Duration, SystemTime, Range<u8>, Bound<u8>, Result<Row, String>, Row) =
        (Duration::from_millis(1500), SystemTime::UNIX_EPOCH, 1..2, Bound::Included(1), Ok(row()), row());
    "json": (Value, Map<String, Value>, Row) = (json!({ "a": [1, -2, 0.5, null] }), Map::new(), row());
    "number": (Number, Row) = (7.into(), row());
    "crates": (Uuid, DateTime<Utc>, NaiveDate, Decimal, Row) =
        (id(), DateTime::UNIX_EPOCH, NaiveDate::MIN, Decimal::new(1990, 2), row());
    "derived": (Row, Id, Point, Marker, Event, Box<Row>, Arc<Id>, Row) =
        (row(), Id(id()), Point(-1, row()), Marker, Event::Opened, row().into(), Id(id()).into(), row());
    "nested": ((Row, Id), [Row; 2], Page<Row>, Row) =
        ((row(), Id(id())), [row(), row()], Page { rows: vec![row()], next: None }, row());
    "events": Vec<Event> =
        vec![Event::Renamed("a".into()), Event::Moved(-1, row()), Event::Sold { count: 300 }];
    "tree": Tree = (0..31).fold(Tree { children: vec![] }, |tree, _| Tree { children: vec![tree] });
    "tagged": Tagged = Tagged::File { bytes: vec![200; 20], row: row() };
    "adjacent": Adjacent = Adjacent::Pair(id(), row());
    "untagged": Vec<Untagged> = vec![Untagged::Count(1), Untagged::Row(row())];
    "flattened": Flattened = Flattened { page: 1, rest: (0..20).map(|n| (n.to_string(), n)).collect() };
    "after-tagged": (Tagged, Row) = (Tagged::File { bytes: vec![], row: row() }, row());
    "after-untagged": (Untagged, Row) = (Untagged::Count(1), row());
    "converted": Item = Item { sku: sku(), row: row() };
    "converted-last": (Row, Sku) = (row(), sku());
    "converted-inside": (Vec<Sku>, Option<Sku>, Row) = (vec![sku()], Some(sku()), row());
});

readers!(read_extensions {
    "unit": () = ();
    "null": Value = Value::Null;
    "somes": (Option<Option<Option<u8>>>, Option<()>, Option<Value>) =
        (Some(Some(None)), Some(()), Some(Value::Null));
    "bytes": (Vec<u8>, [u8; 20], Vec<u8>) = (vec![200; 16], [200; 20], vec![200; 300]);
    "tagged": Tagged = Tagged::File { bytes: vec![200; 20], row: row() };
    "raw": Box<RawValue> = RawValue::from_string("[1.10 ]".into()).unwrap();
    "converted-first": (Sku, Row) = (sku(), row());
});

#[tokio::test]
async fn messagepack_with_extensions_is_read() {
    let (_server, cache) = restored(include_str!("stored_types_2.txt")).await;
    read_extensions(&cache, &Loads::default()).await;
}

#[tokio::test]
async fn plain_messagepack_is_read() {
    let (_server, cache) = restored(include_str!("stored_types_1.txt")).await;
    read_plain_forms(&cache, &Loads::default()).await;
}
