//! What one process can show of the cache's promises, on the memory store and on Redis.
//!
//! Two caches on one Redis stand for two processes. They are called `here` and `there`.

mod background;
mod batch_races;
mod batches;
mod bloom;
mod bloom_doubt;
mod bloom_safety;
mod clearing;
mod dependencies;
mod entries;
mod evictions;
mod expiry;
mod failed_writes;
mod failing;
mod floods;
mod foreign_keys;
mod late_commits;
mod lease;
mod local;
mod logical;
mod marks;
mod monitoring;
mod mutex;
mod prefetch;
mod private;
mod puts;
mod result_tags;
mod round_trips;
mod scopes;
mod setup;
mod slow;
mod stalls;
mod stats;
mod stores;
mod tags;
mod transactions;
mod uncommitted;
mod verify;
