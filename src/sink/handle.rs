//! [`SinkHandle`], through which other threads pause or stop a sink worker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::message::time::read_monotonic_ms;
use crate::storage::Buffer;

/// The pause and stop requests for the worker of one buffer.
pub struct SinkHandle {
    pub buffer: Arc<Buffer>,
    is_paused: AtomicBool,
    stop_deadline_ms: Mutex<Option<i64>>,
}

impl SinkHandle {
    pub(super) fn new(buffer: Arc<Buffer>) -> Self {
        SinkHandle { buffer, is_paused: AtomicBool::new(false), stop_deadline_ms: Mutex::new(None) }
    }

    /// Pauses or resumes reading. A paused worker still delivers the records that it has already read.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
        if !is_paused {
            self.buffer.overflow.record_sink_progress();
        }
        self.buffer.wake_reader();
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    /// Makes the worker deliver its backlog and then stop, no later than the monotonic time `deadline_ms`.
    pub fn request_stop(&self, deadline_ms: i64) {
        *self.stop_deadline_ms.lock() = Some(deadline_ms);
        self.buffer.wake_reader();
    }

    /// Returns the deadline given to [`Self::request_stop`], or `None` if no stop is requested.
    pub fn stop_deadline_ms(&self) -> Option<i64> {
        *self.stop_deadline_ms.lock()
    }

    pub fn is_past_stop_deadline(&self) -> bool {
        self.stop_deadline_ms().is_some_and(|deadline_ms| read_monotonic_ms() >= deadline_ms)
    }
}
