//! How a call reaches its database.

/// What a function's handles turn out to be. Of several, the greatest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// A pool, or no handle at all: each statement commits by itself.
    #[default]
    Pool,
    /// One connection, which may be inside a transaction, and which a pool may be short of.
    Connection,
    /// An open transaction.
    Transaction,
}
