//! A tag is a key that holds a random version. An entry is valid while the versions that it was
//! loaded under are still there, so evicting a tag is evicting one key.

use std::sync::Arc;
use std::time::Duration;

use crate::entry::{Entry, Head, Kind, Life, Stamp, TagVersion, head_of};
use crate::local::{TagWatches, Watch};
use crate::name::Name;
use crate::store::{Action, Answer, Change, Expect, Op, Outcome, Store};

/// How long the tags of an entry that is kept forever must last. Then it is loaded again.
const FOREVER: Duration = Duration::from_hours(30 * 24);
const SHORTEST_LIFE: Duration = Duration::from_mins(1);

/// Twice what an entry needs, because extending a tag drops every local copy that carries it.
pub(crate) fn life_for(entry: Life) -> Duration {
    (2 * needed_by(entry)).max(SHORTEST_LIFE)
}

fn needed_by(entry: Life) -> Duration {
    entry.kept.unwrap_or(FOREVER)
}

/// Why tags have no versions to load under.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unversioned {
    Marked,
    Unknown,
}

struct Tag {
    name: Name,
    version: Result<TagVersion, Unversioned>,
    watch: Option<Arc<Watch>>,
}

/// The distinct tags of some entries, read in the same round trip as those entries.
#[derive(Default)]
pub(crate) struct Tags(Vec<Tag>);

impl Tags {
    pub(crate) fn new<'a>(names: impl Iterator<Item = &'a Name>) -> Self {
        let tag = |name: &Name| Tag {
            name: name.clone(),
            version: Err(Unversioned::Unknown),
            watch: None,
        };
        let mut tags: Vec<_> = names.map(tag).collect();
        tags.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        tags.dedup_by(|a, b| a.name == b.name);
        Self(tags)
    }

    /// Steps that read each tag, and give a missing one a version. Their answers go to `establish`.
    pub(crate) fn claims(
        &mut self,
        store: &Store,
        life: Duration,
        track: bool,
    ) -> impl Iterator<Item = Op> {
        self.0.iter_mut().map(move |tag| {
            let proposal =
                TagVersion { stamp: Stamp::new(Kind::Tag), expires: store.now().after(life) };
            tag.version = Ok(proposal);
            Op::claim(&tag.name, proposal.head(), life, Expect::Either).tracked(track)
        })
    }

    /// Takes one more round trip for a tag that holds garbage or was created at the same moment.
    pub(crate) async fn establish(&mut self, answers: impl Iterator<Item = Answer>, store: &Store) {
        let (mut repairs, mut ops) = (Vec::new(), Vec::new());
        for (tag, answer) in self.0.iter_mut().zip(answers) {
            let Ok(proposal) = tag.version else { continue };
            let in_the_way = match &answer.outcome {
                Outcome::Applied => continue,
                Outcome::Absent => Some(Head::new()),
                Outcome::Found(bytes) => Some(head_of(bytes)),
                _ => None,
            };
            tag.read(answer);
            if let (Err(Unversioned::Unknown), Some(expected)) = (tag.version, in_the_way) {
                let life = Some(store.now().until(proposal.expires).max(SHORTEST_LIFE));
                ops.push(Op::swap(
                    &tag.name,
                    expected,
                    Change::Set { bytes: proposal.head().to_vec(), life },
                ));
                ops.push(Op::new(&tag.name, Action::Get));
                repairs.push(tag);
            }
        }
        if !repairs.is_empty() {
            let reads = store.run(ops.into()).await.answers.into_iter().skip(1).step_by(2);
            repairs.into_iter().zip(reads).for_each(|(tag, answer)| tag.read(answer));
        }
    }

    /// Steps that only read each tag. Their answers go to `read`.
    pub(crate) fn reads(&self, track: bool) -> impl Iterator<Item = Op> {
        self.0.iter().map(move |tag| Op::new(&tag.name, Action::Get).tracked(track))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn read(&mut self, answers: impl Iterator<Item = Answer>) {
        self.0.iter_mut().zip(answers).for_each(|(tag, answer)| tag.read(answer));
    }

    pub(crate) fn versions(&self, names: &[Name]) -> Result<Vec<TagVersion>, Unversioned> {
        if names.iter().any(|name| matches!(self.get(name).version, Err(Unversioned::Marked))) {
            return Err(Unversioned::Marked);
        }
        names.iter().map(|name| self.get(name).version).collect()
    }

    /// `None` unless every one of them is watched.
    pub(crate) fn watches(&self, names: &[Name]) -> Option<TagWatches> {
        names.iter().map(|name| self.get(name).watch.clone()).collect()
    }

    /// The watches that fire when the writes on these tags end.
    pub(crate) fn marks(&self, names: &[Name]) -> impl Iterator<Item = Arc<Watch>> {
        let tags = names.iter().map(|name| self.get(name));
        tags.filter(|tag| matches!(tag.version, Err(Unversioned::Marked)))
            .filter_map(|tag| tag.watch.clone())
    }

    fn get(&self, name: &Name) -> &Tag {
        &self.0[self.0.partition_point(|tag| tag.name < *name)]
    }
}

impl Tag {
    fn read(&mut self, answer: Answer) {
        self.watch = answer.watch;
        self.version = match &answer.outcome {
            Outcome::Found(bytes) => match Entry::parse(bytes) {
                Entry::Tag(version) => Ok(version),
                Entry::Mark => Err(Unversioned::Marked),
                _ => Err(Unversioned::Unknown),
            },
            _ => Err(Unversioned::Unknown),
        };
    }
}

/// Steps that extend the tags which would otherwise end before an entry with this life.
pub(crate) fn extensions(
    names: &[Name],
    versions: &[TagVersion],
    entry: Life,
    store: &Store,
) -> impl Iterator<Item = Op> {
    names.iter().zip(versions).filter_map(move |(name, version)| {
        let (now, life) = (store.now(), life_for(entry));
        let head = TagVersion { expires: now.after(life), ..*version }.head();
        (now.until(version.expires) < needed_by(entry))
            .then(|| Op::swap(name, version.stamp.head(), Change::Patch { head, life }))
    })
}
