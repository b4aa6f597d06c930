//! Formats a line diff of two texts.

use imara_diff::{Algorithm, BasicLineDiffPrinter, Diff, InternedInput, UnifiedDiffConfig};

/// Returns the changed lines, prefixed with `- ` or `+ `, and up to `context_lines` unchanged lines around each change.
pub fn diff_lines(old: &str, new: &str, context_lines: u32) -> Vec<String> {
    let input = InternedInput::new(old, new);
    let mut config = UnifiedDiffConfig::default();
    config.context_len(context_lines);
    let diff = Diff::compute(Algorithm::Histogram, &input);
    let unified = diff.unified_diff(&BasicLineDiffPrinter(&input.interner), config, &input).to_string();
    let format_line = |line: &str| match line.split_at_checked(1) {
        Some(("@", _)) | None => "  ⋯".into(),
        Some((prefix, text)) => format!("{prefix} {text}"),
    };
    // The first line is a hunk header. Later headers become separators.
    unified.lines().skip(1).map(format_line).collect()
}
