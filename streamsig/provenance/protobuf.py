"""Just enough of protobuf's wire format to read a signature's envelope."""

from typing import TypeAlias

from streamsig.errors import SignatureError

Value: TypeAlias = int | bytes | None
"""A varint, a length-delimited field, or None for a fixed-width one."""

MOST_CHARACTERS = 32 * 1024 * 1024
_MOST_FIELDS = 50_000  # real envelopes have a dozen; the limit rejects noise that happens to parse, quickly
_FIXED_WIDTHS = {1: 8, 5: 4}


def check_length(value: str) -> None:
    if not value:
        raise SignatureError("empty")
    if len(value) > MOST_CHARACTERS:
        raise SignatureError(f"{len(value)} characters, over the limit of {MOST_CHARACTERS}")


def fields(message: bytes) -> list[tuple[int, Value]]:
    """Return each field's number and value, in order. Raises SignatureError unless the message parses to its end."""
    found: list[tuple[int, Value]] = []
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, wire_type = divmod(tag, 8)
        value: Value = None
        if number == 0:
            raise SignatureError("a protobuf field has the number 0")
        if wire_type == 0:
            value, at = _varint(message, at)
        elif wire_type == 2:
            size, at = _varint(message, at)
            value, at = message[at : at + size], at + size
        elif wire_type in _FIXED_WIDTHS:
            at += _FIXED_WIDTHS[wire_type]
        else:
            raise SignatureError(f"protobuf field {number} has the wire type {wire_type}")
        if at > len(message):
            raise SignatureError(f"protobuf field {number} runs past the end")
        if len(found) == _MOST_FIELDS:
            raise SignatureError(f"more than {_MOST_FIELDS} protobuf fields")
        found.append((number, value))
    return found


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise SignatureError("a protobuf varint is cut short or longer than ten bytes")
