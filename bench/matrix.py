"""The CPU microseconds per message of every stage and sink, for many kinds of input.

The targets are ratios between cases: cost must grow linearly with the input, and not with routes that do not match.
A measurement covers the whole run, from the first message to the end of a graceful shutdown.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bench import sinks
from bench.harness import make_bench_config, make_bench_route, report_cost, run_with_broker, verify_routes
from bench.packets import SignalUpdates, UpdateSpec
from bench.stages import ASSETS_CSV, SCRIPTS, STAGES, make_rollup_stage
from tests.support.configs import JsonObject

SLOW_FSYNC_SOURCE = """
#include <sys/syscall.h>
#include <unistd.h>
int fsync(int file) { usleep(20000); return syscall(SYS_fsync, file); }
int fdatasync(int file) { usleep(20000); return syscall(SYS_fdatasync, file); }
"""


@dataclass
class Case:
    spec: UpdateSpec
    count: int = 60_000
    rate: float = 100_000
    other_route_count: int = 0
    slow_syncs: bool = False


CASES = {
    "default": Case(UpdateSpec()),
    "json": Case(UpdateSpec("json")),
    "30 B": Case(UpdateSpec("bare")),
    "100 kB": Case(UpdateSpec(padding_length=100_000, key_count=250), 1000, 2000),
    "1 MB": Case(UpdateSpec(padding_length=1_000_000, key_count=25), 100, 200),
    "100 samples": Case(UpdateSpec(sample_count=100, key_count=10), 4000, 8000),
    "1k samples": Case(UpdateSpec(sample_count=1000, key_count=10), 400, 800),
    "10 keys": Case(UpdateSpec(key_count=10)),
    "100k keys": Case(UpdateSpec(key_count=100_000), 200_000, 1e6),
    "1M keys": Case(UpdateSpec(key_count=1_000_000), 2_000_000, 1e6),
    "non-ASCII": Case(UpdateSpec(name_prefix="Füller·温度")),
    "reversed": Case(UpdateSpec(reverse_fields=True)),
    "shuffled": Case(UpdateSpec(shuffle_keys=True)),
    "QoS 0": Case(UpdateSpec(qos=0)),
    "1k routes": Case(UpdateSpec(), other_route_count=999),
    "slow syncs": Case(UpdateSpec(), slow_syncs=True),
}
# Two cases, and the maximum ratio of the second's cost to the first's. The message count grows with the key count.
RATIO_LIMITS = [
    ("100 kB", "1 MB", 15),
    ("100 samples", "1k samples", 15),
    ("100k keys", "1M keys", 1.5),
    ("default", "1k routes", 1.5),
]


@dataclass
class Job:
    route: JsonObject
    make_sink: Callable[[], sinks.Sink] | None = None
    needs_envelope: bool = False


def make_jobs() -> dict[str, Job]:
    def make_stage_job(config: JsonObject, **keys: str) -> Job:
        [kind] = config
        return Job(
            make_bench_route(config, target="none") | keys, None, kind in ("split", "toSignals", "script", "lookup")
        )

    excluded_stages = ("matches", "shifts", "batches", "dispersion")
    return (
        {
            "forward": Job(make_bench_route()),
            "to JSON": Job(make_bench_route(publish={"topic": "out/r", "encode": "json"})),
        }
        | {
            "sample": make_stage_job({"sample": {"everyMs": 60_000}}),
            "rollup": make_stage_job(make_rollup_stage(window="1h")),
        }
        | {name: make_stage_job(config) for name, (config, _) in STAGES.items() if name not in excluded_stages}
        | {engine: make_stage_job({"script": source}, scriptEngine=engine) for engine, source in SCRIPTS.items()}
        | {"parquet": Job(make_bench_route(target="stream:s"), sinks.make_parquet_sink)}
        | {name: Job(make_bench_route(target="stream:s"), make_sink) for name, (make_sink, _) in sinks.SINKS.items()}
    )


def is_applicable(name: str, job: Job, case: Case) -> bool:
    if case.spec.wire_format == "bare":
        return not job.needs_envelope and name not in ("states", "event time", "event time, sorted", "series")
    if case.spec.key_count > 1000:
        return name in ("sample", "rollup", "deadband", "swingingDoor", "silence", "event time", "parquet")
    # These payloads exceed the record size limits that the Kinesis and Kafka sinks are measured with.
    return case.spec.padding_length < 1_000_000 or name not in ("kinesis", "kafka")


def run_job(job: Job, case: Case, updates: SignalUpdates, directory: Path) -> tuple[float, float, float]:
    """Returns the CPU microseconds per message, the peak MiB, and the seconds until the last acknowledgement."""
    sink = job.make_sink() if job.make_sink else None
    other_routes = (
        make_bench_route(make_rollup_stage(), name=f"o{n}", subscribe=[f"line/{n}/#"])
        for n in range(case.other_route_count)
    )
    variables = {"LD_PRELOAD": str(directory / "slow.so")} if case.slow_syncs else {}
    config = make_bench_config(
        job.route | {"scriptsDir": str(directory)}, *other_routes, sink=sink.config if sink else None
    )
    with run_with_broker(config, variables=variables) as (processor, broker):
        processor.wait_until_idle(0.3 if case.other_route_count or case.slow_syncs else 0)
        cpu_before = processor.read_cpu_seconds()
        start_time = time.monotonic()
        broker.send_packets(updates, case.count, case.rate)
        seconds = time.monotonic() - start_time
        cpu_before_stats = processor.read_cpu_seconds()
        [stats, *_] = verify_routes(processor, broker, case.count)
        if case.other_route_count and not sink:
            # Excludes the CPU time of get-stats for 1,000 routes.
            cpu_before += processor.read_cpu_seconds() - cpu_before_stats
        processor.wait_until_idle()
        peak_mib = processor.read_memory_mib()
        cpu_seconds = processor.stop() - cpu_before
        if sink:
            has_row_per_sample = sink.config.get("format") in ("parquet", "avro")
            expected = case.count * (case.spec.sample_count if has_row_per_sample else 1)
            if (delivered := sink.count_delivered(processor.directory)) != expected:
                sys.exit(f"{delivered} of {expected} records were delivered\n{processor.read_log()[-2000:]}")
        if job.route["target"] == "local" and not broker.output_count == stats["out"] == case.count:
            sys.exit(f"{broker.output_count} of {case.count} messages were published")
    return cpu_seconds / case.count * 1e6, peak_mib, seconds


def main() -> int:
    jobs = make_jobs()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(jobs))
    parser.add_argument("--case", choices=list(CASES), action="append")
    options = parser.parse_args()
    costs = {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        (directory / "assets.csv").write_text(ASSETS_CSV)
        subprocess.run(
            ["cc", "-shared", "-xc", "-o", "slow.so", "-"], input=SLOW_FSYNC_SOURCE.encode(), cwd=directory, check=True
        )
        for label in options.case or CASES:
            case = CASES[label]
            updates = SignalUpdates(case.spec, case.count)
            print(f"{label}: {case.count:,} messages of {updates.payload_length:,} bytes")
            for name in (name for name in options.jobs if is_applicable(name, jobs[name], case)):
                costs[name, label], peak_mib, seconds = run_job(jobs[name], case, updates, directory)
                print(f"  {name:<18}{costs[name, label]:9.2f} us {peak_mib:6.0f} MiB {seconds:5.1f} s", flush=True)
    targets_met = []
    for small, large, maximum in RATIO_LIMITS:
        names = (name for name in jobs if (name, small) in costs and (name, large) in costs)
        if ratios := [(costs[name, large] / costs[name, small], name) for name in names]:
            targets_met.append(report_cost(f"{large}, worst ratio to {small}", max(ratios)[0], maximum, max(ratios)[1]))
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
