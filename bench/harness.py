"""Runs and measures a processor (`MeasuredProcessor`), and reports results against their targets."""

import contextlib
import json
import os
import statistics
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.load_broker import CLIENT_ID, LoadBroker
from bench.packets import PacketSequence, SignalUpdates, UpdateSpec
from tests.support.aws import DUMMY_AWS_VARIABLES
from tests.support.configs import SIGNAL_TOPIC_FILTER, JsonObject, make_broker_config
from tests.support.paths import BINARY
from tests.support.polling import wait_until
from tests.support.process import LoggedProcess

GOOD_QUALITY_FILTER = {"filter": {"quality": "GOOD"}}


def make_bench_route(*pipeline: JsonObject, name: str = "r", **keys: object) -> JsonObject:
    """Returns a route for signal updates. Unless `keys` has a `target`, it publishes on out/`name`."""
    output = {} if "target" in keys else {"target": "local", "publish": {"topic": f"out/{name}"}}
    return {"id": name, "subscribe": [SIGNAL_TOPIC_FILTER], "pipeline": pipeline} | output | keys


def make_bench_config(*routes: JsonObject, sink: JsonObject | None = None, **buffer: object) -> JsonObject:
    """Returns a config without a `messaging` section. With a `sink`, it has the stream `s`."""
    streams = [{"name": "s", "sink": sink, "buffer": {"path": "buffer"} | buffer}] if sink else []
    return {"component": {"instances": routes}, "streaming": {"streams": streams}}


def make_messaging_section(port: int, **keys: object) -> JsonObject:
    return {"messaging": {"local": make_broker_config(port, CLIENT_ID, **keys)}}


class MeasuredProcessor(LoggedProcess):
    def wait_until_subscribed(self) -> None:
        """Also waits for startup to finish. Exits with the processor's log if it has terminated."""
        wait_until(lambda: "subscribed to" in self.read_log() or self.poll() is not None)
        if self.returncode is not None:
            sys.exit(self.read_log())
        self.wait_until_idle()

    def wait_until_idle(self, interval: float = 0.05) -> None:
        """Waits until the processor uses less than 2% of a core for `interval` seconds."""
        previous = -1.0
        while (current := self.read_cpu_seconds()) > previous + interval / 50:
            previous = current
            time.sleep(interval)

    def stop(self) -> float:
        """Sends SIGTERM, and returns the processor's total CPU seconds once it has exited."""
        self.terminate()
        _, self.returncode, usage = os.wait4(self.pid, 0)
        return usage.ru_utime + usage.ru_stime


@contextlib.contextmanager
def run_processor(
    config: JsonObject,
    directory: Path | None = None,
    platform: str = "host",
    variables: dict[str, str] | None = None,
    binary: Path = BINARY,
) -> Iterator[MeasuredProcessor]:
    """Runs `binary` until the block exits. The default `directory` is a temporary one."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = directory or Path(temporary_directory)
        (directory / "config.json").write_text(json.dumps(config))
        command = [str(binary), "--platform", platform, "-t", "gw", "-c", "FILE", "config.json"]
        processor = MeasuredProcessor(command, directory, DUMMY_AWS_VARIABLES | (variables or {}))
        try:
            yield processor
        finally:
            processor.kill_and_wait()


@contextlib.contextmanager
def run_with_broker(
    config: JsonObject, broker: LoadBroker | None = None, **options: Any
) -> Iterator[tuple[MeasuredProcessor, LoadBroker]]:
    """Yields a processor that has subscribed to `broker`. `options` are those of `run_processor`."""
    broker = broker or LoadBroker()
    with run_processor(config | make_messaging_section(broker.port, protocol="3.1.1"), **options) as processor:
        processor.wait_until_subscribed()
        yield processor, broker


def verify_routes(processor: MeasuredProcessor, broker: LoadBroker, input_count: int) -> list[JsonObject]:
    """Returns the routes' counters once their inputs add up to `input_count`. Exits if any message failed."""
    wait_until(lambda: sum(stats["in"] for stats in broker.get_stats()["routes"]) >= input_count, 120)
    routes: list[JsonObject] = broker.get_stats()["routes"]
    if any(stats["errors"] or stats["dropped"] or stats["publishFailures"] for stats in routes):
        sys.exit(processor.read_log()[-2000:])
    return routes


def measure_route_cost(
    routes: list[JsonObject], packets: PacketSequence, count: int, rate: float, warm_up_count: int = 0
) -> float:
    """Returns the CPU microseconds per message, up to the acknowledgement of the last of `count` messages."""
    with run_with_broker(make_bench_config(*routes)) as (processor, broker):
        broker.send_packets(packets, warm_up_count, 4 * rate)
        cpu_before = processor.read_cpu_seconds()
        broker.send_packets(packets, count, rate)
        cpu_seconds = processor.read_cpu_seconds() - cpu_before
        verify_routes(processor, broker, 0)
    return cpu_seconds / count * 1e6


def measure_cpu_unit() -> float:
    """Returns the unit of normalized CPU time: the microseconds that Python takes to parse a JSON signal update."""
    _, payload = SignalUpdates(UpdateSpec("json"), 1).get_message(0)
    return statistics.median(timeit.repeat(lambda: json.loads(payload), number=10_000, repeat=9)) * 100


def measure_minimums(round_count: int, measurements: dict[str, Callable[[], float]]) -> dict[str, float]:
    """Returns the minimum of each of `measurements`. They are interleaved, because host noise comes in bursts."""
    rounds = [{name: measure() for name, measure in measurements.items()} for _ in range(round_count)]
    return {name: min(results[name] for results in rounds) for name in measurements}


def report_cost(label: str, cost: float, maximum: float, detail: str = "") -> bool:
    """Prints one result, and returns whether `cost` is at most `maximum`."""
    print(f"{label:<46}{cost:8.2f}  {'within' if cost <= maximum else 'MISSES'} {maximum:<5.3g} {detail}", flush=True)
    return cost <= maximum


def report_rate(label: str, rate: float, minimum: float, detail: str = "") -> bool:
    """Prints one result, and returns whether `rate` is at least `minimum`."""
    print(
        f"{label:<46}{rate:9,.0f}/s  {'reaches' if rate >= minimum else 'MISSES'} {minimum:,.0f}  {detail}", flush=True
    )
    return rate >= minimum
