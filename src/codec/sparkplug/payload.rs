//! Parses a [`Payload`] into [`Metric`]s, whose values stay encoded until their data types are known.

use bumpalo::collections::Vec as ArenaVec;

use super::value::{self, RawValue};
use super::{SparkplugError, decode_name, for_each_field};
use crate::codec::compression::Compression;
use crate::codec::convert::to_unix_ms;
use crate::codec::protobuf::wire::{self, WireValue};
use crate::message::{Arena, Value};

const REBIRTH_METRIC_NAME: &str = "Node Control/Rebirth";
/// The `uuid` of a payload whose `body` is another, compressed payload.
const COMPRESSED_UUID: &[u8] = b"SPBV1.0_COMPRESSED";
/// The maximum number of metrics in a payload or a template. An encoded metric can be 50 times smaller than a parsed one.
const MAX_METRICS: usize = 250_000;
const TOO_MANY_METRICS: SparkplugError = "a payload or template has more than 250,000 metrics";

pub struct Payload<'a> {
    pub timestamp_ms: Option<i64>,
    pub seq: Option<u8>,
    pub metrics: ArenaVec<'a, Metric<'a>>,
}

impl<'a> Payload<'a> {
    /// Parses `bytes`, and expands the payload if it is compressed.
    pub fn parse(arena: &'a Arena, bytes: &'a [u8]) -> Result<Self, SparkplugError> {
        match Self::parse_fields(arena, bytes)? {
            (payload, None) => Ok(payload),
            (wrapper, Some(body)) => wrapper.expand_body(arena, body),
        }
    }

    /// Returns the payload that is compressed in `body`. As in Eclipse Tahu, the wrapper's metric `algorithm` is `GZIP`
    /// or `DEFLATE`, which is the default and denotes the zlib format.
    #[cold]
    fn expand_body(&self, arena: &'a Arena, body: &[u8]) -> Result<Self, SparkplugError> {
        let compression =
            match self.metrics.iter().find(|metric| metric.name == "algorithm").map(|metric| metric.raw_value) {
                None => Compression::Zlib,
                Some(RawValue::Text(name)) if name.eq_ignore_ascii_case(b"DEFLATE") => Compression::Zlib,
                Some(RawValue::Text(name)) if name.eq_ignore_ascii_case(b"GZIP") => Compression::Gzip,
                Some(_) => return Err("the compression algorithm is neither GZIP nor DEFLATE"),
            };
        let expanded = compression.decompress(body).map_err(|error| match error.kind() {
            std::io::ErrorKind::FileTooLarge => "the compressed body expands to more than 16 MiB",
            _ => "the compressed body is corrupt or truncated",
        })?;
        let (payload, None) = Self::parse_fields(arena, arena.alloc_slice_copy(&expanded))? else {
            return Err("the compressed body contains another compressed payload");
        };
        Ok(Payload {
            timestamp_ms: payload.timestamp_ms.or(self.timestamp_ms),
            seq: payload.seq.or(self.seq),
            ..payload
        })
    }

    /// Returns the payload and, if it wraps a compressed one, its `body`.
    #[inline]
    fn parse_fields(arena: &'a Arena, bytes: &'a [u8]) -> Result<(Self, Option<&'a [u8]>), SparkplugError> {
        let mut payload = Payload { timestamp_ms: None, seq: None, metrics: ArenaVec::new_in(arena) };
        let mut is_compressed = false;
        let mut body: &[u8] = &[];
        for_each_field(bytes, |field, wire| {
            match (field, wire) {
                (1, WireValue::Varint(ms)) => payload.timestamp_ms = to_timestamp_ms(ms),
                (2, _) if payload.metrics.len() == MAX_METRICS => return Err(TOO_MANY_METRICS),
                (2, WireValue::Bytes(metric)) => payload.metrics.push(Metric::parse(metric)?),
                (3, WireValue::Varint(seq)) => payload.seq = Some(seq as u8),
                (4, WireValue::Bytes(uuid)) => is_compressed = uuid == COMPRESSED_UUID,
                (5, WireValue::Bytes(bytes)) => body = bytes,
                (1..=4, _) => return Err("a field has the wrong wire type"),
                _ => {}
            }
            Ok(())
        })?;
        Ok((payload, is_compressed.then_some(body)))
    }

    /// Returns the value of the `bdSeq` metric, which correlates an NDEATH with its NBIRTH.
    pub fn find_bd_seq(&self) -> Option<u64> {
        match self.metrics.iter().find(|metric| metric.name == "bdSeq")?.raw_value {
            RawValue::Integer(number) => Some(number),
            _ => None,
        }
    }

    /// Encodes a payload with this payload's timestamp, only `metrics`, and no `seq`.
    pub fn encode_subset(&self, metrics: &[&Metric]) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Some(timestamp_ms) = self.timestamp_ms {
            wire::write_uint(&mut bytes, 1, timestamp_ms as u64);
        }
        for metric in metrics {
            wire::write_bytes(&mut bytes, 2, metric.encoded);
        }
        bytes
    }
}

#[derive(Default)]
pub struct Metric<'a> {
    /// The metric's name, or empty if it has only an alias.
    pub name: &'a str,
    pub alias: Option<u64>,
    pub timestamp_ms: Option<i64>,
    /// The data type, or 0 if it must be taken from the birth.
    pub datatype: u32,
    pub is_historical: bool,
    pub is_transient: bool,
    /// The encoded `PropertySet`.
    properties: &'a [u8],
    raw_value: RawValue<'a>,
    /// The whole encoded metric.
    encoded: &'a [u8],
}

impl<'a> Metric<'a> {
    #[inline]
    fn parse(bytes: &'a [u8]) -> Result<Self, SparkplugError> {
        let mut metric = Metric { encoded: bytes, ..Metric::default() };
        let mut is_null = false;
        for_each_field(bytes, |field, wire| {
            match (field, wire) {
                (1, WireValue::Bytes(text)) => metric.name = decode_name(text)?,
                (2, WireValue::Varint(alias)) => metric.alias = Some(alias),
                (3, WireValue::Varint(ms)) => metric.timestamp_ms = to_timestamp_ms(ms),
                (4, WireValue::Varint(datatype)) => metric.datatype = datatype as u32,
                (5, WireValue::Varint(flag)) => metric.is_historical = flag != 0,
                (6, WireValue::Varint(flag)) => metric.is_transient = flag != 0,
                (7, WireValue::Varint(flag)) => is_null = flag != 0,
                (9, WireValue::Bytes(properties)) => metric.properties = properties,
                (10..=15, _) => metric.raw_value = RawValue::from_scalar_field(field - 10, wire)?,
                (16, WireValue::Bytes(bytes)) => metric.raw_value = RawValue::Bytes(bytes),
                (17, WireValue::Bytes(data_set)) => metric.raw_value = RawValue::DataSet(data_set),
                (18, WireValue::Bytes(template)) => metric.raw_value = RawValue::Template(template),
                (19, WireValue::Bytes(extension)) => metric.raw_value = RawValue::Bytes(extension),
                (1..=19, _) if field != 8 => return Err("a metric's field has the wrong wire type"),
                _ => {}
            }
            Ok(())
        })?;
        Ok(if is_null { Metric { raw_value: RawValue::Null, ..metric } } else { metric })
    }

    pub fn decode_value(&self, arena: &'a Arena, datatype: u32) -> Result<Value<'a>, SparkplugError> {
        self.raw_value.decode_as(arena, datatype)
    }

    /// Returns the metric's properties as an object, which is empty if there are none.
    pub fn decode_properties(&self, arena: &'a Arena) -> Result<Value<'a>, SparkplugError> {
        value::decode_property_set(arena, self.properties, crate::message::MAX_DEPTH / 4)
    }

    /// Returns the members and parameters of a template instance, an empty list for a template definition, or `None`
    /// if the metric is not a template.
    pub fn parse_members(&self) -> Option<Result<Vec<Metric<'a>>, SparkplugError>> {
        let RawValue::Template(template) = self.raw_value else { return None };
        let mut members = Vec::new();
        let mut is_definition = false;
        let result = for_each_field(template, |field, wire| {
            match (field, wire) {
                (2 | 3, _) if members.len() == MAX_METRICS => return Err(TOO_MANY_METRICS),
                (2, WireValue::Bytes(member)) => members.push(Metric::parse(member)?),
                (3, WireValue::Bytes(parameter)) => members.push(Metric::parse_parameter(parameter)?),
                (5, WireValue::Varint(flag)) => is_definition = flag != 0,
                _ => {}
            }
            Ok(())
        });
        Some(result.map(|()| if is_definition { Vec::new() } else { members }))
    }

    fn parse_parameter(bytes: &'a [u8]) -> Result<Self, SparkplugError> {
        let mut metric = Metric::default();
        for_each_field(bytes, |field, wire| {
            match (field, wire) {
                (1, WireValue::Bytes(text)) => metric.name = decode_name(text)?,
                (2, WireValue::Varint(datatype)) => metric.datatype = datatype as u32,
                (3..=8, _) => metric.raw_value = RawValue::from_scalar_field(field - 3, wire)?,
                _ => {}
            }
            Ok(())
        })?;
        Ok(metric)
    }
}

/// Returns the `NCMD` payload that asks a node to publish its births again.
pub fn encode_rebirth_request(now_ms: i64) -> Vec<u8> {
    let mut bytes = Vec::new();
    wire::write_uint(&mut bytes, 1, now_ms as u64);
    wire::write_nested(&mut bytes, 2, |metric| {
        wire::write_bytes(metric, 1, REBIRTH_METRIC_NAME.as_bytes());
        wire::write_uint(metric, 3, now_ms as u64);
        wire::write_uint(metric, 4, value::BOOLEAN.into());
        wire::write_uint(metric, 14, 1);
    });
    bytes
}

/// Returns `None` if `ms` is out of range or is 0, which some nodes send for an unknown time.
fn to_timestamp_ms(ms: u64) -> Option<i64> {
    to_unix_ms(Value::from_u64(ms)).filter(|ms| *ms > 0)
}
