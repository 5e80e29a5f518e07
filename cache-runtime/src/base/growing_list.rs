//! A short list for a `static`. It only grows, and is read without a lock.

use std::sync::OnceLock;

pub(crate) struct GrowingList<T>(OnceLock<Node<T>>);

struct Node<T> {
    item: T,
    next: OnceLock<Box<Node<T>>>,
}

impl<T> GrowingList<T> {
    pub(crate) const fn new() -> Self {
        Self(OnceLock::new())
    }

    /// The item that `fits`. If there is none, `make` must give one.
    #[inline]
    pub(crate) fn find_or_push(&self, fits: impl Fn(&T) -> bool, make: impl Fn() -> T) -> &T {
        match self.0.get() {
            Some(first) if fits(&first.item) => &first.item,
            _ => self.search(&fits, &make),
        }
    }

    #[inline(never)]
    fn search(&self, fits: &dyn Fn(&T) -> bool, make: &dyn Fn() -> T) -> &T {
        let new = || Node { item: make(), next: OnceLock::new() };
        let mut node = self.0.get_or_init(new);
        while !fits(&node.item) {
            node = node.next.get_or_init(|| Box::new(new()));
        }
        &node.item
    }
}
