//! [`ReadingExtractor`] and [`select_readings`], with which `deadband` and `swingingDoor` filter individual samples.

use super::{InputWarning, StageError, StageOutput};
use crate::message::{Message, Path, Value};

/// One value of a signal, which a stage can pass or drop independently of the message's other values.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub value: Value<'a>,
    /// The sample that `value` belongs to, or null if the message has no samples.
    pub sample: Value<'a>,
}

/// Extracts one reading per sample or, if the value is not in a sample, one for the whole message.
#[derive(Clone)]
pub struct ReadingExtractor {
    /// The path of the value relative to a sample, or `None` if the value is outside `body.samples[]`.
    sample_path: Option<Path>,
    message_path: Path,
}

impl ReadingExtractor {
    pub fn new(value: Option<&Path>) -> Self {
        match value {
            Some(path) => ReadingExtractor {
                sample_path: path.strip_prefix(&Path::from_static("body.samples[]")),
                message_path: path.clone(),
            },
            None => ReadingExtractor {
                sample_path: Some(Path::from_sample_field("value")),
                message_path: Path::from_static("body"),
            },
        }
    }

    /// Reports that the value of `reading` is not a number.
    #[cold]
    pub fn report_unusable(&self, reading: &Reading, message: &Message, next: &mut dyn StageOutput) {
        let is_default_path = self.message_path.selects_same_values(&Path::from_static("body"));
        report_unusable_value(reading.value, (!is_default_path).then_some(&self.message_path), message, next);
    }

    /// Returns the readings of `message`, of which there is at least one. A missing value is read as null.
    ///
    /// # Errors
    /// Fails if the value is a field of a payload that is still compressed or in another charset.
    #[inline]
    pub fn extract_readings<'a>(&self, message: &Message<'a>) -> Result<&'a [Reading<'a>], StageError> {
        Ok(match (&self.sample_path, message.samples()) {
            (Some(path), samples @ [_, ..]) => {
                message.arena.alloc_slice_fill_iter(samples.iter().map(|&sample| Reading {
                    value: path.find_first_from(sample, message).unwrap_or_default(),
                    sample,
                }))
            }
            (_, samples) => {
                self.message_path.check_payload_is_decoded(message)?;
                let value = self.message_path.find_first(message).unwrap_or_default();
                message.arena.alloc([Reading { value, sample: samples.first().copied().unwrap_or_default() }])
            }
        })
    }
}

/// Returns a stage's `value` path, or the default for messages with samples.
pub fn resolve_value_path(value_path: Option<&Path>) -> Path {
    value_path.cloned().unwrap_or_else(|| Path::from_static("body.samples[].value"))
}

/// Reports that `value` is not a number. It was read at `value_path`, or at the default path for `message`.
#[cold]
pub fn report_unusable_value(value: Value, value_path: Option<&Path>, message: &Message, next: &mut dyn StageOutput) {
    let path = match value_path {
        Some(path) => path,
        None if message.samples().is_empty() => &Path::from_static("body"),
        None => &resolve_value_path(None),
    };
    next.report_warning(&InputWarning::UnusableValue { path, value });
}

/// Returns `message` with only the readings at `indexes`, or `None` if `indexes` is empty.
/// `reading_count` is the total number of readings in `message`.
#[inline]
pub fn select_readings<'a, 'message>(
    message: &'message Message<'a>,
    indexes: &[usize],
    reading_count: usize,
) -> Option<&'message Message<'a>> {
    if indexes.is_empty() {
        return None;
    }
    if indexes.len() == reading_count {
        return Some(message);
    }
    let samples = indexes.iter().map(|&index| message.samples()[index]);
    Some(message.arena.alloc(message.with_samples(samples)))
}
