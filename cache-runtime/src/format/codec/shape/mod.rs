//! Fingerprints the fields that a type decodes, by asking its `Deserialize`.
//!
//! Each run of `Deserialize` is steered down one path of fields and variants, notes what is
//! asked for at the end, and stops. No value is built, so a field that rejects made-up input,
//! such as a UUID, does not hide the ones after it. Tuples are the exception: see [`sample`].
//!
//! The fingerprint is stored with every entry. Type names tell when a type comes round again, but
//! never enter it: they change with a rename, a `Box` or the compiler.

mod probe;
mod sample;
#[cfg(test)]
mod tests;

use std::any::TypeId;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::slice;
use std::sync::LazyLock;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::walk::{Names, contain_panic};
use super::{Refusal, Value, wire};
use crate::base::read_mostly::ReadMostly;
use probe::Probe;
use sample::Samples;

/// The positions of a tuple that are traced. A longer one is an array, whose items are alike.
const MAX_POSITIONS: usize = 32;

/// A fingerprint of the fields that `V` decodes, the same on every build and platform.
///
/// `T`, `Option<T>` and `Arc<T>` agree. The trace takes microseconds, so keep the result.
#[must_use]
pub fn shape<V: Value>() -> u64 {
    xxh3_64(&trace(look::<V>).description)
}

/// Whether `V` has fields that its fingerprint does not cover.
pub(super) fn hides_fields<V: Value>() -> bool {
    facts::<V>().hides_fields
}

/// The empty payloads that may be decoded as a `V` although no body returned one.
pub(super) fn safe_empties<V: Value>() -> &'static [u8] {
    facts::<V>().safe_empties
}

/// An empty payload that `V` itself wrote is not made up, so its conversions may be given it.
pub(super) fn note_if_empty<V: Value>(marker: u8) {
    note_empty(TypeId::of::<V>(), facts::<V>(), marker);
}

fn note_empty(id: TypeId, known: Facts, marker: u8) {
    let Some(marker) = wire::EMPTIES.iter().find(|&&empty| empty == marker) else { return };
    if known.safe_empties.is_empty() {
        let safe_empties = slice::from_ref(marker);
        FACTS.write().insert(id, Facts { safe_empties, ..known });
    }
}

#[derive(Clone, Copy)]
struct Facts {
    hides_fields: bool,
    safe_empties: &'static [u8],
}

static FACTS: LazyLock<ReadMostly<HashMap<TypeId, Facts>>> = LazyLock::new(ReadMostly::default);

fn facts<V: Value>() -> Facts {
    let takes_samples = || contain_panic(|| Ok(Samples::default().build(PhantomData::<V>).is_ok()));
    facts_of(TypeId::of::<V>(), takes_samples, look::<V>)
}

/// Not generic, like the other functions here that touch `FACTS`, to keep users' builds short.
fn facts_of(id: TypeId, takes_samples: fn() -> Result<bool, Refusal>, look: Look) -> Facts {
    let known = FACTS.read().get(&id).copied();
    known.unwrap_or_else(|| {
        let safe_empties: &[u8] = if takes_samples() == Ok(true) { &wire::EMPTIES } else { &[] };
        let facts = Facts { hides_fields: trace(look).hides_fields, safe_empties };
        *FACTS.write().entry(id).or_insert(facts)
    })
}

type Look = fn(&[usize], &mut Samples) -> Node;

/// What a `Deserialize` asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Scalar(&'static str),
    /// Tagged, untagged or flattened, or out of the trace's reach.
    Hidden,
    Newtype,
    Option,
    Sequence,
    Map,
    Tuple(usize),
    Struct(Names),
    Enum(Names),
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Node {
    kind: Kind,
    /// `None` for what has no type of its own, such as a variant.
    type_name: Option<&'static str>,
}

/// A part of the type that is still to be looked at.
#[derive(Default)]
struct Place {
    /// Which child to enter at each level.
    path: Vec<usize>,
    /// The nodes on the path since the last struct or enum.
    wrappers: Vec<Node>,
}

#[derive(Default)]
struct Trace {
    description: Vec<u8>,
    hides_fields: bool,
    /// The structs and enums described so far. Each is entered once, which ends recursion and
    /// keeps a web of related types linear.
    described: Vec<Node>,
    queue: VecDeque<Place>,
}

/// Breadth first, so that paths, and with them the stack, stay short.
fn trace(look: Look) -> Trace {
    let (mut trace, mut samples) = (Trace::default(), Samples::default());
    trace.queue.push_back(Place::default());
    while let Some(place) = trace.queue.pop_front() {
        trace.visit(look(&place.path, &mut samples), place);
    }
    trace
}

fn look<V: Value>(path: &[usize], samples: &mut Samples) -> Node {
    loop {
        let mut found = None;
        _ = contain_panic(|| Ok(V::deserialize(Probe::new(path, &mut found, samples))));
        let retry = samples.take_retry();
        if found.is_some() || !retry {
            return found.unwrap_or(Node { kind: Kind::Hidden, type_name: None });
        }
    }
}

impl Trace {
    fn visit(&mut self, node: Node, mut place: Place) {
        if node.type_name.is_some() {
            if let Some(index) = self.described.iter().position(|&seen| seen == node) {
                return self.describe("again", index);
            }
            if place.wrappers.contains(&node) {
                return self.describe("cycle", 0);
            }
            if let Kind::Struct(_) | Kind::Enum(_) = node.kind {
                self.described.push(node);
                place.wrappers.clear();
            } else {
                place.wrappers.push(node);
            }
        }
        match node.kind {
            Kind::Scalar(name) => self.describe(name, 0),
            Kind::Hidden => {
                self.hides_fields = true;
                self.describe("hidden", 0);
            }
            Kind::Newtype => self.queue.push_front(place.child(0)),
            // An outermost `Option` leaves no mark, so that `T` and `Option<T>` share entries.
            Kind::Option if self.description.is_empty() => self.queue.push_front(place.child(0)),
            Kind::Option => self.enter_positions("option", 1, &place),
            Kind::Sequence => self.enter_positions("sequence", 1, &place),
            Kind::Map => self.enter_positions("map", 2, &place),
            Kind::Tuple(len) => self.enter_positions("tuple", len, &place),
            Kind::Struct(names) => self.enter_names("struct", names, &place),
            Kind::Enum(names) => self.enter_names("enum", names, &place),
        }
    }

    fn enter_positions(&mut self, kind: &str, len: usize, place: &Place) {
        self.describe(kind, len);
        let positions = 0..len.min(MAX_POSITIONS);
        self.queue.extend(positions.map(|index| place.child(index)));
    }

    /// By name, as the order in which fields or variants are declared does not matter.
    fn enter_names(&mut self, kind: &str, names: Names, place: &Place) {
        self.describe(kind, names.len());
        let mut sorted: Vec<_> = names.iter().zip(0..).collect();
        sorted.sort_unstable();
        for (name, index) in sorted {
            self.describe(name, 0);
            self.queue.push_back(place.child(index));
        }
    }

    fn describe(&mut self, word: &str, number: usize) {
        self.description.extend(word.bytes());
        // No text holds this byte, so it ends the word.
        self.description.push(0xFF);
        self.description.extend((number as u64).to_le_bytes());
    }
}

impl Place {
    fn child(&self, index: usize) -> Self {
        Self { path: [self.path.as_slice(), &[index]].concat(), wrappers: self.wrappers.clone() }
    }
}
