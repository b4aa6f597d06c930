//! Parses an EnOS record into [`AssetMeasurement`]s, and converts each point to a signal update.

use std::cell::OnceCell;

use bumpalo::collections::Vec as ArenaVec;
use hashbrown::HashMap;

use crate::codec::convert::to_unix_ms;
use crate::codec::{Reading, SignalUpdateBuilder, json};
use crate::message::{Arena, Field, Message, Value};

/// The measurement points of one asset at one timestamp.
struct AssetMeasurement<'a> {
    asset: &'a str,
    timestamp_ms: i64,
    points: &'a [Field<'a>],
    /// The `dq` (data quality) code of each point, by point name.
    quality_codes: &'a [Field<'a>],
}

impl<'a> AssetMeasurement<'a> {
    /// Reads the asset and the timestamp from the keys `assetId` and `time` of `object`.
    fn parse(object: Value<'a>, points: &'a [Field<'a>], quality_codes: &'a [Field<'a>]) -> Result<Self, String> {
        let timestamp_ms = object.get("time").and_then(to_unix_ms).ok_or(r#""time" must be in Unix milliseconds"#)?;
        Ok(AssetMeasurement { asset: get_required_text(object, "assetId")?, timestamp_ms, points, quality_codes })
    }
}

/// Calls `emit` with a signal update for each point. If any part of the record is invalid, nothing is emitted.
pub fn decode(received: &Message, mut emit: impl FnMut(&Message)) -> Result<(), String> {
    let arena = received.arena;
    let format_error = |reason| format!("not an EnOS record: {reason}");
    let record = json::parse_bytes(arena, received.delivery.payload)?;
    let org = get_required_text(record, "orgId").map_err(format_error)?;
    let model = get_required_text(record, "modelId").map_err(format_error)?;
    let record_fields =
        ["orgId", "modelId", "modelIdPath", "attr"].map(|key| record.get(key).map(|value| (key, value)));
    for (index, measurement) in parse_measurements(arena, record).map_err(format_error)?.iter().enumerate() {
        let levels = [("org", org), ("model", model), ("asset", measurement.asset)];
        let mut updates =
            SignalUpdateBuilder::new(received, "enos", &levels).with_uuid_salt(index as u64).without_payload();
        let codes_by_name = OnceCell::<HashMap<_, _>>::new();
        for (point_index, &(name, point)) in measurement.points.iter().enumerate() {
            // Codes are usually in the same order as points. Otherwise they are indexed by name, once.
            let code = match measurement.quality_codes.get(point_index) {
                Some(&(code_name, code)) if code_name == name => Some(code),
                _ => {
                    codes_by_name.get_or_init(|| measurement.quality_codes.iter().copied().collect()).get(name).copied()
                }
            };
            let mut meta = ArenaVec::with_capacity_in(received.delivery.meta.len() + 6, arena);
            meta.extend_from_slice_copy(received.delivery.meta);
            meta.extend(record_fields.into_iter().flatten());
            meta.push(("assetId", Value::Str(measurement.asset)));
            meta.extend(code.map(|code| ("dq", code)));
            let (value, quality_raw) = match (point.get("value"), point.get("quality"), point.fields().len()) {
                (Some(value), Some(quality), 2) => (value, quality),
                _ => (point, Value::Null),
            };
            updates.set_meta(meta.into_bump_slice());
            emit(&updates.build_update(Reading { quality_raw, ..Reading::new(name, value, measurement.timestamp_ms) }));
        }
    }
    Ok(())
}

/// Returns the latest timestamp in the record, in Unix milliseconds.
pub fn read_sent_ms(received: &Message) -> Option<i64> {
    let record = json::parse_bytes(received.arena, received.delivery.payload).ok()?;
    parse_measurements(received.arena, record).ok()?.iter().map(|measurement| measurement.timestamp_ms).max()
}

fn parse_measurements<'a>(arena: &'a Arena, record: Value<'a>) -> Result<ArenaVec<'a, AssetMeasurement<'a>>, String> {
    let mut measurements = ArenaVec::new_in(arena);
    let Some(payload) = record.get("payload") else {
        // An Internal record has a single point at the top level.
        let name = get_required_text(record, "pointId").or_else(|_| get_required_text(record, "measurementId"));
        let name = name.map_err(|_| r#"the record needs a "payload" or a "pointId""#)?;
        let value = record.get("value").ok_or(r#"the record needs a "value""#)?;
        let point =
            Value::from_fields(arena, [("value", value), ("quality", record.get("quality").unwrap_or_default())]);
        let codes = Value::from_fields(arena, record.get("dq").map(|code| (name, code))).fields();
        measurements.push(AssetMeasurement::parse(record, arena.alloc([(name, point)]), codes)?);
        return Ok(measurements);
    };
    // `payload` and `dq` are parallel lists, or a single object each.
    let to_list = |value: Value<'a>| if let Value::List(items) = value { items } else { &*arena.alloc([value]) };
    let mut quality_objects = to_list(record.get("dq").unwrap_or_default()).iter();
    for &object in to_list(payload) {
        let Some(Value::Map(points)) = object.get("measurepoints") else {
            return Err(r#""payload.measurepoints" must be an object"#.into());
        };
        let codes = quality_objects.next().and_then(|codes| codes.get("measurepoints")).unwrap_or_default();
        measurements.push(AssetMeasurement::parse(object, points, codes.fields())?);
    }
    Ok(measurements)
}

fn get_required_text<'a>(object: Value<'a>, key: &str) -> Result<&'a str, String> {
    match object.get_text(key) {
        "" => Err(format!("{key:?} must be a non-empty string")),
        text => Ok(text),
    }
}
