//! [`TopicTemplate`]: a `publish.topic` whose placeholders are filled from each message.

use crate::config_types::sanitize_token;
use crate::message::{Message, Path, ProcessorIdentity, Value, topic};

/// A topic, split at its per-message placeholders. Template variables are already expanded.
pub struct TopicTemplate {
    placeholders: Vec<Placeholder>,
    /// The literal text after the last placeholder.
    suffix: String,
}

struct Placeholder {
    /// The literal text before the placeholder.
    prefix: String,
    path: Path,
    /// The text to use if the message has no value at `path`. As in other templates, a plain name is
    /// left as written. Any other missing path is an error.
    fallback_text: Option<String>,
    /// The path is `$topic`, whose levels are preserved. Any other value is sanitized to one level.
    is_topic: bool,
}

impl TopicTemplate {
    pub fn new(text: &str, identity: &ProcessorIdentity) -> Result<Self, String> {
        let variables = identity.build_templates();
        let mut segments = text.split('{');
        let mut placeholders = Vec::new();
        let mut literal = segments.next().unwrap_or_default().to_owned();
        for segment in segments {
            let original = format!("{{{segment}");
            let expanded = variables.expand(&original);
            let Some((name, remainder)) = segment.split_once('}').filter(|_| expanded == original) else {
                literal += &expanded;
                continue;
            };
            let path: Path = name.parse()?;
            placeholders.push(Placeholder {
                prefix: std::mem::replace(&mut literal, remainder.into()),
                is_topic: path.selects_same_values(&Path::from_static("$topic")),
                path,
                fallback_text: (!name.contains(['.', '[', '$'])).then(|| format!("{{{name}}}")),
            });
        }
        let mut example: String = placeholders.iter().flat_map(|placeholder| [&placeholder.prefix, "_"]).collect();
        example += &literal;
        check_output_topic(&example, identity.includes_root)?;
        Ok(TopicTemplate { placeholders, suffix: literal })
    }

    /// Returns the topic if it has no placeholders.
    pub fn as_constant(&self) -> Option<&str> {
        self.placeholders.is_empty().then_some(&self.suffix)
    }

    /// Returns the validated topic for `message`. Unless it is constant, it is written to `buffer`.
    #[inline]
    pub fn render_topic<'a>(
        &'a self,
        message: &Message,
        includes_root: bool,
        buffer: &'a mut String,
    ) -> Result<&'a str, String> {
        let Some(first) = self.placeholders.first() else { return Ok(&self.suffix) };
        let is_safe_token = |text: &str| text.bytes().all(|byte| (b'0'..0x7F).contains(&byte) && byte != b'\\');
        buffer.clear();
        for Placeholder { prefix, path, fallback_text, is_topic } in &self.placeholders {
            *buffer += prefix;
            let value = path.find_first(message).and_then(Value::non_null).map(|value| value.to_text(message.arena));
            match (value, fallback_text) {
                (Some(text), _) if *is_topic || is_safe_token(text) => *buffer += text,
                (Some(text), _) => *buffer += &sanitize_token(text),
                (None, Some(fallback_text)) => *buffer += fallback_text,
                (None, None) => return Err(format!("publish.topic needs \"{path}\", which this message lacks")),
            }
        }
        *buffer += &self.suffix;
        if first.prefix.is_empty() && buffer.starts_with('$') {
            // Brokers reserve topics that start with `$` for control, so a message must not select one.
            buffer.replace_range(..1, "_");
        }
        check_output_topic(buffer, includes_root)?;
        Ok(buffer)
    }
}

/// Fails if `topic` is not a valid topic name or has a reserved class.
pub fn check_output_topic(topic: &str, includes_root: bool) -> Result<(), String> {
    topic::check_publishable(topic)?;
    match topic::find_reserved_class(topic, includes_root) {
        Some(class) => {
            Err(format!("cannot publish to {topic:?}: the class {class:?} is reserved; use data, evt or app"))
        }
        None => Ok(()),
    }
}
