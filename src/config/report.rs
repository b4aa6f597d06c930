//! [`LocatedDiagnostic`] formats a config error or warning with its file location, its key path and the source line.

use std::fmt::{self, Display};

use super::location::SourceLocation;
use crate::config_types::{PathSegment, Severity, SourceExcerpt, format_count, is_secret_key};

/// A source line is not printed if it contains one of these substrings or the key of a secret.
const SENSITIVE_SUBSTRINGS: [&str; 3] = ["credentials", "://", "private key"];
/// A source line is not printed for a diagnostic beyond this column. Each diagnostic scans its line for secrets, so a
/// long line with many diagnostics would take quadratic time.
const MAX_COLUMN: usize = 4096;
/// The maximum number of characters printed on each side of the diagnostic's column.
const CONTEXT_CHARS: usize = 60;

/// An error or a warning with its location in a config file.
#[derive(Debug)]
pub struct LocatedDiagnostic {
    pub severity: Severity,
    pub(super) location: Option<SourceLocation>,
    /// The path from the config root to the value.
    pub(super) path: Vec<PathSegment>,
    /// The route, stream or test case, and the key path within it: `route "a", pipeline[0]`.
    pub(super) subject: String,
    pub(super) message: String,
    pub(super) excerpt: Option<Box<SourceExcerpt>>,
}

impl LocatedDiagnostic {
    /// Creates an error that has no location, such as a failure to read the file.
    pub fn without_location(message: String) -> Self {
        LocatedDiagnostic {
            severity: Severity::Error,
            location: None,
            path: Vec::new(),
            subject: String::new(),
            message,
            excerpt: None,
        }
    }

    /// Creates an error that has a `location` but no key path, such as a syntax error.
    pub(crate) fn at_location(location: SourceLocation, message: String) -> Self {
        LocatedDiagnostic { location: Some(location), ..Self::without_location(message) }
    }

    /// Returns a key that sorts diagnostics by file name and then by offset.
    pub(crate) fn sort_key(&self) -> impl Ord + use<> {
        self.location.as_ref().map(|location| (location.file.name.clone(), location.offset))
    }

    /// Returns the machine-readable form, which contains no source lines.
    pub fn to_json(&self) -> serde_json::Value {
        serde_json::json!({
            "severity": self.severity,
            "subject": self.subject,
            "message": self.message,
            "path": self.path,
            "at": self.location.as_ref().map(SourceLine::from),
            "within": self.excerpt.as_deref().map(SourceLine::from),
        })
    }
}

impl Display for LocatedDiagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        let separator = if self.subject.is_empty() { "" } else { ": " };
        write!(formatter, "{severity}: {}{separator}{}", self.subject, self.message)?;
        if let Some(location) = &self.location {
            SourceLine::from(location).write_snippet(&self.subject, formatter)?;
        }
        if let Some(excerpt) = self.excerpt.as_deref() {
            SourceLine::from(excerpt).write_snippet(&self.subject, formatter)?;
        }
        Ok(())
    }
}

/// Formats all `diagnostics`, followed by a line with `config_name` and the number of errors.
pub fn format_report(config_name: &str, diagnostics: &[LocatedDiagnostic]) -> String {
    let error_count = diagnostics.iter().filter(|diagnostic| diagnostic.severity == Severity::Error).count();
    let details: String = diagnostics.iter().map(|diagnostic| format!("{diagnostic}\n\n")).collect();
    format!("{details}{config_name} has {}", format_count(error_count, "error"))
}

/// The line of a config or script file that a diagnostic refers to.
#[derive(serde::Serialize)]
struct SourceLine<'a> {
    file: &'a str,
    line: usize,
    column: Option<usize>,
    #[serde(skip)]
    text: &'a str,
}

impl<'a> From<&'a SourceLocation> for SourceLine<'a> {
    fn from(location: &'a SourceLocation) -> Self {
        let (line, column) = location.find_line_and_column();
        let text = if column > MAX_COLUMN { "" } else { location.get_line_text() };
        SourceLine { file: &location.file.name, line, column: Some(column), text }
    }
}

impl<'a> From<&'a SourceExcerpt> for SourceLine<'a> {
    fn from(excerpt: &'a SourceExcerpt) -> Self {
        let text = excerpt.text.lines().nth(excerpt.line.saturating_sub(1)).unwrap_or_default();
        SourceLine { file: &excerpt.name, line: excerpt.line, column: excerpt.column, text }
    }
}

impl SourceLine<'_> {
    /// Writes `file:line:column` and, unless it may contain a secret, the line with a caret below the column.
    fn write_snippet(&self, subject: &str, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "\n  --> {}:{}", self.file, self.line)?;
        if let Some(column) = self.column {
            write!(formatter, ":{column}")?;
        }
        if self.text.is_empty() || may_contain_secret(&[subject, self.text].concat()) {
            return Ok(());
        }
        let Some(column) = self.column else {
            return write!(formatter, "\n   | {:.1$}", self.text.trim_start(), 2 * CONTEXT_CHARS);
        };
        let char_index = column.saturating_sub(1);
        let byte_offset = self.text.char_indices().nth(char_index).map_or(self.text.len(), |(offset, _)| offset);
        let (left, right) = self.text.split_at(byte_offset);
        let left: String = left.chars().skip(char_index.saturating_sub(CONTEXT_CHARS)).collect();
        let left = left.trim_start().replace('\t', " ");
        let indent = " ".repeat(left.chars().count());
        write!(formatter, "\n   | {left}{right:.CONTEXT_CHARS$}\n   | {indent}^")
    }
}

fn may_contain_secret(text: &str) -> bool {
    let text = text.to_lowercase();
    is_secret_key(&text) || SENSITIVE_SUBSTRINGS.iter().any(|substring| text.contains(substring))
}
