"""The subcommands that connect to a broker or read a running processor's state."""

import base64
import json
import queue
import random
import subprocess
import threading
import time

import jsonschema
import yaml
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.configs import make_archive_route, make_file_stream, make_route
from tests.support.files import parse_json_lines
from tests.support.markers import with_both_protocols
from tests.support.paths import BINARY, PROJECT_ROOT
from tests.support.polling import wait_until
from tests.support.subcommands import resubmit_dead_letters, run_subcommand

FAILING_SCRIPT = {"script": 'if body.n % 2 == 1 { throw "odd" } body'}
FIXED_SCRIPT = {"script": "body"}


class BackgroundSubcommand:
    """Runs a subcommand until the `with` block exits, and queues the JSON lines that it prints."""

    def __init__(self, env, *arguments):
        pipe = subprocess.PIPE
        self.lines = queue.Queue()
        self.process = subprocess.Popen([BINARY, *arguments], cwd=env.directory, stdout=pipe, stderr=pipe, text=True)
        threading.Thread(target=self._read_output).start()

    def _read_output(self):
        for line in self.process.stdout:
            self.lines.put(json.loads(line))

    def receive_exactly(self, count):
        return [self.lines.get(timeout=20) for _ in range(count)]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait(10)


def open_tap(env, *arguments):
    subcommand = BackgroundSubcommand(env, "tap", *arguments, "-t", "gw")
    assert subcommand.process.stderr.readline().startswith("tapping")
    return subcommand


def test_every_example_config_passes_the_schema():
    schema = json.loads(subprocess.check_output([BINARY, "schema"]))
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    paths = [
        path
        for directory in ("examples", "test-configs", "src/cli/demo")
        for path in (PROJECT_ROOT / directory).rglob("*")
    ]
    documents = {path: yaml.safe_load(path.read_text()) for path in paths if path.suffix in (".json", ".yaml", ".yml")}
    configs = {path: config for path, config in documents.items() if {"component", "streamprocessors"} & {*config}}
    assert len(configs) >= 4
    for path, config in configs.items():
        assert [error.message for error in validator.iter_errors(config)] == [], path

    def is_valid_config(*routes, **sections):
        return validator.is_valid(json.loads(json.dumps({"component": {"instances": routes}} | sections)))

    assert is_valid_config(make_route(target={"$env": "TARGET"}), streaming={"streams": [make_file_stream()]})
    assert is_valid_config(messaging={"local": {"endpoint": "h", "port": 1883.0, "clientId": "c"}})
    assert is_valid_config(
        make_route({"filter": {"field": "n", "op": ">=", "value": 1}}), heartbeat={"destination": "ipc"}
    )
    assert not is_valid_config(make_route({"sample": {"evryMs": 1}}))
    assert not is_valid_config(make_route(target={"env": "TARGET"}))
    assert not is_valid_config(streaming={"streams": [make_file_stream(unknownKey="x")]})


def test_ctl_and_top_need_no_valid_routes(env):
    env.start([make_route(), make_archive_route()], [make_file_stream()])
    env.publish_numbers(range(3))
    env.wait_for_input_count(3)
    invalid_config = json.loads((env.directory / "config.json").read_text()) | {"streaming": "half written"}
    invalid_config["messaging"]["northbound"] = {"credentials": {"password": {"$env": "TP_UNSET"}}}
    (env.directory / "draft.json").write_text(json.dumps(invalid_config))
    assert json.loads(run_subcommand(env, "ctl", "pause", "--route", "r", "-c", "draft.json", "-t", "gw")) == {
        "paused": ["r"]
    }
    table = [line.split() for line in run_subcommand(env, "top", "-t", "gw").splitlines()]
    assert table[1] == ["r", "0", "0", "3", "0", "0", "0", "paused"]
    assert table[-1][:2] == ["s", "3"]
    assert 'did you mean "archive"' in run_subcommand(env, "ctl", "flush", "-r", "archiv", "-t", "gw", exit_code=2)
    assert "nothing answered on ecv1/other/" in run_subcommand(
        env, "ctl", "ping", "-t", "other", "--timeout", "1", exit_code=1
    )


def test_top_redraws_scrolls_and_restores_the_terminal(env):
    def run_tmux(*arguments):
        return subprocess.check_output(["tmux", "-S", "socket", *arguments], cwd=env.directory, text=True)

    def capture_screen():
        return [line.split() for line in run_tmux("capture-pane", "-p").splitlines()]

    env.start([make_route(id=f"r{n}") for n in range(6)])
    run_tmux("new-session", "-d", "-x", "70", "-y", "6", f"'{BINARY}' top -t gw; echo exit code $?; sleep 60")
    try:
        wait_until(lambda: [line[:1] for line in capture_screen()[:4]] == [["gw"], [], ["ROUTE"], ["r0"]])
        env.publish_numbers(range(3))
        wait_until(lambda: capture_screen()[3][3:4] == ["3"])
        run_tmux("send-keys", "Down", "Down", "Down")
        wait_until(lambda: capture_screen()[0][:1] == ["r0"])
        run_tmux("send-keys", "q")
        wait_until(lambda: list(filter(None, capture_screen())) == [["exit", "code", "0"]])
    finally:
        run_tmux("kill-server")


def test_record_captures_every_message_once_and_unchanged(env):
    env.client.publish("in/a/old", ["1"], retain=True)
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = ("unit", "°C")
    with BackgroundSubcommand(env, "record", "in/#", "in/+", "--broker", f"127.0.0.1:{env.port}") as recording:
        assert recording.receive_exactly(1)[0] | {"recvMs": 0} == {
            "topic": "in/a/old",
            "payload": "1",
            "recvMs": 0,
            "retained": True,
        }
        env.client.publish("in/a", [b"\xff\x00"], properties=properties)
        env.publish_numbers(range(3000))
        [first] = [line for line in recording.receive_exactly(3001) if "meta" in line]
        assert (base64.b64decode(first["payloadBase64"]), first["meta"]) == (b"\xff\x00", {"unit": "°C"})
    assert recording.process.returncode == 0
    assert recording.process.stderr.read() == "recorded 3002 messages\n"


def test_buffer_subcommand_is_read_only_while_the_daemon_runs(env):
    env.start([make_archive_route()], [make_file_stream()])
    env.send_command("pause", stream="s")
    env.publish_numbers(range(500))
    wait_until(lambda: env.get_stream_stats()["backlog"] == 500)
    assert "in use by another" in run_subcommand(
        env, "replay", "config.json", "/dev/null", "--sinks", "-t", "gw", exit_code=1
    )
    assert parse_json_lines(run_subcommand(env, "buffer", "state/gw", "--json"))[0]["records"] == 500
    env.kill()
    before = {path: path.read_bytes() for path in env.directory.rglob("state/**/*") if path.is_file()}
    exported = run_subcommand(env, "buffer", "state/gw/buffers/s", "--export")
    assert before == {path: path.read_bytes() for path in env.directory.rglob("state/**/*") if path.is_file()}
    (env.directory / "backlog.jsonl").write_text(exported)
    run_subcommand(env, "replay", "config.json", "backlog.jsonl", "--sinks", "-t", "gw")
    assert env.read_numbers() == list(range(500))


@with_both_protocols
def test_tap_reports_each_disposition_and_is_not_routed(env):
    stages = (
        {"filter": {"field": "n", "op": "gt", "value": 0}},
        FAILING_SCRIPT,
        {"aggregate": {"window": 2, "fn": ["count"]}},
    )
    env.start(
        [
            make_route(*stages),
            make_route(id="all", subscribe=["edgecommons/#", "ecv1/+/+/cmd/tap"], target="none", publish={}),
        ]
    )
    with open_tap(env, "r") as route_tap, open_tap(env, "r:1", "--fate", "passed") as stage_tap:
        env.publish_numbers([0, 1, 2, 4])
        tap_events = route_tap.receive_exactly(4)
        assert [(tap_event["fate"], tap_event.get("stage", tap_event.get("target"))) for tap_event in tap_events] == [
            ("dropped", "filter"),
            ("failed", "script"),
            ("held", "aggregate"),
            ("sent", "local"),
        ]
        assert tap_events[0]["message"] == {"n": 0} and "odd" in tap_events[1]["error"]
        assert [tap_event["message"]["n"] for tap_event in stage_tap.receive_exactly(2)] == [2, 4]
    assert env.send_command("get-stats", route="all")["result"]["routes"][0]["in"] == 0
    assert 'did you mean "filter"' in run_subcommand(env, "tap", "r:filtre", "-t", "gw", exit_code=2)


def test_unread_tap_is_bounded_and_expires(env):
    env.start([make_route()])

    def poll_tap(name):
        return env.send_command("tap", route="r", id=name)["body"]

    assert all(poll_tap(str(number))["ok"] for number in range(8))
    assert "8 taps are open" in poll_tap("ninth")["error"]["message"]
    env.publish_numbers(range(600))
    env.wait_for_input_count(600)
    result = poll_tap("0")["result"]
    assert (len(result["sightings"]), result["skipped"]) == (500, 100)

    def try_open_ninth_tap():
        time.sleep(0.5)
        return poll_tap("ninth")["ok"]

    wait_until(try_open_ninth_tap)


def test_resubmit_runs_each_message_once_after_a_fix(env):
    env.start([make_route(FAILING_SCRIPT)])
    env.publish_numbers(range(6))
    env.client.publish("in/a", ["{broken"])
    assert [body["n"] for body in env.client.receive_exactly(3)] == [0, 2, 4]
    wait_until(lambda: len(env.read_dead_letters()) == 4)
    assert resubmit_dead_letters(env, exit_code=1) == {"resubmitted": 4, "failedAgain": 4, "kept": 0}
    env.stop()
    env.start([make_route(FIXED_SCRIPT), make_route(id="other")])
    assert resubmit_dead_letters(env, exit_code=1) == {"resubmitted": 4, "failedAgain": 1, "kept": 0}
    assert resubmit_dead_letters(env, exit_code=1) == {"resubmitted": 1, "failedAgain": 1, "kept": 0}
    assert [body["n"] for body in env.client.receive_exactly(3)] == [1, 3, 5]
    assert [line["raw"] for line in env.read_dead_letters()] == ["{broken"]
    assert 'unknown route "../r"' in run_subcommand(env, "resubmit", "../r", "-t", "gw", exit_code=2)


def test_resubmit_does_not_aggregate_a_window_result_again(env):
    window = {"aggregate": {"window": 2, "fn": ["sum"], "value": "n"}}
    env.start([make_route(window, {"script": 'throw "no"'})])
    env.publish_numbers([1, 2, 3, 4])
    wait_until(lambda: len(env.read_dead_letters()) == 2)
    env.stop()
    env.start([make_route(window)])
    assert resubmit_dead_letters(env, exit_code=1) == {"resubmitted": 0, "failedAgain": 0, "kept": 2}
    env.stop()
    env.start([make_route({"filter": {"field": "n", "op": "exists"}}, window, {"script": "body.agg"})])
    assert resubmit_dead_letters(env) == {"resubmitted": 2, "failedAgain": 0, "kept": 0}
    assert [message["body"] for message in env.client.receive_exactly(2)] == [{"sum": 3}, {"sum": 7}]


def test_resubmit_is_exactly_once_across_kills(env):
    count = 6000
    rng = random.Random(6)
    env.start([make_archive_route({"script": 'throw "no"'})], [make_file_stream()])
    env.publish_numbers(range(count), padding="x" * 500)
    env.wait_for_input_count(count)
    env.stop()
    dead_letter_directory = env.directory / "state/gw/rejected"
    interrupted_count = 0
    slow_filter = {"filter": {"script": "let sum = 0; for i in 0..40000 { sum += i } sum > 0"}}
    for _ in range(5):
        env.start([make_archive_route(slow_filter, FIXED_SCRIPT)], [make_file_stream()])
        with BackgroundSubcommand(env, "resubmit", "archive", "--json", "-t", "gw"):
            if any(dead_letter_directory.iterdir()):
                wait_until(lambda: env.get_route_stats()["in"] > 0 or not any(dead_letter_directory.iterdir()))
            time.sleep(rng.random() / 100)
            env.kill()
        interrupted_count += any(dead_letter_directory.iterdir())
    env.start([make_archive_route(FIXED_SCRIPT)], [make_file_stream()])
    resubmit_dead_letters(env, "archive")
    assert resubmit_dead_letters(env, "archive")["resubmitted"] == 0
    env.stop()
    assert env.read_numbers() == list(range(count)) and interrupted_count > 0


def test_partial_message_that_cannot_be_resubmitted_is_retained(env):
    readings = [
        {"resourceName": name, "valueType": "Int64", "value": value} for name, value in [("a", "1"), ("b", "x")]
    ]
    event = {"apiVersion": "v3", "deviceName": "d", "profileName": "p", "sourceName": "s", "origin": 1}
    env.start([make_route(decode="edgex")])
    env.client.publish("in/a", [{"contentType": "application/json", "payload": event | {"readings": readings}}])
    assert len(env.client.receive_exactly(1)) == 1
    wait_until(env.read_dead_letters)
    assert env.send_command("resubmit", route="r")["result"] == {"resubmitted": 0, "failedAgain": 0, "kept": 1}
    assert env.client.receive_exactly(0) == []
