//! [`HealthReport`] lists everything that is currently wrong. The commands, the heartbeat, the metrics, the
//! readiness probe and the console all show this one list.

use serde::Serialize;

use super::context::ControlContext;
use crate::config_types::redact_secrets;
use crate::engine::MetricsSnapshot;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProblemKind {
    SourceDisconnected,
    SubscriptionRefused,
    SinkFailing,
    RouteSpooling,
    ReloadFailed,
}

impl ProblemKind {
    /// Returns whether the processor misses input. With any other problem it still receives and stores every
    /// message, and taking it out of service would not help.
    fn affects_readiness(self) -> bool {
        matches!(self, Self::SourceDisconnected | Self::SubscriptionRefused)
    }
}

impl std::fmt::Display for ProblemKind {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Serialize)]
pub struct Problem {
    #[serde(rename = "type")]
    pub kind: ProblemKind,
    /// The name of the source, stream or route, or `config` for a reload.
    pub name: String,
    pub message: String,
}

pub struct HealthReport {
    pub problems: Vec<Problem>,
    pub is_ready: bool,
}

impl HealthReport {
    pub fn new(context: &ControlContext, snapshot: &MetricsSnapshot) -> Self {
        let mut problems = Vec::new();
        let mut add_problem = |kind, name: &str, message: &str| {
            problems.push(Problem { kind, name: name.into(), message: redact_secrets(message).into_owned() });
        };
        for source in &snapshot.sources {
            if !source.connected {
                let message = source.last_error.as_deref().unwrap_or("connecting");
                add_problem(ProblemKind::SourceDisconnected, &source.name, message);
            }
            for filter in &source.refused_subscriptions {
                let message = format!("the subscription to {filter} was refused");
                add_problem(ProblemKind::SubscriptionRefused, &source.name, &message);
            }
        }
        for sink in &snapshot.streams {
            if let Some(error) = sink.buffer.stats.last_error.lock().as_deref() {
                add_problem(ProblemKind::SinkFailing, sink.buffer.name(), error);
            }
        }
        for route in snapshot.routes.iter().filter(|route| route.is_spooling) {
            let message = format!("{} messages are waiting in the input spool", route.queue_depth);
            add_problem(ProblemKind::RouteSpooling, &route.id, &message);
        }
        if let Some(error) = context.reload_error.lock().as_deref() {
            // The other lines quote the config, which must not be published in the heartbeat.
            add_problem(ProblemKind::ReloadFailed, "config", error.lines().next().unwrap_or_default());
        }
        let is_ready = context.has_started() && !problems.iter().any(|problem| problem.kind.affects_readiness());
        HealthReport { problems, is_ready }
    }

    pub fn has_problem(&self, kind: ProblemKind) -> bool {
        self.problems.iter().any(|problem| problem.kind == kind)
    }
}
