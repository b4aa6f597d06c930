//! [`RealDisk`], the [`Disk`] that calls the operating system.

use std::fs::{self, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::{DirectoryLock, Disk, DiskSpace, File, parent_directory};

/// The operating system's file system. Every error message includes the path.
pub struct RealDisk;

fn add_path_to_error<T>(path: &Path, result: io::Result<T>) -> io::Result<T> {
    result.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

impl Disk for RealDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn File>> {
        let file = add_path_to_error(
            path,
            fs::File::options().read(true).write(true).create(create).truncate(false).open(path),
        )?;
        Ok(Box::new(RealFile { file, path: path.into() }))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        add_path_to_error(path, path.try_exists())
    }

    /// Does not open the file, because a program that watches the directory would see that as another write.
    fn query_size(&self, path: &Path) -> io::Result<u64> {
        add_path_to_error(path, fs::metadata(path).map(|metadata| metadata.len()))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let get_name = |entry: fs::DirEntry| entry.file_name().to_string_lossy().into_owned();
        add_path_to_error(
            directory,
            fs::read_dir(directory).and_then(|entries| entries.map(|entry| entry.map(get_name)).collect()),
        )
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        add_path_to_error(from, fs::rename(from, to))
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => add_path_to_error(path, result),
        }
    }

    fn create_dir(&self, directory: &Path) -> io::Result<()> {
        let missing: Vec<_> =
            directory.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.is_dir()).collect();
        add_path_to_error(directory, fs::create_dir_all(directory))?;
        missing.into_iter().try_for_each(|created| self.sync_dir(parent_directory(created)))
    }

    fn sync_dir(&self, directory: &Path) -> io::Result<()> {
        add_path_to_error(directory, fs::File::open(directory).and_then(|directory| directory.sync_all()))
    }

    fn query_space(&self, directory: &Path) -> io::Result<DiskSpace> {
        let stats = add_path_to_error(directory, rustix::fs::statvfs(directory).map_err(Into::into))?;
        // Some network and FUSE file systems report a size of zero.
        if stats.f_blocks == 0 {
            return Ok(DiskSpace { free_bytes: u64::MAX, total_bytes: u64::MAX });
        }
        Ok(DiskSpace {
            free_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
            total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
        })
    }

    fn lock_directory(&self, directory: &Path) -> io::Result<DirectoryLock> {
        self.create_dir(directory)?;
        let path = directory.join("lock");
        let file = add_path_to_error(&path, fs::File::options().append(true).create(true).open(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(Box::new(file)),
            Err(TryLockError::Error(error)) => add_path_to_error(&path, Err(error)),
            Err(TryLockError::WouldBlock) => {
                let message = "in use by another telemetry-processor; stop that process, or use a separate directory";
                add_path_to_error(directory, Err(io::Error::new(ErrorKind::ResourceBusy, message)))
            }
        }
    }
}

struct RealFile {
    file: fs::File,
    path: PathBuf,
}

impl File for RealFile {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        add_path_to_error(&self.path, self.file.read_exact_at(bytes, offset))
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        add_path_to_error(&self.path, self.file.write_all_at(bytes, offset))
    }

    fn size(&self) -> io::Result<u64> {
        add_path_to_error(&self.path, self.file.metadata().map(|metadata| metadata.len()))
    }

    fn id(&self) -> io::Result<u64> {
        add_path_to_error(&self.path, self.file.metadata().map(|metadata| metadata.ino()))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        add_path_to_error(&self.path, self.file.set_len(size))
    }

    fn sync(&self) -> io::Result<()> {
        add_path_to_error(&self.path, self.file.sync_data())
    }

    /// Returns the birth time in nanoseconds, which copying cannot preserve, or the inode if there is none.
    fn read_creation_stamp(&self) -> io::Result<u64> {
        let metadata = add_path_to_error(&self.path, self.file.metadata())?;
        let birth_time = metadata.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Ok(birth_time.map_or(metadata.ino(), |time| time.as_nanos() as u64))
    }

    #[cfg(target_os = "linux")]
    fn allocate(&self, size: u64) -> io::Result<()> {
        let result = rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), 0, size);
        add_path_to_error(&self.path, result.map_err(Into::into))
    }

    #[cfg(target_os = "linux")]
    fn evict_cache(&self, end: u64) {
        rustix::fs::fadvise(&self.file, 0, end.try_into().ok(), rustix::fs::Advice::DontNeed).ok();
    }
}
