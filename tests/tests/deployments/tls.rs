//! `rediss://` with a private authority and client certificates.

use cache_runtime::{Error, Mode};
use cache_tests::deployment::{
    Authority, Cluster, PRIVILEGES, SERVICE, Sentinel, add_user, as_user, over_tls,
};
use cache_tests::shops::{shop, until_local};
use cache_tests::{Db, connected, patient};

use crate::tour::{refusal, tour};

#[tokio::test]
async fn everything_works_and_goes_on_after_a_restart() {
    let authority = Authority::generate();
    let mut server = authority.server(&[]);
    let url = over_tls(&server.url());
    let build = || authority.admit(patient()).redis(&url).unwrap();
    tour(build).await;

    let (db, cache) = (Db::leaked(), connected(build()).await);
    server.restart();
    until_local(&cache, || shop(db, 1)).await;
    assert_eq!(cache.stats().mode, Mode::Tracking);
}

#[tokio::test]
async fn a_client_certificate_is_needed_only_if_the_server_asks() {
    let authority = Authority::generate();
    let server = authority.server(&[]);
    let builder = patient().tls_root_certificates(authority.root());
    let cache = builder.redis(over_tls(&server.url())).unwrap();
    refusal(cache.clone()).await;
    server.run(&["CONFIG", "SET", "tls-auth-clients", "no"]);
    connected(cache).await;
}

#[tokio::test]
async fn a_server_that_is_not_the_trusted_one_is_refused() {
    let authority = Authority::generate();
    let server = authority.server(&["--tls-auth-clients", "no"]);
    let url = over_tls(&server.url());
    let strangers = [
        patient().redis(&url),
        Authority::generate().admit(patient()).redis(&url),
        authority.admit(patient()).redis(url.replace("127.0.0.1", "localhost")),
    ];
    for cache in strangers {
        let cause = refusal(cache.unwrap()).await;
        assert!(cause.contains("certificate"), "{cause}");
    }
}

#[test]
fn unusable_certificates_fail_at_once() {
    let authority = Authority::generate();
    let (certificate, key) = authority.issue();
    let builders = [
        patient().tls_root_certificates("/etc/ssl/a-path-in-place-of-its-contents.pem"),
        patient().tls_client_identity(&*certificate, "not a key"),
        patient().tls_client_identity("not a certificate", &*key),
    ];
    let server = authority.server(&[]);
    let url = over_tls(&server.url());
    for builder in builders {
        assert!(matches!(builder.clone().redis(&url), Err(Error::Setting(_))));
        assert!(matches!(builder.cluster([&url]), Err(Error::Setting(_))));
    }
}

#[tokio::test]
async fn an_unknown_certificate_is_accepted_by_choice() {
    let authority = Authority::for_servers_at("another.invalid");
    let server = authority.server(&["--tls-auth-clients", "no"]);
    let url = over_tls(&server.url());
    tour(|| patient().tls_accept_any_certificate().redis(&url).unwrap()).await;
    for choice in ["/#insecure", "?ssl_cert_reqs=none"] {
        let url = format!("{url}{choice}");
        connected(patient().redis(&url).unwrap()).await;
        let both = patient().tls_root_certificates(authority.root()).redis(&url);
        assert!(matches!(both, Err(Error::Setting(_))));
    }
}

#[tokio::test]
async fn a_cluster_may_announce_addresses_under_the_certificate_of_the_host_in_the_url() {
    let authority = Authority::for_servers_at("localhost");
    let cluster = Cluster::of(|arguments| authority.server(arguments));
    let by_address = over_tls(&cluster.nodes[0].url());
    let by_name = by_address.replace("127.0.0.1", "localhost");
    tour(|| authority.admit(patient()).cluster([&by_name]).unwrap()).await;

    let strangers = [
        authority.admit(patient()).cluster([&by_address]),
        Authority::generate().admit(patient()).cluster([&by_name]),
    ];
    for cache in strangers {
        let cause = refusal(cache.unwrap()).await;
        assert!(cause.contains("certificate"), "{cause}");
    }
    let mixed = authority.admit(patient()).cluster([by_name, cluster.nodes[1].url()]);
    assert!(matches!(mixed, Err(Error::Url(cause)) if cause.contains("TLS")));
    // Nothing else in this program installs one either.
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}

#[test]
fn certificates_with_a_plain_url_fail_rather_than_go_unused() {
    let authority = Authority::generate();
    let (server, builder) = (authority.server(&[]), authority.admit(patient()));
    let url = server.url();
    let caches = [
        builder.clone().redis(&url),
        builder.clone().sentinel([&url], SERVICE),
        builder.cluster([&url]),
    ];
    for cache in caches {
        assert!(matches!(cache, Err(Error::Setting(cause)) if cause.contains("rediss://")));
    }
}

#[tokio::test]
async fn sentinel_works_with_tls_users_and_a_database() {
    let authority = Authority::generate();
    let primary = authority.server(&[]);
    add_user(&primary, &format!("allkeys allchannels +select {PRIVILEGES}"));
    let sentinel = authority.launch(|arguments| Sentinel::with_arguments(&primary, arguments));
    let rules = "ACL SETUSER watcher on >other allchannels +subscribe \
        +sentinel|master +sentinel|get-master-addr-by-name";
    sentinel.query::<()>(&rules.split(' ').collect::<Vec<_>>());

    let url = sentinel.url().replace("redis://", "rediss://watcher:other@");
    let builder = authority.admit(patient());
    let builder = builder.sentinel_primary(as_user("rediss://primary/2"));
    tour(|| builder.clone().sentinel([&url], SERVICE).unwrap()).await;
    assert!(primary.query::<String>(&["INFO", "keyspace"]).contains("db2:"));
    assert_eq!(sentinel.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
}

#[tokio::test]
async fn a_cluster_works_with_tls_and_a_user() {
    let authority = Authority::generate();
    let cluster = Cluster::of(|arguments| authority.server(arguments));
    for node in &cluster.nodes {
        add_user(node, &format!("allkeys allchannels +cluster|slots +ping +asking {PRIVILEGES}"));
    }
    let url = as_user(&over_tls(&cluster.nodes[0].url()));
    tour(|| authority.admit(patient()).cluster([&url]).unwrap()).await;
}
