//! [`FileCheckpoint`], the state that both file sinks store in their buffer's checkpoint, and its recovery.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::retention;
use crate::sink::SinkContext;
use crate::storage::Buffer;
use crate::storage::disk::{Disk, File, find_append_position, parent_directory};

/// The stored state of a file sink. Both sinks use this type, because a config change can replace one with the other.
/// Paths are final names, without `.inprogress`.
#[derive(Default, Serialize, Deserialize)]
pub struct FileCheckpoint {
    /// Files whose records are after the saved cursor. Recovery deletes them.
    pub unfinished: Vec<PathBuf>,
    /// Complete, synced files whose records are before the saved cursor. Recovery renames them.
    pub sealed: Vec<PathBuf>,
    pub pending_append: Option<PendingAppend>,
}

impl FileCheckpoint {
    /// Serializes the checkpoint.
    ///
    /// # Errors
    ///
    /// Fails if a path is not valid UTF-8.
    pub fn to_bytes(&self) -> anyhow::Result<Vec<u8>> {
        Ok(postcard::to_vec(self)?)
    }
}

/// Completes or rolls back the writes that a crash or an error interrupted.
pub fn recover_files(disk: &dyn Disk, context: &mut SinkContext) -> anyhow::Result<()> {
    let buffer = context.buffer();
    let sink_state = buffer.sink_state();
    // A failed save may still have reached the disk. Overwrite it, so that a later restart does not act on it.
    if buffer.is_checkpoint_uncertain() {
        buffer.save_checkpoint(None, sink_state.clone())?;
    }
    if sink_state.is_empty() {
        return Ok(());
    }
    let checkpoint: FileCheckpoint = postcard::from_bytes(&sink_state)?;
    for path in &checkpoint.unfinished {
        disk.remove(&to_in_progress_path(path))?;
        sync_parent_directory(disk, path)?;
    }
    for path in &checkpoint.sealed {
        // The final name cannot show whether the rename happened, because an uploader may have moved that file.
        if disk.exists(&to_in_progress_path(path))? {
            publish_file(disk, path, buffer)?;
        } else {
            sync_parent_directory(disk, path)?;
        }
    }
    if let Some(pending_append) = checkpoint.pending_append {
        pending_append.recover(disk, context)?;
    }
    Ok(())
}

/// Returns the name that the file `path` has until it is published.
pub fn to_in_progress_path(path: &Path) -> PathBuf {
    path.with_added_extension("inprogress")
}

/// Renames a sealed file to its final name `path`, and adds it to the retention list of `buffer`.
pub fn publish_file(disk: &dyn Disk, path: &Path, buffer: &Buffer) -> io::Result<()> {
    retention::register_file(path, buffer)?;
    disk.rename(&to_in_progress_path(path), path)?;
    sync_parent_directory(disk, path)
}

/// Syncs the directory of `path`. Succeeds if another program has removed that directory.
pub fn sync_parent_directory(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    match disk.sync_dir(parent_directory(path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// A write-ahead record of one batch of the append sink. The file may contain none, some or all of `lines`.
#[derive(Serialize, Deserialize)]
pub struct PendingAppend {
    path: PathBuf,
    /// Identifies the file after log rotation has renamed it.
    file_id: u64,
    offset: u64,
    #[serde(with = "serde_bytes")]
    lines: Vec<u8>,
}

/// Appends `lines` to the file at `path` exactly once, and saves the pending records of `context` as delivered.
pub fn append_batch(disk: &dyn Disk, path: PathBuf, lines: &[u8], context: &mut SinkContext) -> anyhow::Result<()> {
    disk.create_dir(parent_directory(&path))?;
    let file = disk.open(&path, true)?;
    disk.sync_dir(parent_directory(&path))?;
    let (offset, separator) = find_append_position(&*file)?;
    let pending_append = PendingAppend { path, file_id: file.id()?, offset, lines: [separator, lines].concat() };
    pending_append.write_to(&*file, context)
}

impl PendingAppend {
    /// Saves this record with the cursor, writes its lines to `file`, and then clears the saved record.
    fn write_to(self, file: &dyn File, context: &mut SinkContext) -> anyhow::Result<()> {
        let checkpoint = FileCheckpoint { pending_append: Some(self), ..FileCheckpoint::default() };
        context.save_delivery_checkpoint(checkpoint.to_bytes()?)?;
        if let Some(PendingAppend { offset, lines, .. }) = &checkpoint.pending_append {
            file.write_at(*offset, lines)?;
        }
        file.sync()?;
        Ok(context.buffer().save_checkpoint(None, Vec::new())?)
    }

    /// Repeats the write at `offset` of the original file. If that file is missing or has other content there, appends
    /// the lines to the file that is now at `path`.
    fn recover(self, disk: &dyn Disk, context: &mut SinkContext) -> anyhow::Result<()> {
        let directory = parent_directory(&self.path);
        let file_stem = self.path.file_stem().unwrap_or_default().to_string_lossy();
        disk.create_dir(directory)?;
        for file_name in disk.list(directory)? {
            if file_name.starts_with(&*file_stem)
                && let Ok(file) = disk.open(&directory.join(file_name), false)
                && file.id()? == self.file_id
                && self.matches_file_content(&*file)?
            {
                return self.write_to(&*file, context);
            }
        }
        append_batch(disk, self.path, self.lines.trim_ascii_start(), context)
    }

    /// Returns whether the bytes at `offset` in `file` are all or a prefix of `lines`. A zero matches any byte, because
    /// a power failure can leave zeros in unsynced blocks.
    fn matches_file_content(&self, file: &dyn File) -> io::Result<bool> {
        let Some(available_bytes) = file.size()?.checked_sub(self.offset) else { return Ok(false) };
        let mut content = vec![0; self.lines.len().min(available_bytes as usize)];
        file.read_at(self.offset, &mut content)?;
        Ok(content.iter().zip(&self.lines).all(|(actual, expected)| actual == expected || *actual == 0))
    }
}
