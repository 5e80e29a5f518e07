//! What an application writes without a library: GET and JSON, behind a SETNX lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::BoxFuture;
use redis::{AsyncCommands, ExistenceCheck, Script, SetExpiry, SetOptions};

use super::Peer;
use super::connection::Connection;
use crate::{Database, Id, Keys, Reader, Row, Setup, TTL, Value, Version, read_each};

const RETRY: Duration = Duration::from_millis(50);
const LOCK_SECONDS: u64 = 10;
const UNLOCK: &str = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end";

pub struct HandWritten {
    connection: Connection,
    keys: Keys,
    unlock: Script,
    next_token: AtomicU64,
}

impl HandWritten {
    async fn read<V: Value>(redis: &mut Connection, key: &str) -> Result<Option<V>> {
        let json: Option<Vec<u8>> = redis.get(key).await?;
        Ok(json.map(|json| serde_json::from_slice(&json)).transpose()?)
    }
}

impl<V: Value> Peer<V> for HandWritten {
    async fn connect(setup: &Setup) -> Result<Self> {
        Ok(Self {
            connection: Connection::open(setup, None).await?,
            keys: setup.keys,
            unlock: Script::new(UNLOCK),
            next_token: AtomicU64::new(u64::from(std::process::id()) << 32),
        })
    }

    async fn get(&self, db: &Database, id: Id) -> Result<V> {
        let mut redis = self.connection.clone();
        let key = self.keys.render(id);
        let mut contended = false;
        let (lock, token) = loop {
            if let Some(value) = Self::read(&mut redis, &key).await? {
                return Ok(value);
            }
            let lock = format!("lock:{key}");
            let token = self.next_token.fetch_add(1, Ordering::Relaxed);
            let if_free = SetOptions::default()
                .conditional_set(ExistenceCheck::NX)
                .with_expiration(SetExpiry::EX(LOCK_SECONDS));
            if redis.set_options(&lock, token, if_free).await? {
                break (lock, token);
            }
            contended = true;
            tokio::time::sleep(RETRY).await;
        };

        // The last holder may have finished between the GET and the SETNX.
        let stored = if contended { Self::read(&mut redis, &key).await? } else { None };
        let value = if let Some(value) = stored {
            value
        } else {
            let value = db.load::<V>(id).await;
            let json = serde_json::to_vec(&value)?;
            let () = redis.set_ex(key.as_str(), json, TTL.as_secs()).await?;
            value
        };
        let () = self.unlock.key(lock).arg(token).invoke_async(&mut redis).await?;
        Ok(value)
    }

    async fn evict(&self, id: Id) -> Result<()> {
        Ok(self.connection.clone().del(self.keys.render(id).as_str()).await?)
    }
}

/// The batch form: MGET and JSON, with one pipeline of SETs for what is missing, and no lock.
struct Mget {
    connection: Connection,
    db: Database,
    size: u32,
}

/// A reader that takes each id as the first of a batch of `size`.
pub async fn connect_mget(setup: &Setup, size: u32) -> Result<Arc<dyn Reader>> {
    Ok(Arc::new(Mget {
        connection: Connection::open(setup, None).await?,
        db: Database::new(setup),
        size,
    }))
}

impl Mget {
    async fn batch(&self, first: Id) -> Result<Vec<Row>> {
        let mut redis = self.connection.clone();
        let ids = first..first + self.size;
        let mut mget = redis::cmd("MGET");
        for id in ids.clone() {
            mget.arg(Keys::Integer.render(id).as_str());
        }
        let replies: Vec<Option<Vec<u8>>> = mget.query_async(&mut redis).await?;

        let mut rows = Vec::with_capacity(replies.len());
        let mut sets = redis::pipe();
        for (id, reply) in ids.zip(replies) {
            rows.push(if let Some(json) = reply {
                serde_json::from_slice(&json)?
            } else {
                let row: Row = self.db.load(id).await;
                let key = Keys::Integer.render(id);
                sets.set_ex(key.as_str(), serde_json::to_vec(&row)?, TTL.as_secs());
                row
            });
        }
        if !sets.is_empty() {
            sets.exec_async(&mut redis).await?;
        }
        Ok(rows)
    }
}

impl Reader for Mget {
    fn read<'a>(&'a self, ids: &'a [Id]) -> BoxFuture<'a, Version> {
        read_each(ids, move |first| async move { self.batch(first).await.expect("an MGET") })
    }

    fn database(&self) -> &Database {
        &self.db
    }
}
