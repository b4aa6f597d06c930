//! [`Outbox`], the protocol-independent queue of outgoing publishes. Each connection owns one and encodes its entries.

use std::collections::VecDeque;

use super::{FailureKind, Publish, PublishFailure};

/// After the peer closes this many connections without confirming the first publish, that publish is sent alone.
const DISCONNECTS_BEFORE_ISOLATION: u32 = 2;
/// A publish fails permanently when the peer has closed this many connections on which it was sent alone.
const MAX_POISON_MESSAGE_ATTEMPTS: u32 = 3;

/// Stores publishes in order until they are complete, which means that the peer has confirmed or rejected them.
///
/// Publishes have consecutive sequence numbers, starting at 0. Incomplete ones are sent again after a disconnect.
#[derive(Default)]
pub struct Outbox {
    /// An entry is `None` if its publish completed before an earlier one. The first entry is never `None`.
    queue: VecDeque<Option<Publish>>,
    first_sequence_number: u64,
    /// The number of entries at the front of `queue` that were sent on the current connection.
    sent_count: usize,
    /// The number of entries at the front of `queue` that were sent on any connection.
    max_sent_count: usize,
    size_bytes: usize,
    failures: Vec<PublishFailure>,
    disconnects_without_progress: u32,
    poison_message_attempts: u32,
}

/// A publish that the connection must send now.
pub(super) struct UnsentPublish<'a> {
    pub sequence_number: u64,
    /// True if an earlier connection sent it without receiving a confirmation.
    pub was_sent_before: bool,
    pub publish: &'a Publish,
}

impl Outbox {
    pub fn push(&mut self, publish: Publish) {
        self.size_bytes += publish.size_bytes();
        self.queue.push_back(Some(publish));
    }

    /// Returns the sequence number that the next call of [`Self::push`] assigns.
    pub fn next_sequence_number(&self) -> u64 {
        self.first_sequence_number + self.queue.len() as u64
    }

    /// Returns the sequence number before which every publish is complete.
    pub fn completed_sequence_number(&self) -> u64 {
        self.first_sequence_number
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub fn has_unsent(&self) -> bool {
        self.sent_count < self.queue.len()
    }

    /// Returns the approximate memory use of the incomplete publishes.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Returns the incomplete publishes from `sequence_number` onward, each with its sequence number.
    pub fn incomplete_from(&self, sequence_number: u64) -> impl Iterator<Item = (u64, &Publish)> {
        let start = sequence_number.max(self.first_sequence_number);
        let entries = self.queue.range((start - self.first_sequence_number) as usize..);
        (start..).zip(entries).filter_map(|(sequence_number, entry)| Some((sequence_number, entry.as_ref()?)))
    }

    pub fn has_failures(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Returns the publishes that have failed since the previous call.
    pub fn take_failures(&mut self) -> Vec<PublishFailure> {
        std::mem::take(&mut self.failures)
    }

    /// Returns true while the first publish is sent alone because it may be a poison message, that is, one that
    /// makes the peer close the connection.
    pub(super) fn is_isolating_first_publish(&self) -> bool {
        self.disconnects_without_progress >= DISCONNECTS_BEFORE_ISOLATION
    }

    /// Returns the next publish to send and marks it as sent, unless that would exceed `max_in_flight`.
    #[inline]
    pub(super) fn next_unsent(&mut self, max_in_flight: usize) -> Option<UnsentPublish<'_>> {
        let window_size = if self.is_isolating_first_publish() { 1 } else { max_in_flight };
        while self.sent_count < self.queue.len().min(window_size) {
            let index = self.sent_count;
            let was_sent_before = index < self.max_sent_count;
            self.sent_count += 1;
            self.max_sent_count = self.max_sent_count.max(self.sent_count);
            if let Some(publish) = &self.queue[index] {
                let sequence_number = self.first_sequence_number + index as u64;
                return Some(UnsentPublish { sequence_number, was_sent_before, publish });
            }
        }
        None
    }

    /// Completes a publish, successfully if `failure` is `None`. Ignores one that the current connection has not sent.
    #[inline]
    pub(super) fn complete(&mut self, sequence_number: u64, failure: Option<(FailureKind, String)>) {
        if let Some(index) = sequence_number.checked_sub(self.first_sequence_number)
            && index < self.sent_count as u64
        {
            self.complete_entry(index as usize, failure);
        }
    }

    /// Marks every incomplete publish as unsent. `by_peer` is false after a local close or a timeout.
    pub(super) fn handle_disconnect(&mut self, by_peer: bool) {
        let had_in_flight = self.sent_count > 0;
        self.sent_count = 0;
        if !had_in_flight || !by_peer {
            return;
        }
        if self.is_isolating_first_publish() {
            self.poison_message_attempts += 1;
        }
        self.disconnects_without_progress += 1;
        if self.poison_message_attempts >= MAX_POISON_MESSAGE_ATTEMPTS {
            let reason = "the broker closes the connection each time this message is published";
            self.complete_entry(0, Some((FailureKind::Permanent, reason.into())));
        }
    }

    #[inline]
    fn complete_entry(&mut self, index: usize, failure: Option<(FailureKind, String)>) {
        let Some(publish) = self.queue[index].take() else { return };
        self.size_bytes -= publish.size_bytes();
        if let Some((kind, reason)) = failure {
            self.failures.push(PublishFailure { publish, kind, reason });
        }
        while self.queue.pop_front_if(|entry| entry.is_none()).is_some() {
            self.first_sequence_number += 1;
            self.sent_count = self.sent_count.saturating_sub(1);
            self.max_sent_count = self.max_sent_count.saturating_sub(1);
            self.disconnects_without_progress = 0;
            self.poison_message_attempts = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_outbox(topics: &[&str]) -> Outbox {
        let mut outbox = Outbox::default();
        for topic in topics {
            outbox.push(Publish { topic: (*topic).into(), ..Publish::default() });
        }
        outbox
    }

    /// Returns the topics that can be sent now. A topic that was sent before has the suffix ` (resent)`.
    fn send_all(outbox: &mut Outbox, max_in_flight: usize) -> Vec<String> {
        let mut topics = Vec::new();
        while let Some(UnsentPublish { was_sent_before, publish, .. }) = outbox.next_unsent(max_in_flight) {
            topics.push(format!("{}{}", publish.topic, if was_sent_before { " (resent)" } else { "" }));
        }
        topics
    }

    fn list_incomplete(outbox: &Outbox, start: u64) -> Vec<(u64, &str)> {
        outbox.incomplete_from(start).map(|(sequence_number, publish)| (sequence_number, &*publish.topic)).collect()
    }

    #[test]
    fn window_advances_only_when_the_first_publish_completes() {
        let mut outbox = create_outbox(&["a", "b", "c"]);
        assert_eq!(send_all(&mut outbox, 2), ["a", "b"]);
        outbox.complete(1, None);
        assert_eq!((outbox.completed_sequence_number(), send_all(&mut outbox, 2).len()), (0, 0));
        assert_eq!(list_incomplete(&outbox, 0), [(0, "a"), (2, "c")]);
        assert_eq!(list_incomplete(&outbox, 1), [(2, "c")]);

        outbox.complete(0, None);
        assert_eq!((outbox.completed_sequence_number(), outbox.next_sequence_number()), (2, 3));
        assert_eq!(list_incomplete(&outbox, 0), [(2, "c")]);
        assert_eq!(send_all(&mut outbox, 2), ["c"]);
        assert!(!outbox.has_unsent());
    }

    #[test]
    fn disconnect_resends_only_incomplete_publishes() {
        let mut outbox = create_outbox(&["a", "b", "c", "d"]);
        send_all(&mut outbox, 3);
        outbox.complete(1, None);
        outbox.handle_disconnect(true);
        assert_eq!(send_all(&mut outbox, 10), ["a (resent)", "c (resent)", "d"]);
    }

    #[test]
    fn completion_of_an_unsent_or_complete_publish_is_ignored() {
        let mut outbox = create_outbox(&["a", "b", "c"]);
        send_all(&mut outbox, 2);
        outbox.complete(0, None);
        for sequence_number in [0, 2, 3, u64::MAX] {
            outbox.complete(sequence_number, Some((FailureKind::Permanent, String::new())));
        }
        outbox.handle_disconnect(false);
        outbox.complete(1, None);
        assert_eq!(list_incomplete(&outbox, 0), [(1, "b"), (2, "c")]);
        assert!(!outbox.has_failures());
    }

    #[test]
    fn failed_publish_is_reported_once_and_releases_its_size() {
        let mut outbox = create_outbox(&["a"]);
        assert_eq!(outbox.size_bytes(), size_of::<Publish>() + 1);
        send_all(&mut outbox, 1);
        outbox.complete(0, Some((FailureKind::Transient, "quota exceeded".into())));
        assert_eq!((outbox.is_empty(), outbox.size_bytes(), outbox.has_failures()), (true, 0, true));
        let [failure] = &outbox.take_failures()[..] else { panic!("expected one failure") };
        assert_eq!(
            (&*failure.publish.topic, failure.kind, &*failure.reason),
            ("a", FailureKind::Transient, "quota exceeded")
        );
        assert!(!outbox.has_failures());
    }

    #[test]
    fn poison_message_fails_after_three_isolated_attempts() {
        let mut outbox = create_outbox(&["poison", "b", "c"]);
        for expected_count in [3, 3, 1, 1, 1] {
            assert!(!outbox.has_failures());
            assert_eq!(send_all(&mut outbox, 10).len(), expected_count);
            outbox.handle_disconnect(true);
        }
        let [failure] = &outbox.take_failures()[..] else { panic!("expected one failure") };
        assert_eq!((&*failure.publish.topic, failure.kind), ("poison", FailureKind::Permanent));
        assert_eq!(send_all(&mut outbox, 10), ["b (resent)", "c (resent)"]);
    }

    #[test]
    fn local_and_idle_disconnects_do_not_count_as_poison_message_attempts() {
        let mut outbox = create_outbox(&["a", "b"]);
        for _ in 0..10 {
            assert_eq!(send_all(&mut outbox, 10).len(), 2);
            outbox.handle_disconnect(false);
            outbox.handle_disconnect(true);
        }
        assert!(!outbox.has_failures());
    }
}
