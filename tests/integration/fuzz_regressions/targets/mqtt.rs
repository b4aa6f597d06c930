//! The fuzz target for the MQTT packet parser.

use bytes::BytesMut;
use telemetry_processor::client::Publish;
use telemetry_processor::client::mqtt::packet::{self, FixedHeader, ReceivedPublish};
use telemetry_processor::client::mqtt::{DisconnectReason, MqttOptions, Session, SessionEvent, Version};
use telemetry_processor::message::Arena;

/// Low enough for a short input to contain an oversize publish.
const MAX_PACKET_BYTES: usize = 128;

/// Checks that the result of parsing a broker's byte stream does not depend on how it is split into reads, and that
/// each parsed publish survives encoding.
///
/// In the first byte of `input`, bit 0 selects the version and the other bits select the read size. The rest is the
/// byte stream.
pub fn check_packets(input: &[u8]) {
    let Some((mode, stream)) = input.split_first() else { return };
    let version = if mode & 1 == 0 { Version::V5 } else { Version::V3 };
    let read_bytes = usize::from(mode >> 1) + 1;
    let results = run_session(version, stream, read_bytes);
    assert_eq!(results, run_session(version, stream, usize::MAX));

    let arena = Arena::new();
    for event in &results.events {
        if let SessionEvent::Publish { flags, body, .. } = event
            && let Some(received) = ReceivedPublish::parse(*flags, body, version, &arena)
        {
            assert_round_trip(&received, version);
        }
    }
}

#[derive(Debug, PartialEq)]
struct SessionResults {
    events: Vec<SessionEvent>,
    disconnect_reason: Option<DisconnectReason>,
}

fn run_session(version: Version, stream: &[u8], read_bytes: usize) -> SessionResults {
    let options = MqttOptions { protocol: Some(version), max_packet_bytes: MAX_PACKET_BYTES, ..MqttOptions::default() };
    let mut session = Session::new(options);
    session.handle_socket_open(0);
    // With a short read size, this publish is sent after the CONNACK, so that a later PUBACK can complete it.
    session.outbox.push(Publish { topic: "t".into(), at_least_once: true, ..Publish::default() });
    for chunk in stream.chunks(read_bytes) {
        session.input.extend_from_slice(chunk);
        session.process_input(0);
        session.poll(0);
    }
    let events = std::iter::from_fn(|| session.pop_event(true)).collect();
    SessionResults { events, disconnect_reason: session.take_disconnect_reason() }
}

fn assert_round_trip(received: &ReceivedPublish, version: Version) {
    let publish = Publish {
        topic: received.topic.into(),
        payload: received.payload.into(),
        retain: received.is_retained,
        correlation_data: received.correlation_data.map(Vec::from),
        ..Publish::default()
    };
    let mut encoded = BytesMut::new();
    packet::write_publish(&mut encoded, &publish, received.packet_id, received.is_duplicate, version);
    assert!(encoded.len() <= packet::estimate_publish_size(&publish));

    let header = FixedHeader::parse(&encoded).unwrap().unwrap();
    assert_eq!(header.packet_bytes(), encoded.len());
    // The encoder omits these properties, and the DUP flag at QoS 0.
    let expected = ReceivedPublish {
        subscription_ids: &[],
        user_properties: &[],
        response_topic: None,
        is_duplicate: received.is_duplicate && received.packet_id.is_some(),
        ..*received
    };
    let arena = Arena::new();
    assert_eq!(ReceivedPublish::parse(header.flags, &encoded[header.header_bytes..], version, &arena), Some(expected));
}
