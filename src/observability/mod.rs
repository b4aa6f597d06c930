//! Route and stream counters, and the [`Events`] channel for warnings. The `control` module publishes both.

mod events;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use events::{Event, Events};
use parking_lot::Mutex;

/// The message counters of a route since process start. Only the routing thread accesses them.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RouteStats {
    #[serde(rename = "in")]
    pub received: u64,
    pub out: u64,
    /// The number of messages discarded by `onOverflow: drop`.
    pub dropped: u64,
    pub filtered: u64,
    /// The number of messages received while the route was paused.
    pub skipped: u64,
    pub errors: u64,
    pub stream_appends: u64,
    pub publish_failures: u64,
}

/// The record counters of a stream since process start. Its buffer and its sink both update them.
#[derive(Debug, Default)]
pub struct StreamStats {
    pub exported: Counter,
    /// The number of records discarded by `dropOldest`, `rejectNew` or `maxAgeSecs`, or lost to file corruption.
    pub dropped: Counter,
    /// The number of records written to the dead-letter file because the destination rejected them permanently.
    pub failed: Counter,
    pub retries: Counter,
    /// The number of values that a typed column could not use, by column name.
    pub unusable: NamedCounters,
    pub last_error: Mutex<Option<String>>,
}

/// A monotonic counter that threads can share.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: u64) {
        self.0.fetch_add(count, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Monotonic counters of rare occurrences, by name. A name is absent until it is first counted.
#[derive(Debug, Default)]
pub struct NamedCounters(Mutex<BTreeMap<String, u64>>);

impl NamedCounters {
    pub fn add(&self, name: &str, count: u64) {
        *self.0.lock().entry(name.into()).or_default() += count;
    }

    pub fn get_all(&self) -> BTreeMap<String, u64> {
        self.0.lock().clone()
    }
}
