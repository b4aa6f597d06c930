"""The sensor job through Mosquitto. `cargo test` runs each example's own cases."""

import json

from tests.support.files import read_json_lines
from tests.support.paths import PROJECT_ROOT
from tests.support.polling import wait_until


def run_sensor_job(env, readings):
    config = (PROJECT_ROOT / "examples/sensor-job/config.yaml").read_text().replace("1883", str(env.port))
    (env.directory / "job.yaml").write_text(config)
    env.spawn("-c", "FILE", "job.yaml", "-t", "gw")
    env.wait_for_log("subscribed to")
    for sensor, reading in readings:
        env.client.publish(f"plant/{sensor}/telemetry", [reading])

    def read_lines(name):
        path = env.directory / f"{name}.jsonl"
        return path.read_text().splitlines() if path.exists() else []

    wait_until(lambda: len(read_lines("telemetry") + read_lines("rejects")) == len(readings))
    env.stop()
    return [read_json_lines(env.directory / f"{name}.jsonl") for name in ("telemetry", "alerts", "rejects")]


def test_sensor_job_writes_the_expected_lines(env):
    def make_reading(seq, **fields):
        return {"seq": seq, "ts": f"2026-09-17T12:0{seq}:00Z", "pressure_kpa": 101 + seq} | fields

    def make_output(sensor, seq, temp_c, alert):
        return make_reading(seq, site="plant", line="line1", sensor=sensor, temp_c=temp_c, alert=alert)

    incomplete = json.dumps(make_reading(5), indent=1)
    readings = [("line1/sensor-a", make_reading(1, temp_f=69.0)), ("line1/sensor-b", make_reading(3, temp_f=220.0))]
    telemetry, alerts, [reject] = run_sensor_job(env, [*readings, ("line2/sensor-c", incomplete)])
    assert telemetry == [make_output("sensor-a", 1, 21, False), make_output("sensor-b", 3, 104, True)]
    assert alerts == telemetry[1:] and type(alerts[0]["temp_c"]) is int
    assert "missing temp_f" in reject.pop("error")
    assert reject == {"topic": "plant/line2/sensor-c/telemetry", "raw": incomplete}


def test_sensor_job_with_thirty_readings(env):
    overrides = {4: {"temp_f": 220}, 13: {"temp_f": 220}, 22: {"temp_f": 220}, 8: {"seq": 8}, 17: "{not json"}
    telemetry, alerts, rejects = run_sensor_job(
        env, [(f"l/s{n % 3}", overrides.get(n, {"temp_f": 70})) for n in range(30)]
    )
    assert (len(telemetry), [alert["temp_c"] for alert in alerts], len(rejects)) == (28, [104] * 3, 2)
    assert [telemetry[0][key] for key in ("seq", "ts", "pressure_kpa")] == [None] * 3
