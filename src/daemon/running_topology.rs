//! [`RunningTopology`], the components that were built from the active config, and their replacement by a reload.
//! `reload` decides when each step runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::Mutex;
use tokio::runtime::Handle as RuntimeHandle;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::sink_workers::{SinkWorkers, request_stop};
use super::startup::{RecoveredRuntime, add_northbound_stream, needs_disk};
use crate::client::{BrokerClient, ConnectionOptions};
use crate::config::ProcessSettings;
use crate::engine::{Engine, EngineComponents};
use crate::observability::Events;
use crate::route::{ClockReading, RouteSpec};
use crate::sink::{DeliveryConfig, Sink, SinkHandle, SinkWorker};
use crate::state::memory_budget::set_memory_limit;
use crate::storage::buffer::BufferType;
use crate::storage::{BufferPlan, Store};
use crate::topology::{ExecutionPlan, StreamDefinition};

/// How long a changed stream's old sink may continue to deliver during a reload.
const CHANGED_SINK_STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// The settings in effect. A reload replaces them.
pub struct ActiveConfig {
    pub settings: ProcessSettings,
    pub northbound: Option<BrokerClient>,
}

pub struct RunningTopology {
    pub engine: Engine,
    pub sink_workers: SinkWorkers,
    store: Arc<Mutex<Store>>,
    is_store_in_memory: bool,
    /// In the order of the engine's streams.
    stream_definitions: Vec<StreamDefinition>,
    active_config: watch::Sender<Arc<ActiveConfig>>,
    shutdown_timeout: Duration,
    /// The connections of removed sources that are still closing.
    closing_sources: JoinSet<()>,
    background_runtime: RuntimeHandle,
    events: Events,
}

/// A plan that has passed every check of a reload, and whose new buffers are open.
pub struct PreparedPlan {
    /// Its streams have been moved into the other fields.
    plan: ExecutionPlan,
    northbound: Option<(BrokerClient, ConnectionOptions)>,
    buffer_plan: BufferPlan,
    sinks: Vec<(Box<dyn Sink>, DeliveryConfig)>,
    stream_definitions: Vec<StreamDefinition>,
}

impl PreparedPlan {
    pub fn routes(&self) -> &[RouteSpec] {
        &self.plan.routes
    }
}

impl RunningTopology {
    pub fn recover(plan: ExecutionPlan, events: &Events, background_runtime: &RuntimeHandle) -> anyhow::Result<Self> {
        set_memory_limit(plan.max_memory_bytes);
        let settings = plan.settings.clone();
        let shutdown_timeout = plan.shutdown_timeout;
        let disk = plan.disk.clone();
        let connect_northbound = |options| spawn_northbound_client(options, background_runtime, events);
        let mut recovered = RecoveredRuntime::new(plan, events, ClockReading::read(), connect_northbound)?;
        if !recovered.is_in_memory
            && let Err(error) = recovered.engine.enable_crash_detection(disk, &settings.state_dir)
        {
            tracing::warn!("cannot detect messages that cause crashes: {error}");
        }
        Ok(RunningTopology {
            engine: recovered.engine,
            sink_workers: SinkWorkers::new(recovered.sink_workers),
            store: Arc::new(Mutex::new(recovered.store)),
            is_store_in_memory: recovered.is_in_memory,
            stream_definitions: recovered.stream_definitions,
            active_config: watch::Sender::new(Arc::new(ActiveConfig { settings, northbound: recovered.northbound })),
            shutdown_timeout,
            closing_sources: JoinSet::new(),
            background_runtime: background_runtime.clone(),
            events: events.clone(),
        })
    }

    pub fn store(&self) -> &Arc<Mutex<Store>> {
        &self.store
    }

    pub fn shutdown_timeout(&self) -> Duration {
        self.shutdown_timeout
    }

    pub fn watch_config(&self) -> watch::Receiver<Arc<ActiveConfig>> {
        self.active_config.subscribe()
    }

    /// Closes every source's connection, including those that a reload removed.
    pub async fn close_sources(&mut self) {
        self.closing_sources.extend(self.engine.sources_mut().close_all());
        while self.closing_sources.join_next().await.is_some() {}
    }

    /// Runs every step of a reload that can fail, then tells the sinks of the changed streams to stop.
    /// Requires that no commit is in progress.
    ///
    /// # Errors
    /// Returns the reason that `plan` cannot be applied. The running topology is then unchanged.
    pub fn prepare_reload(&mut self, mut plan: ExecutionPlan) -> Result<PreparedPlan, String> {
        let active_config = self.active_config.borrow().clone();
        if plan.state_dir != active_config.settings.state_dir {
            return Err("stateDir cannot change while running; stop, move the directory and start again".into());
        }
        if plan.settings.local_broker.is_some() != active_config.settings.local_broker.is_some() {
            return Err("messaging.local cannot be added or removed while running; restart the processor".into());
        }
        let northbound_options = plan.northbound.as_ref().map(|(options, _)| options.clone());
        let northbound = add_northbound_stream(&mut plan, |options| match &active_config.northbound {
            Some(client) => client.clone(),
            None => spawn_northbound_client(options, &self.background_runtime, &self.events),
        });
        if self.is_store_in_memory && needs_disk(&plan) {
            return Err("windows and streams need a writable stateDir; provide one and restart".into());
        }

        let stream_definitions: Vec<_> = plan.streams.iter().map(|stream| stream.definition.clone()).collect();
        let (buffers, sinks) =
            plan.streams.drain(..).map(|stream| (stream.buffer, (stream.sink, stream.delivery))).unzip();
        let is_unchanged =
            |old_index: usize, new_index: usize| self.stream_definitions[old_index] == stream_definitions[new_index];
        let buffer_plan = self.store.lock().plan_buffers(buffers, is_unchanged, &self.events);
        let buffer_plan = buffer_plan.map_err(|error| format!("cannot open a buffer: {error}"))?;
        for stream in self.find_removed_streams(&buffer_plan) {
            check_removal_is_lossless(&stream)?;
        }

        for old_index in buffer_plan.reopened_indexes() {
            request_stop(&self.engine.streams()[old_index], Instant::now() + CHANGED_SINK_STOP_TIMEOUT);
        }
        Ok(PreparedPlan {
            plan,
            northbound: northbound.zip(northbound_options),
            buffer_plan,
            sinks,
            stream_definitions,
        })
    }

    /// Switches to `prepared`. Requires that the changed streams' sinks have stopped and that all output is committed.
    ///
    /// # Errors
    /// Fails if a changed buffer cannot be reopened. The old topology cannot be restored then.
    pub fn apply_reload(&mut self, prepared: PreparedPlan) -> anyhow::Result<()> {
        let PreparedPlan { plan, northbound, buffer_plan, sinks, stream_definitions } = prepared;
        self.shutdown_timeout = plan.shutdown_timeout;
        set_memory_limit(plan.max_memory_bytes);
        let streams = self.replace_streams(buffer_plan, sinks)?;
        self.stream_definitions = stream_definitions;
        if let Some((client, options)) = &northbound {
            client.reconfigure(options.clone(), Vec::new());
        }
        let northbound = northbound.map(|(client, _)| client);

        let components = EngineComponents {
            routes: plan.routes,
            route_definitions: plan.route_definitions,
            identity: plan.identity,
            sources: plan.sources,
            streams,
            northbound: northbound.clone(),
        };
        while self.closing_sources.try_join_next().is_some() {}
        self.closing_sources.extend(self.engine.replace_components(components)?);
        self.active_config.send_replace(Arc::new(ActiveConfig { settings: plan.settings, northbound }));
        Ok(())
    }

    /// Applies `buffer_plan`, creates a worker for each new or changed stream, and returns all streams' handles.
    fn replace_streams(
        &mut self,
        buffer_plan: BufferPlan,
        sinks: Vec<(Box<dyn Sink>, DeliveryConfig)>,
    ) -> anyhow::Result<Vec<Arc<SinkHandle>>> {
        let kept_indexes: Vec<_> = buffer_plan.kept_indexes().collect();
        let removed_streams = self.find_removed_streams(&buffer_plan);
        let mut store = self.store.lock();
        store.apply_buffer_plan(buffer_plan, &self.events).context("cannot reopen a buffer")?;
        for stream in &removed_streams {
            self.sink_workers.stop_removed_sink(stream, Instant::now() + self.shutdown_timeout);
        }

        let old_streams = self.engine.streams();
        let mut streams = Vec::new();
        for ((kept_index, buffer), (sink, delivery)) in kept_indexes.into_iter().zip(store.buffers()).zip(sinks) {
            if let Some(old_index) = kept_index {
                streams.push(old_streams[old_index].clone());
                continue;
            }
            let was_paused = old_streams.iter().any(|old| old.buffer.name() == buffer.name() && old.is_paused());
            let stream = self.sink_workers.add_worker(SinkWorker::new(buffer, sink, delivery, store.dead_letters()));
            stream.set_paused(was_paused);
            streams.push(stream);
        }
        Ok(streams)
    }

    /// Returns the running streams whose buffers are not in `buffer_plan`.
    fn find_removed_streams(&self, buffer_plan: &BufferPlan) -> Vec<Arc<SinkHandle>> {
        let retained: Vec<_> = buffer_plan.kept_indexes().flatten().chain(buffer_plan.reopened_indexes()).collect();
        let removed = self.engine.streams().iter().enumerate().filter(|(index, _)| !retained.contains(index));
        removed.map(|(_, stream)| stream.clone()).collect()
    }
}

fn spawn_northbound_client(options: ConnectionOptions, runtime: &RuntimeHandle, events: &Events) -> BrokerClient {
    let _runtime_guard = runtime.enter();
    BrokerClient::spawn("northbound", options, Vec::new(), events.clone()).0
}

/// Fails if `stream` has records in a memory buffer that its sink cannot deliver before the buffer is removed.
fn check_removal_is_lossless(stream: &SinkHandle) -> Result<(), String> {
    let buffer = &stream.buffer;
    let record_count = buffer.backlog_count();
    let is_stalled = stream.is_paused() || buffer.stats.last_error.lock().is_some();
    if record_count > 0 && is_stalled && buffer.config().buffer_type == BufferType::Memory {
        return Err(format!(
            "the stream {:?} is paused or failing, and its {record_count} records in memory would be lost; \
             let it deliver them, or restart to discard them",
            buffer.name()
        ));
    }
    Ok(())
}
