//! [`MqttConsumer`], which combines a [`Session`] with [`Subscriptions`] and a [`RedeliveryTracker`].

use std::collections::BTreeSet;

use super::packet::{self, ReceivedPublish, SessionParameters, Version};
use super::redelivery::{DeliveryStatus, RedeliveryTracker};
use super::session::{DisconnectReason, SessionEvent};
use super::subscriptions::Subscriptions;
use super::{MqttOptions, Session};
use crate::client::{ReceiveEvent, describe_oversize_message};
use crate::message::topic::Filter;
use crate::message::{Arena, Delivery};
use crate::observability::Events;
use crate::storage::{RecoveredState, StateSet};

/// The interval of the pings that confirm that the broker has received the PUBACKs sent before them.
const CONFIRMATION_INTERVAL_MS: i64 = 250;
/// The interval of the pings that detect the end of the broker's backlog.
const PROBE_INTERVAL_MS: i64 = 30;
/// The maximum duration of a backlog probe. Under continuous load the broker's queue never appears empty.
const PROBE_TIMEOUT_MS: i64 = 5000;
/// The smallest in-flight limit of any broker. With fewer unacknowledged messages, the broker's queue is empty.
const MIN_IN_FLIGHT_WINDOW: u64 = 10;

/// The MQTT data connection. It delivers each message once, and sends PUBACKs only in [`Self::acknowledge_before`].
pub struct MqttConsumer {
    pub session: Session,
    /// The requested filters whose latest SUBACK was a rejection.
    pub rejected_filters: BTreeSet<String>,
    /// The prefix of its state names in the journal.
    name: String,
    redelivery_tracker: RedeliveryTracker,
    subscriptions: Subscriptions,
    parameters: Option<SessionParameters>,
    /// Present while pings probe for the end of the broker's backlog.
    probe_deadline_ms: Option<i64>,
    /// The broker has received this connection's PUBACKs for all deliveries before this position.
    confirmed_position: u64,
    /// The time until which a shutdown waits for messages that shared subscriptions have assigned to this client.
    leave_deadline_ms: Option<i64>,
    last_ping_ms: i64,
    is_awaiting_ping_response: bool,
    events: Events,
    arena: Arena,
}

impl MqttConsumer {
    pub fn new<'a>(
        name: &str,
        options: MqttOptions,
        filters: impl Iterator<Item = (&'a Filter, bool)>,
        recovered: &mut RecoveredState,
        events: Events,
    ) -> anyhow::Result<Self> {
        Ok(MqttConsumer {
            session: Session::new(options),
            name: name.into(),
            redelivery_tracker: RedeliveryTracker::restore(
                &recovered.remove(&format!("{name}/ledger")).unwrap_or_default(),
            )?,
            subscriptions: Subscriptions::restore(
                &recovered.remove(&format!("{name}/subscriptions")).unwrap_or_default(),
                filters,
            )?,
            rejected_filters: BTreeSet::new(),
            parameters: None,
            probe_deadline_ms: None,
            confirmed_position: 0,
            leave_deadline_ms: None,
            last_ping_ms: 0,
            is_awaiting_ping_response: false,
            events,
            arena: Arena::new(),
        })
    }

    pub fn save_state(&mut self, is_snapshot: bool, states: &mut StateSet) {
        self.redelivery_tracker.save(is_snapshot, states.add(format!("{}/ledger", self.name)));
        if is_snapshot || self.subscriptions.is_dirty {
            self.subscriptions.save(states.add(format!("{}/subscriptions", self.name)));
        }
    }

    /// Returns true if there are unsaved changes that no acknowledgement depends on.
    pub fn is_dirty(&self) -> bool {
        self.redelivery_tracker.has_unsaved_evictions() || self.subscriptions.is_dirty
    }

    /// Applies the `filters` of a reload. Call [`Self::resubscribe`] after they have been saved.
    pub fn change_filters<'a>(&mut self, filters: impl Iterator<Item = (&'a Filter, bool)>) {
        self.subscriptions.change_filters(filters);
    }

    pub fn resubscribe(&mut self, now_ms: i64) {
        let parameters = self.parameters.filter(|_| self.session.is_connected());
        self.subscriptions.resubscribe(&mut self.session, parameters.as_ref());
        if self.subscriptions.needs_retained_messages() {
            self.start_backlog_probe(now_ms);
        }
    }

    /// Returns true if the broker may deliver this connection's publishes back to it.
    pub fn receives_own_publishes(&self) -> bool {
        self.parameters.is_some_and(|parameters| self.subscriptions.receives_own_publishes(&parameters))
    }

    pub fn is_subscribed(&self) -> bool {
        self.session.is_connected() && self.subscriptions.is_confirmed()
    }

    /// Returns the number of QoS 1 deliveries so far, for a later call of [`Self::acknowledge_before`].
    pub fn position(&self) -> u64 {
        self.redelivery_tracker.end_position()
    }

    pub fn unacknowledged_count(&self) -> u64 {
        self.redelivery_tracker.end_position() - self.redelivery_tracker.acknowledged_position()
    }

    /// Returns true if a ping round trip has confirmed the PUBACK of every delivery.
    pub fn is_fully_confirmed(&self) -> bool {
        self.unacknowledged_count() == 0 && !self.needs_confirmation()
    }

    fn needs_confirmation(&self) -> bool {
        self.redelivery_tracker.acknowledged_position() > self.confirmed_position
    }

    pub fn acknowledge_before(&mut self, position: u64) {
        if self.session.is_connected() {
            for packet_id in self.redelivery_tracker.acknowledge_before(position) {
                packet::write_puback(&mut self.session.output, packet_id);
            }
        }
    }

    /// Unsubscribes from shared subscriptions at shutdown, so that the broker assigns no messages to an offline client.
    pub fn leave_share_groups(&mut self, now_ms: i64) {
        if self.session.is_connected() && self.subscriptions.leave_share_groups(&mut self.session) {
            self.leave_deadline_ms = Some(now_ms + PROBE_TIMEOUT_MS / 2);
            self.start_backlog_probe(now_ms);
        }
    }

    /// Returns true while messages from the shared subscriptions that it has left may still arrive.
    pub fn is_leaving_share_groups(&self, now_ms: i64) -> bool {
        self.session.is_connected()
            && self.probe_deadline_ms.is_some()
            && self.leave_deadline_ms.is_some_and(|deadline_ms| now_ms < deadline_ms)
    }

    /// Starts pinging the broker, so that [`ReceiveEvent::Drained`] is reported when its backlog ends.
    pub fn start_backlog_probe(&mut self, now_ms: i64) {
        self.probe_deadline_ms = Some(now_ms + PROBE_TIMEOUT_MS);
    }

    /// Processes the session's oldest event. Returns false if there is none, or if it is a publish and
    /// `accepts_messages` is false.
    #[inline]
    pub fn process_next_event(
        &mut self,
        accepts_messages: bool,
        wall_ms: i64,
        now_ms: i64,
        mut handle_event: impl FnMut(ReceiveEvent),
    ) -> bool {
        match self.session.pop_event(accepts_messages) {
            None => return false,
            Some(SessionEvent::Publish { flags, version, body, oversize }) => {
                self.deliver_publish(flags, version, &body, oversize, wall_ms, handle_event)
            }
            Some(SessionEvent::Connected(parameters)) => {
                self.redelivery_tracker.handle_connect(parameters.session_present);
                self.subscriptions.handle_connect(&mut self.session, &parameters);
                self.parameters = Some(parameters);
                self.last_ping_ms = now_ms;
                self.is_awaiting_ping_response = false;
                self.confirmed_position = self.redelivery_tracker.acknowledged_position();
                self.start_backlog_probe(now_ms);
                handle_event(ReceiveEvent::Connected { echoes: self.receives_own_publishes() });
                if !parameters.session_present {
                    self.probe_deadline_ms = None;
                    handle_event(ReceiveEvent::Drained);
                }
            }
            Some(SessionEvent::PingResponse(None)) => {}
            Some(SessionEvent::PingResponse(Some(acknowledged_position))) => {
                self.is_awaiting_ping_response = false;
                self.subscriptions.handle_ping_response();
                let is_backlog_empty = self.redelivery_tracker.end_position() - acknowledged_position
                    < MIN_IN_FLIGHT_WINDOW
                    && !self.session.is_discarding();
                if is_backlog_empty && self.probe_deadline_ms.is_some() {
                    self.redelivery_tracker.finish_redelivery();
                    self.end_backlog_probe();
                    handle_event(ReceiveEvent::Drained);
                }
                self.redelivery_tracker.confirm_acknowledgements(acknowledged_position);
                self.confirmed_position = acknowledged_position;
            }
            Some(SessionEvent::SubscribeResponse { id, code }) => self.handle_suback(id, code),
        }
        true
    }

    #[inline]
    fn deliver_publish(
        &mut self,
        flags: u8,
        version: Version,
        body: &[u8],
        oversize: usize,
        recv_ms: i64,
        mut handle_event: impl FnMut(ReceiveEvent),
    ) {
        self.arena.reset();
        // The properties of an oversize packet may be truncated. Parsing it as 3.1.1 then skips them.
        let parse = |version| ReceivedPublish::parse(flags, body, version, &self.arena);
        let Some(received) = parse(version).or_else(|| parse(Version::V3).filter(|_| oversize > 0)) else {
            self.session.discard_unacknowledged();
            return self
                .session
                .request_disconnect(DisconnectReason::Failed("the broker sent a malformed PUBLISH packet".into()));
        };
        let ReceivedPublish { topic, payload, is_retained: retained, .. } = received;
        let status = received.packet_id.map_or(DeliveryStatus::New, |id| {
            self.redelivery_tracker.record_delivery(id, received.is_duplicate, topic, payload)
        });
        if (retained || self.subscriptions.accept_copy(received.subscription_ids, topic, payload))
            && status == DeliveryStatus::New
        {
            let delivery = Delivery { topic, payload, recv_ms, meta: received.user_properties, retained };
            if oversize == 0 {
                handle_event(ReceiveEvent::Message(&delivery));
            } else {
                let reason = describe_oversize_message(oversize);
                handle_event(ReceiveEvent::Unreadable(&Delivery { payload: &[], ..delivery }, &reason));
            }
        }
    }

    fn handle_suback(&mut self, id: u16, code: u8) {
        let Some(filter) = self.subscriptions.handle_suback(id, code < 0x80) else { return };
        // Without subscription identifiers, one subscription replaces all the requested filters that overlap it.
        let is_merged = self.parameters.is_some_and(|parameters| !parameters.supports_subscription_ids);
        for requested in self.subscriptions.iter_filters() {
            if *requested == filter || (is_merged && requested.overlaps(&filter)) {
                if code < 0x80 {
                    self.rejected_filters.remove(requested.as_str());
                } else {
                    self.rejected_filters.insert(requested.as_str().into());
                }
            }
        }
        let context = &[("filter", filter.as_str())];
        match code {
            0x80.. => self.events.emit(
                "subscription-refused",
                context,
                format!("the broker rejected the subscription (reason code {code:#x}); check its access rules"),
            ),
            0 if self.session.options.subscribes_at_least_once => {
                self.events.emit(
                    "subscription-downgraded",
                    context,
                    "the broker grants only QoS 0, so messages can be lost",
                );
            }
            _ => tracing::info!("subscribed to {}", filter.as_str()),
        }
    }

    fn end_backlog_probe(&mut self) {
        self.probe_deadline_ms = None;
        if let (Some(parameters), None) = (&self.parameters, self.leave_deadline_ms) {
            self.subscriptions.handle_backlog_drained(&mut self.session, parameters);
        }
    }

    /// Writes the packets that are due to the session's output, and returns the deadline for the next call.
    pub fn poll(&mut self, now_ms: i64, is_stopping: bool) -> Option<i64> {
        let next_ping_ms = if self.session.is_connected() { self.poll_connection(now_ms, is_stopping) } else { None };
        next_ping_ms.into_iter().chain(self.session.poll(now_ms)).min()
    }

    /// Sends a confirmation or probe ping if one is due, and otherwise returns the time of the next one.
    fn poll_connection(&mut self, now_ms: i64, is_stopping: bool) -> Option<i64> {
        if self.probe_deadline_ms.is_some_and(|deadline_ms| now_ms >= deadline_ms) {
            self.end_backlog_probe();
        }
        let is_discarding = self.session.is_discarding();
        if is_discarding && !is_stopping && !self.session.has_events() && self.is_fully_confirmed() {
            // The broker redelivers the discarded messages only on a new connection.
            self.session.request_disconnect(DisconnectReason::Reconnect);
        }
        if self.is_awaiting_ping_response {
            return None;
        }
        let interval_ms = match (self.probe_deadline_ms, self.needs_confirmation()) {
            (_, true) if is_discarding => 0,
            (Some(_), _) => PROBE_INTERVAL_MS,
            (None, true) => CONFIRMATION_INTERVAL_MS,
            (None, false) => return None,
        };
        let next_ping_ms = self.last_ping_ms + interval_ms;
        if now_ms < next_ping_ms {
            return Some(next_ping_ms);
        }
        self.session.send_ping(Some(self.redelivery_tracker.acknowledged_position()), now_ms);
        self.last_ping_ms = now_ms;
        self.is_awaiting_ping_response = true;
        None
    }
}
