//! The part of the record that says which entries still count. An entry keeps the generation that
//! was current before its load, and is a miss once that has changed.

use std::collections::BTreeMap;

use xxhash_rust::xxh3::xxh3_64;

use super::filter::FilterGeneration;
use super::key::Pattern;
use super::raw_key::{self, RawKey};
use super::stamp::{Cursor, write_sized};
use crate::base::random::random;
use crate::base::time::StoreTime;

/// Every lookup compares its keys with each, so a further template clears everything instead.
pub(crate) const MOST_TEMPLATES: usize = 256;
/// Besides the current primaries. A server that was forgotten is dealt with a second time.
const MOST_OLD_SERVERS: usize = 16;

/// The entries to clear or to switch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Selection {
    /// Those whose key, or one of whose tags, the template can render.
    Template(Pattern),
    All,
    /// For when evictions and Bloom inserts may have been lost.
    AllAndFilters,
}

/// Changes whenever a server may have lost writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ServerId(pub(crate) u64);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Generations {
    all: State,
    /// Those that were cleared or switched since `all` last changed.
    templates: BTreeMap<Pattern, State>,
    /// Until `all` first changes, entries of format 1 count, although they keep no generation.
    has_changed: bool,
    pub(crate) filters: FilterGeneration,
    /// Those whose lost writes have been made up for, the latest last.
    pub(crate) servers: Vec<ServerId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct State {
    generation: u64,
    /// Reads skip the cache until then. It is `NEVER` while they are switched off.
    off_until: StoreTime,
}

impl Selection {
    pub(crate) fn covers(&self, key: &[u8]) -> bool {
        match self {
            Self::Template(pattern) => pattern.matches(raw_key::text_of(key)),
            Self::All | Self::AllAndFilters => true,
        }
    }
}

impl Generations {
    /// For a record that is missing. If this process has seen one, it was lost, and a clear that
    /// only it knew of was lost with it.
    pub(crate) fn for_new_record(last_seen: Option<&Self>) -> Self {
        let first = || Self {
            all: State { generation: random(), ..State::default() },
            filters: FilterGeneration::first(random()),
            ..Self::default()
        };
        last_seen.cloned().map_or_else(first, |mut generations| {
            generations.clear(&Selection::All, StoreTime::default());
            generations
        })
    }

    /// That of an entry with these names: its key, and the keys of what it depends on.
    pub(crate) fn of<'a>(&self, names: impl Iterator<Item = &'a RawKey> + Clone) -> u64 {
        self.states(names).fold(0, |all, state| all ^ state.generation)
    }

    /// Whether an entry that keeps `stored` still counts. One of format 1 keeps zero.
    pub(crate) fn admit<'a>(
        &self,
        stored: u64,
        names: impl Iterator<Item = &'a RawKey> + Clone,
    ) -> bool {
        match stored {
            0 => !self.has_changed && self.states(names).count() == 1,
            _ => stored == self.of(names),
        }
    }

    pub(crate) fn is_off<'a>(
        &self,
        names: impl Iterator<Item = &'a RawKey> + Clone,
        now: StoreTime,
    ) -> bool {
        self.states(names).any(|state| now < state.off_until)
    }

    /// What is switched off, until it is switched on.
    pub(crate) fn switched_off(&self) -> impl Iterator<Item = Selection> {
        let templates = self.templates.iter().filter(|(_, state)| state.is_switched_off());
        let all = self.all.is_switched_off().then_some(Selection::All);
        all.into_iter().chain(templates.map(|(pattern, _)| Selection::Template(pattern.clone())))
    }

    /// Nothing is stored for the selection before `hold_until`.
    pub(crate) fn clear(&mut self, selection: &Selection, hold_until: StoreTime) {
        let state = match selection {
            Selection::Template(pattern) if self.has_room_for(pattern) => {
                self.templates.entry(pattern.clone()).or_default()
            }
            _ => {
                let held = self.templates.extract_if(.., |_, state| !state.is_switched_off());
                let held = held.map(|(_, state)| state.off_until);
                self.all.off_until = held.fold(self.all.off_until, Ord::max);
                self.has_changed = true;
                &mut self.all
            }
        };
        *state = State { generation: random(), off_until: state.off_until.max(hold_until) };
        if *selection == Selection::AllAndFilters {
            self.filters = FilterGeneration::changed(random());
        }
    }

    /// Has every read skip the cache until then, and keeps the entries.
    pub(crate) fn pause(&mut self, until: StoreTime) {
        self.all.off_until = self.all.off_until.max(until);
    }

    /// Returns false, and changes nothing, if too many templates are off already.
    pub(crate) fn switch_off(&mut self, selection: &Selection) -> bool {
        if let Selection::Template(pattern) = selection
            && !self.has_room_for(pattern)
        {
            if self.templates.values().all(|state| state.is_switched_off()) {
                return false;
            }
            self.clear(&Selection::All, StoreTime::default());
        }
        self.clear(selection, StoreTime::NEVER);
        true
    }

    /// The selection starts empty. [`Selection::All`] switches every template on too.
    pub(crate) fn switch_on(&mut self, selection: &Selection) {
        let is_selected = |pattern: &Pattern| match selection {
            Selection::Template(selected) => selected == pattern,
            _ => true,
        };
        let templates = self.templates.iter_mut().filter(|(pattern, _)| is_selected(pattern));
        let all = Some(&mut self.all).filter(|_| !matches!(selection, Selection::Template(_)));
        for state in templates.map(|(_, state)| state).chain(all) {
            if state.is_switched_off() {
                state.off_until = StoreTime::default();
            }
        }
        self.clear(selection, StoreTime::default());
    }

    pub(crate) fn add_servers(&mut self, current: &[ServerId]) {
        self.servers.retain(|server| !current.contains(server));
        self.servers.drain(..self.servers.len().saturating_sub(MOST_OLD_SERVERS));
        self.servers.extend(current);
    }

    /// Damaged bytes count as a generation that no entry or filter has, the same in every process.
    pub(crate) fn parse(bytes: &[u8]) -> Self {
        Self::parse_whole(Cursor(bytes)).unwrap_or_else(|| {
            let generation = xxh3_64(bytes);
            let all = State { generation, ..State::default() };
            Self {
                all,
                has_changed: true,
                filters: FilterGeneration::changed(generation),
                ..Self::default()
            }
        })
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![self.has_changed.into()];
        self.all.write(&mut bytes);
        bytes.extend(self.filters.0.to_be_bytes());
        let servers: Vec<_> = self.servers.iter().flat_map(|id| id.0.to_be_bytes()).collect();
        write_sized(&mut bytes, &servers);
        for (pattern, state) in &self.templates {
            write_sized(&mut bytes, pattern.as_str().as_bytes());
            state.write(&mut bytes);
        }
        bytes
    }

    fn parse_whole(mut bytes: Cursor<'_>) -> Option<Self> {
        let (has_changed, all) = (bytes.array()? != [0], State::parse(&mut bytes)?);
        let (filters, (servers, _)) =
            (FilterGeneration(bytes.number()?), bytes.sized()?.as_chunks());
        let servers = servers.iter().map(|id| ServerId(u64::from_be_bytes(*id))).collect();
        let mut templates = BTreeMap::new();
        while !bytes.0.is_empty() {
            let pattern = Pattern::of_template(str::from_utf8(bytes.sized()?).ok()?).ok()?;
            templates.insert(pattern, State::parse(&mut bytes)?);
        }
        Some(Self { all, templates, has_changed, filters, servers })
    }

    fn has_room_for(&self, pattern: &Pattern) -> bool {
        self.templates.len() < MOST_TEMPLATES || self.templates.contains_key(pattern)
    }

    fn states<'a>(
        &self,
        names: impl Iterator<Item = &'a RawKey> + Clone,
    ) -> impl Iterator<Item = State> {
        let templates = self.templates.iter().filter(move |(pattern, _)| {
            names.clone().any(|name| pattern.matches(raw_key::text_of(name)))
        });
        templates.map(|(_, state)| *state).chain([self.all])
    }
}

impl State {
    fn is_switched_off(self) -> bool {
        self.off_until == StoreTime::NEVER
    }

    fn parse(bytes: &mut Cursor<'_>) -> Option<Self> {
        Some(Self { generation: bytes.number()?, off_until: bytes.time()? })
    }

    fn write(self, bytes: &mut Vec<u8>) {
        bytes.extend(self.generation.to_be_bytes());
        bytes.extend(self.off_until.0.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: StoreTime = StoreTime(1000);
    const NO_HOLD: StoreTime = StoreTime(0);

    fn template(text: &str) -> Selection {
        Selection::Template(Pattern::of_template(text).unwrap())
    }

    fn names(texts: &[&str]) -> Vec<RawKey> {
        texts.iter().map(|text| text.as_bytes().into()).collect()
    }

    #[test]
    fn a_template_reaches_its_keys_and_tags_and_nothing_else() {
        let entries = [&["shop:7"][..], &["page:1", "%tag:shop:7"], &["shop:7:owner"]].map(names);
        let before = Generations::for_new_record(None);
        let mut after = before.clone();
        after.clear(&template("shop:<id>"), NO_HOLD);
        for keeps_generation in [true, false] {
            let counts = |names: &Vec<_>| {
                after.admit(u64::from(keeps_generation) * before.of(names.iter()), names.iter())
            };
            assert_eq!(entries.each_ref().map(counts), [false, false, true]);
        }
    }

    #[test]
    fn one_template_too_many_clears_everything_and_keeps_the_switches() {
        let (mut generations, other) = (Generations::for_new_record(None), names(&["other"]));
        let first = generations.of(other.iter());
        assert!(generations.switch_off(&template("off:<id>")));
        for index in 0..MOST_TEMPLATES {
            assert_eq!(generations.of(other.iter()), first);
            generations.clear(&template(&format!("t{index}:<id>")), NO_HOLD);
        }
        assert_ne!(generations.of(other.iter()), first);
        assert_eq!(generations.switched_off().collect::<Vec<_>>(), [template("off:<x>")]);
    }

    #[test]
    fn switches_outlast_a_clear_and_a_lost_record() {
        let (mut generations, shop) = (Generations::for_new_record(None), names(&["shop:7"]));
        generations.switch_off(&template("shop:<id>"));
        generations.clear(&template("shop:<id>"), NO_HOLD);
        let mut generations = Generations::for_new_record(Some(&generations));
        assert!(generations.is_off(shop.iter(), NOW));
        generations.switch_on(&Selection::All);
        assert!(!generations.is_off(shop.iter(), NOW));
    }

    #[test]
    fn generations_read_back_and_damaged_ones_admit_nothing() {
        let (mut generations, shop) = (Generations::for_new_record(None), names(&["shop:7"]));
        generations.clear(&Selection::AllAndFilters, NOW);
        generations.switch_off(&template("a:<x:hash>:b<y>"));
        generations.add_servers(&[ServerId(1), ServerId(2)]);
        let bytes = generations.to_bytes();
        assert_eq!(Generations::parse(&bytes), generations);
        let damaged = Generations::parse(&bytes[..bytes.len() - 1]);
        assert!(!damaged.admit(generations.of(shop.iter()), shop.iter()));
        assert!(!damaged.admit(0, shop.iter()));
    }
}
