"""Failures of the host: a full disk, and steps of the wall clock."""

import glob
import os
import time
from collections import Counter

import pytest

from tests.support.configs import make_archive_route, make_file_stream, make_route
from tests.support.files import fill_disk, write_atomically
from tests.support.markers import with_both_protocols
from tests.support.polling import wait_until


def publish_incompressible(env, numbers):
    env.client.publish("in/a", ({"n": n, "pad": os.urandom(500).hex()} for n in numbers))


@pytest.mark.parametrize("restart", [False, True])
def test_temporarily_full_disk_loses_nothing(env, small_disk, restart):
    sum_route = make_archive_route(
        {"aggregate": {"window": 7, "value": "n", "fn": ["sum"]}}, id="sums", target="stream:sums"
    )
    buffer = {"onFull": "block"}
    streams = [make_file_stream(buffer=buffer, rollEverySecs=1), make_file_stream("sums", "agg.sum", buffer)]
    config = [make_archive_route(), sum_route], streams
    env.start(*config)
    publish_incompressible(env, range(500))
    env.wait_for_input_count(500)
    fill_disk(small_disk / "filler")
    publish_incompressible(env, range(500, 1000))
    wait_until(lambda: "No space left" in env.read_log() or "nearly full" in env.read_log())
    if restart:
        env.kill()
        fill_disk(small_disk / "filler")
        env.start_without_waiting(*config)
        env.wait_for_log("No space left")
    (small_disk / "filler").unlink()
    wait_until(lambda: 999 in env.read_numbers(), 60)
    env.stop()
    assert env.read_numbers() == list(range(1000))
    assert sum(env.read_numbers("sums")) == sum(range(1000))


def test_backlog_that_fills_the_disk_is_still_exported(env, small_disk):
    env.start([make_archive_route()], [make_file_stream()])
    env.send_command("pause", stream="s")
    env.client.publish("in/a", ({"n": n, "pad": os.urandom(25_000).hex()} for n in range(600)))
    wait_until(lambda: "nearly full" in env.read_log() or "No space left" in env.read_log())
    env.send_command("resume", stream="s")
    wait_until(lambda: env.get_route_stats()["out"] == 600, 60)
    env.stop()
    assert env.read_numbers() == list(range(600))


@pytest.fixture
def set_clock_offset(env):
    """Returns a function that offsets the processor's wall clock by `seconds`. Its monotonic clock is unaffected."""
    file = env.directory / "clock"
    (library,) = glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")
    env.variables = {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": str(file)}
    env.variables |= {"FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1"}

    def set_offset(seconds):
        write_atomically(file, f"{seconds:+}")

    set_offset(0)
    return set_offset


def make_rollup_route(window):
    return make_archive_route({"aggregate": {"window": window, "value": "n", "fn": ["sum"]}}, id="w", target="stream:w")


def make_window_stream():
    paths = {"start": "window.startMs", "end": "window.endMs", "sum": "agg.sum"}
    columns = [{"name": name, "path": path, "type": "long"} for name, path in paths.items()]
    return make_file_stream("w", rows={"columns": columns}, rollEverySecs=1)


def test_windows_close_once_and_files_roll_while_the_wall_clock_steps(env, set_clock_offset):
    sample_route = make_route({"sample": {"everyMs": 600_000}})
    env.start(
        [make_rollup_route("500ms"), make_archive_route(), sample_route],
        [make_window_stream(), make_file_stream(rollEverySecs=1)],
    )
    for number, seconds in enumerate([3600, 3598, -86_400, -86_430, 0], 1):
        env.publish_numbers([number])
        env.wait_for_input_count(number)
        set_clock_offset(seconds)
        wait_until(lambda number=number: sum(row["sum"] for row in env.read_rows("w")) == sum(range(number + 1)))
    assert env.read_numbers() == [1, 2, 3, 4, 5]
    assert max(Counter(row["start"] for row in env.read_rows("w")).values()) == 1
    assert env.client.receive_exactly(1) == [{"n": 1}]


@with_both_protocols
@pytest.mark.parametrize("end_method", ["stop", "kill"])
def test_one_hour_backlog_produces_sixty_windows(env, set_clock_offset, end_method):
    set_clock_offset(-3900)
    env.start([make_rollup_route("1m")], [make_window_stream()])
    getattr(env, end_method)()
    first_ms = (int(time.time()) // 60 - 62) * 60_000
    sent = ({"header": {"name": "n", "timestamp_ms": first_ms + s * 1000}, "body": {"n": 1}} for s in range(3600))
    env.client.publish("in/a", sent)
    set_clock_offset(0)
    env.start([make_rollup_route("1m")], [make_window_stream()])
    wait_until(lambda: len(env.read_rows("w")) >= 60)
    starts = range(first_ms, first_ms + 3_600_000, 60_000)
    assert env.read_rows("w") == [{"start": start, "end": start + 60_000, "sum": 60} for start in starts]
