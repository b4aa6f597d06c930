//! [`DataTemplate`] implements the subset of Go templates that `dataTemplate` supports: `{{.field}}` and
//! `{{json .field}}`.

use std::str::FromStr;

use crate::codec::json;
use crate::message::{Arena, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct DataTemplate {
    placeholders: Vec<Placeholder>,
    /// The literal text after the last placeholder.
    suffix: String,
}

#[derive(Clone, Debug, PartialEq)]
struct Placeholder {
    /// The literal text between the previous placeholder and this one.
    prefix: String,
    keys: Vec<String>,
    /// The placeholder is inside a JSON string literal.
    is_quoted: bool,
}

impl FromStr for DataTemplate {
    type Err = String;

    fn from_str(mut rest: &str) -> Result<Self, String> {
        let mut placeholders = Vec::new();
        let mut is_quoted = false;
        while let Some((prefix, after)) = rest.split_once("{{") {
            let (action, remainder) = after.split_once("}}").ok_or("a {{ is not closed")?;
            rest = remainder;
            let path = ["json ", "toJson "].iter().find_map(|name| action.trim().strip_prefix(name)).unwrap_or(action);
            let path = path.trim().strip_prefix('.').filter(|path| !path.contains([' ', '|', '(']));
            let path =
                path.ok_or_else(|| format!("{{{{{action}}}}} is not known; write {{{{.field}}}}, or use a script"))?;
            // An odd number of unescaped quotes opens or closes a string literal.
            is_quoted ^= prefix.replace("\\\\", "").replace("\\\"", "").matches('"').count() % 2 == 1;
            placeholders.push(Placeholder {
                prefix: prefix.into(),
                keys: path.split_terminator('.').map(Into::into).collect(),
                is_quoted,
            });
        }
        Ok(DataTemplate { placeholders, suffix: rest.into() })
    }
}

crate::config_types::from_text!(DataTemplate);

impl DataTemplate {
    /// Substitutes the fields of `row` and parses the result. Each field is JSON-escaped, so its content cannot change
    /// the structure of the result.
    pub fn render<'a>(&self, row: Value<'a>, arena: &'a Arena) -> Result<Value<'a>, String> {
        let mut text = bumpalo::collections::String::new_in(arena);
        for Placeholder { prefix, keys, is_quoted } in &self.placeholders {
            let value = keys.iter().try_fold(row, |value, key| value.get(key));
            let value = value
                .ok_or_else(|| format!("dataTemplate needs .{}, which is missing from this message", keys.join(".")))?;
            let encoded = if *is_quoted { Value::Str(value.to_text(arena)) } else { value }.to_json(arena);
            text.extend([prefix.as_str(), if *is_quoted { &encoded[1..encoded.len() - 1] } else { encoded }]);
        }
        text.push_str(&self.suffix);
        match json::parse_bytes(arena, text.into_bump_str().as_bytes()) {
            Ok(object @ Value::Map(_)) => Ok(object),
            Ok(_) => Err("dataTemplate must give a JSON object".into()),
            Err(error) => Err(format!("the result of dataTemplate is {error}")),
        }
    }
}
