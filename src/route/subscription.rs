//! Validates a route's `source`, `sharedGroup` and `subscribe`, and parses its topic filters.

use super::config::{OverflowPolicy, RouteConfig};
use super::context::{BuildContext, EndpointKind};
use super::source_state::LOCAL_SOURCE_NAME;
use super::spec::RouteSpec;
use crate::config_types::{Diagnostics, is_token};
use crate::message::topic::{self, Filter};

/// Returns the valid entries of `subscribe`, with templates expanded and the shared group applied.
pub fn parse_filters(config: &RouteConfig, context: &BuildContext, diagnostics: &Diagnostics) -> Vec<Filter> {
    validate_source(config, context, diagnostics);
    let kind = context.get_endpoint_kind(config.source_name());
    let templates = context.identity.build_templates();
    let shared_group = (config.shared_group.as_ref()).and_then(|group| {
        diagnostics.at_key("sharedGroup").ok_or_report(validate_shared_group(templates.expand(group), kind))
    });
    let mut filters = Vec::new();
    for (index, text) in config.subscribe.iter().enumerate() {
        let filter = parse_filter(&templates.expand(text), kind, shared_group.as_deref());
        filters.extend(diagnostics.at_key("subscribe").at_key(index).ok_or_report(filter));
    }
    filters
}

fn validate_source(config: &RouteConfig, context: &BuildContext, diagnostics: &Diagnostics) {
    let source = config.source_name();
    match context.find_endpoint(source).filter(|_| source != "northbound").map(|endpoint| endpoint.kind) {
        None => {
            diagnostics.at_key("source").report_error(context.describe_unknown_connection(source, &[LOCAL_SOURCE_NAME]))
        }
        Some(EndpointKind::Postgres) => diagnostics.at_key("source").report_error("a database cannot be subscribed to"),
        Some(EndpointKind::Kafka { .. }) if config.on_overflow == OverflowPolicy::Drop => {
            let error = r#"cannot be "drop" on a Kafka source, because Kafka stores the backlog"#;
            diagnostics.at_key("onOverflow").report_error(error);
        }
        Some(_) => {}
    }
}

fn validate_shared_group(group: String, kind: EndpointKind) -> Result<String, &'static str> {
    match kind {
        EndpointKind::Mqtt | EndpointKind::Invalid if is_token(&group) => Ok(group),
        EndpointKind::Mqtt | EndpointKind::Invalid => Err("must be one level of a topic"),
        EndpointKind::Kafka { .. } => Err(r#"on Kafka, replicas share by the connection's "groupId""#),
        _ => Err("only MQTT and Kafka can share a subscription"),
    }
}

fn parse_filter(text: &str, kind: EndpointKind, shared_group: Option<&str>) -> Result<Filter, String> {
    match (kind, shared_group) {
        (EndpointKind::Kafka { .. }, _) => topic::check_kafka_name(text).and_then(|()| text.parse()),
        (EndpointKind::Redis, _) if text.contains('.') => {
            Err(format!("Redis channels are written as topics: {:?}", text.replace('.', "/").replace('*', "#")))
        }
        (_, Some(group)) => format!("$share/{group}/{text}").parse(),
        _ => text.parse(),
    }
}

/// Reports each shared filter that overlaps a different filter on the same source. The router passes
/// a delivery to every matching route, so the other filter's copy would be processed by every replica.
pub fn check_shared_subscriptions(routes: &[RouteSpec], diagnostics: &Diagnostics) {
    for (index, route) in routes.iter().enumerate() {
        for shared in route.filters.iter().filter(|filter| filter.is_shared()) {
            let mut source_filters =
                routes.iter().filter(|other| other.source == route.source).flat_map(|other| &other.filters);
            if let Some(other) = source_filters.find(|other| *other != shared && other.overlaps(shared)) {
                diagnostics.at_key(index).at_key("subscribe").report_error(format!(
                    "{:?} overlaps {:?}, so messages would be duplicated; make the filters identical, or subscribe \
                     to one of them on a separate connection",
                    shared.as_str(),
                    other.as_str()
                ));
            }
        }
    }
}
