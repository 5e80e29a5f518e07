//! Which values are cached, and that the rest are returned as the body made them.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use cache_runtime::cached;
use cache_tests::{Logs, Site, on_every_store, patient};
use chrono::{DateTime, NaiveDate, Utc};
use rust_decimal::Decimal;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::Loads;

on_every_store!(
    everyday_types_are_cached,
    types_that_hide_their_fields_are_cached,
    nan_is_cached,
    nulls_inside_options_are_cached,
    not_found_is_told_from_a_present_nothing,
    raw_json_is_cached,
    bytes_are_cached_up_to_the_size_limit,
    trees_are_cached_up_to_the_depth_limit,
    a_row_that_is_equal_by_id_is_checked_by_debug_too,
    a_secret_that_debug_hides_is_never_served_empty,
    a_rounded_time_is_refused_by_name,
    either_debug_or_partial_eq_is_enough,
    a_skipped_field_is_never_served_as_its_default,
    what_would_come_back_changed_is_not_stored,
    a_value_whose_size_cannot_be_told_is_not_kept,
    a_value_over_the_size_limit_stays_in_the_process,
);

/// Caches `$value` and reads it from both tiers. Evaluates to the number of loads, and to whether
/// the value was refused.
macro_rules! read_back {
    ($site:expr, $type:ty, $value:expr, $same:expr) => {{
        #[cached(key = "value:<name>", shared, ttl = 600)]
        async fn load(db: &Loads, name: &str) -> $type {
            db.of($value)
        }
        let ((first, second), db) = ($site.pair().await, Loads::default());
        let refused = || first.stats().template("value:<name>").refused;
        let before = refused();
        for cache in [&first, &first, &second, &second] {
            let found = cache.scope(load(&db, stringify!($type))).await;
            assert!($same(&found, &$value), "{} changed", stringify!($type));
        }
        (db.count(), refused() > before)
    }};
    ($site:expr, $type:ty, $value:expr) => {
        read_back!($site, $type, $value, <$type as PartialEq>::eq)
    };
}

/// The number of loads of a value that goes to the store.
macro_rules! loads_of {
    ($($arguments:tt)*) => {{
        let (loads, was_refused) = read_back!($($arguments)*);
        assert!(!was_refused, "{} was refused", stringify!($($arguments)*));
        loads
    }};
}

/// The memory store has one process, and Redis two.
macro_rules! assert_each_process_keeps_its_own {
    ($($arguments:tt)*) => {
        assert!(matches!(read_back!($($arguments)*), (1..=2, true)))
    };
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: Uuid,
    from: IpAddr,
    placed: DateTime<Utc>,
    due: Option<NaiveDate>,
    total: Decimal,
    labels: HashSet<u32>,
    stock: HashMap<String, u32>,
}

fn order() -> Order {
    Order {
        id: Uuid::max(),
        from: IpAddr::from([192, 0, 2, 1]),
        placed: DateTime::from_timestamp_nanos(1_700_000_000_123_456_789),
        due: NaiveDate::from_ymd_opt(2024, 2, 29),
        total: Decimal::new(1990, 2),
        labels: (0..20).collect(),
        stock: (0..20).map(|n| (n.to_string(), n)).collect(),
    }
}

async fn everyday_types_are_cached(site: &Site) {
    assert_eq!(loads_of!(site, Order, order()), 1);
    assert_eq!(loads_of!(site, Arc<[Order]>, Arc::from([order()])), 1);
    assert_eq!(loads_of!(site, (Uuid, i128), (Uuid::nil(), i128::MIN)), 1);
    assert_eq!(loads_of!(site, Value, json!({ "a": [-2, 0.5, null], "b": u64::MAX })), 1);
}

async fn types_that_hide_their_fields_are_cached(site: &Site) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Placed(Order),
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "kind", content = "data")]
    enum Adjacent {
        Placed(Order),
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Id(Uuid),
        Whole(Box<Order>),
    }
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Flattened {
        page: u32,
        #[serde(flatten)]
        event: Tagged,
    }

    assert_eq!(loads_of!(site, Tagged, Tagged::Placed(order())), 1);
    assert_eq!(loads_of!(site, Adjacent, Adjacent::Placed(order())), 1);
    assert_eq!(loads_of!(site, Untagged, Untagged::Whole(order().into())), 1);
    assert_eq!(
        loads_of!(site, Flattened, Flattened { page: 1, event: Tagged::Placed(order()) }),
        1
    );
}

async fn nan_is_cached(site: &Site) {
    let same = |a: &(f64, Order), b: &(f64, Order)| a.0.is_nan() && a.1 == b.1;
    assert_eq!(loads_of!(site, (f64, Order), (f64::NAN, order()), same), 1);
}

async fn nulls_inside_options_are_cached(site: &Site) {
    assert_eq!(loads_of!(site, Option<Option<u8>>, Some(None)), 1);
    assert_eq!(loads_of!(site, Option<()>, Some(())), 1);
    assert_eq!(loads_of!(site, Value, Value::Null), 1);
    assert_eq!(loads_of!(site, Vec<Option<Value>>, vec![None, Some(Value::Null)]), 1);
}

async fn not_found_is_told_from_a_present_nothing(site: &Site) {
    #[derive(Debug, PartialEq)]
    enum Error {
        NoUser,
    }
    #[cached(key = "exists:<id>", ttl = 600, not_found = Error::NoUser)]
    async fn exists(db: &Loads, id: u8) -> Result<(), Error> {
        db.of(if id == 1 { Ok(()) } else { Err(Error::NoUser) })
    }
    #[cached(key = "nickname:<id>", ttl = 600, not_found = Error::NoUser)]
    async fn nickname(db: &Loads, id: u8) -> Result<Option<String>, Error> {
        db.of(if id == 1 { Ok(None) } else { Err(Error::NoUser) })
    }
    let ((first, second), db) = (site.pair().await, Loads::default());

    for cache in [&first, &second] {
        assert_eq!(cache.scope(exists(&db, 1)).await, Ok(()));
        assert_eq!(cache.scope(exists(&db, 2)).await, Err(Error::NoUser));
        assert_eq!(cache.scope(nickname(&db, 1)).await, Ok(None));
        assert_eq!(cache.scope(nickname(&db, 2)).await, Err(Error::NoUser));
    }
    assert_eq!(db.count(), 4);
}

async fn raw_json_is_cached(site: &Site) {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Webhook {
        body: Box<RawValue>,
    }
    fn webhook() -> Webhook {
        Webhook { body: RawValue::from_string(r#"{ "b": 1.10, "a": "***" }"#.into()).unwrap() }
    }
    let same = |a: &Webhook, b: &Webhook| a.body.get() == b.body.get();
    assert_eq!(loads_of!(site, Webhook, webhook(), same), 1);
}

async fn bytes_are_cached_up_to_the_size_limit(site: &Site) {
    #[cached(key = "image", ttl = 600, local = false)]
    async fn image(db: &Loads) -> Vec<u8> {
        db.of(vec![0xFF; 9990])
    }
    let (cache, db) = (site.cache_from(patient().max_value_bytes(10_000)).await, Loads::default());
    for _ in 0..2 {
        assert_eq!(cache.scope(image(&db)).await, [0xFF; 9990]);
    }
    assert_eq!(db.count(), 1);
}

async fn trees_are_cached_up_to_the_depth_limit(site: &Site) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Comment {
        replies: Vec<Comment>,
    }
    type TooDeep = Comment;
    fn thread(levels: usize) -> Comment {
        (1..levels).fold(Comment { replies: vec![] }, |reply, _| Comment { replies: vec![reply] })
    }
    assert_eq!(loads_of!(site, Comment, thread(128)), 1);
    assert_each_process_keeps_its_own!(site, TooDeep, thread(129));
}

async fn a_row_that_is_equal_by_id_is_checked_by_debug_too(site: &Site) {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Member {
        id: u8,
        #[serde(skip)]
        is_banned: bool,
    }
    impl PartialEq for Member {
        fn eq(&self, other: &Self) -> bool {
            self.id == other.id
        }
    }
    let same = |a: &Member, b: &Member| a.is_banned == b.is_banned;
    assert_each_process_keeps_its_own!(site, Member, Member { id: 1, is_banned: true }, same);
}

async fn a_secret_that_debug_hides_is_never_served_empty(site: &Site) {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Client {
        id: u8,
        #[serde(skip)]
        secret: SecretString,
    }
    let same = |a: &Client, b: &Client| a.secret.expose_secret() == b.secret.expose_secret();
    assert_each_process_keeps_its_own!(site, Client, Client { id: 1, secret: "s3".into() }, same);
}

async fn a_rounded_time_is_refused_by_name(site: &Site) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Visit {
        #[serde(with = "chrono::serde::ts_seconds")]
        began: DateTime<Utc>,
    }
    let logs = Logs::capture();
    assert_each_process_keeps_its_own!(site, Vec<Visit>, vec![Visit { began: order().placed }]);

    let warning = &logs.warnings("::Visit")[0];
    assert!(warning.contains("`[0].began` would come back changed"), "{warning}");
    assert!(!warning.contains("2023") && !warning.contains("1700"), "{warning}");
}

async fn either_debug_or_partial_eq_is_enough(site: &Site) {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct OnlyDebug(Order);
    #[derive(Clone, PartialEq, Serialize, Deserialize)]
    struct OnlyEq(Order);

    let same = |a: &OnlyDebug, b: &OnlyDebug| a.0 == b.0;
    assert_eq!(loads_of!(site, OnlyDebug, OnlyDebug(order()), same), 1);
    assert_eq!(loads_of!(site, OnlyEq, OnlyEq(order())), 1);
}

async fn a_skipped_field_is_never_served_as_its_default(site: &Site) {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Account {
        name: String,
        #[serde(skip)]
        password_hash: Option<String>,
    }
    fn account() -> Account {
        Account { name: "private-name".into(), password_hash: Some("private-hash".into()) }
    }
    let same = |a: &Account, b: &Account| a.password_hash == b.password_hash;
    let logs = Logs::capture();

    assert_each_process_keeps_its_own!(site, Account, account(), same);
    assert_ne!(logs.warnings("::Account"), [""; 0]);
    assert_eq!(logs.containing("private-"), [""; 0]);
}

async fn what_would_come_back_changed_is_not_stored(site: &Site) {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Ambiguous {
        First(u8),
        Second(u8),
    }
    assert_each_process_keeps_its_own!(site, Ambiguous, Ambiguous::Second(1));
}

async fn a_value_over_the_size_limit_stays_in_the_process(site: &Site) {
    #[cached(key = "report:<bytes>", ttl = 600)]
    async fn report(db: &Loads, bytes: usize) -> String {
        db.of("x".repeat(bytes))
    }
    let cache = site.cache_from(patient().max_value_bytes(1000)).await;
    let logs = Logs::capture();

    for bytes in [900, 1001] {
        let db = Loads::default();
        for _ in 0..2 {
            assert_eq!(cache.scope(report(&db, bytes)).await.len(), bytes);
        }
        assert_eq!(db.count(), 1);
    }
    assert_eq!(cache.stats().template("report:<bytes>").refused, 1);
    assert_ne!(logs.warnings("max_value_bytes"), [""; 0]);
}

async fn a_value_whose_size_cannot_be_told_is_not_kept(site: &Site) {
    #[derive(Clone, Debug, PartialEq, Deserialize)]
    struct Unwritable;
    impl Serialize for Unwritable {
        fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
            std::panic::resume_unwind(Box::new(()))
        }
    }
    assert_eq!(read_back!(site, Unwritable, Unwritable), (4, true));
}
