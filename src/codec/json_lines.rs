//! Recognizes newline-delimited JSON, in which each line of one payload is a message.

use super::{DecodeError, json};
use crate::message::Arena;

/// Bounds the number of messages, and therefore the output, that one payload can produce.
const MAX_LINES: usize = 100_000;

/// Returns the non-blank lines of `payload` if there are several, each starts with `{` or `[`, and the first is a
/// complete JSON document. The last condition excludes a single invalid document that spans several lines.
#[cold]
pub fn split_json_lines(payload: &[u8]) -> Result<Option<Vec<&[u8]>>, DecodeError> {
    let is_blank = |line: &[u8]| line.iter().all(|byte| *byte == 0 || byte.is_ascii_whitespace());
    let lines = payload.split(|byte| *byte == b'\n').filter(|line| !is_blank(line)).map(<[u8]>::trim_ascii);
    let lines = Vec::from_iter(lines.take(MAX_LINES + 1));
    let is_json_lines = lines.len() > 1
        && lines.iter().all(|line| json::starts_with_container(line))
        && json::parse_bytes(&Arena::new(), lines[0]).is_ok();
    if is_json_lines && lines.len() > MAX_LINES {
        return Err(DecodeError::Json("the payload has more than 100,000 lines".into()));
    }
    Ok(is_json_lines.then_some(lines))
}
