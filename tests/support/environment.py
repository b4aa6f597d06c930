"""`TestEnvironment`, the value of the `env` fixture: the processor, its Mosquitto brokers and MQTT clients."""

import contextlib
import json
import queue
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow.parquet

from tests.support.configs import PROCESSOR_TOPIC, JsonObject, make_broker_config
from tests.support.files import read_json_lines, write_atomically
from tests.support.mosquitto import MosquittoBroker
from tests.support.mqtt_client import MqttClient
from tests.support.paths import BINARY
from tests.support.polling import wait_until
from tests.support.process import LoggedProcess


class TestEnvironment:
    """Runs one processor in `directory`. `protocol` is the MQTT version of its local connection, "5" or "3.1.1".

    It starts a local broker unless `broker` is given.
    """

    # Tells pytest that this is not a test class.
    __test__ = False

    def __init__(self, directory: Path, protocol: str = "5", broker: MosquittoBroker | None = None) -> None:
        self.directory = directory
        self.protocol = protocol
        self.binary: Path | str = BINARY
        self.thing_name = "gw"
        self.client_id = "tp"
        # Additional environment variables of the processor.
        self.variables: dict[str, str] = {}
        self._process: LoggedProcess | None = None
        self._cleanup = contextlib.ExitStack()
        self.use_broker(broker or self.add_broker().start())

    def close(self) -> None:
        """Kills every process, and prints the end of the processor's log, which pytest shows if the test failed."""
        if self._process:
            self.kill()
            print(self.read_log()[-3000:])
        self._cleanup.close()

    # Brokers and clients

    def add_broker(self, *settings: str) -> MosquittoBroker:
        """Returns a broker that is not yet started. `settings` are additional lines of mosquitto.conf."""
        broker = MosquittoBroker(self.directory, *settings)
        self._cleanup.callback(broker.stop)
        return broker

    def use_broker(self, broker: MosquittoBroker) -> None:
        """Makes `broker` the local broker, and connects `client`, which receives `out/#`, and `reply_client` to it."""
        self.broker = broker
        self.port = broker.port
        self.client = self.subscribe("out/#")
        self.reply_client = self.subscribe("replies")

    def subscribe(self, topic_filter: str, broker: MosquittoBroker | None = None) -> MqttClient:
        """Returns a new client of `broker`, by default the local broker."""
        client = MqttClient((broker or self.broker).port, topic_filter)
        self._cleanup.callback(client.close)
        return client

    def add_replica(self, name: str) -> TestEnvironment:
        """Returns the environment of a second processor on the same broker, with `name` as thing name and client id."""
        (self.directory / name).mkdir()
        replica = TestEnvironment(self.directory / name, self.protocol, self.broker)
        replica.binary = self.binary
        replica.thing_name = name
        replica.client_id = name
        self._cleanup.callback(replica.close)
        return replica

    def publish_numbers(self, numbers: Iterable[float], topic: str = "in/a", **fields: Any) -> None:
        """Publishes `{"n": number}`, extended by `fields`, for each of `numbers`."""
        self.client.publish(topic, ({"n": n} | fields for n in numbers))

    # Config

    def make_local_config(self, **keys: Any) -> JsonObject:
        """Returns the value of `messaging.local`."""
        return make_broker_config(self.port, self.client_id, protocol=self.protocol) | keys

    def make_config(
        self, routes: Sequence[JsonObject], streams: Sequence[JsonObject] = (), **sections: Any
    ) -> JsonObject:
        """Returns a whole config. Each of `sections` is a top-level key, which is merged with its default value."""
        config: JsonObject = {
            "messaging": {"local": self.make_local_config(), "format": "json"},
            "component": {"instances": routes},
            "streaming": {"streams": streams},
        }
        return config | {name: config.get(name, {}) | section for name, section in sections.items()}

    def write_config(self, routes: Sequence[JsonObject], streams: Sequence[JsonObject] = (), **sections: Any) -> None:
        config = self.make_config(routes, streams, **sections)
        write_atomically(self.directory / "config.json", json.dumps(config, indent=1))

    def reload_config(self, routes: Sequence[JsonObject], streams: Sequence[JsonObject] = (), **sections: Any) -> None:
        self.write_config(routes, streams, **sections)
        assert self.send_command("reload-config", timeout=30) == {"ok": True, "result": {"reloaded": True}}

    # The processor

    @property
    def process(self) -> LoggedProcess:
        assert self._process, "the processor has not been started"
        return self._process

    def spawn(self, *arguments: str | Path) -> None:
        """Runs `binary` with exactly `arguments`, and does not wait for it."""
        self._process = LoggedProcess([self.binary, *arguments], self.directory, self.variables)

    def spawn_on_host(self, *arguments: str) -> None:
        """Like `spawn`, with the flags for the HOST platform and `thing_name` before `arguments`."""
        self.spawn("--platform", "host", "-t", self.thing_name, *arguments)

    def start_without_waiting(
        self, routes: Sequence[JsonObject], streams: Sequence[JsonObject] = (), **sections: Any
    ) -> None:
        self.write_config(routes, streams, **sections)
        self.spawn_on_host()

    def start(self, routes: Sequence[JsonObject], streams: Sequence[JsonObject] = (), **sections: Any) -> None:
        """Writes config.json, runs the processor and waits until it is ready."""
        self.start_without_waiting(routes, streams, **sections)
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        """Waits until the processor has subscribed to a route's filter and responds to commands."""
        self.wait_for_log("subscribed to")
        self.wait_for_ping_reply()

    def wait_for_ping_reply(self) -> None:
        # A separate reply topic keeps a late reply from being read as the reply to another command.
        reply_topic = f"ping-replies/{uuid.uuid4()}"
        with contextlib.closing(MqttClient(self.broker.port, reply_topic)) as client:

            def send_ping() -> bool:
                client.publish(f"{PROCESSOR_TOPIC}/cmd/ping", [{"reply_to": reply_topic}])
                return not client.received.empty()

            wait_until(send_ping)

    def stop(self) -> None:
        """Sends SIGTERM, and asserts that the exit code is 0."""
        self.process.terminate()
        assert self.process.wait(30) == 0

    def kill(self) -> None:
        self.process.kill_and_wait()

    def read_log(self) -> str:
        return self.process.read_log()

    def wait_for_log(self, text: str) -> None:
        self.process.wait_for_log(text)

    # Commands

    def send_command(self, command: str, timeout: float = 10, **arguments: Any) -> Any:
        """Returns the reply, or `None` if there is none within `timeout` seconds."""
        request = {"reply_to": "replies", "correlation_id": str(uuid.uuid4())} | arguments
        self.reply_client.publish(f"{PROCESSOR_TOPIC}/cmd/{command}", [request])
        try:
            return json.loads(self.reply_client.received.get(timeout=timeout).payload)
        except queue.Empty:
            return None

    def get_route_stats(self) -> JsonObject:
        """Returns the counters of the first route."""
        return self._get_stats("routes")[0]

    def get_stream_stats(self) -> JsonObject:
        """Returns the counters of the first stream."""
        return self._get_stats("streams")[0]

    def _get_stats(self, section: str) -> list[JsonObject]:
        return wait_until(lambda: self.send_command("get-stats").get("result", {}).get(section))

    def wait_for_input_count(self, count: int) -> None:
        """Waits until the first route has received exactly `count` messages, and none is in its input spool."""

        def has_processed_input() -> bool:
            stats = self.get_route_stats()
            return stats["in"] == count and not stats["spooling"]

        wait_until(has_processed_input, 60)

    def wait_for_export_count(self, count: int) -> None:
        """Waits until the first stream has exported exactly `count` records."""
        wait_until(lambda: self.get_stream_stats()["exported"] == count, 60)

    # Output files

    def list_parquet_files(self, subdirectory: str = "s") -> list[Path]:
        """Returns the finished files, oldest first."""
        paths = (self.directory / subdirectory).rglob("*.parquet")
        return sorted(paths, key=lambda path: int(path.name.split("-")[1]))

    def read_rows(self, subdirectory: str = "s") -> list[JsonObject]:
        tables = (pyarrow.parquet.ParquetFile(path).read() for path in self.list_parquet_files(subdirectory))
        return [row for table in tables for row in table.to_pylist()]

    def read_numbers(self, subdirectory: str = "s") -> list[int]:
        """Returns the column `n` of every row."""
        return [row["n"] for row in self.read_rows(subdirectory)]

    def read_dead_letters(self, name: str = "r") -> list[JsonObject]:
        """Returns the rejected messages of the route or stream `name`."""
        return read_json_lines(self.directory / f"state/{self.thing_name}/rejected/{name}.jsonl")
