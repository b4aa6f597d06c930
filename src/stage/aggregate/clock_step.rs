//! How [`AggregateStage`] handles a system clock that steps, or that is stale because it has not been set since boot.

use super::sample_extractor::TimedReading;
use super::window_state::{MIN_TIME_MS, WindowEdit};
use super::{AggregateStage, CLOCK_STEP_THRESHOLD_MS};
use crate::message::{Message, StageTime};
use crate::stage::StageOutput;
use crate::stage::clock_step::EARLIEST_PLAUSIBLE_MS;

/// The system clock counts as stale if this many messages were ahead of it, and none has agreed with it.
const MAX_DISAGREEING_MESSAGES: u32 = 10;

/// What the timestamps of the messages since the start reveal about the system clock.
#[derive(Default)]
pub struct ClockEvidence {
    /// A message had a timestamp that was not too far ahead of the system clock.
    pub has_agreed: bool,
    disagreeing_count: u32,
}

impl AggregateStage {
    /// Excludes a wall clock step of `step_ms`, which has led to `now`, from the open windows and idle timeouts.
    #[cold]
    pub(super) fn handle_clock_step(&mut self, step_ms: i64, now: StageTime, next: &mut dyn StageOutput) {
        let before_step = StageTime { epoch_ms: now.epoch_ms - step_ms, ..now };
        if self.spec.event_time.is_some() {
            self.shift_receive_times(step_ms, now, next);
        } else if step_ms > 0 {
            // The windows end at the step and new ones begin after it. `push` handles a backward step.
            self.close_due_windows(before_step, next);
            self.flush_windows(before_step, next);
            for slot in self.states.list_slots() {
                self.states.get_mut(slot).restart_after_step(step_ms, now.epoch_ms, &self.spec);
            }
            self.clock.latest_ms = now.epoch_ms;
            self.clock.flushed_ms = if self.spec.is_aligned() { now.epoch_ms } else { MIN_TIME_MS };
        }
    }

    /// Moves each key's idle timeout by `step_ms`. A key whose timestamps come from the clock that stepped, as those
    /// of an adapter on this machine do, is flushed and removed instead, because its timestamps step too.
    fn shift_receive_times(&mut self, step_ms: i64, now: StageTime, next: &mut dyn StageOutput) {
        for slot in self.states.list_slots() {
            let state = self.states.get_mut(slot);
            let newest_ms = state.newest_ms;
            let follows_system_clock = (newest_ms - state.received_ms).abs() < CLOCK_STEP_THRESHOLD_MS;
            state.received_ms += step_ms;
            if follows_system_clock && step_ms > 2 * CLOCK_STEP_THRESHOLD_MS {
                self.apply_edit(slot, WindowEdit::Flush(newest_ms + 1), now, next);
                self.states.remove(slot);
            } else {
                self.schedule_or_evict(slot, now.epoch_ms);
            }
        }
    }

    /// Returns the latest acceptable timestamp for `message`, which has `readings` after `system_limit_ms`.
    ///
    /// A stale system clock is no reference, so the key's own previous timestamp is used instead.
    #[cold]
    pub(super) fn compute_future_limit_ms(
        &mut self,
        readings: &[TimedReading],
        system_limit_ms: i64,
        max_future_ms: i64,
        message: &Message,
    ) -> i64 {
        let evidence = &mut self.clock_evidence;
        evidence.has_agreed |= readings.iter().any(|reading| reading.time_ms <= system_limit_ms);
        evidence.disagreeing_count = evidence.disagreeing_count.saturating_add(1);
        let is_unset = message.delivery.recv_ms < EARLIEST_PLAUSIBLE_MS
            && readings.iter().any(|reading| reading.time_ms >= EARLIEST_PLAUSIBLE_MS);
        if !is_unset && (evidence.has_agreed || evidence.disagreeing_count <= MAX_DISAGREEING_MESSAGES) {
            return system_limit_ms;
        }
        let key_time_ms = match self.states.find_slot(self.key_extractor.extract_key(message)) {
            Some(slot) => {
                let state = self.states.get(slot);
                state.newest_ms + (message.latest_activity_ms() - state.received_ms).max(0)
            }
            None => readings.iter().map(|reading| reading.time_ms).min().unwrap_or(MIN_TIME_MS),
        };
        system_limit_ms.max(key_time_ms + max_future_ms)
    }
}
