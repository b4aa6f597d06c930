//! [`Gap`], a run of records that a stream discarded, and the file `gaps/<stream>.jsonl` that lists them.

use std::io;

use serde::{Deserialize, Serialize};

use super::spec::BufferSpec;
use crate::storage::disk::parent_directory;

/// The file retains this many gaps. Consecutive discards are merged, so an outage needs only one.
const MAX_GAP_COUNT: usize = 1000;

/// One line of the file. It is written before the records are discarded, so after a crash it can include records that
/// are delivered nevertheless.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gap {
    pub reason: GapReason,
    pub records: u64,
    /// The commit times, in epoch milliseconds, between which the discarded records lie.
    pub from_ms: i64,
    pub to_ms: i64,
    /// The offset of the first discarded record. Records that could not be written have no offsets, so for them both
    /// fields are the offset of the next record.
    pub first_offset: u64,
    pub next_offset: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GapReason {
    BufferFull,
    WriteFailed,
}

impl Gap {
    /// Extends this gap by `next` if no record was retained between them, and returns whether it did.
    fn merge(&mut self, next: &Gap) -> bool {
        if self.reason != next.reason || !(self.first_offset..=self.next_offset).contains(&next.first_offset) {
            return false;
        }
        // After a crash, the same offsets can be discarded again.
        let overlap_count = self.next_offset.min(next.next_offset) - next.first_offset;
        self.records += next.records.saturating_sub(overlap_count);
        self.next_offset = self.next_offset.max(next.next_offset);
        self.from_ms = self.from_ms.min(next.from_ms);
        self.to_ms = self.to_ms.max(next.to_ms);
        true
    }

    /// Durably adds this gap to the file of the buffer `spec`.
    pub fn save(self, spec: &BufferSpec) -> io::Result<()> {
        let content = spec.state_disk.read(&spec.gap_path)?.unwrap_or_default();
        let lines = content.split(|byte| *byte == b'\n');
        let mut gaps: Vec<Gap> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
        let is_merged = gaps.last_mut().is_some_and(|last| last.merge(&self));
        if !is_merged {
            gaps.push(self);
        }
        let mut content = Vec::new();
        for gap in &gaps[gaps.len().saturating_sub(MAX_GAP_COUNT)..] {
            serde_json::to_writer(&mut content, gap)?;
            content.push(b'\n');
        }
        spec.state_disk.create_dir(parent_directory(&spec.gap_path))?;
        spec.state_disk.replace(&spec.gap_path, &content)?;
        Ok(())
    }
}
