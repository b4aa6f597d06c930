//! Generates `docs/config.schema.json` and `docs/reference.md` from the config types, and checks that they are current.
//!
//! After changing a config type, run `UPDATE=1 cargo test --test integration reference`.

use std::fmt::Write;

use serde_json::Value as Json;

use crate::support::PROJECT_DIRECTORY;

const PREAMBLE: &str = "\
<!-- Generated from the config's types by `UPDATE=1 cargo test --test integration reference`. -->
# Configuration reference

Every key that a config takes. A key in **bold** is required. [Configuration](configuration.md) has the rules that they share.
";

#[test]
fn generated_files_are_current() {
    let schema = telemetry_processor::offline::derive_schema();
    for (path, text) in
        [("docs/config.schema.json", format!("{schema:#}\n")), ("docs/reference.md", render_reference(&schema))]
    {
        let file = format!("{PROJECT_DIRECTORY}/{path}");
        if std::env::var_os("UPDATE").is_some() {
            std::fs::write(&file, &text).unwrap();
        }
        let is_current = std::fs::read_to_string(&file).is_ok_and(|actual| actual == text);
        assert!(is_current, "{path} is stale; run `UPDATE=1 cargo test --test integration reference`");
    }
}

fn render_reference(schema: &Json) -> String {
    let mut page = ReferencePage { root: schema, sections: vec![("The config".into(), schema)] };
    let mut text = PREAMBLE.to_owned();
    page.write_section(0, &mut text);
    text
}

/// The reference has one section for each object schema, titled after the first key that uses it.
struct ReferencePage<'a> {
    root: &'a Json,
    sections: Vec<(String, &'a Json)>,
}

/// The title of a section, and the name of a key in that section.
type SectionKey<'a> = (&'a str, &'a str);

impl<'a> ReferencePage<'a> {
    /// Appends the section at `index` to `text`, followed by the sections that it links to for the first time.
    fn write_section(&mut self, index: usize, text: &mut String) {
        let (title, object) = self.sections[index].clone();
        let previous_section_count = self.sections.len();
        writeln!(text, "\n## {title}\n").unwrap();
        if !format_description(object).is_empty() && index > 0 {
            writeln!(text, "{}\n", format_description(object)).unwrap();
        }
        text.push_str("| Key | Takes | Meaning |\n|---|---|---|\n");
        let alternatives = list_alternatives(object);
        if alternatives.is_empty() {
            self.write_rows(&title, object, false, text);
        }
        for alternative in alternatives {
            self.write_rows(&title, alternative, true, text);
        }
        for new_index in previous_section_count..self.sections.len() {
            self.write_section(new_index, text);
        }
    }

    /// Appends a table row for each property of `object`. If `object` is one of several alternatives, its keys are
    /// not marked as required, and its description takes precedence over theirs.
    fn write_rows(&mut self, title: &str, object: &'a Json, is_alternative: bool, text: &mut String) {
        for (key, property) in object["properties"].as_object().into_iter().flatten() {
            let is_required = !is_alternative && iter_items(&object["required"]).any(|required| required == key);
            let name = if is_required { format!("**`{key}`**") } else { format!("`{key}`") };
            let mut descriptions = Vec::new();
            let type_text = self.describe_type(property, (title, key), &mut descriptions);

            let schemas =
                is_alternative.then_some(object).into_iter().chain([property, self.resolve_reference(property)]);
            let mut sentences = Vec::from_iter(schemas.map(format_description).find(|text| !text.is_empty()));
            if is_non_empty_default(&property["default"]) {
                sentences.push(format!("Default: `{}`.", property["default"]));
            }
            if !sentences.is_empty() {
                descriptions.insert(0, sentences.join(" "));
            }
            writeln!(text, "| {name} | {type_text} | {} |", descriptions.join("<br>")).unwrap();
        }
    }

    fn resolve_reference(&self, schema: &'a Json) -> &'a Json {
        let pointer = schema["$ref"].as_str().filter(|_| schema["type"].is_null());
        pointer.map_or(schema, |pointer| {
            self.resolve_reference(self.root.pointer(&pointer[1..].replace("%20", " ")).unwrap())
        })
    }

    /// Returns the text of the type column for `schema`, and appends each constant's description to `value_descriptions`.
    fn describe_type(&mut self, schema: &'a Json, key: SectionKey, value_descriptions: &mut Vec<String>) -> String {
        let schema = self.resolve_reference(schema);
        let alternatives = list_alternatives(schema);
        let has_one_key =
            |alternative: &&Json| alternative["properties"].as_object().is_some_and(|keys| keys.len() == 1);
        if schema["properties"].is_object() || (alternatives.len() > 1 && alternatives.iter().all(has_one_key)) {
            return self.link_section(schema, key);
        }
        if let Some(value) = schema.get("const") {
            let description = format_description(schema);
            if !description.is_empty() {
                value_descriptions.push(format!("{}: {description}", format_code_span(value)));
            }
            return format_code_span(value);
        }
        // A payload format is either a constant name or a single-key object that contains its options.
        let (constants, objects): (Vec<&Json>, Vec<_>) =
            alternatives.iter().copied().partition(|alternative| alternative.get("const").is_some());
        let options_link =
            (objects.len() > 1 && objects.iter().all(has_one_key)).then(|| self.link_section(schema, key));
        let inline_alternatives = if options_link.is_some() { constants } else { alternatives };
        let mut type_names: Vec<_> = inline_alternatives
            .into_iter()
            .map(|alternative| self.describe_type(alternative, key, value_descriptions))
            .collect();
        type_names.extend(options_link);
        type_names.extend(iter_items(&schema["enum"]).filter(|value| !value.is_null()).map(format_code_span));
        if type_names.is_empty() {
            let accepts_reference = schema["$ref"] == "#/$defs/Indirect";
            type_names.extend(iter_items(&schema["type"]).filter_map(|name| match name.as_str().unwrap() {
                "string" => Some("text".into()),
                "integer" => Some("whole number".into()),
                "boolean" => Some("true or false".into()),
                "array" => Some(format!("list of {}", self.describe_type(&schema["items"], key, value_descriptions))),
                "object" if accepts_reference => None,
                "object" => Some(format!(
                    "names, each with {}",
                    self.describe_type(&schema["additionalProperties"], key, value_descriptions)
                )),
                "null" => None,
                other => Some(other.into()),
            }));
        }
        let mut unique_names = std::collections::HashSet::new();
        type_names.retain(|name| unique_names.insert(name.clone()));
        if type_names.is_empty() { "any value".into() } else { type_names.join(", ") }
    }

    /// Returns a Markdown link to the section for `object`, and adds that section if it does not exist.
    fn link_section(&mut self, object: &'a Json, (parent_title, key): SectionKey) -> String {
        let index = self.sections.iter().position(|(_, other)| *other == object).unwrap_or(self.sections.len());
        if index == self.sections.len() {
            let tag = object["properties"]["type"]["const"].as_str();
            let mut title = tag.map_or(key.into(), |tag| format!("{tag} {key}"));
            while self.sections.iter().any(|(other, _)| *other == title) {
                title = format!("{parent_title}.{title}");
            }
            self.sections.push((title, object));
        }
        let title = &self.sections[index].0;
        format!("[{title}](#{})", title.to_lowercase().replace('.', "").replace(' ', "-"))
    }
}

fn list_alternatives(schema: &Json) -> Vec<&Json> {
    iter_items(&schema["oneOf"])
        .chain(iter_items(&schema["anyOf"]))
        .filter(|alternative| alternative["type"] != "null")
        .collect()
}

/// Returns the non-null items of an array, or a single non-null `value` itself.
fn iter_items(value: &Json) -> impl Iterator<Item = &Json> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter(|item| !item.is_null())
}

fn format_description(schema: &Json) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}

fn format_code_span(value: &Json) -> String {
    format!("`{}`", value.as_str().map_or(value.to_string(), str::to_owned))
}

fn is_non_empty_default(default: &Json) -> bool {
    !matches!(default.to_string().as_str(), "null" | "[]" | "{}" | "\"\"")
}
