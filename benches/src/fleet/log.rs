//! The calls that a fleet made, and what they add up to.

use std::collections::HashMap;
use std::time::Duration;

use peers::{Id, Version};
use serde::{Deserialize, Serialize};

/// Times of day are readings of [`peers::clock`].
#[derive(Serialize, Deserialize)]
pub enum Call {
    Read { id: Id, began: Version, took: Duration, version: Version },
    Write { ids: Vec<Id>, returned: Version, took: Duration, body: Duration, version: Version },
    FailedWrite,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Log {
    pub calls: Vec<Call>,
    pub loads: u64,
}

/// Seconds, ascending.
pub struct Times(Vec<f64>);

impl Log {
    pub fn merged(logs: Vec<Self>) -> Self {
        let loads = logs.iter().map(|log| log.loads).sum();
        Self { calls: logs.into_iter().flat_map(|log| log.calls).collect(), loads }
    }

    pub fn reads(&self) -> Times {
        self.times(|call| if let Call::Read { took, .. } = call { Some(*took) } else { None })
    }

    pub fn writes(&self) -> Times {
        self.times(|call| if let Call::Write { took, .. } = call { Some(*took) } else { None })
    }

    /// What each write took besides its body.
    pub fn added_to_writes(&self) -> Times {
        self.times(|call| match call {
            Call::Write { took, body, .. } => took.checked_sub(*body),
            _ => None,
        })
    }

    /// The reads that began after a write had returned, and got a value from before its commit.
    pub fn stale_reads(&self) -> usize {
        let mut writes = HashMap::<Id, Vec<(Version, Version)>>::new();
        for call in &self.calls {
            if let Call::Write { ids, returned, version, .. } = call {
                for id in ids {
                    writes.entry(*id).or_default().push((*returned, *version));
                }
            }
        }
        let is_stale = |call: &&Call| {
            let Call::Read { id, began, version, .. } = call else { return false };
            let mut writes = writes.get(id).into_iter().flatten();
            writes.any(|(returned, committed)| returned < began && version < committed)
        };
        self.calls.iter().filter(is_stale).count()
    }

    fn times(&self, time: impl Fn(&Call) -> Option<Duration>) -> Times {
        let times = self.calls.iter().filter_map(time);
        let mut seconds: Vec<f64> = times.map(|time| time.as_secs_f64()).collect();
        seconds.sort_by(f64::total_cmp);
        Times(seconds)
    }
}

/// Each figure is zero if there was no such call.
impl Times {
    pub fn mean(&self) -> f64 {
        self.0.iter().sum::<f64>() / self.0.len().max(1) as f64
    }

    pub fn percentile(&self, percent: usize) -> f64 {
        self.0.get(self.0.len() * percent / 100).copied().unwrap_or_default()
    }

    pub fn share_over(&self, limit: Duration) -> f64 {
        let over = self.0.iter().filter(|&&time| time > limit.as_secs_f64());
        over.count() as f64 / self.0.len().max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_read_is_stale_only_if_it_began_after_the_write_and_missed_its_commit() {
        let stale_reads = |id, began, version| {
            let took = Duration::ZERO;
            let write =
                Call::Write { ids: vec![1, 2], returned: 20, took, body: took, version: 10 };
            Log { calls: vec![Call::Read { id, began, took, version }, write], loads: 0 }
                .stale_reads()
        };
        assert_eq!(stale_reads(2, 21, 9), 1);
        assert_eq!(stale_reads(2, 19, 9), 0);
        assert_eq!(stale_reads(2, 21, 11), 0);
        assert_eq!(stale_reads(3, 21, 9), 0);
    }
}
