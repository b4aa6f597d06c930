//! The `swingingDoor` stage (swinging door compression). [`SwingingDoorStage`] stores a [`SegmentState`] per key.

mod segment;

use std::num::NonZeroUsize;

use bumpalo::collections::Vec as ArenaVec;

use self::segment::{DataPoint, SegmentEdit, SegmentState, SegmentUpdate};
use super::key::{KeyExtractor, KeyPaths};
use super::path_monitor::PathMonitor;
use super::per_element::pair_keys_with_values;
use super::readings::{Reading, ReadingExtractor, resolve_value_path, select_readings};
use super::{
    FlushScope, IDLE_KEY_TIMEOUT_MS, Lookback, Shorthand, Stage, StageContext, StageDefinition, StageError,
    StageFactory, StageOutput, StageProperties,
};
use crate::config_types::{ConfigDuration, Diagnostics};
use crate::message::{Arena, Message, Path, StageTime, TimePath, TimeReader, reset_arena};
use crate::state::PersistentState;
use crate::state::keyed_state::KeyedState;

/// Compresses a signal: emits only the points that linear interpolation needs to stay within `deviation` of the input.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SwingingDoorConfig {
    /// The maximum difference between an input value and the line through the emitted points.
    deviation: f64,
    /// The latest point is also emitted when this much time has elapsed since the last emitted point.
    max_silence: Option<ConfigDuration>,
    /// The key path or paths. Each key is compressed separately; by default the route's `key`.
    by: Option<KeyPaths>,
    /// The path of the number; by default `body.samples[].value`, else the whole body.
    value: Option<Path>,
    /// The path of the timestamp; by default the sample's source time, else its server time, else the receive time.
    time: Option<Shorthand<Path, TimePath>>,
    /// The maximum number of keys; by default the route's `maxKeys`.
    max_keys: Option<NonZeroUsize>,
}

impl StageDefinition for SwingingDoorConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties {
            is_stateful: true,
            is_keyed: true,
            is_deterministic: false,
            lookback: Lookback::Unbounded,
            ..StageProperties::new("swingingDoor")
        }
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let deviation = self.deviation;
        if deviation < 0.0 {
            return diagnostics.at_key("deviation").reject("cannot be negative");
        }
        let max_silence_ms = self.max_silence.map(|duration| duration.ms);
        let reading_extractor = ReadingExtractor::new(self.value.as_ref());
        let time_extractor = TimeExtractor::new(self.time.as_ref().map(|time| context.create_time_reader(time)));
        let path_monitor = PathMonitor::new(self.value.iter().chain(KeyPaths::as_slice(self.by.as_ref())));
        let key_extractor = KeyExtractor::new(self.by.as_ref(), context);
        let max_keys = context.resolve_max_keys(self.max_keys);
        let key_paths = key_extractor.paths().to_vec();
        let factory = StageFactory::new(move || SwingingDoorStage {
            deviation,
            max_silence_ms,
            reading_extractor: reading_extractor.clone(),
            time_extractor: time_extractor.clone(),
            key_extractor: key_extractor.clone(),
            path_monitor: path_monitor.clone(),
            // The settings are empty, so that buffered end points are restored and emitted after any config change.
            segments: KeyedState::new(max_keys, &()).with_label(key_extractor.format_label("swingingDoor")),
            edit_buffer: SegmentEdit::default(),
            arena: Arena::new(),
        });
        Some(pair_keys_with_values(factory, &key_paths, &[resolve_value_path(self.value.as_ref())]))
    }
}

/// Extracts the timestamp of a reading.
#[derive(Clone)]
enum TimeExtractor {
    /// The configured path is inside `body.samples[]`, and `sample_path` is its part relative to a sample.
    Sample { reader: TimeReader, sample_path: Path },
    /// The configured path gives one timestamp for the whole message.
    Message(TimeReader),
    /// No path is configured. The first valid timestamp that these read in a sample is used, else the stage time.
    Default([TimeReader; 2]),
}

impl TimeExtractor {
    fn new(reader: Option<TimeReader>) -> Self {
        let Some(reader) = reader else {
            let create_reader = |field| TimeReader::new(Path::from_sample_field(field).into(), None);
            return Self::Default(["sourceTsMs", "serverTsMs"].map(create_reader));
        };
        match reader.path.strip_prefix(&Path::from_static("body.samples[]")) {
            Some(sample_path) => Self::Sample { reader, sample_path },
            None => Self::Message(reader),
        }
    }

    #[inline]
    fn extract_time_ms<'a>(&self, reading: &Reading<'a>, message: &Message<'a>) -> Result<i64, StageError> {
        let recv_ms = message.delivery.recv_ms;
        match self {
            Self::Sample { reader, sample_path } => {
                reader.parse_time(sample_path.find_first_from(reading.sample, message), recv_ms)
            }
            Self::Message(reader) => reader.read_time(message),
            Self::Default(readers) => {
                let read_time = |reader: &TimeReader| {
                    let value = reader.path.find_first_from(reading.sample, message)?;
                    reader.parse_time(Some(value), recv_ms).ok()
                };
                Ok(readers.iter().find_map(read_time).unwrap_or(message.stage_time.epoch_ms))
            }
        }
    }
}

struct SwingingDoorStage {
    deviation: f64,
    max_silence_ms: Option<i64>,
    reading_extractor: ReadingExtractor,
    time_extractor: TimeExtractor,
    key_extractor: KeyExtractor,
    path_monitor: PathMonitor,
    segments: KeyedState<SegmentState>,
    /// The edit of the current message, reused to avoid an allocation per message.
    edit_buffer: SegmentEdit,
    arena: Arena,
}

impl SwingingDoorStage {
    /// Returns the time at which the segment in `slot` is closed if no later point closes it.
    #[inline]
    fn compute_deadline_ms(&self, slot: usize) -> i64 {
        let segment = self.segments.get(slot);
        match self.max_silence_ms {
            Some(max_silence_ms) => segment.emitted_ms + max_silence_ms,
            None => segment.received_ms + IDLE_KEY_TIMEOUT_MS,
        }
    }

    fn flush_segment(&mut self, slot: usize, now: StageTime, next: &mut dyn StageOutput) {
        self.segments.get_mut(slot).close_segment(now, &self.arena, next);
        reset_arena(&mut self.arena);
    }
}

impl Stage for SwingingDoorStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        if message.delivery.retained {
            next.emit(message);
            return Ok(());
        }
        self.path_monitor.check_message(message, next);
        let Message { arena, stage_time: now, .. } = *message;
        let readings = self.reading_extractor.extract_readings(message)?;
        // All timestamps are parsed first, so that an invalid one leaves the state unchanged.
        let times_ms = readings.iter().map(|reading| self.time_extractor.extract_time_ms(reading, message));
        let times_ms = arena.alloc_slice_try_fill_iter(times_ms)?;
        let slot = self.segments.find_or_insert(self.key_extractor.extract_key(message), SegmentState::default)?;
        let segment = self.segments.get_mut_untracked(slot);
        let edit = &mut self.edit_buffer;
        edit.new_start = None;

        let mut emitted_indexes = ArenaVec::new_in(arena);
        // The index of the reading that is the segment's end point, if that reading is in this message.
        let mut end_index = None;
        let mut has_restarted = false;
        for (index, (reading, &mut time_ms)) in readings.iter().zip(times_ms).enumerate() {
            let point = reading.value.to_number().map(|number| DataPoint { time_ms, value: number.to_f64() });
            if point.is_none() && reading.value.coerce_number().is_err() {
                self.reading_extractor.report_unusable(reading, message, next);
            }
            let quality = reading.sample.get_text("quality");
            let try_extend = |segment: &mut SegmentState| match point {
                Some(point) if segment.quality == quality => segment.try_extend(point, self.deviation),
                _ => SegmentUpdate::OutOfRange,
            };
            let mut update = try_extend(segment);
            if update == SegmentUpdate::OutOfRange && segment.end.is_some() {
                emitted_indexes.extend(end_index.take());
                segment.close_segment(now, arena, next);
                edit.new_start = segment.start.map(|start| (start, segment.emitted_ms));
                update = try_extend(segment);
            }
            match update {
                SegmentUpdate::Extended => {
                    segment.end_message.clear();
                    end_index = Some(index);
                }
                SegmentUpdate::Duplicate => {}
                SegmentUpdate::OutOfRange => {
                    segment.start = point;
                    segment.emitted_ms = now.epoch_ms;
                    segment.quality = quality.into();
                    has_restarted = true;
                    emitted_indexes.push(index);
                }
            }
        }
        edit.receive_interval_ms = now.epoch_ms - segment.received_ms;
        segment.received_ms = now.epoch_ms;

        let mut is_delta_complete = false;
        if let Some(mut end_message) = select_readings(message, end_index.as_slice(), readings.len()) {
            if !emitted_indexes.is_empty() {
                // The readings that are emitted now use the input's `uuid`, so the buffered one needs another.
                end_message = arena.alloc(end_message.derive_part(0, end_message.body));
            }
            is_delta_complete = segment.end_message.copy_from(end_message, &mut edit.end_message);
        }
        if is_delta_complete && !has_restarted {
            edit.end = segment.end;
            self.segments.record_applied_edit(slot, edit);
        } else {
            self.segments.mark_dirty(slot);
        }

        match select_readings(message, &emitted_indexes, readings.len()) {
            Some(emitted) => next.emit(emitted),
            None if end_index.is_none() => next.report_filtered(message),
            None => {}
        }
        self.segments.schedule_timer(slot, self.compute_deadline_ms(slot));
        Ok(())
    }

    fn next_deadline(&self) -> Option<i64> {
        self.segments.deadline()
    }

    fn tick(&mut self, now: StageTime, next: &mut dyn StageOutput) {
        while let Some((slot, _)) = self.segments.pop_due(now.epoch_ms) {
            if self.compute_deadline_ms(slot) <= now.epoch_ms {
                self.flush_segment(slot, now, next);
            }
            let deadline_ms = self.compute_deadline_ms(slot);
            if deadline_ms > now.epoch_ms {
                self.segments.schedule_timer(slot, deadline_ms);
            } else {
                // The key's next point is then emitted, because it is the first point of a new key.
                self.segments.remove(slot);
            }
        }
    }

    fn flush(&mut self, _: FlushScope, now: StageTime, next: &mut dyn StageOutput) {
        for slot in self.segments.list_slots() {
            self.flush_segment(slot, now, next);
        }
    }

    fn as_persistent_state(&mut self) -> Option<&mut dyn PersistentState> {
        Some(&mut self.segments)
    }
}
