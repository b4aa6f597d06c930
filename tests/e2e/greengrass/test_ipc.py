"""Greengrass IPC, against a mock nucleus. AWS's client acts as the other components."""

import contextlib
import json
import os
import platform
import queue
import shutil
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

import pytest
import yaml
from awscrt.exceptions import AwsCrtError
from awsiot import greengrasscoreipc
from awsiot.eventstreamrpc import AccessDeniedError
from awsiot.greengrasscoreipc import model
from awsiot.greengrasscoreipc.clientv2 import GreengrassCoreIPCClientV2

from tests.support.configs import COMPONENT_FULL_NAME, PROCESSOR_TOPIC, make_archive_route, make_file_stream, make_route
from tests.support.envelopes import PROTOBUF_UPDATE, encode_header, encode_signal_update, make_signal_update
from tests.support.greengrass import AUTH_TOKEN, MockNucleus, encode_base64_json
from tests.support.paths import BINARY, PROJECT_ROOT
from tests.support.polling import wait_until
from tests.support.protobuf import ProtobufMessage, encode_field


class PeerComponent(GreengrassCoreIPCClientV2):
    """Another Greengrass component on the same nucleus."""

    def __init__(self, nucleus):
        super().__init__(greengrasscoreipc.connect(ipc_socket=str(nucleus.path), authtoken=AUTH_TOKEN), executor=None)
        self.nucleus = nucleus
        self.operations = []
        self.replies = self.subscribe_topic("replies")

    def subscribe_topic(self, topic):
        received = queue.Queue()
        count = list(self.nucleus.topic_subscriptions.values()).count(topic)
        self.operations += self.subscribe_to_topic(topic=topic, on_stream_event=received.put)
        wait_until(lambda: list(self.nucleus.topic_subscriptions.values()).count(topic) > count)
        return received

    def publish_payload(self, topic, payload):
        content = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        message = model.PublishMessage(binary_message=model.BinaryMessage(message=content))
        self.publish_to_topic(topic=topic, publish_message=message)

    def send_command(self, command):
        self.publish_payload(f"{PROCESSOR_TOPIC}/cmd/{command}", {"reply_to": "replies"})
        return json.loads(receive_payload(self.replies))["result"]


def receive_payload(received):
    return received.get(timeout=20).binary_message.message


@pytest.fixture
def nucleus(env):
    # The path of a Unix socket is limited to 108 bytes, which `tmp_path` can exceed.
    with tempfile.TemporaryDirectory() as directory:
        mock_nucleus = MockNucleus(Path(directory) / "ipc")
        env.variables = mock_nucleus.variables | {"AWS_IOT_THING_NAME": "gw"}
        yield mock_nucleus
        mock_nucleus.stop()


@pytest.fixture
def peer(nucleus):
    with contextlib.closing(PeerComponent(nucleus)) as client:
        yield client


def make_component_config(routes, streams=(), **sections):
    base = {"component": {"instances": routes}, "streaming": {"streams": streams}, "metricEmission": {"target": "none"}}
    return base | sections


def wait_for_subscriptions(nucleus, *filters):
    wait_until(lambda: {*filters, "ecv1/gw/_bcast/cmd/+"} <= set(nucleus.topic_subscriptions.values()))


def deploy_component(env, nucleus, routes, *streams, **sections):
    nucleus.set_configuration({"ComponentConfig": make_component_config(routes, streams, **sections)})
    env.spawn()
    wait_for_subscriptions(nucleus, *routes[0]["subscribe"])


def test_mock_nucleus_is_compatible_with_the_aws_client(nucleus, peer):
    received = peer.subscribe_topic("a/+")
    updates = queue.Queue()
    peer.publish_payload("a/b", b"\0\xff")
    peer.publish_to_topic(
        topic="a/c", publish_message=model.PublishMessage(json_message=model.JsonMessage(message={"n": 1}))
    )
    binary = received.get(timeout=5).binary_message
    text = received.get(timeout=5).json_message
    assert (binary.message, binary.context.topic, text.message, text.context.topic) == (
        b"\0\xff",
        "a/b",
        {"n": 1},
        "a/c",
    )

    peer.publish_to_iot_core(topic_name="up", qos=model.QOS.AT_LEAST_ONCE, payload=b"x")
    assert nucleus.iot_core_messages.get_nowait() == ("up", "1", b"x")

    subscription = peer.subscribe_to_configuration_update(key_path=["k"], on_stream_event=updates.put)
    wait_until(lambda: nucleus.config_subscriptions)
    nucleus.set_configuration({"k": {"n": 5}})
    assert updates.get(timeout=5).configuration_update_event.key_path == ["k"]
    assert peer.get_configuration(key_path=["k"]).value == {"n": 5.0}
    subscription[1].close()

    shadow = {"thing_name": "gw", "shadow_name": "s"}
    with pytest.raises(model.ResourceNotFoundError):
        peer.get_thing_shadow(**shadow)
    peer.update_thing_shadow(**shadow, payload=b'{"state": {"desired": {"a": 1}}}')
    assert json.loads(peer.get_thing_shadow(**shadow).payload) == {"state": {"desired": {"a": 1}}}
    with pytest.raises((AccessDeniedError, AwsCrtError)):
        greengrasscoreipc.connect(ipc_socket=str(nucleus.path), authtoken="wrong")


def test_routes_commands_and_state(env, nucleus, peer):
    outputs = peer.subscribe_topic("out/r")
    state = peer.subscribe_topic(f"{PROCESSOR_TOPIC}/state")
    routes = [make_route({"sample": {"everyN": 1}}, subscribe=["in/#", "in/+"]), make_archive_route(subscribe=["in/a"])]
    deploy_component(env, nucleus, routes, make_file_stream())
    wait_for_subscriptions(nucleus, "in/+", "in/a")
    assert ProtobufMessage(receive_payload(state))[21].get_string(1) == "RUNNING"

    large = {"n": 3, "text": "é" * 500_000}
    peer.publish_payload("in/a", {"n": 1})
    nucleus.publish("in/a", {"jsonMessage": {"message": {"n": 2}}})
    peer.publish_payload("in/a", large)
    peer.publish_payload("in/b", PROTOBUF_UPDATE)
    assert [json.loads(receive_payload(outputs)) for _ in range(3)] == [{"n": 1}, {"n": 2}, large]
    assert ProtobufMessage(receive_payload(outputs))[2].get_string(4) == "r"
    assert [(r["id"], r["in"]) for r in peer.send_command("get-stats")["routes"]] == [("r", 4), ("archive", 3)]

    peer.publish_payload(
        f"{PROCESSOR_TOPIC}/cmd/ping",
        encode_header("ping", encode_field(6, "replies")) + encode_field(25, encode_field(1, "ping")),
    )
    assert ProtobufMessage(receive_payload(peer.replies))[25][4].decode_value()["status"] == "RUNNING"
    env.stop()
    assert env.read_numbers() == [1, 2, 3]
    wait_until(lambda: ProtobufMessage(receive_payload(state))[21].get_string(1) == "STOPPED")
    assert AUTH_TOKEN not in env.read_log()


def test_own_output_does_not_loop(env, nucleus, peer):
    outputs = peer.subscribe_topic("in/again")
    deploy_component(env, nucleus, [make_route(publish={"topic": "in/again"})])
    peer.publish_payload("in/a", PROTOBUF_UPDATE)
    receive_payload(outputs)
    time.sleep(0.3)
    assert peer.send_command("get-stats")["routes"][0]["in"] == 1


def test_iot_core_output_is_buffered_while_the_nucleus_returns_errors(env, nucleus, peer):
    nucleus.injected_errors["PublishToIoTCore"] = "ServiceError"
    deploy_component(env, nucleus, [make_route(target="northbound", publish={"topic": "up"})])
    for n in range(30):
        peer.publish_payload("in/a", {"n": n})
    wait_until(lambda: peer.send_command("get-stats")["streams"][0]["lastError"])
    env.stop()
    nucleus.injected_errors.clear()
    env.spawn()
    assert [nucleus.iot_core_messages.get(timeout=20) for _ in range(30)] == [
        ("up", "1", b'{"n": %d}' % n) for n in range(30)
    ]


def test_authorization_errors_are_reported(env, nucleus, peer):
    nucleus.injected_errors = {"closed/#": "UnauthorizedError", "out/r": "UnauthorizedError"}
    deploy_component(env, nucleus, [make_route(), make_route(id="other", subscribe=["closed/#"])])
    peer.publish_payload("in/a", {"n": 1})
    assert "not authorized" in wait_until(env.read_dead_letters)[0]["error"]
    assert 'subscription-refused: filter "closed/#"' in env.read_log()


def test_configuration_updates_under_load_and_a_restart_of_the_nucleus(env, nucleus):
    def publish_numbers(numbers):
        for n in numbers:
            nucleus.publish("in/a", {"binaryMessage": {"message": encode_base64_json({"n": n})}})

    deploy_component(env, nucleus, [make_archive_route(subscribe=["in/#", "old"])], make_file_stream())
    nucleus.set_configuration(
        {
            "ComponentConfig": make_component_config(
                [make_archive_route(subscribe=["in/a"])], [make_file_stream(rollEverySecs=9)]
            )
        }
    )
    count = 0
    while "reloaded" not in env.read_log():
        publish_numbers(range(count, count + 10))
        count += 10
        time.sleep(0.002)
    wait_until(lambda: "old" not in nucleus.topic_subscriptions.values())
    nucleus.set_configuration({"ComponentConfig": make_component_config([make_archive_route(target="nowhere")])})
    env.wait_for_log("not reloaded")

    nucleus.stop()
    nucleus.set_configuration(
        {
            "ComponentConfig": json.dumps(
                make_component_config([make_archive_route(subscribe=["in/a", "new"])], [make_file_stream()])
            )
        }
    )
    env.wait_for_log("broker-unavailable")
    nucleus.start()
    wait_for_subscriptions(nucleus, "in/a", "new")
    publish_numbers([count])
    peer = PeerComponent(nucleus)
    wait_until(lambda: peer.send_command("get-stats")["routes"][0]["in"] == count + 1)
    peer.close()
    env.stop()
    assert env.read_numbers() == list(range(count + 1))


def test_messages_are_queued_in_memory_while_a_buffer_is_full(env, nucleus, peer):
    deploy_component(
        env, nucleus, [make_archive_route()], make_file_stream(buffer={"maxDiskBytes": 20_000}, rollEverySecs=1)
    )
    peer.publish_payload(f"{PROCESSOR_TOPIC}/cmd/pause", {"stream": "s"})
    for n in range(2000):
        nucleus.publish("in/a", {"jsonMessage": {"message": {"n": n, "pad": os.urandom(100).hex()}}})
    env.wait_for_log("buffer-full")
    time.sleep(1.5)
    assert peer.send_command("get-stats")["routes"][0]["in"] < 2000 and "intake-blocked" not in env.read_log()

    # Beyond 16 MiB the processor drops messages, so that they do not accumulate in the nucleus's memory.
    for _ in range(20):
        peer.publish_payload("in/a", {"n": -1, "text": "x" * (1 << 20)})
    env.wait_for_log("intake-blocked")
    peer.publish_payload(f"{PROCESSOR_TOPIC}/cmd/resume", {"stream": "s"})
    wait_until(lambda: peer.publish_payload("in/a", {"n": -2}) or -2 in env.read_numbers(), 60)
    assert env.read_numbers()[:2016] == [*range(2000), *[-1] * 16]


def test_shadow_config_source(env, nucleus, peer):
    key = ("gw", COMPONENT_FULL_NAME.replace(".", "_"))

    def set_desired_config(routes):
        state = {"ComponentConfig": json.dumps(make_component_config(routes))}
        payload = json.dumps({"state": {"desired": state}}).encode()
        peer.update_thing_shadow(thing_name=key[0], shadow_name=key[1], payload=payload)
        return state

    first = set_desired_config([make_route()])
    env.spawn("-c", "SHADOW")
    wait_until(lambda: nucleus.shadows[key].get("reported") == first)
    set_desired_config([make_route(target="nowhere")])
    env.wait_for_log("not reloaded")
    assert nucleus.shadows[key]["reported"] == first
    second = set_desired_config([make_route(id="second")])
    wait_until(lambda: nucleus.shadows[key]["reported"] == second)
    assert peer.send_command("get-stats")["routes"][0]["id"] == "second"


def test_metrics_for_the_cloudwatch_component(env, nucleus, peer):
    received = peer.subscribe_topic("cloudwatch/metric/put")
    deploy_component(env, nucleus, [make_route()], metricEmission={"target": "cloudwatchcomponent"})
    request = received.get(timeout=20).json_message.message["request"]
    assert (request["namespace"], request["metricData"]["metricName"]) == ("edgecommons", "cpu_usage")


@pytest.mark.parametrize(
    ("environment", "reason"),
    [({"SVCUID": "wrong"}, "refused this component's SVCUID"), ({}, "ResourceNotFoundError")],
)
def test_failure_to_fetch_the_config_is_reported(env, nucleus, environment, reason):
    env.variables |= environment
    env.spawn()
    assert env.process.wait(20) == 1 and reason in env.read_log()


def test_recipe_runs_the_artifacts_of_the_build_script(env, nucleus, peer):
    """Runs build.sh with a mock `cargo` that records its arguments and links to the binary under test."""
    project = env.directory / "project"
    mock_bin_directory = env.directory / "tools"
    shutil.copytree(PROJECT_ROOT / "test-configs", project / "test-configs")
    for name in "build.sh", "recipe.yaml":
        shutil.copy(PROJECT_ROOT / name, project)
    mock_bin_directory.mkdir()
    output_directory = "target/aarch64-unknown-linux-gnu/release"
    link_binary = f'mkdir -p {output_directory}; ln -s "{BINARY}" {output_directory}/telemetry-processor'
    (mock_bin_directory / "cargo").write_text(f'#!/bin/sh\necho "$@" >arguments; {link_binary}\n')
    (mock_bin_directory / "cargo").chmod(0o755)
    build_variables = {"EDGECOMMONS_FEATURES": "greengrass", "EDGECOMMONS_TARGET": "aarch64-unknown-linux-gnu"}
    environment = {"PATH": f"{mock_bin_directory}:{os.environ['PATH']}"} | build_variables
    subprocess.run([project / "build.sh"], env=environment, check=True)
    assert "--no-default-features --features greengrass --target aarch64-" in (project / "arguments").read_text()

    [recipe] = [yaml.safe_load(path.read_text()) for path in (project / "greengrass-build/recipes").iterdir()]
    [manifest] = recipe["Manifests"]
    unpacked = env.directory / "unpacked"
    assert recipe["ComponentName"] == COMPONENT_FULL_NAME and manifest["Platform"]["os"] == platform.system().lower()
    assert recipe["ComponentVersion"] in subprocess.check_output([BINARY, "--version"], text=True)
    artifacts = project / "greengrass-build/artifacts" / COMPONENT_FULL_NAME / recipe["ComponentVersion"]
    assert {Path(artifact["URI"]).name for artifact in manifest["Artifacts"]} == {
        path.name for path in artifacts.iterdir()
    }
    zipfile.ZipFile(artifacts / "scripts.zip").extractall(unpacked / "scripts")

    def expand_variables(text):
        return text.replace("{artifacts:path}", str(artifacts)).replace("{artifacts:decompressedPath}", str(unpacked))

    lifecycle = manifest["Lifecycle"]
    alerts = peer.subscribe_topic("alerts/#")
    nucleus.set_configuration(recipe["ComponentConfiguration"]["DefaultConfiguration"])
    env.variables |= {name: expand_variables(text) for name, text in lifecycle["Setenv"].items()}
    env.binary = "sh"
    env.spawn("-c", expand_variables(lifecycle["Run"]["Script"]))
    wait_for_subscriptions(nucleus, "sensors/+/temperature", "ecv1/+/+/+/data/#")
    # The alert shows that the earlier update has been received too.
    update = encode_signal_update(make_signal_update("temp", 21.5), "protobuf")
    peer.publish_payload("ecv1/oven/plc/main/data/temp", update)
    peer.publish_payload("sensors/oven/temperature", {"celsius": 100})
    assert json.loads(receive_payload(alerts))["fahrenheit"] == 212
    env.stop()
    assert "WARN" not in env.read_log() and list((env.directory / "data").rglob("*.parquet"))
