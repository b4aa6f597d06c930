//! [`StateSet`], the named states that a commit writes to the journal, and [`RecoveredState`], which is read back.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use serde::Serialize;

use super::frame::ContentWriter;

/// Maps each state's name to its last snapshot, followed by its later changes in commit order.
pub type RecoveredState = HashMap<String, Vec<Vec<u8>>>;

/// The serialized states of one commit.
#[derive(Default)]
pub struct StateSet(Vec<NamedState>);

impl StateSet {
    /// Adds a state called `name`, and returns the buffer to serialize it into.
    pub fn add(&mut self, name: impl Into<String>) -> &mut Vec<u8> {
        &mut self.0.push_mut(NamedState::new(name, Vec::new())).bytes
    }

    /// Adds a state that consists of `bytes` followed by `suffix`. The commit serializes `suffix` directly into the
    /// journal, which avoids a copy of a large value.
    pub fn add_with_suffix(&mut self, name: &str, bytes: Vec<u8>, suffix: Arc<impl Serialize + Send + Sync + 'static>) {
        self.0.push(NamedState { suffix: Some(suffix), ..NamedState::new(name, bytes) });
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &NamedState> {
        self.0.iter()
    }
}

pub(super) struct NamedState {
    name: String,
    bytes: Vec<u8>,
    suffix: Option<Arc<dyn SharedState>>,
}

impl NamedState {
    pub fn new(name: impl Into<String>, bytes: Vec<u8>) -> Self {
        NamedState { name: name.into(), bytes, suffix: None }
    }

    /// Writes the postcard encoding of `(&str, &[u8])`: the name, then `bytes` and `suffix` as one byte string.
    pub fn write_to(&self, out: &mut ContentWriter) -> io::Result<()> {
        let suffix_size = self.suffix.as_ref().map_or(Ok(0), |suffix| suffix.serialized_size())?;
        out.write_value(&(&self.name, self.bytes.len() + suffix_size))?;
        out.write_bytes(&self.bytes)?;
        if let Some(suffix) = &self.suffix {
            suffix.write_to(out)?;
        }
        Ok(())
    }
}

/// A dyn-compatible form of [`Serialize`], for a value that its owner shares with the commit thread.
trait SharedState: Send + Sync {
    fn serialized_size(&self) -> io::Result<usize>;
    fn write_to(&self, out: &mut ContentWriter) -> io::Result<()>;
}

impl<T: Serialize + Send + Sync> SharedState for T {
    fn serialized_size(&self) -> io::Result<usize> {
        postcard::serialized_size(self).map_err(io::Error::other)
    }

    fn write_to(&self, out: &mut ContentWriter) -> io::Result<()> {
        out.write_value(self)
    }
}
