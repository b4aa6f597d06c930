"""Operational costs: idle CPU, startup time, command latency, Prometheus scrapes, TLS and Greengrass IPC.

The job is a rollup to Parquet.
"""

import argparse
import base64
import contextlib
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path

import pyarrow.parquet

from bench.harness import (
    MeasuredProcessor,
    make_bench_config,
    make_bench_route,
    make_messaging_section,
    measure_minimums,
    report_cost,
    run_processor,
    run_with_broker,
)
from bench.load_broker import LoadBroker
from bench.packets import SignalUpdates
from tests.support.certificates import CertificateAuthority
from tests.support.configs import SIGNAL_TOPIC_FILTER, JsonObject
from tests.support.greengrass import MockNucleus
from tests.support.mosquitto import MosquittoBroker
from tests.support.network import fetch_http, find_free_port
from tests.support.polling import wait_until

ROLLUP_CONFIG = make_bench_config(
    make_bench_route({"aggregate": {"window": "1s", "fn": ["avg", "max", "count"]}}, target="stream:s"),
    sink={"type": "file", "dir": "out", "rows": {"columns": [{"name": "n", "path": "agg.count", "type": "long"}]}},
)
NO_METRICS = {"metricEmission": {"target": "none"}}


def measure_cpu_per_message(processor: MeasuredProcessor, count: int, send_load: Callable[[], None]) -> float:
    """Returns the CPU microseconds per message while `send_load` sends `count` messages. Stops `processor`."""
    processor.wait_until_subscribed()
    cpu_before = processor.read_cpu_seconds()
    send_load()
    time.sleep(0.5)
    cpu_seconds = processor.read_cpu_seconds() - cpu_before
    processor.stop()
    if (aggregated_count := sum(pyarrow.parquet.read_table(processor.directory / "out")["n"].to_pylist())) != count:
        sys.exit(f"{aggregated_count} of {count} messages were aggregated")
    return cpu_seconds / count * 1e6


class LoadPublisher(LoadBroker):
    """Sends the load as a client of the real broker on `port`."""

    def __init__(self, port: int) -> None:
        super().__init__()
        self.data_socket = socket.create_connection(("127.0.0.1", port))
        self.data_socket.sendall(b"\x10\x0c\0\4MQTT\4\2\0\0\0\0")
        threading.Thread(target=self._serve_connection, args=[self.data_socket], daemon=True).start()


def measure_with_load_broker(updates: SignalUpdates, rate: int, seconds: int, sections: JsonObject) -> float:
    with run_with_broker(ROLLUP_CONFIG | sections) as (processor, broker):
        return measure_cpu_per_message(
            processor, rate * seconds, lambda: broker.send_packets(updates, rate * seconds, rate)
        )


def compare_costs(
    label: str, maximum: float, measure_variant: Callable[[], float], measure_base: Callable[[], float]
) -> bool:
    variant_us, base_us = measure_minimums(3, {"variant": measure_variant, "base": measure_base}).values()
    return report_cost(label, variant_us / base_us, maximum, f"{variant_us:.2f} and {base_us:.2f} us per message")


@contextlib.contextmanager
def run_mosquitto() -> Iterator[tuple[int, JsonObject]]:
    """Yields the broker's plaintext port, and a `messaging` section for its TLS port."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        authority = CertificateAuthority(Path(temporary_directory), "ca")
        port = find_free_port()
        certificate, key = authority.issue_certificate("broker", "IP:127.0.0.1")
        tls_settings = [f"listener {port} 127.0.0.1", f"certfile {certificate}", f"keyfile {key}"]
        broker = MosquittoBroker(Path(temporary_directory), *tls_settings).start()
        try:
            yield broker.port, make_messaging_section(port, credentials={"caPath": authority.certificate})
        finally:
            broker.stop()


def benchmark_idle(_: SignalUpdates, seconds: int) -> bool:
    with run_mosquitto() as (port, _tls), run_processor(ROLLUP_CONFIG | make_messaging_section(port)) as processor:
        processor.wait_until_subscribed()
        cpu_before = processor.read_cpu_seconds()
        time.sleep(seconds * 10)
        return report_cost("idle, percent of a core", (processor.read_cpu_seconds() - cpu_before) / seconds * 10, 0.1)


def benchmark_startup(_updates: SignalUpdates, _seconds: int) -> bool:
    def measure_startup_ms() -> float:
        broker = LoadBroker()
        with run_processor(ROLLUP_CONFIG | make_messaging_section(broker.port, protocol="3.1.1")) as processor:
            broker.data_subscribed.wait()
            return (time.monotonic() - processor.start_time) * 1000

    durations_ms = [measure_startup_ms() for _ in range(10)]
    return report_cost(
        "ms from start to subscribed, worst", max(durations_ms), 100, f"median {statistics.median(durations_ms):.0f}"
    )


def benchmark_command(updates: SignalUpdates, seconds: int) -> bool:
    durations_ms = []
    with run_with_broker(ROLLUP_CONFIG) as (_, broker):
        load_thread = threading.Thread(target=broker.send_packets, args=[updates, 100_000 * seconds, 100_000])
        load_thread.start()
        while load_thread.is_alive():
            start_time = time.monotonic()
            broker.get_stats()
            durations_ms.append((time.monotonic() - start_time) * 1000)
            time.sleep(0.01)
    detail = f"median {statistics.median(durations_ms):.2f}, of {len(durations_ms)}"
    return report_cost("ms for a command at 100,000/s, worst", max(durations_ms), 20, detail)


def benchmark_metrics(updates: SignalUpdates, seconds: int) -> bool:
    port = find_free_port()

    def scrape_metrics() -> None:
        while True:
            fetch_http(port, "/metrics")
            time.sleep(1)

    threading.Thread(target=scrape_metrics, daemon=True).start()
    prometheus = {"target": "prometheus", "targetConfig": {"port": port}}
    return compare_costs(
        "scraped each second, CPU ratio to no metrics",
        1.15,
        lambda: measure_with_load_broker(updates, 100_000, seconds, {"metricEmission": prometheus}),
        lambda: measure_with_load_broker(updates, 100_000, seconds, NO_METRICS),
    )


def benchmark_tls(updates: SignalUpdates, seconds: int, rate: int = 10_000) -> bool:
    def measure_cost(use_tls: bool) -> float:
        with (
            run_mosquitto() as (port, tls_messaging),
            run_processor(ROLLUP_CONFIG | (tls_messaging if use_tls else make_messaging_section(port))) as processor,
        ):
            return measure_cpu_per_message(
                processor, rate * seconds, lambda: LoadPublisher(port).send_packets(updates, rate * seconds, rate)
            )

    return compare_costs(
        "TLS from Mosquitto, CPU ratio to plaintext", 1.15, lambda: measure_cost(True), lambda: measure_cost(False)
    )


def encode_ipc_events(updates: SignalUpdates, stream_id: int, count: int) -> list[bytes]:
    def encode_event(topic: str, payload: bytes) -> bytes:
        message = {"binaryMessage": {"message": base64.b64encode(payload).decode()}}
        return MockNucleus.encode_topic_event(stream_id, topic, message)

    return [encode_event(*updates.get_message(index)) for index in range(count)]


def benchmark_ipc(updates: SignalUpdates, seconds: int, rate: int = 50_000) -> bool:
    def measure_cost() -> float:
        with tempfile.TemporaryDirectory() as temporary_directory:
            nucleus = MockNucleus(Path(temporary_directory) / "ipc")
            with run_processor(ROLLUP_CONFIG | NO_METRICS, None, "greengrass", nucleus.variables) as processor:
                wait_until(lambda: SIGNAL_TOPIC_FILTER in nucleus.topic_subscriptions.copy().values())
                subscriptions = nucleus.topic_subscriptions.copy()
                [(connection, stream_id)] = (
                    key for key, topic_filter in subscriptions.items() if topic_filter == SIGNAL_TOPIC_FILTER
                )
                events = encode_ipc_events(updates, stream_id, rate) * seconds
                data = memoryview(b"".join(events))
                offsets = [0, *accumulate(map(len, events))]

                def send_load() -> None:
                    sent_count = 0
                    start_time = time.monotonic()
                    while sent_count < len(events):
                        due_count = min(len(events), int((time.monotonic() - start_time) * rate))
                        connection.send(data[offsets[sent_count] : offsets[due_count]])
                        sent_count = due_count
                        time.sleep(0.001)

                return measure_cpu_per_message(processor, len(events), send_load)

    def measure_base() -> float:
        return measure_with_load_broker(updates, rate, seconds, NO_METRICS)

    return compare_costs("IPC, CPU ratio to MQTT", 3, measure_cost, measure_base)


def main() -> int:
    parts = {
        "idle": benchmark_idle,
        "start": benchmark_startup,
        "command": benchmark_command,
        "metrics": benchmark_metrics,
        "tls": benchmark_tls,
        "ipc": benchmark_ipc,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seconds", type=int, default=1, help="the duration of each run under load")
    options = parser.parse_args()
    updates = SignalUpdates()
    targets_met = [parts[name](updates, options.seconds) for name in options.parts]
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
