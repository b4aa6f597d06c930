//! [`SequenceTracker`] detects lost messages from an edge node's `seq` numbers, and tolerates reordering.

use serde::{Deserialize, Serialize};

/// A number that is at least this far ahead of the expected one, modulo 256, is treated as being behind it.
const HALF_RANGE: u8 = 128;

/// Tracks a node's `seq` counter, which wraps from 255 to 0. Stored in the journal with postcard.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SequenceTracker {
    expected: Option<u8>,
    /// The skipped numbers, which may still arrive out of order.
    missing: Vec<u8>,
    /// A message is lost, and no later arrival can close the gap.
    has_permanent_gap: bool,
}

impl SequenceTracker {
    pub fn record_number(&mut self, seq: u8) {
        let expected = self.expected.unwrap_or(seq);
        let distance = seq.wrapping_sub(expected);
        let is_missing = self.missing.contains(&seq);
        if is_missing && distance >= HALF_RANGE {
            // A late arrival closes its gap and does not advance the counter.
            self.missing.retain(|missing| *missing != seq);
            return;
        }
        if !is_missing && usize::from(distance) + self.missing.len() < HALF_RANGE.into() {
            self.missing.extend((0..distance).map(|offset| expected.wrapping_add(offset)));
        } else {
            self.has_permanent_gap = true;
        }
        self.expected = Some(seq.wrapping_add(1));
    }

    pub fn has_gap(&self) -> bool {
        self.has_permanent_gap || !self.missing.is_empty()
    }

    pub fn clear_gaps(&mut self) {
        *self = SequenceTracker { expected: self.expected, ..SequenceTracker::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn has_gap(numbers: impl IntoIterator<Item = u32>) -> bool {
        let mut sequence = SequenceTracker::default();
        for seq in numbers {
            sequence.record_number(seq as u8);
        }
        sequence.has_gap()
    }

    #[test]
    fn tolerates_wraparound_and_reordering() {
        assert!(!has_gap(7..1000) && !has_gap([254, 1, 0, 255, 2]));
    }

    #[test]
    fn reports_a_lost_number_even_after_wraparound() {
        assert!(has_gap([0, 2]) && has_gap([0, 200]) && has_gap((0..1000).filter(|seq| *seq != 5)));
    }
}
