"""Runs a Redis server."""

from pathlib import Path
from typing import Self

import redis

from tests.support.network import find_free_port
from tests.support.process import LoggedProcess


class RedisServer:
    """A server on a free loopback port, with the password `p@ss`. `connection_config` is a `connections` entry."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.port = find_free_port()
        self.client = redis.Redis(port=self.port, host="127.0.0.1", password="p@ss", protocol=2)
        self.connection_config = {"type": "redis", "url": f"redis://:p%40ss@127.0.0.1:{self.port}"}

    def start(self, *extra_flags: str) -> Self:
        command = ["redis-server", "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        command += ["--requirepass", "p@ss", *extra_flags]
        self._process = LoggedProcess(command, self._directory, log_name="redis.log", log_stdout=True)
        self._process.wait_for_log("Ready to accept")
        return self

    def stop(self) -> None:
        self._process.kill_and_wait()

    def subscribe(self, pattern: str) -> redis.client.PubSub:
        subscriber = self.client.pubsub()
        subscriber.psubscribe(pattern)
        confirmation = subscriber.get_message(timeout=5)
        assert confirmation and confirmation["type"] == "psubscribe"
        return subscriber
