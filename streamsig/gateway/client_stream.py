"""One client's stream, which several attempts may write to until its content begins.

The events before the content are the prelude. If a client has one attempt's prelude and that attempt fails, the next
attempt's events are edited to continue it, since a stream may open only once.
"""

import time
from collections.abc import Callable, Iterator
from functools import cached_property

from streamsig import events as ev
from streamsig import protocols
from streamsig.errors import StreamsigError
from streamsig.formats.jsonio import JSONObject, dumps, load_object
from streamsig.formats.sse import Framer, OutputReader
from streamsig.gateway.replies import EVENT_STREAM, JSON, Output
from streamsig.limits import UNLIMITED
from streamsig.protocols import ProtocolName
from streamsig.streams.context import Context, Stamps

_LONGEST_PRELUDE = 1024 * 1024  # more counts as content, so that nothing is held or parsed without bound


class ClientStream:
    """Holds an attempt's pieces until they are released."""

    def __init__(self, client: ProtocolName, wants_array: bool) -> None:
        self.has_head = False
        self.content_time: float | None = None
        """When content came. From then on, no other attempt can take over."""
        self.is_direct = False
        """True if pieces can go to the client as they are, which costs each event nothing."""
        self._array = _ArrayWriter() if wants_array else None
        self._protocol = protocols.get(client)
        self._joiner = self._protocol.joiner()
        self._reset()

    def restart(self) -> None:
        """Drop what is held, and expect another attempt's stream."""
        if self._held or self._prelude_bytes or self.has_head:
            self._reset()

    def _reset(self) -> None:
        self._held: list[bytes] = []
        self._held_prelude: list[JSONObject] = []
        self._prelude_bytes = 0
        self._has_error = False
        self._prelude_framer = Framer(UNLIMITED)
        self._continuing_framer = Framer(UNLIMITED) if self._joiner.has_opened else None

    def hold(self, pieces: list[bytes]) -> None:
        self._held += pieces
        for piece in pieces:
            if not (self.content_time or self._has_error) and self._begins_content(piece):
                self.content_time = time.monotonic()

    def release(self, headers: dict[str, str]) -> list[Output]:
        """Return what is held. If the head has not gone out, it comes first, with these headers."""
        head: list[Output] = [] if self.has_head else [(JSON if self._array else EVENT_STREAM) | headers]
        pieces, self._held = self._held, []
        if framer := self._continuing_framer:  # an earlier attempt opened the stream
            pieces = [edited for piece in pieces if (edited := b"".join(self._continued(framer, piece)))]
        elif not self.content_time:  # a later attempt may have to continue this prelude
            for event in self._held_prelude:
                self._joiner.count(event)
        self.has_head, self._held_prelude = True, []
        self.is_direct = bool(self.content_time) and not (framer or self._array)
        return [*head, *(map(self._array.write, pieces) if self._array else pieces)]

    def early_keepalive(self, model: str, may_open: bool) -> list[Output]:
        """Return a keep-alive before any answer has begun. If the protocol has none that early, open the stream."""
        encoder = self._protocol.encoder(Context(model))
        piece = encoder.encode(ev.KeepAlive())
        if not piece and (may_open or self._joiner.has_opened):
            piece = encoder.encode(ev.Start(Stamps().new_id(), model))
        self.restart()
        self.hold([piece or b": keep-alive\n\n"])
        outputs = self.release({})
        self.restart()
        return outputs

    def fail(self, error: StreamsigError, model: str, stamps: Stamps | None) -> list[Output]:
        """Return an error event in the place of what is held."""
        self.restart()
        self.hold([self._protocol.encoder(Context(model, stamps=stamps)).encode(ev.Failure(error))])
        return self.release({})

    def close(self) -> list[Output]:
        return [self._array.close()] if self._array else []

    def _begins_content(self, piece: bytes) -> bool:
        self._prelude_bytes += len(piece)
        line = self._joiner.content_line
        if self._prelude_bytes > _LONGEST_PRELUDE or (line and line in piece):
            return True
        for data, _ in self._prelude_framer.feed(piece):
            if event := _parse(data):
                self._has_error = self._protocol.shows_error(event)
                if self._has_error or not self._joiner.is_prelude(event):
                    return not self._has_error
                self._held_prelude.append(event)
        return False

    def _continued(self, framer: Framer, piece: bytes) -> Iterator[bytes]:
        for data, raw in framer.feed(piece):
            if not (event := _parse(data)):
                yield raw or b""
            elif continued := self._joiner.continued(event):
                yield self._frame(dumps(continued))

    @cached_property
    def _frame(self) -> Callable[[bytes], bytes]:
        return self._protocol.encoder(Context()).frame


def _parse(data: bytes | None) -> JSONObject | None:
    """Return None for a comment, `[DONE]`, and whatever else is no event."""
    try:
        return load_object(data, UNLIMITED) if data else None
    except StreamsigError:
        return None


class _ArrayWriter:
    """Rewrites our own SSE as a JSON array."""

    def __init__(self) -> None:
        self._reader = OutputReader()
        self._separator = b"["

    def write(self, stream: bytes) -> bytes:
        out: list[bytes] = []
        for payload in self._reader.payloads(stream):
            out += (self._separator, payload)
            self._separator = b",\n"
        return b"".join(out) or b"\n"  # white space serves as an array's keep-alive

    def close(self) -> bytes:
        return b"[]" if self._separator == b"[" else b"]"
