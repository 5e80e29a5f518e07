//! The least privileges that the manual lists are enough, and each is used.

use std::collections::BTreeSet;

use cache_runtime::{Bloom, Mode};
use cache_tests::deployment::{PRIVILEGES, add_user, as_user};
use cache_tests::{Server, connected, filtered, patient};

use crate::tour::{refusal, tour};

/// Too large to upload in one piece.
static LARGE: Bloom = Bloom::new("large", 2_000_000, 0.01);

#[tokio::test]
async fn the_listed_commands_are_exactly_those_that_the_cache_uses() {
    let server = Server::start();
    add_user(&server, &format!("~shops:* resetchannels &shops:* {PRIVILEGES}"));
    server.reset_commands();
    let build = || patient().prefix("shops:").redis(as_user(&server.url())).unwrap();
    tour(build).await;
    let cache = connected(build()).await;
    assert_eq!(cache.stats().mode, Mode::Tracking);
    cache.scope(LARGE.rebuild(|| filtered::scan(0..10))).await.unwrap();
    assert_eq!(server.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);

    let mut used = server.commands().into_keys().collect::<BTreeSet<_>>();
    let by_the_test = ["acl", "acl|log", "acl|setuser", "auth"];
    // The counts leave it out, as they are fetched with it.
    used.insert("info".into());
    used.retain(|command| !by_the_test.contains(&command.as_str()));
    // Redis 6.2 counts subcommands under their command.
    let as_counted = |rule: &str| match rule[1..].split_once('|') {
        Some((command, _)) if used.contains(command) => command.to_owned(),
        _ => rule[1..].to_owned(),
    };
    assert_eq!(used, PRIVILEGES.split(' ').map(as_counted).collect());
}

#[tokio::test]
async fn a_user_without_access_to_the_prefix_is_reported() {
    let server = Server::start();
    add_user(&server, &format!("~other:* {PRIVILEGES}"));
    let cause = refusal(patient().prefix("shops:").redis(as_user(&server.url())).unwrap()).await;
    assert!(cause.contains("permissions"), "{cause}");
}

#[tokio::test]
async fn a_missing_password_is_reported() {
    let server = Server::with_arguments(&["--requirepass", "secret"]);
    let cause = refusal(patient().redis(server.url()).unwrap()).await;
    assert!(cause.contains("Authentication required"), "{cause}");
}
