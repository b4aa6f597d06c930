//! [`BufferWriter`], through which the store appends commits to a [`Buffer`].

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::checkpoint::Checkpoint;
use super::chunk::{Batch, Chunk, CompressionCodec};
use super::config::{BufferType, FsyncPolicy, OverflowPolicy};
use super::gap_log::{Gap, GapReason};
use super::position::Position;
use super::spec::BufferSpec;
use super::{Buffer, recovery};
use crate::observability::Events;
use crate::storage::disk::{DirectoryLock, File};
use crate::storage::frame;

/// A batch may be discarded after this many consecutive failed writes. The committer retries every 500 ms.
const MAX_WRITE_ATTEMPTS: u32 = 4;

/// The commit thread's side of a buffer. It locks the buffer's directory until it is dropped.
pub struct BufferWriter {
    pub buffer: Arc<Buffer>,
    journal_id: u64,
    segment: Option<OpenSegment>,
    /// The end of the records that are written but not yet visible to the reader.
    uncommitted_end: Option<Position>,
    has_unsynced_records: bool,
    frames: Vec<u8>,
    compression_scratch: Vec<u8>,
    /// The number of consecutive failed writes.
    failure_count: u32,
    /// Set if the commit in progress omits this buffer's batch.
    discarded_batch: Option<DiscardedBatch>,
    /// `None` only after an attempt to lock a recreated directory has failed.
    lock: Option<DirectoryLock>,
}

struct DiscardedBatch {
    record_count: u64,
    error: io::Error,
}

struct OpenSegment {
    start: Position,
    file: Box<dyn File>,
    /// Whether the last write reached the segment limit, so that its commit closes the segment.
    is_full: bool,
}

impl BufferWriter {
    /// Opens and recovers the buffer `spec`. The log is truncated to `journaled_end` only if the buffer's checkpoint
    /// names `journal_id` as its owner; otherwise that position describes another buffer.
    pub fn open(
        spec: BufferSpec,
        journal_id: u64,
        journaled_end: Option<Position>,
        events: Events,
    ) -> io::Result<Self> {
        let lock = spec.checkpoint_disk.lock_directory(&spec.directory)?;
        // The previous process may have been killed between renaming its checkpoint and syncing the directory.
        spec.checkpoint_disk.sync_dir(&spec.directory)?;
        let checkpoint = Checkpoint::read(&spec, &events)?;
        let mut segments = recovery::list_segments(&spec, &events)?;

        let is_owned_by_journal = checkpoint.owner == Some((journal_id, spec.name.clone()));
        let end = match journaled_end {
            // If the cursor is past `journaled_end`, the journal has lost its last entries.
            Some(end) if is_owned_by_journal && end >= checkpoint.cursor => {
                recovery::truncate_uncommitted(&spec, &mut segments, end)?;
                end
            }
            _ => recovery::find_end(&spec, &segments)?.max(checkpoint.cursor),
        };
        Ok(BufferWriter {
            buffer: Arc::new(Buffer::new(spec, checkpoint, segments, end, events)),
            journal_id,
            segment: None,
            uncommitted_end: None,
            has_unsynced_records: false,
            frames: Vec::new(),
            compression_scratch: Vec::new(),
            failure_count: 0,
            discarded_batch: None,
            lock: Some(lock),
        })
    }

    /// Closes the buffer and opens its records again with the settings of `spec`.
    pub fn reopen(self, mut spec: BufferSpec, events: Events) -> io::Result<Self> {
        // A memory buffer's records exist only in its current `MemoryDisk`.
        if spec.config.buffer_type == BufferType::Memory {
            spec.log_disk = self.buffer.spec.log_disk.clone();
            spec.checkpoint_disk = self.buffer.spec.checkpoint_disk.clone();
        }
        let journal_id = self.journal_id;
        let end = self.end_position();
        // `open` needs the directory lock.
        drop(self);
        BufferWriter::open(spec, journal_id, Some(end), events)
    }

    /// Records the journal as the buffer's owner in the checkpoint. The journal must already contain the buffer's end.
    pub fn take_ownership(&self) -> io::Result<()> {
        let owner = Some((self.journal_id, self.buffer.name().to_owned()));
        let mut checkpoint = self.buffer.checkpoint.lock();
        if checkpoint.owner == owner {
            return Ok(());
        }
        checkpoint.update(&self.buffer.spec, |checkpoint| checkpoint.owner = owner)
    }

    /// Returns the end of all written records, including those of the commit in progress.
    pub fn end_position(&self) -> Position {
        self.uncommitted_end.unwrap_or_else(|| self.buffer.log.lock().end)
    }

    /// Writes `batch` at the committed end of the log, and returns whether the journal must be synced.
    ///
    /// If the write fails repeatedly and the failed commit stops other routes, the batch is recorded as a gap and
    /// discarded, so that only this stream fails.
    pub fn write_batch(&mut self, batch: &Batch, written_ms: i64) -> io::Result<bool> {
        if self.discarded_batch.is_some() {
            return Ok(true);
        }
        match self.write_frames(batch, written_ms) {
            Ok(is_synced) => {
                self.failure_count = 0;
                Ok(is_synced)
            }
            Err(error) => self.discard_batch(batch, written_ms, error).map(|()| true),
        }
    }

    /// Excludes `batch` from the commit, or returns `error` if the commit must be retried with it.
    #[cold]
    fn discard_batch(&mut self, batch: &Batch, written_ms: i64, error: io::Error) -> io::Result<()> {
        self.failure_count = self.failure_count.saturating_add(1);
        let spec = &self.buffer.spec;
        if self.failure_count < MAX_WRITE_ATTEMPTS
            || spec.config.on_full == Some(OverflowPolicy::Block)
            || !self.buffer.overflow.blocks_other_routes()
            || spec.is_state_disk_full()
        {
            return Err(error);
        }
        let record_count = batch.chunks.iter().map(|chunk| chunk.record_count).sum();
        let next_offset = self.buffer.log.lock().end.record;
        let gap = Gap {
            reason: GapReason::WriteFailed,
            records: record_count,
            from_ms: written_ms,
            to_ms: written_ms,
            first_offset: next_offset,
            next_offset,
        };
        gap.save(spec)?;
        self.uncommitted_end = None;
        self.discarded_batch = Some(DiscardedBatch { record_count, error });
        Ok(())
    }

    /// Recreates the buffer's directory, lock, open segment and checkpoint if another program has removed or replaced
    /// them. Closed segments cannot be restored, and the reader reports their records as lost.
    pub fn restore_removed_files(&mut self) -> io::Result<()> {
        let spec = &self.buffer.spec;
        let is_segment_removed = match &self.segment {
            Some(segment) => !spec.log_disk.is_same_file(&spec.segment_path(segment.start), &*segment.file)?,
            None => false,
        };
        if !is_segment_removed && !self.buffer.checkpoint.lock().is_file_removed(spec)? {
            return Ok(());
        }
        // The old lock would conflict with the new one if its file still exists.
        self.lock = None;
        self.lock = Some(spec.checkpoint_disk.lock_directory(&spec.directory)?);
        if is_segment_removed && let Some(segment) = &self.segment {
            spec.log_disk.replace_with_copy(&spec.segment_path(segment.start), &*segment.file)?;
        }
        self.buffer.checkpoint.lock().update(spec, |_| {})?;
        let directory = spec.directory.display();
        let message = format_args!("{directory} was removed or replaced; it is recreated without its closed segments");
        self.buffer.emit_event("state-removed", message);
        // The reader may have the removed file open, and would not see records that are appended to the copy.
        if is_segment_removed {
            self.close_segment();
        }
        Ok(())
    }

    /// Makes the next write start a new segment.
    fn close_segment(&mut self) {
        if let Err(error) = self.sync() {
            self.buffer.emit_event("commit-failed", format_args!("{error}; unsynced records may be lost"));
        }
        self.segment = None;
        self.buffer.log.lock().is_last_segment_open = false;
    }

    /// Writes `batch` to the open segment, and returns whether the segment was synced.
    fn write_frames(&mut self, batch: &Batch, written_ms: i64) -> io::Result<bool> {
        self.restore_removed_files()?;
        let start = self.buffer.log.lock().end;
        let end = self.encode_frames(batch, start, written_ms)?;
        let spec = &self.buffer.spec;
        let segment = match &mut self.segment {
            Some(segment) => segment,
            None => {
                let file = spec.log_disk.open(&spec.segment_path(start), true)?;
                spec.log_disk.sync_dir(&spec.directory)?;
                self.segment.insert(OpenSegment { start, file, is_full: false })
            }
        };
        // A failed write is not truncated, because an earlier attempt at this commit may be in the journal.
        segment.file.write_at(start.byte - segment.start.byte, &self.frames)?;

        let is_on_disk = spec.config.buffer_type == BufferType::Disk;
        segment.is_full = end.byte - segment.start.byte >= self.buffer.segment_limit_bytes();
        let must_sync = is_on_disk && (spec.config.fsync != FsyncPolicy::Interval || segment.is_full);
        if must_sync {
            segment.file.sync()?;
        }
        self.uncommitted_end = Some(end);
        self.has_unsynced_records = is_on_disk && !must_sync;
        Ok(must_sync)
    }

    /// Compresses `batch` into `self.frames`, and returns the position at which frames written at `start` end.
    fn encode_frames(&mut self, batch: &Batch, start: Position, written_ms: i64) -> io::Result<Position> {
        let codec = if self.buffer.spec.use_zstd { CompressionCodec::Zstd } else { CompressionCodec::Lz4 };
        let mut next_record = start.record;
        self.frames.clear();
        for uncompressed in &batch.chunks {
            let chunk = Chunk {
                first_record: next_record,
                record_count: uncompressed.record_count,
                written_ms,
                codec,
                uncompressed_size: uncompressed.bytes.len() as u32,
                compressed: codec.compress(&uncompressed.bytes, &mut self.compression_scratch)?,
            };
            frame::append(&chunk, &mut self.frames)?;
            next_record += uncompressed.record_count;
        }
        Ok(Position { byte: start.byte + self.frames.len() as u64, record: next_record })
    }

    /// Makes the last written batch visible to the reader. Its commit must be in the journal.
    pub fn publish_end(&mut self) {
        if let Some(DiscardedBatch { record_count, error }) = self.discarded_batch.take() {
            self.buffer.count_gap(record_count, format_args!("{error}; new records are discarded"));
            *self.buffer.stats.last_error.lock() = Some(error.to_string());
            // The next write reopens its file, which can succeed after the disk is replaced or remounted.
            self.close_segment();
        }
        let Some(end) = self.uncommitted_end.take() else { return };
        let Some(segment) = &self.segment else { return };
        let mut log = self.buffer.log.lock();
        let previous_bytes = log.size_bytes();
        if log.segments.back() != Some(&segment.start) {
            log.segments.push_back(segment.start);
        }
        log.end = end;
        log.is_last_segment_open = !segment.is_full;
        if !log.is_last_segment_open {
            self.segment = None;
        }
        if log.wake_at_byte.is_some_and(|wake_at_byte| end.byte >= wake_at_byte) {
            self.buffer.reader_wakeup.notify_all();
        }
        drop(log);
        self.buffer.discard_overflow(previous_bytes);
        self.buffer.enforce_size_limit();
    }

    /// Returns `fsyncIntervalMs` if the buffer contains unsynced records.
    pub fn sync_interval(&self) -> Option<Duration> {
        self.has_unsynced_records.then(|| Duration::from_millis(self.buffer.config().fsync_interval_ms))
    }

    pub fn sync(&mut self) -> io::Result<()> {
        if let Some(segment) = &self.segment
            && self.has_unsynced_records
        {
            self.has_unsynced_records = false;
            segment.file.sync()?;
        }
        Ok(())
    }
}
