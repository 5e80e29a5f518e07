//! Each way to change a table, and what it evicts.

use std::convert::Infallible;

use cache_postgres::{Feed, Table};
use cache_runtime::cached;
use cache_tests::eventually;
use futures_util::future::join_all;
use futures_util::stream;

use crate::scene::{EVERYTHING, Process, SHOPS, Scene, run, shop, shops};

/// One more row than a transaction may change without clearing the templates.
const MANY: &str = "INSERT INTO shops (id) SELECT generate_series(1000, 3000)";

async fn expect(scene: &Scene, process: &Process, cases: &[(&str, &str)]) {
    for (sql, expected) in cases {
        assert_eq!(process.evicted_by(scene.run(sql)).await, *expected, "after {sql}");
        assert_eq!(scene.backlog().await, 0, "after {sql}");
    }
}

#[tokio::test]
async fn a_write_evicts_its_old_and_new_values_and_nothing_else() {
    let scene = Scene::new().await;
    let cases = [
        ("UPDATE shops SET stock = 5 WHERE id = 1", "1 Oslo"),
        ("UPDATE shops SET city = 'Paris' WHERE id = 3", "3 Bergen Paris"),
        ("UPDATE shops SET id = 4 WHERE id = 3", "3 4 Paris"),
        ("UPDATE shops SET stock = 6 WHERE city = 'Oslo'", "1 2 Oslo"),
        ("UPDATE shops SET extra = '{}' WHERE id = 2", "2 Oslo"),
        ("UPDATE shops SET stock = stock, extra = extra", ""),
        ("DELETE FROM shops WHERE id = 4", "4 Paris"),
        ("DELETE FROM shops WHERE id = 4", ""),
        ("INSERT INTO shops VALUES (3, NULL)", "3"),
        ("INSERT INTO shops VALUES (3, 'Paris') ON CONFLICT DO NOTHING", ""),
        (
            "INSERT INTO shops VALUES (3, 'Paris'), (4, 'Bergen')
             ON CONFLICT (id) DO UPDATE SET city = excluded.city",
            "3 4 Bergen Paris",
        ),
        ("BEGIN; DELETE FROM shops; ROLLBACK", ""),
        (
            "BEGIN; DELETE FROM shops WHERE id = 1; SAVEPOINT s; TRUNCATE shops; ROLLBACK TO s;
             DELETE FROM shops WHERE id = 4; COMMIT",
            "1 4 Oslo Bergen",
        ),
        ("TRUNCATE shops", EVERYTHING),
    ];
    expect(&scene, &scene.watch(&[shops()]).await, &cases).await;
}

#[tokio::test]
async fn a_change_reaches_every_process_without_a_sync() {
    let scene = Scene::new().await;
    let polled = scene.process(&Feed::builder(), &[shops()]).await;
    let other = scene.watch(&[shops()]).await;
    let before = other.loads().await;
    scene.run("UPDATE shops SET stock = 1 WHERE id = 3").await;
    other.until_evicted(&before, "3 Bergen").await;
    eventually(async || scene.backlog().await == 0 && polled.feed.stats().backlog == 0).await;
    assert!(polled.feed.stats().is_trusted);
}

#[tokio::test]
async fn a_late_commit_is_evicted_although_later_transactions_were_drained() {
    let scene = Scene::new().await;
    let process = scene.watch(&[shops()]).await;
    let mut slow = scene.connect(&scene.name).await;
    run(&mut slow, "BEGIN; UPDATE shops SET stock = 1 WHERE id = 3").await;
    let later = ("UPDATE shops SET stock = stock + 1 WHERE id = 1", "1 Oslo");
    expect(&scene, &process, &[later, later, ("SELECT", "")]).await;
    assert_eq!(process.evicted_by(run(&mut slow, "COMMIT")).await, "3 Bergen");
}

#[tokio::test]
async fn thousands_of_rows_write_one_and_clear_the_templates() {
    let scene = Scene::new().await;
    let process = scene.watch(&[shops()]).await;
    let write = async {
        scene.run(MANY).await;
        assert_eq!(scene.backlog().await, 1);
    };
    assert_eq!(process.evicted_by(write).await, EVERYTHING);
    let cases = [
        ("UPDATE shops SET stock = stock", ""),
        // Exactly at the limit, and more than one batch.
        ("UPDATE shops SET stock = 1 WHERE id > 1001 OR id = 3", "3 Bergen"),
        (
            "BEGIN; SAVEPOINT s; DELETE FROM shops; ROLLBACK TO s;
             DELETE FROM shops WHERE id = 3; COMMIT",
            "3 Bergen",
        ),
        (
            "DO $$ BEGIN FOR i IN 0..2000 LOOP UPDATE shops SET stock = 2 WHERE id = 1000 + i;
             END LOOP; END $$",
            EVERYTHING,
        ),
        ("UPDATE shops SET stock = 3 WHERE id = 1", "1 Oslo"),
    ];
    expect(&scene, &process, &cases).await;
}

#[tokio::test]
async fn copies_cascades_and_other_roles_are_seen() {
    let scene = Scene::new().await;
    let role = scene.other_role().await;
    scene
        .run(&format!(
            "CREATE TABLE cities (name text PRIMARY KEY);
             INSERT INTO cities VALUES ('Oslo'), ('Bergen'), ('Paris');
             ALTER TABLE shops ADD FOREIGN KEY (city) REFERENCES cities ON DELETE CASCADE;
             GRANT ALL ON shops TO {role}"
        ))
        .await;
    let process = scene.watch(&[shops()]).await;

    let mut stranger = scene.connect(&role).await;
    let copy = async {
        let mut copy = stranger.copy_in_raw("COPY shops (id, city) FROM STDIN").await.unwrap();
        copy.send(&b"4\tParis\n"[..]).await.unwrap();
        copy.finish().await.unwrap();
    };
    assert_eq!(process.evicted_by(copy).await, "4 Paris");
    let write =
        run(&mut stranger, "SET search_path = ''; UPDATE public.shops SET stock = 1 WHERE id = 1");
    assert_eq!(process.evicted_by(write).await, "1 Oslo");

    let mut loader = scene.connect("postgres").await;
    let write = "SET session_replication_role = replica; DELETE FROM shops WHERE id = 3";
    assert_eq!(process.evicted_by(run(&mut loader, write)).await, "3 Bergen");

    let cases = [
        ("DELETE FROM cities WHERE name = 'Oslo'", "1 2 Oslo"),
        ("TRUNCATE cities CASCADE", EVERYTHING),
    ];
    expect(&scene, &process, &cases).await;
}

#[tokio::test]
async fn partitions_are_seen_however_they_come_and_go() {
    let scene = Scene::new().await;
    scene
        .run(
            "CREATE TABLE stores (id int, city text) PARTITION BY LIST (city);
             CREATE TABLE oslo PARTITION OF stores FOR VALUES IN ('Oslo');
             CREATE TABLE bergen PARTITION OF stores FOR VALUES IN ('Bergen') PARTITION BY HASH (id);
             CREATE TABLE bergen_0 PARTITION OF bergen FOR VALUES WITH (MODULUS 1, REMAINDER 0);
             CREATE TABLE paris (city text, id int);
             INSERT INTO paris VALUES ('Paris', 4)",
        )
        .await;
    let tables = [Table::new("stores").key("shop:<id>").tag("city:<city>")];
    let cases = [
        ("INSERT INTO stores VALUES (1, 'Oslo')", "1 Oslo"),
        ("INSERT INTO bergen_0 VALUES (2, 'Bergen')", "2 Bergen"),
        ("UPDATE stores SET city = 'Bergen' WHERE id = 1", "1 Oslo Bergen"),
        ("UPDATE stores SET id = id", ""),
        ("ALTER TABLE stores ATTACH PARTITION paris FOR VALUES IN ('Paris')", EVERYTHING),
        ("UPDATE paris SET id = 3", "3 4 Paris"),
        ("TRUNCATE paris", EVERYTHING),
        ("TRUNCATE oslo", EVERYTHING),
        ("DROP TABLE bergen", EVERYTHING),
    ];
    let process = scene.watch(&tables).await;
    expect(&scene, &process, &cases).await;
    Feed::migrate(&scene.url, &tables).await.unwrap();
    let cases = [("SELECT", ""), ("ALTER TABLE stores DETACH PARTITION paris", EVERYTHING)];
    expect(&scene, &process, &cases).await;
}

#[tokio::test]
async fn an_heir_is_watched_with_its_parent() {
    let scene = Scene::new().await;
    scene
        .run("CREATE TABLE kiosks () INHERITS (shops); INSERT INTO kiosks VALUES (4, 'Paris')")
        .await;
    let cases =
        [("UPDATE shops SET stock = 1 WHERE id = 4", "4 Paris"), ("DELETE FROM kiosks", "4 Paris")];
    expect(&scene, &scene.watch(&[shops()]).await, &cases).await;
}

#[tokio::test]
async fn changes_that_fire_no_trigger_clear_the_templates() {
    let scene = Scene::new().await;
    let cases = [
        ("ALTER TABLE shops ALTER stock TYPE numeric USING stock * 100", EVERYTHING),
        (
            "ALTER TABLE shops DISABLE TRIGGER USER; DELETE FROM shops WHERE id = 1;
             ALTER TABLE shops ENABLE TRIGGER USER",
            EVERYTHING,
        ),
        ("ALTER TABLE shops ADD rating int; CREATE INDEX ON shops (city); ANALYZE shops", ""),
    ];
    expect(&scene, &scene.watch(&[shops()]).await, &cases).await;
}

#[tokio::test]
async fn names_and_values_stay_text() {
    #[cached(key = "it's $$ $migration$ \\ @feed@:<name>", ttl = "1h")]
    async fn odd(name: &str) -> (String, u64) {
        (name.to_owned(), rand::random())
    }

    let scene = Scene::new().await;
    let (table, column) = (r#""Odd ""Schema"."it's $body$ %s; --""#, r#""A 'b' %1$I\""#);
    scene
        .run(&format!(r#"CREATE SCHEMA "Odd ""Schema"; CREATE TABLE {table} ({column} text)"#))
        .await;
    let template = format!("it's $$ $migration$ \\ @feed@:<{column}>");
    let process = scene.watch(&[Table::new(table).key(template)]).await;

    let value = "'); DROP TABLE shops; -- \"\\ 100%:{a}\n$json$";
    let read = || process.cache.scope(async { (odd(value).await, odd("other").await) });
    let before = read().await;
    let insert = sqlx::query(sqlx::AssertSqlSafe(format!("INSERT INTO {table} VALUES ($1)")));
    insert.bind(value).execute(&scene.db).await.unwrap();
    process.feed.sync().await.unwrap();
    let after = read().await;
    assert!(after.0 != before.0 && after.1 == before.1);
}

#[tokio::test]
async fn names_work_with_and_without_their_quotes() {
    let scene = Scene::new().await;
    scene.run(r#"CREATE TABLE "Order Lines" ("shopId" int, city text)"#).await;
    let tables = [
        Table::new("Order Lines").key("shop:<shopId>"),
        Table::new("public.Order Lines").tag("city:<CITY>"),
        Table::new(" PUBLIC.Shops ").key("shop:< id >"),
    ];
    let cases = [
        (r#"INSERT INTO "Order Lines" VALUES (4, 'Paris')"#, "4 Paris"),
        ("DELETE FROM shops WHERE id = 1", "1"),
    ];
    expect(&scene, &scene.watch(&tables).await, &cases).await;
}

#[tokio::test]
async fn a_key_without_placeholders_stands_for_the_whole_table() {
    let scene = Scene::new().await;
    let process = scene.watch(&[Table::new("shops").key("weather")]).await;
    expect(&scene, &process, &[("DELETE FROM shops WHERE id = 1", "weather")]).await;
    assert_eq!(process.feed.stats().clears, 1, "only the first start clears");
}

#[tokio::test]
async fn new_rows_enter_the_bloom_filter_and_a_bulk_load_puts_it_in_doubt() {
    #[cached(key = "known:<city>:<id>", ttl = "1h", bloom = SHOPS)]
    async fn known(city: &str, id: i64) -> Option<String> {
        Some(format!("{city} {id}"))
    }

    let scene = Scene::new().await;
    let process = scene.watch(&[Table::new("shops").key("known:<city>:<id>").bloom(&SHOPS)]).await;
    // Ten ids a second are loaded although the filter rules them out. This asks about too many for
    // that to pass for a filter that knows them.
    let passes = async |city: &str, first: i64| {
        let found = join_all((first..first + 200).map(|id| known(city, id))).await;
        found.iter().all(Option::is_some)
    };
    let rebuild = async || {
        let ids = || stream::iter([Ok::<_, Infallible>(("Oslo", 1))]);
        SHOPS.rebuild(ids).await.unwrap();
    };
    let test = async {
        rebuild().await;
        scene.run("INSERT INTO shops SELECT generate_series(100, 299), 'a:b'").await;
        process.feed.sync().await.unwrap();
        assert!(passes("a:b", 100).await);
        assert!(!passes("a:b", 300).await);

        rebuild().await;
        scene.run(MANY).await;
        process.feed.sync().await.unwrap();
        assert!(passes("a:b", 500).await);

        rebuild().await;
        scene.run("DROP TABLE shops").await;
        process.feed.sync().await.unwrap_err();
        rebuild().await;
        assert!(passes("a:b", 700).await, "a filter that the feed no longer fills is off");
    };
    process.cache.scope(test).await;
}

#[tokio::test]
async fn many_callers_write_and_sync_at_once() {
    let scene = Scene::new().await;
    let process = scene.watch(&[shops()]).await;
    let write = async |id: i64| {
        let before = shop(id).await;
        scene.run(&format!("INSERT INTO shops VALUES ({id}, 'Oslo')")).await;
        process.feed.sync().await.unwrap();
        assert_ne!(shop(id).await, before);
    };
    process.cache.scope(join_all((100..1100).map(write))).await;
    assert_eq!(scene.backlog().await, 0);
}

#[tokio::test]
async fn a_busy_outbox_is_vacuumed() {
    let scene = Scene::new().await;
    let process = scene.watch(&[shops()]).await;
    scene.run("ALTER TABLE cache_feed.outbox ALTER id RESTART 49999; DELETE FROM shops").await;
    process.feed.sync().await.unwrap();
    let vacuumed = "pg_stat_user_tables WHERE relname = 'outbox' AND vacuum_count = 1";
    eventually(async || scene.count(vacuumed).await == 1).await;
}
