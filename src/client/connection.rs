//! [`Connection`], a connection without a persistent session. It hides the protocol from
//! `BrokerClient` and `PassiveSubscriber`.

use std::future::poll_fn;

use rumqttc::v5::mqttbytes::v5::RetainForwardRule;

use super::mqtt::packet::{self, ReceivedPublish, SubscribeOptions};
use super::mqtt::{MqttOptions, Session, SessionEvent, Socket};
use super::pubsub::{PubSubConnection, PubSubEvent};
use super::{CloseFuture, ConnectionOptions, Outbox, Publisher};
use crate::message::time::read_wall_clock_ms;
use crate::message::{Arena, Delivery};
use crate::observability::Events;

pub enum Connection {
    Mqtt(Box<Session>, Socket),
    PubSub(Box<PubSubConnection>),
}

pub enum ConnectionEvent<'a> {
    /// A connection was established. It has no subscriptions yet.
    Connected,
    Message {
        delivery: &'a Delivery<'a>,
        response_topic: Option<&'a str>,
        correlation_data: Option<&'a [u8]>,
    },
    SubscriptionRejected,
}

/// Selects the MQTT subscription options. Other protocols have none.
#[derive(Clone, Copy, PartialEq)]
pub enum SubscriptionMode {
    /// QoS 1, without retained messages or the connection's own publishes.
    Requests,
    /// QoS 0, so that the broker neither queues messages for the connection nor waits for it.
    Passive { includes_retained: bool },
}

impl Connection {
    /// The connection is established by [`Self::transfer`]. `name` identifies it in logs and events.
    pub fn new(name: &str, options: ConnectionOptions, events: Events) -> Self {
        match options {
            ConnectionOptions::Mqtt(options) => {
                Self::Mqtt(Session::new(with_clean_session(*options)).into(), Socket::new(name, events))
            }
            ConnectionOptions::PubSub(options) => Self::PubSub(PubSubConnection::new(name, options, events).into()),
        }
    }

    /// Applies `options` if that needs no new connection, and returns whether it did.
    pub fn try_update_options(&mut self, options: &ConnectionOptions) -> bool {
        match (self, options.clone()) {
            (Self::Mqtt(session, _), ConnectionOptions::Mqtt(options)) => {
                let options = with_clean_session(*options);
                let is_same_connection = options.is_same_connection(&session.options);
                if is_same_connection {
                    session.options = options;
                }
                is_same_connection
            }
            (Self::PubSub(connection), ConnectionOptions::PubSub(options)) => connection.try_update_options(options),
            _ => false,
        }
    }

    pub fn is_connected(&self) -> bool {
        match self {
            Self::Mqtt(session, _) => session.is_connected(),
            Self::PubSub(connection) => connection.is_connected(),
        }
    }

    /// Returns the reason for the current outage.
    pub fn last_error(&self) -> Option<&str> {
        match self {
            Self::Mqtt(_, socket) => socket.last_error(),
            Self::PubSub(connection) => connection.last_error(),
        }
    }

    pub fn subscribe(&mut self, filters: &[String], mode: SubscriptionMode) {
        match self {
            Self::Mqtt(session, _) => {
                let is_for_requests = mode == SubscriptionMode::Requests;
                for filter in filters {
                    session.subscribe(SubscribeOptions {
                        filter,
                        at_least_once: is_for_requests,
                        identifier: None,
                        no_local: is_for_requests,
                        retain_handling: match mode {
                            SubscriptionMode::Passive { includes_retained: true } => {
                                RetainForwardRule::OnEverySubscribe
                            }
                            _ => RetainForwardRule::Never,
                        },
                    });
                }
            }
            Self::PubSub(connection) => connection.set_filters(filters.iter().filter_map(|text| text.parse().ok())),
        }
    }

    /// Cancels the subscriptions to `filters`, which must be all the filters that were passed to [`Self::subscribe`].
    pub fn unsubscribe(&mut self, filters: &[String]) {
        match self {
            Self::Mqtt(session, _) => filters.iter().for_each(|filter| session.unsubscribe(filter)),
            Self::PubSub(connection) => connection.set_filters([]),
        }
    }

    /// Passes every queued event to `handle_event`. Unreadable and oversize messages are skipped.
    pub fn process_events(&mut self, mut handle_event: impl FnMut(ConnectionEvent)) {
        let recv_ms = read_wall_clock_ms();
        match self {
            Self::Mqtt(session, _) => {
                while let Some(event) = session.pop_event(true) {
                    process_mqtt_event(session, event, recv_ms, &mut handle_event);
                }
            }
            Self::PubSub(connection) => {
                while let Some(event) = connection.pop_event(true) {
                    match event {
                        PubSubEvent::Connected => handle_event(ConnectionEvent::Connected),
                        PubSubEvent::Message(message) if message.error.is_none() => {
                            let delivery = &message.to_delivery(recv_ms);
                            handle_event(ConnectionEvent::Message {
                                delivery,
                                response_topic: None,
                                correlation_data: None,
                            });
                        }
                        PubSubEvent::Subscribed { error: Some(_), .. } => {
                            handle_event(ConnectionEvent::SubscriptionRejected);
                        }
                        PubSubEvent::Message(_) | PubSubEvent::Subscribed { .. } => {}
                    }
                }
            }
        }
    }

    /// Queues the publishes and keep-alives that are due. Returns the monotonic time by which to call it again.
    pub fn poll_output(&mut self, now_ms: i64) -> Option<i64> {
        match self {
            Self::Mqtt(session, _) => session.poll(now_ms),
            Self::PubSub(connection) => {
                connection.send_publishes();
                None
            }
        }
    }

    /// Connects, writes and reads until the connection's state has changed. It is safe to cancel.
    pub async fn transfer(&mut self) {
        poll_fn(|context| match self {
            Self::Mqtt(session, socket) => socket.poll_transfer(context, session, true),
            Self::PubSub(connection) => connection.poll_transfer(context, true),
        })
        .await;
    }

    pub fn close(&mut self) -> CloseFuture {
        match self {
            Self::Mqtt(session, socket) => socket.close(session),
            Self::PubSub(connection) => connection.close(),
        }
    }
}

impl Publisher for Connection {
    fn outbox(&self) -> &Outbox {
        match self {
            Self::Mqtt(session, _) => &session.outbox,
            Self::PubSub(connection) => connection.outbox(),
        }
    }

    fn outbox_mut(&mut self) -> &mut Outbox {
        match self {
            Self::Mqtt(session, _) => &mut session.outbox,
            Self::PubSub(connection) => connection.outbox_mut(),
        }
    }
}

fn with_clean_session(options: MqttOptions) -> MqttOptions {
    MqttOptions { session_expiry_secs: 0, ..options }
}

fn process_mqtt_event(
    session: &mut Session,
    event: SessionEvent,
    recv_ms: i64,
    handle_event: &mut impl FnMut(ConnectionEvent),
) {
    match event {
        SessionEvent::Connected(_) => handle_event(ConnectionEvent::Connected),
        SessionEvent::Publish { flags, version, body, oversize } => {
            let arena = Arena::new();
            let Some(publish) = ReceivedPublish::parse(flags, &body, version, &arena) else { return };
            if let Some(packet_id) = publish.packet_id {
                packet::write_puback(&mut session.output, packet_id);
            }
            if oversize == 0 {
                let ReceivedPublish { topic, payload, response_topic, correlation_data, .. } = publish;
                let delivery =
                    &Delivery { topic, payload, recv_ms, meta: publish.user_properties, retained: publish.is_retained };
                handle_event(ConnectionEvent::Message { delivery, response_topic, correlation_data });
            }
        }
        SessionEvent::SubscribeResponse { code: 0x80.., .. } => handle_event(ConnectionEvent::SubscriptionRejected),
        SessionEvent::SubscribeResponse { .. } | SessionEvent::PingResponse(_) => {}
    }
}
