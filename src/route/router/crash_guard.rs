//! [`CrashGuard`], with which the router stops a crash loop that one message causes.
//!
//! A marker file exists while the processor runs, so finding it at startup indicates an unclean exit. Only then is
//! there a guard, which writes each message's hash to the file while the message is processed. The file consists of
//! little-endian `u64` values: that hash or 0, followed by the hashes that earlier starts found in its place.
//! It is never synced, because the page cache survives a crash of the process.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::message::Delivery;
use crate::storage::disk::{Disk, File};

const MARKER_FILE_NAME: &str = "in-progress";
const NO_MESSAGE: u64 = 0;
/// A message is rejected once it was in progress at this many recorded crashes, without completing in between.
const MAX_CRASHES_PER_MESSAGE: usize = 3;
const MAX_RECORDED_CRASHES: usize = 256;
/// The message that caused a crash was not committed, so it is among the first that its input delivers again.
/// This count exceeds the MQTT in-flight window.
const GUARDED_MESSAGES_PER_INPUT: u32 = 50_000;

pub const POISON_MESSAGE_ERROR: &str = "the processor repeatedly crashed or was killed while processing this \
                                               message, so it is not processed again";

/// The origin of a guarded message.
#[derive(Clone, Copy)]
pub enum GuardedInput {
    Source { source_index: usize },
    Spool { route_index: usize },
}

/// Removes the marker file when it is dropped, which does not happen at a crash.
pub struct CrashMarker {
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

impl CrashMarker {
    /// Creates the marker file in `state_directory`, which must be locked. Also returns a guard if the file existed.
    ///
    /// # Errors
    /// Fails if the file cannot be read or written.
    pub fn create(disk: Arc<dyn Disk>, state_directory: &Path) -> io::Result<(Self, Option<CrashGuard>)> {
        let path = state_directory.join(MARKER_FILE_NAME);
        let previous_content = disk.read(&path)?;
        let file = disk.open(&path, true)?;
        let guard = previous_content.map(|content| CrashGuard::restore(file, &content)).transpose()?;
        Ok((CrashMarker { disk, path }, guard))
    }
}

impl Drop for CrashMarker {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.disk.remove(&self.path).ok();
        }
    }
}

pub struct CrashGuard {
    file: Box<dyn File>,
    /// The hash of the message that was in progress at each recorded crash, oldest first.
    crashed_hashes: Vec<u64>,
    current_hash: u64,
    /// The number of guarded messages of each input. Sources have the even indexes, and spools the odd ones.
    message_counts: Vec<u32>,
}

impl CrashGuard {
    fn restore(file: Box<dyn File>, previous_content: &[u8]) -> io::Result<Self> {
        let mut hashes = previous_content.as_chunks().0.iter().map(|bytes| u64::from_le_bytes(*bytes));
        let interrupted_hash = hashes.next().filter(|hash| *hash != NO_MESSAGE);
        let mut crashed_hashes: Vec<_> = hashes.chain(interrupted_hash).collect();
        crashed_hashes.drain(..crashed_hashes.len().saturating_sub(MAX_RECORDED_CRASHES));
        let guard = CrashGuard { file, crashed_hashes, current_hash: NO_MESSAGE, message_counts: Vec::new() };
        guard.write_crashed_hashes()?;
        Ok(guard)
    }

    /// Returns false if `delivery` must be rejected. Otherwise, call [`Self::end_message`] after processing it.
    ///
    /// `is_replay` marks a Kafka record that only rebuilds state. Any number of those can precede the uncommitted ones.
    #[cold]
    pub fn begin_message(&mut self, input: GuardedInput, delivery: &Delivery, is_replay: bool) -> bool {
        let input_index = match input {
            GuardedInput::Source { source_index } => source_index * 2,
            GuardedInput::Spool { route_index } => route_index * 2 + 1,
        };
        if input_index >= self.message_counts.len() {
            self.message_counts.resize(input_index + 1, 0);
        }
        if self.message_counts[input_index] >= GUARDED_MESSAGES_PER_INPUT {
            return true;
        }
        self.message_counts[input_index] += u32::from(!is_replay);

        let hash =
            xxh3_64_with_seed(delivery.payload, xxh3_64_with_seed(delivery.topic.as_bytes(), input_index as u64));
        if self.crashed_hashes.iter().filter(|other| **other == hash).count() >= MAX_CRASHES_PER_MESSAGE {
            return false;
        }
        self.set_current_hash(hash);
        true
    }

    /// Records that the current message has completed, so that it did not cause the crashes at which it was in progress.
    #[cold]
    pub fn end_message(&mut self) {
        let hash = self.current_hash;
        if hash == NO_MESSAGE {
            return;
        }
        self.set_current_hash(NO_MESSAGE);
        if self.crashed_hashes.contains(&hash) {
            self.crashed_hashes.retain(|other| *other != hash);
            self.write_crashed_hashes().ok();
        }
    }

    fn set_current_hash(&mut self, hash: u64) {
        self.current_hash = hash;
        // A failed write must not stop processing. The next commit reports a failing disk.
        self.file.write_at(0, &hash.to_le_bytes()).ok();
    }

    fn write_crashed_hashes(&self) -> io::Result<()> {
        let content: Vec<u8> =
            [NO_MESSAGE].iter().chain(&self.crashed_hashes).flat_map(|hash| hash.to_le_bytes()).collect();
        self.file.write_at(0, &content)?;
        self.file.truncate(content.len() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::disk::MemoryDisk;

    const SOURCE: GuardedInput = GuardedInput::Source { source_index: 0 };

    /// Starts a process that will not exit cleanly.
    fn open_guard(disk: &Arc<dyn Disk>) -> Option<CrashGuard> {
        let (marker, guard) = CrashMarker::create(disk.clone(), Path::new("/")).unwrap();
        std::mem::forget(marker);
        guard
    }

    fn begin_message(guard: &mut CrashGuard, input: GuardedInput, payload: &str) -> bool {
        guard.begin_message(input, &Delivery { topic: "t", payload: payload.as_bytes(), ..Delivery::default() }, false)
    }

    /// Returns a disk on which the unguarded first process and then `count` guarded ones crashed in `payload`.
    fn simulate_crashes(payload: &str, count: usize) -> Arc<dyn Disk> {
        let disk: Arc<dyn Disk> = Arc::new(MemoryDisk::default());
        assert!(open_guard(&disk).is_none());
        for _ in 0..count {
            assert!(begin_message(&mut open_guard(&disk).unwrap(), SOURCE, payload));
        }
        disk
    }

    #[test]
    fn only_the_message_in_progress_at_three_crashes_is_rejected() {
        let disk = simulate_crashes("poison", 3);
        for _ in 0..2 {
            let mut guard = open_guard(&disk).unwrap();
            assert!(!begin_message(&mut guard, SOURCE, "poison"));
            for (input, payload) in [(SOURCE, "valid"), (GuardedInput::Spool { route_index: 0 }, "poison")] {
                assert!(begin_message(&mut guard, input, payload));
                guard.end_message();
            }
        }
        drop(CrashMarker::create(disk.clone(), Path::new("/")).unwrap());
        assert!(open_guard(&disk).is_none());
    }

    #[test]
    fn completing_a_message_resets_its_crash_count() {
        let disk = simulate_crashes("ON", 2);
        for _ in 0..10 {
            let mut guard = open_guard(&disk).unwrap();
            assert!(begin_message(&mut guard, SOURCE, "ON"));
            guard.end_message();
            assert!(begin_message(&mut guard, SOURCE, "ON"));
        }
    }

    #[test]
    fn guard_ends_separately_for_each_input() {
        let disk = simulate_crashes("", 0);
        let mut guard = open_guard(&disk).unwrap();
        for _ in 0..GUARDED_MESSAGES_PER_INPUT {
            begin_message(&mut guard, SOURCE, "valid");
            guard.end_message();
        }
        begin_message(&mut guard, SOURCE, "valid");
        assert_eq!(guard.current_hash, NO_MESSAGE);
        begin_message(&mut guard, GuardedInput::Source { source_index: 1 }, "valid");
        assert_ne!(guard.current_hash, NO_MESSAGE);
    }
}
