//! [`PayloadShapeRegistry`] parses `payloadshapes`: the payload schemas that the fields of a data model refer to.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json, json};

use super::json_reader::{list_members, read_string, validate_keys};
use crate::config_types::{Diagnostics, format_unknown_name};
use crate::stage::mapping::{PayloadShape, Schema};

const FIELD_TYPES: [&str; 4] = ["string", "number", "integer", "boolean"];

/// The built-in and declared shapes by `name:version`, and also by `name` if the name has only one version. The value
/// for an invalid shape is `None`.
pub struct PayloadShapeRegistry(BTreeMap<String, Option<PayloadShape>>);

impl PayloadShapeRegistry {
    /// Parses `section`, which is a list of shapes or an object of shapes by name.
    pub fn new(section: Option<&Json>, diagnostics: &Diagnostics) -> Self {
        let declarations = match section {
            None => Vec::new(),
            Some(Json::Array(list)) => list
                .iter()
                .enumerate()
                .map(|(index, json)| (json["name"].as_str().unwrap_or_default(), json, diagnostics.at_key(index)))
                .collect(),
            Some(object) => list_members(object, diagnostics),
        };
        let mut shapes = create_builtin_shapes();
        let mut versions_by_name = BTreeMap::<_, Vec<_>>::new();
        for (name, json, diagnostics) in declarations {
            validate_keys(json, &["name", "version", "description", "jsonschema", "fields"], &diagnostics);
            let version = json.get("version").and_then(|version| read_string(version, &diagnostics.at_key("version")));
            let shape = parse_shape(json, &diagnostics);
            let versions = versions_by_name.entry(name).or_default();
            if name.is_empty() || versions.contains(&version) {
                diagnostics.report_error("needs a unique name and version");
            }
            if let Some(version) = &version {
                shapes.insert(format!("{name}:{version}"), shape.clone());
            }
            versions.push(version);
            if versions.len() == 1 {
                shapes.insert(name.into(), shape);
            } else {
                shapes.remove(name);
            }
        }
        PayloadShapeRegistry(shapes)
    }

    /// Returns the shape `name`, or `None` if it is invalid or unknown. Reports an error only if it is unknown.
    pub fn get(&self, name: &str, diagnostics: &Diagnostics) -> Option<PayloadShape> {
        let Some(shape) = self.0.get(name) else {
            let names: Vec<_> = self.0.keys().map(String::as_str).collect();
            return diagnostics.reject(format_unknown_name("payload shape", name, &names));
        };
        shape.clone()
    }
}

fn create_builtin_shapes() -> BTreeMap<String, Option<PayloadShape>> {
    let definitions = [
        ("timeseries-number", json!({"type": "number"}), true),
        ("timeseries-string", json!({"type": "string"}), true),
        ("timeseries-boolean", json!({"type": "boolean"}), true),
        ("timeseries", json!({"type": ["number", "string", "boolean"]}), true),
        ("blob", json!({"type": "string", "contentEncoding": "base64"}), false),
    ];
    let mut shapes = BTreeMap::new();
    for (name, schema, is_timeseries) in definitions {
        shapes.insert(name.into(), Schema::parse(&schema).ok().map(|schema| PayloadShape { schema, is_timeseries }));
    }
    shapes
}

/// Parses one shape. A payload with exactly the properties `timestamp_ms` and `value` is a timeseries, and its shape
/// has the schema of `value`.
fn parse_shape(json: &Json, diagnostics: &Diagnostics) -> Option<PayloadShape> {
    let at_schema = diagnostics.at_key("jsonschema");
    let payload = match (json.get("jsonschema"), json.get("fields")) {
        (Some(Json::String(text)), None) => {
            at_schema.ok_or_report(serde_json::from_str(text).map_err(|error| format!("not valid JSON: {error}")))?
        }
        (Some(schema), None) => schema.clone(),
        (None, Some(fields)) => build_object_schema(fields, &diagnostics.at_key("fields")),
        _ => return diagnostics.reject(r#"needs exactly one of "jsonschema" and "fields""#),
    };
    let payload_schema = at_schema.ok_or_report(Schema::parse(&payload))?;
    if let Some(properties) = payload["properties"].as_object()
        && properties.len() == 2
        && properties.contains_key("timestamp_ms")
        && let Some(value) = properties.get("value")
    {
        return Some(PayloadShape { schema: Schema::parse(value).ok()?, is_timeseries: true });
    }
    Some(PayloadShape { schema: payload_schema, is_timeseries: false })
}

/// Returns the JSON Schema of an object that requires all `fields`. A field without `_type` is a nested object.
fn build_object_schema(fields: &Json, diagnostics: &Diagnostics) -> Json {
    let mut properties = Map::new();
    for (name, field, diagnostics) in list_members(fields, diagnostics) {
        let schema = match field.get("_type") {
            Some(field_type) => build_scalar_schema(field_type, &diagnostics.at_key("_type")),
            None => Some(build_object_schema(field, &diagnostics)),
        };
        if let Some(schema) = schema {
            properties.insert(name.to_owned(), schema);
        }
    }
    json!({"type": "object", "required": Vec::from_iter(properties.keys()), "properties": properties})
}

fn build_scalar_schema(field_type: &Json, diagnostics: &Diagnostics) -> Option<Json> {
    let type_name = read_string(field_type, diagnostics)?;
    if !FIELD_TYPES.contains(&type_name.as_str()) {
        return diagnostics.reject(format_unknown_name("type", &type_name, &FIELD_TYPES));
    }
    Some(json!({"type": type_name}))
}
