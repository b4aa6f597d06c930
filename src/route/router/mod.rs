//! [`Router`]: dispatches deliveries and timer events to routes. `executor` runs a single route.

mod crash_guard;
mod json_lines;
mod spooling;

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use self::crash_guard::{CrashGuard, CrashMarker, GuardedInput, POISON_MESSAGE_ERROR};
use super::clock::{Clock, ClockReading};
use super::destination::Destination;
use super::executor::{RouteExecutor, RouterState, StageAction, has_output_capacity};
use super::handler::OutputHandler;
use super::queue::QueuedMessage;
use super::resume::ResumePoint;
use super::running_route::Route;
use super::source_state::{LOCAL_SOURCE_INDEX, LOCAL_SOURCE_NAME, MIXED_SOURCE_NAME, Partition, SourceState, Timers};
use super::spec::{RouteSpec, sort_topologically};
use super::spool::assign_spool_owners;
use crate::message::topic::Filter;
use crate::message::{Arena, Delivery, Message, ProcessorIdentity, StageTime, reset_arena};
use crate::stage::FlushScope;
use crate::state::PersistentState;
use crate::storage::disk::Disk;

/// All running routes, and the state of the sources that they subscribe on.
pub struct Router {
    /// The routes, in config order.
    pub routes: Vec<Route>,
    /// The indexes of `routes`, with each route before its downstream routes.
    topological_order: Vec<usize>,
    identity: ProcessorIdentity,
    state: RouterState,
    /// Reused for each delivery, as is `arena`.
    matching_routes: Vec<usize>,
    arena: Arena,
    /// Present only after an unclean exit.
    crash_guard: Option<CrashGuard>,
    crash_marker: Option<CrashMarker>,
}

/// The source that a delivery or timer event comes from and, for Kafka, its partition.
#[derive(Clone, Copy)]
struct Origin {
    source_index: usize,
    partition: Option<usize>,
}

/// Receives a route's index.
type RouteCallback<'a> = dyn Fn(usize) + 'a;

/// One delivery on its way to the matching routes.
#[derive(Clone, Copy)]
struct Dispatch<'a> {
    origin: Origin,
    delivery: &'a Delivery<'a>,
    is_lagging: bool,
    on_route_finished: Option<&'a RouteCallback<'a>>,
}

impl Router {
    /// Instantiates `specs` with empty state.
    pub fn new(specs: Vec<RouteSpec>, identity: ProcessorIdentity) -> Self {
        Self::with_previous_routes(specs, identity, HashMap::new())
    }

    /// Instantiates `specs`. A spec whose id is in `previous_routes` takes over that route.
    fn with_previous_routes(
        specs: Vec<RouteSpec>,
        identity: ProcessorIdentity,
        mut previous_routes: HashMap<String, Route>,
    ) -> Self {
        let topological_order = sort_topologically(&specs);
        let mut routes = Vec::new();
        for spec in specs {
            routes.push(match previous_routes.remove(&spec.id) {
                Some(mut route) => {
                    route.replace_spec(spec);
                    route
                }
                None => Route::new(spec),
            });
        }

        let mut sources = vec![SourceState { name: LOCAL_SOURCE_NAME.into(), ..SourceState::default() }];
        for &index in &topological_order {
            register_route(&mut routes[index], index, &mut sources);
        }
        for source in &mut sources {
            source.default_timers = source.create_timers(Clock::default());
        }
        assign_spool_owners(&mut routes, &topological_order);
        let state = RouterState {
            mixed_source_index: sources.iter().position(|source| source.name == MIXED_SOURCE_NAME),
            sources,
            queued_count: routes.iter().map(|route| route.queue.len()).sum(),
            ..RouterState::default()
        };
        Router {
            routes,
            topological_order,
            identity,
            state,
            matching_routes: Vec::new(),
            arena: Arena::new(),
            crash_guard: None,
            crash_marker: None,
        }
    }

    /// Performs the first step of a reload, while the old destinations still exist: empties the
    /// queue and flushes the windows of each route that `new_specs` changes or removes.
    pub fn flush_changed_routes(&mut self, new_specs: &[RouteSpec], outputs: &mut dyn OutputHandler) {
        let new_definitions: HashMap<_, _> = new_specs.iter().map(|spec| (&spec.id, &spec.definition)).collect();
        for index in self.topological_order.clone() {
            let route = &self.routes[index];
            if new_definitions.get(&route.id) != Some(&&route.definition) {
                while self.process_next_queued(index, outputs) {}
                self.flush_route(index, FlushScope::AllWindows, true, outputs);
            }
        }
    }

    /// Performs the second step of a reload. An unchanged route keeps its running stages, and a
    /// changed one its counters, flags and compatible state. The next commit must be a snapshot.
    pub fn replace_routes(&mut self, specs: Vec<RouteSpec>, identity: ProcessorIdentity) {
        let previous_routes = self.routes.drain(..).map(|route| (route.id.clone(), route)).collect();
        let Router { state: old_state, crash_guard, crash_marker, .. } =
            std::mem::replace(self, Self::with_previous_routes(specs, identity, previous_routes));
        self.crash_guard = crash_guard;
        self.crash_marker = crash_marker;
        self.state.encode_buffers.local_echoes = old_state.encode_buffers.local_echoes;
        for old_source in old_state.sources {
            if let Some(index) = self.find_source(&old_source.name) {
                self.state.sources[index].inherit_state(old_source);
            }
        }
        // A route that is new to a Kafka source, or has become keyed, has no partition instances yet.
        for route in &mut self.routes {
            let partitions = self.state.sources[route.source_index].partitions.iter().enumerate();
            for (index, partition) in partitions.skip(route.partition_instance_count()) {
                route.reset_partition(index, &partition.label);
            }
        }
    }

    /// Makes the router reject messages that were in progress at repeated crashes. This is the only I/O that it performs.
    /// The locked `state_directory` contains a marker file until the router is dropped.
    pub fn enable_crash_detection(&mut self, disk: Arc<dyn Disk>, state_directory: &Path) -> io::Result<()> {
        let (marker, guard) = CrashMarker::create(disk, state_directory)?;
        self.crash_marker = Some(marker);
        self.crash_guard = guard;
        Ok(())
    }

    /// Returns the index of the source `name`, or `None` if no route uses it.
    pub fn find_source(&self, name: &str) -> Option<usize> {
        self.state.sources.iter().position(|source| source.name == name)
    }

    /// Returns the clock of the routes that receive their input from the source.
    pub fn clock_mut(&mut self, source_index: usize) -> &mut Clock {
        &mut self.state.sources[source_index].default_timers.clock
    }

    /// Returns each filter on the source, with a flag that tells whether its route accepts retained messages.
    pub fn source_filters(&self, source_index: usize) -> impl Iterator<Item = (&Filter, bool)> {
        let source_name = &self.state.sources[source_index].name;
        let subscribers = self.routes.iter().filter(move |route| route.source == *source_name);
        subscribers.flat_map(|route| route.filters.iter().map(|filter| (filter, route.accepts_retained)))
    }

    /// Returns the destinations that pause the source while they are full.
    pub fn blocking_destinations(&self, source_index: usize) -> &[Destination] {
        &self.state.sources[source_index].blocking_destinations
    }

    /// Returns the maximum age of an input that the source's routes store.
    pub fn lookback_ms(&self, source_index: usize) -> i64 {
        self.state.sources[source_index].lookback_ms
    }

    /// Records whether the broker delivers a connection's own publishes back to it. Only the local
    /// source publishes on its own connection, so the call is ignored for other sources.
    pub fn set_source_echo(&mut self, source_index: usize, echoes: bool) {
        if source_index == LOCAL_SOURCE_INDEX {
            self.state.encode_buffers.local_echoes = echoes;
        }
    }

    /// Runs `delivery` through each route that matches its topic. A route with `onOverflow: drop`
    /// queues it instead if `is_lagging` is true or one of the route's destinations is full.
    #[inline]
    pub fn push(
        &mut self,
        source_index: usize,
        delivery: &Delivery,
        is_lagging: bool,
        outputs: &mut dyn OutputHandler,
    ) {
        self.route_delivery(Origin { source_index, partition: None }, delivery, is_lagging, outputs, None);
    }

    /// Like [`Self::push`], and calls `on_route_finished` with the index of each route that has run.
    pub fn push_profiled(
        &mut self,
        source_index: usize,
        delivery: &Delivery,
        is_lagging: bool,
        outputs: &mut dyn OutputHandler,
        on_route_finished: &RouteCallback,
    ) {
        let origin = Origin { source_index, partition: None };
        self.route_delivery(origin, delivery, is_lagging, outputs, Some(on_route_finished));
    }

    /// Counts an unreadable delivery as an error of each route that matches its topic.
    pub fn reject_delivery(
        &mut self,
        source_index: usize,
        delivery: &Delivery,
        error: &str,
        outputs: &mut dyn OutputHandler,
    ) {
        let mut matching_routes = Vec::new();
        self.state.sources[source_index].filters.find_matches(delivery.topic, &mut matching_routes);
        for index in matching_routes {
            self.routes[index].stats.received += 1;
            let mut executor = self.create_executor(index, None, outputs);
            executor.is_retained = delivery.retained;
            executor.reject_delivery(delivery, error);
        }
    }

    /// Runs a failed message through its route again, from `resume_point`. Returns false if the
    /// route no longer has the stage or output at which the message failed.
    pub fn resubmit(
        &mut self,
        route_index: usize,
        delivery: &Delivery,
        resume_point: &ResumePoint,
        outputs: &mut dyn OutputHandler,
    ) -> bool {
        let arena = Arena::new();
        let stage_time = self.get_route_time(route_index, None);
        match resume_point {
            ResumePoint::Start => {
                let decoded = self.routes[route_index].decoding.decode_delivery(&arena, delivery);
                if decoded.is_err() && self.resubmit_lines(route_index, delivery, outputs) {
                    return true;
                }
                let mut executor = self.create_executor(route_index, None, outputs);
                match decoded {
                    Ok(message) => executor.push(&Message { stage_time, ..message }),
                    Err(error) => executor.reject_delivery(delivery, &error.to_string()),
                }
            }
            ResumePoint::Midway(point) => {
                let Some(message) = point.decode_message(&arena, delivery) else { return false };
                let Some((stages, output_index)) = point.find_remaining_stages(&self.routes[route_index]) else {
                    return false;
                };
                let mut executor = self.create_executor(route_index, None, outputs);
                executor.resume_message(&Message { stage_time, ..message }, stages, output_index);
            }
        }
        self.routes[route_index].stats.received += 1;
        true
    }

    /// Processes one queued message of each route whose destinations have capacity. Returns whether
    /// any message was processed.
    pub fn process_queued(&mut self, outputs: &mut dyn OutputHandler) -> bool {
        if self.state.queued_count == 0 {
            return false;
        }
        let mut has_processed = false;
        for index in 0..self.routes.len() {
            let route = &self.routes[index];
            if !route.queue.is_empty() && has_output_capacity(route, outputs) {
                has_processed |= self.process_next_queued(index, outputs);
            }
        }
        has_processed
    }

    pub fn queue_depth(&self, route_index: usize) -> usize {
        self.routes[route_index].queue.len()
    }

    /// Returns the id of the route that most recently dropped a message, if any did since the last call.
    pub fn take_overflowed_route(&mut self) -> Option<&str> {
        self.state.overflowed_route.take().map(|index| self.routes[index].id.as_str())
    }

    /// Advances the clock of each source to `now`, and closes the windows that are due.
    pub fn advance_clocks(&mut self, now: ClockReading, outputs: &mut dyn OutputHandler) {
        for source_index in 0..self.state.sources.len() {
            let origin = Origin { source_index, partition: None };
            let source = &mut self.state.sources[source_index];
            let clock = &mut source.default_timers.clock;
            if source.follows_wall_clock && clock.is_stopped() {
                clock.reset_to(now.wall_ms, now);
                clock.resume();
            }
            if let Some(time_before_step) = clock.advance(now) {
                self.for_each_due_stage(origin, i64::MAX, outputs, &|stage, next| {
                    stage.flush(FlushScope::TimeWindows, time_before_step, next)
                });
            }
            self.tick_due_routes(origin, outputs);
        }
    }

    /// Returns the time until [`Self::advance_clocks`] must next be called.
    pub fn next_deadline_in_ms(&self) -> Option<i64> {
        let timers = self.state.sources.iter().map(|source| &source.default_timers);
        timers.filter_map(|timers| timers.clock.time_until_ms(timers.deadlines.earliest_ms()?)).min()
    }

    /// Closes the open windows of the routes in `route_indexes`, and returns the number of messages
    /// sent. [`FlushScope::AllWindows`] is used at shutdown and skips Kafka partitions, because their
    /// next consumer continues those windows. It also skips spooling routes, which continue after the restart.
    pub fn flush(&mut self, scope: FlushScope, route_indexes: Range<usize>, outputs: &mut dyn OutputHandler) -> u64 {
        let includes_partitions = scope != FlushScope::AllWindows;
        let mut sent_count = 0;
        for index in self.topological_order.clone() {
            let is_deferred = scope == FlushScope::AllWindows && self.routes[index].spool_owner.is_some();
            if route_indexes.contains(&index) && !is_deferred {
                sent_count += self.flush_route(index, scope, includes_partitions, outputs);
            }
        }
        sent_count
    }

    /// Returns whether any route has state that is saved in the journal.
    pub fn is_stateful(&self) -> bool {
        self.state.sources.iter().any(|source| !source.stateful_routes.is_empty())
    }

    /// Returns the state of every stateful stage, with its name in the journal.
    pub fn persistent_states(&mut self) -> impl Iterator<Item = (&str, &mut dyn PersistentState)> {
        self.routes.iter_mut().flat_map(Route::persistent_states)
    }

    /// Returns whether any stage has unsaved changes.
    pub fn has_changes(&mut self) -> bool {
        while let Some(&index) = self.state.dirty_routes.last() {
            if self.routes[index].persistent_states().any(|(_, state)| state.has_changes()) {
                return true;
            }
            self.routes[index].is_dirty = false;
            self.state.dirty_routes.pop();
        }
        false
    }

    /// Calls `save` for each of [`Self::persistent_states`] that has unsaved changes.
    pub fn for_each_changed_state(&mut self, mut save: impl FnMut(&str, &mut dyn PersistentState)) {
        for index in self.state.dirty_routes.drain(..) {
            self.routes[index].is_dirty = false;
            for (name, state) in self.routes[index].persistent_states() {
                if state.has_changes() {
                    save(name, state);
                }
            }
        }
    }

    /// Opens a partition with empty state on a Kafka source. `partition_index` is either the next
    /// index or that of a partition to replace. `label` becomes the suffix of its state names. The
    /// next commit must be a snapshot.
    pub fn open_partition(&mut self, source_index: usize, partition_index: usize, label: String) {
        for route in self.routes.iter_mut().filter(|route| route.source_index == source_index) {
            route.reset_partition(partition_index, &label);
        }
        let source = &mut self.state.sources[source_index];
        let partition = Partition { label, timers: source.create_timers(Clock::default()), is_assigned: false };
        match source.partitions.get_mut(partition_index) {
            Some(existing) => *existing = partition,
            None => source.partitions.push(partition),
        }
    }

    /// Drops all partitions of the source, with their state.
    pub fn close_partitions(&mut self, source_index: usize) {
        for route in self.routes.iter_mut().filter(|route| route.source_index == source_index) {
            route.close_partitions();
        }
        self.state.sources[source_index].partitions.clear();
    }

    /// Records whether this process owns the partition. Only an owned partition's windows are flushed.
    pub fn set_partition_assigned(&mut self, source_index: usize, partition_index: usize, is_assigned: bool) {
        self.state.sources[source_index].partitions[partition_index].is_assigned = is_assigned;
    }

    /// Advances the partition's clock to `epoch_ms`, and closes its windows that are due.
    #[inline]
    pub fn set_partition_time(
        &mut self,
        source_index: usize,
        partition_index: usize,
        epoch_ms: i64,
        outputs: &mut dyn OutputHandler,
    ) {
        let origin = Origin { source_index, partition: Some(partition_index) };
        self.timers_mut(origin).clock.skip_to(epoch_ms);
        self.tick_due_routes(origin, outputs);
    }

    /// Runs `delivery` through each matching route, with the partition's instances and clock.
    #[inline]
    pub fn push_to_partition(
        &mut self,
        source_index: usize,
        partition_index: usize,
        delivery: &Delivery,
        outputs: &mut dyn OutputHandler,
    ) {
        self.route_delivery(Origin { source_index, partition: Some(partition_index) }, delivery, false, outputs, None);
    }

    fn route_delivery(
        &mut self,
        origin: Origin,
        delivery: &Delivery,
        is_lagging: bool,
        outputs: &mut dyn OutputHandler,
        on_route_finished: Option<&RouteCallback>,
    ) {
        let input = GuardedInput::Source { source_index: origin.source_index };
        if let Some(guard) = &mut self.crash_guard
            && !guard.begin_message(input, delivery, outputs.is_discarding())
        {
            return self.reject_delivery(origin.source_index, delivery, POISON_MESSAGE_ERROR, outputs);
        }
        let mut matching_routes = std::mem::take(&mut self.matching_routes);
        let mut arena = std::mem::take(&mut self.arena);
        self.state.sources[origin.source_index].filters.find_matches(delivery.topic, &mut matching_routes);
        if delivery.retained {
            matching_routes.retain(|&index| self.routes[index].accepts_retained);
        }
        // Routes with `decode: auto` share one decoded message. The others share the raw payload,
        // which their first stage decodes.
        let has_decoder = |&index: &usize| !self.routes[index].decoding.is_auto();
        matching_routes.sort_by_key(has_decoder);
        let auto_count = matching_routes.partition_point(|index| !has_decoder(index));
        for route_indexes in [&matching_routes[..auto_count], &matching_routes[auto_count..]] {
            if !route_indexes.is_empty() {
                let dispatch = Dispatch { origin, delivery, is_lagging, on_route_finished };
                self.dispatch_delivery(dispatch, &arena, route_indexes, outputs);
                reset_arena(&mut arena);
            }
        }
        if let Some(guard) = &mut self.crash_guard {
            guard.end_message();
        }
        self.matching_routes = matching_routes;
        self.arena = arena;
    }

    /// Decodes the delivery as the first of `route_indexes` requires, and passes it to all of them.
    #[inline]
    fn dispatch_delivery(
        &mut self,
        dispatch: Dispatch,
        arena: &Arena,
        route_indexes: &[usize],
        outputs: &mut dyn OutputHandler,
    ) {
        let Dispatch { origin, delivery, is_lagging, on_route_finished } = dispatch;
        let decoding = &self.routes[route_indexes[0]].decoding;
        let mut decoded = decoding.decode_delivery(arena, delivery);
        if decoded.is_err() {
            match crate::codec::split_json_lines(delivery.payload) {
                Ok(Some(lines)) => return self.dispatch_lines(dispatch, &lines, route_indexes, outputs),
                Ok(None) => {}
                Err(error) => decoded = Err(error),
            }
        }
        if let Ok(message) = &mut decoded {
            // The processor ignores its own output.
            if self.identity.matches_identity(message.envelope.identity, message.arena) {
                return;
            }
            let clock = &mut self.state.sources[origin.source_index].timers_mut(origin.partition).clock;
            message.stage_time = if delivery.retained {
                clock.now()
            } else {
                clock.timestamp_message(|| decoding.read_sent_ms(message))
            };
        }
        self.tick_due_routes(origin, outputs);
        for &index in route_indexes {
            if self.routes[index].is_spooling() && origin.partition.is_none() {
                let stage_time = decoded.as_ref().ok().map(|message| message.stage_time);
                self.spool_delivery(index, delivery, stage_time, outputs);
                continue;
            }
            let mut executor = self.create_executor(index, origin.partition, outputs);
            executor.is_retained = delivery.retained;
            match (executor.admit_message(is_lagging, || QueuedMessage::from_delivery(delivery)), &decoded) {
                (true, Ok(message)) => executor.push(message),
                (true, Err(error)) => executor.reject_delivery(delivery, &error.to_string()),
                (false, Ok(message)) => executor.update_decoder_state(message),
                (false, Err(_)) => {}
            }
            if let Some(on_route_finished) = on_route_finished {
                on_route_finished(index);
            }
        }
    }

    /// Processes the oldest message in the route's queue. Returns false if the queue is empty.
    fn process_next_queued(&mut self, route_index: usize, outputs: &mut dyn OutputHandler) -> bool {
        let Some(queued) = self.routes[route_index].queue.pop_front() else { return false };
        self.state.queued_count -= 1;
        let mut arena = std::mem::take(&mut self.arena);
        let stage_time = self.get_route_time(route_index, None);
        let decoding = self.routes[route_index].decoding;
        let delivery = queued.to_delivery(&arena);
        let mut executor = self.create_executor(route_index, None, outputs);
        match queued.decode_message(&decoding, &arena, &delivery) {
            Ok(message) => executor.push(&Message { stage_time, ..message }),
            Err(error) => executor.reject_delivery(&delivery, &error.to_string()),
        }
        reset_arena(&mut arena);
        self.arena = arena;
        true
    }

    #[inline]
    fn tick_due_routes(&mut self, origin: Origin, outputs: &mut dyn OutputHandler) {
        let timers = self.timers_mut(origin);
        let now = timers.clock.now();
        if timers.deadlines.earliest_ms().is_some_and(|deadline_ms| deadline_ms <= now.epoch_ms) {
            self.for_each_due_stage(origin, now.epoch_ms, outputs, &|stage, next| stage.tick(now, next));
        }
    }

    /// Calls `action` on each stage of the routes whose deadline for `origin` is at or before `now_ms`.
    fn for_each_due_stage(
        &mut self,
        origin: Origin,
        now_ms: i64,
        outputs: &mut dyn OutputHandler,
        action: &StageAction,
    ) {
        let mut start_index = 0;
        while let Some(due_index) = self.timers_mut(origin).deadlines.find_next_due(start_index, now_ms) {
            let route_index = self.state.sources[origin.source_index].stateful_routes[due_index];
            if self.routes[route_index].spool_owner.is_some() && origin.partition.is_none() {
                // The spool's entries drive this route's timers.
                self.timers_mut(origin).deadlines.set_deadline(due_index, None);
            } else {
                self.create_executor(route_index, origin.partition, outputs).for_each_stage(action);
            }
            start_index = due_index + 1;
        }
    }

    /// Flushes the route's default instance and, if `includes_partitions` is true, the instance of each
    /// assigned partition. Returns the number of messages sent.
    fn flush_route(
        &mut self,
        route_index: usize,
        scope: FlushScope,
        includes_partitions: bool,
        outputs: &mut dyn OutputHandler,
    ) -> u64 {
        let route = &self.routes[route_index];
        let sent_before = route.stats.out;
        let mut partitions = vec![None];
        for (index, partition) in self.state.sources[route.source_index].partitions.iter().enumerate() {
            if includes_partitions && partition.is_assigned {
                partitions.push(Some(index));
            }
        }
        for partition in partitions {
            let now = self.get_route_time(route_index, partition);
            self.state.is_processing_spool = self.routes[route_index].spool_owner.is_some();
            let mut executor = self.create_executor(route_index, partition, outputs);
            executor.for_each_stage(&|stage, next| stage.flush(scope, now, next));
        }
        self.state.is_processing_spool = false;
        self.routes[route_index].stats.out - sent_before
    }

    fn get_route_time(&self, route_index: usize, partition: Option<usize>) -> StageTime {
        let route = &self.routes[route_index];
        let spool_time =
            route.spool_owner.and_then(|owner| self.routes[owner].spool_time).filter(|_| partition.is_none());
        spool_time.unwrap_or_else(|| self.state.sources[route.source_index].timers(partition).clock.now())
    }

    #[inline]
    fn timers_mut(&mut self, origin: Origin) -> &mut Timers {
        self.state.sources[origin.source_index].timers_mut(origin.partition)
    }

    #[inline]
    fn create_executor<'a>(
        &'a mut self,
        route_index: usize,
        partition: Option<usize>,
        outputs: &'a mut dyn OutputHandler,
    ) -> RouteExecutor<'a> {
        RouteExecutor::new(&mut self.routes, route_index, partition, &mut self.state, outputs)
    }
}

/// Adds `route` to the source that it subscribes on and to the source whose clock it uses.
fn register_route(route: &mut Route, route_index: usize, sources: &mut Vec<SourceState>) {
    if !route.filters.is_empty() {
        let source_index = find_or_insert_source(sources, &route.source);
        let source = &mut sources[source_index];
        for filter in &route.filters {
            source.filters.insert(filter, route_index);
        }
        for destination in route.destinations() {
            if route.max_queue.is_none() && !source.blocking_destinations.contains(destination) {
                source.blocking_destinations.push(*destination);
            }
        }
    }

    route.source_index = find_or_insert_source(sources, &route.clock_source);
    route.deadline_index = None;
    route.is_dirty = false;
    let clock_source = &mut sources[route.source_index];
    if route.is_stateful() {
        route.deadline_index = Some(clock_source.stateful_routes.len());
        clock_source.stateful_routes.push(route_index);
    }
    clock_source.follows_wall_clock = route.is_partitioned || route.clock_source == MIXED_SOURCE_NAME;
    clock_source.lookback_ms = clock_source.lookback_ms.max(route.lookback_ms);
}

fn find_or_insert_source(sources: &mut Vec<SourceState>, name: &str) -> usize {
    if let Some(index) = sources.iter().position(|source| source.name == name) {
        return index;
    }
    sources.push(SourceState { name: name.into(), ..SourceState::default() });
    sources.len() - 1
}
