"""UMH's stream processors on Kafka, where the namespace is one topic and a UMH topic is a record's key."""

import json

from tests.support.paths import PROJECT_ROOT
from tests.support.polling import wait_until

PUMP_TOPIC = "umh.v1.corpA.plant-A.line-4.pump41"


def test_processors_join_partitions_and_chain_once(env, kafka):
    inputs = {f"{PUMP_TOPIC}._raw.power_l1": 12.5, f"{PUMP_TOPIC}._raw.power_l2": 11, f"{PUMP_TOPIC}._raw.unused": 1}
    for partition, (key, value) in enumerate(inputs.items()):
        (file := env.directory / "record").write_text(json.dumps({"value": value, "timestamp_ms": 1733904005123}))
        kafka.run_kcat("-P", "-t", "umh.messages", "-p", str(partition), "-k", key, str(file))

    connection = {
        "type": "kafka",
        "bootstrapServers": kafka.bootstrap_servers,
        "properties": {"auto.offset.reset": "earliest"},
    }
    text = (PROJECT_ROOT / "examples/umh/config.yaml").read_text().replace("timescaledb: true", "timescaledb: false")
    text = text.replace("localhost, port: 1883", f"127.0.0.1, port: {env.port}")
    text = text.replace("connections:", f"connections:\n  uns: {json.dumps(connection)}")
    text = text.replace("    contract:", "    connection: uns\n    contract:")
    # This external source makes the last processor consume the topic to which its other source is produced.
    text = text.replace("      kW:", f"      unused: {PUMP_TOPIC}._raw.unused\n      kW:")
    (env.directory / "config.yaml").write_text(text)
    env.spawn_on_host("-c", "FILE", "config.yaml")

    def read_outputs():
        records = (record for record in kafka.read_records("umh.messages") if record["key"] not in inputs)
        return sorted((record["key"], json.loads(record["payload"])["value"]) for record in records)

    serial = (f"{PUMP_TOPIC}._pump.serial_number", "SN-P41-007")
    expected = [
        (f"{PUMP_TOPIC}._load_v1.power.state", "overloaded"),
        serial,
        serial,
        (f"{PUMP_TOPIC}._pump.total_power", 23.5),
    ]
    # Seven records are the three inputs and the four outputs, which the processors consume too.
    wait_until(lambda: len(read_outputs()) >= 4 and env.get_route_stats()["in"] >= 7, 40)
    env.stop()
    assert read_outputs() == expected
