//! [`RollingSink`], which writes a sequence of files and publishes each one atomically.
//!
//! 1. A file's path is saved in the checkpoint as unfinished before the file is created with the extension
//!    `.inprogress`, so that recovery can delete it.
//! 2. When the file is complete and synced, its path is saved as sealed, together with the cursor.
//! 3. The file is renamed. Recovery renames any sealed file that still has the extension.
//!
//! If another program removes or replaces a file before step 3, the delivery fails and its records are written again.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::bail;

use super::checkpoint::{self, FileCheckpoint, to_in_progress_path};
use super::deferred::{self, DeferredRecords, FileKey};
use super::partition::Partitioner;
use super::retention::FileRetention;
use super::writer::{Compression, FileOutput, FileWriter, OpenWriterFn};
use crate::message::{Arena, Message, reset_arena};
use crate::route::Record;
use crate::sink::rows::RowLayout;
use crate::sink::{Sink, SinkContext};
use crate::storage::Disk;

/// Each open file buffers part of a row group in memory. The records of further files are deferred.
const MAX_OPEN_FILES: usize = 8;
/// The minimum time between two searches for expired files, apart from those after a delivery.
const EXPIRY_INTERVAL_MS: i64 = 600_000;

/// The settings of a [`RollingSink`], with defaults applied.
pub struct RollingOptions {
    pub extension: &'static str,
    pub open_writer: OpenWriterFn,
    pub compression: Compression,
    pub max_file_bytes: u64,
    /// The maximum age of an open file. `None` is unlimited.
    pub roll_interval: Option<Duration>,
    pub retention: FileRetention,
}

pub struct RollingSink {
    options: RollingOptions,
    layout: RowLayout,
    partitioner: Partitioner,
    disk: Arc<dyn Disk>,
    open_files: Vec<OpenFile>,
    deferred: DeferredRecords,
    /// The final paths of the current delivery's files that have been created.
    unfinished_paths: Vec<PathBuf>,
    /// Whether any file has reached `max_file_bytes`, or the deferred records have reached their limit.
    is_full: bool,
    /// The monotonic time at which the retention limits were last enforced.
    last_retention_ms: i64,
    sequence_number: u64,
    arena: Arena,
}

struct OpenFile {
    /// The final path, without `.inprogress`.
    path: PathBuf,
    key: FileKey,
    writer: Box<dyn FileWriter>,
}

impl RollingSink {
    pub fn new(options: RollingOptions, layout: RowLayout, partitioner: Partitioner, disk: Arc<dyn Disk>) -> Self {
        RollingSink {
            options,
            layout,
            partitioner,
            disk,
            open_files: Vec::new(),
            deferred: DeferredRecords::default(),
            unfinished_paths: Vec::new(),
            is_full: false,
            last_retention_ms: 0,
            sequence_number: 0,
            arena: Arena::new(),
        }
    }

    /// Returns a path for `key` that no finished or in-progress file has.
    fn allocate_file_path(&mut self, key: &FileKey, wall_ms: i64) -> io::Result<PathBuf> {
        // All streams take their timestamps from this counter, so streams that share a directory get distinct names.
        static NEXT_TIMESTAMP_MS: AtomicI64 = AtomicI64::new(0);
        NEXT_TIMESTAMP_MS.fetch_max(wall_ms, Relaxed);
        let timestamp_ms = NEXT_TIMESTAMP_MS.fetch_add(1, Relaxed);
        let suffix = if key.is_unmapped { "_unmapped" } else { "" };
        let extension = self.options.extension;
        loop {
            let path = key.partition.join(format!("part-{timestamp_ms}-{}{suffix}.{extension}", self.sequence_number));
            self.sequence_number += 1;
            if !self.disk.exists(&path)? && !self.disk.exists(&to_in_progress_path(&path))? {
                return Ok(path);
            }
        }
    }

    /// Allocates a path for each of `keys`, and saves the paths as unfinished before any of the files exists.
    fn reserve_paths(&mut self, keys: &[&FileKey], context: &SinkContext) -> anyhow::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for key in keys {
            self.disk.create_dir(&key.partition)?;
            paths.push(self.allocate_file_path(key, context.now.wall_ms)?);
        }
        self.unfinished_paths.extend_from_slice(&paths);
        let checkpoint = FileCheckpoint { unfinished: self.unfinished_paths.clone(), ..FileCheckpoint::default() };
        context.buffer().save_checkpoint(None, checkpoint.to_bytes()?)?;
        Ok(paths)
    }

    fn create_file(&self, path: PathBuf, key: FileKey) -> anyhow::Result<OpenFile> {
        let output = FileOutput { file: self.disk.open(&to_in_progress_path(&path), true)?, offset: 0 };
        let columns = select_layout(&self.layout, key.is_unmapped).list_columns();
        let writer = (self.options.open_writer)(output, &columns, self.options.compression)?;
        Ok(OpenFile { path, key, writer })
    }

    /// Adds a new file for `key` to `open_files`.
    fn open_file(&mut self, key: FileKey, context: &SinkContext) -> anyhow::Result<()> {
        // Records are mostly in time order, so other partitions are unlikely to get more rows. Free their memory.
        for file in self.open_files.iter_mut().filter(|file| file.key.partition != key.partition) {
            file.writer.flush_all()?;
        }
        let path = self.reserve_paths(&[&key], context)?.remove(0);
        self.open_files.push(self.create_file(path, key)?);
        Ok(())
    }

    #[cold]
    fn defer_record(&mut self, key: FileKey, offset: u64, record: &Record, message: &Message, context: &SinkContext) {
        // The layout counts unusable values only when it first sees a record, and in the order of the offsets.
        let layout = select_layout(&self.layout, key.is_unmapped);
        let Ok(()) = layout.for_each_row(offset, record, message, context.buffer(), |_| Ok::<_, Infallible>(()));
        self.is_full |= self.deferred.add_record(key, offset, record, self.options.max_file_bytes);
    }

    /// Implements [`Sink::add_record`], and decodes `record` into `arena`.
    fn write_record(
        &mut self,
        offset: u64,
        record: &Record,
        arena: &Arena,
        context: &mut SinkContext,
    ) -> anyhow::Result<bool> {
        let message = match record.decode_message(arena) {
            Ok(message) => message,
            Err(error) => {
                context.reject_record(record, &error.to_string());
                return Ok(true);
            }
        };
        let is_unmapped = !self.layout.can_map(&message);
        let partition = self.partitioner.resolve_directory(record.ts_ms);
        let is_target = |file: &OpenFile| {
            file.key.is_unmapped == is_unmapped && file.key.partition.as_os_str() == partition.as_os_str()
        };
        let index = match self.open_files.iter().position(is_target) {
            Some(index) => index,
            None => {
                let key = FileKey { partition: partition.clone(), is_unmapped };
                let file_count = self.open_files.len() + self.deferred.file_count();
                if !self.deferred.contains_file(&key)
                    && !self.options.retention.can_start_file(file_count, &*self.disk, context.buffer())?
                {
                    return Ok(false);
                }
                if file_count >= MAX_OPEN_FILES {
                    self.defer_record(key, offset, record, &message, context);
                    return Ok(true);
                }
                self.open_file(key, context)?;
                self.open_files.len() - 1
            }
        };
        let writer = &mut self.open_files[index].writer;
        let layout = select_layout(&self.layout, is_unmapped);
        layout.for_each_row(offset, record, &message, context.buffer(), |row| writer.write_row(row))?;

        let size = writer.estimate_size();
        let max_file_bytes = self.options.max_file_bytes;
        if size.encoded_bytes + size.buffered_bytes >= max_file_bytes {
            writer.flush_block()?;
            // 90% counts as full, because approaching the exact limit would produce progressively smaller blocks.
            self.is_full |= writer.estimate_size().encoded_bytes >= max_file_bytes - max_file_bytes / 10;
        }
        Ok(true)
    }

    /// Completes and syncs `file`, and returns its size.
    fn finish_file(&self, mut file: OpenFile) -> anyhow::Result<u64> {
        file.writer.flush_block()?;
        let output = file.writer.finish()?;
        output.file.sync()?;
        checkpoint::sync_parent_directory(&*self.disk, &file.path)?;
        Ok(output.offset)
    }

    /// Finishes the open files, and then writes and finishes the deferred ones. Returns their sizes, in the order of
    /// `unfinished_paths`.
    fn finish_files(&mut self, context: &SinkContext) -> anyhow::Result<Vec<u64>> {
        let mut sizes = Vec::new();
        for file in std::mem::take(&mut self.open_files) {
            sizes.push(self.finish_file(file)?);
        }
        let groups = self.deferred.take_groups();
        if groups.is_empty() {
            return Ok(sizes);
        }
        let paths = self.reserve_paths(&Vec::from_iter(groups.keys()), context)?;
        for (path, (key, group)) in paths.into_iter().zip(groups) {
            let mut file = self.create_file(path, key)?;
            let layout = select_layout(&self.layout, file.key.is_unmapped);
            let mut remaining_bytes = group.as_slice();
            while !remaining_bytes.is_empty() {
                let (offset, record) = deferred::take_record(&mut remaining_bytes)?;
                reset_arena(&mut self.arena);
                let message = record.decode_message(&self.arena)?;
                layout.for_each_row(offset, &record, &message, context.buffer(), |row| file.writer.write_row(row))?;
            }
            sizes.push(self.finish_file(file)?);
        }
        Ok(sizes)
    }

    /// Seals and renames the finished files `paths`. Returns the first one that is missing or does not have its size in
    /// `sizes`. In that case the saved cursor still precedes the delivery's records.
    fn publish_files<'a>(
        &self,
        paths: &'a [PathBuf],
        sizes: &[u64],
        context: &mut SinkContext,
    ) -> anyhow::Result<Option<&'a Path>> {
        for (path, expected_size) in paths.iter().zip(sizes) {
            match self.disk.query_size(&to_in_progress_path(path)) {
                Ok(size) if size == *expected_size => {}
                Err(error) if error.kind() != ErrorKind::NotFound => bail!(error),
                _ => return Ok(Some(path)),
            }
        }
        let sealed = FileCheckpoint { sealed: paths.into(), ..FileCheckpoint::default() };
        context.save_delivery_checkpoint(sealed.to_bytes()?)?;
        for path in paths {
            match checkpoint::publish_file(&*self.disk, path, context.buffer()) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    // This repeats the rows of the files that are already renamed, which is better than losing any.
                    let unfinished = FileCheckpoint { unfinished: paths.into(), ..FileCheckpoint::default() };
                    context.buffer().rewind_checkpoint(unfinished.to_bytes()?)?;
                    return Ok(Some(path));
                }
                result => result?,
            }
        }
        Ok(None)
    }

    fn enforce_retention(&mut self, context: &SinkContext) -> anyhow::Result<()> {
        self.last_retention_ms = context.now.monotonic_ms;
        Ok(self.options.retention.enforce_limits(context.now.wall_ms, &*self.disk, context.buffer())?)
    }
}

fn select_layout(layout: &RowLayout, is_unmapped: bool) -> &RowLayout {
    if is_unmapped { const { &RowLayout::Raw } } else { layout }
}

impl Sink for RollingSink {
    fn recover(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        self.open_files.clear();
        self.deferred = DeferredRecords::default();
        self.unfinished_paths.clear();
        self.is_full = false;
        checkpoint::recover_files(&*self.disk, context)?;
        self.enforce_retention(context)
    }

    fn add_record(&mut self, offset: u64, record: &Record, context: &mut SinkContext) -> anyhow::Result<bool> {
        // The message borrows the arena while `write_record` borrows `self` mutably.
        let mut arena = std::mem::take(&mut self.arena);
        let result = self.write_record(offset, record, &arena, context);
        reset_arena(&mut arena);
        self.arena = arena;
        result
    }

    fn deliver(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        self.is_full = false;
        let sizes = self.finish_files(context)?;
        let paths = std::mem::take(&mut self.unfinished_paths);
        if let Some(missing_path) = self.publish_files(&paths, &sizes, context)? {
            context.request_immediate_retry();
            bail!("{} was removed or replaced before it was finished", to_in_progress_path(missing_path).display());
        }
        self.enforce_retention(context)
    }

    fn perform_maintenance(&mut self, context: &SinkContext) -> anyhow::Result<()> {
        let is_due = context.now.monotonic_ms - self.last_retention_ms >= EXPIRY_INTERVAL_MS;
        if is_due && self.options.retention.max_age.is_some() { self.enforce_retention(context) } else { Ok(()) }
    }

    fn is_full(&self) -> bool {
        self.is_full
    }

    fn linger(&self) -> Option<Duration> {
        self.options.roll_interval
    }
}
