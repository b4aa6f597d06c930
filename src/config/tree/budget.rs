//! [`TreeBudget`] limits the depth and size of a tree while the JSON or YAML parser builds it.

use super::ConfigNode;
use crate::config::location::SourceLocation;
use crate::config::report::LocatedDiagnostic;
use crate::message::MAX_DEPTH;

const MAX_VALUES: usize = 1_000_000;
/// The maximum total size of the text that YAML anchors and aliases copy.
const MAX_COPIED_BYTES: usize = 64 << 20;
pub const MAX_DEPTH_MESSAGE: &str = "nested more than 64 levels deep";

/// Counts the values of a tree and the bytes that YAML anchors and aliases copy.
#[derive(Default)]
pub struct TreeBudget {
    value_count: usize,
    copied_bytes: usize,
}

impl TreeBudget {
    /// Counts one value at `depth`. Returns an error at `location` if a limit is exceeded.
    pub fn count_value(&mut self, location: &SourceLocation, depth: usize) -> Result<(), LocatedDiagnostic> {
        self.value_count += 1;
        let message = if depth > MAX_DEPTH {
            MAX_DEPTH_MESSAGE
        } else if self.value_count > MAX_VALUES {
            "a file cannot contain over 1,000,000 values"
        } else if self.copied_bytes > MAX_COPIED_BYTES {
            "YAML aliases cannot copy over 64 MiB of text"
        } else {
            return Ok(());
        };
        Err(LocatedDiagnostic::at_location(location.clone(), message.into()))
    }

    /// Counts a copy of `node` and its descendants at `depth`. Returns an error at `location` if a limit is exceeded.
    pub fn count_copy(
        &mut self,
        node: &ConfigNode,
        location: &SourceLocation,
        depth: usize,
    ) -> Result<(), LocatedDiagnostic> {
        let text = node.as_str().or(node.source_text.as_deref()).unwrap_or_default();
        self.copied_bytes += node.key().len() + text.len();
        self.count_value(location, depth)?;
        for member in node.members() {
            self.count_copy(member, location, depth + 1)?;
        }
        Ok(())
    }
}
