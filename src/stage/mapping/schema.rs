//! [`Schema`] validates values against the subset of JSON Schema that UMH payload shapes and constraints use.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::sync::Arc;

use base64::Engine;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use crate::message::{Arena, BASE64, Number, Value};

/// The keywords that do not affect validation.
const ANNOTATION_KEYWORDS: [&str; 8] =
    ["$schema", "$id", "$comment", "title", "description", "default", "examples", "format"];

/// A list of constraints that a value must all satisfy. Clones share the list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schema(Arc<[Constraint]>);

/// A value of the `type` keyword.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum JsonType {
    Number,
    Integer,
    String,
    Boolean,
    Object,
    Array,
    Null,
}

#[derive(Clone, Debug, PartialEq)]
enum Constraint {
    Types(Vec<JsonType>),
    AllowedValues(Vec<Json>),
    /// A bound on a number, or on the length of a string or an array.
    Limit {
        value_type: JsonType,
        limit: f64,
        /// The valid results of comparing the value to `limit`.
        valid_orderings: &'static [Ordering],
        /// The text between the value and `limit` in the error message.
        error_phrase: &'static str,
    },
    Pattern(StringPattern),
    Base64,
    RequiredProperties(Vec<String>),
    Property(String, Schema),
    AllowedProperties(Vec<String>),
    Items(Schema),
}

/// A regular expression that compares by its source text.
#[derive(Clone, Debug)]
struct StringPattern(Regex);

impl PartialEq for StringPattern {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_str() == other.0.as_str()
    }
}

impl Schema {
    /// Parses a JSON Schema. An unsupported keyword is an error, because ignoring it would accept invalid values.
    pub fn parse(json: &Json) -> Result<Self, String> {
        let keywords = json.as_object().ok_or("a schema must be an object")?;
        let properties = keywords.get("properties").and_then(Json::as_object).into_iter().flatten();
        let mut constraints = Vec::new();
        for (keyword, value) in keywords.iter().filter(|(keyword, _)| !ANNOTATION_KEYWORDS.contains(&keyword.as_str()))
        {
            let parse_limit = |value_type, valid_orderings: &'static [Ordering], error_phrase| {
                let limit = parse_keyword(keyword, value)?;
                Ok::<_, String>(Constraint::Limit { value_type, limit, valid_orderings, error_phrase })
            };
            let constraint = match (keyword.as_str(), value) {
                ("type", Json::Array(_)) => Constraint::Types(parse_keyword(keyword, value)?),
                ("type", _) => Constraint::Types(vec![parse_keyword(keyword, value)?]),
                ("enum", _) => Constraint::AllowedValues(parse_keyword(keyword, value)?),
                ("const", _) => Constraint::AllowedValues(vec![value.clone()]),
                ("minimum", _) => parse_limit(JsonType::Number, &[Greater, Equal], "is below the minimum of")?,
                ("maximum", _) => parse_limit(JsonType::Number, &[Less, Equal], "is above the maximum of")?,
                ("exclusiveMinimum", _) => parse_limit(JsonType::Number, &[Greater], "is not above")?,
                ("exclusiveMaximum", _) => parse_limit(JsonType::Number, &[Less], "is not below")?,
                ("minLength", _) => parse_limit(JsonType::String, &[Greater, Equal], "is shorter than")?,
                ("maxLength", _) => parse_limit(JsonType::String, &[Less, Equal], "is longer than")?,
                ("minItems", _) => parse_limit(JsonType::Array, &[Greater, Equal], "is shorter than")?,
                ("maxItems", _) => parse_limit(JsonType::Array, &[Less, Equal], "is longer than")?,
                ("pattern", Json::String(pattern)) => {
                    Constraint::Pattern(StringPattern(Regex::new(pattern).map_err(|error| error.to_string())?))
                }
                ("contentEncoding", Json::String(name)) if name == "base64" => Constraint::Base64,
                ("required", _) => Constraint::RequiredProperties(parse_keyword(keyword, value)?),
                ("items", _) => Constraint::Items(Schema::parse(value)?),
                ("additionalProperties", Json::Bool(true)) => continue,
                ("additionalProperties", Json::Bool(false)) => {
                    Constraint::AllowedProperties(properties.clone().map(|(name, _)| name.clone()).collect())
                }
                ("properties", Json::Object(_)) => {
                    for (name, property) in properties.clone() {
                        constraints.push(Constraint::Property(name.clone(), Schema::parse(property)?));
                    }
                    continue;
                }
                _ => {
                    return Err(format!("the keyword {keyword:?} cannot be checked; it or its value is not supported"));
                }
            };
            constraints.push(constraint);
        }
        Ok(Schema(constraints.into()))
    }

    /// Returns a schema with the constraints of both `self` and `other`.
    pub fn merge_with(self, other: Schema) -> Self {
        Schema([&*self.0, &*other.0].concat().into())
    }

    /// Returns the type of all valid non-null values, if there is exactly one. An integer counts as a number.
    pub fn infer_single_type(&self) -> Option<JsonType> {
        let mut allowed = [JsonType::Number, JsonType::String, JsonType::Boolean, JsonType::Object, JsonType::Array]
            .into_iter()
            .filter(|json_type| self.0.iter().all(|constraint| constraint.allows_type(*json_type)));
        let first = allowed.next()?;
        allowed.next().is_none().then_some(first)
    }

    /// Checks `value` against every constraint. An error starts with the value: `-1 is below the minimum of 0`.
    pub fn validate(&self, value: Value) -> Result<(), String> {
        self.0.iter().try_for_each(|constraint| constraint.validate(value))
    }
}

fn parse_keyword<T: serde::de::DeserializeOwned>(keyword: &str, value: &Json) -> Result<T, String> {
    T::deserialize(value).map_err(|error| format!("{keyword}: {error}"))
}

impl JsonType {
    fn matches_value(self, value: Value) -> bool {
        match (self, value) {
            (JsonType::Integer, Value::Float(number)) => number.fract() == 0.0,
            (JsonType::Number | JsonType::Integer, _) => value.as_number().is_some(),
            (JsonType::String, Value::Str(_))
            | (JsonType::Boolean, Value::Bool(_))
            | (JsonType::Null, Value::Null)
            | (JsonType::Object, Value::Map(_))
            | (JsonType::Array, Value::List(_)) => true,
            _ => false,
        }
    }
}

impl Constraint {
    /// Returns false if the constraint excludes every value of `json_type`.
    fn allows_type(&self, json_type: JsonType) -> bool {
        match self {
            Constraint::Types(types) => {
                types.contains(&json_type) || (json_type == JsonType::Number && types.contains(&JsonType::Integer))
            }
            Constraint::AllowedValues(values) => {
                values.iter().any(|json| json_type.matches_value(Value::from_json(&Arena::new(), json)))
            }
            _ => true,
        }
    }

    fn validate(&self, value: Value) -> Result<(), String> {
        let violation = match (self, value) {
            (Constraint::Types(types), _) if !types.iter().any(|json_type| json_type.matches_value(value)) => {
                let names: Vec<_> = types.iter().map(|json_type| format!("{json_type:?}").to_lowercase()).collect();
                format!("is not of type {}", names.join(" or "))
            }
            (Constraint::AllowedValues(allowed), _) if !allowed.iter().any(|json| is_json_equal(json, value)) => {
                format!("is not one of {}", Json::from(allowed.clone()))
            }
            (Constraint::Limit { value_type, limit, valid_orderings, error_phrase }, _)
                if value_type.matches_value(value)
                    && !get_magnitude(value)
                        .partial_cmp(limit)
                        .is_some_and(|order| valid_orderings.contains(&order)) =>
            {
                format!("{error_phrase} {limit}")
            }
            (Constraint::Pattern(StringPattern(pattern)), Value::Str(text)) if !pattern.is_match(text) => {
                format!("does not match {pattern}")
            }
            (Constraint::Base64, Value::Str(text)) if BASE64.decode(text).is_err() => "is not base64".into(),
            (Constraint::RequiredProperties(names), Value::Map(_))
                if let Some(name) = names.iter().find(|name| value.get(name).is_none()) =>
            {
                format!("lacks {name:?}")
            }
            (Constraint::AllowedProperties(names), Value::Map(fields))
                if let Some((name, _)) = fields.iter().find(|(name, _)| !names.iter().any(|known| known == name)) =>
            {
                format!("cannot have {name:?}")
            }
            (Constraint::Property(name, schema), _) if let Some(property) = value.get(name) => {
                return schema.validate(property).map_err(|error| format!("in {name:?}, {error}"));
            }
            (Constraint::Items(schema), Value::List(items)) => {
                return items.iter().try_for_each(|item| schema.validate(*item));
            }
            _ => return Ok(()),
        };
        Err(format!("{:.80} {violation}", value.to_string()))
    }
}

/// Returns the quantity that a limit applies to: a number's value, or the length of a string or an array.
fn get_magnitude(value: Value) -> f64 {
    match value {
        Value::Str(text) => text.chars().count() as f64,
        Value::List(items) => items.len() as f64,
        _ => value.as_number().map_or_default(Number::to_f64),
    }
}

/// Compares `json` to `value`. At the top level, `1` equals `1.0`.
fn is_json_equal(json: &Json, value: Value) -> bool {
    match value.as_number() {
        Some(number) => json.as_f64() == Some(number.to_f64()),
        None => Value::from_json(&Arena::new(), json) == value,
    }
}
