"""`SignalClient`, which lets one test run with signal updates in each wire format."""

from functools import partial
from itertools import groupby
from typing import Any

from tests.support.configs import SIGNAL_TOPIC_FILTER, JsonObject, make_archive_route, make_route
from tests.support.envelopes import decode_envelope, encode_signal_update, make_signal_update
from tests.support.environment import TestEnvironment
from tests.support.mqtt_client import MqttClient

make_signal_route = partial(make_route, subscribe=[SIGNAL_TOPIC_FILTER])
make_signal_archive_route = partial(make_archive_route, subscribe=[SIGNAL_TOPIC_FILTER])


def _format_topic(update: JsonObject) -> str:
    return "ecv1/{path}/{component}/{instance}/data/".format(**update["identity"]) + update["body"]["signal"]["id"]


class SignalClient:
    """Publishes signal updates in `wire_format`, and requires the processor's output to have the same format."""

    def __init__(self, env: TestEnvironment, wire_format: str) -> None:
        self._env = env
        self._wire_format = wire_format

    def publish_updates(self, *updates: JsonObject) -> None:
        for topic, group in groupby(updates, _format_topic):
            self._env.client.publish(topic, (encode_signal_update(update, self._wire_format) for update in group))

    def publish_values(self, *values: Any) -> None:
        """Publishes an update of the signal `temp` for each of `values`."""
        self.publish_updates(*(make_signal_update("temp", value) for value in values))

    def receive_envelopes(self, count: int, client: MqttClient | None = None) -> list[JsonObject]:
        """Returns exactly `count` envelopes from `client`, by default the one that receives `out/#`."""
        decode = partial(decode_envelope, wire_format=self._wire_format)
        return (client or self._env.client).receive_exactly(count, decode)

    def receive_bodies(self, count: int) -> list[JsonObject]:
        return [envelope["body"] for envelope in self.receive_envelopes(count)]

    def receive_values(self, count: int, client: MqttClient | None = None) -> list[Any]:
        """Returns the value of the first sample of each of `count` envelopes."""
        return [envelope["body"]["samples"][0]["value"] for envelope in self.receive_envelopes(count, client)]
