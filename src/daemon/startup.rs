//! [`RecoveredRuntime`], which opens the store and builds the engine and the sink workers from a plan.

use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::Context;

use crate::client::{BrokerClient, ConnectionOptions};
use crate::engine::{Engine, EngineComponents};
use crate::observability::Events;
use crate::route::{ClockReading, RouteSpec};
use crate::sink::{BrokerSink, DeliveryConfig, SinkWorker};
use crate::storage::Store;
use crate::storage::disk::MemoryDisk;
use crate::topology::{ExecutionPlan, StreamDefinition, StreamPlan};

/// A processor whose state is recovered, and whose threads and connections are not started.
pub struct RecoveredRuntime {
    pub engine: Engine,
    pub store: Store,
    /// They must not run before the first commit, because the recovered records may not be durable until then.
    pub sink_workers: Vec<SinkWorker>,
    pub(super) northbound: Option<BrokerClient>,
    pub(super) stream_definitions: Vec<StreamDefinition>,
    /// The state directory is not writable, so the store is in memory.
    pub(super) is_in_memory: bool,
}

impl RecoveredRuntime {
    /// `connect_northbound` is called if the plan has a northbound broker.
    ///
    /// # Errors
    /// Fails if the state directory or a buffer cannot be opened or decoded.
    pub fn new(
        mut plan: ExecutionPlan,
        events: &Events,
        now: ClockReading,
        connect_northbound: impl FnOnce(ConnectionOptions) -> BrokerClient,
    ) -> anyhow::Result<Self> {
        let northbound = add_northbound_stream(&mut plan, connect_northbound);
        let needs_disk = needs_disk(&plan);
        let stream_definitions = plan.streams.iter().map(|stream| stream.definition.clone()).collect();
        let (buffers, sinks): (Vec<_>, Vec<_>) =
            plan.streams.into_iter().map(|stream| (stream.buffer, (stream.sink, stream.delivery))).unzip();

        let mut is_in_memory = false;
        let opened = match Store::open(plan.disk, &plan.state_dir, buffers, events) {
            Err(error)
                if !needs_disk
                    && matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) =>
            {
                let consequence = "rejected messages and subscribed filters are not stored; set a writable stateDir";
                events.emit("state-unwritable", &[], format_args!("{error}; {consequence}"));
                is_in_memory = true;
                Store::open(Arc::new(MemoryDisk::default()), &plan.state_dir, Vec::new(), events)
            }
            opened => opened,
        };
        let (store, recovered) = opened.context("cannot open the state")?;

        let create_worker = |(buffer, (sink, delivery))| SinkWorker::new(buffer, sink, delivery, store.dead_letters());
        let sink_workers: Vec<_> = store.buffers().into_iter().zip(sinks).map(create_worker).collect();
        let components = EngineComponents {
            routes: plan.routes,
            route_definitions: plan.route_definitions,
            identity: plan.identity,
            sources: plan.sources,
            streams: sink_workers.iter().map(SinkWorker::handle).collect(),
            northbound: northbound.clone(),
        };
        let engine = Engine::new(components, (!is_in_memory).then(|| store.spool()), recovered, now, events)?;
        Ok(RecoveredRuntime { engine, store, sink_workers, northbound, stream_definitions, is_in_memory })
    }
}

/// Appends the northbound broker's buffer to the plan's streams, and returns the client that its sink uses.
pub(super) fn add_northbound_stream(
    plan: &mut ExecutionPlan,
    get_client: impl FnOnce(ConnectionOptions) -> BrokerClient,
) -> Option<BrokerClient> {
    let (options, buffer) = plan.northbound.take()?;
    let max_publishes_per_sec = options.max_publishes_per_sec();
    let client = get_client(options);
    plan.streams.push(StreamPlan {
        definition: StreamDefinition::Northbound { buffer: buffer.config.clone(), max_publishes_per_sec },
        sink: Box::new(BrokerSink::new(client.clone(), max_publishes_per_sec)),
        delivery: DeliveryConfig::default(),
        buffer,
    });
    Some(client)
}

/// Returns whether the plan has anything to store. Other plans can run on a read-only file system.
pub(super) fn needs_disk(plan: &ExecutionPlan) -> bool {
    !plan.streams.is_empty()
        || plan.sources.iter().any(|(_, spec)| spec.needs_disk())
        || plan.routes.iter().any(RouteSpec::is_stateful)
}
