//! Whether a stored value is a hit, judged from its own bytes and without taking a lock.

use crate::format::entry::Stored;
use crate::format::raw_key::RawKey;
use crate::protocol::engine::Engine;
use crate::protocol::tags::{Tags, Unversioned};
use crate::store::StoreError;

/// What a value means to a caller whose build could have stored it. The first that fits counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Reads of it skip the cache.
    SwitchedOff,
    /// Its generation has passed.
    Cleared,
    /// A tag or a dependency is not [`LinkState::Current`].
    Outdated,
    /// It is past its `ttl`.
    Expired,
    /// It is a hit.
    Fresh,
}

/// What has become of a tag or a dependency since a value was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkState {
    /// It has the same version.
    Current,
    /// It has another version, or none.
    Evicted,
    /// A write has marked it.
    BeingWritten,
}

/// Also returns the key of each version, and its state. A value in format 1 names none.
pub(super) async fn standing(
    engine: &Engine,
    key: &RawKey,
    stored: &Stored<'_>,
) -> Result<(Standing, Vec<(RawKey, LinkState)>), StoreError> {
    let versions = stored.tags.named().map(|(name, _)| name.raw_key());
    let names: Vec<_> = std::iter::once(key.clone()).chain(versions).collect();
    let mut tags = Tags::new(names[1..].iter());
    let (reply, generations) = engine.fleet.read(tags.reads(false).collect()).await;
    let (None, Some(generations)) = (reply.error(), generations) else {
        return Err(reply.error().unwrap_or_else(StoreError::timed_out));
    };
    let now = engine.store.now();
    tags.read(reply.answers.into_iter(), now);
    let state = |name, id| match tags.version(name) {
        Ok(version) if version.id() == id => LinkState::Current,
        Err(Unversioned::Marked { .. }) => LinkState::BeingWritten,
        _ => LinkState::Evicted,
    };
    let links = names[1..].iter().zip(stored.tags.named());
    let links: Vec<_> = links.map(|(name, (_, id))| (name.clone(), state(name, id))).collect();

    let standing = if generations.is_off(names.iter(), now) {
        Standing::SwitchedOff
    } else if !generations.admit(stored.header.generation, names.iter()) {
        Standing::Cleared
    } else if links.iter().any(|(_, state)| *state != LinkState::Current) {
        Standing::Outdated
    } else if stored.fresh_until <= now {
        Standing::Expired
    } else {
        Standing::Fresh
    };
    Ok((standing, links))
}
