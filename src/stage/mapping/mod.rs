//! [`MappingStage`] implements a UMH stream processor: it evaluates a data model's fields from the latest values of
//! the processor's sources. A config cannot name this stage. `config::umh` compiles each entry of `streamprocessors`
//! to routes that start with it.

mod last_value_cache;
mod schema;
mod shape;
mod trigger;

use std::sync::Arc;

use bumpalo::collections::Vec as ArenaVec;
use hashbrown::{HashMap, HashSet};

use self::last_value_cache::LastValueCache;
pub use self::schema::{JsonType, Schema};
pub use self::shape::PayloadShape;
use self::trigger::{Trigger, build_triggers};
use super::{
    Lookback, Resubmission, SideOutput, Stage, StageContext, StageDefinition, StageError, StageFactory, StageOutput,
    StageProperties, Target,
};
use crate::codec::umh;
use crate::config_types::Diagnostics;
use crate::message::{Delivery, Format, Message, Value};
use crate::script::{Expression, ExpressionCompiler, ExpressionSpec};
use crate::state::PersistentState;

#[derive(Clone, Debug, PartialEq)]
pub struct MappingConfig {
    pub sources: Vec<MappingSource>,
    pub fields: Vec<MappedField>,
    /// The stream that receives one row per input message, and the value of the row's `location` column.
    pub table: Option<(String, serde_json::Value)>,
}

/// An input topic and the variable that expressions read its value from.
#[derive(Clone, Debug, PartialEq)]
pub struct MappingSource {
    pub variable: String,
    /// The UMH topic, with dots as separators.
    pub topic: String,
    /// The shape to validate input against, if the topic belongs to a declared data contract.
    pub shape: Option<PayloadShape>,
    /// Another stream processor passes its output to this source directly, so the copy from Kafka is ignored.
    pub is_chained: bool,
}

impl MappingSource {
    pub fn new(variable: String, topic: String, shape: Option<&PayloadShape>) -> Self {
        MappingSource { variable, topic, shape: shape.cloned(), is_chained: false }
    }
}

/// An output field and the expression that computes it.
#[derive(Clone, Debug, PartialEq)]
pub struct MappedField {
    /// The field's key path under `mapping` in the config.
    pub keys: Vec<String>,
    pub expression: String,
    pub shape: PayloadShape,
    /// The output topic with dots as separators, and the same topic with the target's separator.
    pub topic: (String, String),
}

impl MappedField {
    /// Returns a field whose `topic` is still empty.
    pub fn new(keys: Vec<String>, expression: String, shape: &PayloadShape) -> Self {
        MappedField { keys, expression, shape: shape.clone(), topic: Default::default() }
    }
}

/// The immutable data that all instances of the stage share.
struct CompiledMapping {
    config: MappingConfig,
    /// The dotted path of each field.
    field_paths: Vec<String>,
    /// The trigger of each source topic, under both its dotted and its slash-separated form.
    triggers: HashMap<String, Trigger>,
}

struct MappingStage {
    mapping: Arc<CompiledMapping>,
    /// The expression of each field.
    expressions: Vec<Expression>,
    last_values: LastValueCache,
    /// The encoded payload of the field that is being emitted.
    payload_buffer: Vec<u8>,
}

impl StageDefinition for MappingConfig {
    fn properties(&self) -> StageProperties<'_> {
        StageProperties {
            is_stateful: true,
            can_multiply: true,
            joins_keys: true,
            accepts_retained: true,
            lookback: if self.sources.len() > 1 { Lookback::Unbounded } else { Lookback::Ms(0) },
            resubmission: Resubmission::Unsupported,
            side_output: self.build_side_output(),
            ..StageProperties::new("mapping")
        }
    }

    /// `diagnostics` must be at the stream processor's config entry, which has the keys `sources` and `mapping`.
    fn compile(&self, _: &StageContext, diagnostics: &Diagnostics) -> Option<StageFactory> {
        let field_paths: Vec<_> = self.fields.iter().map(|field| field.keys.join(".")).collect();
        let expressions = self.compile_expressions(&field_paths, diagnostics)?;
        let last_values = self.create_cache(&expressions);
        let source_topics: Vec<_> = self.sources.iter().map(|source| source.topic.as_str()).collect();
        let triggers = build_triggers(&source_topics, &expressions);
        let mapping = Arc::new(CompiledMapping { config: self.clone(), field_paths, triggers });
        Some(StageFactory::new(move || MappingStage {
            mapping: mapping.clone(),
            expressions: expressions.iter().map(ExpressionSpec::instantiate).collect(),
            last_values: last_values.clone(),
            payload_buffer: Vec::new(),
        }))
    }
}

impl MappingConfig {
    fn build_side_output(&self) -> Option<SideOutput<'_>> {
        let (stream, _) = self.table.as_ref()?;
        Some(SideOutput { config_path: &[], pipeline: &[], output: Target::Stream(stream.clone()).into() })
    }

    /// Compiles the expression of every field, and reports all errors instead of only the first.
    fn compile_expressions(&self, field_paths: &[String], diagnostics: &Diagnostics) -> Option<Vec<ExpressionSpec>> {
        let variables: Vec<_> = self.sources.iter().map(|source| source.variable.as_str()).collect();
        let mut compiler = diagnostics.ok_or_report(ExpressionCompiler::new(variables.clone()))?;
        for variable in variables {
            if !compiler.is_valid_variable_name(variable) {
                let diagnostics = diagnostics.at_key("sources").at_key(variable);
                diagnostics.report_error("JavaScript cannot have a variable of this name");
            }
        }
        let mut expressions = Vec::new();
        for (field, path) in self.fields.iter().zip(field_paths) {
            let diagnostics =
                field.keys.iter().fold(diagnostics.at_key("mapping"), |parent, key| parent.at_key(key.as_str()));
            expressions.push(diagnostics.ok_or_report(compiler.compile_expression(&field.expression, path)));
        }
        expressions.into_iter().collect()
    }

    /// Returns an empty cache for the variables that an expression reads together with another variable.
    fn create_cache(&self, expressions: &[ExpressionSpec]) -> LastValueCache {
        let joined_variables: HashSet<usize> = (expressions.iter())
            .filter(|expression| expression.variable_indexes.len() > 1)
            .flat_map(|expression| expression.variable_indexes.iter().copied())
            .collect();
        let sources = self.sources.iter().enumerate();
        LastValueCache::new(
            sources.map(|(index, source)| joined_variables.contains(&index).then(|| source.topic.clone())),
        )
    }
}

impl CompiledMapping {
    /// Returns the trigger for the topic of `delivery`, unless `delivery` is the Kafka copy of a chained source.
    fn find_trigger(&self, delivery: &Delivery) -> Option<&Trigger> {
        let trigger = self.triggers.get(umh::get_topic(delivery))?;
        let is_duplicate = self.config.sources[trigger.variables[0]].is_chained && delivery.topic == umh::KAFKA_TOPIC;
        (!is_duplicate).then_some(trigger)
    }
}

impl Stage for MappingStage {
    fn push(&mut self, message: &Message, next: &mut dyn StageOutput) -> Result<(), StageError> {
        let MappingStage { mapping, expressions, last_values, payload_buffer } = self;
        let arena = message.arena;
        let Some(trigger) = mapping.find_trigger(message.delivery) else {
            next.report_filtered(message);
            return Ok(());
        };
        let (value, timestamp_ms) = umh::parse_timeseries(message.body, message.delivery.payload.len())
            .map_err(|error| format!("not a UMH timeseries: {error}"))?;
        if let Some(shape) = &mapping.config.sources[trigger.variables[0]].shape {
            shape.schema.validate(value).map_err(|error| format!("the value violates its data contract: {error}"))?;
        }
        for &variable in &trigger.variables {
            last_values.set(variable, value, message.delivery.retained);
        }

        let get_variable = |variable: &usize| {
            if trigger.variables.contains(variable) { Ok(value) } else { last_values.get(*variable, arena).ok_or(()) }
        };
        let mut row_fields = ArenaVec::with_capacity_in(trigger.fields.len() + 1, arena);
        for &index in &trigger.fields {
            let expression = &mut expressions[index];
            let MappedField { shape, topic, .. } = &mapping.config.fields[index];
            let path = mapping.field_paths[index].as_str();
            // A field is skipped until all of its variables have a value.
            let arguments = arena.alloc_slice_try_fill_iter(expression.variable_indexes.iter().map(get_variable));
            let Ok(arguments) = arguments else { continue };
            let outcome = expression.run(arguments, arena).and_then(|result| {
                let result = result.ok_or_else(|| format!("{path}: the result is undefined, null, NaN or infinite"))?;
                let body = shape.encode_payload(result, timestamp_ms, arena, payload_buffer);
                Ok((result, body.map_err(|error| format!("{path}: {error}"))?))
            });
            match outcome {
                Ok((result, body)) => {
                    emit_field(message, topic, payload_buffer, body, timestamp_ms, next);
                    row_fields.push((path, result));
                }
                Err(error) => next.report_failure(message, &error),
            }
        }
        if let Some((_, location)) = &mapping.config.table
            && !row_fields.is_empty()
        {
            let body = [("location", Value::from_json(arena, location)), ("fields", Value::Map(&row_fields))];
            let delivery = Delivery { payload: &[], meta: &[], ..*message.delivery };
            let row = Message::from_body(arena, &delivery, Format::Json, Value::Map(&body));
            next.emit_to_side(&Message { stage_time: message.stage_time, ts_ms: timestamp_ms, ..row });
        }
        Ok(())
    }

    fn as_persistent_state(&mut self) -> Option<&mut dyn PersistentState> {
        self.last_values.has_entries().then_some(&mut self.last_values)
    }
}

/// Emits `payload` as a verbatim message on the field's topic, so that a downstream stream processor or decoder can
/// read it like a received message. If `input` has a Kafka key, the dotted topic replaces it.
fn emit_field(
    input: &Message,
    (dotted_topic, topic): &(String, String),
    payload: &[u8],
    body: Value,
    timestamp_ms: i64,
    next: &mut dyn StageOutput,
) {
    let meta = Value::Map(input.delivery.meta);
    let kafka_key = meta.get("key").map(|_| ("key", Value::Str(dotted_topic)));
    let meta = meta.with_fields(input.arena, kafka_key).fields();
    let delivery = Delivery { topic, payload, meta, ..*input.delivery };
    let output = Message::from_body(input.arena, &delivery, Format::Json, body);
    next.emit(&Message { is_verbatim: true, stage_time: input.stage_time, ts_ms: timestamp_ms, ..output });
}
