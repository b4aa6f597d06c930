"""One failing stream or directory does not stop the others. Mosquitto has its default limits in these tests."""

import os
import shutil

import pytest

from tests.support.configs import make_archive_route, make_broker_config, make_file_stream, make_route
from tests.support.files import fill_disk, read_json_lines
from tests.support.polling import wait_until

ALARM_ROUTE = make_route(id="alarm", subscribe=["alarm/#"])
BURST_SIZE = 200


@pytest.fixture(autouse=True)
def use_default_queue_limit(env):
    env.use_broker(env.add_broker("max_queued_messages 1000").start())


def publish_in_bursts(env, numbers):
    """Publishes incompressible messages, and requires an alarm after each burst to arrive.

    The alarm follows the burst on the same connection, so it arrives only if the burst was processed.
    """
    for start in range(0, len(numbers), BURST_SIZE):
        burst = numbers[start : start + BURST_SIZE]
        env.client.publish("in/a", ({"n": n, "pad": os.urandom(500).hex()} for n in burst))
        env.publish_numbers([start], topic="alarm/a")
        assert env.client.receive_json() == {"n": start}


def get_stream_stats(env, name):
    return next(stream for stream in env.send_command("get-stats")["result"]["streams"] if stream["name"] == name)


def read_gaps(env, name):
    return read_json_lines(env.directory / f"state/gw/gaps/{name}.jsonl")


def test_long_uplink_outage_stops_no_alarm_and_loses_no_archive_row(env):
    uplink = env.add_broker()
    routes = [make_archive_route(), make_route(id="up", target="northbound", publish={}), ALARM_ROUTE]
    messaging = {"northbound": make_broker_config(uplink.port, "north", buffer={"maxDiskBytes": 500_000})}
    env.start(routes, [make_file_stream()], messaging=messaging)
    publish_in_bursts(env, range(6000))
    wait_until(lambda: (stats := get_stream_stats(env, "northbound"))["dropped"] + stats["backlog"] == 6000)
    dropped_count = get_stream_stats(env, "northbound")["dropped"]
    assert "buffer-gap" in env.read_log()
    (gap,) = read_gaps(env, "northbound")
    assert (gap["reason"], gap["records"], gap["firstOffset"]) == ("buffer-full", dropped_count, 0)
    assert 5000 < dropped_count < 6000 and 0 < gap["fromMs"] < gap["toMs"]

    env.kill()
    subscriber = env.subscribe("in/#", uplink.start())
    env.start(routes, [make_file_stream()], messaging=messaging)
    received = subscriber.receive_exactly(6000 - dropped_count)
    env.stop()
    assert [message["n"] for message in received] == list(range(dropped_count, 6000))
    assert env.read_numbers() == list(range(6000))
    assert "buffer-damaged" not in env.read_log()


def test_explicit_block_stops_other_routes_and_loses_nothing(env):
    stream = make_file_stream(buffer={"maxDiskBytes": 4000, "onFull": "block"})
    env.start([make_archive_route(), ALARM_ROUTE], [stream])
    env.send_command("pause", stream="s")
    env.client.publish("in/a", ({"n": n, "pad": os.urandom(100).hex()} for n in range(300)))
    env.wait_for_log("input is paused until the sink frees space")
    assert env.get_route_stats()["in"] < 300
    env.send_command("resume", stream="s")
    env.wait_for_input_count(300)
    env.stop()
    assert env.read_numbers() == list(range(300))


def test_archive_that_fills_the_disk_stops_no_alarm(env, small_disk):
    env.start([make_archive_route(), ALARM_ROUTE], [make_file_stream(format="jsonl", rows=None, rollEverySecs=1)])
    (small_disk / "filler").write_bytes(bytes(16 << 20))
    publish_in_bursts(env, range(6000))
    wait_until(lambda: read_gaps(env, "s"))
    assert "nearly full" in env.get_stream_stats()["lastError"]
    assert "No space left" not in env.read_log()


def test_unwritable_buffer_fails_only_its_stream(env):
    directory = env.directory / "usb"
    routes = [make_archive_route(), make_archive_route(id="copy", target="stream:copy"), ALARM_ROUTE]
    env.start(routes, [make_file_stream(), make_file_stream("copy", buffer={"path": "usb/buffer"})])
    shutil.rmtree(directory)
    directory.write_text("a file where the directory was")
    publish_in_bursts(env, range(400))
    wait_until(lambda: get_stream_stats(env, "copy")["dropped"] == 400)
    assert "usb" in get_stream_stats(env, "copy")["lastError"]
    assert [(gap["reason"], gap["records"]) for gap in read_gaps(env, "copy")] == [("write-failed", 400)]
    directory.unlink()
    publish_in_bursts(env, range(400, 600))
    env.stop()
    assert env.read_numbers() == list(range(600))
    assert env.read_numbers("copy") == list(range(400, 600))


def test_removed_state_directory_is_recreated(env):
    sum_route = make_archive_route(
        {"aggregate": {"window": 20, "value": "n", "fn": ["sum"]}}, id="sums", target="stream:sums"
    )
    config = [make_archive_route(), sum_route], [make_file_stream(), make_file_stream("sums", "agg.sum")]
    env.start(*config)
    env.send_command("pause", stream="s")
    env.publish_numbers(range(10))
    wait_until(lambda: env.get_stream_stats()["backlog"] == 10)
    shutil.rmtree(env.directory / "state")
    env.publish_numbers(range(10, 15))
    wait_until(lambda: env.get_stream_stats()["backlog"] == 15)
    assert "state-removed" in env.read_log()
    env.kill()
    env.start(*config)
    env.publish_numbers(range(15, 20))
    wait_until(lambda: env.get_stream_stats()["backlog"] == 20)
    env.stop()
    assert env.read_numbers() == list(range(20))
    assert env.read_numbers("sums") == [sum(range(20))]


@pytest.mark.parametrize("is_restored", [False, True])
def test_restored_state_directory_is_reported(env, is_restored):
    config = [make_archive_route()], [make_file_stream()]
    state, backup = env.directory / "state", env.directory / "backup"
    for count in 3, 4:
        env.start(*config)
        env.publish_numbers(range(count))
        env.wait_for_input_count(count)
        env.stop()
        if not backup.exists():
            shutil.copytree(state, backup)
    if is_restored:
        shutil.rmtree(state)
        shutil.copytree(backup, state)
    env.start(*config)
    assert ("state-restored" in env.read_log()) == is_restored
    assert ("s continues at offset 3" in env.read_log()) == is_restored


def test_start_on_a_full_disk_runs_the_routes(env, small_disk):
    config = [make_archive_route(), ALARM_ROUTE], [make_file_stream()]
    env.start(*config)
    env.stop()
    fill_disk(small_disk / "filler")
    env.start(*config)
    publish_in_bursts(env, range(10))
    (small_disk / "filler").unlink()
    env.stop()
    assert env.read_numbers() == list(range(10))
