//! What the attributes do to a function's future.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::error::Error;
use std::hint::black_box;

use cache_runtime::{Cache, cached, evict, put};

use crate::fixtures::Db;

const ALLOWANCE: usize = 3 * 1024;

type Failure = Box<dyn Error + Send + Sync>;

/// Its future is far larger than the allowance, so a second copy of it would show.
async fn large<T: Default, E>(db: &Db) -> Result<T, E> {
    let buffer = [0_u8; 4 * ALLOWANCE];
    db.query().await;
    black_box(&buffer);
    Ok(T::default())
}

#[cached(key = "one:<id>", tags = ["a:<id>", "b"], ttl = 30)]
async fn one(db: &Db, id: &str) -> Result<Cow<'static, str>, Failure> {
    large(db).await
}

#[cached(key = "plain", ttl = 30)]
async fn plain(db: &Db) -> Cow<'static, str> {
    large::<_, ()>(db).await.unwrap_or_default()
}

#[cached(key = "absent", ttl = 30, not_found = "absent", stale_if = |error| error.is_empty())]
async fn absent(db: &Db) -> Result<u8, &'static str> {
    large(db).await
}

#[cached(key = "detached:<id>", ttl = 30, strategy = "logical")]
async fn detached(db: &Db, id: &str) -> Result<u8, Failure> {
    large(db).await
}

#[cached(key = "map:<id>", each(id in ids), ttl = 30)]
async fn map(db: &Db, ids: &[&str]) -> Result<HashMap<String, u8>, Failure> {
    black_box(ids);
    large(db).await
}

#[cached(key = "list:<id>", each(id in ids, by = |row| *row), ttl = 30, strategy = "logical")]
async fn list(db: &Db, ids: &[u8]) -> Result<Vec<u8>, Failure> {
    black_box(ids);
    large(db).await
}

#[evict(key = "one:<id>", key = "map:<result>", tags = ["b"])]
async fn write(db: &Db, id: &str) -> Result<u8, Failure> {
    large(db).await
}

#[put(key = "detached:<id>", ttl = 30)]
async fn store(db: &Db, id: &str) -> Result<u8, Failure> {
    large(db).await
}

#[cached(key = "unsendable-error", ttl = 30)]
async fn read_with_unsendable_error(db: &Db) -> Result<u8, Box<dyn Error>> {
    large(db).await
}

#[cached(key = "unsendable-error:<id>", each(id in ids), ttl = 30)]
async fn batch_with_unsendable_error(
    db: &Db,
    ids: &[u8],
) -> Result<HashMap<u8, u8>, Box<dyn Error>> {
    black_box(ids);
    large(db).await
}

#[evict(key = "unsendable-error")]
async fn write_with_unsendable_error(db: &Db) -> Result<u8, Box<dyn Error>> {
    large(db).await
}

#[cached(key = "unsync:<id>", ttl = 30)]
async fn unsync_argument(db: &Db, id: Cell<u8>) -> u8 {
    db.query().await;
    id.get()
}

#[test]
fn a_future_grows_by_no_more_than_the_allowance() {
    let db = &Db::default();
    let limit = size_of_val(&large::<u8, Failure>(db)) + ALLOWANCE;
    let sizes = [
        ("one", size_of_val(&one(db, ""))),
        ("plain", size_of_val(&plain(db))),
        ("absent", size_of_val(&absent(db))),
        ("detached", size_of_val(&detached(db, ""))),
        ("map", size_of_val(&map(db, &[]))),
        ("list", size_of_val(&list(db, &[]))),
        ("write", size_of_val(&write(db, ""))),
        ("store", size_of_val(&store(db, ""))),
    ];
    assert!(sizes.iter().all(|&(_, size)| size <= limit), "{sizes:?} against {limit}");
}

#[tokio::test]
async fn a_send_body_can_be_spawned() {
    let calls = Box::pin(async {
        let db = &Db::default();
        Box::pin(one(db, "a")).await.unwrap();
        Box::pin(plain(db)).await;
        Box::pin(absent(db)).await.unwrap();
        Box::pin(detached(db, "a")).await.unwrap();
        Box::pin(map(db, &["a"])).await.unwrap();
        Box::pin(list(db, &[1])).await.unwrap();
        Box::pin(write(db, "a")).await.unwrap();
        Box::pin(store(db, "a")).await.unwrap();
        Box::pin(read_with_unsendable_error(db)).await.unwrap();
        Box::pin(batch_with_unsendable_error(db, &[1])).await.unwrap();
        Box::pin(write_with_unsendable_error(db)).await.unwrap();
        unsync_argument(db, Cell::new(1)).await;
        db.queries()
    });
    let task = tokio::spawn(async { Cache::memory().scope(calls).await });
    assert_eq!(task.await.unwrap(), 12);
}
