//! [`SubscriptionSet`], which selects one copy of each message when filters overlap.
//!
//! Greengrass and Redis send one copy of a message for each matching subscription. Only the copy for
//! the oldest matching subscription is accepted. Removing that subscription while messages are in
//! flight would lose or repeat some of them, so a subscription that is no longer requested is kept
//! for as long as it overlaps one that is.

use std::collections::{BTreeMap, BTreeSet};

use super::transport::{SubscriptionId, TransportCommand};
use crate::message::topic::{Filter, FilterTree};

/// The subscriptions of one connection.
#[derive(Default)]
pub struct SubscriptionSet {
    filters: BTreeMap<SubscriptionId, Filter>,
    unconfirmed_ids: BTreeSet<SubscriptionId>,
    next_id: SubscriptionId,
    tree: FilterTree,
    match_buffer: Vec<SubscriptionId>,
}

impl SubscriptionSet {
    /// Changes the set to cover `requested`, and returns the commands that make the same change on the transport.
    pub fn update_filters(&mut self, requested: &BTreeSet<Filter>) -> Vec<TransportCommand> {
        let mut commands = Vec::new();
        let existing: BTreeSet<_> = self.filters.values().cloned().collect();
        for filter in requested.difference(&existing) {
            self.filters.insert(self.next_id, filter.clone());
            self.unconfirmed_ids.insert(self.next_id);
            commands.push(TransportCommand::Subscribe(self.next_id, filter.clone()));
            self.next_id += 1;
        }
        let is_obsolete =
            |filter: &Filter| !requested.contains(filter) && !requested.iter().any(|other| other.overlaps(filter));
        for (id, _) in self.filters.extract_if(.., |_, filter| is_obsolete(filter)) {
            self.unconfirmed_ids.remove(&id);
            commands.push(TransportCommand::Unsubscribe(id));
        }
        self.rebuild_tree();
        commands
    }

    /// Records the peer's response to a subscription request. Returns its filter, unless it was removed meanwhile.
    pub fn handle_response(&mut self, id: SubscriptionId, is_granted: bool) -> Option<Filter> {
        self.unconfirmed_ids.remove(&id);
        if is_granted {
            return self.filters.get(&id).cloned();
        }
        let filter = self.filters.remove(&id);
        self.rebuild_tree();
        filter
    }

    /// Returns whether the peer has responded to every subscription request.
    pub fn is_confirmed(&self) -> bool {
        self.unconfirmed_ids.is_empty()
    }

    /// Returns whether to accept the copy of a message on `topic` that was sent for `subscription_id`.
    pub fn accept_copy(&mut self, topic: &str, subscription_id: Option<SubscriptionId>) -> bool {
        self.tree.find_matches(topic, &mut self.match_buffer);
        self.match_buffer.iter().min().is_some_and(|oldest_id| subscription_id.is_none_or(|id| id == *oldest_id))
    }

    fn rebuild_tree(&mut self) {
        self.tree = FilterTree::default();
        for (id, filter) in &self.filters {
            self.tree.insert(filter, *id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the resulting commands as text, such as `+0 a/#` or `-0`.
    fn request_filters(set: &mut SubscriptionSet, filters: &[&str]) -> Vec<String> {
        let commands = set.update_filters(&filters.iter().map(|text| text.parse().unwrap()).collect());
        let format_command = |command| match command {
            TransportCommand::Subscribe(id, filter) => format!("+{id} {}", Filter::as_str(&filter)),
            TransportCommand::Unsubscribe(id) => format!("-{id}"),
            TransportCommand::Publish(_) => unreachable!(),
        };
        commands.into_iter().map(format_command).collect()
    }

    #[test]
    fn only_the_copy_for_the_oldest_matching_subscription_is_accepted() {
        let mut set = SubscriptionSet::default();
        assert_eq!(request_filters(&mut set, &["a/b"]), ["+0 a/b"]);
        assert_eq!(request_filters(&mut set, &["a/#", "a/b"]), ["+1 a/#"]);
        assert!(set.accept_copy("a/b", Some(0)) && !set.accept_copy("a/b", Some(1)));
        assert!(set.accept_copy("a/c", Some(1)));
        assert!(set.accept_copy("a/b", None) && !set.accept_copy("other", None));
    }

    #[test]
    fn a_replaced_subscription_is_kept_while_it_overlaps_a_requested_one() {
        let mut set = SubscriptionSet::default();
        request_filters(&mut set, &["a/#", "old"]);
        assert_eq!(request_filters(&mut set, &["a/b"]), ["+2 a/b", "-1"]);
        assert!(set.accept_copy("a/b", Some(0)) && !set.accept_copy("a/b", Some(2)));
        assert_eq!(request_filters(&mut set, &[]), ["-0", "-2"]);
    }

    #[test]
    fn a_rejected_subscription_does_not_hide_the_copies_for_another() {
        let mut set = SubscriptionSet::default();
        request_filters(&mut set, &["a/#", "a/b"]);
        set.handle_response(0, false);
        assert!(!set.is_confirmed());
        set.handle_response(1, true);
        assert!(set.is_confirmed() && set.accept_copy("a/b", Some(1)));
    }
}
