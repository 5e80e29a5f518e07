//! A tag is a key that holds a random version. An entry is valid while the versions that it was
//! loaded under are still there, so evicting a tag is evicting one key.

use std::sync::Arc;
use std::time::Duration;

use crate::base::time::StoreTime;
use crate::format::entry::{Entry, Life, TagVersion};
use crate::format::raw_key::RawKey;
use crate::format::stamp::{Head, Kind, Stamp, head_of};
use crate::local::TagWatches;
use crate::store::{Action, Answer, Change, Outcome, Step, Store, Watch};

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
    Unknown,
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
            let proposal = TagVersion { stamp: Stamp::new(Kind::Tag), expires: now.after(life) };
            tag.version = Ok(proposal);
            Step::claim(&tag.name, proposal.head(), life).tracked(track)
        })
    }

    /// Takes one more round trip for a tag that is damaged or was created at the same moment.
    pub(crate) async fn establish(
        &mut self,
        answers: impl Iterator<Item = Answer>,
        store: &dyn Store,
    ) {
        let (mut repairs, mut steps) = (Vec::new(), Vec::new());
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
                steps.push(Step::swap(
                    &tag.name,
                    expected,
                    Change::Set { bytes: proposal.head().to_vec(), life },
                ));
                steps.push(Step::new(&tag.name, Action::Get));
                repairs.push(tag);
            }
        }
        if !repairs.is_empty() {
            let mut answers = store.run(steps.into()).await.answers.into_iter();
            for tag in repairs {
                if let (Some(swap), Some(read)) = (answers.next(), answers.next()) {
                    tag.read(if swap.outcome == Outcome::Foreign { swap } else { read });
                }
            }
        }
    }

    /// Steps that only read each tag. Their answers go to `read`.
    pub(crate) fn reads(&self, track: bool) -> impl Iterator<Item = Step> {
        self.0.iter().map(move |tag| Step::new(&tag.name, Action::Get).tracked(track))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn read(&mut self, answers: impl Iterator<Item = Answer>) {
        self.0.iter_mut().zip(answers).for_each(|(tag, answer)| tag.read(answer));
    }

    pub(crate) fn versions(&self, names: &[RawKey]) -> Result<Vec<TagVersion>, Unversioned> {
        let version = |name| self.get(name).map_or(Err(Unversioned::Unknown), |tag| tag.version);
        let obstacle = names.iter().filter_map(|name| version(name).err()).min();
        obstacle.map_or_else(|| names.iter().map(version).collect(), Err)
    }

    /// `None` unless every one of them is watched.
    pub(crate) fn watches(&self, names: &[RawKey]) -> Option<TagWatches> {
        names.iter().map(|name| self.get(name)?.watch.clone()).collect()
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
    fn read(&mut self, answer: Answer) {
        self.watch = answer.watch;
        self.version = match &answer.outcome {
            Outcome::Found(bytes) => match Entry::parse(bytes) {
                Entry::Tag(version) => Ok(version),
                Entry::Mark { lone_write } => Err(Unversioned::Marked { lone_write }),
                Entry::Foreign => Err(Unversioned::Foreign),
                _ => Err(Unversioned::Unknown),
            },
            Outcome::Foreign => Err(Unversioned::Foreign),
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
        let head = TagVersion { expires: now.after(life), ..*version }.head();
        (now.until(version.expires) < needed_by(entry)).then(|| {
            Step::swap(name, version.stamp.head(), Change::Patch { head, life: Some(life) })
        })
    })
}
