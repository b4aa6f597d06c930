//! Passes bytes and times to a [`Session`], and checks the bytes and events that it produces.

use rumqttc::v5::mqttbytes::v5::RetainForwardRule;

use super::*;
use crate::client::{FailureKind, Publish};

const CONNACK_NEW_SESSION: &[u8] = b"\x20\x03\0\0\0";
const CONNACK_SESSION_PRESENT: &[u8] = b"\x20\x03\x01\0\0";
const CONNACK_V3_UNSUPPORTED_VERSION: &[u8] = b"\x20\x02\0\x01";
const PINGREQ: &[u8] = b"\xc0\0";
const PINGRESP: &[u8] = b"\xd0\0";
/// The offset of the protocol level in a CONNECT packet of less than 128 bytes.
const PROTOCOL_LEVEL_OFFSET: usize = 8;

fn create_session(protocol: Option<Version>) -> Session {
    Session::new(MqttOptions {
        client_id: "c".into(),
        protocol,
        session_expiry_secs: 60,
        max_packet_bytes: 2 << 20,
        ..MqttOptions::default()
    })
}

fn receive_bytes(session: &mut Session, bytes: &[u8]) {
    session.input.extend_from_slice(bytes);
    session.process_input(0);
}

/// Completes a handshake at time 0, and discards its output and its event.
fn complete_handshake(session: &mut Session, connack: &[u8]) -> SessionParameters {
    session.handle_socket_open(0);
    session.output.clear();
    receive_bytes(session, connack);
    let Some(SessionEvent::Connected(parameters)) = session.pop_event(false) else { panic!("expected Connected") };
    parameters
}

fn create_connected_session(connack: &[u8]) -> Session {
    let mut session = create_session(None);
    complete_handshake(&mut session, connack);
    session
}

fn poll_output(session: &mut Session, now_ms: i64) -> BytesMut {
    session.poll(now_ms);
    session.output.split()
}

fn take_events(session: &mut Session) -> Vec<SessionEvent> {
    std::iter::from_fn(|| session.pop_event(true)).collect()
}

fn build_publish(payload: &[u8]) -> Publish {
    Publish { topic: "t".into(), payload: payload.into(), at_least_once: true, ..Publish::default() }
}

fn encode_publish(payload: &[u8], packet_id: Option<u16>) -> BytesMut {
    let mut bytes = BytesMut::new();
    packet::write_publish(&mut bytes, &build_publish(payload), packet_id, false, Version::V5);
    bytes
}

fn build_publish_event(flags: u8, body: &[u8]) -> SessionEvent {
    SessionEvent::Publish { flags, version: Version::V5, body: body.into(), oversize: 0 }
}

#[track_caller]
fn assert_failed(session: &mut Session, expected_error: &str) {
    assert_eq!(session.take_disconnect_reason(), Some(DisconnectReason::Failed(expected_error.into())));
}

#[test]
fn connect_requests_a_persistent_session() {
    for (version, expected) in [
        (Version::V5, &b"\x10\x16\0\x04MQTT\x05\0\0\x1e\x08\x11\0\0\0\x3c\x21\x75\x30\0\x01c"[..]),
        (Version::V3, b"\x10\x0d\0\x04MQTT\x04\0\0\x1e\0\x01c"),
    ] {
        let mut session = create_session(Some(version));
        session.handle_socket_open(0);
        assert_eq!(session.output, expected);
    }
}

#[test]
fn connack_properties_override_the_defaults() {
    let connack = b"\x20\x14\x01\0\x11\x21\0\x05\x24\0\x25\0\x29\0\x27\0\0\x01\0\x13\0\x0a";
    let expected = SessionParameters {
        version: Version::V5,
        session_present: true,
        supports_subscription_ids: false,
        max_in_flight: 5,
        max_packet_bytes: 256,
        supports_qos1: false,
        supports_retain: false,
        keep_alive_ms: 10_000,
    };
    assert_eq!(complete_handshake(&mut create_session(None), connack), expected);
}

#[test]
fn unsupported_version_falls_back_to_3_1_1_unless_configured() {
    let mut session = create_session(None);
    session.handle_socket_open(0);
    receive_bytes(&mut session, CONNACK_V3_UNSUPPORTED_VERSION);
    assert_eq!(session.take_disconnect_reason(), Some(DisconnectReason::Reconnect));
    session.handle_socket_close(false);
    let parameters = complete_handshake(&mut session, b"\x20\x02\0\0");
    assert_eq!((parameters.version, parameters.max_in_flight), (Version::V3, 100));

    let mut session = create_session(Some(Version::V5));
    session.handle_socket_open(0);
    receive_bytes(&mut session, CONNACK_V3_UNSUPPORTED_VERSION);
    assert_failed(&mut session, "the broker does not support the requested MQTT protocol version");
}

#[test]
fn every_third_attempt_without_a_connack_uses_3_1_1() {
    let mut session = create_session(None);
    for (expected_level, is_negotiating) in [(5, true), (5, true), (4, false), (5, true)] {
        session.handle_socket_open(0);
        assert_eq!(session.output[PROTOCOL_LEVEL_OFFSET], expected_level);
        assert_eq!(session.handle_socket_close(true), is_negotiating);
    }
}

#[test]
fn invalid_handshake_responses_fail_the_connection() {
    for (response, expected_error) in [
        (&b"HTTP/1.1 400"[..], NOT_MQTT_ERROR),
        (b"\x20\xff\xff\xff\xff", NOT_MQTT_ERROR),
        (b"\x20\xff\xff\x7f", NOT_MQTT_ERROR),
        (b"\x20\x03\0\0\0\x20\x03\0\0\0", NOT_MQTT_ERROR),
        (b"\x20\x03\0\x87\0", "the broker refused the connection: NotAuthorized"),
        (b"\x20\x01\0", "the broker refused the connection: malformed CONNACK packet"),
    ] {
        let mut session = create_session(None);
        session.handle_socket_open(0);
        receive_bytes(&mut session, response);
        assert_failed(&mut session, expected_error);
    }
}

#[test]
fn handshake_times_out_after_ten_seconds() {
    let mut session = create_session(None);
    assert_eq!(session.poll(0), None);
    session.handle_socket_open(0);
    assert_eq!(session.poll(9_999), Some(10_000));
    assert_eq!(session.take_disconnect_reason(), None);
    session.poll(10_000);
    assert_failed(&mut session, "no response for 10 seconds");
}

#[test]
fn pings_at_half_the_keep_alive_and_times_out_at_one_and_a_half() {
    let mut session = create_connected_session(CONNACK_NEW_SESSION);
    assert_eq!(session.poll(14_999), Some(15_000));
    assert!(session.output.is_empty());
    assert_eq!(poll_output(&mut session, 15_000), PINGREQ);
    session.reset_receive_timeout(20_000);
    assert_eq!(session.poll(64_999), Some(65_000));
    assert_eq!(session.take_disconnect_reason(), None);
    session.poll(65_000);
    assert_failed(&mut session, "no response for 45 seconds");
}

#[test]
fn packets_received_byte_by_byte_produce_events_in_order() {
    let mut session = create_connected_session(CONNACK_NEW_SESSION);
    let id = session.subscribe(SubscribeOptions {
        filter: "t",
        at_least_once: true,
        identifier: Some(9),
        no_local: true,
        retain_handling: RetainForwardRule::Never,
    });
    session.send_ping(Some(42), 0);
    assert_eq!(session.output, b"\x82\x09\xea\x61\x02\x0b\x09\0\x01t\x25\xc0\0"[..]);

    for byte in b"\x90\x04\xea\x61\0\x01\x32\x07\0\x01t\0\x07\0x\xd0\0\xe0\x02\x8e\0" {
        receive_bytes(&mut session, &[*byte]);
    }
    assert_eq!(session.pop_event(false), Some(SessionEvent::SubscribeResponse { id, code: 1 }));
    assert_eq!(session.pop_event(false), None);
    let expected = [build_publish_event(2, b"\0\x01t\0\x07\0x"), SessionEvent::PingResponse(Some(42))];
    assert_eq!(take_events(&mut session), expected);
    let expected = DisconnectReason::ClosedByBroker("another client connected with the same clientId".into());
    assert_eq!(session.take_disconnect_reason(), Some(expected));
}

#[test]
fn oversize_publish_is_truncated_without_being_buffered() {
    let mut session = create_connected_session(CONNACK_NEW_SESSION);
    let mut bytes = encode_publish(&vec![b'x'; 3 << 20], Some(1));
    bytes.extend_from_slice(PINGRESP);
    for chunk in bytes.chunks(10_000) {
        receive_bytes(&mut session, chunk);
        assert!(session.input.len() < OVERSIZE_PREFIX_BYTES);
    }
    let events = take_events(&mut session);
    let [SessionEvent::Publish { body, oversize, .. }, SessionEvent::PingResponse(None)] = &events[..] else {
        panic!("expected a publish and a ping response, got {} events", events.len());
    };
    assert_eq!((&body[..7], body.len(), *oversize), (&b"\0\x01t\0\x01\0x"[..], OVERSIZE_PREFIX_BYTES, (3 << 20) + 6));
}

#[test]
fn full_receive_queue_discards_publishes_until_the_next_connection() {
    let mut session = create_connected_session(CONNACK_NEW_SESSION);
    for packet_id in 1..=20 {
        assert_eq!(session.is_receive_queue_full(), packet_id > 16);
        receive_bytes(&mut session, &encode_publish(&vec![0; 1 << 20], Some(packet_id)));
    }
    assert_eq!(take_events(&mut session).len(), 17);

    receive_bytes(&mut session, &encode_publish(b"x", None));
    receive_bytes(&mut session, PINGRESP);
    assert_eq!(take_events(&mut session), [SessionEvent::PingResponse(None)]);
    assert_eq!((session.is_discarding(), session.lost_qos0_count), (true, 1));

    session.handle_socket_close(false);
    assert!(!session.is_discarding());
}

#[test]
fn socket_close_retains_only_queued_qos0_publishes() {
    let mut session = create_connected_session(CONNACK_NEW_SESSION);
    receive_bytes(
        &mut session,
        &[&encode_publish(b"a", Some(1)), &encode_publish(b"b", None), PINGRESP, b"\x30"].concat(),
    );
    session.handle_socket_close(true);
    complete_handshake(&mut session, CONNACK_SESSION_PRESENT);
    assert_eq!(take_events(&mut session), [build_publish_event(0, b"\0\x01t\0b")]);
}

#[test]
fn publishes_wait_for_the_in_flight_window() {
    let mut session = create_connected_session(b"\x20\x06\0\0\x03\x21\0\x02");
    for payload in [b"a", b"b", b"c"] {
        session.outbox.push(build_publish(payload));
    }
    assert_eq!(poll_output(&mut session, 0), b"\x32\x07\0\x01t\0\x01\0a\x32\x07\0\x01t\0\x02\0b"[..]);
    assert!(poll_output(&mut session, 0).is_empty());
    receive_bytes(&mut session, b"\x40\x02\0\x01");
    assert_eq!(poll_output(&mut session, 0), b"\x32\x07\0\x01t\0\x03\0c"[..]);
}

#[test]
fn encoding_pauses_while_the_output_is_full() {
    let mut session = create_connected_session(CONNACK_NEW_SESSION);
    session.outbox.push(build_publish(&[0; MAX_OUTPUT_BYTES]));
    session.outbox.push(build_publish(b"a"));
    poll_output(&mut session, 0);
    assert!(session.can_send_more());
    assert_eq!(poll_output(&mut session, 0), encode_publish(b"a", Some(2)));
    assert!(!session.can_send_more());
}

#[test]
fn resent_publish_has_the_duplicate_flag_only_in_a_resumed_session() {
    let mut session = create_session(None);
    session.outbox.push(build_publish(b"a"));
    for (connack, first_byte) in
        [(CONNACK_SESSION_PRESENT, 0x32), (CONNACK_SESSION_PRESENT, 0x3a), (CONNACK_NEW_SESSION, 0x32)]
    {
        complete_handshake(&mut session, connack);
        assert_eq!(poll_output(&mut session, 0), [&[first_byte], &b"\x07\0\x01t\0\x01\0a"[..]].concat());
        session.handle_socket_close(false);
    }
}

#[test]
fn packet_ids_wrap_around_below_the_request_ids() {
    let mut session = create_connected_session(CONNACK_NEW_SESSION);
    for packet_id in (1..=MAX_PUBLISH_PACKET_ID).chain(1..=2) {
        session.outbox.push(build_publish(b"a"));
        assert_eq!(poll_output(&mut session, 0)[5..7], packet_id.to_be_bytes());
        receive_bytes(&mut session, &[[0x40, 2], packet_id.to_be_bytes()].concat());
        assert!(session.outbox.is_empty());
    }
}

#[test]
fn puback_reason_code_determines_the_failure_kind() {
    for (reason_code, expected) in [
        (0x10, None),
        (0x87, Some(FailureKind::Unauthorized)),
        (0x90, Some(FailureKind::Permanent)),
        (0x97, Some(FailureKind::Transient)),
        (0x80, Some(FailureKind::Transient)),
    ] {
        let mut session = create_connected_session(CONNACK_NEW_SESSION);
        session.outbox.push(build_publish(b"a"));
        session.poll(0);
        receive_bytes(&mut session, &[0x40, 3, 0, 1, reason_code]);
        assert!(session.outbox.is_empty());
        assert_eq!(session.outbox.take_failures().first().map(|failure| failure.kind), expected, "{reason_code:#x}");
    }
}

#[test]
fn broker_limits_reject_or_downgrade_publishes() {
    // The broker supports only QoS 0, no retained messages, and packets of at most 32 bytes.
    let mut session = create_connected_session(b"\x20\x0c\0\0\x09\x24\0\x25\0\x27\0\0\0\x20");
    session.outbox.push(build_publish(&[0; 32]));
    session.outbox.push(Publish { retain: true, ..build_publish(b"a") });
    session.outbox.push(build_publish(b"b"));
    assert_eq!(poll_output(&mut session, 0), b"\x30\x05\0\x01t\0b"[..]);
    assert!(session.outbox.is_empty());
    let reasons: Vec<_> = session.outbox.take_failures().into_iter().map(|failure| failure.reason).collect();
    let expected = [
        "the message exceeds the broker's maximum packet size of 32 bytes",
        "the broker does not support retained messages",
    ];
    assert_eq!(reasons, expected);
}

#[test]
fn suspected_poison_message_is_sent_alone_after_a_ping_response() {
    let mut session = create_connected_session(CONNACK_NEW_SESSION);
    session.outbox.push(build_publish(b"a"));
    session.outbox.push(build_publish(b"b"));
    for _ in 0..2 {
        session.poll(0);
        session.handle_socket_close(true);
        complete_handshake(&mut session, CONNACK_NEW_SESSION);
    }
    assert_eq!(poll_output(&mut session, 0), PINGREQ);
    assert!(poll_output(&mut session, 0).is_empty());
    receive_bytes(&mut session, PINGRESP);
    assert_eq!(poll_output(&mut session, 0), encode_publish(b"a", Some(1)));
}
