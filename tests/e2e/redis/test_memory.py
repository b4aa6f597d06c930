"""The memory use of a Redis source whose route cannot accept messages."""

import os
import re

from tests.support.configs import make_archive_route, make_file_stream
from tests.support.environment import TestEnvironment
from tests.support.polling import wait_until
from tests.support.redis_server import RedisServer


def test_blocked_source_discards_and_reports_messages_over_its_limit(
    env: TestEnvironment, redis_server: RedisServer
) -> None:
    stream = make_file_stream(buffer={"type": "memory", "maxDiskBytes": 1 << 20, "onFull": "block"})
    env.start([make_archive_route(source="r")], [stream], connections={"r": redis_server.connection_config})
    env.send_command("pause", stream="s")
    initial_mib = env.process.read_memory_mib()
    for number in range(3000):
        redis_server.client.publish("in.a", f'{{"n": {number}, "padding": "{os.urandom(50_000).hex()}"}}')
    assert env.process.read_memory_mib() - initial_mib < 150
    env.send_command("resume", stream="s")
    wait_until(lambda: re.search(r"\d+ QoS 0 messages were lost", env.read_log()), 60)
