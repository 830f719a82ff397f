"""Read a saved file line by line, without what a terminal or curl has mixed into it."""

import io
import json
import re
from collections import deque
from collections.abc import Iterator

from streamsig.errors import MalformedError
from streamsig.limits import Limits

# These can stand anywhere, even inside an event.
_INTERRUPTIONS = re.compile(
    rb"\x1b\[[0-9;]{0,40}[mK]"  # a colour
    rb"|\r[ \d.kMGTP]{40,50}?(?: {1,2}[-\d]{1,2}:[-\d]{2}:[-\d]{2}){3} [ \d.kMGTP]{5}"  # curl's progress meter
    rb"|[{}] \[\d{1,9} bytes data\]\r?\n"  # a line of `curl -v`
)
_HEAD_AFTER_JSON = re.compile(rb"(?<=[}\]])(?=HTTP/[\d.]{1,3} \d{3}[ \w]{0,40}\r?\n)")  # JSON ends without a line end
_BLOCK_BYTES = 64 * 1024


class Lines:
    """Decodes a file in any Unicode encoding to UTF-8. Each line keeps its line end, and is read only when needed."""

    def __init__(self, file: io.BufferedReader, limits: Limits) -> None:
        self.limits = limits
        self.number = 0
        """The number of the last line taken that was not blank."""
        self._taken = 0
        self._ahead: deque[bytes] = deque()  # read from the file, and not yet cleaned
        self._ready: deque[bytes] = deque()
        encoding = json.detect_encoding(file.peek(4)[:4])
        # The file may be cut inside a character.
        self._text = io.TextIOWrapper(file, encoding, errors="surrogateescape", newline="\n")

    def peek(self) -> bytes:
        """Return the next line, or nothing at the end of the file."""
        if not self._ready:
            for piece in _HEAD_AFTER_JSON.split(self._clean_line()):
                self._ready += piece.splitlines(keepends=True)
        return self._ready[0] if self._ready else b""

    def take(self) -> bytes:
        if line := self.peek():
            self._ready.popleft()
            self._taken += 1
            self.number = self.number if line.isspace() else self._taken
        return line

    def preview(self) -> Iterator[bytes]:
        """Yield the first lines of the file without taking them."""
        size = 0
        while size < _BLOCK_BYTES and (line := self._read_line()):
            self._ahead.append(line)
            size += len(line)
            yield line

    def rest(self) -> bytes:
        """Return all that is left, exactly as it is."""
        data = bytearray().join([*self._ready, *self._ahead])
        self._ready.clear()
        self._ahead.clear()
        while len(data) <= self.limits.max_request_bytes:
            if not (line := self._read_line()):
                return bytes(data)
            data += line
        raise self.limits.exceeded("max_request_bytes", "the file")

    def _clean_line(self) -> bytes:
        """Return the next line without its interruptions, which may have split it in two."""
        line = bytearray()
        while not line.endswith(b"\n") and (part := self._ahead.popleft() if self._ahead else self._read_line()):
            line += _INTERRUPTIONS.sub(b"", part)
            if len(line) > self.limits.max_event_bytes:
                raise self.limits.exceeded("max_event_bytes", "a line")
        return bytes(line)

    def _read_line(self) -> bytes:
        try:
            return self._text.readline(self.limits.max_event_bytes + 1).encode(errors="surrogateescape")
        except UnicodeError:
            raise MalformedError(f"the file is not valid {self._text.encoding} text") from None
