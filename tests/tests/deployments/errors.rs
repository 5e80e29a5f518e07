//! A program can tell from `ready()` why Redis is of no use.

use cache_runtime::{Cache, Error, StoreErrorKind};
use cache_tests::deployment::{
    Authority, Cluster, SERVICE, Sentinel, add_user, as_user, over_tls, replica_of,
};
use cache_tests::{Server, connected, eventually, patient};

async fn kind(cache: Result<Cache, Error>) -> StoreErrorKind {
    match cache.unwrap().ready().await {
        Err(Error::Unavailable(cause)) => {
            assert!(!cause.to_string().contains("secret"), "{cause}");
            cause.kind()
        }
        other => panic!("`ready` gave {other:?}"),
    }
}

#[tokio::test]
async fn a_server_that_is_down_is_unreachable_however_it_is_deployed() {
    let mut server = Server::start();
    server.kill();
    let url = server.url();
    for cache in
        [patient().redis(&url), patient().sentinel([&url], SERVICE), patient().cluster([&url])]
    {
        assert_eq!(kind(cache).await, StoreErrorKind::Unreachable);
    }
}

#[tokio::test]
async fn a_frozen_server_times_out() {
    let server = Server::start();
    let cache = connected(Cache::redis(server.url()).unwrap()).await;
    server.freeze();
    assert_eq!(kind(Ok(cache)).await, StoreErrorKind::TimedOut);
    assert_eq!(kind(Cache::redis(server.url())).await, StoreErrorKind::TimedOut);
}

#[tokio::test]
async fn a_wrong_or_missing_password_fails_authentication() {
    let server = Server::with_arguments(&["--requirepass", "another"]);
    for url in [server.url(), as_user(&server.url()), server.url().replace("://", "://:secret@")] {
        assert_eq!(kind(patient().redis(url)).await, StoreErrorKind::Authentication);
    }
    let server = Server::start();
    let sentinel = Sentinel::watching(&server);
    let cache = patient().sentinel([as_user(&sentinel.url())], SERVICE);
    assert_eq!(kind(cache).await, StoreErrorKind::Authentication);
    let cluster = Cluster::start();
    let cache = patient().cluster([as_user(&cluster.nodes[0].url())]);
    assert_eq!(kind(cache).await, StoreErrorKind::Authentication);
}

#[tokio::test]
async fn an_untrusted_certificate_fails_authentication() {
    let server = Authority::generate().server(&[]);
    let cache = Authority::generate().admit(patient()).redis(over_tls(&server.url()));
    assert_eq!(kind(cache).await, StoreErrorKind::Authentication);
}

#[tokio::test]
async fn a_forbidden_command_or_key_is_a_denied_permission() {
    let server = Server::start();
    for rule in ["-eval", "-pexpire", "resetkeys ~other:*"] {
        add_user(&server, &format!("resetkeys allkeys allchannels allcommands {rule}"));
        let cache = patient().redis(as_user(&server.url()));
        assert_eq!(kind(cache).await, StoreErrorKind::PermissionDenied, "{rule}");
    }
}

#[tokio::test]
async fn a_missing_command_or_another_deployment_is_unsupported() {
    for command in ["EVALSHA", "SETRANGE"] {
        let server = Server::with_arguments(&["--rename-command", command, ""]);
        assert_eq!(kind(patient().redis(server.url())).await, StoreErrorKind::Unsupported);
    }
    let server = Server::start();
    assert_eq!(kind(patient().cluster([server.url()])).await, StoreErrorKind::Unsupported);
}

#[tokio::test]
async fn a_server_that_refuses_writes_is_read_only() {
    let primary = Server::start();
    let replica = replica_of(&primary);
    primary.run(&["CONFIG", "SET", "min-replicas-to-write", "2"]);
    for server in [&primary, &replica] {
        assert_eq!(kind(patient().redis(server.url())).await, StoreErrorKind::ReadOnly);
    }
}

#[tokio::test]
async fn a_server_at_maxmemory_is_full() {
    let server = Server::with_arguments(&["--maxmemory", "1"]);
    assert_eq!(kind(patient().redis(server.url())).await, StoreErrorKind::Full);
}

#[tokio::test]
async fn a_server_in_an_endless_script_is_busy() {
    let server = Server::with_arguments(&["--lua-time-limit", "1"]);
    let cache = connected(patient().redis(server.url()).unwrap()).await;
    let script = redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command();
    let mut connection = server.connect().unwrap();
    connection.send_packed_command(&script).unwrap();
    eventually(async || cache.ready().await.is_err()).await;
    assert_eq!(kind(Ok(cache)).await, StoreErrorKind::Busy);
}
