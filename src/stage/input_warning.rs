//! [`InputWarning`], a problem with a stage's input that raises an event but does not fail the message.

use std::fmt;

use crate::message::{Path, Value};

/// The maximum number of keys that the text of an [`InputWarning::UnmatchedPath`] lists.
const MAX_LISTED_KEYS: usize = 20;

pub enum InputWarning<'a> {
    /// A numeric stage cannot convert `value` to a number. The route counts these as `unusable`.
    UnusableValue { path: &'a Path, value: Value<'a> },
    /// `path` has matched nothing in `message_count` messages. `found` is the value at its longest matching
    /// prefix in the last of them, which was received on `topic`.
    UnmatchedPath { path: &'a Path, message_count: u64, topic: &'a str, found: Option<Value<'a>> },
}

impl InputWarning<'_> {
    pub fn event_type(&self) -> &'static str {
        match self {
            Self::UnusableValue { .. } => "unusable-value",
            Self::UnmatchedPath { .. } => "path-unmatched",
        }
    }

    pub fn path(&self) -> &Path {
        let (Self::UnusableValue { path, .. } | Self::UnmatchedPath { path, .. }) = self;
        path
    }
}

impl fmt::Display for InputWarning<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnusableValue { path, value } => write!(f, "{:.60} at \"{path}\" is not a number", value.to_string()),
            Self::UnmatchedPath { path, message_count, topic, found } => {
                write!(f, "\"{path}\" has matched nothing in {message_count} messages; the last, on {topic}, has ")?;
                match found {
                    Some(Value::Map(fields)) => {
                        let keys = Vec::from_iter(fields.iter().take(MAX_LISTED_KEYS).map(|(key, _)| *key));
                        let suffix = if fields.len() > keys.len() { " and more" } else { "" };
                        write!(f, "the keys {:.400}{suffix} there", format!("{keys:?}"))
                    }
                    Some(value) => write!(f, "the value {:.60} there", value.to_string()),
                    None => f.write_str("no such part"),
                }
            }
        }
    }
}
