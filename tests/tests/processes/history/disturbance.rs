//! What happens to the processes, their links and Redis while the operations run.

use std::time::Duration;

use cache_tests::{Child, Proxy, Server};
use rand::RngExt;
use rand::rngs::SmallRng;
use tokio::time::sleep;

use super::ledger::Ledger;
use super::{FAULT_TIMEOUT, LOCK_TTL};

#[derive(Clone, Copy)]
pub enum Disturbance {
    LaggingReplies,
    HeldReplies,
    ShortFreeze,
    FreezePastLockTtl,
    CutLink,
    RefusedLink,
    SilentLink,
    AbandonedLink,
    FrozenRedis,
    Flush,
    ScriptFlush,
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
        Self::FrozenRedis,
        Self::Flush,
        Self::ScriptFlush,
    ];

    /// Disturbs one process or the server, and puts things right again.
    pub async fn inflict(self, victim: &Victim<'_>, random: &mut SmallRng) {
        let Victim { process, link, server, ledger } = victim;
        let moment = Duration::from_millis(random.random_range(10..60));
        // From too short for a timeout to long enough to open the breaker.
        let outage = FAULT_TIMEOUT.mul_f64(random.random_range(0.5..5.0));
        let lasts = match self {
            Self::LaggingReplies => {
                link.delay_replies(Duration::from_millis(random.random_range(1..12)));
                2 * moment
            }
            Self::HeldReplies => {
                link.hold_replies();
                moment
            }
            Self::ShortFreeze => {
                process.freeze();
                moment
            }
            Self::FreezePastLockTtl => {
                process.freeze();
                LOCK_TTL + moment
            }
            Self::CutLink => {
                link.hold_replies();
                sleep(moment).await;
                link.cut();
                Duration::ZERO
            }
            Self::RefusedLink => {
                link.refuse();
                outage
            }
            Self::SilentLink => {
                link.go_silent();
                outage
            }
            Self::AbandonedLink => {
                link.abandon();
                outage
            }
            Self::FrozenRedis => {
                server.freeze();
                outage
            }
            Self::Flush => {
                let flushes = ledger.flushes.get();
                ledger.flushes.raise_to(flushes + 1);
                server.run(&["FLUSHALL"]);
                ledger.flushes.raise_to(flushes + 2);
                Duration::ZERO
            }
            Self::ScriptFlush => {
                server.run(&["SCRIPT", "FLUSH"]);
                Duration::ZERO
            }
        };
        sleep(lasts).await;
        link.restore();
        process.thaw();
        server.thaw();
        sleep(moment).await;
    }
}

pub struct Victim<'a> {
    pub process: &'a Child,
    pub link: &'a Proxy,
    pub server: &'a Server,
    pub ledger: &'a Ledger,
}
