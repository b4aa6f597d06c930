//! [`PubSubSource`], which reads Greengrass IPC, Redis or ZeroMQ through a `PubSubConnection`.
//!
//! These systems do not redeliver messages, so the source has no acknowledgements and no saved state.

use std::collections::BTreeSet;
use std::task::{Context, Poll};

use super::{RouteRequirements, Source, SourceHandler, SourceSpec, SourceStatus};
use crate::client::pubsub::{PubSubConnection, PubSubEvent, PubSubOptions};
use crate::client::{CloseFuture, ConnectionHealth, Publisher, ReceiveEvent};
use crate::message::topic::Filter;
use crate::observability::Events;
use crate::route::ClockReading;

pub struct PubSubSource {
    connection: PubSubConnection,
    rejected_filters: BTreeSet<String>,
    events: Events,
}

impl PubSubSource {
    pub fn new(name: &str, options: PubSubOptions, requirements: &RouteRequirements, events: Events) -> Self {
        let mut connection = PubSubConnection::new(name, options, events.clone());
        connection.set_filters(clone_filters(requirements));
        PubSubSource { connection, rejected_filters: BTreeSet::new(), events }
    }
}

impl Source for PubSubSource {
    fn get_status(&self, _now_ms: i64) -> SourceStatus {
        SourceStatus {
            is_connected: self.connection.is_connected(),
            is_subscribed: self.connection.is_subscribed(),
            has_queued_events: self.connection.has_events(),
            is_queue_full: self.connection.is_receive_queue_full(),
            awaits_confirmation: !self.connection.outbox().is_empty(),
            // Older Greengrass nuclei ignore the request to exclude a component's own messages.
            receives_own_publishes: true,
            ..SourceStatus::default()
        }
    }

    fn get_health(&self) -> ConnectionHealth {
        ConnectionHealth {
            is_connected: self.connection.is_connected(),
            last_error: self.connection.last_error().map(Into::into),
            rejected_filters: self.rejected_filters.clone(),
        }
    }

    fn poll_batch(&mut self, now: ClockReading, handler: &mut dyn SourceHandler) {
        let is_closed = handler.is_closed();
        while let Some(event) = self.connection.pop_event(is_closed || handler.accepts_messages()) {
            match event {
                PubSubEvent::Connected => {
                    handler.handle_event(ReceiveEvent::Connected { echoes: true });
                    handler.handle_event(ReceiveEvent::Drained);
                }
                PubSubEvent::Subscribed { filter, error: None } => {
                    self.rejected_filters.remove(filter.as_str());
                    tracing::info!("subscribed to {}", filter.as_str());
                }
                PubSubEvent::Subscribed { filter, error: Some(error) } => {
                    self.rejected_filters.insert(filter.as_str().into());
                    let message = format_args!("the subscription was rejected ({error}); check the access rules");
                    self.events.emit("subscription-refused", &[("filter", filter.as_str())], message);
                }
                PubSubEvent::Message(_) if is_closed => {}
                PubSubEvent::Message(message) => {
                    let delivery = &message.to_delivery(now.wall_ms);
                    handler.handle_event(match &message.error {
                        Some(error) => ReceiveEvent::Unreadable(delivery, error),
                        None => ReceiveEvent::Message(delivery),
                    });
                }
            }
            if handler.should_yield() {
                return;
            }
        }
    }

    fn poll_output(&mut self, _now_ms: i64, _is_reading: bool) -> Option<i64> {
        self.connection.send_publishes();
        None
    }

    fn take_lost_message_count(&mut self) -> u64 {
        self.connection.take_lost_message_count()
    }

    fn reconfigure(&mut self, spec: &SourceSpec, requirements: &RouteRequirements) -> bool {
        let SourceSpec::PubSub(options) = spec else { return false };
        self.connection.reconfigure(options.clone());
        self.connection.set_filters(clone_filters(requirements));
        true
    }

    fn as_publisher(&self) -> Option<&dyn Publisher> {
        Some(&self.connection)
    }

    fn as_publisher_mut(&mut self) -> Option<&mut dyn Publisher> {
        Some(&mut self.connection)
    }

    fn poll_transfer(&mut self, context: &mut Context, _now_ms: i64, should_read: bool) -> Poll<()> {
        self.connection.poll_transfer(context, should_read)
    }

    fn skip_retry_delay(&mut self) {
        self.connection.skip_retry_delay();
    }

    fn close(&mut self) -> CloseFuture {
        self.connection.close()
    }
}

fn clone_filters(requirements: &RouteRequirements) -> impl Iterator<Item = Filter> {
    requirements.filters.iter().map(|(filter, _)| filter.clone())
}
