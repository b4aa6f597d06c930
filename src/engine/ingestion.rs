//! [`BatchHandler`], which passes one source's events to the router, and the [`IngestContext`] that it works in.

use std::cell::RefCell;
use std::time::Duration;

use super::output_batch::OutputBatch;
use super::route_profiler::{FAST_MESSAGE_TIME, RouteProfiler};
use crate::client::ReceiveEvent;
use crate::message::{Arena, Delivery};
use crate::route::{ClockReading, DiscardOutputs, OutputHandler, ResumePoint, Router, SpoolEntry, SpoolEntryKind};
use crate::source::{PartitionEvent, SourceHandler};

/// The longest time that the engine works before its driver handles I/O and commands.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// Reading the clock is not free, so it is read once per this many events.
const EVENTS_PER_CLOCK_CHECK: u32 = 4;

/// The parts of the engine that sources use during one `Engine::poll` call.
pub struct IngestContext<'a> {
    pub router: &'a mut Router,
    pub outputs: &'a mut OutputBatch,
    pub profiler: &'a mut RouteProfiler,
    pub time_slice: TimeSlice<'a>,
    pub now: ClockReading,
    /// A shutdown has flushed the routes, so they accept no more input.
    pub is_closed: bool,
    /// Set when stage state was replaced, so that the journal's deltas no longer apply to it.
    pub needs_snapshot: bool,
}

impl IngestContext<'_> {
    /// Processes the messages in the queues of routes with `onOverflow: drop`. Returns whether the time slice ended.
    pub fn process_route_queues(&mut self) -> bool {
        while !self.is_closed && self.router.process_queued(self.outputs) {
            if self.time_slice.count_event() {
                return true;
            }
        }
        false
    }

    /// Processes spooled entries until none is available or the time slice ends.
    pub fn process_spool(&mut self) {
        while let Some(backlog_index) = find_runnable_backlog(self.router, self.outputs)
            && let Some(dequeued) = self.outputs.spool.pop_entry(backlog_index)
        {
            let entry: SpoolEntry = postcard::from_bytes(&dequeued.bytes).expect("the spool has validated the entry");
            match dequeued.route_index {
                Some(index) => {
                    self.router.process_spooled(index, &entry, dequeued.is_from_earlier_process, self.outputs)
                }
                None if entry.kind == SpoolEntryKind::Message => {
                    let error = "the route was removed from the config before it processed this spooled message";
                    self.outputs.write_dead_letter(
                        entry.route_id,
                        &entry.to_delivery(&Arena::new()),
                        error,
                        &ResumePoint::Start,
                    );
                }
                None => {}
            }
            self.profiler.activate(self.now.monotonic_ms);
            if self.time_slice.is_over() {
                break;
            }
        }
        self.outputs.spool.release_drained_routes(self.router);
    }

    /// Runs `delivery` through the router, times each route, and starts to spool a route that is too slow.
    #[cold]
    fn push_profiled(&mut self, source_index: usize, delivery: &Delivery, is_lagging: bool) {
        let started = self.time_slice.read_elapsed();
        let measurement = RefCell::new((&mut self.time_slice, &mut *self.profiler, started));
        self.router.push_profiled(source_index, delivery, is_lagging, self.outputs, &|route_index| {
            let (time_slice, profiler, started) = &mut *measurement.borrow_mut();
            let finished = time_slice.read_elapsed();
            profiler.record_message(route_index, finished - *started, delivery.payload.len());
            *started = finished;
        });
        while let Some(route_index) = self.profiler.take_slow_route() {
            if self.router.can_spool(route_index) && self.outputs.spool.is_enabled() {
                self.outputs.spool.add_route(route_index, self.router);
            }
        }
    }
}

/// Returns the index of a backlog that has an entry available and whose route's destinations can accept its output.
pub fn find_runnable_backlog(router: &Router, outputs: &OutputBatch) -> Option<usize> {
    if outputs.backpressure.blocks(&[]) {
        return None;
    }
    let has_capacity =
        |route_index: Option<usize>| route_index.is_none_or(|index| router.has_output_capacity(index, outputs));
    outputs
        .spool
        .iter_ready()
        .find(|(_, route_index)| has_capacity(*route_index))
        .map(|(backlog_index, _)| backlog_index)
}

/// Returns whether the source feeds a spooling route while the spool's disk is full.
pub fn is_blocked_by_spool(source_index: usize, router: &Router, outputs: &OutputBatch) -> bool {
    !outputs.spool.is_empty() && outputs.spool.is_full() && router.has_spooling_route(source_index)
}

/// Measures the time that one `Engine::poll` call has used.
pub struct TimeSlice<'a> {
    read_elapsed: &'a mut dyn FnMut() -> Duration,
    event_count: u32,
}

impl<'a> TimeSlice<'a> {
    pub fn new(read_elapsed: &'a mut dyn FnMut() -> Duration) -> Self {
        TimeSlice { read_elapsed, event_count: 0 }
    }

    /// Returns whether the events so far, which have used up the time slice, took unusually long on average.
    pub fn were_events_slow(&self) -> bool {
        FAST_MESSAGE_TIME * self.event_count < TIME_SLICE
    }

    fn read_elapsed(&mut self) -> Duration {
        (self.read_elapsed)()
    }

    fn is_over(&mut self) -> bool {
        self.read_elapsed() >= TIME_SLICE
    }

    /// Counts one processed event, and returns whether the time slice has ended.
    #[inline]
    fn count_event(&mut self) -> bool {
        self.event_count += 1;
        self.event_count.is_multiple_of(EVENTS_PER_CLOCK_CHECK) && self.is_over()
    }
}

/// What happened during one batch.
#[derive(Default)]
pub struct BatchSummary {
    pub message_count: u64,
    pub size_bytes: u64,
    pub has_connected: bool,
    /// The time slice ended, so the source may have more events.
    pub has_yielded: bool,
}

pub struct BatchHandler<'a, 'context> {
    pub context: &'a mut IngestContext<'context>,
    /// The source's index in the router.
    pub source_index: usize,
    /// The source is not keeping up, so routes with `onOverflow: drop` queue their messages.
    pub is_lagging: bool,
    pub summary: BatchSummary,
}

impl SourceHandler for BatchHandler<'_, '_> {
    fn accepts_messages(&self) -> bool {
        !self.context.outputs.backpressure.is_blocked()
    }

    fn should_yield(&mut self) -> bool {
        self.summary.has_yielded = self.summary.has_yielded || self.context.time_slice.count_event();
        self.summary.has_yielded
    }

    fn is_closed(&self) -> bool {
        self.context.is_closed
    }

    fn is_catching_up(&mut self) -> bool {
        self.context.router.clock_mut(self.source_index).is_behind()
    }

    fn handle_event(&mut self, event: ReceiveEvent) {
        let IngestContext { router, outputs, profiler, now, .. } = self.context;
        match event {
            ReceiveEvent::Message(delivery) => {
                self.summary.message_count += 1;
                self.summary.size_bytes += (delivery.topic.len() + delivery.payload.len()) as u64;
                if profiler.is_active(now.monotonic_ms) {
                    self.context.push_profiled(self.source_index, delivery, self.is_lagging);
                } else {
                    router.push(self.source_index, delivery, self.is_lagging, *outputs);
                }
            }
            ReceiveEvent::Unreadable(delivery, reason) => {
                router.reject_delivery(self.source_index, delivery, reason, *outputs)
            }
            ReceiveEvent::Connected { echoes } => {
                self.summary.has_connected = true;
                router.set_source_echo(self.source_index, echoes);
                router.clock_mut(self.source_index).resume();
            }
            ReceiveEvent::Drained => router.clock_mut(self.source_index).finish_catch_up(),
        }
    }

    fn handle_partition_event(&mut self, partition_index: usize, event: PartitionEvent) {
        let IngestContext { router, outputs, needs_snapshot, .. } = self.context;
        let outputs: &mut dyn OutputHandler = match event {
            PartitionEvent::ClockAdvanced { is_replay: true, .. } | PartitionEvent::Record { is_replay: true, .. } => {
                &mut DiscardOutputs
            }
            _ => *outputs,
        };
        match event {
            PartitionEvent::Opened { label } => {
                router.open_partition(self.source_index, partition_index, label);
                *needs_snapshot = true;
            }
            PartitionEvent::Assigned(is_assigned) => {
                router.set_partition_assigned(self.source_index, partition_index, is_assigned)
            }
            PartitionEvent::ClockAdvanced { epoch_ms, .. } => {
                router.set_partition_time(self.source_index, partition_index, epoch_ms, outputs);
            }
            PartitionEvent::Record { delivery, .. } => {
                router.push_to_partition(self.source_index, partition_index, delivery, outputs)
            }
        }
    }
}
