"""The Kinesis sink, against moto and against a mock endpoint with injected errors."""

import base64
import json
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest
from moto.kinesis.models import Shard
from moto.server import ThreadedMotoServer

from tests.support.configs import make_archive_route, read_documented_sink
from tests.support.envelopes import PROTOBUF_IDENTITY, PROTOBUF_UPDATE, UPDATE_AS_SINK_JSON, encode_header
from tests.support.files import fill_disk, write_atomically
from tests.support.polling import wait_until
from tests.support.protobuf import encode_field

THROTTLED = "ProvisionedThroughputExceededException"


@pytest.fixture(autouse=True)
def set_access_key(env, monkeypatch):
    """Configures dummy credentials in a file, and returns a function that replaces their access key id."""
    file = env.directory / "credentials"
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    monkeypatch.setenv("AWS_CONFIG_FILE", "/dev/null")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def write_credentials(key):
        write_atomically(file, f"[default]\naws_access_key_id = {key}\naws_secret_access_key = dummy\n")

    write_credentials("FIRST")
    return write_credentials


class MotoStream:
    def __init__(self, url, name):
        self.url = url
        self.name = name
        self.client = boto3.Session().client("kinesis", "us-east-1", endpoint_url=url)

    def create_stream(self):
        self.client.create_stream(StreamName=self.name, ShardCount=1)

    def read_records(self):
        start = self.client.get_shard_iterator(
            StreamName=self.name, ShardId="shardId-000000000000", ShardIteratorType="TRIM_HORIZON"
        )
        records = self.client.get_records(ShardIterator=start["ShardIterator"], Limit=10_000)["Records"]
        return [(record["PartitionKey"], record["Data"]) for record in records]


@pytest.fixture
def moto(set_access_key, request, monkeypatch):
    # Concurrent requests can get the same sequence number from moto, and one record then overwrites the other.
    lock = threading.Lock()
    put_record = Shard.put_record

    def put_record_with_lock(*arguments):
        with lock:
            return put_record(*arguments)

    monkeypatch.setattr(Shard, "put_record", put_record_with_lock)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield MotoStream(f"http://127.0.0.1:{server.get_host_and_port()[1]}", request.node.name)
    server.stop()


class MockKinesis(ThreadingHTTPServer):
    """Stores the records of a request in random order, as Kinesis may.

    The hooks `on_request` and `on_record` return an error code to inject, or a falsy value for success.
    """

    name = "k"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), PutRecordsHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.rng = random.Random(1)
        self.on_request = lambda _key: None
        self.on_record = lambda _body: None
        self.stored = []
        self.request_sizes = []
        self.in_flight = set()
        self.max_in_flight = 0

    def handle_error(self, *_):
        """Ignores the error, because a client may disconnect before the response."""

    def put_records(self, access_key, records):
        self.in_flight.add(id(records))
        self.request_sizes.append(len(records))
        self.max_in_flight = max(self.max_in_flight, len(self.in_flight))
        error = self.on_request(access_key)
        self.in_flight.remove(id(records))
        if error:
            return 400, {"__type": error, "message": "injected by the test"}
        bodies = [json.loads(base64.b64decode(record["Data"])) for record in records]
        errors = [self.on_record(body) for body in bodies]
        accepted = [body for body, error in zip(bodies, errors, strict=True) if not error]
        self.stored += self.rng.sample(accepted, len(accepted))
        results = [{"ErrorCode": e} if e else {"SequenceNumber": "1", "ShardId": "shardId-0"} for e in errors]
        return 200, {"FailedRecordCount": len(records) - len(accepted), "Records": results}

    def assert_once_and_in_order(self, count, key_count):
        for key in range(key_count):
            assert [body["n"] for body in self.stored if body["k"] == key] == list(range(key, count, key_count))


class PutRecordsHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        access_key = re.search(r"Credential=(\w+)", self.headers["Authorization"])[1]
        status, response = self.server.put_records(access_key, request["Records"])
        body = json.dumps(response).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def mock_kinesis():
    server = MockKinesis()
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    yield server
    server.shutdown()


def make_kinesis_config(service, key="k", batch=None, delivery=None, **sink):
    sink = {"type": "kinesis", "streamName": service.name, "region": "us-east-1", "endpointUrl": service.url} | sink
    batch = {"maxLatencyMs": 50} | (batch or {})
    delivery = {"backoffBaseMs": 5, "backoffMaxMs": 100} | (delivery or {})
    stream = {"name": "s", "sink": sink, "batch": batch, "delivery": delivery}
    return [make_archive_route(publish={"partitionKey": key})], [stream]


def publish_as_backlog(env, count, key_count):
    env.send_command("pause", stream="s")
    env.client.publish("in/a", ({"n": n, "k": n % key_count} for n in range(count)))
    wait_until(lambda: env.get_stream_stats()["backlog"] == count)
    env.send_command("resume", stream="s")


def test_envelopes_are_sent_as_sink_json_and_other_payloads_unchanged(env, moto):
    moto.create_stream()
    env.start(*make_kinesis_config(moto, key="$topic"))
    command = (
        encode_header("reset")
        + PROTOBUF_IDENTITY
        + encode_field(25, encode_field(1, "reset") + encode_field(2, encode_field(3, 5)))
    )
    json_envelope = {
        "header": {"name": "Telemetry"},
        "body": {"samples": [{"sourceTsMs": 1}], "otherKey": {"sourceTs": 2}},
    }
    env.client.publish("in/a", [PROTOBUF_UPDATE, command, json_envelope, "ON", b"\xff"])
    env.wait_for_export_count(5)
    update, command, json_envelope, *bare = (data for _, data in moto.read_records())
    assert json.loads(update) == UPDATE_AS_SINK_JSON
    assert [json.loads(command)[key] for key in ("body_case", "body")] == ["command", {"verb": "reset", "payload": 5}]
    assert json.loads(json_envelope)["body"] == {"samples": [{"source_ts_ms": 1}], "otherKey": {"sourceTs": 2}}
    assert bare == [b"ON", b"\xff"]


def test_protobuf_is_unchanged_and_json_envelopes_are_converted(env, moto):
    moto.create_stream()
    env.start(*make_kinesis_config(moto, key="$topic", payloadFormat="protobuf"))
    env.client.publish("in/a", [PROTOBUF_UPDATE, {"header": {"name": "n"}, "body": "text"}])
    env.wait_for_export_count(2)
    assert moto.read_records() == [
        ("in/a", PROTOBUF_UPDATE),
        ("in/a", encode_header("n") + encode_field(30, encode_field(6, "text"))),
    ]


def test_documented_example(env, moto):
    moto.name = "plant-gw"
    moto.client = boto3.Session().client("kinesis", "eu-west-1", endpoint_url=moto.url)
    moto.create_stream()
    env.start(*make_kinesis_config(moto, **read_documented_sink("kinesis")))
    env.client.publish("in/a", ["ON"])
    env.wait_for_export_count(1)
    assert moto.read_records() == [("in/a", b"ON")]


def test_keys_are_shortened_and_oversize_records_are_dead_lettered(env, moto):
    moto.create_stream()
    env.start(*make_kinesis_config(moto))
    keys = ["", "é" * 256, "x" * 300 + "a", "x" * 300 + "b"]
    env.client.publish("in/a", ["x" * 1_100_000, "y" * 11_000_000, *({"k": key} for key in keys), 1])
    env.wait_for_export_count(5)
    sent = {key for key, _ in moto.read_records()}
    assert len(sent) == 5 and "é" * 256 in sent and all(1 <= len(key) <= 256 for key in sent)
    errors = {line["raw"][0]: line["error"] for line in env.read_dead_letters("s")}
    assert len(errors) == 2 and "ValidationException" in errors["x"] and "10 MiB" in errors["y"]


def test_missing_stream_is_retried_across_a_kill(env, moto):
    env.start(*make_kinesis_config(moto))
    publish_as_backlog(env, 1200, 600)
    assert "ResourceNotFoundException" in wait_until(lambda: env.get_stream_stats()["lastError"])
    env.kill()
    env.start(*make_kinesis_config(moto))
    wait_until(lambda: env.get_stream_stats()["lastError"])
    moto.create_stream()
    env.wait_for_export_count(1200)
    assert sorted(json.loads(data)["n"] for _, data in moto.read_records()) == list(range(1200))
    assert env.read_dead_letters("s") == []


def test_only_failed_records_are_retried_and_per_key_order_is_preserved(env, mock_kinesis):
    rng = random.Random(2)

    def delay_or_throttle(_access_key):
        time.sleep(rng.random() / 200)
        return rng.random() < 0.02 and THROTTLED

    mock_kinesis.on_request = delay_or_throttle
    mock_kinesis.on_record = lambda _: rng.random() < 0.03 and rng.choice([THROTTLED, "InternalFailure"])
    env.start(*make_kinesis_config(mock_kinesis, batch={"maxRecords": 10}))
    publish_as_backlog(env, 1000, 37)
    env.wait_for_export_count(1000)
    mock_kinesis.assert_once_and_in_order(1000, 37)
    assert env.get_stream_stats()["retries"] > 10


def test_several_full_requests_are_in_flight(env, mock_kinesis):
    mock_kinesis.on_request = lambda _: time.sleep(0.5)
    env.start(*make_kinesis_config(mock_kinesis, batch={"maxLatencyMs": 4000, "maxRecords": 1000}))
    publish_as_backlog(env, 2000, 2000)
    env.wait_for_export_count(2000)
    assert mock_kinesis.max_in_flight > 1 and max(mock_kinesis.request_sizes) == 500


def test_records_of_one_key_are_batched_without_keep_order(env, mock_kinesis):
    env.start(*make_kinesis_config(mock_kinesis, batch={"maxLatencyMs": 1000}, keepOrder=False))
    publish_as_backlog(env, 100, 1)
    env.wait_for_export_count(100)
    assert mock_kinesis.request_sizes == [100]


def test_expired_credentials_are_reloaded(env, mock_kinesis, set_access_key):
    mock_kinesis.on_request = lambda key: key == "FIRST" and "ExpiredTokenException"
    env.start(*make_kinesis_config(mock_kinesis))
    publish_as_backlog(env, 50, 5)
    assert "ExpiredTokenException" in wait_until(lambda: env.get_stream_stats()["lastError"])
    set_access_key("SECOND")
    env.wait_for_export_count(50)
    mock_kinesis.assert_once_and_in_order(50, 5)


def test_max_retries_dead_letters_only_undelivered_records(env, mock_kinesis):
    mock_kinesis.on_record = lambda body: body["n"] == 3 and "InternalFailure"
    env.start(*make_kinesis_config(mock_kinesis, batch={"maxLatencyMs": 200}, delivery={"maxRetries": 2}))
    publish_as_backlog(env, 6, 6)
    env.wait_for_export_count(5)
    assert [json.loads(line["raw"])["n"] for line in env.read_dead_letters("s")] == [3]
    assert sorted(body["n"] for body in mock_kinesis.stored) == [0, 1, 2, 4, 5]


def test_backlog_is_exported_while_the_disk_is_full(env, mock_kinesis, small_disk):
    env.start(*make_kinesis_config(mock_kinesis, batch={"maxRecords": 100, "maxLatencyMs": 1000}))
    env.send_command("pause", stream="s")
    env.client.publish("in/a", ({"n": n, "k": n % 100, "pad": "x" * 1000} for n in range(3000)))
    wait_until(lambda: env.get_stream_stats()["backlog"] == 3000)
    fill_disk(small_disk / "filler")
    env.send_command("resume", stream="s")
    env.wait_for_export_count(3000)
    mock_kinesis.assert_once_and_in_order(3000, 100)
    assert env.get_stream_stats()["retries"] == 0


def test_unresponsive_endpoint_does_not_block_shutdown(env, mock_kinesis):
    mock_kinesis.on_request = lambda _: time.sleep(60)
    env.start(*make_kinesis_config(mock_kinesis))
    publish_as_backlog(env, 5, 5)
    wait_until(lambda: mock_kinesis.request_sizes)
    env.stop()
    mock_kinesis.on_request = lambda _: None
    env.start(*make_kinesis_config(mock_kinesis))
    env.wait_for_export_count(5)
    mock_kinesis.assert_once_and_in_order(5, 5)


def test_missing_and_invalid_settings_are_named(env, mock_kinesis):
    env.start(*make_kinesis_config(mock_kinesis, region=None))
    env.publish_numbers([1])
    assert "AWS_REGION" in wait_until(lambda: env.get_stream_stats()["lastError"])
    env.stop()
    env.start_without_waiting(
        *make_kinesis_config(mock_kinesis, streamName="{ThingName} data", endpointUrl="127.0.0.1:1")
    )
    assert env.process.wait(20) == 2
    assert '"gw data"' in env.read_log() and "https://" in env.read_log()
