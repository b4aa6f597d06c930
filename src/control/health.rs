//! The HTTP endpoint for liveness, readiness and startup probes.

use hyper::StatusCode;

use super::context::ControlContext;
use super::http;
use super::problems::{HealthReport, Problem};
use crate::config::monitoring::HealthConfig;

pub async fn serve_health_checks(context: &ControlContext) {
    let run_server = async |config: HealthConfig| {
        if config.enabled == Some(true) {
            let handler = async |path: &str| handle_probe(context, &config, path).await;
            http::serve_plain_text("health", config.port.get(), &context.events, handler).await;
        }
    };
    context.restart_on_change(|settings| settings.health.clone(), run_server).await;
}

async fn handle_probe(context: &ControlContext, config: &HealthConfig, path: &str) -> (StatusCode, String) {
    if path == config.liveness_path {
        build_response(true, &[])
    } else if path == config.readiness_path {
        let Some(snapshot) = context.daemon.get_metrics().await else { return build_response(false, &[]) };
        let report = HealthReport::new(context, &snapshot);
        build_response(report.is_ready, &report.problems)
    } else if path == config.startup_path {
        // A failing startup probe restarts the process, so the outage of another source must not affect it.
        build_response(context.has_started(), &[])
    } else {
        http::not_found()
    }
}

/// The problems' messages are omitted, because the endpoint has no authentication.
fn build_response(is_ok: bool, problems: &[Problem]) -> (StatusCode, String) {
    let mut body = String::from(if is_ok { "ok" } else { "not ready" });
    for problem in problems {
        body += &format!("\n{}: {}", problem.kind, problem.name);
    }
    (if is_ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, body)
}
