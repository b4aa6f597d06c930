//! Reloads the config on a `reload-config` command, on SIGHUP, and when the [`ConfigProvider`] detects a change.

use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::Signal;
use tokio::sync::mpsc;

use super::context::{ControlContext, ReloadRequest, run_with_script_stack};
use super::{build_control_connection, logs, status_publisher};
use crate::config::provider::{ConfigFiles, ConfigProvider};
use crate::config_types::redact_secrets;
use crate::topology::load_from_provider;

/// A rejected config is retried at this interval, because a file that it refers to may not be deployed yet.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

pub async fn serve_reloads(
    context: &ControlContext,
    provider: &Arc<ConfigProvider>,
    mut active_files: ConfigFiles,
    mut requests: mpsc::Receiver<ReloadRequest>,
    mut hangup_signal: Signal,
) {
    provider.report_applied(&active_files).await;
    let mut last_error = None;
    loop {
        let (is_requested, reply_sender) = tokio::select! {
            Some(reply_sender) = requests.recv() => (true, Some(reply_sender)),
            _ = hangup_signal.recv() => (true, None),
            () = provider.wait_for_change() => (false, None),
            () = tokio::time::sleep(RETRY_INTERVAL), if last_error.is_some() => (false, None),
        };
        let fetch_files = async {
            if is_requested {
                provider.refresh_config().await?;
            }
            provider.fetch_files().await
        };
        let fetch_result = fetch_files.await;
        let is_forced = provider.poll_referenced_files() || is_requested || last_error.is_some();
        let result = match fetch_result {
            Ok(files) if files == active_files && !is_forced => continue,
            Ok(files) => apply_config(context, provider, files).await,
            Err(error) => Err(format!("{error:#}")),
        };
        match result {
            Ok(files) => {
                active_files = files;
                last_error = None;
            }
            Err(reason) => {
                let reason = redact_secrets(&reason).into_owned();
                if is_requested || last_error.as_ref() != Some(&reason) {
                    report_failure(context, &reason);
                }
                last_error = Some(reason);
            }
        }
        context.reload_error.lock().clone_from(&last_error);
        if let Some(sender) = reply_sender {
            sender.send(last_error.clone().map_or(Ok(()), Err)).ok();
        }
    }
}

/// Builds a plan from `files` and makes the daemon run it. Returns `files`, which are then the active config.
async fn apply_config(
    context: &ControlContext,
    provider: &Arc<ConfigProvider>,
    files: ConfigFiles,
) -> Result<ConfigFiles, String> {
    let load_plan = {
        let provider = provider.clone();
        let files = files.clone();
        move || load_from_provider(&provider, files)
    };
    let (plan, warnings) = run_with_script_stack("reload", load_plan).await.map_err(|error| error.to_string())??;
    for warning in warnings {
        tracing::warn!("{warning}");
    }
    context.daemon.reload(plan).await?;
    let settings = &context.get_active_config().settings;
    logs::configure_logging(settings);
    if let Some(client) = &context.client
        && let Some((options, filters)) = build_control_connection(settings)
    {
        client.reconfigure(options, filters);
    }
    tracing::info!("reloaded {}", files.config.name);
    status_publisher::publish_config(context);
    provider.report_applied(&files).await;
    Ok(files)
}

fn report_failure(context: &ControlContext, reason: &str) {
    tracing::error!("not reloaded: {reason}");
    let first_line = reason.lines().next().unwrap_or_default();
    context.events.emit("reload-failed", &[], format_args!("the previous config remains active; {first_line}"));
}
