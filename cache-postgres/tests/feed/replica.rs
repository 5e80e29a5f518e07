//! Readers on a streaming replica.

use std::time::Duration;

use cache_postgres::{Feed, Table};
use cache_runtime::{Cache, evict};
use cache_tests::{PATIENCE, connected, eventually};
use sqlx::PgPool;

use crate::scene::{Scene, stock};

/// Long enough that a read right after a write finds the old row on a busy machine too.
const DELAY: Duration = Duration::from_millis(500);
const IDS: std::ops::Range<i64> = 100..120;
const SELL: &str = "UPDATE shops SET stock = stock + 1 WHERE id = $1";

#[evict(key = "stock:<id>")]
async fn sell(db: &PgPool, id: i64) -> sqlx::Result<()> {
    sqlx::query(SELL).bind(id).execute(db).await.map(drop)
}

/// Writes 20 rows and reads each at once. Returns how many are stale when the replica has caught up.
async fn stale_keys(replica: &PgPool, write: impl AsyncFn(i64)) -> usize {
    let total = async || -> i64 {
        let sum = sqlx::query_scalar("SELECT sum(stock)::bigint FROM shops");
        sum.fetch_one(replica).await.unwrap()
    };
    let before = total().await;
    let count = IDS.end - IDS.start;
    for id in IDS {
        write(id).await;
        stock(replica, id).await.unwrap();
    }
    eventually(async || total().await == before + count).await;
    let mut stale = 0;
    for id in IDS {
        stale += usize::from(stock(replica, id).await.unwrap() != Some(before / count + 1));
    }
    stale
}

/// `REPLICA_DELAY_MS` sets how far the replica is behind.
#[tokio::test]
async fn replica_lag_keeps_a_replicas_old_rows_out_of_the_cache() {
    let delay = std::env::var("REPLICA_DELAY_MS").map(|it| it.parse().unwrap());
    let delay = delay.map_or(DELAY, Duration::from_millis);
    let scene = Scene::with_own_server().await;
    scene.run("INSERT INTO shops (id) SELECT generate_series(100, 119)").await;
    let tables = [Table::new("shops").key("stock:<id>")];
    Feed::migrate(&scene.url, &tables).await.unwrap();
    let server = scene.postgres.replica(delay);
    let replica_url = server.url(&scene.name, &scene.name);
    let replica = PgPool::connect(&replica_url).await.unwrap();
    let cache = async |prefix: &str, lag: Duration| {
        let builder = Cache::builder().prefix(prefix).timeout(PATIENCE).replica_lag(lag);
        connected(builder.redis(scene.redis.url()).unwrap()).await
    };

    let annotated = async |id| sell(&scene.db, id).await.unwrap();
    let unaware = cache("a:", Duration::ZERO).await;
    // The first write to a new Redis waits for a lease, during which a quick replica would catch up.
    unaware.evict("stock:0").await.unwrap();
    assert_eq!(unaware.scope(stale_keys(&replica, annotated)).await, 20);
    let aware = cache("b:", 4 * delay).await;
    assert_eq!(aware.scope(stale_keys(&replica, annotated)).await, 0);

    let watched = cache("c:", 4 * delay).await;
    let error = Feed::start(&watched, &replica_url, &tables).await.unwrap_err();
    assert!(error.to_string().contains("during recovery"), "{error}");
    let feed = Feed::start(&watched, &scene.url, &tables).await.unwrap();
    // The first start has cleared the template, which keeps everything out for a while.
    let is_stored = async || {
        watched.scope(stock(&replica, 1)).await.unwrap();
        watched.peek::<Option<i64>>("stock:1").await.unwrap().is_some()
    };
    eventually(is_stored).await;
    let plain = async |id| {
        sqlx::query(SELL).bind(id).execute(&scene.db).await.unwrap();
        feed.sync().await.unwrap();
    };
    assert_eq!(watched.scope(stale_keys(&replica, plain)).await, 0);

    let bulk = async |id| {
        if id == IDS.start {
            let many = "INSERT INTO shops (id) SELECT generate_series(1000, 4000)";
            scene
                .run(&format!("{many}; UPDATE shops SET stock = stock + 1 WHERE id / 100 = 1"))
                .await;
            feed.sync().await.unwrap();
        }
    };
    assert_eq!(watched.scope(stale_keys(&replica, bulk)).await, 0, "after a cleared template");
}
