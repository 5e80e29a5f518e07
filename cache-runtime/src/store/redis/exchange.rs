//! One round trip on a connection, and what it showed of the connection's health.

use std::sync::Arc;

use redis::{ServerErrorKind, Value};

use super::Shared;
use super::clock::Clock;
use super::command::{self, Group};
use super::connection::{Commands, Connection, NoReply, Replies};
use super::script::Naming;
use crate::base::time::Instant;
use crate::format::raw_key::HEARTBEAT;
use crate::store::Lease;
use crate::store::{Outcome, Step, StoreError};

pub(super) enum Health {
    Good,
    /// Some command was refused. A heartbeat will tell whether the server or a key is to blame.
    Doubtful,
    Silent {
        sent: Instant,
    },
    Broken(StoreError),
}

pub(super) struct Exchange<'a> {
    pub(super) connection: &'a mut Connection,
    pub(super) lease: &'a Arc<Lease>,
    pub(super) shared: &'a Shared,
}

impl Exchange<'_> {
    pub(super) async fn run(&mut self, ops: &[Step], sent: Instant) -> (Vec<Outcome>, Health) {
        let groups = command::group(ops, self.connection.tracks());
        let mut replies = self.send(groups.iter(), ops, Naming::ByHash).await;
        if replies.iter().any(lacks_script) {
            let forgotten: Vec<_> = groups
                .iter()
                .zip(&replies)
                .filter(|(_, reply)| lacks_script(reply))
                .map(|(group, _)| group)
                .collect();
            let retried = self.send(forgotten.into_iter(), ops, Naming::BySource).await;
            for (reply, retried) in
                replies.iter_mut().filter(|reply| lacks_script(reply)).zip(retried)
            {
                *reply = retried;
            }
        }

        let mut outcomes = vec![Outcome::Absent; ops.len()];
        let (mut health, mut primary_answered) = (Health::Good, false);
        for (group, reply) in groups.iter().zip(replies) {
            let settled = match reply {
                Ok(reply) => group
                    .settle(ops, reply, &mut outcomes)
                    .map_err(|fault| (fault, Health::Doubtful)),
                Err(no_reply) => Err((no_reply.fault(), health_after(no_reply, sent))),
            };
            match settled {
                Ok(()) => primary_answered |= group.needs_primary(),
                Err((fault, worse)) => {
                    if matches!(worse, Health::Doubtful) && self.shared.refusal_log.admits() {
                        tracing::warn!(cause = %fault, "Redis refused a command; the call runs uncached");
                    }
                    group.fail(&fault, &mut outcomes);
                    health = worse;
                }
            }
        }
        if primary_answered {
            self.lease.renew(sent);
        }
        if outcomes.contains(&Outcome::Full) && self.shared.full_log.admits() {
            tracing::warn!("Redis is full: misses are not stored, while hits and evictions go on");
        }
        (outcomes, health)
    }

    pub(super) async fn heartbeat(self) -> Health {
        let (key, sent) = (self.heartbeat_key(), Instant::now());
        match self.connection.heartbeat(&key, self.shared.timeout).await {
            Ok(Value::ServerError(error)) => Health::Broken(error.to_string().into()),
            Ok(_) => {
                self.lease.renew(sent);
                Health::Good
            }
            Err(NoReply::Broken(fault)) => Health::Broken(fault),
            Err(_) => Health::Silent { sent },
        }
    }

    /// Proves a new connection: the server runs scripts, takes writes and answers in time.
    pub(super) async fn greet(self) -> Result<(), StoreError> {
        let sent = Instant::now();
        let command = Clock::command(&self.heartbeat_key());
        let time = self.connection.send_one(command, self.shared.timeout).await;
        self.shared.clock.sample(sent, time.map_err(|no_reply| no_reply.fault())?)?;

        match self.heartbeat().await {
            Health::Good => Ok(()),
            Health::Broken(fault) => Err(fault),
            Health::Doubtful | Health::Silent { .. } => Err(NoReply::TimedOut.fault()),
        }
    }

    /// One reply per group.
    async fn send(
        &mut self,
        groups: impl Iterator<Item = &Group> + Clone,
        ops: &[Step],
        naming: Naming,
    ) -> Replies {
        let mut commands = Commands::with_capacity(groups.size_hint().0);
        for group in groups.clone() {
            if group.is_tracked() {
                commands.push(redis::cmd("CLIENT").arg("CACHING").arg("YES").take());
            }
            commands.push(group.command(ops, &self.shared.prefix, naming));
        }
        let samples_clock = self.shared.clock.wants_sample();
        if samples_clock {
            commands.push(Clock::command(&self.heartbeat_key()));
        }
        let sent = Instant::now();
        let mut replies = self.connection.send(commands, self.shared.timeout).await;
        if samples_clock && let Some(Ok(time)) = replies.pop() {
            // A lost sample only leaves the estimate as it was.
            _ = self.shared.clock.sample(sent, time);
        }
        for (place, _) in groups.enumerate().filter(|(_, group)| group.is_tracked()) {
            // A read that Redis would not track must not become a local copy.
            if let refusal @ Ok(Value::ServerError(_)) = replies.remove(place) {
                replies[place] = refusal;
            }
        }
        replies
    }

    fn heartbeat_key(&self) -> Vec<u8> {
        [&self.shared.prefix, HEARTBEAT].concat()
    }
}

fn lacks_script(reply: &Result<Value, NoReply>) -> bool {
    matches!(reply, Ok(Value::ServerError(error)) if error.kind() == Some(ServerErrorKind::NoScript))
}

fn health_after(no_reply: NoReply, sent: Instant) -> Health {
    match no_reply {
        NoReply::TimedOut => Health::Silent { sent },
        NoReply::Broken(fault) => Health::Broken(fault),
        #[cfg(feature = "cluster")]
        NoReply::Node(_) => Health::Doubtful,
    }
}
