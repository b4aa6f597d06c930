//! The size limit of a [`Buffer`], and the records that it discards at that limit.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::Buffer;
use super::capacity::compute_disk_allowance;
use super::config::{BufferType, OverflowPolicy};
use super::gap_log::{Gap, GapReason};
use super::position::Position;
use crate::storage::reserve::DiskReserve;

/// The signals from which a buffer decides between backpressure and discarding. The engine's `StallDetector` reads
/// `sink_progress` and sets the flags.
#[derive(Default)]
pub struct OverflowState {
    sink_progress: AtomicU64,
    /// Whether waiting for this buffer would stop a route that could otherwise run.
    blocks_other_routes: AtomicBool,
    is_discarding: AtomicBool,
    /// The reserve of the buffer's disk, or 0 if it has never been measured.
    disk_reserve_bytes: AtomicU64,
}

impl OverflowState {
    /// Reports that the sink has delivered records, or is reading them without errors.
    pub fn record_sink_progress(&self) {
        self.sink_progress.fetch_add(1, Relaxed);
    }

    /// Returns a counter that changes whenever the sink makes progress.
    pub fn sink_progress(&self) -> u64 {
        self.sink_progress.load(Relaxed)
    }

    /// Returns the free space that backlogs leave on the buffer's disk, if it is known.
    pub fn disk_reserve_bytes(&self) -> Option<u64> {
        Some(self.disk_reserve_bytes.load(Relaxed)).filter(|bytes| *bytes > 0)
    }

    pub(super) fn blocks_other_routes(&self) -> bool {
        self.blocks_other_routes.load(Relaxed)
    }

    /// Returns whether the buffer accepts all new records, and discards its oldest ones to make space.
    pub fn is_discarding(&self) -> bool {
        self.is_discarding.load(Relaxed)
    }
}

impl Buffer {
    /// Makes the buffer discard instead of applying backpressure, if its sink is stalled, it blocks other routes and
    /// its policy allows that.
    pub fn set_overflow_conditions(&self, is_sink_stalled: bool, blocks_other_routes: bool) {
        let may_discard = matches!(self.config().on_full, None | Some(OverflowPolicy::DropOldest));
        self.overflow.blocks_other_routes.store(blocks_other_routes, Relaxed);
        self.overflow.is_discarding.store(may_discard && is_sink_stalled && blocks_other_routes, Relaxed);
    }

    /// Returns how many more bytes the buffer accepts before it applies backpressure or `onFull: rejectNew`.
    pub fn available_bytes(&self) -> u64 {
        let log = self.log.lock();
        let config = self.config();
        let used_bytes = if config.on_full == Some(OverflowPolicy::DropOldest) { 0 } else { log.size_bytes() };
        log.disk_available_bytes.min(config.max_size_bytes().saturating_sub(used_bytes))
    }

    /// Returns the size that the buffer can reach: `maxDiskBytes`, or less if its disk has less space for it.
    pub fn capacity_bytes(&self) -> u64 {
        let log = self.log.lock();
        self.config().max_size_bytes().min(log.backlog_bytes().saturating_add(log.disk_available_bytes))
    }

    /// Returns the size at which the open segment is closed. Space is freed a segment at a time, so segments are at
    /// most an eighth of the capacity.
    pub(super) fn segment_limit_bytes(&self) -> u64 {
        self.max_segment_bytes.min(self.capacity_bytes().div_ceil(8)).max(1)
    }

    /// Returns whether less than one segment of the capacity is unused.
    pub fn is_nearly_full(&self) -> bool {
        let segment_limit_bytes = self.segment_limit_bytes();
        let log = self.log.lock();
        let unused_bytes = self.config().max_size_bytes().saturating_sub(log.size_bytes());
        unused_bytes.min(log.disk_available_bytes) < segment_limit_bytes
    }

    /// Returns whether a sink that has read up to `read_position` should deliver now, to free space.
    ///
    /// The high-water mark is half of the capacity. Space is freed a segment at a time, so the sink must also have
    /// read a segment's size or all records.
    pub fn is_above_high_water_mark(&self, read_position: Position) -> bool {
        let high_water_mark = self.capacity_bytes() / 2;
        let segment_limit_bytes = self.segment_limit_bytes();
        let log = self.log.lock();
        let read_bytes = read_position.byte.saturating_sub(log.cursor.byte);
        log.backlog_bytes() >= high_water_mark && (read_position >= log.end || read_bytes >= segment_limit_bytes)
    }

    /// Measures the disk's free space, applies `onFull: dropOldest`, and emits `buffer-full` or `buffer-filling`.
    pub fn enforce_size_limit(&self) {
        self.measure_disk();
        let config = self.config();
        let is_disk_full = || self.log.lock().disk_available_bytes == 0;
        let mut is_full = is_disk_full() || self.size_bytes() >= config.max_size_bytes();
        while config.on_full == Some(OverflowPolicy::DropOldest)
            && (is_disk_full() || self.size_bytes() > config.max_size_bytes())
            && let Some(segment_end) = self.find_first_segment_end()
        {
            // The policy is explicit, so it also applies when the disk is too full to record the gap.
            if let Err(error) = self.record_overflow(segment_end) {
                self.emit_event("commit-failed", format_args!("{error}; a gap is not recorded"));
            }
            self.discard_before(segment_end);
            is_full = true;
        }

        let consequence = match config.on_full {
            Some(OverflowPolicy::RejectNew) => "new records are discarded",
            Some(OverflowPolicy::DropOldest) if !is_disk_full() => "the oldest records are discarded",
            _ if self.overflow.is_discarding() => "the oldest records are discarded",
            None if self.overflow.blocks_other_routes() => {
                "input is paused while the sink makes progress, and otherwise the oldest records are discarded"
            }
            _ => "input is paused until the sink frees space",
        };
        if is_full {
            let cause =
                if is_disk_full() { "the buffer's disk is nearly full" } else { "the buffer is at maxDiskBytes" };
            self.emit_event("buffer-full", format_args!("{cause}; {consequence}"));
        } else if self.backlog_bytes() >= self.capacity_bytes() / 5 * 4 {
            let message = format_args!("80% of the buffer's capacity is used; when it is full, {consequence}");
            self.emit_event("buffer-filling", message);
        }
    }

    /// Discards the oldest segments after a commit, if the buffer is discarding and nearly full. `previous_bytes` is
    /// its size before that commit.
    ///
    /// It stays one segment below `maxDiskBytes`, so that a sink that recovers does not cause backpressure at once.
    /// Otherwise it only keeps its size constant, so that a program that fills the disk cannot evict the backlog.
    pub(super) fn discard_overflow(&self, previous_bytes: u64) {
        self.measure_disk();
        if !self.overflow.is_discarding() || !self.is_nearly_full() {
            self.log.lock().discard_above_bytes = None;
            return;
        }
        let limit_bytes = self.config().max_size_bytes().saturating_sub(self.segment_limit_bytes());
        let target_bytes = *self.log.lock().discard_above_bytes.get_or_insert(previous_bytes.min(limit_bytes));
        while self.size_bytes() > target_bytes
            && let Some(segment_end) = self.find_first_segment_end()
        {
            if let Err(error) = self.record_overflow(segment_end) {
                self.emit_event(
                    "commit-failed",
                    format_args!("{error}; no record is discarded until its gap is saved"),
                );
                return;
            }
            self.discard_before(segment_end);
        }
    }

    /// Returns the end of the first segment, unless it is also the last one, which is never discarded.
    fn find_first_segment_end(&self) -> Option<Position> {
        self.log.lock().segments.get(1).copied()
    }

    /// Durably records that the undelivered records before `end` are discarded.
    fn record_overflow(&self, end: Position) -> io::Result<()> {
        // After a crash, the cursor can precede the first segment, because delivered segments are deleted at once.
        let log = self.log.lock();
        let start = log.cursor.max(log.segments.front().copied().unwrap_or_default());
        drop(log);
        if start.record < end.record {
            let to_ms = self.read_commit_ms(end).unwrap_or(i64::MAX);
            let gap = Gap {
                reason: GapReason::BufferFull,
                records: end.record - start.record,
                from_ms: self.read_commit_ms(start).unwrap_or_default(),
                to_ms,
                first_offset: start.record,
                next_offset: end.record,
            };
            gap.save(&self.spec)?;
        }
        // Without the saved cursor, a restart would report the deleted segment as damage.
        self.checkpoint.lock().update(&self.spec, |checkpoint| checkpoint.cursor = checkpoint.cursor.max(end))
    }

    fn discard_before(&self, end: Position) {
        let dropped_count = self.advance_cursor(end);
        self.count_gap(dropped_count, "the buffer is full, so its oldest records are discarded");
        self.measure_disk();
    }

    /// Counts `dropped_count` discarded records, and emits `buffer-gap` with `cause`.
    pub(super) fn count_gap(&self, dropped_count: u64, cause: impl std::fmt::Display) {
        if dropped_count > 0 {
            self.stats.dropped.add(dropped_count);
            let total_count = self.stats.dropped.get();
            let path = self.spec.gap_path.display();
            self.emit_event("buffer-gap", format_args!("{cause} ({total_count} so far); {path} has the time range"));
        }
    }

    fn backlog_bytes(&self) -> u64 {
        self.log.lock().backlog_bytes()
    }

    fn measure_disk(&self) {
        let config = self.config();
        let has_fixed_limit = config.max_disk_bytes.is_some() || config.buffer_type == BufferType::Memory;
        let allowance_bytes = match self.spec.log_disk.query_space(&self.spec.directory) {
            Ok(space) => {
                self.overflow.disk_reserve_bytes.store(DiskReserve::new(space).backlog_floor_bytes, Relaxed);
                compute_disk_allowance(space, self.backlog_bytes(), has_fixed_limit)
            }
            // The next write reports the error.
            Err(_) => u64::MAX,
        };
        self.log.lock().disk_available_bytes = allowance_bytes;
    }
}
