//! Paying what the backlog owes. A debt is struck off only if no later write has replaced it.

use super::Backlog;
use super::owed::{Debt, OwedRelease};
use crate::bloom::Insert;
use crate::engine::Engine;
use crate::name::Name;
use crate::store::{Fault, MarkStep, Op, Outcome};
use crate::time::{Instant, WINDOW};
use crate::upkeep::sweep::sweep;

/// Debts go out this many at a time, so that calls do not queue behind a long backlog.
const PORTION: usize = 1024;

impl Backlog {
    /// Tries once to pay everything. A debt that is refused does not hold up the others.
    pub(crate) async fn deliver(&self, engine: &Engine) -> Result<(), Fault> {
        let _alone = self.delivering.lock().await;
        let (evicted, inserted, ()) = tokio::join!(
            self.deliver_evictions(engine),
            self.deliver_inserts(engine),
            self.deliver_releases(engine)
        );
        evicted.and(inserted).and(self.deliver_sweep(engine).await)
    }

    async fn deliver_evictions(&self, engine: &Engine) -> Result<(), Fault> {
        let due = Vec::from_iter(self.owed.lock().evictions.clone());
        let mut result = Ok(());
        for portion in due.chunks(PORTION) {
            result = result.and(self.evict(engine, portion).await);
        }
        result
    }

    async fn evict(&self, engine: &Engine, due: &[(Name, Debt)]) -> Result<(), Fault> {
        let now = Instant::now();
        let join = |(key, debt): &(Name, Debt)| {
            let life = if debt.settles > now {
                debt.settles - now + WINDOW
            } else {
                engine.settings.lock_ttl
            };
            Op::mark(key, debt.writer, MarkStep::Join(life))
        };
        let reply = engine.store.run(due.iter().map(join).collect()).await;
        let fault = reply.fault();
        let paid: Vec<_> = due
            .iter()
            .zip(reply.outcomes())
            .filter_map(|(owed, outcome)| (outcome == Outcome::Applied).then_some(owed))
            .collect();
        if !paid.is_empty() {
            tokio::time::sleep(WINDOW).await;
        }
        let settled = paid.iter().filter(|(_, debt)| debt.settles <= now);
        let leaves = settled.map(|(key, debt)| Op::mark(key, debt.writer, MarkStep::Leave));
        let leaves = leaves.collect();
        // A mark that this fails to lift lapses.
        engine.store.run(leaves).await;
        self.change(|owed| {
            for (key, debt) in paid {
                if owed.evictions.get(key) == Some(debt) {
                    owed.evictions.remove(key);
                }
            }
        });
        fault.map_or(Ok(()), Err)
    }

    /// Each is sent at once, and again when its commit can no longer be to come.
    async fn deliver_inserts(&self, engine: &Engine) -> Result<(), Fault> {
        let now = Instant::now();
        let due: Vec<_> = (self.owed.lock().inserts.iter())
            .filter(|(_, owed)| !owed.is_sent || owed.debt.settles <= now)
            .map(|(insert, owed)| (*insert, owed.debt))
            .collect();
        let mut result = Ok(());
        for portion in due.chunks(PORTION) {
            result = result.and(self.insert(engine, portion).await);
        }
        result
    }

    async fn insert(&self, engine: &Engine, due: &[(Insert, Debt)]) -> Result<(), Fault> {
        let now = Instant::now();
        let inserts: Vec<_> = due.iter().map(|(insert, _)| *insert).collect();
        if let Some(fault) = engine.store.run(Insert::ops(&inserts).into()).await.fault() {
            return Err(fault);
        }
        self.change(|owed| {
            for (insert, debt) in due {
                match owed.inserts.get_mut(insert).filter(|it| it.debt == *debt) {
                    Some(unsettled) if now < debt.settles => unsettled.is_sent = true,
                    Some(_) => _ = owed.inserts.remove(insert),
                    None => {}
                }
            }
        });
        Ok(())
    }

    async fn deliver_releases(&self, engine: &Engine) {
        let due = std::mem::take(&mut self.owed.lock().releases);
        let op = |owed: &OwedRelease| owed.release.clone().op(&owed.key);
        let reply = engine.store.run(due.iter().map(op).collect()).await;
        let again = due.into_iter().zip(reply.outcomes());
        let again = again.filter_map(|(mut owed, outcome)| {
            owed.attempts -= 1;
            (matches!(outcome, Outcome::Failed(_)) && owed.attempts > 0).then_some(owed)
        });
        self.owed.lock().releases.extend(again);
    }

    async fn deliver_sweep(&self, engine: &Engine) -> Result<(), Fault> {
        let Some(debt) = self.owed.lock().sweep else {
            return Ok(());
        };
        tokio::time::sleep_until(debt.settles).await;
        sweep(&engine.store).await?;
        tokio::time::sleep(WINDOW).await;
        self.change(|owed| owed.sweep.take_if(|owed| *owed == debt));
        Ok(())
    }
}
