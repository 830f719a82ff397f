"""Cut Amazon's binary event stream, in which Bedrock answers, into the JSON events that it carries.

A frame is its total length and its headers' length, a CRC32 of those two, the headers, the payload, and a CRC32 of
all that. Numbers are big-endian.
"""

import base64
import struct
from collections.abc import Iterator
from zlib import crc32

from streamsig.errors import MalformedError
from streamsig.formats.frame import ErrorData, Frame, without_line_ends
from streamsig.formats.jsonio import dumps, load_object
from streamsig.limits import Limits

FIRST_BYTES = bytes(range(8))
"""What a frame of under 128 MiB starts with. No text does."""

_PRELUDE = struct.Struct(">III")
_CHECKSUM_BYTES = 4
_MOST_HEADER_BYTES = 128 * 1024  # the format's own limit
_STRING = 7
_COUNTED_TYPES = (6, _STRING)  # their values start with their length
_SIZE_OF_TYPE = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


def is_event_stream(start: bytes) -> bool:
    """True if the bytes start with a frame's lengths and their checksum."""
    return crc32(start[:8]).to_bytes(4) == start[8:12]


class EventStreamFramer:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._buffer = bytearray()

    @property
    def has_begun_event(self) -> bool:
        return bool(self._buffer)

    def feed(self, chunk: bytes) -> Iterator[Frame]:
        self._buffer += chunk
        while message := self._next_message():
            if data := self._data_of(*message):
                yield data, None

    def _next_message(self) -> tuple[dict[str, str], bytes] | None:
        """Take the first frame off the buffer, and return its headers and payload. Return None if it is incomplete."""
        buffer = self._buffer
        if len(buffer) < _PRELUDE.size:
            return None
        size, header_size, checksum = _PRELUDE.unpack_from(buffer)
        payload_start, payload_end = _PRELUDE.size + header_size, size - _CHECKSUM_BYTES
        if crc32(buffer[:8]) != checksum:
            raise _damaged("the checksum of its length is wrong")
        if size > self._limits.max_event_bytes:
            raise self._limits.exceeded("max_event_bytes", "an event")
        if header_size > _MOST_HEADER_BYTES or payload_start > payload_end:
            raise _damaged("its headers are too long")
        if len(buffer) < size:
            return None
        frame = bytes(buffer[:size])
        del buffer[:size]
        if crc32(frame[:payload_end]) != int.from_bytes(frame[payload_end:]):
            raise _damaged("its checksum is wrong")
        return _text_headers(frame[_PRELUDE.size : payload_start]), frame[payload_start:payload_end]

    def _data_of(self, headers: dict[str, str], payload: bytes) -> bytes | None:
        """Return the event or error in a frame, or None for a kind of event that we do not know."""
        if headers.get(":message-type") in ("exception", "error"):
            name = headers.get(":exception-type") or headers.get(":error-code")
            message = headers.get(":error-message") or payload.decode(errors="replace") or name
            return ErrorData(dumps({"__type": name, "message": message}))
        if headers.get(":event-type") != "chunk":
            return None
        try:
            return without_line_ends(base64.b64decode(load_object(payload, self._limits)["bytes"], validate=True))
        except (KeyError, TypeError, ValueError):
            raise _damaged("its chunk holds no base64") from None


def _text_headers(data: bytes) -> dict[str, str]:
    """Each header is the length of its name, the name, a type and a value. Values that are not text are skipped."""
    headers, at = {}, 0
    while at < len(data):
        type_at = at + 1 + data[at]
        value_type = data[type_at] if type_at < len(data) else None
        if value_type in _COUNTED_TYPES:
            start = type_at + 3
            end = start + int.from_bytes(data[type_at + 1 : start])
        elif value_type in _SIZE_OF_TYPE:
            start = type_at + 1
            end = start + _SIZE_OF_TYPE[value_type]
        else:
            raise _damaged("a header has no known type")
        if end > len(data):
            raise _damaged("a header is cut short")
        if value_type == _STRING:
            headers[data[at + 1 : type_at].decode(errors="replace")] = data[start:end].decode(errors="replace")
        at = end
    return headers


def _damaged(reason: str) -> MalformedError:
    return MalformedError(f"a binary frame of the upstream's is damaged: {reason}")
