//! The options that suit any value, and how they become the call that the attributes make.

use std::fmt::Debug;
use std::time::Duration;

use super::{Entry, Options, Rules};
use crate::call::{Access, Cached, Medium, ResultTags, Shareable, Storing, Ttl, estimate};
use crate::expansion::fingerprint_at;
use crate::format::codec::{Value, same_by_debug};
use crate::format::key::Key;

impl<K, R> Entry<'_, K, R> {
    /// Attaches a tag, by which a group of entries is evicted at once.
    #[inline]
    pub fn tag(mut self, tag: impl Into<Key>) -> Self {
        self.options.tags.push(tag.into());
        self
    }

    /// Adds a random time, up to this, to the `ttl`. Without it, up to a tenth is subtracted.
    #[inline]
    pub fn jitter(mut self, jitter: Duration) -> Self {
        self.options.lifetime.jitter = Some(jitter);
        self
    }

    /// The life of `None` or an empty collection. By default it is the `ttl`, and at most a minute.
    #[inline]
    pub fn empty_ttl(mut self, empty_ttl: Duration) -> Self {
        self.options.lifetime.empty_ttl = Some(empty_ttl);
        self
    }

    /// While one caller reloads an expired value, the others get it as it is. That caller waits for
    /// its load, unless it ends in `or_load_detached`.
    #[inline]
    pub fn logical(mut self) -> Self {
        self.options.lifetime.is_logical = true;
        self
    }

    /// How long past its `ttl` a value is kept, for [`logical`](Self::logical) and
    /// [`or_load_or_stale`](Entry::or_load_or_stale). By default it is ten times the `ttl`, and
    /// `Duration::MAX` is forever.
    #[inline]
    pub fn stale(mut self, stale: Duration) -> Self {
        self.options.lifetime.stale = Some(stale);
        self
    }

    /// How long to wait for another caller's load. By default it is 10 s.
    #[inline]
    pub fn wait(mut self, wait: Duration) -> Self {
        self.options.wait = Some(wait);
        self
    }

    /// Entries of another version are misses. By default it is 0.
    #[inline]
    pub fn version(mut self, version: u64) -> Self {
        self.options.version = version;
        self
    }

    /// Whether to keep a copy in the process, which is the default.
    #[inline]
    pub fn local(mut self, keeps_copies: bool) -> Self {
        self.options.keeps_copies = keeps_copies;
        self
    }

    /// Says that the closure uses one database connection, and not a pool. The call then skips the
    /// cache where that connection may show uncommitted rows, and does not wait long for a load that
    /// may need its connection.
    #[inline]
    pub fn on_connection(mut self) -> Self {
        self.options.access = Access::Connection;
        self
    }
}

impl<'a> Options<'a> {
    /// The call for a value that goes to Redis.
    #[inline]
    pub(super) fn encoded<V: Value + Debug>(&self, key: &Key, rules: &Rules<V>) -> Cached<'a, V> {
        let medium = Medium::encoded(rules.same.unwrap_or(same_by_debug));
        self.call(key, rules, medium)
    }

    /// The call for a value that stays in the process.
    #[inline]
    pub(super) fn unencoded<V: Shareable + Debug>(
        &self,
        key: &Key,
        rules: &Rules<V>,
    ) -> Cached<'a, V> {
        let medium = Medium::unencoded(estimate::by_debug, estimate::is_empty_by_debug);
        self.call(key, rules, medium)
    }

    #[inline]
    fn call<V: Shareable>(&self, key: &Key, rules: &Rules<V>, medium: Medium<V>) -> Cached<'a, V> {
        let site = key.site();
        let fingerprint = fingerprint_at(site, medium, self.version, rules.tags.is_some());
        let ttl = rules.ttl.map_or(Ttl::Fixed(self.ttl), Ttl::FromValue);
        let mut storing = Storing::new(site.template(), fingerprint, medium, ttl);
        (storing.lifetime, storing.store_if) = (self.lifetime, rules.store_if);
        storing.result_tags = rules.tags.map(ResultTags::Listed);
        let storing = rules.size.map_or(storing, |size| storing.size(size));
        let mut call = Cached::new(storing).cache(self.cache).through(self.access);
        (call.keeps_copies, call.bloom) = (self.keeps_copies, self.bloom);
        call.wait = self.wait.unwrap_or(call.wait);
        call
    }
}
