//! [`QuantileSketch`], the accumulator of a `WindowSummary` for the median and percentiles.

use serde::{Deserialize, Serialize};

/// The sketch is exact for up to this many distinct numbers.
const MAX_BUCKETS: usize = 512;
/// An `f64` has 52 fraction bits. With 6 remaining, a bucket's midpoint is within 0.8% of every number in it.
const MAX_DROPPED_BITS: u32 = 46;

/// A histogram whose buckets contain floats with the same leading bits. It drops as few low bits as possible,
/// which preserves the resolution of a signal with a small range around a large value. Stored in the journal.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct QuantileSketch {
    dropped_bits: u32,
    /// Pairs of a value from [`to_ordered_bits`] and its count. The first `compacted_len` are sorted and distinct.
    buckets: Vec<(i64, u64)>,
    compacted_len: usize,
}

/// Maps the `bits` of a float to an integer with the same sort order. The function is its own inverse.
fn to_ordered_bits(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

impl QuantileSketch {
    #[inline]
    pub fn add(&mut self, number: f64) {
        self.buckets.push((to_ordered_bits(number.to_bits() as i64), 1));
        if self.buckets.len() >= self.compacted_len + MAX_BUCKETS {
            self.compact();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.dropped_bits = self.dropped_bits.max(other.dropped_bits);
        self.buckets.extend(&other.buckets);
        self.compact();
    }

    /// Sorts and merges the buckets. Increases `dropped_bits` until at most [`MAX_BUCKETS`] remain, or to its limit.
    pub fn compact(&mut self) {
        self.buckets.sort_by_key(|(value, _)| *value);
        self.merge_adjacent_buckets();
        while self.buckets.len() > MAX_BUCKETS && self.dropped_bits != MAX_DROPPED_BITS {
            // No buckets merge until all bits that distinguish the two closest values are dropped.
            let differences = self.buckets.array_windows().map(|[(lower, _), (upper, _)]| (lower ^ upper) as u64);
            let required_bits = u64::BITS - differences.min().unwrap_or(0).leading_zeros();
            self.dropped_bits = required_bits.clamp(self.dropped_bits + 1, MAX_DROPPED_BITS);
            self.merge_adjacent_buckets();
        }
        self.compacted_len = self.buckets.len();
    }

    /// Merges the sorted buckets whose values differ only in the dropped bits.
    /// A bucket that contains different values is represented by its midpoint.
    fn merge_adjacent_buckets(&mut self) {
        let bits = self.dropped_bits;
        self.buckets.dedup_by(|(value, count), (previous_value, previous_count)| {
            if *value >> bits != *previous_value >> bits {
                return false;
            }
            if value != previous_value {
                *previous_value = (*previous_value >> bits << bits) + (1 << bits >> 1);
            }
            *previous_count += *count;
            true
        });
    }

    /// Returns the percentile `percent`, interpolated linearly between the two nearest ranks like the spreadsheet
    /// function `PERCENTILE.INC`. Requires a call of [`Self::compact`] after the last [`Self::add`].
    pub fn compute_percentile(&self, percent: u8) -> Option<f64> {
        let total_count: u64 = self.buckets.iter().map(|(_, count)| count).sum();
        let rank = total_count.checked_sub(1)? as f64 * f64::from(percent) / 100.0;
        let lower = self.find_value_at_rank(rank.floor() as u64)?;
        let upper = self.find_value_at_rank(rank.ceil() as u64)?;
        Some(if lower == upper { lower } else { lower * (1.0 - rank.fract()) + upper * rank.fract() })
    }

    /// Returns the number at the zero-based `rank` in ascending order.
    fn find_value_at_rank(&self, rank: u64) -> Option<f64> {
        let mut cumulative_count = 0;
        for &(value, count) in &self.buckets {
            cumulative_count += count;
            if cumulative_count > rank {
                return Some(f64::from_bits(to_ordered_bits(value) as u64));
            }
        }
        None
    }
}
