//! [`JsonLinesWriter`], the [`FileWriter`] for JSON Lines, and the line encoding that the append sink shares.

use std::io::Write;

use flate2::write::GzEncoder;
use serde::{Serialize, Serializer};

use super::writer::{Compression, FileOutput, FileWriter, SizeEstimate};
use crate::message::Value;
use crate::sink::rows::{CellType, Column};

const BLOCK_BYTES: usize = 256 << 10;

/// Appends `row` to `out` as one line: an object keyed by column name, or the value of a [`CellType::Line`] cell.
pub fn write_line(columns: &[Column], row: &[Value], out: &mut Vec<u8>) -> serde_json::Result<()> {
    let mut serializer = serde_json::Serializer::new(&mut *out);
    match (columns, row) {
        ([Column { cell_type: CellType::Line, .. }], [line]) => line.serialize(&mut serializer)?,
        _ => serializer.collect_map(columns.iter().map(|column| &column.name).zip(row))?,
    }
    out.push(b'\n');
    Ok(())
}

pub fn open_writer(
    output: FileOutput,
    columns: &[Column],
    compression: Compression,
) -> anyhow::Result<Box<dyn FileWriter>> {
    Ok(Box::new(JsonLinesWriter { output, columns: columns.into(), compression, block: Vec::new() }))
}

struct JsonLinesWriter {
    output: FileOutput,
    columns: Vec<Column>,
    compression: Compression,
    block: Vec<u8>,
}

impl FileWriter for JsonLinesWriter {
    fn write_row(&mut self, row: &[Value]) -> anyhow::Result<()> {
        write_line(&self.columns, row, &mut self.block)?;
        if self.block.len() >= BLOCK_BYTES { self.flush_block() } else { Ok(()) }
    }

    fn estimate_size(&self) -> SizeEstimate {
        SizeEstimate { encoded_bytes: self.output.offset, buffered_bytes: self.block.len() as u64 }
    }

    /// Compresses each block independently. Gzip and Zstandard readers decode concatenated blocks as one stream.
    fn flush_block(&mut self) -> anyhow::Result<()> {
        match self.compression {
            _ if self.block.is_empty() => {}
            Compression::Zstd => self.output.write_all(&zstd::bulk::compress(&self.block, 1)?)?,
            Compression::Gzip => {
                let mut encoder = GzEncoder::new(&mut self.output, flate2::Compression::fast());
                encoder.write_all(&self.block)?;
                encoder.finish()?;
            }
            Compression::None | Compression::Snappy => self.output.write_all(&self.block)?,
        }
        self.block.clear();
        Ok(())
    }

    fn finish(self: Box<Self>) -> anyhow::Result<FileOutput> {
        Ok(self.output)
    }
}
