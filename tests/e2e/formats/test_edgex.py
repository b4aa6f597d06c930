"""EdgeX over MQTT."""

import json
import signal
import time
from pathlib import Path

import cbor2
import pytest

from tests.support.configs import make_route
from tests.support.connections import start_with_connections
from tests.support.edgex import (
    decode_edgex_envelope,
    encode_edgex_envelope,
    get_event_names,
    get_reading_values,
    make_demo_event,
    make_edgex_event,
    make_edgex_reading,
)
from tests.support.examples import start_format_example
from tests.support.polling import wait_until
from tests.support.secure_broker import SecureBroker

# For each value type, a decoded value and its serialized form in EdgeX versions 2 and 3.
VALUE_TYPES = {
    "Bool": (True, "true"),
    "String": ("a b", "a b"),
    **{f"Int{bits}": (-(2 ** (bits - 1)), str(-(2 ** (bits - 1)))) for bits in (8, 16, 32, 64)},
    **{f"Uint{bits}": (2**bits - 1, str(2**bits - 1)) for bits in (8, 16, 32, 64)},
    "Float32": (23.4, "2.340000e+01"),
    "Float64": (-0.005, "-5.000000e-03"),
    "BoolArray": ([True, False], "[true, false]"),
    "StringArray": (["a", "1"], "[a, 1]"),
    "Int16Array": ([1, -2], "[1, -2]"),
    "Uint8Array": ([], "[]"),
    "Float32Array": ([1.5, 2.0], "[1.500000e+00, 2.000000e+00]"),
    "Object": ({"a": [1]}, {"a": [1]}),
}
EVENT_WITH_EVERY_TYPE = make_edgex_event(
    *(make_edgex_reading(name, name, serialized) for name, (_, serialized) in VALUE_TYPES.items())
)


def make_edgex_route(*pipeline, **options):
    return make_route(*pipeline, decode="edgex", publish={"encode": {"edgex": {"topic": "out/e"} | options}})


def test_example_replaces_or_preserves_metadata(env):
    start_format_example(env, "edgex")
    renewed, preserved, means = (env.subscribe(topic) for topic in ["renewed", "kept", "means/demoProfile/demo/all"])
    sent = make_demo_event()
    start_time_ns = time.time_ns() - 10**9
    env.client.publish("edgex/events/device/virtual/demoProfile/demo/all", [encode_edgex_envelope(sent, request=True)])
    new, old = (decode_edgex_envelope(client.receive_exactly(1)[0], 4) for client in (renewed, preserved))
    assert get_reading_values(new) == get_reading_values(old) == {"t1": "90", "humidity": "20"}
    assert (
        get_event_names(new) == ("kuiperProfile", "kuiper", "renewed") and new["id"] != sent["id"] and "tags" not in new
    )
    assert min(new["origin"], *get_reading_values(new, "origin").values()) > start_time_ns
    assert (get_event_names(old), old["id"], old["origin"], old["tags"]) == (
        get_event_names(sent),
        sent["id"],
        789,
        sent["tags"],
    )
    assert (
        get_reading_values(old, "origin")["humidity"] == 456 and get_reading_values(old, "origin")["t1"] > start_time_ns
    )
    env.stop()
    assert get_reading_values(decode_edgex_envelope(means.receive_exactly(1)[0], 4, request=True)) == {
        "Temperature": "30"
    }


def test_every_version_and_encoding_decodes_to_the_same_values(env):
    env.start([make_route(decode="edgex")])
    payloads = [
        encode_edgex_envelope(EVENT_WITH_EVERY_TYPE, v, request, cbor)
        for v in (2, 3, 4)
        for request in (0, 1)
        for cbor in (0, 1)
    ]
    payloads += [
        EVENT_WITH_EVERY_TYPE,
        cbor2.dumps({"payload": EVENT_WITH_EVERY_TYPE}),
        cbor2.dumps({"payload": cbor2.dumps(EVENT_WITH_EVERY_TYPE)}),
    ]
    env.client.publish("in/e", payloads)
    assert env.client.receive_exactly(len(payloads)) == [
        {name: value for name, (value, _) in VALUE_TYPES.items()}
    ] * len(payloads)


@pytest.mark.parametrize("version", [2, 3, 4])
def test_event_round_trips_with_its_metadata(env, version):
    env.start([make_edgex_route(version=version, metadata="meta", messageType="request")])
    env.client.publish("in/e", [encode_edgex_envelope(EVENT_WITH_EVERY_TYPE)])
    shortest_floats = (
        {"Float32": "2.34e+01", "Float64": "-5e-03", "Float32Array": "[1.5e+00, 2e+00]"} if version == 4 else {}
    )
    readings = [
        r | {"value": shortest_floats[r["valueType"]]} if r["valueType"] in shortest_floats else r
        for r in EVENT_WITH_EVERY_TYPE["readings"]
    ]
    expected = EVENT_WITH_EVERY_TYPE | {"readings": readings, "apiVersion": "v2" if version == 2 else "v3"}
    assert decode_edgex_envelope(env.client.receive_exactly(1)[0], version, request=True) == expected


def test_binary_readings_in_cbor(env):
    env.start([make_edgex_route(metadata="meta", messageType="request", contentType="application/cbor")])
    image_reading = make_edgex_reading("image", "Binary", b"\xff\xd8\0", mediaType="image/jpeg")
    env.client.publish("in/e", [encode_edgex_envelope(make_edgex_event(image_reading), request=True, cbor=True)])
    assert decode_edgex_envelope(env.client.receive_exactly(1)[0], request=True)["readings"] == [image_reading]


def test_invalid_events_and_readings_are_dead_lettered(env):
    env.start([make_route(decode="edgex")])
    invalid = make_edgex_reading("n", "Int8", "300")
    valid = make_edgex_reading("m", "Int8", "3")
    env.client.publish(
        "in/e",
        [
            encode_edgex_envelope(make_edgex_event(invalid, valid)),
            encode_edgex_envelope(make_edgex_event()),
            {"errorCode": 1, "payload": "bm8gZGV2aWNl"},
        ],
    )
    assert env.client.receive_exactly(1) == [{"m": 3}]
    wait_until(lambda: len(env.read_dead_letters()) == 3)
    reasons = ['the reading "n" is not a valid Int8: "300"', "not an EdgeX event: it has no readings"]
    assert [line["error"] for line in env.read_dead_letters()] == [*reasons, "EdgeX reports an error: no device"]


def test_optional_mqtt_connection_settings(env):
    broker = SecureBroker(env, subject_alt_name="DNS:other.example", mutual_tls=True)
    certificate, key = (Path(path).read_text() for path in broker.issue_client_certificate().values())
    broker_config = broker.make_connection_config("bus", caPath=None, certPem=certificate, keyPem=key)
    connection = broker_config | {"type": "mqtt", "skipCertVerify": True, "keepAliveSecs": 1}
    start_with_connections(
        env, {"bus": connection}, [make_edgex_route() | {"source": "bus", "target": "connection:bus"}]
    )
    env.client.publish("in/a", [encode_edgex_envelope(make_demo_event())])
    assert get_reading_values(decode_edgex_envelope(env.client.receive_exactly(1)[0])) == {
        "Temperature": "30",
        "Humidity": "20",
    }
    assert "not verified" in env.read_log()
    assert key.splitlines()[1] not in env.read_log() + json.dumps(env.send_command("get-configuration"))
    env.broker.process.send_signal(signal.SIGSTOP)
    env.wait_for_log("no response for 1 seconds")
