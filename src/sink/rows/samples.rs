//! [`SampleLayout`], the default columns of the file and Postgres sinks.

use super::column::{CellType, ColumnType};
use crate::message::{Message, Path, Value};

const LEADING_COLUMNS: &[(&str, CellType)] = &[
    ("tags", CellType::Text),
    ("signalId", CellType::Text),
    ("signalName", CellType::Text),
    ("adapter", CellType::Text),
    ("instance", CellType::Text),
];
const UNION_VALUE_COLUMNS: &[(&str, CellType)] = &[("value", CellType::Union)];
const TYPED_VALUE_COLUMNS: &[(&str, CellType)] = &[
    ("valueDouble", CellType::Double),
    ("valueLong", CellType::Long),
    ("valueBool", CellType::Bool),
    ("valueString", CellType::Text),
];
const TRAILING_COLUMNS: &[(&str, CellType)] = &[
    ("valueType", CellType::Text),
    ("quality", CellType::Text),
    ("qualityRaw", CellType::Text),
    ("sourceTs", CellType::Text),
    ("serverTs", CellType::Text),
    ("tsMs", CellType::Long),
    ("offset", CellType::Long),
    ("sourcePath", CellType::Text),
    ("sourceComponent", CellType::Text),
    ("sourceInstance", CellType::Text),
];

/// Produces one row per sample of a signal update.
pub struct SampleLayout {
    has_union_value: bool,
    /// The paths of `qualityRaw`, `sourceTs` and `serverTs` within a sample.
    field_paths: [Path; 3],
}

impl SampleLayout {
    pub fn new(has_union_value: bool) -> Self {
        let field_paths = ["qualityRaw", "sourceTs", "serverTs"].map(Path::from_sample_field);
        SampleLayout { has_union_value, field_paths }
    }

    pub fn list_columns(&self) -> Vec<(&'static str, CellType)> {
        let value_columns = if self.has_union_value { UNION_VALUE_COLUMNS } else { TYPED_VALUE_COLUMNS };
        [LEADING_COLUMNS, value_columns, TRAILING_COLUMNS].concat()
    }

    /// Calls `emit_row` with the row of each sample of `message`. `ts_ms` and `offset` describe the message's record.
    pub fn for_each_row<'a, E>(
        &self,
        message: &Message<'a>,
        ts_ms: Value<'a>,
        offset: Value<'a>,
        mut emit_row: impl FnMut(&[Value]) -> Result<(), E>,
    ) -> Result<(), E> {
        let to_text = |value| ColumnType::String.cast_value(value, message.arena).unwrap_or_default();
        let to_text_or_null = |text: &'a str| if text.is_empty() { Value::Null } else { Value::Str(text) };
        let signal = message.body.get("signal").unwrap_or_default();
        let device = message.body.get("device").unwrap_or_default();
        let source = message.envelope.identity;

        let tags = to_text(Some(message.envelope.tags));
        let signal_id = to_text(signal.get("id"));
        let signal_name = to_text(signal.get("name"));
        let adapter = to_text(device.get("adapter"));
        let instance = to_text(device.get("instance"));
        let source_path = to_text_or_null(source.path(message.arena));
        let source_component = to_text_or_null(source.component());
        let source_instance = to_text_or_null(source.instance());

        for &sample in message.samples() {
            let value = if let Value::Map(_) = sample { sample.get("value").unwrap_or_default() } else { sample };
            // `value_index` is an index into `TYPED_VALUE_COLUMNS`.
            let (value_index, type_name, value) = match value {
                Value::Null => (0, "null", value),
                Value::Float(_) => (0, "double", value),
                Value::Int(_) => (1, "long", value),
                Value::Bool(_) => (2, "boolean", value),
                Value::Uint(_) => (3, "ulong", to_text(Some(value))),
                _ => (3, "string", to_text(Some(value))),
            };
            let [double, long, boolean, string] =
                std::array::from_fn(|index| if index == value_index { value } else { Value::Null });
            let value_type = Value::Str(type_name);
            let quality = to_text(sample.get("quality"));
            let [quality_raw, source_ts, server_ts] =
                self.field_paths.each_ref().map(|path| to_text(path.find_first_from(sample, message)));
            #[rustfmt::skip]
            match self.has_union_value {
                true => emit_row(&[
                    tags, signal_id, signal_name, adapter, instance,
                    value,
                    value_type, quality, quality_raw, source_ts, server_ts, ts_ms, offset,
                    source_path, source_component, source_instance,
                ])?,
                false => emit_row(&[
                    tags, signal_id, signal_name, adapter, instance,
                    double, long, boolean, string,
                    value_type, quality, quality_raw, source_ts, server_ts, ts_ms, offset,
                    source_path, source_component, source_instance,
                ])?,
            };
        }
        Ok(())
    }
}
