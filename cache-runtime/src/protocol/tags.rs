//! A tag is a key that holds a random version. An entry is valid while the versions that it was
//! loaded under are still there, so evicting a tag is evicting one key.
//!
//! An entry's dependencies count as further tags.

use std::sync::Arc;
use std::time::Duration;

use crate::base::time::StoreTime;
use crate::format::entry::{Entry, Life, TagVersion};
use crate::format::mark::Mark;
use crate::format::raw_key::RawKey;
use crate::local::TagWatches;
use crate::store::{Action, Answer, Change, Outcome, Since, Step, Steps, Store, Watch};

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

/// Why tags have no versions to load under. Of several reasons, the least counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unversioned {
    /// Reads of the entry are switched off.
    Off,
    /// Another program's data is at the tag's key.
    Foreign,
    Marked {
        lone_write: Option<StoreTime>,
    },
    /// The store has not answered.
    Unknown,
    /// The key holds no version, or one that a write has left during the load.
    Missing,
}

struct Tag {
    name: RawKey,
    version: Result<TagVersion, Unversioned>,
    watch: Option<Arc<Watch>>,
}

/// The distinct tags of some entries, read in the same round trip as those entries.
#[derive(Default)]
pub(crate) struct Tags(Vec<Tag>);

impl Tags {
    pub(crate) fn new<'a>(names: impl Iterator<Item = &'a RawKey>) -> Self {
        let tag = |name: &RawKey| Tag {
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
        now: StoreTime,
        life: Duration,
        track: bool,
    ) -> impl Iterator<Item = Step> {
        self.0.iter_mut().map(move |tag| {
            let proposal = TagVersion::proposal(now, life);
            tag.version = Ok(proposal);
            Step::claim(&tag.name, proposal.head(), life).tracked(track)
        })
    }

    /// Takes one more round trip for a tag that is damaged, was created at the same moment, or has a
    /// mark that has lapsed.
    pub(crate) async fn establish(
        &mut self,
        answers: impl Iterator<Item = Answer>,
        store: &dyn Store,
    ) {
        let (mut repairs, mut steps) = (Vec::new(), Steps::new());
        for (tag, answer) in self.0.iter_mut().zip(answers) {
            let Ok(proposal) = tag.version else { continue };
            if answer.outcome == Outcome::Applied {
                continue;
            }
            let now = store.now();
            tag.read(answer, now);
            if matches!(tag.version, Err(Unversioned::Missing)) {
                let life = now.until(proposal.expires).max(SHORTEST_LIFE);
                steps.push(Step::new(&tag.name, Action::Version { proposal, life, since: None }));
                repairs.push(tag);
            }
        }
        if !repairs.is_empty() {
            for (tag, answer) in repairs.into_iter().zip(store.run(steps).await.answers) {
                tag.read(answer, StoreTime::default());
            }
        }
    }

    /// Gives each tag its version, unless a write on it is running or has ended since then.
    pub(crate) async fn establish_since(
        &mut self,
        since: Since,
        life: Duration,
        store: &dyn Store,
    ) {
        let now = store.now();
        let step = |tag: &Tag| {
            let proposal = TagVersion::proposal(now, life);
            Step::new(&tag.name, Action::Version { proposal, life, since: Some(since) })
        };
        let reply = store.run(self.0.iter().map(step).collect()).await;
        self.read(reply.answers.into_iter(), StoreTime::default());
    }

    /// A write has named this tag since `before`. If its version does not show that, Redis has dropped
    /// the one that the write left, and the tag counts as having none.
    pub(crate) fn doubt_unwritten(&mut self, name: &[u8], before: StoreTime) {
        if let Ok(index) = self.0.binary_search_by(|tag| (*tag.name).cmp(name))
            && self.0[index].version.is_ok_and(|it| it.changed / 1000 < before.0)
        {
            self.0[index].version = Err(Unversioned::Missing);
        }
    }

    pub(crate) fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
        self.0.sort_by(|a, b| a.name.cmp(&b.name));
    }

    pub(crate) fn contains(&self, name: &RawKey) -> bool {
        self.get(name).is_some()
    }

    pub(crate) fn version(&self, name: &RawKey) -> Result<TagVersion, Unversioned> {
        self.get(name).map_or(Err(Unversioned::Unknown), |tag| tag.version)
    }

    /// Steps that only read each tag. Their answers go to `read`.
    pub(crate) fn reads(&self, track: bool) -> impl Iterator<Item = Step> {
        self.0.iter().map(move |tag| Step::new(&tag.name, Action::Get).tracked(track))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn read(&mut self, answers: impl Iterator<Item = Answer>, now: StoreTime) {
        self.0.iter_mut().zip(answers).for_each(|(tag, answer)| tag.read(answer, now));
    }

    pub(crate) fn versions(&self, names: &[RawKey]) -> Result<Vec<TagVersion>, Unversioned> {
        let version = |name| self.version(name);
        let obstacle = names.iter().filter_map(|name| version(name).err()).min();
        obstacle.map_or_else(|| names.iter().map(version).collect(), Err)
    }

    /// `None` unless every one of them is watched.
    pub(crate) fn watches<'a>(
        &self,
        names: impl Iterator<Item = &'a RawKey>,
    ) -> Option<TagWatches> {
        names.map(|name| self.get(name)?.watch.clone()).collect()
    }

    /// The watches that fire when the writes on these tags end.
    pub(crate) fn marks(&self, names: &[RawKey]) -> impl Iterator<Item = Arc<Watch>> {
        let tags = names.iter().filter_map(|name| self.get(name));
        tags.filter(|tag| matches!(tag.version, Err(Unversioned::Marked { .. })))
            .filter_map(|tag| tag.watch.clone())
    }

    fn get(&self, name: &RawKey) -> Option<&Tag> {
        self.0.binary_search_by(|tag| tag.name.cmp(name)).ok().map(|index| &self.0[index])
    }
}

impl Tag {
    /// A mark that has ended by `now` counts as no version.
    fn read(&mut self, answer: Answer, now: StoreTime) {
        self.watch = answer.watch;
        let has_ended = |bytes| Mark::parse(bytes).is_some_and(|mark| mark.ends() <= now);
        self.version = match &answer.outcome {
            Outcome::Found(bytes) => match Entry::parse(bytes) {
                Entry::Tag(version) => Ok(version),
                Entry::Mark { lone_write } if !has_ended(bytes) => {
                    Err(Unversioned::Marked { lone_write })
                }
                Entry::Foreign => Err(Unversioned::Foreign),
                _ => Err(Unversioned::Missing),
            },
            Outcome::Foreign => Err(Unversioned::Foreign),
            Outcome::Absent | Outcome::Rejected => Err(Unversioned::Missing),
            _ => Err(Unversioned::Unknown),
        };
    }
}

/// Steps that extend the tags which would otherwise end before an entry with this life.
pub(crate) fn extensions(
    names: &[RawKey],
    versions: &[TagVersion],
    entry: Life,
    now: StoreTime,
) -> impl Iterator<Item = Step> {
    names.iter().zip(versions).filter_map(move |(name, version)| {
        let life = life_for(entry);
        let head = TagVersion { expires: now.after(life), ..*version }.head_to_expiry();
        (now.until(version.expires) < needed_by(entry)).then(|| {
            Step::swap(name, version.stamp.head(), Change::Patch { head, life: Some(life) })
        })
    })
}
