//! The decoder subscribes to more topics than its route names. [`SubscriptionScope`] selects the messages that the
//! route asked for; the others only update the decoder's state.

use crate::codec::sparkplug::{NAMESPACE, Topic};
use crate::message::topic::Filter;

#[derive(Clone)]
pub struct SubscriptionScope {
    /// The route's `subscribe` filters.
    configured: Vec<Filter>,
    /// The filters that [`widen_to_nodes`] added.
    widened: Vec<Filter>,
}

impl SubscriptionScope {
    pub fn new(configured: &[Filter]) -> Self {
        let widened = configured.iter().map(widen_to_nodes).filter(|filter| !configured.contains(filter)).collect();
        SubscriptionScope { configured: configured.into(), widened }
    }

    /// Returns whether to emit updates for the node or device in `topic`, given a message received on `received_topic`.
    /// A subscription to a device's data also includes its births and deaths.
    pub fn includes_topic(&self, received_topic: &str, topic: &Topic) -> bool {
        let matches_any = |filters: &[Filter], topic: &str| filters.iter().any(|filter| filter.matches(topic));
        !matches_any(&self.widened, received_topic)
            || matches_any(&self.configured, received_topic)
            || matches_any(&self.configured, &topic.to_data_topic())
    }
}

/// Widens `filter` to all message types and devices of the nodes that it matches. A node and its devices share one
/// `seq` counter and one NDEATH, so decoding any of their topics requires all of them.
pub fn widen_to_nodes(filter: &Filter) -> Filter {
    let widened = match Vec::from_iter(filter.pattern().split('/'))[..] {
        [NAMESPACE | "+", group, _, "#"] => format!("{NAMESPACE}/{group}/#"),
        [NAMESPACE | "+", group, _, node, ..] => format!("{NAMESPACE}/{group}/+/{node}/#"),
        _ => return filter.clone(),
    };
    widened.parse().expect("the levels come from a valid filter")
}
