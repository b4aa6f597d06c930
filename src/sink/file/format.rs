//! [`FileFormat`], the list of all file formats, and the writer of each.

use schemars::JsonSchema;
use serde::Deserialize;

use super::jsonl;
use super::writer::{Compression, OpenWriterFn};

/// A file's format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "format", rename_all = "camelCase")]
pub enum FileFormat {
    /// Apache Parquet.
    #[default]
    Parquet,
    /// An Avro object container file.
    Avro,
    /// JSON Lines: one JSON value per line.
    Jsonl,
}

impl FileFormat {
    /// Returns the file extension and the writer for this format with `compression`.
    ///
    /// # Errors
    ///
    /// Fails if this build lacks the format's feature.
    pub fn select_writer(self, compression: Compression) -> Result<(&'static str, OpenWriterFn), String> {
        match self {
            FileFormat::Jsonl if compression == Compression::Gzip => Ok(("jsonl.gz", jsonl::open_writer)),
            FileFormat::Jsonl if compression == Compression::Zstd => Ok(("jsonl.zst", jsonl::open_writer)),
            FileFormat::Jsonl => Ok(("jsonl", jsonl::open_writer)),
            #[cfg(feature = "streaming-file-parquet")]
            FileFormat::Parquet => Ok(("parquet", super::parquet::open_writer)),
            #[cfg(not(feature = "streaming-file-parquet"))]
            FileFormat::Parquet => {
                Err(crate::config_types::format_missing_feature("Parquet sink", "streaming-file-parquet"))
            }
            #[cfg(feature = "streaming-file-avro")]
            FileFormat::Avro => Ok(("avro", super::avro::open_writer)),
            #[cfg(not(feature = "streaming-file-avro"))]
            FileFormat::Avro => Err(crate::config_types::format_missing_feature("Avro sink", "streaming-file-avro")),
        }
    }
}
