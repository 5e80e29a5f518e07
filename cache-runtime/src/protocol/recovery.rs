//! Settles each doubt about the store: finds out whether its servers are still the same, makes up for
//! what another one may have lost, and has reads skip the cache until the other processes have too.
//!
//! | what has happened | what is done |
//! |---|---|
//! | An outage | A pause, in which other processes deliver their queued evictions |
//! | A failover that some process lived through | The last minute's evictions are made again, and the other entries stay |
//! | A restart, or any other failover | The generation changes, for entries and for Bloom filters |

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use xxhash_rust::xxh3::xxh3_64;

use super::eviction::{RetryQueue, Target};
use super::fleet::{Fleet, History, Reach, Rebirth};
use crate::base::store_error::StoreErrorKind::{Other, PermissionDenied};
use crate::base::throttle::Throttle;
use crate::base::time::{Instant, StoreTime};
use crate::format::generations::{Generations, Selection, ServerId};
use crate::store::{Bus, Doubt, Mode, RecordReply, Server, Store, StoreError};

/// More than the slowest process needs to notice a new primary, connect and deliver its queue.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// Even after the briefest outage, another process's retry queue may be about to run.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
/// Writes from this long before an outage are the likeliest to be lost, and are made again first.
const RECENT: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(100);

pub(crate) struct Recovery {
    store: Arc<dyn Store>,
    bus: Arc<dyn Bus>,
    fleet: Arc<Fleet>,
    retry_queue: Arc<RetryQueue>,
    /// The primaries when the last doubt was settled.
    primaries: Vec<ServerId>,
    /// Whether those were all that there were.
    has_met_all: bool,
    /// Since when this process has left a new primary to others that may know what it lacks.
    deferring_since: Option<Instant>,
}

/// What to do about primaries that the record does not list.
#[derive(Clone, Copy, PartialEq)]
enum Remedy {
    /// They have replaced none.
    None,
    EvictAgain,
    /// Another process may be able to evict again.
    Defer,
    Clear,
}

impl Recovery {
    /// `None` for a store that only this process uses.
    pub(crate) fn start(
        store: Arc<dyn Store>,
        fleet: Arc<Fleet>,
        retry_queue: Arc<RetryQueue>,
    ) -> Option<AbortOnDropHandle<()>> {
        let (bus, runtime) = store.bus().zip(store.runtime())?;
        let primaries = Vec::new();
        let recovery = Self {
            store,
            bus,
            fleet,
            retry_queue,
            primaries,
            has_met_all: false,
            deferring_since: None,
        };
        Some(AbortOnDropHandle::new(runtime.spawn(recovery.run())))
    }

    async fn run(mut self) {
        let (bus, log) = (self.bus.clone(), Throttle::for_logs());
        let (trust, mut doubt) = (bus.trust(), Doubt::default());
        loop {
            doubt = trust.doubt_after(doubt).await;
            while self.store.mode() != Mode::Unavailable {
                doubt = trust.latest_doubt();
                match self.settle(doubt).await {
                    Ok(Some(pause)) if trust.restore(doubt, pause) => {
                        self.fleet.history().inspect(|history| history.lock().end_outage());
                        break;
                    }
                    Ok(Some(_)) => continue,
                    // An outage is the store's to report.
                    Err(cause)
                        if matches!(cause.kind(), Other | PermissionDenied) && log.admits() =>
                    {
                        tracing::error!(%cause, "calls run uncached until the cache can read its record");
                    }
                    Ok(None) | Err(_) => {}
                }
                trust.release_waiters();
                _ = timeout(RETRY, trust.doubt_after(doubt)).await;
            }
        }
    }

    /// Returns for how long reads must still skip the cache, or `None` to be called again.
    async fn settle(&mut self, doubt: Doubt) -> Result<Option<Duration>, StoreError> {
        let fleet = self.fleet.clone();
        let Some(history) = fleet.history() else { return Ok(Some(Duration::ZERO)) };
        // A cluster whose record's node is down goes on, if its other nodes are known.
        let record = fleet.sync().await;
        let last_seen = fleet.last_generations();
        let known = last_seen.clone().unwrap_or_default();
        let answers = self.bus.identify(&known.servers, xxh3_64(&known.to_bytes())).await?;
        self.retry_queue.hurry();
        if last_seen.is_none() {
            return record.map(|_| None);
        }
        let servers: Vec<_> = answers.iter().flatten().copied().collect();
        let ids: Vec<_> = servers.iter().map(|server| server.id).collect();
        let began = doubt.trouble_began.unwrap_or_else(Instant::now);
        let has_only_grown = self.has_met_all && self.primaries.iter().all(|id| ids.contains(id));
        let has_met_new = ids.iter().any(|id| !self.primaries.contains(id));
        let is_replaced = has_met_new && !has_only_grown && !self.primaries.is_empty();

        let (mut remedy, mut is_first) = (Remedy::None, false);
        if lacks_any(&known, &ids) {
            let Some(record) = record? else { return Ok(None) };
            if !(known.servers.is_empty() || has_only_grown) {
                let reach = history.lock().reach();
                remedy = self.choose_remedy(&known, &answers, reach, &record, began);
            }
            if remedy == Remedy::Defer {
                return Ok(None);
            }
            is_first = self.list_servers(&ids, remedy).await?;
        }
        if is_replaced && !(is_first && remedy == Remedy::Clear) {
            self.evict_again(history, began, is_first).await;
        }
        // A node that is silent now may come back as it was.
        self.primaries.retain(|id| !is_replaced && !ids.contains(id));
        self.has_met_all = answers.len() <= self.primaries.len() + ids.len();
        self.primaries.extend(ids);
        self.deferring_since = None;

        // Processes retry with a growing backoff, so after a short outage they are back soon.
        let after_outage = |began: Instant| LONGEST_PAUSE.min(SHORTEST_PAUSE + 2 * began.elapsed());
        let pause = doubt.trouble_began.map_or(Duration::ZERO, after_outage);
        Ok(Some(if is_replaced { LONGEST_PAUSE } else { pause }))
    }

    fn choose_remedy(
        &mut self,
        known: &Generations,
        servers: &[Option<Server>],
        reach: Reach,
        RecordReply { record, .. }: &RecordReply,
        began: Instant,
    ) -> Remedy {
        let new = servers.iter().flatten().filter(|server| !known.servers.contains(&server.id));
        let is_covered =
            |server: &Server| reach.covers(server.has_record.then_some(record.position), began);
        // The record shows how far its own server had come, wherever that has its data from.
        if !new.clone().all(|server| server.was_promoted.unwrap_or(server.has_record)) {
            Remedy::Clear
        } else if !self.primaries.is_empty() && new.clone().all(is_covered) {
            Remedy::EvictAgain
        } else if self.deferring_since.get_or_insert_with(Instant::now).elapsed() < LONGEST_PAUSE {
            Remedy::Defer
        } else {
            Remedy::Clear
        }
    }

    /// Applies the remedy unless another process has dealt with these servers. Returns whether none had.
    async fn list_servers(&self, ids: &[ServerId], remedy: Remedy) -> Result<bool, StoreError> {
        let resumes = self.store.now().after(LONGEST_PAUSE);
        let rebirth = if remedy == Remedy::None { Rebirth::No } else { Rebirth::Yes };
        let list = |generations: &mut Generations| {
            if !lacks_any(generations, ids) {
                return false;
            }
            generations.add_servers(ids);
            match remedy {
                Remedy::None => {}
                // For a process that starts now, and so knows of no outage.
                Remedy::EvictAgain => generations.pause(resumes),
                _ => generations.clear(&Selection::AllAndFilters, StoreTime::default()),
            }
            true
        };
        let is_first = self.fleet.swap(rebirth, list).await?;
        match remedy {
            Remedy::EvictAgain if is_first => {
                tracing::warn!(
                    "Redis has a new primary; the last minute's evictions are made again"
                );
            }
            Remedy::Clear if is_first => {
                tracing::warn!(
                    "Redis has restarted or been replaced, and may lack evictions; the cache starts empty"
                );
            }
            _ => {}
        }
        self.fleet.sync().await.map(|_| is_first)
    }

    /// Each process answers for its own writes. For those of processes that have exited, the first to
    /// arrive answers, and so does any that heard the old primary for longer.
    async fn evict_again(&self, history: &Mutex<History>, began: Instant, is_first: bool) {
        let (mut recent, mut older) = (Vec::new(), Vec::new());
        {
            let history = history.lock();
            if !history.names_own_writes(began) {
                recent.push(Target::Clear(Selection::AllAndFilters));
            }
            for (at, is_own, names) in history.writes(began) {
                let targets = names.iter().filter_map(Target::named);
                if at + RECENT > began {
                    recent.extend(targets);
                } else if is_own || is_first {
                    older.extend(targets);
                }
            }
        }
        self.retry_queue.add(&recent, None, None);
        // What fails stays queued, and this process reads it uncached.
        _ = self.retry_queue.flush().await;
        self.retry_queue.add(&older, None, None);
    }
}

fn lacks_any(generations: &Generations, ids: &[ServerId]) -> bool {
    ids.iter().any(|id| !generations.servers.contains(id))
}
