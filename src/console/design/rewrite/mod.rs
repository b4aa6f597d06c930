//! Edits the text of a config file so that it parses to a new value, preserving as much of the text as possible.

mod json;
mod yaml;

use serde_json::Value as Json;

use self::yaml::YamlWriter;
use crate::config::ConfigFile;

/// Returns the text of `file`, edited so that it parses to exactly `new_value`.
pub fn rewrite_config(file: &ConfigFile, new_value: &Json) -> Result<String, String> {
    let root = file.clone().parse().map_err(|diagnostic| diagnostic.to_string())?;
    let old_value = root.to_json();
    // The draft's restrictions were checked on `new_value`, so text that parses to anything else must not be used.
    let is_exact = |text: &String| {
        let rewritten = ConfigFile { name: file.name.clone(), text: text.clone() };
        rewritten.parse().is_ok_and(|root| root.to_json() == *new_value)
    };
    let text = if file.is_yaml() {
        let writer = YamlWriter::new(&root);
        let patched = writer.patch_block(&file.text.lines().collect::<Vec<_>>(), &old_value, new_value);
        patched.filter(is_exact).or_else(|| Some(writer.format_block(new_value, 0)).filter(is_exact))
    } else {
        json::patch_text(&file.text, &old_value, new_value).filter(is_exact)
    };
    text.ok_or_else(|| format!("cannot write the draft to {}; check for duplicate keys or too much nesting", file.name))
}

/// Formats an object or array as block YAML, which gives shorter diffs than JSON.
pub fn format_as_yaml(value: &Json) -> String {
    YamlWriter::default().format_block(value, 0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rewrite_routes(name: &str, text: &str, change: impl FnOnce(&mut Vec<Json>)) -> String {
        let file = ConfigFile { name: name.into(), text: text.into() };
        let mut new_value = file.clone().parse().unwrap().to_json();
        change(new_value["routes"].as_array_mut().unwrap());
        rewrite_config(&file, &new_value).unwrap()
    }

    fn edit_routes(routes: &mut Vec<Json>) {
        routes.remove(0);
        routes.swap(0, 1);
        routes[0]["to"] = "far".into();
        routes.push(json!({"id": "d", "script": "a\n  b"}));
    }

    #[test]
    fn json_preserves_comments_and_formatting() {
        let text = r#"// Line 4.
{
  "$schema": "s.json",
  "routes": [
    { "id": "a" },
    // The second.
    { "id": "b", "n": 1.50 },
    { "id": "c", /* why */ "to": "near" },
  ],
}
"#;
        let expected = r#"// Line 4.
{
  "$schema": "s.json",
  "routes": [
    { "id": "c", /* why */ "to": "far" },
    // The second.
    { "id": "b", "n": 1.50 },
    {
      "id": "d",
      "script": "a\n  b",
    },
  ],
}
"#;
        assert_eq!(rewrite_routes("c.json", text, edit_routes), expected);
    }

    #[test]
    fn yaml_preserves_text_outside_changed_items() {
        let text = "# Line 4.\nroutes:\n- id: a\n# The second.\n- {id: b} # short\n# The third.\n- id: c # lost\n  v: 1.10\n\n# End.\nz: 1\n";
        let expected = "# Line 4.\nroutes:\n# The third.\n- id: c\n  v: 1.10\n  to: far\n# The second.\n- {id: b} # short\n\
            - id: d\n  script: |-\n    a\n      b\n\n# End.\nz: 1\n";
        assert_eq!(rewrite_routes("c.yaml", text, edit_routes), expected);
    }

    #[test]
    fn yaml_is_reformatted_when_an_anchor_is_removed() {
        let text = "routes:\n  - &first {id: a}\nalso: *first\n";
        assert_eq!(rewrite_routes("c.yml", text, Vec::clear), "routes: []\nalso:\n  id: a\n");
    }

    #[test]
    fn ambiguous_strings_round_trip() {
        let texts =
            ["", "no", "1.10", "a: b", "- x", " a\nb", "a\n\n", "a\n \nb", "#{ a }", "<<", "\u{85}", "a\r\nb", "é\"\\"];
        for (name, text) in [("c.yaml", "routes: []\n"), ("c.json", r#"{"routes": []}"#)] {
            let written =
                rewrite_routes(name, text, |routes| routes.extend(texts.map(|text| json!({text: [text, [text], {}]}))));
            assert!(written.len() > text.len());
        }
    }
}
