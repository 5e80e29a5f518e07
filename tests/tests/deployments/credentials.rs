//! A login that changes while the process runs.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use cache_runtime::{Builder, Cache, Credentials, Error, Mode};
use cache_tests::deployment::{Cluster, SERVICE, Sentinel, as_user};
use cache_tests::shops::{SHOP, save_shop, shop};
use cache_tests::{Db, Server, connected, eventually, patient};

use crate::tour::refusal;

const ROTATIONS: usize = 5;

fn login(generation: usize) -> (String, String) {
    (format!("user-{generation}"), format!("token-{generation}"))
}

fn grant(servers: &[Server], generation: usize) {
    let (user, password) = login(generation);
    let password = format!(">{password}");
    for server in servers {
        server.run(&["ACL", "SETUSER", &user, "on", &password, "~*", "&*", "+@all"]);
    }
}

/// Deleting a user closes its connections, as a cloud does when a token expires.
async fn rotates_under_load(servers: &[Server], build: impl Fn(Builder) -> Result<Cache, Error>) {
    grant(servers, 0);
    let credentials = Credentials::new(login(0).0, login(0).1);
    let build = || connected(build(patient().credentials(credentials.clone())).unwrap());
    let (writer, reader) = (build().await, build().await);
    let (db, rounds, is_done) = (Db::leaked(), AtomicU64::new(0), AtomicBool::new(false));

    let load = async {
        while !is_done.load(Ordering::Relaxed) {
            let id = rounds.fetch_add(1, Ordering::Relaxed) % 8;
            let saved = writer.scope(save_shop(db, id)).await.unwrap();
            assert_eq!(reader.scope(shop(db, id)).await, Ok(Some(saved)));
            assert_ne!(reader.stats().mode, Mode::Unavailable);
        }
    };
    let more_load = async || {
        let goal = rounds.load(Ordering::Relaxed) + 16;
        eventually(async || rounds.load(Ordering::Relaxed) > goal).await;
    };
    let rotate = async {
        for generation in 1..=ROTATIONS {
            more_load().await;
            grant(servers, generation);
            credentials.set(login(generation).0, login(generation).1);
            let (old, _) = login(generation - 1);
            for server in servers {
                let clients = || server.query::<String>(&["CLIENT", "LIST"]);
                eventually(async || !clients().contains(&format!("user={old}"))).await;
                server.run(&["ACL", "DELUSER", &old]);
            }
        }
        more_load().await;
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(load, rotate);
    assert_eq!(writer.stats().unconfirmed_evictions, 0);
    assert_eq!(reader.stats().template(SHOP).errors, 0);

    // New connections use the latest login too.
    let (user, _) = login(ROTATIONS);
    for server in servers {
        assert!(server.query::<u32>(&["CLIENT", "KILL", "USER", &user]) > 0);
    }
    connected(reader).await;
    assert!(servers.iter().any(|at| at.query::<String>(&["CLIENT", "LIST"]).contains(&user)));
}

#[tokio::test]
async fn a_login_rotates_under_load_on_one_server() {
    let servers = [Server::start()];
    rotates_under_load(&servers, |builder| builder.redis(servers[0].url())).await;
}

#[tokio::test]
async fn a_login_rotates_under_load_on_a_cluster() {
    let cluster = Cluster::start();
    rotates_under_load(&cluster.nodes, |builder| builder.cluster(cluster.urls())).await;
}

#[tokio::test]
async fn a_login_rotates_under_load_behind_sentinel() {
    let servers = [Server::start()];
    let sentinel = Sentinel::watching(&servers[0]);
    rotates_under_load(&servers, |builder| builder.sentinel([sentinel.url()], SERVICE)).await;
}

#[tokio::test]
async fn a_wrong_login_is_reported_until_a_right_one_is_set() {
    let server = Server::with_arguments(&["--requirepass", "right"]);
    let credentials = Credentials::new("default", "hunter");
    let cache = patient().credentials(credentials.clone()).redis(server.url()).unwrap();
    let cause = refusal(cache.clone()).await;
    assert!(!format!("{cause} {credentials:?}").contains("hunter"));
    credentials.set("default", "right");
    connected(cache).await;
}

#[test]
fn a_password_in_the_url_is_not_silently_ignored() {
    let server = Server::start();
    let builder = patient().credentials(Credentials::new("app", "token"));
    assert!(matches!(builder.redis(as_user(&server.url())), Err(Error::Setting(_))));
}
