//! [`Buffer`], the log that stores a stream's records from their commit until their delivery.
//!
//! The log is a sequence of segment files, each named after the [`Position`] at which it starts. A segment consists of
//! frames, and each frame contains one compressed chunk of records. The commit thread appends through a
//! `BufferWriter`, and the sink's thread reads through a [`BufferReader`].
//!
//! Invariants:
//!
//! - `cursor <= end`. Records before `cursor` are delivered or discarded, and records after `end` are uncommitted.
//! - A segment is deleted only after `cursor` has passed its end.
//! - Each process start opens a new segment, so nothing is appended to a damaged one.

mod capacity;
mod checkpoint;
mod chunk;
mod config;
mod gap_log;
mod overflow;
mod position;
mod reader;
mod recovery;
mod spec;
mod writer;

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use chunk::Batch;
pub use config::{BufferConfig, BufferType, OverflowPolicy};
pub use overflow::OverflowState;
use parking_lot::{Condvar, Mutex};
pub use position::Position;
pub use reader::{BufferReader, RecordChunk};
pub use spec::BufferSpec;
pub(super) use writer::BufferWriter;

use self::checkpoint::Checkpoint;
use super::disk::Disk;
use super::frame;
use crate::observability::{Events, StreamStats};

/// The state that a buffer's writer, its reader and the metrics share.
pub struct Buffer {
    spec: BufferSpec,
    /// The upper bound of [`Self::segment_limit_bytes`].
    max_segment_bytes: u64,
    log: Mutex<LogState>,
    checkpoint: Mutex<Checkpoint>,
    reader_wakeup: Condvar,
    pub overflow: OverflowState,
    pub stats: StreamStats,
    pub events: Events,
}

#[derive(Default)]
struct LogState {
    /// The start position of each segment, in ascending order.
    segments: VecDeque<Position>,
    /// Whether the writer may still append to the last segment.
    is_last_segment_open: bool,
    cursor: Position,
    end: Position,
    /// How many more bytes the disk allowed the buffer when it was last measured.
    disk_available_bytes: u64,
    /// While the buffer discards, the size that it stays within.
    discard_above_bytes: Option<u64>,
    /// While the reader waits, the value of `end.byte` at which to wake it.
    wake_at_byte: Option<u64>,
    is_wake_requested: bool,
}

impl LogState {
    fn size_bytes(&self) -> u64 {
        self.segments.front().map_or_default(|first| self.end.byte - first.byte)
    }

    fn backlog_bytes(&self) -> u64 {
        self.end.byte - self.cursor.byte
    }

    /// Removes and returns the first segment if it is closed and the cursor has passed its end.
    fn pop_consumed_segment(&mut self) -> Option<Position> {
        let segment_end = match self.segments.get(1) {
            Some(next_segment) => *next_segment,
            None if self.is_last_segment_open => return None,
            None => self.end,
        };
        if segment_end.byte <= self.cursor.byte { self.segments.pop_front() } else { None }
    }
}

impl Buffer {
    /// Creates a buffer from the `segments` and `end` that recovery found, and deletes the segments already delivered.
    fn new(spec: BufferSpec, checkpoint: Checkpoint, segments: Vec<Position>, end: Position, events: Events) -> Self {
        let cursor = checkpoint.cursor;
        let buffer = Buffer {
            max_segment_bytes: spec.compute_segment_limit(),
            spec,
            log: Mutex::new(LogState { segments: segments.into(), cursor, end, ..LogState::default() }),
            checkpoint: Mutex::new(checkpoint),
            reader_wakeup: Condvar::new(),
            overflow: OverflowState::default(),
            stats: StreamStats::default(),
            events,
        };
        buffer.advance_cursor(cursor);
        buffer.enforce_size_limit();
        buffer
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn has_file_sink(&self) -> bool {
        self.spec.has_file_sink
    }

    pub(super) fn spec(&self) -> &BufferSpec {
        &self.spec
    }

    pub fn config(&self) -> &BufferConfig {
        &self.spec.config
    }

    /// Returns the disk and path of the sink's own file `file_name`, which is stored beside the checkpoint.
    pub fn locate_side_file(&self, file_name: &str) -> (&dyn Disk, PathBuf) {
        (&*self.spec.checkpoint_disk, self.spec.directory.join(file_name))
    }

    /// Returns the number of committed records that are not yet delivered.
    pub fn backlog_count(&self) -> u64 {
        let log = self.log.lock();
        log.end.record - log.cursor.record
    }

    /// Returns the commit time of the oldest undelivered record, or `None` if there is none or it cannot be read.
    pub fn read_oldest_commit_ms(&self) -> Option<i64> {
        self.read_commit_ms(self.cursor())
    }

    /// Returns the commit time of the record at `position`, or `None` if there is none or it cannot be read.
    fn read_commit_ms(&self, position: Position) -> Option<i64> {
        let log = self.log.lock();
        if position >= log.end {
            return None;
        }
        let segment = *log.segments.iter().rfind(|segment| segment.byte <= position.byte)?;
        let offset = position.byte - segment.byte;
        drop(log);
        let file = self.spec.open_segment(segment).ok()?;
        let mut content = Vec::new();
        frame::read(&*file, offset, file.size().ok()?, &mut content).ok()??;
        Some(frame::parse::<chunk::Chunk>(&content).ok()?.written_ms)
    }

    /// Returns the committed size of all segments, including delivered records whose segment is not yet deleted.
    pub fn size_bytes(&self) -> u64 {
        self.log.lock().size_bytes()
    }

    /// Emits an event of type `kind` with this buffer's name as its `stream` context.
    pub fn emit_event(&self, kind: &'static str, message: impl std::fmt::Display) {
        self.events.emit(kind, &[("stream", self.name())], message);
    }

    /// Blocks until `byte_count` bytes are committed after `read_position`, `timeout` elapses, or
    /// [`Self::wake_reader`] is called.
    pub fn wait_for_bytes(&self, read_position: Position, byte_count: u64, timeout: Duration) {
        let mut log = self.log.lock();
        let wake_at_byte = read_position.byte.saturating_add(byte_count);
        log.wake_at_byte = Some(wake_at_byte);
        self.reader_wakeup.wait_while_for(
            &mut log,
            |log| log.end.byte < wake_at_byte && !log.is_wake_requested,
            timeout,
        );
        log.wake_at_byte = None;
        log.is_wake_requested = false;
    }

    /// Makes the current or next call of [`Self::wait_for_bytes`] return.
    pub fn wake_reader(&self) {
        self.log.lock().is_wake_requested = true;
        self.reader_wakeup.notify_all();
    }

    /// Returns whether the last checkpoint write failed, so that the disk may contain either the old or the new one.
    pub fn is_checkpoint_uncertain(&self) -> bool {
        self.checkpoint.lock().is_uncertain
    }

    /// Returns the `sink_state` of the last successful [`Self::save_checkpoint`].
    pub fn sink_state(&self) -> Vec<u8> {
        self.checkpoint.lock().sink_state.clone()
    }

    /// Atomically and durably saves `sink_state` and the cursor. The saved cursor is the greatest of `cursor`,
    /// [`Self::cursor`] and [`Self::saved_cursor`].
    pub fn save_checkpoint(&self, cursor: Option<Position>, sink_state: Vec<u8>) -> io::Result<()> {
        self.checkpoint.lock().update(&self.spec, |checkpoint| {
            checkpoint.cursor = checkpoint.cursor.max(cursor.unwrap_or_default()).max(self.cursor());
            checkpoint.sink_state = sink_state;
        })
    }

    /// Durably saves `sink_state`, and moves the saved cursor back to [`Self::cursor`]. This undoes the checkpoint of a
    /// delivery that could not be completed.
    pub fn rewind_checkpoint(&self, sink_state: Vec<u8>) -> io::Result<()> {
        self.checkpoint.lock().update(&self.spec, |checkpoint| {
            checkpoint.cursor = self.cursor();
            checkpoint.sink_state = sink_state;
        })
    }

    /// Moves the cursor forward to `cursor`, deletes the segments before it, and returns the number of records passed.
    pub fn advance_cursor(&self, cursor: Position) -> u64 {
        let mut log = self.log.lock();
        let passed_count = cursor.record.saturating_sub(log.cursor.record);
        log.cursor = log.cursor.max(cursor);
        let mut consumed_segments = Vec::new();
        while let Some(segment) = log.pop_consumed_segment() {
            consumed_segments.push(segment);
        }
        drop(log);
        for segment in consumed_segments {
            // The next startup retries the deletion, because the segment is before the cursor.
            if let Err(error) = self.spec.log_disk.remove(&self.spec.segment_path(segment)) {
                tracing::warn!("cannot delete a consumed segment: {error}");
            }
        }
        passed_count
    }

    /// Returns the position that follows the last committed record.
    pub fn end_position(&self) -> Position {
        self.log.lock().end
    }

    /// Returns the position of the first record that is neither delivered nor discarded.
    pub fn cursor(&self) -> Position {
        self.log.lock().cursor
    }

    /// Returns the cursor in the checkpoint, from which a restart resumes.
    pub fn saved_cursor(&self) -> Position {
        self.checkpoint.lock().cursor
    }
}
