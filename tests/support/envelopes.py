"""EdgeCommons envelopes: conversion between the JSON and the protobuf wire format, and one example in protobuf."""

import json
import uuid
from typing import Any

from tests.support.configs import JsonObject
from tests.support.protobuf import ProtobufMessage, encode_field, encode_map, encode_value

WIRE_FORMATS = ["protobuf", "json"]
SOURCE_TIME = "2026-03-14T09:26:53.589Z"

# The string fields of each message type, by field number.
HEADER_STRINGS = {1: "name", 2: "version", 4: "uuid", 5: "correlation_id", 6: "reply_to"}
LEVEL_STRINGS = {1: "level", 2: "value"}
IDENTITY_STRINGS = {2: "path", 3: "component", 4: "instance"}
SIGNAL_STRINGS = {1: "id", 2: "name"}
SAMPLE_STRINGS = {2: "quality", 4: "sourceTs", 6: "serverTs"}


def make_signal_update(signal_id: str, *values: Any, quality: str = "GOOD", device: str = "press") -> JsonObject:
    """Returns an envelope with one sample for each of `values`."""
    samples = [{"value": value, "quality": quality, "sourceTs": SOURCE_TIME} for value in values]
    levels = [{"level": "device", "value": device}]
    return {
        "header": {"name": "SouthboundSignalUpdate", "version": "1.0", "uuid": str(uuid.uuid4())},
        "identity": {"hier": levels, "path": device, "component": "plc", "instance": "main"},
        "tags": {"site": "north"},
        "body": {"signal": {"id": signal_id, "name": signal_id}, "samples": samples},
    }


def _encode_strings(record: JsonObject, names: dict[int, str]) -> bytes:
    return b"".join(encode_field(number, record[name]) for number, name in names.items() if name in record)


def _decode_strings(message: ProtobufMessage, names: dict[int, str]) -> JsonObject:
    return {name: message.get_string(number) for number, name in names.items() if number in message.fields}


def encode_signal_update(update: JsonObject, wire_format: str) -> bytes:
    """Encodes a result of `make_signal_update` in one of `WIRE_FORMATS`."""
    if wire_format == "json":
        return json.dumps(update).encode()
    identity = b"".join(encode_field(1, _encode_strings(level, LEVEL_STRINGS)) for level in update["identity"]["hier"])
    identity += _encode_strings(update["identity"], IDENTITY_STRINGS)
    body = encode_field(1, _encode_strings(update["body"]["signal"], SIGNAL_STRINGS))
    for sample in update["body"]["samples"]:
        value = encode_field(1, encode_value(sample["value"]))
        body += encode_field(2, value + _encode_strings(sample, SAMPLE_STRINGS))
    header = encode_field(1, _encode_strings(update["header"], HEADER_STRINGS))
    return header + encode_field(2, identity) + encode_map(3, update["tags"]) + encode_field(20, body)


def decode_envelope(payload: bytes, wire_format: str) -> JsonObject:
    """Returns the JSON form of an envelope whose body is a signal update or a structured value."""
    if wire_format == "json":
        return json.loads(payload)
    envelope = ProtobufMessage(payload)
    return {
        "header": _decode_strings(envelope[1], HEADER_STRINGS),
        "identity": _decode_strings(envelope[2], IDENTITY_STRINGS),
        "tags": envelope.get_map(3),
        "body": _decode_signal_body(envelope[20]) if 20 in envelope.fields else envelope[30].decode_value(),
    }


def _decode_signal_body(body: ProtobufMessage) -> JsonObject:
    samples = [
        {"value": sample[1].decode_value()} | _decode_strings(sample, SAMPLE_STRINGS) for sample in body.get_repeated(2)
    ]
    return {"signal": _decode_strings(body[1], SIGNAL_STRINGS), "samples": samples} | body.get_map(100)


def encode_header(name: str, *other_fields: bytes) -> bytes:
    """Encodes the envelope's `header` field, with version 1.0."""
    return encode_field(1, encode_field(1, name) + encode_field(2, "1.0") + b"".join(other_fields))


def make_sink_metadata(payload_format: str) -> dict[str, str]:
    """Returns the metadata that Kinesis and Kafka consumers receive with `PROTOBUF_UPDATE`."""
    entries = {
        "wireKind": "edgecommons-protobuf-v1",
        "sink.payloadFormat": payload_format,
        "header.name": "Telemetry",
        "header.version": "1.0",
        "bodyCase": "southbound_signal_update",
        "identity.path": "oven",
        "identity.component": "plc",
        "identity.instance": "",
        "tags.present": "true",
    } | ({"originalWireKind": "edgecommons-protobuf-v1"} if payload_format == "json" else {})
    return {f"edgecommons.{name}": value for name, value in entries.items()}


PROTOBUF_IDENTITY = encode_field(
    2, encode_field(1, encode_field(1, "device") + encode_field(2, "oven")) + encode_field(3, "plc")
)
_PROTOBUF_SAMPLE = (
    encode_field(1, encode_value(b"\x00\xff"))
    + encode_field(2, "GOOD")
    + encode_field(3, encode_value(192))
    + encode_field(5, 1500)
)
PROTOBUF_UPDATE = (
    encode_header("Telemetry", encode_field(3, 2000))
    + PROTOBUF_IDENTITY
    + encode_map(3, {"site": "north"})
    + encode_field(20, encode_field(1, encode_field(1, "temp")) + encode_field(2, _PROTOBUF_SAMPLE))
)
# `PROTOBUF_UPDATE` as the Kinesis and Kafka sinks write it in JSON.
UPDATE_AS_SINK_JSON = {
    "header": {"name": "Telemetry", "version": "1.0", "timestamp_ms": 2000, "timestamp": "1970-01-01T00:00:02Z"},
    "identity": {"hier": [{"level": "device", "value": "oven"}], "component": "plc", "path": "oven", "instance": ""},
    "tags": {"site": "north"},
    "body": {
        "signal": {"id": "temp"},
        "samples": [{"value": "AP8=", "quality": "GOOD", "quality_raw": 192, "source_ts_ms": 1500}],
    },
    "body_case": "southbound_signal_update",
    "sink_metadata": make_sink_metadata("json"),
}
