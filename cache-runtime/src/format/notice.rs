//! What processes publish to each other: a writer's notice, and a lease holder's acknowledgement (ack) of it.

use super::key::Member;
use super::raw_key::{self, Versioned};
use super::record::{LeaseId, Position};
use super::stamp::{Cursor, write_sized};
use crate::base::time::StoreTime;

/// A longer list says "everything" instead, since Redis copies it for each process.
const MOST_BYTES: usize = 64 << 10;
/// A writer keeps a longer one for itself, in case of a failover, up to this size.
const MOST_OWN_BYTES: usize = 4 << 20;

const ACK: u8 = b'A';
const LISTED: u8 = b'L';
const EVERYTHING: u8 = b'E';

const KEY: u8 = b'K';
const MEMBER: u8 = b'M';
const DOUBT: u8 = b'D';
const DEPARTURE: u8 = b'G';

/// Names the channel on which a process hears its acks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProcessId(pub(crate) u64);

pub(crate) enum Message {
    Notice(Notice),
    Ack(Ack),
}

pub(crate) struct Notice {
    pub(crate) position: Position,
    pub(crate) posted: StoreTime,
    pub(crate) writer: ProcessId,
    pub(crate) names: Names,
}

/// This lease's holder has applied every notice up to the position.
#[derive(Clone, Copy)]
pub(crate) struct Ack {
    pub(crate) lease: LeaseId,
    pub(crate) position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Name<'a> {
    /// That of an entry or a tag.
    Key(&'a [u8]),
    /// An insert, or without a member a doubt. It is announced so that a failover cannot lose it.
    Filter { filter: &'a str, member: Option<Member> },
    /// The holder has given this lease up, and will not answer.
    Departure(LeaseId),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Names {
    Listed(Vec<u8>),
    Everything,
}

impl Message {
    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        if let Some(mut bytes) = bytes.strip_prefix(&[ACK]).map(Cursor) {
            let lease = LeaseId(bytes.number()?);
            return Some(Self::Ack(Ack { lease, position: Position::parse(&mut bytes)? }));
        }
        let mut bytes = Cursor(bytes);
        let position = Position::parse(&mut bytes)?;
        let (posted, writer) = (bytes.time()?, ProcessId(bytes.number()?));
        Some(Self::Notice(Notice { position, posted, writer, names: Names::parse(bytes.0) }))
    }
}

impl Notice {
    /// The writer's part of a notice. The record's script puts the position and the time before it.
    pub(crate) fn body(writer: ProcessId, names: &Names) -> Vec<u8> {
        let (kind, list): (_, &[u8]) = match names {
            Names::Listed(list) => (LISTED, list),
            Names::Everything => (EVERYTHING, &[]),
        };
        [&writer.0.to_be_bytes()[..], &[kind], list].concat()
    }

    #[cfg(test)]
    pub(crate) fn whole(position: Position, posted: StoreTime, body: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        position.write(&mut bytes);
        [&bytes[..], &posted.0.to_be_bytes(), body].concat()
    }
}

impl Ack {
    pub(crate) fn to_bytes(self) -> Vec<u8> {
        let mut bytes = [&[ACK][..], &self.lease.0.to_be_bytes()].concat();
        self.position.write(&mut bytes);
        bytes
    }
}

impl<'a> Name<'a> {
    fn parse(bytes: &mut Cursor<'a>) -> Option<Self> {
        Some(match bytes.array()? {
            [KEY] => Self::Key(bytes.sized()?),
            [kind @ (MEMBER | DOUBT)] => Self::Filter {
                filter: str::from_utf8(bytes.sized()?).ok()?,
                member: match kind {
                    MEMBER => Some(Member(u128::from_be_bytes(bytes.array()?))),
                    _ => None,
                },
            },
            [DEPARTURE] => Self::Departure(LeaseId(bytes.number()?)),
            _ => return None,
        })
    }

    fn implied(self) -> Option<Self> {
        let Self::Key(name) = self else { return None };
        let Versioned::Key(key) = raw_key::versioned(name)? else { return None };
        Some(Self::Key(key))
    }

    fn write(self, bytes: &mut Vec<u8>) {
        match self {
            Self::Key(key) => {
                bytes.push(KEY);
                write_sized(bytes, key);
            }
            Self::Filter { filter, member } => {
                bytes.push(if member.is_some() { MEMBER } else { DOUBT });
                write_sized(bytes, filter.as_bytes());
                bytes.extend(member.into_iter().flat_map(|member| member.0.to_be_bytes()));
            }
            Self::Departure(lease) => {
                bytes.push(DEPARTURE);
                bytes.extend(lease.0.to_be_bytes());
            }
        }
    }
}

impl Names {
    /// A list that cannot be read, as from a later release, might name anything.
    fn parse(bytes: &[u8]) -> Self {
        let Some(list) = bytes.strip_prefix(&[LISTED]) else { return Self::Everything };
        let mut rest = Cursor(list);
        while !rest.0.is_empty() {
            if Name::parse(&mut rest).is_none() {
                return Self::Everything;
            }
        }
        Self::Listed(list.to_vec())
    }

    /// Nothing for [`Self::Everything`]. The version of a key stands for that key too.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Name<'_>> {
        let mut rest = Cursor(self.list());
        let listed = std::iter::from_fn(move || Name::parse(&mut rest));
        listed.flat_map(|name| name.implied().into_iter().chain([name]))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.list().len()
    }

    /// Adds to a list that is to be published.
    pub(crate) fn append(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Listed(own), Self::Listed(other)) if own.len() + other.len() <= MOST_BYTES => {
                own.extend(other);
            }
            _ => *self = Self::Everything,
        }
    }

    fn list(&self) -> &[u8] {
        if let Self::Listed(list) = self { list } else { &[] }
    }
}

impl Default for Names {
    fn default() -> Self {
        Self::Listed(Vec::new())
    }
}

impl<'a> FromIterator<Name<'a>> for Names {
    fn from_iter<I: IntoIterator<Item = Name<'a>>>(names: I) -> Self {
        let (mut list, mut names) = (Vec::new(), names.into_iter().peekable());
        while let Some(name) = names.next() {
            if names.peek().and_then(|next| next.implied()) != Some(name) {
                name.write(&mut list);
            }
            if list.len() > MOST_OWN_BYTES {
                return Self::Everything;
            }
        }
        Self::Listed(list)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [Name<'_>; 4] = [
        Name::Key(b"shop:7"),
        Name::Filter { filter: "shops", member: Some(Member(9)) },
        Name::Filter { filter: "shops", member: None },
        Name::Departure(LeaseId(3)),
    ];

    fn sent(names: &Names) -> Vec<u8> {
        Notice::body(ProcessId(1), names).split_off(8)
    }

    #[test]
    fn names_read_back() {
        let heard = Names::parse(&sent(&NAMES.into_iter().collect()));
        assert_eq!(heard.iter().collect::<Vec<_>>(), NAMES);
    }

    #[test]
    fn a_key_and_its_version_take_the_room_of_one_name() {
        let both = [Name::Key(b"shop:7"), Name::Key(b"%key:shop:7")];
        let names = Names::from_iter(both);
        assert!(names.iter().eq(both));
        assert_eq!(names, Names::from_iter([both[1]]));
    }

    #[test]
    fn a_list_that_is_cut_or_has_an_unknown_name_names_everything() {
        let list = sent(&NAMES.into_iter().collect());
        assert_eq!(Names::parse(&list[..list.len() - 1]), Names::Everything);
        assert_eq!(Names::parse(&[&list[..], b"?"].concat()), Names::Everything);
    }

    #[test]
    fn a_long_list_names_everything() {
        let keys = |count| std::iter::repeat_n(NAMES[0], count).collect::<Names>();
        let mut half = keys(4000);
        assert_eq!(half.iter().count(), 4000);
        half.append(&keys(4000));
        assert_eq!([half, keys(400_000)], [Names::Everything, Names::Everything]);
    }
}
