//! The `top` subcommand. [`TopView`] polls the statistics of a running processor and displays them as tables.

use std::collections::{HashMap, VecDeque};
use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, KeyCode, KeyModifiers};
use crossterm::style::{PrintStyledContent, StyledContent, Stylize};
use crossterm::terminal::{self, Clear, ClearType, DisableLineWrap, EnableLineWrap};
use crossterm::{execute, queue};
use indicatif::HumanBytes;
use serde_json::{Value as Json, json};

use super::command_client::CommandClient;
use super::connection_args::ConnectionArgs;
use crate::cli::CliError;
use crate::cli::output::{format_cell, format_sparkline, format_table, lock_buffered_stdout};
use crate::control::protocol::CommandName;

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const TREND_POINTS: usize = 10;
const PAGE_SCROLL_LINES: usize = 20;

#[derive(clap::Args)]
pub struct TopCommand {
    /// Print the statistics once and exit, which is the default if the output is not a terminal
    #[arg(long)]
    once: bool,

    /// Print one JSON line per second: the result of get-stats, with rates added
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    connection_args: ConnectionArgs,
}

impl TopCommand {
    pub fn execute(self) -> Result<(), CliError> {
        let client = CommandClient::connect(&self.connection_args)?;
        let mut view = TopView { client, stats: Json::Null, refreshed_at: Instant::now(), trends: HashMap::new() };
        view.refresh_stats()?;
        let mut stdout = std::io::stdout();
        if stdout.is_terminal() && !self.once && !self.json {
            terminal::enable_raw_mode()?;
            execute!(stdout, terminal::EnterAlternateScreen, DisableLineWrap, Hide)?;
            let result = view.run_interactive();
            execute!(stdout, Show, EnableLineWrap, terminal::LeaveAlternateScreen)?;
            terminal::disable_raw_mode()?;
            return Ok(result?);
        }
        loop {
            std::thread::sleep(REFRESH_INTERVAL);
            view.refresh_stats()?;
            if self.json {
                writeln!(stdout, "{}", view.stats)?;
            } else {
                let tables = view.format_tables().map(|table| table.join("\n"));
                writeln!(stdout, "{}", tables.join("\n\n").trim_end())?;
            }
            if self.once || !self.json {
                return Ok(());
            }
        }
    }
}

struct TopView {
    client: CommandClient,
    /// The last result of `get-stats`, with rates added.
    stats: Json,
    refreshed_at: Instant,
    /// The last [`TREND_POINTS`] input rates of each route, by route id.
    trends: HashMap<String, VecDeque<f64>>,
}

impl TopView {
    /// Requests the statistics, and computes the rates since the previous request.
    fn refresh_stats(&mut self) -> Result<(), CliError> {
        let mut stats = self.client.send_command(CommandName::GetStats, json!({}))?;
        let elapsed_secs = self.refreshed_at.elapsed().as_secs_f64();
        self.refreshed_at = Instant::now();
        for (table, id_key, counters) in [("routes", "id", &["in", "out"][..]), ("streams", "name", &["exported"])] {
            let previous_rows: HashMap<_, _> = iter_rows(&self.stats, table).map(|row| (&row[id_key], row)).collect();
            for row in stats.get_mut(table).and_then(Json::as_array_mut).into_iter().flatten() {
                let previous_row = previous_rows.get(&row[id_key]).copied().unwrap_or(&Json::Null);
                for counter in counters {
                    let rate = compute_rate(&previous_row[counter], &row[counter], elapsed_secs);
                    row[format!("{counter}PerSec")] = json!(rate);
                }
            }
        }
        for route in iter_rows(&stats, "routes") {
            let Some(rate) = route["inPerSec"].as_f64() else { continue };
            let trend = self.trends.entry(format_cell(&route["id"])).or_default();
            trend.push_back(rate);
            if trend.len() > TREND_POINTS {
                trend.pop_front();
            }
        }
        self.stats = stats;
        Ok(())
    }

    /// Returns the lines of the route table and of the stream table. The latter is empty if there are no streams.
    fn format_tables(&self) -> [Vec<String>; 2] {
        let format_paused = |row: &Json| (row["paused"] == true).then(|| "paused".to_owned());
        let routes = iter_rows(&self.stats, "routes").map(|row| {
            let [id, in_rate, out_rate, received, filtered, errors, dropped] =
                ["id", "inPerSec", "outPerSec", "in", "filtered", "errors", "dropped"]
                    .map(|key| format_cell(&row[key]));
            let trend = self.trends.get(&id).map(|trend| format_sparkline(trend, 0.0, 1.0));
            let status = format_paused(row).or(trend).unwrap_or_default();
            [id, in_rate, out_rate, received, filtered, errors, dropped, status]
        });
        let streams = iter_rows(&self.stats, "streams").map(|row| {
            let [name, backlog, rate, exported, failed, dropped, error] =
                ["name", "backlog", "exportedPerSec", "exported", "failed", "dropped", "lastError"]
                    .map(|key| format_cell(&row[key]));
            let size = HumanBytes(row["diskBytes"].as_u64().unwrap_or_default()).to_string();
            [name, backlog, size, rate, exported, failed, dropped, format_paused(row).unwrap_or(error)]
        });
        let route_titles = ["ROUTE", ">IN/S", ">OUT/S", ">IN", ">FILTERED", ">ERRORS", ">DROPPED", "TREND"];
        let stream_titles = ["STREAM", ">BACKLOG", ">ON DISK", ">OUT/S", ">EXPORTED", ">FAILED", ">DROPPED", "STATUS"];
        let stream_table = format_table(stream_titles, streams);
        [format_table(route_titles, routes), if stream_table.len() > 1 { stream_table } else { Vec::new() }]
    }

    fn render_lines(&self, last_error: &str) -> Vec<StyledContent<String>> {
        let CommandClient { identity, broker_address, .. } = &self.client;
        let title = format!("{} at {broker_address}    q quits, arrows scroll", identity.thing_name());
        let mut lines = vec![title.bold(), last_error.to_owned().red()];
        for table in self.format_tables() {
            for (index, line) in table.into_iter().enumerate() {
                lines.push(if index == 0 { line.reverse() } else { line.stylize() });
            }
            lines.push(String::new().stylize());
        }
        lines
    }

    /// Refreshes the screen until the user quits. If a request fails, its error is displayed and polling continues.
    fn run_interactive(&mut self) -> std::io::Result<()> {
        let mut scroll_offset = 0_usize;
        let mut last_error = String::new();
        let mut next_refresh = Instant::now() + REFRESH_INTERVAL;
        // Keys are not read during a request, so its timeout must be short.
        self.client.timeout = self.client.timeout.min(2 * REFRESH_INTERVAL);
        loop {
            let lines = self.render_lines(&last_error);
            let (_, height) = terminal::size()?;
            scroll_offset = scroll_offset.min(lines.len().saturating_sub(height.into()));
            draw_lines(lines.into_iter().skip(scroll_offset).take(height.into()))?;
            if !event::poll(next_refresh.saturating_duration_since(Instant::now()))? {
                last_error = match self.refresh_stats() {
                    Ok(()) => String::new(),
                    Err(error) => format_cell(&error.to_string().into()),
                };
                next_refresh = Instant::now() + REFRESH_INTERVAL;
            } else if let Some(key) = event::read()?.as_key_press_event() {
                match key.code {
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Down => scroll_offset += 1,
                    KeyCode::PageDown => scroll_offset += PAGE_SCROLL_LINES,
                    KeyCode::Up => scroll_offset = scroll_offset.saturating_sub(1),
                    KeyCode::PageUp => scroll_offset = scroll_offset.saturating_sub(PAGE_SCROLL_LINES),
                    _ => {}
                }
            }
        }
    }
}

/// Returns the increase of a counter per second, or `None` if either value is missing.
fn compute_rate(previous: &Json, current: &Json, elapsed_secs: f64) -> Option<u64> {
    let current = current.as_u64()?;
    // A counter that has decreased was reset to zero by a restart of the processor.
    let increase = current.checked_sub(previous.as_u64()?).unwrap_or(current);
    Some((increase as f64 / elapsed_secs).round() as u64)
}

fn draw_lines(lines: impl Iterator<Item = StyledContent<String>>) -> std::io::Result<()> {
    let mut stdout = lock_buffered_stdout();
    for (row, line) in (0..).zip(lines) {
        queue!(stdout, MoveTo(0, row), Clear(ClearType::CurrentLine), PrintStyledContent(line))?;
    }
    execute!(stdout, Clear(ClearType::FromCursorDown))
}

fn iter_rows<'a>(stats: &'a Json, table: &str) -> impl Iterator<Item = &'a Json> {
    stats[table].as_array().into_iter().flatten()
}
