//! The [`Daemon`], which drives the `engine` module: it runs the event loop on the data thread, and owns the
//! commit thread and the sink threads. Other threads reach it through a [`DaemonHandle`].

mod command_error;
mod committer;
mod handle;
mod reload;
mod resubmit;
mod running_topology;
mod sink_workers;
mod spool_reader;
mod startup;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tokio::runtime::Runtime;
use tokio::sync::{mpsc, watch};

pub use self::command_error::CommandError;
use self::committer::Committer;
use self::handle::DaemonEvent;
pub use self::handle::DaemonHandle;
use self::reload::Reload;
pub use self::running_topology::ActiveConfig;
use self::running_topology::RunningTopology;
pub use self::startup::RecoveredRuntime;
use crate::engine::{CommandScope, Engine, Stats};
use crate::observability::Events;
use crate::route::ClockReading;
use crate::topology::ExecutionPlan;

/// No notification reports that a sink thread has ended, so a reload or a shutdown checks at this interval.
const THREAD_POLL_INTERVAL_MS: i64 = 10;
const MAX_IDLE_WAIT_MS: i64 = 3_600_000;
/// The final commit gets this much time beyond `shutdownSecs`, even if that is 0.
const FINAL_COMMIT_GRACE_PERIOD: Duration = Duration::from_secs(1);
/// Threads get this much time beyond `shutdownSecs` to close their files and connections.
const THREAD_EXIT_GRACE_PERIOD: Duration = Duration::from_secs(2);

/// The running processor. Script instances are not `Send`, so it stays on the thread that created it.
pub struct Daemon {
    topology: RunningTopology,
    committer: Committer,
    reload: Option<Reload>,
    /// Set once a shutdown has begun.
    stop_deadline: Option<Instant>,
    handle: DaemonHandle,
    event_receiver: mpsc::UnboundedReceiver<DaemonEvent>,
    readiness: watch::Sender<bool>,
}

impl Daemon {
    /// Recovers the state on disk. The northbound connection runs on `background_runtime`.
    ///
    /// # Errors
    /// Fails if the state directory or a buffer cannot be opened or decoded.
    pub fn new(
        plan: ExecutionPlan,
        events: &Events,
        background_runtime: &tokio::runtime::Handle,
    ) -> anyhow::Result<Self> {
        let topology = RunningTopology::recover(plan, events, background_runtime)?;
        let (event_sender, event_receiver) = mpsc::unbounded_channel();
        let readiness = watch::Sender::new(false);
        let dead_letters = topology.store().lock().dead_letters();
        let handle = DaemonHandle::new(event_sender, readiness.subscribe(), dead_letters, topology.watch_config());
        let report_commit = {
            let handle = handle.clone();
            move |needs_snapshot| handle.send_event(DaemonEvent::Committed { needs_snapshot })
        };
        let committer = Committer::spawn(topology.store().clone(), events.clone(), report_commit)?;
        Ok(Daemon { topology, committer, reload: None, stop_deadline: None, handle, event_receiver, readiness })
    }

    pub fn handle(&self) -> DaemonHandle {
        self.handle.clone()
    }

    /// Runs until [`DaemonHandle::stop`] is called, then delivers what it can within `shutdownSecs`.
    /// Returns the final counters.
    pub fn run(mut self) -> anyhow::Result<Stats> {
        let read_delay_ms = Arc::new(AtomicU64::new(0));
        let runtime = build_data_runtime(read_delay_ms.clone())?;
        let stop_deadline = runtime.block_on(self.run_event_loop(&read_delay_ms))?;

        let Daemon { mut topology, committer, event_receiver, .. } = self;
        // Pending and later commands fail from here on.
        drop(event_receiver);
        let commit_thread = committer.close();
        topology.sink_workers.stop_all(stop_deadline);
        let stop_threads = async {
            topology.close_sources().await;
            while topology.sink_workers.is_any_delaying_exit() || !commit_thread.is_finished() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        let exit_deadline = stop_deadline + THREAD_EXIT_GRACE_PERIOD;
        runtime.block_on(async { tokio::time::timeout_at(exit_deadline.into(), stop_threads).await.ok() });

        let stats = topology.engine.commands().get_stats(&CommandScope::AllRoutes).map_err(anyhow::Error::msg)?;
        for stream in stats.streams.iter().filter(|stream| stream.backlog > 0) {
            tracing::info!("stream {:?}: {} records remain buffered until the next start", stream.name, stream.backlog);
        }
        Ok(stats)
    }

    /// Returns the shutdown's deadline, once the engine has stopped or that deadline has passed.
    async fn run_event_loop(&mut self, read_delay_ms: &AtomicU64) -> anyhow::Result<Instant> {
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let mut timer_deadline_ms = None;
        loop {
            let is_reconfiguring = self.reload.is_some() || self.topology.sink_workers.has_unstarted();
            if is_reconfiguring {
                self.advance_reconfiguration()?;
            }
            let started = Instant::now();
            let now = ClockReading::read();
            let engine_deadline_ms = self.poll_engine(now, started);
            if let Some(deadline) = self.stop_deadline
                && self.advance_shutdown(deadline)
            {
                return Ok(deadline);
            }

            let awaits_threads = is_reconfiguring || self.stop_deadline.is_some();
            let max_wait_ms = if awaits_threads { THREAD_POLL_INTERVAL_MS } else { MAX_IDLE_WAIT_MS };
            let wait_ms = engine_deadline_ms.map_or(max_wait_ms, |ms| (ms - now.monotonic_ms).clamp(0, max_wait_ms));
            let wait = Duration::from_millis(wait_ms as u64);
            // A timer that fires too early costs one idle iteration, which is cheaper than resetting it every time.
            if wait_ms > 0 && timer_deadline_ms.is_none_or(|deadline_ms| now.monotonic_ms + wait_ms < deadline_ms) {
                timer.as_mut().reset((started + wait).into());
                timer_deadline_ms = Some(now.monotonic_ms + wait_ms);
            }

            let engine = &mut self.topology.engine;
            read_delay_ms.store(engine.compute_read_delay().min(wait).as_millis() as u64, Relaxed);
            let may_connect = engine.may_connect();
            tokio::select! {
                biased;
                Some(event) = self.event_receiver.recv() => self.handle_event(event),
                () = poll_fn(|context| engine.sources_mut().poll_transfer(context, now.monotonic_ms)), if may_connect => {}
                () = &mut timer, if timer_deadline_ms.is_some() => timer_deadline_ms = None,
                () = tokio::task::yield_now(), if wait_ms == 0 => {}
            }
        }
    }

    /// Runs the engine for one time slice, and returns the monotonic time by which to run it again.
    fn poll_engine(&mut self, now: ClockReading, started: Instant) -> Option<i64> {
        let engine = &mut self.topology.engine;
        perform_engine_io(engine, now.monotonic_ms);
        let deadline_ms = engine.poll(now, || started.elapsed());
        if let Some(commit) = engine.take_commit() {
            self.committer.begin_commit(commit);
        }
        let is_ready = self.stop_deadline.is_none() && engine.sources().is_ready(now.monotonic_ms);
        self.readiness.send_if_modified(|was_ready| std::mem::replace(was_ready, is_ready) != is_ready);
        deadline_ms
    }

    fn handle_event(&mut self, event: DaemonEvent) {
        let engine = &mut self.topology.engine;
        match event {
            DaemonEvent::Committed { needs_snapshot } => {
                engine.handle_commit(needs_snapshot, ClockReading::read());
                self.committer.finish_commit();
            }
            DaemonEvent::Command(execute) => {
                if let Some(send_reply) = execute(&mut engine.commands()) {
                    self.committer.run_after_next_commit(send_reply);
                }
            }
            DaemonEvent::GetMetrics(reply) => _ = reply.send(engine.get_metrics(self.committer.commit_times())),
            DaemonEvent::Reload(plan, reply) if self.stop_deadline.is_none() => {
                self.reload = Some(Reload::new(plan, reply))
            }
            DaemonEvent::LocalBrokerAvailable => engine.sources_mut().skip_local_retry_delay(),
            DaemonEvent::Stop => {
                engine.stop();
                self.reload = None;
                self.stop_deadline.get_or_insert(Instant::now() + self.topology.shutdown_timeout());
            }
            DaemonEvent::Reload(..) | DaemonEvent::BufferSpaceFreed => {}
        }
    }

    /// Continues the reload in progress, and starts the new sink workers when that is safe.
    fn advance_reconfiguration(&mut self) -> anyhow::Result<()> {
        if let Some(reload) = self.reload.take() {
            self.reload = reload.advance(&mut self.topology, self.committer.is_busy())?;
        }
        // A new sink needs the journal to record its buffer, and may share files with a sink that is still stopping.
        let sink_workers = &mut self.topology.sink_workers;
        if self.topology.engine.are_buffers_journaled() && !sink_workers.is_any_stopping() {
            let handle = self.handle.clone();
            sink_workers.start_all(move || handle.send_event(DaemonEvent::BufferSpaceFreed))?;
        }
        Ok(())
    }

    /// Tells the sinks to stop once the buffers have their last records. Returns whether the event loop may end.
    fn advance_shutdown(&self, deadline: Instant) -> bool {
        let RunningTopology { engine, sink_workers, .. } = &self.topology;
        if !engine.has_flushed() {
            return Instant::now() >= deadline + FINAL_COMMIT_GRACE_PERIOD;
        }
        sink_workers.stop_all(deadline);
        (engine.has_stopped() && !sink_workers.has_unstarted()) || Instant::now() >= deadline
    }
}

/// Performs the file I/O that the next [`Engine::poll`] depends on.
pub fn perform_engine_io(engine: &mut Engine, now_ms: i64) {
    // No notification reports that disk space was freed, so each full buffer measures its disk again.
    let spool_buffer = engine.spool_mut().active_buffer();
    let buffers = engine.streams().iter().map(|stream| &stream.buffer).chain(&spool_buffer);
    buffers.filter(|buffer| buffer.available_bytes() == 0).for_each(|buffer| buffer.enforce_size_limit());
    spool_reader::load_spool_chunks(engine.spool_mut(), now_ms);
}

/// Builds the data thread's runtime, which sleeps for `read_delay_ms` whenever it becomes idle.
///
/// All output is written by then. A timer could not delay the reads, because the sockets would still wake the thread.
fn build_data_runtime(read_delay_ms: Arc<AtomicU64>) -> std::io::Result<Runtime> {
    let delay_reads = move || thread::sleep(Duration::from_millis(read_delay_ms.swap(0, Relaxed)));
    tokio::runtime::Builder::new_current_thread().enable_all().on_thread_park(delay_reads).build()
}
