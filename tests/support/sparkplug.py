"""Builds Sparkplug B payloads with pysparkplug."""

from typing import Any

import paho.mqtt.client as paho
import pysparkplug
from pysparkplug._protobuf import sparkplug_b_pb2

# pysparkplug calls this method, which had no effect in paho-mqtt 1 and is absent from version 2.
paho.Client.message_retry_set = lambda *_, **__: None  # type: ignore[attr-defined]

SPARKPLUG_TIME_MS = 1_767_225_600_000
SparkplugPayload = sparkplug_b_pb2.Payload  # type: ignore[attr-defined]  # Generated at import time.


def make_metric(name: str | None, data_type: str, value: Any, **fields: Any) -> pysparkplug.Metric:
    return pysparkplug.Metric(SPARKPLUG_TIME_MS, name, pysparkplug.DataType[data_type], value=value, **fields)


def encode_sparkplug_payload(
    seq: int | None, *metrics: pysparkplug.Metric | dict[str, Any], include_types: bool = True
) -> bytes:
    """Encodes `metrics`. A dictionary holds the protobuf fields of a metric whose type pysparkplug lacks."""
    messages = [metric if isinstance(metric, dict) else metric.to_pb(include_types) for metric in metrics]
    return SparkplugPayload(timestamp=SPARKPLUG_TIME_MS, seq=seq, metrics=messages).SerializeToString()
