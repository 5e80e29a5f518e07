//! The locks and atomics of the local tier. In unit tests, loom can schedule them.

#[cfg(test)]
mod modelled;

#[cfg(not(test))]
pub(crate) use {
    super::read_mostly::ReadMostly,
    dashmap::DashMap,
    parking_lot::Mutex,
    std::sync::atomic::{AtomicBool, AtomicU64},
};

#[cfg(test)]
pub(crate) use self::modelled::{AtomicBool, AtomicU64, DashMap, Mutex, ReadMostly, model};
