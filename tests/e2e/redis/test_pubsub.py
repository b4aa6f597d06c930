"""Redis Pub/Sub as a source and a target."""

import json
import re

from tests.support.certificates import CertificateAuthority
from tests.support.configs import make_route
from tests.support.connections import start_with_connections
from tests.support.network import find_free_port
from tests.support.polling import wait_until


def test_channels_map_to_topics_and_each_message_is_received_once(env, redis_server):
    subscribe = ["a/#", "a/+/c", "x/+/y", "x/+/z", "lit*"]
    topic_script = {"script": "#{t: topic}"}
    start_with_connections(
        env,
        {"r": redis_server.connection_config},
        [make_route(topic_script, source="r", subscribe=subscribe)],
        subscription_count=4,
    )
    for channel in "a", "a.b.c", "ab", "x.1.y", "x.1.2.y", "x.1.z", "lit*", "literal":
        redis_server.client.publish(channel, "{}")
    assert [message["t"] for message in env.client.receive_exactly(5)] == ["a", "a/b/c", "x/1/y", "x/1/z", "lit*"]


def test_source_and_target_recover_from_a_server_restart(env, redis_server):
    routes = [make_route(target="connection:r"), make_route(id="back", source="r", subscribe=["up/#"])]
    start_with_connections(env, {"r": redis_server.connection_config}, routes, subscription_count=2)
    redis_server.stop()
    env.send_command("pause", stream="connection:r")
    env.publish_numbers(range(1000))
    env.wait_for_input_count(1000)
    redis_server.start()
    subscriber = redis_server.subscribe("out.*")
    env.send_command("resume", stream="connection:r")
    received = [subscriber.get_message(timeout=20) for _ in range(1000)]
    assert {message["channel"] for message in received} == {b"out.r"}
    assert [json.loads(message["data"])["n"] for message in received] == list(range(1000))
    wait_until(lambda: redis_server.client.publish("up.1", b'{"n": 1}'))
    assert env.client.receive_exactly(1) == [{"n": 1}]


def test_tls_verifies_the_server(env, redis_server):
    authority = CertificateAuthority(env.directory, "ca")
    port = find_free_port()
    certificate, key = authority.issue_certificate("redis", "IP:127.0.0.1")
    redis_server.stop()
    tls_flags = ["--tls-cert-file", certificate, "--tls-key-file", key]
    redis_server.start("--tls-port", str(port), "--tls-auth-clients", "no", *tls_flags)
    config = {"r": {"type": "redis", "url": f"rediss://127.0.0.1:{port}", "password": "p@ss"}}, [make_route(source="r")]
    start_with_connections(env, *config, subscription_count=0)
    env.wait_for_log("certificate")
    env.stop()
    env.variables = {"SSL_CERT_FILE": authority.certificate}
    start_with_connections(env, *config)
    redis_server.client.publish("in.a", b'{"n": 1}')
    assert env.client.receive_exactly(1) == [{"n": 1}]


def test_wrong_password_is_reported_and_redacted(env, redis_server):
    connection = {"type": "redis", "host": "127.0.0.1", "port": redis_server.port, "password": "hunter2"}
    start_with_connections(env, {"r": connection}, [make_route(source="r")], subscription_count=0)
    env.wait_for_log("broker-unavailable")
    assert re.search("(?i)password|auth", env.read_log())
    assert "hunter2" not in env.read_log() + json.dumps(env.send_command("get-configuration"))
