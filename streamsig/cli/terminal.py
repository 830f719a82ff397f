"""The command's input and output."""

import io
import sys
from typing import cast

from streamsig.cli.pasted import repaired
from streamsig.errors import redact
from streamsig.limits import DEFAULT_LIMITS
from streamsig.testing import recordings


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
