//! [`KeyPaths`], the `by` setting of keyed stages, and [`KeyExtractor`], which computes a message's state key from it.

use serde::de::value::SeqAccessDeserializer;
use serde::de::{Deserialize, Deserializer, Error as _, SeqAccess, Visitor};

use super::StageContext;
use crate::codec::{pack, pack_text};
use crate::message::{Message, Path, Value};

/// A path, or a list of paths.
#[derive(Clone, Debug, PartialEq, schemars::JsonSchema)]
#[schemars(untagged, inline)]
pub enum KeyPaths {
    One(Path),
    Multiple(Vec<Path>),
}

impl KeyPaths {
    /// Returns the paths in `by`, which are none if it is `None`.
    pub fn as_slice(by: Option<&KeyPaths>) -> &[Path] {
        match by {
            None => &[],
            Some(KeyPaths::One(path)) => std::slice::from_ref(path),
            Some(KeyPaths::Multiple(paths)) => paths,
        }
    }

    /// Returns the paths in `by`, or the route's `key` if `by` is `None`.
    pub fn resolve_paths(by: Option<&KeyPaths>, context: &StageContext) -> Vec<Path> {
        if by.is_some() { Self::as_slice(by).to_vec() } else { vec![context.key.clone()] }
    }
}

impl<'de> Deserialize<'de> for KeyPaths {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KeyPathsVisitor)
    }
}

struct KeyPathsVisitor;

impl<'de> Visitor<'de> for KeyPathsVisitor {
    type Value = KeyPaths;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a path, or a list of paths")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<KeyPaths, E> {
        text.parse().map(KeyPaths::One).map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<KeyPaths, A::Error> {
        let paths = Vec::deserialize(SeqAccessDeserializer::new(items))?;
        if paths.is_empty() {
            return Err(A::Error::custom("needs at least one path"));
        }
        Ok(KeyPaths::Multiple(paths))
    }
}

/// Computes the key that selects a message's state in a keyed stage.
#[derive(Clone)]
pub struct KeyExtractor {
    paths: Vec<Path>,
    /// Whether keys start with the sender's identity or topic. A signal id is unique only within one sender.
    includes_source: bool,
    key_buffer: Vec<u8>,
}

impl KeyExtractor {
    pub fn new(by: Option<&KeyPaths>, context: &StageContext) -> Self {
        let paths = KeyPaths::resolve_paths(by, context);
        let signal_id_path = Path::from_static("body.signal.id");
        let includes_source = paths.iter().any(|path| path.selects_same_values(&signal_id_path));
        KeyExtractor { paths, includes_source, key_buffer: Vec::new() }
    }

    pub fn paths(&self) -> &[Path] {
        &self.paths
    }

    /// Returns the text that names the stage `stage_name` and these key paths in an error.
    pub fn format_label(&self, stage_name: &str) -> String {
        format!("{stage_name} by {}", Vec::from_iter(self.paths.iter().map(Path::to_string)).join(", "))
    }

    /// Returns the subject of `message`: an object with the fields that identify its key in a stage's result.
    /// These are `signal`, `device` if the body has one, and `key` if there are several key paths.
    pub fn build_subject<'a>(&self, message: &Message<'a>) -> Value<'a> {
        let Message { arena, body, .. } = *message;
        let key_parts = Value::from_items(arena, self.paths.iter().map(|path| extract_key_part(path, message)));
        let signal = body.get("signal").and_then(Value::non_null).unwrap_or_else(|| {
            let id = match key_parts.items() {
                [part] => *part,
                parts => {
                    let texts = Vec::from_iter(parts.iter().map(|part| part.to_text(arena)));
                    Value::Str(arena.alloc_str(&texts.join("/")))
                }
            };
            Value::from_fields(arena, [("id", id)])
        });
        let fields = [
            ("signal", signal),
            ("device", body.get("device").unwrap_or_default()),
            ("key", if self.paths.len() > 1 { key_parts } else { Value::Null }),
        ];
        Value::from_fields(arena, fields.into_iter().filter(|(_, value)| value.non_null().is_some()))
    }

    /// Returns the key of `message`. Two messages share state if and only if their keys are equal.
    /// Keys are stored in the journal, so their encoding must not change.
    pub fn extract_key(&mut self, message: &Message) -> &[u8] {
        let key = &mut self.key_buffer;
        key.clear();
        let identity = message.envelope.identity;
        if self.includes_source && identity.is_present() {
            for part in [identity.path(message.arena), identity.component(), identity.instance()] {
                pack_text(part, key);
            }
        } else if self.includes_source {
            pack_text(message.delivery.topic, key);
        }
        for path in &self.paths {
            pack(extract_key_part(path, message), key);
        }
        key
    }
}

/// Returns the value at `path`, or the topic of `message` if that value is missing or null.
#[inline]
fn extract_key_part<'a>(path: &Path, message: &Message<'a>) -> Value<'a> {
    path.find_first(message).and_then(Value::non_null).unwrap_or(Value::Str(message.delivery.topic))
}
