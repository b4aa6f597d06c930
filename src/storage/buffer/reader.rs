//! [`BufferReader`], through which a sink worker reads the committed chunks of a [`Buffer`].

use std::io::{self, ErrorKind};
use std::sync::Arc;

use super::Buffer;
use super::chunk::Chunk;
use super::position::Position;
use crate::storage::disk::File;
use crate::storage::frame;

/// The sink thread's side of a buffer. It copies corrupt bytes to a separate file, reports them and skips them.
pub struct BufferReader {
    buffer: Arc<Buffer>,
    position: Position,
    /// The start position and file of the open segment.
    segment: Option<(Position, Box<dyn File>)>,
    /// Lost records before this offset are already reported, and are not counted again after a rewind.
    loss_reported_until: u64,
    frame_content: Vec<u8>,
    decompressed: Vec<u8>,
}

/// The decompressed records of one frame.
pub struct RecordChunk<'a> {
    /// The concatenated records.
    pub bytes: &'a [u8],
    pub start: Position,
    pub end: Position,
    /// The caller must skip the records before this offset, because they are already delivered.
    pub first_undelivered_offset: u64,
    /// The commit time in epoch milliseconds.
    pub written_ms: i64,
}

impl RecordChunk<'_> {
    /// Returns the position that follows the record at `offset`, which must be in this chunk.
    #[inline]
    pub fn position_after(&self, offset: u64) -> Position {
        if offset + 1 == self.end.record { self.end } else { Position { record: offset + 1, ..self.start } }
    }
}

impl BufferReader {
    pub fn new(buffer: Arc<Buffer>) -> Self {
        BufferReader {
            position: buffer.cursor(),
            buffer,
            segment: None,
            loss_reported_until: 0,
            frame_content: Vec::new(),
            decompressed: Vec::new(),
        }
    }

    /// Returns a reader that starts at `position`, or at the cursor if that is later.
    pub fn starting_at(buffer: Arc<Buffer>, position: Position) -> Self {
        BufferReader { position, ..Self::new(buffer) }
    }

    pub fn position(&self) -> Position {
        self.position
    }

    /// Moves the read position back to the buffer's cursor.
    pub fn rewind(&mut self) {
        self.position = self.buffer.cursor();
        self.segment = None;
    }

    /// Returns the next committed chunk, or `None` at the end of the log.
    pub fn read_chunk(&mut self) -> io::Result<Option<RecordChunk<'_>>> {
        let end_byte = loop {
            let Some((segment_start, segment_end)) = self.locate_segment() else { return Ok(None) };
            if let Some(end_byte) = self.read_frame(segment_start, segment_end)? {
                break end_byte;
            }
            if self.position.byte >= segment_end.byte {
                self.skip_lost_records(segment_end.record);
            }
        };
        let Chunk { first_record, record_count, written_ms, .. } = frame::parse(&self.frame_content)?;
        self.skip_lost_records(first_record);
        let start = Position { byte: self.position.byte, record: first_record };
        let end = Position { byte: end_byte, record: first_record + record_count };
        let first_undelivered_offset = self.position.record;
        self.position = end;
        Ok(Some(RecordChunk { bytes: &self.decompressed, start, end, first_undelivered_offset, written_ms }))
    }

    /// Advances the read position to the cursor if it is behind, and returns the start and end of the segment that
    /// contains it. The start is `None` if that segment is missing. Returns `None` at the end of the log.
    fn locate_segment(&mut self) -> Option<(Option<Position>, Position)> {
        let log = self.buffer.log.lock();
        self.position = self.position.max(log.cursor);
        if self.position.byte >= log.end.byte {
            // An open file descriptor would keep the segment's disk space allocated after its deletion.
            if !log.is_last_segment_open {
                self.segment = None;
            }
            return None;
        }
        let next_index = log.segments.partition_point(|segment| segment.byte <= self.position.byte);
        let start = next_index.checked_sub(1).map(|index| log.segments[index]);
        let end = log.segments.get(next_index).copied().unwrap_or(log.end);
        Some((start, end))
    }

    /// Makes the segment at `start` the open segment. No segment is open afterwards if its file does not exist.
    fn select_segment(&mut self, start: Option<Position>) -> io::Result<()> {
        if self.segment.as_ref().map(|(open_start, _)| *open_start) == start {
            return Ok(());
        }
        self.segment = match start {
            Some(start) => match self.buffer.spec.open_segment(start) {
                Ok(file) => Some((start, file)),
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => return Err(error),
            },
            None => None,
        };
        Ok(())
    }

    /// Reads and decompresses the frame at the read position, and returns the log offset of its end. If that frame is
    /// missing or corrupt, advances to the next valid frame or to `segment_end`, and returns `None`.
    fn read_frame(&mut self, segment_start: Option<Position>, segment_end: Position) -> io::Result<Option<u64>> {
        self.select_segment(segment_start)?;
        let Some((start, file)) = &self.segment else {
            self.position.byte = segment_end.byte;
            return Ok(None);
        };
        let offset = self.position.byte - start.byte;
        let limit = file.size()?.min(segment_end.byte - start.byte);
        // After corruption, `find_next` can stop at a payload that has a valid frame header but is not a chunk.
        if let Some(frame_end) = frame::read(&**file, offset, limit, &mut self.frame_content)?
            && let Ok(chunk) = frame::parse::<Chunk>(&self.frame_content)
            && chunk.decompress(&mut self.decompressed).is_ok()
        {
            return Ok(Some(start.byte + frame_end));
        }

        let next_frame = frame::find_next(&**file, offset, limit)?;
        let mut corrupt_bytes = vec![0; next_frame.unwrap_or(limit).saturating_sub(offset) as usize];
        if !corrupt_bytes.is_empty() {
            file.read_at(offset, &mut corrupt_bytes)?;
            let spec = &self.buffer.spec;
            let copy_path = spec.directory.join(format!("tp-damaged-{:016x}", self.position.byte));
            spec.log_disk.replace(&copy_path, &corrupt_bytes)?;
        }
        self.position.byte = next_frame.map_or(segment_end.byte, |offset| start.byte + offset);
        Ok(None)
    }

    /// Advances the read position to the record `next_offset`, and counts and reports the records that this skips.
    fn skip_lost_records(&mut self, next_offset: u64) {
        if next_offset <= self.position.record {
            return;
        }
        // Records before the cursor were discarded concurrently by `dropOldest`, which has counted them.
        let first_lost_offset = self.position.record.max(self.loss_reported_until).max(self.buffer.cursor().record);
        let lost_count = next_offset.saturating_sub(first_lost_offset);
        self.position.record = next_offset;
        self.loss_reported_until = self.loss_reported_until.max(next_offset);
        if lost_count > 0 {
            self.buffer.stats.dropped.add(lost_count);
            let message = format_args!(
                "{lost_count} records before offset {next_offset} are missing or damaged; any corrupt bytes are \
                 copied to tp-damaged-* files in {}",
                self.buffer.spec.directory.display()
            );
            self.buffer.emit_event("buffer-damaged", message);
        }
    }
}
