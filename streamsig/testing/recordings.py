"""One saved exchange with a model, whatever kind of file it came from."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import Struct

from streamsig import protocols
from streamsig.errors import MalformedError
from streamsig.formats.sse import Framer
from streamsig.gateway.recorder import SavedClient
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.protocols import ProtocolName

# These describe how a body travelled, which a file does not preserve.
_TRANSFER_HEADERS = ("content-encoding", "content-length", "transfer-encoding", "connection", "keep-alive")
_AFTER_AN_EVENT = re.compile(rb"(?<=\n\n)|(?<=\n\r\n)")


class NotARecordingError(MalformedError):
    """The input holds no answer of a model."""


class Recording(Struct, kw_only=True):
    chunks: Iterable[bytes] = ()
    """The answer's body. A saved stream is read lazily, so its chunks can be iterated only once."""
    status: int = 200
    """0 if the connection failed before an answer came."""
    headers: dict[str, str] = {}
    failure: str = ""
    """Why the connection broke, if it did."""
    method: str = "POST"
    url: str = ""
    request: bytes | None = None
    client: SavedClient | None = None
    """The client's request, if streamsig's gateway saved it."""
    seed: str = ""
    protocol: ProtocolName | None = None
    """None if only the body can tell."""
    is_aside: bool = False
    """True if the request asked for no turn: it counted tokens, or the gateway relayed it."""

    @property
    def body(self) -> bytes:
        return b"".join(self.chunks)

    @property
    def is_success(self) -> bool:
        return 200 <= self.status < 300

    def __repr__(self) -> str:
        return f"<Recording {self.protocol} {self.status}>"  # the rest may hold keys and signatures


def replayable_headers(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the headers that a replay can send, by lower-case name. The values of a repeated one are joined."""
    values: dict[str, list[str]] = {}
    for name, value in pairs:
        line = name.strip() + value.strip()
        if line.isascii() and line.isprintable() and name.strip()[:1].isalnum():  # HTTP/2's `:status` is no header
            values.setdefault(name.strip().lower(), []).append(value.strip())
    return {name: ", ".join(all_values) for name, all_values in values.items() if name not in _TRANSFER_HEADERS}


def events_in(stream: bytes) -> list[bytes]:
    return list(filter(None, _AFTER_AN_EVENT.split(stream)))


def identify(chunks: Iterable[bytes], limits: Limits = DEFAULT_LIMITS) -> tuple[ProtocolName, Iterator[bytes]]:
    """Read until an event shows the stream's protocol. Return the protocol, and the stream from its start."""
    rest, seen, size = iter(chunks), [], 0
    framer = Framer(limits)
    for chunk in rest:
        seen.append(chunk)
        for data, _ in framer.feed(chunk):
            if data and (protocol := protocols.recognise(data)):
                return protocol, chain(seen, rest)
        if (size := size + len(chunk)) > limits.max_event_bytes:
            raise limits.exceeded("max_event_bytes", "the input before any known event")
    if (last := framer.close()[0]) and (protocol := protocols.recognise(last)):
        return protocol, iter(seen)
    raise not_a_recording() if size else NotARecordingError("the answer is empty")


def not_a_recording() -> NotARecordingError:
    names = ", ".join(protocols.NAMES)
    return NotARecordingError(f"not a recording: it is no cassette or HAR file, and holds no whole event of {names}")
