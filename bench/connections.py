"""The CPU time of Redis and ZeroMQ input relative to MQTT, and the throughput from one Kafka topic to another.

Kafka is librdkafka's mock cluster, which runs on the same host.
"""

import argparse
import json
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import zmq
from confluent_kafka import Producer

from bench.harness import (
    make_bench_config,
    make_bench_route,
    measure_route_cost,
    report_cost,
    report_rate,
    run_with_broker,
    verify_routes,
)
from bench.packets import SignalUpdates
from tests.support.configs import JsonObject
from tests.support.kafka import MockKafkaCluster
from tests.support.network import find_free_port
from tests.support.polling import wait_until
from tests.support.redis_server import RedisServer

RATE = 50_000
MESSAGE_COUNT = 100_000
BURST_SIZE = 50
SAMPLE_STAGE = {"sample": {"everyMs": 60_000}}
# The mock retains only 5 MiB of each partition.
KAFKA_PARTITION_COUNT = 32
KAFKA_RECORD_COUNT = 640_000


def compare_with_mqtt(
    name: str, connection: JsonObject, wait_for_subscriber: Callable[[], object], send_burst: Callable[[int], object]
) -> bool:
    """`send_burst` publishes BURST_SIZE messages to `connection`, starting at the given index."""
    config = make_bench_config(
        make_bench_route(SAMPLE_STAGE, source="c", target="none"), make_bench_route(name="idle")
    ) | {"connections": {"c": connection}}
    with run_with_broker(config) as (processor, broker):
        wait_for_subscriber()
        cpu_before = processor.read_cpu_seconds()
        start_time = time.monotonic()
        for first in range(0, MESSAGE_COUNT, BURST_SIZE):
            time.sleep(max(0, start_time + first / RATE - time.monotonic()))
            send_burst(first)
        verify_routes(processor, broker, MESSAGE_COUNT)
        cpu_us = (processor.read_cpu_seconds() - cpu_before) / MESSAGE_COUNT * 1e6
    mqtt_us = measure_route_cost([make_bench_route(SAMPLE_STAGE, target="none")], SignalUpdates(), MESSAGE_COUNT, RATE)
    return report_cost(
        f"{name}, CPU ratio to MQTT", cpu_us / mqtt_us, 3, f"{cpu_us:.2f} and {mqtt_us:.2f} us per message"
    )


def generate_messages() -> list[tuple[bytes, bytes]]:
    return [
        (topic.encode(), payload)
        for topic, payload in map(SignalUpdates(count=MESSAGE_COUNT).get_message, range(MESSAGE_COUNT))
    ]


def benchmark_redis() -> bool:
    def encode_command(*arguments: bytes) -> bytes:
        return b"*%d\r\n" % len(arguments) + b"".join(
            b"$%d\r\n%s\r\n" % (len(argument), argument) for argument in arguments
        )

    # The dot separates the levels of a Redis channel, so it is removed from the signal names.
    commands = [
        encode_command(b"PUBLISH", topic.replace(b".", b"").replace(b"/", b"."), body)
        for topic, body in generate_messages()
    ]
    with tempfile.TemporaryDirectory() as directory:
        server = RedisServer(Path(directory))
        server.start()
        try:
            client = socket.create_connection(("127.0.0.1", server.port))
            client.sendall(encode_command(b"AUTH", b"p@ss") + encode_command(b"CLIENT", b"REPLY", b"OFF"))
            return compare_with_mqtt(
                "Redis",
                server.connection_config,
                lambda: wait_until(server.client.pubsub_numpat),
                lambda first: client.sendall(b"".join(commands[first : first + BURST_SIZE])),
            )
        finally:
            server.stop()


def benchmark_zeromq() -> bool:
    endpoint = f"tcp://127.0.0.1:{find_free_port()}"
    frames = generate_messages()
    with zmq.Context() as context, context.socket(zmq.XPUB) as publisher:
        publisher.sndhwm = 0
        publisher.bind(endpoint)

        def send_burst(first: int) -> None:
            for pair in frames[first : first + BURST_SIZE]:
                publisher.send_multipart(pair)

        return compare_with_mqtt("ZeroMQ", {"type": "zeromq", "endpoint": endpoint}, publisher.recv, send_burst)


def benchmark_kafka() -> bool:
    cluster = MockKafkaCluster()
    cluster.create_topic("in", KAFKA_PARTITION_COUNT)
    producer = Producer(
        {"bootstrap.servers": cluster.bootstrap_servers, "queue.buffering.max.messages": KAFKA_RECORD_COUNT}
    )
    for n in range(KAFKA_RECORD_COUNT):
        reading = {"assetId": f"inverter{n % 1000}", "pointId": "temp", "time": 1542609276270 + n, "value": n / 7}
        producer.produce("in", json.dumps(reading), str(reading["assetId"]), partition=n % KAFKA_PARTITION_COUNT)
    producer.flush(60)
    point_filter = {"filter": {"field": "pointId", "value": "temp"}}
    copy_route = make_bench_route(
        point_filter, source="k", subscribe=["in"], target="connection:k", publish={"topic": "t"}
    )
    connections = {"connections": {"k": {"type": "kafka", "bootstrapServers": cluster.bootstrap_servers}}}
    with run_with_broker(make_bench_config(copy_route, make_bench_route(name="idle")) | connections) as (
        processor,
        broker,
    ):
        processor.wait_for_log("Kafka partitions")
        start_time = time.monotonic()
        wait_until(lambda: broker.get_stats()["streams"][0]["exported"] == KAFKA_RECORD_COUNT, 120)
        seconds = time.monotonic() - start_time
        cpu_seconds = processor.read_cpu_seconds()
    if cluster.count_records() != KAFKA_RECORD_COUNT:
        sys.exit(f"{cluster.count_records()} of {KAFKA_RECORD_COUNT} records were copied")
    return report_rate(
        "Kafka to Kafka",
        KAFKA_RECORD_COUNT / seconds,
        200_000,
        f"{cpu_seconds / KAFKA_RECORD_COUNT * 1e6:.2f} us of CPU each",
    )


def main() -> int:
    parts = {"redis": benchmark_redis, "zeromq": benchmark_zeromq, "kafka": benchmark_kafka}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    targets_met = [parts[name]() for name in parser.parse_args().parts]
    return 0 if all(targets_met) else 1


if __name__ == "__main__":
    sys.exit(main())
