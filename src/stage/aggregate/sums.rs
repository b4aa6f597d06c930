//! [`CompensatedSum`] and [`VarianceAccumulator`], the numerically stable sums of a `WindowSummary`.
//! Both are stored in the journal.

use serde::{Deserialize, Serialize};

use crate::message::Number;

/// A running sum that adds integers exactly, and floats with Neumaier's compensated summation.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CompensatedSum {
    count: u64,
    integers: i128,
    /// The sum of the floats and its accumulated rounding error, if any float was added.
    floats: Option<(f64, f64)>,
}

impl CompensatedSum {
    #[inline]
    pub fn add(&mut self, number: Number) {
        self.count += 1;
        match number {
            Number::Int(number) => self.integers = self.integers.saturating_add(number),
            Number::Float(number) => self.floats = Some(add_compensated(self.floats.unwrap_or_default(), number)),
        }
    }

    pub fn merge(&mut self, other: &CompensatedSum) {
        self.count += other.count;
        self.integers = self.integers.saturating_add(other.integers);
        if let Some((sum, compensation)) = other.floats {
            self.floats = Some(add_compensated(add_compensated(self.floats.unwrap_or_default(), sum), compensation));
        }
    }

    /// Returns the sum, which is an integer if all terms were, or `None` if there are no terms.
    pub fn compute_total(&self) -> Option<Number> {
        let Some(floats) = self.floats else { return (self.count > 0).then_some(Number::Int(self.integers)) };
        let (sum, compensation) = add_compensated(floats, self.integers as f64);
        Some(Number::Float(sum + compensation))
    }

    pub fn compute_mean(&self) -> Option<f64> {
        Some(self.compute_total()?.to_f64() / self.count as f64)
    }
}

/// Adds `term` to `sum` and adds the rounding error of that addition to `compensation`.
#[inline]
fn add_compensated((sum, compensation): (f64, f64), term: f64) -> (f64, f64) {
    let new_sum = sum + term;
    let rounding_error = if sum.abs() >= term.abs() { (sum - new_sum) + term } else { (term - new_sum) + sum };
    (new_sum, compensation + rounding_error)
}

/// Accumulates squared deviations from the mean with Welford's algorithm and Chan's merge formula.
/// Unlike a sum of squares, this preserves a small variance around a large mean.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct VarianceAccumulator {
    count: f64,
    mean: f64,
    squared_deviations: f64,
}

impl VarianceAccumulator {
    #[inline]
    pub fn add(&mut self, number: f64) {
        self.merge(&VarianceAccumulator { count: 1.0, mean: number, squared_deviations: 0.0 });
    }

    #[inline]
    pub fn merge(&mut self, other: &VarianceAccumulator) {
        let mean_delta = other.mean - self.mean;
        let other_weight = other.count / (self.count + other.count).max(1.0);
        self.squared_deviations += other.squared_deviations + (mean_delta * other_weight) * (mean_delta * self.count);
        self.mean += mean_delta * other_weight;
        self.count += other.count;
    }

    /// Returns the sample standard deviation, or `None` for fewer than two numbers.
    pub fn compute_standard_deviation(&self) -> Option<f64> {
        (self.count > 1.0).then(|| (self.squared_deviations / (self.count - 1.0)).sqrt())
    }

    pub fn compute_root_mean_square(&self) -> Option<f64> {
        (self.count > 0.0).then(|| self.mean.hypot((self.squared_deviations / self.count).sqrt()))
    }
}
