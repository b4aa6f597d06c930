//! [`MultiSignalStage`]: stores the latest value of several signals for each machine, and runs the parent
//! module's script stage when one of them changes.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ScriptStage;
use crate::codec::{pack, unpack};
use crate::config_types::Diagnostics;
use crate::message::topic::Filter;
use crate::message::{Arena, Message, Path, Value};
use crate::script::ScriptInputs;
use crate::stage::key::KeyExtractor;
use crate::stage::{Stage, StageContext, StageError, StageOutput};
use crate::state::PersistentState;
use crate::state::keyed_state::{KeyState, KeyedState};

/// Selects the messages for one input. A message must match every key that is set.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Selector")]
pub struct InputSelector {
    /// The update's `signal.id`.
    signal_id: Option<String>,
    /// The update's `signal.name`.
    signal_name: Option<String>,
    /// A topic filter.
    topic: Option<Filter>,
    /// The source's `identity.device`.
    device: Option<String>,
    /// The source's `identity.component`.
    component: Option<String>,
    /// The source's `identity.instance`.
    instance: Option<String>,
    /// The script does not run until this input has a value.
    #[serde(default)]
    required: bool,
}

impl InputSelector {
    fn matches(&self, message: &Message) -> bool {
        let signal = message.body.get("signal").unwrap_or_default();
        let source = message.envelope.identity;
        let is_match =
            |expected: &Option<String>, actual: &str| expected.as_ref().is_none_or(|expected| expected == actual);
        is_match(&self.signal_id, signal.get("id").map_or_default(|id| id.to_text(message.arena)))
            && is_match(&self.signal_name, signal.get_text("name"))
            && is_match(&self.device, source.device())
            && is_match(&self.component, source.component())
            && is_match(&self.instance, source.instance())
            && self.topic.as_ref().is_none_or(|filter| filter.matches(message.delivery.topic))
    }

    /// Returns the number of wildcards in the topic filter.
    fn count_wildcards(&self) -> usize {
        self.iter_filter_levels().filter(|level| matches!(*level, "+" | "#")).count()
    }

    /// Returns what each wildcard of the topic filter matches in `topic`: one level for `+`, and all
    /// remaining levels for `#`.
    fn extract_wildcard_levels<'a>(&self, topic: &'a str) -> Vec<&'a str> {
        let mut levels = Vec::new();
        let mut remainder = topic;
        for filter_level in self.iter_filter_levels() {
            let (level, after_level) = remainder.split_once('/').unwrap_or((remainder, ""));
            match filter_level {
                "+" => levels.push(level),
                "#" => levels.push(remainder),
                _ => {}
            }
            remainder = after_level;
        }
        levels
    }

    fn iter_filter_levels(&self) -> impl Iterator<Item = &str> {
        self.topic.iter().flat_map(|filter| filter.pattern().split('/'))
    }
}

/// Validates `selectors`, and returns them in name order with their topic templates expanded.
pub fn resolve_selectors(
    selectors: &BTreeMap<String, InputSelector>,
    context: &StageContext,
    diagnostics: &Diagnostics,
) -> Vec<(String, InputSelector)> {
    if selectors.is_empty() {
        diagnostics.report_error("needs at least one input");
    }
    let mut resolved: Vec<(String, InputSelector)> = Vec::new();
    for (name, selector) in selectors {
        let diagnostics = diagnostics.at_key(name.as_str());
        let topic = selector.topic.as_ref().and_then(|topic| {
            diagnostics.ok_or_report(context.identity.build_templates().expand(topic.as_str()).parse())
        });
        let selector = InputSelector { topic, ..selector.clone() };
        let is_duplicate =
            |other: &InputSelector| InputSelector { required: selector.required, ..other.clone() } == selector;
        if selector.signal_id.is_none() && selector.signal_name.is_none() && selector.topic.is_none() {
            diagnostics.report_error(r#"needs one of "signalId", "signalName" and "topic""#);
        } else if let Some((duplicate_name, _)) = resolved.iter().find(|(_, other)| is_duplicate(other)) {
            diagnostics.report_error(format!("selects the same messages as {duplicate_name:?}"));
        }
        resolved.push((name.clone(), selector));
    }
    resolved
}

/// An input's latest sample. It is stored in the journal.
#[derive(Clone, Deserialize, Serialize)]
struct LatestSample {
    /// The map that the script receives, in packed form.
    #[serde(with = "serde_bytes")]
    packed_sample: Vec<u8>,
    /// The sample was received by this process, and not restored from the journal or from a retained message.
    #[serde(skip)]
    is_live: bool,
}

impl KeyState for Vec<Option<LatestSample>> {
    type Edit = ();
}

pub struct MultiSignalStage {
    script_stage: ScriptStage,
    selectors: Vec<(String, InputSelector)>,
    restore_within_ms: i64,
    /// The stage's `by`, if it is set.
    key_extractor: Option<KeyExtractor>,
    /// For each key, the latest sample of each selector.
    groups: KeyedState<Vec<Option<LatestSample>>>,
    /// The paths of a sample's source timestamp and server timestamp, in order of preference.
    timestamp_paths: [Path; 2],
    arena: Arena,
}

impl MultiSignalStage {
    pub(super) fn new(
        script_stage: ScriptStage,
        selectors: Vec<(String, InputSelector)>,
        key_extractor: Option<KeyExtractor>,
        restore_within_ms: i64,
        max_keys: usize,
    ) -> Self {
        let groups = match &key_extractor {
            Some(extractor) => {
                let key_paths = Vec::from_iter(extractor.paths().iter().map(Path::to_string));
                KeyedState::new(max_keys, &(&selectors, key_paths)).with_label(extractor.format_label("script inputs"))
            }
            None => KeyedState::new(max_keys, &selectors).with_label("script inputs by device or topic".into()),
        };
        MultiSignalStage {
            script_stage,
            key_extractor,
            groups,
            selectors,
            restore_within_ms,
            timestamp_paths: ["sourceTs", "serverTs"].map(Path::from_sample_field),
            arena: Arena::new(),
        }
    }

    /// Returns the map that the script receives for `sample`. If there is no sample, the body is the value.
    fn build_sample<'a>(&self, sample: Option<Value<'a>>, message: &Message<'a>) -> Value<'a> {
        let sampled_at = sample.and_then(|sample| {
            self.timestamp_paths.iter().find_map(|path| path.find_first_from(sample, message)?.non_null())
        });
        let fields = [
            ("value", sample.map_or(message.body, |sample| sample.get("value").unwrap_or_default())),
            ("quality", Value::Str(sample.map_or_default(|sample| sample.get_text("quality")))),
            ("timestamp", sampled_at.or_else(|| message.full_header().get("timestamp")).unwrap_or_default()),
            ("recvMs", Value::Int(message.delivery.recv_ms)),
            ("topic", Value::Str(message.delivery.topic)),
        ];
        Value::from_fields(message.arena, fields)
    }

    /// Returns the slot that stores each input of the group that `message` belongs to, in selector order.
    /// Each of the `matched_inputs` has a slot.
    fn resolve_slots(&mut self, message: &Message, matched_inputs: &[usize]) -> Result<Vec<Option<usize>>, StageError> {
        let input_count = self.selectors.len();
        let identity = message.envelope.identity;
        let key = match &mut self.key_extractor {
            Some(extractor) => extractor.extract_key(message),
            None if identity.is_present() => identity.device().as_bytes(),
            None => return self.resolve_slots_by_topic(message.delivery.topic, matched_inputs),
        };
        let slot = self.groups.find_or_insert(key, || vec![None; input_count])?;
        Ok(vec![Some(slot); input_count])
    }

    /// Keys each input by the topic levels that its wildcards match. An input with fewer wildcards than
    /// the triggering one is read under the leading levels, so `plant/+/order` serves every machine in
    /// `plant/+/+/count`. An input with more wildcards has no single value, and gets no slot.
    fn resolve_slots_by_topic(
        &mut self,
        topic: &str,
        matched_inputs: &[usize],
    ) -> Result<Vec<Option<usize>>, StageError> {
        let extract_levels = |index: usize| self.selectors[index].1.extract_wildcard_levels(topic);
        let trigger_levels = matched_inputs.iter().map(|&index| extract_levels(index)).max_by_key(Vec::len);
        let trigger_levels = trigger_levels.unwrap_or_default();
        let input_count = self.selectors.len();
        let mut slots = Vec::with_capacity(input_count);
        for (index, (_, selector)) in self.selectors.iter().enumerate() {
            slots.push(if matched_inputs.contains(&index) {
                let key = extract_levels(index).join("/");
                Some(self.groups.find_or_insert(key.as_bytes(), || vec![None; input_count])?)
            } else {
                let levels = trigger_levels.get(..selector.count_wildcards());
                levels.and_then(|levels| self.groups.find_slot(levels.join("/").as_bytes()))
            });
        }
        Ok(slots)
    }

    /// Stores `sample` for the inputs `input_indexes` in their `slots`. Returns whether the script
    /// must run, which is when a live sample changes an input's value or quality.
    fn store_sample(
        &mut self,
        slots: &[Option<usize>],
        input_indexes: &[usize],
        sample: Value,
        is_retained: bool,
    ) -> bool {
        let mut packed = Vec::new();
        pack(sample, &mut packed);
        let is_unchanged = |old: Value| ["value", "quality"].iter().all(|key| old.get(key) == sample.get(key));
        let mut has_changed = false;
        for &index in input_indexes {
            let Some(slot) = slots[index] else { continue };
            let latest = &mut self.groups.get_mut(slot)[index];
            let live_sample = latest.as_ref().filter(|latest| latest.is_live);
            if is_retained && live_sample.is_some() {
                continue;
            }
            has_changed |=
                !is_retained && !live_sample.is_some_and(|old| is_unchanged(unpack(&self.arena, &old.packed_sample)));
            *latest = Some(LatestSample { packed_sample: packed.clone(), is_live: !is_retained });
        }
        has_changed
    }

    /// Runs the script, unless a required input has no value. Returns whether a message was emitted.
    fn run_script(
        &self,
        slots: &[Option<usize>],
        trigger: Value,
        message: &Message,
        next: &mut dyn StageOutput,
    ) -> Result<bool, StageError> {
        let message = &Message { arena: &self.arena, ..*message };
        let latest_samples = slots.iter().enumerate().map(|(index, slot)| self.groups.get((*slot)?)[index].as_ref());
        let inputs = self.selectors.iter().zip(latest_samples);
        if inputs.clone().any(|((_, selector), latest)| selector.required && latest.is_none()) {
            return Ok(false);
        }
        let samples =
            inputs.filter_map(|((name, _), latest)| Some((name.as_str(), unpack(&self.arena, &latest?.packed_sample))));
        let script_inputs = ScriptInputs { inputs: Value::from_fields(&self.arena, samples), trigger };
        let Some(result) = self.script_stage.run_script(message, &script_inputs)? else { return Ok(false) };
        next.emit(&result);
        Ok(true)
    }
}

impl Stage for MultiSignalStage {
    /// A sample is stored even if the script fails, because it is still the input's latest value.
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        let input_indexes: Vec<_> =
            (0..self.selectors.len()).filter(|&index| self.selectors[index].1.matches(message)).collect();
        let Some(&trigger_index) = input_indexes.first() else {
            next.report_filtered(message);
            return Ok(());
        };
        let slots = self.resolve_slots(message, &input_indexes)?;

        let mut has_emitted = false;
        let mut first_error = None;
        for index in 0..message.samples().len().max(1) {
            let sample = self.build_sample(message.samples().get(index).copied(), message);
            if self.store_sample(&slots, &input_indexes, sample, message.delivery.retained) {
                let trigger = sample.with_fields(&self.arena, [("name", Value::Str(&self.selectors[trigger_index].0))]);
                match self.run_script(&slots, trigger, message, next) {
                    Ok(is_emitted) => has_emitted |= is_emitted,
                    Err(error) => first_error = first_error.or(Some(error)),
                }
            }
            crate::message::reset_arena(&mut self.arena);
        }
        if !has_emitted && first_error.is_none() {
            next.report_filtered(message);
        }
        first_error.map_or(Ok(()), Err)
    }

    fn as_persistent_state(&mut self) -> Option<&mut dyn PersistentState> {
        Some(self)
    }
}

impl PersistentState for MultiSignalStage {
    fn has_changes(&self) -> bool {
        self.groups.has_changes()
    }

    fn save_state(&mut self, is_snapshot: bool, buffer: &mut Vec<u8>) {
        self.groups.save_state(is_snapshot, buffer);
    }

    fn restore_state(&mut self, saved: &[Vec<u8>], downtime_ms: i64) -> anyhow::Result<()> {
        if downtime_ms <= self.restore_within_ms { self.groups.restore_state(saved, downtime_ms) } else { Ok(()) }
    }
}
