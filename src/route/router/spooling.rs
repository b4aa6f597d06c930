//! The [`Router`]'s handling of routes whose input is spooled.

use super::Router;
use super::crash_guard::{GuardedInput, POISON_MESSAGE_ERROR};
use crate::codec;
use crate::message::{Delivery, Message, StageTime, Value, reset_arena};
use crate::route::clock::MAX_SLEW_MS;
use crate::route::executor::{StageAction, has_output_capacity};
use crate::route::handler::OutputHandler;
use crate::route::spool::{SpoolEntry, SpoolEntryKind, assign_spool_owners};
use crate::stage::FlushScope;

impl Router {
    /// Passes the route's further deliveries to [`OutputHandler::spool_entry`] instead of running them. Its stage
    /// time stops at `epoch_ms`, by default the current time. A route that is already spooling is unchanged.
    pub fn start_spooling(&mut self, route_index: usize, epoch_ms: Option<i64>) {
        let now = self.get_live_time(route_index);
        let time = epoch_ms.map_or(now, |epoch_ms| project_time(epoch_ms, now));
        self.routes[route_index].spool_time.get_or_insert(time);
        assign_spool_owners(&mut self.routes, &self.topological_order);
    }

    /// Returns a route whose spool is empty, and the routes that followed its time, to their source's clock.
    pub fn stop_spooling(&mut self, route_index: usize) {
        for route in self.routes.iter().filter(|route| route.spool_owner == Some(route_index)) {
            if let Some(deadline_index) = route.deadline_index {
                self.state.sources[route.source_index].default_timers.deadlines.set_deadline(deadline_index, Some(0));
            }
        }
        self.routes[route_index].spool_time = None;
        assign_spool_owners(&mut self.routes, &self.topological_order);
    }

    /// Returns whether the route may spool. One with `onOverflow: drop` has its own queue.
    pub fn can_spool(&self, route_index: usize) -> bool {
        let route = &self.routes[route_index];
        route.max_queue.is_none() && !route.is_spooling()
    }

    /// Returns whether a route that subscribes on the source is spooling.
    pub fn has_spooling_route(&self, source_index: usize) -> bool {
        let source_name = &self.state.sources[source_index].name;
        self.routes.iter().any(|route| route.is_spooling() && route.source == *source_name)
    }

    /// Returns whether none of the route's destinations is full.
    pub fn has_output_capacity(&self, route_index: usize, outputs: &dyn OutputHandler) -> bool {
        has_output_capacity(&self.routes[route_index], outputs)
    }

    /// Advances a spooling route's time to that of `entry`, and runs the entry through the route.
    pub fn process_spooled(
        &mut self,
        route_index: usize,
        entry: &SpoolEntry,
        is_from_earlier_process: bool,
        outputs: &mut dyn OutputHandler,
    ) {
        let mut stage_time = entry.stage_time();
        if is_from_earlier_process {
            // Monotonic times from different processes are not comparable.
            stage_time.monotonic_ms = project_time(entry.epoch_ms, self.get_live_time(route_index)).monotonic_ms;
        }
        self.state.is_processing_spool = true;
        self.advance_spool_time(route_index, stage_time, outputs);

        let mut arena = std::mem::take(&mut self.arena);
        let delivery = entry.to_delivery(&arena);
        let input = GuardedInput::Spool { route_index };
        if self.crash_guard.as_mut().is_none_or(|guard| guard.begin_message(input, &delivery, false)) {
            let decoded = self.routes[route_index].decoding.decode_delivery(&arena, &delivery);
            let mut executor = self.create_executor(route_index, None, outputs);
            executor.is_retained = delivery.retained;
            match (decoded, entry.kind) {
                (Ok(message), SpoolEntryKind::Skipped) => executor.push_to_decoder(&Message { stage_time, ..message }),
                (Ok(message), _) => executor.push(&Message { stage_time, ..message }),
                (Err(_), SpoolEntryKind::Skipped) => {}
                (Err(error), _) => executor.reject_delivery(&delivery, &error.to_string()),
            }
        } else {
            let mut executor = self.create_executor(route_index, None, outputs);
            executor.is_retained = delivery.retained;
            executor.reject_delivery(&delivery, POISON_MESSAGE_ERROR);
        }
        if let Some(guard) = &mut self.crash_guard {
            guard.end_message();
        }
        reset_arena(&mut arena);
        self.arena = arena;
        self.state.is_processing_spool = false;
    }

    /// Counts `delivery` as received by a spooling route, and queues it. `stage_time` is `None` if it is undecodable.
    #[cold]
    pub(super) fn spool_delivery(
        &mut self,
        route_index: usize,
        delivery: &Delivery,
        stage_time: Option<StageTime>,
        outputs: &mut dyn OutputHandler,
    ) {
        let time = stage_time.unwrap_or_else(|| self.get_live_time(route_index));
        let route = &mut self.routes[route_index];
        let kind = if delivery.retained {
            SpoolEntryKind::Retained
        } else if route.is_paused {
            SpoolEntryKind::Skipped
        } else {
            SpoolEntryKind::Message
        };
        route.stats.received += u64::from(kind != SpoolEntryKind::Retained);
        route.stats.skipped += u64::from(kind == SpoolEntryKind::Skipped);
        if kind == SpoolEntryKind::Skipped && !route.decoding.tracks_senders() {
            return;
        }
        let mut meta = Vec::new();
        if !delivery.meta.is_empty() {
            codec::pack(Value::Map(delivery.meta), &mut meta);
        }
        let entry = SpoolEntry {
            route_id: &route.id,
            kind,
            epoch_ms: time.epoch_ms,
            monotonic_ms: time.monotonic_ms,
            is_estimated: time.is_estimated,
            recv_ms: delivery.recv_ms,
            topic: delivery.topic,
            meta: &meta,
            payload: delivery.payload,
        };
        outputs.spool_entry(route_index, &entry);
    }

    /// Does for the routes that follow `owner` what [`Self::advance_clocks`] did for the others up to `time`.
    fn advance_spool_time(&mut self, owner: usize, time: StageTime, outputs: &mut dyn OutputHandler) {
        let time = StageTime { is_estimated: false, ..time };
        if let Some(previous) = self.routes[owner].spool_time.replace(time)
            && previous.epoch_ms - time.epoch_ms > MAX_SLEW_MS
        {
            self.for_each_spooled_stage(owner, i64::MAX, outputs, &|stage, next| {
                stage.flush(FlushScope::TimeWindows, previous, next)
            });
        }
        self.for_each_spooled_stage(owner, time.epoch_ms, outputs, &|stage, next| stage.tick(time, next));
    }

    /// Calls `action` on each stage of the routes that follow `owner` and have a deadline at or before `now_ms`.
    fn for_each_spooled_stage(
        &mut self,
        owner: usize,
        now_ms: i64,
        outputs: &mut dyn OutputHandler,
        action: &StageAction,
    ) {
        let source_index = self.routes[owner].source_index;
        for position in 0..self.state.sources[source_index].stateful_routes.len() {
            let route_index = self.state.sources[source_index].stateful_routes[position];
            let route = &mut self.routes[route_index];
            if route.spool_owner == Some(owner)
                && route.instance_mut(None).next_deadline().is_some_and(|ms| ms <= now_ms)
            {
                self.create_executor(route_index, None, outputs).for_each_stage(action);
            }
        }
    }

    fn get_live_time(&self, route_index: usize) -> StageTime {
        self.state.sources[self.routes[route_index].source_index].default_timers.clock.now()
    }
}

/// Returns the stage time that the clock which now reads `now` had at `epoch_ms`.
fn project_time(epoch_ms: i64, now: StageTime) -> StageTime {
    StageTime { epoch_ms, monotonic_ms: now.monotonic_ms - (now.epoch_ms - epoch_ms), ..now }
}
