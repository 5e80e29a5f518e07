//! What happens to the processes, their links and Redis while the operations run.

use std::time::Duration;

use cache_tests::deployment::{Links, RECORD, Topology};
use cache_tests::{Child, Proxy, eventually};
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::sleep;

use super::ledger::{Ledger, PROCESSES, ROWS};
use super::{FAULT_TIMEOUT, LOCK_TTL};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Disturbance {
    LaggingReplies,
    HeldReplies,
    ShortFreeze,
    /// Past a lease too.
    FreezePastLockTtl,
    CutLink,
    RefusedLink,
    SilentLink,
    AbandonedLink,
    Flush,
    LostRecord,
    ScriptFlush,
    FrozenRedis,
    EveryLinkRefused,
    RestartFromSnapshot,
    ForcedFailover,
    KilledPrimary,
    FrozenThroughFailover,
    SlotMove,
}

impl Disturbance {
    /// These only make things late, which excuses nothing.
    pub const DELAYS: &[Self] = &[
        Self::LaggingReplies,
        Self::LaggingReplies,
        Self::HeldReplies,
        Self::HeldReplies,
        Self::HeldReplies,
        Self::HeldReplies,
        Self::ShortFreeze,
        Self::ShortFreeze,
        Self::FreezePastLockTtl,
    ];

    pub const FAULTS: &[Self] = &[
        Self::CutLink,
        Self::RefusedLink,
        Self::SilentLink,
        Self::AbandonedLink,
        Self::Flush,
        Self::LostRecord,
        Self::ScriptFlush,
    ];

    pub const OUTAGES: &[Self] =
        &[Self::FrozenRedis, Self::EveryLinkRefused, Self::RestartFromSnapshot];

    pub const FAILOVERS: &[Self] =
        &[Self::ForcedFailover, Self::KilledPrimary, Self::FrozenThroughFailover];

    fn is_shared(self) -> bool {
        Self::OUTAGES.contains(&self) || Self::FAILOVERS.contains(&self) || self == Self::SlotMove
    }

    fn loses_marks(self) -> bool {
        Self::FAILOVERS.contains(&self) || matches!(self, Self::Flush | Self::RestartFromSnapshot)
    }
}

pub struct Fleet {
    pub processes: [Child; PROCESSES],
    pub links: [Links; PROCESSES],
    pub topology: Topology,
    pub ledger: Ledger,
    pub random: SmallRng,
}

/// The choices of one disturbance.
struct Target {
    process: usize,
    shard: usize,
    /// Whether all the process's links suffer, or only that to the shard.
    is_every_link: bool,
    moment: Duration,
    /// From too short for a timeout to long enough to open the breaker.
    outage: Duration,
}

impl Fleet {
    pub fn operations(&self) -> u64 {
        self.ledger.processes.iter().map(|process| process.operations.get()).sum()
    }

    /// Waits until every process has delivered its queue and is caching.
    pub async fn await_recovery(&self) {
        let (call, processes) = (self.ledger.roll_calls.add(1), &self.ledger.processes);
        eventually(async || processes.iter().all(|process| process.recovered.get() >= call)).await;
    }

    /// Disturbs a process or a server, and puts things right again.
    pub async fn inflict(&mut self, disturbance: Disturbance) {
        let target = self.choose();
        let ledger = self.ledger.clone();
        let toggle_flags = || {
            // A process that sleeps through an outage wakes as a writer that cannot reach Redis.
            let sleeps = disturbance == Disturbance::FrozenThroughFailover;
            for (index, process) in ledger.processes.iter().enumerate() {
                if disturbance.is_shared() && !(sleeps && index == target.process) {
                    process.shared_outages.add(1);
                }
            }
            if disturbance.loses_marks() {
                ledger.losses.add(1);
            }
        };
        if disturbance.is_shared() {
            self.await_recovery().await;
        }
        toggle_flags();
        if disturbance.is_shared() {
            self.disturb_servers(disturbance, &target).await;
        } else {
            sleep(self.disturb_briefly(disturbance, &target).await).await;
        }
        for links in &self.links {
            links.each(Proxy::restore);
        }
        self.processes[target.process].thaw();
        if !Disturbance::DELAYS.contains(&disturbance) {
            self.await_recovery().await;
        }
        if Disturbance::FAILOVERS.contains(&disturbance) {
            self.topology.rejoin(target.shard);
        }
        toggle_flags();
        sleep(2 * target.moment).await;
    }

    fn choose(&mut self) -> Target {
        let random = &mut self.random;
        let any_shard = random.random_range(0..self.topology.shards());
        Target {
            process: random.random_range(0..PROCESSES),
            shard: if random.random_ratio(1, 4) {
                self.topology.shard_of(RECORD)
            } else {
                any_shard
            },
            is_every_link: random.random(),
            moment: Duration::from_millis(random.random_range(10..60)),
            outage: FAULT_TIMEOUT.mul_f64(random.random_range(0.5..12.0)),
        }
    }

    /// Returns how long it should last.
    async fn disturb_briefly(&self, disturbance: Disturbance, target: &Target) -> Duration {
        let Target { moment, outage, .. } = *target;
        let (process, links) = (&self.processes[target.process], &self.links[target.process]);
        let server = &self.topology.primaries()[target.shard];
        let link = |change: &dyn Fn(&Proxy), lasts| {
            if target.is_every_link {
                links.each(change);
            } else {
                change(links.to(server));
            }
            lasts
        };
        match disturbance {
            Disturbance::LaggingReplies => {
                return link(&|proxy| proxy.delay_replies(moment / 4), 2 * moment);
            }
            Disturbance::HeldReplies => return link(&Proxy::hold_replies, moment),
            Disturbance::RefusedLink => return link(&Proxy::refuse, outage),
            Disturbance::SilentLink => return link(&Proxy::go_silent, outage),
            Disturbance::AbandonedLink => return link(&Proxy::abandon, outage),
            Disturbance::CutLink => {
                sleep(link(&Proxy::hold_replies, moment)).await;
                return link(&Proxy::cut, Duration::ZERO);
            }
            Disturbance::ShortFreeze => process.freeze(),
            Disturbance::FreezePastLockTtl => {
                process.freeze();
                return 2 * LOCK_TTL;
            }
            Disturbance::Flush | Disturbance::LostRecord => {
                // The process goes on serving, and hears of neither the loss nor the writes after it.
                link(&Proxy::hold_replies, moment);
                if disturbance == Disturbance::Flush {
                    server.run(&["FLUSHALL"]);
                } else {
                    self.topology.primary_of(RECORD).run(&["DEL", RECORD]);
                }
            }
            Disturbance::ScriptFlush => server.run(&["SCRIPT", "FLUSH"]),
            shared => unreachable!("{shared:?} touches every process"),
        }
        moment
    }

    async fn disturb_servers(&mut self, disturbance: Disturbance, target: &Target) {
        let Target { shard, moment, outage, .. } = *target;
        let topology = &mut self.topology;
        match disturbance {
            Disturbance::FrozenRedis => {
                topology.primaries()[shard].freeze();
                sleep(outage).await;
                topology.primaries()[shard].thaw();
            }
            Disturbance::EveryLinkRefused => {
                for links in &self.links {
                    links.each(Proxy::refuse);
                }
                sleep(outage).await;
            }
            Disturbance::RestartFromSnapshot => {
                topology.primaries()[shard].run(&["SAVE"]);
                sleep(outage).await;
                topology.restart(shard);
                topology.await_replica(shard);
            }
            Disturbance::SlotMove => {
                let rows = (shard..ROWS).step_by(12);
                let keys = rows.flat_map(|id| [format!("plain:{id}"), format!("%tag:group:{id}")]);
                let keys: Vec<_> = [RECORD.into()].into_iter().chain(keys).collect();
                topology.move_slots(&keys, sleep(outage)).await;
            }
            failover => {
                topology.stop_replication(shard);
                sleep(5 * moment).await;
                if failover == Disturbance::FrozenThroughFailover {
                    self.processes[target.process].freeze();
                }
                if failover != Disturbance::ForcedFailover {
                    topology.kill(shard);
                    sleep(outage).await;
                }
                topology.fail_over(shard);
            }
        }
    }
}
