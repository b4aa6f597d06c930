//! [`build_routes`], and the analysis of the graph that `route:<id>` targets form: cycle detection,
//! and the properties that a route inherits from its upstream and downstream routes.

use std::collections::{BTreeSet, HashMap};

use super::build::build_route;
use super::config::RouteConfig;
use super::context::{BuildContext, EndpointKind};
use super::destination::ResolvedTarget;
use super::source_state::{LOCAL_SOURCE_NAME, MIXED_SOURCE_NAME};
use super::spec::{RouteSpec, sort_topologically};
use super::subscription::check_shared_subscriptions;
use crate::config_types::Diagnostics;
use crate::message::topic::Filter;
use crate::stage::{Lookback, Target};

/// Limits the recursion depth, since each route calls its downstream routes.
const MAX_CHAIN_LENGTH: usize = 64;

/// Validates and compiles `configs`. `diagnostics` is at the path of that list. Returns `None` if a
/// route could not be compiled; other errors are only reported.
pub fn build_routes(
    configs: &[RouteConfig],
    context: &BuildContext,
    diagnostics: &Diagnostics,
) -> Option<Vec<RouteSpec>> {
    let mut route_indexes = HashMap::new();
    for (index, config) in configs.iter().enumerate() {
        if *route_indexes.entry(config.id.as_str()).or_insert(index) != index {
            diagnostics.at_key(index).at_key("id").report_error("another route has this id");
        }
    }
    let find_route = |target| match target {
        Target::Route(id) => route_indexes.get(id.as_str()).copied(),
        _ => None,
    };
    let successors: Vec<Vec<usize>> = configs
        .iter()
        .map(|config| config.list_targets(context.defaults).into_iter().filter_map(find_route).collect())
        .collect();
    let mut graph = RouteGraph {
        configs,
        successors: &successors,
        diagnostics,
        heights: vec![None; configs.len()],
        search_path: Vec::new(),
    };
    let heights: Vec<_> = (0..configs.len()).map(|index| graph.compute_height(index)).collect();
    let targeted_routes: BTreeSet<_> = successors.iter().flatten().collect();

    let mut routes = Vec::new();
    for (index, config) in configs.iter().enumerate() {
        let diagnostics = diagnostics.at_key(index);
        if config.subscribe.is_empty() && !targeted_routes.contains(&index) {
            let error = format!(r#"needs at least one topic filter, or a route with the target "route:{}""#, config.id);
            diagnostics.at_key("subscribe").report_error(error);
        }
        let route = build_route(config.with_defaults(context.defaults), context, &route_indexes, &diagnostics);
        routes.push(route.map(|route| RouteSpec { height: heights[index], ..route }));
    }
    let mut routes: Vec<_> = routes.into_iter().collect::<Option<_>>()?;
    for index in sort_topologically(&routes).into_iter().rev() {
        collect_downstream_properties(&mut routes, index);
    }
    resolve_clock_sources(&mut routes, context, diagnostics);
    check_shared_subscriptions(&routes, diagnostics);
    Some(routes)
}

/// A depth-first search over the routes, which detects cycles and overlong chains.
struct RouteGraph<'a> {
    configs: &'a [RouteConfig],
    /// The indexes of the routes that each route targets.
    successors: &'a [Vec<usize>],
    diagnostics: &'a Diagnostics,
    heights: Vec<Option<usize>>,
    /// The routes from the start of the search to the current one.
    search_path: Vec<usize>,
}

impl RouteGraph<'_> {
    /// Returns the number of routes in the longest chain that starts at the route `index`.
    fn compute_height(&mut self, index: usize) -> usize {
        if let Some(start) = self.search_path.iter().position(|&visited| visited == index) {
            let cycle = self.search_path[start..].iter().chain([&index]);
            let ids: Vec<_> = cycle.map(|&member| self.configs[member].id.as_str()).collect();
            let error = format!("routes form a cycle: {}", ids.join(" -> "));
            self.diagnostics.at_key(index).report_error(error);
            return 0;
        }
        if self.search_path.len() + self.heights[index].unwrap_or(1) > MAX_CHAIN_LENGTH {
            let error = format!("starts a chain of more than {MAX_CHAIN_LENGTH} routes");
            self.diagnostics.at_key(self.search_path[0]).report_error(error);
            return 0;
        }
        if let Some(height) = self.heights[index] {
            return height;
        }
        self.search_path.push(index);
        let mut height = 1;
        for &successor in &self.successors[index] {
            height = height.max(1 + self.compute_height(successor));
        }
        self.search_path.pop();
        self.heights[index] = Some(height);
        height
    }
}

/// Sets `destinations` and `accepts_retained` of the route `index`. Its downstream routes must have theirs.
fn collect_downstream_properties(routes: &mut [RouteSpec], index: usize) {
    let mut destinations = Vec::new();
    let mut accepts_retained = routes[index].accepts_retained;
    for output in &routes[index].outputs {
        let reachable = match &output.resolved_target {
            ResolvedTarget::External(destination) => std::slice::from_ref(destination),
            ResolvedTarget::Route(next) if !routes[*next].is_idle => {
                accepts_retained |= routes[*next].accepts_retained;
                if routes[*next].max_queue.is_none() { routes[*next].destinations() } else { &[] }
            }
            ResolvedTarget::Route(_) | ResolvedTarget::Discard => &[],
        };
        for destination in reachable {
            if !destinations.contains(destination) {
                destinations.push(*destination);
            }
        }
    }
    routes[index].destinations = destinations;
    routes[index].accepts_retained = accepts_retained;
}

/// Describes the input of a route, from its own subscriptions and from its upstream routes.
#[derive(Clone, Default)]
struct InputProperties {
    sources: BTreeSet<String>,
    /// A shared subscription distributes the messages of one key among replicas.
    is_load_balanced: bool,
    /// The maximum lookback of the upstream routes.
    lookback_ms: i64,
}

/// Sets each route's `clock_source`, `is_partitioned` and `lookback_ms` from the sources of its input.
fn resolve_clock_sources(routes: &mut [RouteSpec], context: &BuildContext, diagnostics: &Diagnostics) {
    let mut inputs = vec![InputProperties::default(); routes.len()];
    for index in sort_topologically(routes) {
        let route = &mut routes[index];
        let mut input = inputs[index].clone();
        if !route.filters.is_empty() {
            input.sources.insert(route.source.clone());
        }
        input.is_load_balanced |= !route.definition.config.sticky_topics && route.filters.iter().any(Filter::is_shared);

        route.clock_source = match input.sources.first() {
            None => LOCAL_SOURCE_NAME.into(),
            Some(source) if input.sources.len() == 1 => source.clone(),
            Some(_) => MIXED_SOURCE_NAME.into(),
        };
        route.is_partitioned = matches!(context.get_endpoint_kind(&route.clock_source), EndpointKind::Kafka { .. });
        route.lookback_ms =
            input.lookback_ms + validate_stage_state(route, &input, context, &diagnostics.at_key(index));

        for output in &route.outputs {
            if let ResolvedTarget::Route(next) = output.resolved_target {
                inputs[next].sources.extend(input.sources.iter().cloned());
                inputs[next].is_load_balanced |= input.is_load_balanced;
                inputs[next].lookback_ms = inputs[next].lookback_ms.max(route.lookback_ms);
            }
        }
    }
}

/// Reports each stage whose state would be wrong because other replicas share `input`. Returns the
/// sum of the stages' bounded lookbacks, in milliseconds.
fn validate_stage_state(
    route: &RouteSpec,
    input: &InputProperties,
    context: &BuildContext,
    diagnostics: &Diagnostics,
) -> i64 {
    let is_in_shared_group =
        input.sources.iter().any(|source| context.get_endpoint_kind(source) == EndpointKind::Kafka { shared: true });
    let mut lookback_ms = 0;
    for stage in &route.stages {
        if stage.is_keyed && input.is_load_balanced {
            diagnostics.report_error(format!(
                "its {} stage ({}) keeps state by key, but a shared subscription distributes a key's messages among all \
                 replicas; if the broker assigns each topic to one replica, set \"stickyTopics\": true on the route \
                 with the sharedGroup",
                stage.name, stage.path
            ));
        }
        match stage.lookback {
            Lookback::Ms(0) => {}
            Lookback::Ms(ms) if route.is_partitioned || !is_in_shared_group => lookback_ms += ms,
            _ if is_in_shared_group => diagnostics.report_error(format!(
                "its {} stage ({}) has state that another member of the Kafka group could not rebuild; use a \
                 fixed-length window with input from only that source, or set \"alone\": true on the connection",
                stage.name, stage.path
            )),
            _ => {}
        }
    }
    lookback_ms
}
