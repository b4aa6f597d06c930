//! The [`Disk`] and [`File`] traits, through which the store and the file sinks perform all file I/O.
//!
//! [`RealDisk`] and [`MemoryDisk`] implement them. They have few methods, so that a test can simulate a power failure
//! at every operation.

mod memory;
mod real;

use std::io::{self, ErrorKind};
use std::ops::Deref;
use std::path::Path;

pub use memory::MemoryDisk;
pub use real::RealDisk;

/// An exclusive lock on a directory, which is released when the value is dropped.
pub type DirectoryLock = Box<dyn Send + Sync>;

#[derive(Clone, Copy)]
pub struct DiskSpace {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

/// A file system. Creating, renaming or removing a file is durable only after [`Disk::sync_dir`] on its directory.
pub trait Disk: Send + Sync {
    /// Opens `path` for reading and writing. If `create` is set, a missing file is created.
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn File>>;
    fn exists(&self, path: &Path) -> io::Result<bool>;
    /// Returns the names of the entries in `directory`, in no particular order.
    fn list(&self, directory: &Path) -> io::Result<Vec<String>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes the file at `path`. Succeeds if it does not exist.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Durably creates `directory` and its missing parents.
    fn create_dir(&self, directory: &Path) -> io::Result<()>;
    fn sync_dir(&self, directory: &Path) -> io::Result<()>;
    fn query_space(&self, directory: &Path) -> io::Result<DiskSpace>;
    /// Creates `directory` and locks it against other processes.
    fn lock_directory(&self, directory: &Path) -> io::Result<DirectoryLock>;

    /// Returns the size of the file at `path`.
    fn query_size(&self, path: &Path) -> io::Result<u64> {
        self.open(path, false)?.size()
    }

    /// Returns the content of the file at `path`, or `None` if it does not exist.
    fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let file = match self.open(path, false) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        let mut bytes = vec![0; file.size()? as usize];
        file.read_at(0, &mut bytes)?;
        Ok(Some(bytes))
    }

    /// Atomically and durably replaces the content of `path` with `bytes`, and returns the open file.
    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<Box<dyn File>> {
        self.replace_with(path, &|file| file.write_at(0, bytes))
    }

    /// Replaces `path` as [`Disk::replace`] does, with the content that `write` writes to an empty file.
    fn replace_with(&self, path: &Path, write: &dyn Fn(&dyn File) -> io::Result<()>) -> io::Result<Box<dyn File>> {
        let temporary_path = path.with_added_extension("new");
        let file = self.open(&temporary_path, true)?;
        file.truncate(0)?;
        write(&*file)?;
        file.sync()?;
        self.rename(&temporary_path, path)?;
        self.sync_dir(parent_directory(path))?;
        Ok(file)
    }

    /// Replaces `path` as [`Disk::replace`] does, with the content of `source`, which may be an unlinked file.
    fn replace_with_copy(&self, path: &Path, source: &dyn File) -> io::Result<Box<dyn File>> {
        const BLOCK_BYTES: u64 = 256 << 10;
        let size = source.size()?;
        self.replace_with(path, &|copy| {
            for offset in (0..size).step_by(BLOCK_BYTES as usize) {
                let mut block = vec![0; BLOCK_BYTES.min(size - offset) as usize];
                source.read_at(offset, &mut block)?;
                copy.write_at(offset, &block)?;
            }
            Ok(())
        })
    }

    /// Returns whether `path` still refers to the open `file`.
    fn is_same_file(&self, path: &Path, file: &dyn File) -> io::Result<bool> {
        match self.open(path, false) {
            Ok(current) => Ok(current.id()? == file.id()?),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Durably appends `lines` to `path`, after a newline if the file's last line is unterminated.
    fn append_lines(&self, path: &Path, lines: &[u8]) -> io::Result<()> {
        let file = self.open(path, true)?;
        let (offset, separator) = find_append_position(&*file)?;
        file.write_at(offset, &[separator, lines].concat())?;
        file.sync()?;
        self.sync_dir(parent_directory(path))
    }
}

/// An open file with positional reads and writes.
pub trait File: Send {
    /// Reads exactly `bytes.len()` bytes at `offset`. Fails if the file is shorter.
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    /// Returns an identifier that is unique within the file's directory and does not change when it is renamed.
    fn id(&self) -> io::Result<u64>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// Returns a value that differs between this file and any copy of it, even a copy that reuses its [`File::id`].
    fn read_creation_stamp(&self) -> io::Result<u64> {
        self.id()
    }
    /// Reserves disk blocks for the first `size` bytes.
    fn allocate(&self, _size: u64) -> io::Result<()> {
        Ok(())
    }
    /// Advises the kernel to drop the synced pages before the offset `end` from the page cache.
    fn evict_cache(&self, _end: u64) {}
}

/// Implements [`io::Write`] for a [`File`]. Each write advances `offset`.
pub struct OffsetWriter<F> {
    pub file: F,
    pub offset: u64,
}

impl<'a, F: Deref<Target = dyn File + 'a>> io::Write for OffsetWriter<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(self.offset, bytes)?;
        self.offset += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Returns the offset at which to append a line to `file`, and the separator to write first: a newline if the last
/// line is unterminated, and otherwise nothing.
pub fn find_append_position(file: &dyn File) -> io::Result<(u64, &'static [u8])> {
    let size = file.size()?;
    let mut last_byte = *b"\n";
    if size > 0 {
        file.read_at(size - 1, &mut last_byte)?;
    }
    Ok((size, if last_byte == *b"\n" { b"" } else { b"\n" }))
}

/// Returns the directory that contains `path`, which is `.` for a bare file name.
pub fn parent_directory(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
