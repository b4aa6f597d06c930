"""Memory use: the peak with 300 routes, and a soak test in which keys are continually replaced."""

import argparse
import re
import statistics
import sys
import threading
import time

import numpy
import pyarrow.parquet

from bench.harness import make_bench_config, make_bench_route, report_cost, run_with_broker, verify_routes
from bench.packets import KEY_PLACEHOLDER, PacketSequence, SignalUpdates, UpdateSpec, format_digits
from bench.stages import HIGH_VALUE_CONDITION, SCRIPTS, make_rollup_stage
from tests.support.configs import JsonObject

RATE = 50_000


def benchmark_many_routes() -> bool:
    """Measures the peak memory of 300 routes. Each subscribes to one signal and runs one of five stages."""
    stages: list[JsonObject] = [
        {"filter": HIGH_VALUE_CONDITION},
        {"sample": {"everyMs": 100}},
        make_rollup_stage(),
        {"deadband": {"absolute": 1}},
        {"script": SCRIPTS["rhai"]},
    ]
    updates = SignalUpdates(UpdateSpec(key_count=300), 3000)
    topics = [updates.get_message(index)[0] for index in range(300)]
    routes = (
        make_bench_route(stages[n % len(stages)], name=f"r{n}", subscribe=[topic]) for n, topic in enumerate(topics)
    )
    with run_with_broker(make_bench_config(*routes)) as (processor, broker):
        broker.send_packets(updates, 60_000, 10_000)
        peak_mib = processor.read_memory_mib()
        if not all(stats["in"] == 200 for stats in verify_routes(processor, broker, 60_000)):
            sys.exit("a route did not receive exactly 200 messages")
    return report_cost("MiB for 300 routes at 10,000/s", peak_mib, 20)


def rotate_keys(updates: SignalUpdates, second: int) -> PacketSequence:
    """Rewrites the keys of `updates` in place. Each `second` replaces the oldest 100 of 10,000 keys with new ones."""
    rows = numpy.frombuffer(updates.data, "u1").reshape(updates.count, -1)
    names = format_digits(numpy.arange(updates.count) % 10_000 + second * 100, len(KEY_PLACEHOLDER))
    for match in re.finditer(b"Temp", bytes(rows[0])):
        rows[:, match.end() : match.end() + len(KEY_PLACEHOLDER)] = names
    return updates


def run_soak_test(minutes: float) -> bool:
    """Checks for constant memory over `minutes` with windows, sampling, a script and a file sink on 10,000 keys."""
    routes = [
        make_bench_route(make_rollup_stage(window="10s"), name="rollup", target="stream:s"),
        make_bench_route(make_rollup_stage("median", window="30s", every="10s"), name="hopping", target="none"),
        make_bench_route(
            {"sample": {"everyMs": 5000}}, {"script": SCRIPTS["lua"]}, name="downsample", scriptEngine="lua"
        ),
    ]
    columns = [{"name": "count", "path": "agg.count", "type": "long"}]
    sink = {"type": "file", "dir": "out", "rollEverySecs": 30, "rows": {"columns": columns}}
    updates = SignalUpdates(UpdateSpec(key_count=10_000), RATE)
    memory_samples = []
    done = threading.Event()
    with run_with_broker(make_bench_config(*routes, sink=sink)) as (processor, broker):

        def sample_memory() -> None:
            while not done.wait(1):
                memory_samples.append(processor.read_memory_mib("VmRSS"))

        threading.Thread(target=sample_memory).start()
        start = time.monotonic()
        try:
            for second in range(round(minutes * 60)):
                # The higher rate compensates for the wait for the last acknowledgement.
                broker.send_packets(rotate_keys(updates, second), RATE, RATE * 1.3)
                time.sleep(max(0, start + second + 1 - time.monotonic()))
        finally:
            done.set()
        rate = broker.sent_count / (time.monotonic() - start)
        verify_routes(processor, broker, broker.sent_count * len(routes))
        processor.stop()
        aggregated_count = sum(pyarrow.parquet.read_table(processor.directory / "out")["count"].to_pylist())
        if aggregated_count != broker.sent_count:
            sys.exit(f"{aggregated_count} of {broker.sent_count} messages were aggregated")
    sixths = [statistics.median(part) for part in numpy.array_split(memory_samples, 6)]
    detail = f"{rate:,.0f}/s for {minutes} min; MiB in each sixth: {', '.join(f'{mib:.1f}' for mib in sixths)}"
    return report_cost("memory in the last sixth, ratio to the second", sixths[-1] / sixths[1], 1.05, detail)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["routes"], help="routes, soak")
    parser.add_argument("--minutes", type=float, default=60, help="the duration of the soak test")
    options = parser.parse_args()
    benchmarks = {"routes": benchmark_many_routes, "soak": lambda: run_soak_test(options.minutes)}
    targets_met = [benchmarks[name]() for name in options.parts]
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
