//! [`InputSpool`], which queues the input of routes that have fallen behind, so that their sources need not wait.
//!
//! A route's entries pass through three places, oldest first: the spool's buffer on disk, the commit in progress,
//! and memory. Each commit moves the entries that are still in memory to the buffer, so a route that catches up
//! before the next commit writes nothing. The commit also saves each route's cursor together with its stage state
//! and output, which makes processing exactly-once. The daemon reads the buffer (see [`InputSpool::list_reads`]).

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::route::{Router, SpoolEntry};
use crate::state::append_postcard;
use crate::storage::buffer::Position;
use crate::storage::{Buffer, Commit, RecoveredState};

const STATE_NAME: &str = "spool";
const READ_RETRY_INTERVAL_MS: i64 = 1000;

pub struct InputSpool {
    /// `None` if the state is not on disk. No route spools then.
    buffer: Option<Arc<Buffer>>,
    backlogs: Vec<RouteBacklog>,
    /// The end of the buffer after the last completed commit.
    committed_end: Position,
    /// The entries before this offset were written by an earlier process.
    startup_end_record: u64,
    /// The index in `backlogs` that is served next. It rotates, so that one slow route starves no other.
    next_backlog_index: usize,
    is_dirty: bool,
}

struct RouteBacklog {
    progress: BacklogProgress,
    /// `None` if the route is no longer in the config.
    route_index: Option<usize>,
    /// The route's entries in the chunk at the cursor, each with the cursor that follows it.
    loaded_entries: VecDeque<(Vec<u8>, Position)>,
    /// The entries that no commit has taken yet.
    memory_entries: VecDeque<Vec<u8>>,
    /// After a failed read, the monotonic time of the next attempt.
    next_read_ms: i64,
}

/// The field order of this type and of [`SavedSpool`] is part of the journal's format.
#[derive(Clone, Default, Serialize, Deserialize)]
struct BacklogProgress {
    route_id: String,
    /// All entries of the route before this position are processed.
    cursor: Position,
    /// The offset that follows the route's last entry in the buffer or in the commit in progress.
    end_record: u64,
    entry_count: u64,
    /// The stage time that the route has reached.
    epoch_ms: i64,
}

#[derive(Default, Serialize, Deserialize)]
struct SavedSpool {
    end_record: u64,
    backlogs: Vec<BacklogProgress>,
}

/// A serialized [`SpoolEntry`] that was removed from the spool.
pub(super) struct DequeuedEntry {
    pub route_index: Option<usize>,
    pub bytes: Vec<u8>,
    pub is_from_earlier_process: bool,
}

/// A request to read the chunk at `position` for one route.
pub struct SpoolRead {
    backlog_index: usize,
    pub position: Position,
}

impl RouteBacklog {
    fn new(progress: BacklogProgress, route_index: Option<usize>) -> Self {
        let loaded_entries = VecDeque::new();
        RouteBacklog { progress, route_index, loaded_entries, memory_entries: VecDeque::new(), next_read_ms: 0 }
    }

    fn has_stored_entries(&self) -> bool {
        self.progress.cursor.record < self.progress.end_record
    }

    /// Returns whether the next entry is available without a read or a commit.
    fn has_ready_entry(&self) -> bool {
        !self.loaded_entries.is_empty() || (!self.has_stored_entries() && !self.memory_entries.is_empty())
    }

    fn needs_read(&self, committed_end: Position) -> bool {
        self.loaded_entries.is_empty()
            && self.has_stored_entries()
            && self.progress.cursor.record < committed_end.record
    }
}

/// The interface for the engine's driver.
impl InputSpool {
    /// Returns the spool's buffer while any route is spooling.
    pub fn active_buffer(&self) -> Option<Arc<Buffer>> {
        self.buffer.as_ref().filter(|_| !self.is_empty()).cloned()
    }

    pub fn is_empty(&self) -> bool {
        self.backlogs.is_empty()
    }

    /// Returns the reads that are due. Each must be completed or failed before the engine is polled again.
    pub fn list_reads(&self, now_ms: i64) -> Vec<SpoolRead> {
        let backlogs = self.backlogs.iter().enumerate();
        let due =
            backlogs.filter(|(_, backlog)| backlog.needs_read(self.committed_end) && now_ms >= backlog.next_read_ms);
        due.map(|(backlog_index, backlog)| SpoolRead { backlog_index, position: backlog.progress.cursor }).collect()
    }

    /// Completes `read` with the concatenated entries of the chunk from `start` to `end`.
    ///
    /// # Errors
    /// Fails if an entry cannot be decoded.
    pub fn complete_read(
        &mut self,
        read: &SpoolRead,
        mut bytes: &[u8],
        start: Position,
        end: Position,
    ) -> anyhow::Result<()> {
        let backlog = &mut self.backlogs[read.backlog_index];
        let mut entries = VecDeque::new();
        for record in start.record..end.record {
            let (entry, remaining_bytes): (SpoolEntry, _) = postcard::take_from_bytes(bytes)?;
            if record >= read.position.record && entry.route_id == backlog.progress.route_id {
                let next_cursor = Position { byte: start.byte, record: record + 1 };
                entries.push_back((bytes[..bytes.len() - remaining_bytes.len()].to_vec(), next_cursor));
            }
            bytes = remaining_bytes;
        }
        match entries.back_mut() {
            Some((_, next_cursor)) => *next_cursor = end,
            None => backlog.progress.cursor = end,
        }
        backlog.loaded_entries = entries;
        self.is_dirty = true;
        Ok(())
    }

    pub fn fail_read(&mut self, read: &SpoolRead, now_ms: i64) {
        self.backlogs[read.backlog_index].next_read_ms = now_ms + READ_RETRY_INTERVAL_MS;
    }
}

/// The interface for the engine.
impl InputSpool {
    pub(super) fn disabled() -> Self {
        InputSpool {
            buffer: None,
            backlogs: Vec::new(),
            committed_end: Position::default(),
            startup_end_record: 0,
            next_backlog_index: 0,
            is_dirty: false,
        }
    }

    /// Restores the backlogs, and puts their routes back into the spooling state.
    pub(super) fn restore(
        buffer: Arc<Buffer>,
        router: &mut Router,
        recovered: &mut RecoveredState,
    ) -> anyhow::Result<Self> {
        let saved = recovered.remove(STATE_NAME).and_then(|mut saves| saves.pop());
        let mut saved = saved.map_or(Ok(SavedSpool::default()), |saved| postcard::from_bytes(&saved))?;
        let end = buffer.end_position();
        if end.record > saved.end_record.max(buffer.cursor().record) {
            // The journal has lost commits, so any route may have entries. Repeating some is better than losing them.
            for route in &router.routes {
                if saved.backlogs.iter().all(|progress| progress.route_id != route.id) {
                    saved.backlogs.push(BacklogProgress {
                        route_id: route.id.clone(),
                        cursor: buffer.cursor(),
                        ..Default::default()
                    });
                }
            }
            saved.backlogs.iter_mut().for_each(|progress| progress.end_record = end.record);
        }
        let backlogs = saved.backlogs.into_iter().map(|progress| RouteBacklog::new(progress, None)).collect();
        let mut spool = InputSpool {
            buffer: Some(buffer),
            backlogs,
            committed_end: end,
            startup_end_record: end.record,
            ..Self::disabled()
        };
        spool.attach_routes(router);
        Ok(spool)
    }

    /// Finds each backlog's route in `router`, at startup and after a reload.
    pub(super) fn attach_routes(&mut self, router: &mut Router) {
        for backlog in &mut self.backlogs {
            backlog.route_index = router.routes.iter().position(|route| route.id == backlog.progress.route_id);
            if let Some(route_index) = backlog.route_index {
                router.start_spooling(route_index, Some(backlog.progress.epoch_ms));
            }
        }
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.buffer.is_some()
    }

    /// Returns whether the spool's disk has no space for further entries.
    pub(super) fn is_full(&self) -> bool {
        self.buffer.as_ref().is_some_and(|buffer| buffer.available_bytes() == 0)
    }

    pub(super) fn is_dirty(&self) -> bool {
        self.is_dirty
    }

    /// Returns the number of entries that wait for the route at `route_index`.
    pub(super) fn count_entries(&self, route_index: usize) -> u64 {
        let backlog = self.backlogs.iter().find(|backlog| backlog.route_index == Some(route_index));
        backlog.map_or(0, |backlog| backlog.progress.entry_count)
    }

    /// Makes the route at `route_index` take its further input from the spool.
    pub(super) fn add_route(&mut self, route_index: usize, router: &mut Router) {
        router.start_spooling(route_index, None);
        let progress = BacklogProgress { route_id: router.routes[route_index].id.clone(), ..Default::default() };
        self.backlogs.push(RouteBacklog::new(progress, Some(route_index)));
    }

    /// Queues `entry` for a route that was passed to [`Self::add_route`], and returns its size.
    pub(super) fn push_entry(&mut self, route_index: usize, entry: &SpoolEntry) -> usize {
        let backlog = self.backlogs.iter_mut().find(|backlog| backlog.route_index == Some(route_index));
        let backlog = backlog.expect("every spooling route has a backlog");
        let bytes = backlog.memory_entries.push_back_mut(Vec::new());
        append_postcard(entry, bytes);
        backlog.progress.entry_count += 1;
        bytes.len()
    }

    /// Returns the route index of each backlog whose next entry is available, with the backlog's own index.
    pub(super) fn iter_ready(&self) -> impl Iterator<Item = (usize, Option<usize>)> {
        let count = self.backlogs.len();
        let indexes = (0..count).map(move |step| (self.next_backlog_index + step) % count);
        indexes
            .filter(|index| self.backlogs[*index].has_ready_entry())
            .map(|index| (index, self.backlogs[index].route_index))
    }

    /// Removes the next entry of a backlog that [`Self::iter_ready`] returned.
    pub(super) fn pop_entry(&mut self, backlog_index: usize) -> Option<DequeuedEntry> {
        self.next_backlog_index = backlog_index + 1;
        let backlog = &mut self.backlogs[backlog_index];
        backlog.progress.entry_count = backlog.progress.entry_count.saturating_sub(1);
        let mut is_from_earlier_process = false;
        let bytes = match backlog.loaded_entries.pop_front() {
            Some((bytes, next_cursor)) => {
                backlog.progress.cursor = next_cursor;
                is_from_earlier_process = next_cursor.record <= self.startup_end_record;
                self.is_dirty = true;
                bytes
            }
            None => backlog.memory_entries.pop_front()?,
        };
        Some(DequeuedEntry { route_index: backlog.route_index, bytes, is_from_earlier_process })
    }

    /// Removes the empty backlogs, and returns their routes to live input.
    pub(super) fn release_drained_routes(&mut self, router: &mut Router) {
        for backlog in
            self.backlogs.extract_if(.., |backlog| !backlog.has_stored_entries() && backlog.memory_entries.is_empty())
        {
            // A backlog that never reached the disk needs no commit. If it is restored, it is found empty again.
            self.is_dirty |= backlog.progress.end_record > 0;
            if let Some(route_index) = backlog.route_index {
                router.stop_spooling(route_index);
            }
        }
    }

    /// Returns the time until [`Self::list_reads`] has a read, if any backlog needs one.
    pub(super) fn compute_read_wait_ms(&self, now_ms: i64) -> Option<i64> {
        let waiting = self.backlogs.iter().filter(|backlog| backlog.needs_read(self.committed_end));
        waiting.map(|backlog| (backlog.next_read_ms - now_ms).max(0)).min()
    }

    /// Moves the entries in memory into `commit`, and adds every route's progress to it.
    pub(super) fn write_checkpoint(&mut self, router: &Router, commit: &mut Commit) {
        if self.buffer.is_none() || (self.backlogs.is_empty() && !self.is_dirty && !commit.is_snapshot) {
            return;
        }
        let mut end_record = self.committed_end.record;
        for backlog in &mut self.backlogs {
            if !backlog.has_stored_entries() {
                backlog.progress.cursor = self.committed_end;
            }
            for bytes in backlog.memory_entries.drain(..) {
                commit.spool_entries.push(bytes.len(), |output| output.extend_from_slice(&bytes));
                end_record += 1;
                backlog.progress.end_record = end_record;
            }
            if let Some(epoch_ms) = backlog.route_index.and_then(|index| router.routes[index].spool_epoch_ms()) {
                backlog.progress.epoch_ms = epoch_ms;
            }
        }
        let backlogs: Vec<_> = self.backlogs.iter().map(|backlog| backlog.progress.clone()).collect();
        commit.spool_cursor = Some(backlogs.iter().map(|progress| progress.cursor).min().unwrap_or(self.committed_end));
        self.is_dirty = false;
        append_postcard(&SavedSpool { end_record, backlogs }, commit.states.add(STATE_NAME));
        commit.sync_state = true;
    }

    pub(super) fn handle_commit(&mut self) {
        if let Some(buffer) = &self.buffer {
            self.committed_end = buffer.end_position();
        }
    }
}
