//! A capture is a JSON Lines file of [`Delivery`]s: `{topic, payload or payloadBase64, recvMs, meta?, retained?}`.
//! [`CaptureReader`] also reads dead-letter files, which add `error` and store the payload as `raw`.

use std::io::{BufRead, BufReader, Read};

use anyhow::{anyhow, bail};
use jiter::{Jiter, JiterError, Peek};

use super::parse_stored_json;
use crate::config_types::{decode_to_utf8, format_unknown_name};
use crate::message::{Arena, Delivery, Field, Value, decode_base64, reset_arena, time};

/// Large enough for a payload of the default maximum size, even if every byte is escaped.
const MAX_LINE_BYTES: u64 = 128 << 20;
/// The end of the year 9999, in Unix milliseconds.
const MAX_TIMESTAMP_MS: f64 = 253_402_207_200_000.0;
const KNOWN_KEYS: [&str; 6] = ["topic", "payload", "payloadBase64", "recvMs", "meta", "retained"];

/// Appends the capture line for `delivery` to `out`.
pub fn write_delivery(delivery: &Delivery, arena: &Arena, out: &mut Vec<u8>) {
    // A protobuf envelope can be valid UTF-8, but its control characters make base64 shorter than escaped text.
    let is_text = |text: &&str| !text.contains(|c: char| c.is_control() && !c.is_ascii_whitespace());
    let payload = match str::from_utf8(delivery.payload).ok().filter(is_text) {
        Some(text) => ("payload", Value::Str(text)),
        None => ("payloadBase64", Value::Str(Value::Bytes(delivery.payload).to_text(arena))),
    };
    let fields = [("topic", Value::Str(delivery.topic)), payload, ("recvMs", Value::Int(delivery.recv_ms))];
    let meta = (!delivery.meta.is_empty()).then_some(("meta", Value::Map(delivery.meta)));
    let retained = delivery.retained.then_some(("retained", Value::Bool(true)));
    Value::from_fields(arena, fields.into_iter().chain(meta).chain(retained)).write_json(out);
    out.push(b'\n');
}

/// Appends the dead-letter line for `delivery`, which failed with `error`, to `out`. `extra_field` is added last.
pub fn write_failed_delivery(delivery: &Delivery, error: &str, extra_field: Option<Field>, out: &mut Vec<u8>) {
    let arena = Arena::new();
    let fields =
        [("error", Value::Str(error)), ("topic", Value::Str(delivery.topic)), ("recvMs", Value::Int(delivery.recv_ms))];
    let meta = (!delivery.meta.is_empty()).then_some(("meta", Value::Map(delivery.meta)));
    let fields = fields.into_iter().chain(delivery.to_raw_fields(&arena)).chain(meta).chain(extra_field);
    Value::from_fields(&arena, fields).write_json(out);
    out.push(b'\n');
}

/// Reads a capture one line at a time.
pub struct CaptureReader {
    source: BufReader<Box<dyn Read>>,
    line: Vec<u8>,
    line_number: u64,
    /// The receive time of the previous line, which a line without `recvMs` inherits.
    recv_ms: i64,
    arena: Arena,
}

impl CaptureReader {
    pub fn new(source: impl Read + 'static) -> Self {
        let source = BufReader::with_capacity(256 << 10, Box::new(decode_to_utf8(source)) as _);
        CaptureReader {
            source,
            line: Vec::new(),
            line_number: 0,
            recv_ms: time::read_wall_clock_ms(),
            arena: Arena::new(),
        }
    }

    /// Returns whether all buffered input is consumed, in which case the next read may block.
    pub fn is_buffer_empty(&self) -> bool {
        self.source.buffer().is_empty()
    }

    /// Returns the next delivery, or `None` at the end of the input. An error includes the line number.
    pub fn read_delivery(&mut self) -> anyhow::Result<Option<Delivery<'_>>> {
        loop {
            self.line.clear();
            self.line_number += 1;
            match self.source.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line)? as u64 {
                0 => return Ok(None),
                MAX_LINE_BYTES => bail!("line {} exceeds 128 MiB", self.line_number),
                _ if self.line.trim_ascii().is_empty() => {}
                _ => break,
            }
        }
        reset_arena(&mut self.arena);
        let delivery = parse_line(&self.line, self.recv_ms, &self.arena);
        let delivery = delivery.map_err(|CaptureError(reason)| anyhow!("line {}: {reason}", self.line_number))?;
        self.recv_ms = delivery.recv_ms;
        Ok(Some(delivery))
    }
}

/// The reason that a capture line is invalid.
pub struct CaptureError(pub String);

impl From<JiterError> for CaptureError {
    fn from(error: JiterError) -> Self {
        let hint = r#"each line is one JSON object in UTF-8, as in {"topic": "a/b", "payload": "21.5", "recvMs": 1767225600000}"#;
        CaptureError(format!("{} at column {}; {hint}", error.error_type, error.index + 1))
    }
}

/// Parses one line of a capture. `recv_ms` applies if the line has no `recvMs`.
pub fn parse_line<'a>(line: &'a [u8], recv_ms: i64, arena: &'a Arena) -> Result<Delivery<'a>, CaptureError> {
    // Concatenated files can have a BOM at the start of any line.
    let line = line.trim_prefix("\u{feff}".as_bytes());
    let mut json = Jiter::new(line).with_allow_inf_nan();
    let mut delivery = Delivery { recv_ms, ..Delivery::default() };
    let mut topic = None;
    let mut payload = None;
    let mut is_base64 = false;
    let mut next = json.next_object()?;
    while let Some(key) = next {
        match key {
            "topic" => topic = Some(&*arena.alloc_str(json.next_str()?)),
            "payload" | "raw" | "payloadBase64" => {
                is_base64 |= key == "payloadBase64";
                let text = match json.peek()? {
                    Peek::String => arena.alloc_slice_copy(json.known_str()?.as_bytes()),
                    _ => read_raw_value(&mut json, line)?,
                };
                if payload.replace(text).is_some() {
                    return Err(CaptureError("the line has more than one payload".into()));
                }
            }
            "rawEncoding" => is_base64 = json.next_str()? == "base64",
            "recvMs" => {
                let ms = json.next_float()?;
                if !(0.0..MAX_TIMESTAMP_MS).contains(&ms) {
                    return Err(CaptureError("recvMs must be Unix milliseconds".into()));
                }
                delivery.recv_ms = ms as i64;
            }
            "meta" => {
                let meta = parse_stored_json(arena, read_raw_value(&mut json, line)?);
                delivery.meta = meta.map_err(|error| CaptureError(error.to_string()))?.fields();
            }
            "retained" => delivery.retained = json.next_bool()?,
            "error" | "resume" => json.next_skip()?,
            other => return Err(CaptureError(format_unknown_name("key", other, &KNOWN_KEYS))),
        }
        next = json.next_key()?;
    }
    json.finish()?;
    let (Some(topic), Some(mut payload)) = (topic, payload) else {
        return Err(CaptureError(r#"needs a "topic", and a "payload" or "payloadBase64""#.into()));
    };
    if is_base64 {
        payload = decode_base64(payload, arena)
            .map_err(|error| CaptureError(format!("the payload is not base64: {error}")))?;
    }
    Ok(Delivery { topic, payload, ..delivery })
}

/// Skips the next value and returns its source text in `line`.
fn read_raw_value<'a>(json: &mut Jiter, line: &'a [u8]) -> Result<&'a [u8], JiterError> {
    let peek = json.peek()?;
    let start = json.current_index();
    json.known_skip(peek)?;
    Ok(&line[start..json.current_index()])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_deliveries(bytes: impl Into<Vec<u8>>) -> anyhow::Result<Vec<String>> {
        let mut reader = CaptureReader::new(std::io::Cursor::new(bytes.into()));
        let mut deliveries = Vec::new();
        while let Some(delivery) = reader.read_delivery()? {
            deliveries.push(format!("{delivery:?}"));
        }
        Ok(deliveries)
    }

    #[test]
    fn round_trips_capture_and_dead_letter_lines() {
        let meta = &[("unit", Value::Str("°C"))];
        for payload in [&b"{\"a\":\r\n\"\\\"\"}"[..], b"", b"\xff\x00", b"\n\x02ok", "é".as_bytes()] {
            let delivery = Delivery { topic: "a/é", payload, recv_ms: 7, meta, retained: false };
            let mut lines = Vec::new();
            write_delivery(&delivery, &Arena::new(), &mut lines);
            write_failed_delivery(&delivery, "reason", None, &mut lines);
            assert_eq!(read_deliveries(lines).unwrap(), vec![format!("{delivery:?}"); 2]);
        }
    }

    #[test]
    fn accepts_inline_json_bom_crlf_and_utf16() {
        let canonical = "{\"topic\":\"a\",\"payload\":\"{\\\"t\\\": 1}\",\"recvMs\":5}\n".repeat(2);
        let handwritten = "\u{feff}{\"recvMs\": 5.0, \"topic\": \"a\", \"payload\": {\"t\": 1}}\r\n\r\n{\"topic\":\"a\",\"payload\":{\"t\": 1}}";
        let utf16: Vec<u8> = handwritten.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(read_deliveries(handwritten).unwrap(), read_deliveries(canonical.as_str()).unwrap());
        assert_eq!(read_deliveries(utf16).unwrap(), read_deliveries(canonical).unwrap());
    }

    #[test]
    fn reports_line_number_of_invalid_line() {
        for (line, reason) in [
            (r#"{"topic":"a","payload":"1","recvms":1}"#, r#"did you mean "recvMs"?"#),
            (r#"{"topic":"a","payload":"1","recvMs":1e18}"#, "Unix milliseconds"),
            (r#"{"topic":"a","payload":"1","recvMs":NaN}"#, "Unix milliseconds"),
            (r#"{"topic":"a","payloadBase64":"!"}"#, "not base64"),
            (r#"{"topic":"a"}"#, "needs a"),
            (r#"{"topic":"a","payl"#, "each line is one JSON object"),
        ] {
            let error = read_deliveries(format!("\n{line}")).unwrap_err().to_string();
            assert!(error.starts_with("line 2: ") && error.contains(reason), "{error}");
        }
    }
}
