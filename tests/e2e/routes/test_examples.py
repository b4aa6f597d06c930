"""The example configs and the demo, with the commands from the README."""

import json
import shutil
import subprocess

import duckdb

from tests.support.paths import BINARY, PROJECT_ROOT
from tests.support.polling import wait_until


def spawn_example(env, messaging, config, northbound_port=0):
    shutil.copytree(PROJECT_ROOT / "test-configs", env.directory / "test-configs")
    file = env.directory / "test-configs" / messaging
    ports = {"local": env.port, "northbound": northbound_port}
    brokers = json.loads(file.read_text())["messaging"]
    file.write_text(json.dumps({"messaging": {name: b | {"port": ports[name]} for name, b in brokers.items()}}))
    flags = f"--platform HOST --transport MQTT ./test-configs/{messaging} -c FILE ./test-configs/{config} -t my-thing"
    env.spawn(*flags.split())


def run_mosquitto_pub(env, topic, text):
    subprocess.run(["mosquitto_pub", "-p", str(env.port), "-q", "1", "-t", topic, "-m", text], check=True)


def make_update_json(value):
    body = {"signal": {"id": "temp"}, "samples": [{"value": value, "quality": "GOOD"}]}
    return json.dumps({"header": {"name": "Telemetry"}, "body": body})


def test_main_example(env):
    alerts = env.subscribe("alerts/#")
    sampled = env.subscribe("ecv1/my-thing/+/downsample/data/#")
    spawn_example(env, "standalone-messaging.json", "config.json")
    wait_until(lambda: env.read_log().count("subscribed to") == 2)
    env.client.publish("ecv1/oven/plc/main/data/temp", [make_update_json(10), make_update_json(20)])
    run_mosquitto_pub(env, "sensors/oven-1/temperature", '{"celsius": 21.5}')
    run_mosquitto_pub(env, "sensors/oven-1/temperature", '{"celsius": 85}')
    assert alerts.receive_exactly(1) == [{"sensor": "oven-1", "celsius": 85, "fahrenheit": 185.0}]
    assert [m["body"]["samples"][0]["value"] for m in sampled.receive_exactly(1)] == [10]
    env.stop()
    assert [(r["sensor"], r["celsius"]) for r in env.read_rows("data/readings")] == [("oven-1", 21.5), ("oven-1", 85)]
    # A window boundary can fall between the two updates.
    assert [row["valueDouble"] for row in env.read_rows("data/rollups")] in ([15], [10, 20])


def test_northbound_example(env):
    northbound_broker = env.add_broker().start()
    northbound_client = env.subscribe("#", northbound_broker)
    spawn_example(env, "northbound-messaging.json", "northbound.json", northbound_broker.port)
    env.wait_for_log("subscribed to")
    run_mosquitto_pub(env, "ecv1/oven/plc/main/data/temp", make_update_json(10))
    assert northbound_client.receive_exactly(1) == [json.loads(make_update_json(10))]


def test_demo_files_read_in_duckdb(tmp_path):
    subprocess.run([BINARY, "demo", "--seconds", "3"], cwd=tmp_path, check=True)
    sample_query = (
        "select count(*) from '{}/demo-output/samples/**/*.parquet' where valueType != 'string' and quality = 'GOOD'"
    )
    rollup_query = "select sum(count) from '{}/demo-output/rollups/**/*.parquet' where signal != 'Capper.Vibration'"
    sample_count, aggregated_count = (
        duckdb.sql(query.format(tmp_path)).fetchall()[0][0] for query in (sample_query, rollup_query)
    )
    assert sample_count == aggregated_count > 1000
