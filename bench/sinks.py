"""The CPU time of each sink relative to Parquet, the buffer's size, and the cost of a large backlog or many keys."""

import argparse
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import fastavro
import pyarrow.parquet

from bench.harness import (
    make_bench_config,
    make_bench_route,
    make_messaging_section,
    measure_minimums,
    report_cost,
    run_processor,
    run_with_broker,
)
from bench.load_broker import LoadBroker
from bench.packets import SignalUpdates, UpdateSpec
from tests.support.configs import JsonObject
from tests.support.kafka import MockKafkaCluster


@dataclass
class Sink:
    config: JsonObject
    # Maps the processor's working directory to the number of records that the sink has delivered.
    count_delivered: Callable[[Path], int]


def make_file_sink(file_format: str, count_records: Callable[[Path], int], **keys: Any) -> Sink:
    return Sink(
        {"type": "file", "dir": "out", "format": file_format} | keys,
        lambda directory: sum(map(count_records, (directory / "out").iterdir())),
    )


def make_parquet_sink() -> Sink:
    return make_file_sink("parquet", lambda path: pyarrow.parquet.read_metadata(path).num_rows)


def make_avro_sink() -> Sink:
    return make_file_sink(
        "avro", lambda path: sum(block.num_records for block in fastavro.block_reader(path.open("rb")))
    )


def make_jsonl_sink() -> Sink:
    return make_file_sink("jsonl", lambda path: path.read_bytes().count(b"\n"))


def make_kinesis_sink() -> Sink:
    counts = []

    class PutRecordsHandler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            count = self.rfile.read(int(self.headers["Content-Length"])).count(b'"PartitionKey"')
            counts.append(count)
            result = b'{"SequenceNumber":"%s","ShardId":"shardId-000000000000"}' % (b"4" * 56)
            body = b'{"FailedRecordCount":0,"Records":[%s]}' % b",".join([result] * count)
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    server = ThreadingHTTPServer(("127.0.0.1", 0), PutRecordsHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    config = {"type": "kinesis", "streamName": "k", "region": "us-east-1", "endpointUrl": url}
    return Sink(config, lambda _: sum(counts))


def make_kafka_sink() -> Sink:
    cluster = MockKafkaCluster()
    return Sink(
        {"type": "kafka", "bootstrapServers": cluster.bootstrap_servers, "topic": "t"},
        lambda _: cluster.count_records(),
    )


# Each sink's factory, and the maximum ratio of its CPU time to Parquet's.
SINKS = {
    "avro": (make_avro_sink, 1.5),
    "jsonl": (make_jsonl_sink, 1.5),
    "kinesis": (make_kinesis_sink, 3.0),
    "kafka": (make_kafka_sink, 3.0),
}


def measure_sink(
    sink: Sink, updates: SignalUpdates, rate: int, seconds: int, *pipeline: JsonObject
) -> tuple[float, float]:
    """Returns the CPU microseconds per message and the peak memory in MiB."""
    config = make_bench_config(make_bench_route(*pipeline, target="stream:s"), sink=sink.config)
    with run_with_broker(config) as (processor, broker):
        broker.send_packets(updates, rate * seconds, rate)
        processor.wait_until_idle(0.6)
        peak_mib = processor.read_memory_mib()
        cpu_seconds = processor.stop()
        if (delivered := sink.count_delivered(processor.directory)) != rate * seconds:
            sys.exit(f"{sink.config}: {delivered} of {rate * seconds} records were delivered")
    return cpu_seconds / (rate * seconds) * 1e6, peak_mib


def benchmark_many_keys(few_key_updates: SignalUpdates, rate: int, seconds: int) -> list[bool]:
    def sum_counts(path: Path) -> int:
        return sum(pyarrow.parquet.read_table(path)["count"].to_pylist())

    def compare_key_counts(label: str, sink: Sink, *pipeline: JsonObject) -> bool:
        def measure_cpu(updates: SignalUpdates) -> float:
            return measure_sink(sink, updates, rate, seconds, *pipeline)[0]

        base_us, many_keys_us = measure_minimums(
            2, {name: partial(measure_cpu, updates) for name, updates in inputs.items()}
        ).values()
        return report_cost(
            f"{label}, 100,000 keys, ratio to 1,000",
            many_keys_us / base_us,
            1.5,
            f"{many_keys_us:.2f} and {base_us:.2f} us",
        )

    inputs = {"few": few_key_updates, "many": SignalUpdates(UpdateSpec(key_count=100_000), 200_000)}
    # With a long window, every key aggregates several messages into one result.
    rollup = {"aggregate": {"window": "1h", "fn": ["avg", "max", "min", "count", "last"]}}
    count_sink = make_file_sink(
        "parquet", sum_counts, rows={"columns": [{"name": "count", "path": "agg.count", "type": "long"}]}
    )
    return [compare_key_counts("archive", make_parquet_sink()), compare_key_counts("rollup", count_sink, rollup)]


def benchmark_backlog(updates: SignalUpdates, backlog_mib: int) -> list[bool]:
    sink = make_parquet_sink()
    buffered_bytes = 0
    config = make_bench_config(make_bench_route(target="stream:s"), sink=sink.config, maxDiskBytes=backlog_mib << 21)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        (directory / "out").write_text("A file at the directory's path makes the sink fail.")
        with run_with_broker(config, directory=directory) as (_, broker):
            while buffered_bytes < backlog_mib << 20:
                # Each step adds about a tenth of the backlog at most, so the buffer stays below maxDiskBytes.
                broker.send_packets(updates, min(200_000, 1000 * backlog_mib), 2e6)
                buffered_bytes = sum(path.stat().st_size for path in (directory / "buffer").glob("*.tplog"))
        (directory / "out").unlink()
        count = broker.sent_count
        broker = LoadBroker()
        with run_processor(config | make_messaging_section(broker.port, protocol="3.1.1"), directory) as processor:
            broker.data_subscribed.wait(30)
            recovery_seconds = time.monotonic() - processor.start_time
            processor.wait_until_idle(1)
            peak_mib = processor.read_memory_mib()
            cpu_seconds = processor.stop()
        if (delivered := sink.count_delivered(directory)) != count:
            sys.exit(f"{delivered} of {count} buffered records were delivered")
    return [
        report_cost("buffered bytes per payload byte", buffered_bytes / count / updates.payload_length, 1 / 3),
        report_cost(f"{backlog_mib} MiB backlog, seconds to recover", recovery_seconds, 2),
        report_cost(
            f"{backlog_mib} MiB backlog, MiB to drain",
            peak_mib,
            40,
            f"{count:,} messages in {cpu_seconds:.1f} s of CPU",
        ),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=[*SINKS, "keys", "backlog"])
    parser.add_argument("--rate", type=int, default=50_000, help="messages per second")
    parser.add_argument("--seconds", type=int, default=6)
    parser.add_argument("--backlog-mib", type=int, default=1024)
    options = parser.parse_args()
    updates = SignalUpdates()
    rate_and_duration = (options.rate, options.seconds)
    targets_met = []
    print(f"{updates.payload_length} bytes per message, {options.rate:,} per second")
    if sink_names := [name for name in SINKS if name in options.parts]:
        base_us, peak_mib = measure_sink(make_parquet_sink(), updates, *rate_and_duration)
        print(f"parquet: {base_us:.2f} us of CPU per message, {peak_mib:.0f} MiB")
        for name in sink_names:
            cpu_us, peak_mib = measure_sink(SINKS[name][0](), updates, *rate_and_duration)
            targets_met.append(
                report_cost(
                    f"{name}, CPU ratio to parquet",
                    cpu_us / base_us,
                    SINKS[name][1],
                    f"{cpu_us:.2f} us, {peak_mib:.0f} MiB",
                )
            )
    if "keys" in options.parts:
        targets_met += benchmark_many_keys(updates, options.rate * 4, options.seconds * 2)
    if "backlog" in options.parts:
        targets_met += benchmark_backlog(updates, options.backlog_mib)
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
