//! Resolves the references `{"$env": "NAME"}` and `{"$file": "path"}`, each of which may have a `default`.

use std::env::VarError;
use std::path::Path;

use serde_json::{Value as Json, json};

use super::{ConfigNode, NodeContent};
use crate::config_types::{format_unknown_name, read_text_file};
use crate::message::Value;

const REFERENCE_KEYS: [&str; 3] = ["$env", "$file", "$secret"];

/// The type that the text of a reference is converted to.
#[derive(Clone, Copy)]
pub enum ScalarType {
    String,
    Number,
    Boolean,
}

impl ConfigNode {
    /// Returns whether the node is an object with a `$env`, `$file` or `$secret` key.
    pub fn is_reference(&self) -> bool {
        self.members().iter().any(|member| REFERENCE_KEYS.contains(&member.key()))
    }

    /// Reads the variable or file that the node references. Returns `None` if the node is not a reference.
    pub fn resolve_reference(&self) -> Option<Result<String, String>> {
        self.is_reference().then(|| self.read_referenced_text())
    }

    /// Reads the value of this reference and converts it to `expected_type`. If the setting accepts any type,
    /// `expected_type` is `None`, and the value has the type of the `default` or, without one, is a string.
    ///
    /// # Errors
    ///
    /// Fails if the reference is malformed, is unset and has no default, or cannot be converted. The message omits the
    /// value, which may be a secret.
    pub(crate) fn resolve_scalar(&self, expected_type: Option<ScalarType>) -> Result<Json, String> {
        let text = self.read_referenced_text()?;
        let default_type = match self.get("default").map(|default| &default.content) {
            Some(NodeContent::Scalar(Json::Number(_))) => ScalarType::Number,
            Some(NodeContent::Scalar(Json::Bool(_))) => ScalarType::Boolean,
            _ => ScalarType::String,
        };
        let (value, description) = match expected_type.unwrap_or(default_type) {
            ScalarType::String => return Ok(text.into()),
            ScalarType::Number => (Value::Str(&text).to_number().map(|number| json!(number.to_value())), "a number"),
            ScalarType::Boolean => (Value::Str(&text).coerce_bool().map(Json::Bool), "true or false"),
        };
        value.ok_or_else(|| {
            let name = self.get("$env").or(self.get("$file")).and_then(ConfigNode::as_str).unwrap_or_default();
            format!("the value of {name} is not {description}")
        })
    }

    fn read_referenced_text(&self) -> Result<String, String> {
        if self.get("$secret").is_some() {
            return Err(r#"the $secret vault is not read; use {"$env": "NAME"} or {"$file": "path"}"#.into());
        }
        let known_keys = ["$env", "$file", "default"];
        if let Some(member) = self.members().iter().find(|member| !known_keys.contains(&member.key())) {
            return Err(format_unknown_name("key", member.key(), &known_keys));
        }
        let sources: Vec<_> = self.members().iter().filter(|member| member.key() != "default").collect();
        let [source] = sources[..] else { return Err(r#"needs exactly one of "$env" and "$file""#.into()) };
        let name = source.as_str().ok_or_else(|| format!("{:?} must be a string", source.key()))?;
        let default = self.get("default").map(format_default).transpose()?;
        if source.key() == "$env" { read_variable(name, default) } else { read_file(Path::new(name), default) }
    }
}

/// Returns the `default` of a reference as text, as it is written in the config.
fn format_default(default: &ConfigNode) -> Result<String, String> {
    match &default.content {
        NodeContent::Scalar(Json::String(text)) => Ok(text.clone()),
        NodeContent::Scalar(scalar) if !scalar.is_null() => {
            Ok(default.source_text.as_deref().map_or_else(|| scalar.to_string(), String::from))
        }
        _ => Err(r#""default" must be a string, a number, true or false"#.into()),
    }
}

/// Returns the variable `name`. `default` also replaces an empty value, which is how Docker Compose passes on a variable
/// that is unset.
fn read_variable(name: &str, default: Option<String>) -> Result<String, String> {
    match (std::env::var(name), default) {
        (Ok(text), Some(default)) if text.is_empty() => Ok(default),
        (Err(VarError::NotPresent), Some(default)) => Ok(default),
        (Err(VarError::NotUnicode(_)), _) => Err(format!("{name}: the environment variable is not UTF-8")),
        (result, _) => result.map_err(|error| format!("{name}: {error}")),
    }
}

/// Returns the content of `path` without trailing newlines. `default` replaces a missing file, but not an unreadable one.
fn read_file(path: &Path, default: Option<String>) -> Result<String, String> {
    if let Some(default) = default
        && matches!(path.try_exists(), Ok(false))
    {
        return Ok(default);
    }
    Ok(read_text_file(path)?.trim_end_matches('\n').into())
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::config::ConfigFile;

    #[derive(Debug, Default, PartialEq, Deserialize)]
    #[serde(default)]
    struct Settings {
        port: Option<u16>,
        ratio: f64,
        enabled: bool,
        version: String,
        any: Json,
    }

    /// Deserializes `yaml`, in which `FILE` is replaced by the path of a file that contains `content`.
    fn parse_settings(yaml: &str, content: &str) -> Result<Settings, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        let text = yaml.replace("FILE", file.path().to_str().unwrap());
        let result = ConfigFile { name: "c.yaml".into(), text }.deserialize_and_validate(|_, _| ());
        result.map_err(|diagnostics| diagnostics[0].to_json()["message"].as_str().unwrap().to_owned())
    }

    #[test]
    fn converts_to_the_type_of_the_setting() {
        let yaml = "{port: &r {$file: FILE, default: 9}, ratio: *r, enabled: *r, version: *r}";
        let expected = Settings { port: Some(1), ratio: 1.0, enabled: true, version: "1".into(), any: Json::Null };
        assert_eq!(parse_settings(yaml, "1\r\n"), Ok(expected));
        assert_eq!(parse_settings("ratio: {$file: FILE}", " -2.5 ").unwrap().ratio, -2.5);
        assert!(parse_settings("enabled: {$file: FILE}", "True").unwrap().enabled);
    }

    #[test]
    fn uses_the_default_only_if_the_source_is_missing() {
        let yaml = "port: {$env: TP_UNSET, default: 1883}\nversion: {$file: FILE.missing, default: 1.10}";
        let settings = parse_settings(yaml, "").unwrap();
        assert_eq!((settings.port, settings.version.as_str()), (Some(1883), "1.10"));
        let settings = parse_settings("version: {$env: CARGO_PKG_NAME, default: x}", "").unwrap();
        assert_eq!(settings.version, "telemetry-processor");
    }

    #[test]
    fn untyped_setting_takes_the_type_of_the_default() {
        for (default, expected) in [("", json!("007")), (", default: 80", json!(7)), (", default: a", json!("007"))] {
            assert_eq!(parse_settings(&format!("any: {{$file: FILE{default}}}"), "007").unwrap().any, expected);
        }
    }

    #[test]
    fn rejects_invalid_references_without_showing_their_values() {
        for (yaml, expected) in [
            ("port: {$file: FILE}", "is not a number"),
            ("any: {$file: FILE, default: 80}", "is not a number"),
            ("enabled: {$file: FILE}", "is not true or false"),
            ("port: {$env: TP_UNSET}", "TP_UNSET: environment variable not found"),
            ("port: {$env: TP_UNSET, default: 70000}", "from 0 to 65535"),
            ("any: {$env: TP_UNSET, defualt: 80}", r#"did you mean "default"?"#),
            ("any: {$env: TP_UNSET, default: [1]}", r#""default" must be a string"#),
            ("any: {$env: TP_UNSET, $file: FILE}", "needs exactly one"),
            ("any: {$env: [TP_UNSET]}", "must be a string"),
        ] {
            let error = parse_settings(yaml, "8O-secret").unwrap_err();
            assert!(error.contains(expected) && !error.contains("8O-secret"), "{yaml}: {error}");
        }
    }
}
