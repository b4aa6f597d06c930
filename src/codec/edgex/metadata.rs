//! [`EventMetadata`] splits a decoded event's `$meta` into event and reading metadata, for the EdgeX encoder and the
//! `toSignals` stage.

use hashbrown::HashMap;

use crate::message::{Arena, Field, Value};

/// The contents of `$meta`: the event's own fields, and one object per reading.
#[derive(Default)]
pub struct EventMetadata<'a> {
    /// An object of the fields that do not describe a single reading.
    pub event: Value<'a>,
    /// Each reading's field, indexed by both its exact and its lowercase name.
    readings: HashMap<&'a str, Field<'a>>,
}

impl<'a> EventMetadata<'a> {
    /// Returns whether `field` describes only one reading. `attr` does not: EnOS uses it for the whole record.
    pub fn is_reading_metadata(field: &Field) -> bool {
        is_reading_candidate(field) && field.0 != "attr"
    }

    pub fn new(fields: &'a [Field<'a>], arena: &'a Arena) -> Self {
        let objects = fields.iter().copied().filter(is_reading_candidate);
        let mixed_case = objects.clone().filter(|(name, _)| name.contains(char::is_uppercase));
        let lowercase = mixed_case.map(|field| (&*arena.alloc_str(&field.0.to_lowercase()), field));
        EventMetadata {
            event: Value::from_fields(arena, fields.iter().copied().filter(|field| !Self::is_reading_metadata(field))),
            readings: lowercase.chain(objects.map(|field| (field.0, field))).collect(),
        }
    }

    /// Returns the metadata field of the reading `name`. An exact match takes precedence over a case-insensitive one.
    pub fn find_reading(&self, name: &str) -> Option<Field<'a>> {
        self.readings.get(name).or_else(|| self.readings.get(&*name.to_lowercase())).copied()
    }
}

/// Returns whether a field can describe a reading: it is an object, and is not the event's `tags`.
fn is_reading_candidate((key, value): &Field) -> bool {
    matches!(value, Value::Map(_)) && *key != "tags"
}
