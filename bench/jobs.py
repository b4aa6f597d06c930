"""The main jobs: normalized CPU time per message, peak memory, forwarding latency and the highest sustained rate.

With --baseline, a second binary runs each job too, and the target is a ratio to its CPU time.
"""

import argparse
import bisect
import math
import socket
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import sinks
from bench.harness import (
    GOOD_QUALITY_FILTER,
    make_bench_config,
    make_bench_route,
    measure_cpu_unit,
    report_cost,
    run_with_broker,
    verify_routes,
)
from bench.load_broker import DEFAULT_MAX_IN_FLIGHT, LoadBroker
from bench.packets import SignalUpdates, UpdateSpec
from bench.stages import SCRIPTS, make_rollup_stage
from tests.support.configs import JsonObject
from tests.support.envelopes import WIRE_FORMATS
from tests.support.paths import BINARY

SAMPLE_STAGE = {"sample": {"everyN": 100, "by": "identity.device"}}
RATES = 10_000, 100_000
# The normalized CPU time that is added to each target for JSON input.
JSON_ALLOWANCE = 0.2
MAX_BASELINE_RATIO = 1.1
# A rate counts as sustained if the last acknowledgement is at most this late.
MAX_LAG_SECONDS = 1


@dataclass
class Job:
    routes: list[JsonObject]
    # The maximum normalized CPU time at each of `RATES`.
    targets: tuple[float, float]
    # Maps an input count to the expected output count. It is `None` if that depends on window boundaries.
    get_output_count: Callable[[int], int] | None


def count_sampled(input_count: int) -> int:
    return math.ceil(input_count / 100)


def make_threshold_route(limit: int) -> JsonObject:
    threshold_filter = {"filter": {"field": "body.samples[].value", "op": "gt", "value": limit}}
    return make_bench_route(threshold_filter, SAMPLE_STAGE, name=f"r{limit}")


def make_script_route(engine: str) -> JsonObject:
    return make_bench_route({"script": SCRIPTS[engine]}, SAMPLE_STAGE, scriptEngine=engine)


JOBS = {
    "downsample": Job([make_bench_route(GOOD_QUALITY_FILTER, SAMPLE_STAGE)], (1.0, 0.3), count_sampled),
    "rollup": Job([make_bench_route(GOOD_QUALITY_FILTER, make_rollup_stage())], (1.3, 0.45), None),
    "forward": Job([make_bench_route(GOOD_QUALITY_FILTER)], (1.6, 0.6), lambda count: count),
    "rhai": Job([make_script_route("rhai")], (1.8, 0.9), count_sampled),
    "lua": Job([make_script_route("lua")], (1.8, 0.9), count_sampled),
    "archive": Job([make_bench_route(GOOD_QUALITY_FILTER, target="stream:s")], (1.8, 0.9), lambda count: count),
    "fanout": Job(list(map(make_threshold_route, range(8))), (1.5, 0.6), lambda count: 8 * count_sampled(count)),
}


class LatencyBroker(LoadBroker):
    """Records the cumulative message count and the time at each write of input and each read of output."""

    def __init__(self, max_in_flight: int) -> None:
        super().__init__(max_in_flight)
        self._writes: list[tuple[int, float]] = []
        self._reads: list[tuple[int, float]] = []

    def _write_packets(self, client: socket.socket, data: bytes | memoryview) -> None:
        # Only the load is written from a memoryview.
        if isinstance(data, memoryview) and data:
            self._writes.append((self.sent_count, time.monotonic()))
        super()._write_packets(client, data)

    def _process_packets(self, client: socket.socket, buffer: bytearray) -> int:
        read_time = time.monotonic()
        length = super()._process_packets(client, buffer)
        self._reads.append((self.output_count, read_time))
        return length

    def compute_p99_latency_ms(self) -> float:
        """Uses the last message of each write. Requires that every input has produced one output, in order."""
        latencies = [self._reads[bisect.bisect_left(self._reads, (count,))][1] - sent for count, sent in self._writes]
        return statistics.quantiles(latencies, n=100, method="inclusive")[-1] * 1000


@dataclass
class JobResult:
    cpu_us: float
    peak_mib: float
    lag_seconds: float
    p99_latency_ms: float | None

    def __str__(self) -> str:
        latency = "" if self.p99_latency_ms is None else f", p99 {self.p99_latency_ms:.1f} ms"
        lag = f", LAGS by {self.lag_seconds:.1f} s" if self.lag_seconds > MAX_LAG_SECONDS else ""
        return f"{self.cpu_us:.2f} us, {self.peak_mib:.1f} MiB{latency}{lag}"


def run_job(binary: Path, name: str, updates: SignalUpdates, rate: int, options: argparse.Namespace) -> JobResult:
    """Runs the job `name` once. Exits if its output is incomplete."""
    job = JOBS[name]
    input_count = int(rate * options.seconds)
    sink = sinks.make_parquet_sink() if name == "archive" else None
    broker = LatencyBroker(options.max_in_flight)
    config = make_bench_config(*job.routes, sink=sink.config if sink else None)
    with run_with_broker(config, broker, binary=binary) as (processor, _):
        cpu_before = processor.read_cpu_seconds()
        start_time = time.monotonic()
        broker.send_packets(updates, input_count, rate)
        lag_seconds = time.monotonic() - start_time - options.seconds
        # An interval over one second includes the output of the last window.
        processor.wait_until_idle(1.2 if job.get_output_count is None else 0.6)
        cpu_seconds = processor.read_cpu_seconds() - cpu_before
        peak_mib = processor.read_memory_mib()
        route_stats = verify_routes(processor, broker, input_count * len(job.routes))
        processor.stop()
        delivered = sink.count_delivered(processor.directory) if sink else broker.output_count
    reported = sum(stats["out"] for stats in route_stats)
    expected = job.get_output_count(input_count) if job.get_output_count else reported
    if delivered != expected or delivered == 0:
        sys.exit(f"{binary}: {name} delivered {delivered} of {expected} outputs")
    latency_ms = broker.compute_p99_latency_ms() if name == "forward" else None
    return JobResult(cpu_seconds / input_count * 1e6, peak_mib, lag_seconds, latency_ms)


def report_job_cost(
    name: str, wire_format: str, updates: SignalUpdates, rate: int, options: argparse.Namespace
) -> bool:
    """Reports the round with the median CPU time. The binaries alternate, because host noise comes in bursts."""
    cpu_unit = measure_cpu_unit()
    rounds = [
        [run_job(binary, name, updates, rate, options) for binary in options.binaries] for _ in range(options.rounds)
    ]
    result, *baselines = (
        sorted(results, key=lambda result: result.cpu_us)[len(results) // 2] for results in zip(*rounds, strict=True)
    )
    label = f"{name}, {wire_format}, {rate:,}/s"
    is_sustained = result.lag_seconds <= MAX_LAG_SECONDS
    if baselines:
        ratio = result.cpu_us / baselines[0].cpu_us
        detail = f"{result}; baseline {baselines[0]}"
        return report_cost(f"{label}, ratio", ratio, MAX_BASELINE_RATIO, detail) and is_sustained
    if rate not in RATES:
        print(f"{label:<46}{result.cpu_us / cpu_unit:8.2f}  {result}", flush=True)
        return is_sustained
    target = JOBS[name].targets[RATES.index(rate)] + (JSON_ALLOWANCE if wire_format == "json" else 0)
    return report_cost(label, result.cpu_us / cpu_unit, target, str(result)) and is_sustained


def find_peak_rate(binary: Path, name: str, updates: SignalUpdates, rate: int, options: argparse.Namespace) -> int:
    """Multiplies `rate` by 1.41 until two runs fail to sustain it, and returns the last rate that was sustained."""
    peak_rate = 0
    while any(run_job(binary, name, updates, rate, options).lag_seconds <= MAX_LAG_SECONDS for _ in range(2)):
        peak_rate = rate
        rate = round(rate * math.sqrt(2))
    return peak_rate


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--wire", choices=WIRE_FORMATS, action="append")
    parser.add_argument("--rate", type=int, action="append", help="messages per second; with --peak, the first step")
    parser.add_argument("--seconds", type=float, default=4, help="the duration of each run")
    parser.add_argument("--rounds", type=int, default=1, help="the number of runs, of which the median is reported")
    parser.add_argument("--max-in-flight", type=int, default=DEFAULT_MAX_IN_FLIGHT, help="the broker's limit")
    parser.add_argument("--baseline", type=Path, help="a second binary to measure in the same run")
    parser.add_argument("--peak", action="store_true", help="find the highest sustained rate")
    options = parser.parse_args()
    options.binaries = [BINARY, options.baseline.resolve()] if options.baseline else [BINARY]
    rates = options.rate or RATES
    targets_met = []
    for wire_format in options.wire or WIRE_FORMATS:
        updates = SignalUpdates(UpdateSpec(wire_format))
        for name in options.jobs:
            if options.peak:
                peaks = (
                    f"{find_peak_rate(binary, name, updates, rates[-1], options):,}/s" for binary in options.binaries
                )
                print(f"{name}, {wire_format}: {'; baseline '.join(peaks)}", flush=True)
            else:
                targets_met += [report_job_cost(name, wire_format, updates, rate, options) for rate in rates]
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
