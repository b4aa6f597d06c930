//! The [`Transport`] trait, and the loop that connects a transport to its `PubSubConnection` through channels.

use std::io;

use bytes::Bytes;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::client::connection_monitor::CONNECT_TIMEOUT;
use crate::client::{FailureKind, Publish};
use crate::message::Delivery;
use crate::message::topic::Filter;

/// Identifies a subscription on one connection. A later subscription has a higher id.
pub type SubscriptionId = usize;

/// One open connection to a publish/subscribe system. Any error closes it.
///
/// Results are appended to `events`, either by the call that makes the request or by a later
/// [`Self::receive`].
pub trait Transport: Send {
    /// Requests a subscription. Its result is a [`TransportEvent::Subscribed`].
    fn subscribe(
        &mut self,
        _id: SubscriptionId,
        _filter: Filter,
        _events: &mut Vec<TransportEvent>,
    ) -> impl Future<Output = io::Result<()>> + Send {
        async { Err(io::ErrorKind::Unsupported.into()) }
    }

    fn unsubscribe(&mut self, _id: SubscriptionId) -> impl Future<Output = io::Result<()>> + Send {
        async { Ok(()) }
    }

    /// Sends publishes, given with their sequence numbers. The result of each is a [`TransportEvent::Published`].
    fn publish(
        &mut self,
        _batch: Vec<(u64, Publish)>,
        _events: &mut Vec<TransportEvent>,
    ) -> impl Future<Output = io::Result<()>> + Send {
        async { Err(io::ErrorKind::Unsupported.into()) }
    }

    /// Waits for network activity, which may produce no event. It must be safe to cancel.
    fn receive(&mut self, events: &mut Vec<TransportEvent>) -> impl Future<Output = io::Result<()>> + Send;

    /// Writes any buffered output before the connection is closed.
    fn flush(&mut self) -> impl Future<Output = io::Result<()>> + Send {
        async { Ok(()) }
    }
}

pub enum TransportCommand {
    Subscribe(SubscriptionId, Filter),
    Unsubscribe(SubscriptionId),
    Publish(Vec<(u64, Publish)>),
}

pub enum TransportEvent {
    Connected,
    Subscribed {
        id: SubscriptionId,
        error: Option<String>,
    },
    /// `subscription_id` is the subscription that this copy was sent for. It is `None` if the system sends one
    /// copy of every message, whatever the filters are.
    Message {
        subscription_id: Option<SubscriptionId>,
        message: ReceivedMessage,
    },
    Published {
        sequence_number: u64,
        failure: Option<(FailureKind, String)>,
    },
    /// This many messages were discarded because too many were waiting to be processed.
    Discarded(u64),
    /// The connection attempt failed, or the connection was closed. This is the last event.
    Failed(String),
}

pub struct ReceivedMessage {
    pub topic: String,
    pub payload: Bytes,
    /// The reason that the message cannot be processed.
    pub error: Option<String>,
}

impl ReceivedMessage {
    pub fn to_delivery(&self, recv_ms: i64) -> Delivery<'_> {
        Delivery { topic: &self.topic, payload: &self.payload, recv_ms, ..Delivery::default() }
    }
}

/// The transport task's ends of its channels.
pub struct TransportChannels {
    pub commands: mpsc::UnboundedReceiver<TransportCommand>,
    pub events: mpsc::Sender<TransportEvent>,
}

impl TransportChannels {
    /// Awaits `connecting`, then executes commands and forwards events until the command channel is closed.
    pub async fn serve<T: Transport>(&mut self, connecting: impl Future<Output = io::Result<T>>) -> io::Result<()> {
        let mut transport = timeout(CONNECT_TIMEOUT, connecting).await??;
        let mut events = vec![TransportEvent::Connected];
        loop {
            for event in events.drain(..) {
                // The receiver is dropped at close, when the remaining commands must still be executed.
                self.events.send(event).await.ok();
            }
            let command = tokio::select! {
                biased;
                command = self.commands.recv() => command,
                result = transport.receive(&mut events) => {
                    result?;
                    continue;
                }
            };
            match command {
                Some(TransportCommand::Subscribe(id, filter)) => transport.subscribe(id, filter, &mut events).await?,
                Some(TransportCommand::Unsubscribe(id)) => transport.unsubscribe(id).await?,
                Some(TransportCommand::Publish(batch)) => transport.publish(batch, &mut events).await?,
                None => return transport.flush().await,
            }
        }
    }
}

/// Appends a successful [`TransportEvent::Published`] for each publish in `batch`.
pub fn confirm_batch(batch: &[(u64, Publish)], events: &mut Vec<TransportEvent>) {
    events
        .extend(batch.iter().map(|&(sequence_number, _)| TransportEvent::Published { sequence_number, failure: None }));
}
