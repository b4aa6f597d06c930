"""Stages, scripts and routing with signal updates. A test with the `signals` fixture runs in each wire format."""

import time
from typing import Any

import pytest

from tests.support.configs import PROCESSOR_TOPIC, JsonObject, make_route
from tests.support.envelopes import make_signal_update
from tests.support.environment import TestEnvironment
from tests.support.signals import SignalClient, make_signal_route

# The smallest positive integer that a double cannot represent.
LARGE_INTEGER = 2**53 + 1
DAILY_SUM = {"aggregate": {"window": "1d", "fn": ["sum"]}}


def test_chained_filters_select_by_quality_and_value(env: TestEnvironment, signals: SignalClient) -> None:
    below_ten = {"filter": {"field": "body.samples[].value", "op": "lt", "value": 10}}
    env.start([make_signal_route({"filter": {"quality": "GOOD"}}, below_ten)])
    signals.publish_updates(make_signal_update("temp", 1, quality="BAD"), make_signal_update("temp"))
    signals.publish_values(11, 9, "12", "8")
    assert signals.receive_values(2) == [9, "8"]


@pytest.mark.parametrize(
    ("condition", "dropped", "passed"),
    [
        ({"field": "body.samples[].value[]", "op": "lt", "value": 0}, [3, 4], [3, -4]),
        ({"field": "body.samples[].value", "op": "eq", "value": LARGE_INTEGER}, LARGE_INTEGER - 1, LARGE_INTEGER),
    ],
    ids=["array elements", "large integer"],
)
def test_filter_compares(
    env: TestEnvironment, signals: SignalClient, condition: JsonObject, dropped: Any, passed: Any
) -> None:
    env.start([make_signal_route({"filter": condition})])
    signals.publish_values(dropped, passed)
    assert signals.receive_values(1) == [passed]


def test_sample_counts_each_signal_separately(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_route({"sample": {"everyN": 2}})])
    for n in range(4):
        signals.publish_updates(make_signal_update("temp", n), make_signal_update("speed", 100 + n))
    assert signals.receive_values(4) == [0, 100, 2, 102]


def test_count_window_aggregates_array_elements(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_route({"aggregate": {"window": "4", "fn": ["avg", "count", "min", "max"]}})])
    signals.publish_values([1, 9], [4, 6])
    [result] = signals.receive_envelopes(1)
    assert (result["header"]["name"], result["body"]["signal"]["id"]) == ("ProcessedTelemetry", "temp")
    assert result["body"]["agg"] == {"avg": 5, "count": 4, "min": 1, "max": 9}
    assert [sample["value"] for sample in result["body"]["samples"]] == [5]


def test_each_device_has_its_own_window_and_quality(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_route({"aggregate": {"window": 2, "fn": ["sum"]}})])
    press = make_signal_update("temp", 3, device="press")
    kiln = make_signal_update("temp", 900, device="kiln", quality="BAD")
    signals.publish_updates(press, kiln, press, kiln)
    samples = [body["samples"][0] for body in signals.receive_bodies(2)]
    assert [(sample["value"], sample["quality"]) for sample in samples] == [(6, "GOOD"), (1800, "BAD")]


def test_time_window_closes_at_its_end_without_further_input(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_route({"aggregate": {"window": "1500ms", "fn": ["count"]}})])
    timing_client = env.subscribe("out/r")
    signals.publish_values(1)
    timing_client.receive_message()
    receive_time_ms = time.time() * 1000
    window = signals.receive_bodies(1)[0]["window"]
    assert window["endMs"] - window["startMs"] == 1500
    assert 0 <= receive_time_ms - window["endMs"] < 1000


@pytest.mark.parametrize("trigger", ["flush", "SIGTERM"])
def test_open_windows_are_emitted_on(env: TestEnvironment, signals: SignalClient, trigger: str) -> None:
    env.start([make_signal_route(DAILY_SUM)])
    signals.publish_updates(make_signal_update("temp", 4, 6), make_signal_update("speed", 7))
    env.wait_for_input_count(2)
    if trigger == "flush":
        assert env.send_command("flush")["result"] == {"flushed": 2}
        stats = env.get_route_stats()
        assert (stats["in"], stats["out"], stats["dropped"]) == (2, 2, 0)
    else:
        env.stop()
    assert sorted(signals.receive_values(2)) == [7, 10]


def test_project_keeps_and_adds_fields(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_route({"project": {"keep": ["signal"], "set": {"unit": "degC"}}})])
    signals.publish_values(1)
    assert signals.receive_bodies(1) == [{"signal": {"id": "temp", "name": "temp"}, "unit": "degC"}]


@pytest.mark.parametrize(
    ("engine", "source"),
    [
        ("rhai", "if value > 0 { #{ half: value / 2.0, origin: identity.device + `@` + tags.site } }"),
        ("lua", "if value > 0 then return { half = value / 2, origin = identity.device .. '@' .. tags.site } end"),
        ("js", "value > 0 ? { half: value / 2, origin: `${identity.device}@${tags.site}` } : undefined"),
    ],
    ids=["rhai", "lua", "js"],
)
def test_script_replaces_the_body_or_drops_the_message(
    env: TestEnvironment, signals: SignalClient, engine: str, source: str
) -> None:
    env.start([make_signal_route({"script": source}, scriptEngine=engine)])
    signals.publish_values(0, 3)
    assert signals.receive_bodies(1) == [{"half": 1.5, "origin": "press@north"}]
    assert env.get_route_stats()["errors"] == 0


def test_script_result_need_not_match_the_signal_update_schema(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_route({"script": "#{ signal: 7, samples: body.signal.name }"})])
    signals.publish_values(1)
    assert signals.receive_bodies(1) == [{"signal": 7, "samples": "temp"}]


def test_infinite_loop_in_a_script_fails_only_its_message(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_route({"script": "repeat until value > 0 return { n = value }"}, scriptEngine="lua")])
    signals.publish_values(1, -1, 2)
    assert signals.receive_bodies(2) == [{"n": 1}, {"n": 2}]
    assert env.get_route_stats()["errors"] == 1


def test_script_inputs_derive_a_signal_for_each_device(env: TestEnvironment, signals: SignalClient) -> None:
    script = {
        "inputs": {"volts": {"signalId": "u", "required": True}, "amps": {"signalId": "i", "required": True}},
        "source": "return { watts = inputs.volts.value * inputs.amps.value, cause = trigger.name }",
        "output": {"topic": "out/power"},
    }
    env.start([make_signal_route({"script": script}, scriptEngine="lua", publish={})])
    other_device = make_signal_update("i", 50, device="kiln")
    trigger = make_signal_update("i", 2)
    unchanged = make_signal_update("i", 2)
    signals.publish_updates(make_signal_update("u", 230), other_device, trigger, unchanged)
    [result] = signals.receive_envelopes(1)
    assert result["body"] == {"watts": 460, "cause": "amps"}
    assert result["header"]["correlation_id"] == trigger["header"]["uuid"]


def test_output_on_a_subscribed_topic_is_not_routed_again(env: TestEnvironment, signals: SignalClient) -> None:
    topic = f"{PROCESSOR_TOPIC}/r/data/temp"
    subscriber = env.subscribe(topic)
    env.start([make_signal_route(publish={"topic": topic})])
    signals.publish_values(1)
    [output] = signals.receive_envelopes(1, subscriber)
    assert output["identity"]["component"] == "TelemetryProcessor"


def test_routes_with_overlapping_filters_receive_once_and_pause_separately(
    env: TestEnvironment, signals: SignalClient
) -> None:
    subscriber = env.subscribe("second")
    env.start([make_signal_route(), make_route(id="second", subscribe=["ecv1/press/#"], publish={"topic": "second"})])
    env.process.wait_for_log("subscribed to", 2)
    signals.publish_values(1)
    assert signals.receive_values(1) == signals.receive_values(1, subscriber) == [1]
    # The route in the command's topic takes precedence over the one in its arguments.
    env.reply_client.publish(f"{PROCESSOR_TOPIC}/r/cmd/pause", [{"reply_to": "replies", "route": "second"}])
    assert env.reply_client.receive_json()["result"] == {"paused": ["r"]}
    signals.publish_values(2)
    assert (signals.receive_values(1, subscriber), signals.receive_values(0)) == ([2], [])


def test_route_key_groups_payloads_without_an_envelope(env: TestEnvironment) -> None:
    env.start([make_route({"aggregate": {"window": 2, "value": "body.rpm", "fn": ["max"]}}, key="body.motor")])
    env.client.publish("in/a", [{"motor": "m1", "rpm": 10}, {"motor": "m2", "rpm": 99}, {"motor": "m1", "rpm": 30}])
    [result] = env.client.receive_exactly(1)
    assert (result["body"]["signal"]["id"], result["body"]["agg"]) == ("m1", {"max": 30})


@pytest.mark.parametrize(
    ("stage", "cause"),
    [
        ({"script": {"file": "missing.rhai"}}, "missing.rhai"),
        ({"aggregate": {"window": 2, "fn": ["total"]}}, "total"),
        ({"sample": {"everyM": 1}}, "everyM"),
    ],
    ids=["missing script", "unknown reducer", "unknown key"],
)
def test_one_invalid_route_prevents_startup(env: TestEnvironment, stage: JsonObject, cause: str) -> None:
    env.start_without_waiting([make_route(), make_route(stage, id="second-route")])
    assert env.process.wait(20) == 2
    assert "second-route" in env.read_log() and cause in env.read_log()
