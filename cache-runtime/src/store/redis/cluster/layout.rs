//! Which primary serves which slots.

use std::collections::{BTreeMap, BTreeSet};

use redis::cluster_routing::Slot;
use redis::{FromRedisValue, Value};

/// A host, if the cluster announces one, and a port.
pub(super) type Address = (Option<String>, u16);

/// By the first and the last slot of each range.
#[derive(Default, PartialEq)]
pub(in crate::store::redis) struct Layout(BTreeMap<(u16, u16), Address>);

impl Layout {
    /// Reads the reply to `CLUSTER SLOTS`.
    pub(super) fn parse(ranges: &[Vec<Value>]) -> Option<Self> {
        let entry = |range: &Vec<Value>| Some((pair(range)?, pair(range.get(2)?.as_sequence()?)?));
        ranges.iter().map(entry).collect::<Option<_>>().map(Self)
    }

    pub(super) fn primaries(&self) -> BTreeSet<&Address> {
        self.0.values().collect()
    }

    /// Each slot, with the place of its primary among [`Self::primaries`].
    pub(super) fn owners(&self) -> impl Iterator<Item = (Slot, usize)> {
        let primaries = self.primaries();
        self.0.iter().flat_map(move |((first, last), address)| {
            let place = primaries.range::<&Address, _>(..address).count();
            (*first..=*last).filter_map(move |slot| Some((Slot::new(slot)?, place)))
        })
    }
}

fn pair<A: FromRedisValue, B: FromRedisValue>(fields: &[Value]) -> Option<(A, B)> {
    let first = redis::from_redis_value_ref(fields.first()?).ok()?;
    Some((first, redis::from_redis_value_ref(fields.get(1)?).ok()?))
}
