//! [`Batch`], the uncompressed records of a commit, and [`Chunk`], their compressed form in a segment.

use std::io;

use serde::{Deserialize, Serialize};

/// The target size of an uncompressed chunk. It is large enough to compress well, and small enough to fit in the CPU
/// cache and to limit the records lost with one corrupt frame.
const CHUNK_BYTES: usize = 120 << 10;

/// The records that one commit appends to one buffer.
#[derive(Default)]
pub struct Batch {
    pub(super) chunks: Vec<UncompressedChunk>,
    size_bytes: usize,
}

pub(super) struct UncompressedChunk {
    /// The concatenated records.
    pub bytes: Vec<u8>,
    pub record_count: u64,
}

impl Batch {
    /// Adds the single record that `write_record` appends, and returns its size in bytes. A new chunk is started if
    /// `estimated_bytes` do not fit in the last one.
    #[inline]
    pub fn push(&mut self, estimated_bytes: usize, write_record: impl FnOnce(&mut Vec<u8>)) -> usize {
        let chunk = match self.chunks.last_mut() {
            Some(last) if last.bytes.len() + estimated_bytes <= CHUNK_BYTES => last,
            _ => self.chunks.push_mut(UncompressedChunk { bytes: Vec::with_capacity(CHUNK_BYTES), record_count: 0 }),
        };
        let record_start = chunk.bytes.len();
        write_record(&mut chunk.bytes);
        chunk.record_count += 1;
        let record_bytes = chunk.bytes.len() - record_start;
        self.size_bytes += record_bytes;
        record_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}

/// The stored content of one frame of a segment.
#[derive(Serialize, Deserialize)]
pub struct Chunk<'a> {
    pub first_record: u64,
    pub record_count: u64,
    /// The commit time in epoch milliseconds.
    pub written_ms: i64,
    pub codec: CompressionCodec,
    pub uncompressed_size: u32,
    #[serde(with = "serde_bytes")]
    pub compressed: &'a [u8],
}

impl Chunk<'_> {
    /// Replaces the content of `out` with the chunk's records.
    pub fn decompress(&self, out: &mut Vec<u8>) -> io::Result<()> {
        out.resize(self.uncompressed_size as usize, 0);
        match self.codec {
            CompressionCodec::Lz4 => {
                lz4_flex::block::decompress_into(self.compressed, out).map_err(io::Error::other)?
            }
            CompressionCodec::Zstd => zstd::bulk::decompress_to_buffer(self.compressed, out)?,
        };
        Ok(())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum CompressionCodec {
    Lz4,
    Zstd,
}

impl CompressionCodec {
    /// Compresses `input` into `scratch`, and returns the part of `scratch` that contains the result.
    pub fn compress<'a>(self, input: &[u8], scratch: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        let max_size = lz4_flex::block::get_maximum_output_size(input.len()).max(zstd::compress_bound(input.len()));
        scratch.resize(max_size.max(scratch.len()), 0);
        let size = match self {
            CompressionCodec::Lz4 => lz4_flex::block::compress_into(input, scratch).map_err(io::Error::other)?,
            CompressionCodec::Zstd => zstd::bulk::compress_to_buffer(input, scratch, 3)?,
        };
        Ok(&scratch[..size])
    }
}
