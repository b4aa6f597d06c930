//! [`SourceReport`], the health of one source as the `status` and `get-stats` commands show it.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::client::ConnectionHealth;
use crate::config_types::redact_secrets;
use crate::route::Router;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceReport {
    pub name: String,
    pub connected: bool,
    /// The reason for the current outage.
    pub last_error: Option<String>,
    /// The routes' filters, or Kafka topics, that the peer has refused.
    pub refused_subscriptions: BTreeSet<String>,
    /// The ids of the routes that receive none or only part of their input from this source.
    #[serde(skip)]
    pub affected_routes: Vec<String>,
}

impl SourceReport {
    pub(super) fn new(name: &str, health: ConnectionHealth, router: &Router) -> Self {
        let mut refused_subscriptions = BTreeSet::new();
        let mut affected_routes = Vec::new();
        for route in &router.routes {
            let filters = if route.source == name { route.filters.as_slice() } else { &[] };
            let mut is_affected = !health.is_connected && (!filters.is_empty() || route.clock_source == name);
            // A rejected filter that a reload has removed belongs to no route, so it is not reported.
            for filter in filters.iter().filter(|filter| health.rejected_filters.contains(filter.as_str())) {
                refused_subscriptions.insert(filter.as_str().into());
                is_affected = true;
            }
            if is_affected {
                affected_routes.push(route.id.clone());
            }
        }
        let last_error = health.last_error.filter(|_| !health.is_connected);
        SourceReport {
            name: name.into(),
            connected: health.is_connected,
            last_error: last_error.map(|error| redact_secrets(&error).into_owned()),
            refused_subscriptions,
            affected_routes,
        }
    }
}
