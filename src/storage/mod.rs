//! [`Store`], the data that survives a crash: each stream's [`Buffer`], the journal and the [`DeadLetterStore`].
//!
//! A [`Commit`] syncs the buffers that it appends to, then appends one journal entry with every buffer's end position
//! and the changed state. Recovery truncates each buffer to its position in the last entry, and sinks never read past
//! that position, so a commit is atomic. This module treats records and state as opaque bytes.

pub mod buffer;
mod dead_letter;
pub mod disk;
mod frame;
mod journal;
mod output_disk;
mod reconfigure;
mod reserve;
mod spool;
mod state_set;

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use buffer::{Batch, Buffer};
pub use dead_letter::DeadLetterStore;
pub use disk::Disk;
pub use output_disk::OutputDisk;
pub use reconfigure::BufferPlan;
pub use state_set::{RecoveredState, StateSet};

use self::buffer::{BufferSpec, BufferWriter, Position};
use self::dead_letter::TruncationPoint;
use self::journal::{Journal, JournalEntry};
use self::reserve::ReserveFile;
use self::state_set::NamedState;
use crate::observability::Events;

/// The journal state that lists the [`TruncationPoint`]s of a commit in progress. The commit's own entry clears it.
const DEAD_LETTER_STATE_NAME: &str = "rejecting";

/// The records, dead letters and state that [`Store::commit`] writes atomically.
#[derive(Default)]
pub struct Commit {
    /// The records for each buffer, in the order of [`Store::buffers`].
    pub batches: Vec<Batch>,
    /// The entries for [`Store::spool`].
    pub spool_entries: Batch,
    /// The spool's entries before this position are no longer needed once the commit is complete.
    pub spool_cursor: Option<Position>,
    /// The lines to append to each dead-letter file, by route or stream name.
    pub dead_letters: HashMap<String, Vec<u8>>,
    /// The changes to each named state or, if `is_snapshot` is set, the full content of every state.
    pub states: StateSet,
    pub is_snapshot: bool,
    /// Whether to sync the journal even if no buffer's `fsync` policy requires it.
    pub sync_state: bool,
    /// The commit time in epoch milliseconds, from which `maxAgeSecs` is measured.
    pub wall_ms: i64,
}

/// The writing side of the state directory and of all buffers.
pub struct Store {
    journal: Journal,
    writers: Vec<BufferWriter>,
    spool_writer: BufferWriter,
    dead_letters: Arc<DeadLetterStore>,
    dead_letter_phase: DeadLetterWritePhase,
    reserve_file: ReserveFile,
    disk: Arc<dyn Disk>,
    state_directory: PathBuf,
    events: Events,
    /// `None` only after an attempt to lock a recreated directory has failed.
    lock: Option<disk::DirectoryLock>,
}

/// The progress of the current commit's dead-letter write. A retried commit resumes from this phase.
enum DeadLetterWritePhase {
    NotStarted,
    /// The truncation points are in the journal, and the files may contain some of the lines.
    Journaled(Vec<TruncationPoint>),
    Written,
}

impl Store {
    /// Locks `state_directory`, recovers the buffers and returns the state in the journal.
    /// The first commit must be a snapshot.
    pub fn open(
        disk: Arc<dyn Disk>,
        state_directory: &Path,
        buffers: Vec<BufferSpec>,
        events: &Events,
    ) -> io::Result<(Store, RecoveredState)> {
        let lock = disk.lock_directory(state_directory)?;
        let (journal, mut replayed) = Journal::open(disk.clone(), state_directory, events)?;
        let open_writer = |spec: BufferSpec| {
            let committed_end = replayed.find_buffer_end(&spec.name);
            BufferWriter::open(spec, journal.id(), committed_end, events.clone())
        };
        let spool_writer = open_writer(spool::build_spool_spec(&disk, state_directory))?;
        let writers = buffers.into_iter().map(open_writer).collect::<io::Result<_>>()?;

        // The messages behind uncommitted dead letters were not acknowledged, so they are redelivered and rejected
        // again. In a damaged journal, the entry that committed them may be among the lost ones.
        let dead_letters =
            Arc::new(DeadLetterStore::new(disk.clone(), state_directory.join("rejected"), events.clone()));
        let dead_letter_states = replayed.states.remove(DEAD_LETTER_STATE_NAME).unwrap_or_default();
        if !replayed.is_damaged
            && let Some(serialized) = dead_letter_states.last()
            && !serialized.is_empty()
        {
            for point in frame::parse::<Vec<TruncationPoint>>(serialized)? {
                dead_letters.truncate_file(&point)?;
            }
        }
        let store = Store {
            journal,
            writers,
            spool_writer,
            dead_letters,
            dead_letter_phase: DeadLetterWritePhase::NotStarted,
            reserve_file: ReserveFile::new(disk.clone(), state_directory),
            disk,
            state_directory: state_directory.into(),
            events: events.clone(),
            lock: Some(lock),
        };
        Ok((store, replayed.states))
    }

    pub fn buffers(&self) -> Vec<Arc<Buffer>> {
        self.writers.iter().map(|writer| writer.buffer.clone()).collect()
    }

    /// Returns the buffer of the input spool.
    pub fn spool(&self) -> Arc<Buffer> {
        self.spool_writer.buffer.clone()
    }

    pub fn dead_letters(&self) -> Arc<DeadLetterStore> {
        self.dead_letters.clone()
    }

    /// Writes `commit` and makes its records visible to the sinks.
    ///
    /// # Errors
    ///
    /// After an error, the next call must pass the same `commit`. The retry writes every byte again, because the
    /// kernel may drop dirty pages when a sync fails.
    pub fn commit(&mut self, commit: &Commit) -> io::Result<()> {
        let result = self.restore_removed_files().and_then(|()| self.write_commit(commit));
        let reserve_result = match &result {
            Ok(()) => self.reserve_file.allocate(self.journal.snapshot_bytes()),
            Err(error) if error.kind() == io::ErrorKind::StorageFull => self.reserve_file.release(),
            Err(_) => Ok(()),
        };
        if let Err(error) = reserve_result {
            tracing::debug!("cannot update the reserve file: {error}");
        }
        result
    }

    /// Recreates the state directory if another program has removed or replaced it, so that no message is acknowledged
    /// into unlinked files.
    fn restore_removed_files(&mut self) -> io::Result<()> {
        if !self.journal.is_file_removed()? {
            return Ok(());
        }
        // The old lock would conflict with the new one if its file still exists.
        self.lock = None;
        self.lock = Some(self.disk.lock_directory(&self.state_directory)?);
        let directory = self.state_directory.display();
        let message = format_args!("{directory} was removed or replaced; the journal is recreated from its open file");
        self.events.emit("state-removed", &[], message);
        for writer in self.writers.iter_mut().chain([&mut self.spool_writer]) {
            // The buffer's next write tries again, and a failure then affects only its stream.
            if let Err(error) = writer.restore_removed_files() {
                writer.buffer.emit_event("commit-failed", error);
            }
        }
        self.reserve_file.release()?;
        self.journal.restore_file()
    }

    fn write_commit(&mut self, commit: &Commit) -> io::Result<()> {
        let has_dead_letters = !commit.dead_letters.is_empty();
        let dead_letters = self.dead_letters.clone();
        let _dead_letter_guard = has_dead_letters.then(|| dead_letters.lock_files());
        if has_dead_letters {
            self.write_dead_letters(&commit.dead_letters)?;
        }

        let mut must_sync = commit.sync_state || has_dead_letters;
        for (writer, batch) in self.writers.iter_mut().zip(&commit.batches) {
            if !batch.is_empty() {
                must_sync |= writer.write_batch(batch, commit.wall_ms)?;
            }
        }

        if !commit.spool_entries.is_empty() {
            must_sync |= self.spool_writer.write_batch(&commit.spool_entries, commit.wall_ms)?;
        }

        let cleared_points = has_dead_letters.then(|| NamedState::new(DEAD_LETTER_STATE_NAME, Vec::new()));
        let entry = self.build_journal_entry(commit.states.iter().chain(&cleared_points).collect());
        if commit.is_snapshot {
            self.journal.write_snapshot(&entry)?;
            self.writers.iter().chain([&self.spool_writer]).try_for_each(BufferWriter::take_ownership)?;
        } else {
            self.journal.append(&entry, must_sync)?;
        }
        for writer in self.writers.iter_mut().chain([&mut self.spool_writer]) {
            writer.publish_end();
        }
        if let Some(cursor) = commit.spool_cursor
            && let Err(error) = spool::release_entries(&self.spool_writer.buffer, cursor)
        {
            tracing::warn!("cannot save the input spool's checkpoint: {error}");
        }
        self.dead_letter_phase = DeadLetterWritePhase::NotStarted;
        Ok(())
    }

    fn build_journal_entry<'a>(&self, states: Vec<&'a NamedState>) -> JournalEntry<'a> {
        let writers = self.writers.iter().chain([&self.spool_writer]);
        let buffer_ends = writers.map(|writer| (writer.buffer.name().to_owned(), writer.end_position())).collect();
        JournalEntry { journal_id: self.journal.id(), buffer_ends, states }
    }

    /// Appends `lines_by_name` to the dead-letter files. Each file's previous size is journaled first, so that
    /// recovery can remove the lines if their commit never completes.
    fn write_dead_letters(&mut self, lines_by_name: &HashMap<String, Vec<u8>>) -> io::Result<()> {
        match &self.dead_letter_phase {
            DeadLetterWritePhase::NotStarted => {
                let points = self.journal_truncation_points(lines_by_name)?;
                self.dead_letter_phase = DeadLetterWritePhase::Journaled(points);
            }
            DeadLetterWritePhase::Journaled(points) => {
                for point in points {
                    self.dead_letters.truncate_file(point)?;
                }
            }
            DeadLetterWritePhase::Written => {}
        }
        if let DeadLetterWritePhase::Journaled(points) = &self.dead_letter_phase {
            for point in points {
                self.dead_letters.append_prepared(point, &lines_by_name[&point.name])?;
            }
            self.dead_letter_phase = DeadLetterWritePhase::Written;
        }
        Ok(())
    }

    fn journal_truncation_points(
        &mut self,
        lines_by_name: &HashMap<String, Vec<u8>>,
    ) -> io::Result<Vec<TruncationPoint>> {
        let mut points = Vec::new();
        for (name, lines) in lines_by_name {
            points.push(self.dead_letters.prepare_append(name, lines.len())?);
        }
        if self.journal.has_snapshot() {
            let state = NamedState::new(DEAD_LETTER_STATE_NAME, postcard::to_vec(&points).map_err(io::Error::other)?);
            let entry = self.build_journal_entry(vec![&state]);
            self.journal.append(&entry, true)?;
        }
        Ok(points)
    }

    /// Returns whether the journal is so large that the next commit should be a snapshot.
    pub fn needs_snapshot(&self) -> bool {
        self.journal.needs_compaction()
    }

    /// Returns the shortest `fsyncIntervalMs` among the buffers that contain unsynced records.
    pub fn sync_interval(&self) -> Option<Duration> {
        self.writers.iter().filter_map(BufferWriter::sync_interval).min()
    }

    /// Syncs the records and journal entries that earlier commits wrote without a sync.
    pub fn sync(&mut self) -> io::Result<()> {
        // One buffer's error must not leave the others unsynced.
        let results: Vec<_> = self.writers.iter_mut().map(BufferWriter::sync).collect();
        self.journal.sync()?;
        results.into_iter().collect()
    }
}
