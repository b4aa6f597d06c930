//! [`SinkContext`], the delivery progress that a sink worker shares with its sink.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::handle::SinkHandle;
use crate::codec::capture::write_failed_delivery;
use crate::message::Arena;
use crate::route::{ClockReading, Record};
use crate::storage::buffer::Position;
use crate::storage::{Buffer, DeadLetterStore};

/// Dead letters are written at each delivery, so a delivery is forced when they exceed this size in memory.
const MAX_PENDING_DEAD_LETTER_BYTES: usize = 1 << 20;

/// Tracks the pending records, which are read from the buffer but not yet delivered. A sink uses it to save its
/// checkpoint, reject records and report outages.
pub struct SinkContext {
    pub handle: Arc<SinkHandle>,
    /// The time at which the worker's current step started.
    pub now: ClockReading,
    dead_letters: Arc<DeadLetterStore>,
    dead_letter_lines: Vec<u8>,
    /// The position after the last pending record.
    read_position: Position,
    pending_count: u64,
    /// The number of pending records that are rejected.
    rejected_count: u64,
    first_pending_ms: i64,
    /// The offsets after the cursor that failed deliveries have stored at the destination.
    delivered_offsets: BTreeSet<u64>,
    /// Whether the current delivery has added to `delivered_offsets`.
    has_partial_delivery: bool,
}

/// The methods that sinks call.
impl SinkContext {
    pub fn buffer(&self) -> &Buffer {
        &self.handle.buffer
    }

    /// Atomically and durably saves `sink_state` with a cursor that follows the last pending record.
    /// An exactly-once sink calls this from `deliver`.
    pub fn save_delivery_checkpoint(&mut self, sink_state: Vec<u8>) -> io::Result<()> {
        self.flush_dead_letters()?;
        self.buffer().save_checkpoint(Some(self.read_position), sink_state)
    }

    /// Records that the destination has stored `offsets`, although `deliver` is about to fail. The retry skips them.
    pub fn record_partial_delivery(&mut self, offsets: Vec<u64>) {
        self.has_partial_delivery = !offsets.is_empty();
        if self.has_partial_delivery {
            self.buffer().overflow.record_sink_progress();
        }
        self.delivered_offsets.extend(offsets);
    }

    /// Records that `deliver` is about to fail for a transient cause. As after a partial delivery, the failure does not
    /// count toward `maxRetries` and does not end a stop.
    pub fn request_immediate_retry(&mut self) {
        self.has_partial_delivery = true;
    }

    /// Returns whether a stop is requested and its deadline has passed.
    pub fn is_past_stop_deadline(&self) -> bool {
        self.handle.is_past_stop_deadline()
    }

    /// Queues a dead letter for `record`, which can never be delivered because of `error`.
    pub fn reject_record(&mut self, record: &Record, error: &str) {
        write_failed_delivery(&record.to_delivery(&Arena::new()), error, None, &mut self.dead_letter_lines);
        self.rejected_count += 1;
        self.buffer().emit_event("stream-rejected", error);
    }

    /// Emits `stream-unavailable`, and stores `error` as the stream's last error.
    pub fn report_outage(&self, error: String) {
        self.buffer().emit_event("stream-unavailable", format_args!("{error}; the records remain in the buffer"));
        *self.buffer().stats.last_error.lock() = Some(error);
    }

    /// Durably writes the dead letters that [`Self::reject_record`] has queued.
    pub fn flush_dead_letters(&mut self) -> io::Result<()> {
        if !self.dead_letter_lines.is_empty() {
            self.dead_letters.append(self.buffer().name(), &self.dead_letter_lines)?;
            self.dead_letter_lines.clear();
        }
        Ok(())
    }
}

/// The methods that the worker calls.
impl SinkContext {
    pub(super) fn new(buffer: Arc<Buffer>, dead_letters: Arc<DeadLetterStore>) -> Self {
        SinkContext {
            read_position: buffer.cursor(),
            handle: Arc::new(SinkHandle::new(buffer)),
            now: ClockReading::default(),
            dead_letters,
            dead_letter_lines: Vec::new(),
            pending_count: 0,
            rejected_count: 0,
            first_pending_ms: 0,
            delivered_offsets: BTreeSet::new(),
            has_partial_delivery: false,
        }
    }

    pub(super) fn read_position(&self) -> Position {
        self.read_position
    }

    pub(super) fn has_pending_records(&self) -> bool {
        self.pending_count > 0
    }

    /// Returns the monotonic time at which the oldest pending record was read.
    pub(super) fn first_pending_ms(&self) -> i64 {
        self.first_pending_ms
    }

    /// Returns whether an earlier, partial delivery has stored the record at `offset`.
    pub(super) fn is_already_delivered(&self, offset: u64) -> bool {
        self.delivered_offsets.contains(&offset)
    }

    pub(super) fn is_dead_letter_queue_full(&self) -> bool {
        self.dead_letter_lines.len() > MAX_PENDING_DEAD_LETTER_BYTES
    }

    /// Counts one more pending record, which ends at `end_position`.
    pub(super) fn add_pending_record(&mut self, end_position: Position) {
        if self.pending_count == 0 {
            self.first_pending_ms = self.now.monotonic_ms;
        }
        self.pending_count += 1;
        self.read_position = end_position;
    }

    /// Writes the dead letters, advances the cursor past the pending records and updates the stream's counters.
    pub(super) fn complete_delivery(&mut self) -> io::Result<()> {
        self.flush_dead_letters()?;
        let buffer = self.buffer();
        buffer.advance_cursor(self.read_position);
        buffer.overflow.record_sink_progress();
        buffer.stats.exported.add(self.pending_count - self.rejected_count);
        buffer.stats.failed.add(self.rejected_count);
        *buffer.stats.last_error.lock() = None;
        self.delivered_offsets = self.delivered_offsets.split_off(&self.read_position.record);
        self.clear_pending();
        Ok(())
    }

    /// Resets the read position to the cursor after a failure, and returns whether some records were delivered.
    pub(super) fn abort_delivery(&mut self) -> bool {
        self.clear_pending();
        self.read_position = self.buffer().cursor();
        std::mem::take(&mut self.has_partial_delivery)
    }

    fn clear_pending(&mut self) {
        self.dead_letter_lines.clear();
        self.pending_count = 0;
        self.rejected_count = 0;
    }
}
