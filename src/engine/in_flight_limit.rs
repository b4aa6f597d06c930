//! [`InFlightLimitEstimator`], which requests a commit as soon as a broker has stopped sending because too
//! many of its messages are unacknowledged.
//!
//! Many brokers have such a limit and do not report it. If input pauses while some messages are
//! unacknowledged, their number is taken as the limit until a higher number is observed.

use super::commit_coordinator::CommitTiming;

/// A commit starts at this many messages, because they count against Mosquitto's default queue of 1,000.
const MAX_UNCOMMITTED_MESSAGES: u64 = 500;
/// Input that has paused for this long may have reached the limit.
const INPUT_PAUSE_MS: i64 = 50;
/// At this interval, a commit at the limit is delayed by [`PROBE_DELAY_MS`] to test whether input exceeds it.
const PROBE_INTERVAL_MS: i64 = 1000;
const PROBE_DELAY_MS: i64 = 20;
/// Input that reaches the limit this soon after a commit shows that the broker had a backlog.
const REFILL_MS: i64 = 2;
/// The limit is reported once it has restricted the rate for this long.
const REPORT_AFTER_MS: i64 = 5000;

#[derive(Default)]
pub struct InFlightLimitEstimator {
    limit: Option<u64>,
    last_input_ms: i64,
    last_probe_ms: i64,
    restricted_since_ms: Option<i64>,
}

impl InFlightLimitEstimator {
    pub fn record_input(&mut self, unacknowledged_count: u64, now_ms: i64) {
        self.last_input_ms = now_ms;
        self.limit.take_if(|limit| unacknowledged_count > *limit);
    }

    /// Returns the time by which the source needs the next commit, if it has such a deadline.
    pub fn compute_commit_deadline_ms(
        &self,
        uncommitted_count: u64,
        unacknowledged_count: u64,
        now_ms: i64,
    ) -> Option<i64> {
        if uncommitted_count >= MAX_UNCOMMITTED_MESSAGES {
            return Some(now_ms);
        }
        let delay_ms = if now_ms - self.last_probe_ms >= PROBE_INTERVAL_MS { PROBE_DELAY_MS } else { 0 };
        (self.limit == Some(unacknowledged_count)).then_some(self.last_input_ms + delay_ms)
    }

    /// Updates the estimate at the start of a commit. Returns the limit if it is restricting the message rate.
    pub fn record_commit_start(&mut self, unacknowledged_count: u64, timing: CommitTiming) -> Option<u64> {
        let now_ms = timing.started_ms;
        let pause_ms = now_ms - self.last_input_ms;
        if pause_ms >= PROBE_DELAY_MS {
            self.last_probe_ms = now_ms;
        }
        if pause_ms >= INPUT_PAUSE_MS && unacknowledged_count > 0 && timing.has_waited_full_delay {
            self.limit = Some(unacknowledged_count);
        }
        if self.limit != Some(unacknowledged_count) || self.last_input_ms - timing.previous_completed_ms > REFILL_MS {
            self.restricted_since_ms = None;
            return None;
        }
        let restricted_ms = now_ms - *self.restricted_since_ms.get_or_insert(now_ms);
        self.limit.filter(|_| restricted_ms >= REPORT_AFTER_MS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::commit_coordinator::CommitCoordinator;
    use crate::source::CommitPriority;

    /// Returns the time of the next commit once `message_count` messages are unacknowledged.
    fn receive_messages(
        estimator: &mut InFlightLimitEstimator,
        commits: &mut CommitCoordinator,
        message_count: u64,
        now_ms: i64,
    ) -> Option<i64> {
        estimator.record_input(message_count, now_ms);
        commits.request(CommitPriority::Acknowledgements);
        commits.schedule(estimator.compute_commit_deadline_ms(message_count, message_count, now_ms), now_ms)
    }

    #[test]
    fn a_limit_is_inferred_from_a_pause_and_discarded_when_exceeded() {
        let estimator = &mut InFlightLimitEstimator::default();
        let commits = &mut CommitCoordinator::new();
        commits.schedule(None, 0);
        commits.begin_if_due(0);
        commits.complete(false, 0);

        assert_eq!(receive_messages(estimator, commits, 20, 0), Some(200));
        commits.begin_if_due(200);
        estimator.record_commit_start(20, commits.timing());
        commits.complete(false, 200);
        assert_eq!(receive_messages(estimator, commits, 10, 201), Some(401));
        assert_eq!(receive_messages(estimator, commits, 20, 202), Some(202));
        assert_eq!(receive_messages(estimator, commits, 21, 203), Some(401));
        assert_eq!(receive_messages(estimator, commits, 500, 204), Some(204));
    }
}
