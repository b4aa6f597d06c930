//! The `toSignals` stage. [`ToSignalsStage`] converts the fields of a body, or the elements of a tag list, to signal
//! updates.

mod config;
mod quality;

use bumpalo::collections::{String as ArenaString, Vec as ArenaVec};

pub use self::config::ToSignalsConfig;
use self::config::{SignalLayout, TagLayout};
use self::quality::QualityMapping;
use super::{Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput, StageProperties};
use crate::codec::budget;
use crate::codec::edgex::EventMetadata;
use crate::config_types::Diagnostics;
use crate::message::{BodyCase, Delivery, Identity, Message, Path, TimeReader, Value, time};

impl StageDefinition for ToSignalsConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties { can_multiply: true, is_deterministic: false, ..StageProperties::new("toSignals") }
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let stage = ToSignalsStage {
            layout: self.resolve_layout(diagnostics)?,
            quality: self.quality.clone().map(|path| (path, QualityMapping::new(self.good_quality.as_ref()))),
            time: self.time.as_ref().map(|time| context.create_time_reader(time)),
            device: self.device.clone(),
            flattens: self.flatten.unwrap_or(true),
            route_id: context.route_id.into(),
        };
        Some(StageFactory::new(move || stage.clone()))
    }
}

#[derive(Clone)]
struct ToSignalsStage {
    layout: SignalLayout,
    quality: Option<(Path, QualityMapping)>,
    time: Option<TimeReader>,
    device: Option<Path>,
    flattens: bool,
    route_id: String,
}

/// The properties that the samples of one tag, or of all fields of a body, have in common.
#[derive(Clone, Copy)]
struct SampleProperties<'a> {
    quality: &'static str,
    /// The device's quality indicator, if it is present and not good.
    raw_quality: Option<&'a str>,
    timestamp: Value<'a>,
    device: Option<&'a str>,
}

/// A field or a tag, before its value is flattened.
struct Signal<'a> {
    id: &'a str,
    value: Value<'a>,
    properties: SampleProperties<'a>,
}

/// The values at the `time` and `device` paths of a message, which apply to each tag that lacks its own.
#[derive(Default)]
struct InheritedValues<'a> {
    time: Option<Value<'a>>,
    device: Option<Value<'a>>,
}

impl Stage for ToSignalsStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        message.check_payload_is_decoded()?;
        // All signals are validated before one is emitted, so that resubmitting a rejected message duplicates nothing.
        let signals = self.read_signals(message)?;
        let mut emitter = UpdateEmitter::new(self, message, next);
        emitter.check_output_size(&signals)?;
        for signal in &signals {
            emitter.emit_signal(signal);
        }
        if emitter.update_count == 0 {
            next.report_filtered(message);
        }
        Ok(())
    }
}

impl ToSignalsStage {
    fn read_signals<'a>(&'a self, message: &Message<'a>) -> Result<ArenaVec<'a, Signal<'a>>, StageError> {
        let read_properties = || self.read_properties(message, &InheritedValues::default(), true);
        let mut signals = ArenaVec::new_in(message.arena);
        match &self.layout {
            SignalLayout::AllFields { .. } => {
                let Value::Map(fields) = message.body else {
                    return Err(r#"toSignals needs a body that is an object, or "each" for a list"#.into());
                };
                let properties = read_properties()?;
                signals.extend(fields.iter().map(|&(id, value)| Signal { id, value, properties }));
            }
            SignalLayout::SelectedFields(fields) => {
                let properties = read_properties()?;
                for (id, path) in fields {
                    signals.extend(path.find_all(message).map(|value| Signal { id, value, properties }));
                }
            }
            SignalLayout::Tags(layout) => return self.read_tags(layout, message),
        }
        Ok(signals)
    }

    fn read_tags<'a>(&self, layout: &TagLayout, message: &Message<'a>) -> Result<ArenaVec<'a, Signal<'a>>, StageError> {
        let inherited = InheritedValues {
            time: self.time.as_ref().and_then(|reader| reader.path.find_first(message)),
            device: self.device.as_ref().and_then(|path| path.find_first(message)),
        };
        let mut tags = ArenaVec::new_in(message.arena);
        let Some(path) = &layout.container else {
            tags.push(self.read_tag(layout, None, message, &inherited)?);
            return Ok(tags);
        };
        let format_error = || format!("toSignals needs a list or an object at \"{path}\"");
        let mut containers = ArenaVec::new_in(message.arena);
        path.for_each(message, |container| containers.push(container));
        if containers.is_empty() {
            return Err(format_error());
        }
        for container in containers {
            if !matches!(container, Value::List(_) | Value::Map(_)) {
                return Err(format_error());
            }
            let items = container.items().iter().map(|&element| (None, element));
            let members = container.fields().iter().map(|&(key, element)| (Some(key), element));
            for (key, element) in items.chain(members) {
                tags.push(self.read_tag(layout, key, &message.with_body(element), &inherited)?);
            }
        }
        Ok(tags)
    }

    /// Reads the tag that is the body of `message`. `key` is its key if the container is an object.
    fn read_tag<'a>(
        &self,
        layout: &TagLayout,
        key: Option<&'a str>,
        message: &Message<'a>,
        inherited: &InheritedValues<'a>,
    ) -> Result<Signal<'a>, StageError> {
        let element = message.body;
        let id = match &layout.id {
            Some(path) => path.find_first(message),
            None => key.map(Value::Str).or_else(|| element.get("id")),
        };
        let id = id.and_then(Value::non_null).map_or_default(|id| id.to_text(message.arena));
        if id.is_empty() {
            let path = layout.id.as_ref().map_or("id".into(), Path::to_string);
            return Err(format!("there is no signal id at \"{path}\" in {:.80}", element.to_string()));
        }
        let value = match (&layout.value, element) {
            (Some(path), _) => path.find_all(message),
            (None, Value::Map(_)) => element.get("value"),
            (None, _) => Some(element),
        };
        let value = value.unwrap_or_default();
        let properties = self
            .read_properties(message, inherited, value.non_null().is_some())
            .map_err(|error| format!("tag {id:?}: {error}"))?;
        Ok(Signal { id, value, properties })
    }

    /// Reads the quality, time and device from `message`. `inherited` supplies a missing time or device.
    fn read_properties<'a>(
        &self,
        message: &Message<'a>,
        inherited: &InheritedValues<'a>,
        has_value: bool,
    ) -> Result<SampleProperties<'a>, StageError> {
        let arena = message.arena;

        let mut quality = "GOOD";
        let mut raw_quality = None;
        if let Some((path, mapping)) = &self.quality {
            let indicator = path.find_first(message).unwrap_or_default();
            quality = mapping.map_quality(indicator, arena);
            if quality != "GOOD" {
                raw_quality = indicator.non_null().map(|indicator| indicator.to_text(arena));
            }
        }

        let mut time_ms = message.stage_time.epoch_ms;
        if let Some(reader) = &self.time {
            match reader.parse_time(reader.path.find_first(message).or(inherited.time), message.delivery.recv_ms) {
                Ok(source_ms) => time_ms = source_ms,
                // A tag that has never been read has no valid time, which must not reject the other tags.
                Err(_) if quality == "BAD" || !has_value => {}
                Err(error) => return Err(error),
            }
        }

        let mut device = None;
        if let Some(path) = &self.device {
            let name = match path.find_first(message).or(inherited.device) {
                None | Some(Value::Null | Value::List(_) | Value::Map(_)) => "",
                Some(name) => name.to_text(arena),
            };
            if name.is_empty() {
                return Err(format!("there is no device name at \"{path}\""));
            }
            device = Some(name);
        }
        Ok(SampleProperties { quality, raw_quality, timestamp: time::format_rfc3339(arena, time_ms), device })
    }
}

/// Builds and emits the signal updates of one input message.
struct UpdateEmitter<'a, 'output> {
    stage: &'a ToSignalsStage,
    next: &'output mut dyn StageOutput,
    /// The input message without its payload, with the envelope of a signal update.
    template: Message<'a>,
    /// The device that the identity of `template` names, and the `device` object of an update's body.
    device: Option<(&'a str, Value<'a>)>,
    metadata: Option<EventMetadata<'a>>,
    excluded_ids: &'a [String],
    update_count: usize,
}

impl<'a, 'output> UpdateEmitter<'a, 'output> {
    fn new(stage: &'a ToSignalsStage, message: &Message<'a>, next: &'output mut dyn StageOutput) -> Self {
        let mut template = message.without_payload().with_name("Telemetry");
        template.envelope.body_case = Some(BodyCase::SIGNAL_UPDATE);
        let meta = message.delivery.meta;
        let has_metadata = meta.iter().any(EventMetadata::is_reading_metadata);
        let metadata = has_metadata.then(|| EventMetadata::new(meta, message.arena));
        let excluded_ids = match &stage.layout {
            SignalLayout::AllFields { excluded_ids } => &excluded_ids[..],
            _ => &[],
        };
        UpdateEmitter { stage, next, template, device: None, metadata, excluded_ids, update_count: 0 }
    }

    /// Fails if the updates for `signals` would exceed the output budget of one input.
    fn check_output_size(&self, signals: &[Signal]) -> Result<(), StageError> {
        let mut update_count = 0;
        let mut text_bytes = 0;
        for Signal { id, value, properties } in signals {
            // The device name occurs in both the identity and the body.
            let shared_bytes = 2 * properties.device.map_or(0, str::len) + properties.raw_quality.map_or(0, str::len);
            let value = if self.stage.flattens { *value } else { Value::Null };
            let (leaf_count, id_bytes) = measure_leaves(id.len(), value);
            update_count += leaf_count;
            text_bytes += id_bytes + leaf_count * shared_bytes;
        }
        if text_bytes > budget::MAX_OUTPUT_BYTES {
            return Err(format!(
                "the ids and device names of its {update_count} signals exceed the limit of 64 MiB for one input"
            ));
        }
        let mut template = self.template.with_body(Value::Null);
        if let Some(metadata) = &self.metadata {
            template.delivery = restrict_metadata(&self.template, metadata, "");
        }
        budget::check_output_size(&template, update_count)
    }

    /// Emits the update for a signal or, if its value is an object, the updates for its nested fields.
    fn emit_signal(&mut self, &Signal { id, value, ref properties }: &Signal<'a>) {
        if let Some(name) = properties.device
            && self.device.is_none_or(|(current_name, _)| current_name != name)
        {
            self.set_device(name);
        }
        if self.stage.flattens && matches!(value, Value::Map(_)) {
            let mut nested_id = ArenaString::from_str_in(id, self.template.arena);
            self.emit_nested_fields(id, &mut nested_id, value, properties);
        } else if !self.is_excluded(id) {
            self.emit_update(id, id, value, properties);
        }
    }

    /// Emits an update for each leaf of `value`. `id` is the id of `value`, and is reused as a buffer for those of its
    /// fields, so that memory does not grow with their number.
    fn emit_nested_fields(
        &mut self,
        root_id: &str,
        id: &mut ArenaString,
        value: Value<'a>,
        properties: &SampleProperties<'a>,
    ) {
        if self.is_excluded(id) {
            return;
        }
        let Value::Map(fields) = value else { return self.emit_update(root_id, id, value, properties) };
        let prefix_length = id.len();
        for &(key, field_value) in fields {
            id.push('.');
            id.push_str(key);
            self.emit_nested_fields(root_id, id, field_value, properties);
            id.truncate(prefix_length);
        }
    }

    fn is_excluded(&self, id: &str) -> bool {
        self.excluded_ids.iter().any(|excluded_id| excluded_id == id)
    }

    /// Emits one update. `root_id` is the id before flattening, which selects the EdgeX metadata.
    fn emit_update(&mut self, root_id: &str, id: &str, value: Value<'a>, properties: &SampleProperties<'a>) {
        let arena = self.template.arena;
        let quality = if value.non_null().is_some() { properties.quality } else { "BAD" };
        let sample = [("value", value), ("quality", Value::Str(quality)), ("sourceTs", properties.timestamp)];
        let raw_quality = properties.raw_quality.map(|text| ("qualityRaw", Value::Str(text)));
        let fields = [
            ("signal", Value::from_fields(arena, [("id", Value::Str(id))])),
            ("samples", Value::from_items(arena, [Value::from_fields(arena, sample.into_iter().chain(raw_quality))])),
        ];
        let device_field = self.device.map(|(_, object)| ("device", object));
        let body = Value::from_fields(arena, fields.into_iter().chain(device_field));
        let mut update = self.template.derive_part(self.update_count, body);
        if let Some(metadata) = &self.metadata {
            update.delivery = restrict_metadata(&self.template, metadata, root_id);
        }
        self.next.emit(&update);
        self.update_count += 1;
    }

    fn set_device(&mut self, name: &'a str) {
        let arena = self.template.arena;
        let level = Value::from_fields(arena, [("level", Value::Str("device")), ("value", Value::Str(name))]);
        let identity = [("hier", Value::from_items(arena, [level])), ("component", Value::Str(&self.stage.route_id))];
        self.template.envelope.identity = Identity(Value::from_fields(arena, identity));
        self.device = Some((name, Value::from_fields(arena, [("instance", Value::Str(name))])));
    }
}

/// Returns the number of signals that flattening `value` yields, and the total length of their ids. `id_length` is the
/// length of the id of `value`.
fn measure_leaves(id_length: usize, value: Value) -> (usize, usize) {
    let Value::Map(fields) = value else { return (1, id_length) };
    let mut leaf_count = 0;
    let mut id_bytes = 0;
    for &(key, field_value) in fields {
        let (field_leaf_count, field_id_bytes) = measure_leaves(id_length + 1 + key.len(), field_value);
        leaf_count += field_leaf_count;
        id_bytes += field_id_bytes;
    }
    (leaf_count, id_bytes)
}

/// Returns the delivery of `message` without the EdgeX metadata of any reading except `signal_id`.
/// Buffers and windows store `$meta`, so each update would otherwise store the metadata of all readings.
fn restrict_metadata<'a>(message: &Message<'a>, metadata: &EventMetadata<'a>, signal_id: &str) -> &'a Delivery<'a> {
    let reading_field = metadata.find_reading(signal_id).filter(EventMetadata::is_reading_metadata);
    let fields = reading_field.into_iter().chain(metadata.event.fields().iter().copied());
    let meta = Value::from_fields(message.arena, fields).fields();
    message.arena.alloc(Delivery { meta, ..*message.delivery })
}
