//! The [`Engine`], which decides when to process input, commit and acknowledge. It performs no I/O and
//! reads no clock, so the simulation tests run it unchanged. The `daemon` module drives it.
//!
//! Messages flow from the `SourceSet` through the router into the `OutputBatch`. `Backpressure` stops a
//! source whose destinations are full, and the `InputSpool` queues the input of a route that is too slow. The `CommitCoordinator` schedules the commit that makes the batch
//! durable, after which each source's `AckQueue` releases its acknowledgements.

mod ack_queue;
mod backpressure;
mod commands;
mod commit_coordinator;
mod in_flight_limit;
mod ingestion;
mod metrics_snapshot;
mod output_batch;
mod publish_journal;
mod read_coalescing;
mod resubmit;
mod route_profiler;
mod route_recovery;
mod source_driver;
mod source_report;
mod source_set;
mod spool;
mod stall_detector;
mod tap;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use self::ack_queue::AckBarrier;
pub use self::commands::{CommandExecutor, CommandScope, FlushResult, PauseResult, Stats};
use self::commit_coordinator::CommitCoordinator;
pub use self::commit_coordinator::CommitTimes;
use self::ingestion::{IngestContext, TimeSlice, find_runnable_backlog, is_blocked_by_spool};
pub use self::metrics_snapshot::{MetricsSnapshot, RouteMetrics};
use self::output_batch::OutputBatch;
use self::publish_journal::PublishJournal;
use self::resubmit::ResubmitOffsets;
pub use self::resubmit::{ResubmitChunk, ResubmitCounts, ResubmitProgress};
use self::route_profiler::RouteProfiler;
use self::route_recovery::{ROUTES_STATE_NAME, flush_previous_routes};
pub use self::source_report::SourceReport;
pub use self::source_set::SourceSet;
pub use self::spool::{InputSpool, SpoolRead};
use self::stall_detector::StallDetector;
pub use self::tap::{TapReport, TapRequest};
use crate::client::{BrokerClient, CloseFuture, Publish};
use crate::message::{Delivery, ProcessorIdentity};
use crate::observability::Events;
use crate::route::{ClockReading, LOCAL_SOURCE_INDEX, LOCAL_SOURCE_NAME, OutputHandler, RouteSpec, Router};
use crate::sink::SinkHandle;
use crate::source::{CommitPriority, SourceSpec};
use crate::stage::FlushScope;
use crate::state::PersistentState;
use crate::storage::disk::Disk;
use crate::storage::{Buffer, Commit, RecoveredState};
use crate::topology::RouteDefinitions;

/// How often free space is checked while a buffer is full. No notification reports that a disk has been freed.
const BACKPRESSURE_POLL_INTERVAL_MS: i64 = 250;
/// The maximum read delay while publishes await confirmation, which bounds the latency that it adds to them.
const MAX_READ_DELAY_WHILE_PUBLISHING_MS: i64 = 1;

/// A shutdown lets spooling routes continue for this long. The rest of their input waits for the next start.
const SPOOL_DRAIN_TIMEOUT_MS: i64 = 500;

/// The parts of a config that the engine runs.
pub struct EngineComponents {
    pub routes: Vec<RouteSpec>,
    pub route_definitions: RouteDefinitions,
    pub identity: ProcessorIdentity,
    /// The sources by name. The local broker is named `local`.
    pub sources: Vec<(String, SourceSpec)>,
    /// The streams, in the order of the store's buffers.
    pub streams: Vec<Arc<SinkHandle>>,
    pub northbound: Option<BrokerClient>,
}

/// Runs the sources' messages through the routes, and makes the results durable in group commits.
///
/// Its driver transfers the sources' bytes, calls [`Self::poll`] after every event, writes the commit that
/// [`Self::take_commit`] returns, and then calls [`Self::handle_commit`].
pub struct Engine {
    sources: SourceSet,
    router: Router,
    /// The config of the routes, which each snapshot stores with their state.
    routes_text: String,
    outputs: OutputBatch,
    commits: CommitCoordinator,
    publish_journal: PublishJournal,
    resubmit_offsets: ResubmitOffsets,
    profiler: RouteProfiler,
    stall_detector: StallDetector,
    lifecycle: Lifecycle,
    /// The time of the last [`Self::poll`].
    now: ClockReading,
    events: Events,
}

#[derive(Clone, Copy, PartialEq)]
enum Lifecycle {
    Running,
    /// A reload has suspended the routes.
    Reloading,
    /// A shutdown has begun, and the messages already received are being processed.
    Stopping {
        since_ms: i64,
    },
    /// The shutdown has flushed the open windows. No further input is processed.
    Flushed,
}

impl Engine {
    /// Without a `spool_buffer`, a slow route delays its source.
    ///
    /// # Errors
    /// Fails if a state in `recovered` cannot be decoded.
    pub fn new(
        components: EngineComponents,
        spool_buffer: Option<Arc<Buffer>>,
        mut recovered: RecoveredState,
        now: ClockReading,
        events: &Events,
    ) -> anyhow::Result<Self> {
        let mut outputs = OutputBatch::new(components.streams.clone(), components.northbound.clone(), events.clone());
        flush_previous_routes(&components, &mut recovered, &mut outputs, now)?;
        let mut router = Router::new(components.routes, components.identity);
        let sources = SourceSet::open(components.sources, &mut router, &mut recovered, now, events)?;
        let downtime_ms = now.wall_ms - router.clock_mut(LOCAL_SOURCE_INDEX).now().epoch_ms;
        for (name, state) in router.persistent_states() {
            let saves = recovered.remove(name).unwrap_or_default();
            state
                .restore_state(&saves, downtime_ms)
                .with_context(|| format!("cannot read the saved state of {name}"))?;
        }
        let unconfirmed_publishes = PublishJournal::restore_publishes(&mut recovered)?;
        let mut engine = Engine {
            sources,
            router,
            stall_detector: StallDetector::new(&components.streams),
            routes_text: components.route_definitions.text,
            outputs,
            commits: CommitCoordinator::new(),
            publish_journal: PublishJournal::default(),
            resubmit_offsets: ResubmitOffsets::restore(&mut recovered)?,
            profiler: RouteProfiler::default(),
            lifecycle: Lifecycle::Running,
            now,
            events: events.clone(),
        };
        if let Some(buffer) = spool_buffer {
            engine.outputs.spool = InputSpool::restore(buffer, &mut engine.router, &mut recovered)?;
        }
        for publish in unconfirmed_publishes {
            if engine.sources.has_local_broker() {
                engine.sources.local_outbox_mut().push(publish);
            } else {
                engine.reject_publish(&publish, "the config no longer has a local broker to publish it to");
            }
        }
        for name in recovered.keys() {
            tracing::info!("{name} is no longer in the config, so its saved state is discarded");
        }
        Ok(engine)
    }

    /// Calls [`Router::enable_crash_detection`].
    pub fn enable_crash_detection(&mut self, disk: Arc<dyn Disk>, state_directory: &Path) -> io::Result<()> {
        self.router.enable_crash_detection(disk, state_directory)
    }

    pub fn sources(&self) -> &SourceSet {
        &self.sources
    }

    pub fn sources_mut(&mut self) -> &mut SourceSet {
        &mut self.sources
    }

    pub fn spool_mut(&mut self) -> &mut InputSpool {
        &mut self.outputs.spool
    }

    pub fn streams(&self) -> &[Arc<SinkHandle>] {
        self.outputs.streams()
    }

    /// Returns the interface for control commands.
    pub fn commands(&mut self) -> CommandExecutor<'_> {
        CommandExecutor {
            router: &mut self.router,
            outputs: &mut self.outputs,
            commits: &mut self.commits,
            resubmit_offsets: &mut self.resubmit_offsets,
            accepts_input: self.lifecycle == Lifecycle::Running,
            now: self.now,
        }
    }

    pub fn get_metrics(&self, commit_times: CommitTimes) -> MetricsSnapshot {
        let unacknowledged_count =
            self.sources.iter_statuses(self.now.monotonic_ms).map(|status| status.unacknowledged_count);
        MetricsSnapshot::new(
            self.sources.build_reports(&self.router),
            &self.router,
            &self.outputs,
            unacknowledged_count.sum(),
            commit_times,
        )
    }

    /// Returns whether the sources may connect. They must not subscribe before the journal exists.
    pub fn may_connect(&self) -> bool {
        self.commits.completed_count() > 0
    }

    /// Returns whether a commit has recorded the current set of buffers. A sink must not start before that.
    pub fn are_buffers_journaled(&self) -> bool {
        self.commits.are_buffers_journaled()
    }

    /// Returns the number of the commit that will contain the current output. Commits are numbered from 1.
    pub fn next_commit_number(&self) -> u64 {
        self.commits.next_commit_number()
    }

    /// Processes input until there is none or its time slice has ended. `read_elapsed` returns the time since `now`.
    /// Returns the monotonic time by which to call it again.
    pub fn poll(&mut self, now: ClockReading, mut read_elapsed: impl FnMut() -> Duration) -> Option<i64> {
        self.now = now;
        let now_ms = now.monotonic_ms;
        self.stall_detector.update(&self.router.routes, now_ms);
        self.outputs.backpressure.refresh(self.sources.local_outbox().size_bytes());
        self.outputs.taps.expire_taps(&mut self.router.routes, now_ms);
        self.sources.update_clocks(&mut self.router, now_ms);

        let has_more_input = self.lifecycle != Lifecycle::Reloading && self.ingest_input(&mut read_elapsed);
        if let Lifecycle::Stopping { since_ms } = self.lifecycle
            && !has_more_input
            && (self.outputs.spool.is_empty() || now_ms - since_ms >= SPOOL_DRAIN_TIMEOUT_MS)
            && !self.sources.iter_statuses(now_ms).any(|status| status.expects_more_input)
        {
            self.lifecycle = Lifecycle::Flushed;
            self.ingest_input(&mut read_elapsed);
            self.router.flush(FlushScope::AllWindows, 0..self.router.routes.len(), &mut self.outputs);
        }
        self.report_failures();
        self.release_acknowledgements();
        let source_deadline_ms = self.sources.poll_output(now_ms);

        let wake_ms = self.compute_wait_ms(has_more_input).map(|wait_ms| now_ms + wait_ms);
        [wake_ms, source_deadline_ms, self.schedule_commit()].into_iter().flatten().min()
    }

    /// Returns how long the driver should sleep before it reads again, so that a steady flow arrives in batches.
    pub fn compute_read_delay(&self) -> Duration {
        let outbox = self.sources.local_outbox();
        if self.commits.is_in_progress() || outbox.has_unsent() {
            return Duration::ZERO;
        }
        let max_delay_ms = if outbox.is_empty() { i64::MAX } else { MAX_READ_DELAY_WHILE_PUBLISHING_MS };
        Duration::from_millis(self.sources.compute_read_delay_ms(self.now.monotonic_ms).min(max_delay_ms) as u64)
    }

    /// Returns the next commit if it is due and no other is in progress.
    pub fn take_commit(&mut self) -> Option<Commit> {
        let is_snapshot = self.commits.begin_if_due(self.now.monotonic_ms)?;
        let (mut commit, held_publishes) = self.outputs.seal(is_snapshot, self.now.wall_ms);
        let mut save_state = |name: &str, state: &mut dyn PersistentState| {
            state.save_state(is_snapshot, commit.states.add(name));
            commit.sync_state = true;
        };
        if is_snapshot {
            self.router.persistent_states().for_each(|(name, state)| save_state(name, state));
        } else {
            self.router.for_each_changed_state(save_state);
        }
        self.outputs.spool.write_checkpoint(&self.router, &mut commit);
        let states = &mut commit.states;
        if is_snapshot && self.router.is_stateful() {
            states.add(ROUTES_STATE_NAME).extend(self.routes_text.as_bytes());
        }
        commit.sync_state |=
            self.publish_journal.save(is_snapshot, self.sources.local_outbox(), held_publishes, states);
        commit.sync_state |= self.resubmit_offsets.save(is_snapshot, states);
        let timing = self.commits.timing();
        commit.sync_state |= self.sources.write_checkpoints(is_snapshot, &mut self.router, timing, states);

        let clock_ms = self.router.clock_mut(LOCAL_SOURCE_INDEX).now().epoch_ms;
        self.commits.record_saved_clock(self.router.is_stateful().then_some(clock_ms));
        Some(commit)
    }

    /// Reports that the commit in progress is durable. `needs_snapshot` makes the next commit a snapshot.
    pub fn handle_commit(&mut self, needs_snapshot: bool, now: ClockReading) {
        self.commits.complete(needs_snapshot, now.monotonic_ms);
        self.publish_journal.handle_commit(self.sources.local_outbox_mut());
        self.outputs.backpressure.handle_commit();
        self.outputs.spool.handle_commit();
        self.sources.handle_commit();
    }

    /// Returns whether all output of the routes is committed.
    pub fn is_fully_committed(&self) -> bool {
        self.commits.is_idle() && self.outputs.is_empty() && !self.outputs.has_ready_publishes()
    }

    /// Begins a reload: flushes the routes that differ in `next_routes`, and suspends all routes.
    pub fn begin_reload(&mut self, next_routes: &[RouteSpec]) {
        self.router.flush_changed_routes(next_routes, &mut self.outputs);
        self.lifecycle = Lifecycle::Reloading;
        self.commits.request(CommitPriority::Urgent);
    }

    /// Replaces the routes, sources and streams during a reload. Requires [`Self::is_fully_committed`].
    /// Returns the futures that close the removed sources.
    pub fn replace_components(&mut self, components: EngineComponents) -> anyhow::Result<Vec<CloseFuture>> {
        self.routes_text = components.route_definitions.text;
        self.router.replace_routes(components.routes, components.identity);
        self.stall_detector = StallDetector::new(&components.streams);
        self.outputs.replace_destinations(components.streams, components.northbound);
        self.outputs.spool.attach_routes(&mut self.router);
        self.profiler.reset_delays();
        self.commits.handle_buffer_change();
        self.sources.reconfigure(components.sources, &mut self.router, self.now)
    }

    /// Resumes the routes after [`Self::replace_components`]. Requires [`Self::is_fully_committed`].
    pub fn finish_reload(&mut self) {
        self.sources.resubscribe(self.now.monotonic_ms);
        self.lifecycle = Lifecycle::Running;
    }

    /// Begins a shutdown: processes the messages already received, then flushes the open windows.
    pub fn stop(&mut self) {
        if !self.is_stopping() {
            self.sources.begin_stop(self.now.monotonic_ms);
            self.lifecycle = Lifecycle::Stopping { since_ms: self.now.monotonic_ms };
        }
    }

    /// Returns whether a shutdown has committed its last records to the buffers.
    pub fn has_flushed(&self) -> bool {
        self.lifecycle == Lifecycle::Flushed && self.commits.is_idle()
    }

    /// Returns whether a shutdown is complete, including the confirmations of every connected source.
    pub fn has_stopped(&self) -> bool {
        let mut statuses = self.sources.iter_statuses(self.now.monotonic_ms);
        self.has_flushed()
            && self.commits.priority() == CommitPriority::None
            && !statuses.any(|status| status.is_connected && status.awaits_confirmation)
    }

    fn is_stopping(&self) -> bool {
        matches!(self.lifecycle, Lifecycle::Stopping { .. } | Lifecycle::Flushed)
    }

    /// Like live input, the spool waits for the first commit, without which output could not be rolled back.
    fn may_process_spool(&self) -> bool {
        let is_routing = matches!(self.lifecycle, Lifecycle::Running | Lifecycle::Stopping { .. });
        is_routing && self.may_connect() && !self.outputs.spool.is_empty()
    }

    /// Returns whether the time slice ended before the input did.
    fn ingest_input(&mut self, read_elapsed: &mut dyn FnMut() -> Duration) -> bool {
        self.router.advance_clocks(self.now, &mut self.outputs);
        let may_use_spool = self.may_process_spool();
        let mut context = IngestContext {
            router: &mut self.router,
            outputs: &mut self.outputs,
            profiler: &mut self.profiler,
            time_slice: TimeSlice::new(read_elapsed),
            now: self.now,
            is_closed: self.lifecycle == Lifecycle::Flushed,
            needs_snapshot: false,
        };
        let has_source_input = self.sources.ingest_batches(&mut context);
        if !has_source_input {
            context.profiler.reset_delays();
        } else if context.time_slice.were_events_slow() {
            context.profiler.activate(self.now.monotonic_ms);
        }
        let has_more_input = has_source_input || context.process_route_queues();
        // Live input has priority, because its broker discards messages that wait too long.
        if !has_source_input && may_use_spool {
            context.process_spool();
        }
        if context.needs_snapshot {
            self.commits.request_snapshot();
        }
        has_more_input
    }

    fn report_failures(&mut self) {
        for route_index in self.outputs.take_failed_routes() {
            self.router.routes[route_index].stats.publish_failures += 1;
        }
        for failure in self.sources.local_outbox_mut().take_failures() {
            self.reject_publish(&failure.publish, &failure.reason);
            // The message that caused the publish must not be acknowledged before its dead letter is durable.
            self.sources.postpone_acknowledgements(self.commits.next_commit_number());
        }
        if let Some(route_id) = self.router.take_overflowed_route() {
            let message = "the route is too slow for its input, so messages beyond maxQueue are dropped";
            self.events.emit("queue-overflow", &[("route", route_id)], message);
        }
    }

    /// Writes a local publish that cannot be delivered to its route's dead-letter file.
    fn reject_publish(&mut self, publish: &Publish, reason: &str) {
        // A publish that was restored from the journal may come from a route that no longer exists.
        let route_id = match self.router.routes.get_mut(publish.sender_index as usize) {
            Some(route) => {
                route.stats.publish_failures += 1;
                &route.id
            }
            None => LOCAL_SOURCE_NAME,
        };
        let delivery = Delivery {
            topic: &publish.topic,
            payload: &publish.payload,
            recv_ms: self.now.wall_ms,
            ..Delivery::default()
        };
        self.outputs.reject_message(route_id, &delivery, reason);
    }

    /// Returns how far commits and local publishes have become durable.
    fn get_durable_barrier(&self) -> AckBarrier {
        let confirmed = self.sources.local_outbox().completed_sequence_number();
        AckBarrier {
            commit_count: self.commits.completed_count(),
            publish_sequence_number: confirmed.max(self.publish_journal.durable_sequence_number()),
        }
    }

    /// Records what this iteration's deliveries wait for, and acknowledges the deliveries whose results are durable.
    fn release_acknowledgements(&mut self) {
        let outbox = self.sources.local_outbox_mut();
        self.outputs.take_ready_publishes().for_each(|publish| outbox.push(publish));
        let publish_sequence_number = outbox.next_sequence_number();

        for status in self.sources.iter_statuses(self.now.monotonic_ms) {
            self.commits.request(status.commit_priority);
        }
        if !self.commits.is_blocking_acknowledgements() && (!self.outputs.is_empty() || self.router.has_changes()) {
            self.commits.request(CommitPriority::Acknowledgements);
        }
        let commit_count =
            if self.commits.is_blocking_acknowledgements() { self.commits.next_commit_number() } else { 0 };
        let required = AckBarrier { commit_count, publish_sequence_number };
        let durable = self.get_durable_barrier();
        self.sources.release_acknowledgements(required, durable, &self.router, self.now.monotonic_ms);
    }

    /// Returns how long the driver may wait for I/O before the engine has work to do, apart from commits.
    fn compute_wait_ms(&mut self, has_more_input: bool) -> Option<i64> {
        // Sending completes QoS 0 publishes and rejects oversize ones, which can release acknowledgements at once.
        let has_completions =
            self.sources.local_outbox().has_failures() || self.sources.can_acknowledge(self.get_durable_barrier());
        let is_reloading = self.lifecycle == Lifecycle::Reloading;
        let may_use_spool = self.may_process_spool();
        if has_more_input
            || has_completions
            || (may_use_spool && find_runnable_backlog(&self.router, &self.outputs).is_some())
        {
            return Some(0);
        }
        let has_paused_source = !is_reloading && self.sources.iter_paused().next().is_some();
        if has_paused_source {
            self.outputs.backpressure.refresh(self.sources.local_outbox().size_bytes());
            let is_blocked = |source_index| {
                self.outputs.backpressure.blocks(self.router.blocking_destinations(source_index))
                    || is_blocked_by_spool(source_index, &self.router, &self.outputs)
            };
            if !self.sources.iter_paused().all(is_blocked) {
                return Some(0);
            }
        }
        let route_wait_ms = self.router.next_deadline_in_ms().filter(|_| !is_reloading);
        let space_wait_ms =
            (has_paused_source || self.outputs.backpressure.has_full_stream()).then_some(BACKPRESSURE_POLL_INTERVAL_MS);
        let read_wait_ms = self.outputs.spool.compute_read_wait_ms(self.now.monotonic_ms).filter(|_| may_use_spool);
        [route_wait_ms, space_wait_ms, read_wait_ms, self.commits.clock_save_interval_ms()].into_iter().flatten().min()
    }

    /// Updates the time of the next commit, and returns it if it is in the future.
    fn schedule_commit(&mut self) -> Option<i64> {
        let now_ms = self.now.monotonic_ms;
        let clock_ms = self.router.clock_mut(LOCAL_SOURCE_INDEX).now().epoch_ms;
        if self.outputs.spool.is_dirty()
            || self.commits.is_saved_clock_outdated(clock_ms)
            || self.publish_journal.is_outdated(self.sources.local_outbox())
        {
            self.commits.request(CommitPriority::Low);
        }
        if self.commits.is_blocking_acknowledgements() {
            if self.outputs.backpressure.is_commit_threshold_reached() || self.sources.is_catching_up(&mut self.router)
            {
                self.commits.request(CommitPriority::Urgent);
            } else if self.outputs.has_held_publishes() {
                self.commits.request(CommitPriority::Results);
            }
        }
        let source_deadline_ms = if self.is_stopping() {
            Some(now_ms)
        } else if self.commits.is_blocking_acknowledgements() {
            self.sources.compute_commit_deadline_ms(now_ms)
        } else {
            None
        };
        self.commits.schedule(source_deadline_ms, now_ms).filter(|due_ms| *due_ms > now_ms)
    }
}
