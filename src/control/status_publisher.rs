//! Publishes the processor's `state`, `cfg` and `evt` messages. [`BroadcastHandler`] republishes the first two on
//! request.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};
use tokio::sync::Notify;
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::{sleep, timeout};

use super::context::{ControlContext, create_interval};
use super::problems::HealthReport;
use crate::client::IncomingRequest;
use crate::codec;
use crate::config::monitoring::{BrokerDestination, HeartbeatConfig};
use crate::engine::RouteMetrics;
use crate::message::{Arena, BodyCase, Delivery, ProcessorIdentity, time};
use crate::observability::{Event, Events};

pub fn get_uptime(context: &ControlContext) -> Json {
    json!({"status": "RUNNING", "uptimeSecs": context.start_time.elapsed().as_secs()})
}

/// Returns the body of a `state` message, which lists the routes as `instances`, or `None` if the daemon has stopped.
pub async fn get_status(context: &ControlContext) -> Option<Json> {
    let snapshot = context.daemon.get_metrics().await?;
    let mut status = get_uptime(context);
    let affected_routes = snapshot.list_affected_routes();
    let describe_route = |route: &RouteMetrics| {
        let state = if route.idle {
            "IDLE"
        } else if route.paused {
            "PAUSED"
        } else {
            "RUNNING"
        };
        json!({"instance": route.id, "connected": !affected_routes.contains(&route.id), "state": state})
    };
    if !snapshot.routes.is_empty() {
        status["instances"] = snapshot.routes.iter().map(describe_route).collect();
    }
    let problems = HealthReport::new(context, &snapshot).problems;
    if !problems.is_empty() {
        status["problems"] = json!(problems);
    }
    Some(status)
}

fn publish_state(context: &ControlContext, body: &Json) {
    let destination = context.get_active_config().settings.heartbeat.destination;
    context.publish_message(destination, |builder| builder.build_state_message(body));
}

/// Publishes the state STOPPED to every broker that received RUNNING.
pub fn publish_stopped_state(context: &ControlContext) {
    let body = json!({"status": "STOPPED"});
    publish_state(context, &body);
    if context.get_active_config().settings.heartbeat.destination != BrokerDestination::Local {
        context.publish_message(BrokerDestination::Local, |builder| builder.build_state_message(&body));
    }
}

async fn publish_running_state(context: &ControlContext) {
    if let Some(status) = get_status(context).await {
        publish_state(context, &status);
    }
}

pub fn publish_config(context: &ControlContext) {
    let body = json!({"config": context.get_active_config().settings.redacted_config});
    context.publish_message(BrokerDestination::Local, |builder| {
        builder.build_message("cfg", "cfg", BodyCase::CONFIG, &body)
    });
}

/// Publishes the state and the config after each connect. The state supersedes the last will of an earlier connection.
pub async fn publish_on_connect(context: &ControlContext) {
    // A client may start to publish when it receives RUNNING, so the routes should be subscribed by then.
    timeout(Duration::from_secs(1), context.daemon.wait_until_ready()).await.ok();
    if let Some(status) = get_status(context).await {
        context.publish_message(BrokerDestination::Local, |builder| builder.build_state_message(&status));
    }
    publish_config(context);
}

pub async fn publish_heartbeats(context: &ControlContext) {
    let run_heartbeat = async |HeartbeatConfig { enabled, interval_secs, destination, .. }| {
        let mut ticks = create_interval(interval_secs.get());
        match destination {
            // The first tick is skipped, because `publish_on_connect` publishes the first state.
            BrokerDestination::Local => _ = ticks.tick().await,
            BrokerDestination::Northbound => context.wait_until_connected(destination).await,
        }
        if enabled {
            loop {
                ticks.tick().await;
                publish_running_state(context).await;
            }
        }
    };
    context.restart_on_change(|settings| settings.heartbeat.clone(), run_heartbeat).await;
}

/// Publishes the events from `receiver`, at most one of each type per [`Events::MIN_REPEAT_INTERVAL`].
pub async fn publish_events(context: &ControlContext, mut receiver: broadcast::Receiver<Event>) {
    let mut last_publish_times = HashMap::new();
    loop {
        let Event { kind, message, context: labels } = match receiver.recv().await {
            Ok(event) => event,
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        if last_publish_times.get(kind).is_some_and(|time: &Instant| time.elapsed() < Events::MIN_REPEAT_INTERVAL) {
            continue;
        }
        let timestamp = json!(time::format_rfc3339(&Arena::new(), time::read_wall_clock_ms()));
        let mut labels: Json = labels.into_iter().collect();
        if let (Some(stream), None) = (labels["stream"].as_str(), labels.get("route"))
            && let Some(route) = find_route_for_stream(context, stream).await
        {
            labels["route"] = json!(route);
        }
        let body = json!({
            "severity": "warning",
            "type": kind,
            "message": message,
            "timestamp": timestamp,
            "context": labels,
        });
        context.wait_until_connected(BrokerDestination::Local).await;
        context.publish_message(BrokerDestination::Local, |builder| {
            builder.build_message(&format!("evt/warning/{kind}"), "evt", BodyCase::EVENT, &body)
        });
        last_publish_times.insert(kind, Instant::now());
    }
}

/// Returns the id of the first route that writes to `stream`.
async fn find_route_for_stream(context: &ControlContext, stream: &str) -> Option<String> {
    let metrics = context.daemon.get_metrics().await?;
    let stream_index = metrics.streams.iter().position(|sink| sink.buffer.name() == stream)?;
    metrics.routes.into_iter().find(|route| route.streams.contains(&stream_index)).map(|route| route.id)
}

/// Handles the commands `republish-state` and `republish-cfg`, which are broadcast to every component on the device.
#[derive(Default)]
pub struct BroadcastHandler {
    state_trigger: RepublishTrigger,
    config_trigger: RepublishTrigger,
}

impl BroadcastHandler {
    pub fn get_topic_prefix(identity: &ProcessorIdentity) -> String {
        format!("ecv1/{}/_bcast/cmd/", identity.thing_name())
    }

    /// Handles `request` if it is on a broadcast topic, and returns whether it is.
    pub fn handle_request(&self, context: &ControlContext, request: &IncomingRequest) -> bool {
        let prefix = Self::get_topic_prefix(&context.get_active_config().settings.identity);
        let Some(command_name) = request.topic.strip_prefix(&prefix) else { return false };
        let arena = Arena::new();
        let delivery = Delivery { payload: &request.payload, ..Delivery::default() };
        let is_valid = codec::decode(&arena, &delivery)
            .is_ok_and(|message| !message.has_envelope() || message.envelope.header.get_text("name") == command_name);
        match command_name {
            "republish-state" if is_valid => self.state_trigger.request_republish(),
            "republish-cfg" if is_valid => self.config_trigger.request_republish(),
            _ => {}
        }
        true
    }

    pub async fn serve_republishes(&self, context: &ControlContext) {
        tokio::join!(
            self.state_trigger.serve_requests(async || publish_running_state(context).await),
            self.config_trigger.serve_requests(async || publish_config(context))
        );
    }
}

/// Rate-limits the republishing of one kind of message.
#[derive(Default)]
struct RepublishTrigger {
    requested: Notify,
    is_throttled: AtomicBool,
}

impl RepublishTrigger {
    const MIN_INTERVAL: Duration = Duration::from_secs(5);
    /// A random delay of up to this time keeps the device's components from all publishing at once.
    const MAX_JITTER_MS: u64 = 2000;

    fn request_republish(&self) {
        if !self.is_throttled.swap(true, Relaxed) {
            self.requested.notify_one();
        }
    }

    async fn serve_requests(&self, republish: impl AsyncFn()) {
        loop {
            self.requested.notified().await;
            let throttle_timer = sleep(Self::MIN_INTERVAL);
            sleep(Duration::from_millis(fastrand::u64(..=Self::MAX_JITTER_MS))).await;
            republish().await;
            throttle_timer.await;
            self.is_throttled.store(false, Relaxed);
        }
    }
}
