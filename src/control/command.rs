//! [`Command`] parses the arguments of a command and executes it. Requests from the broker and from the console
//! both use it.

use serde_json::{Value as Json, json};

use super::context::ControlContext;
use super::describe::describe_component;
use super::problems::HealthReport;
use super::protocol::{CommandFailure, CommandName, ErrorCode};
use super::status_publisher;
use crate::daemon::CommandError;
use crate::engine::{CommandScope, MetricsSnapshot};

pub struct Command {
    name: CommandName,
    scope: CommandScope,
    arguments: Json,
}

impl Command {
    /// Parses `arguments`, which is an object or null. `topic_route_id` is the route that the request's topic names.
    pub fn parse(name: CommandName, topic_route_id: Option<&str>, arguments: Json) -> Result<Self, CommandFailure> {
        let scope = parse_scope(topic_route_id, &arguments).map_err(CommandFailure::bad_arguments)?;
        Ok(Command { name, scope, arguments })
    }

    /// Returns the `result` member of the reply.
    pub async fn execute(self, context: &ControlContext) -> Result<Json, CommandFailure> {
        let daemon = &context.daemon;
        if self.name.is_built_in() {
            // This validates the scope, and proves that the data thread is responsive.
            daemon.get_stats(self.scope.clone()).await?;
        }
        Ok(match self.name {
            CommandName::Ping => status_publisher::get_uptime(context),
            CommandName::Status => status_publisher::get_status(context).await.ok_or(CommandError::Stopping)?,
            CommandName::ReloadConfig => {
                context.reload_config().await.map_err(|reason| CommandFailure::new(ErrorCode::ReloadFailed, reason))?;
                json!({"reloaded": true})
            }
            CommandName::GetConfiguration => json!({"config": context.get_active_config().settings.redacted_config}),
            CommandName::Describe => describe_component(&context.get_active_config().settings.identity),
            CommandName::GetStats => get_stats(context, self.scope).await?.0,
            CommandName::Flush => json!(daemon.flush_windows(self.scope).await?),
            CommandName::Pause => json!(daemon.set_paused(self.scope, true).await?),
            CommandName::Resume => json!(daemon.set_paused(self.scope, false).await?),
            CommandName::Tap => {
                let route_id = self.require_route()?.to_owned();
                let request = serde_json::from_value(self.arguments).map_err(CommandFailure::bad_arguments)?;
                json!(daemon.poll_tap(route_id, request).await?)
            }
            CommandName::Resubmit => json!(daemon.resubmit(self.require_route()?).await?),
        })
    }

    fn require_route(&self) -> Result<&str, CommandFailure> {
        match &self.scope {
            CommandScope::Route(id) => Ok(id),
            _ => {
                let message = format!(r#"{} needs a route, as in {{"route": "<id>"}}"#, self.name.as_str());
                Err(CommandFailure::bad_arguments(message))
            }
        }
    }
}

/// Returns the result of `get-stats`, and the snapshot from which its `sources` and `problems` were taken.
pub async fn get_stats(
    context: &ControlContext,
    scope: CommandScope,
) -> Result<(Json, MetricsSnapshot), CommandFailure> {
    let mut stats = json!(context.daemon.get_stats(scope).await?);
    let snapshot = context.daemon.get_metrics().await.ok_or(CommandError::Stopping)?;
    stats["sources"] = json!(snapshot.sources);
    stats["problems"] = json!(HealthReport::new(context, &snapshot).problems);
    Ok((stats, snapshot))
}

impl From<CommandError> for CommandFailure {
    fn from(error: CommandError) -> Self {
        match error {
            CommandError::InvalidArgument(reason) => CommandFailure::bad_arguments(reason),
            error => CommandFailure::new(ErrorCode::HandlerError, error),
        }
    }
}

fn parse_scope(topic_route_id: Option<&str>, arguments: &Json) -> Result<CommandScope, String> {
    if !arguments.is_object() && !arguments.is_null() {
        return Err(r#"the arguments must be an object, as in {"route": "<id>"}"#.into());
    }
    let get_string = |key| match &arguments[key] {
        Json::Null => Ok(None),
        Json::String(text) => Ok(Some(text.as_str())),
        _ => Err(format!("{key:?} must be a string")),
    };
    let instance = get_string("instance")?;
    let route = get_string("route")?;
    let stream = get_string("stream")?;
    if topic_route_id.is_some() && instance.is_some() && topic_route_id != instance {
        return Err(r#"the topic and "instance" name different routes"#.into());
    }
    match (topic_route_id.or(instance).or(route), stream) {
        (Some(_), Some(_)) => Err("name a route or a stream, not both".into()),
        (Some(route), None) => Ok(CommandScope::Route(route.into())),
        (None, Some(stream)) => Ok(CommandScope::Stream(stream.into())),
        (None, None) => Ok(CommandScope::AllRoutes),
    }
}
