"""The rolling file sink's output: a replaced directory, interleaved partitions and retention."""

import json
import shutil
import time

import pytest

from tests.support.configs import make_archive_route, make_file_stream
from tests.support.polling import wait_until

DAY_MS = 86_400_000


@pytest.mark.parametrize("change", ["moved", "removed"])
def test_rows_of_the_open_file_survive_a_replaced_directory(env, change):
    output_directory = env.directory / "s"
    env.start([make_archive_route()], [make_file_stream()])
    env.publish_numbers(range(100))
    env.wait_for_input_count(100)
    wait_until(lambda: list(output_directory.glob("*.inprogress")))
    if change == "moved":
        output_directory.rename(env.directory / "old")
        output_directory.mkdir()
    else:
        shutil.rmtree(output_directory)
    env.stop()
    assert "was removed or replaced" in env.read_log()
    env.start([make_archive_route()], [make_file_stream()])
    env.stop()
    assert env.read_numbers() == list(range(100))


@pytest.mark.parametrize("partition_count", [5, 40])
def test_interleaved_partitions_get_one_file_each(env, partition_count):
    rollup = {"aggregate": {"window": "1h", "time": "t", "by": "n", "value": "n", "fn": ["sum"]}}
    stream = make_file_stream(path="window.startMs", partitionBy="{yyyy-MM-dd}")
    env.start([make_archive_route(rollup)], [stream])
    # Each key's second sample closes its first window, so consecutive records are in different partitions.
    starts_ms = [(19_000 + n % partition_count) * DAY_MS for n in range(partition_count * 5)]
    samples = [
        {"n": n, "t": start_ms + delay_ms} for n, start_ms in enumerate(starts_ms) for delay_ms in (0, DAY_MS // 2)
    ]
    env.client.publish("in/a", samples)
    env.wait_for_input_count(len(samples))
    env.stop()
    assert sorted(env.read_numbers()) == sorted(sample["t"] for sample in samples)
    assert len(env.list_parquet_files()) == partition_count


def test_max_total_bytes_deletes_the_oldest_files(env):
    env.start([make_archive_route()], [make_file_stream(maxFileBytes=1, maxTotalBytes=3000)])
    env.publish_numbers(range(20))
    env.wait_for_export_count(20)
    sizes = [path.stat().st_size for path in env.list_parquet_files()]
    assert 3000 - max(sizes) < sum(sizes) <= 3000
    assert env.read_numbers() == list(range(20))[-len(sizes) :]


def test_max_total_bytes_stops_the_sink(env):
    env.start([make_archive_route()], [make_file_stream(maxTotalBytes=10, onFull="stop")])
    env.publish_numbers(range(2))
    assert "maxTotalBytes" in wait_until(lambda: env.get_stream_stats()["lastError"])
    assert env.read_numbers() == [0]


def test_max_age_days_deletes_only_expired_files(env):
    env.start([make_archive_route()], [make_file_stream(maxFileBytes=1)])
    env.publish_numbers(range(2))
    env.wait_for_export_count(2)
    env.stop()
    now_ms = int(time.time() * 1000)
    aged_paths = [
        path.rename(path.with_name(f"part-{now_ms - age_days * DAY_MS}-0.parquet"))
        for path, age_days in zip(env.list_parquet_files(), [8, 6], strict=True)
    ]
    file_list = "".join(json.dumps(str(path)) + "\n" for path in aged_paths)
    (env.directory / "state/gw/buffers/s/tp-files").write_text(file_list)
    env.start([make_archive_route()], [make_file_stream(maxAgeDays=7)])
    wait_until(lambda: not aged_paths[0].exists())
    assert env.read_numbers() == [1]
