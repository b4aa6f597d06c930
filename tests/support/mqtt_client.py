"""`MqttClient`, a blocking wrapper of Eclipse Paho."""

import json
import queue
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

RECEIVE_TIMEOUT_SECONDS = 30


class MqttClient:
    """Publishes at QoS 1, and queues the messages that match `topic_filter` in `received`."""

    def __init__(
        self, port: int, topic_filter: str, *, qos: int = 1, protocol: MQTTProtocolVersion = paho.MQTTv5
    ) -> None:
        self.received: queue.Queue[paho.MQTTMessage] = queue.Queue()
        subscribed = threading.Event()
        self.paho = paho.Client(CallbackAPIVersion.VERSION2, protocol=protocol)
        self.paho.on_message = lambda _client, _data, message: self.received.put(message)
        self.paho.on_subscribe = lambda *_: subscribed.set()
        self.paho.connect("127.0.0.1", port)
        self.paho.subscribe(topic_filter, qos)
        self.paho.loop_start()
        assert subscribed.wait(10), f"no SUBACK for {topic_filter!r} from port {port} within 10 s"

    def publish(self, topic: str, payloads: Iterable[Any], **options: Any) -> None:
        """Returns once the broker has acknowledged every payload. One that is not `str` or `bytes` is sent as JSON."""
        encoded = (payload if isinstance(payload, str | bytes) else json.dumps(payload) for payload in payloads)
        pending = [self.paho.publish(topic, payload, 1, **options) for payload in encoded]
        for publication in pending:
            publication.wait_for_publish(60)

    def receive_message(self) -> paho.MQTTMessage:
        return self.received.get(timeout=RECEIVE_TIMEOUT_SECONDS)

    def receive_json(self) -> Any:
        return json.loads(self.receive_message().payload)

    def receive_matching(self, predicate: Callable[[Any], bool]) -> Any:
        """Returns the next JSON payload for which `predicate` is true, and discards those before it."""
        while not predicate(payload := self.receive_json()):
            pass
        return payload

    def receive_exactly(self, count: int, decode: Callable[[Any], Any] = json.loads) -> list[Any]:
        """Returns the next `count` decoded payloads, and asserts that no other message arrives within 0.3 s."""
        payloads = [decode(self.receive_message().payload) for _ in range(count)]
        time.sleep(0.3)
        assert self.received.empty(), f"more than {count} messages: {self.received.get().payload[:200]!r}"
        return payloads

    def is_idle(self) -> bool:
        """Discards the messages in flight, then returns whether no other arrives within 0.7 s."""
        time.sleep(0.7)
        self.received = queue.Queue()
        time.sleep(0.7)
        return self.received.empty()

    def close(self) -> None:
        self.paho.disconnect()
