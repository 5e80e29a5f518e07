//! Asks the store about some keys, and then about what their entries depend on.

use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::call::{Call, Proof, Request};
use super::copies::{self, Private};
use crate::format::entry::{Entry, Stored};
use crate::format::raw_key::{RawKey, Versioned};
use crate::local::AnyValue;
use crate::protocol::tags::Tags;
use crate::store::{Answer, Outcome, Reply, Steps, StoreError};

/// What the store has said of some keys.
pub(super) struct Lookup {
    pub(super) answers: SmallVec<[(Answer, Basis); 1]>,
    pub(super) proof: Proof,
    pub(super) is_unsent: bool,
}

/// What it takes to judge the value at a key, besides its bytes.
#[derive(Default)]
pub(super) struct Basis {
    /// The value that this process has loaded under that one's stamp.
    pub(super) private: Option<(AnyValue, Private)>,
    /// The tags of the value, or of the private one, that the reader does not declare.
    pub(super) dependencies: Vec<RawKey>,
}

impl Lookup {
    /// One round trip, and another if an entry has dependencies. Each step comes with its request,
    /// if it reads the key.
    pub(super) async fn run(
        call: &Call,
        requests: &[Option<&Request>],
        mut steps: Steps,
        track: bool,
        is_store_silent: bool,
    ) -> Self {
        let Call { engine, options, .. } = call;
        let mut tags = Tags::new(requests.iter().flatten().flat_map(|request| &request.tags));
        steps.extend(tags.claims(engine.store.now(), options.tag_life, track));
        let (Reply { mut answers, sent, mut has_pushes, is_unsent, .. }, generations) =
            if is_store_silent {
                (Reply::unsent(steps.len(), &StoreError::timed_out()), None)
            } else {
                engine.fleet.read(steps).await
            };
        tags.establish(answers.drain(requests.len()..), &*engine.store).await;

        let with_basis = |(answer, request): (Answer, Option<&Request>)| {
            let basis = request.and_then(|request| Basis::of(&answer.outcome, request, call));
            (answer, basis.unwrap_or_default())
        };
        let answers: SmallVec<_> =
            answers.into_iter().zip(requests.iter().copied()).map(with_basis).collect();
        let names = answers.iter().flat_map(|(_, basis): &(_, Basis)| &basis.dependencies);
        let mut dependencies = Tags::new(names.filter(|name| !tags.contains(name)));
        if dependencies.len() > 0 {
            // A version that is still the entry's now was so too when the entry was read.
            let (reply, _) = Box::pin(engine.fleet.read(dependencies.reads(track).collect())).await;
            has_pushes &= reply.has_pushes;
            dependencies.read(reply.answers.into_iter(), engine.store.now());
            tags.append(dependencies);
        }
        let proof = Proof { sent, has_pushes, generations, tags, now: engine.store.now() };
        Self { answers, proof, is_unsent }
    }
}

impl Basis {
    fn of(outcome: &Outcome, request: &Request, call: &Call) -> Option<Self> {
        let Outcome::Found(bytes) = outcome else { return None };
        let Entry::Value(stored) = Entry::parse(bytes) else { return None };
        let is_lasting = stored.is_placeholder() || stored.is_contested();
        let private = is_lasting.then(|| copies::private(call, request, stored.stamp)).flatten();
        let own = private.as_ref().and_then(|(_, private)| Stored::parse(&private.entry));
        let stored =
            own.or(Some(stored).filter(|it| it.header.fingerprint == request.fingerprint))?;
        let is_declared = |name: &Versioned| request.tags.iter().any(|tag| name.is_at(tag));
        let names = stored.tags.named().map(|(name, _)| name).filter(|name| !is_declared(name));
        let dependencies = names.map(Versioned::raw_key).collect();
        if stored.tags.named().any(|(name, _)| matches!(name, Versioned::Key(_))) {
            call.options.counters.has_dependencies.store(true, Ordering::Relaxed);
        }
        Some(Self { private, dependencies })
    }
}
