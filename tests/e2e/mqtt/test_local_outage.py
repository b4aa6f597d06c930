"""An outage of a local broker that has Mosquitto's default queue limit."""

import time

from tests.support.configs import make_archive_route, make_file_stream
from tests.support.environment import TestEnvironment


def test_reconnect_after_an_outage_precedes_the_broker_queue_limit(env: TestEnvironment) -> None:
    broker = env.add_broker("max_queued_messages 1000", "persistence true", f"persistence_location {env.directory}/")
    env.use_broker(broker.start())
    env.start([make_archive_route()], [make_file_stream()])
    # SIGTERM makes Mosquitto save the sessions.
    broker.process.terminate()
    broker.process.wait(10)
    # A backoff that doubles from 20 ms makes an attempt by 5.1 s, and the next one after 8.8 s.
    time.sleep(5.2)
    env.use_broker(broker.start())
    for start in range(0, 2000, 50):
        env.publish_numbers(range(start, start + 50))
        time.sleep(0.07)
    env.wait_for_input_count(2000)
    env.stop()
    assert env.read_numbers() == list(range(2000))
