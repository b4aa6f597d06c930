//! Terminal output that the subcommands share: tables, sparklines, progress bars and warnings.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{BufWriter, StdoutLock, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value as Json;

const STDOUT_BUFFER_BYTES: usize = 64 << 10;
const SPARKLINE_BARS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];

/// Returns a buffered standard output. A write to a closed pipe returns an error, whereas `print!` would panic.
pub fn lock_buffered_stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::with_capacity(STDOUT_BUFFER_BYTES, std::io::stdout().lock())
}

/// Prints `text` and a newline to standard error, and ignores write errors.
pub fn print_to_stderr(text: impl Display) {
    writeln!(std::io::stderr(), "{text}").ok();
}

/// Installs a global logger that prints warnings and errors to standard error.
pub fn init_warning_logger() {
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(std::io::stderr)
        .log_internal_errors(false)
        .with_ansi(false)
        .with_target(false)
        .without_time()
        .init();
}

/// Creates a progress bar with an `indicatif` `template`. It is drawn only if standard error is a terminal.
pub fn create_progress_bar(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    length.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Formats `value` as a table cell. Control characters become spaces, so that a string cannot inject escape sequences.
pub fn format_cell(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.replace(char::is_control, " "),
        other => other.to_string(),
    }
}

/// Returns a header line and one line for each of `rows`. A column whose title starts with `>` is right-aligned.
pub fn format_table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Vec<String> {
    let header = titles.map(|title| title.trim_start_matches('>').to_owned());
    let rows: Vec<_> = std::iter::once(header).chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default());
    let format_row = |row: &[String; N]| {
        let cells: [String; N] = std::array::from_fn(|column| {
            let cell = &row[column];
            let padding = " ".repeat(widths[column] - cell.chars().count());
            if titles[column].starts_with('>') { format!("{padding}{cell}") } else { format!("{cell}{padding}") }
        });
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(format_row).collect()
}

/// Returns one bar for each of `points`. The scale starts at `baseline`, and ends at the highest point or at
/// `baseline + min_range`, whichever is greater.
pub fn format_sparkline(points: &VecDeque<f64>, baseline: f64, min_range: f64) -> String {
    let range = points.iter().fold(min_range, |range, point| range.max(point - baseline));
    let max_index = (SPARKLINE_BARS.len() - 1) as f64;
    points.iter().map(|point| SPARKLINE_BARS[((point - baseline) / range * max_index) as usize]).collect()
}
