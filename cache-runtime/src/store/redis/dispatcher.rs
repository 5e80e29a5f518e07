//! Runs round trips on one connection, answers their callers, and says how the connection fared.

use futures_util::{StreamExt, stream};
use redis::{Cmd, Value};
use tokio::sync::{Semaphore, oneshot};

use super::clock::Clock;
use super::command::{self, Command, Decoded};
use super::connection::{CommandResult, Connection, NoReply, decode};
use super::probe::{Features, probe};
use super::queue::{Request, is_wanted};
use super::{Shared, error};
use crate::base::store_error::StoreErrorKind;
use crate::base::time::Instant;
use crate::format::raw_key::RawKey;
use crate::store::{Answer, Outcome, Reply, Step, StoreError};

/// The bytes of whole entries that may be on their way from Redis. It copies a reply before it
/// serves anyone else, and every other reply on this connection comes after it.
const REPLY_BUDGET: u32 = 4 << 20;
/// What an entry of unknown size counts as. So at most eight of them are on their way.
const UNKNOWN_SIZE: u32 = REPLY_BUDGET / 8;
/// The large entries that one request asks for at a time, so that others get their turn.
const LARGE_READS_AT_ONCE: usize = 16;

/// What a round trip showed of the connection.
pub(super) enum Health {
    Good,
    /// A command failed, for which the server or only a key may be to blame.
    Suspect(StoreErrorKind),
    Silent {
        sent: Instant,
    },
    Broken(StoreError),
}

pub(super) struct Dispatcher<'a> {
    pub(super) connection: Connection,
    features: Features,
    reply_budget: Semaphore,
    shared: &'a Shared,
}

/// How a round trip went.
struct Trip {
    /// One per step of the requests.
    results: Vec<Decoded>,
    health: Health,
    was_resent: bool,
}

/// A reply that still lacks its large entries.
pub(super) struct PartialReply {
    reply: Reply,
    caller: oneshot::Sender<Reply>,
    missing: Vec<LargeEntry>,
}

struct LargeEntry {
    /// Of its answer, in the reply.
    index: usize,
    key: RawKey,
    most_bytes: u32,
}

impl<'a> Dispatcher<'a> {
    /// Proves a new connection: the server can do every step, takes writes and answers in time.
    pub(super) async fn new(
        connection: Connection,
        shared: &'a Shared,
    ) -> Result<Self, StoreError> {
        let features = probe(&connection, shared).await?;
        let sent = Instant::now();
        let time = Clock::command(&connection.probe_key(shared));
        shared.clock.sample(sent, decode(connection.send_one(time, &shared.progress).await)?);

        let reply_budget = Semaphore::new(REPLY_BUDGET as usize);
        let dispatcher = Self { connection, features, reply_budget, shared };
        match dispatcher.heartbeat().await {
            Health::Good => Ok(dispatcher),
            Health::Broken(error) => Err(error),
            Health::Suspect(_) | Health::Silent { .. } => Err(StoreError::timed_out()),
        }
    }

    /// Whether commands run in the order in which they are written. A proxy may have several servers.
    pub(super) fn is_one_server(&self) -> bool {
        self.features.many_keys
    }

    /// Answers the requests, except those that must wait for [`Self::complete`].
    pub(super) async fn run(&self, mut requests: Vec<Request>) -> (Health, Vec<PartialReply>) {
        let mut watches = Vec::new();
        for step in requests.iter_mut().flat_map(|request| &mut request.steps) {
            watches.push(command::is_tracked(step).then(|| self.shared.listener.watch(&step.key)));
            step.track &= self.connection.tracks();
        }
        let sent = Instant::now();
        let Trip { results, health, was_resent } = self.run_steps(&requests, sent).await;

        let (mut results, mut partial) = (results.into_iter().zip(watches), Vec::new());
        for Request { steps, caller, .. } in requests {
            let mut missing = Vec::new();
            let answers = steps.into_iter().enumerate().zip(&mut results);
            let answers =
                answers.map(|((index, Step { key, .. }), (result, watch))| match result {
                    Decoded::Done(outcome) => Answer { outcome, watch },
                    Decoded::Large(most_bytes) => {
                        missing.push(LargeEntry { index, key, most_bytes });
                        Answer { outcome: Outcome::Absent, watch }
                    }
                });
            let mut reply = Reply::new(answers.collect(), sent);
            (reply.has_pushes, reply.was_resent) = (self.connection.tracks(), was_resent);
            if missing.is_empty() {
                _ = caller.send(reply);
            } else {
                partial.push(PartialReply { reply, caller, missing });
            }
        }
        (health, partial)
    }

    /// Reads the large entries, and answers the caller. Their keys are tracked since the lookup, so
    /// an entry that has changed meanwhile has fired its watch.
    pub(super) async fn complete(&self, PartialReply { mut reply, caller, missing }: PartialReply) {
        let since = Instant::now();
        let mut reads = stream::iter(missing)
            .map(async |entry| (entry.index, self.read_large(&entry, since).await))
            .buffer_unordered(LARGE_READS_AT_ONCE);
        while !caller.is_closed()
            && let Some((index, outcome)) = reads.next().await
        {
            reply.answers[index].outcome = outcome.unwrap_or_else(Outcome::Failed);
        }
        _ = caller.send(reply);
    }

    pub(super) async fn heartbeat(&self) -> Health {
        let (key, sent) = (self.shared.heartbeat_key(), Instant::now());
        match self.connection.heartbeat(&key, &self.shared.progress).await {
            Ok(Value::ServerError(refusal)) => Health::Broken(error::from_server(&refusal)),
            Ok(_) => Health::Good,
            Err(NoReply::Broken(error)) => Health::Broken(error),
            Err(_) => Health::Silent { sent },
        }
    }

    /// Fails if the server has lost a command since the connection was proved.
    pub(super) async fn probe_again(&self) -> Result<(), StoreError> {
        match probe(&self.connection, self.shared).await {
            Err(error) if is_about_commands(error.kind()) => Err(error),
            _ => Ok(()),
        }
    }

    async fn run_steps(&self, requests: &[Request], sent: Instant) -> Trip {
        let since = requests.iter().map(|request| request.queued).min().unwrap_or(sent);
        let (steps, callers): (Vec<_>, Vec<_>) = requests
            .iter()
            .flat_map(|request| request.steps.iter().map(|step| (step, &request.caller)))
            .unzip();
        let mut commands = command::plan(&steps, self.features.many_keys);
        let _budget = self.simplify_claims(&mut commands, &steps);

        let mut results = vec![Decoded::Done(Outcome::Absent); steps.len()];
        let (mut health, mut was_resent) = (Health::Good, false);
        while !commands.is_empty() {
            let replies = self.send(&commands, &steps, since).await;
            let mut retries = Vec::new();
            for (command, reply) in commands.iter().zip(replies) {
                if let Ok(Value::ServerError(refusal)) = &reply
                    && let Some(fallback) = command.fallback(refusal)
                {
                    retries.extend(fallback);
                    continue;
                }
                let decoded = self.decode(command, &steps, reply, sent).unwrap_or_else(|failure| {
                    health = failure.1;
                    vec![Decoded::Done(Outcome::Failed(failure.0)); command.indexes.len()]
                });
                for (index, result) in command.indexes.iter().zip(decoded) {
                    results[*index] = result;
                }
            }
            retries.retain_mut(|command| {
                command.indexes.retain(|index| is_wanted(steps[*index], callers[*index]));
                !command.indexes.is_empty()
            });
            was_resent |= !retries.is_empty();
            commands = retries;
        }
        let is_full = |result: &Decoded| matches!(result, Decoded::Done(Outcome::Full));
        if results.iter().any(is_full) && self.shared.full_log.admits() {
            tracing::warn!("Redis is full: misses are not stored, while hits and evictions go on");
        }
        Trip { results, health, was_resent }
    }

    /// Sends claims that travel alone as plain commands, as far as the budget for replies goes.
    /// Returns what they take of it.
    fn simplify_claims(&self, commands: &mut [Command], steps: &[&Step]) -> impl Sized + use<'_> {
        let mut permits = Vec::new();
        for command in commands.iter_mut().filter(|_| self.features.set_nx_get) {
            if let Some(plain) = command.as_plain_claim(steps)
                && let Ok(permit) = self.reply_budget.try_acquire_many(UNKNOWN_SIZE)
            {
                *command = plain;
                permits.push(permit);
            }
        }
        permits
    }

    /// One result per command.
    async fn send(
        &self,
        commands: &[Command],
        steps: &[&Step],
        since: Instant,
    ) -> Vec<CommandResult> {
        let Shared { config, clock, progress, .. } = self.shared;
        let mut wire = Vec::with_capacity(3 * commands.len());
        for command in commands {
            command.encode(steps, &config.prefix, &mut wire);
        }
        if clock.wants_sample() {
            wire.push(Clock::command(&self.shared.heartbeat_key()));
        }
        let sent = Instant::now();
        let mut results = self.connection.send(wire, progress, since).await.into_iter();

        let own_result = |command: &Command| {
            // A read that Redis would not track must not become a local copy.
            let own = results.by_ref().take(command.preamble_len() + 1);
            own.reduce(
                |first, next| if matches!(first, Ok(Value::ServerError(_))) { first } else { next },
            )
        };
        let own_results = commands.iter().filter_map(own_result).collect();
        // A lost sample only leaves the estimate as it was.
        if let Some(Ok(time)) = results.next().map(decode) {
            clock.sample(sent, time);
        }
        own_results
    }

    fn decode(
        &self,
        command: &Command,
        steps: &[&Step],
        reply: CommandResult,
        sent: Instant,
    ) -> Result<Vec<Decoded>, (StoreError, Health)> {
        let error = match reply.map(|reply| command.decode(steps, reply)) {
            Ok(Ok(decoded)) => return Ok(decoded),
            Err(NoReply::TimedOut) => {
                return Err((StoreError::timed_out(), Health::Silent { sent }));
            }
            Err(NoReply::Broken(error)) => return Err((error.clone(), Health::Broken(error))),
            #[cfg(feature = "cluster")]
            Err(NoReply::Node(error)) => error,
            Ok(Err(error)) => error,
        };
        if self.shared.refusal_log.admits() {
            tracing::warn!(cause = %error, "Redis refused a command; the call runs uncached");
        }
        let health = Health::Suspect(error.kind());
        Err((error, health))
    }

    async fn read_large(&self, entry: &LargeEntry, since: Instant) -> Result<Outcome, StoreError> {
        let Shared { config, progress, .. } = self.shared;
        let budget = self.reply_budget.acquire_many(entry.most_bytes.min(REPLY_BUDGET));
        let _permit = progress.bound(since, budget).await.ok_or_else(StoreError::timed_out)?;
        if progress.deadline(since) <= Instant::now() {
            return Err(StoreError::timed_out());
        }
        // Unlike GET, this answers nil for a key of another type.
        let command = Cmd::new().arg("MGET").arg([&config.prefix[..], &entry.key].concat()).take();
        let result = self.connection.send(vec![command], progress, since).await.pop();
        let mut entries: Vec<Value> = decode(result.ok_or_else(error::unexpected_reply)?)?;
        match entries.pop() {
            Some(Value::BulkString(entry)) => Ok(Outcome::Found(entry)),
            _ => Ok(Outcome::Absent),
        }
    }
}

/// Whether an error may mean that the server, or this user, lacks a command.
pub(super) fn is_about_commands(kind: StoreErrorKind) -> bool {
    matches!(kind, StoreErrorKind::PermissionDenied | StoreErrorKind::Unsupported)
}
