//! [`CommitCoordinator`], which numbers the commits and decides when the next one starts.
//!
//! Syncs are slow and wear out flash storage, so work is collected into group commits. A source can
//! request an earlier commit when waiting would limit its broker (see `in_flight_limit`).

use std::time::Duration;

use crate::source::CommitPriority;

/// How long an acknowledgement waits for more work to share its commit.
pub const GROUP_COMMIT_DELAY_MS: i64 = 200;
/// The minimum interval between commits that results wait for.
const RESULT_COMMIT_INTERVAL_MS: i64 = 50;
const LOW_PRIORITY_DELAY_MS: i64 = 1000;
/// The maximum age of the saved stage clock while nothing else is committed.
const CLOCK_SAVE_INTERVAL_MS: i64 = 60_000;

/// The number of completed commits and their total duration.
#[derive(Clone, Copy, Default)]
pub struct CommitTimes {
    pub count: u64,
    pub total: Duration,
}

/// Describes the start of a commit. Times are monotonic.
#[derive(Clone, Copy, Default)]
pub struct CommitTiming {
    pub started_ms: i64,
    /// When the previous commit completed.
    pub previous_completed_ms: i64,
    /// Acknowledgements waited for all of [`GROUP_COMMIT_DELAY_MS`].
    pub has_waited_full_delay: bool,
}

pub struct CommitCoordinator {
    /// At most one commit is in progress, so this exceeds `completed_count` by at most 1.
    started_count: u64,
    completed_count: u64,
    /// The number of the first commit that records the current set of buffers.
    buffer_commit_number: u64,
    priority: CommitPriority,
    needs_snapshot: bool,
    /// When the next commit was first requested.
    requested_at_ms: Option<i64>,
    /// When acknowledgements began to wait for the next commit.
    blocking_since_ms: Option<i64>,
    due_ms: Option<i64>,
    completed_at_ms: i64,
    timing: CommitTiming,
    /// The stage clock in the last commit, if any route is stateful.
    saved_clock_ms: Option<i64>,
}

impl CommitCoordinator {
    /// The first commit is an immediate snapshot, which creates the journal.
    pub fn new() -> Self {
        CommitCoordinator {
            started_count: 0,
            completed_count: 0,
            buffer_commit_number: 1,
            priority: CommitPriority::Urgent,
            needs_snapshot: true,
            requested_at_ms: None,
            blocking_since_ms: None,
            due_ms: None,
            completed_at_ms: 0,
            timing: CommitTiming::default(),
            saved_clock_ms: None,
        }
    }

    pub fn completed_count(&self) -> u64 {
        self.completed_count
    }

    pub fn next_commit_number(&self) -> u64 {
        self.started_count + 1
    }

    pub fn priority(&self) -> CommitPriority {
        self.priority
    }

    /// Describes the start of the most recent commit.
    pub fn timing(&self) -> CommitTiming {
        self.timing
    }

    pub fn is_in_progress(&self) -> bool {
        self.started_count > self.completed_count
    }

    /// Returns whether new deliveries must wait for the next commit before they are acknowledged.
    pub fn is_blocking_acknowledgements(&self) -> bool {
        self.priority >= CommitPriority::Acknowledgements
    }

    /// Returns whether no commit is in progress and nothing waits for the next one.
    pub fn is_idle(&self) -> bool {
        !self.is_in_progress() && !self.is_blocking_acknowledgements()
    }

    pub fn are_buffers_journaled(&self) -> bool {
        self.completed_count >= self.buffer_commit_number
    }

    /// Raises the priority of the next commit to at least `priority`.
    pub fn request(&mut self, priority: CommitPriority) {
        self.priority = self.priority.max(priority);
    }

    /// Makes the next commit save all state instead of only the changes.
    pub fn request_snapshot(&mut self) {
        self.needs_snapshot = true;
    }

    /// Requests the immediate snapshot that records a new set of buffers.
    pub fn handle_buffer_change(&mut self) {
        self.request(CommitPriority::Urgent);
        self.request_snapshot();
        self.buffer_commit_number = self.next_commit_number();
    }

    /// Computes and returns the start time of the next commit, which is no later than `source_deadline_ms`.
    /// Returns `None` if no commit is requested or one is in progress.
    pub fn schedule(&mut self, source_deadline_ms: Option<i64>, now_ms: i64) -> Option<i64> {
        let mut get_group_deadline = || *self.blocking_since_ms.get_or_insert(now_ms) + GROUP_COMMIT_DELAY_MS;
        let deadline_ms = match self.priority {
            CommitPriority::None => return None,
            CommitPriority::Low => *self.requested_at_ms.get_or_insert(now_ms) + LOW_PRIORITY_DELAY_MS,
            CommitPriority::Acknowledgements => get_group_deadline(),
            CommitPriority::Results => get_group_deadline().min(self.completed_at_ms + RESULT_COMMIT_INTERVAL_MS),
            CommitPriority::Urgent => get_group_deadline().min(now_ms),
        };
        self.due_ms = (!self.is_in_progress()).then(|| deadline_ms.min(source_deadline_ms.unwrap_or(i64::MAX)));
        self.due_ms
    }

    /// Starts the scheduled commit if it is due, and returns whether it is a snapshot.
    pub fn begin_if_due(&mut self, now_ms: i64) -> Option<bool> {
        self.due_ms.take_if(|due_ms| now_ms >= *due_ms)?;
        let has_waited_full_delay =
            self.blocking_since_ms.take().is_some_and(|since_ms| now_ms - since_ms >= GROUP_COMMIT_DELAY_MS);
        self.timing =
            CommitTiming { started_ms: now_ms, previous_completed_ms: self.completed_at_ms, has_waited_full_delay };
        self.started_count += 1;
        self.priority = CommitPriority::None;
        self.requested_at_ms = None;
        Some(std::mem::take(&mut self.needs_snapshot))
    }

    pub fn complete(&mut self, needs_snapshot: bool, now_ms: i64) {
        self.completed_count = self.started_count;
        self.completed_at_ms = now_ms;
        self.needs_snapshot |= needs_snapshot;
    }

    /// `clock_ms` is `None` if no route is stateful, in which case the clock needs no periodic commits.
    pub fn record_saved_clock(&mut self, clock_ms: Option<i64>) {
        self.saved_clock_ms = clock_ms;
    }

    pub fn is_saved_clock_outdated(&self, clock_ms: i64) -> bool {
        self.saved_clock_ms.is_some_and(|saved_ms| clock_ms - saved_ms >= CLOCK_SAVE_INTERVAL_MS)
    }

    /// Returns how often [`Self::is_saved_clock_outdated`] must be checked, if at all.
    pub fn clock_save_interval_ms(&self) -> Option<i64> {
        self.saved_clock_ms.map(|_| CLOCK_SAVE_INTERVAL_MS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_of_a_commit_depends_on_its_priority() {
        let mut commits = CommitCoordinator::new();
        assert_eq!(commits.schedule(None, 0), Some(0));
        assert_eq!(commits.begin_if_due(0), Some(true));
        commits.request(CommitPriority::Low);
        assert_eq!(commits.schedule(None, 5), None);
        commits.complete(false, 10);
        assert_eq!(commits.schedule(None, 10), Some(1005));
        commits.request(CommitPriority::Acknowledgements);
        assert_eq!(commits.schedule(None, 20), Some(220));
        assert_eq!(commits.schedule(Some(100), 30), Some(100));
        commits.request(CommitPriority::Results);
        assert_eq!(commits.schedule(None, 40), Some(60));
        assert_eq!(commits.begin_if_due(59), None);
        assert_eq!(commits.begin_if_due(60), Some(false));
    }
}
