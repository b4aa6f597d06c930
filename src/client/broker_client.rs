//! [`BrokerClient`], a handle to a `Connection` that runs in its own task. The control plane, the
//! broker sinks and the command-line tools use it.

use std::sync::{Arc, mpsc as blocking};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::connection::{Connection, ConnectionEvent, SubscriptionMode};
use super::{ConnectionOptions, Outbox, Publish, PublishFailure, Publisher};
use crate::message::time::read_monotonic_ms;
use crate::observability::Events;

/// Best-effort publishes are dropped while this many bytes are unconfirmed.
const MAX_BEST_EFFORT_BYTES: usize = 8 << 20;
/// The `sender_index` of a best-effort publish, whose failure is only logged.
const BEST_EFFORT_SENDER: u32 = u32::MAX;
/// Further events are dropped while this many are unread.
const MAX_QUEUED_EVENTS: usize = 256;
/// How long [`BrokerClient::close`] waits for queued publishes to be confirmed.
const FLUSH_TIMEOUT_MS: i64 = 500;
/// The same if a batch is pending. Its sink has already stopped waiting, so the broker is unresponsive.
const UNRESPONSIVE_FLUSH_TIMEOUT_MS: i64 = 20;

#[derive(Clone)]
pub struct BrokerClient {
    commands: mpsc::UnboundedSender<ClientCommand>,
    status: Arc<Mutex<ConnectionStatus>>,
}

#[derive(Default)]
struct ConnectionStatus {
    is_connected: bool,
    last_error: Option<String>,
    unconfirmed_bytes: usize,
}

enum ClientCommand {
    PublishBestEffort(Publish),
    PublishBatch(Vec<Publish>, blocking::Sender<Vec<PublishFailure>>),
    Reconfigure(ConnectionOptions, Vec<String>),
    Close,
}

pub enum ClientEvent {
    Connected,
    IncomingRequest(IncomingRequest),
}

/// A message that matched one of the client's filters.
pub struct IncomingRequest {
    pub topic: String,
    pub payload: Vec<u8>,
    pub response_topic: Option<String>,
    pub correlation_data: Option<Vec<u8>>,
}

impl BrokerClient {
    /// Starts the client's task on the current Tokio runtime. Retained messages on `filters` are ignored.
    pub fn spawn(
        name: &str,
        options: ConnectionOptions,
        filters: Vec<String>,
        events: Events,
    ) -> (Self, mpsc::Receiver<ClientEvent>, JoinHandle<()>) {
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let (client_events, event_receiver) = mpsc::channel(MAX_QUEUED_EVENTS);
        let client = BrokerClient { commands, status: Arc::default() };
        let task = ClientTask {
            connection: Connection::new(name, options, events.clone()),
            name: name.into(),
            events,
            filters,
            client_events,
            status: client.status.clone(),
            pending_batch: None,
            close_deadline_ms: None,
        };
        (client, event_receiver, tokio::spawn(task.run_event_loop(command_receiver)))
    }

    /// Queues `publish` without waiting for a confirmation. Returns false, and drops it, if the client is
    /// disconnected or its queue is full.
    pub fn try_publish(&self, publish: Publish) -> bool {
        let mut status = self.status.lock();
        if !status.is_connected || status.unconfirmed_bytes >= MAX_BEST_EFFORT_BYTES {
            return false;
        }
        status.unconfirmed_bytes += publish.size_bytes();
        let publish = Publish { sender_index: BEST_EFFORT_SENDER, ..publish };
        self.commands.send(ClientCommand::PublishBestEffort(publish)).is_ok()
    }

    /// Publishes `batch`, reconnecting as often as necessary. The returned channel receives the failures once
    /// every publish is complete. Only one batch may be pending.
    pub fn publish_batch(&self, batch: Vec<Publish>) -> blocking::Receiver<Vec<PublishFailure>> {
        let (sender, receiver) = blocking::channel();
        self.commands.send(ClientCommand::PublishBatch(batch, sender)).ok();
        receiver
    }

    /// Applies the settings of a reload, and reconnects if they require it.
    pub fn reconfigure(&self, options: ConnectionOptions, filters: Vec<String>) {
        self.commands.send(ClientCommand::Reconfigure(options, filters)).ok();
    }

    pub fn is_connected(&self) -> bool {
        self.status.lock().is_connected
    }

    /// Returns the reason for the current outage.
    pub fn last_error(&self) -> Option<String> {
        self.status.lock().last_error.clone()
    }

    /// Ends the task once the queued publishes are confirmed or [`FLUSH_TIMEOUT_MS`] has elapsed.
    pub fn close(&self) {
        self.commands.send(ClientCommand::Close).ok();
    }

    pub async fn wait_until_closed(&self) {
        self.commands.closed().await;
    }
}

struct ClientTask {
    connection: Connection,
    name: String,
    events: Events,
    filters: Vec<String>,
    client_events: mpsc::Sender<ClientEvent>,
    status: Arc<Mutex<ConnectionStatus>>,
    pending_batch: Option<PendingBatch>,
    close_deadline_ms: Option<i64>,
}

struct PendingBatch {
    /// The sequence number that follows the batch's last publish.
    end_sequence_number: u64,
    failure_sender: blocking::Sender<Vec<PublishFailure>>,
}

impl ClientTask {
    async fn run_event_loop(mut self, mut command_receiver: mpsc::UnboundedReceiver<ClientCommand>) {
        let mut commands = Vec::new();
        loop {
            self.forward_events();
            let now_ms = read_monotonic_ms();
            let output_deadline_ms = self.connection.poll_output(now_ms);
            self.report_status();
            if let Some(deadline_ms) = self.close_deadline_ms
                && (now_ms >= deadline_ms || self.connection.outbox().is_empty() || !self.connection.is_connected())
            {
                return self.connection.close().await;
            }

            let deadline_ms = output_deadline_ms.into_iter().chain(self.close_deadline_ms).min();
            let wait = Duration::from_millis(deadline_ms.map_or(0, |ms| ms - now_ms).max(0) as u64);
            tokio::select! {
                () = self.connection.transfer() => {}
                () = tokio::time::sleep(wait), if deadline_ms.is_some() => {}
                count = command_receiver.recv_many(&mut commands, 1024), if self.close_deadline_ms.is_none() => {
                    if count == 0 {
                        commands.push(ClientCommand::Close);
                    }
                }
            }
            for command in commands.drain(..) {
                self.execute_command(command).await;
            }
        }
    }

    async fn execute_command(&mut self, command: ClientCommand) {
        match command {
            ClientCommand::PublishBestEffort(publish) => self.connection.outbox_mut().push(publish),
            ClientCommand::PublishBatch(batch, failure_sender) => {
                // A reload during an outage replaces the sink. The new sink sends the abandoned records again.
                if self.pending_batch.is_some() && !self.connection.is_connected() {
                    *self.connection.outbox_mut() = Outbox::default();
                }
                let outbox = self.connection.outbox_mut();
                batch.into_iter().for_each(|publish| outbox.push(publish));
                self.pending_batch =
                    Some(PendingBatch { end_sequence_number: outbox.next_sequence_number(), failure_sender });
            }
            ClientCommand::Reconfigure(options, filters) => {
                if filters != self.filters || !self.connection.try_update_options(&options) {
                    self.filters = filters;
                    self.replace_connection(options).await;
                }
            }
            ClientCommand::Close => {
                let is_unresponsive = self.pending_batch.is_some();
                let timeout_ms = if is_unresponsive { UNRESPONSIVE_FLUSH_TIMEOUT_MS } else { FLUSH_TIMEOUT_MS };
                self.close_deadline_ms = Some(read_monotonic_ms() + timeout_ms);
            }
        }
    }

    /// The new connection sends the publishes that the old one did not complete.
    async fn replace_connection(&mut self, options: ConnectionOptions) {
        self.connection.close().await;
        let mut outbox = std::mem::take(self.connection.outbox_mut());
        outbox.handle_disconnect(false);
        self.connection = Connection::new(&self.name, options, self.events.clone());
        *self.connection.outbox_mut() = outbox;
    }

    fn forward_events(&mut self) {
        let mut has_connected = false;
        self.connection.process_events(|event| match event {
            ConnectionEvent::Connected => has_connected = true,
            ConnectionEvent::Message { delivery, .. } if delivery.retained => {}
            ConnectionEvent::Message { delivery, response_topic, correlation_data } => {
                let request = IncomingRequest {
                    topic: delivery.topic.into(),
                    payload: delivery.payload.into(),
                    response_topic: response_topic.map(Into::into),
                    correlation_data: correlation_data.map(Into::into),
                };
                self.client_events.try_send(ClientEvent::IncomingRequest(request)).ok();
            }
            ConnectionEvent::SubscriptionRejected => {
                tracing::warn!("the broker refused a subscription to {}", self.filters.join(" or "));
            }
        });
        if has_connected {
            self.connection.subscribe(&self.filters, SubscriptionMode::Requests);
            // The event's receiver may publish at once, which requires the status to be current.
            self.status.lock().is_connected = true;
            self.client_events.try_send(ClientEvent::Connected).ok();
        }
    }

    fn report_status(&mut self) {
        let outbox = self.connection.outbox_mut();
        let completed = outbox.completed_sequence_number();
        if self.pending_batch.as_ref().is_none_or(|batch| completed >= batch.end_sequence_number) {
            let mut failures = outbox.take_failures();
            for failure in failures.extract_if(.., |failure| failure.publish.sender_index == BEST_EFFORT_SENDER) {
                tracing::debug!("the publish to {} failed: {}", failure.publish.topic, failure.reason);
            }
            if let Some(batch) = self.pending_batch.take() {
                batch.failure_sender.send(failures).ok();
            }
        }
        *self.status.lock() = ConnectionStatus {
            unconfirmed_bytes: outbox.size_bytes(),
            is_connected: self.connection.is_connected(),
            last_error: self.connection.last_error().map(Into::into),
        };
    }
}
