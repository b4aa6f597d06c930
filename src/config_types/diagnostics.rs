//! [`Diagnostics`] collects config errors and warnings with their key paths. The `config` module later converts each
//! path to a file location.

use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;

/// An object key or a list index in the path from the config root to a value.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[serde(untagged)]
pub enum PathSegment {
    Key(String),
    Index(usize),
}

impl From<&str> for PathSegment {
    fn from(key: &str) -> Self {
        PathSegment::Key(key.to_owned())
    }
}

impl From<usize> for PathSegment {
    fn from(index: usize) -> Self {
        PathSegment::Index(index)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

/// An error or a warning about the config value at `path`.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    pub path: Vec<PathSegment>,
    pub message: String,
    pub excerpt: Option<SourceExcerpt>,
}

/// The position of an error in source text that the config references, such as a script.
#[derive(Clone, Debug)]
pub struct SourceExcerpt {
    pub name: String,
    pub text: String,
    /// The line number, starting at 1.
    pub line: usize,
    /// The column number, starting at 1.
    pub column: Option<usize>,
}

impl SourceExcerpt {
    /// Extracts the position from a compiler's `error` message, which contains `<name>:3:7` or `(line 3, position 7)`.
    pub fn from_compiler_error(error: &str, name: &str, text: &str) -> Option<Self> {
        let (line, rest) =
            find_last_number_after(error, "(line ").or_else(|| find_last_number_after(error, &format!("{name}:")))?;
        let column_text = rest.strip_prefix(", position ").or(rest.strip_prefix(':'));
        let column = column_text.and_then(split_leading_number).map(|(column, _)| column);
        Some(SourceExcerpt { name: name.into(), text: text.into(), line, column })
    }
}

/// Returns the last number in `text` that directly follows `prefix`, and the text after that number.
fn find_last_number_after<'a>(text: &'a str, prefix: &str) -> Option<(usize, &'a str)> {
    text.rmatch_indices(prefix).find_map(|(offset, _)| split_leading_number(&text[offset + prefix.len()..]))
}

fn split_leading_number(text: &str) -> Option<(usize, &str)> {
    let digit_count = text.bytes().take_while(u8::is_ascii_digit).count();
    let (digits, rest) = text.split_at(digit_count);
    Some((digits.parse().ok()?, rest))
}

/// A collector that reports diagnostics at one key path. All collectors derived from it share one list.
///
/// Validation continues after an error, so that a single run reports every error.
#[derive(Clone, Default)]
pub struct Diagnostics {
    path: Vec<PathSegment>,
    reported: Rc<RefCell<Vec<Diagnostic>>>,
}

impl Diagnostics {
    /// Returns a collector for the child value at `segment`, which is an object key or a list index.
    pub fn at_key(&self, segment: impl Into<PathSegment>) -> Diagnostics {
        let mut child = self.clone();
        child.path.push(segment.into());
        child
    }

    pub fn report_error(&self, message: impl Display) {
        self.push_diagnostic(Severity::Error, message, None);
    }

    pub fn report_error_with_excerpt(&self, excerpt: Option<SourceExcerpt>, message: impl Display) {
        self.push_diagnostic(Severity::Error, message, excerpt);
    }

    pub fn report_warning(&self, message: impl Display) {
        self.push_diagnostic(Severity::Warning, message, None);
    }

    /// Reports `message` as an error and returns `None`.
    pub fn reject<T>(&self, message: impl Display) -> Option<T> {
        self.report_error(message);
        None
    }

    /// Returns the value of `result`, or reports its error and returns `None`.
    pub fn ok_or_report<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(error) => self.reject(error),
        }
    }

    /// Removes and returns all diagnostics in the shared list, regardless of their paths.
    pub fn take_all(&self) -> Vec<Diagnostic> {
        self.reported.take()
    }

    fn push_diagnostic(&self, severity: Severity, message: impl Display, excerpt: Option<SourceExcerpt>) {
        let diagnostic = Diagnostic { severity, path: self.path.clone(), message: message.to_string(), excerpt };
        self.reported.borrow_mut().push(diagnostic);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extracts_position_from_compiler_error() {
        let extract_position =
            |error| SourceExcerpt::from_compiler_error(error, "s", "").map(|excerpt| (excerpt.line, excerpt.column));
        let errors = ["s: Unexpected '*' (line 12, position 7)", "s:3: 'end' expected", "no (at s:4:2)", "s: too long"];
        assert_eq!(errors.map(extract_position), [Some((12, Some(7))), Some((3, None)), Some((4, Some(2))), None]);
    }
}
