"""Reloads, most of them under load. The environment variable RELOAD_COUNT sets their number in each test."""

import contextlib
import itertools
import json
import os
import random
import signal
import threading
import time

from tests.support.configs import PROCESSOR_TOPIC, make_archive_route, make_file_stream, make_route
from tests.support.markers import with_both_protocols
from tests.support.polling import wait_until

RELOAD_COUNT = int(os.environ.get("RELOAD_COUNT", "10"))
# Every filter set matches the topic in/a/x.
FILTER_SETS = [
    ["in/a/x"],
    ["in/a/x", "in/+/x"],
    ["in/#", "other/#"],
    ["in/a/+", "in/+/x"],
    ["in/a/x", "in/b/x"],
    ["+/a/x"],
]


@contextlib.contextmanager
def publish_in_background(env):
    """Publishes consecutive numbers until the block exits. Yields the list to which they are appended."""
    sent = []
    done = threading.Event()
    publisher = env.subscribe("nothing")

    def publish_load():
        while not done.wait(0.002):
            numbers = range(len(sent), len(sent) + 20)
            publisher.publish("in/a/x", ({"n": n} for n in numbers))
            sent.extend(numbers)

    thread = threading.Thread(target=publish_load)
    thread.start()
    try:
        yield sent
    finally:
        done.set()
        thread.join()


def stop_after_sentinel(env):
    """Stops the processor once a sentinel message shows that it has received everything published so far."""
    env.client.publish("end", ["{}"])
    assert env.client.received.get(timeout=60).topic == "out/end"
    env.stop()


def reload_under_load(env, make_step_config):
    """Loads the routes and streams of `make_step_config(step)` for each step. Returns the numbers published."""
    env.start(*make_step_config(0))
    with publish_in_background(env) as sent:
        for step in range(1, RELOAD_COUNT + 1):
            time.sleep(0.05)
            env.reload_config(*make_step_config(step))
    stop_after_sentinel(env)
    return sent


SENTINEL_ROUTE = make_route(id="end", subscribe=["end"], publish={"topic": "out/end"})


def make_sum_route(window, **keys):
    return make_archive_route(
        {"aggregate": {"window": window, "fn": ["sum"], "value": "n"}}, target="stream:sums", **keys
    )


def make_config_variant(step, filters=None, hours=None):
    """Returns routes and streams that differ for each `step`. All write each number once to `s` and to `sums`."""
    filters = filters or FILTER_SETS[step % len(FILTER_SETS)]
    extra = f"extra{step % 3}"
    routes = [
        make_archive_route({"project": {"set": {"step": step // 2}}}, subscribe=filters),
        make_sum_route(f"{hours or 1 + step // 3}h", id="sums", subscribe=filters[::-1]),
        make_archive_route(id=extra, subscribe=["in/a/x"], target=f"stream:{extra}"),
        SENTINEL_ROUTE,
    ]
    streams = [
        make_file_stream(rollEverySecs=100 + step // 2),
        make_file_stream("sums", "agg.sum"),
        make_file_stream(extra),
    ]
    return routes[:: -1 if step % 2 else 1], streams[:: -1 if step % 2 else 1]


@with_both_protocols
def test_routes_filters_and_streams_change_under_load(env):
    sent = reload_under_load(env, make_config_variant)
    assert env.read_numbers() == sent
    assert sum(env.read_numbers("sums")) == sum(sent)
    assert sorted(n for step in range(3) for n in env.read_numbers(f"extra{step}")) == sent


@with_both_protocols
def test_kills_around_reloads(env):
    rng = random.Random(4)
    env.start(*make_config_variant(0))
    with publish_in_background(env) as sent:
        for step in range(1, RELOAD_COUNT + 1):
            # A kill before the reload equals a config change while stopped, whose limits these steps respect.
            if env.protocol == "5":
                env.reload_config(*make_config_variant(step - 1, FILTER_SETS[step % len(FILTER_SETS)], hours=1))
            env.write_config(*make_config_variant(step, hours=1))
            env.process.send_signal(signal.SIGHUP)
            time.sleep(rng.choice([0.002, 0.01, 0.03, 0.2]) * rng.random())
            env.kill()
            env.spawn_on_host()
            env.wait_until_ready()
    stop_after_sentinel(env)
    assert env.read_numbers() == sent
    assert sum(env.read_numbers("sums")) == sum(sent)


@with_both_protocols
def test_publishing_routes_and_northbound_change_under_load(env):
    northbound_broker = env.add_broker().start()
    northbound_client = env.subscribe("in/#", northbound_broker)
    local_client = env.subscribe("copy")

    def make_step_config(step):
        project_stage = {"project": {"set": {"step": step}}}
        routes = [
            make_route(project_stage, publish={"topic": "copy"}),
            make_route(project_stage, id="up", target="northbound", publish={}),
            SENTINEL_ROUTE,
        ]
        buffer = {"maxDiskBytes": (100 + step // 2) << 20, "type": "memory" if step % 5 > 2 else "disk"}
        northbound = {"host": "127.0.0.1", "port": northbound_broker.port, "clientId": "north", "buffer": buffer}
        return {"routes": routes, "messaging": {"northbound": northbound}}

    env.start(**make_step_config(0))
    with publish_in_background(env) as sent:
        for step in range(1, RELOAD_COUNT + 1):
            time.sleep(0.05)
            env.reload_config(**make_step_config(step))
    stop_after_sentinel(env)
    for client in local_client, northbound_client:
        assert [message["n"] for message in client.receive_exactly(len(sent))] == sent


def test_memory_streams_change_under_load(env):
    def make_step_config(step):
        name = f"m{step // 3}"
        buffer = {"type": "memory", "maxDiskBytes": (10 + step) << 20}
        return [make_archive_route(target=f"stream:{name}"), SENTINEL_ROUTE], [
            make_file_stream(name, buffer=buffer, dir="s")
        ]

    sent = reload_under_load(env, make_step_config)
    assert env.read_numbers() == sent


def test_northbound_is_added_changed_during_an_outage_and_removed(env):
    northbound_broker = env.add_broker()
    northbound_route = make_route(id="up", target="northbound", publish={})
    northbound = {"host": "127.0.0.1", "port": northbound_broker.port, "clientId": "north"}
    env.start([make_route(subscribe=["other"])])
    env.reload_config([northbound_route], messaging={"northbound": northbound})
    env.publish_numbers(range(50))
    wait_until(lambda: env.get_stream_stats()["lastError"])
    env.reload_config([northbound_route], messaging={"northbound": northbound | {"buffer": {"maxDiskBytes": 1 << 20}}})

    second_broker = env.add_broker().start()
    northbound_client = env.subscribe("in/#", second_broker)
    env.reload_config(
        [northbound_route],
        messaging={"northbound": northbound | {"port": second_broker.port, "buffer": {"maxDiskBytes": 1 << 20}}},
    )
    assert northbound_client.receive_exactly(50) == [{"n": n} for n in range(50)]
    env.reload_config([make_route()])
    assert env.send_command("get-stats")["result"]["streams"] == []


def test_backlog_of_a_removed_stream_is_retained(env):
    events = env.subscribe(f"{PROCESSOR_TOPIC}/evt/warning/buffer-abandoned")
    routes = [make_archive_route(), make_archive_route(id="m", target="stream:m")]
    streams = [make_file_stream(), make_file_stream("m", buffer={"type": "memory"})]
    env.start(routes, streams)
    assert [env.send_command("pause", stream=name)["ok"] for name in "sm"] == [True, True]
    env.publish_numbers(range(10))
    wait_until(lambda: env.get_stream_stats()["backlog"] == 10)

    env.write_config([make_route()])
    assert "10 records in memory would be lost" in env.send_command("reload-config")["error"]["message"]
    env.send_command("resume", stream="m")
    env.reload_config([make_route()])
    assert "10 records undelivered" in events.receive_json()["body"]["message"]
    env.reload_config(routes, streams)
    env.stop()
    assert env.read_numbers("s") == env.read_numbers("m") == list(range(10))


def test_raising_the_limit_of_a_full_buffer_resumes_ingestion(env):
    env.start([make_archive_route()], [make_file_stream(buffer={"maxDiskBytes": 20_000})])
    env.send_command("pause", stream="s")
    env.client.publish("in/a", ({"n": n, "pad": os.urandom(100).hex()} for n in range(3000)))
    env.wait_for_log("buffer-full")
    env.reload_config([make_archive_route()], [make_file_stream()])
    env.wait_for_input_count(3000)
    assert env.send_command("resume", stream="s")["ok"] and env.list_parquet_files() == []
    env.stop()
    assert env.read_numbers() == list(range(3000))


def test_unchanged_routes_keep_their_state_and_changed_ones_flush(env):
    def make_count_window_route(name, window):
        return make_route({"aggregate": {"window": window, "fn": ["sum"], "value": "n"}}, id=name)

    env.start([make_count_window_route("same", 4), make_count_window_route("changed", 4), make_route(id="paused")])
    env.send_command("pause", route="paused")
    env.publish_numbers([1, 2])
    env.wait_for_input_count(2)
    env.reload_config(
        [
            make_count_window_route("same", 4),
            make_count_window_route("changed", 100),
            make_route(id="paused", description="new"),
        ]
    )
    [flushed] = env.client.receive_exactly(1)
    assert (flushed["body"]["agg"]["sum"], flushed["body"]["window"]["partial"]) == (3, True)
    env.publish_numbers([3, 4])
    assert env.client.receive_exactly(1)[0]["body"]["agg"]["sum"] == 10


@with_both_protocols
def test_removed_filter_is_unsubscribed(env):
    log = env.directory / "broker.log"
    env.use_broker(env.add_broker(f"log_dest file {log}", "log_type unsubscribe").start())
    env.start([make_route(subscribe=["in/#", "old/#"])])
    env.reload_config([make_route(subscribe=["in/#", "new/#"])])
    wait_until(lambda: "tp old/#" in log.read_text())
    for n, topic in enumerate(["old/a", "new/a", "in/a"]):
        env.publish_numbers([n], topic)
    assert env.client.receive_exactly(2) == [{"n": 1}, {"n": 2}]


def test_invalid_config_changes_nothing(env):
    events = env.subscribe(f"{PROCESSOR_TOPIC}/evt/warning/reload-failed")
    env.start([make_route()])
    before = env.send_command("get-configuration")
    (env.directory / "file").touch()
    moved_state_config = json.loads((env.directory / "config.json").read_text())
    moved_state_config["component"]["global"] = {"stateDir": "elsewhere"}
    invalid_edits = {
        'did you mean "avg"': lambda: env.write_config([make_route({"aggregate": {"window": 2, "fn": ["averge"]}})]),
        "missing.rhai": lambda: env.write_config([make_route({"script": {"file": "missing.rhai"}})]),
        "cannot open a buffer": lambda: env.write_config(
            [make_archive_route()], [make_file_stream(buffer={"path": "file/below"})]
        ),
        "stateDir cannot change": lambda: (env.directory / "config.json").write_text(json.dumps(moved_state_config)),
        "config.json:1": lambda: (env.directory / "config.json").write_text('{"component": '),
        "config.json": (env.directory / "config.json").unlink,
    }
    for n, (reason, apply_edit) in enumerate(invalid_edits.items()):
        apply_edit()
        error = env.send_command("reload-config")["error"]
        assert error["code"] == "RELOAD_FAILED" and reason in error["message"]
        env.publish_numbers([n])
    assert env.client.receive_exactly(len(invalid_edits)) == [{"n": n} for n in range(len(invalid_edits))]
    assert env.send_command("get-configuration") == before
    assert "averge" in events.receive_json()["body"]["message"]


def test_changed_files_trigger_a_reload(env):
    script = env.directory / "add.rhai"
    counter = itertools.count(1)

    def assert_output_after_reload(**expected):
        count = next(counter)
        wait_until(lambda: env.read_log().count("reloaded config.json") == count)
        env.publish_numbers([1])
        assert env.client.receive_exactly(1) == [expected]

    script.write_text("#{ n: body.n + 1 }")
    env.start([make_route()])
    env.write_config([make_route({"script": {"file": "add.rhai"}})])
    assert_output_after_reload(n=2)
    script.write_text("#{ n: body.n +")
    env.wait_for_log("not reloaded")
    script.write_text("#{ n: body.n + 2 }")
    assert_output_after_reload(n=3)


def test_changed_lookup_table_is_reloaded_and_the_window_is_preserved(env):
    table = env.directory / "weights.csv"
    table.write_text("n,weight\n1,10\n")
    sum_stage = {"aggregate": {"window": 2, "fn": ["sum"], "value": "lookup.weight"}}
    env.start([make_route({"lookup": {"file": table.name, "by": "n"}}, sum_stage)])
    env.publish_numbers([1])
    env.wait_for_input_count(1)
    table.write_text("n,weight\n1,200\n")
    env.wait_for_log("reloaded config.json")
    env.publish_numbers([1])
    assert env.client.receive_exactly(1)[0]["body"]["agg"] == {"sum": 210}


def test_new_broker_settings_take_effect_under_load(env):
    def make_messaging(step):
        return {"local": {"host": "127.0.0.1", "port": env.port, "clientId": "tp", "sessionExpirySecs": 1000 + step}}

    env.start([make_archive_route(), SENTINEL_ROUTE], [make_file_stream()])
    with publish_in_background(env) as sent:
        for step in range(3):
            env.write_config(
                [make_archive_route(), SENTINEL_ROUTE], [make_file_stream()], messaging=make_messaging(step)
            )
            env.process.send_signal(signal.SIGHUP)
            wait_until(lambda step=step: env.read_log().count("local: connected") == step + 2)
    stop_after_sentinel(env)
    assert env.read_numbers() == sent
