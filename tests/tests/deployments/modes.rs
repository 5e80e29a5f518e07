//! Single servers that are reached in other ways, or that lack something.

use cache_runtime::Mode;
use cache_tests::deployment::{Deployment, add_user, as_user};
use cache_tests::shops::{held, shop};
use cache_tests::{Db, Server, connected, eventually, patient, soon, start, stays_pending};

use crate::tour::{refusal, tour};

#[tokio::test]
async fn a_unix_socket_has_the_local_tier() {
    let deployment = Deployment::start("unix-socket");
    deployment.servers()[0].run(&["CONFIG", "SET", "port", "0"]);
    tour(|| deployment.cache(patient())).await;
    let cache = connected(deployment.cache(patient())).await;
    assert_eq!(cache.stats().mode, Mode::Tracking);
}

#[tokio::test]
async fn a_database_number_holds_for_every_connection() {
    let server = Server::start();
    let build = || patient().redis(format!("{}/3", server.url())).unwrap();
    let cache = connected(build()).await;
    server.run(&["CLIENT", "KILL", "TYPE", "normal"]);
    tour(build).await;
    connected(cache).await.scope(shop(Db::leaked(), 999)).await.unwrap();
    let keyspace: String = server.query(&["INFO", "keyspace"]);
    let used = keyspace.lines().filter_map(|line| line.split_once(':'));
    assert_eq!(used.map(|(name, _)| name).collect::<Vec<_>>(), ["db3"]);
}

#[tokio::test]
async fn a_database_that_does_not_exist_is_reported() {
    let server = Server::start();
    let cause = refusal(patient().redis(format!("{}/99", server.url())).unwrap()).await;
    assert!(cause.contains("out of range"), "{cause}");
}

#[tokio::test]
async fn a_server_without_scripts_is_reported() {
    let server = Server::with_arguments(&["--rename-command", "EVAL", ""]);
    let cause = refusal(patient().redis(server.url()).unwrap()).await;
    assert!(cause.contains("EVAL"), "{cause}");
}

async fn works_by_polling(name: &str) {
    let deployment = Deployment::start(name);
    tour(|| deployment.cache(patient())).await;

    let build = || connected(deployment.cache(patient().prefix("polling:")));
    let (db, here, there) = (Db::leaked(), build().await, build().await);
    let (hold, loading) = held(&db.loads, &there, shop(db, 1)).await;
    let mut waiting = start(&here, shop(db, 1));
    assert!(stays_pending(&mut waiting).await);
    hold.release();
    assert_eq!(soon(waiting).await, loading.await);
    here.scope(shop(db, 1)).await.unwrap();
    assert_eq!(db.loads.count(), 1);
    assert_eq!(here.stats().mode, Mode::Polling);
}

#[tokio::test]
async fn a_server_without_tracking_is_polled() {
    works_by_polling("no-tracking").await;
}

#[tokio::test]
async fn a_server_without_resp3_is_polled() {
    works_by_polling("no-resp3").await;
}

#[tokio::test]
async fn a_server_without_resp3_takes_a_password_and_is_found_again_after_a_restart() {
    let mut server = Server::with_arguments(&["--rename-command", "HELLO", ""]);
    add_user(&server, "allkeys allchannels allcommands");
    let cache = connected(patient().redis(as_user(&server.url())).unwrap()).await;
    server.restart();
    let cause = refusal(patient().redis(as_user(&server.url())).unwrap()).await;
    assert!(!cause.contains("secret"), "{cause}");
    add_user(&server, "allkeys allchannels allcommands");
    assert_eq!(connected(cache).await.stats().mode, Mode::Polling);
}

#[tokio::test]
async fn the_mode_follows_what_the_server_allows_at_each_connection() {
    let server = Server::start();
    add_user(&server, "allkeys allchannels allcommands");
    let cache = connected(patient().redis(as_user(&server.url())).unwrap()).await;
    for (rule, mode) in [("-client", Mode::Polling), ("+client", Mode::Tracking)] {
        add_user(&server, rule);
        server.run(&["CLIENT", "KILL", "USER", "cache"]);
        eventually(async || cache.stats().mode == mode).await;
    }
}
