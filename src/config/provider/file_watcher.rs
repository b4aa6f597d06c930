//! [`FileWatcher`] detects file changes by polling.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Detects changes to the metadata and the content of a set of files.
#[derive(Default)]
pub struct FileWatcher {
    files: HashMap<PathBuf, WatchedFile>,
}

/// The last observed state of a file. The options are `None` if the file is missing or unreadable.
struct WatchedFile {
    metadata: Option<FileMetadata>,
    content_hash: Option<u64>,
    /// Whether `metadata` has changed since `content_hash` was computed.
    is_hash_stale: bool,
}

#[derive(PartialEq)]
struct FileMetadata {
    inode: u64,
    size: u64,
    ctime_secs: i64,
    ctime_nanos: i64,
}

fn read_metadata(path: &Path) -> Option<FileMetadata> {
    let metadata = path.metadata().ok()?;
    Some(FileMetadata {
        inode: metadata.ino(),
        size: metadata.size(),
        ctime_secs: metadata.ctime(),
        ctime_nanos: metadata.ctime_nsec(),
    })
}

fn hash_content(path: &Path) -> Option<u64> {
    std::fs::read(path).ok().map(|bytes| xxhash_rust::xxh3::xxh3_64(&bytes))
}

impl FileWatcher {
    /// Replaces the set of watched files with `paths`. A file that is already watched retains its state.
    pub fn set_paths(&mut self, paths: &[PathBuf]) {
        let mut previous_files = std::mem::take(&mut self.files);
        for path in paths {
            if self.files.contains_key(path) {
                continue;
            }
            let file = previous_files.remove(path).unwrap_or_else(|| WatchedFile {
                metadata: read_metadata(path),
                content_hash: hash_content(path),
                is_hash_stale: false,
            });
            self.files.insert(path.clone(), file);
        }
    }

    /// Returns whether the metadata of any file has changed since the last poll.
    pub fn poll_metadata(&mut self) -> bool {
        let mut has_changed = false;
        for (path, file) in &mut self.files {
            let metadata = read_metadata(path);
            if metadata != file.metadata {
                file.metadata = metadata;
                file.is_hash_stale = true;
                has_changed = true;
            }
        }
        has_changed
    }

    /// Returns whether the content of any file has changed since the last call. Metadata is not sufficient, because a
    /// ConfigMap update replaces every file in the volume.
    pub fn poll_content(&mut self) -> bool {
        self.poll_metadata();
        let mut has_changed = false;
        for (path, file) in self.files.iter_mut().filter(|(_, file)| file.is_hash_stale) {
            let content_hash = hash_content(path);
            has_changed |= content_hash != file.content_hash;
            file.content_hash = content_hash;
            file.is_hash_stale = false;
        }
        has_changed
    }
}
