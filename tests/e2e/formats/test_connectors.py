"""EdgeX over Redis and ZeroMQ, EnOS and UMH over Kafka, and Sparkplug on an additional broker."""

import json

import zmq

from tests.support.configs import make_route
from tests.support.connections import make_mqtt_connection, start_with_connections
from tests.support.edgex import (
    decode_edgex_envelope,
    encode_edgex_envelope,
    get_event_names,
    get_reading_values,
    make_demo_event,
)
from tests.support.examples import start_format_example
from tests.support.files import parse_json_lines
from tests.support.network import find_free_port
from tests.support.polling import wait_until
from tests.support.sparkplug import encode_sparkplug_payload, make_metric

ORGANIZATION_ID = "1b47ed98d1800000"
ENOS_HEADER = {"orgId": ORGANIZATION_ID, "modelId": "inverter", "modelIdPath": "/rootModel/inverter"}
ENOS_TIME_AND_ASSET = {"time": 1542609276270, "assetId": "zabPDuHq"}


def produce_records(kafka, topic, records, key="k"):
    lines = "".join(f"{json.dumps(record)}\n" for record in records)
    kafka.run_kcat("-P", "-t", topic, "-k", key, stdin=lines.encode())


def consume_records(kafka, topic, count):
    """Returns the key and the parsed value of the first `count` records of `topic`."""
    kafka.run_kcat("-L", "-t", topic)
    lines = kafka.run_kcat("-C", "-t", topic, "-q", "-J", "-c", str(count), "-X", "fetch.wait.max.ms=10").stdout
    return [(record["key"], json.loads(record["payload"])) for record in parse_json_lines(lines)]


def test_edgex_example_publishes_from_redis_to_three_connectors(env, redis_server, zmq_context):
    port = find_free_port()
    result = env.subscribe("result")
    start_format_example(env, "edgex-buses", ("6379", f"{redis_server.port}, password: p@ss"), ("5571", str(port)))
    channels = ["application", "edgex.events.device.demoProfile.demo.all", "selected"]
    redis_subscribers = [redis_server.subscribe(channel) for channel in channels]
    subscriber = zmq_context.socket(zmq.SUB)
    subscriber.subscribe("application")
    subscriber.connect(f"tcp://127.0.0.1:{port}")
    env.wait_for_log("subscribed to")
    sent = [make_demo_event("30"), make_demo_event("20")]
    for event in sent:
        redis_server.client.publish(
            "edgex.events.core.virtual.demoProfile.demo.all", encode_edgex_envelope(event, request=True)
        )

    plain, as_device, selected = (
        json.loads(redis_subscriber.get_message(timeout=30)["data"]) for redis_subscriber in redis_subscribers
    )
    assert get_event_names(decode_edgex_envelope(plain)) == ("ekuiperProfile", "ekuiper", "application")
    assert get_reading_values(decode_edgex_envelope(plain)) == {"Temperature": "30", "Humidity": "20"}
    assert decode_edgex_envelope(as_device, request=True) == json.loads(json.dumps(sent[0]))

    topic, envelope = subscriber.recv_multipart()
    doubled = [
        decode_edgex_envelope(result.receive_exactly(1)[0]),
        decode_edgex_envelope(json.loads(envelope), 2),
        decode_edgex_envelope(selected),
    ]
    assert [get_reading_values(event) for event in doubled] == [{"temperature": "20", "h1": "40"}] * 3
    assert [get_event_names(event)[:2] for event in doubled] == [
        ("ekuiperProfile", "ekuiper"),
        *[("myprofile", "mydevice")] * 2,
    ]
    assert topic == b"application"


def test_edgex_from_zeromq_with_and_without_a_topic_frame(env, zmq_context):
    publisher = zmq_context.socket(zmq.XPUB)
    connection = {"type": "zeromq", "port": publisher.bind_to_random_port("tcp://127.0.0.1")}
    start_with_connections(env, {"z": connection}, [make_route(source="z", subscribe=["#"], decode="edgex")])
    publisher.recv()
    for frames in (
        [b"events", encode_edgex_envelope(make_demo_event("1"), 2).encode()],
        [encode_edgex_envelope(make_demo_event("2"), 2).encode()],
    ):
        publisher.send_multipart(frames)
    assert env.client.receive_exactly(2) == [{"Temperature": n, "Humidity": 20} for n in (1, 2)]


def test_enos_topic_reader_and_topic_writer(env, kafka):
    points = {"tempWithoutQuality": 23.4, "tempWithQuality": {"value": 23.4, "quality": 0}}
    origin = {"payload": [{"measurepoints": points | {"power": 0.7121109803730992, "fan": 1}} | ENOS_TIME_AND_ASSET]}
    produce_records(
        kafka,
        f"MEASURE_POINT_ORIGIN_{ORGANIZATION_ID}",
        [ENOS_HEADER | origin | {"dq": [{"measurepoints": dict.fromkeys(points, 1)}]}],
    )
    internal = [
        ENOS_HEADER | ENOS_TIME_AND_ASSET | {"pointId": "tempWithoutQuality", "value": 23.4, "dq": 1},
        ENOS_HEADER | ENOS_TIME_AND_ASSET | {"pointId": "tempWithQuality", "value": 23.4, "quality": 0, "dq": 1},
    ]
    power = ENOS_HEADER | ENOS_TIME_AND_ASSET | {"pointId": "power", "value": 0.7121109803730992}
    produce_records(kafka, f"MEASURE_POINT_INTERNAL_{ORGANIZATION_ID}", [power, {"orgId": ORGANIZATION_ID}, *internal])
    start_format_example(env, "enos", ("127.0.0.1:9092", kafka.bootstrap_servers))

    assert consume_records(kafka, "temperatures", 2) == [("zabPDuHq", record) for record in internal]
    assert consume_records(kafka, "power", 1) == [("zabPDuHq", power)]
    assert [record for _, record in consume_records(kafka, f"MEASURE_POINT_CAL_{ORGANIZATION_ID}", 2)] == [
        ENOS_HEADER
        | {
            "payload": {"measurepoints": {name: point}} | ENOS_TIME_AND_ASSET,
            "dq": {"measurepoints": {name: 1}} | ENOS_TIME_AND_ASSET,
        }
        for name, point in points.items()
    ]
    assert "modelId" in wait_until(lambda: env.read_dead_letters("writer"))[0]["error"]


def test_umh_topics_are_kafka_keys(env, kafka):
    series = {"value": 42.5, "timestamp_ms": 1733904005123}
    produce_records(kafka, "raw", [series], key="umh.v1.corpA.pump41._raw.motor.rpm")
    publish = {"encode": {"umh": {"contract": "_pump"}}}
    umh_route = make_route(source="k", subscribe=["raw"], decode="umh", target="connection:k", publish=publish)
    start_with_connections(
        env, {"k": {"type": "kafka", "bootstrapServers": kafka.bootstrap_servers}}, [umh_route], subscription_count=0
    )
    assert consume_records(kafka, "umh.messages", 1) == [("umh.v1.corpA.pump41._pump.motor.rpm", series)]


def test_a_rebirth_is_requested_on_the_broker_that_the_node_uses(env):
    remote_broker = env.add_broker().start()
    node = env.subscribe("spBv1.0/g/NCMD/n", remote_broker)
    start_with_connections(
        env,
        {"remote": make_mqtt_connection(remote_broker)},
        [make_route(source="remote", subscribe=["spBv1.0/#"], decode="sparkplug")],
    )
    node.publish("spBv1.0/g/NDATA/n", [encode_sparkplug_payload(5, make_metric(None, "INT8", 1, alias=1))])
    assert b"Node Control/Rebirth" in node.receive_message().payload
    assert "alias 1" in wait_until(env.read_dead_letters)[0]["error"]
