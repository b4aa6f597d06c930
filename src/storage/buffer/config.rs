//! [`BufferConfig`], the `buffer` section of a stream, a connection or the northbound broker.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config_types::Diagnostics;

const DEFAULT_MEMORY_LIMIT_BYTES: u64 = 1 << 30;

/// The buffer that stores records until their sink has delivered them.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BufferConfig {
    /// Whether records are stored on disk or in memory.
    #[serde(rename = "type")]
    pub buffer_type: BufferType,
    /// The buffer's directory, as a template. The default is `{stateDir}/buffers/<name>`.
    pub path: Option<String>,
    /// The maximum size of a segment file. Space is freed one segment at a time.
    pub segment_bytes: u64,
    /// The maximum size of the buffer after compression. By default a disk buffer grows to at most 80% of its disk's
    /// spare space, and a memory buffer to 1 GiB.
    pub max_disk_bytes: Option<u64>,
    /// Records that have been buffered for more than this many seconds are discarded and counted.
    pub max_age_secs: Option<u32>,
    /// The action when the buffer is full. By default input is paused, but if the sink is stalled and pausing would
    /// stop other routes, the oldest records are discarded, counted and recorded as a gap.
    pub on_full: Option<OverflowPolicy>,
    /// When records are synced to the disk.
    pub fsync: FsyncPolicy,
    /// The time between syncs, with `fsync: interval`.
    pub fsync_interval_ms: u64,
    /// Accepted and ignored, because memory use does not grow with the backlog.
    pub max_buffered_records: Option<u64>,
}

impl Default for BufferConfig {
    fn default() -> Self {
        BufferConfig {
            buffer_type: BufferType::Disk,
            path: None,
            segment_bytes: 64 << 20,
            max_disk_bytes: None,
            max_age_secs: None,
            on_full: None,
            fsync: FsyncPolicy::PerBatch,
            fsync_interval_ms: 1000,
            max_buffered_records: None,
        }
    }
}

/// Where a buffer stores its records.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "buffer type", rename_all = "camelCase")]
pub enum BufferType {
    /// In files, which survive a crash or a power failure.
    Disk,
    /// In memory. Undelivered records are lost at a shutdown or a crash.
    Memory,
}

/// The action when a buffer is full.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "policy", rename_all = "camelCase")]
pub enum OverflowPolicy {
    /// Input is paused until the buffer has space, for all routes on the same source. No record is discarded.
    Block,
    /// The oldest records are discarded and counted.
    DropOldest,
    /// New records are discarded and counted.
    RejectNew,
}

/// When records are synced to the disk.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "fsync policy", rename_all = "camelCase")]
pub enum FsyncPolicy {
    /// Before their input messages are acknowledged.
    PerBatch,
    /// The same as `perBatch`.
    Always,
    /// Every `fsyncIntervalMs`. A power failure can lose the records written since the last sync.
    Interval,
}

impl BufferConfig {
    /// Returns `maxDiskBytes` or its default, which is `u64::MAX` if only the disk limits the buffer.
    pub(super) fn max_size_bytes(&self) -> u64 {
        self.max_disk_bytes.unwrap_or(match self.buffer_type {
            BufferType::Disk => u64::MAX,
            BufferType::Memory => DEFAULT_MEMORY_LIMIT_BYTES,
        })
    }

    pub fn validate(&self, diagnostics: &Diagnostics) {
        if self.buffer_type == BufferType::Memory && self.path.is_some() {
            diagnostics.at_key("path").report_error(r#"a memory buffer has no path; remove "path" or "type""#);
        }
        for (key, bytes) in [("segmentBytes", Some(self.segment_bytes)), ("maxDiskBytes", self.max_disk_bytes)] {
            if bytes == Some(0) {
                diagnostics.at_key(key).report_error("must be above zero");
            }
        }
    }
}
