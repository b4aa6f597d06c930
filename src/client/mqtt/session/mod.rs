//! [`Session`], the client's protocol state machine. It performs no I/O: a `Socket` fills its `input` and writes its
//! `output`, and the owner consumes its [`SessionEvent`]s.

#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use bytes::{Buf, BytesMut};

use super::MqttOptions;
use super::packet::{self, ConnectResult, FixedHeader, SessionParameters, SubscribeOptions, Version};
use super::publishing::{self, MAX_OUTPUT_BYTES, MAX_PUBLISH_PACKET_ID};
use crate::client::Outbox;

/// The receive queue is reported as full at this size.
const MAX_RECEIVE_QUEUE_BYTES: usize = 16 << 20;
/// Above this size of the receive queue, further publishes are discarded without a PUBACK, so that the broker
/// redelivers them on the next connection. The margin covers a socket read that started below the limit.
const DISCARD_THRESHOLD_BYTES: usize = MAX_RECEIVE_QUEUE_BYTES + (1 << 20);
/// The retained prefix of a publish over `maxPacketBytes`. It covers the longest topic and the packet id.
const OVERSIZE_PREFIX_BYTES: usize = 66_000;
/// A larger packet of any type but PUBLISH is treated as a protocol error.
const MAX_CONTROL_PACKET_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT_MS: i64 = 10_000;
const NOT_MQTT_ERROR: &str = "the response is not MQTT; check the port, and whether it requires TLS";

#[derive(Debug, PartialEq)]
pub enum SessionEvent {
    Connected(SessionParameters),
    /// A PUBLISH packet, for [`packet::ReceivedPublish::parse`].
    Publish {
        flags: u8,
        version: Version,
        /// The bytes after the fixed header, or only a prefix of them if `oversize` is not 0.
        body: BytesMut,
        /// The full size of the body if the packet exceeds `maxPacketBytes`, and otherwise 0.
        oversize: usize,
    },
    /// A PINGRESP packet, with the tag that was passed to [`Session::send_ping`].
    PingResponse(Option<u64>),
    /// A SUBACK packet, with its packet id and reason code.
    SubscribeResponse {
        id: u16,
        code: u8,
    },
}

impl SessionEvent {
    fn is_publish(&self) -> bool {
        matches!(self, SessionEvent::Publish { .. })
    }

    /// Returns the size that counts toward [`MAX_RECEIVE_QUEUE_BYTES`].
    #[inline]
    fn size_bytes(&self) -> usize {
        if let SessionEvent::Publish { body, .. } = self { body.len() + size_of::<Self>() } else { 0 }
    }
}

/// The reason that the socket must be closed.
#[derive(Debug, PartialEq)]
pub enum DisconnectReason {
    /// A protocol error, a timeout or a refused connection.
    Failed(String),
    ClosedByBroker(String),
    /// No error occurred, and the next connection attempt should start immediately.
    Reconnect,
}

#[derive(Clone, Copy)]
enum SessionState {
    Disconnected,
    Connecting,
    Connected(SessionParameters),
}

/// The protocol state of one client, across all its connections. All times are monotonic milliseconds.
pub struct Session {
    pub options: MqttOptions,
    /// Received bytes that [`Self::process_input`] has not consumed.
    pub input: BytesMut,
    /// Encoded packets that the socket has not written.
    pub output: BytesMut,
    pub outbox: Outbox,
    /// The number of discarded QoS 0 publishes, which the broker does not redeliver.
    pub lost_qos0_count: u64,
    state: SessionState,
    version: Version,
    /// True once the broker has accepted a connection with `version`.
    is_version_accepted: bool,
    /// The number of consecutive connections that the broker closed without a CONNACK, modulo 3.
    missing_connack_count: u32,
    disconnect_reason: Option<DisconnectReason>,
    receive_queue: VecDeque<SessionEvent>,
    receive_queue_bytes: usize,
    /// True while received publishes are discarded without a PUBACK. Only a new connection resets it.
    is_discarding: bool,
    /// The remaining size of an oversize publish, which is discarded as it arrives.
    bytes_to_skip: usize,
    /// The tag of each PINGREQ that has no response yet.
    pending_pings: VecDeque<Option<u64>>,
    /// True once the current connection has received a PINGRESP.
    has_ping_response: bool,
    last_receive_ms: i64,
    last_ping_ms: i64,
    last_request_id: u16,
    was_output_full: bool,
}

impl Session {
    pub fn new(options: MqttOptions) -> Self {
        Session {
            version: options.protocol.unwrap_or(Version::V5),
            options,
            input: BytesMut::new(),
            output: BytesMut::new(),
            outbox: Outbox::default(),
            lost_qos0_count: 0,
            state: SessionState::Disconnected,
            is_version_accepted: false,
            missing_connack_count: 0,
            disconnect_reason: None,
            receive_queue: VecDeque::new(),
            receive_queue_bytes: 0,
            is_discarding: false,
            bytes_to_skip: 0,
            pending_pings: VecDeque::new(),
            has_ping_response: false,
            last_receive_ms: 0,
            last_ping_ms: 0,
            last_request_id: 0,
            was_output_full: false,
        }
    }

    /// Ends the current connection and restarts version negotiation, because `options` may name a different broker.
    pub fn replace_options(&mut self, options: MqttOptions) {
        self.handle_socket_close(false);
        self.version = options.protocol.unwrap_or(Version::V5);
        self.is_version_accepted = false;
        self.options = options;
    }

    pub fn is_connected(&self) -> bool {
        matches!(self.state, SessionState::Connected(_))
    }

    /// Starts the handshake on a newly connected socket by writing a CONNECT packet.
    pub fn handle_socket_open(&mut self, now_ms: i64) {
        self.state = SessionState::Connecting;
        self.last_receive_ms = now_ms;
        self.last_ping_ms = now_ms;
        packet::write_connect(&mut self.output, &self.options, self.version);
    }

    /// Resets the state of the connection.
    ///
    /// Returns true if version negotiation is in progress, in which case the next attempt needs no delay.
    pub fn handle_socket_close(&mut self, by_broker: bool) -> bool {
        let is_negotiating = self.negotiate_version_after_close(by_broker);
        self.outbox.handle_disconnect(by_broker);
        // The broker redelivers QoS 1 publishes, so only those at QoS 0 must stay in the queue.
        self.retain_events(
            |event| matches!(event, SessionEvent::Publish { flags, .. } if !packet::has_packet_id(*flags)),
        );
        self.input.clear();
        self.output.clear();
        self.pending_pings.clear();
        self.state = SessionState::Disconnected;
        self.disconnect_reason = None;
        self.bytes_to_skip = 0;
        self.is_discarding = false;
        self.has_ping_response = false;
        is_negotiating
    }

    /// Selects the version of the next attempt, and returns true unless that attempt starts a new round.
    ///
    /// Some 3.1.1 brokers close an MQTT 5 connection without a CONNACK. A proxy whose broker is still starting does
    /// the same, so a round consists of two attempts with MQTT 5 and only then one with 3.1.1.
    fn negotiate_version_after_close(&mut self, by_broker: bool) -> bool {
        let is_connack_missing =
            by_broker && matches!(self.state, SessionState::Connecting) && !self.is_version_accepted;
        if !is_connack_missing || self.options.protocol.is_some() {
            self.missing_connack_count = 0;
            return false;
        }
        self.missing_connack_count = (self.missing_connack_count + 1) % 3;
        self.version = if self.missing_connack_count == 2 { Version::V3 } else { Version::V5 };
        self.missing_connack_count > 0
    }

    pub fn take_disconnect_reason(&mut self) -> Option<DisconnectReason> {
        self.disconnect_reason.take()
    }

    /// Requests that the socket be closed. An earlier pending request takes precedence over `reason`.
    pub fn request_disconnect(&mut self, reason: DisconnectReason) {
        self.disconnect_reason.get_or_insert(reason);
    }

    fn fail_connection(&mut self, error: impl Into<String>) {
        self.request_disconnect(DisconnectReason::Failed(error.into()));
    }

    /// Consumes every complete packet in `input`.
    pub fn process_input(&mut self, now_ms: i64) {
        self.last_receive_ms = now_ms;
        while self.disconnect_reason.is_none() {
            let skipped_bytes = self.bytes_to_skip.min(self.input.len());
            self.input.advance(skipped_bytes);
            self.bytes_to_skip -= skipped_bytes;

            let header = match FixedHeader::parse(&self.input) {
                Ok(Some(header)) if self.is_header_valid(header) => header,
                Ok(None) => return,
                Ok(Some(_)) | Err(_) => return self.fail_connection(NOT_MQTT_ERROR),
            };
            let is_oversize =
                header.packet_type == packet::PUBLISH && header.packet_bytes() > self.options.max_packet_bytes;
            let retained_bytes =
                if is_oversize { header.body_bytes.min(OVERSIZE_PREFIX_BYTES) } else { header.body_bytes };
            let required_bytes = header.header_bytes + retained_bytes;
            if self.input.len() < required_bytes {
                return self.input.reserve(required_bytes - self.input.len());
            }
            match header.packet_type {
                packet::PUBLISH => self.queue_publish(header, retained_bytes, is_oversize),
                packet::PUBACK => self.process_puback(header),
                _ => self.process_control_packet(header),
            }
            self.bytes_to_skip = header.body_bytes - retained_bytes;
        }
    }

    /// Checks that a CONNACK is the first packet and occurs only once, and that a control packet has a plausible size.
    #[inline]
    fn is_header_valid(&self, header: FixedHeader) -> bool {
        (header.packet_type == packet::CONNACK) != self.is_connected()
            && (header.packet_type == packet::PUBLISH || header.body_bytes <= MAX_CONTROL_PACKET_BYTES)
    }

    #[inline]
    fn queue_publish(&mut self, header: FixedHeader, retained_bytes: usize, is_oversize: bool) {
        self.input.advance(header.header_bytes);
        let body = self.input.split_to(retained_bytes);
        self.is_discarding |= self.receive_queue_bytes > DISCARD_THRESHOLD_BYTES;
        if self.is_discarding {
            self.lost_qos0_count += u64::from(!packet::has_packet_id(header.flags));
            return;
        }
        let oversize = if is_oversize { header.body_bytes } else { 0 };
        let event = SessionEvent::Publish { flags: header.flags, version: self.version, body, oversize };
        self.receive_queue_bytes += event.size_bytes();
        self.receive_queue.push_back(event);
    }

    #[inline]
    fn process_puback(&mut self, header: FixedHeader) {
        let mut body = &self.input[header.header_bytes..header.packet_bytes()];
        let packet_id = packet::read_u16(&mut body).unwrap_or_default();
        // An absent reason code means success.
        let reason_code = body.first().copied().unwrap_or_default();
        publishing::handle_puback(&mut self.outbox, packet_id, reason_code);
        self.input.advance(header.packet_bytes());
    }

    fn process_control_packet(&mut self, header: FixedHeader) {
        let bytes = self.input.split_to(header.packet_bytes());
        match header.packet_type {
            packet::CONNACK => self.process_connack(bytes),
            packet::SUBACK => {
                let id = packet::read_u16(&mut &bytes[header.header_bytes..]).unwrap_or_default();
                // Each SUBSCRIBE has one filter, so the last byte is the only reason code.
                self.receive_queue.push_back(SessionEvent::SubscribeResponse { id, code: bytes[bytes.len() - 1] });
            }
            packet::PINGRESP => {
                self.has_ping_response = true;
                let tag = self.pending_pings.pop_front().flatten();
                self.receive_queue.push_back(SessionEvent::PingResponse(tag));
            }
            packet::DISCONNECT => {
                self.request_disconnect(DisconnectReason::ClosedByBroker(packet::parse_disconnect_reason(bytes)));
            }
            _ => {}
        }
    }

    fn process_connack(&mut self, bytes: BytesMut) {
        match packet::parse_connack(bytes, self.version, self.options.keep_alive_secs()) {
            ConnectResult::Accepted(parameters) => {
                self.state = SessionState::Connected(parameters);
                self.is_version_accepted = true;
                self.receive_queue.push_front(SessionEvent::Connected(parameters));
            }
            ConnectResult::UnsupportedVersion => {
                if self.options.protocol.is_none() {
                    self.version = if self.version == Version::V5 { Version::V3 } else { Version::V5 };
                    self.is_version_accepted = false;
                    if self.version == Version::V3 {
                        return self.request_disconnect(DisconnectReason::Reconnect);
                    }
                }
                self.fail_connection("the broker does not support the requested MQTT protocol version");
            }
            ConnectResult::Rejected(reason) => {
                self.fail_connection(format!("the broker refused the connection: {reason}"))
            }
        }
    }

    /// Removes and returns the oldest event. Returns `None` if that is a publish and `accepts_publishes` is false.
    #[inline]
    pub fn pop_event(&mut self, accepts_publishes: bool) -> Option<SessionEvent> {
        let event = self.receive_queue.pop_front_if(|event| accepts_publishes || !event.is_publish())?;
        self.receive_queue_bytes -= event.size_bytes();
        Some(event)
    }

    pub fn has_events(&self) -> bool {
        !self.receive_queue.is_empty()
    }

    /// Returns true if further socket reads would soon cause publishes to be discarded.
    pub fn is_receive_queue_full(&self) -> bool {
        self.receive_queue_bytes >= MAX_RECEIVE_QUEUE_BYTES
    }

    pub fn is_discarding(&self) -> bool {
        self.is_discarding
    }

    /// Discards the queued publishes and all later ones on this connection. The broker redelivers those at QoS 1.
    pub fn discard_unacknowledged(&mut self) {
        self.is_discarding = true;
        self.retain_events(|event| !event.is_publish());
    }

    fn retain_events(&mut self, predicate: impl Fn(&SessionEvent) -> bool) {
        self.receive_queue.retain(predicate);
        self.receive_queue_bytes = self.receive_queue.iter().map(SessionEvent::size_bytes).sum();
    }

    /// Writes due pings and unsent publishes to `output`, and checks the receive timeout.
    ///
    /// Returns the deadline for the next call, or `None` while the socket is closed.
    pub fn poll(&mut self, now_ms: i64) -> Option<i64> {
        let (timeout_ms, next_ping_ms) = match self.state {
            SessionState::Disconnected => return None,
            SessionState::Connecting => (CONNECT_TIMEOUT_MS, i64::MAX),
            SessionState::Connected(parameters) => {
                let ping_interval_ms = parameters.keep_alive_ms / 2;
                self.write_due_packets(&parameters, ping_interval_ms, now_ms);
                (parameters.keep_alive_ms * 3 / 2, self.last_ping_ms + ping_interval_ms)
            }
        };
        if now_ms - self.last_receive_ms >= timeout_ms {
            self.fail_connection(format!("no response for {} seconds", timeout_ms / 1000));
        }
        Some(next_ping_ms.min(self.last_receive_ms + timeout_ms))
    }

    fn write_due_packets(&mut self, parameters: &SessionParameters, ping_interval_ms: i64, now_ms: i64) {
        // A suspected poison message is sent only after a ping round trip has shown that the connection works, so
        // that a disconnect can be attributed to the message.
        let needs_ping_response = self.outbox.is_isolating_first_publish() && !self.has_ping_response;
        if now_ms - self.last_ping_ms >= ping_interval_ms || (needs_ping_response && self.pending_pings.is_empty()) {
            self.send_ping(None, now_ms);
        }
        if !needs_ping_response {
            publishing::write_unsent_publishes(&mut self.outbox, &mut self.output, parameters);
            self.was_output_full = self.output.len() >= MAX_OUTPUT_BYTES;
        }
    }

    /// Returns true if the last [`Self::poll`] stopped encoding publishes because `output` was full.
    pub fn can_send_more(&self) -> bool {
        self.was_output_full
    }

    /// Restarts the receive timeout. Call it while backpressure prevents reads from the socket.
    pub fn reset_receive_timeout(&mut self, now_ms: i64) {
        self.last_receive_ms = now_ms;
    }

    /// Writes a PINGREQ packet. The corresponding [`SessionEvent::PingResponse`] contains `tag`.
    pub fn send_ping(&mut self, tag: Option<u64>, now_ms: i64) {
        self.output.extend_from_slice(&packet::PING_PACKET);
        self.pending_pings.push_back(tag);
        self.last_ping_ms = now_ms;
    }

    /// Writes a SUBSCRIBE packet, and returns the `id` of the corresponding [`SessionEvent::SubscribeResponse`].
    pub fn subscribe(&mut self, options: SubscribeOptions) -> u16 {
        let packet_id = self.allocate_request_id();
        packet::write_subscribe(&mut self.output, packet_id, options, self.version);
        packet_id
    }

    pub fn unsubscribe(&mut self, filter: &str) {
        let packet_id = self.allocate_request_id();
        packet::write_unsubscribe(&mut self.output, packet_id, filter, self.version);
    }

    fn allocate_request_id(&mut self) -> u16 {
        self.last_request_id = self.last_request_id.wrapping_add(1).max(MAX_PUBLISH_PACKET_ID + 1);
        self.last_request_id
    }
}
