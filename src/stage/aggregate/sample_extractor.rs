//! [`SampleExtractor`], which reads a message's values with their times and qualities for the `AggregateStage`.

use bumpalo::collections::Vec as ArenaVec;

use super::reducer::Reducer;
use super::sample::Quality;
use crate::message::{Message, NumberError, Path, TimeReader, Value};
use crate::stage::readings::{report_unusable_value, resolve_value_path};
use crate::stage::{StageError, StageOutput};

#[derive(Clone)]
pub struct SampleExtractor {
    /// The path of the values. The default is `body.samples[].value`, else the whole body.
    value: Option<Path>,
    /// The path of the batch identifier, from `window.onChange`.
    pub batch: Option<Path>,
    pub event_time: Option<EventTimeExtractor>,
    /// The path of the value relative to a sample, if the values are in `body.samples`.
    sample_value: Option<Path>,
    has_numeric_reducer: bool,
    has_state_reducer: bool,
}

/// The paths of the samples' timestamps, and the settings for samples whose timestamps are rejected.
#[derive(Clone)]
pub struct EventTimeExtractor {
    time: TimeReader,
    /// Set if `time` is inside an array, so that each element has its own timestamp.
    element_paths: Option<ElementPaths>,
    /// Whether that array is `body.samples`.
    pub is_in_samples: bool,
    pub max_future_ms: i64,
    /// Whether `time.onLate` is configured.
    pub has_late_output: bool,
}

/// The path of an array's elements, and the paths of the timestamp and the value relative to one element.
#[derive(Clone)]
struct ElementPaths {
    elements: Path,
    time: Path,
    value: Path,
}

/// One value of a message, with its time and quality.
#[derive(Clone, Copy)]
pub struct TimedReading<'a> {
    pub value: Value<'a>,
    pub time_ms: i64,
    pub quality: Quality,
    /// The index of the array element that contains the timestamp, or 0 if the timestamp is not in an array.
    pub element_index: usize,
}

impl EventTimeExtractor {
    /// # Errors
    /// Fails if `time` is inside an array and `value` is not inside the same array.
    pub fn new(
        time: TimeReader,
        value: Option<&Path>,
        max_future_ms: i64,
        has_late_output: bool,
    ) -> Result<Self, StageError> {
        let mut element_paths = None;
        if let Some(elements) = time.path.to_elements_path() {
            let value = resolve_value_path(value);
            let (Some(time), Some(value)) = (time.path.strip_prefix(&elements), value.strip_prefix(&elements)) else {
                return Err(r#"is a path through an array, so "value" must be a path through the same one"#.into());
            };
            element_paths = Some(ElementPaths { elements, time, value });
        }
        let samples_path = Path::from_static("body.samples[]");
        let is_in_samples =
            element_paths.as_ref().is_some_and(|paths| paths.elements.selects_same_values(&samples_path));
        Ok(EventTimeExtractor { time, element_paths, is_in_samples, max_future_ms, has_late_output })
    }
}

impl SampleExtractor {
    pub fn new(
        value: Option<Path>,
        batch: Option<Path>,
        event_time: Option<EventTimeExtractor>,
        reducers: &[Reducer],
    ) -> Self {
        SampleExtractor {
            sample_value: resolve_value_path(value.as_ref()).strip_prefix(&Path::from_static("body.samples[]")),
            has_numeric_reducer: reducers.iter().any(|reducer| reducer.is_numeric()),
            has_state_reducer: reducers.iter().any(|reducer| reducer.uses_states()),
            value,
            batch,
            event_time,
        }
    }

    /// Returns the quality of `reading`, which is BAD if a numeric reducer skips its value. A window with such values
    /// is therefore UNCERTAIN, or BAD if it has no others.
    #[inline]
    pub fn check_reading(&self, reading: &TimedReading, message: &Message, next: &mut dyn StageOutput) -> Quality {
        if self.has_numeric_reducer
            && let Err(error) = reading.value.coerce_number()
        {
            // Text such as "RUN" is valid input for a state reducer.
            if !(self.has_state_reducer && error == NumberError::NotNumeric) {
                report_unusable_value(reading.value, self.value.as_ref(), message, next);
            }
            return Quality::Bad;
        }
        reading.quality
    }

    /// Returns the readings of `message`. An array value gives one reading per element.
    ///
    /// # Errors
    /// Fails for the whole message if any reading's timestamp is missing or invalid.
    #[inline]
    pub fn extract_readings<'a>(&self, message: &Message<'a>) -> Result<ArenaVec<'a, TimedReading<'a>>, StageError> {
        let mut readings = ArenaVec::with_capacity_in(1, message.arena);
        let samples = message.body.get("samples");
        if samples.is_none()
            && let Some(path) = &self.value
        {
            path.check_payload_is_decoded(message)?;
        }
        let quality = Quality::from_samples(samples.map_or_default(Value::items));
        if let Some(event_time) = &self.event_time
            && let Some(paths) = &event_time.element_paths
        {
            let mut elements = ArenaVec::new_in(message.arena);
            paths.elements.for_each(message, |element| elements.push(element));
            for (element_index, &element) in elements.iter().enumerate() {
                let Some(value) = paths.value.find_all_from(element, message) else { continue };
                let quality = if event_time.is_in_samples { Quality::from_samples(&[element]) } else { quality };
                let time_ms = event_time
                    .time
                    .parse_time(paths.time.find_first_from(element, message), message.delivery.recv_ms)?;
                push_flattened(TimedReading { value, time_ms, quality, element_index }, &mut readings);
            }
            return Ok(readings);
        }

        let time_ms = match &self.event_time {
            Some(EventTimeExtractor { time, .. }) => time.read_time(message)?,
            None => message.stage_time.epoch_ms,
        };
        if quality == Quality::Uncertain
            && let Some(path) = &self.sample_value
        {
            // The samples may differ in quality, and the counter reducers must skip the BAD ones.
            for &sample in message.samples() {
                if let Some(value) = path.find_all_from(sample, message) {
                    let quality = Quality::from_samples(&[sample]);
                    push_flattened(TimedReading { value, time_ms, quality, element_index: 0 }, &mut readings);
                }
            }
            return Ok(readings);
        }
        let mut push_value =
            |value| push_flattened(TimedReading { value, time_ms, quality, element_index: 0 }, &mut readings);
        match (&self.value, samples) {
            (Some(path), _) => path.for_each(message, push_value),
            (None, Some(Value::List(samples))) => {
                for value in samples.iter().filter_map(|sample| sample.get("value")) {
                    push_value(value);
                }
            }
            (None, _) => push_value(message.body),
        }
        Ok(readings)
    }
}

/// Appends `reading` to `readings` or, if its value is a list, one reading per element, recursively.
fn push_flattened<'a>(reading: TimedReading<'a>, readings: &mut ArenaVec<'a, TimedReading<'a>>) {
    if let Value::List(items) = reading.value {
        for &value in items {
            push_flattened(TimedReading { value, ..reading }, readings);
        }
    } else {
        readings.push(reading);
    }
}
