//! Reads the undelivered records of a buffer. It runs the daemon's recovery on a `ReadOnlyDisk`, which
//! ignores all writes, so it can be used while the daemon is running.

use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::observability::Events;
use crate::route::Record;
use crate::storage::buffer::{BufferConfig, BufferReader, BufferSpec};
use crate::storage::disk::{DirectoryLock, Disk, DiskSpace, File, MemoryDisk, RealDisk};
use crate::storage::{Buffer, Store};

/// Returns the buffer directories at `directory`, which is either a buffer or a state directory.
pub fn find_buffers(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut candidates = vec![directory.to_owned()];
    if RealDisk.list(directory)?.iter().any(|name| name == "buffers") {
        let parent = directory.join("buffers");
        candidates.extend(RealDisk.list(&parent)?.iter().map(|name| parent.join(name)));
    }
    candidates.retain(|candidate| candidate.join("tp-checkpoint").exists());
    candidates.sort();
    Ok(candidates)
}

/// Opens the buffer in `directory` without modifying or locking it.
pub fn open_buffer(directory: &Path, events: &Events) -> io::Result<Arc<Buffer>> {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let disk: Arc<dyn Disk> = Arc::new(ReadOnlyDisk);
    let config = BufferConfig::default();
    let spec = BufferSpec {
        directory: directory.into(),
        ..BufferSpec::new(&name, &config, directory, &Default::default(), &disk)
    };
    let (store, _) = Store::open(Arc::new(MemoryDisk::default()), directory, vec![spec], events)?;
    Ok(store.buffers().remove(0))
}

/// Calls `visit` for each record that has not been delivered to the sink, oldest first.
pub fn for_each_record(buffer: &Arc<Buffer>, mut visit: impl FnMut(&Record) -> io::Result<()>) -> anyhow::Result<()> {
    let mut reader = BufferReader::new(buffer.clone());
    while let Some(chunk) = reader.read_chunk()? {
        let mut remaining = chunk.bytes;
        for offset in chunk.start.record..chunk.end.record {
            let (record, after_record) = postcard::take_from_bytes::<Record>(remaining)?;
            remaining = after_record;
            if offset >= chunk.first_undelivered_offset {
                visit(&record)?;
            }
        }
    }
    Ok(())
}

/// Reads from the real disk, and reports success for every modification without performing it.
struct ReadOnlyDisk;

impl Disk for ReadOnlyDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn File>> {
        Ok(Box::new(ReadOnlyFile(if create { None } else { Some(std::fs::File::open(path)?) })))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        RealDisk.exists(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        RealDisk.list(directory)
    }

    fn query_space(&self, _: &Path) -> io::Result<DiskSpace> {
        Ok(DiskSpace { free_bytes: u64::MAX, total_bytes: u64::MAX })
    }

    fn lock_directory(&self, _: &Path) -> io::Result<DirectoryLock> {
        Ok(Box::new(()))
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn remove(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }
}

/// A file of a [`ReadOnlyDisk`]. It is `None`, and empty, if the caller asked to create it.
struct ReadOnlyFile(Option<std::fs::File>);

impl File for ReadOnlyFile {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.0.as_ref().ok_or(io::ErrorKind::UnexpectedEof)?.read_exact_at(bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        self.0.as_ref().map_or(Ok(0), |file| Ok(file.metadata()?.len()))
    }

    fn id(&self) -> io::Result<u64> {
        Ok(0)
    }

    fn write_at(&self, _: u64, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn truncate(&self, _: u64) -> io::Result<()> {
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
