//! The infrequent packets, which rumqttc encodes and parses. A successful CONNACK yields [`SessionParameters`].

use bytes::BytesMut;
use rumqttc::mqttbytes::v4;
use rumqttc::v5::mqttbytes::{QoS, v5};

use super::{RECEIVE_MAXIMUM, Version};
use crate::client::mqtt::MqttOptions;

/// The largest Remaining Length that a fixed header can encode.
const PROTOCOL_MAX_BYTES: usize = 268_435_455;
/// An MQTT 3.1.1 broker cannot announce its in-flight limit, so the limit of AWS IoT Core is assumed.
const V3_MAX_IN_FLIGHT: u16 = 100;

/// The parameters of a SUBSCRIBE packet with one filter. MQTT 3.1.1 encodes only `filter` and `at_least_once`.
pub struct SubscribeOptions<'a> {
    pub filter: &'a str,
    pub at_least_once: bool,
    pub identifier: Option<usize>,
    pub no_local: bool,
    pub retain_handling: v5::RetainForwardRule,
}

/// The limits and capabilities of one connection, from the broker's CONNACK.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SessionParameters {
    pub version: Version,
    pub session_present: bool,
    pub supports_subscription_ids: bool,
    pub max_in_flight: usize,
    pub max_packet_bytes: usize,
    pub supports_qos1: bool,
    pub supports_retain: bool,
    pub keep_alive_ms: i64,
}

pub enum ConnectResult {
    Accepted(SessionParameters),
    UnsupportedVersion,
    Rejected(String),
}

/// Appends a CONNECT packet.
///
/// It never sets Maximum Packet Size, because Mosquitto would silently drop a larger message and leak its
/// in-flight slot.
pub fn write_connect(output: &mut BytesMut, options: &MqttOptions, version: Version) {
    let is_clean = options.session_expiry_secs == 0;
    let keep_alive = options.keep_alive_secs();
    let client_id = options.client_id.clone();
    let password = options.password.as_ref().map_or_default(|password| password.expose());
    let will = options.will.clone();
    match version {
        Version::V5 => {
            let properties = Some(v5::ConnectProperties {
                session_expiry_interval: Some(options.session_expiry_secs),
                receive_maximum: Some(RECEIVE_MAXIMUM),
                ..v5::ConnectProperties::new()
            });
            let connect = v5::Connect { keep_alive, client_id, clean_start: is_clean, properties };
            let last_will = will.map(|will| v5::LastWill::new(will.topic, will.payload, QoS::AtLeastOnce, false, None));
            let login = options.username.as_ref().map(|username| v5::Login::new(username, password));
            expect_encoded(v5::Packet::Connect(connect, last_will, login).write(output, None));
        }
        Version::V3 => {
            let last_will =
                will.map(|will| v4::LastWill::new(will.topic, will.payload, rumqttc::QoS::AtLeastOnce, false));
            let login = options.username.as_ref().map(|username| v4::Login::new(username, password));
            let connect =
                v4::Connect { keep_alive, clean_session: is_clean, last_will, login, ..v4::Connect::new(client_id) };
            expect_encoded(connect.write(output));
        }
    }
}

pub fn write_subscribe(output: &mut BytesMut, packet_id: u16, options: SubscribeOptions, version: Version) {
    let SubscribeOptions { filter, at_least_once, identifier, no_local, retain_handling } = options;
    match version {
        Version::V5 => {
            let qos = if at_least_once { QoS::AtLeastOnce } else { QoS::AtMostOnce };
            let filter =
                v5::Filter { nolocal: no_local, retain_forward_rule: retain_handling, ..v5::Filter::new(filter, qos) };
            let properties = identifier.map(|id| v5::SubscribeProperties { id: Some(id), user_properties: Vec::new() });
            expect_encoded(v5::Subscribe { pkid: packet_id, filters: vec![filter], properties }.write(output));
        }
        Version::V3 => {
            let qos = if at_least_once { rumqttc::QoS::AtLeastOnce } else { rumqttc::QoS::AtMostOnce };
            expect_encoded(v4::Subscribe { pkid: packet_id, ..v4::Subscribe::new(filter, qos) }.write(output));
        }
    }
}

pub fn write_unsubscribe(output: &mut BytesMut, packet_id: u16, filter: &str, version: Version) {
    match version {
        Version::V5 => {
            expect_encoded(v5::Unsubscribe { pkid: packet_id, ..v5::Unsubscribe::new(filter, None) }.write(output))
        }
        Version::V3 => {
            expect_encoded(v4::Unsubscribe { pkid: packet_id, ..v4::Unsubscribe::new(filter) }.write(output))
        }
    }
}

fn expect_encoded(result: Result<usize, impl std::fmt::Debug>) {
    result.expect("only a packet over 256 MiB fails to encode, and the config is smaller");
}

/// Parses a complete CONNACK `packet`, including its fixed header.
pub fn parse_connack(mut packet: BytesMut, version: Version, requested_keep_alive_secs: u16) -> ConnectResult {
    // The code for an unsupported version is 1 in the 3.1.1 format and 0x84 in the 5.0 format. The broker responds
    // in its own format, regardless of the requested `version`.
    if let [_, 2, _, 1] | [_, _, _, 0x84, ..] = packet[..] {
        return ConnectResult::UnsupportedVersion;
    }
    let (session_present, properties) = match version {
        Version::V5 => match v5::Packet::read(&mut packet, None) {
            Ok(v5::Packet::ConnAck(ack)) if ack.code == v5::ConnectReturnCode::Success => {
                (ack.session_present, ack.properties)
            }
            Ok(v5::Packet::ConnAck(ack)) => return ConnectResult::Rejected(format!("{:?}", ack.code)),
            _ => return ConnectResult::Rejected("malformed CONNACK packet".into()),
        },
        Version::V3 => match v4::Packet::read(&mut packet, PROTOCOL_MAX_BYTES) {
            Ok(v4::Packet::ConnAck(ack)) if ack.code == v4::ConnectReturnCode::Success => (ack.session_present, None),
            Ok(v4::Packet::ConnAck(ack)) => return ConnectResult::Rejected(format!("{:?}", ack.code)),
            _ => return ConnectResult::Rejected("malformed CONNACK packet".into()),
        },
    };
    let mut parameters = SessionParameters {
        version,
        session_present,
        supports_subscription_ids: version == Version::V5,
        max_in_flight: usize::from(if version == Version::V5 { RECEIVE_MAXIMUM } else { V3_MAX_IN_FLIGHT }),
        max_packet_bytes: PROTOCOL_MAX_BYTES,
        supports_qos1: true,
        supports_retain: true,
        keep_alive_ms: i64::from(requested_keep_alive_secs) * 1000,
    };
    if let Some(properties) = properties {
        parameters.apply_properties(&properties);
    }
    ConnectResult::Accepted(parameters)
}

impl SessionParameters {
    /// Overrides the protocol's defaults with the values in a CONNACK's `properties`.
    fn apply_properties(&mut self, properties: &v5::ConnAckProperties) {
        self.supports_subscription_ids = properties.subscription_identifiers_available != Some(0);
        self.supports_qos1 = properties.max_qos != Some(0);
        self.supports_retain = properties.retain_available != Some(0);
        if let Some(receive_maximum) = properties.receive_max {
            self.max_in_flight = receive_maximum.clamp(1, RECEIVE_MAXIMUM).into();
        }
        if let Some(max_packet_bytes) = properties.max_packet_size {
            self.max_packet_bytes = max_packet_bytes as usize;
        }
        if let Some(keep_alive_secs @ 1..) = properties.server_keep_alive {
            self.keep_alive_ms = i64::from(keep_alive_secs) * 1000;
        }
    }
}

/// Returns an error message that describes a complete DISCONNECT `packet`.
pub fn parse_disconnect_reason(mut packet: BytesMut) -> String {
    match v5::Packet::read(&mut packet, None) {
        Ok(v5::Packet::Disconnect(v5::Disconnect { reason_code, .. })) => match reason_code {
            v5::DisconnectReasonCode::SessionTakenOver => "another client connected with the same clientId".into(),
            _ => format!("the broker disconnected: {reason_code:?}"),
        },
        _ => "the broker disconnected".into(),
    }
}
