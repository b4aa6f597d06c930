"""ZeroMQ as a source and a target."""

import json

import zmq

from tests.support.configs import make_route
from tests.support.connections import start_with_connections
from tests.support.network import find_free_port
from tests.support.polling import wait_until


def try_bind_socket(publisher, endpoint):
    try:
        publisher.bind(endpoint)
    except zmq.ZMQError:
        return False
    return True


def test_frames_are_decoded_and_a_restarted_publisher_is_reconnected(env, zmq_context):
    endpoint = f"tcp://127.0.0.1:{find_free_port()}"
    topic_script = {"script": "#{t: topic, n: body.n}"}
    start_with_connections(
        env,
        {"z": {"type": "zeromq", "endpoint": endpoint}},
        [make_route(topic_script, source="z")],
        subscription_count=0,
    )
    for _ in range(2):
        publisher = zmq_context.socket(zmq.XPUB)
        wait_until(lambda publisher=publisher: try_bind_socket(publisher, endpoint))
        publisher.recv()
        env.wait_for_log("subscribed to")
        for frames in [b"in/a", b'{"n":1}'], [b"inside", b'{"n":2}'], [b'{"n":3}'], [b"in/b", b'{"n":4}', b"x"]:
            publisher.send_multipart(frames)
        assert env.client.receive_exactly(2) == [{"t": "in/a", "n": 1}, {"t": "in", "n": 3}]
        publisher.close(linger=0)
    assert "3 frames" in wait_until(env.read_dead_letters)[0]["error"]


def test_output_is_buffered_until_the_first_subscriber_connects(env, zmq_context):
    port = find_free_port()
    start_with_connections(env, {"z": {"type": "zeromq", "port": port}}, [make_route(target="connection:z")])
    env.publish_numbers(range(3000))
    env.wait_for_input_count(3000)
    subscriber = zmq_context.socket(zmq.SUB)
    subscriber.subscribe("out/")
    subscriber.connect(f"tcp://127.0.0.1:{port}")
    received = [subscriber.recv_multipart() for _ in range(3000)]
    assert {topic for topic, _ in received} == {b"out/r"}
    assert [json.loads(payload)["n"] for _, payload in received] == list(range(3000))
