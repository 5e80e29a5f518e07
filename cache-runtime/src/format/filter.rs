//! The bytes of a filter: a header, then the bits. This is a stored format, and
//! `store/redis/scripts/bloom.lua` reads it too.

use std::f64::consts::LN_2;
use std::time::Duration;

use super::stamp::{Head, Kind, Stamp};
use crate::format::key::Member;

const FORMAT_VERSION: u8 = 1;
/// A stamp, the format version, the number of hashes and the number of bits.
const HEADER: usize = Stamp::LEN + 6;
/// Set in the version's byte, which makes the header unreadable: the filter may lack a row.
const IN_DOUBT: u8 = 0x80;
/// 256 MiB, which is half of what a Redis string can hold.
const MOST_BITS: f64 = 2_147_483_648.0;

/// Follows the kind in the stamp of a filter that keeps its generation. In format 1 that is random.
const KEEPS_GENERATION: [u8; 2] = *b"G1";

/// Says which filters still count. It is random but for the lowest bit, which is set at its first
/// change. Until then the filters of format 1 count too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct FilterGeneration(pub(super) u64);

impl FilterGeneration {
    pub(crate) fn first(random: u64) -> Self {
        Self(random & !1)
    }

    pub(crate) fn changed(random: u64) -> Self {
        Self(random | 1)
    }

    /// How the stamp of a filter that is built now must begin.
    pub(crate) fn head(self) -> Head {
        let id = self.0.to_be_bytes().into_iter().take(4);
        Kind::Bloom.head().into_iter().chain(KEEPS_GENERATION).chain(id).collect()
    }

    pub(crate) fn admits_format_1(self) -> bool {
        self.0 & 1 == 0
    }

    pub(crate) fn admits(self, filter: &[u8]) -> bool {
        filter.starts_with(&self.head())
            || self.admits_format_1() && filter.get(2..4) != Some(&KEEPS_GENERATION)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layout {
    hashes: u8,
    /// A multiple of eight.
    bits: u32,
}

impl Layout {
    /// How long a half-uploaded bitmap outlives its rebuild.
    pub(crate) const UPLOAD_LIFE: Duration = Duration::from_mins(1);

    /// With `k` hashes and half of the bits set, the error rate is `2^-k`. So `k` is rounded up,
    /// which needs no logarithm and can run at compile time.
    #[expect(
        clippy::cast_precision_loss,
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "the range is checked"
    )]
    pub(crate) const fn sized(capacity: u64, error_rate: f64) -> Self {
        assert!(capacity > 0, "a Bloom filter's capacity must be at least 1");
        assert!(
            error_rate >= 1e-12 && error_rate < 1.0,
            "a Bloom filter's error rate must be at least 1e-12 and below 1, such as 0.01"
        );
        let (mut hashes, mut rate) = (1, 0.5);
        while rate > error_rate {
            (hashes, rate) = (hashes + 1, rate / 2.0);
        }
        // Between two powers of two, the bits are scaled down by a chord below the logarithm,
        // which errs towards a lower rate.
        let exact_hashes =
            if hashes == 1 { 1.0 } else { hashes as f64 - (error_rate / rate - 1.0) };
        let bits = capacity as f64 * exact_hashes / LN_2 + 64.0;
        assert!(
            bits <= MOST_BITS,
            "a Bloom filter must fit 256 MiB: lower its capacity or raise its error rate"
        );
        Self { hashes, bits: (bits as u32).next_multiple_of(8) }
    }

    /// Reads a header.
    pub(crate) fn of(bytes: &[u8]) -> Option<Self> {
        let &[FORMAT_VERSION, hashes, ref bits @ ..] = bytes.get(Stamp::LEN..HEADER)? else {
            return None;
        };
        let bits = u32::from_be_bytes(bits.try_into().ok()?);
        (bytes.starts_with(&Kind::Bloom.head()) && bits > 0).then_some(Self { hashes, bits })
    }

    pub(crate) fn header(self, stamp: Stamp) -> Head {
        let mut header = stamp.head();
        header.extend([FORMAT_VERSION, self.hashes]);
        header.extend(self.bits.to_be_bytes());
        header
    }

    pub(crate) fn len(self) -> usize {
        HEADER + self.bits as usize / 8
    }

    /// Two numbers of 48 bits, which Lua's doubles hold exactly.
    pub(crate) fn hashes(member: Member) -> [u64; 2] {
        [0, 64].map(|shift| ((member.0 >> shift) & ((1 << 48) - 1)) as u64)
    }

    pub(crate) fn insert(self, filter: &mut [u8], member: Member) {
        self.bits_of(member).for_each(|(byte, bit)| filter[byte] |= bit);
    }

    pub(crate) fn contains(self, filter: &[u8], member: Member) -> bool {
        self.bits_of(member).all(|(byte, bit)| filter[byte] & bit != 0)
    }

    /// Enhanced double hashing. Bits count from the top of a byte, as `SETBIT` does.
    fn bits_of(self, member: Member) -> impl Iterator<Item = (usize, u8)> {
        let bits = u64::from(self.bits);
        let [mut position, mut stride] = Self::hashes(member).map(|hash| hash % bits);
        (1..=u64::from(self.hashes)).map(move |step| {
            let bit = (HEADER + (position / 8) as usize, 0x80 >> (position % 8));
            (position, stride) = ((position + stride) % bits, (stride + step) % bits);
            bit
        })
    }
}

pub(crate) fn put_in_doubt(filter: &mut [u8]) {
    filter[Stamp::LEN] |= IN_DOUBT;
}

pub(crate) fn is_in_doubt(bytes: &[u8]) -> bool {
    Kind::of(bytes) == Some(Kind::Bloom)
        && bytes.get(Stamp::LEN) == Some(&(FORMAT_VERSION | IN_DOUBT))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bit_positions_are_a_stored_format() {
        let layout = Layout { hashes: 4, bits: 1000 };
        let bits: Vec<_> = layout.bits_of(Member((0xFFFF_0000_0000_0BB9 << 64) | 0x0BB7)).collect();
        // Positions 999, 0, 2 and 6: the stride starts at 3001 mod 1000 and grows by 1, then 2.
        assert_eq!(bits, [(146, 0x01), (22, 0x80), (22, 0x20), (22, 0x02)]);
    }

    #[test]
    fn the_size_gives_the_rate_asked_for() {
        for rate in [0.5, 0.3, 0.1, 0.03, 0.01, 0.001, 1e-6] {
            let Layout { hashes, bits } = Layout::sized(1_000_000, rate);
            let hashes = f64::from(hashes);
            let expected = (1.0 - (-hashes * 1e6 / f64::from(bits)).exp()).powf(hashes);
            assert!((0.9..1.1).contains(&(expected / rate)), "{expected} for {rate}");
        }
    }
}
