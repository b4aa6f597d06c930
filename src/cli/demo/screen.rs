//! [`DemoScreen`] displays the route and stream counters of the demo, and the status of each production line.

use std::collections::{BTreeMap, VecDeque};
use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use crate::cli::output::{format_cell, format_sparkline};
use crate::client::IncomingRequest;
use crate::codec;
use crate::message::{Arena, Delivery};

const TREND_POINTS: usize = 16;
/// The number of frames for which an alarm is displayed.
const ALARM_FRAME_COUNT: u8 = 6;

// ANSI escape sequences.
const CURSOR_TO_PREVIOUS_LINE: &str = "\x1b[F";
const CLEAR_BELOW_CURSOR: &str = "\x1b[J";
const DISABLE_LINE_WRAP: &str = "\x1b[?7l";
const ENABLE_LINE_WRAP: &str = "\x1b[?7h";

/// The demo's display. It derives the status of each production line from the messages that the routes publish.
#[derive(Default)]
pub struct DemoScreen {
    pub heading: String,
    /// The active config, which provides the route descriptions.
    pub config: Json,
    production_lines: BTreeMap<String, ProductionLineStatus>,
    last_frame: String,
}

#[derive(Default)]
struct ProductionLineStatus {
    oee_text: String,
    temperatures: VecDeque<f64>,
    /// The peak vibration of the last alarm, in mm/s.
    alarm_peak: f64,
    remaining_alarm_frames: u8,
}

impl DemoScreen {
    /// Updates the status of a production line from a route's `output`. Returns `None` if an expected field is missing.
    pub fn record_output(&mut self, output: &IncomingRequest) -> Option<()> {
        let arena = Arena::new();
        let delivery = Delivery { payload: &output.payload, ..Delivery::default() };
        let body = codec::decode(&arena, &delivery).ok()?.body;
        let get_number = |key| Some(body.get(key)?.as_number()?.to_f64());
        let line = self.production_lines.entry(body.get("line")?.as_str()?.into()).or_default();
        match output.topic.as_str() {
            "plant/oee" => {
                let [oee, availability, performance, quality] =
                    ["oee", "availability", "performance", "quality"].map(get_number);
                line.oee_text = format!("{:4.1}% = {:.0} × {:.0} × {:.0}", oee?, availability?, performance?, quality?);
            }
            "plant/alarm" => {
                line.alarm_peak = get_number("peakMmPerSec")?;
                line.remaining_alarm_frames = ALARM_FRAME_COUNT;
            }
            _ if body.get_text("signal") == "Pasteuriser.Temperature" => {
                line.temperatures.push_back(get_number("value")?);
                if line.temperatures.len() > TREND_POINTS {
                    line.temperatures.pop_front();
                }
            }
            _ => {}
        }
        Some(())
    }

    /// Overwrites the previous frame on a terminal. On any other output, prints the frame only if `is_final` is true.
    pub fn draw_frame(&mut self, stats: &Json, is_final: bool) {
        let frame = self.render_frame(stats);
        let mut stdout = std::io::stdout();
        // Write errors are ignored, so that a closed pipe does not stop the demo.
        if stdout.is_terminal() {
            let cursor_up = CURSOR_TO_PREVIOUS_LINE.repeat(self.last_frame.lines().count());
            // Wrapping is disabled so that each line of the frame occupies one row, which `cursor_up` assumes.
            write!(stdout, "\r{cursor_up}{CLEAR_BELOW_CURSOR}{DISABLE_LINE_WRAP}{frame}{ENABLE_LINE_WRAP}").ok();
            stdout.flush().ok();
        } else if is_final {
            write!(stdout, "{frame}").ok();
        }
        self.last_frame = frame;
        for line in self.production_lines.values_mut() {
            line.remaining_alarm_frames = line.remaining_alarm_frames.saturating_sub(1);
        }
    }

    fn render_frame(&self, stats: &Json) -> String {
        let iter_rows = |table: &str| stats[table].as_array().into_iter().flatten();
        let mut frame = vec![
            self.heading.clone(),
            String::new(),
            format!("{:<14}{:>8}{:>8}{:>7}  DESCRIPTION", "ROUTE", "IN", "OUT", "ERRORS"),
        ];
        for (index, route) in iter_rows("routes").enumerate() {
            let description = format_cell(&self.config["component"]["instances"][index]["description"]);
            let [id, received, sent, errors] = ["id", "in", "out", "errors"].map(|key| format_cell(&route[key]));
            frame.push(format!("{id:<14}{received:>8}{sent:>8}{errors:>7}  {description}"));
        }
        frame.extend([String::new(), format!("{:<14}{:>8}{:>11}", "STREAM", "BUFFERED", "IN FILES")]);
        for stream in iter_rows("streams") {
            let [name, backlog, exported] = ["name", "backlog", "exported"].map(|key| format_cell(&stream[key]));
            frame.push(format!("{name:<14}{backlog:>8}{exported:>11}"));
        }
        if !self.production_lines.is_empty() {
            frame.extend([String::new(), format!("{:<8}{:<23}{:<26}BEARING", "LINE", "OEE", "PASTEURISER")]);
        }
        for (name, line) in &self.production_lines {
            let alarm = if line.remaining_alarm_frames > 0 {
                format!("ALARM {:.1} mm/s", line.alarm_peak)
            } else {
                "ok".into()
            };
            frame.push(format!("{name:<8}{:<23}{:<26}{alarm}", line.oee_text, format_trend(&line.temperatures)));
        }
        frame.join("\n") + "\n"
    }
}

fn format_trend(temperatures: &VecDeque<f64>) -> String {
    let Some(latest) = temperatures.back() else { return String::new() };
    let minimum = temperatures.iter().copied().fold(f64::MAX, f64::min);
    format!("{latest:.1} °C {}", format_sparkline(temperatures, minimum, 0.5))
}

/// Lists the number and size of each stream's Parquet files in `output_directory`, followed by example queries.
pub fn format_output_summary(output_directory: &Path) -> String {
    let mut totals_by_directory = BTreeMap::<PathBuf, (usize, u64)>::new();
    for file in walkdir::WalkDir::new(output_directory).into_iter().flatten() {
        if file.path().extension() != Some("parquet".as_ref()) {
            continue;
        }
        let relative_path = file.path().strip_prefix(output_directory).ok();
        let stream_name = relative_path.and_then(|path| path.iter().next()).unwrap_or_default();
        let (file_count, total_bytes) = totals_by_directory.entry(output_directory.join(stream_name)).or_default();
        *file_count += 1;
        *total_bytes += file.metadata().map_or_default(|metadata| metadata.len());
    }
    let mut text = String::from("\n");
    for (directory, (file_count, total_bytes)) in &totals_by_directory {
        text += &format!("{}: {file_count} Parquet files, {} KiB\n", directory.display(), total_bytes.div_ceil(1024));
    }
    if let Some(directory) = totals_by_directory.keys().next() {
        let directory = directory.display();
        text += "\nQuery them with either of:\n";
        text += &format!("  duckdb -c \"SELECT * FROM '{directory}/**/*.parquet' LIMIT 10\"\n");
        text += &format!("  python -c \"import pyarrow.parquet as pq; print(pq.read_table('{directory}'))\"\n");
    }
    text
}
