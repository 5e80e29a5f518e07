//! Bounds how deeply a value nests, and finds the stack for one that nests deeply.

use std::thread;

use super::refusal::{Cause, Refusal};

/// How many structs, collections and variants with data a value may nest.
pub(super) const MAX_DEPTH: u16 = 256;

/// How many fit the 2 MiB stack of a tokio worker, in a debug build.
const INLINE_DEPTH: u16 = 64;

/// Only the pages that are touched take memory.
const LARGE_STACK: usize = 32 << 20;

/// How much further a walk may descend.
#[derive(Clone, Copy)]
pub(super) struct Depth {
    levels_left: u16,
    /// How many `Some`s lie directly around the current value.
    pub(super) somes: u8,
}

impl Depth {
    pub(super) fn levels_left(self) -> usize {
        self.levels_left.into()
    }

    #[inline]
    pub(super) fn in_collection(self) -> Result<Self, Refusal> {
        let levels_left = self.levels_left.checked_sub(1).ok_or(Cause::TooDeep)?;
        Ok(Self { levels_left, somes: 0 })
    }

    /// One `Some` is free. Further ones count, since a type can recurse through options alone.
    #[inline]
    pub(super) fn in_some(self) -> Result<Self, Refusal> {
        let inner = if self.somes == 0 { self } else { self.in_collection()? };
        Ok(Self { somes: self.somes.checked_add(1).ok_or(Cause::TooDeep)?, ..inner })
    }
}

/// Runs a recursive walk. The rare value that is too deep for the caller's stack is walked again,
/// on a thread with a large one.
pub(super) fn bounded<T: Send>(
    mut walk: impl FnMut(Depth) -> Result<T, Refusal> + Send,
) -> Result<T, Refusal> {
    let mut outcome = None;
    repeat_if_too_deep(&mut |depth| {
        let outcome = outcome.insert(walk(depth));
        outcome.as_ref().is_err_and(|refusal| refusal.cause() == Cause::TooDeep)
    });
    outcome.expect("the walk runs at least once")
}

/// Not generic, so that each walk is compiled once.
#[inline(never)]
fn repeat_if_too_deep(is_too_deep: &mut (dyn FnMut(Depth) -> bool + Send)) {
    if is_too_deep(Depth { levels_left: INLINE_DEPTH, somes: 0 }) {
        on_large_stack(&mut || _ = is_too_deep(Depth { levels_left: MAX_DEPTH, somes: 0 }));
    }
}

/// Does nothing if the system has no thread to spare.
#[cold]
fn on_large_stack(run: &mut (dyn FnMut() + Send)) {
    thread::scope(|scope| {
        _ = thread::Builder::new().stack_size(LARGE_STACK).spawn_scoped(scope, run);
    });
}
