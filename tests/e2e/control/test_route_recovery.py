"""The open windows of a route that changes while the processor is not running."""

import pytest

from tests.support.configs import make_archive_route, make_file_stream, make_route
from tests.support.polling import wait_until

SUM = {"aggregate": {"window": 1000, "value": "n", "fn": ["sum"]}}
STREAM = make_file_stream(path="agg.sum", rollEverySecs=1)
OTHER_STREAM = make_file_stream("other")
UNCHANGED_ROUTE = make_archive_route(SUM, id="unchanged", target="stream:s")


@pytest.mark.parametrize(
    "new_routes",
    [[], [make_route(id="sum")], [make_archive_route({"aggregate": {"window": "1h", "fn": ["max"]}}, id="sum")]],
    ids=["route removed", "stage removed", "stage changed"],
)
def test_open_windows_are_emitted_once_by_the_previous_route(env, new_routes):
    orphan = make_archive_route(SUM, id="orphan", target="stream:gone")
    routes = [make_archive_route(SUM, id="sum"), orphan, UNCHANGED_ROUTE]
    env.start(routes, [make_file_stream("gone"), STREAM])
    env.publish_numbers([1, 2, 3])
    env.wait_for_input_count(3)
    # A flush returns after a commit, and does not close count windows.
    assert env.send_command("flush")["result"] == {"flushed": 0}
    env.kill()

    # The stream has another index now.
    env.start([UNCHANGED_ROUTE, *new_routes], [STREAM, OTHER_STREAM])
    wait_until(lambda: env.read_numbers() == [6])
    assert 'route "orphan" cannot be built' in env.read_log()
    env.kill()
    env.start([UNCHANGED_ROUTE], [STREAM, OTHER_STREAM])
    env.publish_numbers([4])
    env.wait_for_input_count(1)
    env.stop()
    assert env.read_numbers() == [6, 10]
