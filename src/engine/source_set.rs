//! [`SourceSet`], the engine's list of sources. The local broker, if the config has one, is one of them.

use std::any::Any;
use std::task::{Context, Poll};

use super::ack_queue::AckBarrier;
use super::commit_coordinator::CommitTiming;
use super::ingestion::IngestContext;
use super::read_coalescing::MAX_DELAY_MS;
use super::source_driver::SourceDriver;
use super::source_report::SourceReport;
use crate::client::{CloseFuture, Outbox, Publisher};
use crate::observability::Events;
use crate::route::{ClockReading, Destination, LOCAL_SOURCE_INDEX, LOCAL_SOURCE_NAME, Router};
use crate::source::{RouteRequirements, Source, SourceSpec, SourceStatus, format_state_name};
use crate::state::append_postcard;
use crate::storage::{RecoveredState, StateSet};

const CLOCK_STATE_KEY: &str = "clock";

pub struct SourceSet {
    drivers: Vec<SourceDriver>,
    /// The index of the driver that is polled first. It rotates, so that a busy source starves no other.
    first_driver_index: usize,
    /// The local outbox when there is no local broker. No route can then publish locally, so it stays empty.
    empty_outbox: Outbox,
    events: Events,
}

/// The interface for the engine's driver.
impl SourceSet {
    /// Transfers every source's bytes. It is ready when the state of any source has changed.
    pub fn poll_transfer(&mut self, context: &mut Context, now_ms: i64) -> Poll<()> {
        let mut is_ready = false;
        for driver in &mut self.drivers {
            let should_read = driver.should_read(now_ms);
            is_ready |= driver.source.poll_transfer(context, now_ms, should_read).is_ready();
        }
        if is_ready { Poll::Ready(()) } else { Poll::Pending }
    }

    pub fn close_all(&mut self) -> Vec<CloseFuture> {
        self.drivers.iter_mut().map(|driver| driver.source.close()).collect()
    }

    pub fn skip_local_retry_delay(&mut self) {
        if let Some(driver) = self.drivers.iter_mut().find(|driver| driver.source_index == LOCAL_SOURCE_INDEX) {
            driver.source.skip_retry_delay();
        }
    }

    /// Returns whether the local broker has confirmed its subscriptions or, without one, whether every source has.
    pub fn is_ready(&self, now_ms: i64) -> bool {
        match self.find_local_driver() {
            Some(driver) => driver.source.get_status(now_ms).is_subscribed,
            None => self.are_all_subscribed(now_ms),
        }
    }

    pub fn are_all_subscribed(&self, now_ms: i64) -> bool {
        self.iter_statuses(now_ms).all(|status| status.is_subscribed)
    }

    /// Returns the source `name` as its concrete type, with whether its connection should be read.
    /// A simulation uses it in place of [`Self::poll_transfer`].
    pub fn find_source<S: Source>(&mut self, name: &str, now_ms: i64) -> Option<(&mut S, bool)> {
        let driver = self.drivers.iter_mut().find(|driver| driver.name == name)?;
        let should_read = driver.should_read(now_ms);
        let source: &mut dyn Any = &mut *driver.source;
        Some((source.downcast_mut()?, should_read))
    }

    /// Returns the queue of the routes' publishes to the local broker.
    pub fn local_outbox(&self) -> &Outbox {
        let publisher = self.find_local_driver().and_then(|driver| driver.source.as_publisher());
        publisher.map_or(&self.empty_outbox, Publisher::outbox)
    }
}

/// The interface for the engine.
impl SourceSet {
    /// Creates the sources that `router` reads, and restores their clocks and partitions in it. It must be called
    /// before the router's stages are restored.
    pub(super) fn open(
        specs: Vec<(String, SourceSpec)>,
        router: &mut Router,
        recovered: &mut RecoveredState,
        now: ClockReading,
        events: &Events,
    ) -> anyhow::Result<Self> {
        let mut sources = SourceSet {
            drivers: Vec::new(),
            first_driver_index: 0,
            empty_outbox: Outbox::default(),
            events: events.clone(),
        };
        for (name, spec) in specs {
            sources.add_source(name, spec, router, recovered, now)?;
        }
        if !sources.has_local_broker() {
            restore_clock(LOCAL_SOURCE_NAME, LOCAL_SOURCE_INDEX, router, recovered, now)?;
        }
        Ok(sources)
    }

    /// Applies a reload's sources, after `router` has received its routes. Returns the futures that close the
    /// removed sources.
    pub(super) fn reconfigure(
        &mut self,
        specs: Vec<(String, SourceSpec)>,
        router: &mut Router,
        now: ClockReading,
    ) -> anyhow::Result<Vec<CloseFuture>> {
        let mut old_drivers = std::mem::take(&mut self.drivers);
        for (name, spec) in specs {
            let Some(source_index) = router.find_source(&name) else { continue };
            let requirements = collect_requirements(router, source_index);
            let try_reconfigure =
                |driver: &mut SourceDriver| driver.name == name && driver.source.reconfigure(&spec, &requirements);
            let reused_driver = old_drivers.extract_if(.., try_reconfigure).next();
            match reused_driver {
                Some(mut driver) => {
                    driver.source_index = source_index;
                    router.set_source_echo(
                        source_index,
                        driver.source.get_status(now.monotonic_ms).receives_own_publishes,
                    );
                    self.drivers.push(driver);
                }
                None => {
                    router.close_partitions(source_index);
                    self.add_source(name, spec, router, &mut RecoveredState::new(), now)?;
                }
            }
        }
        let close_source = |mut driver: SourceDriver| {
            // A broker would otherwise keep queueing messages for the abandoned session.
            driver.source.unsubscribe_all(now.monotonic_ms);
            driver.source.close()
        };
        Ok(old_drivers.into_iter().map(close_source).collect())
    }

    pub(super) fn build_reports(&self, router: &Router) -> Vec<SourceReport> {
        self.drivers.iter().map(|driver| SourceReport::new(&driver.name, driver.source.get_health(), router)).collect()
    }

    pub(super) fn has_local_broker(&self) -> bool {
        self.find_local_driver().is_some()
    }

    pub(super) fn local_outbox_mut(&mut self) -> &mut Outbox {
        let driver = self.drivers.iter_mut().find(|driver| driver.source_index == LOCAL_SOURCE_INDEX);
        let publisher = driver.and_then(|driver| driver.source.as_publisher_mut());
        publisher.map_or(&mut self.empty_outbox, Publisher::outbox_mut)
    }

    pub(super) fn iter_statuses(&self, now_ms: i64) -> impl Iterator<Item = SourceStatus> {
        self.drivers.iter().map(move |driver| driver.source.get_status(now_ms))
    }

    /// Returns the router's index of each source that backpressure has paused.
    pub(super) fn iter_paused(&self) -> impl Iterator<Item = usize> {
        self.drivers.iter().filter(|driver| driver.is_paused()).map(|driver| driver.source_index)
    }

    /// Stops the clock of each disconnected source, so that its windows stay open for its backlog.
    pub(super) fn update_clocks(&self, router: &mut Router, now_ms: i64) {
        for driver in self.drivers.iter().filter(|driver| !driver.source.get_status(now_ms).is_connected) {
            router.clock_mut(driver.source_index).stop();
        }
        if !self.has_local_broker() {
            // The local clock measures the downtime between runs, so it must run even without a source.
            let clock = router.clock_mut(LOCAL_SOURCE_INDEX);
            clock.resume();
            clock.finish_catch_up();
        }
    }

    pub(super) fn is_catching_up(&self, router: &mut Router) -> bool {
        self.drivers.iter().any(|driver| router.clock_mut(driver.source_index).is_behind())
    }

    /// Runs one batch of each source. Returns whether the time slice ended.
    pub(super) fn ingest_batches(&mut self, context: &mut IngestContext) -> bool {
        self.first_driver_index = (self.first_driver_index + 1).checked_rem(self.drivers.len()).unwrap_or(0);
        let (later_drivers, first_drivers) = self.drivers.split_at_mut(self.first_driver_index);
        let mut has_more_input = false;
        for driver in first_drivers.iter_mut().chain(later_drivers) {
            has_more_input |= driver.ingest_batch(context);
        }
        has_more_input
    }

    /// Makes the new deliveries wait for `required`, and acknowledges the deliveries that `durable` satisfies.
    pub(super) fn release_acknowledgements(
        &mut self,
        required: AckBarrier,
        durable: AckBarrier,
        router: &Router,
        now_ms: i64,
    ) {
        for driver in &mut self.drivers {
            // A source whose routes publish nothing locally need not wait while the local broker is unavailable.
            let destinations = router.blocking_destinations(driver.source_index);
            let waits_for_publishes = driver.source_index == LOCAL_SOURCE_INDEX
                || destinations.iter().any(|destination| matches!(destination, Destination::Local { .. }));
            let required =
                if waits_for_publishes { required } else { AckBarrier { publish_sequence_number: 0, ..required } };
            driver.release_acknowledgements(required, durable, now_ms);
        }
    }

    pub(super) fn can_acknowledge(&self, durable: AckBarrier) -> bool {
        self.drivers.iter().any(|driver| driver.acknowledgements.can_release(durable))
    }

    /// Makes every unacknowledged delivery wait until `commit_count` commits are complete.
    pub(super) fn postpone_acknowledgements(&mut self, commit_count: u64) {
        for driver in &mut self.drivers {
            driver.acknowledgements.postpone_all(commit_count);
        }
    }

    /// Queues every source's pending output, and returns the time by which to call it again.
    pub(super) fn poll_output(&mut self, now_ms: i64) -> Option<i64> {
        self.drivers.iter_mut().filter_map(|driver| driver.poll_output(now_ms, &self.events)).min()
    }

    /// Returns the longest read delay that every source accepts, or 0 if no source expects more input.
    pub(super) fn compute_read_delay_ms(&self, now_ms: i64) -> i64 {
        if !self.drivers.iter().any(|driver| driver.read_coalescer.expects_input(now_ms))
            || self.iter_statuses(now_ms).any(|status| status.needs_immediate_reads)
        {
            return 0;
        }
        self.drivers.iter().filter_map(|driver| driver.read_coalescer.get_delay_ms(now_ms)).fold(MAX_DELAY_MS, i64::min)
    }

    /// Returns the earliest time by which a source needs the next commit.
    pub(super) fn compute_commit_deadline_ms(&self, now_ms: i64) -> Option<i64> {
        self.drivers.iter().filter_map(|driver| driver.compute_commit_deadline_ms(now_ms)).min()
    }

    /// Adds every source's state and clock to a commit. Returns whether the journal must be synced.
    pub(super) fn write_checkpoints(
        &mut self,
        is_snapshot: bool,
        router: &mut Router,
        timing: CommitTiming,
        states: &mut StateSet,
    ) -> bool {
        let mut needs_sync = false;
        for driver in &mut self.drivers {
            needs_sync |= driver.write_checkpoint(is_snapshot, timing, states, &self.events);
            save_clock(&driver.name, driver.source_index, router, states);
        }
        if !self.has_local_broker() {
            save_clock(LOCAL_SOURCE_NAME, LOCAL_SOURCE_INDEX, router, states);
        }
        needs_sync
    }

    pub(super) fn handle_commit(&mut self) {
        self.drivers.iter_mut().for_each(|driver| driver.source.handle_commit());
    }

    pub(super) fn resubscribe(&mut self, now_ms: i64) {
        self.drivers.iter_mut().for_each(|driver| driver.source.resubscribe(now_ms));
    }

    pub(super) fn begin_stop(&mut self, now_ms: i64) {
        self.drivers.iter_mut().for_each(|driver| driver.source.begin_stop(now_ms));
    }

    fn find_local_driver(&self) -> Option<&SourceDriver> {
        self.drivers.iter().find(|driver| driver.source_index == LOCAL_SOURCE_INDEX)
    }

    /// Does nothing if the router has no source `name`.
    fn add_source(
        &mut self,
        name: String,
        spec: SourceSpec,
        router: &mut Router,
        recovered: &mut RecoveredState,
        now: ClockReading,
    ) -> anyhow::Result<()> {
        let Some(source_index) = router.find_source(&name) else { return Ok(()) };
        restore_clock(&name, source_index, router, recovered, now)?;
        let source = spec.open(&name, &collect_requirements(router, source_index), recovered, self.events.clone())?;
        for (partition_index, label) in source.list_partitions().into_iter().enumerate() {
            router.open_partition(source_index, partition_index, label);
        }
        self.drivers.push(SourceDriver::new(name, source_index, source));
        Ok(())
    }
}

fn collect_requirements(router: &Router, source_index: usize) -> RouteRequirements {
    let filters =
        router.source_filters(source_index).map(|(filter, accepts_retained)| (filter.clone(), accepts_retained));
    RouteRequirements { filters: filters.collect(), lookback_ms: router.lookback_ms(source_index) }
}

fn save_clock(source_name: &str, source_index: usize, router: &mut Router, states: &mut StateSet) {
    let epoch_ms = router.clock_mut(source_index).now().epoch_ms;
    append_postcard(&epoch_ms, states.add(format_state_name(source_name, CLOCK_STATE_KEY)));
}

pub(super) fn read_saved_clock(source_name: &str, recovered: &RecoveredState) -> anyhow::Result<Option<i64>> {
    let saved = recovered.get(&format_state_name(source_name, CLOCK_STATE_KEY)).and_then(|saves| saves.last());
    Ok(saved.map(|saved| postcard::from_bytes(saved)).transpose()?)
}

/// Sets a source's clock to its saved time, or to the current time if none was saved.
fn restore_clock(
    source_name: &str,
    source_index: usize,
    router: &mut Router,
    recovered: &mut RecoveredState,
    now: ClockReading,
) -> anyhow::Result<()> {
    let epoch_ms = read_saved_clock(source_name, recovered)?.unwrap_or(now.wall_ms);
    recovered.remove(&format_state_name(source_name, CLOCK_STATE_KEY));
    router.clock_mut(source_index).reset_to(epoch_ms, now);
    Ok(())
}
