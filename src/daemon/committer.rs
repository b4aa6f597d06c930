//! [`Committer`], which writes commits to the store on a separate thread, one at a time.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::engine::CommitTimes;
use crate::observability::Events;
use crate::storage::{Commit, Store};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// Runs on the data thread when a commit has completed.
pub type CommitCallback = Box<dyn FnOnce()>;

pub struct Committer {
    commit_sender: mpsc::Sender<Commit>,
    thread: JoinHandle<()>,
    /// The start time of the commit in progress.
    started_at: Option<Instant>,
    commit_times: CommitTimes,
    current_callbacks: Vec<CommitCallback>,
    next_callbacks: Vec<CommitCallback>,
}

impl Committer {
    /// The thread calls `report_commit` after each commit, with whether the next one must be a snapshot.
    pub fn spawn(
        store: Arc<Mutex<Store>>,
        events: Events,
        report_commit: impl Fn(bool) + Send + 'static,
    ) -> std::io::Result<Self> {
        let (commit_sender, commit_receiver) = mpsc::channel();
        let run_thread = move || write_commits(&store, &commit_receiver, &events, report_commit);
        Ok(Committer {
            commit_sender,
            thread: thread::Builder::new().name("commit".into()).spawn(run_thread)?,
            started_at: None,
            commit_times: CommitTimes::default(),
            current_callbacks: Vec::new(),
            next_callbacks: Vec::new(),
        })
    }

    pub fn is_busy(&self) -> bool {
        self.started_at.is_some()
    }

    pub fn commit_times(&self) -> CommitTimes {
        self.commit_times
    }

    /// Runs `callback` once the next commit to begin has completed.
    pub fn run_after_next_commit(&mut self, callback: CommitCallback) {
        self.next_callbacks.push(callback);
    }

    pub fn begin_commit(&mut self, commit: Commit) {
        self.commit_sender.send(commit).ok();
        self.started_at = Some(Instant::now());
        self.current_callbacks.append(&mut self.next_callbacks);
    }

    /// Records that the thread has reported the commit in progress.
    pub fn finish_commit(&mut self) {
        self.commit_times.count += 1;
        self.commit_times.total += self.started_at.take().map_or_default(|started_at| started_at.elapsed());
        self.current_callbacks.drain(..).for_each(|callback| callback());
    }

    /// Returns the thread, which ends after it has finished the commit in progress and synced the store.
    pub fn close(self) -> JoinHandle<()> {
        self.thread
    }
}

/// Writes commits until the channel is closed. Also runs the delayed syncs of buffers with `fsync: interval`.
fn write_commits(store: &Mutex<Store>, commits: &Receiver<Commit>, events: &Events, report_commit: impl Fn(bool)) {
    let mut sync_deadline: Option<Instant> = None;
    loop {
        let timeout =
            sync_deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let received = commits.recv_timeout(timeout);
        let is_closed = matches!(received, Err(RecvTimeoutError::Disconnected));
        if let Ok(commit) = received {
            write_with_retries(store, commit, events);
            let needs_snapshot = store.lock().needs_snapshot();
            report_commit(needs_snapshot);
        }
        if sync_deadline.take_if(|deadline| is_closed || Instant::now() >= *deadline).is_some()
            && let Err(error) = store.lock().sync()
        {
            let message = format_args!("{error}; records acknowledged since the last sync may be lost");
            events.emit("commit-failed", &[], message);
        }
        if is_closed {
            return;
        }
        sync_deadline = sync_deadline.or_else(|| Instant::now().checked_add(store.lock().sync_interval()?));
    }
}

/// Retries until the commit succeeds. It drops `commit`, so that the engine can send the held publishes that it
/// shares without copying them.
fn write_with_retries(store: &Mutex<Store>, commit: Commit, events: &Events) {
    loop {
        let Err(error) = store.lock().commit(&commit) else { return };
        events.emit("commit-failed", &[], format_args!("{error}; no message is acknowledged until a commit succeeds"));
        thread::sleep(RETRY_INTERVAL);
    }
}
