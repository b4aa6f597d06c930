//! [`AvroWriter`], the [`FileWriter`] for Avro object container files.
//!
//! This module encodes rows directly from borrowed values, because apache-avro's writer needs an owned tree for each
//! row. The library only compresses the blocks.

use std::io::Write;

use apache_avro::Codec;
use serde_json::json;

use super::writer::{Compression, FileOutput, FileWriter, SizeEstimate};
use crate::message::Value;
use crate::sink::rows::{CellType, Column};

const BLOCK_BYTES: usize = 256 << 10;

pub fn open_writer(
    mut output: FileOutput,
    columns: &[Column],
    compression: Compression,
) -> anyhow::Result<Box<dyn FileWriter>> {
    let codec = match compression {
        Compression::None => Codec::Null,
        Compression::Snappy => Codec::Snappy,
        Compression::Zstd => Codec::Zstandard(Default::default()),
        Compression::Gzip => Codec::Deflate(Default::default()),
    };
    let fields: Vec<_> = columns
        .iter()
        .map(|column| json!({"name": column.name, "type": list_union_branches(column.cell_type), "default": null}))
        .collect();
    let schema = json!({"type": "record", "name": "Row", "fields": fields}).to_string();
    let sync_marker = uuid::Uuid::new_v4().into_bytes();

    let mut header = b"Obj\x01".to_vec();
    // The metadata is a map: its entry count, each key and value, and a terminating zero.
    write_long(&mut header, 2);
    for text in ["avro.schema", &schema, "avro.codec", codec.into()] {
        write_bytes(&mut header, text.as_bytes());
    }
    write_long(&mut header, 0);
    output.write_all(&[&header[..], &sync_marker].concat())?;
    let cell_types = columns.iter().map(|column| column.cell_type).collect();
    Ok(Box::new(AvroWriter { output, codec, sync_marker, cell_types, block: Vec::new(), row_count: 0 }))
}

/// Returns the Avro union that stores `cell_type`. Every column is nullable.
fn list_union_branches(cell_type: CellType) -> &'static [&'static str] {
    match cell_type {
        CellType::Text | CellType::Line => &["null", "string"],
        CellType::Long => &["null", "long"],
        CellType::Double => &["null", "double"],
        CellType::Bool => &["null", "boolean"],
        CellType::Bytes => &["null", "bytes"],
        CellType::Union => &["null", "double", "long", "boolean", "string"],
    }
}

struct AvroWriter {
    output: FileOutput,
    codec: Codec,
    sync_marker: [u8; 16],
    cell_types: Vec<CellType>,
    block: Vec<u8>,
    row_count: i64,
}

impl FileWriter for AvroWriter {
    fn write_row(&mut self, row: &[Value]) -> anyhow::Result<()> {
        let out = &mut self.block;
        for (cell_type, value) in self.cell_types.iter().zip(row) {
            // `union_index` is the value's branch in a `Union` column. In other columns, the non-null branch is 1.
            let mut write_branch =
                |union_index| write_long(out, if *cell_type == CellType::Union { union_index } else { 1 });
            match *value {
                Value::Float(number) => {
                    write_branch(1);
                    out.extend_from_slice(&number.to_le_bytes());
                }
                Value::Int(number) => {
                    write_branch(2);
                    write_long(out, number);
                }
                Value::Bool(flag) => {
                    write_branch(3);
                    out.push(flag.into());
                }
                Value::Str(text) => {
                    write_branch(4);
                    write_bytes(out, text.as_bytes());
                }
                Value::Bytes(bytes) => {
                    write_branch(1);
                    write_bytes(out, bytes);
                }
                _ => write_long(out, 0),
            }
        }
        self.row_count += 1;
        if self.block.len() >= BLOCK_BYTES { self.flush_block() } else { Ok(()) }
    }

    fn estimate_size(&self) -> SizeEstimate {
        SizeEstimate { encoded_bytes: self.output.offset, buffered_bytes: self.block.len() as u64 }
    }

    fn flush_block(&mut self) -> anyhow::Result<()> {
        if self.row_count > 0 {
            let mut block = std::mem::replace(&mut self.block, Vec::with_capacity(BLOCK_BYTES + 4096));
            self.codec.compress(&mut block)?;
            let mut framed = Vec::new();
            write_long(&mut framed, self.row_count);
            self.row_count = 0;
            write_bytes(&mut framed, &block);
            framed.extend_from_slice(&self.sync_marker);
            self.output.write_all(&framed)?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> anyhow::Result<FileOutput> {
        Ok(self.output)
    }
}

/// Appends `number` as a zigzag varint, the encoding of an Avro `long`.
#[inline]
fn write_long(out: &mut Vec<u8>, number: i64) {
    crate::codec::write_varint(out, ((number << 1) ^ (number >> 63)) as u64);
}

#[inline]
fn write_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    write_long(out, bytes.len() as i64);
    out.extend_from_slice(bytes);
}
