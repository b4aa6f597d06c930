//! [`RouteExecutor`]: runs a message through the stages and outputs of one route, and recursively
//! through its downstream routes.

use std::ops::Range;

use super::budget::{BUDGET_EXCEEDED_ERROR, DeliveryBudget};
use super::destination::{Destination, ResolvedTarget};
use super::handler::OutputHandler;
use super::instance::StageInstance;
use super::output::EncodeBuffers;
use super::queue::QueuedMessage;
use super::record::Record;
use super::request_limiter::{RateDecision, RequestLimiter};
use super::resume::{FailurePoint, ResumePoint};
use super::running_route::{Route, StageStats};
use super::source_state::SourceState;
use super::spec::SidePipeline;
use super::tap::{Disposition, TapEvent};
use crate::codec;
use crate::message::{Arena, Delivery, Format, Message, Value};
use crate::stage::{InputWarning, Stage, StageOutput, Target};
use crate::state::memory_budget::MemoryPool;

/// A call of [`Stage::tick`] or [`Stage::flush`].
pub type StageAction<'a> = dyn Fn(&mut dyn Stage, &mut dyn StageOutput) + 'a;

/// The mutable state that all routes share.
#[derive(Default)]
pub struct RouterState {
    pub encode_buffers: EncodeBuffers,
    pub request_limiter: RequestLimiter,
    /// The state of each source, starting with the local broker.
    pub sources: Vec<SourceState>,
    /// The index of the pseudo-source whose clock is used by routes with input from several sources.
    pub mixed_source_index: Option<usize>,
    /// The stateful routes that have run since they were last saved or found unchanged.
    pub dirty_routes: Vec<usize>,
    /// The total number of messages in the routes' queues.
    pub queued_count: usize,
    /// The route that most recently dropped a message because its queue was full.
    pub overflowed_route: Option<usize>,
    /// The current message or timer event comes from the spool, so its stage time is in the past.
    pub is_processing_spool: bool,
    /// The budget of the message that is being processed. Timer events and flushes have none.
    pub delivery_budget: Option<DeliveryBudget>,
}

/// Processes one message or timer event in one instance of the route at `route_index`.
pub struct RouteExecutor<'a> {
    routes: &'a mut [Route],
    route_index: usize,
    /// The Kafka partition whose instance and timers are used.
    partition: Option<usize>,
    state: &'a mut RouterState,
    outputs: &'a mut dyn OutputHandler,
    is_tapped: bool,
    /// The message is retained, so it only initializes stage state. It is not counted, sent or dead-lettered.
    pub is_retained: bool,
    /// An upstream route would produce a different message if its input were processed again.
    is_nondeterministic: bool,
    /// The message came directly from a source, not from an upstream route or a resume point.
    is_original_delivery: bool,
}

impl<'a> RouteExecutor<'a> {
    /// `partition` is ignored for a route with input from several sources, which has only one instance.
    #[inline]
    pub fn new(
        routes: &'a mut [Route],
        route_index: usize,
        partition: Option<usize>,
        state: &'a mut RouterState,
        outputs: &'a mut dyn OutputHandler,
    ) -> Self {
        let route = &routes[route_index];
        RouteExecutor {
            is_tapped: route.is_tapped,
            partition: partition.filter(|_| route.is_partitioned),
            routes,
            route_index,
            state,
            outputs,
            is_retained: false,
            is_nondeterministic: false,
            is_original_delivery: true,
        }
    }

    /// Counts a message as received, and returns whether the route processes it now. A route with
    /// `onOverflow: drop` queues the result of `copy_message` instead if `is_lagging` is true or one
    /// of its destinations is full.
    #[inline]
    pub fn admit_message(&mut self, is_lagging: bool, copy_message: impl FnOnce() -> QueuedMessage) -> bool {
        let route = &mut self.routes[self.route_index];
        if self.is_retained {
            return route.accepts_retained && !route.is_idle;
        }
        // A replay rebuilds one partition's state. A route with several sources has no state per
        // partition, so it has already processed this message.
        if self.state.mixed_source_index == Some(route.source_index) && self.outputs.is_discarding() {
            return false;
        }
        route.stats.received += 1;
        if route.is_paused || route.is_idle {
            route.stats.skipped += 1;
            return false;
        }
        let Some(max_queue) = route.max_queue else { return true };
        if route.queue.is_empty() && !is_lagging && has_output_capacity(route, self.outputs) {
            return true;
        }
        if route.queue.len() >= max_queue || (!route.queue.is_empty() && MemoryPool::Queues.is_full()) {
            route.stats.dropped += 1;
            self.state.overflowed_route = Some(self.route_index);
        } else {
            route.queue.push_back(copy_message());
            self.state.queued_count += 1;
        }
        false
    }

    /// Runs an admitted message through the whole route.
    #[inline]
    pub fn push(&mut self, message: &Message) {
        let Route { source_index, spool_owner, ref spec, .. } = self.routes[self.route_index];
        let output_index = spec.main_output;
        let retimed;
        let has_other_clock = self.state.mixed_source_index == Some(source_index)
            || (self.state.is_processing_spool && spool_owner.is_none());
        let message = if has_other_clock {
            retimed = Message { stage_time: self.state.sources[source_index].default_timers.clock.now(), ..*message };
            &retimed
        } else {
            message
        };
        self.emit_tap_event(None, message, Disposition::Entered);
        self.with_budget(message, |executor, stages| executor.run_stages(stages, output_index, message));
    }

    /// Handles a message that was not admitted. If the route is paused and its decoder tracks senders,
    /// the decoder still receives the message, so that its state is current when the route resumes.
    #[cold]
    pub fn update_decoder_state(&mut self, message: &Message) {
        if self.routes[self.route_index].is_paused {
            self.push_to_decoder(message);
        }
    }

    /// Passes `message` only to the route's decoder, if that tracks senders, and discards its output.
    pub fn push_to_decoder(&mut self, message: &Message) {
        if self.routes[self.route_index].decoding.tracks_senders() {
            self.with_stages(|_, stages| _ = stages[0].stage.push(message, &mut DiscardStageOutput));
        }
    }

    /// Runs `message` through the stages in `stage_indexes` and then to the output at `output_index`.
    pub fn resume_message(&mut self, message: &Message, stage_indexes: Range<usize>, output_index: usize) {
        self.is_original_delivery = false;
        self.with_budget(message, |executor, stages| {
            executor.run_stages(&mut stages[stage_indexes], output_index, message)
        });
    }

    /// Handles a delivery that could not be decoded as a failure at the start of the route.
    #[cold]
    pub fn reject_delivery(&mut self, delivery: &Delivery, error: &str) {
        let arena = Arena::new();
        let message = match str::from_utf8(delivery.payload) {
            Ok(text) => Message::from_body(&arena, delivery, Format::Text, Value::Str(text)),
            Err(_) => Message::from_body(&arena, delivery, Format::Bytes, Value::Bytes(delivery.payload)),
        };
        self.emit_tap_event(None, &message, Disposition::Entered);
        self.handle_failure(FailurePoint::Start, &message, error);
    }

    /// Calls `action` on each stage in order, and runs what it emits through the later stages.
    pub fn for_each_stage(&mut self, action: &StageAction) {
        let output_index = self.routes[self.route_index].main_output;
        self.with_stages(|executor, stages| executor.visit_stages(stages, output_index, action));
    }

    /// Calls [`Self::with_stages`] under a budget for `message`, and reports one failure if it is exceeded.
    /// A message from an upstream route uses the budget of the message that it derives from.
    #[inline]
    fn with_budget(&mut self, message: &Message, process: impl FnOnce(&mut Self, &mut [StageInstance])) {
        let owns_budget = self.state.delivery_budget.is_none();
        if owns_budget {
            self.state.delivery_budget = Some(DeliveryBudget::new(message));
        }
        self.with_stages(process);
        if owns_budget && self.state.delivery_budget.take().is_some_and(|budget| budget.is_exceeded) {
            self.handle_failure(FailurePoint::Budget, message, BUDGET_EXCEEDED_ERROR);
        }
    }

    /// Moves the stages out of the route instance while `process` runs, so that it can also borrow
    /// the routes mutably. The route graph is acyclic, so no nested call needs these stages.
    /// Afterwards it updates the route's deadline and marks the route as dirty.
    #[inline]
    fn with_stages(&mut self, process: impl FnOnce(&mut Self, &mut [StageInstance])) {
        let mut stages = std::mem::take(&mut self.routes[self.route_index].instance_mut(self.partition).stages);
        process(self, &mut stages);
        let route = &mut self.routes[self.route_index];
        route.instance_mut(self.partition).stages = stages;

        let Some(deadline_index) = route.deadline_index else { return };
        let deadline_ms = route.instance_mut(self.partition).next_deadline();
        let timers = self.state.sources[route.source_index].timers_mut(self.partition);
        timers.deadlines.set_deadline(deadline_index, deadline_ms);
        if !route.is_dirty {
            route.is_dirty = true;
            self.state.dirty_routes.push(self.route_index);
        }
    }

    fn visit_stages(&mut self, mut stages: &mut [StageInstance], output_index: usize, action: &StageAction) {
        while let Some((instance, later_stages)) = stages.split_first_mut() {
            let mut downstream = Downstream::new(instance, later_stages, output_index, self);
            action(&mut *instance.stage, &mut downstream);
            let (side_stages, remaining_stages) = later_stages.split_at_mut(instance.side_pipeline.stage_count);
            self.visit_stages(side_stages, instance.side_pipeline.output_index, action);
            stages = remaining_stages;
        }
    }

    /// Pushes `message` to the first of `stages` or, if there are none, to the output at `output_index`.
    #[inline]
    fn run_stages(&mut self, stages: &mut [StageInstance], output_index: usize, message: &Message) {
        let increment = self.counter_increment();
        let Some((instance, later_stages)) = stages.split_first_mut() else {
            match self.send_output(output_index, message) {
                Ok(true) => self.routes[self.route_index].stats.out += increment,
                Ok(false) => self.routes[self.route_index].stats.filtered += increment,
                Err(error) => self.handle_failure(FailurePoint::Output(output_index), message, &error),
            }
            return;
        };
        self.stage_stats_mut(instance.index).received += increment;
        let mut downstream = Downstream::new(instance, later_stages, output_index, self);
        match instance.stage.push(message, &mut downstream) {
            Ok(()) if downstream.has_disposition => {}
            Ok(()) => self.emit_tap_event(Some(instance.index), message, Disposition::Held),
            Err(error) => downstream.report_failure(message, &error),
        }
    }

    /// Sends `message` to the output at `output_index`. Returns false if the target is `none` or the
    /// output's encoding produced no record.
    fn send_output(&mut self, output_index: usize, message: &Message) -> Result<bool, String> {
        let route = &mut self.routes[self.route_index];
        let output = &route.spec.outputs[output_index];
        let resolved_target = output.resolved_target;
        let is_nondeterministic = self.is_nondeterministic || output.is_nondeterministic;
        if let ResolvedTarget::External(mut destination) = resolved_target
            && !self.is_retained
        {
            if let Destination::Local { after_commit, .. } = &mut destination {
                *after_commit = is_nondeterministic;
            }
            let send_record = |record: &Record| {
                if let Some(budget) = &mut self.state.delivery_budget {
                    budget.count_record(record);
                }
                self.outputs.send_record(self.route_index, &output.target, destination, record);
            };
            let record_count =
                output.encode_records(message, &mut self.state.encode_buffers, &self.state.sources, send_record)?;
            if record_count == 0 {
                return Ok(false);
            }
            if matches!(output.target, Target::Stream(_)) {
                route.stats.stream_appends += record_count as u64;
            }
        }
        if self.is_tapped {
            let target = output.target.clone();
            self.emit_tap_event(None, message, Disposition::Sent(&target));
        }
        if let ResolvedTarget::Route(next_index) = resolved_target {
            let mut executor = RouteExecutor {
                is_retained: self.is_retained,
                is_nondeterministic,
                is_original_delivery: false,
                ..RouteExecutor::new(self.routes, next_index, self.partition, self.state, self.outputs)
            };
            if executor.admit_message(false, || QueuedMessage::from_message(message)) {
                executor.push(message);
            }
        }
        Ok(resolved_target != ResolvedTarget::Discard)
    }

    /// Counts the failure, and sends `message` to the route's `onError` or to its dead-letter file.
    #[cold]
    fn handle_failure(&mut self, failure_point: FailurePoint, message: &Message, error: &str) {
        if self.is_retained {
            return;
        }
        self.routes[self.route_index].stats.errors += 1;
        let stage_index = if let FailurePoint::Stage(index) = failure_point { Some(index) } else { None };
        self.emit_tap_event(stage_index, message, Disposition::Failed(error));

        // A message that a stage created has no received payload, so its current content is stored.
        let mut encoded = Vec::new();
        if message.delivery.payload.is_empty() {
            codec::encode(message, &mut encoded);
        }
        let payload = if encoded.is_empty() { message.delivery.payload } else { &encoded };
        let delivery = Delivery { payload, ..*message.delivery };
        if let Some(budget) = &mut self.state.delivery_budget {
            budget.count_output(payload.len() + error.len());
        }
        let route = &self.routes[self.route_index];
        let Some(output_index) = route.error_output else {
            return match ResumePoint::new(route, failure_point, message, self.is_original_delivery) {
                Some(resume_point) => self.outputs.write_dead_letter(&route.id, &delivery, error, &resume_point),
                None => self.outputs.reject_message(&route.id, &delivery, error),
            };
        };

        // One input can fail once per element, so a separate arena keeps the message's arena from growing.
        let arena = Arena::new();
        let error_delivery = Delivery { payload: &[], ..delivery };
        let error_message =
            Message::from_body(&arena, &error_delivery, Format::Json, delivery.to_error_body(error, &arena));
        let send_result = self.send_output(output_index, &Message { stage_time: message.stage_time, ..error_message });
        let route = &self.routes[self.route_index];
        match send_result {
            Ok(_) => self.outputs.report_error(&route.id, &delivery, error, &route.outputs[output_index].target),
            Err(send_error) => {
                self.outputs.reject_message(&route.id, &delivery, &format!("{error}; onError failed too: {send_error}"))
            }
        }
    }

    #[inline]
    fn emit_tap_event(&mut self, stage_index: Option<usize>, message: &Message, disposition: Disposition) {
        if self.is_tapped && !self.is_retained {
            let route = &self.routes[self.route_index];
            self.outputs.record_tap_event(&TapEvent {
                route_index: self.route_index,
                route_id: &route.id,
                stage: stage_index.map(|index| &route.stage_stats[index]),
                message,
                disposition,
            });
        }
    }

    /// Returns 1, or 0 for a retained message, which is not counted.
    #[inline]
    fn counter_increment(&self) -> u64 {
        u64::from(!self.is_retained)
    }

    #[inline]
    fn stage_stats_mut(&mut self, stage_index: usize) -> &mut StageStats {
        &mut self.routes[self.route_index].stage_stats[stage_index]
    }
}

/// Returns whether none of the destinations of `route` is full.
pub fn has_output_capacity(route: &Route, outputs: &dyn OutputHandler) -> bool {
    !route.destinations().iter().any(|&destination| outputs.is_full(destination))
}

/// Discards the output of a paused route's decoder.
struct DiscardStageOutput;

impl StageOutput for DiscardStageOutput {
    fn emit(&mut self, _: &Message) {}
    fn emit_to_side(&mut self, _: &Message) {}
    fn report_filtered(&mut self, _: &Message) {}
    fn report_failure(&mut self, _: &Message, _: &str) {}
    fn report_warning(&mut self, _: &InputWarning) {}
    fn send_request(&mut self, _: &Message, _: i64) -> Option<i64> {
        None
    }
}

/// The stages and outputs that follow the stage at `stage_index`.
struct Downstream<'a, 'executor> {
    stage_index: usize,
    /// The stage's side pipeline, followed by the rest of the pipeline that contains the stage.
    later_stages: &'a mut [StageInstance],
    side_pipeline: SidePipeline,
    /// The output at the end of the pipeline that contains the stage.
    output_index: usize,
    /// The stage has emitted, filtered or failed a message during the current call.
    has_disposition: bool,
    executor: &'a mut RouteExecutor<'executor>,
}

impl<'a, 'executor> Downstream<'a, 'executor> {
    #[inline]
    fn new(
        instance: &StageInstance,
        later_stages: &'a mut [StageInstance],
        output_index: usize,
        executor: &'a mut RouteExecutor<'executor>,
    ) -> Self {
        Downstream {
            stage_index: instance.index,
            later_stages,
            side_pipeline: instance.side_pipeline,
            output_index,
            has_disposition: false,
            executor,
        }
    }

    /// Returns whether `message` must be discarded. Only a stage that emits several messages for one input
    /// can exceed the budget, so its first message is not checked.
    #[inline]
    fn is_over_budget(&mut self, message: &Message) -> bool {
        let budget = &mut self.executor.state.delivery_budget;
        self.has_disposition && budget.as_mut().is_some_and(|budget| !budget.admit_message(message.arena))
    }

    #[inline]
    fn record_disposition(&mut self, message: &Message, disposition: Disposition) {
        self.has_disposition = true;
        self.executor.emit_tap_event(Some(self.stage_index), message, disposition);
    }
}

impl StageOutput for Downstream<'_, '_> {
    fn emit(&mut self, message: &Message) {
        if self.is_over_budget(message) {
            return;
        }
        self.record_disposition(message, Disposition::Passed);
        self.executor.stage_stats_mut(self.stage_index).out += self.executor.counter_increment();
        let remaining_stages = &mut self.later_stages[self.side_pipeline.stage_count..];
        self.executor.run_stages(remaining_stages, self.output_index, message);
    }

    fn emit_to_side(&mut self, message: &Message) {
        if self.is_over_budget(message) {
            return;
        }
        self.record_disposition(message, Disposition::Diverted);
        self.executor.stage_stats_mut(self.stage_index).out += self.executor.counter_increment();
        let side_stages = &mut self.later_stages[..self.side_pipeline.stage_count];
        self.executor.run_stages(side_stages, self.side_pipeline.output_index, message);
    }

    fn report_filtered(&mut self, message: &Message) {
        self.record_disposition(message, Disposition::Dropped);
        let increment = self.executor.counter_increment();
        let route = &mut self.executor.routes[self.executor.route_index];
        route.stage_stats[self.stage_index].filtered += increment;
        route.stats.filtered += increment;
    }

    fn report_failure(&mut self, message: &Message, error: &str) {
        if self.is_over_budget(message) {
            return;
        }
        self.has_disposition = true;
        self.executor.stage_stats_mut(self.stage_index).errors += self.executor.counter_increment();
        self.executor.handle_failure(FailurePoint::Stage(self.stage_index), message, error);
    }

    #[cold]
    fn report_warning(&mut self, warning: &InputWarning) {
        if self.executor.is_retained {
            return;
        }
        if let InputWarning::UnusableValue { .. } = warning {
            self.executor.stage_stats_mut(self.stage_index).unusable += 1;
        }
        let route = &self.executor.routes[self.executor.route_index];
        self.executor.outputs.report_warning(&route.id, &route.stage_stats[self.stage_index].place, warning);
    }

    fn send_request(&mut self, message: &Message, since_ms: i64) -> Option<i64> {
        let source = &self.executor.routes[self.executor.route_index].source;
        let limiter = &mut self.executor.state.request_limiter;
        match limiter.check_request(source, message.delivery.topic, since_ms, message.stage_time.epoch_ms) {
            RateDecision::Send => {
                if let Err(error) = self.executor.send_output(self.side_pipeline.output_index, message) {
                    self.report_failure(message, &error);
                }
                None
            }
            RateDecision::AlreadySent => None,
            RateDecision::WaitUntil(retry_ms) => Some(retry_ms),
        }
    }
}
