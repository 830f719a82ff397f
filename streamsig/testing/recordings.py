"""Read recorded streams from the files that people save."""

import io
import json
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain

from streamsig import protocols
from streamsig.errors import MalformedError
from streamsig.formats.sse import Framer
from streamsig.limits import DEFAULT_LIMITS
from streamsig.protocols import ProtocolName


class Lines:
    """Decodes a file in any Unicode encoding. It yields each line, ending in LF, as soon as the line can be read."""

    def __init__(self, file: io.BufferedReader) -> None:
        self.number = 0
        """The number of the last line read that was not blank."""
        encoding = json.detect_encoding(file.peek(4)[:4])
        self._text = io.TextIOWrapper(file, encoding, errors="surrogateescape")  # it may be cut inside a character

    def __iter__(self) -> Iterator[str]:
        try:
            for number, line in enumerate(iter(partial(self._text.readline, DEFAULT_LIMITS.max_event_bytes), ""), 1):
                self.number = self.number if line.isspace() else number
                yield line
        except UnicodeError:
            raise MalformedError(f"the file is not valid {self._text.encoding} text") from None


def body_of(lines: Iterable[str]) -> Iterator[bytes]:
    """Yield the lines as UTF-8, without the blocks of headers that `curl -i` puts on top."""
    is_in_headers = is_in_body = False
    for line in lines:
        if not is_in_body:
            is_in_headers = bool(line.strip()) and (is_in_headers or line.startswith("HTTP/"))
            is_in_body = bool(line.strip()) and not is_in_headers
        if is_in_body:
            yield line.encode(errors="surrogateescape")


def cleaned(data: bytes) -> bytes:
    """Return the response body that a saved file holds."""
    return b"".join(body_of(Lines(io.BufferedReader(io.BytesIO(data)))))


def identify(chunks: Iterable[bytes]) -> tuple[ProtocolName, Iterator[bytes]]:
    """Read until an event shows the stream's protocol. Return the protocol, and the stream from its start."""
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
