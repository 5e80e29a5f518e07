//! The attributes of `cache-runtime`. Depend on that crate, which re-exports them.
