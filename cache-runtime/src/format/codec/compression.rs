//! LZ4 for large payloads. This is a stored format: [`PREFIX`], the payload's length in four bytes,
//! and one LZ4 block.

use std::borrow::Cow;

use lz4_flex::block;

use super::wire::RESERVED;

const PREFIX: [u8; 2] = [RESERVED, b'Z'];

/// A larger payload is stored as it is, so that a damaged length cannot make a reader allocate more.
const LARGEST: usize = 64 << 20;

/// No LZ4 block expands further, so a few bytes cannot claim [`LARGEST`] either.
const MAX_RATIO: usize = 255;

/// `None` unless it saves an eighth, as every reader pays to undo it.
pub(super) fn compress(payload: &[u8]) -> Option<Vec<u8>> {
    let length = u32::try_from(payload.len()).ok().filter(|_| payload.len() <= LARGEST)?;
    let compressed = [&PREFIX[..], &length.to_be_bytes(), &block::compress(payload)].concat();
    (compressed.len() <= payload.len() - payload.len() / 8).then_some(compressed)
}

/// What [`compress`] was given, or `stored` itself if it is not compressed. `None` if it is damaged.
#[inline]
pub(super) fn decompress(stored: &[u8]) -> Option<Cow<'_, [u8]>> {
    match stored.strip_prefix(&PREFIX) {
        Some(rest) => expand(rest).map(Cow::Owned),
        None => Some(Cow::Borrowed(stored)),
    }
}

fn expand(stored: &[u8]) -> Option<Vec<u8>> {
    let (length, compressed) = stored.split_first_chunk()?;
    let length = usize::try_from(u32::from_be_bytes(*length)).ok()?;
    if length > LARGEST.min(compressed.len().saturating_mul(MAX_RATIO)) {
        return None;
    }
    let mut payload = vec![0; length];
    (block::decompress_into(compressed, &mut payload).ok()? == length).then_some(payload)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_most_compressible_payload_is_within_the_ratio() {
        let payload = vec![0; 1 << 20];
        assert_eq!(decompress(&compress(&payload).unwrap()).unwrap(), payload);
    }

    #[test]
    fn a_length_that_is_not_the_payloads_is_refused() {
        let mut stored = compress(&[7; 2000]).unwrap();
        for length in [0, 1999, 2001, 1 << 20, u32::MAX] {
            stored[2..6].copy_from_slice(&length.to_be_bytes());
            assert_eq!(decompress(&stored), None, "{length}");
        }
    }

    #[test]
    fn a_sound_block_that_expands_past_the_limit_is_refused() {
        // One literal, a match that each `0xFF` lengthens by 255, and one more literal.
        let stored = |runs: usize| {
            let length = u32::try_from(21 + 255 * runs).unwrap().to_be_bytes();
            [&PREFIX[..], &length, b"\x1Fa\x01\x00", &vec![0xFF; runs], b"\x00\x10a"].concat()
        };
        assert_eq!(decompress(&stored(10)).unwrap(), vec![b'a'; 2571]);
        assert_eq!(decompress(&stored(LARGEST / 255 + 1)), None);
    }
}
