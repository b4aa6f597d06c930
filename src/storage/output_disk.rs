//! [`OutputDisk`], the [`Disk`] through which file sinks write, so that they cannot fill a disk completely.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{DirectoryLock, Disk, DiskSpace, File, parent_directory};
use super::reserve::DiskReserve;

/// Wraps a disk, and fails each write that would leave less than [`DiskReserve::file_sink_floor_bytes`] free.
pub struct OutputDisk(pub Arc<dyn Disk>);

impl Disk for OutputDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn File>> {
        let file = self.0.open(path, create)?;
        Ok(Box::new(OutputFile { file, disk: self.0.clone(), directory: parent_directory(path).into() }))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        self.0.exists(path)
    }

    fn query_size(&self, path: &Path) -> io::Result<u64> {
        self.0.query_size(path)
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        self.0.list(directory)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.remove(path)
    }

    fn create_dir(&self, directory: &Path) -> io::Result<()> {
        self.0.create_dir(directory)
    }

    fn sync_dir(&self, directory: &Path) -> io::Result<()> {
        self.0.sync_dir(directory)
    }

    fn query_space(&self, directory: &Path) -> io::Result<DiskSpace> {
        self.0.query_space(directory)
    }

    fn lock_directory(&self, directory: &Path) -> io::Result<DirectoryLock> {
        self.0.lock_directory(directory)
    }
}

struct OutputFile {
    file: Box<dyn File>,
    disk: Arc<dyn Disk>,
    directory: PathBuf,
}

impl File for OutputFile {
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        if let Ok(space) = self.disk.query_space(&self.directory) {
            let floor_bytes = DiskReserve::new(space).file_sink_floor_bytes;
            if space.free_bytes < floor_bytes + bytes.len() as u64 {
                let directory = self.directory.display();
                let message =
                    format!("{directory}: the disk is nearly full; its last {floor_bytes} bytes are reserved");
                return Err(io::Error::new(ErrorKind::StorageFull, message));
            }
        }
        self.file.write_at(offset, bytes)
    }

    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_at(offset, bytes)
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn id(&self) -> io::Result<u64> {
        self.file.id()
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync()
    }
}
