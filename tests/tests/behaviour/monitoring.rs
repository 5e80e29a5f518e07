//! The causes of loads, times, spans and metrics.

use std::collections::BTreeSet;
use std::time::Duration;

use cache_runtime::{Cache, LoadCauses, Mode, cached, evict, refresh};
use cache_tests::shops::{
    LONG, SHOP, SHORT, held, listed_shop, outlive_short, save_shop, shop, shops, stored,
};
use cache_tests::{
    Db, Found, Linked, Logs, Shop, Site, eventually, in_own_process, on_every_store, start,
    stays_pending,
};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::sleep;
use tracing_subscriber::fmt::format::FmtSpan;

on_every_store!(each_load_has_its_cause);

async fn each_load_has_its_cause(site: &Site) {
    #[cached(key = "brief:<id>", ttl = SHORT)]
    async fn brief(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    #[cached(key = "kept:<id>", ttl = SHORT, stale_if = |_| true, stale = LONG)]
    async fn kept(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    #[cached(key = "shop:<id>", shared, version = 2, ttl = LONG)]
    async fn next_build(db: &Db, id: u64) -> Found {
        db.load(id).await
    }

    let (db, cache) = (Db::leaked(), &site.cache().await);
    let loads_for = async |cause: fn(LoadCauses) -> u64, call| {
        let total = || -> u64 { cache.stats().templates.values().map(|it| cause(it.causes)).sum() };
        let before = total();
        let call: futures_util::future::BoxFuture<'static, Found> = call;
        cache.scope(call).await.unwrap();
        stored(cache, 0).await;
        assert_eq!(total(), before + 1, "{}", cache.stats());
    };

    loads_for(|it| it.cold, Box::pin(shop(db, 1))).await;
    cache.scope(save_shop(db, 1)).await.unwrap();
    loads_for(|it| it.evicted, Box::pin(shop(db, 1))).await;
    cache.clear().await.unwrap();
    loads_for(|it| it.evicted, Box::pin(shop(db, 1))).await;
    loads_for(|it| it.other, Box::pin(refresh(shop(db, 1)))).await;
    loads_for(|it| it.other_build, Box::pin(next_build(db, 1))).await;

    loads_for(|it| it.cold, Box::pin(listed_shop(db, 1))).await;
    cache.evict_tag("city:0").await.unwrap();
    loads_for(|it| it.dependency, Box::pin(listed_shop(db, 1))).await;

    loads_for(|it| it.cold, Box::pin(brief(db, 1))).await;
    loads_for(|it| it.cold, Box::pin(kept(db, 1))).await;
    outlive_short().await;
    loads_for(|it| it.expired, Box::pin(brief(db, 1))).await;
    loads_for(|it| it.expired, Box::pin(kept(db, 1))).await;

    let (commit, writer) = held(&db.before_commit, cache, save_shop(db, 2)).await;
    loads_for(|it| it.write_in_progress, Box::pin(shop(db, 2))).await;
    commit.release();
    writer.await.unwrap();

    cache.off().await.unwrap();
    loads_for(|it| it.switched_off, Box::pin(shop(db, 3))).await;
}

#[tokio::test]
async fn loads_in_an_outage_are_put_down_to_redis() {
    let link = Linked::start().await;
    link.proxy.refuse();
    eventually(async || link.proxied.stats().mode == Mode::Unavailable).await;
    link.proxied.scope(shops(link.db, &[1, 2])).await.unwrap();
    assert_eq!(link.proxied.stats().template(SHOP).causes.redis_down, 2);
}

#[tokio::test(start_paused = true)]
async fn times_are_added_up_and_give_the_time_saved() {
    const QUERY: Duration = Duration::from_millis(40);

    #[cached(key = "timed:<id>", ttl = LONG)]
    async fn timed(id: u64) -> u64 {
        sleep(QUERY).await;
        id
    }

    let cache = Cache::memory();
    cache.scope(async { tokio::join!(timed(1), timed(1)) }).await;
    for _ in 0..10 {
        cache.scope(timed(1)).await;
    }
    let stats = cache.stats().template("timed:<id>");
    assert_eq!((stats.load_time, stats.wait_time, stats.time_saved()), (QUERY, QUERY, 10 * QUERY));
    assert!(cache.stats().to_string().contains("400.0ms"), "{}", cache.stats());
}

#[tokio::test]
async fn evictions_stand_beside_the_hits_of_their_template() {
    #[evict(key = "shop:<shop.id>", tags = ["city:<shop.version>"], each(shop in all))]
    async fn save_all(all: &[Shop]) {
        assert!(!all.is_empty());
    }

    let Linked { db, direct: cache, .. } = &Linked::start().await;
    cache.scope(save_all(&[1, 2, 3].map(|id| db.commit(id)))).await;
    cache.evict("shop:4").await.unwrap();
    let stats = cache.stats();
    let counts = |template| (stats.template(template).evictions, stats.template(template).writes);
    assert_eq!([SHOP, "city:<city>", "(direct)"].map(counts), [(3, 1), (3, 0), (1, 1)], "{stats}");
    assert!(stats.template(SHOP).write_time > Duration::ZERO);
}

fn alone(test: impl Future<Output = ()>) {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    in_own_process(|| runtime().block_on(test));
}

#[test]
fn a_call_that_leaves_the_process_has_a_span_and_a_hit_an_event() {
    #[cached(key = "logical:<id>", strategy = "logical", ttl = SHORT, stale = LONG)]
    async fn logical(id: u64) -> u64 {
        id
    }

    alone(async {
        let logs = Logs::capture_with(FmtSpan::CLOSE);
        let (db, cache) = (Db::leaked(), &Cache::memory());
        let mut seen = 0;
        let mut expect = |expected: &[&str]| {
            let lines = logs.containing("template=").split_off(seen);
            seen += lines.len();
            let is_like = |(line, part): (&String, &&str)| line.replace('"', "").contains(part);
            assert!(
                lines.len() == expected.len() && lines.iter().zip(expected).all(is_like),
                "{lines:#?}"
            );
        };

        cache.scope(shop(db, 1)).await.unwrap();
        expect(&["cache.read{template=shop:<id> outcome=loaded cause=cold}"]);
        cache.scope(shop(db, 1)).await.unwrap();
        expect(&["cache hit template=shop:<id> source=local"]);
        cache.scope(save_shop(db, 1)).await.unwrap();
        expect(&["cache.write{template=shop:<id> outcome=evicted}"]);

        let (query, leader) = held(&db.loads, cache, shop(db, 1)).await;
        query.fail();
        leader.await.unwrap_err();
        expect(&["outcome=failed cause=evicted}"]);

        let (query, leader) = held(&db.loads, cache, shop(db, 2)).await;
        let mut waiter = start(cache, shop(db, 2));
        assert!(stays_pending(&mut waiter).await);
        query.release();
        _ = tokio::join!(leader, waiter);
        expect(&["outcome=loaded", "outcome=waited"]);

        let _query = db.loads.hold_next();
        assert!(stays_pending(cache.scope(shop(db, 3))).await);
        expect(&["outcome=cancelled cause=cold}"]);

        cache.scope(logical(1)).await;
        outlive_short().await;
        cache.scope(logical(1)).await;
        eventually(async || cache.stats().loads_in_progress == 0).await;
        let refreshed = "cache.refresh{template=logical:<id> outcome=loaded cause=expired}";
        expect(&["outcome=loaded", "source=stale", "outcome=hit", refreshed]);
    });
}

#[test]
fn every_metric_and_label_of_the_dashboard_is_exported() {
    alone(async {
        let recorder = PrometheusBuilder::new().install_recorder().unwrap();
        let link = Linked::start().await;
        link.proxied.scope(shop(link.db, 1)).await.unwrap();
        link.proxy.refuse();
        link.proxied.scope(save_shop(link.db, 1)).await.unwrap();
        let exported = recorder.render();

        let dashboard = include_str!("../../../docs/grafana.json");
        serde_json::from_str::<serde_json::Value>(dashboard).unwrap();
        let words = dashboard.split(|c: char| !(c.is_ascii_alphanumeric() || c == '_'));
        let metrics: BTreeSet<_> = words.filter(|word| word.starts_with("cache_")).collect();
        assert!(metrics.len() > 15);
        for metric in metrics {
            let series = if metric.ends_with("_total") { "{template=" } else { " " };
            assert!(exported.contains(&format!("\n{metric}{series}")), "{metric}: {exported}");
        }
        assert!(
            exported.contains(r#"cache_load_causes_total{template="shop:<id>",cause="cold"} 1"#)
        );
    });
}
