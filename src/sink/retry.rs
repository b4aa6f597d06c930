//! [`DeliveryConfig`], a stream's `delivery` section, and [`RetryState`], with which the sink worker applies it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::client::backoff::Backoff;

/// How a sink's failed deliveries are retried.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(rename = "DrainConfig")]
pub struct DeliveryConfig {
    /// After this many retries, the records of the failed delivery go to the rejected file. -1 retries without limit.
    pub max_retries: i64,
    /// The delay after the first failure. It doubles after each further failure.
    backoff_base_ms: u64,
    /// The maximum delay between attempts.
    backoff_max_ms: u64,
    /// Accepted and ignored, because each commit wakes the sink.
    pub poll_interval_ms: Option<u64>,
}

impl Default for DeliveryConfig {
    fn default() -> Self {
        DeliveryConfig { max_retries: -1, backoff_base_ms: 50, backoff_max_ms: 30_000, poll_interval_ms: None }
    }
}

/// Counts a sink's consecutive failures, and decides when to retry and which records have exceeded `maxRetries`.
pub struct RetryState {
    backoff: Backoff,
    /// `None` is unlimited.
    max_retries: Option<u32>,
    failure_count: u32,
    retry_at_ms: i64,
    exhausted: Option<ExhaustedRecords>,
}

/// The records before `end_offset` have exceeded `maxRetries`, and are rejected with `error`.
struct ExhaustedRecords {
    end_offset: u64,
    error: String,
}

impl RetryState {
    pub fn new(config: &DeliveryConfig) -> Self {
        let initial_delay = Duration::from_millis(config.backoff_base_ms);
        RetryState {
            backoff: Backoff::new(initial_delay, Duration::from_millis(config.backoff_max_ms)),
            max_retries: config.max_retries.try_into().ok(),
            failure_count: 0,
            retry_at_ms: 0,
            exhausted: None,
        }
    }

    /// Returns the monotonic time at which the current backoff ends.
    pub fn retry_at_ms(&self) -> i64 {
        self.retry_at_ms
    }

    pub fn reset_failure_count(&mut self) {
        self.failure_count = 0;
    }

    /// Starts a backoff at `now_ms` for a failed attempt to deliver the records before `end_offset`.
    pub fn record_failure(&mut self, now_ms: i64, end_offset: u64, error: &str) {
        self.failure_count += 1;
        let delay_ms = self.backoff.compute_delay(self.failure_count).as_millis().max(1);
        self.retry_at_ms = now_ms + delay_ms as i64;
        if self.max_retries.is_some_and(|max_retries| self.failure_count > max_retries) {
            self.exhausted = Some(ExhaustedRecords { end_offset, error: format!("maxRetries exceeded: {error}") });
        }
    }

    /// Returns the error with which to reject the record at `offset`, if it has exceeded `maxRetries`.
    #[inline]
    pub fn get_rejection_error(&self, offset: u64) -> Option<&str> {
        let exhausted = self.exhausted.as_ref()?;
        (offset < exhausted.end_offset).then_some(&exhausted.error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_attempted_records_are_rejected_after_max_retries() {
        let mut retry = RetryState::new(&DeliveryConfig { max_retries: 1, ..DeliveryConfig::default() });
        retry.record_failure(1000, 10, "timeout");
        assert_eq!(retry.retry_at_ms(), 1050);
        assert_eq!(retry.get_rejection_error(9), None);
        retry.record_failure(2000, 10, "timeout");
        assert_eq!(retry.retry_at_ms(), 2100);
        assert_eq!(retry.get_rejection_error(9), Some("maxRetries exceeded: timeout"));
        assert_eq!(retry.get_rejection_error(10), None);
    }

    #[test]
    fn default_config_retries_without_limit() {
        let mut retry = RetryState::new(&DeliveryConfig::default());
        for _ in 0..1000 {
            retry.record_failure(0, 10, "timeout");
        }
        assert_eq!(retry.retry_at_ms(), 30_000);
        assert_eq!(retry.get_rejection_error(0), None);
    }
}
