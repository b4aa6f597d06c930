//! The handlers for the overview page: status, commands and rejected messages.

use std::io::ErrorKind;
use std::path::Path;

use hyper::StatusCode;
use serde::Deserialize;
use serde_json::{Value as Json, json};

use super::error::{ApiError, ApiResult};
use crate::config_types::is_token;
use crate::control::command::{Command, get_stats};
use crate::control::context::ControlContext;
use crate::control::metrics::get_backlog_age_ms;
use crate::control::protocol::{CommandFailure, CommandName, ErrorCode};
use crate::engine::CommandScope;
use crate::storage::Disk;
use crate::storage::disk::RealDisk;

const MAX_REJECTED_RECORDS: usize = 100;
const MAX_REJECTED_BYTES: u64 = 1 << 20;

/// Returns the result of `get-stats`, extended by each route's `connected`, each stream's lag and the processor's state.
pub async fn get_status(context: &ControlContext) -> ApiResult {
    let (mut status, snapshot) = get_stats(context, CommandScope::AllRoutes).await?;
    let affected_routes = snapshot.list_affected_routes();
    for (row, route) in status["routes"].as_array_mut().into_iter().flatten().zip(&snapshot.routes) {
        row["connected"] = (!affected_routes.contains(&route.id)).into();
    }
    for (row, sink) in status["streams"].as_array_mut().into_iter().flatten().zip(&snapshot.streams) {
        row["lagMs"] = get_backlog_age_ms(sink).into();
    }
    let settings = &context.get_active_config().settings;
    status["processor"] = json!({
        "thing": settings.identity.thing_name(),
        "version": env!("CARGO_PKG_VERSION"),
        "uptimeMs": context.start_time.elapsed().as_millis(),
        "broker": settings.local_broker.as_ref().map(|broker| broker.format_address()),
        "outage": context.client.as_ref().and_then(|client| client.last_error()),
    });
    Ok(status)
}

/// Unknown fields are rejected, so that a misspelled `route` does not apply the command to all routes.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandRequest {
    verb: String,
    route: Option<String>,
    stream: Option<String>,
}

pub async fn execute_command(
    context: &ControlContext,
    CommandRequest { verb, route, stream }: CommandRequest,
) -> ApiResult {
    let name = verb.parse()?;
    if !matches!(name, CommandName::Pause | CommandName::Resume | CommandName::Flush | CommandName::Resubmit) {
        return Err(ApiError::bad_request("verb must be pause, resume, flush or resubmit"));
    }
    Ok(Command::parse(name, None, json!({"route": route, "stream": stream}))?.execute(context).await?)
}

impl From<CommandFailure> for ApiError {
    fn from(CommandFailure { code, message }: CommandFailure) -> Self {
        match code {
            ErrorCode::HandlerError => ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message),
            _ => ApiError::bad_request(message),
        }
    }
}

#[derive(Deserialize)]
pub struct RejectedQuery {
    name: String,
}

/// Returns the last records in the dead-letter file of the route or stream `name`, newest first.
pub fn read_rejected_records(state_dir: &Path, RejectedQuery { name }: RejectedQuery) -> ApiResult {
    if !is_token(&name) {
        return Err(ApiError::bad_request(format_args!("{name:?} is not a valid route or stream name")));
    }
    let file = match RealDisk.open(&state_dir.join(format!("rejected/{name}.jsonl")), false) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(json!([])),
        result => result?,
    };
    let size = file.size()?;
    let mut tail = vec![0; size.min(MAX_REJECTED_BYTES) as usize];
    file.read_at(size - tail.len() as u64, &mut tail)?;
    // The first and the last line may be incomplete, so lines that do not parse are skipped.
    let lines = tail.rsplit(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice::<Json>(line).ok());
    Ok(lines.filter(Json::is_object).take(MAX_REJECTED_RECORDS).collect())
}
