//! Encodes the entries of an [`Outbox`] as PUBLISH packets and completes them from PUBACK packets, for the session.
//!
//! A publish's packet id is derived from its sequence number, so it is the same on every connection.

use bytes::BytesMut;

use super::packet::{self, SessionParameters};
use crate::client::outbox::UnsentPublish;
use crate::client::{FailureKind, Outbox, Publish};

/// Publishes use the packet ids from 1 to this value. SUBSCRIBE and UNSUBSCRIBE packets use the higher ones.
pub const MAX_PUBLISH_PACKET_ID: u16 = 60_000;
const PUBLISH_PACKET_ID_COUNT: u64 = MAX_PUBLISH_PACKET_ID as u64;
/// Encoding pauses while the output buffer contains this many bytes that the socket has not written.
pub const MAX_OUTPUT_BYTES: usize = 60 << 10;

/// Appends unsent publishes to `output` until it reaches [`MAX_OUTPUT_BYTES`] or the in-flight window is full.
pub fn write_unsent_publishes(outbox: &mut Outbox, output: &mut BytesMut, parameters: &SessionParameters) {
    while output.len() < MAX_OUTPUT_BYTES
        && let Some(unsent) = outbox.next_unsent(parameters.max_in_flight)
    {
        let UnsentPublish { sequence_number, was_sent_before, publish } = unsent;
        if let Err(reason) = check_broker_limits(publish, parameters) {
            outbox.complete(sequence_number, Some((FailureKind::Permanent, reason)));
        } else if publish.at_least_once && parameters.supports_qos1 {
            let packet_id = (sequence_number % PUBLISH_PACKET_ID_COUNT + 1) as u16;
            let is_duplicate = was_sent_before && parameters.session_present;
            packet::write_publish(output, publish, Some(packet_id), is_duplicate, parameters.version);
        } else {
            packet::write_publish(output, publish, None, false, parameters.version);
            outbox.complete(sequence_number, None);
        }
    }
}

#[inline]
fn check_broker_limits(publish: &Publish, parameters: &SessionParameters) -> Result<(), String> {
    if packet::estimate_publish_size(publish) > parameters.max_packet_bytes {
        return Err(format!(
            "the message exceeds the broker's maximum packet size of {} bytes",
            parameters.max_packet_bytes
        ));
    }
    if publish.retain && !parameters.supports_retain {
        return Err("the broker does not support retained messages".into());
    }
    Ok(())
}

/// Completes the in-flight publish that has `packet_id`. A `reason_code` of 0x80 or more is a failure.
#[inline]
pub fn handle_puback(outbox: &mut Outbox, packet_id: u16, reason_code: u8) {
    let first_sequence_number = outbox.completed_sequence_number();
    let first_packet_id = first_sequence_number % PUBLISH_PACKET_ID_COUNT + 1;
    let offset = (u64::from(packet_id) + PUBLISH_PACKET_ID_COUNT - first_packet_id) % PUBLISH_PACKET_ID_COUNT;
    let failure = (reason_code >= 0x80).then(|| describe_failure(reason_code));
    outbox.complete(first_sequence_number + offset, failure);
}

/// Classifies a PUBACK error code (MQTT 5.0, section 3.4.2.1).
#[cold]
fn describe_failure(reason_code: u8) -> (FailureKind, String) {
    let (kind, description) = match reason_code {
        0x87 => (FailureKind::Unauthorized, "not authorized"),
        0x90 => (FailureKind::Permanent, "topic name invalid"),
        0x95 => (FailureKind::Permanent, "packet too large"),
        0x99 => (FailureKind::Permanent, "payload format invalid"),
        0x97 => (FailureKind::Transient, "quota exceeded"),
        _ => (FailureKind::Transient, "unspecified error"),
    };
    (kind, format!("the broker rejected the publish: {description} ({reason_code:#x})"))
}
