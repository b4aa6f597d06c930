"""The benchmarks' input: MQTT PUBLISH packets that are encoded in advance, which `LoadBroker` sends cyclically."""

import json
import re
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy
from numpy.typing import NDArray

from tests.support.protobuf import encode_field, encode_map, encode_value, encode_varint

PACKET_ID_COUNT = 65_535
START_MS = 1_700_000_000_000
HIERARCHY = {"site": "dallas", "line": "filling-2", "device": "gw-01"}

# The placeholders of a packet template. Each has the encoded length of the values that replace it.
KEY_PLACEHOLDER = "@" * 7
UUID_PLACEHOLDER = "~" * 36
TIME_PLACEHOLDER = "^" * 24
VALUE_PLACEHOLDER = 12.345678901234567
SHORT_VALUE_PLACEHOLDER = 12.34
PACKET_ID_PLACEHOLDER = 0xFEFE


def encode_publish(topic: str, payload: bytes, packet_id: int | None) -> bytes:
    """Encodes an MQTT 3.1.1 PUBLISH packet. It has QoS 1, or QoS 0 if `packet_id` is `None`."""
    content = len(topic.encode()).to_bytes(2) + topic.encode() + (packet_id.to_bytes(2) if packet_id else b"") + payload
    return (b"\x32" if packet_id else b"\x30") + encode_varint(len(content)) + content


class PacketSequence:
    """`count` packets, concatenated in `data`. Packet n is `data[offsets[n]:offsets[n + 1]]`."""

    qos = 1

    def __init__(self, messages: Iterable[tuple[str, bytes]]) -> None:
        """Encodes `messages`, each a pair of topic and payload."""
        packets = [encode_publish(*message, index % PACKET_ID_COUNT + 1) for index, message in enumerate(messages)]
        self.data = memoryview(b"".join(packets))
        self.count = len(packets)
        self.offsets: Sequence[int] = [0, *accumulate(map(len, packets))]


@dataclass(frozen=True)
class UpdateSpec:
    """The parameters of `SignalUpdates`."""

    # "protobuf", "json", or "bare" for a JSON value and its unit without an envelope.
    wire_format: str = "protobuf"
    key_count: int = 1000
    sample_count: int = 1
    # The length of an additional text field in each update.
    padding_length: int = 0
    name_prefix: str = "Filler.Temp"
    # Whether the fields of each object are in reverse order.
    reverse_fields: bool = False
    # Whether the signals have a different order in each round.
    shuffle_keys: bool = False
    qos: int = 1

    def make_template(self) -> tuple[str, bytes]:
        """Returns the topic and payload of one update, with placeholders."""
        name = self.name_prefix + KEY_PLACEHOLDER
        encoders = {"protobuf": self._encode_protobuf, "json": self._encode_json, "bare": self._encode_bare}
        return f"ecv1/gw-01/opcua-adapter/kep1/data/{name}", encoders[self.wire_format](name)

    def _make_padding(self) -> str:
        numbers = numpy.random.default_rng(1).integers(1000, size=self.padding_length // 3)
        return " ".join(map(str, numbers))[: self.padding_length]

    def _encode_bare(self, _name: str) -> bytes:
        return json.dumps({"value": SHORT_VALUE_PLACEHOLDER, "unit": "degC"}).encode()

    def _encode_protobuf(self, name: str) -> bytes:
        def join_fields(*fields: bytes) -> bytes:
            return b"".join(reversed(fields) if self.reverse_fields else fields)

        def encode_fields(fields: dict[int, Any]) -> bytes:
            return join_fields(*(encode_field(number, value) for number, value in fields.items()))

        header = encode_fields({1: "SouthboundSignalUpdate", 2: "1.0", 3: START_MS, 4: UUID_PLACEHOLDER})
        levels = b"".join(encode_field(1, encode_fields({1: level, 2: value})) for level, value in HIERARCHY.items())
        identity = join_fields(levels, encode_fields({2: "/".join(HIERARCHY.values()), 3: "opcua-adapter", 4: "kep1"}))
        device = encode_field(9, join_fields(encode_map(1, {"adapter": "opcua"}), encode_map(1, {"instance": "kep1"})))
        value = encode_value(VALUE_PLACEHOLDER)
        sample = encode_fields({1: value, 2: "GOOD", 4: TIME_PLACEHOLDER, 6: TIME_PLACEHOLDER})
        body = join_fields(
            encode_field(1, encode_fields({1: name, 2: name})),
            encode_field(2, sample) * self.sample_count,
            encode_field(100, encode_field(1, "device") + encode_field(2, device)),
            encode_map(100, {"note": self._make_padding()}) if self.padding_length else b"",
        )
        return join_fields(
            encode_field(1, header + encode_field(5, UUID_PLACEHOLDER)),
            encode_field(2, identity),
            encode_map(3, {"site": "dallas"}),
            encode_field(20, body),
        )

    def _encode_json(self, name: str) -> bytes:
        def make_object(**fields: Any) -> dict[str, Any]:
            return dict(reversed(fields.items())) if self.reverse_fields else fields

        levels = [make_object(level=level, value=value) for level, value in HIERARCHY.items()]
        path = "/".join(HIERARCHY.values())
        sample = make_object(
            value=VALUE_PLACEHOLDER, quality="GOOD", sourceTs=TIME_PLACEHOLDER, serverTs=TIME_PLACEHOLDER
        )
        envelope = make_object(
            header=make_object(
                name="SouthboundSignalUpdate",
                version="1.0",
                timestamp=TIME_PLACEHOLDER,
                uuid=UUID_PLACEHOLDER,
                correlation_id=UUID_PLACEHOLDER,
            ),
            identity=make_object(hier=levels, path=path, component="opcua-adapter", instance="kep1"),
            tags={"site": "dallas"},
            body=make_object(
                signal=make_object(id=name, name=name),
                device=make_object(adapter="opcua", instance="kep1"),
                samples=[sample] * self.sample_count,
                **({"note": self._make_padding()} if self.padding_length else {}),
            ),
        )
        return json.dumps(envelope, separators=(",", ":"), ensure_ascii=False).encode()


DEFAULT_UPDATE_SPEC = UpdateSpec()


def format_digits(numbers: NDArray[Any], width: int) -> NDArray[Any]:
    """Adds an axis with the ASCII digits of each of `numbers`, zero-padded to `width`."""
    return (numbers[..., None] // 10 ** numpy.arange(width - 1, -1, -1) % 10 + ord("0")).astype("u1")


def format_decimals(values: NDArray[Any], precision: int) -> NDArray[Any]:
    """Like `format_digits`, for `values` from 10 to 99 with `precision` digits after the decimal point."""
    return numpy.insert(format_digits((values * 10**precision).astype("i8"), 2 + precision), 2, ord("."), axis=-1)


class SignalUpdates(PacketSequence):
    """`count` updates, in round-robin order of their signals.

    The values of a signal are a random walk between 10 and 99, with 100 samples per second of event time. NumPy fills
    the placeholders of one template, which is fast enough for millions of packets.
    """

    def __init__(self, spec: UpdateSpec = DEFAULT_UPDATE_SPEC, count: int = 2 * PACKET_ID_COUNT) -> None:
        topic, payload = spec.make_template()
        template = encode_publish(topic, payload, PACKET_ID_PLACEHOLDER if spec.qos else None)
        rows = numpy.tile(numpy.frombuffer(template, "u1"), (count, 1))

        def replace_placeholder(placeholder: bytes, contents: NDArray[Any]) -> None:
            """`contents` has a row for each packet. A row has one replacement, or one for each sample."""
            offsets = [match.start() for match in re.finditer(re.escape(placeholder), template)]
            for occurrence, offset in enumerate(offsets):
                column = occurrence * contents.shape[1] // len(offsets)
                rows[:, offset : offset + len(placeholder)] = contents[:, column]

        rng = numpy.random.default_rng(1)
        indexes = numpy.arange(count)
        round_count = -(-count // spec.key_count)
        keys = indexes % spec.key_count
        if spec.shuffle_keys:
            keys = numpy.concatenate([rng.permutation(spec.key_count) for _ in range(round_count)])[:count]
        walks = rng.normal(size=(round_count * spec.sample_count, min(count, spec.key_count))).cumsum(axis=0)
        sample_indexes = (indexes // spec.key_count * spec.sample_count)[:, None] + numpy.arange(spec.sample_count)
        values = 10 + abs((walks[sample_indexes, keys[:, None]] + keys[:, None] * 7) % 178 - 89)
        times_ms = START_MS + sample_indexes * 10 + (keys * 10 // spec.key_count)[:, None]
        unique_ms, time_indexes = numpy.unique(times_ms, return_inverse=True)
        times = numpy.char.add(unique_ms.astype("datetime64[ms]").astype("S23"), b"Z").view("u1").reshape(-1, 24)
        uuids = numpy.frombuffer(b"0123456789abcdef", "u1")[rng.integers(16, size=(count, 2, 36), dtype="u1")]
        uuids[..., [8, 13, 18, 23]] = ord("-")
        packet_ids = (indexes % PACKET_ID_COUNT + 1).astype(">u2").view("u1").reshape(count, 1, 2)
        # The prime factor permutes the keys, so that their names do not arrive in sorted order.
        names = format_digits(keys * 7919 % spec.key_count, len(KEY_PLACEHOLDER))

        replace_placeholder(KEY_PLACEHOLDER.encode(), names[:, None])
        replace_placeholder(UUID_PLACEHOLDER.encode(), uuids)
        replace_placeholder(TIME_PLACEHOLDER.encode(), times[time_indexes.reshape(times_ms.shape)])
        replace_placeholder(PACKET_ID_PLACEHOLDER.to_bytes(2), packet_ids)
        if spec.wire_format == "protobuf":
            doubles = values.astype("<f8").view("u1").reshape(count, -1, 8)
            replace_placeholder(struct.pack("<d", VALUE_PLACEHOLDER), doubles)
            varints = (times_ms[:, :1, None] >> 7 * numpy.arange(6) & 127 | [128] * 5 + [0]).astype("u1")
            replace_placeholder(encode_varint(START_MS), varints)
        else:
            placeholder = str(VALUE_PLACEHOLDER if spec.wire_format == "json" else SHORT_VALUE_PLACEHOLDER)
            replace_placeholder(placeholder.encode(), format_decimals(values, len(placeholder) - 3))

        self.data = rows.reshape(-1).data
        self.offsets = range(0, rows.size + 1, len(template))
        self.count = count
        self.qos = spec.qos
        self.payload_length = len(payload)
        self._topic_length = len(topic.encode())

    def get_message(self, index: int) -> tuple[str, bytes]:
        """Returns the topic and payload of packet `index`."""
        payload_start = self.offsets[index + 1] - self.payload_length
        topic_end = payload_start - 2 * self.qos
        topic = self.data[topic_end - self._topic_length : topic_end]
        return str(topic, "utf-8"), bytes(self.data[payload_start : self.offsets[index + 1]])
