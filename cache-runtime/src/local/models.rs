//! The local tier's races, each under every schedule that loom can make.

use std::any::TypeId;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use loom::thread::{Builder, JoinHandle};
use tokio::sync::Notify;

use super::{AnyValue, Codec, Local, LocalCopy, Term, Usable, Wanted};
use crate::base::sync::model;
use crate::base::time::Instant;
use crate::stats::Templates;
use crate::store::{Listener, Watch};

const KEY: &[u8] = b"shop:7";
const TAG: &[u8] = b"%tag:city:Oslo";
const HOUR: Duration = Duration::from_hours(1);
const CODEC: &Codec = &Codec {
    type_id: TypeId::of::<u8>(),
    shape: || 0,
    decode: |_| None,
    empty: || None,
    footprint: |_| 1,
};

fn spawn(thread: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    Builder::new().stack_size(256 << 10).spawn(thread).unwrap()
}

fn new_local() -> Arc<Local> {
    Arc::new(Local::new(1 << 20))
}

fn copy(tag: Option<Arc<Watch>>) -> LocalCopy {
    LocalCopy {
        value: AnyValue { value: Arc::new(7_u8), is_empty: false, dependencies: None },
        fingerprint: 0,
        is_stale: false,
        expires: Some(Instant::now() + 2 * HOUR),
        checked_at: crate::base::sync::AtomicU64::new(LocalCopy::NEVER_CHECKED),
        private: None,
        tags: tag.into_iter().collect(),
        counters: Templates::default().counters("shop:<id>"),
        value_bytes: 1,
        codec: CODEC,
        was_hit: false.into(),
    }
}

fn is_served(local: &Local, began: Instant) -> bool {
    let wanted = Wanted { type_id: TypeId::of::<u8>(), fingerprint: 0, serves_stale: false, began };
    let serve =
        |copy: &LocalCopy| Some(matches!(copy.usable(local, wanted, [].into_iter()), Usable::Yes));
    local.read(KEY, serve) == Some(true)
}

/// A reader keeps the value that it has read, while a push says that the key has changed.
fn keep_against(push: fn(&Local)) {
    let local = new_local();
    let (watch, connection) = (local.watch(&KEY.into()), local.clone());
    let pushed = spawn(move || push(&connection));
    local.lease.extend_forever();
    local.keep(&watch, copy(None));
    pushed.join().unwrap();
    assert!(!is_served(&local, Instant::now()));
}

#[test]
fn no_copy_outlasts_the_push_for_its_key() {
    model(|| keep_against(|local| local.changed(KEY)));
}

#[test]
fn no_copy_outlasts_a_lost_connection() {
    model(|| keep_against(Local::all_changed));
}

/// The keeper applies a notice, and then the renewal that covers a call. That call never gets the
/// copy: before the renewal its lease has lapsed, and after it the copy is known to be old.
fn hit_against_notice_and_renewal(changed: &'static [u8]) {
    let (local, began) = (new_local(), Instant::now() + HOUR);
    let tag = local.watch(&TAG.into());
    local.keep(&local.watch(&KEY.into()), copy(Some(tag)));
    let connection = local.clone();
    let pushed = spawn(move || {
        connection.changed(changed);
        connection.lease.extend(Term::from_now(2 * HOUR));
    });
    assert!(!is_served(&local, began));
    pushed.join().unwrap();
}

#[test]
fn a_renewed_lease_covers_no_copy_whose_key_has_changed() {
    model(|| hit_against_notice_and_renewal(KEY));
}

#[test]
fn a_renewed_lease_covers_no_copy_whose_tag_has_changed() {
    model(|| hit_against_notice_and_renewal(TAG));
}

/// Shows that the models above could serve their copy.
#[test]
fn a_renewed_lease_covers_a_copy_that_is_current() {
    model(|| {
        let (local, began) = (new_local(), Instant::now() + HOUR);
        local.keep(&local.watch(&KEY.into()), copy(None));
        assert!(!is_served(&local, began));
        let keeper = local.clone();
        spawn(move || keeper.lease.extend(Term::from_now(2 * HOUR))).join().unwrap();
        assert!(is_served(&local, began));
    });
}

#[test]
fn a_waiter_is_woken_however_late_it_asks() {
    model(|| {
        let (local, waiter) = (new_local(), Arc::new(Notify::new()));
        let watch = local.watch(&KEY.into());
        let pushed = spawn(move || local.changed(KEY));
        watch.wake(&waiter);
        pushed.join().unwrap();
        assert!(waiter.notified().now_or_never().is_some());
    });
}

/// The write's own process drops the copy, and so does the connection's push. Whichever comes
/// second must not return before the watch has fired.
#[test]
fn a_watch_has_fired_when_either_of_two_pushes_returns() {
    model(|| {
        let local = new_local();
        let watch = local.watch(&TAG.into());
        let push = move || {
            local.watches.fire(TAG);
            assert!(watch.has_fired());
        };
        let other = spawn(push.clone());
        push();
        other.join().unwrap();
    });
}

/// A watch leaves the table when it is dropped, and must not take its successor along.
#[test]
fn a_new_watch_fires_although_an_old_one_is_being_dropped() {
    model(|| {
        let local = new_local();
        let (old, watches) = (local.watch(&KEY.into()), local.watches.clone());
        let dropped = spawn(move || {
            // Loom does not see `Arc`. It tries this thread first only if both use the table.
            watches.shrink();
            drop(old);
        });
        let new = local.watch(&KEY.into());
        dropped.join().unwrap();
        local.changed(KEY);
        assert!(new.has_fired());
    });
}
