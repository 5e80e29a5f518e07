//! What a value is built on: the keys and tags of the cached calls in its body, at any depth, and
//! the tags that it names itself. Each has a version in the store, and is from there on a tag.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::Mutex;

use crate::format::key::Key;
use crate::format::raw_key::{self, RawKey, Versioned};
use crate::local::Dependencies;

/// Gathers the dependencies of one run of a body.
pub(crate) struct Collector {
    collected: Mutex<Collected>,
    /// That of the enclosing load. It is told of each at once, and not when this load ends, since it
    /// may store a value although this one fails or is cancelled.
    outer: Option<Arc<Collector>>,
}

#[derive(Default)]
struct Collected {
    names: HashSet<RawKey>,
    has_unknown: bool,
}

impl Collector {
    pub(crate) fn inside(outer: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self { collected: Mutex::default(), outer })
    }

    /// A cached call, whether it will hit, load, fail or skip the cache.
    #[cold]
    pub(crate) fn add_call(&self, key: &Key, tags: &[Key]) {
        // No write can name what cannot be rendered, so nothing is lost by leaving it out.
        let key = key.bytes().map(|text| Versioned::Key(text).raw_key());
        self.add(&key);
        self.add_tags(tags);
    }

    pub(crate) fn add_tags(&self, tags: &[Key]) {
        let tags: Vec<_> = tags.iter().filter_map(raw_key::of_tag).collect();
        self.add(&tags);
    }

    /// What the value of a cached call was built on.
    pub(crate) fn inherit(&self, dependencies: &Dependencies) {
        match dependencies {
            Dependencies::Known(names) => self.add(names),
            Dependencies::Unknown => {
                self.chain().for_each(|it| it.collected.lock().has_unknown = true);
            }
        }
    }

    pub(crate) fn add<'a>(&self, names: impl IntoIterator<Item = &'a RawKey, IntoIter: Clone>) {
        let names = names.into_iter();
        if names.clone().next().is_some() {
            self.chain().for_each(|it| it.collected.lock().names.extend(names.clone().cloned()));
        }
    }

    /// `None` if there are none.
    pub(crate) fn take(&self) -> Option<Arc<Dependencies>> {
        let Collected { names, has_unknown } = std::mem::take(&mut *self.collected.lock());
        if has_unknown { Some(Arc::new(Dependencies::Unknown)) } else { Dependencies::of(names) }
    }

    fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |collector| collector.outer.as_deref())
    }
}

/// The dependencies of a body, together with the tags that one of its values names.
pub(crate) fn with_tags(
    of_body: Option<&Arc<Dependencies>>,
    tags: &[Key],
) -> Option<Arc<Dependencies>> {
    let known = match of_body.map(Arc::as_ref) {
        Some(Dependencies::Known(names)) if !tags.is_empty() => &names[..],
        None => &[],
        Some(_) => return of_body.cloned(),
    };
    Dependencies::of(known.iter().cloned().chain(tags.iter().filter_map(raw_key::of_tag)))
}
