"""UMH timeseries, and one rollup of Sparkplug, EdgeX and UMH input."""

import time

import duckdb

from tests.support.edgex import encode_edgex_envelope, make_edgex_event, make_edgex_reading
from tests.support.examples import start_format_example
from tests.support.polling import wait_until
from tests.support.sparkplug import encode_sparkplug_payload, make_metric


def test_timeseries_are_encoded_and_decoded(env):
    start_format_example(env, "umh")
    umh_subscriber = env.subscribe("umh/v1/corpA/plant-A/oven/_raw/celsius")
    plant_subscriber = env.subscribe("plant/pump41/_pump.rpm")
    env.client.publish("sensors/oven", [{"celsius": 181.5}])
    env.client.publish("umh/v1/corpA/plant-A/pump41/_pump/rpm", ['{"value":42.5,"timestamp_ms":1733904005123}'])
    (series,) = umh_subscriber.receive_exactly(1)
    assert abs(series.pop("timestamp_ms") / 1000 - time.time()) < 60 and series == {"value": 181.5}
    sample = {"value": 42.5, "quality": "GOOD", "sourceTs": "2024-12-11T08:00:05.123Z", "sourceTsMs": 1733904005123}
    assert plant_subscriber.receive_exactly(1)[0]["samples"] == [sample]


def test_three_formats_fill_the_same_columns(env):
    # A count window makes the result independent of the test's start time.
    start_format_example(env, "rollup", ("window: 1m", "window: 3"))
    env.client.publish(
        "spBv1.0/plant/NBIRTH/oven", [encode_sparkplug_payload(0, make_metric("temp", "INT16", 10, alias=1))]
    )
    data = [
        encode_sparkplug_payload(seq, make_metric(None, "INT16", n, alias=1), include_types=False)
        for seq, n in [(1, 20), (2, -60)]
    ]
    env.client.publish("spBv1.0/plant/NDATA/oven", data)
    events = [
        encode_edgex_envelope(make_edgex_event(make_edgex_reading("temp", "Float64", f"{n:e}")), request=True)
        for n in (10, 20, -60)
    ]
    env.client.publish("edgex/events/device/modbus/demoProfile/demo/all", events)
    env.client.publish("umh/v1/corpA/pump41/_raw/temp", [{"value": n, "timestamp_ms": 1} for n in (10, 20, -60)])
    wait_until(lambda: env.send_command("get-stats", route="rollup")["result"]["routes"][0]["out"] == 3)
    env.stop()
    rows = duckdb.sql(f"select * exclude startMs from '{env.directory}/data/rollups/*.parquet' order by system")
    assert rows.fetchall() == [
        ("edgex", "demo", "temp", -10, -60, 20, 3),
        ("sparkplug", "plant/oven", "temp", -10, -60, 20, 3),
        ("umh", "corpA/pump41", "_raw.temp", -10, -60, 20, 3),
    ]
