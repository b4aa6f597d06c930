"""The protobuf wire format, without a schema: `encode_field` writes a field and `ProtobufMessage` reads them."""

import io
import struct
from typing import Any

WIRE_TYPE_VARINT = 0
WIRE_TYPE_FIXED64 = 1
WIRE_TYPE_LENGTH_DELIMITED = 2


def encode_varint(number: int) -> bytes:
    """Encodes a non-negative `number`. MQTT's remaining length has the same encoding."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + encode_varint(number >> 7)


def encode_field(number: int, value: int | float | str | bytes) -> bytes:
    """Encodes the field `number`. The type of `value` selects the wire type."""
    if isinstance(value, int):
        return encode_varint(number << 3 | WIRE_TYPE_VARINT) + encode_varint(value % 2**64)
    if isinstance(value, float):
        return encode_varint(number << 3 | WIRE_TYPE_FIXED64) + struct.pack("<d", value)
    content = value.encode() if isinstance(value, str) else value
    return encode_varint(number << 3 | WIRE_TYPE_LENGTH_DELIMITED) + encode_varint(len(content)) + content


def encode_value(value: Any) -> bytes:
    """Encodes a JSON `value`, or bytes, as the envelope's `EcValue` message."""
    match value:
        case None:
            return encode_field(1, 0)
        case bool():
            return encode_field(2, value)
        case int():
            return encode_field(3 if value < 2**63 else 4, value)
        case float():
            return encode_field(5, value)
        case str():
            return encode_field(6, value)
        case bytes():
            return encode_field(7, value)
        case list():
            return encode_field(8, b"".join(encode_field(1, encode_value(item)) for item in value))
        case _:
            return encode_field(9, encode_map(1, value))


def encode_map(number: int, entries: dict[str, Any]) -> bytes:
    """Encodes the field `number` of type `map<string, EcValue>`."""
    encoded = (encode_field(1, key) + encode_field(2, encode_value(value)) for key, value in entries.items())
    return b"".join(encode_field(number, entry) for entry in encoded)


def _read_varint(reader: io.BytesIO) -> int:
    [byte] = reader.read(1)
    return byte if byte < 128 else byte & 127 | _read_varint(reader) << 7


class ProtobufMessage:
    """A parsed message. `fields` maps each field number to its values, and `message[number]` is a nested message."""

    def __init__(self, data: bytes) -> None:
        self.fields: dict[int, list[Any]] = {}
        reader = io.BytesIO(data)
        while reader.tell() < len(data):
            number, wire_type = divmod(_read_varint(reader), 8)
            values = self.fields.setdefault(number, [])
            if wire_type == WIRE_TYPE_VARINT:
                values.append(_read_varint(reader))
            else:
                values.append(reader.read(8 if wire_type == WIRE_TYPE_FIXED64 else _read_varint(reader)))

    def __getitem__(self, number: int) -> ProtobufMessage:
        return ProtobufMessage(self.fields[number][0])

    def get_repeated(self, number: int) -> list[ProtobufMessage]:
        return [ProtobufMessage(data) for data in self.fields.get(number, [])]

    def get_string(self, number: int) -> str:
        return self.fields[number][0].decode()

    def get_map(self, number: int) -> dict[str, Any]:
        """Decodes the field `number` of type `map<string, EcValue>`."""
        return {entry.get_string(1): entry[2].decode_value() for entry in self.get_repeated(number)}

    def decode_value(self) -> Any:
        """Decodes this message as an `EcValue`."""
        [(number, [content])] = self.fields.items()
        match number:
            case 1:
                return None
            case 2:
                return bool(content)
            case 3:
                return int.from_bytes(content.to_bytes(8), signed=True)
            case 4 | 7:
                return content
            case 5:
                return struct.unpack("<d", content)[0]
            case 6:
                return content.decode()
            case 8:
                return [item.decode_value() for item in self[8].get_repeated(1)]
            case 9:
                return self[9].get_map(1)
        raise ValueError(f"EcValue has no field {number}")
