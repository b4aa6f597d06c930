//! Reads text files in UTF-8 or UTF-16, with any line ending.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

const DEFAULT_LIMIT_MIB: u64 = 16;

/// Returns a reader that removes the byte order mark of `reader`, and transcodes UTF-16 to UTF-8.
pub fn decode_to_utf8(reader: impl Read) -> impl Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)
}

/// Calls [`read_text_file_with_limit`] with a limit of 16 MiB.
pub fn read_text_file(path: &Path) -> Result<String, String> {
    read_text_file_with_limit(DEFAULT_LIMIT_MIB, path)
}

/// Reads the file at `path` and converts its line endings to `\n`.
///
/// # Errors
///
/// Returns a message that names `path` if the file is unreadable, exceeds `limit_mib` or has an unsupported encoding.
pub fn read_text_file_with_limit(limit_mib: u64, path: &Path) -> Result<String, String> {
    read_normalized_text(limit_mib, path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn read_normalized_text(limit_mib: u64, path: &Path) -> io::Result<String> {
    let limit_bytes = limit_mib << 20;
    let mut bytes = Vec::new();
    decode_to_utf8(File::open(path)?).take(limit_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit_bytes {
        return Err(io::Error::other(format!("it is over {limit_mib} MiB")));
    }
    let utf8_length = str::from_utf8(&bytes).map_or_else(|error| error.valid_up_to(), str::len);
    // UTF-16 without a byte order mark can be valid UTF-8. Its NUL bytes identify it.
    let valid_length = memchr::memchr(0, &bytes[..utf8_length]).unwrap_or(utf8_length);
    if valid_length < bytes.len() {
        let line = memchr::memchr_iter(b'\n', &bytes[..valid_length]).count() + 1;
        return Err(io::Error::other(format!(
            "line {line} is not UTF-8; save the file as UTF-8 (or as \"CSV UTF-8\")"
        )));
    }
    Ok(String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_via_file(bytes: &[u8]) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_text_file(file.path())
    }

    #[test]
    fn reads_byte_order_marks_and_crlf() {
        let text = "\u{feff}°C\r\nbar\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!([read_via_file(text.as_bytes()).unwrap(), read_via_file(&utf16).unwrap()], ["°C\nbar\n"; 2]);
    }

    #[test]
    fn reports_invalid_encoding_and_excessive_size() {
        assert!(read_via_file(b"unit\n\xb0C").unwrap_err().contains("line 2 is not UTF-8; save the file as UTF-8"));
        assert!(read_via_file(b"{\0}\0").unwrap_err().contains("line 1 is not UTF-8"));
        assert!(read_via_file(&vec![b' '; (16 << 20) + 1]).unwrap_err().ends_with("it is over 16 MiB"));
    }
}
