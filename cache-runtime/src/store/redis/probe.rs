//! Proves that a server can do every step, and finds out which shortcuts it allows.
//!
//! A server that took reads and stores but refused evictions would serve stale values for good.

use redis::{Cmd, Value};

use super::connection::{Connection, decode, track_next};
use super::script::{EvalMode, PROBE};
use super::{Shared, error};
use crate::base::store_error::StoreErrorKind;
use crate::base::time::Instant;
use crate::store::StoreError;

/// What only some servers can do.
#[derive(Clone, Copy)]
pub(super) struct Features {
    /// A command may name keys from several hash slots.
    pub(super) many_keys: bool,
    /// `SET` takes `NX` and `GET` together, as it does from Redis 7.0.
    pub(super) set_nx_get: bool,
}

pub(super) async fn probe(
    connection: &Connection,
    shared: &Shared,
) -> Result<Features, StoreError> {
    let key = connection.probe_key(shared);
    let script = |mode| {
        let mut command = Cmd::new();
        PROBE.start(&mut command, mode, 1);
        command.arg(&key).take()
    };
    let mut set_nx_get = false;
    // One after the other, since the first teaches the server the script.
    for (name, mode) in [("EVAL", EvalMode::BySource), ("EVALSHA", EvalMode::ByHash)] {
        let reply = connection.send_one(script(mode), &shared.progress).await;
        let reply = reply.map_err(|no_reply| no_reply.error())?;
        match decode(Ok(reply)).map_err(|cause| lacks(name, &cause))? {
            Value::Int(supported) => set_nx_get = supported == 1,
            refusal => {
                let (name, cause): (String, String) = decode(Ok(refusal))?;
                return Err(lacks(&name, &error::from_text(&cause)));
            }
        }
    }
    // A server that does not track may be a proxy that sends a script to the node of its first key.
    let many_keys = connection.is_tracking_server() && takes_many_keys(connection, shared).await?;
    Ok(Features { many_keys, set_nx_get })
}

async fn takes_many_keys(connection: &Connection, shared: &Shared) -> Result<bool, StoreError> {
    // These are in two slots, unless the prefix puts every key in one.
    let keys = [b"1", b"2"].map(|suffix| [&shared.heartbeat_key()[..], suffix].concat());
    let script = redis::cmd("EVAL").arg("return 0").arg(keys.len()).arg(&keys).take();
    let commands = vec![track_next(), Cmd::exists(&keys), script];
    let mut results = connection.send(commands, &shared.progress, Instant::now()).await.into_iter();
    if let Some(tracking) = results.next() {
        decode::<()>(tracking)?;
    }
    Ok(results.all(|result| decode::<()>(result).is_ok()))
}

fn lacks(command: &str, cause: &StoreError) -> StoreError {
    match cause.kind() {
        StoreErrorKind::Unsupported => {
            error::about(format!("the cache needs {command}, and Redis 6.2 or later"), cause)
        }
        StoreErrorKind::PermissionDenied => {
            error::about(format!("the cache's user needs {command} on keys with the prefix"), cause)
        }
        _ => cause.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::script::{BLOOM, LOOKUP, MARK, RECORD, SWAP, VERSION};
    use super::*;

    /// A rebuild reports its own failure, and one that fails hides no row. The subscriber tries
    /// `PUBLISH`, without which there are only no copies.
    const OPTIONAL: [&str; 3] = ["APPEND", "BITOP", "PUBLISH"];

    fn commands(source: &str) -> impl Iterator<Item = &str> {
        let calls = ["call('", "try('"].into_iter().flat_map(|call| source.split(call).skip(1));
        calls.filter_map(|rest| rest.split('\'').next())
    }

    #[test]
    fn every_command_that_a_script_runs_is_probed() {
        for script in [&LOOKUP, &SWAP, &MARK, &VERSION, &BLOOM, &RECORD] {
            assert!(commands(script.source).count() > 3);
            for command in commands(script.source) {
                let is_probed = PROBE.source.contains(&format!("{{ '{command}'"));
                assert!(is_probed || OPTIONAL.contains(&command), "{command}");
            }
        }
    }
}
