//! The `replay` subcommand, which runs a config on a capture. [`CaptureReaderThread`] parses the input, the calling
//! thread runs the routes, and [`PrinterThread`] prints the output.

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use indicatif::ProgressBar;
use serde_json::{Value as Json, json};

use super::capture_reader::CaptureReaderThread;
use super::config_args::{ConfigArgs, require_valid_plan};
use super::printer::{OutputLine, PrinterThread};
use crate::cli::CliError;
use crate::cli::output::{create_progress_bar, format_cell, format_table, init_warning_logger, print_to_stderr};
use crate::config_types::{format_count, format_unknown_name};
use crate::message::Delivery;
use crate::observability::Events;
use crate::offline::{OfflineOutput, OfflineRunner, OfflineSinks, OutputObserver};
use crate::route::Route;
use crate::topology::validate_config;

#[derive(clap::Args)]
pub struct ReplayCommand {
    /// The config file, in JSON or YAML
    config: PathBuf,

    /// The output of `record` or `buffer --export`, or a file of rejected messages; - for standard input
    capture: PathBuf,

    /// Use only the output of this route; may be repeated
    #[arg(short, long, value_name = "ID")]
    route: Vec<String>,

    /// Write the output of streams to their configured sinks instead of printing it
    #[arg(long)]
    sinks: bool,

    #[command(flatten)]
    config_args: ConfigArgs,

    /// Print the final counts to standard error as JSON
    #[arg(long)]
    json: bool,
}

impl ReplayCommand {
    pub fn execute(self) -> Result<(), CliError> {
        let root = self.config_args.parse_offline_config(&self.config, self.sinks)?;
        let mut plan = require_valid_plan(&self.config, validate_config(root, &self.config_args.detect_host()))?;
        let route_ids: Vec<_> = plan.routes.iter().map(|route| route.id.as_str()).collect();
        if let Some(id) = self.route.iter().find(|id| !route_ids.contains(&id.as_str())) {
            return Err(CliError::Usage(format!("error: --route: {}", format_unknown_name("route", id, &route_ids))));
        }
        let (capture, capture_length) = self.open_capture().with_context(|| self.format_read_error())?;
        // A progress bar would be interleaved with the output on a terminal.
        let progress = if io::stdout().is_terminal() && !self.sinks {
            ProgressBar::hidden()
        } else {
            create_progress_bar(capture_length, "{wide_bar} {bytes} at {bytes_per_sec}, {eta} left")
        };
        init_warning_logger();
        let sinks = if self.sinks { Some(OfflineSinks::open(&mut plan, &Events::default())?) } else { None };
        let observer = ReplayObserver { selected_routes: &self.route, sinks, printer: PrinterThread::spawn() };
        let reader = CaptureReaderThread::spawn(progress.wrap_read(capture));
        let mut runner = OfflineRunner::new(plan.routes, plan.identity, observer);

        // Errors are returned only after the output so far is printed and the sinks have closed their files.
        let mut message_count = 0;
        let replay_result = self.replay_capture(reader, &mut runner, &mut message_count);
        let (observer, routes) = runner.finish();
        let selected_routes = routes.iter().filter(|route| observer.is_selected(&route.id));
        let route_counts: Vec<_> = selected_routes.map(format_route_counts).collect();
        let print_result = observer.printer.join();
        let buffers = match observer.sinks {
            Some(sinks) => sinks.finish()?,
            None => Vec::new(),
        };
        progress.finish_and_clear();
        replay_result?;
        match print_result {
            // A closed pipe normally exits with 0, but here the sinks have received only part of the capture.
            Err(error) if self.sinks => return Err(anyhow!("stopped after {message_count} messages: {error}").into()),
            result => result?,
        }

        let stream_counts = buffers.iter().map(|buffer| {
            json!({"name": buffer.name(), "exported": buffer.stats.exported.get(), "failed": buffer.stats.failed.get()})
        });
        self.print_counts(message_count, &route_counts, &Vec::from_iter(stream_counts));
        Ok(())
    }

    /// Opens the capture, and returns its length in bytes if that is known.
    fn open_capture(&self) -> io::Result<(Box<dyn Read + Send>, Option<u64>)> {
        if self.capture.as_os_str() == "-" {
            return Ok((Box::new(io::stdin()), None));
        }
        let file = std::fs::File::open(&self.capture)?;
        let length = Some(file.metadata()?.len()).filter(|length| *length > 0);
        Ok((Box::new(file), length))
    }

    fn format_read_error(&self) -> String {
        format!("cannot read {}", self.capture.display())
    }

    /// Passes the deliveries of `reader` to `runner` until the capture ends or the printer stops, and adds their number
    /// to `message_count`.
    fn replay_capture(
        &self,
        mut reader: CaptureReaderThread,
        runner: &mut OfflineRunner<ReplayObserver>,
        message_count: &mut u64,
    ) -> anyhow::Result<()> {
        while let Some(batch_size) = reader.read_batch(|delivery| runner.push(delivery)) {
            *message_count += batch_size;
            let ReplayObserver { sinks, printer, .. } = runner.observer_mut();
            printer.sender.flush();
            if !printer.sender.is_connected() {
                return Ok(());
            }
            if let Some(sinks) = sinks {
                sinks.commit_if_full()?;
            }
        }
        reader.join().with_context(|| self.format_read_error())
    }

    fn print_counts(&self, message_count: u64, routes: &[Json], streams: &[Json]) {
        if self.json {
            print_to_stderr(json!({"messages": message_count, "routes": routes, "streams": streams}));
            return;
        }
        print_to_stderr(format_args!("replayed {}", format_count(message_count, "message")));
        let rows =
            routes.iter().map(|route| ["id", "in", "out", "filtered", "errors"].map(|key| format_cell(&route[key])));
        print_to_stderr(format_table(["ROUTE", ">IN", ">OUT", ">FILTERED", ">ERRORS"], rows).join("\n"));
        if self.sinks {
            let rows = streams.iter().map(|stream| ["name", "exported", "failed"].map(|key| format_cell(&stream[key])));
            print_to_stderr(format_table(["STREAM", ">EXPORTED", ">FAILED"], rows).join("\n"));
        }
    }
}

fn format_route_counts(route: &Route) -> Json {
    let stats = &route.stats;
    json!({"id": route.id, "in": stats.received, "out": stats.out, "filtered": stats.filtered, "errors": stats.errors})
}

/// Sends the output of the selected routes to the sinks or the printer.
struct ReplayObserver<'a> {
    /// The ids given with `--route`. An empty list selects all routes.
    selected_routes: &'a [String],
    sinks: Option<OfflineSinks>,
    printer: PrinterThread,
}

impl ReplayObserver<'_> {
    fn is_selected(&self, route: &str) -> bool {
        self.selected_routes.is_empty() || self.selected_routes.iter().any(|id| id == route)
    }
}

impl OutputObserver for ReplayObserver<'_> {
    fn on_output(&mut self, output: &OfflineOutput) {
        if !self.is_selected(output.route) {
            return;
        }
        let is_buffered = match &mut self.sinks {
            Some(sinks) => sinks.append_output(output),
            None => false,
        };
        if !is_buffered {
            self.printer.sender.push(&OutputLine::Output(*output));
        }
    }

    fn on_rejected(&mut self, route: &str, delivery: &Delivery, error: &str) {
        if self.is_selected(route) {
            self.printer.sender.push(&OutputLine::Rejected { route, topic: delivery.topic, error });
        }
    }
}
