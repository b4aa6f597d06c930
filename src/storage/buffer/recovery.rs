//! Finds a buffer's segments and end position when its writer opens it.

use std::io;

use super::chunk::Chunk;
use super::position::Position;
use super::spec::BufferSpec;
use crate::observability::Events;
use crate::storage::frame;

/// Returns the start positions of the buffer's segments in ascending order, and reports unknown files to `events`.
pub fn list_segments(spec: &BufferSpec, events: &Events) -> io::Result<Vec<Position>> {
    let file_names = spec.log_disk.list(&spec.directory)?;
    if let Some(file_name) = file_names.iter().find(|file_name| !is_known_file(file_name)) {
        let message = format_args!(
            "{} contains unknown files, such as {file_name}, which are ignored; if they are the EdgeCommons \
             processor's backlog, run that program to deliver them",
            spec.directory.display()
        );
        events.emit("buffer-foreign-files", &[("stream", &spec.name)], message);
    }
    let mut segments: Vec<_> = file_names.iter().filter_map(|name| Position::from_segment_name(name)).collect();
    segments.sort_unstable();
    Ok(segments)
}

fn is_known_file(file_name: &str) -> bool {
    Position::from_segment_name(file_name).is_some()
        || file_name.starts_with("tp-")
        || matches!(file_name, "lock" | "lost+found")
}

/// Deletes the uncommitted bytes after `end`, and removes the deleted segments from `segments`.
pub fn truncate_uncommitted(spec: &BufferSpec, segments: &mut Vec<Position>, end: Position) -> io::Result<()> {
    while let Some(segment) = segments.pop_if(|segment| segment.byte >= end.byte) {
        spec.log_disk.remove(&spec.segment_path(segment))?;
        spec.log_disk.sync_dir(&spec.directory)?;
    }
    if let Some(&last_segment) = segments.last() {
        let file = spec.open_segment(last_segment)?;
        let committed_size = end.byte - last_segment.byte;
        if file.size()? > committed_size {
            file.truncate(committed_size)?;
            file.sync()?;
        }
    }
    Ok(())
}

/// Returns the end of the last segment, for a buffer whose end is not in the journal. Every valid frame is treated as
/// committed, so the segment is also synced.
pub fn find_end(spec: &BufferSpec, segments: &[Position]) -> io::Result<Position> {
    let Some(&last_segment) = segments.last() else { return Ok(Position::default()) };
    let file = spec.open_segment(last_segment)?;
    let file_size = file.size()?;
    let mut end_record = last_segment.record;
    let mut content = Vec::new();
    let mut next_offset = Some(0);
    while let Some(offset) = next_offset {
        next_offset = frame::read(&*file, offset, file_size, &mut content)?;
        if next_offset.is_some() {
            let chunk: Chunk = frame::parse(&content)?;
            end_record = chunk.first_record + chunk.record_count;
        } else {
            next_offset = frame::find_next(&*file, offset, file_size)?;
        }
    }
    file.sync()?;
    Ok(Position { byte: last_segment.byte + file_size, record: end_record })
}
