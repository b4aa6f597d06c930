"""Kafka as a source and a target, standalone and in a consumer group, against librdkafka's mock cluster."""

import json
import time
from collections import Counter

from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.configs import make_archive_route, make_file_stream, make_route
from tests.support.connections import collect_config_errors, start_with_connections, write_connections_config
from tests.support.kafka import PARTITION_COUNT
from tests.support.polling import wait_until

# The mock cluster makes each rebalance wait for a session timeout.
SHORT_TIMEOUTS = {"session.timeout.ms": 3000, "heartbeat.interval.ms": 300, "fetch.wait.max.ms": 20}
START_MS = 1_700_000_000_000
ROLLUP = {"aggregate": {"window": "10s", "by": "$meta.key", "value": "n", "fn": ["sum", "count"]}}


def make_connections(kafka, **keys):
    return {"k": {"type": "kafka", "bootstrapServers": kafka.bootstrap_servers, "properties": SHORT_TIMEOUTS} | keys}


def make_kafka_route(*pipeline, **keys):
    return make_route(*pipeline, source="k", subscribe=["t"], **keys)


def start_consumer(env, *config):
    start_with_connections(env, *config, subscription_count=0)


def produce_numbers(kafka, numbers):
    """Produces a record for each of `numbers`. Record n has one of eight keys and the timestamp START_MS + 100 n."""
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    for n in numbers:
        key = n % 8
        timestamp = START_MS + n * 100
        producer.produce("t", json.dumps({"n": n}), f"key{key}", partition=key % PARTITION_COUNT, timestamp=timestamp)
    assert producer.flush(20) == 0


def compute_window_sums(numbers):
    sums = Counter()
    for n in numbers:
        sums[f"key{n % 8}", START_MS + n // 100 * 10_000] += n
    return dict(sums)


def get_window_sum(message):
    body = message["body"]
    return (body["signal"]["id"], body["window"]["startMs"]), body["agg"]["sum"]


def fetch_committed_offsets(kafka, group):
    consumer = Consumer({"bootstrap.servers": kafka.bootstrap_servers, "group.id": group})
    offsets = consumer.committed([TopicPartition("t", number) for number in range(PARTITION_COUNT)], 10)
    consumer.close()
    return [partition.offset for partition in offsets]


def test_kafka_to_kafka_preserves_keys_headers_and_order(env, kafka):
    lines = "".join(f'key{n % 5}|{{"n":{n}}}\n' for n in range(500)).encode()
    kafka.run_kcat("-P", "-t", "t", "-K|", "-H", "line=4", stdin=lines)
    kafka.create_topic("even")
    even_filter = {"filter": {"script": 'body.n % 2 == 0 && meta.line == "4"'}}
    start_consumer(
        env, make_connections(kafka), [make_kafka_route(even_filter, target="connection:k", publish={"topic": "even"})]
    )
    env.wait_for_export_count(250)
    records = kafka.read_records("even")
    assert {tuple(record["headers"]) for record in records} == {("line", "4")}
    for key in range(5):
        received = [json.loads(record["payload"])["n"] for record in records if record["key"] == f"key{key}"]
        assert received == [n for n in range(0, 500, 2) if n % 5 == key]
    wait_until(
        lambda: sum(max(offset, 0) for offset in fetch_committed_offsets(kafka, "telemetry-processor.gw.k")) == 500
    )


def test_standalone_consumer_is_exactly_once_across_kills(env, kafka):
    count_window = {"aggregate": {"window": 7, "by": "$meta.key", "value": "n", "fn": ["sum"]}}
    routes = [
        make_archive_route(source="k", subscribe=["t"]),
        make_kafka_route(count_window, target="stream:sums", publish={}),
    ]
    config = make_connections(kafka), routes, [make_file_stream(), make_file_stream("sums", "agg.sum")]
    for first in range(0, 16_800, 5600):
        produce_numbers(kafka, range(first, first + 5600))
        start_consumer(env, *config)
        wait_until(lambda: env.get_route_stats()["in"] > 0, 40)
        env.kill()
    start_consumer(env, *config)
    wait_until(lambda: env.get_stream_stats()["backlog"] == 16_800, 40)
    env.stop()
    assert sorted(env.read_numbers()) == list(range(16_800))
    expected_sums = [sum(range(first + key, first + 56, 8)) for first in range(0, 16_800, 56) for key in range(8)]
    assert sorted(env.read_numbers("sums")) == sorted(expected_sums)


def test_windows_use_record_time_and_close_when_a_partition_is_idle(env, kafka):
    produce_numbers(kafka, range(395))
    start_consumer(env, make_connections(kafka), [make_kafka_route(ROLLUP)])
    assert dict(map(get_window_sum, env.client.receive_exactly(24))) == compute_window_sums(range(300))
    group = "telemetry-processor.gw.k"
    wait_until(lambda: min(fetch_committed_offsets(kafka, group)) > 0)
    assert all(offset <= 300 / PARTITION_COUNT for offset in fetch_committed_offsets(kafka, group))
    assert dict(map(get_window_sum, env.client.receive_exactly(8))) == compute_window_sums(range(300, 395))


def test_consumer_group_emits_only_complete_windows_across_a_rebalance_and_a_kill(env, kafka):
    replica = env.add_replica("other")
    subscriber = env.subscribe("out/#")
    results = []
    sent_count = 0
    config = make_connections(kafka, groupId="replicas"), [make_kafka_route(ROLLUP)]

    def produce_until(condition):
        nonlocal sent_count
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            produce_numbers(kafka, range(sent_count, sent_count + 37))
            sent_count += 37
            time.sleep(0.1)
            while not subscriber.received.empty():
                results.append(json.loads(subscriber.received.get().payload))

    def count_results(thing):
        return sum(result["identity"]["path"] == thing for result in results)

    start_consumer(env, *config)
    produce_until(lambda: count_results("gw") > 20)
    start_consumer(replica, *config)
    produce_until(lambda: count_results("other") > 20)
    assert "reading 2 Kafka partitions" in replica.read_log()
    replica.kill()
    complete_windows = compute_window_sums(range((sent_count // 100 + 3) * 100))
    produce_until(lambda: complete_windows.keys() <= dict(map(get_window_sum, results)).keys())
    expected = compute_window_sums(range(sent_count))
    assert [result for result in map(get_window_sum, results) if expected[result[0]] != result[1]] == []


def test_reload_preserves_partition_windows(env, kafka):
    produce_numbers(kafka, range(50))
    start_consumer(env, make_connections(kafka), [make_kafka_route(ROLLUP)])
    wait_until(lambda: env.get_route_stats()["in"] == 50, 40)
    write_connections_config(env, make_connections(kafka), [make_kafka_route(ROLLUP), make_route(id="added")])
    assert env.send_command("reload-config")["ok"]
    produce_numbers(kafka, range(50, 108))
    assert dict(map(get_window_sum, env.client.receive_exactly(8))) == compute_window_sums(range(100))
    assert env.send_command("flush")["result"] == {"flushed": 8}


def test_cluster_outage_is_reported_and_retried(env, kafka):
    produce_numbers(kafka, range(10))
    kafka.set_running(False)
    start_consumer(env, make_connections(kafka), [make_kafka_route()])
    env.wait_for_log("broker-unavailable")
    kafka.set_running(True)
    assert sorted(message["n"] for message in env.client.receive_exactly(10)) == list(range(10))


def test_invalid_group_and_topic_configs_are_rejected(env, kafka):
    count_window = {"aggregate": {"window": 7, "fn": ["sum"]}}
    assert "could not rebuild" in collect_config_errors(
        env, make_connections(kafka, groupId="g"), [make_kafka_route(count_window)]
    )
    routes = [make_route(source="k"), make_kafka_route(id="b", target="connection:k", publish={"topic": "a/b"})]
    log = collect_config_errors(env, make_connections(kafka), routes)
    assert 'Kafka topic "in/#"' in log
    assert 'Kafka topic "a/b"' in log


def test_non_utf8_header_name_is_base64_encoded(env, kafka):
    kafka.run_kcat("-P", "-t", "t", "-H", b"\xff\xfe=a", "-H", "null", stdin=b'{"n": 1}')
    start_consumer(env, make_connections(kafka), [make_kafka_route({"script": "meta"})])
    assert env.client.receive_exactly(1) == [{"//4=": "a", "null": ""}]
