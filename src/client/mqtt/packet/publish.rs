//! [`ReceivedPublish`], and the encoders of PUBLISH and PUBACK packets (MQTT 5.0, sections 3.3 and 3.4).
//!
//! These packets do not use rumqttc, because it allocates for each message, and because version 0.25 miscounts the
//! length of the properties that follow a subscription identifier.

use bumpalo::collections::Vec as ArenaVec;
use bytes::{BufMut, BytesMut};

use super::{PUBACK, PUBLISH, Version, read_binary_data, read_string, read_u16, read_variable_byte_integer};
use crate::client::Publish;
use crate::codec::write_varint;
use crate::message::{Arena, Field, Value};

// Flags in the fixed header.
const RETAIN_FLAG: u8 = 0b0001;
const QOS_1_FLAG: u8 = 0b0010;
const QOS_MASK: u8 = 0b0110;
const DUPLICATE_FLAG: u8 = 0b1000;

// Property identifiers.
const PAYLOAD_FORMAT_INDICATOR: u8 = 0x01;
const MESSAGE_EXPIRY_INTERVAL: u8 = 0x02;
const CONTENT_TYPE: u8 = 0x03;
const RESPONSE_TOPIC: u8 = 0x08;
const CORRELATION_DATA: u8 = 0x09;
const SUBSCRIPTION_IDENTIFIER: u8 = 0x0b;
const USER_PROPERTY: u8 = 0x26;

/// A parsed PUBLISH packet that borrows from the received bytes.
#[derive(Debug, Default, PartialEq)]
pub struct ReceivedPublish<'a> {
    pub topic: &'a str,
    /// `None` at QoS 0.
    pub packet_id: Option<u16>,
    pub is_duplicate: bool,
    pub is_retained: bool,
    pub subscription_ids: &'a [usize],
    pub user_properties: &'a [Field<'a>],
    pub response_topic: Option<&'a str>,
    pub correlation_data: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

impl<'a> ReceivedPublish<'a> {
    /// Parses the `body` that follows a fixed header with `flags`. Returns `None` if it is malformed.
    #[inline]
    pub fn parse(flags: u8, mut body: &'a [u8], version: Version, arena: &'a Arena) -> Option<Self> {
        let topic = read_string(&mut body)?;
        let packet_id = if has_packet_id(flags) { Some(read_u16(&mut body)?) } else { None };
        let mut publish = ReceivedPublish {
            topic,
            packet_id,
            is_duplicate: flags & DUPLICATE_FLAG != 0,
            is_retained: flags & RETAIN_FLAG != 0,
            ..Self::default()
        };
        if version == Version::V5 {
            let properties_bytes = read_variable_byte_integer(&mut body)?;
            publish.read_properties(body.split_off(..properties_bytes)?, arena)?;
        }
        publish.payload = body;
        Some(publish)
    }

    #[inline]
    fn read_properties(&mut self, mut input: &'a [u8], arena: &'a Arena) -> Option<()> {
        let mut subscription_ids = ArenaVec::new_in(arena);
        let mut user_properties = ArenaVec::new_in(arena);
        while let Some(identifier) = input.split_off_first() {
            match *identifier {
                SUBSCRIPTION_IDENTIFIER => subscription_ids.push(read_variable_byte_integer(&mut input)?),
                USER_PROPERTY => user_properties.push((read_string(&mut input)?, Value::Str(read_string(&mut input)?))),
                RESPONSE_TOPIC => self.response_topic = Some(read_string(&mut input)?),
                CORRELATION_DATA => self.correlation_data = Some(read_binary_data(&mut input)?),
                CONTENT_TYPE => _ = read_binary_data(&mut input)?,
                PAYLOAD_FORMAT_INDICATOR => _ = input.split_off(..1)?,
                MESSAGE_EXPIRY_INTERVAL => _ = input.split_off(..4)?,
                _ => return None,
            }
        }
        self.subscription_ids = subscription_ids.into_bump_slice();
        self.user_properties = user_properties.into_bump_slice();
        Some(())
    }
}

/// Returns true if a PUBLISH with `flags` has a QoS above 0, and therefore needs an acknowledgement.
pub fn has_packet_id(flags: u8) -> bool {
    flags & QOS_MASK != 0
}

/// Returns an upper bound of the size of the packet that [`write_publish`] encodes.
pub fn estimate_publish_size(publish: &Publish) -> usize {
    let overhead_bytes = publish.correlation_data.as_ref().map_or(10, |data| data.len() + 15);
    publish.topic.len() + publish.payload.len() + overhead_bytes
}

/// Appends a PUBLISH packet, at QoS 1 if it has a `packet_id` and otherwise at QoS 0.
pub fn write_publish(
    output: &mut BytesMut,
    publish: &Publish,
    packet_id: Option<u16>,
    is_duplicate: bool,
    version: Version,
) {
    let encoded_properties;
    let properties: &[u8] = match (version, &publish.correlation_data) {
        (Version::V3, _) => &[],
        (Version::V5, None) => &[0],
        (Version::V5, Some(correlation_data)) => {
            encoded_properties = encode_properties(correlation_data);
            &encoded_properties
        }
    };
    let qos_flags = match packet_id {
        Some(_) if is_duplicate => QOS_1_FLAG | DUPLICATE_FLAG,
        Some(_) => QOS_1_FLAG,
        None => 0,
    };
    let retain_flag = if publish.retain { RETAIN_FLAG } else { 0 };
    let packet_id_bytes = if packet_id.is_some() { 2 } else { 0 };
    let body_bytes = 2 + publish.topic.len() + packet_id_bytes + properties.len() + publish.payload.len();

    output.put_u8(PUBLISH << 4 | qos_flags | retain_flag);
    write_varint(output, body_bytes as u64);
    output.put_u16(publish.topic.len() as u16);
    output.put_slice(publish.topic.as_bytes());
    if let Some(packet_id) = packet_id {
        output.put_u16(packet_id);
    }
    output.put_slice(properties);
    output.put_slice(&publish.payload);
}

/// Returns a length-prefixed property list that contains only `correlation_data`.
fn encode_properties(correlation_data: &[u8]) -> Vec<u8> {
    let mut properties = Vec::new();
    write_varint(&mut properties, correlation_data.len() as u64 + 3);
    properties.put_u8(CORRELATION_DATA);
    properties.put_u16(correlation_data.len() as u16);
    properties.put_slice(correlation_data);
    properties
}

#[inline]
pub fn write_puback(output: &mut BytesMut, packet_id: u16) {
    let [high_byte, low_byte] = packet_id.to_be_bytes();
    output.extend_from_slice(&[PUBACK << 4, 2, high_byte, low_byte]);
}

#[cfg(test)]
mod tests {
    use rumqttc::v5::mqttbytes::{QoS, v5};

    use super::super::FixedHeader;
    use super::*;

    #[test]
    fn parses_every_property_that_rumqttc_encodes() {
        let properties = v5::PublishProperties {
            payload_format_indicator: Some(1),
            message_expiry_interval: Some(60),
            topic_alias: None,
            response_topic: Some("reply".into()),
            correlation_data: Some("id".into()),
            user_properties: vec![("unit".into(), "°C".into())],
            subscription_identifiers: vec![1, 300],
            content_type: Some("text/plain".into()),
        };
        let publish = v5::Publish::new("a/b", QoS::AtLeastOnce, "21.5", Some(properties));
        let mut packet = BytesMut::new();
        v5::Publish { pkid: 258, dup: true, retain: true, ..publish }.write(&mut packet).unwrap();

        let header = FixedHeader::parse(&packet).unwrap().unwrap();
        let body = &packet[header.header_bytes..];
        let arena = Arena::new();
        let expected = ReceivedPublish {
            topic: "a/b",
            packet_id: Some(258),
            is_duplicate: true,
            is_retained: true,
            subscription_ids: &[1, 300],
            user_properties: &[("unit", Value::Str("°C"))],
            response_topic: Some("reply"),
            correlation_data: Some(b"id"),
            payload: b"21.5",
        };
        assert_eq!(ReceivedPublish::parse(header.flags, body, Version::V5, &arena), Some(expected));
        for length in 0..body.len() - "21.5".len() {
            assert_eq!(ReceivedPublish::parse(header.flags, &body[..length], Version::V5, &arena), None, "{length}");
        }
    }

    #[test]
    fn rejects_an_invalid_topic_and_an_unknown_property() {
        let arena = Arena::new();
        for body in [&b"\0\x01\xff\0"[..], b"\0\x01t\x03\x23\0\x01"] {
            assert_eq!(ReceivedPublish::parse(0, body, Version::V5, &arena), None, "{body:?}");
        }
    }

    #[test]
    fn encodes_correlation_data_only_in_version_5() {
        let publish = Publish {
            topic: "t".into(),
            payload: b"x".into(),
            retain: true,
            correlation_data: Some(b"id".into()),
            ..Publish::default()
        };
        for (version, expected) in
            [(Version::V5, &b"\x3b\x0c\0\x01t\0\x07\x05\x09\0\x02idx"[..]), (Version::V3, b"\x3b\x06\0\x01t\0\x07x")]
        {
            let mut output = BytesMut::new();
            write_publish(&mut output, &publish, Some(7), true, version);
            assert_eq!(output, expected);
        }
    }
}
