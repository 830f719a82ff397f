"""The command's input and output."""

import io
import sys
from collections.abc import Iterable, Iterator
from typing import cast

from streamsig.errors import StreamsigError, TruncatedError, UpstreamError, UsageError, redact
from streamsig.formats.eventstream import is_event_stream
from streamsig.limits import DEFAULT_LIMITS
from streamsig.protocols import ProtocolName
from streamsig.protocols.errors import http_error
from streamsig.testing.files import read_all
from streamsig.testing.lines import Lines
from streamsig.testing.recordings import Recording, identify


def open_input(name: str) -> io.BufferedReader:
    return cast("io.BufferedReader", sys.stdin.buffer) if name == "-" else open(name, "rb")


def read_input(name: str) -> bytes:
    """Return the text of a file, or of standard input for `-`, as UTF-8. Binary frames are returned as they are."""
    file = open_input(name)
    if is_event_stream(file.peek(12)):
        return read_all(file, DEFAULT_LIMITS)
    return Lines(file, DEFAULT_LIMITS).rest()


def chosen(recordings: Iterable[Recording], wanted: int | None) -> Iterator[tuple[int, Recording]]:
    """Yield each answer with its number, or only the one that `--exchange` names. Counts of tokens are passed over."""
    number = 0
    for number, recording in enumerate((one for one in recordings if not one.is_aside), 1):
        if wanted in (None, number):
            yield number, recording
        if wanted == number:
            return
    if not number:
        raise UsageError("only counts of tokens were recorded, and no answer")
    if wanted is not None:
        raise UsageError(f"--exchange must be from 1 to {number}")


def with_protocol(recording: Recording, given: ProtocolName | None) -> tuple[ProtocolName, Iterator[bytes]]:
    """Return the protocol and the body of a successful answer."""
    chunks = iter(recording.chunks)
    protocol = given or recording.protocol
    return (protocol, chunks) if protocol else identify(chunks)


def failure_of(recording: Recording) -> StreamsigError | None:
    """Return the HTTP error or the broken connection that was recorded."""
    if recording.status and not recording.is_success:
        error = http_error(recording.status, recording.body)
        return UpstreamError(f"HTTP {recording.status}: {error.message}", kind=error.kind, status=error.status)
    if recording.failure or not recording.status:
        return TruncatedError(recording.failure or "no answer came")
    return None


def printable(text: str) -> str:
    """Escape line breaks and every other character that a terminal would act on."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(line: str) -> None:
    write(printable(line).encode(sys.stdout.encoding, "backslashreplace") + b"\n")


def write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def report(message: str) -> None:
    print(f"streamsig: {printable(redact(message))}", file=sys.stderr)
