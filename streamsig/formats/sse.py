"""Server-sent events, as in section 9.2.6 of the WHATWG HTML standard.

Beyond the standard: a frame that starts with `{` is bare JSON, which is how Gemini reports an error and how HTTP
error bodies and one-event-per-line files look; a stream that starts with `[` is a JSON array; and one that
starts with a binary length is Amazon's event stream.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from copy import copy

from streamsig.errors import MalformedError
from streamsig.formats.eventstream import FIRST_BYTES, EventStreamFramer
from streamsig.formats.frame import ErrorData, Frame, without_line_ends
from streamsig.formats.json_array import ArrayFramer
from streamsig.formats.nesting import Nesting
from streamsig.limits import DEFAULT_LIMITS, UNLIMITED, Limits

_CR, _LF = b"\r\n"
_LINE_END = re.compile(rb"[\r\n]")
_FRAME_END = re.compile(rb"\n\r?\n|\n\r|\r\r\n?")
_FILLER = re.compile(rb"(?:[\r\n]++|:[^\r\n]*+[\r\n])++")  # comments and blank lines
_DATA_FIELD = re.compile(rb"^data(?:: ?(.*))?$", re.M)
_ERROR_FIELD = re.compile(rb"^error: ?(.*)$|^event: ?(?i:error)[ \t]*$", re.M)
_LEADING_SPACE = re.compile(rb"[ \t]+")
_STRETCH = 2048  # how much bare JSON is scanned at once

# A usual frame is what vendors write: an optional `event:` line, one `data:` line and a blank line.
_USUAL_FRAME = re.compile(rb"(?:event:(?! ?(?i:error)\b)[^\r\n]*+\r?\n)?+data: (.*+)\n\r?\n")
_USUAL_HEAD = re.compile(rb"(?:event:(?! ?(?i:error)\b)[^\r\n]*+\r?\n)?data: ")
# For each style of line end: the byte that ends the data, the rest of the frame, and a byte that the data may not hold.
_LF_ENDING, _CRLF_ENDING = (b"\n", b"\n", _CR), (b"\r", b"\n\r\n", _LF)


class Framer:
    """Cuts a stream into frames in linear time, wherever its chunks were cut.

    `_next_frame` is the complete parser. `sole_frame` and `_usual_frames` are shortcuts that give the same frames.
    """

    def __init__(self, limits: Limits = DEFAULT_LIMITS) -> None:
        self._limits, self._max_bytes = limits, limits.max_event_bytes
        self._buffer = bytearray()
        self._scanned = 0  # how much of the buffer is known not to end its first frame
        self._filler = 0  # bytes of comments and blank lines since the last event
        self._is_format_known = False
        self._is_between_frames = True
        self._bare: Nesting | None = None
        self._other: ArrayFramer | EventStreamFramer | None = None  # takes over a stream that is not SSE
        self._head = b""  # what preceded the data in the last sole frame
        self._data_end, self._tail, self._forbidden = _LF_ENDING

    def sole_frame(self, chunk: bytes) -> bytes | None:
        """Return the data if `chunk` is exactly one usual frame. Otherwise return None; pass it to `feed` then.

        Most chunks are laid out like the one before, which three byte operations confirm. This saves 37%.
        """
        if not self._is_between_frames or (size := len(chunk)) > self._max_bytes:
            return None
        body = chunk.removeprefix(self._head)
        data, _, rest = body.partition(self._data_end)
        if rest == self._tail and len(body) < size and self._forbidden not in data:
            return data
        if (head := _USUAL_HEAD.match(chunk)) is None:
            return None
        self._head, self._is_format_known = head[0], True
        self._data_end, self._tail, self._forbidden = _CRLF_ENDING if chunk[-2] == _CR else _LF_ENDING
        data, _, rest = chunk[head.end() :].partition(self._data_end)
        return data if rest == self._tail and self._forbidden not in data else None

    def feed(self, chunk: bytes) -> Iterable[Frame]:
        """Return the frames that `chunk` completes. Iterate them before the next call; a fault is raised in order."""
        if (data := self.sole_frame(chunk)) is not None:
            return ((data, chunk),)
        return self._other.feed(chunk) if self._other else self._split(chunk)

    def close(self) -> Frame:
        """Return the last frame if it lacked its blank line. Its JSON may be incomplete."""
        raw = bytes(self._buffer)
        if raw.startswith(b"{"):
            return without_line_ends(raw), None
        data = _data_of(raw) if raw else None
        return (data, raw.rstrip(b"\r\n") + b"\n\n") if data else (None, None)

    @property
    def has_begun_event(self) -> bool:
        """True if the input so far ends inside an event."""
        if self._other:
            return self._other.has_begun_event
        return bool(self._buffer.strip()) and not self._buffer.startswith(b":")

    def _split(self, chunk: bytes) -> Iterator[Frame]:
        self._is_between_frames = False
        self._buffer += chunk
        shortcuts_left = 2  # before and after one unusual frame; each try may copy the whole buffer
        while self._buffer:
            if not self._is_format_known and not self._detect_format():
                break
            if self._other:
                chunk, self._buffer = bytes(self._buffer), bytearray()
                yield from self._other.feed(chunk)
                return
            if shortcuts_left and not self._scanned:
                shortcuts_left -= 1
                yield from self._usual_frames()
            if not self._buffer or (frame := self._next_frame()) is None:
                break
            yield frame
        self._check_size(len(self._buffer))
        self._is_between_frames = self._is_format_known and not self._buffer and not self._filler

    def _usual_frames(self) -> Iterator[Frame]:
        """Take the usual frames at the start of the buffer, with one match each. This saves 45% on large chunks."""
        buffered, at = bytes(self._buffer), 0
        while usual := _USUAL_FRAME.match(buffered, at):
            data, raw = usual[1].removesuffix(b"\r"), usual[0]
            if _CR in data or len(raw) > self._max_bytes:
                break
            at, self._filler = usual.end(), 0
            yield data, raw
        del self._buffer[:at]

    def _detect_format(self) -> bool:
        """Skip a BOM and spaces, and check for another format. Return False if more input is needed."""
        buffer = self._buffer
        if not self._filler:
            if len(buffer) < len(BOM_UTF8) and BOM_UTF8.startswith(buffer):
                return False
            if buffer.startswith(BOM_UTF8):
                self._skip(len(BOM_UTF8))
        if space := _LEADING_SPACE.match(buffer):
            self._skip(space.end())
        if buffer.startswith(b"<"):
            raise MalformedError("the upstream sent an HTML page, not a stream of events")
        if buffer.startswith(b"["):
            self._other = ArrayFramer(self._limits)
        elif buffer and buffer[0] in FIRST_BYTES:
            self._other = EventStreamFramer(self._limits)
        self._is_format_known = bool(buffer) and buffer[0] not in b"\r\n"
        return bool(buffer)

    def _next_frame(self) -> Frame | None:
        buffer = self._buffer
        if buffer[0] in b":\r\n":
            return self._next_filler()
        if buffer.startswith(b"{"):
            return self._next_bare_json()
        # `find` passes over a long line much faster than the regular expression does.
        is_in_a_long_line = self._scanned and buffer.find(_LF, self._scanned) == buffer.find(_CR, self._scanned)
        end = None if is_in_a_long_line else _FRAME_END.search(buffer, self._scanned)
        if end is None:
            self._scanned = len(buffer) - 1
            return None
        raw = self._take(end.end())
        self._filler = 0
        return _data_of(raw), raw

    def _next_filler(self) -> Frame | None:
        filler = _FILLER.match(self._buffer) if _LINE_END.search(self._buffer, self._scanned) else None
        if filler is None:
            self._scanned = len(self._buffer)
            return None
        return None, self._skip(filler.end())

    def _next_bare_json(self) -> Frame | None:
        """Bare JSON ends with the line that closes its first brace. Find the stretch where it closes, then the line."""
        buffer = self._buffer
        nesting = self._bare = self._bare or Nesting()
        while not nesting.has_been_closed and self._scanned < len(buffer):
            stretch, ahead = bytes(buffer[self._scanned : self._scanned + _STRETCH]), copy(nesting)
            ahead.follow(stretch)
            if not ahead.has_been_closed:
                nesting = self._bare = ahead
                self._scanned += len(stretch)
                continue
            for line in stretch.splitlines(keepends=True):
                nesting.follow(line)
                if nesting.has_been_closed:
                    break
                self._scanned += len(line)
        line_end = _LINE_END.search(buffer, self._scanned)
        if line_end is None:
            self._scanned = len(buffer)
            return None
        self._bare, self._filler = None, 0
        return without_line_ends(self._take(line_end.start())), None

    def _skip(self, size: int) -> bytes:
        self._filler += size
        if self._filler > self._max_bytes:
            raise self._limits.exceeded("max_event_bytes", "a run of comments and blank lines")
        return self._take(size)

    def _take(self, size: int) -> bytes:
        self._check_size(size)
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        self._scanned = 0
        return taken

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise self._limits.exceeded("max_event_bytes", "an event")


class OutputReader:
    """Reads the SSE that a transcoder wrote back into JSON."""

    def __init__(self) -> None:
        self._framer = Framer(UNLIMITED)

    def payloads(self, output: bytes) -> list[bytes]:
        """Return the JSON object of each event that `output` completes. Comments and `[DONE]` are skipped."""
        return [data for data, _ in self._framer.feed(output) if data and data.lstrip().startswith(b"{")]


def _data_of(frame: bytes) -> bytes | None:
    data = bytearray()
    frame = frame.replace(b"\r", b"\n")
    for field in _DATA_FIELD.finditer(frame):
        data += field[1] or b""
        data += b"\n"
    if (b"rror" in frame or b"ERROR" in frame) and (error := _ERROR_FIELD.search(frame)):
        return ErrorData(error[1] or data[:-1] or b"the upstream sent an empty error event")
    return bytes(data[:-1]) if data else None
