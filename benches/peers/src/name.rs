//! Who takes part.

use serde::{Deserialize, Serialize};

/// A contender. The order is that of the tables' columns.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
pub enum Name {
    Ours,
    HandWritten,
    Cached,
    CacheAio,
    Amalgam,
    MultiTier,
    Cachekit,
    Moka,
    Clone,
}

impl Name {
    pub const ALL: [Self; 9] = [
        Self::Ours,
        Self::HandWritten,
        Self::Cached,
        Self::CacheAio,
        Self::Amalgam,
        Self::MultiTier,
        Self::Cachekit,
        Self::Moka,
        Self::Clone,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Ours => "cache-runtime",
            Self::HandWritten => "hand-written",
            Self::Cached => "cached",
            Self::CacheAio => "redis cache-aio",
            Self::Amalgam => "amalgam",
            Self::MultiTier => "multi-tier",
            Self::Cachekit => "cachekit",
            Self::Moka => "moka",
            Self::Clone => "bare clone",
        }
    }

    /// False for the references, which share nothing between processes.
    pub fn uses_redis(self) -> bool {
        !matches!(self, Self::Moka | Self::Clone)
    }

    pub fn is_peer(self) -> bool {
        self != Self::Ours && self.uses_redis()
    }

    /// Whether it has a client for Redis Cluster.
    pub fn knows_cluster(self) -> bool {
        matches!(self, Self::Ours | Self::HandWritten | Self::CacheAio)
    }

    pub fn needs_tracking(self) -> bool {
        matches!(self, Self::Cached | Self::CacheAio)
    }

    /// Whether a miss takes a lock in Redis, so that processes share one load.
    pub fn locks(self) -> bool {
        matches!(self, Self::Ours | Self::HandWritten | Self::Amalgam | Self::Cachekit)
    }
}
