"""`component.global.maxMemoryBytes`, with more keys and queued messages than fit in it."""

import os

import pytest

from tests.support.configs import JsonObject, make_archive_route, make_file_stream, make_route
from tests.support.environment import TestEnvironment
from tests.support.polling import wait_until

KEY_COUNT = 5000


def make_component(max_memory_bytes: int) -> JsonObject:
    return {"global": {"maxMemoryBytes": max_memory_bytes}}


def publish_keys(env: TestEnvironment, count: int) -> None:
    env.client.publish("in/a", ({"id": f"{number:0200}", "n": 1} for number in range(count)))


@pytest.mark.parametrize(
    "stage",
    [
        {"sample": {"everyN": 2, "by": "id"}},
        {"deadband": {"absolute": 1, "value": "n", "by": "id"}},
        {"swingingDoor": {"deviation": 1, "value": "n", "by": "id"}},
        {"alarm": {"silentFor": "1h", "by": "id"}},
    ],
    ids=lambda stage: next(iter(stage)),
)
def test_key_over_the_budget_is_an_error_that_names_the_stage(env: TestEnvironment, stage: JsonObject) -> None:
    env.start([make_route(stage, target="none", publish={})], component=make_component(1 << 20))
    publish_keys(env, KEY_COUNT)
    error = wait_until(env.read_dead_letters)[0]["error"]
    assert error.startswith(f"{next(iter(stage))} by ")
    assert "id cannot add a key" in error
    assert "maxMemoryBytes" in error


def test_existing_windows_continue_after_a_restart_with_a_smaller_budget(env: TestEnvironment) -> None:
    routes = [make_archive_route({"aggregate": {"window": 2, "by": "id", "value": "n", "fn": ["sum"]}})]
    streams = [make_file_stream(path="agg.sum")]
    env.start(routes, streams, component=make_component(4 << 20))
    publish_keys(env, KEY_COUNT)
    env.wait_for_input_count(KEY_COUNT)
    window_count = KEY_COUNT - env.get_route_stats()["errors"]
    assert 500 < window_count < KEY_COUNT
    wait_until(lambda: len(env.read_dead_letters("archive")) == KEY_COUNT - window_count)
    env.kill()

    env.start(routes, streams, component=make_component(1 << 20))
    publish_keys(env, 500)
    env.wait_for_input_count(500)
    env.stop()
    numbers = env.read_numbers()
    assert numbers[:500] == [2] * 500
    assert sum(numbers) == window_count + 500


def test_route_queue_is_limited_in_bytes(env: TestEnvironment) -> None:
    stream = make_file_stream(buffer={"type": "memory", "maxDiskBytes": 1 << 20, "onFull": "block"})
    env.start([make_archive_route(onOverflow="drop", maxQueue=10_000)], [stream], component=make_component(4 << 20))
    env.send_command("pause", stream="s")
    for number in range(200):
        env.publish_numbers([number], padding=os.urandom(50_000).hex())
    env.wait_for_input_count(200)
    stats = env.get_route_stats()
    assert stats["dropped"] > 0
    # A quarter of the budget has space for 11 messages of 100 kB, including the one that crosses the limit.
    assert stats["queueDepth"] <= 11
