//! [`RedeliveryTracker`], with which `MqttConsumer` processes each QoS 1 message once, across reconnects and restarts.

use std::collections::VecDeque;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::packet::RECEIVE_MAXIMUM;
use crate::state::append_postcard;

/// Tracks the QoS 1 deliveries that have been processed and that the broker may redeliver.
///
/// A broker redelivers each message whose PUBACK it has not received, with the DUP flag and the same packet id.
/// Equal payloads are common and packet ids are reused, so an old entry could match a new message. An entry is
/// therefore evicted as soon as a ping round trip confirms that the broker has received its PUBACK.
///
/// A position is the index of a delivery among all deliveries since [`Self::restore`], including the restored ones.
pub struct RedeliveryTracker {
    deliveries: VecDeque<TrackedDelivery>,
    /// The position of the first entry in `deliveries`.
    first_position: u64,
    /// For each packet id, the low 32 bits of the position of its latest delivery.
    position_by_packet_id: Vec<u32>,
    /// The position of the first delivery on the current connection.
    connection_start_position: u64,
    /// No delivery before this position needs a PUBACK on the current connection.
    acknowledged_position: u64,
    /// True while the broker may still redeliver messages from earlier connections.
    is_redelivering: bool,
    /// The positions of the deliveries that the journal contains.
    saved_positions: Range<u64>,
}

/// Stored in the journal, so the field order is part of its format.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct TrackedDelivery {
    packet_id: u16,
    /// A hash of the topic and the payload.
    hash: [u8; 4],
}

/// The changes since the previous save. Stored in the journal, so the field order is part of its format.
#[derive(Serialize, Deserialize)]
struct TrackerDelta {
    /// The number of most recent deliveries to retain after appending `added`.
    retained_count: usize,
    added: Vec<TrackedDelivery>,
}

#[derive(Debug, PartialEq)]
pub enum DeliveryStatus {
    New,
    /// The message was processed on an earlier connection, and needs only a PUBACK.
    Redelivered,
    /// The message was already delivered on the current connection. The PUBACK of that delivery covers this one.
    InFlightDuplicate,
}

impl RedeliveryTracker {
    /// Rebuilds the tracker from the outputs of [`Self::save`], oldest first.
    pub fn restore(saves: &[Vec<u8>]) -> anyhow::Result<Self> {
        let mut tracker = RedeliveryTracker {
            deliveries: VecDeque::new(),
            first_position: 0,
            position_by_packet_id: vec![0; 1 << 16],
            connection_start_position: 0,
            acknowledged_position: 0,
            is_redelivering: true,
            saved_positions: 0..0,
        };
        for save in saves {
            let TrackerDelta { retained_count, added } = postcard::from_bytes(save)?;
            for delivery in added {
                tracker.push_delivery(delivery);
            }
            tracker.evict_before(tracker.end_position().saturating_sub(retained_count as u64));
        }
        tracker.handle_connect(true);
        Ok(tracker)
    }

    /// Appends all deliveries to `output` if `is_snapshot` is true, and otherwise the changes since the previous save.
    pub fn save(&mut self, is_snapshot: bool, output: &mut Vec<u8>) {
        let saved_count = if is_snapshot { 0 } else { self.saved_positions.end.saturating_sub(self.first_position) };
        let added = self.deliveries.range(saved_count as usize..).copied().collect();
        append_postcard(&TrackerDelta { retained_count: self.deliveries.len(), added }, output);
        self.saved_positions = self.first_position..self.end_position();
    }

    /// Returns true if the journal contains deliveries that have been evicted since the last save.
    pub fn has_unsaved_evictions(&self) -> bool {
        !self.saved_positions.is_empty() && self.first_position > self.saved_positions.start
    }

    /// Returns the position of the next delivery.
    pub fn end_position(&self) -> u64 {
        self.first_position + self.deliveries.len() as u64
    }

    pub fn acknowledged_position(&self) -> u64 {
        self.acknowledged_position
    }

    /// Starts a new connection. Earlier deliveries are acknowledged only if the broker redelivers them.
    pub fn handle_connect(&mut self, session_present: bool) {
        self.connection_start_position = self.end_position();
        self.acknowledged_position = self.end_position();
        self.is_redelivering = session_present;
        if !session_present {
            self.evict_before(self.end_position());
        }
    }

    /// Records that the broker has no more messages to redeliver.
    pub fn finish_redelivery(&mut self) {
        self.is_redelivering = false;
    }

    /// Classifies a received QoS 1 message, and tracks it unless it is a [`DeliveryStatus::InFlightDuplicate`].
    #[inline]
    pub fn record_delivery(
        &mut self,
        packet_id: u16,
        is_duplicate: bool,
        topic: &str,
        payload: &[u8],
    ) -> DeliveryStatus {
        let hash = ((xxh3_64(payload) ^ xxh3_64(topic.as_bytes()).rotate_left(1)) as u32).to_le_bytes();
        let delivery = TrackedDelivery { packet_id, hash };
        let earlier_position = if is_duplicate { self.find_position(delivery) } else { None };
        let status = match earlier_position {
            Some(position) if position >= self.connection_start_position => return DeliveryStatus::InFlightDuplicate,
            Some(_) => DeliveryStatus::Redelivered,
            None => DeliveryStatus::New,
        };
        // A broker sends all redeliveries before any new message.
        self.is_redelivering &= is_duplicate;
        self.push_delivery(delivery);
        // At most one window of messages is in flight. A redelivered message has two entries.
        let max_count = u64::from(RECEIVE_MAXIMUM) * if self.is_redelivering { 2 } else { 1 };
        self.evict_before(self.end_position().saturating_sub(max_count).min(self.acknowledged_position));
        status
    }

    /// Marks the deliveries before `position` as acknowledged, and returns the packet ids that need a PUBACK.
    pub fn acknowledge_before(&mut self, position: u64) -> impl Iterator<Item = u16> {
        let start_index = (self.acknowledged_position - self.first_position) as usize;
        self.acknowledged_position = self.acknowledged_position.max(position);
        let end_index = (self.acknowledged_position - self.first_position) as usize;
        self.deliveries.range(start_index..end_index).map(|delivery| delivery.packet_id)
    }

    /// Records that the broker has received the PUBACK of each delivery on this connection before `position`.
    pub fn confirm_acknowledgements(&mut self, position: u64) {
        if !self.is_redelivering {
            self.evict_before(position);
        }
    }

    /// Returns the position of the latest delivery with the same packet id, if its hash is also equal.
    fn find_position(&self, delivery: TrackedDelivery) -> Option<u64> {
        let index =
            self.position_by_packet_id[usize::from(delivery.packet_id)].wrapping_sub(self.first_position as u32);
        (self.deliveries.get(index as usize) == Some(&delivery)).then(|| self.first_position + u64::from(index))
    }

    #[inline]
    fn push_delivery(&mut self, delivery: TrackedDelivery) {
        self.position_by_packet_id[usize::from(delivery.packet_id)] = self.end_position() as u32;
        self.deliveries.push_back(delivery);
    }

    #[inline]
    fn evict_before(&mut self, position: u64) {
        if position > self.first_position {
            self.deliveries.drain(..(position - self.first_position) as usize);
            self.first_position = position;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::DeliveryStatus::{InFlightDuplicate, New, Redelivered};
    use super::*;

    /// Returns a tracker that has received one message for each of `packet_ids`, all with the same content.
    fn create_tracker(packet_ids: impl IntoIterator<Item = u16>) -> RedeliveryTracker {
        let mut tracker = RedeliveryTracker::restore(&[]).unwrap();
        for packet_id in packet_ids {
            assert_eq!(tracker.record_delivery(packet_id, false, "t", b"ON"), New);
        }
        tracker
    }

    fn record_duplicate(tracker: &mut RedeliveryTracker, packet_id: u16) -> DeliveryStatus {
        tracker.record_delivery(packet_id, true, "t", b"ON")
    }

    fn acknowledge_all(tracker: &mut RedeliveryTracker) -> Vec<u16> {
        tracker.acknowledge_before(tracker.end_position()).collect()
    }

    fn save_to_vec(tracker: &mut RedeliveryTracker, is_snapshot: bool) -> Vec<u8> {
        let mut output = Vec::new();
        tracker.save(is_snapshot, &mut output);
        output
    }

    #[test]
    fn redelivery_requires_the_duplicate_flag_and_equal_id_topic_and_payload() {
        for (packet_id, is_duplicate, topic, payload, expected) in [
            (1, true, "t", "ON", Redelivered),
            (1, false, "t", "ON", New),
            (2, true, "t", "ON", New),
            (1, true, "u", "ON", New),
            (1, true, "t", "OFF", New),
        ] {
            let mut tracker = create_tracker([1]);
            tracker.handle_connect(true);
            assert_eq!(tracker.record_delivery(packet_id, is_duplicate, topic, payload.as_bytes()), expected);
            assert_eq!(acknowledge_all(&mut tracker), [packet_id]);
        }
    }

    #[test]
    fn each_delivery_is_acknowledged_once_in_order() {
        let mut tracker = create_tracker([7, 5, 6]);
        assert_eq!(record_duplicate(&mut tracker, 5), InFlightDuplicate);
        assert_eq!(tracker.acknowledge_before(2).collect::<Vec<_>>(), [7, 5]);
        assert_eq!(tracker.acknowledge_before(1).count(), 0);
        assert_eq!(acknowledge_all(&mut tracker), [6]);
    }

    #[test]
    fn new_session_evicts_all_deliveries() {
        let mut tracker = create_tracker([1]);
        tracker.handle_connect(false);
        assert_eq!(record_duplicate(&mut tracker, 1), New);
    }

    #[test]
    fn confirmed_packet_id_can_be_reused_with_an_equal_payload() {
        let mut tracker = create_tracker([1, 2]);
        acknowledge_all(&mut tracker);
        tracker.confirm_acknowledgements(1);
        tracker.handle_connect(true);
        assert_eq!([2, 1].map(|packet_id| record_duplicate(&mut tracker, packet_id)), [Redelivered, New]);
    }

    #[test]
    fn confirmation_evicts_nothing_until_redelivery_finishes() {
        let mut tracker = create_tracker([1, 2, 3]);
        tracker.handle_connect(true);
        assert_eq!(record_duplicate(&mut tracker, 1), Redelivered);
        acknowledge_all(&mut tracker);
        tracker.confirm_acknowledgements(4);
        assert_eq!(record_duplicate(&mut tracker, 2), Redelivered);
        tracker.finish_redelivery();
        tracker.confirm_acknowledgements(4);
        assert_eq!(record_duplicate(&mut tracker, 3), New);
    }

    #[test]
    fn only_acknowledged_deliveries_beyond_one_window_are_evicted() {
        let mut tracker = create_tracker(1..=RECEIVE_MAXIMUM + 1);
        assert_eq!(acknowledge_all(&mut tracker).len(), usize::from(RECEIVE_MAXIMUM) + 1);
        tracker.record_delivery(RECEIVE_MAXIMUM + 2, false, "t", b"ON");
        tracker.handle_connect(true);
        assert_eq!(record_duplicate(&mut tracker, 2), New);
        for packet_id in 3..=RECEIVE_MAXIMUM + 2 {
            assert_eq!(record_duplicate(&mut tracker, packet_id), Redelivered, "{packet_id}");
        }
    }

    #[test]
    fn restore_applies_saved_additions_and_evictions() {
        let mut tracker = create_tracker([1, 2]);
        let snapshot = save_to_vec(&mut tracker, true);
        tracker.record_delivery(3, false, "t", b"ON");
        acknowledge_all(&mut tracker);
        assert!(!tracker.has_unsaved_evictions());
        tracker.confirm_acknowledgements(1);
        assert!(tracker.has_unsaved_evictions());
        let delta = save_to_vec(&mut tracker, false);
        assert!(!tracker.has_unsaved_evictions());
        // The delta retains two deliveries and adds one, with packet id 3 and a hash of four bytes.
        assert_eq!((&delta[..3], delta.len()), (&[2, 1, 3][..], 7));

        for saves in [vec![snapshot, delta], vec![save_to_vec(&mut tracker, true)]] {
            let mut restored = RedeliveryTracker::restore(&saves).unwrap();
            let statuses = [1, 2, 3].map(|packet_id| record_duplicate(&mut restored, packet_id));
            assert_eq!(statuses, [New, Redelivered, Redelivered]);
        }
    }
}
