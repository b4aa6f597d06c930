//! [`ControlPlane`] runs the services that are not on the data path: commands, status messages, metrics, logs,
//! health checks and reloads. It has its own broker connection, so it keeps working under backpressure.

pub(crate) mod command;
pub(crate) mod context;
mod describe;
mod envelope_builder;
mod health;
pub(crate) mod http;
pub mod logs;
pub(crate) mod metrics;
pub(crate) mod problems;
pub mod protocol;
mod reload;
mod request;
mod rolling_file;
mod status_publisher;

use std::sync::Arc;

use serde_json::json;
use tokio::sync::{broadcast, mpsc, oneshot};

use self::context::ControlContext;
use self::envelope_builder::EnvelopeBuilder;
use self::status_publisher::BroadcastHandler;
use crate::client::{BrokerClient, ClientEvent, ConnectionOptions};
use crate::config::ProcessSettings;
use crate::config::provider::{ConfigFiles, ConfigProvider};
use crate::daemon::DaemonHandle;
use crate::observability::{Event, Events};

/// Further requests are dropped while this many are being handled.
const MAX_PENDING_REQUESTS: usize = 256;

pub struct ControlPlane {
    pub daemon: DaemonHandle,
    pub config_provider: Arc<ConfigProvider>,
    /// The files that the initial plan was built from.
    pub config_files: ConfigFiles,
    pub events: Events,
    /// It is created before the daemon, so that it also receives the events of recovery.
    pub event_receiver: broadcast::Receiver<Event>,
    pub hangup_signal: tokio::signal::unix::Signal,
}

impl ControlPlane {
    /// Serves until `stopped` fires or is dropped. `serve_console` runs beside the other services.
    pub async fn serve(self, stopped: oneshot::Receiver<()>, serve_console: impl AsyncFnOnce(&Arc<ControlContext>)) {
        let ControlPlane { daemon, config_provider, config_files, events, event_receiver, hangup_signal } = self;
        let connection = build_control_connection(&daemon.active_config.borrow().settings);
        let (client, client_events) = match connection {
            Some((options, filters)) => {
                let (client, client_events, _) = BrokerClient::spawn("control", options, filters, events.clone());
                (Some(client), Some(client_events))
            }
            None => (None, None),
        };
        let (reload_sender, reload_requests) = mpsc::channel(16);
        let context = &Arc::new(ControlContext::new(daemon, client, events, reload_sender));
        let broadcasts = BroadcastHandler::default();
        let services = async {
            tokio::join!(
                dispatch_client_events(context, client_events, &broadcasts),
                broadcasts.serve_republishes(context),
                config_provider.watch_changes(),
                reload::serve_reloads(context, &config_provider, config_files, reload_requests, hangup_signal),
                status_publisher::publish_heartbeats(context),
                status_publisher::publish_events(context, event_receiver),
                metrics::serve_metrics(context),
                health::serve_health_checks(context),
                logs::publish_log_records(context),
                serve_console(context),
            )
        };
        tokio::select! {
            _ = services => {}
            _ = stopped => {}
        }
        status_publisher::publish_stopped_state(context);
        let clients: Vec<_> = context.get_active_config().northbound.iter().chain(&context.client).cloned().collect();
        for client in &clients {
            client.close();
        }
        futures_util::future::join_all(clients.iter().map(BrokerClient::wait_until_closed)).await;
    }
}

/// Returns the control connection's options and filters, or `None` if there is no local broker.
fn build_control_connection(settings: &ProcessSettings) -> Option<(ConnectionOptions, Vec<String>)> {
    let options = settings.local_broker.as_ref()?.with_mqtt_options(|mqtt| {
        mqtt.client_id = mqtt.control_client_id.clone();
        mqtt.will = Some(EnvelopeBuilder::new(settings).build_state_message(&json!({"status": "UNREACHABLE"})));
        mqtt.max_packet_bytes = 1 << 20;
    });
    let mut filters = protocol::format_command_filters(&settings.identity).to_vec();
    filters.push(BroadcastHandler::get_topic_prefix(&settings.identity) + "+");
    Some((options, filters))
}

async fn dispatch_client_events(
    context: &Arc<ControlContext>,
    client_events: Option<mpsc::Receiver<ClientEvent>>,
    broadcasts: &BroadcastHandler,
) {
    let Some(mut client_events) = client_events else { return };
    let mut tasks = tokio::task::JoinSet::new();
    while let Some(event) = client_events.recv().await {
        while tasks.try_join_next().is_some() {}
        let context = context.clone();
        match event {
            ClientEvent::Connected => {
                context.daemon.notify_broker_connected();
                tasks.spawn(async move { status_publisher::publish_on_connect(&context).await });
            }
            ClientEvent::IncomingRequest(request) if broadcasts.handle_request(&context, &request) => {}
            ClientEvent::IncomingRequest(_) if tasks.len() >= MAX_PENDING_REQUESTS => {}
            ClientEvent::IncomingRequest(request) => {
                tasks.spawn(async move {
                    if let Some(reply) = request::handle_request(&context, request).await {
                        context.publish_local(reply);
                    }
                });
            }
        }
    }
}
