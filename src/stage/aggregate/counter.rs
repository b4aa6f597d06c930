//! [`CounterAccumulator`], the state of the `delta` and `rate` reducers in a `WindowSummary`.
//!
//! Each reading is compared with a reference, which is the highest reading since the last reset or rollover.
//! A reading slightly below the reference is ignored. A reading far below it is a possible reset, which the next
//! reading confirms or contradicts.

use serde::{Deserialize, Serialize};

use super::sums::CompensatedSum;
use crate::message::Number;

const ZERO: Number = Number::Int(0);
/// A decrease of at most this fraction of the reference is rounding or reordering, not a reset.
const MAX_DECREASE_FRACTION: f64 = 0.1;
/// A zero is a rollover only if the reference is within this fraction of the modulus from it.
const MAX_ZERO_ROLLOVER_FRACTION: f64 = 0.01;

/// Stored in the journal.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CounterAccumulator {
    /// The time of the reading that `increase` is measured from.
    since_ms: Option<i64>,
    tracker: CounterTracker,
    increase: CompensatedSum,
}

/// The state that one pane passes to the next.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(from = "StoredTracker", into = "StoredTracker")]
struct CounterTracker {
    /// The time of the last reading, and the reference.
    position: Option<(i64, Number)>,
    possible_reset: Option<PossibleReset>,
    /// The amount that a closed window counted for a reset that was then contradicted. Later increases repay it.
    overcount: Option<Number>,
    /// The value of `rollover`.
    modulus: Option<f64>,
}

/// The journal format of a [`CounterTracker`]. The first two variants have the encoding of `position` alone,
/// which is all that format version 3 stores.
#[derive(Serialize, Deserialize)]
enum StoredTracker {
    Empty,
    Position(i64, Number),
    Full(Option<(i64, Number)>, Option<PossibleReset>, Option<Number>, Option<f64>),
}

/// A reading far below the reference that no later reading has confirmed or contradicted.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct PossibleReset {
    value: Number,
    /// Whether its pane has closed, and has therefore counted `value` as an increase from zero.
    is_counted: bool,
}

/// The meaning of a reading, relative to the reference.
enum CounterChange {
    Increase(Number),
    /// The reading is outdated, or differs by a rounding error.
    SmallDecrease,
    Reset,
}

impl CounterAccumulator {
    pub fn new(modulus: Option<f64>) -> Self {
        CounterAccumulator { tracker: CounterTracker { modulus, ..CounterTracker::default() }, ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, time_ms: i64, value: Number) {
        self.since_ms.get_or_insert(time_ms);
        let reference = self.tracker.position.map_or(value, |(_, reference)| reference);
        let CounterTracker { possible_reset, overcount, modulus, .. } = &self.tracker;
        let new_reference =
            if value >= reference && possible_reset.is_none() && overcount.is_none() && modulus.is_none() {
                self.increase.add(value - reference);
                value
            } else {
                self.add_irregular(reference, value)
            };
        self.tracker.position = Some((time_ms, new_reference));
    }

    /// Adds a reading that may be a reset, a rollover or the reading after one. Returns the new reference.
    #[inline(never)]
    fn add_irregular(&mut self, mut reference: Number, value: Number) -> Number {
        // A window with a reading has a delta, even if that reading adds nothing.
        self.increase.add(ZERO);
        let modulus = self.tracker.modulus;
        let mut change = classify_change(reference, value, modulus);
        if let Some(reset) = self.tracker.possible_reset {
            if value == reset.value {
                // A device that is restarting may send zero several times.
                return reference;
            }
            // After a reset, a low reading can resemble an increase from the old reference modulo `modulus`.
            let is_nearer_to_reset =
                value >= reset.value && (value - reset.value).to_f64() < (value - reference).to_f64().abs();
            let is_confirmed = match change {
                CounterChange::Reset => true,
                CounterChange::Increase(_) => modulus.is_some() && is_nearer_to_reset,
                CounterChange::SmallDecrease => false,
            };
            if is_confirmed {
                self.count_possible_reset();
                reference = reset.value;
                change = classify_change(reference, value, modulus);
            } else if reset.is_counted && reset.value > ZERO {
                self.tracker.overcount = Some(self.tracker.overcount.unwrap_or(ZERO) + reset.value);
            }
            self.tracker.possible_reset = None;
        }
        match change {
            CounterChange::Increase(amount) => {
                self.add_increase(amount);
                return value;
            }
            CounterChange::SmallDecrease => {}
            CounterChange::Reset => self.tracker.possible_reset = Some(PossibleReset { value, is_counted: false }),
        }
        reference
    }

    /// Adds the part of `amount` that exceeds the overcount.
    fn add_increase(&mut self, amount: Number) {
        let overcount = self.tracker.overcount.take().unwrap_or(ZERO);
        if amount >= overcount {
            self.increase.add(amount - overcount);
        } else {
            self.tracker.overcount = Some(overcount - amount);
        }
    }

    /// Counts a possible reset as an increase from zero, once. A pane that closes calls this, because its result
    /// cannot wait for the next reading.
    pub fn count_possible_reset(&mut self) {
        if let Some(reset) = &mut self.tracker.possible_reset
            && !reset.is_counted
        {
            reset.is_counted = true;
            let value = reset.value;
            if value > ZERO {
                self.add_increase(value);
            }
        }
    }

    pub fn merge(&mut self, later: &Self) {
        self.since_ms = self.since_ms.or(later.since_ms);
        if later.tracker.position.is_some() {
            self.tracker = later.tracker;
        }
        self.increase.merge(&later.increase);
    }

    pub fn create_successor(&self) -> Self {
        CounterAccumulator {
            since_ms: self.tracker.position.map(|(time_ms, _)| time_ms),
            tracker: self.tracker,
            increase: CompensatedSum::default(),
        }
    }

    pub fn compute_increase(&self) -> Option<Number> {
        self.increase.compute_total()
    }

    /// Returns the increase per second, or `None` if no time elapsed between the readings.
    pub fn compute_rate(&self) -> Option<f64> {
        let (last_ms, _) = self.tracker.position?;
        let elapsed_ms = last_ms - self.since_ms?;
        if elapsed_ms <= 0 {
            return None;
        }
        Some(self.compute_increase()?.to_f64() * 1000.0 / elapsed_ms as f64)
    }
}

/// Classifies `value` relative to `reference`. As in serial number arithmetic (RFC 1982), a decrease is a rollover
/// only if it implies an increase of less than half of `modulus`.
fn classify_change(reference: Number, value: Number, modulus: Option<f64>) -> CounterChange {
    let difference = value - reference;
    if let Some(modulus) = modulus {
        let increase = wrap_difference(difference, modulus);
        let fraction = increase.to_f64() / modulus;
        if value == ZERO && increase.to_f64() > (modulus * MAX_ZERO_ROLLOVER_FRACTION).max(1.0) {
            // Devices send zero when they restart, which is more likely than a large step to exactly zero.
            return CounterChange::Reset;
        } else if difference > ZERO && fraction > 1.0 - MAX_DECREASE_FRACTION {
            // This reading is from before the last rollover.
            return CounterChange::SmallDecrease;
        } else if difference < ZERO && fraction < 0.5 {
            return CounterChange::Increase(increase);
        }
    }
    if difference >= ZERO {
        CounterChange::Increase(difference)
    } else if -difference.to_f64() <= reference.to_f64().abs() * MAX_DECREASE_FRACTION {
        CounterChange::SmallDecrease
    } else {
        CounterChange::Reset
    }
}

/// Returns `difference` modulo `modulus`, which is never negative. The result is exact for integers.
fn wrap_difference(difference: Number, modulus: f64) -> Number {
    match difference {
        Number::Int(integer) if modulus.fract() == 0.0 => Number::Int(integer.rem_euclid(modulus as i128)),
        _ => Number::Float(difference.to_f64().rem_euclid(modulus)),
    }
}

impl From<StoredTracker> for CounterTracker {
    fn from(stored: StoredTracker) -> Self {
        match stored {
            StoredTracker::Empty => Self::default(),
            StoredTracker::Position(time_ms, value) => Self { position: Some((time_ms, value)), ..Self::default() },
            StoredTracker::Full(position, possible_reset, overcount, modulus) => {
                Self { position, possible_reset, overcount, modulus }
            }
        }
    }
}

impl From<CounterTracker> for StoredTracker {
    fn from(tracker: CounterTracker) -> Self {
        StoredTracker::Full(tracker.position, tracker.possible_reset, tracker.overcount, tracker.modulus)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::state::append_postcard;

    #[test]
    fn reads_the_state_of_format_version_3() {
        for (position, expected) in [(Some((5_i64, Number::Int(100))), 7), (None, 0)] {
            let mut bytes = Vec::new();
            append_postcard(&(Some(5_i64), position, CompensatedSum::default()), &mut bytes);
            let (mut counter, remaining_bytes) = postcard::take_from_bytes::<CounterAccumulator>(&bytes).unwrap();
            assert!(remaining_bytes.is_empty());
            counter.add(6, Number::Int(107));
            assert_eq!(counter.compute_increase(), Some(Number::Int(expected)));
        }
    }
}
