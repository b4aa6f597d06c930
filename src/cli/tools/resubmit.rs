//! The `resubmit` subcommand, which makes a running processor reprocess the dead-letter file of a route.

use std::io::Write;
use std::time::Duration;

use anyhow::anyhow;
use serde_json::json;

use super::command_client::CommandClient;
use super::connection_args::ConnectionArgs;
use crate::cli::CliError;
use crate::cli::output::create_progress_bar;
use crate::config_types::format_count;
use crate::control::protocol::CommandName;

/// The minimum timeout for the reply. A dead-letter file of the maximum size can take minutes on a slow disk.
const RESUBMIT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct ResubmitCommand {
    /// The route's id
    route: String,

    /// Print the counts as JSON: {resubmitted, failedAgain, kept}
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection_args: ConnectionArgs,
}

impl ResubmitCommand {
    pub fn execute(self) -> Result<(), CliError> {
        let mut client = CommandClient::connect(&self.connection_args)?;
        // The ping detects an unreachable processor within the shorter `--timeout`.
        client.send_command(CommandName::Ping, json!({}))?;
        client.timeout = client.timeout.max(RESUBMIT_TIMEOUT);
        let spinner = create_progress_bar(None, "{spinner} resubmitting for {elapsed}");
        spinner.enable_steady_tick(Duration::from_millis(100));
        let counts = client.send_command(CommandName::Resubmit, json!({"route": self.route}))?;
        spinner.finish_and_clear();

        let [resubmitted_count, failed_count, kept_count] =
            ["resubmitted", "failedAgain", "kept"].map(|key| counts[key].as_u64().unwrap_or(0));
        let summary = if self.json {
            counts.to_string()
        } else {
            format!("resubmitted {}", format_count(resubmitted_count, "message"))
        };
        // A write error is ignored, so that the exit code reports the result of the command.
        writeln!(std::io::stdout(), "{summary}").ok();
        if failed_count + kept_count > 0 {
            let hint = format!("see rejected/{}.jsonl in the stateDir", self.route);
            return Err(anyhow!("{failed_count} failed again and {kept_count} could not be run; {hint}").into());
        }
        Ok(())
    }
}
