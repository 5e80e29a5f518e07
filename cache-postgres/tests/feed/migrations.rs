//! Installing, changing and removing a feed while processes run.

use std::process::{Command, Stdio};

use cache_postgres::{Error, Feed, Table};
use cache_tests::postgres::program;
use cache_tests::{Server, eventually, soon};
use futures_util::future::try_join_all;

use crate::scene::{EVERYTHING, Process, Scene, run, shops, unpolled};

const UPDATE: &str = "UPDATE shops SET stock = stock + 1 WHERE id = 1";
const TRIGGERS: &str = "pg_trigger WHERE NOT tgisinternal";

fn keys_only() -> [Table; 1] {
    [Table::new("shops").key("shop:<id>")]
}

#[tokio::test]
async fn processes_migrate_together_and_again_without_locking_the_table() {
    let scene = Scene::new().await;
    let strict = "SET default_transaction_isolation = serializable";
    scene.run(&format!("ALTER DATABASE {} {strict}", scene.name)).await;
    try_join_all((0..8).map(|_| Feed::migrate(&scene.url, [shops()]))).await.unwrap();
    let process = scene.watch(&[shops()]).await;

    let mut writer = scene.connect(&scene.name).await;
    run(&mut writer, &format!("BEGIN; {UPDATE}")).await;
    let again = Feed::migration([shops()]).unwrap();
    assert_eq!(process.evicted_by(soon(scene.run(&again))).await, "");
    assert_eq!(process.evicted_by(run(&mut writer, "COMMIT")).await, "1 Oslo");
    assert_eq!(scene.count(TRIGGERS).await, 3);
}

#[tokio::test]
async fn the_first_start_clears_what_was_cached_before_and_later_ones_do_not() {
    let scene = Scene::new().await;
    let bystander = scene.process(&Feed::named("idle"), &[]).await;
    let before = bystander.loads().await;
    let first = scene.watch(&[shops()]).await;
    assert_eq!(first.evicted_since(&before).await, EVERYTHING);

    let before = first.loads().await;
    scene.run(UPDATE).await;
    assert_eq!(scene.watch(&[shops()]).await.evicted_since(&before).await, "1 Oslo");
}

#[tokio::test]
async fn each_build_of_a_deploy_evicts_for_both() {
    let scene = Scene::new().await;
    let old = scene.watch(&keys_only()).await;
    let mut straggler = scene.connect(&scene.name).await;
    run(&mut straggler, "BEGIN; DELETE FROM shops WHERE id = 3").await;

    let tags_only = [Table::new("shops").tag("city:<city>")];
    let deploy = async { Feed::migrate(&scene.url, &tags_only).await.unwrap() };
    assert_eq!(old.evicted_by(deploy).await, "Oslo Bergen Paris");
    // Its change was recorded without the city.
    assert_eq!(old.evicted_by(run(&mut straggler, "COMMIT")).await, "3 Oslo Bergen Paris");

    let new = scene.watch(&tags_only).await;
    assert_eq!(old.evicted_by(scene.run(UPDATE)).await, "1 Oslo");
    assert_eq!(new.evicted_by(scene.run(UPDATE)).await, "1 Oslo");

    scene.run(&Feed::cleanup(&tags_only).unwrap()).await;
    assert_eq!(new.evicted_by(scene.run(UPDATE)).await, "Oslo");
    assert!(matches!(old.feed.sync().await, Err(Error::Mismatch(_))));
    assert_eq!(old.uncached().await, "1 2 3 4");

    scene.run(&Feed::cleanup([]).unwrap()).await;
    assert_eq!(scene.count(TRIGGERS).await, 0);
}

#[tokio::test]
async fn no_change_to_a_watched_column_fails_a_write_or_leaves_a_stale_entry() {
    let alterations = ["RENAME city TO town", "DROP city", "ALTER city TYPE varchar(20)"];
    let scene = Scene::new().await;
    let process = scene.watch(&keys_only()).await;
    let mut writer = scene.connect(&scene.name).await;
    for alteration in alterations {
        scene.run("ALTER TABLE shops ADD IF NOT EXISTS city text").await;
        Feed::migrate(&scene.url, [shops()]).await.unwrap();
        // So that this session has plans from before the alteration.
        process.evicted_by(run(&mut writer, UPDATE)).await;

        scene.run(&format!("ALTER TABLE shops {alteration}")).await;
        process.feed.sync().await.unwrap();
        assert_eq!(process.evicted_by(run(&mut writer, UPDATE)).await, EVERYTHING, "{alteration}");

        Feed::migrate(&scene.url, keys_only()).await.unwrap();
        assert_eq!(process.evicted_by(run(&mut writer, UPDATE)).await, "1", "{alteration}");
    }
}

#[tokio::test]
async fn a_table_without_its_triggers_is_read_uncached_until_they_are_back() {
    let scene = Scene::new().await;
    let process = scene.watch(&[shops()]).await;
    let breakages = [
        "ALTER TABLE shops DISABLE TRIGGER USER",
        "ALTER TABLE shops RENAME TO former; CREATE TABLE shops (LIKE former)",
        "CREATE TABLE kiosks () INHERITS (shops)",
        &Feed::removal(),
    ];
    for breakage in breakages {
        let before = process.loads().await;
        scene.run(breakage).await;
        let error = process.feed.sync().await.unwrap_err().to_string();
        assert!(error.contains("run `Feed::migrate`"), "{breakage}: {error}");
        assert!(process.feed.health().is_err());
        assert_eq!(process.uncached().await, EVERYTHING, "{breakage}");

        Feed::migrate(&scene.url, [shops()]).await.unwrap();
        process.feed.sync().await.unwrap();
        assert_eq!(process.evicted_since(&before).await, EVERYTHING, "{breakage}");
        assert_eq!(process.uncached().await, "", "{breakage}");
    }
}

#[tokio::test]
async fn named_feeds_serve_their_own_caches_and_are_removed_alone() {
    let (scene, other) = (Scene::new().await, Server::start());
    let shop = scene.watch(&[shops()]).await;
    let named = Feed::named("Billing-2");
    named.migrate(&scene.url, keys_only()).await.unwrap();
    let cache = crate::scene::cache(&other.url()).await;
    let billing = Process::start(cache, &named, &scene.url, &keys_only()).await;

    let write = async { assert_eq!(billing.evicted_by(scene.run(UPDATE)).await, "1") };
    assert_eq!(shop.evicted_by(write).await, "1 Oslo");

    scene.run(&named.removal().unwrap()).await;
    assert_eq!(shop.evicted_by(scene.run(UPDATE)).await, "1 Oslo");
    scene.run(&Feed::removal().repeat(2)).await;
    scene.run(UPDATE).await;
    assert_eq!(scene.count(TRIGGERS).await, 0);
    assert_eq!(scene.count("pg_namespace WHERE nspname LIKE 'cache%'").await, 0);
}

#[tokio::test]
async fn a_cache_whose_changes_another_has_consumed_serves_nothing_stale() {
    let scene = Scene::new().await;
    let first = scene.watch(&[shops()]).await;
    let before = first.loads().await;

    let rival =
        Process::start(cache_runtime::Cache::memory(), &unpolled(), &scene.url, &[shops()]).await;
    assert_eq!(rival.evicted_by(scene.run(UPDATE)).await, "1 Oslo");
    assert!(matches!(first.feed.sync().await, Err(Error::OtherCache)));
    assert_eq!(first.uncached().await, EVERYTHING);

    drop(rival);
    eventually(async || first.feed.sync().await.is_ok()).await;
    assert_eq!(first.evicted_since(&before).await, EVERYTHING);
}

#[tokio::test]
async fn a_dump_restores_with_its_feed() {
    let (source, target) = (Scene::new().await, Scene::new().await);
    Feed::migrate(&source.url, [shops()]).await.unwrap();
    let mut dump = Command::new(program("pg_dump"));
    let mut dump = dump.args(["--no-owner", &source.url]).stdout(Stdio::piped()).spawn().unwrap();
    target.run("DROP TABLE shops").await;
    let mut restore = Command::new(program("psql"));
    restore.args(["-Xq", "-vON_ERROR_STOP=1", &target.url]).stdin(dump.stdout.take().unwrap());
    assert!(restore.output().unwrap().status.success() && dump.wait().unwrap().success());

    let process = Process::start(target.cache().await, &unpolled(), &target.url, &[shops()]).await;
    assert_eq!(process.evicted_by(target.run(UPDATE)).await, "1 Oslo");
}
