"""Read the answers in a file that curl wrote, or that someone printed or pasted.

SSE skips a line that it does not know, and a decoder ignores what follows its last event. So each repair here prevents
a silent loss. A clean stream comes out byte for byte.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

from streamsig import events as ev
from streamsig import protocols
from streamsig.errors import MalformedError
from streamsig.formats.nesting import Nesting
from streamsig.gateway.recorder import BINARY_TYPES
from streamsig.limits import Limits
from streamsig.protocols import ProtocolName
from streamsig.streams.blocks import EventSink
from streamsig.streams.context import Context, Stamps
from streamsig.testing.lines import Lines
from streamsig.testing.recordings import NotARecordingError, Recording, identify, not_a_recording, replayable_headers
from streamsig.translate.decoding import StreamReader

STATUS_LINE = re.compile(rb"\s*(?:< )?HTTP/[\d.]+ +(\d{3})")  # `curl -v` starts each line of the head with "< "
_HEADER = re.compile(rb"(?!data:|event:)([\w-]+):(.*)")
_FIELD = re.compile(rb"(?:data|event|id|retry|error)?:")
_NEW_DATA = re.compile(rb"data: ?(\{|\[DONE])")
_ARRAY = re.compile(rb"\[\s*(\{|$)")
_HIDDEN_DATA = re.compile(rb"data\s*:\s*\{", re.I)
_CONTENT = ev.TextStart | ev.ReasoningStart | ev.CallStart | ev.Image | ev.PartSignature


class SavedStreams:
    """Yields each answer in a file as its lines arrive. What was doubtful about the file is added to `notes`."""

    def __init__(self, lines: Lines, notes: list[str]) -> None:
        self._lines, self._limits, self._notes = lines, lines.limits, notes
        self._answer: _Progress | None = None
        self._recording = Recording()  # the answer that the latest chunk belongs to
        self._count = 0
        self._skipped = self._first_skipped = 0

    def __iter__(self) -> Iterator[Recording]:
        for _, chunks in groupby(self._chunks(), lambda _: self._count):
            self._recording.chunks = filter(None, chunks)
            yield self._recording
        if not self._count:
            raise not_a_recording() if self._skipped else NotARecordingError("the input is empty")
        if self._skipped:
            self._notes.append(f"skipped {self._skipped} lines of other text, the first at line {self._first_skipped}")

    def _begin(self, recording: Recording | None = None) -> "_Progress":
        self._recording, self._answer = recording or Recording(), _Progress(self._limits)
        self._count += 1
        return self._answer

    def _chunks(self) -> Iterator[bytes]:
        lines = self._lines
        while line := lines.peek():
            if STATUS_LINE.match(line):
                yield from self._response()
            elif _ARRAY.match(line.lstrip()):
                answer = self._begin() if self._answer is None or self._answer.has_begun else self._answer
                answer.is_over = answer.has_begun = True
                yield from self._json_lines()
            elif event := self._next_event():
                yield from self._place(event)
            else:
                yield from self._between_events()

    def _response(self) -> Iterator[bytes]:
        """Begin the answer that a status line announces. Yield its body too, unless that consists of events."""
        lines, recording = self._lines, self._head()
        is_binary = recording.headers.get("content-type", "").startswith(BINARY_TYPES)
        if recording.status < 400 and not is_binary and STATUS_LINE.match(lines.peek()):
            return  # the head of a tunnel, a redirect or "100 Continue"
        answer = self._begin(recording)
        yield lines.rest() if is_binary else b""
        if not recording.is_success:
            yield self._joined(self._error_lines())
            answer.is_over = answer.has_begun = True

    def _head(self) -> Recording:
        status, pairs = STATUS_LINE.match(self._lines.take()), []
        assert status
        while header := _HEADER.match(self._lines.peek().lstrip(b"< \t")):
            pairs.append((header[1].decode(), header[2].decode(errors="replace")))
            self._lines.take()
        if not self._lines.peek().strip().removeprefix(b"<"):
            self._lines.take()
        return Recording(status=int(status[1]), headers=replayable_headers(pairs))

    def _error_lines(self) -> Iterator[bytes]:
        while (line := self._lines.peek()) and not STATUS_LINE.match(line):
            yield self._lines.take()

    def _next_event(self) -> bytes:
        """Take the event that starts at the next line, if one does."""
        line = self._lines.peek().lstrip()
        if line.startswith(b"{"):
            return self._joined(self._json_lines())
        if line.rstrip() == b"[DONE]":
            self._lines.take()
            return b"data: [DONE]\n\n"
        return self._joined(self._event_lines()) if _FIELD.match(line) else b""

    def _json_lines(self) -> Iterator[bytes]:
        nesting = Nesting()
        line = self._lines.take().lstrip()
        while line:
            nesting.follow(line)
            yield line
            line = b"" if nesting.has_been_closed else self._lines.take()

    def _event_lines(self) -> Iterator[bytes]:
        """Yield one event without its indentation, and restore its blank line if a printing loop left that out."""
        has_name = is_complete = False
        while line := self._lines.peek().lstrip(b" \t"):
            if line.isspace():
                yield self._lines.take().lstrip(b" \t")
                return
            is_name, is_field = line.startswith(b"event:"), _FIELD.match(line)
            if is_complete and ((is_name and has_name) or _NEW_DATA.match(line) or not is_field):
                yield b"\n"
                return
            if not is_field:
                self._skip_line()
                continue
            has_name |= is_name
            if line.startswith((b"data:", b"error:")):
                is_complete = line.rstrip().endswith((b"}", b"[DONE]"))
                has_name |= line.rstrip().endswith(b"[DONE]")
            self._lines.take()
            yield line

    def _between_events(self) -> Iterator[bytes]:
        if not self._lines.peek().isspace():
            self._skip_line()
        elif (blank := self._lines.take().lstrip(b" \t")) and self._answer:
            yield blank

    def _skip_line(self) -> None:
        line = self._lines.take()
        number = self._lines.number
        if line.lstrip().lower().startswith((b"<html", b"<!doctype html")) and not self._count:
            raise NotARecordingError("not a recording, but an HTML page")
        if _HIDDEN_DATA.search(line) or protocols.recognise(line[line.find(b"{") : line.rfind(b"}") + 1]):
            raise MalformedError(f"line {number} has other text in front of its event; remove that text")
        self._skipped += 1
        self._first_skipped = self._first_skipped or number

    def _joined(self, lines: Iterable[bytes]) -> bytes:
        data = bytearray()
        for line in lines:
            data += line
            if len(data) > self._limits.max_event_bytes:
                raise self._limits.exceeded("max_event_bytes", "an event")
        return bytes(data)

    def _place(self, event: bytes) -> Iterator[bytes]:
        """Yield the event as part of the current answer, or of a new one."""
        answer = self._answer or self._begin()
        if answer.is_over:
            yield from self._after_the_end(answer, event)
            return
        has_other_id = answer.has_other_id(event)
        if has_other_id and answer.has_stopped:  # some hosts change the id within one answer
            answer, has_other_id = self._begin(), False
        doubt = "under another id" if has_other_id else "after its stop reason" if answer.has_stopped else ""
        if answer.feed(event) and doubt:
            note = f"answer {self._count} goes on {doubt}; if it is two answers, save them apart"
            self._notes += [] if note in self._notes[-1:] else [note]
        yield event

    def _after_the_end(self, answer: "_Progress", event: bytes) -> Iterator[bytes]:
        """Read on until it is clear whether a new answer follows, or only a trailer such as `[DONE]` or a count."""
        following, held = _Progress(self._limits), bytearray()
        while event:
            held += event
            if following.feed(event) or (following.is_over and not (following.has_failed and answer.has_failed)):
                self._begin()
                self._answer = following
                break
            if not following.has_begun or following.is_over or len(held) > self._limits.max_held_bytes:
                break
            while not (event := self._next_event()) and self._is_between_events():
                held += b"".join(self._between_events())
        yield bytes(held)

    def _is_between_events(self) -> bool:
        line = self._lines.peek()
        return bool(line) and not STATUS_LINE.match(line) and not _ARRAY.match(line.lstrip())


class _NoIds(Stamps):
    def new_id(self) -> str:
        return ""


class _Progress:
    """Decodes one answer, only to learn where it ends."""

    def __init__(self, limits: Limits) -> None:
        self.has_begun = self.has_stopped = self.has_failed = self.is_over = False
        self._limits = limits
        self._reader: StreamReader[ev.Event] | None = None
        self._protocol: ProtocolName | None = None
        self._id = ""

    def feed(self, event: bytes) -> bool:
        """Return True if the event holds output."""
        if self._reader is None:
            with suppress(MalformedError):
                self._protocol = identify([event], self._limits)[0]
                context = Context(limits=self._limits, stamps=_NoIds())
                self._reader = StreamReader(self._protocol, context, EventSink(lambda one: one))
        if (reader := self._reader) is None:
            return False
        decoded = reader.read(event + b"\n\n")
        self._id = reader.blocks.started.id if reader.blocks.started else ""
        self.has_begun, self.has_failed = True, reader.error is not None
        self.has_stopped = bool(reader.wire.raw_reason)
        self.is_over = reader.blocks.over or reader.wire.was_whole
        return any(isinstance(one, _CONTENT | ev.TextDelta) for one in decoded)

    def has_other_id(self, event: bytes) -> bool:
        """True if the event holds output under the id of another response, or starts one of another protocol."""
        has_same_id = self._id and b'"%b"' % self._id.encode(errors="replace") in event
        if has_same_id or not (self._id or self.has_stopped):
            return False
        other = _Progress(self._limits)
        has_output = other.feed(event)
        return other._id not in ("", self._id) and (has_output or other._protocol != self._protocol)
