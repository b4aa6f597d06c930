//! [`BatchConfig`], a stream's `batch` section, and [`BatchLimiter`], which applies it to a remote sink.

use std::num::NonZeroUsize;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

/// How records are batched for Kinesis, Kafka, Postgres or an appended file.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BatchConfig {
    /// The maximum number of records in one request or write.
    pub max_records: NonZeroUsize,
    /// The maximum number of bytes in one request or write.
    pub max_bytes: usize,
    /// The maximum time that a record is delayed to fill a batch.
    max_latency_ms: u64,
    /// The compression of the buffer and of batches sent to Kafka.
    compression: BatchCompression,
}

impl Default for BatchConfig {
    fn default() -> Self {
        let max_records = const { NonZeroUsize::new(500).unwrap() };
        BatchConfig { max_records, max_bytes: 4 << 20, max_latency_ms: 1000, compression: BatchCompression::None }
    }
}

impl BatchConfig {
    /// Returns the limits for a Kafka connection. There is no linger, because its consumers expect each message
    /// immediately, and batches are large, so that round trips do not limit the throughput of a backlog.
    pub fn for_low_latency() -> Self {
        BatchConfig {
            max_latency_ms: 0,
            max_records: const { NonZeroUsize::new(4000).unwrap() },
            ..BatchConfig::default()
        }
    }

    pub fn is_limit_reached(&self, record_count: usize, size_bytes: usize) -> bool {
        record_count >= self.max_records.get() || size_bytes >= self.max_bytes
    }

    /// Returns the sink's half of `maxLatencyMs`. The other half is reserved for the group commit.
    pub fn linger(&self) -> Duration {
        Duration::from_millis(self.max_latency_ms / 2)
    }

    pub fn is_zstd(&self) -> bool {
        self.compression == BatchCompression::Zstd
    }
}

/// The compression of records.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "compression", rename_all = "camelCase")]
enum BatchCompression {
    /// LZ4 in the buffer, and no compression on the network.
    None,
    /// Zstandard in the buffer and in batches sent to Kafka.
    Zstd,
}

/// Counts the records of one delivery to a remote service, and decides when the delivery is full.
///
/// A delivery can consist of several requests. Its record limit is halved after a failure and grows by a quarter after
/// a success, so that it adapts to the capacity of a throttled service or a slow link.
pub struct BatchLimiter {
    /// The limits of one request.
    pub limits: BatchConfig,
    record_limit: usize,
    record_count: usize,
    size_bytes: usize,
}

impl BatchLimiter {
    /// The maximum number of requests in flight. A delivery has at most this multiple of `maxRecords`.
    pub const MAX_CONCURRENT_REQUESTS: usize = 8;
    /// A delivery has at most this multiple of `maxBytes`, because all of it is stored in memory.
    const MAX_FULL_SIZE_REQUESTS: usize = 2;

    pub fn new(limits: BatchConfig) -> Self {
        BatchLimiter { limits, record_limit: usize::MAX, record_count: 0, size_bytes: 0 }
    }

    pub fn add_record(&mut self, size_bytes: usize) {
        self.record_count += 1;
        self.size_bytes += size_bytes;
    }

    pub fn is_full(&self) -> bool {
        let records_per_request = self.record_count / Self::MAX_CONCURRENT_REQUESTS;
        let bytes_per_request = self.size_bytes / Self::MAX_FULL_SIZE_REQUESTS;
        self.record_count >= self.record_limit || self.limits.is_limit_reached(records_per_request, bytes_per_request)
    }

    /// Adjusts the record limit to the result of a delivery, and resets the counts.
    pub fn finish_delivery(&mut self, is_success: bool) {
        self.record_limit = if is_success {
            self.record_limit.saturating_add(self.record_limit.div_ceil(4))
        } else {
            self.record_count.div_ceil(2).max(1)
        };
        self.clear();
    }

    /// Resets the counts, and retains the record limit.
    pub fn clear(&mut self) {
        self.record_count = 0;
        self.size_bytes = 0;
    }

    /// Limits the next delivery to a single record.
    pub fn limit_to_one_record(&mut self) {
        self.record_limit = 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Adds records of `size_bytes` until `limiter` is full, and returns their number.
    fn fill_limiter(limiter: &mut BatchLimiter, size_bytes: usize) -> usize {
        while !limiter.is_full() {
            limiter.add_record(size_bytes);
        }
        limiter.record_count
    }

    #[test]
    fn record_limit_halves_after_a_failure_and_grows_after_a_success() {
        let mut limiter = BatchLimiter::new(BatchConfig::default());
        assert_eq!(fill_limiter(&mut limiter, 1), 4000);
        limiter.finish_delivery(false);
        assert_eq!(fill_limiter(&mut limiter, 1), 2000);
        limiter.finish_delivery(true);
        assert_eq!(fill_limiter(&mut limiter, 1), 2500);
    }

    #[test]
    fn delivery_is_limited_to_twice_max_bytes() {
        assert_eq!(fill_limiter(&mut BatchLimiter::new(BatchConfig::default()), 1 << 20), 8);
    }
}
