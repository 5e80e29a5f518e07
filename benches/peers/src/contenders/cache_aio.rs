//! The `redis` crate's client-side cache, which keeps replies and drops them on tracking pushes.

use anyhow::Result;
use redis::AsyncCommands;
use redis::caching::CacheConfig;

use super::Peer;
use super::connection::Connection;
use crate::{Database, Id, Keys, Local, Setup, TTL, Value};

const SUFFIX: &str = ":aio";

pub struct CacheAio {
    connection: Connection,
    keys: Keys,
}

impl<V: Value> Peer<V> for CacheAio {
    async fn connect(setup: &Setup) -> Result<Self> {
        let cache = CacheConfig::new().set_size(setup.local.entries().try_into()?);
        let wanted = setup.local != Local::Off;
        let connection = Connection::open(setup, wanted.then_some(cache)).await?;
        Ok(Self { connection, keys: setup.keys })
    }

    async fn get(&self, db: &Database, id: Id) -> Result<V> {
        let mut redis = self.connection.clone();
        let key = self.keys.render_apart(id, SUFFIX);
        if let Some(bytes) = redis.get::<_, Option<Vec<u8>>>(key.as_str()).await? {
            return Ok(postcard::from_bytes(&bytes)?);
        }
        let value = db.load::<V>(id).await;
        let bytes = postcard::to_stdvec(&value)?;
        let () = redis.set_ex(key.as_str(), bytes, TTL.as_secs()).await?;
        Ok(value)
    }

    async fn evict(&self, id: Id) -> Result<()> {
        Ok(self.connection.clone().del(self.keys.render_apart(id, SUFFIX).as_str()).await?)
    }
}
