//! [`LastValueCache`] stores the latest value of each variable that an expression reads together with another
//! variable. It is the mapping stage's persistent state.

use serde_bytes::Bytes;

use crate::codec::{pack, unpack};
use crate::message::{Arena, Value};
use crate::state::{PersistentState, append_postcard};

/// Saved values are discarded as stale if the processor was stopped for longer than this.
const MAX_RESTORE_DOWNTIME_MS: i64 = 300_000;

#[derive(Clone)]
pub struct LastValueCache {
    /// The entry of each variable, or `None` for a variable that is not cached.
    entries: Vec<Option<CachedValue>>,
    is_dirty: bool,
}

#[derive(Clone)]
struct CachedValue {
    /// The variable's source topic. Values are saved by topic, so that renaming a variable does not lose its value.
    topic: String,
    /// The value as encoded by [`pack`], or empty if none has been received.
    packed: Vec<u8>,
}

impl LastValueCache {
    /// `topics` has one item per variable: its source topic, or `None` if it is not cached.
    pub fn new(topics: impl Iterator<Item = Option<String>>) -> Self {
        let entries = topics.map(|topic| Some(CachedValue { topic: topic?, packed: Vec::new() })).collect();
        LastValueCache { entries, is_dirty: false }
    }

    pub fn has_entries(&self) -> bool {
        self.entries.iter().any(Option::is_some)
    }

    pub fn get<'a>(&'a self, variable: usize, arena: &'a Arena) -> Option<Value<'a>> {
        let entry = self.entries[variable].as_ref()?;
        (!entry.packed.is_empty()).then(|| unpack(arena, &entry.packed))
    }

    /// Stores `value` if `variable` is cached. A retained value never replaces an existing one.
    pub fn set(&mut self, variable: usize, value: Value, is_retained: bool) {
        if let Some(entry) = &mut self.entries[variable]
            && (!is_retained || entry.packed.is_empty())
        {
            entry.packed.clear();
            pack(value, &mut entry.packed);
            self.is_dirty = true;
        }
    }
}

impl PersistentState for LastValueCache {
    fn has_changes(&self) -> bool {
        self.is_dirty
    }

    /// Always writes every entry, so a restore needs only the last record.
    fn save_state(&mut self, _is_snapshot: bool, out: &mut Vec<u8>) {
        let entries = self.entries.iter().flatten().map(|entry| (&entry.topic, Bytes::new(&entry.packed)));
        append_postcard(&Vec::from_iter(entries), out);
        self.is_dirty = false;
    }

    fn restore_state(&mut self, saved: &[Vec<u8>], downtime_ms: i64) -> anyhow::Result<()> {
        let Some(record) = saved.last().filter(|_| downtime_ms <= MAX_RESTORE_DOWNTIME_MS) else { return Ok(()) };
        for (topic, packed) in postcard::from_bytes::<Vec<(&str, &Bytes)>>(record)? {
            for entry in self.entries.iter_mut().flatten().filter(|entry| entry.topic == topic) {
                entry.packed = packed.to_vec();
            }
        }
        Ok(())
    }
}
