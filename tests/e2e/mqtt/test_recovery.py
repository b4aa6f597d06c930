"""Bursts, kills, outages and malformed input with the default delivery settings, in each wire format."""

from tests.support.configs import make_broker_config, make_file_stream
from tests.support.environment import TestEnvironment
from tests.support.polling import wait_until
from tests.support.signals import SignalClient, make_signal_archive_route, make_signal_route


def test_burst_into_a_slow_route_loses_nothing(env: TestEnvironment, signals: SignalClient) -> None:
    count = 8000
    slow_filter = {"filter": {"script": "let total = 0; for i in 0..1500 { total += i } total > 0"}}
    env.start([make_signal_route(slow_filter, {"aggregate": {"window": count, "fn": ["sum"]}})])
    signals.publish_values(*range(count))
    env.wait_for_input_count(count)
    assert signals.receive_values(1) == [sum(range(count))]


def test_rows_and_an_open_window_are_exactly_once_across_kills(env: TestEnvironment, signals: SignalClient) -> None:
    batches = [range(start, start + 70) for start in range(0, 420, 70)]
    sum_route = make_signal_archive_route({"aggregate": {"window": 420, "fn": ["sum"]}}, id="sum", target="stream:sum")
    routes = [make_signal_archive_route(), sum_route]
    streams = [make_file_stream(path="samples[0].value"), make_file_stream("sum", "agg.sum", rollEverySecs=1)]
    env.start(routes, streams)
    for before_kill, after_kill in zip(batches[::2], batches[1::2], strict=True):
        signals.publish_values(*before_kill)
        env.kill()
        signals.publish_values(*after_kill)
        env.start(routes, streams)
    assert wait_until(lambda: env.read_numbers("sum")) == [sum(range(420))]
    env.stop()
    assert env.read_numbers() == list(range(420))


def test_subscriptions_are_restored_after_a_broker_restart(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_route()])
    env.broker.stop()
    env.use_broker(env.broker.start())
    env.process.wait_for_log("subscribed to", 2)
    signals.publish_values(7)
    assert signals.receive_values(1) == [7]


def test_northbound_outage_since_startup_is_buffered_across_a_restart(
    env: TestEnvironment, signals: SignalClient
) -> None:
    northbound_broker = env.add_broker()
    messaging = {"northbound": make_broker_config(northbound_broker.port, "north")}
    northbound_route = make_signal_route(id="up", target="northbound")
    values = list(range(300))
    env.start([make_signal_route(), northbound_route], messaging=messaging)
    signals.publish_values(*values)
    assert signals.receive_values(len(values)) == values
    env.stop()

    subscriber = env.subscribe("out/#", northbound_broker.start())
    env.start([northbound_route], messaging=messaging)
    assert signals.receive_values(len(values), subscriber) == values


def test_malformed_payloads_do_not_block_valid_ones(env: TestEnvironment, signals: SignalClient) -> None:
    env.start([make_signal_route({"filter": {"quality": "GOOD"}})])
    truncated_protobuf = b"\x0a\x40\x0a"
    invalid_utf8 = b"\xc3\x28"
    malformed = [b"", truncated_protobuf, invalid_utf8, b'{"body": [', b"[" * 10_000]
    env.client.publish("ecv1/press/plc/main/data/temp", malformed * 30)
    large_value = "v" * 600_000
    signals.publish_values(large_value, 1)
    assert signals.receive_values(2) == [large_value, 1]
