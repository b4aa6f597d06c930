//! Exports metrics. The `prometheus` endpoint reads the counters at each scrape. For every other target,
//! [`MetricEmitter`] samples them periodically.

#[cfg(feature = "cloudwatch")]
mod cloudwatch;
mod emitter;
mod metric;
mod process;
mod prometheus;

use self::emitter::MetricEmitter;
use self::metric::Metric;
use super::context::ControlContext;
use super::rolling_file::RollingFile;
use crate::client::Publish;
use crate::config::monitoring::{
    BrokerDestination, HeartbeatConfig, MetricEmissionConfig, MetricTarget, MetricTargetConfig,
};
use crate::message::{BodyCase, time};
use crate::sink::SinkHandle;

const CLOUDWATCH_COMPONENT_TOPIC: &str = "cloudwatch/metric/put";
const LOG_BACKUP_COUNT: u8 = 5;

pub async fn serve_metrics(context: &ControlContext) {
    let run_target = async |(config, heartbeat): (MetricEmissionConfig, HeartbeatConfig)| {
        let target = &config.target_config;
        let emitter = MetricEmitter { context, config: &config, heartbeat: &heartbeat };
        match config.target {
            Some(MetricTarget::Prometheus) => prometheus::serve_prometheus(context, target).await,
            Some(MetricTarget::Log) => emit_to_file(&emitter, target).await,
            Some(MetricTarget::Messaging) => {
                context.wait_until_connected(target.destination).await;
                emitter.emit_periodically(async |metric| publish_metric(context, target.destination, &metric)).await;
            }
            Some(MetricTarget::CloudWatchComponent) => {
                context.wait_until_connected(BrokerDestination::Local).await;
                emitter.emit_periodically(async |metric| publish_to_cloudwatch_component(context, &metric).await).await;
            }
            #[cfg(feature = "cloudwatch")]
            Some(MetricTarget::CloudWatch) => {
                let buffer =
                    cloudwatch::MetricBuffer::open(target.buffer.as_ref(), &context.get_active_config().settings);
                let sender = buffer.send_periodically(&config.namespace, target.interval_secs.get(), &context.events);
                tokio::join!(emitter.emit_periodically(async |metric| buffer.add_metric(&metric)), Box::pin(sender));
            }
            _ => {}
        }
    };
    context.restart_on_change(|settings| (settings.metrics.clone(), settings.heartbeat.clone()), run_target).await;
}

async fn emit_to_file(emitter: &MetricEmitter<'_>, target: &MetricTargetConfig) {
    let path = target.log_file_name.clone().unwrap_or_default().into();
    let file = RollingFile { path, max_bytes: target.max_file_size.0, backup_count: LOG_BACKUP_COUNT };
    let mut is_failing = false;
    let write_metric = async |metric: Metric| {
        let result = file.append(&format!("{}\n", metric.to_embedded_format()));
        if let Err(error) = &result
            && !is_failing
        {
            tracing::warn!("cannot write metrics to {}: {error}", file.path.display());
        }
        is_failing = result.is_err();
    };
    emitter.emit_periodically(write_metric).await;
}

fn publish_metric(context: &ControlContext, destination: BrokerDestination, metric: &Metric) {
    let channel = format!("metric/{}", metric.name);
    let body = metric.to_embedded_format();
    context.publish_message(destination, |builder| builder.build_message(&channel, "Metric", BodyCase::METRIC, &body));
}

async fn publish_to_cloudwatch_component(context: &ControlContext, metric: &Metric) {
    // The component reads only the nucleus's JSON messages, and the control connection publishes binary ones.
    #[cfg(feature = "greengrass")]
    if let Some(nucleus) =
        context.get_active_config().settings.local_broker.as_ref().and_then(|broker| broker.as_nucleus())
    {
        let publish_requests = async {
            let mut connection = nucleus.connect().await?;
            for message in metric.to_component_requests() {
                let message = serde_json::json!({"jsonMessage": {"message": message}});
                let request = serde_json::json!({"topic": CLOUDWATCH_COMPONENT_TOPIC, "publishMessage": message});
                connection.call_operation("PublishToTopic", request).await?;
            }
            std::io::Result::Ok(())
        };
        if let Err(error) = publish_requests.await {
            context.events.emit("metrics-unavailable", &[], error);
        }
        return;
    }
    for request in metric.to_component_requests() {
        context.publish_local(Publish {
            topic: CLOUDWATCH_COMPONENT_TOPIC.into(),
            payload: request.to_string().into(),
            at_least_once: true,
            ..Publish::default()
        });
    }
}

/// Returns the age of the oldest record that `sink` has not delivered, or 0 if there is none.
pub fn get_backlog_age_ms(sink: &SinkHandle) -> i64 {
    sink.buffer.read_oldest_commit_ms().map_or_default(|commit_ms| (time::read_wall_clock_ms() - commit_ms).max(0))
}
