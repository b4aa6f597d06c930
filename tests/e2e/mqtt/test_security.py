"""TLS and passwords against Mosquitto, and the redaction of secrets in logs, replies and published messages."""

import json

import pytest

from tests.support.aws import DUMMY_AWS_VARIABLES
from tests.support.certificates import CertificateAuthority
from tests.support.configs import PROCESSOR_TOPIC, make_route
from tests.support.markers import with_both_protocols
from tests.support.network import find_free_port
from tests.support.paths import ALL_FEATURES_BINARY
from tests.support.polling import wait_until
from tests.support.secure_broker import BROKER_PASSWORD, SecureBroker


@with_both_protocols
def test_mutual_tls_with_a_password_on_both_brokers(env):
    broker = SecureBroker(env, mutual_tls=True)
    certificate = broker.issue_client_certificate()
    messaging = {
        "local": broker.make_connection_config(**certificate),
        "northbound": broker.make_connection_config("north", **certificate),
    }
    env.start([make_route(target="northbound")], messaging=messaging)
    env.publish_numbers(range(3), text="x" * 100_000)
    assert [message["n"] for message in env.client.receive_exactly(3)] == [0, 1, 2]


def test_tls_uses_the_system_root_certificates(env):
    broker = SecureBroker(env)
    env.variables = {"SSL_CERT_FILE": broker.authority.certificate}
    env.start([make_route()], messaging={"local": broker.make_connection_config(tls=True, caPath=None)})


@pytest.mark.parametrize(
    ("broker_options", "make_credentials", "reason"),
    [
        ({}, lambda env: {"caPath": CertificateAuthority(env.directory, "other").certificate}, "UnknownIssuer"),
        ({"subject_alt_name": "DNS:other.example"}, lambda _: {}, "not valid for name"),
        ({"mutual_tls": True}, lambda _: {}, "broker-unavailable"),
        ({}, lambda _: {"password": "wrong"}, "refused the connection"),
    ],
    ids=["authority", "host name", "no client certificate", "password"],
)
def test_untrusted_or_unauthenticated_connection_fails(env, broker_options, make_credentials, reason):
    broker = SecureBroker(env, **broker_options)
    env.write_config([make_route()], messaging={"local": broker.make_connection_config(**make_credentials(env))})
    env.spawn_on_host()
    env.wait_for_log(reason)
    assert env.send_command("ping", timeout=0.3) is None and "connected to" not in env.read_log()
    if "subject_alt_name" not in broker_options:
        env.write_config(
            [make_route()], messaging={"local": broker.make_connection_config(**broker.issue_client_certificate())}
        )
        env.wait_until_ready()


def test_no_secret_is_logged_published_or_replied(env):
    broker = SecureBroker(env)
    subscriber = env.subscribe(f"{PROCESSOR_TOPIC}/#")
    (env.directory / "secret").write_text("hunter2-in-a-file\n")
    env.binary = ALL_FEATURES_BINARY
    env.variables = DUMMY_AWS_VARIABLES | {"PASSWORD": BROKER_PASSWORD, "KEY": "hunter2-in-the-environment"}
    closed_address = f"127.0.0.1:{find_free_port()}"
    properties = {"sasl.password": "hunter2-of-kafka", "ssl.key.password": {"$file": "secret"}}
    kafka = {"type": "kafka", "bootstrapServers": closed_address, "topic": "t", "properties": properties}
    kinesis = {
        "type": "kinesis",
        "streamName": "k",
        "region": "us-east-1",
        "endpointUrl": f"http://me:hunter2@{closed_address}",
    }
    streams = [{"name": "kafka", "sink": kafka}, {"name": "kinesis", "sink": kinesis}]
    routes = [make_route(id=name, target=f"stream:{name}", publish={}) for name in ("kafka", "kinesis")]
    routes.append(make_route(description={"$env": "KEY"}))
    sections = {
        "messaging": {"local": broker.make_connection_config(password={"$env": "PASSWORD"})},
        "logging": {"level": "TRACE", "publish": {"enabled": True, "minLevel": "TRACE"}},
        "parameters": {"Pin": "hunter2", "api_token": "hunter2", "clientSecret": "hunter2"},
    }
    env.start(routes, streams, **sections)
    env.publish_numbers([1])
    wait_until(lambda: env.send_command("get-stats")["result"]["streams"][1]["lastError"])
    env.reload_config(routes, streams, **sections)
    replies = [env.send_command("get-stats"), env.send_command("get-configuration")]
    assert replies[1]["result"]["config"]["messaging"]["local"]["credentials"] == "***"

    for credentials in {"password": ["hunter2"]}, {"password": 271828182}, {"pasword": "hunter2"}, "hunter2":
        invalid_config = env.make_config(
            routes, streams, messaging={"local": broker.make_connection_config() | {"credentials": credentials}}
        )
        for indent in None, 1:
            (env.directory / "config.json").write_text(json.dumps(invalid_config, indent=indent))
            replies.append(env.send_command("reload-config")["error"])
    env.kill()
    published = [message.payload.decode() for message in subscriber.received.queue]
    lines = [*map(json.dumps, replies), *env.read_log().splitlines(), *published]
    assert [line for line in lines if any(secret in line for secret in ("hunter2", "271828182", "dummy-secret"))] == []
