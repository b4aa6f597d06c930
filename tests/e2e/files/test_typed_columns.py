"""The conversion of device values to typed columns, in every file format."""

import fastavro
import pytest

from tests.support.configs import make_archive_route, make_file_stream
from tests.support.files import read_json_lines
from tests.support.network import fetch_http, find_free_port
from tests.support.polling import wait_until

# Each value, with its cells in a long, a double and a bool column.
CASES = [
    ("41,5", (41, 41.5, None)),
    ("9007199254740993", (9007199254740993, 9007199254740992.0, None)),
    (0, (0, 0.0, False)),
    ("1", (1, 1.0, True)),
    (True, (1, 1.0, True)),
    (1e30, (None, 1e30, None)),
    ("3.9bar", (None, None, None)),
    ("NaN", (None, None, None)),
    (None, (None, None, None)),
]


@pytest.mark.parametrize("file_format", ["parquet", "avro", "jsonl"])
def test_values_are_converted_or_counted_as_unusable(env, file_format):
    port = find_free_port()
    columns = [{"name": kind, "path": "v", "type": kind} for kind in ("long", "double", "bool")]
    stream = make_file_stream(format=file_format, rows={"columns": columns})
    env.start([make_archive_route()], [stream], metricEmission={"target": "prometheus", "targetConfig": {"port": port}})
    env.client.publish("in/a", [{"v": value} for value, _ in CASES])
    env.wait_for_input_count(len(CASES))
    wait_until(lambda: env.get_stream_stats()["unusable"] == {"long": 2, "double": 1, "bool": 4})
    _, exposition = wait_until(lambda: fetch_http(port, "/metrics"))
    assert 'telemetry_processor_stream_unusable_total{stream="s",column="bool"} 4' in exposition
    env.stop()
    assert 'at "v" is not true, false, 1 or 0' in env.read_log()
    (path,) = (env.directory / "s").iterdir()
    if file_format == "avro":
        with path.open("rb") as file:
            rows = list(fastavro.reader(file))
    else:
        rows = env.read_rows() if file_format == "parquet" else read_json_lines(path)
    assert [tuple(row.values()) for row in rows] == [expected for _, expected in CASES]
