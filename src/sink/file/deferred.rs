//! [`DeferredRecords`], the records for which the rolling sink has no open file.
//!
//! An open file costs megabytes of memory, so the sink limits their number. The records of further partitions wait
//! here until the delivery, which then writes one file at a time.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use crate::route::Record;
use crate::state::append_postcard;

/// The size of all deferred records at which they must be delivered.
const MAX_TOTAL_BYTES: usize = 8 << 20;

/// Selects the file of a delivery to which a record's rows belong.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileKey {
    pub partition: Arc<Path>,
    /// Whether this is an `_unmapped` file, which stores in the raw layout the messages that produce no row.
    pub is_unmapped: bool,
}

#[derive(Default)]
pub struct DeferredRecords {
    /// The records of each file, as concatenated `(offset, record)` pairs in postcard.
    groups: BTreeMap<FileKey, Vec<u8>>,
    total_bytes: usize,
}

impl DeferredRecords {
    pub fn file_count(&self) -> usize {
        self.groups.len()
    }

    pub fn contains_file(&self, key: &FileKey) -> bool {
        self.groups.contains_key(key)
    }

    /// Stores a copy of `record`. Returns whether the records must now be delivered, because together they have reached
    /// [`MAX_TOTAL_BYTES`], or those of `key` have reached `max_file_bytes`.
    pub fn add_record(&mut self, key: FileKey, offset: u64, record: &Record, max_file_bytes: u64) -> bool {
        let group = self.groups.entry(key).or_default();
        let previous_bytes = group.len();
        append_postcard(&(offset, record), group);
        self.total_bytes += group.len() - previous_bytes;
        self.total_bytes >= MAX_TOTAL_BYTES || group.len() as u64 >= max_file_bytes
    }

    /// Removes and returns each file's records, which [`take_record`] decodes.
    pub fn take_groups(&mut self) -> BTreeMap<FileKey, Vec<u8>> {
        std::mem::take(self).groups
    }
}

/// Decodes the first record of `group` with its offset, and advances `group` past it.
pub fn take_record<'a>(group: &mut &'a [u8]) -> anyhow::Result<(u64, Record<'a>)> {
    let (entry, remaining_bytes) = postcard::take_from_bytes(group)?;
    *group = remaining_bytes;
    Ok(entry)
}
