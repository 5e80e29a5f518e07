//! For every supported column type, the feed evicts the key that an attribute renders.
//!
//! sqlx encodes each value, so the test shares no conversion with the feed. The writer's session
//! prints values in every way that PostgreSQL allows.

use std::fmt::Debug;

use cache_postgres::Table;
use cache_runtime::{Cache, cached, key};
use chrono::{DateTime, Utc};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde::Serialize;
use sqlx::{AssertSqlSafe, Encode, PgConnection, Postgres, Type};

use crate::scene::{Process, Scene, run, unpolled};

const CASES: usize = 150;
const SECOND: i64 = 1_000_000;
/// From 4000 BC to the year 9999, in microseconds.
const USUAL: std::ops::Range<i64> = -188_000_000_000 * SECOND..253_000_000_000 * SECOND;

/// A write of this key can be seen, whatever type a reader had.
#[cached(key = "value:<value>", ttl = "1h")]
async fn plain<T: Serialize + Sync>(value: &T) -> u64 {
    _ = value;
    rand::random()
}

#[cached(key = "hashed:<value:hash>:<flag>", ttl = "1h")]
async fn hashed<T: Serialize + Sync>(value: &T, flag: bool) -> u64 {
    _ = (value, flag);
    rand::random()
}

struct Lab {
    scene: Scene,
    writer: PgConnection,
    cache: Cache,
    tables: usize,
}

impl Lab {
    async fn new() -> Self {
        let scene = Scene::new().await;
        let mut writer = scene.connect(&scene.name).await;
        let settings = "SET timezone = 'Asia/Kathmandu'; SET datestyle = 'German, DMY';
                        SET bytea_output = escape";
        run(&mut writer, settings).await;
        Self { scene, writer, cache: Cache::memory(), tables: 0 }
    }

    /// Inserts random values and a `NULL` into a column. `read` gives a reader's argument for each.
    async fn check<V, R>(
        &mut self,
        column: &str,
        values: impl Strategy<Value = V>,
        read: impl Fn(&V) -> R,
    ) where
        V: Debug + for<'q> Encode<'q, Postgres> + Type<Postgres>,
        R: Serialize + Send + Sync + 'static,
    {
        let mut runner = TestRunner::deterministic();
        let values = (0..CASES).map(|_| Some(values.new_tree(&mut runner).unwrap().current()));
        let values: Vec<_> = values.chain([None]).collect();
        let arguments: Vec<_> = values.iter().map(|value| value.as_ref().map(&read)).collect();

        self.tables += 1;
        let name = format!("t{}", self.tables);
        self.scene.run(&format!("CREATE TABLE {name} (v {column}, flag bool DEFAULT true)")).await;
        let tables = [Table::new(&name).key("value:<v>").key("hashed:<v:hash>:<flag>")];
        unpolled().migrate(&self.scene.url, &tables).await.unwrap();
        let Process { cache, feed } =
            Process::start(self.cache.clone(), &unpolled(), &self.scene.url, &tables).await;
        let loads = async || {
            let mut loads = Vec::new();
            for argument in &arguments {
                loads.push((plain(argument).await, hashed(argument, true).await));
            }
            loads
        };
        let (before, clears) = (cache.scope(loads()).await, feed.stats().clears);
        assert_eq!(cache.scope(loads()).await, before, "{column} is not cached");

        for value in &values {
            let insert = AssertSqlSafe(format!("INSERT INTO {name} (v) VALUES ($1::{column})"));
            sqlx::query(insert).bind(value).execute(&mut self.writer).await.unwrap();
        }
        feed.sync().await.unwrap();
        assert_eq!(feed.stats().clears, clears, "a {column} was not understood");
        for (at, after) in cache.scope(loads()).await.into_iter().enumerate() {
            let (value, argument) = (&values[at], &arguments[at]);
            let is_evicted = after.0 != before[at].0 && after.1 != before[at].1;
            assert!(is_evicted, "{column} {value:?} did not evict {}", key!("value:<argument>"));
        }
    }
}

fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        r"[^\x00]{0,8}",
        r#"[a:%{}"\\ \n\x7f\u{85}é]{0,6}"#,
        "[a-z:]{100,200}",
        "-?[0-9]{1,3}"
    ]
}

/// Whole seconds, milliseconds and microseconds, which print with different numbers of digits.
fn instants(range: std::ops::Range<i64>) -> impl Strategy<Value = DateTime<Utc>> {
    let near = 0..4_000_000_000 * SECOND;
    (prop_oneof![range, near], 0..=7_u32).prop_map(|(micros, zeros)| {
        DateTime::from_timestamp_micros(micros - micros % 10_i64.pow(zeros)).unwrap()
    })
}

#[tokio::test]
async fn numbers_text_and_bytes() {
    let mut lab = Lab::new().await;
    lab.scene
        .run("CREATE EXTENSION citext; CREATE DOMAIN id AS bigint; CREATE DOMAIN shop_id AS id")
        .await;
    lab.check("smallint", any::<i16>(), Clone::clone).await;
    lab.check("integer", 0..i32::MAX, |it| it.cast_unsigned()).await;
    lab.check("bigint", prop_oneof![any::<i64>(), Just(i64::MIN), Just(0)], Clone::clone).await;
    lab.check("shop_id", any::<i64>(), Clone::clone).await;
    lab.check("boolean", any::<bool>(), Clone::clone).await;
    lab.check("text", text(), Clone::clone).await;
    lab.check("varchar(200)", text(), Clone::clone).await;
    lab.check("char(5)", "[a-z]{0,5}", Clone::clone).await;
    lab.check("char(5)", "[a-z]{0,5}", |it| format!("{it:5}")).await;
    lab.check("citext", text(), Clone::clone).await;
    lab.check("citext", "[a-zA-ZÉé@]{1,9}", |it| it.to_lowercase()).await;
    lab.check("uuid", any::<u128>().prop_map(uuid::Uuid::from_u128), Clone::clone).await;
    lab.check("bytea", any::<Vec<u8>>(), Clone::clone).await;
    lab.check("bytea", any::<[u8; 16]>(), Clone::clone).await;
    lab.check("bytea", any::<Vec<u8>>(), |it| bytes::Bytes::from(it.clone())).await;
}

#[tokio::test]
async fn enums_however_serde_names_them() {
    #[derive(Serialize)]
    enum Plain {
        InStock,
        Sold,
    }
    #[derive(Serialize)]
    #[serde(rename_all = "SCREAMING_SNAKE_CASE")]
    enum Renamed {
        InStock,
        Sold,
    }

    let mut lab = Lab::new().await;
    lab.scene.run("CREATE TYPE state AS ENUM ('in_stock', 'sold')").await;
    let labels = || prop_oneof![Just("in_stock".to_owned()), Just("sold".to_owned())];
    lab.check("state", labels(), Clone::clone).await;
    lab.check("state", labels(), |it| if it == "sold" { Plain::Sold } else { Plain::InStock })
        .await;
    lab.check("state", labels(), |it| if it == "sold" { Renamed::Sold } else { Renamed::InStock })
        .await;
}

#[tokio::test]
async fn dates_and_times_of_chrono_time_and_jiff() {
    let mut lab = Lab::new().await;
    let far = || instants(USUAL.start..30 * USUAL.end);
    lab.check("timestamptz", far(), Clone::clone).await;
    lab.check("timestamp", far().prop_map(|it| it.naive_utc()), Clone::clone).await;
    lab.check("date", far().prop_map(|it| it.date_naive()), Clone::clone).await;
    lab.check("time", far().prop_map(|it| it.time()), Clone::clone).await;

    let naive = |range| instants(range).prop_map(|it| it.naive_utc());
    let dates = |range| instants(range).prop_map(|it| it.date_naive());
    let times = || instants(USUAL).prop_map(|it| it.time());
    let midnight = |date: &chrono::NaiveDate| date.and_time(chrono::NaiveTime::MIN).and_utc();
    let today = |time: &chrono::NaiveTime| chrono::NaiveDate::default().and_time(*time).and_utc();

    let of_time = |it: DateTime<Utc>| {
        time::OffsetDateTime::from_unix_timestamp_nanos(i128::from(it.timestamp_micros()) * 1000)
            .unwrap()
    };
    let primitive = |it: time::OffsetDateTime| it.date().with_time(it.time());
    lab.check("timestamptz", instants(USUAL), |it| of_time(*it)).await;
    lab.check("timestamp", naive(USUAL), |it| primitive(of_time(it.and_utc()))).await;
    lab.check("date", dates(USUAL), |it| of_time(midnight(it)).date()).await;
    lab.check("time", times(), |it| of_time(today(it)).time()).await;

    let of_jiff =
        |it: DateTime<Utc>| jiff::Timestamp::from_microsecond(it.timestamp_micros()).unwrap();
    let civil = |it| jiff::tz::Offset::UTC.to_datetime(of_jiff(it));
    lab.check("timestamptz", instants(USUAL), |it| of_jiff(*it)).await;
    lab.check("timestamp", naive(USUAL), |it| civil(it.and_utc())).await;
    lab.check("date", dates(USUAL), |it| civil(midnight(it)).date()).await;
    lab.check("time", times(), |it| civil(today(it)).time()).await;

    lab.check("timestamptz", Just("infinity".to_owned()), Clone::clone).await;
}
