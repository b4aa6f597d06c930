"""Starts the processor with a `connections` section, for the tests of sources and targets besides the local broker."""

from collections.abc import Sequence
from typing import Any

from tests.support.configs import JsonObject, make_broker_config
from tests.support.environment import TestEnvironment
from tests.support.mosquitto import MosquittoBroker


def make_mqtt_connection(broker: MosquittoBroker, **keys: Any) -> JsonObject:
    return make_broker_config(broker.port, "remote", type="mqtt") | keys


def write_connections_config(
    env: TestEnvironment, connections: JsonObject, routes: Sequence[JsonObject], streams: Sequence[JsonObject] = ()
) -> None:
    env.write_config(routes, streams, connections=connections, component={"global": {"shutdownSecs": 3}})


def start_with_connections(
    env: TestEnvironment,
    connections: JsonObject,
    routes: Sequence[JsonObject],
    streams: Sequence[JsonObject] = (),
    *,
    subscription_count: int = 1,
) -> None:
    """Returns once the processor has logged `subscription_count` subscriptions and its control connection."""
    write_connections_config(env, connections, routes, streams)
    env.spawn_on_host()
    env.process.wait_for_log("subscribed to", subscription_count)
    env.wait_for_log("control: connected")


def collect_config_errors(env: TestEnvironment, connections: JsonObject, routes: Sequence[JsonObject]) -> str:
    """Asserts that the processor exits with code 2, for an invalid config, and returns its log."""
    write_connections_config(env, connections, routes)
    env.spawn_on_host()
    assert env.process.wait(10) == 2
    return env.read_log()
