//! [`DeadLetterStore`], the files in `rejected/`. Commits write the routes' lines, and sink workers write their own.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::disk::Disk;
use crate::message::time::read_wall_clock_ms;
use crate::message::{Delivery, Field};
use crate::observability::{Events, NamedCounters};

/// The size at which a file is rotated. One rotated file is retained, so each name uses at most twice this size.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// The identity and size of a dead-letter file before an append. It is stored in the journal.
#[derive(Serialize, Deserialize)]
pub(super) struct TruncationPoint {
    /// The name of the route or stream.
    pub name: String,
    file_id: u64,
    size_bytes: u64,
}

/// Stores each failed message with its error, in one JSON Lines file per route or stream.
pub struct DeadLetterStore {
    disk: Arc<dyn Disk>,
    directory: PathBuf,
    /// Serializes writes, because a route and a stream with the same name share a file.
    write_lock: Mutex<()>,
    /// The number of lines that rotation has deleted since process start, by route or stream name.
    pub evicted: Arc<NamedCounters>,
    events: Events,
}

impl DeadLetterStore {
    pub fn new(disk: Arc<dyn Disk>, directory: PathBuf, events: Events) -> Self {
        DeadLetterStore { disk, directory, write_lock: Mutex::new(()), evicted: Arc::default(), events }
    }

    /// Appends the line for `delivery` and its `error` to `lines`, with `extra_field` as its last field.
    pub fn encode_line_with_field(delivery: &Delivery, error: &str, extra_field: Option<Field>, lines: &mut Vec<u8>) {
        crate::codec::capture::write_failed_delivery(delivery, error, extra_field, lines);
    }

    /// Durably appends `lines` to the file of `name`, outside any commit.
    pub fn append(&self, name: &str, lines: &[u8]) -> io::Result<()> {
        let _guard = self.lock_files();
        let point = self.prepare_append(name, lines.len())?;
        self.append_prepared(&point, lines)
    }

    /// Prevents other threads from appending to or renaming any file until the guard is dropped.
    pub(super) fn lock_files(&self) -> MutexGuard<'_, ()> {
        self.write_lock.lock()
    }

    /// Creates the file of `name`, or rotates it if `byte_count` more bytes would exceed [`MAX_FILE_BYTES`].
    pub(super) fn prepare_append(&self, name: &str, byte_count: usize) -> io::Result<TruncationPoint> {
        let path = self.file_path(name);
        self.disk.create_dir(&self.directory)?;
        let size_bytes = self.disk.open(&path, true)?.size()?;
        if size_bytes > 0 && size_bytes + byte_count as u64 > MAX_FILE_BYTES {
            self.rotate_file(name, &path)?;
        }
        let file = self.disk.open(&path, true)?;
        Ok(TruncationPoint { name: name.into(), file_id: file.id()?, size_bytes: file.size()? })
    }

    /// Renames the file at `path` over its predecessor, and counts and reports the lines that this deletes.
    fn rotate_file(&self, name: &str, path: &Path) -> io::Result<()> {
        let rotated_path = path.with_added_extension("1");
        let evicted_count = if self.disk.exists(&rotated_path)? { self.count_lines(&rotated_path)? } else { 0 };
        self.disk.rename(path, &rotated_path)?;
        if evicted_count > 0 {
            self.evicted.add(name, evicted_count);
            let message = format_args!(
                "the oldest {evicted_count} rejected messages were deleted, because {} and its predecessor are limited \
                 to {} MiB each; fix the cause of the errors, and resubmit or move the files",
                path.display(),
                MAX_FILE_BYTES >> 20
            );
            self.events.emit("rejected-evicted", &[("name", name)], message);
        }
        Ok(())
    }

    fn count_lines(&self, path: &Path) -> io::Result<u64> {
        const BLOCK_BYTES: usize = 256 << 10;
        let file = self.disk.open(path, false)?;
        let size_bytes = file.size()?;
        let mut block = Vec::new();
        let mut line_count = 0;
        for offset in (0..size_bytes).step_by(BLOCK_BYTES) {
            block.resize((size_bytes - offset).min(BLOCK_BYTES as u64) as usize, 0);
            file.read_at(offset, &mut block)?;
            line_count += block.iter().filter(|byte| **byte == b'\n').count() as u64;
        }
        Ok(line_count)
    }

    pub(super) fn append_prepared(&self, point: &TruncationPoint, lines: &[u8]) -> io::Result<()> {
        self.disk.append_lines(&self.file_path(&point.name), lines)
    }

    /// Removes the bytes appended after `point`. Does nothing if the file has since been moved, replaced or shortened.
    pub(super) fn truncate_file(&self, point: &TruncationPoint) -> io::Result<()> {
        let path = self.file_path(&point.name);
        if self.disk.exists(&path)? {
            let file = self.disk.open(&path, false)?;
            if file.id()? == point.file_id && file.size()? >= point.size_bytes {
                file.truncate(point.size_bytes)?;
                file.sync()?;
            }
        }
        Ok(())
    }

    fn file_path(&self, name: &str) -> PathBuf {
        self.directory.join(format!("{name}.jsonl"))
    }

    /// Renames the files of `name` so that rotation cannot delete them while the caller resubmits and removes them.
    ///
    /// Returns their paths, oldest first, and the disk that stores them. The paths include any files that an earlier
    /// call renamed and that still exist.
    pub fn take_files(&self, name: &str) -> io::Result<(Vec<PathBuf>, Arc<dyn Disk>)> {
        let _guard = self.lock_files();
        self.disk.create_dir(&self.directory)?;
        let prefix = format!("{name}.jsonl.taken-");
        let now_ms = read_wall_clock_ms();
        let nonce = fastrand::u32(..);
        let current_path = self.file_path(name);
        for (index, path) in [current_path.with_added_extension("1"), current_path].iter().enumerate() {
            if self.disk.exists(path)? {
                self.disk.rename(path, &self.directory.join(format!("{prefix}{now_ms}-{index}-{nonce:x}")))?;
            }
        }
        self.disk.sync_dir(&self.directory)?;
        let mut file_names = self.disk.list(&self.directory)?;
        file_names.retain(|file_name| file_name.starts_with(&prefix));
        file_names.sort();
        Ok((file_names.iter().map(|file_name| self.directory.join(file_name)).collect(), self.disk.clone()))
    }
}
