//! [`GenerationDeduplicator`], which `Subscriptions` uses during the transition between two filter generations.
//!
//! If a message is published while the broker has filters of both generations, one copy can be the first match in
//! each generation, and both would be accepted. The copies of one message arrive consecutively, each for a different
//! filter, so a repeated filter or different content marks the start of the next message.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::message::topic::Filter;

/// The copy of a message that the broker sent for one subscription.
pub struct MessageCopy<'a> {
    pub topic: &'a str,
    pub payload: &'a [u8],
    pub filter: &'a Filter,
    /// True if the subscription belongs to the current generation.
    pub is_current: bool,
    /// True if `filter` is the first in its generation that matches `topic`.
    pub is_first_match: bool,
    /// True if the previous generation also contains `filter`.
    pub is_in_previous_generation: bool,
}

/// Tracks the received copies of the most recent message.
#[derive(Default)]
pub struct GenerationDeduplicator {
    /// The hash of the message's topic and payload.
    message_hash: u64,
    /// The filter of each received copy.
    filters: Vec<Filter>,
    /// Whether the accepted copy belongs to the current generation, or `None` if no copy has been accepted.
    is_accepted_copy_current: Option<bool>,
    /// True once the broker has acknowledged every subscription. Later copies were queued behind those responses.
    pub are_subscriptions_acknowledged: bool,
}

impl GenerationDeduplicator {
    /// Treats the next copy as the first of a new message.
    pub fn start_next_message(&mut self) {
        self.filters.clear();
        self.is_accepted_copy_current = None;
    }

    /// Records `copy`, and returns true if a copy of the same message was accepted for the other generation.
    ///
    /// An ambiguous copy is not a duplicate, because two publishes with equal content are distinct messages.
    #[cold]
    pub fn is_duplicate(&mut self, copy: MessageCopy) -> bool {
        let message_hash = xxh3_64_with_seed(copy.payload, xxh3_64(copy.topic.as_bytes()));
        let is_ambiguous = self.are_subscriptions_acknowledged && copy.is_current && !copy.is_in_previous_generation;
        if message_hash != self.message_hash || self.filters.contains(copy.filter) || is_ambiguous {
            self.start_next_message();
        }
        self.message_hash = message_hash;
        self.filters.push(copy.filter.clone());
        if !copy.is_first_match {
            return false;
        }
        let is_accepted_copy_current = *self.is_accepted_copy_current.get_or_insert(copy.is_current);
        is_accepted_copy_current != copy.is_current
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the number of accepted copies. Each letter in `copies` is a copy with the same content.
    ///
    /// `F` is the first match of the previous generation and `g` is its second match. `G` is the first match of the
    /// current generation, and has the same filter as `g`.
    fn count_accepted_copies(copies: &str, is_in_previous_generation: bool) -> usize {
        let mut deduplicator =
            GenerationDeduplicator { are_subscriptions_acknowledged: true, ..GenerationDeduplicator::default() };
        let mut accepted_count = 0;
        for letter in copies.replace(' ', "").chars() {
            let is_first_match = letter.is_uppercase();
            let is_duplicate = deduplicator.is_duplicate(MessageCopy {
                topic: "t",
                payload: b"ON",
                filter: &letter.to_lowercase().to_string().parse().unwrap(),
                is_current: letter == 'G',
                is_first_match,
                is_in_previous_generation,
            });
            accepted_count += usize::from(is_first_match && !is_duplicate);
        }
        accepted_count
    }

    #[test]
    fn each_message_with_equal_content_is_accepted_once() {
        for messages in ["Fg FG FG G G", "gF GF GF G", "Fg G", "gF G"] {
            assert_eq!(count_accepted_copies(messages, true), messages.split(' ').count(), "{messages}");
        }
        assert_eq!(count_accepted_copies("F G", false), 2);
    }
}
