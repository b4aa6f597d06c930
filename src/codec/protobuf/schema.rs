//! A [`RecordSchema`] for each typed message of the envelope (package `edgecommons.v1`), with the fields' JSON names.

use crate::message::BodyCase;

/// The maximum size of an `opaque` body.
pub const MAX_OPAQUE_BYTES: usize = 65_536;

/// The fields of one protobuf message type.
pub type RecordSchema = &'static [FieldSpec];

pub struct FieldSpec {
    pub number: u32,
    pub name: &'static str,
    /// The snake_case name, or empty if it equals `name`.
    pub alias: &'static str,
    pub kind: FieldType,
    pub presence: FieldPresence,
}

#[derive(Clone, Copy)]
pub enum FieldType {
    Text,
    Uint,
    /// Unix milliseconds. If the value is missing, the encoder derives it from the RFC 3339 field with this name.
    TimeOf(&'static str),
    Bool,
    Double,
    /// An `EcValue`, which can contain any value.
    Any,
    TextMap,
    AnyMap,
    Record(RecordSchema),
    Records(RecordSchema),
    /// The map for keys that the schema does not define. Decoding merges its entries into the record.
    Extra,
}

/// Determines whether a decoded record contains a field.
#[derive(Clone, Copy, PartialEq)]
pub enum FieldPresence {
    /// The field is omitted if its value is empty or zero.
    Implicit,
    /// The field is present if it was encoded.
    Explicit,
    /// The field is always present, with its default value if it was not encoded.
    Always,
}

use FieldType::*;

const fn define_field(number: u32, name: &'static str, kind: FieldType) -> FieldSpec {
    FieldSpec { number, name, alias: "", kind, presence: FieldPresence::Implicit }
}

const fn define_optional(number: u32, name: &'static str, kind: FieldType) -> FieldSpec {
    FieldSpec { presence: FieldPresence::Explicit, ..define_field(number, name, kind) }
}

const fn define_required(number: u32, name: &'static str, kind: FieldType) -> FieldSpec {
    FieldSpec { presence: FieldPresence::Always, ..define_field(number, name, kind) }
}

impl FieldSpec {
    const fn with_alias(self, alias: &'static str) -> FieldSpec {
        FieldSpec { alias, ..self }
    }
}

const EXTRA: FieldSpec = define_field(100, "", Extra);

pub const HEADER_FIELD: u32 = 1;
pub const IDENTITY_FIELD: u32 = 2;
pub const TAGS_FIELD: u32 = 3;

/// The envelope's fields other than its header, identity, tags and body.
pub const EXTRA_ENVELOPE_FIELDS: RecordSchema = &[
    define_field(4, "content_type", Text),
    define_field(5, "content_encoding", Text),
    define_optional(6, "schema", Record(BODY_SCHEMA)),
];

pub const HEADER: RecordSchema = &[
    define_field(1, "name", Text),
    define_field(2, "version", Text),
    define_field(3, "timestamp_ms", TimeOf("timestamp")),
    define_field(4, "uuid", Text),
    define_optional(5, "correlation_id", Text),
    define_optional(6, "reply_to", Text),
];

pub const IDENTITY: RecordSchema = &[
    define_field(1, "hier", Records(&[define_field(1, "level", Text), define_field(2, "value", Text)])),
    define_field(2, "path", Text),
    define_field(3, "component", Text),
    define_field(4, "instance", Text),
];

const BODY_SCHEMA: RecordSchema = &[
    define_field(1, "name", Text),
    define_field(2, "version", Text),
    define_field(3, "content_type", Text),
    define_field(4, "descriptor_ref", Text),
    define_field(5, "hash", Text),
];

/// Returns the schema of a typed body, or `None` for a structured, opaque or unknown case.
pub fn get_body_schema(case: BodyCase) -> Option<RecordSchema> {
    match case {
        BodyCase::SIGNAL_UPDATE => Some(SIGNAL_UPDATE),
        BodyCase::STATE => Some(STATE),
        BodyCase::CONFIG => Some(CONFIG),
        BodyCase::METRIC => Some(METRIC),
        BodyCase::EVENT => Some(EVENT),
        BodyCase::COMMAND => Some(COMMAND),
        _ => None,
    }
}

const SIGNAL_UPDATE: RecordSchema =
    &[define_optional(1, "signal", Record(SIGNAL)), define_required(2, "samples", Records(SAMPLE)), EXTRA];

const SIGNAL: RecordSchema =
    &[define_required(1, "id", Text), define_field(2, "name", Text), define_optional(3, "address", Any), EXTRA];

const SAMPLE: RecordSchema = &[
    define_optional(1, "value", Any),
    define_field(2, "quality", Text),
    define_optional(3, "qualityRaw", Any).with_alias("quality_raw"),
    define_optional(4, "sourceTs", Text).with_alias("source_ts"),
    define_optional(5, "sourceTsMs", TimeOf("sourceTs")).with_alias("source_ts_ms"),
    define_optional(6, "serverTs", Text).with_alias("server_ts"),
    define_optional(7, "serverTsMs", TimeOf("serverTs")).with_alias("server_ts_ms"),
    EXTRA,
];

const STATE: RecordSchema = &[
    define_field(1, "status", Text),
    define_optional(2, "uptimeSecs", Uint).with_alias("uptime_secs"),
    define_field(3, "instances", Records(CONNECTIVITY)),
    EXTRA,
];

const CONNECTIVITY: RecordSchema = &[
    define_required(1, "instance", Text),
    define_required(2, "connected", Bool),
    define_optional(3, "detail", Text),
    EXTRA,
];

const CONFIG: RecordSchema = &[define_optional(1, "config", Any), EXTRA];

const METRIC: RecordSchema = &[
    define_field(1, "namespace", Text),
    define_field(2, "metricName", Text).with_alias("metric_name"),
    define_field(3, "timestampMs", Uint).with_alias("timestamp_ms"),
    define_field(4, "dimensions", TextMap),
    define_field(5, "values", Records(METRIC_VALUE)),
    define_field(6, "largeFleetWorkaround", Bool).with_alias("large_fleet_workaround"),
    define_optional(20, "emfProjection", Any).with_alias("emf_projection"),
    EXTRA,
];

const METRIC_VALUE: RecordSchema = &[
    define_field(1, "name", Text),
    define_required(2, "value", Double),
    define_field(3, "unit", Text),
    define_field(4, "storageResolution", Uint).with_alias("storage_resolution"),
];

const EVENT: RecordSchema = &[
    define_field(1, "severity", Text),
    define_field(2, "type", Text),
    define_optional(3, "message", Text),
    define_field(4, "timestamp", Text),
    define_optional(5, "timestampMs", Uint).with_alias("timestamp_ms"),
    define_optional(6, "context", Any),
    define_optional(7, "alarm", Bool),
    define_optional(8, "active", Bool),
    EXTRA,
];

const COMMAND: RecordSchema = &[
    define_field(1, "verb", Text),
    define_optional(2, "payload", Any),
    define_optional(3, "ok", Bool),
    define_optional(4, "result", Any),
    define_optional(
        5,
        "error",
        Record(&[
            define_field(1, "code", Text),
            define_field(2, "message", Text),
            define_field(100, "details", AnyMap),
        ]),
    ),
    EXTRA,
];

/// The field numbers of the members of `EcValue`'s oneof.
pub mod any {
    pub const NULL: u32 = 1;
    pub const BOOL: u32 = 2;
    pub const INT: u32 = 3;
    pub const UINT: u32 = 4;
    pub const DOUBLE: u32 = 5;
    pub const STRING: u32 = 6;
    pub const BYTES: u32 = 7;
    pub const LIST: u32 = 8;
    pub const MAP: u32 = 9;
}
