//! The `deadband` stage (report by exception). [`DeadbandStage`] stores the last reported value of each key.

use std::num::NonZeroUsize;

use bumpalo::collections::Vec as ArenaVec;
use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use super::key::{KeyExtractor, KeyPaths};
use super::path_monitor::PathMonitor;
use super::per_element::pair_keys_with_values;
use super::readings::{Reading, ReadingExtractor, resolve_value_path, select_readings};
use super::{
    IDLE_KEY_TIMEOUT_MS, Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput, StageProperties,
};
use crate::config_types::{ConfigDuration, Diagnostics};
use crate::message::{Arena, Message, NumberError, Path, StageTime, is_same_text};
use crate::state::keyed_state::{KeyState, KeyedState};
use crate::state::{OwnedValue, PersistentState};

/// The relative tolerance for rounding errors. In binary floating point, 20.1 - 20.0 is slightly greater than 0.1,
/// and that difference must not exceed a deadband of 0.1.
const ROUNDING_TOLERANCE: f64 = 1e-9;

/// Reports by exception: passes a value only if it differs from the last passed value by more than a threshold.
#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadbandConfig {
    /// A number passes if it differs from the last passed value by more than this. With 0, any change passes.
    absolute: Option<f64>,
    /// A number passes if it differs from the last passed value by more than this percentage of that value.
    percent: Option<f64>,
    /// A value also passes if at least this much time has elapsed since the last passed value.
    max_silence: Option<ConfigDuration>,
    /// The key path or paths. Each key has its own deadband; by default the route's `key`.
    by: Option<KeyPaths>,
    /// The path of the value to compare; by default `body.samples[].value`, else the whole body.
    value: Option<Path>,
    /// The maximum number of keys; by default the route's `maxKeys`.
    max_keys: Option<NonZeroUsize>,
}

impl StageDefinition for DeadbandConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties { is_stateful: true, is_keyed: true, ..StageProperties::new("deadband") }
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let (absolute, fraction) = match (self.absolute, self.percent) {
            (Some(absolute @ 0.0..), None) => (absolute, 0.0),
            (None, Some(percent @ 0.0..)) => (0.0, percent / 100.0),
            _ => return diagnostics.reject(r#"needs exactly one of "absolute" and "percent", with a value >= 0"#),
        };
        let max_silence_ms = self.max_silence.map(|duration| duration.ms);
        let reading_extractor = ReadingExtractor::new(self.value.as_ref());
        let path_monitor = PathMonitor::new(self.value.iter().chain(KeyPaths::as_slice(self.by.as_ref())));
        let key_extractor = KeyExtractor::new(self.by.as_ref(), context);
        let max_keys = context.resolve_max_keys(self.max_keys);
        let settings = Vec::from_iter(key_extractor.paths().iter().chain(&self.value).map(Path::to_string));
        let key_paths = key_extractor.paths().to_vec();
        let factory = StageFactory::new(move || DeadbandStage {
            absolute,
            fraction,
            max_silence_ms,
            reading_extractor: reading_extractor.clone(),
            key_extractor: key_extractor.clone(),
            path_monitor: path_monitor.clone(),
            states: KeyedState::new(max_keys, &settings).with_label(key_extractor.format_label("deadband")),
        });
        Some(pair_keys_with_values(factory, &key_paths, &[resolve_value_path(self.value.as_ref())]))
    }
}

/// The last reported value of one key. Stored in the journal.
#[derive(Default, Serialize, Deserialize)]
struct DeadbandState {
    value: OwnedValue,
    quality: CompactString,
    /// The time at which `value` was reported.
    reported_ms: i64,
    /// The time of the key's latest message, whether or not it was reported.
    received_ms: i64,
}

impl KeyState for DeadbandState {
    type Edit = ();
}

struct DeadbandStage {
    absolute: f64,
    fraction: f64,
    max_silence_ms: Option<i64>,
    reading_extractor: ReadingExtractor,
    key_extractor: KeyExtractor,
    path_monitor: PathMonitor,
    states: KeyedState<DeadbandState>,
}

impl DeadbandStage {
    /// Returns whether `reading` is outside the deadband, has a different quality, or arrives after `maxSilence`.
    #[inline]
    fn should_report(&self, state: &DeadbandState, reading: &Reading, now_ms: i64, arena: &Arena) -> bool {
        let has_changed = match (state.value.to_number(), reading.value.to_number()) {
            (Some(previous), Some(current)) => {
                let threshold = self.absolute + self.fraction * previous.to_f64().abs();
                (current - previous).to_f64().abs() > threshold * (1.0 + ROUNDING_TOLERANCE)
            }
            _ => state.value.to_value(arena) != reading.value,
        };
        // The elapsed time is negative after the wall clock is set back, which also counts as due.
        let elapsed_ms = now_ms - state.reported_ms;
        let is_due = self.max_silence_ms.is_some_and(|max_ms| !(0..max_ms).contains(&elapsed_ms));
        has_changed || is_due || !is_same_text(&state.quality, reading.sample.get_text("quality"))
    }
}

impl Stage for DeadbandStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        if message.delivery.retained {
            next.emit(message);
            return Ok(());
        }
        self.path_monitor.check_message(message, next);
        let now_ms = message.stage_time.epoch_ms;
        let readings = self.reading_extractor.extract_readings(message)?;
        let key = self.key_extractor.extract_key(message);
        let (slot, is_new_key) = match self.states.find_slot(key) {
            Some(slot) => (slot, false),
            None => (self.states.insert(key, DeadbandState::default())?, true),
        };

        let mut reported_indexes = ArenaVec::new_in(message.arena);
        for (index, reading) in readings.iter().enumerate() {
            // Other text and null are compared for equality, so only a malformed number is unusable.
            if reading.value.coerce_number() == Err(NumberError::Malformed) {
                self.reading_extractor.report_unusable(reading, message, next);
            }
            let is_first_reading = is_new_key && index == 0;
            if is_first_reading || self.should_report(self.states.get(slot), reading, now_ms, message.arena) {
                let state = self.states.get_mut(slot);
                state.value = OwnedValue::new(reading.value);
                state.quality = reading.sample.get_text("quality").into();
                state.reported_ms = now_ms;
                reported_indexes.push(index);
            }
        }
        self.states.get_mut_untracked(slot).received_ms = now_ms;
        self.states.schedule_timer(slot, now_ms + IDLE_KEY_TIMEOUT_MS);
        match select_readings(message, &reported_indexes, readings.len()) {
            Some(reported) => next.emit(reported),
            None => next.report_filtered(message),
        }
        Ok(())
    }

    fn next_deadline(&self) -> Option<i64> {
        self.states.deadline()
    }

    fn tick(&mut self, now: StageTime, _: &mut dyn StageOutput) {
        while let Some((slot, _)) = self.states.pop_due(now.epoch_ms) {
            let expiry_ms = self.states.get(slot).received_ms + IDLE_KEY_TIMEOUT_MS;
            if expiry_ms > now.epoch_ms {
                self.states.schedule_timer(slot, expiry_ms);
            } else {
                self.states.remove(slot);
            }
        }
    }

    fn as_persistent_state(&mut self) -> Option<&mut dyn PersistentState> {
        Some(&mut self.states)
    }
}
