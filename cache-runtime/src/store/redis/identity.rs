//! Finds out who a server is, so that a restart or a failover does not go unnoticed.

use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, ConnectionInfo, InfoDict, ProtocolVersion, Value};
use tokio::time::{sleep, timeout};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Shared;
use super::connection::{CommandResult, Connection, decode, handshake, untimed};
use crate::base::random::random;
use crate::base::store_error::StoreErrorKind;
use crate::base::time::millis;
use crate::format::generations::ServerId;
use crate::store::{Server, StoreError};

/// In a script, since a proxy would close the connection on a plain `INFO`.
const INFO: &str = "local info = redis.pcall('INFO') return type(info) == 'string' and info";
/// How often a new connection shows whether the address still leads to the same server.
const ADDRESS_CHECK_INTERVAL: Duration = Duration::from_secs(15);

pub(super) async fn of_primaries(
    shared: &Shared,
    known: &[ServerId],
    seed: u64,
) -> Result<Vec<Option<Server>>, StoreError> {
    match &shared.connection()? {
        connection @ Connection::Server { .. } => {
            let ask = |command| connection.send_one(command, &shared.progress);
            Ok(vec![Some(identify(ask, &shared.record_key(), known, seed).await?)])
        }
        #[cfg(feature = "cluster")]
        Connection::Cluster(nodes) => nodes.identify(known, seed).await,
    }
}

/// Identifies the server that has `key`.
pub(super) async fn identify<F: Future<Output = CommandResult>>(
    ask: impl Fn(Cmd) -> F,
    key: &[u8],
    known: &[ServerId],
    seed: u64,
) -> Result<Server, StoreError> {
    let run = |command: &str, script: &str| ask(redis::cmd(command).arg((script, 1, key)).take());
    let info: Option<String> = decode(run("EVAL", INFO).await)?;
    if let Some(server) = info.and_then(|info| from_info(&InfoDict::new(&info))) {
        return Ok(server);
    }
    // Scripts are neither replicated nor saved, so a server that still has one has kept its data.
    let canary = |id: ServerId| format!("return '{:016x}'", id.0);
    let by_hash = |id: &ServerId| run("EVALSHA", redis::Script::new(&canary(*id)).get_hash());
    for (id, reply) in known.iter().zip(join_all(known.iter().map(by_hash)).await).rev() {
        if !matches!(&reply, Ok(Value::ServerError(refusal)) if refusal.code() == "NOSCRIPT") {
            return decode(reply).map(|()| Server {
                id: *id,
                was_promoted: None,
                has_record: true,
            });
        }
    }
    let id = ServerId(xxh3_64_with_seed(key, seed));
    decode::<()>(run("EVAL", &canary(id)).await)?;
    Ok(Server { id, was_promoted: None, has_record: true })
}

fn from_info(info: &InfoDict) -> Option<Server> {
    let run: String = info.get("run_id")?;
    // The history that it followed as a replica. It tells two promotions in one run apart.
    let followed: String = info.get("master_replid2").unwrap_or_default();
    // From Redis 7.0 a snapshot restores that field too. This one counts from the start of the run.
    let has_replicated = info.get::<u64>("total_net_repl_input_bytes") != Some(0);
    Some(Server {
        id: ServerId(xxh3_64([run.as_bytes(), followed.as_bytes()].concat().as_slice())),
        was_promoted: Some(has_replicated && followed.bytes().any(|digit| digit != b'0')),
        has_record: true,
    })
}

/// Ends when new connections to `server` reach another primary than `connection` does. The old one
/// may stay writable, so nothing on that connection would tell.
pub(super) async fn move_of(
    server: &ConnectionInfo,
    connection: Connection,
    shared: &Shared,
) -> StoreError {
    let has_moved = async || {
        let key = [shared.heartbeat_key(), format!(":{:016x}", random::<u64>()).into()].concat();
        let connector = &shared.config.connector;
        let mut new = handshake(connector, server, ProtocolVersion::RESP2, untimed()).await.ok()?;
        let set = redis::cmd("SET").arg((&key, "", "PX", millis(ADDRESS_CHECK_INTERVAL))).take();
        set.exec_async(&mut new).await.ok()?;
        Some(decode(connection.send_one(Cmd::del(&key), &shared.progress).await) == Ok(0))
    };
    loop {
        sleep(ADDRESS_CHECK_INTERVAL).await;
        if timeout(shared.config.connect_timeout(), has_moved()).await == Ok(Some(true)) {
            return StoreError::new(
                StoreErrorKind::Unreachable,
                "its address leads to another server",
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(run: &str, followed: &str, received: &str) -> Server {
        let info = format!("run_id:{run}\r\nmaster_replid2:{followed}\r\n{received}");
        from_info(&InfoDict::new(&info)).unwrap()
    }

    #[test]
    fn a_restart_is_told_from_a_promotion() {
        let started = server("a1", "0000", "total_net_repl_input_bytes:0");
        let restored = server("b2", "7f3e", "total_net_repl_input_bytes:0");
        let promoted = server("a1", "7f3e", "total_net_repl_input_bytes:512");
        let promoted_on_6_2 = server("a1", "9c01", "");
        let all = [started, restored, promoted, promoted_on_6_2];
        assert_eq!(all.map(|it| it.was_promoted), [false, false, true, true].map(Some));
        assert!(all.iter().all(|a| all.iter().filter(|b| a.id == b.id).count() == 1));
    }
}
