"""The console's HTTP API: authentication, validation of drafts, releases and previews."""

import copy
import json
import stat
import time

import pytest

from tests.support.network import find_free_port
from tests.support.polling import wait_until

CONFIG_TEMPLATE = """// Line 4's gateway.
{
  "console": { "port": CONSOLE, "hosts": ["gateway.example"] },
  "messaging": { "local": { "host": "127.0.0.1", "port": BROKER, "clientId": "tp",
                            "credentials": { "username": "tp", "password": "open-sesame" } } },
  "component": {
    "instances": [
      // Keep this one.
      { "id": "r", "subscribe": ["in/#"], "scriptsDir": "scripts",
        "pipeline": [{ "script": "let token = 4711; #{ n: body.n + token }" }],
        "target": "local", "publish": { "topic": "out/r" } },
    ],
  },
  "streaming": {
    "streams": [
      { "name": "k", "sink": { "type": "kafka", "bootstrapServers": "127.0.0.1:CLOSED_PORT", "topic": "t",
                               "properties": { "sasl.password": "hunter2" } } },
    ],
  },
}
"""
NEW_ROUTE = {"id": "new", "subscribe": ["in/#"], "target": "local", "publish": {"topic": "out/new"}}


@pytest.fixture
def config_text(mosquitto):
    ports = {"CONSOLE": find_free_port(), "BROKER": mosquitto.port, "CLOSED_PORT": find_free_port()}
    config_text = CONFIG_TEMPLATE
    for name, port in ports.items():
        config_text = config_text.replace(name, str(port))
    return config_text


@pytest.fixture
def config_file(tmp_path, config_text):
    (tmp_path / "scripts").mkdir()
    path = tmp_path / "scripts/config.json"
    path.write_text(config_text)
    path.chmod(0o640)
    return path


@pytest.fixture
def console(start_console, config_file):
    console = start_console("--platform", "host", "-t", "gw", "-c", "FILE", config_file)
    console.process.wait_for_log("subscribed to")
    return console


def create_draft_with_route(console, *pipeline, **keys):
    draft = console.create_draft()
    draft["config"]["component"]["instances"].append(NEW_ROUTE | {"pipeline": pipeline} | keys)
    return draft


def get_validation_errors(console, draft):
    findings = console.call_api("POST", "validate", draft)["findings"]
    return [(finding["path"][-1], finding["message"]) for finding in findings if finding["severity"] == "error"]


def test_token_host_and_origin_are_checked(console):
    for authorization in (
        "",
        "Bearer ",
        f"Bearer {console.token[:-1]}",
        f"Bearer {console.token}0",
        f"Basic {console.token}",
    ):
        for method, path in ("GET", "/api/config"), ("POST", "/api/release"), ("GET", "/api/none"):
            assert console.send_request(method, path, Authorization=authorization).status == 401
    address = f"127.0.0.1:{console.port}"
    for headers, status in [
        ({"Host": "elsewhere.example"}, 403),
        ({"Host": "127.0.0.1.elsewhere.example"}, 403),
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": f"http://{address}"}, 200),
        ({"Host": "Gateway.example:443"}, 200),
        ({"Host": "[::1]:80"}, 200),
    ]:
        assert [console.send_request("GET", path, **headers).status for path in ("/", "/api/status")] == [status] * 2
    assert "frame-ancestors 'none'" in console.send_request("GET", "/").headers["Content-Security-Policy"]
    assert console.send_request("GET", "/../Cargo.toml").status == 404
    assert console.send_request("POST", "/api/validate", **{"Content-Length": str(9 << 20)}).status == 413
    console.call_api("POST", "rejected", {"name": "../console/token"}, status=400)


def test_token_is_private_and_persists_across_a_restart(console, start_console, config_file):
    assert stat.S_IMODE((console.process.directory / "state/gw/console").stat().st_mode) == 0o700
    console.process.kill_and_wait()
    assert start_console("--platform", "host", "-t", "gw", "-c", "FILE", str(config_file)).token == console.token


def test_release_preserves_secrets_comments_and_file_mode(console, mosquitto, config_text, config_file, subscribe):
    client = subscribe(mosquitto.port, "out/r")
    draft = create_draft_with_route(console)
    draft["config"]["streaming"]["streams"][0]["sink"]["topic"] = "other"
    responses = [console.call_api("POST", "validate", draft), console.call_api("POST", "release", draft)]
    written = config_file.read_text().splitlines()
    assert [line for line in config_text.replace('"t",', '"other",').splitlines() if line not in written] == []
    assert stat.S_IMODE(config_file.stat().st_mode) == 0o640 and "new" in console.get_routes()
    client.publish("in/a", [{"n": 1}])
    assert client.receive_json() == {"n": 4712}

    release_request = {"number": 1, "revision": console.create_draft()["revision"]}
    responses += [console.call_api("GET", name) for name in ("config", "source", "releases")]
    responses += [
        console.call_api("POST", "compare", release_request),
        console.call_api("POST", "rollback", release_request),
    ]
    assert config_file.read_text() == config_text and "new" not in console.get_routes()
    assert not any(secret in json.dumps(responses) for secret in ("sesame", "hunter2", "= 4711"))


def test_secret_must_be_reentered_when_its_endpoint_changes(console, config_file):
    draft = console.create_draft()
    moved_broker = copy.deepcopy(draft)
    moved_broker["config"]["messaging"]["local"]["port"] = find_free_port()
    assert [key for key, _ in get_validation_errors(console, moved_broker)] == ["messaging"]
    sink = draft["config"]["streaming"]["streams"][0]["sink"]
    sink["bootstrapServers"] = f"127.0.0.1:{find_free_port()}"
    assert [key for key, _ in get_validation_errors(console, draft)] == ["sasl.password"]
    console.call_api("POST", "release", draft, status=422)
    sink["properties"]["sasl.password"] = "typed-again"
    console.call_api("PUT", "draft", {"config": draft["config"], "base": {}})
    assert "typed-again" not in json.dumps(console.call_api("GET", "source"))
    console.call_api("POST", "release", draft)
    assert "typed-again" in config_file.read_text() and "hunter2" not in config_file.read_text()


def test_draft_can_read_only_scripts_and_tables(console):
    for name in "outside.rhai", "scripts/inside.rhai", "scripts/notes.txt":
        (console.process.directory / name).write_text("body")
    (console.process.directory / "scripts/link.rhai").symlink_to("../outside.rhai")

    def validate_script_path(file, directory="scripts"):
        return get_validation_errors(
            console, create_draft_with_route(console, {"filter": {"script": {"file": file}}}, scriptsDir=directory)
        )

    assert validate_script_path("inside.rhai") == []
    expected_errors = validate_script_path("missing.rhai")
    assert "scriptsDir that the config file names" in expected_errors[0][1]
    for file in (
        "../outside.rhai",
        str(console.process.directory / "outside.rhai"),
        "link.rhai",
        "notes.txt",
        "config.json",
    ):
        assert validate_script_path(file) == expected_errors
    assert validate_script_path("outside.rhai", ".") == validate_script_path("outside.rhai", None) == expected_errors
    table = {"lookup": {"file": "config.json", "by": "body.n", "into": "row"}}
    assert (
        get_validation_errors(console, create_draft_with_route(console, table, scriptsDir="scripts")) == expected_errors
    )
    for indirect in {"$file": "outside.rhai"}, {"$env": "PATH"}:
        draft = create_draft_with_route(console, {"project": {"set": {"leak": indirect}}})
        assert [key for key, _ in get_validation_errors(console, draft)] == ["leak"]
        console.call_api("POST", "preview", {"draft": draft, "route": "new", "messages": []}, status=422)


def test_rejected_or_failed_release_changes_nothing(console, config_text, config_file):
    console.call_api("POST", "release", create_draft_with_route(console, {"script": "1 +"}), status=422)
    # Validation accepts this buffer path. The error occurs when the running processor opens it.
    draft = create_draft_with_route(console, target="stream:s", publish={})
    stream = {"name": "s", "sink": {"type": "file", "dir": "s"}, "buffer": {"path": "log/buffer"}}
    draft["config"]["streaming"]["streams"].append(stream)
    assert "cannot open a buffer" in console.call_api("POST", "release", draft, status=422)["error"]
    assert config_file.read_text() == config_text and list(console.get_routes()) == ["r"]
    assert [path.name for path in config_file.parent.iterdir()] == ["config.json"]

    draft = create_draft_with_route(console)
    config_file.write_text(config_text + "// By hand.\n")
    console.call_api("POST", "release", draft, status=409)
    config_file.chmod(0o440)
    assert "read-only" in console.call_api("POST", "release", create_draft_with_route(console), status=403)["error"]
    assert config_file.read_text() == config_text + "// By hand.\n"


def test_preview_has_no_side_effects_and_a_time_limit(console, mosquitto, subscribe):
    client = subscribe(mosquitto.port, "out/#")
    messages = [{"topic": "in/a", "payload": payload} for payload in ({"n": 1}, {"n": 5}, "{oops")]
    draft = create_draft_with_route(console, {"filter": {"field": "body.n", "op": "gt", "value": 2}})
    locations = console.call_api("POST", "preview", {"draft": draft, "route": "new", "messages": messages})["places"]
    counts = {
        location: {disposition: summary["count"] for disposition, summary in dispositions.items()}
        for location, dispositions in locations.items()
    }
    assert counts == {"in": {"passed": 3}, "0": {"passed": 1, "dropped": 1}, "out": {"sent": 1, "failed": 1}}
    assert locations["out"]["sent"]["examples"] == [{"topic": "out/new", "target": "local", "message": {"n": 5}}]

    endless_request = {
        "draft": create_draft_with_route(console, {"script": "loop {}"}),
        "route": "new",
        "messages": messages[:1] * 1000,
    }
    assert console.call_api("POST", "preview", endless_request)["ran"] < 1000
    assert client.received.empty() and console.get_routes()["r"]["in"] == 0
    assert console.call_api("POST", "rejected", {"name": "new"}) == []


def test_subscriptions_expire_and_do_not_join_a_shared_group(console, mosquitto, subscribe):
    client = subscribe(mosquitto.port, "out/#")
    client.publish("kept/a", [{"value": 7}], retain=True)
    first = wait_until(
        lambda: (response := console.call_api("POST", "topics", {"filter": "kept/#"}))["names"] and response
    )
    second_query = {"filter": "kept/#", "epoch": first["epoch"], "known": 1, "shown": [0]}
    assert (first["names"], console.call_api("POST", "topics", second_query)["latest"][0]["value"]) == (["kept/a"], "7")

    messages_query = {"filters": ["$share/group/kept/#", "+/a"], "raw": True}
    wait_until(lambda: console.call_api("POST", "messages", messages_query)["messages"])
    client.publish("kept/a", ["8"])
    time.sleep(0.3)
    assert [line["payload"] for line in console.call_api("POST", "messages", messages_query)["messages"]] == [
        '{"value": 7}',
        "8",
    ]
    wait_until(lambda: mosquitto.process.read_log().count(" disconnected.") == 2)


def test_release_preserves_yaml_formatting(tmp_path, start_console, mosquitto):
    yaml_text = f"""# Line 4.
console: {{port: {find_free_port()}}}
messaging:
  local: {{host: 127.0.0.1, port: {mosquitto.port}, clientId: tp}}
component:
  instances:
    # Keep this one.
    - {{id: r, subscribe: [in/#], target: none}}
"""
    file = tmp_path / "config.yaml"
    file.write_bytes(yaml_text.replace("\n", "\r\n").encode())
    console = start_console("--platform", "host", "-c", "FILE", "config.yaml")
    console.call_api("POST", "release", create_draft_with_route(console))
    assert file.read_bytes().decode().startswith((yaml_text + "    - id: new\n").replace("\n", "\r\n"))
    assert list(console.get_routes()) == ["r", "new"]
