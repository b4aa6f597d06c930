"""The Kafka sink, against librdkafka's mock cluster."""

import json
import time

from tests.support.configs import make_archive_route, read_documented_sink
from tests.support.envelopes import PROTOBUF_UPDATE, UPDATE_AS_SINK_JSON, make_sink_metadata
from tests.support.polling import wait_until

# Error codes of the Kafka protocol.
NOT_LEADER = 6
TIMED_OUT = 7
TOO_LARGE = 10
NOT_ENOUGH_REPLICAS = 19
NOT_AUTHORIZED = 29


def make_kafka_config(kafka, batch=None, key="k", **sink):
    sink = {"type": "kafka", "bootstrapServers": kafka.bootstrap_servers, "topic": "t"} | sink
    stream = {"name": "s", "sink": sink, "batch": {"maxLatencyMs": 50} | (batch or {})}
    return [make_archive_route(publish={"partitionKey": key})], [stream]


def publish_keyed_numbers(env, numbers):
    env.client.publish("in/a", ({"n": n, "k": n % 7} for n in numbers))


def assert_once_and_in_order(kafka, numbers):
    records = kafka.read_records()
    for key in range(7):
        received = [json.loads(record["payload"])["n"] for record in records if record["key"] == str(key)]
        assert received == [n for n in numbers if n % 7 == key]


def get_headers(record):
    return dict(zip(record["headers"][::2], record["headers"][1::2], strict=True))


def test_envelope_is_produced_as_json_with_key_headers_and_timestamp(env, kafka):
    env.start(*make_kafka_config(kafka, key="signal.id"))
    env.client.publish("in/a", [PROTOBUF_UPDATE])
    env.wait_for_export_count(1)
    (record,) = kafka.read_records()
    assert (record["key"], json.loads(record["payload"])) == ("temp", UPDATE_AS_SINK_JSON)
    assert get_headers(record) == make_sink_metadata("json")
    assert abs(record["ts"] / 1000 - time.time()) < 120


def test_protobuf_payload_is_unchanged(env, kafka):
    env.start(*make_kafka_config(kafka, payloadFormat="protobuf"))
    env.client.publish("in/a", [PROTOBUF_UPDATE])
    env.wait_for_export_count(1)
    assert kafka.consume_topic("-f", "%s").stdout == PROTOBUF_UPDATE
    sent = kafka.consume_topic("-f", "%h").stdout.decode()
    assert dict(header.split("=") for header in sent.split(",")) == make_sink_metadata("protobuf")


def test_documented_example(env, kafka):
    env.start(
        *make_kafka_config(kafka, **read_documented_sink("kafka") | {"bootstrapServers": kafka.bootstrap_servers})
    )
    env.client.publish("in/a", ["ON"])
    env.wait_for_export_count(1)
    assert kafka.run_kcat("-C", "-t", "plant.gw", "-c", "1", "-f", "%k %s").stdout == b"in/a ON"


def test_zstd_compresses_on_the_wire(env, kafka):
    env.start(*make_kafka_config(kafka, {"compression": "zstd"}))
    env.publish_numbers(range(100), pad="x" * 500)
    env.wait_for_export_count(100)
    fetched = kafka.consume_topic("-d", "fetch")
    assert b", zstd)" in fetched.stderr
    assert [json.loads(line)["n"] for line in fetched.stdout.splitlines()] == list(range(100))


def test_transient_and_authorization_errors_preserve_per_key_order(env, kafka):
    kafka.inject_produce_errors(
        0, NOT_LEADER, 0, NOT_ENOUGH_REPLICAS, TIMED_OUT, 0, 0, NOT_AUTHORIZED, 0, 0, 0, NOT_AUTHORIZED
    )
    env.start(*make_kafka_config(kafka, {"maxRecords": 20}))
    publish_keyed_numbers(env, range(1000))
    env.wait_for_export_count(1000)
    assert_once_and_in_order(kafka, range(1000))
    assert "Topic authorization failed" in env.read_log()
    assert env.read_dead_letters("s") == []


def test_records_are_buffered_across_an_outage_and_a_restart(env, kafka):
    kafka.set_running(False)
    properties = {"reconnect.backoff.max.ms": 200}
    env.start(*make_kafka_config(kafka, properties=properties))
    publish_keyed_numbers(env, range(100))
    assert "refused" in wait_until(lambda: env.get_stream_stats()["lastError"])
    env.stop()
    env.start(*make_kafka_config(kafka, properties=properties))
    kafka.set_running(True)
    env.wait_for_export_count(100)
    assert_once_and_in_order(kafka, range(100))
    assert env.get_stream_stats()["lastError"] is None


def test_record_over_the_producer_limit_is_dead_lettered(env, kafka):
    env.start(*make_kafka_config(kafka))
    env.client.publish("in/a", [1, "x" * 1_100_000, 2])
    env.wait_for_export_count(2)
    assert [record["payload"] for record in kafka.read_records()] == ["1", "2"]
    (line,) = env.read_dead_letters("s")
    assert (len(line["raw"]), "too large" in line["error"]) == (1_100_000, True)


def test_rejected_batch_dead_letters_only_the_record_that_fails_individually(env, kafka):
    kafka.inject_produce_errors(TOO_LARGE, TOO_LARGE)
    env.start(*make_kafka_config(kafka, {"maxLatencyMs": 1000}))
    env.send_command("pause", stream="s")
    env.client.publish("in/a", range(5))
    wait_until(lambda: env.get_stream_stats()["backlog"] == 5)
    env.send_command("resume", stream="s")
    env.wait_for_export_count(4)
    assert [record["payload"] for record in kafka.read_records()] == ["1", "2", "3", "4"]
    assert [line["raw"] for line in env.read_dead_letters("s")] == ["0"]


def test_properties_that_disable_idempotence_log_a_warning(env, kafka):
    env.start(
        *make_kafka_config(
            kafka, properties={"acks": 1, "compression.type": "lz4", "queue.buffering.max.messages": "3"}
        )
    )
    publish_keyed_numbers(env, range(30))
    env.wait_for_export_count(30)
    assert_once_and_in_order(kafka, range(30))
    assert "idempotent" in env.read_log()


def test_all_invalid_settings_are_reported_at_startup(env, kafka):
    properties = {"lingerr.ms": "5", "delivery.report.only.error": True, "sasl.password": "hunter2"}
    env.start_without_waiting(*make_kafka_config(kafka, topic="a b", properties=properties))
    assert env.process.wait(20) == 2
    assert all(error in env.read_log() for error in ('property: "lingerr.ms"', "cannot be set", 'topic "a b"'))
    assert "hunter2" not in env.read_log()
