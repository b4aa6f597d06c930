//! The accumulators of a `WindowSummary` that need samples in time order: [`TimeWeightedAverage`] and
//! [`StateAccumulator`]. Both are stored in the journal.
//!
//! Each value remains in effect until the next one. `create_successor` therefore passes the last value of one pane
//! to the accumulator of the next pane.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::message::{Arena, Value};
use crate::state::OwnedValue;

/// The number of distinct states per window that are counted separately. Further states are counted as `other`.
const MAX_STATES: usize = 64;

/// The two ends of a piecewise constant signal within a window.
/// The intervals between its first and last sample are returned to the caller, which accumulates them.
#[derive(Clone, Default, Serialize, Deserialize)]
struct StepFunction<T> {
    /// The value in effect at the start of the window.
    initial_value: Option<T>,
    observed: Option<SampleRange<T>>,
}

/// The first and the last of a sequence of samples.
#[derive(Clone, Serialize, Deserialize)]
struct SampleRange<T> {
    first_ms: i64,
    last_ms: i64,
    last_value: T,
}

impl<T: Clone> StepFunction<T> {
    fn current_value(&self) -> Option<&T> {
        self.observed.as_ref().map(|range| &range.last_value).or(self.initial_value.as_ref())
    }

    /// Appends one sample. Returns the previous sample's value and the milliseconds that it was in effect.
    #[inline]
    fn push(&mut self, time_ms: i64, value: T) -> Option<(T, i64)> {
        self.append_range(SampleRange { first_ms: time_ms, last_ms: time_ms, last_value: value })
    }

    /// Appends the samples of `later`. Returns the interval that its first sample ends, as [`Self::push`] does.
    fn merge(&mut self, later: &Self) -> Option<(T, i64)> {
        self.append_range(later.observed.clone()?)
    }

    #[inline]
    fn append_range(&mut self, later: SampleRange<T>) -> Option<(T, i64)> {
        let Some(observed) = &mut self.observed else {
            self.observed = Some(later);
            return None;
        };
        let duration_ms = (later.first_ms - observed.last_ms).max(0);
        observed.last_ms = later.last_ms;
        let previous_value = std::mem::replace(&mut observed.last_value, later.last_value);
        Some((previous_value, duration_ms))
    }

    /// Returns the value and the duration of the intervals of `window` before the first and after the last sample.
    /// Empty intervals are omitted.
    fn iter_edge_intervals(&self, window: &Range<i64>) -> impl Iterator<Item = (&T, i64)> {
        let first_ms = self.observed.as_ref().map_or(window.end, |range| range.first_ms);
        let head = self.initial_value.as_ref().map(|value| (value, first_ms - window.start));
        let tail = self.observed.as_ref().map(|range| (&range.last_value, window.end - range.last_ms));
        head.into_iter().chain(tail).filter(|(_, duration_ms)| *duration_ms > 0)
    }

    fn create_successor(&self) -> Self {
        StepFunction { initial_value: self.current_value().cloned(), observed: None }
    }
}

/// The state of the `twavg` reducer.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct TimeWeightedAverage {
    steps: StepFunction<f64>,
    /// The integral of the value over `duration_ms`.
    integral: f64,
    /// The time between the first and the last sample.
    duration_ms: i64,
}

impl TimeWeightedAverage {
    #[inline]
    pub fn add(&mut self, time_ms: i64, number: f64) {
        if let Some((value, duration_ms)) = self.steps.push(time_ms, number) {
            self.add_interval(value, duration_ms);
        }
    }

    pub fn merge(&mut self, later: &Self) {
        if let Some((value, duration_ms)) = self.steps.merge(&later.steps) {
            self.add_interval(value, duration_ms);
        }
        self.integral += later.integral;
        self.duration_ms += later.duration_ms;
    }

    #[inline]
    fn add_interval(&mut self, value: f64, duration_ms: i64) {
        self.integral += value * duration_ms as f64;
        self.duration_ms += duration_ms;
    }

    pub fn create_successor(&self) -> Self {
        TimeWeightedAverage { steps: self.steps.create_successor(), ..Self::default() }
    }

    /// Returns the time-weighted mean over `window`, or the current value if the total duration is zero.
    pub fn compute_mean(&self, window: &Range<i64>) -> Option<f64> {
        let mut total = self.clone();
        for (value, duration_ms) in self.steps.iter_edge_intervals(window) {
            total.add_interval(*value, duration_ms);
        }
        if total.duration_ms > 0 {
            Some(total.integral / total.duration_ms as f64)
        } else {
            self.steps.current_value().copied()
        }
    }
}

/// The state of the `timeInState`, `transitions` and `entries` reducers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct StateAccumulator {
    steps: StepFunction<OwnedValue>,
    totals: SmallVec<StateTotals, 2>,
}

/// The time spent in one state, and the number of transitions into it.
#[derive(Clone, Serialize, Deserialize)]
struct StateTotals {
    state: OwnedValue,
    duration_ms: i64,
    entry_count: u64,
}

impl StateAccumulator {
    pub fn add(&mut self, time_ms: i64, value: &OwnedValue) {
        // A sender may encode the same state as 1 and as 1.0, so integral floats are converted to integers.
        let state = match *value {
            OwnedValue::Float(number) if number == number as i64 as f64 => &OwnedValue::Int(number as i64),
            _ => value,
        };
        // Most samples repeat the current state, which then need not be cloned.
        if let Some(observed) = &mut self.steps.observed
            && observed.last_value == *state
        {
            let duration_ms = (time_ms - observed.last_ms).max(0);
            observed.last_ms = time_ms;
            self.add_to_totals(state, duration_ms, 0);
            return;
        }
        let is_transition = self.steps.current_value().is_some_and(|current| current != state);
        self.add_to_totals(state, 0, is_transition.into());
        if let Some((previous_state, duration_ms)) = self.steps.push(time_ms, state.clone()) {
            self.add_to_totals(&previous_state, duration_ms, 0);
        }
    }

    pub fn merge(&mut self, later: &Self) {
        if let Some((previous_state, duration_ms)) = self.steps.merge(&later.steps) {
            self.add_to_totals(&previous_state, duration_ms, 0);
        }
        for totals in &later.totals {
            self.add_to_totals(&totals.state, totals.duration_ms, totals.entry_count);
        }
    }

    fn add_to_totals(&mut self, state: &OwnedValue, duration_ms: i64, entry_count: u64) {
        let existing_index = self.totals.iter().position(|totals| totals.state == *state);
        let index = existing_index.unwrap_or(self.totals.len().min(MAX_STATES));
        if index == self.totals.len() {
            let state = if index < MAX_STATES { state.clone() } else { OwnedValue::Str("other".into()) };
            self.totals.push(StateTotals { state, duration_ms: 0, entry_count: 0 });
        }
        self.totals[index].duration_ms += duration_ms;
        self.totals[index].entry_count += entry_count;
    }

    pub fn create_successor(&self) -> Self {
        StateAccumulator { steps: self.steps.create_successor(), totals: SmallVec::new() }
    }

    pub fn count_transitions(&self) -> u64 {
        self.totals.iter().map(|totals| totals.entry_count).sum()
    }

    /// Returns an object that maps each state to the number of transitions into it.
    pub fn build_entry_counts<'a>(&self, arena: &'a Arena) -> Value<'a> {
        self.sum_by_name(arena, |totals| totals.entry_count as i64)
    }

    /// Returns an object that maps each state to the milliseconds spent in it during `window`.
    pub fn build_durations<'a>(&self, window: &Range<i64>, arena: &'a Arena) -> Value<'a> {
        let mut total = self.clone();
        for (state, duration_ms) in self.steps.iter_edge_intervals(window) {
            total.add_to_totals(state, duration_ms, 0);
        }
        total.sum_by_name(arena, |totals| totals.duration_ms)
    }

    /// Returns an object that maps each state's text to `get_amount` of its totals.
    /// The amounts of states with the same text, such as `1` and `"1"`, are added.
    fn sum_by_name<'a>(&self, arena: &'a Arena, get_amount: impl Fn(&StateTotals) -> i64) -> Value<'a> {
        let mut sums = BTreeMap::<&str, i64>::new();
        for totals in &self.totals {
            let name = arena.alloc_str(totals.state.to_value(arena).to_text(arena));
            *sums.entry(name).or_default() += get_amount(totals);
        }
        Value::from_fields(arena, sums.into_iter().map(|(name, sum)| (name, Value::Int(sum))))
    }
}
