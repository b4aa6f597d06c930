"""The delivery guarantee and the control connection, against Mosquitto.

The environment variable FAILURE_COUNT sets the number of kills or disconnects under load.
"""

import io
import os
import random
import subprocess
import threading
import time
from collections import Counter

import fastavro
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.configs import PROCESSOR_TOPIC, make_archive_route, make_broker_config, make_file_stream, make_route
from tests.support.markers import with_both_protocols
from tests.support.network import TcpProxy
from tests.support.paths import BINARY
from tests.support.polling import wait_until

FAILURE_COUNT = int(os.environ.get("FAILURE_COUNT", "25"))


@with_both_protocols
@pytest.mark.parametrize("failure", ["kill", "disconnect"])
def test_nothing_is_lost_or_repeated_under_load(env, failure):
    proxy = TcpProxy(env.port)
    rng = random.Random(1)
    sent = []
    done = threading.Event()
    env.port = proxy.port
    sum_route = make_archive_route(
        {"aggregate": {"window": 50, "value": "n", "fn": ["sum"]}}, id="sums", target="stream:sums"
    )
    other_streams = [
        make_file_stream("avro", format="avro", rollEverySecs=1),
        make_file_stream("lines", format="jsonl", file="all.jsonl"),
    ]
    routes = [
        make_archive_route(),
        sum_route,
        *(make_archive_route(id=name, target=f"stream:{name}") for name in ("avro", "lines")),
    ]
    config = (
        routes,
        [make_file_stream(rollEverySecs=1), make_file_stream("sums", "agg.sum", rollEverySecs=1), *other_streams],
    )
    env.start(*config)

    def publish_load():
        while not done.is_set():
            # There are few distinct payloads, so deduplication by content would lose messages.
            numbers = [(len(sent) + i) // 3 % 40 for i in range(40)]
            env.publish_numbers(numbers)
            sent.extend(numbers)
            time.sleep(0.01)

    publisher = threading.Thread(target=publish_load, daemon=True)
    publisher.start()
    for _ in range(FAILURE_COUNT):
        time.sleep(rng.uniform(0, 0.6))
        if failure == "kill":
            env.kill()
            env.start_without_waiting(*config)
        else:
            proxy.drop_connections()
    done.set()
    publisher.join()
    env.publish_numbers([-1])
    wait_until(lambda: (env.directory / "lines/all.jsonl").read_text().endswith('{"n":-1}\n'), 90)
    env.stop()
    # The proxy retains four sockets for each kill, and Paho's select() fails with a descriptor above 1,023.
    proxy.drop_connections()
    assert env.read_numbers() == [*sent, -1]
    avro = sorted((env.directory / "avro").iterdir())
    assert [row["n"] for file in avro for row in fastavro.reader(io.BytesIO(file.read_bytes()))] == [*sent, -1]
    assert (env.directory / "lines/all.jsonl").read_text().splitlines() == [f'{{"n":{n}}}' for n in [*sent, -1]]
    assert sum(env.read_numbers("sums")) == sum(sent) - 1
    print(f"{len(sent)} messages")


@with_both_protocols
def test_backlog_is_processed_once_after_the_filters_change(env):
    env.start([make_route(subscribe=["in/+/x", "in/a/+", "removed/#"])])
    env.stop()
    env.publish_numbers([1], "in/a/x")
    env.start([make_route(subscribe=["in/a/#", "in/a/x"])])
    env.publish_numbers([2], "in/a/x")
    assert env.client.receive_exactly(2) == [{"n": 1}, {"n": 2}]

    # If the removed filter were still subscribed, the broker would queue this message for the next run.
    env.stop()
    env.publish_numbers([3], "removed/a")
    env.start([make_route(subscribe=["removed/#"])])
    env.publish_numbers([4], "removed/a")
    assert env.client.receive_exactly(1) == [{"n": 4}]


@with_both_protocols
def test_retained_messages_initialize_inputs_and_are_not_archived(env):
    inputs = {name: {"topic": f"in/{name}", "required": True} for name in "ab"}
    add_route = make_route(
        {"script": {"source": "inputs.a.value + inputs.b.value", "inputs": inputs, "restoreWithin": "0s"}}
    )
    env.client.publish("in/a", [40], retain=True)
    for number in 1, 2:
        env.start([add_route, make_archive_route()], [make_file_stream(path="body")])
        time.sleep(0.5)
        env.client.publish("in/b", [number])
        assert env.client.receive_exactly(1) == [40 + number]
        env.stop()
    assert env.read_numbers() == [1, 2]


@with_both_protocols
def test_oversize_packets_are_skipped_and_leak_no_slot(env):
    env.start([make_route()], messaging={"local": env.make_local_config(maxPacketBytes=100_000)})
    env.client.publish("in/a", ["x" * 200_000] * 50 + [1])
    assert env.client.receive_exactly(1) == [1]
    assert env.get_route_stats()["errors"] == 50
    assert "maxPacketBytes" in wait_until(env.read_dead_letters)[0]["error"]
    assert env.read_log().count("local: connected") == 1


def test_backlog_larger_than_memory_is_forwarded_in_order(env):
    env.start([make_route()])
    env.stop()
    env.publish_numbers(range(120), pad="x" * 500_000)
    env.start([make_route()])
    assert [message["n"] for message in env.client.receive_exactly(120)] == list(range(120))


def test_invalid_payload_is_dead_lettered_with_its_error(env):
    env.start([make_route({"script": 'if body == 0 { throw "no zeros" } body'})])
    env.client.publish("in/a", ['{"a":', b'{"\xff"}', 0, 1])
    assert env.client.receive_exactly(1) == [1]
    truncated, binary, thrown = wait_until(lambda: len(env.read_dead_letters()) == 3 and env.read_dead_letters())
    assert (truncated["raw"], truncated["topic"], truncated["error"][:14]) == ('{"a":', "in/a", "not valid JSON")
    assert (binary["raw"], binary["rawEncoding"]) == ("eyL/In0=", "base64")
    assert "no zeros" in thrown["error"]


def test_slow_route_that_drops_on_overflow_does_not_block_other_routes(env):
    slow_route = make_route(
        {"script": "let x = 0; for i in 0..100000 { x += i }"}, id="slow", onOverflow="drop", maxQueue=10
    )
    env.start([slow_route, make_route()])
    env.stop()
    env.publish_numbers(range(1000))
    env.start([slow_route, make_route()])
    assert env.client.receive_exactly(1000) == [{"n": n} for n in range(1000)]
    assert env.get_route_stats()["dropped"] > 500
    assert "queue-overflow" in env.read_log()


def test_rejected_publish_is_dead_lettered(env):
    (env.directory / "acl").write_text("topic readwrite #\ntopic deny out/r\n")
    env.use_broker(env.add_broker(f"acl_file {env.directory}/acl").start())
    env.start([make_route()])
    env.publish_numbers([1])
    assert "not authorized" in wait_until(env.read_dead_letters)[0]["error"]
    assert env.get_route_stats()["publishFailures"] == 1


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_record_over_the_northbound_packet_limit_is_dead_lettered(env, protocol):
    northbound_broker = env.add_broker("max_packet_size 1000").start()
    northbound_client = env.subscribe("#", northbound_broker)
    northbound = make_broker_config(northbound_broker.port, "north", protocol=protocol)
    env.start([make_route(target="northbound")], messaging={"northbound": northbound})
    env.client.publish("in/a", [1, "x" * 2000, 2])
    assert [line["raw"] for line in wait_until(lambda: env.read_dead_letters("northbound"))] == ["x" * 2000]
    wait_until(lambda: env.get_stream_stats()["backlog"] == 0)
    time.sleep(0.3)
    assert list(Counter(message.payload for message in northbound_client.received.queue)) == [b"1", b"2"]


def test_tls_verifies_the_broker(env):
    def make_certificate(name):
        extensions = "-addext subjectAltName=DNS:localhost -addext basicConstraints=critical,CA:FALSE"
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=x {extensions} -keyout {name}.key -out {name}"
        subprocess.run(command.split(), cwd=env.directory, check=True, capture_output=True)

    make_certificate("trusted")
    make_certificate("untrusted")
    northbound_broker = env.add_broker(
        f"certfile {env.directory}/trusted", f"keyfile {env.directory}/trusted.key"
    ).start()
    for host, authority, export_count in (
        ("localhost", "untrusted", 0),
        ("127.0.0.1", "trusted", 0),
        ("localhost", "trusted", 3),
    ):
        settings = make_broker_config(northbound_broker.port, "north", host=host, credentials={"caPath": authority})
        env.start([make_route(target="northbound")], messaging={"northbound": settings})
        env.publish_numbers([1])
        env.wait_for_input_count(1)
        wait_until(lambda export_count=export_count: export_count or "invalid peer certificate" in env.read_log())
        wait_until(lambda export_count=export_count: env.get_stream_stats()["exported"] == export_count)
        env.stop()


def test_second_process_cannot_lock_the_state_directory(env):
    env.start([make_archive_route()], [make_file_stream()])
    second = subprocess.run([BINARY, "-t", "gw"], cwd=env.directory, capture_output=True, text=True, timeout=10)
    assert second.returncode == 1
    assert "in use by another telemetry-processor" in second.stderr


def test_commands_reply_on_the_response_topic(env):
    env.start([make_route()])
    properties = Properties(PacketTypes.PUBLISH)
    properties.ResponseTopic = "out/reply"
    properties.CorrelationData = b"7"
    env.client.publish(f"{PROCESSOR_TOPIC}/r/cmd/pause", [""], properties=properties)
    reply = env.client.receive_message()
    assert (reply.payload, reply.properties.CorrelationData) == (b'{"ok":true,"result":{"paused":["r"]}}', b"7")
    env.publish_numbers([1])
    wait_until(lambda: env.get_route_stats()["skipped"] == 1)
    assert env.send_command("resume")["result"] == {"resumed": ["r"]}
    assert env.send_command("flush", route="nope")["error"]["code"] == "BAD_ARGS"
    assert env.send_command("pong")["error"] == {
        "code": "UNKNOWN_VERB",
        "message": 'unknown verb "pong"; did you mean "ping"?',
    }


def test_state_topic_distinguishes_a_stop_from_a_crash(env):
    states = env.subscribe(f"{PROCESSOR_TOPIC}/state")
    for end_process in env.stop, env.kill:
        env.start([make_route()])
        end_process()
    assert [m["body"]["status"] for m in states.receive_exactly(4)] == ["RUNNING", "STOPPED", "RUNNING", "UNREACHABLE"]
