//! [`Backoff`], the capped exponential retry delay that connections and sinks share.

use std::time::Duration;

/// A retry delay that starts at `initial_delay` and doubles after each failure, up to `max_delay`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    initial_delay: Duration,
    max_delay: Duration,
}

impl Backoff {
    /// If `initial_delay` exceeds `max_delay`, every delay is `max_delay`.
    pub const fn new(initial_delay: Duration, max_delay: Duration) -> Self {
        Backoff { initial_delay, max_delay }
    }

    /// Returns the delay that follows `previous_delay`, which is zero before the first failure.
    pub fn next_delay(self, previous_delay: Duration) -> Duration {
        previous_delay.saturating_mul(2).max(self.initial_delay).min(self.max_delay)
    }

    /// Returns the delay after `failure_count` consecutive failures. A count of 0 is treated as 1.
    pub fn compute_delay(self, failure_count: u32) -> Duration {
        // 128 doublings saturate any `Duration`, so more iterations cannot change the result.
        (0..failure_count.clamp(1, 128)).fold(Duration::ZERO, |delay, _| self.next_delay(delay))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_delays_ms(initial_ms: u64, max_ms: u64, failure_counts: &[u32]) -> Vec<u128> {
        let backoff = Backoff::new(Duration::from_millis(initial_ms), Duration::from_millis(max_ms));
        failure_counts.iter().map(|count| backoff.compute_delay(*count).as_millis()).collect()
    }

    #[test]
    fn delay_doubles_up_to_the_maximum() {
        assert_eq!(compute_delays_ms(50, 300, &[0, 1, 2, 3, 4, u32::MAX]), [50, 50, 100, 200, 300, 300]);
    }

    #[test]
    fn maximum_overrides_a_larger_initial_delay() {
        assert_eq!(compute_delays_ms(u64::MAX, 10, &[1, 100]), [10, 10]);
    }
}
