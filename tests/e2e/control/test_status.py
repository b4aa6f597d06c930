"""Failures must be visible in `status`, `get-stats`, the Prometheus metrics and `/readyz`."""

import contextlib
import glob
import json
from typing import Any

import pytest

from tests.support.configs import make_archive_route, make_file_stream, make_route
from tests.support.connections import make_mqtt_connection
from tests.support.environment import TestEnvironment
from tests.support.kafka import MockKafkaCluster
from tests.support.mosquitto import MosquittoBroker
from tests.support.network import fetch_http, find_free_port
from tests.support.paths import ALL_FEATURES_BINARY
from tests.support.polling import wait_until


class MonitoredProcessor:
    """Starts the processor with its health and Prometheus endpoints."""

    def __init__(self, env: TestEnvironment, *config: Any, **sections: Any) -> None:
        self.env = env
        self.health_port = find_free_port()
        self.metrics_port = find_free_port()
        self.sections = sections | {
            "health": {"enabled": True, "port": self.health_port},
            "metricEmission": {"target": "prometheus", "targetConfig": {"port": self.metrics_port}},
        }
        env.start_without_waiting(*config, **self.sections)
        env.wait_for_ping_reply()

    def get_result(self, command: str) -> Any:
        return self.env.send_command(command)["result"]

    def list_connected_routes(self) -> list[str]:
        return [route["instance"] for route in self.get_result("status")["instances"] if route["connected"]]

    def wait_for_problems(self, expected: list[str], status_code: int, *metrics: str) -> None:
        body = "\n".join(["ok" if status_code == 200 else "not ready", *expected])
        wait_until(lambda: fetch_http(self.health_port, "/readyz") == (status_code, body), 60)
        for command in "status", "get-stats":
            problems = self.get_result(command).get("problems", [])
            assert [f"{problem['type']}: {problem['name']}" for problem in problems] == expected
        lines = wait_until(lambda: fetch_http(self.metrics_port, "/metrics"))[1].splitlines()
        for metric in *metrics, f"ready {int(status_code == 200)}":
            assert f"telemetry_processor_{metric}" in lines
        assert fetch_http(self.health_port, "/startupz") == (200, "ok")


def start_broker_that_refuses(env: TestEnvironment, topic_filter: str) -> MosquittoBroker:
    """Uses the dynamic security plugin, because an `acl_file` grants every subscription and only withholds messages."""
    (plugin,) = glob.glob("/usr/lib/*/mosquitto_dynamic_security.so")
    access = {
        "defaultACLAccess": dict.fromkeys(
            ["publishClientSend", "publishClientReceive", "subscribe", "unsubscribe"], True
        ),
        "roles": [{"rolename": "r", "acls": [{"acltype": "subscribeLiteral", "topic": topic_filter, "allow": False}]}],
        "groups": [{"groupname": "anonymous", "roles": [{"rolename": "r"}]}],
        "anonymousGroup": "anonymous",
    }
    access_file = env.directory / "access.json"
    access_file.write_text(json.dumps(access))
    return env.add_broker(f"plugin {plugin}", f"plugin_opt_config_file {access_file}").start()


def test_a_disconnected_source_affects_only_its_routes(env):
    remote = env.add_broker()
    routes = [make_route(), make_route(id="far", source="plc")]
    processor = MonitoredProcessor(env, routes, connections={"plc": make_mqtt_connection(remote)})
    processor.wait_for_problems(["source-disconnected: plc"], 503, 'source_connected{source="plc"} 0')
    assert processor.list_connected_routes() == ["r"]
    assert str(remote.port) in processor.get_result("get-stats")["sources"][1]["lastError"]
    remote.start()
    processor.wait_for_problems([], 200, 'source_connected{source="plc"} 1')
    assert processor.list_connected_routes() == ["r", "far"]


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_a_refused_subscription_is_shown_until_a_reload_removes_it(env, protocol):
    env.protocol = protocol
    env.use_broker(start_broker_that_refuses(env, "closed/#"))
    processor = MonitoredProcessor(env, [make_route(), make_route(id="denied", subscribe=["closed/#"])])
    processor.wait_for_problems(["subscription-refused: local"], 503, 'source_refused_subscriptions{source="local"} 1')
    assert processor.list_connected_routes() == ["r"]
    assert processor.get_result("get-stats")["sources"][0]["refusedSubscriptions"] == ["closed/#"]
    env.reload_config([make_route()], **processor.sections)
    processor.wait_for_problems([], 200)


def test_a_failing_sink_and_a_refused_reload_are_shown_but_stay_ready(env):
    (env.directory / "s").write_text("a file where the sink expects its directory")
    config = [make_archive_route()], [make_file_stream(rollEverySecs=1)]
    processor = MonitoredProcessor(env, *config)
    env.wait_until_ready()
    env.publish_numbers([1])
    env.write_config([make_route({"script": "1 +"})], **processor.sections)
    expected = ["sink-failing: s", "reload-failed: config"]
    processor.wait_for_problems(expected, 200, 'stream_failing{stream="s"} 1', "reload_failed 1")
    (env.directory / "s").unlink()
    env.reload_config(*config, **processor.sections)
    processor.wait_for_problems([], 200, 'stream_failing{stream="s"} 0', "reload_failed 0")


def test_a_kafka_outage_is_shown(env):
    env.binary = ALL_FEATURES_BINARY
    with contextlib.closing(MockKafkaCluster()) as kafka:
        kafka.create_topic("events")
        properties = {"reconnect.backoff.max.ms": 200}
        connection = {"type": "kafka", "bootstrapServers": kafka.bootstrap_servers, "properties": properties}
        processor = MonitoredProcessor(
            env, [make_route(source="k", subscribe=["events"])], connections={"k": connection}
        )
        processor.wait_for_problems([], 200)
        kafka.set_running(False)
        processor.wait_for_problems(["source-disconnected: k"], 503)
        assert processor.list_connected_routes() == []
        kafka.set_running(True)
        processor.wait_for_problems([], 200)
