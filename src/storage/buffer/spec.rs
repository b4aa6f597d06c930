//! [`BufferSpec`], a [`BufferConfig`] resolved to a directory and disks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::config::{BufferConfig, BufferType};
use super::position::Position;
use crate::config_types::TemplateVariables;
use crate::storage::disk::{Disk, File, MemoryDisk, parent_directory};
use crate::storage::reserve::DiskReserve;

/// A memory buffer has small segments, because delivered records use memory until their segment is closed.
const MEMORY_SEGMENT_BYTES: u64 = 1 << 20;

/// The parameters from which a buffer is opened.
pub struct BufferSpec {
    pub name: String,
    pub config: BufferConfig,
    /// Whether chunks are compressed with Zstandard instead of LZ4.
    pub use_zstd: bool,
    /// Whether the records are delivered to local files, which a shutdown must finish.
    pub has_file_sink: bool,
    pub directory: PathBuf,
    /// Stores the segments.
    pub log_disk: Arc<dyn Disk>,
    /// Stores the checkpoint and the lock. It differs from `log_disk` if a memory buffer's sink needs a durable
    /// checkpoint.
    pub checkpoint_disk: Arc<dyn Disk>,
    /// The file in the state directory that lists the discarded records, and the disk that stores it.
    pub gap_path: PathBuf,
    pub state_disk: Arc<dyn Disk>,
}

impl BufferSpec {
    pub fn new(
        name: &str,
        config: &BufferConfig,
        state_directory: &Path,
        templates: &TemplateVariables,
        disk: &Arc<dyn Disk>,
    ) -> Self {
        let directory = match &config.path {
            Some(path) => templates.expand(path).into(),
            None => state_directory.join("buffers").join(name),
        };
        let log_disk: Arc<dyn Disk> = match config.buffer_type {
            BufferType::Disk => disk.clone(),
            BufferType::Memory => Arc::new(MemoryDisk::default()),
        };
        BufferSpec {
            name: name.into(),
            config: config.clone(),
            use_zstd: false,
            has_file_sink: false,
            directory,
            checkpoint_disk: log_disk.clone(),
            log_disk,
            gap_path: state_directory.join("gaps").join(format!("{name}.jsonl")),
            state_disk: disk.clone(),
        }
    }

    /// Returns whether `other` describes the same records: a buffer of the same name, directory and type.
    pub(in crate::storage) fn has_same_log(&self, other: &BufferSpec) -> bool {
        self.name == other.name
            && self.directory == other.directory
            && self.config.buffer_type == other.config.buffer_type
    }

    /// Returns whether `other` locks the same directory on the same disk.
    pub(in crate::storage) fn has_same_lock(&self, other: &BufferSpec) -> bool {
        self.directory == other.directory && Arc::ptr_eq(&self.checkpoint_disk, &other.checkpoint_disk)
    }

    /// Returns the maximum segment size. Space is freed a segment at a time, so it is at most a twentieth of the disk.
    pub(super) fn compute_segment_limit(&self) -> u64 {
        let storage_limit = match self.config.buffer_type {
            BufferType::Memory => MEMORY_SEGMENT_BYTES,
            BufferType::Disk => {
                self.log_disk.query_space(&self.directory).map_or(u64::MAX, |space| space.total_bytes / 20)
            }
        };
        self.config.segment_bytes.min(storage_limit)
    }

    /// Returns whether the state directory's disk is so full that discarding records would not let a commit succeed.
    pub(super) fn is_state_disk_full(&self) -> bool {
        let state_directory = parent_directory(parent_directory(&self.gap_path));
        let space = self.state_disk.query_space(state_directory);
        space.is_ok_and(|space| space.free_bytes <= DiskReserve::new(space).journal_floor_bytes)
    }

    pub(super) fn segment_path(&self, start: Position) -> PathBuf {
        self.directory.join(start.to_segment_name())
    }

    /// Opens the existing segment that begins at `start`.
    pub(super) fn open_segment(&self, start: Position) -> io::Result<Box<dyn File>> {
        self.log_disk.open(&self.segment_path(start), false)
    }
}
