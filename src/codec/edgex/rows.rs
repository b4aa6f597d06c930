//! Extracts [`ReadingRow`]s from a message, applying `dataTemplate`, `dataField` and `fields` of [`EdgexEncoding`].

use bumpalo::collections::{CollectIn, Vec as ArenaVec};

use super::encoding::EdgexEncoding;
use crate::codec::{Reading, get_signal_id};
use crate::message::{Field, Message, Value};

/// The fields of one object or sample, each of which becomes a reading.
pub struct ReadingRow<'a> {
    pub fields: ArenaVec<'a, Field<'a>>,
    /// The input's metadata to preserve, or null if the `metadata` option is unset.
    pub metadata: Value<'a>,
    /// The `origin` of the readings whose metadata has none.
    pub timestamp_ms: i64,
}

impl EdgexEncoding {
    /// Returns one row for an object body, one per element of a list, or one per usable sample of a signal update.
    pub(super) fn extract_rows<'a>(&'a self, message: &Message<'a>) -> Result<Vec<ReadingRow<'a>>, String> {
        let Message { arena, body, .. } = *message;
        let now_ms = message.stage_time.epoch_ms;
        if get_signal_id(message).is_none() {
            let objects = if let Value::List(objects) = body { objects } else { &[body] };
            return objects.iter().map(|&object| self.extract_row(object, now_ms, message)).collect();
        }
        // `dataTemplate` and `dataField` can also refer to the body's other fields, such as `agg`.
        let base_object = if self.data_template.is_some() || self.data_field.is_some() { body } else { Value::Null };
        let is_window = body.get("window").is_some();
        let build_row = |reading: &Reading<'a>| {
            let object = base_object
                .with_fields(arena, [(self.resource_name.as_deref().unwrap_or(reading.name), reading.value)]);
            self.extract_row(object, if is_window { now_ms } else { reading.timestamp_ms }, message)
        };
        Reading::extract_all(message)?.iter().filter(|reading| reading.is_usable()).map(build_row).collect()
    }

    fn extract_row<'a>(
        &'a self,
        mut object: Value<'a>,
        timestamp_ms: i64,
        message: &Message<'a>,
    ) -> Result<ReadingRow<'a>, String> {
        let metadata = self.metadata.as_ref().map(|key| object.get(key).unwrap_or(Value::Map(message.delivery.meta)));
        if let Some(template) = &self.data_template {
            object = template.render(object, message.arena)?;
        }
        if let Some(key) = &self.data_field {
            object = object
                .get(key)
                .ok_or_else(|| format!("dataField needs {key:?}, which is missing from this message"))?;
        }
        if !matches!(object, Value::Map(_) | Value::Null) {
            return Err("an EdgeX event requires an object, whose fields become its readings".into());
        }
        let is_reading = |(key, value): &Field| {
            let is_listed = self.fields.is_empty() || self.fields.iter().any(|listed| listed == key);
            is_listed && value.non_null().is_some() && self.metadata.as_deref() != Some(key)
        };
        let fields = object.fields().iter().copied().filter(is_reading).collect_in(message.arena);
        Ok(ReadingRow { fields, metadata: metadata.unwrap_or_default(), timestamp_ms })
    }
}
