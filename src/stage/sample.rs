//! The `sample` stage. [`SampleStage`] downsamples the messages of each key. Its state is not persisted.

use std::num::{NonZeroU32, NonZeroUsize};

use hashbrown::HashMap;

use super::key::{KeyExtractor, KeyPaths};
use super::path_monitor::PathMonitor;
use super::{
    IDLE_KEY_TIMEOUT_MS, Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput, StageProperties,
};
use crate::config_types::Diagnostics;
use crate::message::Message;
use crate::state::keyed_state::format_key_limit_error;
use crate::state::memory_budget::{MemoryPool, MemoryReservation};

/// The lower bound of `SampleStage::eviction_threshold` after the first eviction.
const MIN_EVICTION_THRESHOLD: usize = 4096;
/// The minimum time between two evictions while the stage is at `max_keys`.
const EVICTION_INTERVAL_MS: i64 = 1000;

/// Downsamples the messages of each key, by time or by count.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SampleConfig {
    /// Passes a message if at least this many milliseconds have elapsed since the key's last passed message.
    every_ms: Option<u32>,
    /// Passes a key's first message and every Nth message after it.
    every_n: Option<NonZeroU32>,
    /// The key path or paths. Each key is sampled separately; by default the route's `key`.
    by: Option<KeyPaths>,
    /// The maximum number of keys; by default the route's `maxKeys`.
    max_keys: Option<NonZeroUsize>,
}

impl StageDefinition for SampleConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties { is_keyed: true, ..StageProperties::new("sample") }
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let interval = match (self.every_ms, self.every_n) {
            (Some(interval_ms), None) => SamplingInterval::Ms(interval_ms.into()),
            (None, Some(count)) => SamplingInterval::Count(count.get().into()),
            _ => return diagnostics.reject(r#"needs exactly one of "everyMs" and "everyN""#),
        };
        let path_monitor = PathMonitor::new(KeyPaths::as_slice(self.by.as_ref()));
        let key_extractor = KeyExtractor::new(self.by.as_ref(), context);
        let max_keys = context.resolve_max_keys(self.max_keys);
        Some(StageFactory::new(move || SampleStage {
            interval,
            key_extractor: key_extractor.clone(),
            path_monitor: path_monitor.clone(),
            states: HashMap::new(),
            max_keys,
            eviction_threshold: 0,
            last_eviction_ms: None,
            memory: MemoryReservation::new(MemoryPool::KeyedState, 0),
        }))
    }
}

#[derive(Clone, Copy)]
enum SamplingInterval {
    Ms(i64),
    Count(i64),
}

/// The state of one key. Times are monotonic.
struct SamplingState {
    /// For a time interval, the time at which it ends. For a count, the number of messages that remain to be dropped.
    interval_end: i64,
    /// The time of the key's latest message.
    received_ms: i64,
}

impl SamplingInterval {
    /// Returns the state of a key whose message passed at `now_ms`.
    fn start_interval(self, now_ms: i64) -> SamplingState {
        let interval_end = match self {
            Self::Ms(interval_ms) => now_ms + interval_ms,
            Self::Count(count) => count - 1,
        };
        SamplingState { interval_end, received_ms: now_ms }
    }

    /// Updates `state` for a message that was dropped at `now_ms`.
    fn record_drop(self, state: &mut SamplingState, now_ms: i64) {
        if let Self::Count(_) = self {
            state.interval_end -= 1;
        }
        state.received_ms = now_ms;
    }

    /// Returns whether the key's next message passes.
    fn has_elapsed(self, state: &SamplingState, now_ms: i64) -> bool {
        match self {
            Self::Ms(_) => now_ms >= state.interval_end,
            Self::Count(_) => state.interval_end == 0,
        }
    }

    /// Returns whether `state` can be evicted. A key whose interval has elapsed behaves like a new key.
    /// A count never elapses without messages, so it expires after [`IDLE_KEY_TIMEOUT_MS`].
    fn is_evictable(self, state: &SamplingState, now_ms: i64) -> bool {
        self.has_elapsed(state, now_ms)
            || (matches!(self, Self::Count(_)) && now_ms - state.received_ms >= IDLE_KEY_TIMEOUT_MS)
    }
}

struct SampleStage {
    interval: SamplingInterval,
    key_extractor: KeyExtractor,
    path_monitor: PathMonitor,
    states: HashMap<Box<[u8]>, SamplingState>,
    max_keys: usize,
    /// The key count at which the next eviction runs.
    eviction_threshold: usize,
    memory: MemoryReservation,
    last_eviction_ms: Option<i64>,
}

/// Returns the memory that `key` uses. A hash table that is growing has up to 3.5 buckets per key.
fn estimate_entry_bytes(key: &[u8]) -> usize {
    key.len() + 4 * size_of::<(Box<[u8]>, SamplingState)>()
}

impl Stage for SampleStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        if message.delivery.retained {
            next.emit(message);
            return Ok(());
        }
        self.path_monitor.check_message(message, next);
        let now_ms = message.stage_time.monotonic_ms;
        let key = self.key_extractor.extract_key(message);
        if let Some(state) = self.states.get_mut(key) {
            if self.interval.has_elapsed(state, now_ms) {
                *state = self.interval.start_interval(now_ms);
                next.emit(message);
            } else {
                self.interval.record_drop(state, now_ms);
                next.report_filtered(message);
            }
            return Ok(());
        }

        // Eviction scans every key, so it runs only when the key count has doubled, or periodically at a limit.
        let is_due_at_limit = (self.states.len() >= self.max_keys || !self.memory.can_add_key())
            && self.last_eviction_ms.is_none_or(|last_ms| now_ms - last_ms >= EVICTION_INTERVAL_MS);
        if self.states.len() >= self.eviction_threshold || is_due_at_limit {
            self.states.retain(|_, state| !self.interval.is_evictable(state, now_ms));
            self.eviction_threshold = (self.states.len() * 2).max(MIN_EVICTION_THRESHOLD);
            self.last_eviction_ms = Some(now_ms);
            self.memory.resize(self.states.keys().map(|key| estimate_entry_bytes(key)).sum());
        }
        if self.states.len() >= self.max_keys {
            return Err(format_key_limit_error(self.max_keys));
        }
        if !self.memory.can_add_key() {
            return Err(self.memory.format_key_error(&self.key_extractor.format_label("sample"), self.states.len()));
        }
        self.memory.resize(self.memory.size_bytes() + estimate_entry_bytes(key));
        self.states.insert(key.into(), self.interval.start_interval(now_ms));
        next.emit(message);
        Ok(())
    }
}
