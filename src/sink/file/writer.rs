//! The [`FileWriter`] trait, which each file format implements for the rolling sink.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::message::Value;
use crate::sink::rows::Column;
use crate::storage::disk::{File, OffsetWriter};

pub type FileOutput = OffsetWriter<Box<dyn File>>;

/// Creates the [`FileWriter`] for an empty file.
pub type OpenWriterFn = fn(FileOutput, &[Column], Compression) -> anyhow::Result<Box<dyn FileWriter>>;

/// Writes the rows of one file. Rows are buffered, and then encoded and compressed in blocks.
pub trait FileWriter: Send {
    /// Adds `row`, which has one cell per column. Each cell is null or has its column's type.
    fn write_row(&mut self, row: &[Value]) -> anyhow::Result<()>;

    fn estimate_size(&self) -> SizeEstimate;

    /// Encodes and compresses the buffered rows. The result may remain in memory.
    fn flush_block(&mut self) -> anyhow::Result<()>;

    /// Writes all rows to the file, so that none remains in memory.
    fn flush_all(&mut self) -> anyhow::Result<()> {
        self.flush_block()
    }

    /// Writes the file's footer, if its format has one. The caller must first call [`Self::flush_block`].
    fn finish(self: Box<Self>) -> anyhow::Result<FileOutput>;
}

/// The approximate size of the rows in a [`FileWriter`].
pub struct SizeEstimate {
    /// The size of the flushed blocks, after compression.
    pub encoded_bytes: u64,
    /// The size of the buffered rows, before compression.
    pub buffered_bytes: u64,
}

/// The compression of a file.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "compression", rename_all = "camelCase")]
pub enum Compression {
    /// No compression.
    None,
    /// Snappy, which is fast. JSON Lines does not support it.
    Snappy,
    /// Zstandard, which produces small files.
    Zstd,
    /// Gzip, which every reader supports.
    Gzip,
}
