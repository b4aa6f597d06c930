//! [`PubSubConnection`], which keeps a `Transport` connected and queues its input and output.

use std::collections::{BTreeSet, VecDeque};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::subscription_set::SubscriptionSet;
use super::transport::{ReceivedMessage, TransportChannels, TransportCommand, TransportEvent};
use super::{PubSubAddress, PubSubOptions};
use crate::client::connection_monitor::{CLOSE_TIMEOUT, ConnectionMonitor, MAX_LOCAL_RETRY_DELAY};
use crate::client::{CloseFuture, Outbox, Publisher, describe_oversize_message};
use crate::message::topic::Filter;
use crate::observability::Events;

/// The receive queue counts as full at this size.
const MAX_RECEIVE_QUEUE_BYTES: usize = 16 << 20;
/// Messages are discarded above this size. The margin is for those that were already read when the queue filled.
const DISCARD_THRESHOLD_BYTES: usize = MAX_RECEIVE_QUEUE_BYTES + (1 << 20);
const EVENT_CHANNEL_CAPACITY: usize = 256;

pub enum PubSubEvent {
    Connected,
    /// The peer has granted a subscription, or has rejected it with `error`.
    Subscribed {
        filter: Filter,
        error: Option<String>,
    },
    Message(ReceivedMessage),
}

impl PubSubEvent {
    fn size_bytes(&self) -> usize {
        match self {
            Self::Message(message) => message.topic.len() + message.payload.len() + size_of::<Self>(),
            _ => 0,
        }
    }
}

pub struct PubSubConnection {
    options: PubSubOptions,
    monitor: ConnectionMonitor,
    task: Option<TransportTask>,
    requested_filters: BTreeSet<Filter>,
    subscriptions: SubscriptionSet,
    outbox: Outbox,
    receive_queue: VecDeque<PubSubEvent>,
    receive_queue_bytes: usize,
    lost_message_count: u64,
}

/// The task of one connection attempt. Dropping it aborts the task.
struct TransportTask {
    commands: mpsc::UnboundedSender<TransportCommand>,
    events: mpsc::Receiver<TransportEvent>,
    join_set: JoinSet<()>,
}

impl PubSubConnection {
    /// The connection is established by [`Self::poll_transfer`]. `name` identifies it in logs and events.
    pub fn new(name: &str, options: PubSubOptions, events: Events) -> Self {
        PubSubConnection {
            options,
            monitor: ConnectionMonitor::new(name, events),
            task: None,
            requested_filters: BTreeSet::new(),
            subscriptions: SubscriptionSet::default(),
            outbox: Outbox::default(),
            receive_queue: VecDeque::new(),
            receive_queue_bytes: 0,
            lost_message_count: 0,
        }
    }

    /// Applies `options` if they have the same address, and returns whether it did.
    pub fn try_update_options(&mut self, options: PubSubOptions) -> bool {
        let is_same_address = options.address == self.options.address;
        if is_same_address {
            self.options = options;
        }
        is_same_address
    }

    /// Applies `options`, and reconnects if their address differs. Queued messages and publishes are kept.
    pub fn reconfigure(&mut self, options: PubSubOptions) {
        if options.address != self.options.address {
            self.task = None;
            self.monitor.reset();
            self.outbox.handle_disconnect(false);
        }
        self.options = options;
    }

    pub fn is_connected(&self) -> bool {
        self.monitor.is_connected()
    }

    /// Returns whether the peer has responded to the subscription request for every filter.
    pub fn is_subscribed(&self) -> bool {
        self.is_connected() && self.subscriptions.is_confirmed()
    }

    /// Returns the reason for the current outage.
    pub fn last_error(&self) -> Option<&str> {
        self.monitor.last_error()
    }

    /// Restarts a pending reconnect without its delay, because the peer is known to be available.
    pub fn skip_retry_delay(&mut self) {
        if self.last_error().is_some() {
            self.task = None;
            self.monitor.skip_retry_delay();
        }
    }

    /// Replaces the filters, on this connection and on every later one.
    pub fn set_filters(&mut self, filters: impl IntoIterator<Item = Filter>) {
        self.requested_filters = filters.into_iter().collect();
        self.update_subscriptions();
    }

    /// Removes the next event from the receive queue. A message stays queued unless `accepts_messages` is true.
    pub fn pop_event(&mut self, accepts_messages: bool) -> Option<PubSubEvent> {
        let event =
            self.receive_queue.pop_front_if(|event| accepts_messages || !matches!(event, PubSubEvent::Message(_)))?;
        self.receive_queue_bytes -= event.size_bytes();
        Some(event)
    }

    pub fn has_events(&self) -> bool {
        !self.receive_queue.is_empty()
    }

    /// Returns whether further reading would soon discard messages.
    pub fn is_receive_queue_full(&self) -> bool {
        self.receive_queue_bytes >= MAX_RECEIVE_QUEUE_BYTES
    }

    /// Returns the number of messages that were discarded since the last call because the receive queue was full.
    pub fn take_lost_message_count(&mut self) -> u64 {
        std::mem::take(&mut self.lost_message_count)
    }

    /// Passes unsent publishes to the transport, up to the limit on unconfirmed ones.
    pub fn send_publishes(&mut self) {
        if !self.is_connected() {
            return;
        }
        let mut batch = Vec::new();
        while let Some(unsent) = self.outbox.next_unsent(self.options.address.max_in_flight()) {
            let sequence_number = unsent.sequence_number;
            let publish = unsent.publish.clone();
            if !publish.at_least_once {
                self.outbox.complete(sequence_number, None);
            }
            batch.push((sequence_number, publish));
        }
        if !batch.is_empty() {
            self.send_command(TransportCommand::Publish(batch));
        }
    }

    /// Connects and, if `should_read` is true, receives events. It is ready when the connection's state has changed.
    /// It must be called within a Tokio runtime.
    pub fn poll_transfer(&mut self, context: &mut Context, should_read: bool) -> Poll<()> {
        let task = self.task.get_or_insert_with(|| TransportTask::spawn(&self.options, &self.monitor));
        if !should_read {
            return Poll::Pending;
        }
        let mut events = Vec::new();
        if ready!(task.events.poll_recv_many(context, &mut events, EVENT_CHANNEL_CAPACITY)) == 0 {
            events.push(TransportEvent::Failed("the connection's task ended unexpectedly".into()));
        }
        events.into_iter().for_each(|event| self.handle_transport_event(event));
        Poll::Ready(())
    }

    /// Lets the transport write the publishes that it was given, then disconnects.
    pub fn close(&mut self) -> CloseFuture {
        let join_set = self.task.take().filter(|_| self.is_connected()).map(|task| task.join_set);
        self.monitor.reset();
        let closing = async {
            if let Some(mut join_set) = join_set {
                timeout(CLOSE_TIMEOUT, join_set.join_next()).await.ok();
            }
        };
        closing.boxed()
    }

    fn handle_transport_event(&mut self, event: TransportEvent) {
        match event {
            TransportEvent::Connected => {
                self.monitor.record_connect(&self.options.address);
                self.subscriptions = SubscriptionSet::default();
                self.update_subscriptions();
                self.receive_queue.push_back(PubSubEvent::Connected);
            }
            TransportEvent::Subscribed { id, error } => {
                if let Some(filter) = self.subscriptions.handle_response(id, error.is_none()) {
                    self.receive_queue.push_back(PubSubEvent::Subscribed { filter, error });
                }
            }
            TransportEvent::Message { subscription_id, message } => {
                if self.subscriptions.accept_copy(&message.topic, subscription_id) {
                    self.queue_message(message);
                }
            }
            TransportEvent::Published { sequence_number, failure } => self.outbox.complete(sequence_number, failure),
            TransportEvent::Discarded(count) => self.lost_message_count += count,
            TransportEvent::Failed(error) => {
                let is_nucleus_unreachable =
                    !self.is_connected() && matches!(self.options.address, PubSubAddress::Greengrass(..));
                self.task = None;
                self.outbox.handle_disconnect(true);
                self.monitor.record_disconnect(&self.options.address, Some(&error));
                if is_nucleus_unreachable {
                    self.monitor.limit_retry_delay(MAX_LOCAL_RETRY_DELAY);
                }
            }
        }
    }

    fn queue_message(&mut self, mut message: ReceivedMessage) {
        if self.receive_queue_bytes > DISCARD_THRESHOLD_BYTES {
            self.lost_message_count += 1;
            return;
        }
        let size_bytes = message.topic.len() + message.payload.len();
        if size_bytes > self.options.max_message_bytes {
            message.payload = Bytes::new();
            message.error = Some(describe_oversize_message(size_bytes));
        } else if message.topic.len() > usize::from(u16::MAX) {
            message.error = Some(format!("the topic has {} bytes; the limit is 65,535", message.topic.len()));
        }
        let event = PubSubEvent::Message(message);
        self.receive_queue_bytes += event.size_bytes();
        self.receive_queue.push_back(event);
    }

    fn update_subscriptions(&mut self) {
        if self.is_connected() {
            for command in self.subscriptions.update_filters(&self.requested_filters) {
                self.send_command(command);
            }
        }
    }

    fn send_command(&self, command: TransportCommand) {
        if let Some(task) = &self.task {
            // If the task has ended, its `Failed` event follows, and the next connection repeats the request.
            task.commands.send(command).ok();
        }
    }
}

impl Publisher for PubSubConnection {
    fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    fn outbox_mut(&mut self) -> &mut Outbox {
        &mut self.outbox
    }
}

impl TransportTask {
    fn spawn(options: &PubSubOptions, monitor: &ConnectionMonitor) -> Self {
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let (event_sender, events) = mpsc::channel(EVENT_CHANNEL_CAPACITY);
        let mut channels = TransportChannels { commands: command_receiver, events: event_sender };
        let address = options.address.clone();
        let delay = monitor.compute_retry_delay();
        let mut join_set = JoinSet::new();
        join_set.spawn(async move {
            sleep(delay).await;
            if let Err(error) = address.run_transport(&mut channels).await {
                channels.events.send(TransportEvent::Failed(error.to_string())).await.ok();
            }
        });
        TransportTask { commands, events, join_set }
    }
}
