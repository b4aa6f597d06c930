"""Tests the events and counters for input that does not fit a stage's config."""

from tests.support.configs import make_route


def test_unusable_values_and_unmatched_paths_are_reported(env):
    events = env.subscribe("ecv1/+/+/evt/warning/#")
    misspelled_filter = {"filter": {"field": "meter.wats", "op": "gt", "value": 0}}
    aggregate = {"aggregate": {"window": "1h", "fn": ["avg"], "value": "meter.watts"}}
    env.start([make_route(aggregate), make_route(misspelled_filter, id="misspelled")])
    env.client.publish("in/a", [{"meter": {"watts": "62 W", "volts": 230}}] * 100)

    messages = {}
    while not {"unusable-value", "path-unmatched"} <= messages.keys():
        body = events.receive_json()["body"]
        messages[body["type"]] = body["message"]
    assert '"62 W" at "meter.watts" is not a number' in messages["unusable-value"]
    assert '"meter.wats" has matched nothing in 100 messages' in messages["path-unmatched"]
    assert 'the keys ["watts", "volts"]' in messages["path-unmatched"]
    routes = env.send_command("get-stats")["result"]["routes"]
    assert {route["id"]: route["stages"][0]["unusable"] for route in routes} == {"r": 100, "misspelled": 0}
