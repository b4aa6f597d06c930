"""A message that is in progress at repeated crashes."""

from tests.support.configs import make_archive_route, make_file_stream
from tests.support.environment import TestEnvironment
from tests.support.polling import wait_until

# Each script is within its limits. Together they take seconds for one message, in which the test kills the processor.
SLOW_SCRIPT = "let total = 0; if body.n == 1 { for i in 0..100000 { total += i } } total >= 0"
SLOW_PIPELINE = [{"filter": {"script": SLOW_SCRIPT}}] * 250


def test_message_in_progress_at_three_recorded_crashes_is_dead_lettered(env: TestEnvironment) -> None:
    marker = env.directory / "state/gw/in-progress"
    routes = [make_archive_route(*SLOW_PIPELINE)]
    streams = [make_file_stream()]
    env.start(routes, streams)
    env.kill()
    assert marker.read_bytes() == b""
    env.publish_numbers([1, 2])

    for crash_count in range(3):
        env.start_without_waiting(routes, streams)

        def is_in_progress(size: int = 8 + 8 * crash_count) -> bool:
            content = marker.read_bytes()
            return len(content) == size and any(content[:8])

        wait_until(is_in_progress)
        env.kill()

    env.start(routes, streams)
    [dead_letter] = wait_until(lambda: env.read_dead_letters("archive"))
    assert "repeatedly crashed" in dead_letter["error"]
    env.wait_for_input_count(2)
    env.stop()
    assert env.read_numbers() == [2]
    assert not marker.exists()
