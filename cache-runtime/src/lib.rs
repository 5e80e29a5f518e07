//! One attribute that puts an async function behind Redis.
