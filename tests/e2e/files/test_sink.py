"""File sinks and their buffers, read back with pyarrow and fastavro."""

import json
import os
import time
from datetime import UTC, datetime

import duckdb
import fastavro
import pytest

from tests.support.configs import make_archive_route, make_file_stream
from tests.support.polling import wait_until


def publish_incompressible(env, count):
    env.client.publish("in/a", ({"n": n, "pad": os.urandom(100).hex()} for n in range(count)))


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip"])
def test_parquet_and_avro_contain_the_same_rows(env, compression):
    streams = [make_file_stream(name, format=name, rows=None, compression=compression) for name in ("parquet", "avro")]
    env.start([make_archive_route(id=name, target=f"stream:{name}") for name in ("parquet", "avro")], streams)
    samples = [{"value": v, "source_ts_ms": 1500} for v in (-1.5, -(2**63), 2**64 - 1, True, None, "é", {"a": 1})]
    env.client.publish("in/a", [{"signal": {"id": 7}, "samples": samples}, "ON", b"\xff"])
    env.wait_for_input_count(3)
    env.stop()
    avro = [row for file in sorted((env.directory / "avro").iterdir()) for row in fastavro.reader(file.open("rb"))]
    parquet = env.read_rows("parquet")
    value_columns = ["valueDouble", "valueLong", "valueBool", "valueString"]
    for row in parquet[:7]:
        row["value"] = next((v for v in [row.pop(name) for name in value_columns] if v is not None), None)
    assert avro == parquet
    assert [row["value"] for row in avro[:7]] == [-1.5, -(2**63), str(2**64 - 1), True, None, "é", '{"a":1}']
    assert (avro[2]["valueType"], avro[2]["signalId"], avro[2]["sourceTs"]) == ("ulong", "7", "1970-01-01T00:00:01.5Z")
    assert [(r["offset"], r["payload"], r["payloadBytes"]) for r in avro[7:]] == [(1, "ON", None), (2, None, b"\xff")]
    assert env.list_parquet_files("parquet")[1].name.endswith("-1_unmapped.parquet")


def test_raw_mode_stores_the_whole_message(env):
    env.start([make_archive_route(publish={"partitionKey": "$topic[1]"})], [make_file_stream(mode="raw", rows=None)])
    env.client.publish("in/a", [{"header": {"name": "n"}, "body": {"x": 1}}])
    env.wait_for_input_count(1)
    env.stop()
    (row,) = env.read_rows()
    assert (row["partitionKey"], json.loads(row["payload"])) == ("a", {"header": {"name": "n"}, "body": {"x": 1}})


def test_declared_columns_cast_or_are_null(env):
    columns = [{"name": kind, "path": "v[]", "type": kind} for kind in ("string", "long", "double", "bool", "json")]
    env.start([make_archive_route()], [make_file_stream(rows={"explode": "v", "columns": columns})])
    env.client.publish("in/a", [{"v": [-2.7, "3", True]}, {}])
    env.wait_for_input_count(2)
    env.stop()
    assert [tuple(row.values()) for row in env.read_rows()] == [
        ("-2.7", -2, -2.7, None, "-2.7"),
        ("3", 3, 3.0, None, '"3"'),
        ("true", 1, 1.0, True, "true"),
        (None,) * 5,
    ]


def test_window_is_partitioned_by_its_start_time(env):
    rollup = {"aggregate": {"window": "365d", "value": "n", "fn": ["sum"]}}
    env.start(
        [make_archive_route(rollup)],
        [make_file_stream(path="window.startMs", partitionBy="{ThingName}/{yyyy}/{MM}/{dd}/{HH}")],
    )
    env.publish_numbers([1])
    env.wait_for_input_count(1)
    env.stop()
    start = datetime.fromtimestamp(env.read_numbers()[0] / 1000, UTC)
    assert env.list_parquet_files()[0].parent == env.directory / f"s/gw/{start:%Y/%m/%d/%H}"


def test_max_files_retains_the_newest_files_across_runs(env):
    (env.directory / "s").mkdir()
    (env.directory / "s/part-1-0.txt").write_text("a file of another program")
    for numbers in range(50), range(50, 51):
        env.start([make_archive_route()], [make_file_stream(maxFileBytes=80, maxFiles=3)])
        env.publish_numbers(numbers)
        env.wait_for_input_count(len(numbers))
        env.stop()
    assert len(env.list_parquet_files()) == 3 == len(list((env.directory / "s").iterdir())) - 1
    assert env.read_numbers() == list(range(51))[-len(env.read_numbers()) :]


def test_sink_stopped_by_max_files_resumes_when_files_are_removed(env):
    env.start([make_archive_route()], [make_file_stream(maxFileBytes=1, maxFiles=2, onFull="stop")])
    env.publish_numbers(range(4))
    assert "maxFiles" in wait_until(lambda: env.get_stream_stats()["lastError"])
    assert env.read_numbers() == [0, 1]
    for file in env.list_parquet_files():
        file.unlink()
    wait_until(lambda: env.read_numbers() == [2, 3])


def test_sink_that_fails_at_startup_recovers_without_new_input(env):
    (env.directory / "s").write_text("a file where the directory should be")
    env.start([make_archive_route()], [make_file_stream(rollEverySecs=1)])
    env.publish_numbers(range(10))
    wait_until(lambda: env.get_stream_stats()["lastError"])
    (env.directory / "s").unlink()
    wait_until(lambda: env.read_numbers() == list(range(10)))


@pytest.mark.parametrize("medium", ["disk", "memory"])
def test_full_buffer_applies_backpressure(env, medium):
    env.start([make_archive_route()], [make_file_stream(buffer={"type": medium, "maxDiskBytes": 20_000})])
    assert env.send_command("pause", stream="s")["result"] == {"paused": ["s"]}
    publish_incompressible(env, 2000)
    env.wait_for_log("buffer-full")
    assert env.get_route_stats()["in"] < 500
    env.send_command("resume", stream="s")
    env.wait_for_input_count(2000)
    env.stop()
    assert env.read_numbers() == list(range(2000))


@pytest.mark.parametrize("policy", ["dropOldest", "rejectNew"])
def test_discarded_records_are_counted(env, policy):
    env.start([make_archive_route()], [make_file_stream(buffer={"onFull": policy, "maxDiskBytes": 20_000})])
    env.send_command("pause", stream="s")
    publish_incompressible(env, 2000)
    env.wait_for_input_count(2000)
    wait_until(lambda: (s := env.get_stream_stats())["dropped"] + s["backlog"] == 2000)
    backlog_count = env.get_stream_stats()["backlog"]
    env.send_command("resume", stream="s")
    env.stop()
    assert 0 < backlog_count < 500
    assert env.read_numbers() == list(
        range(backlog_count) if policy == "rejectNew" else range(2000 - backlog_count, 2000)
    )


def test_old_records_expire(env):
    env.start([make_archive_route()], [make_file_stream(buffer={"maxAgeSecs": 2, "fsync": "interval"})])
    env.send_command("pause", stream="s")
    env.publish_numbers(range(5))
    wait_until(lambda: env.get_stream_stats()["dropped"] == 5)
    env.send_command("resume", stream="s")
    env.publish_numbers([5])
    env.wait_for_input_count(6)
    env.stop()
    assert env.read_numbers() == [5]


def create_segmented_backlog(env):
    """Buffers 300 records in at least three segments, stops the processor, and returns the segment paths in order."""
    env.start(
        [make_archive_route()], [make_file_stream(buffer={"segmentBytes": 1}) | {"batch": {"compression": "zstd"}}]
    )
    env.send_command("pause", stream="s")
    for part in range(3):
        env.publish_numbers(range(part * 100, part * 100 + 100))
        wait_until(lambda part=part: env.get_stream_stats()["backlog"] == part * 100 + 100)
    time.sleep(0.3)
    env.stop()
    return sorted((env.directory / "state/gw/buffers/s").glob("*.tplog"))


@pytest.mark.parametrize("damage", ["flipped", "torn", "missing"])
def test_corrupt_segment_loses_only_its_own_batch(env, damage):
    _, second, third, *_ = create_segmented_backlog(env)
    lost = range(*(int(path.stem.split("-")[1], 16) for path in (second, third)))
    content = second.read_bytes()
    second.write_bytes(content[:-1] + (bytes([content[-1] ^ 1]) if damage == "flipped" else b""))
    if damage == "missing":
        second.unlink()
    env.start([make_archive_route()], [make_file_stream()])
    wait_until(lambda: env.get_stream_stats()["dropped"] == len(lost))
    env.stop()
    assert env.read_numbers() == [n for n in range(300) if n not in lost]
    assert "buffer-damaged" in env.read_log()
    assert len(list(second.parent.glob("tp-damaged-*"))) == (damage != "missing")


def test_backlog_is_delivered_after_journal_loss_and_a_lower_limit(env):
    directory = create_segmented_backlog(env)[0].parent
    (env.directory / "state/gw/journal").unlink()
    (directory / "00000000.seg").write_text("another program's")
    env.start([make_archive_route()], [make_file_stream(buffer={"maxDiskBytes": 100})])
    env.publish_numbers([300])
    env.wait_for_input_count(1)
    env.stop()
    assert env.read_numbers() == list(range(301))
    assert "00000000.seg" in env.read_log()
    assert (directory / "00000000.seg").read_text() == "another program's"


@pytest.mark.parametrize("compression", ["none", "gzip", "zstd"])
def test_json_lines_read_in_duckdb(env, compression):
    env.start([make_archive_route()], [make_file_stream(format="jsonl", rows=None, compression=compression)])
    publish_incompressible(env, 3000)
    env.wait_for_input_count(3000)
    env.stop()
    assert duckdb.sql(f"select n from read_json('{env.directory}/s/*')").fetchall() == [(n,) for n in range(3000)]


def test_single_json_lines_file_is_reopened_after_rotation(env):
    file = env.directory / "s/all.jsonl"
    rotated = env.directory / "s/all.jsonl.1"
    env.start([make_archive_route()], [make_file_stream(format="jsonl", file="all.jsonl", mode="raw", rows=None)])
    env.client.publish("in/a", [{"header": {"name": "n"}, "body": 1}])
    wait_until(lambda: file.exists() and file.read_text(), 2)
    file.rename(rotated)
    env.client.publish("in/a", ["two\nlines"])
    env.wait_for_input_count(2)
    env.stop()
    assert (rotated.read_text(), file.read_text()) == ('{"header":{"name":"n"},"body":1}\n', '"two\\nlines"\n')
