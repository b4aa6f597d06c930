//! Reads and writes frames, the checksummed unit of the journal, buffer segments and checkpoints.
//!
//! A frame consists of the bytes `TPF`, a one-byte format version, the content's length and its CRC-32 (four bytes
//! each, little-endian), and the content in postcard.

use std::io::{self, BufWriter, Write};

use postcard::SerializerError;
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};

use super::disk::{File, OffsetWriter};

const MAGIC: &[u8; 3] = b"TPF";
/// Later versions only add to what earlier ones store, so old data needs no migration. Version 2 adds the swinging
/// door's steps, 3 adds partial updates of a key's state, and 4 adds the input spool and further journal states.
const VERSION: u8 = 4;
const HEADER_BYTES: usize = 12;

/// A buffered writer for the content of one frame.
pub struct ContentWriter<'a>(BufWriter<&'a mut dyn Write>);

impl ContentWriter<'_> {
    /// Writes `value` in postcard.
    pub fn write_value(&mut self, value: &impl Serialize) -> io::Result<()> {
        postcard::serialize_with_flavor(value, self).map_err(|error| match error {
            SerializerError::PushError(cause) => cause,
            other => io::Error::other(other),
        })
    }

    /// Writes `bytes` without a length prefix.
    pub fn write_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all(bytes)
    }
}

impl Flavor for &mut ContentWriter<'_> {
    type Output = ();
    type PushError = io::Error;
    type FinalizeError = !;

    fn try_push(&mut self, byte: u8) -> io::Result<()> {
        self.write_bytes(&[byte])
    }

    fn try_extend(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_bytes(bytes)
    }

    fn finalize(self) -> Result<(), !> {
        Ok(())
    }
}

/// Appends a frame that contains `content` to `out`.
pub fn append(content: &impl Serialize, out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    let header = write_content(out, |out| out.write_value(content))?;
    out[start..start + HEADER_BYTES].copy_from_slice(&header);
    Ok(())
}

/// Streams a frame to `file` at `offset`, without building it in memory, and returns the frame's end offset.
pub fn write(
    file: &dyn File,
    offset: u64,
    serialize_content: impl FnOnce(&mut ContentWriter) -> io::Result<()>,
) -> io::Result<u64> {
    let mut writer = OffsetWriter { file, offset: offset + HEADER_BYTES as u64 };
    let header = write_content(&mut writer, serialize_content)?;
    file.write_at(offset, &header)?;
    Ok(writer.offset)
}

/// Writes a frame's content to `out`, and returns the header that must precede it.
fn write_content(
    out: &mut dyn Write,
    serialize_content: impl FnOnce(&mut ContentWriter) -> io::Result<()>,
) -> io::Result<Vec<u8>> {
    let mut checksum_writer = ChecksumWriter { inner: out, crc: create_hasher(VERSION), length: 0 };
    let mut content_writer = ContentWriter(BufWriter::with_capacity(32 << 10, &mut checksum_writer));
    serialize_content(&mut content_writer)?;
    content_writer.0.flush()?;
    drop(content_writer);
    let ChecksumWriter { crc, length, .. } = checksum_writer;
    let length = u32::try_from(length)
        .map_err(|_| io::Error::other(format!("cannot store {length} bytes in one frame; the limit is 4 GiB")))?;
    Ok([&MAGIC[..], &[VERSION], &length.to_le_bytes(), &crc.finalize().to_le_bytes()].concat())
}

/// Starts a frame's CRC. It includes `version`, so that a corrupt version byte is not mistaken for a newer format.
fn create_hasher(version: u8) -> crc32fast::Hasher {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&[version]);
    hasher
}

/// Computes the CRC and length of the bytes that it forwards to `inner`.
struct ChecksumWriter<W> {
    inner: W,
    crc: crc32fast::Hasher,
    length: usize,
}

impl<W: Write> Write for ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.crc.update(bytes);
        self.length += bytes.len();
        self.inner.write_all(bytes)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Reads the frame at `offset` into `content`, and returns the frame's end offset.
///
/// Returns `None` unless a valid frame starts at `offset` and ends by `limit`, which must not exceed the file's size.
///
/// # Errors
///
/// Fails on an I/O error, or if a valid frame has a newer format version than [`VERSION`].
pub fn read(file: &dyn File, offset: u64, limit: u64, content: &mut Vec<u8>) -> io::Result<Option<u64>> {
    let content_start = offset + HEADER_BYTES as u64;
    if content_start > limit {
        return Ok(None);
    }
    let mut header = [0; HEADER_BYTES];
    file.read_at(offset, &mut header)?;
    let [_, _, _, version, a, b, c, d, expected_crc @ ..] = header;
    let length = u32::from_le_bytes([a, b, c, d]);
    let frame_end = content_start + u64::from(length);
    if !header.starts_with(MAGIC) || frame_end > limit {
        return Ok(None);
    }
    content.resize(length as usize, 0);
    file.read_at(content_start, content)?;
    let mut hasher = create_hasher(version);
    hasher.update(content);
    if hasher.finalize().to_le_bytes() != expected_crc {
        return Ok(None);
    }
    if !(1..=VERSION).contains(&version) {
        let message = format!("stored data has format version {version}; run the newer release that wrote it");
        return Err(io::Error::other(message));
    }
    Ok(Some(frame_end))
}

/// Returns the offset of the first valid frame that starts after `offset` and ends by `limit`.
pub fn find_next(file: &dyn File, offset: u64, limit: u64) -> io::Result<Option<u64>> {
    const SCAN_BLOCK_BYTES: usize = 64 << 10;
    let mut content = Vec::new();
    for block_start in (offset + 1..limit).step_by(SCAN_BLOCK_BYTES) {
        // Blocks overlap, so that the search finds a magic number that crosses a block boundary.
        let mut block = vec![0; (limit - block_start).min((SCAN_BLOCK_BYTES + MAGIC.len() - 1) as u64) as usize];
        file.read_at(block_start, &mut block)?;
        for candidate in memchr::memmem::find_iter(&block, MAGIC).map(|index| block_start + index as u64) {
            if read(file, candidate, limit, &mut content)?.is_some() {
                return Ok(Some(candidate));
            }
        }
    }
    Ok(None)
}

/// Deserializes a frame's `content`.
pub fn parse<'a, T: Deserialize<'a>>(content: &'a [u8]) -> io::Result<T> {
    postcard::from_bytes(content).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::disk::{Disk, MemoryDisk};

    #[test]
    fn read_rejects_a_newer_format_version() {
        let crc = create_hasher(VERSION + 1).finalize().to_le_bytes();
        let file = MemoryDisk::default().open("frames".as_ref(), true).unwrap();
        file.write_at(0, &[&MAGIC[..], &[VERSION + 1], &[0; 4], &crc].concat()).unwrap();
        let error = read(&*file, 0, HEADER_BYTES as u64, &mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("run the newer release"));
    }
}
