"""`MockNucleus`, a Greengrass IPC server on a Unix socket. tests/e2e/greengrass checks it against AWS's client."""

import base64
import contextlib
import json
import queue
import socket
import struct
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from paho.mqtt.client import topic_matches_sub

from tests.support.configs import JsonObject

# The message types, message flags and header value types of the event stream RPC protocol.
APPLICATION_MESSAGE, APPLICATION_ERROR, PING, PING_RESPONSE, CONNECT, CONNECT_ACK = range(6)
CONNECTION_ACCEPTED = 1
TERMINATE_STREAM = 2
INT32_HEADER = 4
STRING_HEADER = 7

MODEL_PREFIX = "aws.greengrass#"
AUTH_TOKEN = "the-svcuid"


def encode_base64_json(value: Any) -> str:
    return base64.b64encode(json.dumps(value).encode()).decode()


def _append_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))


def _encode_header(name: str, value: int | str) -> bytes:
    prefix = bytes([len(name)]) + name.encode()
    if isinstance(value, int):
        return prefix + struct.pack(">Bi", INT32_HEADER, value)
    return prefix + struct.pack(">BH", STRING_HEADER, len(value)) + value.encode()


def encode_frame(message_type: int, flags: int, stream_id: int, model: str | None = None, content: Any = None) -> bytes:
    """Encodes an event stream frame. `model` names the type of `content`, which is sent as JSON."""
    headers: JsonObject = {":message-type": message_type, ":message-flags": flags, ":stream-id": stream_id}
    if model:
        headers |= {"service-model-type": MODEL_PREFIX + model, ":content-type": "application/json"}
    encoded_headers = b"".join(_encode_header(name, value) for name, value in headers.items())
    payload = b"" if content is None else json.dumps(content).encode()
    prelude = _append_checksum(struct.pack(">II", 16 + len(encoded_headers) + len(payload), len(encoded_headers)))
    return _append_checksum(prelude + encoded_headers + payload)


def _decode_headers(data: bytes) -> JsonObject:
    headers: JsonObject = {}
    while data:
        name_end = 1 + data[0]
        name = data[1:name_end].decode()
        value_type = data[name_end]
        data = data[name_end + 1 :]
        value_end = 4 if value_type == INT32_HEADER else 2 + int.from_bytes(data[:2])
        headers[name] = int.from_bytes(data[:4]) if value_type == INT32_HEADER else data[2:value_end].decode()
        data = data[value_end:]
    return headers


def _read_frames(reader: BinaryIO) -> Iterator[tuple[JsonObject, Any]]:
    """Yields the headers and JSON content of each frame, and asserts that its checksums are correct."""
    while len(prelude := reader.read(12)) == 12:
        total_length, headers_length = struct.unpack(">II", prelude[:8])
        frame = prelude + reader.read(total_length - 12)
        assert _append_checksum(prelude[:8]) == prelude and _append_checksum(frame[:-4]) == frame
        headers_end = 12 + headers_length
        yield _decode_headers(frame[12:headers_end]), json.loads(frame[headers_end:-4] or "null")


class IpcError(Exception):
    """An error response. Its arguments are an error code and a message."""


class IpcConnection:
    """A client's socket, to which several threads write."""

    def __init__(self, client_socket: socket.socket) -> None:
        self.socket = client_socket
        self._write_lock = threading.Lock()

    def send(self, data: bytes | memoryview) -> None:
        with self._write_lock, contextlib.suppress(OSError):
            self.socket.sendall(data)


class MockNucleus:
    """Treats all clients as one component. Like older nucleus versions, it sends a client its own publishes too."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._connections: list[IpcConnection] = []
        # The topic filter or config key path of each subscription, by connection and stream id.
        self.topic_subscriptions: dict[tuple[IpcConnection, int], str] = {}
        self.config_subscriptions: dict[tuple[IpcConnection, int], list[str]] = {}
        self._configuration: JsonObject = {}
        # The state of each shadow, by thing name and shadow name.
        self.shadows: dict[tuple[str, str], JsonObject] = {}
        # The topic, QoS and payload of each PublishToIoTCore request.
        self.iot_core_messages: queue.Queue[tuple[str, str, bytes]] = queue.Queue()
        # The error code to respond with, by operation name or topic.
        self.injected_errors: dict[str, str] = {}
        # The environment variables that the nucleus sets for a component.
        self.variables = {"AWS_GG_NUCLEUS_DOMAIN_SOCKET_FILEPATH_FOR_COMPONENT": str(path), "SVCUID": AUTH_TOKEN}
        self.start()

    def start(self) -> None:
        self._listener = socket.create_server(str(self.path), family=socket.AF_UNIX)
        threading.Thread(target=self._accept_connections, args=[self._listener], daemon=True).start()

    def stop(self) -> None:
        self.path.unlink(missing_ok=True)
        for open_socket in [self._listener, *(connection.socket for connection in self._connections)]:
            with contextlib.suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
        self._connections = []
        self.topic_subscriptions = {}
        self.config_subscriptions = {}

    def set_configuration(self, configuration: JsonObject) -> None:
        """Stores `configuration` with every number as a double, as the nucleus does, and notifies the subscribers."""
        self._configuration = json.loads(json.dumps(configuration), parse_int=float)
        for (connection, stream_id), key_path in list(self.config_subscriptions.items()):
            event = {"configurationUpdateEvent": {"componentName": "any", "keyPath": key_path}}
            connection.send(encode_frame(APPLICATION_MESSAGE, 0, stream_id, "ConfigurationUpdateEvents", event))

    def publish(self, topic: str, message: JsonObject) -> None:
        """Sends `message`, whose key is `binaryMessage` or `jsonMessage`, to each subscription that matches `topic`."""
        for (connection, stream_id), topic_filter in list(self.topic_subscriptions.items()):
            if topic_matches_sub(topic_filter, topic):
                connection.send(self.encode_topic_event(stream_id, topic, message))

    @staticmethod
    def encode_topic_event(stream_id: int, topic: str, message: JsonObject) -> bytes:
        event = {kind: content | {"context": {"topic": topic}} for kind, content in message.items()}
        return encode_frame(APPLICATION_MESSAGE, 0, stream_id, "SubscriptionResponseMessage", event)

    def _accept_connections(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while True:
                connection = IpcConnection(listener.accept()[0])
                self._connections.append(connection)
                threading.Thread(target=self._serve_connection, args=[connection], daemon=True).start()

    def _serve_connection(self, connection: IpcConnection) -> None:
        last_stream_id = 0
        with contextlib.suppress(OSError), connection.socket, connection.socket.makefile("rb") as reader:
            for headers, content in _read_frames(reader):
                stream_id = headers[":stream-id"]
                if headers[":message-type"] == CONNECT:
                    is_accepted = headers[":version"] == "0.1.0" and content == {"authToken": AUTH_TOKEN}
                    connection.send(encode_frame(CONNECT_ACK, CONNECTION_ACCEPTED if is_accepted else 0, 0))
                    if not is_accepted:
                        break
                elif "operation" in headers:
                    assert stream_id == last_stream_id + 1
                    assert headers["service-model-type"] == headers["operation"] + "Request"
                    last_stream_id = stream_id
                    operation = headers["operation"].removeprefix(MODEL_PREFIX)
                    self._handle_request(connection, stream_id, operation, content)
                elif headers[":message-flags"] & TERMINATE_STREAM:
                    self.topic_subscriptions.pop((connection, stream_id), None)
        for key in list(self.topic_subscriptions):
            if key[0] is connection:
                self.topic_subscriptions.pop(key, None)

    def _handle_request(self, connection: IpcConnection, stream_id: int, operation: str, request: JsonObject) -> None:
        try:
            if code := self.injected_errors.get(operation) or self.injected_errors.get(request.get("topic", "")):
                raise IpcError(code, "injected by the test")
            response = self._execute_operation(operation, request)
        except IpcError as error:
            code, message = error.args
            content = {"_errorCode": code, "_message": message}
            connection.send(encode_frame(APPLICATION_ERROR, TERMINATE_STREAM, stream_id, code, content))
            return
        flags = 0 if operation.startswith("Subscribe") else TERMINATE_STREAM
        connection.send(encode_frame(APPLICATION_MESSAGE, flags, stream_id, operation + "Response", response))
        if operation == "SubscribeToTopic":
            self.topic_subscriptions[connection, stream_id] = request["topic"]
        elif operation == "SubscribeToConfigurationUpdate":
            self.config_subscriptions[connection, stream_id] = request["keyPath"]

    def _execute_operation(self, operation: str, request: JsonObject) -> JsonObject:
        match operation, request:
            case "PublishToTopic", {"topic": topic, "publishMessage": message}:
                self.publish(topic, message)
            case "PublishToIoTCore", {"topicName": topic, "qos": "0" | "1" as qos, "payload": payload}:
                self.iot_core_messages.put((topic, qos, base64.b64decode(payload)))
            case "GetConfiguration", {"keyPath": [key]} if key in self._configuration:
                value = self._configuration[key]
                return {"componentName": "any", "value": value if isinstance(value, dict) else {key: value}}
            case "GetThingShadow", {"thingName": thing, "shadowName": name} if (thing, name) in self.shadows:
                return {"payload": encode_base64_json({"state": self.shadows[thing, name]})}
            case "UpdateThingShadow", {"thingName": thing, "shadowName": name, "payload": payload}:
                self._update_shadow(thing, name, json.loads(base64.b64decode(payload))["state"])
                return {"payload": payload}
            case "SubscribeToTopic" | "SubscribeToConfigurationUpdate", _:
                pass
            case _:
                raise IpcError("ResourceNotFoundError", f"no resource matches the {operation} request")
        return {}

    def _update_shadow(self, thing: str, name: str, state: JsonObject) -> None:
        shadow = self.shadows.get((thing, name), {}) | state
        self.shadows[thing, name] = shadow
        if shadow.get("desired") not in (None, shadow.get("reported")):
            delta = {"binaryMessage": {"message": encode_base64_json({"state": shadow["desired"]})}}
            self.publish(f"$aws/things/{thing}/shadow/name/{name}/update/delta", delta)
