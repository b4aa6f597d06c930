//! [`CommandClient`] sends control commands to a running processor through its local broker.

use std::time::Duration;

use anyhow::{Context, anyhow};
use serde_json::{Value as Json, json};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::connection_args::ConnectionArgs;
use crate::cli::CliError;
use crate::client::{BrokerClient, ClientEvent, Publish, build_runtime};
use crate::control::protocol::{CommandFailure, CommandName, ErrorCode, format_command_topic};
use crate::message::{Arena, ProcessorIdentity, new_header, time};
use crate::observability::Events;

/// The interval at which a request is repeated, if that is safe. A processor that is still starting misses requests.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A blocking client that sends one command at a time.
pub struct CommandClient {
    pub identity: ProcessorIdentity,
    pub broker_address: String,
    /// The maximum time to wait for each reply.
    pub timeout: Duration,
    reply_topic: String,
    client: BrokerClient,
    client_events: mpsc::Receiver<ClientEvent>,
    task: JoinHandle<()>,
    runtime: Runtime,
}

impl CommandClient {
    /// Creates a client for the processor that `args` select. The first command waits for the connection.
    pub fn connect(args: &ConnectionArgs) -> Result<Self, CliError> {
        let (identity, options) = args.resolve_connection()?;
        let broker_address = options.format_address();
        let reply_topic = format!("edgecommons/reply-{}", uuid::Uuid::new_v4());
        let runtime = build_runtime()?;
        let (client, client_events, task) = {
            let _runtime_guard = runtime.enter();
            BrokerClient::spawn("local", options.into(), vec![reply_topic.clone()], Events::default())
        };
        let timeout = args.timeout();
        Ok(CommandClient { identity, broker_address, timeout, reply_topic, client, client_events, task, runtime })
    }

    /// Sends `command` with `arguments`, and returns the `result` field of the reply.
    ///
    /// # Errors
    ///
    /// Returns an error if the command fails, or if no reply arrives within `self.timeout`.
    pub fn send_command(&mut self, command: CommandName, arguments: Json) -> Result<Json, CliError> {
        let arena = Arena::new();
        let topic = format_command_topic(&self.identity, command);
        let mut header = json!(new_header(&arena, command.as_str(), "1.0", time::read_wall_clock_ms(), None));
        header["reply_to"] = self.reply_topic.as_str().into();
        // Routes skip messages with the processor's own identity, so a route that subscribes to `#` ignores the request.
        let identity = self.identity.to_identity(&arena, "").0;
        let payload = json!({"header": header, "identity": identity, "body": arguments}).to_string();
        let request = Publish { topic: topic.clone(), payload: payload.into(), ..Publish::default() };

        let exchange = exchange_request(
            &self.client,
            &mut self.client_events,
            &request,
            &header["correlation_id"],
            command.is_safe_to_retry(),
        );
        let reply = self.runtime.block_on(async { timeout(self.timeout, exchange).await.ok().flatten() });
        let reply = reply.with_context(|| match self.client.last_error() {
            Some(error) => format!("cannot connect to the broker: {error}"),
            None => format!("nothing answered on {topic}; is the processor running, with this --thing and --config?"),
        })?;
        parse_reply(reply)
    }
}

impl Drop for CommandClient {
    fn drop(&mut self) {
        self.client.close();
        self.runtime.block_on(&mut self.task).ok();
    }
}

/// Publishes `request` and returns the body of the reply with `correlation_id`, or `None` if the client has stopped.
async fn exchange_request(
    client: &BrokerClient,
    client_events: &mut mpsc::Receiver<ClientEvent>,
    request: &Publish,
    correlation_id: &Json,
    is_safe_to_retry: bool,
) -> Option<Json> {
    let mut is_sent = client.try_publish(request.clone());
    loop {
        match timeout(RETRY_INTERVAL, client_events.recv()).await {
            Ok(Some(ClientEvent::IncomingRequest(message))) => {
                if let Ok(mut reply) = serde_json::from_slice::<Json>(&message.payload)
                    && reply["header"]["correlation_id"] == *correlation_id
                {
                    return Some(reply["body"].take());
                }
            }
            Ok(None) => return None,
            _ if !is_sent || is_safe_to_retry => is_sent = client.try_publish(request.clone()),
            _ => {}
        }
    }
}

/// Returns the `result` of a reply `body`, or converts its `error`.
fn parse_reply(mut body: Json) -> Result<Json, CliError> {
    if body["error"].is_null() {
        return Ok(body["result"].take());
    }
    let CommandFailure { code, message } =
        serde_json::from_value(body["error"].take()).context("the reply contains an invalid error")?;
    match code {
        ErrorCode::BadArgs | ErrorCode::UnknownVerb => Err(CliError::Usage(format!("error: {message}"))),
        ErrorCode::HandlerError | ErrorCode::ReloadFailed => Err(anyhow!("{code}: {message}").into()),
    }
}
