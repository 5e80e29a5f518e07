//! Entries that something outside the program evicts. This process serves them only for as long as
//! that source keeps showing that it has missed nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use crate::format::key::Pattern;
use crate::format::raw_key::{self, RawKey};
use crate::local::Local;
use crate::store::Listener;

/// What one source stands behind.
pub(crate) struct Coverage {
    pub(crate) name: String,
    pub(crate) templates: Vec<Pattern>,
    pub(crate) filters: Vec<String>,
}

pub(crate) struct Sources {
    local: Arc<Local>,
    states: RwLock<Vec<(Arc<Coverage>, State)>>,
    /// How many are not trusted. It spares reads the lock.
    distrusted: AtomicUsize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    TrustedUntil(Instant),
    Distrusted,
    /// Nothing will extend it again.
    Ended,
}

/// A source's say over its entries. It starts distrusted, and ends when it is dropped.
pub struct SourceTrust(Arc<Shared>);

struct Shared {
    registry: Arc<Sources>,
    coverage: Arc<Coverage>,
    /// Wakes the timer when trust begins or ends.
    changed: Notify,
}

impl Sources {
    pub(crate) fn new(local: Arc<Local>) -> Self {
        Self { local, states: RwLock::default(), distrusted: AtomicUsize::new(0) }
    }

    /// The timer runs on the cache's `runtime`, so trust also lapses if the source's own is blocked.
    pub(crate) fn add(self: &Arc<Self>, coverage: Coverage, runtime: &Handle) -> SourceTrust {
        let coverage = Arc::new(coverage);
        self.change(|sources| {
            sources.retain(|(other, state)| *state != State::Ended || other.name != coverage.name);
            sources.push((coverage.clone(), State::Distrusted));
        });
        self.local.all_changed();
        let shared = Arc::new(Shared { registry: self.clone(), coverage, changed: Notify::new() });
        runtime.spawn(shared.clone().lapse_when_due());
        SourceTrust(shared)
    }

    /// Whether a source that is not trusted covers this key or tag.
    pub(crate) fn distrusts_key(&self, key: &RawKey) -> bool {
        self.any_distrusted(|coverage| {
            coverage.templates.iter().any(|template| template.matches(raw_key::text_of(key)))
        })
    }

    pub(crate) fn distrusts_filter(&self, filter: &str) -> bool {
        self.any_distrusted(|coverage| coverage.filters.iter().any(|own| own == filter))
    }

    fn any_distrusted(&self, covers: impl Fn(&Coverage) -> bool) -> bool {
        self.distrusted.load(Ordering::SeqCst) > 0
            && self
                .states
                .read()
                .iter()
                .any(|(coverage, state)| !state.is_trusted() && covers(coverage))
    }

    fn change<T>(&self, change: impl FnOnce(&mut Vec<(Arc<Coverage>, State)>) -> T) -> T {
        let mut sources = self.states.write();
        let result = change(&mut sources);
        let distrusted = sources.iter().filter(|(_, state)| !state.is_trusted()).count();
        self.distrusted.store(distrusted, Ordering::SeqCst);
        result
    }
}

impl State {
    fn is_trusted(self) -> bool {
        matches!(self, Self::TrustedUntil(_))
    }
}

impl SourceTrust {
    /// Trusts the entries until then. A time that has passed changes nothing.
    pub fn extend(&self, until: Instant) {
        self.0.update(
            |state| if Instant::now() < until { State::TrustedUntil(until) } else { state },
        );
    }

    /// Distrusts them now.
    pub fn revoke(&self) {
        self.0.update(|_| State::Distrusted);
    }

    /// Distrusts them for good.
    pub fn end(&self) {
        self.0.update(|_| State::Ended);
    }

    /// Whether the entries are served.
    #[must_use]
    pub fn holds(&self) -> bool {
        self.0.state().is_trusted()
    }
}

impl Drop for SourceTrust {
    fn drop(&mut self) {
        self.end();
    }
}

impl Shared {
    fn state(&self) -> State {
        let sources = self.registry.states.read();
        let own = sources.iter().find(|(coverage, _)| Arc::ptr_eq(coverage, &self.coverage));
        own.map_or(State::Ended, |(_, state)| *state)
    }

    fn update(&self, next: impl FnOnce(State) -> State) {
        let transition = self.registry.change(|sources| {
            let (_, state) =
                sources.iter_mut().find(|(coverage, _)| Arc::ptr_eq(coverage, &self.coverage))?;
            let before = Some(*state).filter(|state| *state != State::Ended)?;
            *state = next(before);
            Some((before, *state))
        });
        let Some((before, after)) = transition else { return };
        // After the change. A read that has already found the source trusted has its watch fired
        // here, and so keeps no copy.
        if before.is_trusted() && !after.is_trusted() {
            self.registry.local.all_changed();
        }
        if !(before.is_trusted() && after.is_trusted()) {
            self.changed.notify_one();
        }
    }

    async fn lapse_when_due(self: Arc<Self>) {
        loop {
            match self.state() {
                State::Ended => return,
                State::Distrusted => self.changed.notified().await,
                State::TrustedUntil(until) => {
                    _ = timeout_at(until, self.changed.notified()).await;
                    self.update(|state| match state {
                        State::TrustedUntil(until) if until <= Instant::now() => State::Distrusted,
                        _ => state,
                    });
                }
            }
        }
    }
}
