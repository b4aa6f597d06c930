"""The rows that file sinks write for signal updates, in each wire format."""

import re

import fastavro

from tests.support.configs import make_file_stream
from tests.support.envelopes import SOURCE_TIME, make_signal_update
from tests.support.environment import TestEnvironment
from tests.support.polling import wait_until
from tests.support.signals import SignalClient, make_signal_archive_route


def test_default_columns_preserve_each_value_type(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_archive_route()], [make_file_stream(rows=None, partitionBy="day={yyyy-MM-dd}")])
    signals.publish_updates(make_signal_update("temp", -0.25, 2**62 + 1, False, "größe", [3, "x"]))
    env.wait_for_input_count(1)
    env.stop()
    columns = ["valueType", "valueDouble", "valueLong", "valueBool", "valueString"]
    assert [[row[column] for column in columns] for row in env.read_rows()] == [
        ["double", -0.25, None, None, None],
        ["long", None, 2**62 + 1, None, None],
        ["boolean", None, None, False, None],
        ["string", None, None, None, "größe"],
        ["string", None, None, None, '[3,"x"]'],
    ]
    [path] = env.list_parquet_files()
    assert re.fullmatch(r"day=\d{4}-\d\d-\d\d", path.parent.name)


def test_avro_preserves_each_value_type(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_archive_route()], [make_file_stream(rows=None, format="avro")])
    signals.publish_values(2.0, 2, "2")
    env.wait_for_input_count(3)
    env.stop()
    [path] = (env.directory / "s").rglob("*.avro")
    with path.open("rb") as file:
        assert [repr(row["value"]) for row in fastavro.reader(file)] == ["2.0", "2", "'2'"]


def test_declared_columns_combine_envelope_and_sample_fields(env: TestEnvironment, signals: SignalClient) -> None:
    columns = [
        {"name": "plant", "path": "tags.site"},
        {"name": "time", "path": "body.samples[].sourceTs"},
        {"name": "celsius", "path": "body.samples[].value", "type": "double"},
    ]
    env.start([make_signal_archive_route()], [make_file_stream(rows={"explode": "body.samples", "columns": columns})])
    signals.publish_updates(make_signal_update("temp", "n/a", 20))
    env.wait_for_input_count(1)
    env.stop()
    assert env.read_rows() == [{"plant": "north", "time": SOURCE_TIME, "celsius": value} for value in (None, 20.0)]


def test_aggregate_row_has_a_time_and_its_file_rolls_while_idle(env: TestEnvironment, signals: SignalClient) -> None:
    route = make_signal_archive_route({"aggregate": {"window": 2, "fn": ["avg"]}})
    env.start([route], [make_file_stream(rows=None, rollEverySecs=1)])
    signals.publish_values(2, 5)
    [row] = wait_until(env.read_rows)
    assert row["valueDouble"] == 3.5 and row["sourceTs"]
