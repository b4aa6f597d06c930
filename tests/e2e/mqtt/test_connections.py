"""Additional MQTT brokers as sources and targets, shared subscriptions, and the validation of `connections`."""

import json
import subprocess
import threading
import time

from tests.support.configs import make_archive_route, make_file_stream, make_route, read_documented_json
from tests.support.connections import (
    collect_config_errors,
    make_mqtt_connection,
    start_with_connections,
    write_connections_config,
)
from tests.support.markers import with_both_protocols
from tests.support.polling import wait_until


def extract_numbers(messages):
    return [message["n"] for message in messages]


@with_both_protocols
def test_two_brokers_fill_one_archive_exactly_once_across_kills(env):
    remote_broker = env.add_broker().start()
    routes = [make_archive_route(), make_archive_route(id="remote", source="remote")]
    config = {"remote": make_mqtt_connection(remote_broker, protocol=env.protocol)}, routes, [make_file_stream()]
    start_with_connections(env, *config, subscription_count=2)
    publishers = [
        threading.Thread(target=client.publish, args=["in/a", [{"n": n} for n in range(first, 12_000, 2)]])
        for first, client in enumerate([env.client, env.subscribe("out/#", remote_broker)])
    ]
    for publisher in publishers:
        publisher.start()
    for _ in range(5):
        time.sleep(0.15)
        env.kill()
        start_with_connections(env, *config, subscription_count=0)
    for publisher in publishers:
        publisher.join()
    wait_until(lambda: env.get_stream_stats()["backlog"] == 12_000, 60)
    env.stop()
    for first in 0, 1:
        assert [n for n in env.read_numbers() if n % 2 == first] == list(range(first, 12_000, 2))


def test_routes_between_connections_need_no_local_broker(env):
    remote_broker = env.add_broker().start()
    client = env.subscribe("out/#", remote_broker)
    config = {
        "connections": {"remote": make_mqtt_connection(remote_broker)},
        "component": {"instances": [make_route(source="remote", target="connection:remote")]},
    }
    (env.directory / "config.json").write_text(json.dumps(config))
    env.spawn_on_host()
    env.wait_for_log("subscribed to")
    client.publish("in/a", [{"n": n} for n in range(100)])
    assert extract_numbers(client.receive_exactly(100)) == list(range(100))
    env.stop()
    assert "local:" not in env.read_log()


def test_output_is_buffered_on_disk_while_its_broker_is_down(env):
    remote_broker = env.add_broker()
    config = {"remote": make_mqtt_connection(remote_broker)}, [make_route(target="connection:remote")]
    start_with_connections(env, *config)
    env.publish_numbers(range(200))
    env.wait_for_input_count(200)
    assert "refused" in wait_until(lambda: env.get_stream_stats()["lastError"])
    env.stop()
    subscriber = env.subscribe("out/#", remote_broker.start())
    start_with_connections(env, *config)
    assert extract_numbers(subscriber.receive_exactly(200)) == list(range(200))


def test_full_buffer_applies_backpressure_only_to_its_own_source(env):
    routes = [make_archive_route(), make_route(source="second", subscribe=["alarm/#"])]
    start_with_connections(
        env,
        {"second": make_mqtt_connection(env.broker)},
        routes,
        [make_file_stream(buffer={"maxDiskBytes": 4000})],
        subscription_count=2,
    )
    env.send_command("pause", stream="s")
    env.publish_numbers(range(3000))
    env.wait_for_log("buffer-full")
    env.publish_numbers([7], topic="alarm/a")
    assert env.client.receive_exactly(1) == [{"n": 7}]
    assert env.get_route_stats()["in"] < 3000
    env.send_command("resume", stream="s")
    env.wait_for_input_count(3000)


def test_output_that_would_loop_through_another_connection_is_rejected(env):
    start_with_connections(
        env, {"second": make_mqtt_connection(env.broker)}, [make_route(source="second", publish={"topic": "in/again"})]
    )
    env.publish_numbers([1])
    assert "come back" in wait_until(env.read_dead_letters)[0]["error"]
    assert env.get_route_stats()["in"] == 1


def test_disconnected_source_does_not_close_the_windows_of_another(env):
    remote_broker = env.add_broker()
    rollup = {"aggregate": {"window": "300ms", "value": "n", "fn": ["sum"]}}
    start_with_connections(
        env,
        {"remote": make_mqtt_connection(remote_broker)},
        [make_route(rollup), make_route(rollup, id="remote", source="remote")],
    )
    env.publish_numbers([2])
    assert env.client.receive_exactly(1)[0]["body"]["agg"]["sum"] == 2
    remote_broker.start()
    wait_until(lambda: env.read_log().count("subscribed to") == 2)
    env.subscribe("none", remote_broker).publish("in/a", [{"n": 3}])
    assert env.client.receive_exactly(1)[0]["body"]["agg"]["sum"] == 3


def test_two_sources_aggregate_into_one_window(env):
    remote_broker = env.add_broker().start()
    upstream_routes = [make_route(id=name, source=name, target="route:r", publish={}) for name in ("local", "remote")]
    sum_route = make_route({"aggregate": {"window": "1h", "by": "k", "value": "n", "fn": ["sum"]}}, subscribe=[])
    start_with_connections(
        env, {"remote": make_mqtt_connection(remote_broker)}, [sum_route, *upstream_routes], subscription_count=2
    )
    env.publish_numbers([2], k=1)
    env.subscribe("none", remote_broker).publish("in/a", [{"n": 3, "k": 1}])
    env.wait_for_input_count(2)
    env.stop()
    assert sum(window["body"]["agg"]["sum"] for window in env.client.receive_exactly(1)) == 5


def test_reload_adds_changes_and_removes_a_source(env):
    remote_broker = env.add_broker().start()
    publisher = env.subscribe("none", remote_broker)
    start_with_connections(env, {}, [make_route()])
    for topic, routes in (
        ("a", [make_route(source="remote", subscribe=["a"])]),
        ("b", [make_route(source="remote", subscribe=["b"])]),
    ):
        write_connections_config(env, {"remote": make_mqtt_connection(remote_broker)}, routes)
        assert env.send_command("reload-config")["ok"]
        for name in "ab":
            publisher.publish(name, [{"on": name}])
        assert env.client.receive_exactly(1) == [{"on": topic}]
    write_connections_config(env, {}, [make_route()])
    assert env.send_command("reload-config")["ok"]
    publisher.publish("b", [{"on": "b"}])
    env.publish_numbers([1])
    assert env.client.receive_exactly(1) == [{"n": 1}]


@with_both_protocols
def test_replicas_share_a_subscription_and_unsubscribe_when_stopped(env):
    replica = env.add_replica("other")
    config = {}, [make_archive_route(sharedGroup="line")], [make_file_stream()]
    start_with_connections(env, *config)
    start_with_connections(replica, *config)

    def publish_load():
        for first in range(0, 4000, 20):
            env.publish_numbers(range(first, first + 20))

    publisher = threading.Thread(target=publish_load)
    publisher.start()
    wait_until(lambda: env.get_route_stats()["in"] > 200)
    replica.stop()
    publisher.join()
    env.wait_for_input_count(4000 - len(replica.read_numbers()))
    env.stop()
    assert len(replica.read_numbers()) > 100
    assert sorted(env.read_numbers() + replica.read_numbers()) == list(range(4000))


def test_invalid_connection_configs_are_rejected(env):
    window = {"aggregate": {"window": "1s", "fn": ["avg"]}}
    routes = [make_route(window, sharedGroup="g"), make_route(id="b", subscribe=["in/b"])]
    log = collect_config_errors(env, {}, routes)
    assert '"stickyTopics": true' in log
    assert '"$share/g/in/#" overlaps "in/b"' in log
    routes = [
        make_route(source="rediss"),
        make_route(id="b", target="connection:nope"),
        make_route(id="c", source="redis", subscribe=["a.*"]),
    ]
    connections = {"redis": {"type": "redis", "url": "redis://127.0.0.1:637900"}}
    log = collect_config_errors(env, connections | {"z": {"type": "zeromq", "endpoint": "5563"}}, routes)
    assert "write it as redis://host:port" in log
    for error in 'did you mean "redis"?', 'unknown connection "nope"', '"a/#"', "write it as tcp://host:port":
        assert error in log
    start_with_connections(env, {}, [make_route(window, sharedGroup="g", stickyTopics=True)])


def test_documented_config_is_valid(env):
    (env.directory / "config.json").write_text(json.dumps(read_documented_json("connections.md")))
    subprocess.run([env.binary, "validate", "config.json"], cwd=env.directory, check=True)
