"""The size limit of a route's rejected file."""

from tests.support.configs import make_route
from tests.support.polling import wait_until


def test_evicted_messages_are_counted(env):
    env.start([make_route({"filter": {"field": "n", "op": "gt", "value": 1}})])
    message_count = 72
    for count in range(1, message_count + 1):
        env.client.publish("in/a", [b'{"n": "' + b"x" * (1 << 20)])
        env.wait_for_input_count(count)
    env.wait_for_log("rejected-evicted")

    def count_messages():
        paths = (env.directory / "state/gw/rejected").iterdir()
        retained_count = sum(path.read_bytes().count(b"\n") for path in paths)
        return retained_count + env.send_command("get-stats")["result"]["rejectedEvicted"]["r"]

    wait_until(lambda: count_messages() == message_count)
