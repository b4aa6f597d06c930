//! The `tap` subcommand, which polls a running processor for the messages at one point of a route.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use serde_json::{Value as Json, json};

use super::command_client::CommandClient;
use super::connection_args::ConnectionArgs;
use crate::cli::CliError;
use crate::cli::output::{format_cell, lock_buffered_stdout, print_to_stderr};
use crate::config_types::format_count;
use crate::control::protocol::CommandName;
use crate::route::DispositionKind;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const SKIP_REPORT_INTERVAL: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct TapCommand {
    /// A route id, to show the final outcome of each message. STAGE is a stage's index (from 0) or name, in, or out.
    #[arg(value_name = "ROUTE[:STAGE]")]
    point: String,

    /// Show only messages whose topic matches this filter
    #[arg(long, value_name = "FILTER")]
    topic: Option<String>,

    /// Show only messages with these outcomes
    #[arg(long, value_delimiter = ',')]
    fate: Vec<DispositionKind>,

    /// The maximum number of messages per second; further messages are only counted [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=2000))]
    rate: Option<u16>,

    /// Stop after this many messages [default: at Ctrl-C]
    #[arg(short = 'n', long, value_name = "N")]
    count: Option<usize>,

    /// Print complete messages as JSON lines, which is the default if the output is not a terminal
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection_args: ConnectionArgs,
}

impl TapCommand {
    pub fn execute(self) -> Result<(), CliError> {
        let request = self.build_request();
        let mut client = CommandClient::connect(&self.connection_args)?;
        let mut stdout = lock_buffered_stdout();
        let is_abbreviated = !self.json && std::io::stdout().is_terminal();
        let mut remaining_count = self.count.unwrap_or(usize::MAX);
        let mut skipped_count = 0;
        let mut last_skip_report = Instant::now();

        let mut reply = client.send_command(CommandName::Tap, request.clone())?;
        let status = if reply["paused"] == true { ", which is paused" } else { "" };
        print_to_stderr(format_args!("tapping {}{status}", self.point));
        loop {
            let lines = reply["sightings"].as_array().into_iter().flatten().filter_map(Json::as_str);
            for line in lines.take(remaining_count) {
                if is_abbreviated && let Ok(event) = serde_json::from_str(line) {
                    writeln!(stdout, "{}", format_tap_event(&event))?;
                } else {
                    writeln!(stdout, "{line}")?;
                }
                remaining_count -= 1;
            }
            stdout.flush()?;
            if remaining_count == 0 {
                return Ok(());
            }
            skipped_count += reply["skipped"].as_u64().unwrap_or_default();
            if skipped_count > 0 && last_skip_report.elapsed() >= SKIP_REPORT_INTERVAL {
                let skipped = format_count(skipped_count, "message");
                print_to_stderr(format_args!("skipped {skipped} over the rate limit; filter with --topic or --fate"));
                skipped_count = 0;
                last_skip_report = Instant::now();
            }
            std::thread::sleep(POLL_INTERVAL);
            reply = client.send_command(CommandName::Tap, request.clone())?;
        }
    }

    /// Returns the arguments of the `tap` command. The `id` identifies this tap in every poll.
    fn build_request(&self) -> Json {
        let (route, stage) = self.point.rsplit_once(':').unwrap_or((&self.point, ""));
        json!({
            "route": route,
            "id": uuid::Uuid::new_v4().to_string(),
            "stage": Some(stage).filter(|stage| !stage.is_empty()),
            "topic": self.topic,
            "fates": self.fate,
            "rate": self.rate,
        })
    }
}

/// Formats the disposition, the topic, and the samples or the body of `event`. An error follows on a second line.
fn format_tap_event(event: &Json) -> String {
    let [disposition, stage, stage_path, target, topic, error] =
        ["fate", "stage", "place", "target", "topic", "error"].map(|key| format_cell(&event[key]));
    let outcome = if !stage.is_empty() {
        format!("{disposition} by {stage} ({stage_path})")
    } else if !target.is_empty() {
        format!("{disposition} to {target}")
    } else {
        disposition
    };
    let message = event.get("message").unwrap_or(&event["messageStart"]);
    let body = message.get("body").filter(|_| message["header"]["name"].is_string()).unwrap_or(message);
    let format_sample = |sample: &Json| format!("{} {}", sample["value"], format_cell(&sample["quality"]));
    // An aggregate result also has `samples`, but is printed in full to include its `agg` field.
    let content = match body["samples"].as_array() {
        Some(samples) if body["agg"].is_null() => samples.iter().map(format_sample).collect::<Vec<_>>().join(", "),
        _ => body.to_string(),
    };
    let separator = if error.is_empty() { "" } else { "\n    " };
    format!("{outcome:<24} {topic}  {content}{separator}{error}")
}
