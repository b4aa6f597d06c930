//! [`SimulatedDisk`], an in-memory disk with injected I/O errors, full-disk errors, process crashes and power loss.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};
use telemetry_processor::storage::disk::{DirectoryLock, Disk, DiskSpace, File, parent_directory};

#[derive(Clone)]
pub struct SimulatedDisk(pub Arc<Mutex<DiskState>>);

#[derive(Default)]
pub struct DiskState {
    random: Rng,
    files: Vec<FileContent>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    /// Each entry is one atomic update of one directory.
    unsynced_names: Vec<Vec<(PathBuf, Option<usize>)>>,
    /// The process crashes after this many more write operations.
    pub operations_until_crash: Option<u32>,
    pub failure_rate: f64,
    pub is_full: bool,
    /// The remote service, which shares this disk's failures, accepts no record.
    pub is_service_down: bool,
    /// Every write to a file in this directory fails.
    pub failing_directory: Option<&'static str>,
}

#[derive(Default)]
struct FileContent {
    cached: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<FileChange>,
}

enum FileChange {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl FileChange {
    fn apply(&self, content: &mut Vec<u8>) {
        match self {
            FileChange::Truncate(size) => content.resize(*size, 0),
            FileChange::Write(offset, bytes) => {
                content.resize(content.len().max(offset + bytes.len()), 0);
                content[*offset..offset + bytes.len()].copy_from_slice(bytes);
            }
        }
    }
}

impl DiskState {
    pub fn has_crashed(&self) -> bool {
        self.operations_until_crash == Some(0)
    }

    /// Each unsynced write is applied, lost or torn. Each directory keeps a random prefix of its unsynced updates.
    pub fn simulate_power_loss(&mut self) {
        for file in 0..self.files.len() {
            self.write_back_partially(file);
            self.files[file].cached = self.files[file].synced.clone();
        }
        let mut truncated_directories = Vec::new();
        for change in std::mem::take(&mut self.unsynced_names) {
            let directory = parent_directory(&change[0].0).to_owned();
            if truncated_directories.contains(&directory) || self.random.bool() {
                truncated_directories.push(directory);
            } else {
                apply_name_change(&mut self.synced_names, &change);
            }
        }
        self.names = self.synced_names.clone();
    }

    pub fn read_files_under(&self, directory: &str) -> Vec<(PathBuf, Vec<u8>)> {
        let names = self.names.iter().filter(|(path, _)| path.starts_with(directory));
        names.map(|(path, file)| (path.clone(), self.files[*file].cached.clone())).collect()
    }

    fn is_in_failing_directory(&self, file: usize) -> bool {
        let Some(directory) = self.failing_directory else { return false };
        self.names.iter().any(|(path, other)| *other == file && path.starts_with(directory))
    }

    fn write_back_partially(&mut self, file: usize) {
        let FileContent { synced, unsynced, .. } = &mut self.files[file];
        for change in unsynced.drain(..) {
            match (self.random.u8(..3), change) {
                (0, _) => {}
                (1, FileChange::Write(offset, bytes)) => {
                    FileChange::Write(offset, bytes[..self.random.usize(..=bytes.len())].into()).apply(synced)
                }
                (_, change) => change.apply(synced),
            }
        }
    }

    fn count_operation(&mut self) -> io::Result<()> {
        self.operations_until_crash = self.operations_until_crash.map(|steps| steps.saturating_sub(1));
        if self.has_crashed() { Err(io::Error::other("the process has crashed")) } else { Ok(()) }
    }

    pub fn inject_failure(&mut self) -> io::Result<()> {
        if self.random.f64() < self.failure_rate { Err(io::Error::other("I/O error")) } else { Ok(()) }
    }

    fn change_directory(&mut self, change: Vec<(PathBuf, Option<usize>)>) -> io::Result<()> {
        self.count_operation()?;
        self.inject_failure()?;
        apply_name_change(&mut self.names, &change);
        self.unsynced_names.push(change);
        Ok(())
    }

    fn apply_file_change(&mut self, file: usize, change: FileChange) {
        change.apply(&mut self.files[file].cached);
        self.files[file].unsynced.push(change);
    }
}

fn apply_name_change(names: &mut BTreeMap<PathBuf, usize>, change: &[(PathBuf, Option<usize>)]) {
    for (path, file) in change {
        names.remove(path);
        names.extend(file.map(|file| (path.clone(), file)));
    }
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        SimulatedDisk(Arc::new(Mutex::new(DiskState { random: Rng::with_seed(seed), ..DiskState::default() })))
    }

    pub fn lock_state(&self) -> MutexGuard<'_, DiskState> {
        self.0.lock()
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, create: bool) -> io::Result<Box<dyn File>> {
        let mut state = self.lock_state();
        if create && !state.names.contains_key(path) {
            let file = state.files.len();
            state.files.push(FileContent::default());
            state.change_directory(vec![(path.into(), Some(file))])?;
        }
        Ok(Box::new(SimulatedFile(self.clone(), *state.names.get(path).ok_or(ErrorKind::NotFound)?)))
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.lock_state().names.contains_key(path))
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let get_file_name = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().to_owned();
        Ok(self
            .lock_state()
            .names
            .keys()
            .filter(|path| parent_directory(path) == directory)
            .map(get_file_name)
            .collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.lock_state();
        let file = *state.names.get(from).ok_or(ErrorKind::NotFound)?;
        state.change_directory(vec![(from.into(), None), (to.into(), Some(file))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.lock_state().change_directory(vec![(path.into(), None)])
    }

    fn create_dir(&self, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn sync_dir(&self, directory: &Path) -> io::Result<()> {
        let state = &mut *self.lock_state();
        state.count_operation()?;
        state.inject_failure()?;
        for change in state.unsynced_names.extract_if(.., |change| parent_directory(&change[0].0) == directory) {
            apply_name_change(&mut state.synced_names, &change);
        }
        Ok(())
    }

    fn query_space(&self, _: &Path) -> io::Result<DiskSpace> {
        Ok(DiskSpace { free_bytes: if self.lock_state().is_full { 0 } else { 1 << 40 }, total_bytes: 1 << 40 })
    }

    fn lock_directory(&self, _: &Path) -> io::Result<DirectoryLock> {
        Ok(Box::new(()))
    }
}

struct SimulatedFile(SimulatedDisk, usize);

impl File for SimulatedFile {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let state = self.0.lock_state();
        let start = offset as usize;
        bytes.copy_from_slice(
            state.files[self.1].cached.get(start..start + bytes.len()).ok_or(ErrorKind::UnexpectedEof)?,
        );
        Ok(())
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.lock_state();
        state.count_operation()?;
        let is_failing = state.is_in_failing_directory(self.1);
        let written = if state.is_full || is_failing { state.random.usize(..=bytes.len()) } else { bytes.len() };
        state.apply_file_change(self.1, FileChange::Write(offset as usize, bytes[..written].into()));
        if is_failing {
            Err(io::Error::other("the directory has failed"))
        } else if state.is_full {
            Err(ErrorKind::StorageFull.into())
        } else {
            Ok(())
        }
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.0.lock_state().files[self.1].cached.len() as u64)
    }

    fn id(&self) -> io::Result<u64> {
        Ok(self.1 as u64)
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        let mut state = self.0.lock_state();
        state.count_operation()?;
        state.apply_file_change(self.1, FileChange::Truncate(size as usize));
        Ok(())
    }

    /// As on Linux, the data that a failed sync did not write remains in the cache, and no later sync writes it.
    fn sync(&self) -> io::Result<()> {
        let mut state = self.0.lock_state();
        state.count_operation()?;
        state.inject_failure().inspect_err(|_| state.write_back_partially(self.1))?;
        let FileContent { synced, unsynced, .. } = &mut state.files[self.1];
        unsynced.drain(..).for_each(|change| change.apply(synced));
        Ok(())
    }
}
