//! [`ResubmitOffsets`], which runs a route's dead letters through the route again, each exactly once.
//!
//! The daemon passes in a dead-letter file one [`ResubmitChunk`] at a time. The file offset that was reached is
//! saved in the same commit as the results, so after a crash the lines that were already processed are skipped.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::output_batch::OutputBatch;
use crate::codec::capture;
use crate::message::Arena;
use crate::route::{OutputHandler, ResumePoint, Router};
use crate::state::append_postcard;
use crate::storage::{RecoveredState, StateSet};

const STATE_NAME: &str = "resubmitted";

/// Whole lines of a dead-letter file, starting at the byte `offset`.
#[derive(Default)]
pub struct ResubmitChunk {
    pub file_name: String,
    pub offset: u64,
    pub lines: Vec<u8>,
}

/// The result of `resubmit`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResubmitCounts {
    pub resubmitted: u64,
    /// The number of errors that the resubmitted messages caused.
    pub failed_again: u64,
    /// The number of lines that the route cannot process, which are written to the dead-letter file again.
    pub kept: u64,
}

impl AddAssign for ResubmitCounts {
    fn add_assign(&mut self, other: Self) {
        self.resubmitted += other.resubmitted;
        self.failed_again += other.failed_again;
        self.kept += other.kept;
    }
}

#[derive(Default)]
pub struct ResubmitProgress {
    pub counts: ResubmitCounts,
    /// The file offset of the first unprocessed line.
    pub next_offset: u64,
}

#[derive(Deserialize)]
struct DeadLetterLine {
    resume: ResumePoint,
}

pub struct ResubmitOffsets {
    /// The last file name and offset of each route. The map is part of the journal's format.
    offsets: BTreeMap<String, (String, u64)>,
    is_dirty: bool,
}

impl ResubmitOffsets {
    pub fn restore(recovered: &mut RecoveredState) -> anyhow::Result<Self> {
        let saved = recovered.remove(STATE_NAME).and_then(|mut saves| saves.pop());
        let offsets = saved.map_or(Ok(BTreeMap::new()), |saved| postcard::from_bytes(&saved))?;
        Ok(ResubmitOffsets { offsets, is_dirty: false })
    }

    /// Adds the offsets to `states` if necessary, and returns whether it did.
    pub fn save(&mut self, is_snapshot: bool, states: &mut StateSet) -> bool {
        let should_save = std::mem::take(&mut self.is_dirty) || (is_snapshot && !self.offsets.is_empty());
        if should_save {
            append_postcard(&self.offsets, states.add(STATE_NAME));
        }
        should_save
    }

    /// Processes the lines of `chunk` that were not processed before, until a destination of the route is full or
    /// `is_out_of_time` returns true.
    pub fn process_chunk(
        &mut self,
        chunk: &ResubmitChunk,
        route_index: usize,
        router: &mut Router,
        outputs: &mut OutputBatch,
        wall_ms: i64,
        is_out_of_time: impl Fn() -> bool,
    ) -> ResubmitProgress {
        let route_id = router.routes[route_index].id.clone();
        let previous_error_count = router.routes[route_index].stats.errors;
        let mut offset = match self.offsets.get(&route_id) {
            Some((file_name, saved_offset)) if *file_name == chunk.file_name => chunk.offset.max(*saved_offset),
            _ => chunk.offset,
        };
        let mut counts = ResubmitCounts::default();
        let lines = chunk.lines.get((offset - chunk.offset) as usize..).unwrap_or_default();
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            if router.routes[route_index].destinations().iter().any(|destination| outputs.is_full(*destination)) {
                break;
            }
            offset += line.len() as u64;
            if line.trim_ascii().is_empty() {
                continue;
            }
            let arena = Arena::new();
            if let Ok(delivery) = capture::parse_line(line, wall_ms, &arena)
                && let Ok(DeadLetterLine { resume }) = serde_json::from_slice(line)
                && router.resubmit(route_index, &delivery, &resume, outputs)
            {
                counts.resubmitted += 1;
            } else {
                outputs.append_dead_letters(&route_id, |lines| lines.extend([line.trim_ascii_end(), b"\n"].concat()));
                counts.kept += 1;
            }
            if is_out_of_time() {
                break;
            }
        }
        counts.failed_again = router.routes[route_index].stats.errors - previous_error_count;
        if !chunk.lines.is_empty() {
            self.offsets.insert(route_id, (chunk.file_name.clone(), offset));
            self.is_dirty = true;
        }
        ResubmitProgress { counts, next_offset: offset }
    }
}
