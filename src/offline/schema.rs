//! The config's JSON Schema: the schema derived from the config types, plus the rules that the config
//! deserializer adds.

use heck::ToTitleCase;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{Schema, json_schema};
use serde_json::{Value as Json, json};

use crate::config::ConfigDocument;

/// The output of [`derive_schema`]; a test fails if it is stale. Embedding the text takes a quarter of
/// the binary size that the deriving code would.
pub const SCHEMA: &str = include_str!("../../docs/config.schema.json");

pub fn derive_schema() -> Json {
    let derived = SchemaSettings::draft2020_12().into_generator().into_root_schema_for::<ConfigDocument>();
    let definitions = derived.get("$defs").cloned().unwrap_or_default();
    let settings = SchemaSettings::draft2020_12()
        .with_transform(RecursiveTransform(move |schema: &mut Schema| merge_tagged_variant(schema, &definitions)))
        .with_transform(RecursiveTransform(deny_additional_properties))
        .with_transform(RecursiveTransform(allow_references));
    let mut schema = settings.into_generator().into_root_schema_for::<ConfigDocument>().to_value();
    schema["title"] = "telemetry-processor config".into();
    schema["properties"]["$schema"] = json!({"description": "Where an editor finds this schema.", "type": "string"});
    schema["$defs"]["Indirect"] = json_schema!({
        "$comment": "A string, number or Boolean may be read from an environment variable or a file.",
        "properties": {
            "$env": {"type": "string"},
            "$file": {"type": "string"},
            "default": {"type": ["string", "number", "boolean"]},
        },
        "additionalProperties": false,
        "minProperties": 1,
        "dependentSchemas": {
            "$env": {"properties": {"$file": false}},
            "default": {"minProperties": 2},
        },
    })
    .to_value();
    add_aliases(&mut schema["$defs"]);
    schema
}

/// Adds the `#[serde(alias)]` names, which schemars ignores.
fn add_aliases(definitions: &mut Json) {
    for (name, aliases) in [("op", json!(["==", "!=", ">", "<", ">=", "<="])), ("destination", json!(["ipc"]))] {
        if let Some(variants) = definitions[name]["oneOf"].as_array_mut() {
            variants.push(json!({"enum": aliases}));
        }
    }
    let broker = &mut definitions["BrokerConfig"];
    broker["properties"]["endpoint"] = broker["properties"]["host"].clone();
    broker["properties"]["endpoint"]["title"] = "Endpoint".into();
    broker["properties"]["endpoint"]["description"] = "Another name for `host`.".into();
}

/// Merges the definition that a tagged variant refers to with its `type` key, so that
/// `additionalProperties: false` applies to their combined keys.
fn merge_tagged_variant(schema: &mut Schema, definitions: &Json) {
    let name = schema.get("$ref").and_then(Json::as_str).and_then(|path| path.strip_prefix("#/$defs/"));
    let (Some(name), Some(_)) = (name, schema.get("properties")) else { return };
    let definition = &definitions[name];
    schema.remove("$ref");
    let schema = schema.ensure_object();
    for (keyword, referenced) in definition.as_object().into_iter().flatten() {
        match (schema.get_mut(keyword), referenced.clone()) {
            (Some(Json::Object(existing)), Json::Object(referenced)) => {
                for (key, property) in referenced {
                    existing.entry(key).or_insert(property);
                }
            }
            (Some(Json::Array(existing)), Json::Array(referenced)) => existing.extend(referenced),
            (Some(_), _) => {}
            (None, referenced) => _ = schema.insert(keyword.clone(), referenced),
        }
    }
}

/// Disallows unknown keys in an object, and gives each known key a title for the console's forms.
fn deny_additional_properties(schema: &mut Schema) {
    let Some(Json::Object(properties)) = schema.get_mut("properties") else { return };
    for (key, property) in properties {
        if let Json::Object(property) = property {
            property.entry("title").or_insert(key.to_title_case().into());
        }
    }
    schema.ensure_object().entry("additionalProperties").or_insert(false.into());
}

/// Allows a `$env` or `$file` reference in place of any number, Boolean or free-form string.
fn allow_references(schema: &mut Schema) {
    let mut types = match schema.get("type") {
        Some(Json::Array(types)) => types.clone(),
        single_type => single_type.cloned().into_iter().collect(),
    };
    let is_constrained = ["const", "enum", "$ref", "properties"].iter().any(|keyword| schema.get(*keyword).is_some());
    let is_scalar = ["string", "number", "integer", "boolean"].iter().any(|name| types.contains(&(*name).into()));
    if is_scalar && !types.contains(&"object".into()) && !is_constrained {
        types.push("object".into());
        schema.insert("type".into(), types.into());
        schema.insert("$ref".into(), "#/$defs/Indirect".into());
    }
}
