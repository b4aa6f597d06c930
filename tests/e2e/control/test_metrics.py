"""Each metric target, checked with an independent reader."""

import datetime
import json
import subprocess

import boto3
from moto.server import ThreadedMotoServer

from tests.support.aws import DUMMY_AWS_VARIABLES
from tests.support.configs import COMPONENT_FULL_NAME, PROCESSOR_TOPIC, make_archive_route, make_file_stream, make_route
from tests.support.network import fetch_http, find_free_port
from tests.support.paths import ALL_FEATURES_BINARY
from tests.support.polling import wait_until
from tests.support.protobuf import ProtobufMessage


def test_default_target_is_a_file_in_embedded_metric_format(env):
    measures = dict.fromkeys(["disk", "threads", "files", "fds"], True)
    env.start([make_route()], heartbeat={"measures": measures}, metricEmission={"largeFleetWorkaround": True})
    env.stop()
    gateway_record, fleet_record = map(
        json.loads, (env.directory / f"logs/{COMPONENT_FULL_NAME}.metric.log").read_text().splitlines()[:2]
    )
    assert (
        gateway_record["coreName"],
        fleet_record["coreName"],
        gateway_record["category"],
        gateway_record["component"],
    ) == ("gw", "ALL", "sys", COMPONENT_FULL_NAME)
    [directive] = gateway_record["_aws"]["CloudWatchMetrics"]
    assert (directive["Namespace"], directive["Dimensions"]) == ("edgecommons", [["category", "coreName", "component"]])
    assert directive["Metrics"][0] == {"Name": "cpu_usage", "Unit": "Percent", "StorageResolution": 1}
    other_names = [metric["Name"] for metric in directive["Metrics"][1:]]
    assert other_names == ["memory_usage", "disk_total", "disk_used", "disk_free", "threads", "files", "fds"]
    assert all(gateway_record[name] > 0 for name in other_names)


def test_messaging_target_publishes_pipeline_and_stream_metrics(env):
    """Takes 30 seconds, which is the interval of these metrics."""
    subscribers = [env.subscribe(f"{PROCESSOR_TOPIC}/metric/{name}") for name in ("sys", "pipeline", "stream:s")]
    routes = [make_route({"filter": {"field": "n", "op": "gt", "value": 1}}), make_archive_route()]
    env.start(routes, [make_file_stream()], messaging={"format": "protobuf"}, metricEmission={"target": "messaging"})
    env.publish_numbers(range(5))
    system, pipeline, buffered = (
        ProtobufMessage(subscriber.received.get(timeout=45).payload)[23].get_map(100) for subscriber in subscribers
    )
    assert system["memory_usage"] > 1 and system["_aws"]["CloudWatchMetrics"][0]["Namespace"] == "edgecommons"
    assert [pipeline[name] for name in ("messagesIn", "messagesOut", "streamAppends")] == [10, 8, 5]
    assert (buffered["category"], buffered["backlog"], buffered["exportedTotal"]) == ("stream:s", 5, 0)
    assert buffered["oldestUnackedAgeMs"] > 10_000


def test_prometheus_target(env):
    port = find_free_port()
    routes = [make_route({"filter": {"field": "n", "op": "gt", "value": 1}}, id='say"é'), make_archive_route()]
    env.start(routes, [make_file_stream()])
    env.reload_config(
        routes, [make_file_stream()], metricEmission={"target": "prometheus", "targetConfig": {"port": port}}
    )
    env.publish_numbers(range(5))
    wait_until(lambda: env.get_stream_stats()["backlog"] == 5)
    status, exposition = wait_until(lambda: fetch_http(port, "/metrics"))
    subprocess.run(["promtool", "check", "metrics"], input=exposition.encode(), check=True)
    samples = (line.removeprefix("telemetry_processor_").rpartition(" ") for line in exposition.splitlines())
    values = {name: float(value) for name, _, value in samples if name[0] != "#"}
    assert values['route_in_total{route="say\\"é"}'] == values['stream_backlog_records{stream="s"}'] == 5
    assert [value for name, value in values.items() if name.startswith("stage_filtered_total")] == [2]
    assert values["commit_seconds_sum"] > 0 and 0 < values['stream_backlog_age_seconds{stream="s"}'] < 60
    assert (status, fetch_http(port, "/other")[0]) == (200, 404)


def test_cloudwatch_metrics_are_buffered_across_an_outage_and_a_restart(env):
    port = find_free_port()
    start_time = datetime.datetime.now(datetime.UTC)
    url = f"http://127.0.0.1:{port}"
    env.binary = ALL_FEATURES_BINARY
    env.variables = DUMMY_AWS_VARIABLES | {"AWS_ENDPOINT_URL": url, "AWS_REGION": "us-east-1"}
    emission = {"target": "cloudwatch", "namespace": "plant/{ThingName}", "targetConfig": {"intervalSecs": 1}}
    env.start([make_route()], metricEmission=emission, heartbeat={"intervalSecs": 600})
    env.wait_for_log("metrics-unavailable")
    env.stop()
    env.start([make_route()], metricEmission=emission, heartbeat={"enabled": False}, logging={"level": "TRACE"})
    env.wait_for_log("metrics-unavailable")

    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    try:
        credentials = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        cloudwatch = boto3.client("cloudwatch", "us-east-1", endpoint_url=url, **credentials)
        metrics = wait_until(lambda: cloudwatch.list_metrics(Namespace="plant/gw")["Metrics"])
        [memory] = [metric for metric in metrics if metric["MetricName"] == "memory_usage"]
        minute = datetime.timedelta(minutes=1)
        time_range = {"StartTime": start_time - minute, "EndTime": start_time + 4 * minute, "Period": 300}
        [point] = cloudwatch.get_metric_statistics(**memory, **time_range, Statistics=["SampleCount", "Sum"])[
            "Datapoints"
        ]
        wait_until(lambda: not (env.directory / "state/gw/cloudwatch.json").exists())
    finally:
        server.stop()
    dimensions = {dimension["Name"]: dimension["Value"] for dimension in memory["Dimensions"]}
    assert dimensions == {"category": "sys", "coreName": "gw", "component": COMPONENT_FULL_NAME}
    assert point["SampleCount"] == 1 and point["Sum"] > 1
    assert DUMMY_AWS_VARIABLES["AWS_SECRET_ACCESS_KEY"] not in env.read_log()
