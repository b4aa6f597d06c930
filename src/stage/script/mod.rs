//! The `script` stage. [`ScriptStage`] runs a script on each message, and the `inputs` module
//! extends it with the latest values of several signals.

mod inputs;

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use self::inputs::{InputSelector, MultiSignalStage};
use super::key::{KeyExtractor, KeyPaths};
use super::shorthand::{FullForm, Shorthand};
use super::{Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput, StageProperties};
use crate::config_types::{ConfigDuration, Diagnostics, SourceExcerpt};
use crate::message::{Delivery, Envelope, Message, ProcessorIdentity, new_header};
use crate::script::{Script, ScriptInputs, ScriptSpec};

const DEFAULT_RESTORE_WITHIN_MS: i64 = 300_000;

/// A script. A string is short for `{"source": …}`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScriptConfig {
    /// The script's source code.
    source: Option<String>,
    /// The file that contains the source code. A relative path is resolved against `scriptsDir`.
    file: Option<PathBuf>,
    /// The signals whose latest values the script receives, each under a name.
    pub inputs: Option<BTreeMap<String, InputSelector>>,
    /// The path or paths whose values group the `inputs`. By default they are grouped by `identity.device` or, without an identity, by the topic levels that their selectors' wildcards match.
    by: Option<KeyPaths>,
    /// Sends the result as a new message on a separate topic.
    pub output: Option<ScriptOutputConfig>,
    /// The longest downtime after which the inputs' values are still restored; by default `5m`.
    restore_within: Option<ConfigDuration>,
}

/// The new message that contains a script's result.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[schemars(rename = "Output")]
pub struct ScriptOutputConfig {
    /// The message's topic.
    pub topic: String,
    /// The message's `header.name`; by default `ScriptResult`.
    name: Option<String>,
    /// The message's `header.version`; by default `1.0`.
    version: Option<String>,
}

impl FullForm for ScriptConfig {
    const KEYS: &[&str] = &["source", "file", "inputs", "by", "output", "restoreWithin"];
    const EXPECTED: &str = r#"a script, or an object with its "source" or "file""#;
}

impl From<String> for ScriptConfig {
    fn from(source: String) -> Self {
        ScriptConfig { source: Some(source), ..ScriptConfig::default() }
    }
}

impl StageDefinition for Shorthand<String, ScriptConfig> {
    fn properties(&self) -> StageProperties<'_> {
        let Shorthand::Full(config) = self else { return StageProperties::new("script") };
        let has_inputs = config.inputs.is_some();
        StageProperties {
            is_stateful: has_inputs,
            is_keyed: has_inputs,
            can_multiply: has_inputs,
            accepts_retained: has_inputs,
            is_deterministic: !has_inputs && config.output.is_none(),
            output_topic: config.output.as_ref().map(|output| output.topic.as_str()),
            ..StageProperties::new("script")
        }
    }

    fn compile(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let config = self.to_full();
        let output = config.output.as_ref().map(|output| output.resolve(context, &diagnostics.at_key("output")));
        let script = config.compile_script(context, diagnostics);
        let selectors = (config.inputs.as_ref())
            .map(|selectors| inputs::resolve_selectors(selectors, context, &diagnostics.at_key("inputs")));

        if config.by.is_some() && config.inputs.is_none() {
            diagnostics.at_key("by").report_error(r#"groups the script's "inputs", but it has none"#);
        }

        let script = script?;
        let identity = context.identity.clone();
        let route_id = context.route_id.to_owned();
        let create_stage = move || ScriptStage {
            script: script.instantiate(),
            output: output.clone(),
            identity: identity.clone(),
            route_id: route_id.clone(),
        };
        let Some(selectors) = selectors else { return Some(StageFactory::new(create_stage)) };
        let restore_within_ms = config.restore_within.map_or(DEFAULT_RESTORE_WITHIN_MS, |duration| duration.ms);
        let max_keys = context.max_keys;
        let key_extractor = config.by.as_ref().map(|by| KeyExtractor::new(Some(by), context));
        Some(StageFactory::new(move || {
            MultiSignalStage::new(create_stage(), selectors.clone(), key_extractor.clone(), restore_within_ms, max_keys)
        }))
    }
}

impl ScriptOutputConfig {
    /// Validates the header fields, and returns a copy with the topic's template variables expanded.
    fn resolve(&self, context: &StageContext, diagnostics: &Diagnostics) -> Self {
        if [&self.name, &self.version].into_iter().flatten().any(String::is_empty) {
            diagnostics.report_error("name and version cannot be empty");
        }
        ScriptOutputConfig { topic: context.identity.build_templates().expand(&self.topic), ..self.clone() }
    }
}

impl ScriptConfig {
    /// Compiles the script for use as a condition, which allows neither `inputs` nor `output`.
    pub fn compile_condition(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<ScriptSpec> {
        if self.inputs.is_some() || self.by.is_some() || self.output.is_some() {
            diagnostics.report_error(r#""inputs", "by" and "output" belong to a script stage, not to a filter"#);
        }
        self.compile_script(context, diagnostics)
    }

    fn compile_script(&self, context: &StageContext, diagnostics: &Diagnostics) -> Option<ScriptSpec> {
        match (&self.source, &self.file) {
            (Some(source), None) => compile_source(source, "script", context, diagnostics),
            (None, Some(file)) => {
                let diagnostics = diagnostics.at_key("file");
                let (path, source) = diagnostics.ok_or_report(context.read_text(file))?;
                let script = compile_source(&source, &path.to_string_lossy(), context, &diagnostics);
                context.loaded_files.borrow_mut().script_sources.push(source);
                script
            }
            _ => diagnostics.reject(r#"needs exactly one of "source" and "file""#),
        }
    }
}

/// Compiles `source`, and reports a compiler error with an excerpt of the line that it refers to.
fn compile_source(source: &str, label: &str, context: &StageContext, diagnostics: &Diagnostics) -> Option<ScriptSpec> {
    match ScriptSpec::compile(context.engine, source, label, context.identity.thing_name(), context.route_id) {
        Ok(script) => Some(script.with_gateway_tags(&context.identity.tags)),
        Err(error) => {
            diagnostics.report_error_with_excerpt(SourceExcerpt::from_compiler_error(&error, label, source), error);
            None
        }
    }
}

/// Replaces each message's body with a script's result or, with `output`, creates a new message.
struct ScriptStage {
    script: Script,
    output: Option<ScriptOutputConfig>,
    identity: ProcessorIdentity,
    route_id: String,
}

impl ScriptStage {
    /// Returns the output message for `message`, or `None` if the script produced no value.
    fn run_script<'a>(
        &'a self,
        message: &Message<'a>,
        inputs: &ScriptInputs<'a>,
    ) -> Result<Option<Message<'a>>, StageError> {
        let Some(body) = self.script.run(message, inputs)? else { return Ok(None) };
        let Some(output) = &self.output else { return Ok(Some(message.with_body(body))) };

        let arena = message.arena;
        let name = output.name.as_deref().unwrap_or("ScriptResult");
        let version = output.version.as_deref().unwrap_or("1.0");
        let header = new_header(arena, name, version, message.stage_time.epoch_ms, message.envelope.header.get("uuid"));
        Ok(Some(Message {
            delivery: arena.alloc(Delivery { topic: &output.topic, payload: &[], ..*message.delivery }),
            format: message.envelope_format(),
            envelope: Envelope {
                header,
                identity: self.identity.to_identity(arena, &self.route_id),
                ..Envelope::default()
            },
            ..message.with_body(body)
        }))
    }
}

impl Stage for ScriptStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        match self.run_script(message, &ScriptInputs::default())? {
            Some(result) => next.emit(&result),
            None => next.report_filtered(message),
        }
        Ok(())
    }
}
