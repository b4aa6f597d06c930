//! [`PartitionCursor`], which tracks how far one partition has been processed, and from which offset another
//! group member could rebuild its open windows.
//!
//! A window contains only records from the last `lookback_ms` of the clock. Processing the partition again from
//! a record at least that old, with the same clock readings and the output discarded, gives the same open windows.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::client::kafka::{OffsetCommit, ReplayPlan};

/// The number of replay start points that are kept per lookback period.
const START_POINTS_PER_LOOKBACK: i64 = 32;
/// Keeps a serialized [`ReplayPlan`] within a broker's limit of 4,096 bytes of offset metadata.
const MAX_CLOCK_JUMPS: usize = 100;

/// An offset, and the clock reading just before its record.
type ClockPoint = (i64, i64);

/// The field order is part of the journal's format.
#[derive(Default, Serialize, Deserialize)]
pub struct PartitionCursor {
    /// `None` until a record has been processed.
    pub next_offset: Option<i64>,
    pub clock_ms: i64,
    /// The clock reading at the last record. `clock_ms` advances beyond it while the partition is idle.
    last_record_ms: i64,
    start_points: VecDeque<ClockPoint>,
    /// The points at which the clock was ahead of the records' timestamps.
    clock_jumps: VecDeque<ClockPoint>,
    /// The points of a [`ReplayPlan`] that have not been reached yet.
    replay_points: VecDeque<ClockPoint>,
}

impl PartitionCursor {
    pub fn from_replay_plan(plan: ReplayPlan) -> Self {
        PartitionCursor { replay_points: plan.clock.into(), ..Self::default() }
    }

    pub fn is_replaying(&self) -> bool {
        !self.replay_points.is_empty()
    }

    /// Applies the replay points up to and including `offset`, and returns whether there were any.
    pub fn replay_through(&mut self, offset: i64) -> bool {
        let point_count = self.replay_points.len();
        while let Some((_, clock_ms)) = self.replay_points.pop_front_if(|(point_offset, _)| *point_offset <= offset) {
            self.clock_ms = self.clock_ms.max(clock_ms);
        }
        self.replay_points.len() < point_count
    }

    /// Moves the cursor past the record at `offset`, and advances the clock to `epoch_ms` if that is later.
    #[inline]
    pub fn advance_to_record(&mut self, offset: i64, epoch_ms: i64, lookback_ms: i64) {
        if lookback_ms > 0 {
            let point = (offset, self.clock_ms);
            let interval_ms = lookback_ms / START_POINTS_PER_LOOKBACK;
            if self.start_points.back().is_none_or(|(_, start_ms)| self.clock_ms - start_ms > interval_ms) {
                self.start_points.push_back(point);
            }
            if self.clock_ms > self.last_record_ms.max(epoch_ms) {
                self.clock_jumps.push_back(point);
            }
        }
        self.clock_ms = self.clock_ms.max(epoch_ms);
        self.last_record_ms = self.clock_ms;
        self.next_offset = Some(offset + 1);
    }

    /// Returns the offset to commit to the group, and discards the points before it. Returns `None` before the
    /// first record and during a replay, when the group's offset is at least as recent.
    pub fn compute_offset_commit(&mut self, lookback_ms: i64) -> Option<OffsetCommit> {
        let end = (self.next_offset.filter(|_| !self.is_replaying())?, self.clock_ms);
        let closed_ms = self.clock_ms - lookback_ms;
        if self.last_record_ms <= closed_ms {
            self.start_points.clear();
        }
        while self.start_points.get(1).is_some_and(|(_, start_ms)| *start_ms <= closed_ms) {
            self.start_points.pop_front();
        }
        let start = self.start_points.front().copied().unwrap_or(end);
        self.clock_jumps.retain(|(offset, _)| *offset > start.0);
        self.clock_jumps.drain(..self.clock_jumps.len().saturating_sub(MAX_CLOCK_JUMPS));
        let mut clock: Vec<_> = [start].into_iter().chain(self.clock_jumps.iter().copied()).chain([end]).collect();
        clock.dedup();
        Some(OffsetCommit { offset: start.0, replay: ReplayPlan { version: ReplayPlan::VERSION, clock } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replay_gives_every_record_of_an_open_window_its_original_clock_reading() {
        const LOOKBACK_MS: i64 = 1000;
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut cursor = PartitionCursor::default();
            let mut records = Vec::new();
            let mut time_ms = 5000;
            for offset in 0..random.i64(1..300) {
                time_ms += random.i64(0..60);
                let epoch_ms = time_ms - random.i64(0..100);
                cursor.advance_to_record(offset, epoch_ms, LOOKBACK_MS);
                records.push((epoch_ms, cursor.clock_ms));
                if random.u8(..20) == 0 {
                    cursor.clock_ms += random.i64(0..1500);
                }
                if random.bool() {
                    cursor.compute_offset_commit(LOOKBACK_MS);
                }
            }
            let commit = cursor.compute_offset_commit(LOOKBACK_MS).unwrap();
            let mut replica = PartitionCursor::from_replay_plan(commit.replay);
            for (offset, &(epoch_ms, original_ms)) in (0..).zip(&records) {
                if offset < commit.offset {
                    assert!(original_ms <= cursor.clock_ms - LOOKBACK_MS, "seed {seed}");
                    continue;
                }
                replica.replay_through(offset);
                replica.advance_to_record(offset, epoch_ms, LOOKBACK_MS);
                assert!(replica.is_replaying() && replica.clock_ms == original_ms, "seed {seed}");
            }
            replica.replay_through(records.len() as i64);
            assert!(!replica.is_replaying() && replica.clock_ms == cursor.clock_ms, "seed {seed}");
        }
    }
}
