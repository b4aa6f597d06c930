"""Platforms, thing names, and the ENV and CONFIG_COMPONENT config sources."""

import json
import subprocess

import pytest

from tests.support.configs import PROCESSOR_TOPIC, make_route
from tests.support.paths import BINARY
from tests.support.polling import wait_until
from tests.support.protobuf import ProtobufMessage

KUBERNETES_VARIABLES = {"KUBERNETES_SERVICE_HOST": "127.0.0.1"}
THING_NAME_VARIABLES = {"EDGECOMMONS_THING_NAME": "chosen", "POD_NAME": "pod", "AWS_IOT_THING_NAME": "iot"}


@pytest.mark.parametrize(
    ("flags", "environment", "thing"),
    [
        (["--platform", "Host"], {}, "NOT_GREENGRASS"),
        (["--platform", "HOST"], THING_NAME_VARIABLES | KUBERNETES_VARIABLES, "iot"),
        ([], THING_NAME_VARIABLES | KUBERNETES_VARIABLES, "chosen"),
        ([], THING_NAME_VARIABLES | KUBERNETES_VARIABLES | {"EDGECOMMONS_THING_NAME": "", "SVCUID": ""}, "pod"),
        (["-t", "a/b"], THING_NAME_VARIABLES | KUBERNETES_VARIABLES, "a_b"),
        (["--transport", "mqtt"], THING_NAME_VARIABLES | KUBERNETES_VARIABLES | {"SVCUID": "x"}, "iot"),
    ],
)
def test_platform_determines_the_thing_name(env, flags, environment, thing):
    state = env.subscribe("ecv1/+/+/state")
    config = env.make_config([make_route()], health={"enabled": False}, metricEmission={"target": "none"})
    config["component"]["global"] = {"stateDir": "state"}
    env.variables = dict.fromkeys(THING_NAME_VARIABLES, "") | environment | {"CONFIG": json.dumps(config)}
    env.spawn(*flags, "-c", "env")
    assert state.receive_json()["identity"]["path"] == thing
    assert env.read_log().startswith("{") == (thing in ("chosen", "pod", "a_b"))


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--transport IPC", "needs --platform GREENGRASS"),
        ("--platform GREENGRASS", "AWS_GG_NUCLEUS_DOMAIN_SOCKET_FILEPATH_FOR_COMPONENT is not set"),
        ("-c ENV OTHER", "OTHER is not set"),
        ("-c CONFIGMAP . ..data", "cannot be a ConfigMap's key"),
        ("-c CONFIG_COMPONENT", "there is no local broker"),
        ("-c config.json", "--config FILE config.json"),
        ("-c FIEL", 'did you mean "FILE"'),
    ],
)
def test_invalid_flags_are_rejected(tmp_path, flags, reason):
    platform = [] if "--platform" in flags else ["--platform", "host"]
    result = subprocess.run([BINARY, *platform, *flags.split()], cwd=tmp_path, env={}, capture_output=True, text=True)
    assert result.returncode == 2 and reason in result.stderr


def test_integers_may_be_written_as_doubles(env):
    config = env.make_config([make_route({"aggregate": {"window": 2, "fn": ["sum"], "value": "n"}}, maxQueue=5)])
    env.variables = {"DOUBLES": json.dumps(json.loads(json.dumps(config), parse_int=float))}
    env.spawn_on_host("-c", "ENV", "DOUBLES")
    env.wait_until_ready()
    env.publish_numbers([1, 2])
    assert env.client.receive_exactly(1)[0]["body"]["agg"] == {"sum": 3}


def make_config_bundle(route_id, site_name="dallas"):
    site_layer = {"tags": {"site": "dallas", "line": "1"}, "component": {"instances": []}}
    component_layer = {"tags": {"line": "2"}, "component": {"instances": [make_route(id=route_id)]}}
    layers = [
        {"id": "site", "kind": "scope", "scope": {"site": "dallas"}, "config": site_layer},
        {"id": "line", "kind": "scope", "scope": {"site": site_name}, "config": {}},
        {"id": "own", "kind": "component", "component": "TelemetryProcessor", "config": component_layer},
    ]
    body = {"lineageVersion": 1, "catalogVersion": "7", "component": "TelemetryProcessor", "layers": layers}
    return {"header": {"name": "Bundle"}, "body": body}


def test_config_component_source(env):
    server = env.subscribe("ecv1/gw/config/cmd/get-configuration")

    def reply_to_request(reply):
        request = ProtobufMessage(server.receive_message().payload)
        assert (request[1].get_string(1), request[1].get_string(2), 2 in request.fields) == (
            "GetConfiguration",
            "1.0",
            False,
        )
        assert request[30].decode_value() == {"component": "TelemetryProcessor"}
        server.publish(request[1].get_string(6), [reply])

    (env.directory / "messaging.json").write_text(json.dumps({"messaging": env.make_config([])["messaging"]}))
    flags = ["--platform", "host", "-t", "gw", "--transport", "MQTT", "messaging.json", "-c", "CONFIG_COMPONENT"]
    env.spawn(*flags)
    reply_to_request({"header": {"name": "Error"}, "body": {"ok": False, "error": {"code": "NO_CONFIG"}}})
    assert env.process.wait(10) == 1 and "NO_CONFIG" in env.read_log()

    env.spawn(*flags)
    reply_to_request(make_config_bundle("first"))
    env.wait_until_ready()
    assert env.send_command("get-configuration")["result"]["config"]["tags"] == {"site": "dallas", "line": "2"}
    server.publish(f"{PROCESSOR_TOPIC}/cmd/set-config", [make_config_bundle("conflicting", "austin")])
    env.wait_for_log("LINEAGE_SCOPE_CONFLICT")
    assert env.get_route_stats()["id"] == "first"
    server.publish(f"{PROCESSOR_TOPIC}/cmd/set-config", [make_config_bundle("pushed")])
    wait_until(lambda: env.get_route_stats()["id"] == "pushed")

    server.publish(f"{PROCESSOR_TOPIC}/cmd/reload-config", [{"reply_to": "replies"}])
    reply_to_request(make_config_bundle("fetched"))
    assert env.reply_client.receive_exactly(1)[0]["ok"] and env.get_route_stats()["id"] == "fetched"
