//! An eviction reaches its entry however the two sides spell the key.

use std::convert::Infallible;

use bytes::Bytes;
use cache_runtime::{Bloom, cached, evict, key, put};
use futures_util::stream;
use serde::Serialize;

use crate::fixtures::{Db, cache, tests};

#[cached(key = "blob:<a>:<b>", tags = ["blobs:<a>"], ttl = 30)]
async fn blob(db: &Db, a: &[u8], b: Option<Bytes>) -> u32 {
    db.query().await
}

#[evict(key = "blob:<a>:<b>")]
async fn save(a: impl Serialize, b: impl Serialize) {}

#[evict(key = "blob:<a>:<result>")]
async fn insert(a: Bytes, b: Vec<u8>) -> Vec<u8> {
    b
}

#[evict(tags = ["blobs:<a>"])]
async fn save_all(a: Bytes) {}

#[put(key = "blob:<a>:<b>", ttl = 30)]
async fn replace(a: Bytes, b: Bytes) -> u32 {
    0
}

#[derive(Serialize)]
struct Digest<B> {
    bytes: B,
    pages: Vec<u32>,
}

#[cached(key = "digest:<digest>", ttl = 30)]
async fn by_digest(db: &Db, digest: Digest<Bytes>) -> u32 {
    db.query().await
}

static BLOBS: Bloom = Bloom::new("blobs", 1_000, 0.000_1);

#[cached(key = "stored-blob:<id>", bloom = BLOBS, ttl = 30)]
async fn stored(id: &[u8]) -> Option<()> {
    (id.len() == 1).then_some(())
}

#[evict(key = "stored-blob:<id>", bloom = BLOBS)]
async fn upload(id: Bytes) {}

#[cached(key = "lookup:<text>:page:<page>", tags = ["about:<text>"], ttl = 30)]
async fn lookup(db: &Db, text: &str, page: u8) -> u32 {
    db.query().await
}

#[cached(key = "login:<token:hash>", ttl = 30)]
async fn login(db: &Db, token: &str) -> u32 {
    db.query().await
}

async fn evicts(write: impl Future, read: impl AsyncFn() -> u32) -> bool {
    let old = read().await;
    write.await;
    read().await != old
}

tests! {
    async fn equal_bytes_are_one_key_in_any_byte_type(db) {
        for bytes in [&b""[..], b"\0\x01\xFF", &[7; 300]] {
            let shared = || Bytes::copy_from_slice(bytes);
            let read = async || blob(db, bytes, Some(shared())).await;
            assert!(evicts(save(shared(), bytes), read).await);
            assert!(evicts(save(shared(), shared()), read).await);
            assert!(evicts(save(bytes.to_vec(), bytes), read).await);
            assert!(evicts(insert(shared(), bytes.to_vec()), read).await);
            assert!(evicts(save_all(shared()), read).await);
            assert!(evicts(replace(shared(), shared()), read).await);
            assert!(!evicts(save(shared(), b"other"), read).await);

            let read = async || by_digest(db, Digest { bytes: shared(), pages: vec![] }).await;
            let key = key!("digest:<digest>", digest = Digest { bytes, pages: vec![] });
            assert!(evicts(cache().evict(key), read).await);
        }
        let read = async || blob(db, b"ab", Some("cd".into())).await;
        assert!(evicts(save(*b"ab", *b"cd"), read).await);
    }

    async fn a_filter_knows_bytes_in_any_byte_type(_db) {
        BLOBS.rebuild(|| stream::iter([Ok::<_, Infallible>(Bytes::from("a"))])).await.unwrap();
        BLOBS.insert(Bytes::from("b")).await.unwrap();
        upload("c".into()).await;
        // Absent ids use up the few rejections a second that are checked against the database.
        for n in 0..30 {
            assert_eq!(stored(&[n, n]).await, None);
        }
        for id in [b"a", b"b", b"c"] {
            assert_eq!(stored(id).await, Some(()));
        }
        assert_eq!(stored(b"d").await, None);
    }

    async fn a_plain_string_evicts_the_key_that_escapes_it(db) {
        let cache = cache();
        for text in ["user:7", "50% {off}\n", "a:page:1", &"long".repeat(40)] {
            let read = async || lookup(db, text, 2).await;
            assert!(evicts(cache.evict(format!("lookup:{text}:page:2")), read).await);
            assert!(evicts(cache.evict_tag(format!("about:{text}")), read).await);
            assert!(!evicts(cache.evict(format!("lookup:{text}:page:3")), read).await);
        }
        assert!(evicts(cache.evict("login:secret"), async || login(db, "secret").await).await);
    }
}
