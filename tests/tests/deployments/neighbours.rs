//! Caches that share a server but not their entries, or their entries but not their privileges.

use std::time::Duration;

use cache_runtime::Cache;
use cache_tests::deployment::{add_user, as_user};
use cache_tests::shops::{SHOP, save_shop, shop, until_local};
use cache_tests::{Db, Logs, Proxy, Server, connected, eventually, in_own_process, patient};
use futures_util::FutureExt;

use crate::tour::tour;

/// What the manual of the first release told operators to allow.
const FIRST_PRIVILEGES: &str = "resetchannels ~shops:* -@all \
    +client|tracking +client|caching +script|load +eval +evalsha +time +scan \
    +mget +getex +getrange +exists +set +setrange +del +pexpire \
    +getbit +setbit +bitop +strlen +append +persist";

/// Takes the path and the prefix of two services that cache different rows under the same keys.
async fn assert_apart(services: [(&str, &str); 2]) {
    // Tracking ignores the database, so a push would drop the copy of the same key in another.
    let server = Server::with_arguments(&["--rename-command", "CLIENT", ""]);
    let link = Proxy::to(server.port());
    let start = async |(path, prefix): (&str, &str)| {
        let build = |url| Cache::builder().prefix(prefix).redis(format!("{url}{path}")).unwrap();
        (Db::leaked(), connected(build(server.url())).await, connected(build(link.url())).await)
    };
    let services = [start(services[0]).await, start(services[1]).await];
    // An answer from the wrong service would end a write before its own holder had heard of it.
    link.delay_replies(Duration::from_millis(20));
    for (ours, theirs) in [(0, 1), (1, 0)] {
        let ((db, writer, holder), (other_db, bystander, _)) = (&services[ours], &services[theirs]);
        // A busy machine may cost the bystander its copy now and then, but not every time.
        eventually(async || {
            until_local(bystander, || shop(other_db, 1)).await;
            for _ in 0..3 {
                until_local(holder, || shop(db, 1)).await;
                writer.scope(save_shop(db, 1)).await.unwrap();
                assert_eq!(holder.scope(shop(db, 1)).await, Ok(db.row(1)));
            }
            bystander.scope(shop(other_db, 1)).now_or_never() == Some(Ok(other_db.row(1)))
        })
        .await;
    }
}

#[tokio::test]
async fn two_databases_do_not_hear_each_other() {
    assert_apart([("/0", ""), ("/1", "")]).await;
}

#[tokio::test]
async fn two_prefixes_do_not_hear_each_other() {
    assert_apart([("", "a*:"), ("", "ab:")]).await;
}

#[tokio::test]
async fn a_database_and_a_prefix_do_not_run_together() {
    assert_apart([("/1", "1:"), ("/11", ":")]).await;
}

#[test]
fn the_privileges_of_the_first_release_cache_without_copies() {
    let test = async {
        let (server, db, logs) = (Server::start(), Db::leaked(), Logs::capture());
        add_user(&server, FIRST_PRIVILEGES);
        let build = || patient().prefix("shops:").redis(as_user(&server.url())).unwrap();
        let cache = connected(build()).await;
        for _ in 0..20 {
            assert_eq!(cache.scope(shop(db, 999)).await, Ok(db.row(999)));
        }
        assert_eq!((db.loads.count(), cache.stats().template(SHOP).local_hits), (1, 0));
        let warnings = logs.warnings("").concat().to_lowercase();
        assert!(warnings.contains("subscribe") || warnings.contains("publish"), "{warnings}");
        tour(build).await;
    };
    in_own_process(|| tokio::runtime::Runtime::new().unwrap().block_on(test));
}

/// As while an operator widens the privileges, one service at a time.
#[tokio::test]
async fn a_writer_that_may_not_post_notices_leaves_no_stale_copy() {
    let (server, db) = (Server::start(), Db::leaked());
    add_user(&server, FIRST_PRIVILEGES);
    let link = Proxy::to(server.port());
    let build = |url| connected(Cache::builder().prefix("shops:").redis(url).unwrap());
    let (writer, holder) = (build(as_user(&server.url())).await, build(link.url()).await);
    link.delay_replies(Duration::from_millis(20));
    for _ in 0..3 {
        until_local(&holder, || shop(db, 1)).await;
        writer.scope(save_shop(db, 1)).await.unwrap();
        assert_eq!(holder.scope(shop(db, 1)).await, Ok(db.row(1)));
    }
}
