//! Takes a call that no local copy has answered through its read, its body and its store.
//!
//! This is a state machine and not an `async fn`, for the sake of users' build times. A future that
//! held the body would be compiled again for every annotated function, and one that held it as a
//! `dyn Future` would not be `Send`. Here the body is lent for one poll at a time.

use std::borrow::Borrow;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, poll_fn};

use super::storing::{Storing, restore};
use super::{Cached, Shareable};
use crate::format::key::Key;
use crate::protocol::read::{BodyScope, Load, Prepare, Progress};

pub(super) enum Stage<V> {
    Reading(BoxFuture<'static, Progress>),
    /// Running the body, for no cache.
    Uncached,
    Loading(Box<(BodyScope, Box<Load>)>),
    Storing(BoxFuture<'static, ()>, Box<V>),
    Ended,
}

type Body<'a, V, E> = Pin<&'a mut dyn Future<Output = Result<V, E>>>;

impl<V> Stage<V> {
    pub(super) fn of_load(load: Option<Box<Load>>) -> Self {
        load.map_or(Self::Uncached, |mut load| Self::Loading(Box::new((load.enter(), load))))
    }
}

impl<V: Shareable> Cached<'_, V> {
    /// The error is never kept between polls, since it may not be `Send`.
    #[inline]
    pub(super) fn drive<E>(
        &self,
        mut stage: Stage<V>,
        mut body: Pin<&mut impl Future<Output = Result<V, E>>>,
    ) -> impl Future<Output = Result<V, E>> {
        poll_fn(move |context| self.poll(&mut stage, body.as_mut(), context))
    }

    #[inline(never)]
    fn poll<E>(
        &self,
        stage: &mut Stage<V>,
        mut body: Body<'_, V, E>,
        context: &mut Context<'_>,
    ) -> Poll<Result<V, E>> {
        loop {
            *stage = match mem::replace(stage, Stage::Ended) {
                Stage::Reading(mut read) => match read.poll_unpin(context).map(answer) {
                    Poll::Ready(Ok(value)) => return Poll::Ready(Ok(value)),
                    Poll::Ready(Err(load)) => Stage::of_load(load),
                    Poll::Pending => break *stage = Stage::Reading(read),
                },
                Stage::Uncached => match body.as_mut().poll(context) {
                    Poll::Ready(outcome) => {
                        return Poll::Ready(outcome.inspect(|value| self.report_tags(value)));
                    }
                    Poll::Pending => break *stage = Stage::Uncached,
                },
                Stage::Loading(loading) => {
                    let Poll::Ready(outcome) = loading.0.poll(body.as_mut(), context) else {
                        break *stage = Stage::Loading(loading);
                    };
                    let (scope, load) = *loading;
                    drop(scope);
                    match outcome {
                        Ok(value) => Stage::Storing(self.fill(load, &value), Box::new(value)),
                        Err(error) => return Poll::Ready(fail(load, error)),
                    }
                }
                Stage::Storing(mut store, value) => match store.poll_unpin(context) {
                    Poll::Ready(()) => return Poll::Ready(Ok(*value)),
                    Poll::Pending => break *stage = Stage::Storing(store, value),
                },
                Stage::Ended => panic!("a cached call was polled after it had ended"),
            };
        }
        Poll::Pending
    }

    pub(super) fn fill(&self, load: Box<Load>, value: &V) -> BoxFuture<'static, ()> {
        self.report_tags(value);
        load.fill(&mut preparing(self.storing, self.tag_parts, value))
    }
}

/// The value, or else the load that gives it, or else neither if the call runs uncached.
pub(super) fn answer<V: Shareable>(
    Progress { mut found, load, .. }: Progress,
) -> Result<V, Option<Box<Load>>> {
    found.pop().and_then(|(_, value)| restore(value)).ok_or(load)
}

/// An inline refresh that fails gives the old value.
pub(super) fn fail<V: Shareable, E>(load: Box<Load>, error: E) -> Result<V, E> {
    load.fail().and_then(|mut found| restore(found.pop()?.1)).ok_or(error)
}

pub(super) fn preparing<V: Shareable>(
    storing: Storing<V>,
    tag_parts: impl Borrow<[Key]>,
    value: impl Borrow<V>,
) -> impl Prepare {
    move |_, engine: &_, counters: &_| {
        storing.prepare(value.borrow(), tag_parts.borrow(), engine, counters)
    }
}
