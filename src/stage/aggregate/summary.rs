//! [`WindowSummary`], which accumulates the [`Sample`]s of a pane or window and computes each [`Reducer`]'s result.
//! Its accumulators are in `sums`, `quantiles`, `counter` and `series`.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::counter::CounterAccumulator;
use super::quantiles::QuantileSketch;
use super::reducer::Reducer;
use super::sample::{Quality, Sample};
use super::series::{StateAccumulator, TimeWeightedAverage};
use super::sums::{CompensatedSum, VarianceAccumulator};
use crate::message::{Arena, Number, Value};
use crate::state::OwnedValue;

/// The accumulated samples of a pane or window. Stored in the journal.
#[derive(Clone, Serialize, Deserialize)]
pub struct WindowSummary {
    pub count: u64,
    pub quality: Quality,
    pub is_catch_up: bool,
    /// The common reducers need at most three accumulators, which are stored inline.
    accumulators: SmallVec<Accumulator, 3>,
}

/// The state that one or more reducers are computed from. A summary has at most one of each variant.
#[derive(Clone, Serialize, Deserialize)]
enum Accumulator {
    Sum(CompensatedSum),
    /// The minimum and the maximum.
    Extremes(Option<(Number, Number)>),
    /// The time and the value of the earliest sample.
    First(i64, OwnedValue),
    /// The time and the value of the latest sample.
    Last(i64, OwnedValue),
    Variance(VarianceAccumulator),
    Quantiles(QuantileSketch),
    TimeWeighted(TimeWeightedAverage),
    Counter(Box<CounterAccumulator>),
    States(Box<StateAccumulator>),
}

impl WindowSummary {
    pub fn new(reducers: &[Reducer]) -> Self {
        let mut accumulators = SmallVec::<Accumulator, 3>::new();
        for accumulator in reducers.iter().copied().filter_map(Accumulator::for_reducer) {
            if !accumulators.iter().any(|other| std::mem::discriminant(other) == std::mem::discriminant(&accumulator)) {
                accumulators.push(accumulator);
            }
        }
        WindowSummary { count: 0, quality: Quality::Good, is_catch_up: false, accumulators }
    }

    /// Returns an empty summary for the next pane, whose order-dependent accumulators start from this one's last value.
    pub fn create_successor(&self, reducers: &[Reducer]) -> Self {
        let mut next = WindowSummary::new(reducers);
        for pair in next.accumulators.iter_mut().zip(&self.accumulators) {
            match pair {
                (Accumulator::TimeWeighted(next), Accumulator::TimeWeighted(last)) => *next = last.create_successor(),
                (Accumulator::Counter(next), Accumulator::Counter(last)) => **next = last.create_successor(),
                (Accumulator::States(next), Accumulator::States(last)) => **next = last.create_successor(),
                _ => {}
            }
        }
        next
    }

    #[inline]
    pub fn add(&mut self, sample: &Sample) {
        self.update_totals(1, sample.quality, sample.is_catch_up);
        let number = sample.value.coerce_number();
        for accumulator in &mut self.accumulators {
            match (accumulator, number) {
                (Accumulator::Sum(sum), Some(number)) => sum.add(number),
                (Accumulator::Extremes(extremes), Some(number)) => update_extremes(extremes, number, number),
                (Accumulator::First(time_ms, first), _) if sample.time_ms < *time_ms => {
                    *time_ms = sample.time_ms;
                    *first = sample.value.clone();
                }
                (Accumulator::Last(time_ms, last), _) if sample.time_ms >= *time_ms => {
                    *time_ms = sample.time_ms;
                    *last = sample.value.clone();
                }
                (Accumulator::Variance(variance), Some(number)) => variance.add(number.to_f64()),
                (Accumulator::Quantiles(quantiles), Some(number)) => quantiles.add(number.to_f64()),
                (Accumulator::TimeWeighted(average), Some(number)) => average.add(sample.time_ms, number.to_f64()),
                (Accumulator::Counter(counter), Some(number)) if sample.quality != Quality::Bad => {
                    counter.add(sample.time_ms, number)
                }
                (Accumulator::States(states), _) => states.add(sample.time_ms, &sample.value),
                _ => {}
            }
        }
    }

    /// Merges `later`, the summary of the following time range, into this one. Neither may be empty.
    pub fn merge(&mut self, later: &WindowSummary) {
        self.update_totals(later.count, later.quality, later.is_catch_up);
        for pair in self.accumulators.iter_mut().zip(&later.accumulators) {
            match pair {
                (Accumulator::Sum(sum), Accumulator::Sum(later)) => sum.merge(later),
                (Accumulator::Extremes(extremes), Accumulator::Extremes(Some((min, max)))) => {
                    update_extremes(extremes, *min, *max)
                }
                (last @ Accumulator::Last(..), later) => *last = later.clone(),
                (Accumulator::Variance(variance), Accumulator::Variance(later)) => variance.merge(later),
                (Accumulator::Quantiles(quantiles), Accumulator::Quantiles(later)) => quantiles.merge(later),
                (Accumulator::TimeWeighted(average), Accumulator::TimeWeighted(later)) => average.merge(later),
                (Accumulator::Counter(counter), Accumulator::Counter(later)) => counter.merge(later),
                (Accumulator::States(states), Accumulator::States(later)) => states.merge(later),
                _ => {}
            }
        }
    }

    /// Finalizes the accumulators. Must be called after the last [`Self::add`] and before [`Self::compute_result`].
    pub fn finish(&mut self) {
        for accumulator in &mut self.accumulators {
            match accumulator {
                Accumulator::Quantiles(quantiles) => quantiles.compact(),
                Accumulator::Counter(counter) => counter.count_possible_reset(),
                _ => {}
            }
        }
    }

    /// Returns the result of `reducer` for the time range `window`, or null if it has no result.
    pub fn compute_result<'a>(&'a self, reducer: Reducer, window: &Range<i64>, arena: &'a Arena) -> Value<'a> {
        if reducer == Reducer::Count {
            return Value::from_u64(self.count);
        }
        self.accumulators
            .iter()
            .find_map(|accumulator| accumulator.compute_result(reducer, window, arena))
            .unwrap_or_default()
    }

    #[inline]
    fn update_totals(&mut self, count: u64, quality: Quality, is_catch_up: bool) {
        self.quality = if self.count == 0 { quality } else { self.quality.combine(quality) };
        self.count += count;
        self.is_catch_up |= is_catch_up;
    }
}

#[inline]
fn update_extremes(extremes: &mut Option<(Number, Number)>, low: Number, high: Number) {
    let (min, max) = extremes.get_or_insert((low, high));
    if low < *min {
        *min = low;
    }
    if high > *max {
        *max = high;
    }
}

impl Accumulator {
    /// Returns an empty accumulator for `reducer`, or `None` if it needs none.
    fn for_reducer(reducer: Reducer) -> Option<Self> {
        Some(match reducer {
            Reducer::Count => return None,
            Reducer::Avg | Reducer::Sum => Accumulator::Sum(CompensatedSum::default()),
            Reducer::Max | Reducer::Min | Reducer::Range => Accumulator::Extremes(None),
            Reducer::First => Accumulator::First(i64::MAX, OwnedValue::Null),
            Reducer::Last => Accumulator::Last(i64::MIN, OwnedValue::Null),
            Reducer::Stddev | Reducer::Rms => Accumulator::Variance(VarianceAccumulator::default()),
            Reducer::Median | Reducer::Percentile(_) => Accumulator::Quantiles(QuantileSketch::default()),
            Reducer::Twavg => Accumulator::TimeWeighted(TimeWeightedAverage::default()),
            Reducer::Delta | Reducer::Rate => Accumulator::Counter(Box::default()),
            Reducer::RolloverDelta(modulus) | Reducer::RolloverRate(modulus) => {
                Accumulator::Counter(Box::new(CounterAccumulator::new(Some(modulus))))
            }
            Reducer::TimeInState | Reducer::Transitions | Reducer::Entries => Accumulator::States(Box::default()),
        })
    }

    /// Returns `None` if `reducer` does not use this accumulator or has no result.
    fn compute_result<'a>(&'a self, reducer: Reducer, window: &Range<i64>, arena: &'a Arena) -> Option<Value<'a>> {
        Some(match (reducer, self) {
            (Reducer::Avg, Accumulator::Sum(sum)) => Value::from_f64(sum.compute_mean()?),
            (Reducer::Sum, Accumulator::Sum(sum)) => sum.compute_total()?.to_value(),
            (Reducer::Min, Accumulator::Extremes(Some((min, _)))) => min.to_value(),
            (Reducer::Max, Accumulator::Extremes(Some((_, max)))) => max.to_value(),
            (Reducer::Range, Accumulator::Extremes(Some((min, max)))) => (*max - *min).to_value(),
            (Reducer::First, Accumulator::First(_, value)) | (Reducer::Last, Accumulator::Last(_, value)) => {
                value.to_value(arena)
            }
            (Reducer::Stddev, Accumulator::Variance(variance)) => {
                Value::from_f64(variance.compute_standard_deviation()?)
            }
            (Reducer::Rms, Accumulator::Variance(variance)) => Value::from_f64(variance.compute_root_mean_square()?),
            (Reducer::Median, Accumulator::Quantiles(quantiles)) => Value::from_f64(quantiles.compute_percentile(50)?),
            (Reducer::Percentile(percent), Accumulator::Quantiles(quantiles)) => {
                Value::from_f64(quantiles.compute_percentile(percent)?)
            }
            (Reducer::Twavg, Accumulator::TimeWeighted(average)) => Value::from_f64(average.compute_mean(window)?),
            (Reducer::Delta | Reducer::RolloverDelta(_), Accumulator::Counter(counter)) => {
                counter.compute_increase()?.to_value()
            }
            (Reducer::Rate | Reducer::RolloverRate(_), Accumulator::Counter(counter)) => {
                Value::from_f64(counter.compute_rate()?)
            }
            (Reducer::TimeInState, Accumulator::States(states)) => states.build_durations(window, arena),
            (Reducer::Transitions, Accumulator::States(states)) => Value::from_u64(states.count_transitions()),
            (Reducer::Entries, Accumulator::States(states)) => states.build_entry_counts(arena),
            _ => return None,
        })
    }
}
