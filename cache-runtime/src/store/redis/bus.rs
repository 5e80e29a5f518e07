//! The record and the acks of notices. They share the connection with the steps, but not their
//! queue, so a large batch delays no other process's writes.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use redis::{Cmd, Value};
use tokio::sync::mpsc::UnboundedReceiver;

use super::connection::decode;
use super::script::{EvalMode, RECORD};
use super::{Shared, error, identity};
use crate::base::time::{StoreTime, millis};
use crate::format::generations::ServerId;
use crate::format::notice::ProcessId;
use crate::format::record::Record;
use crate::store::{Bus, RecordReply, RecordUpdate, Server, Signal, StoreError, Trust};

pub(super) struct RedisBus {
    pub(super) shared: Arc<Shared>,
    pub(super) signals: Mutex<Option<UnboundedReceiver<Signal>>>,
}

impl Bus for RedisBus {
    fn process(&self) -> ProcessId {
        self.shared.channels.process
    }

    fn trust(&self) -> &Trust {
        &self.shared.trust
    }

    fn signals(&self) -> Option<UnboundedReceiver<Signal>> {
        self.signals.lock().take()
    }

    fn update_record(
        &self,
        update: RecordUpdate,
    ) -> BoxFuture<'_, Result<RecordReply, StoreError>> {
        async move {
            let (connection, progress) = (self.shared.connection()?, &self.shared.progress);
            let send = |mode| connection.send_one(self.command(&update, mode), progress);
            let mut reply = send(EvalMode::ByHash).await;
            if matches!(&reply, Ok(Value::ServerError(refusal)) if refusal.code() == "NOSCRIPT") {
                reply = send(EvalMode::BySource).await;
            }
            let (now, bytes, listeners): (_, Vec<u8>, _) =
                decode(reply).inspect_err(|_| self.shared.heartbeat_wanted.notify_one())?;
            let record = Record::parse(&bytes).ok_or_else(error::unexpected_reply)?;
            Ok(RecordReply { record, now: StoreTime(now), listeners })
        }
        .boxed()
    }

    fn send(&self, to: ProcessId, message: Vec<u8>) {
        if let Ok(connection) = self.shared.connection() {
            let shared = self.shared.clone();
            tokio::spawn(async move { shared.publish(&connection, to, &message).await });
        }
    }

    fn check_subscription(&self) {
        self.shared.channels.check_soon();
    }

    fn identify<'a>(
        &'a self,
        known: &'a [ServerId],
        seed: u64,
    ) -> BoxFuture<'a, Result<Vec<Option<Server>>, StoreError>> {
        identity::of_primaries(&self.shared, known, seed).boxed()
    }
}

impl RedisBus {
    fn command(&self, update: &RecordUpdate, mode: EvalMode) -> Cmd {
        let mut command = Cmd::new();
        RECORD.start(&mut command, mode, 1);
        command
            .arg(self.shared.record_key())
            .arg(&update.new_id.0[..])
            .arg(&update.new_generations);
        match &update.swap {
            Some(swap) => {
                let kind = if swap.is_rebirth { "rebirth" } else { "swap" };
                command.arg((kind, &swap.expected, &swap.new))
            }
            None => command.arg(("", "", "")),
        };
        match update.lease {
            Some((id, life)) => command.arg((&id.0.to_be_bytes()[..], millis(life))),
            None => command.arg(("", 0)),
        };
        let body = update.notice.as_deref();
        command.arg((body.is_some(), &self.shared.channels.notices, body.unwrap_or_default()));
        command
    }
}
