//! What each kind of call costs on the wire.

use std::time::Duration;

use cache_tests::Linked;
use cache_tests::shops::{ids, listed_shop, put_shop, save_shop, shop, shops};

/// Counts the round trips that the proxied cache makes about `keys` during `call`.
async fn trips(link: &Linked, keys: &str, call: impl Future) -> usize {
    let call_and_its_store = async {
        link.proxied.scope(call).await;
        link.proxied.peek::<u8>("unused").await.unwrap();
    };
    let counted = link.proxy.round_trips(keys, call_and_its_store);
    counted.await.1
}

#[tokio::test]
async fn a_miss_takes_two_a_hit_in_redis_one_and_a_local_hit_none() {
    let link = Linked::start().await;
    let db = link.db;
    assert_eq!(trips(&link, "shop:", shop(db, 1)).await, 2);

    link.direct.scope(shop(db, 2)).await.unwrap();
    assert_eq!(trips(&link, "shop:", shop(db, 2)).await, 1);
    assert_eq!(trips(&link, "shop:", shop(db, 2)).await, 0);
}

#[tokio::test]
async fn a_batch_takes_as_many_as_a_single_call() {
    let link = Linked::start().await;
    let db = link.db;
    // A request that the proxy reads in pieces is then complete before its first reply.
    link.proxy.delay_replies(Duration::from_millis(50));
    for size in [1, 10, 100] {
        let cold = ids(1000 * size..1001 * size);
        assert_eq!(trips(&link, "shop:", shops(db, cold)).await, 2);

        let warm = ids(2000 * size..2001 * size);
        link.direct.scope(shops(db, warm)).await.unwrap();
        assert_eq!(trips(&link, "shop:", shops(db, warm)).await, 1);
        assert_eq!(trips(&link, "shop:", shops(db, warm)).await, 0);
    }
}

#[tokio::test]
async fn tags_add_none_to_a_hit() {
    let link = Linked::start().await;
    link.direct.scope(listed_shop(link.db, 1)).await.unwrap();
    assert_eq!(trips(&link, "city:", listed_shop(link.db, 1)).await, 1);
    assert_eq!(trips(&link, "city:", listed_shop(link.db, 1)).await, 0);
    assert_eq!(trips(&link, "listed:", listed_shop(link.db, 1)).await, 0);
}

/// The marks with their notice, and the release.
#[tokio::test]
async fn a_write_takes_two() {
    let link = Linked::start().await;
    link.proxy.delay_replies(Duration::from_millis(50));
    assert_eq!(trips(&link, "shop:", save_shop(link.db, 1)).await, 2);
    assert_eq!(trips(&link, "shop:", put_shop(link.db, 1)).await, 2);
}

/// A holder that heard only the first notice could read the old value again before the marks came.
#[tokio::test]
async fn marks_that_are_sent_again_are_followed_by_another_notice() {
    let link = Linked::start().await;
    link.server.run(&["SCRIPT", "FLUSH"]);
    // This teaches Redis the script for notices again, but not that for marks.
    link.direct.clear().await.unwrap();
    let monitor = link.server.monitor();
    link.proxied.evict("shop:1").await.unwrap();
    let sent = monitor.sent_with("shop:1");
    let last = |text| sent.iter().rposition(|command| command.contains(text)).unwrap();
    assert!(last("\"join\"") < last("%leases"), "{sent:#?}");
}

#[tokio::test]
async fn evicting_a_tag_touches_none_of_its_entries() {
    let link = Linked::start().await;
    for id in 0..100 {
        link.direct.scope(listed_shop(link.db, id)).await.unwrap();
    }
    link.proxy.delay_replies(Duration::from_millis(50));
    link.server.reset_commands();
    assert_eq!(trips(&link, "city:", link.proxied.evict_tag("city:0")).await, 2);
    let commands = link.server.commands();
    assert!(commands.values().sum::<u64>() < 80, "{commands:?}");
    assert_eq!(link.server.query::<Vec<String>>(&["KEYS", "listed:*"]).len(), 100);
}
