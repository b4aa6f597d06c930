//! [`ReadCoalescer`], which computes how long a busy source may go unread.
//!
//! Waking the thread costs more CPU than processing ten messages, so a steady flow is read in batches a few
//! milliseconds apart.
//!
//! A delay must not make a broker wait at its limit on messages in flight, which it does not report. That limit may
//! be the highest count observed so far. When exactly that count occurs again, the delay drops to zero, and for a
//! while afterwards it is chosen to collect only half as many messages.

pub const MAX_DELAY_MS: i64 = 4;
/// How long the batch size stays halved after the broker may have reached its limit.
const REDUCED_BATCH_PERIOD_MS: i64 = 1000;
const MAX_BATCH_MESSAGES: u64 = 100;
/// This is less than the receive buffer of any socket.
const MAX_BATCH_BYTES: u64 = 48 << 10;
/// The message rate is measured over periods of this length.
const SAMPLE_PERIOD_MS: i64 = 20;
/// A source without input for this long does not restrict the delay.
const IDLE_AFTER_MS: i64 = 5 * SAMPLE_PERIOD_MS;

#[derive(Default)]
pub struct ReadCoalescer {
    delay_ms: i64,
    max_in_flight: u64,
    reduced_batch_until_ms: i64,
    last_input_ms: i64,
    /// The last two reads were at most about one delay apart.
    is_steady: bool,
    period_start_ms: i64,
    period_message_count: u64,
    period_bytes: u64,
}

impl ReadCoalescer {
    pub fn record_input(&mut self, message_count: u64, size_bytes: u64, unacknowledged_count: u64, now_ms: i64) {
        let in_flight = message_count.max(unacknowledged_count);
        let may_be_at_limit = in_flight == self.max_in_flight;
        self.max_in_flight = self.max_in_flight.max(in_flight);
        self.is_steady = now_ms - self.last_input_ms <= MAX_DELAY_MS + 2;
        self.last_input_ms = now_ms;
        self.period_message_count += message_count;
        self.period_bytes += size_bytes;

        let elapsed_ms = now_ms - self.period_start_ms;
        if may_be_at_limit && self.delay_ms > 0 {
            self.reduced_batch_until_ms = now_ms + REDUCED_BATCH_PERIOD_MS;
            self.begin_period(0, now_ms);
        } else if message_count > 2 * MAX_BATCH_MESSAGES || size_bytes > MAX_BATCH_BYTES {
            self.begin_period(0, now_ms);
        } else if elapsed_ms >= SAMPLE_PERIOD_MS {
            let message_limit = if now_ms < self.reduced_batch_until_ms { self.max_in_flight / 2 } else { u64::MAX };
            let estimate_fill_ms = |limit: u64, received: u64| limit as i64 * elapsed_ms / received.max(1) as i64;
            let delay_ms = estimate_fill_ms(message_limit.min(MAX_BATCH_MESSAGES), self.period_message_count)
                .min(estimate_fill_ms(MAX_BATCH_BYTES, self.period_bytes));
            self.begin_period(delay_ms.min(MAX_DELAY_MS), now_ms);
        }
    }

    /// Returns whether the source had input at `now_ms` and is likely to have more soon.
    pub fn expects_input(&self, now_ms: i64) -> bool {
        self.is_steady && self.last_input_ms == now_ms
    }

    /// Returns the longest acceptable delay, or `None` if the source is idle and accepts any.
    pub fn get_delay_ms(&self, now_ms: i64) -> Option<i64> {
        (now_ms - self.last_input_ms <= IDLE_AFTER_MS).then_some(self.delay_ms)
    }

    fn begin_period(&mut self, delay_ms: i64, now_ms: i64) {
        self.delay_ms = delay_ms;
        self.period_start_ms = now_ms;
        self.period_message_count = 0;
        self.period_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Simulates two seconds of a broker with a round-trip time of 0.1 to 0.2 ms. Returns the number of reads in the
    /// last second, and the broker's backlog at the end.
    fn simulate_flow(messages_per_ms: u64, message_bytes: u64, in_flight_limit: u64) -> (u64, u64) {
        let mut coalescer = ReadCoalescer::default();
        let mut random = fastrand::Rng::with_seed(1);
        let mut tenths_of_ms = 0;
        let mut received_count = 0;
        let mut read_count = 0;
        while tenths_of_ms < 20_000 {
            let now_ms = tenths_of_ms as i64 / 10;
            let message_count = (tenths_of_ms * messages_per_ms / 10 - received_count).min(in_flight_limit);
            if message_count > 0 {
                coalescer.record_input(message_count, message_count * message_bytes, message_count, now_ms);
                received_count += message_count;
                read_count += u64::from(now_ms >= 1000);
            }
            let delay_ms = coalescer.get_delay_ms(now_ms).filter(|_| coalescer.expects_input(now_ms)).unwrap_or(0);
            tenths_of_ms += random.u64(1..3) + delay_ms as u64 * 10;
        }
        (read_count, 2000 * messages_per_ms - received_count)
    }

    #[test]
    fn a_steady_flow_needs_few_reads() {
        for messages_per_ms in [3, 10, 20] {
            let (read_count, _) = simulate_flow(messages_per_ms, 400, 30_000);
            assert!(read_count < 1000, "{read_count} reads at {messages_per_ms} messages/ms");
        }
    }

    #[test]
    fn a_broker_with_a_low_in_flight_limit_builds_no_backlog() {
        for (messages_per_ms, limit) in [(1, 10), (4, 10), (9, 20), (50, 20), (120, 20), (600, 100)] {
            let (_, backlog) = simulate_flow(messages_per_ms, 400, limit);
            assert!(
                backlog <= 5 * messages_per_ms,
                "backlog {backlog} at {messages_per_ms} messages/ms, limit {limit}"
            );
        }
    }

    #[test]
    fn large_messages_are_read_without_delay() {
        assert!(simulate_flow(1, 100_000, 30_000).0 >= 999);
    }
}
