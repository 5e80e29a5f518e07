//! Lets a miss return before its store is answered.

use tokio::sync::OwnedRwLockReadGuard;

use super::store::{Parcel, Shipment};
use super::{Read, Slot};
use crate::flight::Ending;
use crate::store::{Express, Op, Steps};

pub(super) struct Permit {
    express: Express,
    unanswered: OwnedRwLockReadGuard<()>,
}

impl Read {
    /// `None` if anyone depends on the reply: a caller that has come to store, one whose next call
    /// could meet the old value, followers, or a Bloom filter's audit.
    pub(super) fn permit_to_leave(&self, shipment: &Shipment, ops: &[Op]) -> Option<Permit> {
        let fills_gap_alone = |slot: &Slot| {
            slot.lock.is_some_and(|lock| !lock.is_within_value())
                && slot
                    .seat
                    .as_ref()
                    .is_none_or(|seat| self.engine.flights.is_alone(&slot.key, seat))
        };
        let may_leave = !self.reader.is_forced
            && !ops.is_empty()
            && shipment.parcels.iter().all(|parcel| fills_gap_alone(&self.slots[parcel.place]))
            && self.slots.iter().all(|slot| slot.member.is_none());
        let express = may_leave.then(|| self.engine.store.express(ops))??;
        let unanswered = self.engine.unanswered_stores.clone().try_read_owned().ok()?;
        Some(Permit { express, unanswered })
    }

    /// Only the local copies wait for the reply, as the caller's runtime may never run again.
    pub(super) fn dispatch(&mut self, mut shipment: Shipment, ops: Steps, permit: Permit) {
        let mut rest = self.offshoot();
        for Parcel { place, value, .. } in &mut shipment.parcels {
            let mut slot = self.slots[*place].hand_over(value.clone());
            slot.stop_renewing(&self.engine);
            slot.leave(&self.engine, Ending::Left);
            *place = rest.slots.len();
            rest.slots.push(slot);
        }
        let Permit { express, unanswered } = permit;
        express.send(ops, move |reply| {
            rest.confirm(shipment, reply);
            drop(unanswered);
        });
    }
}
