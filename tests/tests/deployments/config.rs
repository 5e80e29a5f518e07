//! Settings from a file.

use cache_runtime::{Cache, Config, Mode};
use cache_tests::deployment::{Authority, Cluster, SERVICE, Sentinel, over_tls};
use cache_tests::shops::shop;
use cache_tests::{Db, Server, connected};
use serde_json::{Value, json};

fn config(settings: Value) -> Result<Config, String> {
    serde_json::from_value(settings).map_err(|error| error.to_string())
}

fn build(settings: Value) -> Result<Cache, String> {
    config(settings)?.build().map_err(|error| error.to_string())
}

#[test]
fn values_are_read_as_people_write_them() {
    let cases = [
        (json!({ "timeout": "100ms" }), "timeout: 100ms"),
        (json!({ "timeout": " '1.5 S'\r\n" }), "timeout: 1.5s"),
        (json!({ "lock-ttl": "30M" }), "lock_ttl: 1800s"),
        (json!({ "outageGrace": 0, "prefix": null }), "outage_grace: 0ns"),
        (json!({ "LOCAL_BYTES": "2 MiB" }), "local_bytes: 2097152"),
        (json!({ "local_bytes": "2mb" }), "local_bytes: 2000000"),
        (json!({ "max_value_bytes": 4096 }), "max_value_bytes: 4096"),
        (json!({ "prefix": " a:" }), r#"prefix: " a:""#),
    ];
    for (settings, expected) in cases {
        let read = format!("{:?}", config(settings).unwrap());
        assert!(read.contains(expected), "{read}");
    }
}

#[test]
fn a_mistake_is_named_and_no_secret_is_repeated() {
    let server = Server::start();
    let url = server.url().replace("://", "://:hunter@");
    let cases = [
        (json!({ "url": url, "timeout": 250 }), "`timeout` must be a duration with a unit"),
        (json!({ "url": url, "timeout": "0s" }), "`timeout` of zero"),
        (json!({ "url": url, "local_bytes": -1 }), "`local_bytes` must be a size"),
        (json!({ "url": url, "cluster": url }), "`cluster` must be `true` or `false`"),
        (json!({ "url": url, "password": "hunter" }), "there is no `password`"),
        (json!({ "url": url, "tls_client_key": "hunter" }), "neither PEM nor a file"),
        (json!({ "url": url, "tls_client_key": "-----BEGIN hunter" }), "go together"),
        (json!({ "url": [url, url] }), "set `cluster` or `sentinel`"),
        (json!({ "url": url, "cluster": true, "sentinel": "a" }), "exclude each other"),
        (json!({ "prefix": "a:" }), "there is no `url`"),
    ];
    for (settings, cause) in cases {
        let error = build(settings).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter"), "{error}");
    }
    assert!(!format!("{:?}", config(json!({ "url": url })).unwrap()).contains("hunter"));
}

#[tokio::test]
async fn every_deployment_can_be_named() {
    let (authority, primary, cluster) = (Authority::generate(), Server::start(), Cluster::start());
    let (secure, sentinel) = (authority.server(&[]), Sentinel::watching(&primary));
    let (certificate, key) = authority.issue();
    let roots = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&roots, authority.root()).unwrap();
    let deployments = [
        json!({ "url": primary.url() }),
        json!({ "url": cluster.urls(), "cluster": true }),
        json!({ "url": cluster.urls().join(","), "cluster": "yes" }),
        json!({ "url": sentinel.url(), "sentinel": SERVICE, "sentinel_primary": "redis://any/3" }),
        json!({
            "url": over_tls(&secure.url()),
            "tls_root_certificates": roots.path(),
            "tls_client_certificate": certificate,
            "tls_client_key": key.replace('\n', "\\n"),
        }),
    ];
    for settings in deployments {
        let cache = connected(build(settings).unwrap()).await;
        cache.scope(shop(Db::leaked(), 1)).await.unwrap();
        assert!(cache.shutdown().await.is_ok());
    }
    assert!(primary.query::<String>(&["INFO", "keyspace"]).contains("db3:"));
    assert_eq!(build(json!({ "url": "memory://" })).unwrap().stats().mode, Mode::Memory);
}
