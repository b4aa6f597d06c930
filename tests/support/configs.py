"""Builds the parts of a processor config. Keyword arguments add or override config keys."""

import json
from typing import Any

from tests.support.paths import PROJECT_ROOT

type JsonObject = dict[str, Any]

COMPONENT_FULL_NAME = "com.mbreissi.edgecommons.TelemetryProcessor"
# The prefix of the command, state and event topics of a processor whose thing name is `gw`.
PROCESSOR_TOPIC = "ecv1/gw/TelemetryProcessor"
SIGNAL_TOPIC_FILTER = "ecv1/+/+/+/data/#"


def make_route(*pipeline: JsonObject, **keys: Any) -> JsonObject:
    """Returns the route `r`, which subscribes to `in/#` and publishes on `out/r`."""
    defaults = {"id": "r", "subscribe": ["in/#"], "target": "local", "publish": {"topic": "out/r"}}
    return defaults | {"pipeline": pipeline} | keys


def make_archive_route(*pipeline: JsonObject, **keys: Any) -> JsonObject:
    """Returns the route `archive`, which subscribes to `in/#` and appends to the stream `s`."""
    return make_route(*pipeline, id="archive", target="stream:s", publish={}) | keys


def make_file_stream(name: str = "s", path: str = "n", buffer: JsonObject | None = None, **sink: Any) -> JsonObject:
    """Returns a stream that writes to the directory `name`. Its only column, `n`, is the message's value at `path`."""
    rows = {"columns": [{"name": "n", "path": path, "type": "long"}]}
    return {"name": name, "sink": {"type": "file", "dir": name, "rows": rows} | sink, "buffer": buffer or {}}


def make_broker_config(port: int, client_id: str, **keys: Any) -> JsonObject:
    """Returns the settings of an MQTT connection to a loopback `port`."""
    return {"host": "127.0.0.1", "port": port, "clientId": client_id} | keys


def read_documented_sink(sink_type: str) -> JsonObject:
    """Returns the example for `sink_type` in docs/streams.md."""
    lines = (PROJECT_ROOT / "docs/streams.md").read_text().splitlines()
    return json.loads(next(line for line in lines if line.startswith(f'{{ "type": "{sink_type}"')))


def read_documented_json(page: str) -> JsonObject:
    """Returns the first JSON code block of docs/`page`."""
    return json.loads((PROJECT_ROOT / "docs" / page).read_text().partition("```json")[2].partition("```")[0])
