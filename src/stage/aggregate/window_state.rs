//! [`WindowState`], the windows of one key: its open panes, and the completed panes of its hopping windows.
//!
//! A state changes only through [`WindowEdit`]s, and applying an edit with a given [`WindowSpec`] is deterministic.
//! The journal therefore stores the edits, and the cost of a commit does not depend on the size of the state.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::panes::{Pane, PaneQueue};
use super::reducer::Reducer;
use super::sample::Sample;
use super::summary::WindowSummary;
use super::two_stack::TwoStackAggregator;
use super::window_spec::{EventTimePolicy, WindowKind, WindowSpec};
use crate::state::keyed_state::KeyState;
use crate::state::{OwnedValue, ResultTemplate};

/// The capacity of a key's reorder buffer. When it is exceeded, the watermark advances to the oldest sample.
const MAX_REORDER_SAMPLES: usize = 10_000;
/// The minimum time without messages that closes a key's event-time windows, if `time.idle` is not set.
pub const DEFAULT_IDLE_TIMEOUT_MS: i64 = 30_000;
/// A time before all valid timestamps, to which durations can be added or subtracted without overflow.
pub const MIN_TIME_MS: i64 = i64::MIN / 4;

/// The windows of one key. Stored in the journal.
#[derive(Serialize, Deserialize)]
pub struct WindowState {
    template: ResultTemplate,
    /// Whether `template` is unset or has been used for a result.
    pub needs_template: bool,
    /// The samples that the watermark has not reached, sorted by time. Used if the spec requires sorting.
    reorder_buffer: VecDeque<Sample>,
    /// The open panes. There are several only with event time, if the spec does not require sorting.
    panes: PaneQueue,
    /// The closed panes that the next hopping window includes.
    completed_panes: Option<Box<TwoStackAggregator>>,
    /// The initial summary of the next pane, which has the last value for order-dependent reducers.
    next_summary: Option<Box<WindowSummary>>,
    /// The identifier of the current batch.
    batch: OwnedValue,
    /// The greatest time of any sample.
    pub newest_ms: i64,
    /// The receive time of the most recently added sample.
    pub received_ms: i64,
    /// The earliest sample time that is still accepted.
    pub accept_from_ms: i64,
    /// The time at which a flush or an idle timeout last closed windows early.
    flushed_ms: i64,
    /// The time at which an idle timeout last emptied `completed_panes`.
    emptied_ms: i64,
}

/// A change to a [`WindowState`]. Stored in the journal.
#[derive(Serialize, Deserialize)]
pub enum WindowEdit {
    /// Sets the template of the next result.
    Template(ResultTemplate),
    /// Adds a sample. The second field is its receive time minus its timestamp, in milliseconds.
    Add(Sample, i64),
    /// Advances the watermark: no more samples before this time are expected.
    Advance(i64),
    /// Closes a count window that has reached its size.
    Full,
    /// Closes the windows of a key whose idle timeout has expired.
    Idle,
    /// Closes the open window early, at this time.
    Flush(i64),
}

/// The data from which a window's result is built.
pub struct ClosedWindow<'a> {
    pub template: &'a ResultTemplate,
    pub summary: &'a WindowSummary,
    pub bounds: Range<i64>,
    pub is_partial: bool,
    pub batch: &'a OwnedValue,
}

/// The callback that receives each window that an edit closes.
type WindowCallback<'a> = &'a mut dyn FnMut(ClosedWindow);

impl KeyState for WindowState {
    type Edit = WindowEdit;
}

impl WindowState {
    /// Creates an empty state. `flushed_ms` is the time at which a flush last closed the windows of all keys.
    pub fn new(flushed_ms: i64) -> Self {
        WindowState {
            template: ResultTemplate::default(),
            needs_template: true,
            reorder_buffer: VecDeque::new(),
            panes: PaneQueue::default(),
            completed_panes: None,
            next_summary: None,
            batch: OwnedValue::Null,
            newest_ms: MIN_TIME_MS,
            received_ms: MIN_TIME_MS,
            accept_from_ms: flushed_ms,
            flushed_ms,
            emptied_ms: MIN_TIME_MS,
        }
    }

    /// Applies `edit` and calls `emit` for each window that it closes.
    #[inline]
    pub fn apply_edit(&mut self, edit: WindowEdit, spec: &WindowSpec, emit: WindowCallback) {
        match edit {
            WindowEdit::Template(template) => {
                self.template = template;
                self.needs_template = false;
            }
            WindowEdit::Add(sample, delay_ms) => {
                self.newest_ms = self.newest_ms.max(sample.time_ms);
                self.received_ms = sample.time_ms + delay_ms;
                if spec.requires_sorting() {
                    self.buffer_sample(sample, spec, emit);
                } else {
                    self.accumulate_sample(sample, spec, emit);
                }
            }
            WindowEdit::Advance(watermark_ms) => self.advance_watermark(watermark_ms, spec, emit),
            WindowEdit::Full => self.close_window_early(self.newest_ms, false, spec, emit),
            WindowEdit::Idle => {
                // This closes every window except a batch, whose end is `i64::MAX`.
                self.advance_watermark(i64::MAX - 1, spec, emit);
                if spec.event_time.is_some_and(|policy| policy.idle_timeout_ms.is_some()) {
                    self.close_window_early(self.newest_ms, false, spec, emit);
                }
                self.accept_from_ms = self.newest_ms + 1;
                self.flushed_ms = self.accept_from_ms;
                self.emptied_ms = self.accept_from_ms;
            }
            WindowEdit::Flush(flush_ms) => {
                self.advance_watermark(flush_ms, spec, emit);
                if let Some(pane) = self.panes.first() {
                    self.flushed_ms = flush_ms.max(pane.bounds.start + 1);
                    self.close_window_early(self.flushed_ms, true, spec, emit);
                }
                self.accept_from_ms = self.accept_from_ms.max(flush_ms).max(self.flushed_ms);
            }
        }
    }

    /// Makes the next window of a flushed state begin at `now_ms`, after a forward clock step of `step_ms`.
    pub fn restart_after_step(&mut self, step_ms: i64, now_ms: i64, spec: &WindowSpec) {
        self.received_ms += step_ms;
        self.accept_from_ms = now_ms;
        self.flushed_ms = now_ms;
        self.emptied_ms = now_ms;
        self.completed_panes = None;
        // A rate is divided by the time since the previous value, which would include the step.
        if spec.reducers.contains(&Reducer::Rate) {
            self.next_summary = None;
        }
    }

    /// Returns whether a sample at `time_ms` is too late to be added when the watermark is at `watermark_ms`.
    #[inline]
    pub fn is_late(&self, time_ms: i64, watermark_ms: i64, spec: &WindowSpec) -> bool {
        if time_ms < self.accept_from_ms {
            return true;
        }
        time_ms < watermark_ms && (spec.requires_sorting() || spec.compute_pane_bounds(time_ms).end <= watermark_ms)
    }

    /// Returns the earliest watermark that closes a window or releases a sample from the reorder buffer.
    #[inline]
    pub fn next_change_ms(&self) -> Option<i64> {
        let oldest_sample_ms = self.reorder_buffer.front().map(|sample| sample.time_ms);
        self.next_end_ms().into_iter().chain(oldest_sample_ms).min()
    }

    /// Returns the number of values in the oldest open pane.
    pub fn value_count(&self) -> u64 {
        self.panes.first().map_or_default(|pane| pane.summary.count)
    }

    /// Returns whether the state has no samples for a future result.
    pub fn is_empty(&self) -> bool {
        self.panes.first().is_none() && self.next_change_ms().is_none()
    }

    pub fn flushed_ms(&self) -> i64 {
        self.flushed_ms
    }

    /// Returns the receive time at which the key's idle timeout expires, or `None` if that would close no window.
    ///
    /// Without `time.idle`, the timeout is the time that the watermark would need to reach the end of the last window,
    /// and at least [`DEFAULT_IDLE_TIMEOUT_MS`].
    pub fn compute_idle_deadline_ms(&self, policy: EventTimePolicy, spec: &WindowSpec) -> Option<i64> {
        if let Some(timeout_ms) = policy.idle_timeout_ms {
            return (!self.is_empty()).then(|| self.received_ms + timeout_ms);
        }
        self.next_change_ms()?;
        let remaining_ms = match spec.compute_pane_bounds(self.newest_ms).end {
            i64::MAX => 0,
            end_ms => end_ms + spec.overlap_ms() - self.newest_ms,
        };
        Some(self.received_ms + (remaining_ms + policy.lateness_ms).max(DEFAULT_IDLE_TIMEOUT_MS))
    }

    /// Returns the end of the next window to close. Count and batch windows have no end time.
    #[inline]
    fn next_end_ms(&self) -> Option<i64> {
        let end_ms = match &self.completed_panes {
            Some(completed_panes) => completed_panes.end_ms,
            None => self.panes.first()?.bounds.end,
        };
        (end_ms < i64::MAX).then_some(end_ms)
    }

    /// Inserts `sample` into the reorder buffer, after any samples with the same time.
    fn buffer_sample(&mut self, sample: Sample, spec: &WindowSpec, emit: WindowCallback) {
        if self.reorder_buffer.back().is_none_or(|newest| newest.time_ms <= sample.time_ms) {
            self.reorder_buffer.push_back(sample);
        } else {
            let index = self.reorder_buffer.partition_point(|other| other.time_ms <= sample.time_ms);
            self.reorder_buffer.insert(index, sample);
        }
        if self.reorder_buffer.len() > MAX_REORDER_SAMPLES {
            self.advance_watermark(self.reorder_buffer[0].time_ms, spec, emit);
        }
    }

    /// Accumulates the buffered samples up to `watermark_ms`, and closes the windows that end at or before it.
    fn advance_watermark(&mut self, watermark_ms: i64, spec: &WindowSpec, emit: WindowCallback) {
        while let Some(sample) = self.reorder_buffer.pop_front_if(|sample| sample.time_ms <= watermark_ms) {
            self.accept_from_ms = sample.time_ms;
            self.accumulate_sample(sample, spec, emit);
        }
        self.close_windows_until(watermark_ms, spec, emit);
    }

    /// Adds `sample` to the summary of its pane, which is opened if necessary.
    #[inline]
    fn accumulate_sample(&mut self, mut sample: Sample, spec: &WindowSpec, emit: WindowCallback) {
        let time_ms = sample.time_ms;
        // When samples are accumulated in time order, each one closes the windows that end before it.
        if spec.event_time.is_none() || spec.requires_sorting() {
            self.close_windows_until(time_ms, spec, emit);
        }
        if let Some(batch) = sample.batch.take()
            && batch != self.batch
        {
            // The previous batch ends where this one starts.
            for pane in self.panes.iter_mut() {
                pane.last_ms = time_ms;
            }
            self.close_window_early(time_ms, false, spec, emit);
            self.batch = batch;
            self.flushed_ms = MIN_TIME_MS;
        }
        let pane = self
            .panes
            .get_or_insert_with(time_ms, || open_pane(time_ms, self.flushed_ms, self.next_summary.take(), spec));
        pane.summary.add(&sample);
        pane.last_ms = time_ms;
        if let WindowKind::Gap(gap_ms) = spec.kind {
            pane.bounds.end = time_ms + gap_ms;
        }
    }

    #[inline]
    fn close_windows_until(&mut self, time_ms: i64, spec: &WindowSpec, emit: WindowCallback) {
        while let Some(end_ms) = self.next_end_ms()
            && end_ms <= time_ms
        {
            self.close_window(end_ms, end_ms, false, spec, emit);
        }
    }

    /// Closes the oldest open window, if there is one, at `close_ms`. A flush before its end makes it partial.
    fn close_window_early(&mut self, close_ms: i64, is_flush: bool, spec: &WindowSpec, emit: WindowCallback) {
        if let Some(end_ms) = self.panes.first().map(|pane| pane.bounds.end) {
            self.close_window(end_ms, close_ms, is_flush && close_ms < end_ms, spec, emit);
        }
    }

    /// Closes the window whose scheduled end is `end_ms`. `close_ms` is its actual end, which may be earlier.
    fn close_window(&mut self, end_ms: i64, close_ms: i64, is_partial: bool, spec: &WindowSpec, emit: WindowCallback) {
        let mut pane = self.panes.take_ending_at(end_ms);
        if let Some(Pane { summary, .. }) = &mut pane {
            summary.finish();
            self.next_summary = spec.is_order_dependent.then(|| summary.create_successor(&spec.reducers).into());
        }
        let (length_ms, every_ms) = match spec.kind {
            WindowKind::Fixed { length_ms, every_ms } if every_ms < length_ms => (length_ms, every_ms),
            // Every other kind of window consists of one pane.
            _ => {
                if let Some(pane) = &pane {
                    let bounds = pane.bounds.start..if spec.is_aligned() { close_ms } else { pane.last_ms };
                    self.emit_window(&pane.summary, bounds, is_partial || pane.is_partial, emit);
                }
                return;
            }
        };

        // If a flush during the last hop emitted the start of this hopping window, only its remainder is emitted now.
        // The following windows still have their full length.
        let mut is_emitted = (end_ms - every_ms + 1..close_ms).contains(&self.flushed_ms);
        let mut completed_panes = self.completed_panes.take().unwrap_or_default();
        if let Some(pane) = pane {
            if pane.is_partial {
                self.emit_window(&pane.summary, pane.bounds.start..close_ms, true, emit);
                is_emitted = true;
            }
            completed_panes.push(end_ms, pane.summary);
        }
        if !is_emitted && let Some(total) = completed_panes.compute_total() {
            let start_ms = end_ms - length_ms;
            let bounds = start_ms.max(self.emptied_ms)..close_ms;
            self.emit_window(&total, bounds, is_partial || start_ms < self.emptied_ms, emit);
        }
        completed_panes.end_ms = if close_ms < end_ms { end_ms } else { end_ms + every_ms };
        completed_panes.evict_until(completed_panes.end_ms - length_ms);
        self.completed_panes = (!completed_panes.is_empty()).then_some(completed_panes);
    }

    fn emit_window(&mut self, summary: &WindowSummary, bounds: Range<i64>, is_partial: bool, emit: WindowCallback) {
        emit(ClosedWindow { template: &self.template, summary, bounds, is_partial, batch: &self.batch });
        self.needs_template = true;
    }
}

/// Creates the pane for a sample at `time_ms`. It is partial if it continues a window that was closed at `flushed_ms`.
#[inline(never)]
fn open_pane(time_ms: i64, flushed_ms: i64, initial_summary: Option<Box<WindowSummary>>, spec: &WindowSpec) -> Pane {
    let mut bounds = spec.compute_pane_bounds(time_ms);
    let is_partial = match spec.kind {
        WindowKind::Fixed { .. } | WindowKind::ShiftSchedule(_) => bounds.start < flushed_ms,
        WindowKind::Gap(gap_ms) => time_ms < flushed_ms + gap_ms - 1,
        WindowKind::Batch => flushed_ms > MIN_TIME_MS,
        WindowKind::Count(_) => false,
    };
    bounds.start = bounds.start.max(flushed_ms.min(time_ms));
    let summary = initial_summary.map_or_else(|| WindowSummary::new(&spec.reducers), |summary| *summary);
    Pane { bounds, last_ms: time_ms, is_partial, summary }
}
