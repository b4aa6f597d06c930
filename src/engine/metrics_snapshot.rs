//! [`MetricsSnapshot`], a reading of all counters for the metrics exporters and the heartbeat.

use std::collections::HashSet;
use std::sync::Arc;

use super::commit_coordinator::CommitTimes;
use super::output_batch::OutputBatch;
use super::source_report::SourceReport;
use crate::observability::RouteStats;
use crate::route::{Destination, Router, StageStats};
use crate::sink::SinkHandle;

pub struct MetricsSnapshot {
    pub sources: Vec<SourceReport>,
    pub routes: Vec<RouteMetrics>,
    pub streams: Vec<Arc<SinkHandle>>,
    /// The number of unacknowledged deliveries of all sources.
    pub unacknowledged: u64,
    pub commits: CommitTimes,
}

pub struct RouteMetrics {
    pub id: String,
    pub stats: RouteStats,
    pub stages: Vec<StageStats>,
    /// The number of messages in the spool or, under `onOverflow: drop`, in the queue.
    pub queue_depth: usize,
    pub is_spooling: bool,
    pub paused: bool,
    pub idle: bool,
    /// The indexes in [`MetricsSnapshot::streams`] of the streams that the route writes to.
    pub streams: Vec<usize>,
}

impl MetricsSnapshot {
    /// Returns the ids of the routes whose source is disconnected or has refused one of their subscriptions.
    pub fn list_affected_routes(&self) -> HashSet<&String> {
        self.sources.iter().flat_map(|source| &source.affected_routes).collect()
    }

    pub(super) fn new(
        sources: Vec<SourceReport>,
        router: &Router,
        outputs: &OutputBatch,
        unacknowledged: u64,
        commits: CommitTimes,
    ) -> Self {
        let get_stream_index = |destination: &Destination| match destination {
            Destination::Stream(index) => Some(*index),
            _ => None,
        };
        let routes = router.routes.iter().enumerate().map(|(index, route)| RouteMetrics {
            id: route.id.clone(),
            stats: route.stats.clone(),
            stages: route.stages().cloned().collect(),
            queue_depth: router.queue_depth(index) + outputs.spool.count_entries(index) as usize,
            is_spooling: route.is_spooling(),
            paused: route.is_paused,
            idle: route.is_idle,
            streams: route.destinations().iter().filter_map(get_stream_index).collect(),
        });
        MetricsSnapshot {
            sources,
            routes: routes.collect(),
            streams: outputs.streams().to_vec(),
            unacknowledged,
            commits,
        }
    }
}
