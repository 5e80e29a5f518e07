//! Bloom filters: a set of the ids that exist, shared by all processes, so that other ids cost no
//! load. Writes add to them through [`FilterUpdate`].

mod keep_built;
mod rebuild;

use std::time::Duration;

pub(crate) use self::keep_built::keep_built;
pub(crate) use self::rebuild::{Id, rebuild};
use super::engine::Engine;
use super::eviction::{FilterUpdate, MEMBERS_PER_STEP, Target};
use crate::format::filter::Layout;
use crate::format::key::Member;
use crate::format::raw_key;
use crate::store::{FilterAction, Outcome, Step};

/// The time that a write has between its commit and its insert before its row counts as missed.
const INSERT_GRACE: Duration = Duration::from_millis(50);

pub(crate) struct Filter {
    pub(crate) name: &'static str,
    pub(crate) capacity: u64,
    pub(crate) layout: Layout,
}

impl Filter {
    /// Inserts a member, or puts the filter in doubt if the member is unknown.
    pub(crate) fn update(&self, member: Option<Member>) -> Target {
        Target::Filter(FilterUpdate { filter: self.name.into(), member })
    }

    /// Whether each member is certainly absent.
    pub(crate) async fn rules_out(&self, engine: &Engine, members: &[Member]) -> Vec<bool> {
        if engine.sources.distrusts_filter(self.name) {
            return vec![false; members.len()];
        }
        // The queue is asked first. In the other order, it could deliver an insert after the test
        // and before it is asked, and the row would be hidden.
        let is_pending = |member| {
            engine.retry_queue.has_any([Some(member), None].into_iter().map(|it| self.update(it)))
        };
        let mut verdicts: Vec<_> = members.iter().map(|member| !is_pending(*member)).collect();
        let outcomes = self.test(engine, members.chunks(MEMBERS_PER_STEP)).await;
        for (verdicts, outcome) in verdicts.chunks_mut(MEMBERS_PER_STEP).zip(outcomes) {
            for (index, verdict) in verdicts.iter_mut().enumerate() {
                *verdict &=
                    matches!(&outcome, Outcome::Found(found) if found.get(index) == Some(&b'0'));
            }
        }
        verdicts
    }

    /// One outcome for each group of members. A filter of another generation counts as absent.
    async fn test(
        &self,
        engine: &Engine,
        groups: impl Iterator<Item = &[Member]> + Clone,
    ) -> Vec<Outcome> {
        let key = raw_key::of_filter(self.name);
        let mut generation = engine.fleet.last_generations().unwrap_or_default().filters;
        loop {
            let test = |members: &[Member]| {
                Step::filter(&key, FilterAction::Test { generation, members: members.to_vec() })
            };
            let (reply, generations) = engine.fleet.read(groups.clone().map(test).collect()).await;
            match generations.map(|generations| generations.filters) {
                Some(current) if current != generation => generation = current,
                _ => return reply.outcomes().collect(),
            }
        }
    }

    /// These members were ruled out, yet their rows exist. Unless their inserts were only late, the
    /// filter is incomplete and is put in doubt.
    pub(crate) async fn audit(&self, engine: &Engine, members: &[Member]) {
        tokio::time::sleep(INSERT_GRACE).await;
        if self.rules_out(engine, members).await.contains(&true) {
            tracing::error!(
                filter = self.name,
                "a row is missing from a Bloom filter, which is off until it is rebuilt"
            );
            let doubt = Step::filter(&raw_key::of_filter(self.name), FilterAction::Doubt);
            engine.store.run([doubt].into()).await;
        }
    }
}
