//! [`AppendSink`], which appends JSON Lines to a single file.
//!
//! Each batch and its file offset are saved in the checkpoint together with the cursor, and only then written.
//! Recovery repeats the write at the same offset, so each record is written exactly once. The file is reopened for
//! each batch, so another program may rotate it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::{checkpoint, jsonl};
use crate::message::{Arena, reset_arena};
use crate::route::Record;
use crate::sink::rows::{Column, RowLayout};
use crate::sink::{BatchConfig, Sink, SinkContext};
use crate::storage::Disk;

pub struct AppendSink {
    path: PathBuf,
    layout: RowLayout,
    columns: Vec<Column>,
    limits: BatchConfig,
    disk: Arc<dyn Disk>,
    lines: Vec<u8>,
    record_count: usize,
    arena: Arena,
}

impl AppendSink {
    pub fn new(path: PathBuf, layout: RowLayout, limits: BatchConfig, disk: Arc<dyn Disk>) -> Self {
        AppendSink {
            path,
            columns: layout.list_columns(),
            layout,
            limits,
            disk,
            lines: Vec::new(),
            record_count: 0,
            arena: Arena::new(),
        }
    }

    fn clear_batch(&mut self) {
        self.lines.clear();
        self.record_count = 0;
    }
}

impl Sink for AppendSink {
    fn recover(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        self.clear_batch();
        checkpoint::recover_files(&*self.disk, context)
    }

    fn add_record(&mut self, offset: u64, record: &Record, context: &mut SinkContext) -> anyhow::Result<bool> {
        reset_arena(&mut self.arena);
        match record.decode_message(&self.arena) {
            Ok(message) => self.layout.for_each_row(offset, record, &message, context.buffer(), |row| {
                jsonl::write_line(&self.columns, row, &mut self.lines)
            })?,
            Err(error) => context.reject_record(record, &error.to_string()),
        }
        self.record_count += 1;
        Ok(true)
    }

    fn deliver(&mut self, context: &mut SinkContext) -> anyhow::Result<()> {
        checkpoint::append_batch(&*self.disk, self.path.clone(), &self.lines, context)?;
        self.clear_batch();
        Ok(())
    }

    fn is_full(&self) -> bool {
        self.limits.is_limit_reached(self.record_count, self.lines.len())
    }

    fn linger(&self) -> Option<Duration> {
        Some(self.limits.linger())
    }
}
