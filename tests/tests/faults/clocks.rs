//! Processes whose wall clocks are an hour wrong agree with the others on what has expired.

use std::process::Command;
use std::time::{Duration, SystemTime};
use std::{env, thread};

use cache_runtime::{Cache, cached};
use cache_tests::shops::{LONG, SHORT, outlive_short};
use cache_tests::{Server, connected, patient};

const URL_VARIABLE: &str = "SKEWED_PROCESS_URL";

/// Redis keeps the entry for a day, so only its header says when it expires.
#[cached(
    key = "note:<name>",
    ttl = life,
    strategy = "logical",
    refresh = "inline",
    stale = "1d",
    skip(life, author)
)]
async fn note(name: &str, life: Duration, author: &str) -> String {
    author.to_owned()
}

async fn leave_notes(cache: &Cache, author: &str) {
    for (kind, life) in [("fresh", LONG), ("expired", SHORT)] {
        cache.scope(note(&format!("{kind} {author}"), life, author)).await;
    }
    outlive_short().await;
}

async fn check_notes(cache: &Cache, author: &str) {
    for (kind, expected) in [("fresh", author), ("expired", "reader")] {
        let name = format!("{kind} {author}");
        assert_eq!(cache.scope(note(&name, LONG, "reader")).await, expected);
    }
}

async fn exchange_notes(offset: &str) {
    if let Ok(url) = env::var(URL_VARIABLE) {
        let mut redis = redis::Client::open(&*url).unwrap();
        let (true_time, _): (u64, u64) = redis::cmd("TIME").query(&mut redis).unwrap();
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
        assert!(time.abs_diff(true_time) > 3000, "the clock is not skewed");

        let cache = connected(patient().redis(url).unwrap()).await;
        check_notes(&cache, "punctual").await;
        return leave_notes(&cache, "skewed").await;
    }
    let server = Server::start();
    let cache = connected(patient().redis(server.url()).unwrap()).await;
    leave_notes(&cache, "punctual").await;
    let skewed = Command::new("faketime")
        .args(["-m", "--exclude-monotonic", "-f", offset])
        .arg(env::current_exe().unwrap())
        .args([thread::current().name().unwrap(), "--exact"])
        .env(URL_VARIABLE, server.url())
        .output()
        .expect("this test needs `faketime`, which scripts/test installs");
    let printed = String::from_utf8_lossy(&skewed.stdout);
    assert!(skewed.status.success(), "{printed}");
    check_notes(&cache, "skewed").await;
}

#[tokio::test]
async fn a_clock_an_hour_ahead_changes_nothing() {
    exchange_notes("+1h").await;
}

#[tokio::test]
async fn a_clock_an_hour_behind_changes_nothing() {
    exchange_notes("-1h").await;
}
