//! [`SinkWorkers`], which starts and stops the thread of each stream's `SinkWorker`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::message::time::read_monotonic_ms;
use crate::route::ClockReading;
use crate::sink::{SinkHandle, SinkWorker};
use crate::storage::Buffer;
use crate::storage::buffer::BufferType;

/// How long a shutdown lets a remote sink deliver from a disk buffer. Intake has ended by then, and the broker queues
/// only a limited number of messages, whereas the buffer retains its records for the next start.
const DURABLE_DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
/// The time after that timeout in which the sink may save its cursor, before the process exits without it.
const DURABLE_EXIT_GRACE_MS: i64 = 200;

pub struct SinkWorkers {
    unstarted: Vec<SinkWorker>,
    threads: Vec<SinkThread>,
}

struct SinkThread {
    handle: Arc<SinkHandle>,
    thread: JoinHandle<()>,
    /// A reload has removed the stream, so no other worker will read its buffer.
    is_removed: Arc<AtomicBool>,
    /// The sink is remote and its buffer is on disk, so a shutdown that interrupts it loses nothing.
    is_interruptible: bool,
}

impl SinkWorkers {
    pub fn new(unstarted: Vec<SinkWorker>) -> Self {
        SinkWorkers { unstarted, threads: Vec::new() }
    }

    /// Adds a worker for the next [`Self::start_all`], and returns its handle.
    pub fn add_worker(&mut self, worker: SinkWorker) -> Arc<SinkHandle> {
        self.unstarted.push_mut(worker).handle()
    }

    pub fn has_unstarted(&self) -> bool {
        !self.unstarted.is_empty()
    }

    /// Starts a thread for each unstarted worker. The threads call `report_space_freed` after deliveries.
    pub fn start_all(&mut self, report_space_freed: impl Fn() + Clone + Send + 'static) -> io::Result<()> {
        for worker in self.unstarted.drain(..) {
            let handle = worker.handle();
            let is_interruptible =
                !handle.buffer.has_file_sink() && handle.buffer.config().buffer_type == BufferType::Disk;
            let is_removed = Arc::<AtomicBool>::default();
            let run_worker = {
                let buffer = handle.buffer.clone();
                let is_removed = is_removed.clone();
                let report_space_freed = report_space_freed.clone();
                move || {
                    worker.run_until_stopped(ClockReading::read, report_space_freed);
                    if is_removed.load(Relaxed) && buffer.backlog_count() > 0 {
                        report_abandoned_records(&buffer);
                    }
                }
            };
            let thread = thread::Builder::new().name(format!("sink {}", handle.buffer.name())).spawn(run_worker)?;
            self.threads.push(SinkThread { handle, thread, is_removed, is_interruptible });
        }
        Ok(())
    }

    /// Releases the workers that have ended, and returns whether one that was told to stop is still running.
    pub fn is_any_stopping(&mut self) -> bool {
        self.threads.retain(|sink| !sink.thread.is_finished());
        self.threads.iter().any(|sink| sink.handle.stop_deadline_ms().is_some())
    }

    /// Returns whether a shutdown must still wait for a worker. It does not wait for an interruptible worker that is
    /// blocked past its deadline, as in a DNS lookup.
    pub fn is_any_delaying_exit(&self) -> bool {
        let is_overdue = |sink: &SinkThread| {
            sink.handle.stop_deadline_ms().is_some_and(|ms| read_monotonic_ms() >= ms + DURABLE_EXIT_GRACE_MS)
        };
        self.threads.iter().any(|sink| !(sink.thread.is_finished() || sink.is_interruptible && is_overdue(sink)))
    }

    /// Tells each worker to stop by `deadline` or, if it is interruptible, within [`DURABLE_DRAIN_TIMEOUT`].
    pub fn stop_all(&self, deadline: Instant) {
        let durable_deadline = deadline.min(Instant::now() + DURABLE_DRAIN_TIMEOUT);
        for sink in &self.threads {
            request_stop(&sink.handle, if sink.is_interruptible { durable_deadline } else { deadline });
        }
    }

    /// Stops the worker of a stream that a reload has removed. It delivers what it can until `deadline`.
    pub fn stop_removed_sink(&self, handle: &Arc<SinkHandle>, deadline: Instant) {
        for sink in self.threads.iter().filter(|sink| Arc::ptr_eq(&sink.handle, handle)) {
            sink.is_removed.store(true, Relaxed);
        }
        request_stop(handle, deadline);
    }
}

/// Tells a worker to stop by `deadline`, unless it already has an earlier deadline.
pub fn request_stop(handle: &SinkHandle, deadline: Instant) {
    let deadline_ms = read_monotonic_ms() + deadline.saturating_duration_since(Instant::now()).as_millis() as i64;
    if handle.stop_deadline_ms().is_none_or(|current_ms| deadline_ms < current_ms) {
        handle.request_stop(deadline_ms);
    }
}

fn report_abandoned_records(buffer: &Buffer) {
    let consequence = match buffer.config().buffer_type {
        BufferType::Disk => "they stay on disk until a config includes that buffer again",
        BufferType::Memory => "they were in memory, and are lost",
    };
    let record_count = buffer.backlog_count();
    let message =
        format_args!("its buffer was removed from the config with {record_count} records undelivered; {consequence}");
    buffer.events.emit("buffer-abandoned", &[("stream", buffer.name())], message);
}
