//! [`BytePatch`], the payload difference in a `MessageDelta`. Consecutive payloads of one signal mostly have the
//! same bytes at the same offsets, so they are compared position by position.
//!
//! Format in the journal: a payload is divided into blocks of 64 words of 8 bytes. Each block is encoded as a 64-bit
//! mask of the words that differ, followed by those words. The bytes after the last complete word come last.

use serde::{Deserialize, Serialize};

type PayloadWord = [u8; 8];

const WORDS_PER_BLOCK: usize = u64::BITS as usize;

#[derive(Default, Serialize, Deserialize)]
pub struct BytePatch {
    /// The length of the patched payload.
    length: usize,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl BytePatch {
    /// Overwrites `old` with `new`, and replaces this patch with the one that makes the same change.
    #[inline]
    pub fn record_difference(&mut self, old: &mut Vec<u8>, new: &[u8]) {
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        old.reserve_exact(new.len().saturating_sub(old.len()));
        old.resize(new.len(), 0);
        let (old_words, old_tail) = old.as_chunks_mut();
        let (new_words, new_tail) = new.as_chunks();
        for (old_block, new_block) in old_words.chunks_mut(WORDS_PER_BLOCK).zip(new_words.chunks(WORDS_PER_BLOCK)) {
            let mask = compute_difference_mask(old_block, new_block);
            bytes.extend_from_slice(&mask.to_le_bytes());
            for index in iter_set_bits(mask) {
                old_block[index] = new_block[index];
                bytes.extend_from_slice(&new_block[index]);
            }
        }
        for (old_byte, &new_byte) in old_tail.iter_mut().zip(new_tail) {
            *old_byte = new_byte;
            bytes.push(new_byte);
        }
        *self = BytePatch { length: new.len(), bytes };
    }

    /// Applies the patch to `old`, which must be the payload that it was recorded from.
    pub fn apply(&self, old: &mut Vec<u8>) {
        old.resize(self.length, 0);
        let (old_words, old_tail) = old.as_chunks_mut();
        let (patch_words, patch_tail) = self.bytes.as_chunks();
        let mut patch_words = patch_words.iter().copied();
        for old_block in old_words.chunks_mut(WORDS_PER_BLOCK) {
            let mask = patch_words.next().map_or_default(u64::from_le_bytes);
            for (index, new_word) in iter_set_bits(mask).zip(&mut patch_words) {
                if let Some(old_word) = old_block.get_mut(index) {
                    *old_word = new_word;
                }
            }
        }
        for (old_byte, &new_byte) in old_tail.iter_mut().zip(patch_tail) {
            *old_byte = new_byte;
        }
    }
}

/// Returns a mask in which bit `i` is set if `old[i]` differs from `new[i]`.
/// Comparing fixed-size groups of eight words is twice as fast as a single loop.
#[inline]
fn compute_difference_mask(old: &[PayloadWord], new: &[PayloadWord]) -> u64 {
    let compare_group = |old: &[PayloadWord], new: &[PayloadWord]| {
        old.iter().zip(new).enumerate().fold(0, |mask, (index, (old, new))| mask | u64::from(old != new) << index)
    };
    let (old_groups, old_tail) = old.as_chunks::<8>();
    let (new_groups, new_tail) = new.as_chunks::<8>();
    let tail_mask = compare_group(old_tail, new_tail);
    old_groups.iter().zip(new_groups).rfold(tail_mask, |mask, (old, new)| mask << 8 | compare_group(old, new))
}

/// Returns the indexes of the bits that are set in `mask`, in ascending order.
#[inline]
fn iter_set_bits(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let index = mask.trailing_zeros() as usize;
        mask &= mask.checked_sub(1)?;
        Some(index)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn applying_a_patch_reproduces_the_new_payload() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut patch = BytePatch::default();
        let mut current = Vec::new();
        let mut restored = Vec::new();
        for _ in 0..500 {
            let mut new = current.clone();
            let length = *random.choice(&[0, 7, 8, 400, 511, 512, 2000]).unwrap() + random.usize(..2);
            new.resize(if random.bool() { length } else { new.len() }, 7);
            for _ in 0..random.usize(..=new.len().min(3)) {
                let index = random.usize(..new.len());
                new[index] = random.u8(..);
            }
            patch.record_difference(&mut current, &new);
            patch.apply(&mut restored);
            assert_eq!((&current, &restored), (&new, &new));
        }
    }

    #[test]
    fn one_changed_byte_adds_one_word_to_the_patch() {
        let mut patch = BytePatch::default();
        let mut old = vec![1; 640];
        patch.record_difference(&mut old, &Vec::from_iter((0..640).map(|index| u8::from(index != 99))));
        assert_eq!(patch.bytes.len(), 3 * size_of::<PayloadWord>());
    }
}
