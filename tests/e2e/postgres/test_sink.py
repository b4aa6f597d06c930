"""The Postgres sink, and UMH's models on top of it, against a real server."""

import contextlib
import json
import random
import shutil
import signal
import threading
import time
from datetime import UTC, datetime

import pytest

from tests.support.configs import make_archive_route, read_documented_json
from tests.support.markers import with_both_protocols
from tests.support.paths import PROJECT_ROOT
from tests.support.polling import wait_until
from tests.support.postgres import PostgresCluster

LINE_TOPIC = "umh/v1/corpA/plant-A/line-4"


@pytest.fixture(scope="module")
def cluster():
    with contextlib.closing(PostgresCluster()) as cluster:
        yield cluster


@pytest.fixture
def database(cluster):
    return cluster.create_database()


def make_table_stream(database, *columns, **sink):
    """Returns a stream for the table `t`, with the column `n` and `columns`, each a pair of name and type."""
    columns = [{"name": name, "path": f'body["{name}"]', "type": kind} for name, kind in [("n", "long"), *columns]]
    sink = {"type": "postgres", "url": database.url, "table": "t", "rows": {"columns": columns}} | sink
    return {"name": "s", "sink": sink, "batch": {"maxLatencyMs": 20}, "delivery": {"backoffMaxMs": 200}}


def wait_for_numbers(database, numbers):
    wait_until(lambda: database.query_column("SELECT n FROM t ORDER BY n") == list(numbers), 40)


def to_datetime(ms):
    return datetime.fromtimestamp(ms / 1000, UTC)


def test_documented_stream_has_a_row_for_each_sample(env, database):
    documented = read_documented_json("postgres.md")
    env.start([make_archive_route()], [documented | {"name": "s", "sink": documented["sink"] | {"url": database.url}}])
    now = int(time.time()) * 1000
    values = [21.5, 2**63 - 1, True, "größe", None]
    samples = [
        {"value": v, "quality": "GOOD", "sourceTs": to_datetime(now + i).isoformat()} for i, v in enumerate(values)
    ]
    body = {"signal": {"id": "temp"}, "samples": samples}
    env.client.publish("in/a", [{"header": {"name": "Telemetry"}, "tags": {"line": 4}, "body": body}, {"bare": 1}])
    columns = "time, signal_id, tags, value_double, value_long, value_bool, value_string"
    query = f'SELECT {columns} FROM readings ORDER BY "offset", time'
    *rows, bare = wait_until(lambda: len(result_rows := database.execute(query)) == 6 and result_rows)
    cells = [tuple(value if column == index else None for column in range(4)) for index, value in enumerate(values)]
    assert rows == [(to_datetime(now + index), "temp", {"line": 4}, *cell) for index, cell in enumerate(cells)]
    assert bare[1:] == ("in/a", None, None, None, None, '{"bare":1}')


def test_rows_are_exactly_once_across_kills_and_server_crashes(env, cluster, database):
    rng = random.Random(7)
    count = 0
    done = threading.Event()

    def publish_load():
        nonlocal count
        while not done.wait(0.005):
            env.publish_numbers(range(count, count + 20))
            count += 20

    env.start([make_archive_route()], [make_table_stream(database)])
    publisher = threading.Thread(target=publish_load)
    publisher.start()
    try:
        for iteration in range(12):
            row_count = database.query_column("SELECT count(*) FROM t")
            wait_until(
                lambda row_count=row_count: database.query_column("SELECT count(*) FROM t") > max(row_count, [0])
            )
            time.sleep(rng.uniform(0, 0.1))
            if iteration % 6 == 3:
                cluster.stop_immediately()
                cluster.start()
            else:
                env.kill()
                env.start_without_waiting([make_archive_route()], [make_table_stream(database)])
    finally:
        done.set()
        publisher.join()
    wait_for_numbers(database, range(count))


def test_buffer_restored_from_a_backup_loses_nothing(env, database):
    for numbers in range(5), range(5, 50), range(50, 60):
        env.start([make_archive_route()], [make_table_stream(database)])
        env.publish_numbers(numbers)
        wait_for_numbers(database, range(numbers.stop))
        env.stop()
        if numbers.start == 0:
            shutil.copytree(env.directory / "state", env.directory / "backup")
        else:
            shutil.rmtree(env.directory / "state")
            shutil.copytree(env.directory / "backup", env.directory / "state")


def test_columns_are_added_and_identifiers_are_quoted(env, database):
    name = 'a"; DROP TABLE kept; --'
    column = "x') $1; Größe"
    database.execute("CREATE TABLE kept AS SELECT 1 AS n; CREATE SCHEMA plant")
    query = 'SELECT * FROM plant."a""; DROP TABLE kept; --"'
    for number, columns in enumerate([[], [(column, "json")]]):
        env.start(
            [make_archive_route()],
            [make_table_stream(database, *columns, table=f"plant.{name}", retentionDays=1, indexes=["n"])],
        )
        env.publish_numbers([number], **{column: ["'; --"]})
        wait_until(lambda number=number: len(database.execute(query)) > number)
        env.stop()
    assert [row[1:] for row in database.execute(query)] == [(0, None), (1, ["'; --"])]
    assert database.get_column_types(name) == {
        "time": "timestamp with time zone not null",
        "n": "bigint",
        column: "jsonb",
    }
    assert database.execute("SELECT * FROM kept") == [(1,)] and "WARN" not in env.read_log()


def test_wide_table_has_each_value_in_its_column(env, database):
    names = [f"c{number}" for number in range(500)]
    env.start([make_archive_route()], [make_table_stream(database, *((name, "long") for name in names))])
    env.publish_numbers([0], **{name: int(name[1:]) for name in reversed(names[1:])})
    wait_for_numbers(database, [0])
    assert database.execute(f"SELECT {', '.join(names)} FROM t") == [(None, *range(1, 500))]


def test_only_permanently_rejected_rows_are_dead_lettered(env, database):
    database.execute("CREATE TABLE t (time timestamptz, n smallint UNIQUE CHECK (n <> 13), note varchar(4), id serial)")
    env.start([make_archive_route()], [make_table_stream(database, ("note", "string"), ("time", "string"))])
    invalid_rows = [{"n": 13}, {"n": 1}, {"n": 40_000}, {"note": "a\0b"}, {"note": "too long"}, {"time": "noon"}]
    env.client.publish("in/a", [*({"n": n} for n in range(10)), *invalid_rows, {"n": 10, "time": 1733904005.5}])
    wait_for_numbers(database, range(11))
    assert database.query_column("SELECT time FROM t WHERE n = 10") == [to_datetime(1733904005500)]
    wait_until(lambda: len(env.read_dead_letters("s")) == len(invalid_rows))
    errors = {line["raw"]: line["error"] for line in env.read_dead_letters("s")}
    for payload, cause in zip(
        invalid_rows, ["check constraint", "duplicate", "int2", "0x00", "too long", "noon"], strict=True
    ):
        assert cause in errors[json.dumps(payload)]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [("n bigint, plant text NOT NULL", 'needs a value for "plant"'), ("n boolean", "is of type boolean")],
)
def test_table_that_rejects_every_row_is_an_outage(env, database, columns, cause):
    database.execute(f"CREATE TABLE t (time timestamptz, {columns})")
    env.start([make_archive_route()], [make_table_stream(database)])
    env.publish_numbers(range(3))
    env.wait_for_log(cause)
    database.execute("DROP TABLE t")
    wait_for_numbers(database, range(3))
    assert env.read_dead_letters("s") == []


def test_server_is_verified_and_the_password_is_redacted(env, cluster, database):
    localhost_url = database.url.replace("127.0.0.1", "localhost")
    for number, (url, cause) in enumerate(
        [
            (f"{localhost_url}?sslrootcert={cluster.directory}/other-ca.pem", "UnknownIssuer"),
            (f"{database.url}?sslrootcert={cluster.directory}/ca.pem", "not valid for name"),
            (localhost_url.replace("p%40ss", "hunter2"), "password authentication failed"),
        ]
    ):
        env.start([make_archive_route()], [make_table_stream(database, url=url)])
        env.publish_numbers([number])
        env.wait_for_log(cause)
        assert "hunter2" not in env.read_log() + json.dumps(env.send_command("get-configuration"))
        env.stop()
    env.start(
        [make_archive_route()],
        [
            make_table_stream(
                database, url=f"{localhost_url}?sslmode=verify-full&sslrootcert={cluster.directory}/ca.pem"
            )
        ],
    )
    wait_for_numbers(database, range(3))
    condition = f"application_name = 'telemetry-processor' AND datname = '{database.name}'"
    assert database.query_column(
        f"SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE {condition}"
    ) == [True]


def test_client_certificate_authentication(env, cluster, database):
    database.execute("CREATE USER gateway; GRANT CREATE ON SCHEMA public TO gateway")
    url = f"postgres://gateway@localhost:{cluster.port}/{database.name}?sslrootcert={cluster.directory}/ca.pem"
    first = cluster.issue_client_certificate("gateway", "ca", 3)
    second = cluster.issue_client_certificate("gateway", "ca", 1)
    errors_by_options = {
        "": "requires a valid client certificate",
        cluster.issue_client_certificate("other", "ca", 3): "certificate authentication failed",
        cluster.issue_client_certificate("gateway", "other-ca", 3): "UnknownCA",
        f"{first.split('&')[0]}&{second.split('&')[1]}": "the key is not the certificate's",
    }
    for options, cause in errors_by_options.items():
        env.start([make_archive_route()], [make_table_stream(database, url=f"{url}&{options}")])
        env.wait_for_log(cause)
        env.stop()
    assert database.get_column_types("t") == {}
    for number, options in enumerate([first, second]):
        env.start([make_archive_route()], [make_table_stream(database, url=f"{url}&{options}")])
        env.publish_numbers([number])
        wait_for_numbers(database, range(number + 1))
        env.stop()


def test_existing_tables_need_few_privileges(env, database):
    env.start([make_archive_route()], [make_table_stream(database)])
    env.publish_numbers([0])
    wait_for_numbers(database, [0])
    env.stop()
    database.execute(
        "CREATE USER loader PASSWORD 'p@ss'; GRANT INSERT ON t TO loader;"
        "GRANT SELECT, INSERT, UPDATE ON telemetry_processor_offsets TO loader"
    )
    env.start([make_archive_route()], [make_table_stream(database, url=database.url.replace("plant:", "loader:"))])
    env.publish_numbers([1])
    wait_for_numbers(database, [0, 1])


def test_retention_deletes_old_rows(env, database):
    database.execute("CREATE TABLE t AS SELECT now() - n * interval '1 day' AS time, n FROM generate_series(0, 9) n")
    env.start([make_archive_route()], [make_table_stream(database, retentionDays=3)])
    wait_for_numbers(database, range(3))


# Mock functions with the signatures that TimescaleDB documents. They only record their calls.
MOCK_TIMESCALEDB_SQL = """
CREATE SCHEMA timescaledb_information;
CREATE TABLE timescaledb_information.hypertables (hypertable_schema name, hypertable_name name);
CREATE TABLE policies (relation regclass PRIMARY KEY, drop_after interval);
CREATE FUNCTION by_range(column_name name) RETURNS name AS 'SELECT $1' LANGUAGE sql;
CREATE FUNCTION create_hypertable(relation regclass, dimension name) RETURNS void AS $$
  INSERT INTO timescaledb_information.hypertables SELECT 'public', relname FROM pg_class WHERE oid = $1 AND $2 = 'time'
$$ LANGUAGE sql;
CREATE FUNCTION add_retention_policy(relation regclass, drop_after interval) RETURNS void
  AS 'INSERT INTO policies VALUES ($1, $2)' LANGUAGE sql;
CREATE FUNCTION remove_retention_policy(relation regclass, if_exists boolean) RETURNS void
  AS 'DELETE FROM policies WHERE relation = $1' LANGUAGE sql;
"""


def test_hypertable_and_retention_policy_are_created_in_mock_timescaledb(env, database):
    database.execute(f"{MOCK_TIMESCALEDB_SQL}; ALTER DATABASE {database.name} SET timescaledb.license = timescale")
    for number, days in enumerate([30, 7, None]):
        env.start([make_archive_route()], [make_table_stream(database, retentionDays=days)])
        env.publish_numbers([number])
        wait_for_numbers(database, range(number + 1))
        assert database.query_column("SELECT extract(day FROM drop_after) FROM policies") == ([days] if days else [])
        env.stop()
    assert database.query_column("SELECT hypertable_name FROM timescaledb_information.hypertables") == ["t"]


def spawn_umh_example(env, database):
    text = (PROJECT_ROOT / "examples/umh/config.yaml").read_text().replace("port: 1883", f"port: {env.port}")
    text = text.replace("host: localhost", f'host: 127.0.0.1, protocol: "{env.protocol}"')
    (env.directory / "config.yaml").write_text(text.replace("postgres://umh@localhost:5432/umh", database.url))
    env.spawn_on_host("-c", "FILE", "config.yaml")


@with_both_protocols
def test_umh_example(env, database):
    furnace, pump, load = (env.subscribe(f"{LINE_TOPIC}/+/{name}/#") for name in ["_temperature", "_pump", "_load_v1"])
    spawn_umh_example(env, database)
    wait_until(lambda: env.read_log().count("subscribed to") == 9)
    env.client.publish(f"{LINE_TOPIC}/furnace1/_raw/temperature_F", [{"value": 1500, "timestamp_ms": 1733904005123}])
    message = furnace.receive_message()
    assert message.topic == f"{LINE_TOPIC}/furnace1/_temperature/temperature_in_c"
    assert json.loads(message.payload) == {"value": (1500 - 32) * 5 / 9, "timestamp_ms": 1733904005123}
    location = {"level0": "corpA", "level1": "plant-A", "level2": "line-4", "level3": "furnace1"}
    rows = wait_until(lambda: database.execute("SELECT * FROM temperature_v1"))
    assert rows == [(to_datetime(1733904005123), location, (1500 - 32) * 5 / 9)]

    steps = [
        ("deviceX/_raw/press", 250, {"pressure": 250}),
        ("deviceX/_raw/tempF", 212, {"temperature": 100}),
        ("deviceX/_raw/run", True, {"running": True}),
        ("deviceX/_raw/vib", 0.25, {"diagnostics/vibration": 0.25}),
        ("_raw/motor_current", 7.5, {"motor/current": 7.5}),
        ("_raw/motor_speed", 1450, {"motor/rpm": 1450}),
        ("_raw/power_l1", 12.5, {}),
        ("_raw/power_l2", 11, {"total_power": 23.5}),
    ]
    now = int(time.time()) * 1000
    expected = []
    for index, (source, value, fields) in enumerate(steps):
        if source.endswith("l2"):
            # The value of power_l1 must persist across a kill.
            wait_until(lambda: database.query_column("SELECT count(*) FROM pump_v1") == [7])
            env.kill()
            spawn_umh_example(env, database)
        env.client.publish(f"{LINE_TOPIC}/pump41/{source}", [{"value": value, "timestamp_ms": now + index}])
        fields = fields | {"serial_number": "SN-P41-007"}
        for field, result in fields.items():
            message = pump.receive_message()
            # Delivery to a broker is at least once, so the last outputs before the kill may be repeated.
            while source.endswith("l2") and json.loads(message.payload)["timestamp_ms"] < now + index:
                message = pump.receive_message()
            assert message.topic == f"{LINE_TOPIC}/pump41/_pump/{field}"
            assert json.loads(message.payload) == {"value": result, "timestamp_ms": now + index}
        row = {field.replace("/", "_"): result for field, result in fields.items()}
        expected.append(row | {"location": location | {"level3": "pump41"}})
    assert load.receive_exactly(1) == [{"value": "overloaded", "timestamp_ms": now + 7}]
    query = "SELECT jsonb_strip_nulls(to_jsonb(pump_v1)) - 'time' FROM pump_v1 ORDER BY time"
    wait_until(lambda: database.query_column(query) == expected)
    numbers = ["pressure", "temperature", "diagnostics_vibration", "motor_current", "motor_rpm", "total_power"]
    assert database.get_column_types("pump_v1") == dict.fromkeys(numbers, "double precision") | {
        "time": "timestamp with time zone not null",
        "location": "jsonb not null",
        "running": "boolean",
        "serial_number": "text",
    }
    assert database.execute("SELECT 1 FROM pg_indexes WHERE indexdef LIKE '%pump_v1 USING gin (location)'")


def test_reloaded_model_adds_columns(env, database):
    def publish_temperature(value):
        env.client.publish(
            f"{LINE_TOPIC}/furnace1/_raw/temperature_F", [{"value": value, "timestamp_ms": 1733904005000}]
        )

    spawn_umh_example(env, database)
    wait_until(lambda: env.read_log().count("subscribed to") == 9)
    publish_temperature(32)
    wait_until(lambda: database.execute("SELECT * FROM temperature_v1"))
    file = env.directory / "config.yaml"
    text = file.read_text()
    text = text.replace("temperature_in_c: {", "hot: { _payloadshape: timeseries-boolean }\n      temperature_in_c: {")
    file.write_text(text.replace("temperature_in_c: (", "hot: tF > 100\n      temperature_in_c: ("))
    env.process.send_signal(signal.SIGHUP)
    wait_until(lambda: database.get_column_types("temperature_v1").get("hot") == "boolean")
    publish_temperature(212)
    query = "SELECT temperature_in_c, hot FROM temperature_v1 ORDER BY 1"
    wait_until(lambda: database.execute(query) == [(0, None), (100, True)])
