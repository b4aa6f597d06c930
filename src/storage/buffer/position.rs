//! [`Position`], a location in a buffer's log, and the segment file names that encode one.

use serde::{Deserialize, Serialize};

/// A location in the log, counted from the first record that the buffer ever contained. It is stored in the journal
/// and in checkpoints.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The byte offset at which a frame starts.
    pub byte: u64,
    /// The offset of a record. In a cursor, it can refer to any record of the frame at `byte`.
    pub record: u64,
}

impl Position {
    /// Returns the file name of the segment that starts at this position.
    pub(super) fn to_segment_name(self) -> String {
        format!("{:016x}-{:016x}.tplog", self.byte, self.record)
    }

    /// Returns the start of the segment called `file_name`, or `None` if that is not a segment's name.
    pub(super) fn from_segment_name(file_name: &str) -> Option<Self> {
        let (byte, record) = file_name.strip_suffix(".tplog")?.split_once('-')?;
        let parse_offset =
            |hex: &str| u64::from_str_radix(hex, 16).ok().filter(|offset| hex.len() == 16 && *offset < 1 << 62);
        Some(Position { byte: parse_offset(byte)?, record: parse_offset(record)? })
    }
}
