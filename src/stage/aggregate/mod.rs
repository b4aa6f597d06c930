//! The `aggregate` stage. In [`AggregateStage`], a [`SampleExtractor`] extracts a message's values, and the key's
//! [`WindowState`] assigns them to windows according to the [`WindowSpec`]. A `WindowSummary` accumulates each
//! window's values, and `result` builds its output message.

mod clock_step;
mod config;
mod counter;
mod panes;
mod quantiles;
mod reducer;
mod result;
mod sample;
mod sample_extractor;
mod series;
mod summary;
mod sums;
mod two_stack;
mod window_spec;
mod window_state;

pub use config::AggregateConfig;
use serde::{Deserialize, Serialize};

use self::clock_step::ClockEvidence;
use self::result::build_result_message;
use self::sample::Sample;
use self::sample_extractor::{SampleExtractor, TimedReading};
use self::window_spec::{EventTimePolicy, WindowKind, WindowSpec};
use self::window_state::{ClosedWindow, DEFAULT_IDLE_TIMEOUT_MS, MIN_TIME_MS, WindowEdit, WindowState};
use super::clock_step::StepDetector;
use super::key::KeyExtractor;
use super::path_monitor::PathMonitor;
use super::{FlushScope, Stage, StageError, StageOutput};
use crate::message::{Arena, Message, StageTime, reset_arena, time};
use crate::state::keyed_state::KeyedState;
use crate::state::{OwnedValue, PersistentState, ResultTemplate, append_postcard};

/// Stage time decreases by more than this only when the wall clock is set back.
const CLOCK_STEP_THRESHOLD_MS: i64 = 30_000;
/// For a message with at least this many values, saving the key's state costs less than saving an edit per value.
const FULL_SAVE_VALUE_COUNT: usize = 256;

struct AggregateStage {
    sample_extractor: SampleExtractor,
    key_extractor: KeyExtractor,
    path_monitor: PathMonitor,
    /// The spec that `states` were created with.
    spec: WindowSpec,
    /// The configured spec, if the restored `spec` differs from it. The next tick flushes the windows and applies it.
    pending_spec: Option<WindowSpec>,
    is_spec_saved: bool,
    clock: StageClock,
    step_detector: StepDetector,
    clock_evidence: ClockEvidence,
    states: KeyedState<WindowState>,
    arena: Arena,
}

/// The times that all keys share when windows use receive time. Stored in the journal at the start of each save.
#[derive(Clone, Copy, Deserialize, Serialize)]
struct StageClock {
    /// The stage time of the latest message or flush.
    latest_ms: i64,
    /// The time at which a flush last closed the open windows.
    flushed_ms: i64,
}

impl AggregateStage {
    fn new(
        spec: WindowSpec,
        sample_extractor: SampleExtractor,
        key_extractor: KeyExtractor,
        path_monitor: PathMonitor,
        max_keys: usize,
    ) -> Self {
        let states = KeyedState::new(max_keys, &()).with_label(key_extractor.format_label("aggregate"));
        AggregateStage {
            sample_extractor,
            key_extractor,
            path_monitor,
            spec,
            pending_spec: None,
            is_spec_saved: false,
            step_detector: StepDetector::default(),
            clock_evidence: ClockEvidence::default(),
            clock: StageClock { latest_ms: MIN_TIME_MS, flushed_ms: MIN_TIME_MS },
            states,
            arena: Arena::new(),
        }
    }

    /// Records `edit`, applies it to the state in `slot`, and emits the results of the windows that it closes.
    #[inline]
    fn apply_edit(&mut self, slot: usize, edit: WindowEdit, now: StageTime, next: &mut dyn StageOutput) {
        let is_idle_timeout = matches!(edit, WindowEdit::Idle);
        let state = self.states.get_mut_with_edit(slot, &edit);
        state.apply_edit(edit, &self.spec, &mut |mut window: ClosedWindow| {
            window.is_partial |= is_idle_timeout && self.spec.is_aligned() && window.bounds.end > now.epoch_ms;
            next.emit(&build_result_message(&window, &self.spec, now, &self.arena));
            reset_arena(&mut self.arena);
        });
    }

    /// Adds `reading` to the state in `slot` as a sample at `time_ms`.
    #[inline]
    fn add_reading(
        &mut self,
        slot: usize,
        reading: &TimedReading,
        time_ms: i64,
        message: &Message,
        next: &mut dyn StageOutput,
    ) {
        let now = message.stage_time;
        let is_event_time = self.spec.event_time.is_some();
        let sample = Sample {
            time_ms,
            value: OwnedValue::new(reading.value),
            quality: self.sample_extractor.check_reading(reading, message, next),
            is_catch_up: now.is_estimated && !is_event_time,
            batch: self.sample_extractor.batch.as_ref().and_then(|path| path.find_first(message)).map(OwnedValue::new),
        };
        let delay_ms = if is_event_time { message.latest_activity_ms() - time_ms } else { 0 };
        self.apply_edit(slot, WindowEdit::Add(sample, delay_ms), now, next);
    }

    /// Stores `message` as the template of the key's next result, if the key needs a template.
    #[inline]
    fn update_template(&mut self, slot: usize, message: &Message, next: &mut dyn StageOutput) {
        if self.states.get(slot).needs_template {
            let template = ResultTemplate::from_message(message, self.key_extractor.build_subject(message));
            self.apply_edit(slot, WindowEdit::Template(template), message.stage_time, next);
        }
    }

    fn push_by_receive_time(
        &mut self,
        slot: usize,
        readings: &[TimedReading],
        message: &Message,
        next: &mut dyn StageOutput,
    ) {
        let now = message.stage_time;
        let state = self.states.get(slot);
        let time_ms = now.epoch_ms.max(state.newest_ms).max(state.accept_from_ms);
        if readings.len() >= FULL_SAVE_VALUE_COUNT && self.spec.overlap_ms() == 0 {
            self.states.mark_dirty(slot);
        }
        for reading in readings {
            self.add_reading(slot, reading, time_ms, message, next);
        }
        // This follows the readings, because one that starts a new batch emits a result with the previous template.
        self.update_template(slot, message, next);
        if let WindowKind::Count(count) = self.spec.kind
            && self.states.get(slot).value_count() >= count
        {
            self.apply_edit(slot, WindowEdit::Full, now, next);
        }
        self.schedule_or_evict(slot, now.epoch_ms);
    }

    /// Adds `readings` by their timestamps and advances the key's watermark. Returns the late readings.
    fn push_by_event_time<'a>(
        &mut self,
        slot: usize,
        policy: EventTimePolicy,
        readings: &mut [TimedReading<'a>],
        message: &Message,
        next: &mut dyn StageOutput,
    ) -> Vec<TimedReading<'a>> {
        // Lateness is relative to the previous watermark, so that one message's samples never make each other late.
        let previous_watermark_ms = self.states.get(slot).newest_ms - policy.lateness_ms;
        let mut late_readings = Vec::new();
        readings.sort_by_key(|reading| reading.time_ms);
        self.update_template(slot, message, next);
        for reading in readings {
            if self.states.get(slot).is_late(reading.time_ms, previous_watermark_ms, &self.spec) {
                late_readings.push(*reading);
            } else {
                self.add_reading(slot, reading, reading.time_ms, message, next);
            }
        }
        let state = self.states.get(slot);
        let watermark_ms = state.newest_ms - policy.lateness_ms;
        let idle_deadline_ms = state.received_ms + policy.idle_timeout_ms.unwrap_or(DEFAULT_IDLE_TIMEOUT_MS);
        if state.next_change_ms().is_some_and(|change_ms| change_ms <= watermark_ms) {
            self.apply_edit(slot, WindowEdit::Advance(watermark_ms), message.stage_time, next);
        }
        self.states.schedule_timer(slot, idle_deadline_ms);
        late_readings
    }

    /// Sends the part of `message` that contains `readings` to `time.onLate`, or else reports it as failed with
    /// `reason`. `is_whole_message` is true if `message` has no other readings.
    #[cold]
    fn reject_readings(
        &self,
        readings: &[TimedReading],
        is_whole_message: bool,
        reason: &str,
        message: &Message,
        next: &mut dyn StageOutput,
    ) {
        let Some(first_reading) = readings.first() else { return };
        let Some(event_time) = &self.sample_extractor.event_time else { return };
        let rejected = if is_whole_message || !event_time.is_in_samples {
            *message
        } else {
            let mut indexes: Vec<_> = readings.iter().map(|reading| reading.element_index).collect();
            indexes.sort_unstable();
            indexes.dedup();
            message.with_samples(indexes.iter().map(|&index| message.samples()[index])).without_payload()
        };
        if event_time.has_late_output {
            next.emit_to_side(&rejected);
        } else {
            let timestamp = time::format_rfc3339(message.arena, first_reading.time_ms).to_text(message.arena);
            let error = format!(r#"the sample at {timestamp} {reason}; set "time.onLate" to route such samples"#);
            next.report_failure(&rejected, &error);
        }
    }

    /// Returns the stage time at which a window of `state` closes or, if `state` is empty, at which it expires.
    #[inline]
    fn compute_deadline_ms(&self, state: &WindowState) -> Option<i64> {
        if state.is_empty() {
            return Some(state.received_ms + self.spec.retention_ms());
        }
        match self.spec.event_time {
            Some(policy) => state.compute_idle_deadline_ms(policy, &self.spec),
            None => state.next_change_ms(),
        }
    }

    /// Schedules the timer of `slot`, or removes its key if the state is empty and has expired.
    #[inline]
    fn schedule_or_evict(&mut self, slot: usize, now_ms: i64) {
        let state = self.states.get(slot);
        let Some(deadline_ms) = self.compute_deadline_ms(state) else { return };
        if state.is_empty() && (deadline_ms <= now_ms || self.spec.retention_ms() == 0) {
            self.states.remove(slot);
        } else {
            self.states.schedule_timer(slot, deadline_ms);
        }
    }

    #[inline]
    fn close_due_windows(&mut self, now: StageTime, next: &mut dyn StageOutput) {
        // Each key advances to its timer's deadline, not to `now`, so that all keys' results are emitted in time order.
        while let Some((slot, timer_ms)) = self.states.pop_due(now.epoch_ms) {
            let state = self.states.get(slot);
            if !state.is_empty() && self.compute_deadline_ms(state).is_some_and(|deadline_ms| deadline_ms <= timer_ms) {
                let edit =
                    if self.spec.event_time.is_some() { WindowEdit::Idle } else { WindowEdit::Advance(timer_ms) };
                self.apply_edit(slot, edit, now, next);
            }
            self.schedule_or_evict(slot, now.epoch_ms);
        }
    }

    /// Emits the open windows and removes all keys.
    #[cold]
    fn flush_and_reset(&mut self, now: StageTime, next: &mut dyn StageOutput) {
        self.flush_windows(now, next);
        for slot in self.states.list_slots() {
            self.states.remove(slot);
        }
    }

    /// Closes the open windows of all keys: at `now` with receive time, else just after each key's newest sample.
    fn flush_windows(&mut self, now: StageTime, next: &mut dyn StageOutput) {
        let is_receive_time = self.spec.event_time.is_none();
        for slot in self.states.list_slots() {
            let state = self.states.get(slot);
            if state.is_empty() {
                continue;
            }
            let flush_ms = if is_receive_time { now.epoch_ms } else { state.newest_ms + 1 };
            self.apply_edit(slot, WindowEdit::Flush(flush_ms), now, next);
            if self.spec.is_aligned_to_receive_time() {
                self.clock.flushed_ms = self.clock.flushed_ms.max(self.states.get(slot).flushed_ms());
            }
            self.schedule_or_evict(slot, now.epoch_ms);
        }
    }
}

impl Stage for AggregateStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        let now = message.stage_time;
        self.path_monitor.check_message(message, next);
        let mut readings = self.sample_extractor.extract_readings(message)?;
        if readings.is_empty() || message.delivery.retained {
            next.report_filtered(message);
            return Ok(());
        }
        self.tick(now, next);
        let reading_count = readings.len();
        if let Some(event_time) = &self.sample_extractor.event_time {
            let max_future_ms = event_time.max_future_ms;
            let mut max_time_ms = message.delivery.recv_ms.max(now.epoch_ms) + max_future_ms;
            if readings.iter().all(|reading| reading.time_ms <= max_time_ms) {
                self.clock_evidence.has_agreed = true;
            } else {
                max_time_ms = self.compute_future_limit_ms(&readings, max_time_ms, max_future_ms, message);
            }
            let future_readings: Vec<_> = readings.drain_filter(|reading| reading.time_ms > max_time_ms).collect();
            let reason = "is more than maxFuture ahead of the system clock";
            self.reject_readings(&future_readings, readings.is_empty(), reason, message, next);
            if readings.is_empty() {
                return Ok(());
            }
        } else {
            let is_clock_set_back = now.epoch_ms < self.clock.latest_ms - CLOCK_STEP_THRESHOLD_MS;
            self.clock.latest_ms = now.epoch_ms;
            if is_clock_set_back {
                self.flush_and_reset(now, next);
                self.clock.flushed_ms = MIN_TIME_MS;
            }
        }

        let key = self.key_extractor.extract_key(message);
        let slot = self.states.find_or_insert(key, || WindowState::new(self.clock.flushed_ms))?;
        match self.spec.event_time {
            None => self.push_by_receive_time(slot, &readings, message, next),
            Some(policy) => {
                let late_readings = self.push_by_event_time(slot, policy, &mut readings, message, next);
                let is_whole_message = late_readings.len() == reading_count;
                self.reject_readings(
                    &late_readings,
                    is_whole_message,
                    "arrived too late for its window",
                    message,
                    next,
                );
            }
        }
        Ok(())
    }

    fn next_deadline(&self) -> Option<i64> {
        if self.pending_spec.is_some() { Some(0) } else { self.states.deadline() }
    }

    #[inline]
    fn tick(&mut self, now: StageTime, next: &mut dyn StageOutput) {
        if let Some(step_ms) = self.step_detector.detect_step(now) {
            self.handle_clock_step(step_ms, now, next);
        }
        self.close_due_windows(now, next);
        if let Some(spec) = self.pending_spec.take() {
            self.flush_and_reset(now, next);
            if !spec.is_aligned_to_receive_time() {
                self.clock.flushed_ms = MIN_TIME_MS;
            }
            self.spec = spec;
            self.is_spec_saved = false;
        }
    }

    fn flush(&mut self, scope: FlushScope, now: StageTime, next: &mut dyn StageOutput) {
        self.tick(now, next);
        if scope == FlushScope::AllWindows || !matches!(self.spec.kind, WindowKind::Count(_)) {
            self.clock.latest_ms = now.epoch_ms;
            self.flush_windows(now, next);
        }
    }

    fn as_persistent_state(&mut self) -> Option<&mut dyn PersistentState> {
        Some(self)
    }
}

/// A save consists of the [`StageClock`], an optional [`WindowSpec`] and the changes to the keys.
/// A save that includes the spec also includes every key, so it supersedes all earlier saves.
impl PersistentState for AggregateStage {
    fn has_changes(&self) -> bool {
        self.states.has_changes()
    }

    fn save_state(&mut self, is_snapshot: bool, buffer: &mut Vec<u8>) {
        let is_full_save = is_snapshot || !self.is_spec_saved;
        self.is_spec_saved = true;
        append_postcard(&(self.clock, is_full_save.then_some(&self.spec)), buffer);
        self.states.write_changes(is_full_save, buffer);
    }

    fn restore_state(&mut self, saves: &[Vec<u8>], _downtime_ms: i64) -> anyhow::Result<()> {
        let mut saved_spec = None;
        let mut changes = Vec::new();
        for save in saves {
            let ((clock, spec), key_changes) = postcard::take_from_bytes::<(StageClock, Option<WindowSpec>)>(save)?;
            if spec.is_some() {
                saved_spec = spec;
                changes.clear();
            }
            self.clock = clock;
            changes.push(key_changes);
        }
        let Some(saved_spec) = saved_spec else { return Ok(()) };
        // The windows that these edits close were emitted before the save, so their results are discarded.
        self.states.read_changes(changes, |state, edit| state.apply_edit(edit, &saved_spec, &mut |_| {}))?;
        self.pending_spec = None;
        if saved_spec != self.spec {
            self.pending_spec = Some(std::mem::replace(&mut self.spec, saved_spec));
        }
        Ok(())
    }
}
