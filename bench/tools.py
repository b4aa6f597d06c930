"""The speed of `replay`, `test`, `validate` and `buffer --export`, and the CPU time that an open `tap` adds."""

import argparse
import base64
import contextlib
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml

from bench.harness import (
    GOOD_QUALITY_FILTER,
    make_bench_config,
    make_bench_route,
    report_cost,
    report_rate,
    run_with_broker,
)
from bench.load_broker import PUBLISH, SUBSCRIBE, LoadBroker
from bench.packets import SignalUpdates, UpdateSpec, encode_publish
from tests.support.configs import JsonObject
from tests.support.envelopes import WIRE_FORMATS
from tests.support.paths import BINARY
from tests.support.process import read_memory_mib

CAPTURE_BYTES = 10**9
TAP_MESSAGE_COUNT = 1_000_000
PIPELINES: dict[str, list[JsonObject]] = {
    "downsample": [GOOD_QUALITY_FILTER, {"sample": {"everyMs": 1000}}],
    "rollup": [GOOD_QUALITY_FILTER, {"aggregate": {"window": "10s", "fn": ["avg", "min", "max", "count"]}}],
    "forward": [],
}


def generate_capture_payloads(wire_format: str) -> list[tuple[str, JsonObject]]:
    """Returns the topic and the payload field of 20,000 capture lines."""

    def format_payload(payload: bytes) -> JsonObject:
        if wire_format == "json":
            return {"payload": payload.decode()}
        return {"payloadBase64": base64.b64encode(payload).decode()}

    updates = SignalUpdates(UpdateSpec(wire_format), 20_000)
    return [(topic, format_payload(payload)) for topic, payload in map(updates.get_message, range(updates.count))]


def write_capture(path: Path, payloads: list[tuple[str, JsonObject]], min_bytes: int) -> int:
    """Writes at least `min_bytes`, with 20,000 messages per second of receive time. Returns the message count."""
    line_prefixes = [json.dumps({"topic": topic} | payload, separators=(",", ":"))[:-1] for topic, payload in payloads]
    count = 0
    with path.open("w") as capture:
        while capture.tell() < min_bytes:
            times = (1_800_000_000_000 + number // 20 for number in range(count, count + len(line_prefixes)))
            capture.writelines(f'{prefix},"recvMs":{ms}}}\n' for prefix, ms in zip(line_prefixes, times, strict=True))
            count += len(line_prefixes)
    return count


def measure_replay(directory: Path, pipeline: list[JsonObject], count: int) -> tuple[float, float]:
    """Returns the messages per second and the peak memory in MiB."""
    (directory / "config.json").write_text(json.dumps(make_bench_config(make_bench_route(*pipeline))))
    start_time = time.monotonic()
    peak_mib = 0.0
    command = [str(BINARY), "replay", "config.json", "capture.jsonl", "--json"]
    replay = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    # The child's ru_maxrss includes this script's memory from before the exec, so its status file is polled.
    while replay.poll() is None:
        peak_mib = max(peak_mib, read_memory_mib(replay.pid))
        time.sleep(0.005)
    seconds = time.monotonic() - start_time
    [counts] = json.loads(replay.communicate()[1])["routes"]
    assert (counts["in"], counts["errors"]) == (count, 0) and counts["out"] > 0, counts
    return count / seconds, peak_mib


def benchmark_replay(directory: Path) -> Iterator[bool]:
    for wire_format in WIRE_FORMATS:
        payloads = generate_capture_payloads(wire_format)
        count = write_capture(directory / "capture.jsonl", payloads, CAPTURE_BYTES // 10)
        small_capture_mib = {
            name: measure_replay(directory, pipeline, count)[1] for name, pipeline in PIPELINES.items()
        }
        count = write_capture(directory / "capture.jsonl", payloads, CAPTURE_BYTES)
        for name, pipeline in PIPELINES.items():
            rate, peak_mib = measure_replay(directory, pipeline, count)
            yield report_rate(f"replay of {CAPTURE_BYTES / 1e9:g} GB, {wire_format}, {name}", rate, 500_000)
            yield report_cost(
                "  MiB more than for a tenth of the input", peak_mib - small_capture_mib[name], 2, f"{peak_mib:.1f} MiB"
            )


def time_subcommand(directory: Path, *arguments: str) -> tuple[float, str]:
    """Returns the median seconds of five runs of a subcommand, and its standard output."""
    times = []
    for _ in range(5):
        start_time = time.monotonic()
        stdout = subprocess.check_output([BINARY, *arguments], cwd=directory, text=True)
        times.append(time.monotonic() - start_time)
    return statistics.median(times), stdout


def benchmark_validate(directory: Path) -> Iterator[bool]:
    def make_stages(index: int) -> list[JsonObject]:
        script = {"script": f"#{{ signal: body.signal.id, scaled: value * {index}.5 }}"}
        return [GOOD_QUALITY_FILTER, {"aggregate": {"window": "10s", "fn": ["avg", "max"]}}, script]

    for count in 1000, 10_000:
        config = json.dumps(
            make_bench_config(*(make_bench_route(*make_stages(index), name=f"r{index}") for index in range(count))),
            indent=2,
        )
        for name, text in [("c.json", config), ("c.yaml", yaml.safe_dump(json.loads(config)))]:
            (directory / name).write_text(text)
            seconds, stdout = time_subcommand(directory, "validate", name)
            assert f"{count} routes" in stdout
            yield report_cost(f"ms to validate {count:,} routes, {name}", seconds * 1000, count / 5)


def benchmark_test(directory: Path) -> Iterator[bool]:
    def time_test_run(count: int) -> float:
        inputs = ({"topic": "in/a", "payload": {"n": n}} for n in range(count))
        cases = [
            {"name": f"case {n}", "input": [message], "expect": {"local": [{"body": {"n": n}}]}}
            for n, message in enumerate(inputs)
        ]
        (directory / "c.test.yaml").write_text(yaml.safe_dump({"cases": cases}))
        return time_subcommand(directory, "test", "c.json")[0]

    (directory / "c.json").write_text(json.dumps(make_bench_config(make_bench_route(subscribe=["in/#"]))))
    small_seconds = time_test_run(1000)
    large_seconds = time_test_run(10_000)
    yield report_cost(
        "test of 10,000 cases, ratio to 1,000",
        large_seconds / small_seconds,
        15,
        f"{large_seconds * 1000:.0f} and {small_seconds * 1000:.0f} ms",
    )
    other_routes = (make_bench_route(*PIPELINES["rollup"], name=f"o{n}", subscribe=[f"line/{n}/#"]) for n in range(999))
    (directory / "c.json").write_text(
        json.dumps(make_bench_config(make_bench_route(subscribe=["in/#"]), *other_routes))
    )
    yield report_cost("ms per case, with 999 more routes", time_test_run(1000), 5)


def benchmark_export(directory: Path) -> Iterator[bool]:
    def time_export(count: int) -> float:
        working_directory = directory / str(count)
        working_directory.mkdir()
        (working_directory / "out").write_text("A file at the directory's path makes the sink fail.")
        config = make_bench_config(make_bench_route(target="stream:s"), sink={"type": "file", "dir": "out"})
        with run_with_broker(config, directory=working_directory) as (_, broker):
            broker.send_packets(SignalUpdates(), count, 1e6)
        seconds, stdout = time_subcommand(working_directory, "buffer", "--export", "buffer")
        assert stdout.count("\n") == count
        return seconds

    small_seconds = time_export(20_000)
    large_seconds = time_export(200_000)
    yield report_cost(
        "export of 200,000 records, ratio to 20,000",
        large_seconds / small_seconds,
        15,
        f"{200_000 / large_seconds:,.0f}/s",
    )


class CommandForwardingBroker(LoadBroker):
    """Also forwards commands and their replies between clients, at QoS 0."""

    def __init__(self) -> None:
        super().__init__()
        self.subscribers: dict[bytes, socket.socket] = {}

    def _handle_packet(self, client: socket.socket, first_byte: int, body: bytes) -> None:
        super()._handle_packet(client, first_byte, body)
        packet_type = first_byte >> 4
        for topic_part in b"/cmd/", b"edgecommons/reply":
            if packet_type == SUBSCRIBE and topic_part in body:
                self.subscribers[topic_part] = client
            elif packet_type == PUBLISH:
                topic_end = 2 + int.from_bytes(body[:2])
                topic = body[2:topic_end]
                if topic_part in topic:
                    payload = body[topic_end + (first_byte & 2) :]
                    self._write_packets(self.subscribers[topic_part], encode_publish(topic.decode(), payload, None))


def benchmark_tap(_: Path) -> Iterator[bool]:
    """Runs a processor with a tap and one without concurrently, so that host noise affects both equally."""
    updates = SignalUpdates()
    count = TAP_MESSAGE_COUNT
    rate = 100_000
    for name in "downsample", "rollup":
        with contextlib.ExitStack() as stack, ThreadPoolExecutor() as pool:
            config = make_bench_config(make_bench_route(*PIPELINES[name]))
            runs = [stack.enter_context(run_with_broker(config, CommandForwardingBroker())) for _ in range(2)]
            directory = runs[1][0].directory
            command = [str(BINARY), "tap", "r", "-c", "config.json", "-t", "gw"]
            tap_output = stack.enter_context((directory / "tap.jsonl").open("w"))
            tap = stack.enter_context(subprocess.Popen(command, cwd=directory, stdout=tap_output, stderr=tap_output))
            stack.callback(tap.kill)
            # The first round empties the token bucket of the tap's rate limit.
            for message_count in count // 10, count:
                cpu_before = [processor.read_cpu_seconds() for processor, _ in runs]
                for future in [pool.submit(broker.send_packets, updates, message_count, rate) for _, broker in runs]:
                    future.result()
            untapped_seconds, tapped_seconds = (
                processor.read_cpu_seconds() - initial for (processor, _), initial in zip(runs, cpu_before, strict=True)
            )
            assert (directory / "tap.jsonl").read_text().count('"fate"') > 1000
        yield report_cost(f"tap on {name}, CPU ratio to no tap", tapped_seconds / untapped_seconds, 1.1)


def main() -> int:
    parts = {
        "replay": benchmark_replay,
        "validate": benchmark_validate,
        "test": benchmark_test,
        "export": benchmark_export,
        "tap": benchmark_tap,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=f"any of {', '.join(parts)}")
    targets_met: list[bool] = []
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as directory:
            targets_met += parts[name](Path(directory))
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
