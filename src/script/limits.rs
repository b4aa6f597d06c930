//! The limits that all script engines enforce: [`ExecutionBudget`] for a run, and [`ResultSize`] for its result.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::message::MAX_DEPTH;

const MAX_OPERATIONS: u64 = 1_000_000;
pub const MAX_BYTES: usize = 64 << 20;
/// One operation can copy megabytes, so `MAX_OPERATIONS` alone does not bound the duration of a run.
const MAX_TIME: Duration = Duration::from_secs(2);
/// The number of operations between two clock readings. Most runs end before the first reading.
pub const CLOCK_CHECK_INTERVAL: u64 = 256;
/// A run with more data than this reads the clock more often, because each operation may process all of it.
pub const LARGE_RUN_BYTES: usize = 1 << 20;
/// A built-in call cannot be interrupted, so it is refused if its worst case exceeds this many steps
/// of about a nanosecond each.
const MAX_CALL_STEPS: u64 = 1_000_000_000;
/// The size that [`ResultSize`] counts for each value.
const BYTES_PER_VALUE: usize = 16;

/// A limit that a script has exceeded.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum ScriptLimit {
    #[error("stopped after 1,000,000 operations; is there an endless loop?")]
    Operations,
    #[error("stopped at 64 MiB of memory")]
    Memory,
    #[error("stopped after 2 seconds")]
    Time,
    #[error("stopped because one search or other built-in call on this input could take more than 2 seconds")]
    CallCost,
    #[error("its result is nested more than {MAX_DEPTH} levels deep, or contains itself")]
    Depth,
}

/// Tracks one run against its limits. An exceeded limit stays set until [`Self::reset`], so a script
/// cannot continue by catching the error.
pub struct ExecutionBudget {
    operation_count: Cell<u64>,
    started_at: Cell<Option<Instant>>,
    exceeded_limit: Cell<Option<ScriptLimit>>,
}

impl ExecutionBudget {
    pub const fn new() -> Self {
        ExecutionBudget { operation_count: Cell::new(0), started_at: Cell::new(None), exceeded_limit: Cell::new(None) }
    }

    pub fn reset(&self) {
        self.operation_count.set(0);
        self.started_at.set(None);
        self.exceeded_limit.set(None);
    }

    /// Adds `count` operations, and fails if any limit has been exceeded.
    #[inline]
    pub fn count_operations(&self, count: u64) -> Result<(), ScriptLimit> {
        let previous_total = self.operation_count.get();
        let total = previous_total.saturating_add(count);
        self.operation_count.set(total);
        if total > MAX_OPERATIONS {
            self.mark_exceeded(ScriptLimit::Operations);
        } else if total / CLOCK_CHECK_INTERVAL != previous_total / CLOCK_CHECK_INTERVAL {
            return self.check_clock();
        }
        self.check_limits()
    }

    /// Removes `count` operations that the sandbox's own code performed.
    #[cfg(feature = "scripting-js")]
    pub fn discount_operations(&self, count: u64) {
        self.operation_count.set(self.operation_count.get().saturating_sub(count));
    }

    /// Reads the clock, and fails if any limit has been exceeded. The first reading starts the timer.
    pub fn check_clock(&self) -> Result<(), ScriptLimit> {
        let now = Instant::now();
        let started_at = self.started_at.get().unwrap_or(now);
        self.started_at.set(Some(started_at));
        if now - started_at > MAX_TIME {
            self.mark_exceeded(ScriptLimit::Time);
        }
        self.check_limits()
    }

    /// Fails if a built-in call that takes up to `step_count` steps must not start.
    pub fn check_call(&self, step_count: u64) -> Result<(), ScriptLimit> {
        if step_count > MAX_CALL_STEPS {
            self.mark_exceeded(ScriptLimit::CallCost);
        }
        self.check_clock()
    }

    /// Records `limit`, unless another limit was exceeded first.
    pub fn mark_exceeded(&self, limit: ScriptLimit) {
        self.exceeded_limit.set(self.exceeded_limit.get().or(Some(limit)));
    }

    #[inline]
    pub fn check_limits(&self) -> Result<(), ScriptLimit> {
        self.exceeded_limit.get().map_or(Ok(()), Err)
    }
}

/// Limits the size of a result while it is copied out of the engine. Shared references can make the
/// copy much larger than the original.
#[derive(Default)]
pub struct ResultSize {
    size_bytes: usize,
}

impl ResultSize {
    /// Adds `value_count` values and `text_bytes` bytes of text at the nesting level `depth`.
    pub fn add_values(&mut self, value_count: usize, text_bytes: usize, depth: usize) -> Result<(), String> {
        let value_bytes = value_count.saturating_mul(BYTES_PER_VALUE);
        self.size_bytes = self.size_bytes.saturating_add(value_bytes).saturating_add(text_bytes);
        if self.size_bytes > MAX_BYTES {
            Err(ScriptLimit::Memory.to_string())
        } else if depth > MAX_DEPTH {
            Err(ScriptLimit::Depth.to_string())
        } else {
            Ok(())
        }
    }
}

/// Returns the error for a result that contains a value of the type `type_name`.
pub fn format_unsupported_type(type_name: &str) -> String {
    format!("its result contains a {type_name}, which a message cannot represent")
}
