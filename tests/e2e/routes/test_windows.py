"""Windows against DuckDB, on random streams that are out of order, have gaps and cross daylight-saving changes."""

import json
import random
from datetime import UTC, datetime

import duckdb
import pyarrow
import pytest

from tests.support.configs import make_route

MINUTE_MS = 60_000
# The SQL equivalent of each reducer.
REDUCER_SQL = {
    "count": "count(*)",
    "sum": "sum(v)",
    "avg": "avg(v)",
    "min": "min(v)",
    "max": "max(v)",
    "range": "max(v) - min(v)",
    "first": "arg_min(v, ms)",
    "last": "arg_max(v, ms)",
    "stddev": "stddev_samp(v)",
    "rms": "sqrt(avg(v * v))",
    "median": "median(v)",
    "p95": "quantile_cont(v, 0.95)",
}
COUNTER_INCREASE_SQL = "sum(case when before is null then 0 when v < before then v else v - before end)"
# The reducers that depend on the order of the samples.
ORDERED_REDUCER_SQL = {
    "delta": COUNTER_INCREASE_SQL,
    "rate": f"{COUNTER_INCREASE_SQL} * 1000 / nullif(max(ms) - min(coalesce(before_ms, ms)), 0)",
    "transitions": "count(*) filter (v != before)",
    "twavg": "(select coalesce(sum(v * ms) / nullif(sum(ms), 0), arg_max(v, since)) from spans p where p.id = w.id)",
    "timeInState": "(select list((v::text, ms)) from (select v, sum(ms) ms from spans p where p.id = w.id group by v))",
}
SHIFT_STARTS_SQL = """select epoch_ms((day + at_time)::timestamp at time zone 'Europe/Berlin') as lo
    from (select unnest(range(date '2025-03-20', date '2025-11-05', interval 1 day))::date as day),
    (values (time '06:00'), (time '14:00'), (time '22:00')) t(at_time)"""
SESSIONS_SQL = """select k, min(ms) lo, max(ms) hi
    from (select *, sum(({})::int) over (partition by k order by ms) n from s) group by k, n"""
# For each window kind, its stage config and a query for the key, start and end of every window.
WINDOW_KINDS = {
    "tumbling": ({"window": "1h"}, "select distinct k, ms // 3600000 * 3600000 lo, lo + 3600000 hi from s"),
    "hopping": (
        {"window": "2h", "every": "20m"},
        "select distinct k, (ms // 1200000 - n) * 1200000 lo, lo + 7200000 hi from s, range(6) t(n)",
    ),
    "shifts": (
        {"window": {"at": ["06:00", "14:00", "22:00"], "zone": "Europe/Berlin"}},
        f"select distinct k, lo, hi from s, (select lo, lead(lo) over (order by lo) hi from ({SHIFT_STARTS_SQL}))",
    ),
    "gap": ({"gap": "30m"}, SESSIONS_SQL.format("coalesce(ms - before_ms >= 1800000, true)")),
    "batch": (
        {"window": {"onChange": "batch"}},
        "select k, min(ms) lo, coalesce(lead(min(ms)) over (partition by k order by batch), max(ms)) hi, batch"
        " from s group by k, batch",
    ),
}


def generate_samples(seed):
    """Returns random samples in arrival order. Each arrives up to ten minutes after its event time."""
    rng = random.Random(seed)
    samples = []
    for key, dst_change in enumerate(
        [datetime(2025, 3, 29, 12, tzinfo=UTC), datetime(2025, 10, 25, 12, tzinfo=UTC)] * 2
    ):
        ms = int(dst_change.timestamp() * 1000)
        value = 0
        for index in range(300):
            # The value is a counter with resets, so that `delta` has an SQL equivalent.
            value = rng.randint(0, 3) if value > 35 else value + rng.randint(0, 5)
            ms += rng.randint(1, 8 * MINUTE_MS) + (rng.random() < 0.02) * rng.randint(0, 300 * MINUTE_MS)
            samples.append({"k": key, "ms": ms, "v": value, "batch": index // 37})
    return sorted(samples, key=lambda sample: sample["ms"] + rng.randint(0, 10 * MINUTE_MS))


def query_expected_windows(kind, samples, reducers):
    join_condition = {"gap": "ms between lo and hi", "batch": "s.batch = w.batch"}.get(kind, "ms >= lo and ms < hi")
    database = duckdb.connect()
    database.register("samples", pyarrow.Table.from_pylist(samples))
    rows = database.sql(f"""
        with s as (select *, lag(v) over o as before, lag(ms) over o as before_ms, lead(ms) over o as next_ms
                   from samples window o as (partition by k order by ms)),
        w as materialized (select row_number() over () id, * from ({WINDOW_KINDS[kind][1]})),
        spans as (select id, v, least(next_ms, hi) - greatest(s.ms, lo) ms, s.ms since from w join s using (k)
                 where s.ms <= hi and coalesce(next_ms > lo, true))
        select w.k, lo, hi, {", ".join(reducers.values())} from w join s on s.k = w.k and {join_condition}
        group by w.id, w.k, lo, hi""")
    return {tuple(row[:3]): dict(zip(reducers, row[3:], strict=True)) for row in rows.fetchall()}


@pytest.mark.parametrize("kind", WINDOW_KINDS)
def test_windows_match_duckdb_across_a_kill(env, kind):
    samples = generate_samples(kind)
    reducer_sets = {"plain": REDUCER_SQL, "ordered": REDUCER_SQL | ORDERED_REDUCER_SQL}
    time_config = {"path": "ms", "lateness": "10m", "idle": "4s"}
    stages = {name: WINDOW_KINDS[kind][0] | {"by": "k", "value": "v", "time": time_config} for name in reducer_sets}
    routes = [
        make_route({"aggregate": stages[name] | {"fn": list(reducer_sets[name])}}, id=name) for name in reducer_sets
    ]
    env.start(routes)
    env.client.publish("in/a", samples[:400])
    env.kill()
    env.client.publish("in/a", samples[400:])
    env.start(routes)

    expected = {name: query_expected_windows(kind, samples, reducers) for name, reducers in reducer_sets.items()}
    results = receive_distinct_results(env, sum(map(len, expected.values())))
    for result in results:
        body = result["body"]
        row = expected[result["identity"]["instance"]].pop((body["signal"]["id"], *list(body["window"].values())[:2]))
        assert pop_times_in_state(body["agg"]) == pop_times_in_state(row)
        assert body["agg"] == {name: value and pytest.approx(value, rel=1e-9) for name, value in row.items()}
    assert env.read_dead_letters("plain") + env.read_dead_letters("ordered") == []


def pop_times_in_state(results):
    return {state: ms for state, ms in dict(results.pop("timeInState", ())).items() if ms}


def receive_distinct_results(env, count):
    """Returns `count` results with distinct uuids, because a result may be published again after a kill."""
    results = {}
    while len(results) < count:
        result = env.client.receive_json()
        results[result["header"]["uuid"]] = result
    return list(results.values())


def test_alarms_and_pending_points_persist_across_a_kill(env):
    swinging_door_route = make_route(
        {"swingingDoor": {"deviation": 1, "value": "v", "time": {"path": "t", "format": "s"}}},
        id="door",
        target="stream:s",
        publish={},
    )
    routes = [make_route({"alarm": {"when": {"field": "v", "op": "gt", "value": 5}}}), swinging_door_route]
    streams = [{"name": "s", "sink": {"type": "file", "format": "jsonl", "dir": ".", "file": "points.jsonl"}}]
    env.start(routes, streams)
    env.client.publish("in/a", [{"t": t, "v": t * 5} for t in range(4)])
    [raised] = receive_distinct_results(env, 1)
    env.kill()
    env.start(routes, streams)
    env.client.publish("in/a", [{"t": 4, "v": 15}, {"t": 5, "v": 0}])
    while (cleared := receive_distinct_results(env, 1)[0]) == raised:
        pass
    env.stop()
    assert [alarm["body"]["alarm"]["value"]["t"] for alarm in (raised, cleared)] == [2, 5]
    assert [json.loads(line)["t"] for line in (env.directory / "points.jsonl").read_text().splitlines()] == [0, 3, 4, 5]
