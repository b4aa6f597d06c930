//! [`Compression`] expands a compressed payload, up to a fixed size.

use std::io::{self, Read};

use flate2::bufread::{MultiGzDecoder, ZlibDecoder};

/// The maximum size of an expanded payload. It equals the default limit of a received one.
const MAX_EXPANDED_BYTES: u64 = 16 << 20;

/// The compression format of a payload.
#[derive(Clone, Copy, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename = "payload compression", rename_all = "lowercase")]
pub enum Compression {
    /// gzip (RFC 1952).
    Gzip,
    /// zlib (RFC 1950), which some tools call deflate.
    Zlib,
    /// Zstandard (RFC 8878).
    Zstd,
}

impl Compression {
    /// Returns the expanded `payload`.
    ///
    /// # Errors
    ///
    /// Fails if `payload` is not valid in this format, or with [`io::ErrorKind::FileTooLarge`] if it expands to more
    /// than 16 MiB.
    pub fn decompress(self, payload: &[u8]) -> io::Result<Vec<u8>> {
        let reader: Box<dyn Read> = match self {
            Compression::Gzip => Box::new(MultiGzDecoder::new(payload)),
            Compression::Zlib => Box::new(ZlibDecoder::new(payload)),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(payload)?),
        };
        let mut expanded = Vec::new();
        reader.take(MAX_EXPANDED_BYTES + 1).read_to_end(&mut expanded)?;
        if expanded.len() as u64 > MAX_EXPANDED_BYTES {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it expands to more than 16 MiB"));
        }
        Ok(expanded)
    }
}
