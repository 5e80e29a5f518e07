//! The twin of `store/redis/scripts/record.lua`.

use crate::base::time::StoreTime;
use crate::format::record::{Position, Record};
use crate::store::RecordUpdate;

/// Returns the record as the update leaves it.
pub(super) fn update(found: Option<Record>, update: &RecordUpdate, now: StoreTime) -> Record {
    let new = |generations: &[u8]| Record {
        position: Position { record: update.new_id, number: 0 },
        born: now,
        generations: generations.to_vec(),
        leases: Vec::new(),
    };
    let mut record = found.unwrap_or_else(|| new(&update.new_generations));
    match update.swap.as_ref().filter(|swap| swap.expected == record.generations) {
        Some(swap) if swap.is_rebirth => record = new(&swap.new),
        Some(swap) => record.generations.clone_from(&swap.new),
        None => {}
    }
    if let Some((id, life)) = update.lease {
        match record.leases.iter_mut().find(|(listed, _)| *listed == id) {
            Some((_, end)) if life.is_zero() => *end = StoreTime::default(),
            Some((_, end)) => *end = now.after(life).max(*end),
            None if life.is_zero() => {}
            None => {
                record.leases.retain(|(_, end)| now < *end);
                record.leases.insert(0, (id, now.after(life)));
            }
        }
    }
    record.position.number += u64::from(update.notice.is_some());
    record
}
