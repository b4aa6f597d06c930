"""A route that falls behind continues from the input spool, and does not delay the other routes."""

import itertools
import time

from tests.support.configs import make_archive_route, make_file_stream, make_route
from tests.support.polling import wait_until

SLOW_STAGE = {"filter": {"script": "local sum = 0; for i = 1, 200000 do sum = sum + i end; return sum > 0"}}
STREAMS = [make_file_stream("slow"), make_file_stream("fast")]
SLOW_ROUTE = make_archive_route(SLOW_STAGE, id="slow", target="stream:slow", scriptEngine="lua")
FAST_ROUTE = make_archive_route(id="fast", target="stream:fast")


def publish_at_rate(env, count, messages_per_second):
    for batch in itertools.batched(range(count), 20, strict=False):
        env.publish_numbers(batch)
        time.sleep(len(batch) / messages_per_second)


def wait_until_drained(env):
    wait_until(lambda: not env.get_route_stats()["spooling"], 120)


def list_spool_segments(env):
    return list((env.directory / "state/gw/spool").glob("*.tplog"))


def test_a_slow_route_loses_nothing_and_delays_no_other_route_on_a_default_broker(env):
    env.use_broker(env.add_broker("max_queued_messages 1000").start())
    env.start([SLOW_ROUTE, FAST_ROUTE, make_route(subscribe=["alarm"])], STREAMS)
    publish_at_rate(env, 4000, 2000)
    env.publish_numbers([7], topic="alarm")
    assert env.client.receive_exactly(1) == [{"n": 7}]
    stats = env.get_route_stats()
    assert stats["spooling"] and stats["in"] == 4000 and stats["queueDepth"] == 4000 - stats["out"]

    wait_until_drained(env)
    env.stop()
    assert env.read_numbers("slow") == env.read_numbers("fast") == list(range(4000))


def test_spooled_input_is_processed_exactly_once_across_kills_and_a_stop(env):
    env.start([SLOW_ROUTE, FAST_ROUTE], STREAMS)
    env.publish_numbers(range(3000))
    for end_process in env.kill, env.kill, env.stop, env.kill:
        wait_until(lambda: env.get_route_stats()["spooling"] and env.get_route_stats()["out"] > 50)
        end_process()
        env.start_without_waiting([SLOW_ROUTE, FAST_ROUTE], STREAMS)
        env.wait_for_ping_reply()
    wait_until_drained(env)
    env.stop()
    assert env.read_numbers("slow") == env.read_numbers("fast") == list(range(3000))


def test_windows_behind_a_slow_stage_use_the_original_receive_times(env):
    window = {"aggregate": {"window": "200ms", "value": "n", "fn": ["sum"]}}
    routes = [
        make_route(SLOW_STAGE, id="slow", scriptEngine="lua", target="route:downstream", publish={}),
        make_route(window, id="downstream", subscribe=[], target="stream:slow", publish={}),
        make_archive_route(window, id="fast", target="stream:fast"),
    ]
    env.start(routes, [make_file_stream(name, path="agg.sum") for name in ("slow", "fast")])
    publish_at_rate(env, 2000, 2000)
    assert env.get_route_stats()["spooling"]
    wait_until_drained(env)
    env.stop()
    assert len(env.read_numbers("fast")) > 3
    assert env.read_numbers("slow") == env.read_numbers("fast")


def test_a_reload_gives_spooled_input_to_the_new_config_or_to_the_dead_letter_file(env):
    removed_route = SLOW_ROUTE | {"id": "removed", "target": "stream:fast"}
    env.start([SLOW_ROUTE, removed_route], STREAMS)
    env.publish_numbers(range(3000))
    wait_until(lambda: env.get_route_stats()["in"] == 3000)
    env.reload_config([SLOW_ROUTE | {"pipeline": []}], STREAMS)
    wait_until_drained(env)
    wait_until(lambda: any('"n": 2999' in line["raw"] for line in env.read_dead_letters("removed")))
    env.stop()
    assert env.read_numbers("slow") == list(range(3000))
    assert len(env.read_numbers("fast")) + len(env.read_dead_letters("removed")) == 3000


def test_routes_that_keep_up_write_no_spool(env):
    env.start([FAST_ROUTE], STREAMS)
    publish_at_rate(env, 400, 1000)
    env.wait_for_input_count(400)
    env.stop()
    assert list_spool_segments(env) == []
