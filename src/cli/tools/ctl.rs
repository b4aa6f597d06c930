//! The `ctl` subcommand, which sends one control command to a running processor.

use std::io::Write;

use serde_json::json;

use super::command_client::CommandClient;
use super::connection_args::ConnectionArgs;
use crate::cli::CliError;
use crate::control::protocol::CommandName;

#[derive(clap::Args)]
pub struct CtlCommand {
    /// The command: ping, status, get-stats, flush, pause, resume, reload-config, get-configuration or describe
    #[arg(value_parser = |name: &str| name.parse::<CommandName>().map_err(|failure| failure.message))]
    verb: CommandName,

    /// Apply the command only to this route
    #[arg(short, long, value_name = "ID")]
    route: Option<String>,

    /// Apply the command only to this stream
    #[arg(short, long, value_name = "NAME", conflicts_with = "route")]
    stream: Option<String>,

    /// Print the result as one line of JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection_args: ConnectionArgs,
}

impl CtlCommand {
    pub fn execute(self) -> Result<(), CliError> {
        let arguments = match (self.route, self.stream) {
            (Some(route), _) => json!({"route": route}),
            (None, Some(stream)) => json!({"stream": stream}),
            (None, None) => json!({}),
        };
        let result = CommandClient::connect(&self.connection_args)?.send_command(self.verb, arguments)?;
        let text = if self.json { result.to_string() } else { format!("{result:#}") };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}
