//! What `cachectl` asks of a cache. It changes without notice. Each method that asks Redis fails
//! if that does not answer.

mod keys;
mod servers;
mod standing;
mod value;

use std::sync::Arc;

pub use self::keys::{Kind, Page, Summary};
pub use self::servers::{Fleet, ServerInfo};
pub use self::standing::{LinkState, Standing};
pub use self::value::{Content, Link, Value};
use crate::api::Cache;
use crate::protocol::engine::Engine;
use crate::store::redis::Survey;

/// Looks into a cache that is in Redis.
pub struct Inspector {
    cache: Cache,
    engine: Arc<Engine>,
}

impl Inspector {
    /// `None` unless the cache is in Redis.
    #[must_use]
    pub fn new(cache: Cache) -> Option<Self> {
        let engine = cache.engine().filter(|engine| engine.store.survey().is_some())?.clone();
        Some(Self { cache, engine })
    }

    /// For evicting and switching.
    #[must_use]
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// What goes before every key.
    #[must_use]
    pub fn prefix(&self) -> &str {
        &self.engine.settings.prefix
    }

    fn survey(&self) -> Survey<'_> {
        self.engine.store.survey().expect("`new` has checked")
    }
}
