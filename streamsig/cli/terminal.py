"""The command's input and output."""

import io
import re
import sys
from collections.abc import Iterable, Iterator
from typing import cast

from streamsig.errors import redact
from streamsig.limits import DEFAULT_LIMITS
from streamsig.testing import recordings

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_INDENT = re.compile(r'\A[ \t]++(?=data:|event:|\{")')
_NEW_DATA = re.compile(r"data: ?(\{|\[DONE])")


def open_input(name: str) -> io.BufferedReader:
    return cast("io.BufferedReader", sys.stdin.buffer) if name == "-" else open(name, "rb")


def read_input(name: str, *, repair: bool = False) -> bytes:
    """Return the contents of a file, or of standard input for `-`. Use `repair` if it may be a pasted stream."""
    lines, data = recordings.Lines(open_input(name)), bytearray()
    for line in recordings.body_of(repaired(lines) if repair else lines):
        data += line
        if len(data) > DEFAULT_LIMITS.max_request_bytes:
            raise DEFAULT_LIMITS.exceeded("max_request_bytes", "the file")
    return bytes(data)


def repaired(lines: Iterable[str]) -> Iterator[str]:
    """Remove colours and indentation, and restore the blank lines that a printing loop left out between events.

    SSE skips a line that it does not know, so a pasted stream would otherwise lose events silently.
    """
    has_name = has_object = False  # what the current event holds so far
    for pasted in lines:
        line = _INDENT.sub("", _COLOUR.sub("", pasted))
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
