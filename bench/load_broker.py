"""`LoadBroker`, a mock MQTT broker that generates load. A real broker is slower than the processor."""

import bisect
import contextlib
import json
import queue
import socket
import threading
import time
from typing import Any

from bench.packets import PacketSequence, encode_publish
from tests.support.configs import PROCESSOR_TOPIC

# MQTT packet types.
CONNECT = 1
PUBLISH = 3
PUBACK = 4
SUBSCRIBE = 8
UNSUBSCRIBE = 10
PINGREQ = 12

CLIENT_ID = "bench"
DEFAULT_MAX_IN_FLIGHT = 20_000
MAX_WRITE_BYTES = 1 << 20


class LoadBroker:
    """Implements the part of MQTT 3.1.1 that one processor needs. `max_in_flight` limits unacknowledged messages.

    `output_count` is the number of messages that the processor has published under `out/` or `umh/`.
    """

    # The processor's connection for routes, and its connection for commands.
    data_socket: socket.socket
    control_socket: socket.socket

    def __init__(self, max_in_flight: int = DEFAULT_MAX_IN_FLIGHT) -> None:
        self._max_in_flight = max_in_flight
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.data_subscribed = threading.Event()
        self._control_subscribed = threading.Event()
        self._write_lock = threading.Lock()
        self._replies: queue.Queue[bytes] = queue.Queue()
        self.sent_count = 0
        self.acknowledged_count = 0
        self.output_count = 0
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def send_packets(self, packets: PacketSequence, count: int, rate: float) -> None:
        """Sends the next `count` of `packets` at `rate` per second, and at QoS 1 waits for their acknowledgements."""
        first = self.sent_count
        start_time = time.monotonic()
        while self.acknowledged_count < first + count:
            elapsed = time.monotonic() - start_time
            if elapsed > count / rate + 120:
                raise TimeoutError(f"the processor acknowledged {self.acknowledged_count - first} of {count} messages")
            due_count = min(first + min(count, int(elapsed * rate)), self.acknowledged_count + self._max_in_flight)
            start = self.sent_count % packets.count
            end = min(packets.count, start + max(0, due_count - self.sent_count))
            # Limiting the write size lets other threads send their responses between the writes of a backlog.
            end = bisect.bisect_left(packets.offsets, packets.offsets[start] + MAX_WRITE_BYTES, start, end)
            self.sent_count += end - start
            self._write_packets(self.data_socket, packets.data[packets.offsets[start] : packets.offsets[end]])
            if packets.qos == 0:
                self.acknowledged_count += end - start
            time.sleep(0.001 if self.sent_count >= due_count else 0)

    def get_stats(self) -> Any:
        """Returns the result of the processor's `get-stats` command."""
        self._control_subscribed.wait(30)
        request = encode_publish(f"{PROCESSOR_TOPIC}/cmd/get-stats", b'{"reply_to": "replies"}', None)
        self.control_socket.sendall(request)
        return json.loads(self._replies.get(timeout=60))["result"]

    def _accept_connections(self) -> None:
        while True:
            client, _ = self._listener.accept()
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._serve_connection, args=[client], daemon=True).start()

    def _serve_connection(self, client: socket.socket) -> None:
        buffer = bytearray()
        with contextlib.suppress(OSError), client:
            while chunk := client.recv(1 << 20):
                buffer += chunk
                del buffer[: self._process_packets(client, buffer)]

    def _process_packets(self, client: socket.socket, buffer: bytearray) -> int:
        """Handles the complete packets at the start of `buffer`, and returns their total length.

        It runs for every output message, so it parses in place and calls no function for one.
        """
        offset = 0
        # The empty first element makes `join` put a PUBACK header before each packet id.
        packet_ids = [bytearray()]
        while offset + 2 <= len(buffer):
            first_byte = buffer[offset]
            if first_byte >> 4 == PUBACK:
                # A PUBACK has four bytes, so a run of them can be counted from every fourth byte.
                first_bytes = buffer[offset : min(offset + 4096, len(buffer) - 3) : 4]
                run_length = len(first_bytes) - len(first_bytes.lstrip(b"\x40"))
                if run_length == 0:
                    break
                self.acknowledged_count += run_length
                offset += 4 * run_length
                continue
            # The remaining length is a varint.
            start = offset + 1
            length = 0
            while start < len(buffer) - 1 and buffer[start] > 127:
                length |= (buffer[start] & 127) << 7 * (start - offset - 1)
                start += 1
            length |= buffer[start] << 7 * (start - offset - 1)
            start += 1
            if start + length > len(buffer):
                break
            is_publish = first_byte >> 4 == PUBLISH
            if is_publish and buffer.startswith((b"out/", b"umh/"), start + 2):
                self.output_count += 1
            else:
                self._handle_packet(client, first_byte, bytes(buffer[start : start + length]))
            if is_publish and first_byte & 0b110:
                topic_end = start + 2 + (buffer[start] << 8 | buffer[start + 1])
                packet_ids.append(buffer[topic_end : topic_end + 2])
            offset = start + length
        self._write_packets(client, b"\x40\x02".join(packet_ids))
        return offset

    def _write_packets(self, client: socket.socket, data: bytes | memoryview) -> None:
        if data:
            with self._write_lock:
                client.sendall(data)

    def _handle_packet(self, client: socket.socket, first_byte: int, body: bytes) -> None:
        packet_type = first_byte >> 4
        responses = {CONNECT: b"\x20\x02\0\0", SUBSCRIBE: b"\x90\x03" + body[:2] + b"\1", PINGREQ: b"\xd0\0"}
        self._write_packets(client, responses.get(packet_type, b""))
        if packet_type == CONNECT and body[10:].startswith(len(CLIENT_ID).to_bytes(2) + CLIENT_ID.encode()):
            self.data_socket = client
        elif packet_type == SUBSCRIBE and b"/cmd/" in body:
            self.control_socket = client
            self._control_subscribed.set()
        elif packet_type == SUBSCRIBE and client is getattr(self, "data_socket", None):
            self.data_subscribed.set()
        elif packet_type == PUBLISH and body[2:9] == b"replies":
            # At QoS 1, bit 1 of the first byte is set and a two-byte packet id follows the topic.
            self._replies.put(body[9 + (first_byte & 2) :])
