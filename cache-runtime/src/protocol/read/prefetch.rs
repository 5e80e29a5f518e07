//! Makes a new copy of a key that was in use here, as soon as another process has loaded it again.
//!
//! After a write or an expiry, the first call in each process would otherwise wait for the store.
//! A prefetch is an ordinary read that never loads, so its copy is no less safe than any other.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};

use super::call::{Call, OnExpiry, Options, Request};
use super::look::{Fetched, fetch};
use crate::base::throttle::Throttle;
use crate::base::time::Instant;
use crate::local::Dropped;
use crate::protocol::caller::Caller;
use crate::protocol::engine::Engine;
use crate::store::{Mode, Watch};

/// With `PATIENCE` and `MOST_LOOKS`, this bounds the memory and the store's work.
const KEYS_A_SECOND: u16 = 256;
/// How long a key is followed.
const PATIENCE: Duration = Duration::from_secs(15);
/// To find the write's mark, then nothing, then the lock, and then the value; and two for renewals.
const MOST_LOOKS: usize = 6;
/// A quick write or load ends within this, and so costs one look and not two.
const PAUSE: Duration = Duration::from_millis(5);
/// To decode a larger value would keep the cache's thread from answering writers.
const MOST_BYTES: usize = 64 << 10;

/// The tasks end with the engine. Only a store that processes share needs them.
pub(crate) fn start(engine: &Arc<Engine>) {
    let Some((_, runtime)) = engine.store.bus().zip(engine.store.runtime()) else { return };
    let (sender, mut receiver) = mpsc::channel::<Dropped>(KEYS_A_SECOND.into());
    _ = engine.local.prefetcher.set(sender);
    let engine = Arc::downgrade(engine);
    runtime.spawn(async move {
        let throttle = Throttle::new(KEYS_A_SECOND.into(), Duration::from_secs(1));
        while let Some(copy) = receiver.recv().await {
            if copy.value_bytes <= MOST_BYTES && throttle.admits() {
                tokio::spawn(timeout(PATIENCE, follow(engine.clone(), copy)));
            }
        }
    });
}

async fn follow(engine: Weak<Engine>, copy: Dropped) -> Option<()> {
    let changed = Arc::new(Notify::new());
    for _ in 0..MOST_LOOKS {
        sleep(PAUSE).await;
        // Boxed, so that a task is small while it waits.
        let watch = Box::pin(look(engine.upgrade()?, &copy)).await?;
        watch.wake(&changed);
        changed.notified().await;
    }
    None
}

/// Returns what tells when to look again, if that is of any use.
async fn look(engine: Arc<Engine>, copy: &Dropped) -> Option<Arc<Watch>> {
    let (key, now) = (&copy.key, Instant::now());
    // The lease has ended if this process has gone idle.
    let is_wanted = engine.local.lease.covers(now) && engine.store.mode() == Mode::Tracking;
    // Were the key tracked while a call here holds its lock, the store would spoil that call's copy.
    let is_taken_care_of =
        engine.flights.has(key) || engine.local.read(key, |_| Some(())).is_some();
    if !is_wanted || is_taken_care_of {
        return None;
    }
    let options = Options {
        codec: copy.codec,
        counters: copy.counters.clone(),
        on_expiry: OnExpiry::Reload,
        tag_life: Duration::ZERO,
        keeps_copies: true,
        is_forced: false,
        filter: None,
    };
    // The entry names its tags, which are then read as its dependencies are.
    let request = Request {
        index: 0,
        key: key.clone(),
        fingerprint: copy.fingerprint,
        tags: Box::default(),
        member: None,
        compare: None,
    };
    let call = Call::new(engine, options, Caller::new(now, Duration::ZERO, false));
    if let Fetched::Nothing(watch) = fetch(&call, &request).await { watch } else { None }
}
