//! What a handle turns out to be decides whether a call may use the cache.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cache_runtime::{cached, put};
use serde::Serialize;
use tokio::sync::{Mutex, mpsc};

use crate::fixtures::{Db, tests};

trait Executor {}

struct Pool;
struct Connection;
struct Transaction;

impl Executor for &Pool {}
impl Executor for &mut Connection {}
impl Executor for &mut Transaction {}

type Work = Transaction;

#[derive(Serialize)]
struct BankTransaction;

#[cached(key = "balance:<id>", ttl = 30)]
async fn is_stored(id: u8) -> bool {
    false
}

#[put(key = "balance:<id>", ttl = 30)]
async fn put_generic(_through: impl Executor, id: u8) -> bool {
    true
}

#[put(key = "balance:<id>", ttl = 30, autocommit)]
async fn put_committed(_through: impl Executor, id: u8) -> bool {
    true
}

#[put(key = "balance:<id>", ttl = 30)]
async fn put_aliased(_work: &Work, id: u8) -> bool {
    true
}

#[put(key = "balance:<id>", ttl = 30)]
async fn put_data(_payment: &mut BankTransaction, id: u8) -> bool {
    true
}

struct Service<T> {
    db: Db,
    tx: T,
}

impl<T> Service<T> {
    #[cached(key = "service", ttl = 30)]
    async fn read(&self) -> u32 {
        std::hint::black_box(&self.tx);
        #[cfg(any())]
        self.conn.ping();
        self.db.query().await
    }
}

struct Session {
    conn: Connection,
}

impl Session {
    #[put(key = "balance:<id>", ttl = 30)]
    async fn put(&mut self, id: u8) -> bool {
        put_committed(&mut self.conn, 0).await
    }
}

#[cached(key = "spelled", ttl = 30)]
async fn spelled(
    db: &Db,
    primary: &Arc<Pool>,
    link: Option<&mut Connection>,
    e: impl Executor + Copy,
) -> u32 {
    let _ = (primary, link, e);
    db.query().await
}

#[cached(key = "in-memory", ttl = 30)]
async fn in_memory(db: &[AtomicU32], repo: Option<&Arc<std::sync::Mutex<u32>>>) -> u32 {
    db[0].fetch_add(1, Ordering::Relaxed) + repo.map_or(0, |repo| *repo.lock().unwrap())
}

struct Tenant<'a> {
    db: &'a Db,
    id: u8,
}

impl Tenant<'_> {
    fn read_pool(&self) -> &Db {
        self.db
    }

    fn schema(&self) -> String {
        format!("tenant_{}", self.id)
    }

    #[cached(key = "invoice:<schema>", with(schema = self.schema()), ttl = 30)]
    async fn invoice(&self) -> String {
        self.read_pool().query().await;
        format!("{} after {}", self.schema(), self.db.queries() + self.read_pool().queries())
    }
}

tests! {
    async fn a_handle_passes_by_its_type_under_any_name(db) {
        db.assert_cached(async || spelled(db, &Arc::new(Pool), None, &Pool).await).await;
    }

    async fn shared_state_is_a_handle_although_it_serializes(_db) {
        let rows = [AtomicU32::new(1)];
        assert_eq!((in_memory(&rows, None).await, in_memory(&rows, None).await), (1, 1));
    }

    async fn a_method_passes_if_it_is_a_handle_or_its_result_is_in_the_key(db) {
        for id in [1, 2] {
            let invoice = db.assert_cached(async || Tenant { db, id }.invoice().await).await;
            assert!(invoice.starts_with(&format!("tenant_{id}")));
        }
    }

    async fn a_put_stores_only_what_is_known_to_be_committed(_db) {
        put_generic(&Pool, 1).await;
        put_committed(&mut Connection, 2).await;
        put_data(&mut BankTransaction, 3).await;
        put_generic(&mut Connection, 4).await;
        put_generic(&mut Transaction, 5).await;
        put_committed(&mut Transaction, 6).await;
        put_aliased(&Transaction, 7).await;
        Session { conn: Connection }.put(8).await;
        for id in 1..=8 {
            assert_eq!(is_stored(id).await, id <= 3, "write {id}");
        }
    }

    async fn a_channel_named_tx_is_no_transaction(db) {
        let service = Service { db: db.clone(), tx: mpsc::channel::<Transaction>(1).0 };
        db.assert_cached(async || service.read().await).await;
    }

    async fn a_transaction_in_a_field_turns_caching_off(db) {
        let service = Service { db: db.clone(), tx: Arc::new(Mutex::new(Transaction)) };
        assert_eq!((service.read().await, service.read().await), (1, 2));
    }
}
