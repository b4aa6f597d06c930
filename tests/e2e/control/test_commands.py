"""Control commands, broadcasts, and the processor's state, event, log and health output."""

import hashlib
import json
import queue
import time

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.configs import PROCESSOR_TOPIC, make_archive_route, make_file_stream, make_route
from tests.support.envelopes import encode_header
from tests.support.network import fetch_http, find_free_port
from tests.support.polling import wait_until
from tests.support.protobuf import ProtobufMessage, encode_field, encode_value


def receive_payload(client):
    return client.receive_message().payload


def send_protobuf_command(env, command_name, topic_suffix="", **arguments):
    command = encode_field(25, encode_field(1, command_name) + encode_field(2, encode_value(arguments)))
    env.reply_client.publish(
        f"{PROCESSOR_TOPIC}{topic_suffix}/cmd/{command_name}",
        [encode_header(command_name, encode_field(5, "id-1"), encode_field(6, "replies")) + command],
    )
    envelope = ProtobufMessage(receive_payload(env.reply_client))
    assert [envelope[1].get_string(number) for number in (1, 2, 5)] == [command_name, "1.0", "id-1"]
    assert (envelope[2].get_string(3), envelope.get_map(3)) == ("TelemetryProcessor", {"site": "north"})
    body = envelope[25]
    return body[4].decode_value() if body.fields[3] == [1] else body[5].get_string(1)


def send_json_command(env, command_name, topic_suffix="", **arguments):
    request = {"header": {"name": command_name, "correlation_id": "id-1", "reply_to": "replies"}, "body": arguments}
    env.reply_client.publish(f"{PROCESSOR_TOPIC}{topic_suffix}/cmd/{command_name}", [request])
    envelope = json.loads(receive_payload(env.reply_client))
    assert [envelope["header"][key] for key in ("name", "version", "correlation_id")] == [command_name, "1.0", "id-1"]
    assert (envelope["identity"]["component"], envelope["tags"]) == ("TelemetryProcessor", {"site": "north"})
    body = envelope["body"]
    return body["result"] if body["ok"] else body["error"]["code"]


@pytest.mark.parametrize(
    ("env", "send_command"), [("5", send_protobuf_command), ("3.1.1", send_json_command)], indirect=["env"]
)
def test_every_command(env, send_command):
    sum_route = make_route({"aggregate": {"window": "1h", "fn": ["sum"], "value": "n"}})
    env.start([sum_route, make_archive_route()], [make_file_stream()], tags={"site": "north"})
    assert send_command(env, "ping").keys() == {"status", "uptimeSecs"}
    assert send_command(env, "pause", "/archive", route="r") == {"paused": ["archive"]}
    assert [
        (item["instance"], item["connected"], item["state"]) for item in send_command(env, "status")["instances"]
    ] == [
        ("r", True, "RUNNING"),
        ("archive", True, "PAUSED"),
    ]
    env.publish_numbers([1, 2])
    env.wait_for_input_count(2)
    assert send_command(env, "flush", route="r") == {"flushed": 1}
    [stats] = send_command(env, "get-stats", instance="archive")["routes"]
    assert (stats["id"], stats["skipped"], stats["out"], stats["paused"]) == ("archive", 2, 0, True)
    assert send_command(env, "resume") == {"resumed": ["r", "archive"]}
    assert send_command(env, "get-configuration") == {"config": json.loads((env.directory / "config.json").read_text())}
    assert send_command(env, "reload-config") == {"reloaded": True}

    description = send_command(env, "describe")
    digest_input = json.dumps(
        {key: description[key] for key in ("commands", "panels")}, sort_keys=True, separators=(",", ":")
    )
    assert description["digest"] == "sha256:" + hashlib.sha256(digest_input.encode()).hexdigest()
    assert description["component"] == {
        "hier": [{"level": "device", "value": "gw"}],
        "path": "gw",
        "component": "TelemetryProcessor",
    }
    built_in = [command["verb"] for command in description["commands"] if command["builtIn"]]
    assert built_in == ["describe", "get-configuration", "ping", "reload-config", "status"]

    assert send_command(env, "no-such-command") == "UNKNOWN_VERB"
    assert (
        send_command(env, "pause", route="none") == send_command(env, "pause", "/r", instance="archive") == "BAD_ARGS"
    )


def test_empty_request_gets_a_reply_on_its_response_topic(env):
    env.start([make_route()])
    properties = Properties(PacketTypes.PUBLISH)
    properties.ResponseTopic = "replies"
    properties.CorrelationData = b"\1\2"
    env.reply_client.publish(f"{PROCESSOR_TOPIC}/cmd/ping", [b""], properties=properties)
    reply = env.reply_client.receive_message()
    assert json.loads(reply.payload)["ok"] and reply.properties.CorrelationData == b"\1\2"


def test_retained_mismatched_and_queued_commands_are_ignored(env):
    env.reply_client.publish(f"{PROCESSOR_TOPIC}/cmd/pause", ["{}"], retain=True)
    env.start([make_route()])
    reserved = env.subscribe("ecv1/other/thing/state")
    env.reply_client.publish(
        f"{PROCESSOR_TOPIC}/cmd/pause", [{"header": {"name": "ping", "reply_to": "replies"}, "body": {}}]
    )
    env.reply_client.publish(f"{PROCESSOR_TOPIC}/cmd/set-config", [{"reply_to": "replies"}])
    env.reply_client.publish(f"{PROCESSOR_TOPIC}/cmd/ping", [{"reply_to": "ecv1/other/thing/state"}])
    assert (
        env.reply_client.receive_exactly(0) == reserved.receive_exactly(0) == [] and not env.get_route_stats()["paused"]
    )
    env.stop()
    env.reply_client.publish(f"{PROCESSOR_TOPIC}/cmd/pause", ["{}"])
    env.spawn_on_host()
    env.wait_until_ready()
    assert not env.get_route_stats()["paused"]


def test_state_cfg_and_events_in_protobuf_under_a_root(env):
    topic_prefix = "ecv1/dallas/gw/telemetry-processor"
    state, cfg, events = (env.subscribe(f"{topic_prefix}/{channel}") for channel in ("state", "cfg", "evt/#"))
    config = env.make_config([make_route()], messaging={"format": "protobuf"}, heartbeat={"intervalSecs": 1})
    config |= {"hierarchy": {"levels": ["site", "device"]}, "identity": {"site": "dallas"}}
    config |= {"topic": {"includeRoot": True}}
    config["component"]["token"] = "telemetry-processor"
    (env.directory / "config.json").write_text(json.dumps(config))
    env.spawn_on_host()

    first = ProtobufMessage(receive_payload(state))
    heartbeat = ProtobufMessage(receive_payload(state))
    assert (first[1].get_string(1), first[2].get_string(2), first[21].get_string(1)) == (
        "state",
        "dallas/gw",
        "RUNNING",
    )
    assert heartbeat[21].fields[2] > [0] and (heartbeat[21][3].get_string(1), heartbeat[21][3].fields[2]) == ("r", [1])
    assert ProtobufMessage(receive_payload(cfg))[22][1].decode_value() == json.loads(json.dumps(config))

    env.client.publish("in/a", ["{", "{"])
    message = events.receive_message()
    event = ProtobufMessage(message.payload)[24]
    assert (message.topic, event.get_string(1), event.get_string(2)) == (
        f"{topic_prefix}/evt/warning/route-error",
        "warning",
        "route-error",
    )
    assert event[6].decode_value() == {"route": "r", "topic": "in/a"} and events.receive_exactly(0) == []
    env.kill()
    wait_until(lambda: ProtobufMessage(receive_payload(state))[21].get_string(1) == "UNREACHABLE")


def test_northbound_heartbeat_and_clean_shutdown(env):
    northbound_broker = env.add_broker().start()
    subscribers = [env.subscribe(f"{PROCESSOR_TOPIC}/state", broker) for broker in (env.broker, northbound_broker)]
    northbound = {"host": "127.0.0.1", "port": northbound_broker.port, "clientId": "north"}
    env.start(
        [make_route()],
        messaging={"northbound": northbound},
        heartbeat={"destination": "northbound", "intervalSecs": 99},
    )
    assert [subscriber.receive_json()["body"]["status"] for subscriber in subscribers] == ["RUNNING"] * 2
    env.stop()
    assert [[item["body"] for item in subscriber.receive_exactly(1)] for subscriber in subscribers] == [
        [{"status": "STOPPED"}]
    ] * 2


def test_repeated_broadcasts_republish_once(env):
    subscribers = {name: env.subscribe(f"{PROCESSOR_TOPIC}/{name}") for name in ("state", "cfg")}
    env.start([make_route()], heartbeat={"enabled": False})
    for name, subscriber in subscribers.items():
        subscriber.receive_exactly(1)
        env.client.publish(
            f"ecv1/gw/_bcast/cmd/republish-{name}", [encode_header(f"republish-{name}") + encode_field(25, b"")] * 3
        )
    time.sleep(2)
    assert [subscriber.receive_exactly(1)[0]["header"]["name"] for subscriber in subscribers.values()] == [
        "state",
        "cfg",
    ]


def test_stream_failure_event_names_its_route(env):
    events = env.subscribe(f"{PROCESSOR_TOPIC}/evt/warning/stream-unavailable")
    (env.directory / "s").touch()
    env.start([make_archive_route()], [make_file_stream()])
    env.publish_numbers([1])
    assert events.receive_json()["body"]["context"] == {"stream": "s", "route": "archive"}


def test_logs_are_written_to_a_rolling_file_and_published(env):
    published = env.subscribe(f"{PROCESSOR_TOPIC}/log/#")
    publish = {"enabled": True, "minLevel": "WARN", "redaction": {"extraPatterns": ["oven-\\d+"]}}
    file = {"enabled": True, "filePath": "{ThingName}.log", "maxFileSize": "200", "backupCount": 2}
    logging = {"rust_format": "{component}|{level}|{message}", "fileLogging": file, "publish": publish}
    env.start([make_route(id="oven-7")], logging=logging)
    env.client.publish("in/a", ["{"])
    message = published.receive_message()
    body = json.loads(message.payload)["body"]
    assert (message.topic, body["schema"], body["level"]) == (
        f"{PROCESSOR_TOPIC}/log/warn",
        "edgecommons.log.v1",
        "WARN",
    )
    assert body["message"].startswith('route-error: route "***"')
    assert 'TelemetryProcessor|WARN|route-error: route "oven-7"' in (env.directory / "gw.log").read_text()
    assert (env.directory / "gw.log.1").exists() and not (env.directory / "gw.log.3").exists()

    loggers = {"telemetry_processor::control": "INFO"}
    env.reload_config([make_route()], logging={"level": "error", "rust_format": "json", "loggers": loggers})
    env.stop()
    last = json.loads(env.read_log().splitlines()[-1])
    assert (last["level"], last["message"], last["thing"]) == ("INFO", "reloaded config.json", "gw")
    with pytest.raises(queue.Empty):
        published.received.get_nowait()


def test_readiness_follows_the_broker_connection(env):
    port = find_free_port()

    def fetch_health_responses():
        return [fetch_http(port, path) for path in ("/livez", "/readyz", "/startupz", "/other")]

    env.broker.stop()
    env.write_config([make_route()], health={"port": port})
    env.spawn_on_host("--health")
    wait_until(lambda: fetch_http(port, "/livez"))
    assert fetch_health_responses()[:3] == [
        (200, "ok"),
        (503, "not ready\nsource-disconnected: local"),
        (503, "not ready"),
    ]
    env.broker.start()
    wait_until(lambda: [status for status, _ in fetch_health_responses()] == [200, 200, 200, 404])
    env.broker.stop()
    wait_until(lambda: fetch_http(port, "/readyz")[0] == 503)
