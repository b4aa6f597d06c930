//! [`ParquetWriter`], the [`FileWriter`] for Apache Parquet.

use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::ArrowWriter;
use parquet::basic;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::writer::{Compression, FileOutput, FileWriter, SizeEstimate};
use crate::message::Value;
use crate::sink::rows::{CellType, Column};

/// Rows are buffered in the column builders up to this size, which fits in the CPU cache.
const BATCH_BYTES: u64 = 256 << 10;
/// A row group is buffered in memory until its encoded size reaches this limit, at about 100,000 samples.
const ROW_GROUP_BYTES: usize = 2 << 20;

pub fn open_writer(
    output: FileOutput,
    columns: &[Column],
    compression: Compression,
) -> anyhow::Result<Box<dyn FileWriter>> {
    let mut properties = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_dictionary_page_size_limit(256 << 10)
        .set_data_page_size_limit(256 << 10)
        .set_compression(match compression {
            Compression::None => basic::Compression::UNCOMPRESSED,
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::Zstd => basic::Compression::ZSTD(Default::default()),
            Compression::Gzip => basic::Compression::GZIP(Default::default()),
        });
    // Measurements, times and offsets rarely repeat, so only text columns use a dictionary.
    for column in columns.iter().filter(|column| column.cell_type != CellType::Text) {
        properties = properties.set_column_dictionary_enabled(column.name.as_str().into(), false);
    }
    let mut fields = Vec::new();
    let mut builders = Vec::new();
    for column in columns {
        let (data_type, builder) = create_builder(column.cell_type);
        fields.push(Field::new(&column.name, data_type, true));
        builders.push(builder);
    }
    let schema = Arc::new(Schema::new(fields));
    let writer = ArrowWriter::try_new(output, schema.clone(), Some(properties.build()))?;
    Ok(Box::new(ParquetWriter { writer, schema, builders, buffered_bytes: 0, encoded_bytes: 0 }))
}

struct ParquetWriter {
    writer: ArrowWriter<FileOutput>,
    schema: Arc<Schema>,
    builders: Vec<ColumnBuilder>,
    /// The approximate size of the rows in `builders`.
    buffered_bytes: u64,
    /// The approximate encoded size of the rows already passed to `writer`.
    encoded_bytes: u64,
}

impl FileWriter for ParquetWriter {
    fn write_row(&mut self, row: &[Value]) -> anyhow::Result<()> {
        let mut row_bytes = 0;
        for (builder, value) in self.builders.iter_mut().zip(row) {
            row_bytes += builder.push(*value);
        }
        self.buffered_bytes += row_bytes as u64;
        if self.buffered_bytes >= BATCH_BYTES { self.flush_block() } else { Ok(()) }
    }

    fn estimate_size(&self) -> SizeEstimate {
        SizeEstimate { encoded_bytes: self.encoded_bytes, buffered_bytes: self.buffered_bytes }
    }

    fn flush_block(&mut self) -> anyhow::Result<()> {
        let arrays = self.builders.iter_mut().map(ColumnBuilder::finish).collect();
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), arrays)?)?;
        if self.writer.in_progress_size() >= ROW_GROUP_BYTES {
            self.writer.flush()?;
        }
        self.buffered_bytes = 0;
        self.encoded_bytes = (self.writer.bytes_written() + self.writer.in_progress_size()) as u64;
        Ok(())
    }

    fn flush_all(&mut self) -> anyhow::Result<()> {
        self.flush_block()?;
        Ok(self.writer.flush()?)
    }

    fn finish(self: Box<Self>) -> anyhow::Result<FileOutput> {
        Ok(self.writer.into_inner()?)
    }
}

enum ColumnBuilder {
    Text(StringBuilder),
    Long(Int64Builder),
    Double(Float64Builder),
    Bool(BooleanBuilder),
    Bytes(BinaryBuilder),
}

/// Returns the Arrow type of `cell_type`, and an empty builder for it.
fn create_builder(cell_type: CellType) -> (DataType, ColumnBuilder) {
    match cell_type {
        CellType::Text | CellType::Union | CellType::Line => {
            (DataType::Utf8, ColumnBuilder::Text(StringBuilder::new()))
        }
        CellType::Long => (DataType::Int64, ColumnBuilder::Long(Int64Builder::new())),
        CellType::Double => (DataType::Float64, ColumnBuilder::Double(Float64Builder::new())),
        CellType::Bool => (DataType::Boolean, ColumnBuilder::Bool(BooleanBuilder::new())),
        CellType::Bytes => (DataType::Binary, ColumnBuilder::Bytes(BinaryBuilder::new())),
    }
}

impl ColumnBuilder {
    /// Appends `value`, and returns its approximate size in bytes.
    #[inline]
    fn push(&mut self, value: Value) -> usize {
        match (self, value) {
            (ColumnBuilder::Text(builder), value) => builder.append_option(value.as_str()),
            (ColumnBuilder::Long(builder), value) => builder.append_option(value.as_i64()),
            (ColumnBuilder::Double(builder), Value::Float(number)) => builder.append_value(number),
            (ColumnBuilder::Double(builder), _) => builder.append_null(),
            (ColumnBuilder::Bool(builder), Value::Bool(flag)) => builder.append_value(flag),
            (ColumnBuilder::Bool(builder), _) => builder.append_null(),
            (ColumnBuilder::Bytes(builder), Value::Bytes(bytes)) => builder.append_value(bytes),
            (ColumnBuilder::Bytes(builder), _) => builder.append_null(),
        }
        match value {
            Value::Str(text) => text.len() + 4,
            Value::Bytes(bytes) => bytes.len() + 4,
            _ => 8,
        }
    }

    fn finish(&mut self) -> ArrayRef {
        match self {
            ColumnBuilder::Text(builder) => Arc::new(builder.finish()),
            ColumnBuilder::Long(builder) => Arc::new(builder.finish()),
            ColumnBuilder::Double(builder) => Arc::new(builder.finish()),
            ColumnBuilder::Bool(builder) => Arc::new(builder.finish()),
            ColumnBuilder::Bytes(builder) => Arc::new(builder.finish()),
        }
    }
}
