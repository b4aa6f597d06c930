//! [`UmhEncoding`] encodes each [`Reading`] of a message as a timeseries payload on its own topic.

use std::fmt::Write;

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::topic::{KAFKA_TOPIC, is_contract, is_segment, replace_separator};
use super::{MAX_PAYLOAD_BYTES, build_body, is_scalar};
use crate::codec::{EncodedPayload, EncodingContext, Reading};
use crate::config_types::Diagnostics;
use crate::message::Message;

const SEPARATORS: [char; 2] = ['.', '/'];

/// The location and the data contract under which readings are published.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub struct UmhEncoding {
    /// The location, such as `acme.cologne.line-4`; by default the levels of the message's identity.
    location: Option<String>,
    /// The data contract; by default the one that the signal's id starts with, else `_raw`.
    contract: Option<String>,
    #[serde(skip)]
    is_for_kafka: bool,
}

impl UmhEncoding {
    /// Validates the options, and records whether the target is Kafka.
    pub fn resolve_defaults(&mut self, context: &EncodingContext, diagnostics: &Diagnostics) {
        self.is_for_kafka = context.is_kafka;
        let is_level = |level: &str| is_segment(level.as_bytes()) && !is_contract(level);
        if self.location.as_ref().is_some_and(|location| !location.split(SEPARATORS).all(is_level)) {
            diagnostics
                .at_key("location")
                .report_error("each level must have one or more of A-Z a-z 0-9 _ -, and not start with _");
        }
        if self.contract.as_ref().is_some_and(|contract| !(is_contract(contract) && is_segment(contract.as_bytes()))) {
            diagnostics.at_key("contract").report_error("a contract is _ and then one or more of A-Z a-z 0-9 _ -");
        }
    }

    /// Appends one payload per usable reading to `out`. A value that UMH does not allow is skipped and returned as an
    /// error after the others are encoded.
    pub fn encode_payloads<'a>(
        &self,
        message: &Message<'a>,
        out: &mut ArenaVec<EncodedPayload<'a>>,
    ) -> Result<(), String> {
        let arena = message.arena;
        let mut result = Ok(());
        for Reading { name, value, timestamp_ms, .. } in
            Reading::extract_all(message)?.into_iter().filter(Reading::is_usable)
        {
            if !is_scalar(value) || value.as_str().is_some_and(|text| text.len() > MAX_PAYLOAD_BYTES - 64) {
                result = Err(format!("{name:?} is not a number, true, false or a string under 1 MiB, as UMH requires"));
                continue;
            }
            let key = self.build_topic(message, name)?;
            let body = build_body(value, timestamp_ms, arena);
            let topic = if self.is_for_kafka { KAFKA_TOPIC } else { replace_separator(arena, key, b'.', b'/') };
            out.push(EncodedPayload { topic: Some(topic), key: Some(key), body });
        }
        result
    }

    /// Returns the dotted topic for the reading `name`.
    fn build_topic<'a>(&self, message: &Message<'a>, name: &str) -> Result<&'a str, String> {
        let mut topic = ArenaString::with_capacity_in(96, message.arena);
        topic.push_str("umh.v1");
        let (location, separators): (&str, &[char]) =
            match (&self.location, message.envelope.identity.path(message.arena)) {
                (Some(location), _) => (location, &SEPARATORS),
                (None, "") => return Err(r#"the message has no identity; set a "location" in the umh encoding"#.into()),
                (None, path) => (path, &['/']),
            };
        for level in location.split(separators) {
            // A leading underscore would make the level a contract.
            append_segment(&mut topic, level.trim_start_matches('_'));
        }
        let qualified_name = name.split_once('.').filter(|(contract, _)| is_contract(contract));
        let (contract, name) = qualified_name.unwrap_or(("_raw", name));
        append_segment(&mut topic, self.contract.as_deref().unwrap_or(contract));
        for segment in name.split(SEPARATORS) {
            append_segment(&mut topic, segment);
        }
        Ok(topic.into_bump_str())
    }
}

/// Appends `.` and `text` as a valid topic level. A non-ASCII character becomes `u` and its hexadecimal code point,
/// so that distinct non-Latin names remain distinct. Any other invalid character becomes `_`.
fn append_segment(topic: &mut ArenaString, text: &str) {
    topic.push('.');
    if is_segment(text.as_bytes()) {
        return topic.push_str(text);
    }
    if text.is_empty() {
        topic.push('-');
    }
    for character in text.chars() {
        match character {
            _ if !character.is_ascii() => _ = write!(topic, "u{:04x}", u32::from(character)),
            _ if is_segment(&[character as u8]) => topic.push(character),
            _ => topic.push('_'),
        }
    }
}
