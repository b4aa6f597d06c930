"""Compares telemetry-processor with Node-RED: the same jobs on the same JSON messages, at QoS 1 through Mosquitto.

Node-RED is installed from npm into target/node-red. Each program runs alone with a new broker, and warms up for two
seconds before the measurement. The exit code is 1 if either does not sustain the rate or produces incorrect output.
"""

import argparse
import contextlib
import gc
import io
import json
import math
import random
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.support.configs import SIGNAL_TOPIC_FILTER, JsonObject, make_route
from tests.support.environment import TestEnvironment
from tests.support.mqtt_client import MqttClient
from tests.support.paths import PROJECT_ROOT
from tests.support.process import LoggedProcess

NODE_RED_VERSION = "5.0.12"
INSTALL_DIRECTORY = PROJECT_ROOT / "target/node-red" / NODE_RED_VERSION
NODE_RED_SCRIPT = INSTALL_DIRECTORY / "node_modules/node-red/red.js"
OUTPUT_TOPIC = "results"
SIGNAL_COUNT = 1000
WARM_UP_SECONDS = 2
MEASURED_SECONDS = 8
# This is long enough for the last window to close. Output that arrives later counts as missing.
DRAIN_SECONDS = 1.5


def generate_updates(count: int) -> list[JsonObject]:
    rng = random.Random(1)

    def make_update(n: int) -> JsonObject:
        name = f"Line.Temp{rng.randrange(SIGNAL_COUNT)}"
        timestamp = "2027-01-01T10:00:00.120Z"
        header = {
            "name": "SouthboundSignalUpdate",
            "version": "1.0",
            "timestamp": timestamp,
            "uuid": str(uuid.UUID(int=n)),
        }
        levels = [{"level": "site", "value": "north"}, {"level": "device", "value": "press"}]
        sample = {
            "value": rng.random() * 100,
            "quality": "GOOD" if n % 10 else "BAD",
            "sourceTs": timestamp,
            "serverTs": timestamp,
        }
        return {
            "header": header,
            "identity": {"hier": levels, "path": "north/press", "component": "opcua", "instance": "plc"},
            "tags": {"site": "north", "line": "4"},
            "body": {
                "signal": {"id": name, "name": name, "address": {"ns": 2, "nodeId": name}},
                "device": {"adapter": "opcua", "instance": "plc"},
                "samples": [sample],
            },
        }

    return [make_update(n) for n in range(count)]


def filter_good_quality(messages: list[JsonObject]) -> list[JsonObject]:
    return [message for message in messages if message["body"]["samples"][0]["quality"] == "GOOD"]


def get_reading(message: JsonObject) -> tuple[str, float]:
    return message["body"]["signal"]["id"], message["body"]["samples"][0]["value"]


def is_downsample_correct(sent: list[JsonObject], bodies: list[JsonObject]) -> bool:
    return bodies == [message["body"] for message in filter_good_quality(sent)[::100]]


def is_rollup_correct(sent: list[JsonObject], bodies: list[JsonObject]) -> bool:
    """Window boundaries depend on the clock, so each result is compared with the next `count` values of its signal."""
    remaining = defaultdict(list)
    for signal, value in map(get_reading, filter_good_quality(sent)):
        remaining[signal].append(value)
    for body in bodies:
        values = remaining[body["signal"]["id"]]
        count = body["agg"]["count"]
        window_values = values[:count]
        del values[:count]
        if not window_values:
            return False
        expected = {
            "avg": statistics.fmean(window_values),
            "max": max(window_values),
            "min": min(window_values),
            "last": window_values[-1],
        }
        if len(window_values) != count or not all(
            math.isclose(body["agg"][name], value) for name, value in expected.items()
        ):
            return False
    return not any(remaining.values())


def is_conversion_correct(sent: list[JsonObject], bodies: list[JsonObject]) -> bool:
    readings = map(get_reading, sent)
    return bodies == [{"signal": s, "tempF": v * 1.8 + 32, "hot": v > 80, "site": "north"} for s, v in readings]


@dataclass
class Job:
    stages: list[JsonObject]
    nodes: list[JsonObject]
    is_output_correct: Callable[[list[JsonObject], list[JsonObject]], bool]


GOOD_STAGE = {"filter": {"quality": "GOOD"}}
GOOD_NODE = {
    "type": "switch",
    "property": "payload.body.samples[0].quality",
    "propertyType": "msg",
    "rules": [{"t": "eq", "v": "GOOD", "vt": "str"}],
}
SAMPLE_JS = """
const device = msg.payload.identity.path, counts = context.get("counts");
const count = counts.get(device) ?? 0;
counts.set(device, count + 1);
return count % 100 === 0 ? msg : null;
"""
WINDOW_TIMER_JS = """
const windows = new Map();
context.set("windows", windows);
let startMs = Date.now();
setInterval(() => {
    const endMs = Date.now();
    for (const { first, sum, max, min, count, last } of windows.values()) {
        const avg = sum / count, { signal, device } = first.body;
        first.body = {
            signal, device, samples: [{ value: avg, quality: "GOOD" }],
            agg: { avg, max, min, count, last }, window: { startMs, endMs, count },
        };
        node.send({ payload: first }, false);
    }
    windows.clear();
    startMs = endMs;
}, 1000);
"""
AGGREGATE_JS = """
const { identity, body } = msg.payload, windows = context.get("windows");
const key = identity.path + "/" + body.signal.id;
let open = windows.get(key);
if (!open) windows.set(key, open = { first: msg.payload, sum: 0, max: -Infinity, min: Infinity, count: 0 });
for (const { value } of body.samples) {
    open.sum += value;
    open.count += 1;
    open.last = value;
    if (value > open.max) open.max = value;
    if (value < open.min) open.min = value;
}
return null;
"""
CONVERT_JS = """
const { body, tags } = msg.payload, value = body.samples[0].value;
msg.payload.body = { signal: body.signal.id, tempF: value * 1.8 + 32, hot: value > 80, site: tags.site };
return msg;
"""
JOBS = {
    "downsample": Job(
        [GOOD_STAGE, {"sample": {"everyN": 100, "by": "identity.device"}}],
        [GOOD_NODE, {"type": "function", "initialize": 'context.set("counts", new Map());', "func": SAMPLE_JS}],
        is_downsample_correct,
    ),
    "rollup": Job(
        [GOOD_STAGE, {"aggregate": {"window": "1s", "fn": ["avg", "max", "min", "count", "last"]}}],
        [GOOD_NODE, {"type": "function", "initialize": WINDOW_TIMER_JS, "func": AGGREGATE_JS}],
        is_rollup_correct,
    ),
    # Every result is published, so that each message has a latency.
    "script": Job(
        [{"script": "#{ signal: body.signal.id, tempF: value * 1.8 + 32.0, hot: value > 80.0, site: tags.site }"}],
        [{"type": "function", "func": CONVERT_JS}],
        is_conversion_correct,
    ),
}


def start_processor(env: TestEnvironment, job: Job) -> LoggedProcess:
    env.start([make_route(*job.stages, subscribe=[SIGNAL_TOPIC_FILTER], publish={"topic": OUTPUT_TOPIC})])
    return env.process


def start_node_red(env: TestEnvironment, job: Job) -> LoggedProcess:
    chain = [
        {"type": "mqtt in", "broker": "broker", "topic": SIGNAL_TOPIC_FILTER, "qos": "1", "datatype": "json"},
        *job.nodes,
        {"type": "mqtt out", "broker": "broker", "topic": OUTPUT_TOPIC, "qos": "1"},
    ]
    flow_nodes = [
        node | {"id": f"n{n}", "z": "tab", "outputs": 1, "wires": [[f"n{n + 1}"]]} for n, node in enumerate(chain)
    ]
    flow_nodes[-1]["wires"] = []
    broker = {"id": "broker", "type": "mqtt-broker", "broker": "127.0.0.1", "port": env.port, "protocolVersion": "5"}
    (env.directory / "flows.json").write_text(json.dumps([{"id": "tab", "type": "tab"}, broker, *flow_nodes]))
    # With both roots disabled, Node-RED serves no editor and opens no port.
    settings = {"httpAdminRoot": False, "httpNodeRoot": False, "uiHost": "127.0.0.1", "telemetry": {"enabled": False}}
    (env.directory / "settings.js").write_text(f"module.exports = {json.dumps(settings)}")
    command = ["node", str(NODE_RED_SCRIPT), "--userDir", str(env.directory), "flows.json"]
    process = LoggedProcess(command, env.directory, log_stdout=True)
    try:
        process.wait_for_log("Connected to broker")
    except TimeoutError:
        process.kill_and_wait()
        raise
    # Node-RED does not log when its subscription is active.
    time.sleep(0.5)
    return process


def publish_at_rate(client: MqttClient, messages: list[tuple[str, str]], rate: int) -> list[float]:
    """Publishes `messages` at a constant `rate` per second, and returns the send time of each."""
    start_time = time.monotonic()
    send_times = []
    for n, (topic, payload) in enumerate(messages):
        time.sleep(max(0, start_time + n / rate - time.monotonic()))
        send_times.append(time.monotonic())
        client.paho.publish(topic, payload, 1)
    return send_times


def measure_job(
    process: LoggedProcess, job: Job, sent: list[JsonObject], rate: int, env: TestEnvironment
) -> str | None:
    """Returns the formatted results, or `None` if the output is late or incorrect."""
    messages = [(f"ecv1/press/opcua/plc/data/{get_reading(m)[0]}", json.dumps(m, separators=(",", ":"))) for m in sent]
    warm_up_count = rate * WARM_UP_SECONDS
    client = env.subscribe(OUTPUT_TOPIC)
    client_socket = client.paho.socket()
    assert isinstance(client_socket, socket.socket)
    client_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    publish_at_rate(client, messages[:warm_up_count], rate)
    cpu_before = process.read_cpu_seconds()
    send_times = publish_at_rate(client, messages[warm_up_count:], rate)
    time.sleep(DRAIN_SECONDS)
    cpu_seconds = process.read_cpu_seconds() - cpu_before
    peak_mib = process.read_memory_mib()
    received = list(client.received.queue)
    is_rate_sustained = send_times[-1] - send_times[0] < MEASURED_SECONDS * 1.05
    if not (
        is_rate_sustained and job.is_output_correct(sent, [json.loads(message.payload)["body"] for message in received])
    ):
        return None
    results = f"{cpu_seconds / len(send_times) * 1e6:7.1f} µs of CPU per message {peak_mib:7.1f} MiB"
    if len(received) == len(sent):
        latencies = [
            message.timestamp - send_time
            for message, send_time in zip(received[warm_up_count:], send_times, strict=True)
        ]
        results += f" {statistics.quantiles(latencies, n=100)[-1] * 1000:7.1f} ms at the 99th percentile"
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--rate", type=int, default=2000, help="messages per second")
    options = parser.parse_args()
    # A garbage collection pauses this script for 100 ms, which would be measured as latency.
    gc.disable()
    if not NODE_RED_SCRIPT.exists():
        npm_flags = ["--silent", "--no-audit", "--no-fund", "--ignore-scripts"]
        subprocess.run(
            ["npm", "install", *npm_flags, "--prefix", INSTALL_DIRECTORY, f"node-red@{NODE_RED_VERSION}"], check=True
        )
    sent = generate_updates(options.rate * (WARM_UP_SECONDS + MEASURED_SECONDS))
    all_correct = True
    print(f"{options.rate:,} messages/s; Node-RED {NODE_RED_VERSION}")
    for name in options.jobs:
        for program, start_program in ("telemetry-processor", start_processor), ("Node-RED", start_node_red):
            with (
                tempfile.TemporaryDirectory() as directory,
                # Closing the environment prints the processor's log.
                contextlib.redirect_stdout(io.StringIO()),
                contextlib.closing(TestEnvironment(Path(directory))) as env,
            ):
                process = start_program(env, JOBS[name])
                try:
                    results = measure_job(process, JOBS[name], sent, options.rate, env)
                finally:
                    process.kill_and_wait()
                log = process.read_log()[-3000:]
            print(f"{name:<11}{program:<20}{results or 'late or incorrect output: ' + log}", flush=True)
            all_correct &= results is not None
    return 0 if all_correct else 1


if __name__ == "__main__":
    sys.exit(main())
