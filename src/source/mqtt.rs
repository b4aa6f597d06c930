//! [`MqttSource`], which reads an MQTT broker through an `MqttConsumer` with a persistent session.

use std::task::{Context, Poll};

use super::{CommitPriority, RouteRequirements, Source, SourceHandler, SourceSpec, SourceStatus, format_state_name};
use crate::client::mqtt::{MqttConsumer, MqttOptions, Session, Socket};
use crate::client::{CloseFuture, ConnectionHealth, Outbox, Publisher, ReceiveEvent};
use crate::message::topic::Filter;
use crate::observability::Events;
use crate::route::ClockReading;
use crate::storage::{RecoveredState, StateSet};

pub struct MqttSource {
    consumer: MqttConsumer,
    socket: Socket,
    is_stopping: bool,
}

impl MqttSource {
    pub(super) fn new(
        name: &str,
        options: MqttOptions,
        requirements: &RouteRequirements,
        recovered: &mut RecoveredState,
        events: Events,
    ) -> anyhow::Result<Self> {
        let state_name = format_state_name(name, "mqtt");
        let consumer = MqttConsumer::new(&state_name, options, iter_filters(requirements), recovered, events.clone())?;
        Ok(MqttSource { consumer, socket: Socket::new(name, events), is_stopping: false })
    }

    /// Returns the protocol state machine, so that a simulation can transfer its bytes without a socket.
    pub fn session_mut(&mut self) -> &mut Session {
        &mut self.consumer.session
    }
}

impl Source for MqttSource {
    fn get_status(&self, now_ms: i64) -> SourceStatus {
        let consumer = &self.consumer;
        let session = &consumer.session;
        SourceStatus {
            is_connected: session.is_connected(),
            is_subscribed: consumer.is_subscribed(),
            has_queued_events: session.has_events(),
            is_queue_full: session.is_receive_queue_full(),
            last_sequence_number: consumer.position(),
            unacknowledged_count: consumer.unacknowledged_count(),
            expects_more_input: consumer.is_leaving_share_groups(now_ms),
            awaits_confirmation: !session.outbox.is_empty() || !consumer.is_fully_confirmed(),
            receives_own_publishes: consumer.receives_own_publishes(),
            needs_immediate_reads: false,
            commit_priority: if consumer.is_dirty() { CommitPriority::Low } else { CommitPriority::None },
        }
    }

    fn get_health(&self) -> ConnectionHealth {
        ConnectionHealth {
            is_connected: self.consumer.session.is_connected(),
            last_error: self.socket.last_error().map(Into::into),
            rejected_filters: self.consumer.rejected_filters.clone(),
        }
    }

    fn poll_batch(&mut self, now: ClockReading, handler: &mut dyn SourceHandler) {
        if handler.is_closed() {
            self.consumer.session.discard_unacknowledged();
        }
        loop {
            let accepts_messages = handler.accepts_messages();
            let handle_event = |event: ReceiveEvent| handler.handle_event(event);
            let had_event =
                self.consumer.process_next_event(accepts_messages, now.wall_ms, now.monotonic_ms, handle_event);
            if !had_event || handler.should_yield() {
                break;
            }
        }
        if handler.is_catching_up() {
            self.consumer.start_backlog_probe(now.monotonic_ms);
        }
    }

    fn acknowledge_through(&mut self, sequence_number: u64) {
        // Positions count from 0, so the delivery with sequence number n is the last one before position n.
        self.consumer.acknowledge_before(sequence_number);
    }

    fn poll_output(&mut self, now_ms: i64, is_reading: bool) -> Option<i64> {
        if !is_reading {
            self.consumer.session.reset_receive_timeout(now_ms);
        }
        self.consumer.poll(now_ms, self.is_stopping)
    }

    fn take_lost_message_count(&mut self) -> u64 {
        std::mem::take(&mut self.consumer.session.lost_qos0_count)
    }

    fn write_checkpoint(&mut self, is_snapshot: bool, states: &mut StateSet) -> bool {
        self.consumer.save_state(is_snapshot, states);
        false
    }

    fn reconfigure(&mut self, spec: &SourceSpec, requirements: &RouteRequirements) -> bool {
        let SourceSpec::Mqtt(options) = spec else { return false };
        self.consumer.change_filters(iter_filters(requirements));
        self.socket.reconfigure(&mut self.consumer.session, MqttOptions::clone(options));
        true
    }

    fn resubscribe(&mut self, now_ms: i64) {
        self.consumer.resubscribe(now_ms);
    }

    fn unsubscribe_all(&mut self, now_ms: i64) {
        self.consumer.change_filters(std::iter::empty());
        self.consumer.resubscribe(now_ms);
    }

    fn begin_stop(&mut self, now_ms: i64) {
        self.is_stopping = true;
        self.consumer.leave_share_groups(now_ms);
    }

    fn as_publisher(&self) -> Option<&dyn Publisher> {
        Some(self)
    }

    fn as_publisher_mut(&mut self) -> Option<&mut dyn Publisher> {
        Some(self)
    }

    fn poll_transfer(&mut self, context: &mut Context, _now_ms: i64, should_read: bool) -> Poll<()> {
        self.socket.poll_transfer(context, &mut self.consumer.session, should_read)
    }

    fn skip_retry_delay(&mut self) {
        self.socket.skip_retry_delay();
    }

    fn close(&mut self) -> CloseFuture {
        self.socket.close(&mut self.consumer.session)
    }
}

/// Publishing on the subscribed connection lets an MQTT 5 broker withhold the processor's own messages (No Local).
impl Publisher for MqttSource {
    fn outbox(&self) -> &Outbox {
        &self.consumer.session.outbox
    }

    fn outbox_mut(&mut self) -> &mut Outbox {
        &mut self.consumer.session.outbox
    }
}

fn iter_filters(requirements: &RouteRequirements) -> impl Iterator<Item = (&Filter, bool)> {
    requirements.filters.iter().map(|(filter, accepts_retained)| (filter, *accepts_retained))
}
