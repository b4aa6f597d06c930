//! The file handling of the `resubmit` command. `engine::resubmit` processes the lines.
//!
//! The route's dead-letter files are first renamed, so that messages that fail again go to a new file. Each file
//! is removed once all its lines are committed, so a completed resubmit leaves nothing that could run twice.

use std::io;
use std::time::{Duration, Instant};

use super::command_error::CommandError;
use crate::engine::{ResubmitChunk, ResubmitCounts, ResubmitProgress};
use crate::storage::DeadLetterStore;
use crate::storage::disk::{File, parent_directory};

/// A chunk of this size does not noticeably delay live messages.
const CHUNK_BYTES: u64 = 128 << 10;
/// How long to wait for a full target or a reload.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Passes the dead letters of `route_id` to `process_chunk`, which must return only after its results are committed.
pub async fn resubmit_dead_letters<F: Future<Output = Result<ResubmitProgress, CommandError>>>(
    dead_letters: &DeadLetterStore,
    route_id: &str,
    process_chunk: impl Fn(ResubmitChunk) -> F,
) -> Result<ResubmitCounts, CommandError> {
    // An empty chunk validates `route_id` before it is used in a path.
    let mut total = process_chunk(ResubmitChunk::default()).await?.counts;
    let (paths, disk) = dead_letters.take_files(route_id)?;
    for path in paths {
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let file = disk.open(&path, false)?;
        let mut offset = 0;
        let mut last_progress_at = Instant::now();
        while offset < file.size()? {
            let chunk =
                ResubmitChunk { file_name: file_name.to_string(), offset, lines: read_whole_lines(&*file, offset)? };
            let progress = process_chunk(chunk).await?;
            total += progress.counts;
            if progress.next_offset > offset {
                offset = progress.next_offset;
                last_progress_at = Instant::now();
            } else if last_progress_at.elapsed() < STALL_TIMEOUT {
                tokio::time::sleep(STALL_POLL_INTERVAL).await;
            } else {
                return Err(CommandError::TargetFull);
            }
        }
        // The removal must be durable, because the engine replaces this file's saved offset with the next file's.
        disk.remove(&path)?;
        disk.sync_dir(parent_directory(&path))?;
    }
    Ok(total)
}

/// Reads about [`CHUNK_BYTES`] of whole lines from `offset`, and at least one line however long it is.
fn read_whole_lines(file: &dyn File, offset: u64) -> io::Result<Vec<u8>> {
    let remaining_bytes = file.size()? - offset;
    let mut read_bytes = CHUNK_BYTES;
    loop {
        let mut bytes = vec![0; read_bytes.min(remaining_bytes) as usize];
        file.read_at(offset, &mut bytes)?;
        if read_bytes >= remaining_bytes {
            return Ok(bytes);
        }
        if let Some(last_newline) = memchr::memrchr(b'\n', &bytes) {
            bytes.truncate(last_newline + 1);
            return Ok(bytes);
        }
        read_bytes *= 4;
    }
}
