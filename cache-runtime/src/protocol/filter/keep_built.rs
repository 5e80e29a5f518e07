//! Rebuilds a filter when it is missing or in doubt, in one process and not too often.

use std::time::Duration;

use futures_util::Stream;

use super::{Filter, Id, rebuild};
use crate::base::time::Instant;
use crate::format::raw_key;
use crate::format::stamp::{Kind, Stamp};
use crate::protocol::engine::Engine;
use crate::protocol::eviction::LAST_REPEAT;
use crate::store::{Outcome, Step};

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The least time between two rebuilds, each of which reads a whole table.
const REBUILD_INTERVAL: Duration = Duration::from_mins(3);

/// Never returns.
pub(crate) async fn keep_built<S: Stream<Item: Id>>(
    engine: &Engine,
    filter: &Filter,
    mut open: impl FnMut() -> S,
) {
    engine.store.first_attempt().await;
    let live = raw_key::of_filter(filter.name);
    let (mut is_starting, mut in_doubt_since) = (true, None);
    loop {
        let is_due = match filter.test(engine, [&[][..]].into_iter()).await.pop() {
            None | Some(Outcome::Failed(_)) => false,
            // A cancelled insert repeats its doubt while its commit may still land, which would
            // turn a filter that was rebuilt sooner off again.
            Some(Outcome::Rejected) => {
                in_doubt_since.get_or_insert_with(Instant::now).elapsed() > LAST_REPEAT
                    || is_starting
            }
            Some(outcome) => {
                in_doubt_since = None;
                outcome == Outcome::Absent || is_starting
            }
        };
        if is_due {
            let turn = Step::claim(
                &raw_key::built_of(&live),
                Stamp::new(Kind::Lock).head(),
                REBUILD_INTERVAL,
            );
            let turn = engine.store.run_one(turn).await;
            is_starting &= turn.is_err();
            if turn == Ok(Outcome::Applied)
                && let Err(error) = rebuild(engine, filter, &mut open).await
            {
                tracing::error!(filter = filter.name, cause = %error, "a Bloom filter was not rebuilt");
            }
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
