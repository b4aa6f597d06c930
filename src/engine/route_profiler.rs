//! [`RouteProfiler`], which finds the routes that delay their source, so that their input can be spooled.
//!
//! Timing every route would cost CPU in normal operation. The profiler therefore starts only after a time slice in
//! which few messages were processed, and stops when no route has been slow for a while.

use std::time::Duration;

/// A route that needs less time than this for a message, plus [`NANOS_PER_BYTE`], is faster than a broker.
pub const FAST_MESSAGE_TIME: Duration = Duration::from_micros(25);
/// Decoding and spooling both take time in proportion to a message's size, so spooling cannot save that time.
const NANOS_PER_BYTE: u64 = 10;
/// A route spools once it has delayed the queued messages by this much.
const MAX_DELAY: Duration = Duration::from_millis(15);
/// One message counts for at most this much, so that a single preemption of the thread does not start a spool.
const MAX_DELAY_PER_MESSAGE: Duration = Duration::from_millis(6);
const PROFILING_PERIOD_MS: i64 = 10_000;

#[derive(Default)]
pub struct RouteProfiler {
    active_until_ms: i64,
    /// The delay that each route has caused since the sources' queues were last empty, by route index.
    delays: Vec<(usize, Duration)>,
}

impl RouteProfiler {
    pub fn is_active(&self, now_ms: i64) -> bool {
        now_ms < self.active_until_ms
    }

    pub fn activate(&mut self, now_ms: i64) {
        self.active_until_ms = now_ms + PROFILING_PERIOD_MS;
    }

    /// Records that a route needed `duration` for a message of `size_bytes`.
    pub fn record_message(&mut self, route_index: usize, duration: Duration, size_bytes: usize) {
        let delay =
            duration.saturating_sub(FAST_MESSAGE_TIME + Duration::from_nanos(NANOS_PER_BYTE * size_bytes as u64));
        if delay.is_zero() {
            return;
        }
        let delay = delay.min(MAX_DELAY_PER_MESSAGE);
        match self.delays.iter_mut().find(|(index, _)| *index == route_index) {
            Some((_, total)) => *total += delay,
            None => self.delays.push((route_index, delay)),
        }
    }

    /// Removes and returns a route that has exceeded [`MAX_DELAY`].
    pub fn take_slow_route(&mut self) -> Option<usize> {
        self.delays.extract_if(.., |(_, total)| *total >= MAX_DELAY).next().map(|(route_index, _)| route_index)
    }

    /// Discards the recorded delays, because no message is waiting or the route indexes have changed.
    pub fn reset_delays(&mut self) {
        self.delays.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many messages it takes until the route counts as slow.
    fn count_messages_until_slow(duration: Duration, size_bytes: usize) -> Option<u32> {
        let mut profiler = RouteProfiler::default();
        (1..100_000).find(|_| {
            profiler.record_message(3, duration, size_bytes);
            profiler.take_slow_route() == Some(3)
        })
    }

    #[test]
    fn only_repeated_slow_messages_make_a_route_slow() {
        assert_eq!(count_messages_until_slow(Duration::from_micros(20), 400), None);
        assert_eq!(count_messages_until_slow(Duration::from_millis(3), 1 << 20), None);
        assert_eq!(count_messages_until_slow(Duration::from_millis(1), 400), Some(16));
        assert_eq!(count_messages_until_slow(Duration::from_secs(1), 400), Some(3));
    }
}
