"""Sparkplug B, with pysparkplug as the edge node."""

import json
import socket
import time
from datetime import UTC, datetime

import pysparkplug as sp
import pytest

from tests.support.configs import make_route
from tests.support.examples import start_format_example
from tests.support.markers import with_both_protocols
from tests.support.polling import wait_until
from tests.support.sparkplug import SPARKPLUG_TIME_MS, SparkplugPayload, encode_sparkplug_payload, make_metric
from tests.support.subcommands import resubmit_dead_letters

pytestmark = pytest.mark.filterwarnings("ignore:Callback API version 1")

METRIC_TIME = datetime.fromtimestamp(SPARKPLUG_TIME_MS / 1000, UTC)
INTEGER_LIMITS = {
    **{f"INT{bits}": [-(2 ** (bits - 1)), -1, 2 ** (bits - 1) - 1] for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": [0, 2**bits - 1] for bits in (8, 16, 32, 64)},
}
UNCHANGED_VALUES = [
    *((data_type, number) for data_type, numbers in INTEGER_LIMITS.items() for number in numbers),
    *((f"{data_type}_ARRAY", numbers) for data_type, numbers in INTEGER_LIMITS.items()),
    *[("FLOAT", 23.4), ("DOUBLE", 0.1 + 0.2), ("BOOLEAN", True), ("BOOLEAN", False), ("INT32", None)],
    *[("STRING", "Öfen"), ("TEXT", "a\nb"), ("UUID", "5a3f1c1e-7b0a-4c55-9d53-0f6f3c6a1b10")],
    *[
        ("FLOAT_ARRAY", [1.23, -89.341]),
        ("DOUBLE_ARRAY", [12.354213, 1022.9123213]),
        ("STRING_ARRAY", ["ABC", "", "é"]),
    ],
    ("BOOLEAN_ARRAY", [False, False, True, True, False, True, False, False, True, True, False, True]),
]
BYTES_AS_JSON = {"_edgecommonsBinary": {"encoding": "base64", "length": 2, "data": "AP8="}}
DATA_TYPE_CASES = [
    *((data_type, value, value) for data_type, value in UNCHANGED_VALUES),
    *[
        ("DATETIME", METRIC_TIME, SPARKPLUG_TIME_MS),
        ("DATETIME_ARRAY", [METRIC_TIME], [SPARKPLUG_TIME_MS]),
        ("BYTES", b"\0\xff", BYTES_AS_JSON),
        ("FILE", b"\0\xff", BYTES_AS_JSON),
    ],
]


def make_sparkplug_route(*filters, **keys):
    return make_route(**{"subscribe": list(filters or ["spBv1.0/#"]), "decode": "sparkplug"} | keys)


def publish_payload(env, message_type, data, source="n"):
    env.client.publish(f"spBv1.0/g/{message_type}/{source}", [data])


def receive_updates(env, count):
    """Returns the device, signal id, value and quality of exactly `count` updates."""
    bodies = [update["body"] for update in env.client.receive_exactly(count)]
    return [
        (b["device"]["instance"], b["signal"]["id"], *map(b["samples"][0].get, ["value", "quality"])) for b in bodies
    ]


def test_example_follows_an_edge_node_from_birth_to_will(env):
    start_format_example(env, "sparkplug")
    subscriber = env.subscribe("plant/#")
    node = sp.EdgeNode("plant", "gateway", [make_metric("load", "UINT8", 3)])
    node.register(sp.Device("oven", [make_metric("zone/temp", "FLOAT", 180.5)]))
    node.connect("127.0.0.1", port=env.port)

    def receive_samples(count):
        messages = [subscriber.receive_message() for _ in range(count)]
        samples = [json.loads(message.payload)["samples"][0] for message in messages]
        return [(m.topic, s["value"], s["quality"]) for m, s in zip(messages, samples, strict=True)]

    assert receive_samples(2) == [("plant/gateway/load", 3, "GOOD"), ("plant/oven/zone_temp", 180.5, "GOOD")]
    for number in range(300):
        node.update_device("oven", [make_metric("zone/temp", "FLOAT", number)])
    assert [value for _, value, _ in receive_samples(300)] == list(range(300))
    node.deregister("oven")
    assert receive_samples(1) == [("plant/oven/zone_temp", None, "BAD")]

    paho_client = node._client._client
    paho_client.loop_stop()
    paho_client.socket().shutdown(socket.SHUT_RDWR)
    assert receive_samples(1) == [("plant/gateway/load", None, "BAD")]
    assert env.read_dead_letters("metrics") == []


def test_every_data_type_by_name_and_by_alias(env):
    env.start([make_sparkplug_route()])
    numbered = list(enumerate(DATA_TYPE_CASES))
    publish_payload(
        env,
        "NBIRTH",
        encode_sparkplug_payload(
            0, *(make_metric(f"m{n}", data_type, sent, alias=n) for n, (data_type, sent, _) in numbered)
        ),
    )
    publish_payload(
        env,
        "NDATA",
        encode_sparkplug_payload(
            1,
            *(make_metric(None, data_type, sent, alias=n) for n, (data_type, sent, _) in numbered),
            include_types=False,
        ),
    )
    expected = [("n", f"m{n}", value, "GOOD") for n, (_, _, value) in numbered]
    assert receive_updates(env, 2 * len(DATA_TYPE_CASES)) == 2 * expected


def test_datasets_templates_properties_and_encoder_variants(env):
    env.start([make_sparkplug_route()])
    table = {
        "columns": ["n", "s"],
        "types": [1, 12],
        "rows": [{"elements": [{"int_value": 255}, {"string_value": "a"}]}],
    }
    rpm = {"name": "rpm", "datatype": 2, "int_value": 1500}
    motor = {"template_ref": "Motor", "metrics": [rpm], "parameters": [{"name": "poles", "type": 3, "int_value": 4}]}
    unit = {"keys": ["unit"], "values": [{"type": 12, "string_value": "C"}]}
    values = [{"type": 3, "int_value": 500}, {"type": 20, "propertyset_value": unit}]
    values.append({"type": 21, "propertysets_value": {"propertyset": [unit]}})
    properties = {"keys": ["Quality", "set", "sets"], "values": values}
    birth = [
        {"name": "table", "datatype": 16, "dataset_value": table},
        {"name": "Motor", "datatype": 19, "template_value": {"is_definition": True, "metrics": [rpm]}},
        {"name": "m1", "alias": 1, "datatype": 19, "template_value": motor},
        {"name": "wide", "datatype": 1, "int_value": 2**32 - 1},
        {"name": "java", "datatype": 7, "long_value": 2**32 - 1},
        {"name": "packed", "datatype": 23, "bytes_value": bytes.fromhex("D08A3075")},
    ]
    publish_payload(env, "NBIRTH", encode_sparkplug_payload(0, *birth))
    publish_payload(
        env,
        "NDATA",
        encode_sparkplug_payload(1, {"alias": 1, "template_value": {"metrics": [{"name": "rpm", "int_value": 65535}]}}),
    )
    assert [update[1:3] for update in receive_updates(env, 7)] == [
        *[("table", [{"n": -1, "s": "a"}]), ("m1/rpm", 1500), ("m1/poles", 4)],
        *[("wide", -1), ("java", 2**32 - 1), ("packed", [-30000, 30000]), ("m1/rpm", -1)],
    ]
    historical = {"name": "wide", "int_value": 1, "timestamp": 1000, "is_historical": True, "properties": properties}
    publish_payload(env, "NDATA", encode_sparkplug_payload(2, historical))
    assert env.client.receive_exactly(1)[0]["body"]["samples"] == [
        {"value": 1, "quality": "BAD", "qualityRaw": 500, "sourceTs": "1970-01-01T00:00:01Z", "sourceTsMs": 1000}
        | {"historical": True, "properties": {"Quality": 500, "set": {"unit": "C"}, "sets": [{"unit": "C"}]}}
    ]


@with_both_protocols
def test_one_rebirth_is_requested_for_several_routes(env):
    decode_config = {"sparkplug": {"reorderTimeout": "100ms"}}
    env.start(
        [
            make_sparkplug_route(decode=decode_config),
            make_sparkplug_route("spBv1.0/g/NDATA/n", id="other", target="none", publish={}, decode=decode_config),
        ]
    )
    commands = env.subscribe("spBv1.0/+/NCMD/#")
    publish_payload(env, "NBIRTH", encode_sparkplug_payload(0, make_metric("t", "INT8", 1, alias=1)))
    publish_payload(env, "NDATA", encode_sparkplug_payload(2, make_metric(None, "INT8", 2, alias=1)))
    request = commands.receive_message()
    (rebirth_metric,) = sp.NCmd.decode(request.payload).metrics
    assert (request.topic, request.qos, rebirth_metric.name, rebirth_metric.value) == (
        "spBv1.0/g/NCMD/n",
        0,
        "Node Control/Rebirth",
        True,
    )
    assert not SparkplugPayload.FromString(request.payload).HasField("seq")
    assert [value for _, _, value, _ in receive_updates(env, 2)] == [1, 2]
    time.sleep(0.3)
    assert commands.received.empty() and env.read_dead_letters() == []


def test_aliases_and_seq_persist_across_a_kill(env):
    routes = [make_sparkplug_route(decode={"sparkplug": {"reorderTimeout": "0s"}})]
    env.start(routes)
    commands = env.subscribe("spBv1.0/+/NCMD/#")
    publish_payload(env, "NBIRTH", encode_sparkplug_payload(0, make_metric("bdSeq", "INT64", 7)))
    publish_payload(env, "DBIRTH", encode_sparkplug_payload(1, make_metric("t", "INT8", 1, alias=9)), "n/d")
    assert receive_updates(env, 1) == [("d", "t", 1, "GOOD")]
    # A dead letter is written by a commit, so it shows that the preceding messages are durable too.
    publish_payload(env, "DDATA", b"\xff", "n/d")
    assert "not a Sparkplug B payload" in wait_until(env.read_dead_letters)[0]["error"]
    env.kill()
    publish_payload(
        env, "DDATA", encode_sparkplug_payload(2, make_metric(None, "INT8", -1, alias=9), include_types=False), "n/d"
    )
    env.start_without_waiting(routes)
    assert receive_updates(env, 1) == [("d", "t", -1, "GOOD")]
    for bd_seq in 6, 7:
        publish_payload(env, "NDEATH", encode_sparkplug_payload(None, make_metric("bdSeq", "INT64", bd_seq)))
    assert receive_updates(env, 1) == [("d", "t", None, "BAD")]
    assert commands.received.empty()


def test_metrics_received_before_their_birth_can_be_resubmitted(env):
    env.start([make_sparkplug_route()])
    publish_payload(
        env,
        "NDATA",
        encode_sparkplug_payload(
            5, make_metric("named", "BOOLEAN", True), make_metric(None, "INT8", -2, alias=1), include_types=False
        ),
    )
    assert "alias 1" in wait_until(env.read_dead_letters)[0]["error"]
    publish_payload(env, "NBIRTH", encode_sparkplug_payload(0, make_metric("t", "INT8", 3, alias=1)))
    assert [update[1:3] for update in receive_updates(env, 2)] == [("named", True), ("t", 3)]
    assert resubmit_dead_letters(env)["resubmitted"] == 1
    assert receive_updates(env, 1) == [("n", "t", -2, "GOOD")]
