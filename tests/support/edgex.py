"""Encodes and decodes EdgeX events and their envelopes as the EdgeX services do."""

import base64
import json
import uuid
from typing import Any

import cbor2

from tests.support.configs import JsonObject

VALUE_KEYS = {"Binary": "binaryValue", "Object": "objectValue", "ObjectArray": "objectValue"}


def make_edgex_reading(name: str, value_type: str, value: Any, **fields: Any) -> JsonObject:
    defaults = {"id": str(uuid.uuid4()), "origin": 1, "deviceName": "demo", "profileName": "demoProfile"}
    content = {"resourceName": name, "valueType": value_type, VALUE_KEYS.get(value_type, "value"): value}
    return defaults | content | fields


def make_edgex_event(*readings: JsonObject, **fields: Any) -> JsonObject:
    names = {"deviceName": "demo", "profileName": "demoProfile", "sourceName": "all"}
    return {"apiVersion": "v3", "id": str(uuid.uuid4()), **names, "origin": 789, "readings": readings} | fields


def make_demo_event(temperature: str = "30") -> JsonObject:
    return make_edgex_event(
        make_edgex_reading("Temperature", "Int64", temperature, origin=123),
        make_edgex_reading("Humidity", "Int64", "20", origin=456),
        tags={"site": "north"},
    )


def encode_edgex_envelope(event: JsonObject, version: int = 3, request: bool = False, cbor: bool = False) -> str:
    """Returns the envelope of EdgeX `version`. With `request`, its payload is an AddEventRequest for `event`."""
    content = {"apiVersion": "v3", "requestId": "", "event": event} if request else event
    encoded = base64.b64encode(cbor2.dumps(content) if cbor else json.dumps(content).encode()).decode()
    content_type = "application/cbor" if cbor else "application/json"
    if version == 2:
        return json.dumps({"ReceivedTopic": "", "CorrelationID": "c", "Payload": encoded, "ContentType": content_type})
    payload = content if version == 4 and not cbor else encoded
    return json.dumps({"correlationID": "c", "errorCode": 0, "payload": payload, "contentType": content_type})


def decode_edgex_envelope(envelope: JsonObject, version: int = 3, request: bool = False) -> JsonObject:
    """Returns the event in `envelope`, and asserts that it passes the validation of EdgeX `version`."""
    payload = envelope["Payload" if version == 2 else "payload"]
    content_type = envelope["ContentType" if version == 2 else "contentType"]
    if content_type == "application/cbor":
        content = cbor2.loads(base64.b64decode(payload, validate=True))
    else:
        assert content_type == "application/json"
        content = payload if version == 4 else json.loads(base64.b64decode(payload, validate=True))
    event = content["event"] if request else content
    assert content["apiVersion"] == event["apiVersion"] == ("v2" if version == 2 else "v3")
    assert uuid.UUID(event["id"]) and (not request or uuid.UUID(content["requestId"]))
    assert all(event[key] for key in ["deviceName", "profileName", "sourceName", "origin", "readings"])
    for reading in event["readings"]:
        assert all(reading[key] for key in ["origin", "deviceName", "resourceName", "profileName"])
    return event


def get_reading_values(event: JsonObject, key: str = "value") -> JsonObject:
    """Maps the resource name of each reading to its field `key`."""
    return {reading["resourceName"]: reading.get(key) for reading in event["readings"]}


def get_event_names(event: JsonObject) -> tuple[str, str, str]:
    return event["profileName"], event["deviceName"], event["sourceName"]
