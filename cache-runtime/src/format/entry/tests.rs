use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::format::raw_key::{self, Versioned};

const SECOND: Duration = Duration::from_secs(1);
const HEADER: Header = Header { fingerprint: 7, generation: 9, source: Source::Contest };

fn sealed(payload: &[u8], kept: Option<Duration>, header: Header, tags: &[RawKey]) -> Vec<u8> {
    let draft = Draft { payload: Some(payload.to_vec()), life: Life { fresh: SECOND, kept } };
    draft.seal(StoreTime(500), header, tags, &vec![version(1); tags.len()])
}

fn version(byte: u8) -> TagVersion {
    TagVersion { stamp: Stamp([byte; Stamp::LEN]), expires: StoreTime(9), changed: 3 }
}

fn value(bytes: &[u8]) -> Stored<'_> {
    Stored::parse(bytes).expect("a value")
}

fn kept() -> impl Strategy<Value = Option<Duration>> {
    prop_oneof![Just(None), Just(Some(SECOND)), Just(Some(2 * SECOND))]
}

fn tags() -> impl Strategy<Value = Vec<RawKey>> {
    let name = |(is_key, text): (bool, Vec<u8>)| {
        if is_key { Versioned::Key(&text) } else { Versioned::Tag(&text) }.raw_key()
    };
    vec((any::<bool>(), vec(any::<u8>(), 0..200)).prop_map(name), 0..5)
}

#[test]
fn a_plain_value_has_a_header_of_32_bytes() {
    assert_eq!(sealed(&[], Some(SECOND), Header::default(), &[]).len(), 32);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_sealed_value_reads_back(
        payload in vec(any::<u8>(), 0..200), kept in kept(), generation in 0..2_u64, tags in tags()
    ) {
        let header = Header { generation, ..HEADER };
        let bytes = sealed(&payload, kept, header, &tags);
        let stored = value(&bytes);
        prop_assert_eq!((stored.payload, stored.header), (&payload[..], header));
        prop_assert_eq!((stored.stored_at(), stored.fresh_until), (Some(StoreTime(500)), StoreTime(1500)));
        prop_assert_eq!(stored.kept_until, kept.map_or(StoreTime::NEVER, |kept| StoreTime(500).after(kept)));
        prop_assert_eq!(&stored.tags.named().map(|(name, _)| name.raw_key()).collect::<Vec<_>>(), &tags);
        let reversed: Vec<_> = tags.iter().rev().cloned().collect();
        prop_assert!(stored.tags.has_all(&reversed, &vec![version(1); tags.len()]));
        prop_assert!(!tags.chunks(1).any(|tag| stored.tags.has_all(tag, &[version(2)])));
    }

    #[test]
    fn a_refresh_lock_changes_nothing_else(kept in kept(), tags in tags()) {
        let mut bytes = sealed(b"row", kept, HEADER, &tags);
        let Stored { stamp, refresh, kept_until, .. } = value(&bytes);
        let head = Refresh { holder: stamp.end(), held: true, until: StoreTime::NEVER, ..refresh }.head(stamp);
        bytes[..head.len()].copy_from_slice(&head);
        let locked = value(&bytes);
        prop_assert_eq!((locked.refresh.held, locked.refresh.holder), (true, stamp.end()));
        prop_assert_eq!((locked.kept_until, locked.header, locked.payload), (kept_until, HEADER, &b"row"[..]));
    }

    #[test]
    fn a_cut_header_is_unreadable(kept in kept(), tags in tags()) {
        let bytes = sealed(&[], kept, HEADER, &tags);
        for length in 2..bytes.len() {
            prop_assert!(matches!(Entry::parse(&bytes[..length]), Entry::Unreadable(_)));
        }
    }

    /// Whatever the bytes, the head that a swap will expect is really there, or the key
    /// could never be taken over.
    #[test]
    fn damaged_bytes_can_be_swapped(
        kept in kept(), format in 1..=2_u8, damage in vec((1..80_usize, any::<u8>()), 0..12)
    ) {
        let mut bytes = sealed(&[0; 40], kept, HEADER, &[raw_key::of_tag_text(b"city")]);
        bytes[Stamp::LEN] = format;
        for (position, byte) in damage {
            bytes[position] = byte;
        }
        let head = match Entry::parse(&bytes) {
            Entry::Value(stored) => stored.refresh.head(stored.stamp),
            Entry::Tag(tag) => tag.head_to_expiry(),
            Entry::Lock(stamp) => stamp.head(),
            Entry::Unreadable(head) => head,
            Entry::Mark { .. } | Entry::Foreign => return Ok(()),
        };
        prop_assert!(!head.is_empty() && bytes.starts_with(&head));
    }
}
