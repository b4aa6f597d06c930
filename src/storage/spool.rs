//! The buffer of the input spool, which stores the input of routes that have fallen behind. It has no sink: the
//! engine tracks a cursor for each route, and each commit reports the earliest of them.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::buffer::{Buffer, BufferConfig, BufferSpec, OverflowPolicy, Position};
use super::disk::Disk;

/// A stream's name cannot contain a slash, so the journal cannot confuse the two.
const SPOOL_NAME: &str = "input/spool";
const SEGMENT_BYTES: u64 = 8 << 20;

pub fn build_spool_spec(disk: &Arc<dyn Disk>, state_directory: &Path) -> BufferSpec {
    let config =
        BufferConfig { segment_bytes: SEGMENT_BYTES, on_full: Some(OverflowPolicy::Block), ..BufferConfig::default() };
    let spec = BufferSpec::new(SPOOL_NAME, &config, state_directory, &Default::default(), disk);
    BufferSpec { directory: state_directory.join("spool"), ..spec }
}

/// Deletes the segments before `cursor`. The journal must already record that their entries are processed.
pub fn release_entries(spool: &Buffer, cursor: Position) -> io::Result<()> {
    spool.advance_cursor(cursor);
    // The checkpoint is read only if the journal is lost. It then prevents a replay of the last, undeleted segment.
    if spool.backlog_count() == 0 && spool.saved_cursor() < cursor {
        spool.save_checkpoint(None, Vec::new())?;
    }
    Ok(())
}
