//! [`PassiveSubscriber`], with which the console observes messages without affecting their delivery.

use std::time::Duration;

use tokio::time::timeout;

use super::ConnectionOptions;
use super::connection::{Connection, ConnectionEvent, SubscriptionMode};
use crate::message::Delivery;
use crate::message::time::read_monotonic_ms;
use crate::observability::Events;

/// A QoS 0 subscriber with a random client id.
pub struct PassiveSubscriber {
    connection: Connection,
    filters: Vec<String>,
    is_suspended: bool,
    has_rejected_subscription: bool,
}

impl PassiveSubscriber {
    pub fn new(name: &str, options: &ConnectionOptions, filters: Vec<String>) -> Self {
        let options = options.with_mqtt_options(|mqtt| {
            mqtt.client_id = format!("{}-{:06x}", mqtt.client_id, fastrand::u32(..1 << 24));
            mqtt.will = None;
        });
        let connection = Connection::new(name, options, Events::default());
        PassiveSubscriber { connection, filters, is_suspended: false, has_rejected_subscription: false }
    }

    /// Waits up to `max_wait` for messages, and passes each one to `handle_message`.
    pub async fn receive_messages(&mut self, max_wait: Duration, mut handle_message: impl FnMut(&Delivery)) {
        self.connection.poll_output(read_monotonic_ms());
        timeout(max_wait, self.connection.transfer()).await.ok();
        let mut has_connected = false;
        self.connection.process_events(|event| match event {
            ConnectionEvent::Connected => has_connected = true,
            ConnectionEvent::Message { delivery, .. } => handle_message(delivery),
            ConnectionEvent::SubscriptionRejected => self.has_rejected_subscription = true,
        });
        if has_connected && !self.is_suspended {
            self.connection.subscribe(&self.filters, SubscriptionMode::Passive { includes_retained: true });
        }
    }

    /// Unsubscribes while `is_suspended` is true, so that a high message rate loads neither side.
    pub fn set_suspended(&mut self, is_suspended: bool) {
        let was_suspended = std::mem::replace(&mut self.is_suspended, is_suspended);
        if was_suspended == is_suspended || !self.connection.is_connected() {
            return;
        }
        if is_suspended {
            self.connection.unsubscribe(&self.filters);
        } else {
            self.connection.subscribe(&self.filters, SubscriptionMode::Passive { includes_retained: false });
        }
    }

    /// Returns the connection error or the rejected subscription that prevents messages from arriving.
    pub fn last_error(&self) -> Option<String> {
        if let Some(error) = self.connection.last_error() {
            return Some(error.into());
        }
        self.has_rejected_subscription
            .then(|| format!("the broker refused a subscription to {}", self.filters.join(" or ")))
    }

    pub async fn close(mut self) {
        self.connection.close().await;
    }
}
