//! Looks at an entry without taking part in the protocol.

use crate::codec::{self, Value};
use crate::engine::Engine;
use crate::entry::Entry;
use crate::store::{Action, Op, Outcome};
use crate::{Error, Key, name};

pub(crate) async fn peek<T: Value>(engine: &Engine, key: &Key) -> Result<Option<T>, Error> {
    let Some(key) = name::of_key(key) else {
        return Ok(None);
    };
    engine.settle_stores().await;
    let is_evicted = engine.backlog.owes_eviction(&key, &[]);
    let outcome = engine.store.run_one(Op::new(&key, Action::Get)).await;
    let Outcome::Found(bytes) = outcome.map_err(|fault| Error::unavailable(&fault))? else {
        return Ok(None);
    };
    Ok(match Entry::parse(&bytes) {
        Entry::Value(stored) if !is_evicted && engine.store.now() < stored.kept_until => {
            codec::decode(stored.payload)
        }
        _ => None,
    })
}
