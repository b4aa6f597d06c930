//! [`Journal`], the file in which the store records each commit: one snapshot frame, then one frame per commit.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::buffer::Position;
use super::disk::{Disk, File};
use super::frame;
use super::state_set::{NamedState, RecoveredState};
use crate::observability::Events;

const MIN_BYTES_BETWEEN_SNAPSHOTS: u64 = 16 << 20;
/// Synced journal pages are evicted from the page cache in blocks of this size. They are read only at startup, and
/// the kernel reuses recently freed pages at a lower cost than it allocates new ones.
const CACHE_EVICTION_BYTES: u64 = 128 << 10;

/// The state in which a snapshot records its own file's creation stamp. A copy of the file has another stamp.
const CREATION_STAMP_STATE_NAME: &str = "journal-file";

/// The committed end position of each buffer, with the buffer's name.
pub type BufferEndPositions = Vec<(String, Position)>;

/// The journal's record of one commit. The first entry of a file is a snapshot.
pub struct JournalEntry<'a> {
    /// Distinguishes this journal from any other that the same buffers were used with.
    pub journal_id: u64,
    pub buffer_ends: BufferEndPositions,
    pub states: Vec<&'a NamedState>,
}

/// The stored form of a [`JournalEntry`].
type StoredEntry<'a> = (u64, BufferEndPositions, Vec<(&'a str, &'a [u8])>);

impl JournalEntry<'_> {
    /// Writes the entry as a frame at `offset`, and returns the frame's end offset.
    fn write(&self, file: &dyn File, offset: u64) -> io::Result<u64> {
        frame::write(file, offset, |out| {
            out.write_value(&(self.journal_id, &self.buffer_ends, self.states.len()))?;
            self.states.iter().try_for_each(|state| state.write_to(out))
        })
    }
}

/// The result of reading a journal file up to its last valid entry.
#[derive(Default)]
pub struct ReplayedJournal {
    journal_id: Option<u64>,
    buffer_ends: BufferEndPositions,
    pub states: RecoveredState,
    /// Whether the file is corrupt, so that committed entries may be missing.
    pub is_damaged: bool,
    /// Whether the file was copied after it was written, as it is by a restore from a backup.
    is_copy: bool,
}

impl ReplayedJournal {
    fn read_from(file: &dyn File) -> io::Result<Self> {
        let file_size = file.size()?;
        let mut replayed = ReplayedJournal::default();
        let mut offset = 0;
        let mut content = Vec::new();
        while let Some(frame_end) = frame::read(file, offset, file_size, &mut content)? {
            let (journal_id, buffer_ends, states): StoredEntry = frame::parse(&content)?;
            for (name, bytes) in states {
                replayed.states.entry(name.into()).or_default().push(bytes.to_vec());
            }
            replayed.journal_id = Some(journal_id);
            replayed.buffer_ends = buffer_ends;
            offset = frame_end;
        }
        // A crash can tear only the last entry, and never the snapshot. Any other invalid frame is corruption.
        replayed.is_damaged = offset == 0 || frame::find_next(file, offset, file_size)?.is_some();
        if let Some(stamps) = replayed.states.remove(CREATION_STAMP_STATE_NAME) {
            replayed.is_copy = stamps != [file.read_creation_stamp()?.to_le_bytes()];
        }
        Ok(replayed)
    }

    /// Returns the committed end of the buffer called `name`. A damaged journal returns `None`, because truncating to
    /// an outdated position would delete committed records.
    pub fn find_buffer_end(&self, name: &str) -> Option<Position> {
        let (_, end) = self.buffer_ends.iter().find(|(buffer_name, _)| buffer_name == name)?;
        (!self.is_damaged).then_some(*end)
    }
}

pub struct Journal {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    id: u64,
    /// `None` until this process has written a snapshot.
    file: Option<Box<dyn File>>,
    size_bytes: u64,
    snapshot_bytes: u64,
    /// Whether the file is a copy made by [`Self::restore_file`], so that its creation stamp is outdated.
    is_restored: bool,
    is_replacing: bool,
}

impl Journal {
    /// Replays the journal in `directory`, if there is one. A damaged file is copied and reported to `events`.
    pub fn open(disk: Arc<dyn Disk>, directory: &Path, events: &Events) -> io::Result<(Journal, ReplayedJournal)> {
        let path = directory.join("journal");
        let replayed = if disk.exists(&path)? {
            ReplayedJournal::read_from(&*disk.open(&path, false)?)?
        } else {
            ReplayedJournal::default()
        };
        if replayed.is_damaged {
            let copy_path = path.with_added_extension("damaged");
            disk.replace(&copy_path, &disk.read(&path)?.unwrap_or_default())?;
            let message = format_args!(
                "the journal is corrupt and was copied to {}; no buffer is truncated, but open windows may have lost \
                 input and some records may be duplicated",
                copy_path.display()
            );
            events.emit("journal-damaged", &[], message);
        }
        if replayed.is_copy {
            let offsets =
                replayed.buffer_ends.iter().map(|(name, end)| format!("; {name} continues at offset {}", end.record));
            let message = format_args!(
                "{} is a copy, such as a restored backup; if the processor ran after the copy was made, the copy's backlog \
                 and open windows are delivered again, and later offsets are reused{}",
                directory.display(),
                offsets.collect::<String>()
            );
            events.emit("state-restored", &[], message);
        }
        let id = replayed.journal_id.unwrap_or_else(|| fastrand::u64(..));
        Ok((
            Journal {
                disk,
                path,
                id,
                file: None,
                size_bytes: 0,
                snapshot_bytes: 0,
                is_restored: false,
                is_replacing: false,
            },
            replayed,
        ))
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// Returns whether this process has written a snapshot, which [`Self::append`] requires.
    pub fn has_snapshot(&self) -> bool {
        self.file.is_some()
    }

    pub fn needs_compaction(&self) -> bool {
        self.is_restored || self.size_bytes > self.snapshot_bytes * 4 + MIN_BYTES_BETWEEN_SNAPSHOTS
    }

    pub fn snapshot_bytes(&self) -> u64 {
        self.snapshot_bytes
    }

    /// Returns whether another program has removed or replaced the file since this process wrote it.
    pub fn is_file_removed(&self) -> io::Result<bool> {
        match &self.file {
            Some(_) if self.is_replacing => Ok(!self.disk.exists(&self.path)?),
            Some(file) => Ok(!self.disk.is_same_file(&self.path, &**file)?),
            None => Ok(false),
        }
    }

    /// Recreates the file from the open descriptor. Its directory must exist.
    pub fn restore_file(&mut self) -> io::Result<()> {
        if let Some(file) = &self.file {
            self.file = Some(self.disk.replace_with_copy(&self.path, &**file)?);
            self.is_restored = true;
        }
        Ok(())
    }

    /// Atomically replaces the file with one that contains only `snapshot`.
    pub fn write_snapshot(&mut self, snapshot: &JournalEntry) -> io::Result<()> {
        // A failed attempt can leave its new file at `path`, which must not be mistaken for another program's.
        self.is_replacing = true;
        let file = self.disk.replace_with(&self.path, &|file| {
            let stamp = NamedState::new(CREATION_STAMP_STATE_NAME, file.read_creation_stamp()?.to_le_bytes().into());
            let states = snapshot.states.iter().copied().chain([&stamp]).collect();
            let entry =
                JournalEntry { journal_id: snapshot.journal_id, buffer_ends: snapshot.buffer_ends.clone(), states };
            entry.write(file, 0).map(drop)
        })?;
        self.is_replacing = false;
        self.is_restored = false;
        self.snapshot_bytes = file.size()?;
        self.size_bytes = self.snapshot_bytes;
        self.file = Some(file);
        Ok(())
    }

    pub fn append(&mut self, entry: &JournalEntry, must_sync: bool) -> io::Result<()> {
        let file = self.file.as_ref().ok_or_else(|| io::Error::other("the journal must start with a snapshot"))?;
        let end = entry.write(&**file, self.size_bytes)?;
        if must_sync {
            file.sync()?;
            if end / CACHE_EVICTION_BYTES > self.size_bytes / CACHE_EVICTION_BYTES {
                file.evict_cache(end - end % CACHE_EVICTION_BYTES);
            }
        }
        self.size_bytes = end;
        Ok(())
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| file.sync())
    }
}
