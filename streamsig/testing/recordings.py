"""Recorded streams, as people save them."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from streamsig import protocols
from streamsig.errors import MalformedError
from streamsig.formats.sse import Framer
from streamsig.limits import DEFAULT_LIMITS

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_INDENT = re.compile(r'\A[ \t]++(?=data:|event:|\{")')
_NEW_DATA = re.compile(r"data: ?(\{|\[DONE])")


class Lines:
    """A file as the UTF-8 stream that was saved in it, with LF line ends. Each line comes as soon as it can be read.

    What terminals and pasting do would otherwise lose events silently, since SSE skips a line that it does not know.
    """

    def __init__(self, file: io.BufferedReader) -> None:
        self.number = 0
        """Of the last line read that was not blank."""
        encoding = json.detect_encoding(file.peek(4)[:4])
        self._text = io.TextIOWrapper(file, encoding, errors="surrogateescape")  # it may be cut inside a character

    def __iter__(self) -> Iterator[bytes]:
        for line in _with_blank_lines(_without_headers(self._read())):
            yield line.encode(errors="surrogateescape")

    def _read(self) -> Iterator[str]:
        try:
            for number, line in enumerate(iter(partial(self._text.readline, DEFAULT_LIMITS.max_event_bytes), ""), 1):
                self.number = self.number if line.isspace() else number
                yield _INDENT.sub("", _COLOUR.sub("", line))
        except UnicodeError:
            raise MalformedError(f"the file is not valid {self._text.encoding} text") from None


def _without_headers(lines: Iterator[str]) -> Iterator[str]:
    """`curl -i` puts one block of them on top for each response."""
    is_in_headers = False
    for line in lines:
        is_in_headers = bool(line.strip()) and (is_in_headers or line.startswith("HTTP/"))
        if line.strip() and not is_in_headers:
            yield line
            yield from lines


def _with_blank_lines(lines: Iterator[str]) -> Iterator[str]:
    """A loop that prints only the lines that are not empty leaves events with nothing between them."""
    has_name = has_object = False  # the open event
    for line in lines:
        is_name = line.startswith("event:")
        is_new_event = has_object and ((is_name and has_name) or _NEW_DATA.match(line))
        if is_new_event:
            yield "\n"
        if is_new_event or line == "\n":
            has_name = has_object = False
        has_name |= is_name
        if line.startswith("data:"):
            has_object = line.rstrip().endswith("}")
        yield line


def cleaned(data: bytes) -> bytes:
    return b"".join(Lines(io.BufferedReader(io.BytesIO(data))))


def identify(chunks: Iterable[bytes]) -> tuple[str, Iterator[bytes]]:
    """The protocol of a stream, from its first telling event, and the stream from its start."""
    rest, seen, size = iter(chunks), [], 0
    framer = Framer()
    for chunk in rest:
        seen.append(chunk)
        for data, _ in framer.feed(chunk):
            if data and (protocol := protocols.recognise(data)):
                return protocol, chain(seen, rest)
        if (size := size + len(chunk)) > DEFAULT_LIMITS.max_event_bytes:
            raise DEFAULT_LIMITS.exceeded("max_event_bytes", "the input before any known event")
    if (last := framer.close()[0]) and (protocol := protocols.recognise(last)):
        return protocol, iter(seen)
    raise MalformedError(
        f"not a recording: it holds no whole event of {', '.join(protocols.NAMES)}" if size else "the input is empty"
    )
