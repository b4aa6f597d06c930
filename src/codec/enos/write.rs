//! [`EnosEncoding`] encodes each [`Reading`] of a message as one EnOS record.

use bumpalo::collections::Vec as ArenaVec;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::codec::convert::to_topic_level;
use crate::codec::{EncodedPayload, Reading};
use crate::message::{Message, Value};

/// The options of EnOS output. An id in a message's `$meta` takes precedence over the one set here.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EnosEncoding {
    /// The layout of each record.
    layout: RecordLayout,
    /// The organisation id, for readings that are not from EnOS.
    org_id: Option<String>,
    /// The model id, for readings that are not from EnOS.
    model_id: Option<String>,
    /// The model's full path, for readings that are not from EnOS.
    model_id_path: Option<String>,
    /// The asset id, for readings that are not from EnOS; by default the message's `identity.device`.
    asset_id: Option<String>,
}

/// The layout of an EnOS record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename = "layout", rename_all = "camelCase")]
enum RecordLayout {
    /// A flat record, which EnOS pipelines read.
    Internal,
    /// A nested record, which EnOS applications read.
    #[default]
    Cal,
}

impl EnosEncoding {
    /// Appends one record per reading to `out`.
    pub fn encode_payloads<'a>(
        &'a self,
        message: &Message<'a>,
        out: &mut ArenaVec<EncodedPayload<'a>>,
    ) -> Result<(), String> {
        let arena = message.arena;
        let meta = Value::Map(message.delivery.meta);
        let resolve_id =
            |key: &'static str, configured: Option<&'a str>| match (meta.get_text(key), configured.unwrap_or_default())
            {
                ("", "") => {
                    Err(format!("an EnOS record needs {key:?}, which is set in neither $meta nor the enos encoding"))
                }
                ("", id) | (id, _) => Ok((key, Value::Str(id))),
            };
        let org = resolve_id("orgId", self.org_id.as_deref())?;
        let model = resolve_id("modelId", self.model_id.as_deref())?;
        let model_path = resolve_id("modelIdPath", self.model_id_path.as_deref())?;
        let asset = resolve_id("assetId", self.asset_id.as_deref().or(Some(message.envelope.identity.device())))?;
        let mut topic = bumpalo::collections::String::with_capacity_in(48, arena);
        topic.push_str(if self.layout == RecordLayout::Cal { "MEASURE_POINT_CAL_" } else { "MEASURE_POINT_INTERNAL_" });
        topic.push_str(to_topic_level(arena, org.1.to_text(arena)));
        let topic = Some(topic.into_bump_str());
        let key = asset.1.as_str();

        // EnOS cannot represent another system's quality codes, so that system's bad readings are omitted.
        let is_from_enos = meta.get("orgId").is_some();
        for reading in Reading::extract_all(message)?.iter().filter(|reading| is_from_enos || reading.is_usable()) {
            let value = ("value", reading.value);
            let time = ("time", Value::Int(reading.timestamp_ms));
            let quality = reading.quality_raw.non_null().filter(|_| is_from_enos).map(|code| ("quality", code));
            let wrap_point = |point| {
                let points = Value::Map(arena.alloc([(reading.name, point)]));
                Value::Map(arena.alloc([("measurepoints", points), time, asset]))
            };
            let mut fields = ArenaVec::with_capacity_in(10, arena);
            fields.extend([org, model, model_path]);
            match self.layout {
                RecordLayout::Internal => {
                    fields
                        .extend([("pointId", Value::Str(reading.name)), asset, time, value].into_iter().chain(quality));
                    fields.extend(["dq", "attr"].into_iter().filter_map(|key| Some((key, meta.get(key)?))));
                }
                RecordLayout::Cal => {
                    let point = quality.map_or(reading.value, |quality| Value::Map(arena.alloc([value, quality])));
                    fields.push(("payload", wrap_point(point)));
                    fields.extend(meta.get("dq").map(|code| ("dq", wrap_point(code))));
                }
            }
            out.push(EncodedPayload { topic, key, body: Value::Map(fields.into_bump_slice()) });
        }
        Ok(())
    }
}
