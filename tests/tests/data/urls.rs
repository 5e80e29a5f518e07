//! The options of a URL reach the server.

use cache_runtime::cached;
use cache_tests::deployment::Authority;
use cache_tests::{Server, connected, patient};

#[cached(key = "answer", ttl = 600)]
async fn answer() -> u8 {
    42
}

#[tokio::test]
async fn the_database_and_the_password_may_be_options() {
    let server = Server::start();
    server.run(&["ACL", "SETUSER", "app", "on", ">a+b=", "~*", "&*", "+@all"]);
    let host = format!("127.0.0.1:{}", server.port());
    let urls = [
        (3, format!("redis://{host}?db=3&user=app&password=a+b=")),
        (4, format!("{host},user=app,password=a+b=,defaultDatabase=4,abortConnect=False")),
    ];
    for (database, url) in urls {
        let cache = connected(patient().redis(url).unwrap()).await;
        cache.scope(answer()).await;

        let clients: String = server.query(&["CLIENT", "LIST"]);
        let is_ours = |client: &str| {
            client.contains(&format!(" db={database} ")) && client.contains(" user=app ")
        };
        assert!(clients.lines().any(is_ours), "{clients}");
    }
    assert!(!server.query::<bool>(&["EXISTS", "answer"]));
}

#[tokio::test]
async fn ssl_as_an_option_reaches_a_server_that_speaks_only_tls() {
    let authority = Authority::generate();
    let server = authority.server(&[]);
    let address = server.url().replace("redis://", "");
    for url in [format!("redis://{address}?ssl=true"), format!("{address},ssl=True")] {
        connected(authority.admit(patient()).redis(url).unwrap()).await;
    }
}
