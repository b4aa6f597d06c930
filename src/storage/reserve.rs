//! [`DiskReserve`], the free space that buffers and file sinks leave, and [`ReserveFile`], which holds space for the
//! journal against other programs.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{Disk, DiskSpace};

const MAX_RESERVE_BYTES: u64 = 256 << 20;
/// The size of the reserve file, apart from the space for snapshots.
const RESERVE_FILE_BASE_BYTES: u64 = 1 << 20;

/// The amounts of free space below which each kind of writer stops using a disk.
pub struct DiskReserve {
    /// Backlogs do not grow into this space: a tenth of the disk, and at most 256 MiB.
    pub backlog_floor_bytes: u64,
    /// File sinks stop at this level. It is lower, so that a sink can write out a backlog before that is deleted.
    pub file_sink_floor_bytes: u64,
    /// Below this level the disk counts as completely full, because even the journal may not fit.
    pub journal_floor_bytes: u64,
}

impl DiskReserve {
    pub fn new(space: DiskSpace) -> Self {
        let reserve_bytes = (space.total_bytes / 10).min(MAX_RESERVE_BYTES);
        DiskReserve {
            backlog_floor_bytes: reserve_bytes,
            file_sink_floor_bytes: reserve_bytes / 4,
            journal_floor_bytes: reserve_bytes / 8,
        }
    }
}

/// The preallocated file `reserve` in the state directory. It is deleted when a commit finds the disk full, so that
/// the processor can still start and commit, and is created again when the disk has space.
pub(super) struct ReserveFile {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    /// Zero until this process has allocated the file.
    allocated_bytes: u64,
}

impl ReserveFile {
    pub fn new(disk: Arc<dyn Disk>, directory: &Path) -> Self {
        ReserveFile { disk, directory: directory.into(), allocated_bytes: 0 }
    }

    /// Extends the file to cover a snapshot of `snapshot_bytes`, unless the disk is nearly full.
    pub fn allocate(&mut self, snapshot_bytes: u64) -> io::Result<()> {
        let required_bytes = RESERVE_FILE_BASE_BYTES + 2 * snapshot_bytes;
        if self.allocated_bytes >= required_bytes {
            return Ok(());
        }
        let space = self.disk.query_space(&self.directory)?;
        let size_bytes = required_bytes.min(space.total_bytes / 40);
        if space.free_bytes > DiskReserve::new(space).backlog_floor_bytes + size_bytes {
            // A file system without preallocation fails every attempt, so a failed one is not repeated.
            self.allocated_bytes = required_bytes;
            self.disk.open(&self.directory.join("reserve"), true)?.allocate(size_bytes)?;
        }
        Ok(())
    }

    /// Deletes the file, if it exists.
    pub fn release(&mut self) -> io::Result<()> {
        self.allocated_bytes = 0;
        self.disk.remove(&self.directory.join("reserve"))
    }
}
