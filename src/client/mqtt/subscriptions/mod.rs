//! [`Subscriptions`], with which `MqttConsumer` accepts each message once even if its filters overlap.
//!
//! An MQTT 5 broker may send one copy of a message for each matching filter. Each filter has a subscription
//! identifier, and only the copy for the first matching filter is accepted. Copies in the broker's queue survive a
//! restart with a different config, so a changed filter set becomes a new [`FilterGeneration`] with new identifiers,
//! and the previous generations are retained. If the broker supports no identifiers, overlapping filters are merged.
//!
//! Changing an identifier while messages arrive creates an interval in which two copies, or none, are the first
//! match. A reload therefore only appends filters, and removes only those that overlap no requested filter.

mod generation;
mod generation_dedup;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rumqttc::v5::mqttbytes::v5::RetainForwardRule;

use self::generation::{BrokerSubscription, FilterGeneration};
use self::generation_dedup::{GenerationDeduplicator, MessageCopy};
use super::Session;
use super::packet::{SessionParameters, SubscribeOptions, Version};
use crate::message::topic::Filter;
use crate::state::append_postcard;

const MAX_PREVIOUS_GENERATIONS: usize = 8;

#[derive(Default)]
pub struct Subscriptions {
    current: FilterGeneration,
    /// The earlier generations, oldest first.
    previous: Vec<FilterGeneration>,
    /// The filters for which retained messages are requested.
    retained_filters: Vec<Filter>,
    /// True if the current generation was created or changed by this process, so the broker's session may lack it.
    is_new: bool,
    /// True once the broker has sent this process a SUBACK for every current filter.
    is_confirmed: bool,
    /// True once this process has requested the retained messages.
    has_requested_retained: bool,
    /// True once a copy for the current generation has arrived. Every later message also has such a copy.
    has_received_current_copy: bool,
    /// Present while the broker's queue may contain messages from the transition between two generations.
    deduplicator: Option<GenerationDeduplicator>,
    /// The filter of each SUBSCRIBE that has no SUBACK yet, by packet id.
    pending_subscribes: HashMap<u16, Filter>,
    /// Present between [`Self::change_filters`] and [`Self::resubscribe`].
    outdated: Option<OutdatedSubscriptions>,
    /// True if the generations have changed since the last [`Self::save`].
    pub is_dirty: bool,
    match_buffer: Vec<usize>,
}

/// The subscriptions from before a reload, for a broker with and without support for subscription identifiers.
struct OutdatedSubscriptions {
    with_ids: Vec<BrokerSubscription>,
    without_ids: Vec<BrokerSubscription>,
}

impl Subscriptions {
    /// Restores the generations from the last of `saves`, and starts a new one if the `requested` filters differ.
    ///
    /// The Boolean of a requested filter is true if its retained messages are needed.
    pub fn restore<'a>(saves: &[Vec<u8>], requested: impl Iterator<Item = (&'a Filter, bool)>) -> anyhow::Result<Self> {
        let (filters, retained_filters) = deduplicate_filters(requested);
        let mut previous: Vec<FilterGeneration> =
            saves.last().map(|save| postcard::from_bytes(save)).transpose()?.unwrap_or_default();
        let unchanged =
            previous.pop_if(|last| BTreeSet::from_iter(last.iter_active_filters()).into_iter().eq(&filters));
        let is_new = unchanged.is_none();
        // A random first identifier avoids collisions with a broker session whose journal was lost.
        let first_id = previous.last().map_or_else(|| fastrand::usize(1..1 << 20), FilterGeneration::end_id);
        let mut current = unchanged.unwrap_or_else(|| FilterGeneration::new(first_id, filters));
        previous.drain(..previous.len().saturating_sub(MAX_PREVIOUS_GENERATIONS));
        for generation in previous.iter_mut().chain([&mut current]) {
            generation.build_overlap_tree();
        }
        Ok(Subscriptions { current, previous, retained_filters, is_new, ..Subscriptions::default() })
    }

    pub fn save(&mut self, output: &mut Vec<u8>) {
        append_postcard(&self.previous.iter().chain([&self.current]).collect::<Vec<_>>(), output);
        self.is_dirty = false;
    }

    /// Applies the `requested` filters of a reload. Call [`Self::resubscribe`] after the change has been saved.
    pub fn change_filters<'a>(&mut self, requested: impl Iterator<Item = (&'a Filter, bool)>) {
        let (filters, retained_filters) = deduplicate_filters(requested);
        self.has_requested_retained &= retained_filters.iter().all(|filter| self.retained_filters.contains(filter));
        self.retained_filters = retained_filters;

        let outdated = OutdatedSubscriptions {
            with_ids: self.current.list_subscriptions(true),
            without_ids: self.current.list_subscriptions(false),
        };
        if self.current.update_filters(&filters) {
            self.outdated = Some(outdated);
            self.is_dirty = true;
            self.is_new = true;
            self.is_confirmed = false;
        }
    }

    /// Sends a reload's changes to the broker.
    ///
    /// `parameters` is `None` while disconnected. [`Self::handle_connect`] then sends the changes.
    pub fn resubscribe(&mut self, session: &mut Session, parameters: Option<&SessionParameters>) {
        let Some(outdated) = self.outdated.take() else { return };
        let Some(parameters) = parameters else { return };
        let old = if parameters.supports_subscription_ids { outdated.with_ids } else { outdated.without_ids };
        let new = self.current.list_subscriptions(parameters.supports_subscription_ids);
        self.send_subscribes(subtract_subscriptions(&new, &old), session, RetainForwardRule::Never);
        for subscription in subtract_subscriptions(&old, &new) {
            session.unsubscribe(subscription.filter.as_str());
        }
        self.is_confirmed = self.pending_subscribes.is_empty();
    }

    /// Unsubscribes from all shared subscriptions. Returns true if there was at least one.
    pub fn leave_share_groups(&self, session: &mut Session) -> bool {
        for filter in self.current.iter_active_filters().filter(|filter| filter.is_shared()) {
            session.unsubscribe(filter.as_str());
        }
        self.has_shared_filter()
    }

    pub fn iter_filters(&self) -> impl Iterator<Item = &Filter> {
        self.current.iter_active_filters()
    }

    fn has_shared_filter(&self) -> bool {
        self.current.iter_active_filters().any(Filter::is_shared)
    }

    pub fn needs_retained_messages(&self) -> bool {
        !self.has_requested_retained && !self.retained_filters.is_empty()
    }

    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed || self.current.iter_active_filters().next().is_none()
    }

    /// Returns true if the No Local option is unavailable, as it is in MQTT 3.1.1 and for shared subscriptions.
    pub fn receives_own_publishes(&self, parameters: &SessionParameters) -> bool {
        parameters.version == Version::V3 || self.has_shared_filter()
    }

    pub fn handle_connect(&mut self, session: &mut Session, parameters: &SessionParameters) {
        let SessionParameters { session_present, version, .. } = *parameters;
        self.pending_subscribes.clear();
        self.is_confirmed &= session_present;
        self.deduplicator = (session_present && !self.previous.is_empty()).then(GenerationDeduplicator::default);
        // In MQTT 3.1.1 every SUBSCRIBE delivers the retained messages, which could overflow a broker queue that
        // contains a backlog. An unchanged session is therefore resubscribed only after the backlog has drained.
        if !session_present || version == Version::V5 || (self.is_new && !self.is_confirmed) {
            self.subscribe_to_all(session, parameters, RetainForwardRule::OnNewSubscribe);
            self.has_requested_retained |= !session_present || version == Version::V3;
        }
    }

    /// Records that the broker has processed all packets that were sent at the start of the connection.
    pub fn handle_ping_response(&mut self) {
        if let Some(deduplicator) = &mut self.deduplicator {
            deduplicator.are_subscriptions_acknowledged = true;
        }
    }

    /// Sends the deferred subscriptions, because the broker's empty queue now has capacity for retained messages.
    pub fn handle_backlog_drained(&mut self, session: &mut Session, parameters: &SessionParameters) {
        self.deduplicator = None;
        if (!self.is_confirmed && self.pending_subscribes.is_empty()) || self.needs_retained_messages() {
            self.subscribe_to_all(session, parameters, RetainForwardRule::OnEverySubscribe);
            self.has_requested_retained = true;
        }
    }

    /// Subscribes to the current filters, and then unsubscribes from the stale ones.
    ///
    /// The reverse order would lose the messages that match both a stale filter and a new one.
    fn subscribe_to_all(
        &mut self,
        session: &mut Session,
        parameters: &SessionParameters,
        retain_handling: RetainForwardRule,
    ) {
        let subscriptions = self.current.list_subscriptions(parameters.supports_subscription_ids);
        self.send_subscribes(&subscriptions, session, retain_handling);
        if !parameters.session_present || self.is_confirmed {
            return;
        }
        let generations = self.previous.iter().chain([&self.current]);
        let mut stale_filters: BTreeSet<_> = generations.flat_map(FilterGeneration::list_possible_filters).collect();
        for subscription in &subscriptions {
            stale_filters.remove(&subscription.filter);
        }
        for filter in stale_filters {
            session.unsubscribe(filter.as_str());
        }
    }

    /// `retain_handling` applies only to the `subscriptions` that overlap one of `retained_filters`.
    fn send_subscribes<'a>(
        &mut self,
        subscriptions: impl IntoIterator<Item = &'a BrokerSubscription>,
        session: &mut Session,
        retain_handling: RetainForwardRule,
    ) {
        for BrokerSubscription { filter, identifier } in subscriptions {
            let needs_retained = self.retained_filters.iter().any(|retained_filter| retained_filter.overlaps(filter));
            let packet_id = session.subscribe(SubscribeOptions {
                filter: filter.as_str(),
                at_least_once: session.options.subscribes_at_least_once,
                identifier: *identifier,
                no_local: !filter.is_shared(),
                retain_handling: if needs_retained { retain_handling.clone() } else { RetainForwardRule::Never },
            });
            self.pending_subscribes.insert(packet_id, filter.clone());
        }
    }

    /// Records a SUBACK, and returns the filter of the SUBSCRIBE that had `packet_id`.
    pub fn handle_suback(&mut self, packet_id: u16, is_granted: bool) -> Option<Filter> {
        let filter = self.pending_subscribes.remove(&packet_id)?;
        // A message that arrived before the SUBACK has no copy for this subscription.
        if let Some(deduplicator) = &mut self.deduplicator {
            deduplicator.start_next_message();
        }
        self.is_confirmed |= self.pending_subscribes.is_empty();
        self.is_dirty |= self.current.set_rejected(&filter, !is_granted);
        Some(filter)
    }

    /// Returns true if the copy with the subscription identifiers `ids` is the one to process for its message.
    #[inline]
    pub fn accept_copy(&mut self, ids: &[usize], topic: &str, payload: &[u8]) -> bool {
        let mut is_first_match = ids.is_empty();
        for &id in ids {
            self.has_received_current_copy |= self.is_confirmed && self.current.contains_id(id);
            is_first_match |= match find_generation(&self.current, &self.previous, id) {
                Some(generation) => generation.is_first_match(id, topic, &mut self.match_buffer),
                None => !self.has_received_current_copy,
            };
        }
        // A broker that puts several identifiers in one packet sends only one copy, which needs no deduplication.
        if let (Some(deduplicator), &[id]) = (&mut self.deduplicator, ids)
            && let Some(generation) = find_generation(&self.current, &self.previous, id)
        {
            let filter = generation.get_filter(id);
            let is_current = self.current.contains_id(id);
            let is_in_previous_generation =
                self.previous.last().is_some_and(|last| last.iter_active_filters().any(|other| other == filter));
            let copy = MessageCopy { topic, payload, filter, is_current, is_first_match, is_in_previous_generation };
            if deduplicator.is_duplicate(copy) {
                return false;
            }
        }
        is_first_match
    }
}

#[inline]
fn find_generation<'a>(
    current: &'a FilterGeneration,
    previous: &'a [FilterGeneration],
    id: usize,
) -> Option<&'a FilterGeneration> {
    [current].into_iter().chain(previous).find(|generation| generation.contains_id(id))
}

/// Returns the `subscriptions` whose filter is not in `excluded`.
fn subtract_subscriptions<'a>(
    subscriptions: &'a [BrokerSubscription],
    excluded: &[BrokerSubscription],
) -> impl Iterator<Item = &'a BrokerSubscription> {
    subscriptions.iter().filter(|subscription| excluded.iter().all(|other| other.filter != subscription.filter))
}

/// Returns the distinct `requested` filters in sorted order, and the subset that needs retained messages.
fn deduplicate_filters<'a>(requested: impl Iterator<Item = (&'a Filter, bool)>) -> (Vec<Filter>, Vec<Filter>) {
    let mut filters = BTreeMap::new();
    for (filter, needs_retained) in requested {
        *filters.entry(filter.clone()).or_insert(false) |= needs_retained;
    }
    let retained_filters =
        filters.iter().filter(|(_, needs_retained)| **needs_retained).map(|(filter, _)| filter.clone()).collect();
    (filters.into_keys().collect(), retained_filters)
}
