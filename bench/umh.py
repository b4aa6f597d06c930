"""The eight-field pump processor of examples/umh, and the Postgres sink against a temporary server."""

import argparse
import contextlib
import json
import random
import sys
import time
from collections.abc import Iterator

import yaml

from bench.harness import MeasuredProcessor, make_bench_config, make_bench_route, report_rate, run_with_broker
from bench.packets import PACKET_ID_COUNT, PacketSequence, SignalUpdates
from tests.support.configs import JsonObject
from tests.support.paths import PROJECT_ROOT
from tests.support.postgres import PostgresCluster, PostgresDatabase

EXAMPLE_CONFIG = (PROJECT_ROOT / "examples/umh/config.yaml").read_text()
PUMP_TOPIC = "umh/v1/corpA/plant-A/line-4/pump41"
SOURCES = [f"deviceX/_raw/{name}" for name in ("press", "tempF", "run", "vib")]
SOURCES += [f"_raw/{name}" for name in ("motor_current", "motor_speed", "power_l1", "power_l2")]
MIN_RATE = 100_000


def generate_readings() -> Iterator[tuple[str, bytes]]:
    """Yields messages from the pump's eight sources, in round-robin order."""
    rng = random.Random(1)
    now_ms = int(time.time() * 1000)
    for index in range(2 * PACKET_ID_COUNT):
        topic = f"{PUMP_TOPIC}/{SOURCES[index % 8]}"
        value = rng.random() < 0.9 if topic.endswith("run") else round(rng.uniform(0, 100), 3)
        yield topic, json.dumps({"value": value, "timestamp_ms": now_ms + index}).encode()


def report_throughput(label: str, processor: MeasuredProcessor, count: int, seconds: float, target: float) -> bool:
    detail = f"{processor.read_cpu_seconds() / count * 1e6:.2f} us of CPU each, {processor.read_memory_mib():.0f} MiB"
    return report_rate(label, count / seconds, target, detail)


def extract_pump_config() -> str:
    """Returns the example from `connections` to the end of the pump's stream processor."""
    return EXAMPLE_CONFIG[EXAMPLE_CONFIG.index("connections:") : EXAMPLE_CONFIG.index("  # Its source is")]


def benchmark_pump(count: int) -> bool:
    with run_with_broker(yaml.safe_load(extract_pump_config().replace("timescaledb: true", "timescaledb: false"))) as (
        processor,
        broker,
    ):
        inputs = PacketSequence(generate_readings())
        start_time = time.monotonic()
        broker.send_packets(inputs, count, 1e7)
        seconds = time.monotonic() - start_time
        # Each input produces its field and the serial number, except that the first power_l1 produces no total_power.
        if broker.output_count != 2 * count - 1:
            sys.exit(f"{broker.output_count} outputs for {count} inputs")
        return report_throughput("pump inputs", processor, count, seconds, MIN_RATE)


def measure_copy_rate(database: PostgresDatabase, table: str, count: int) -> float:
    """Returns the rows per second at which the server loads the rows of `table` from a local file."""
    database.execute(f"CREATE TABLE reloaded (LIKE {table} INCLUDING ALL)")
    file = database.query_column("SHOW data_directory")[0] + "/rows"
    database.execute(f"COPY {table} TO '{file}' (FORMAT binary)")
    start_time = time.monotonic()
    database.execute(f"COPY reloaded FROM '{file}' (FORMAT binary)")
    return count / (time.monotonic() - start_time)


def benchmark_table_load(
    database: PostgresDatabase, config: JsonObject, table: str, inputs: PacketSequence, count: int
) -> bool:
    with run_with_broker(config) as (processor, broker):
        start_time = time.monotonic()
        broker.send_packets(inputs, count, 1e7)
        while database.query_column("SELECT max(next_offset) FROM telemetry_processor_offsets") != [count]:
            if time.monotonic() > start_time + 120:
                sys.exit(f"the table {table} did not reach {count} rows within 120 s")
            time.sleep(0.1)
        seconds = time.monotonic() - start_time
        if (rows := database.query_column(f"SELECT count(*) FROM {table}")) != [count]:
            sys.exit(f"{rows} rows for {count} inputs")
        copy_rate = measure_copy_rate(database, table, count)
        is_target_met = report_throughput(f"{table} rows", processor, count, seconds, min(MIN_RATE, copy_rate))
        print(f"{'  server-side COPY from a file':<46}{copy_rate:9,.0f}/s")
        return is_target_met


def benchmark_postgres(count: int) -> bool:
    with contextlib.closing(PostgresCluster()) as cluster:
        database = cluster.create_database()
        archive = make_bench_config(
            make_bench_route(target="stream:s"), sink={"type": "postgres", "url": database.url, "table": "samples"}
        )
        is_samples_target_met = benchmark_table_load(database, archive, "samples", SignalUpdates(), count)
        database = cluster.create_database()
        pump_config = (
            extract_pump_config().replace("postgres://umh@localhost:5432/umh", database.url) + "    target: none\n"
        )
        return (
            benchmark_table_load(
                database, yaml.safe_load(pump_config), "pump_v1", PacketSequence(generate_readings()), count
            )
            and is_samples_target_met
        )


def main() -> int:
    cases = {"pump": benchmark_pump, "postgres": benchmark_postgres}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="|".join(cases))
    parser.add_argument("--count", type=int, default=400_000)
    arguments = parser.parse_args()
    targets_met = [cases[name](arguments.count) for name in arguments.cases or cases]
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
