//! [`TemplateVariables`] expands `{name}` placeholders in topics and paths.

/// The value of each `{name}` placeholder. If a name occurs twice, its first value is used.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TemplateVariables(Vec<(String, String)>);

impl TemplateVariables {
    /// Creates the variables from `(name, value)` pairs.
    pub fn new<'a>(variables: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        TemplateVariables(variables.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    /// Expands the `template` of a topic or path. [`sanitize_token`] is applied to each value.
    pub fn expand(&self, template: &str) -> String {
        self.replace_placeholders(template, sanitize_token)
    }

    /// Expands `template` with the values unchanged, for text that is data.
    pub fn expand_verbatim(&self, template: &str) -> String {
        self.replace_placeholders(template, str::to_owned)
    }

    /// Replaces the known placeholders in `template` and preserves unknown ones. Expansion is not recursive.
    fn replace_placeholders(&self, template: &str, format_value: fn(&str) -> String) -> String {
        let mut segments = template.split('{');
        let mut expanded = segments.next().unwrap_or_default().to_owned();
        for segment in segments {
            if let Some((name, rest)) = segment.split_once('}')
                && let Some((_, value)) = self.0.iter().find(|(variable, _)| variable == name)
            {
                expanded.extend([&format_value(value), rest]);
            } else {
                expanded.extend(["{", segment]);
            }
        }
        expanded
    }
}

/// Replaces separators, wildcards, control characters and `..` with `_`, so that `text` is a single topic level or
/// path component.
pub fn sanitize_token(text: &str) -> String {
    text.replace(|c: char| matches!(c, '/' | '+' | '#' | '\\') || c.is_control(), "_").replace("..", "_")
}

/// Returns whether `text` is a valid topic level and path component.
pub fn is_token(text: &str) -> bool {
    !text.is_empty() && sanitize_token(text) == text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_known_names_once_with_sanitized_values() {
        let variables = TemplateVariables::new([("site", "../a/#"), ("line", "{site}"), ("site", "shadowed")]);
        assert_eq!(variables.expand("x/{site}/{line}/{yyyy}/{"), "x/__a__/{site}/{yyyy}/{");
        assert_eq!(variables.expand_verbatim("{site} {line}"), "../a/# {site}");
    }
}
