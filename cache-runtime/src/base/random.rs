//! The one source of tokens, jitter and hash seeds. A unit test can make it repeat itself.

#[cfg(test)]
pub(crate) use {
    foldhash::fast::FixedState as RandomState,
    seeded::{random, random_range, seed},
};
#[cfg(not(test))]
pub(crate) use {
    foldhash::fast::RandomState,
    rand::{random, random_range},
};

#[cfg(test)]
mod seeded {
    use std::cell::RefCell;

    use rand::distr::uniform::{SampleRange, SampleUniform};
    use rand::distr::{Distribution, StandardUniform};
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    thread_local! {
        /// A named algorithm, so that a seed means the same on every platform.
        static SOURCE: RefCell<Xoshiro256PlusPlus> =
            RefCell::new(Xoshiro256PlusPlus::seed_from_u64(rand::random()));
    }

    /// Decides everything that this thread draws from now on.
    pub(crate) fn seed(seed: u64) {
        SOURCE.set(Xoshiro256PlusPlus::seed_from_u64(seed));
    }

    pub(crate) fn random<T>() -> T
    where
        StandardUniform: Distribution<T>,
    {
        SOURCE.with_borrow_mut(RngExt::random)
    }

    pub(crate) fn random_range<T: SampleUniform>(range: impl SampleRange<T>) -> T {
        SOURCE.with_borrow_mut(|source| source.random_range(range))
    }
}
