"""Recorded streams, as people save them."""

import io
import json
from collections.abc import Iterable, Iterator
from itertools import chain

from streamsig import protocols
from streamsig.errors import MalformedError
from streamsig.framing import Framer
from streamsig.limits import DEFAULT_LIMITS

_LONGEST_READ = 64 * 1024


def read_lines(file: io.BufferedReader) -> Iterator[bytes]:
    """As UTF-8 with LF line ends, without the headers of `curl -i`. Each comes as soon as it can be read."""
    encoding = json.detect_encoding(file.peek(4)[:4])
    text = io.TextIOWrapper(file, encoding, errors="surrogateescape")  # a recording may be cut inside a character
    is_in_headers, has_begun = False, False
    try:
        while line := text.readline(_LONGEST_READ):
            if not has_begun:
                is_in_headers = bool(line.strip()) and (is_in_headers or line.startswith("HTTP/"))
                has_begun = bool(line.strip()) and not is_in_headers
            if has_begun:
                yield line.encode(errors="surrogateescape")
    except UnicodeError:
        raise MalformedError(f"the file is not valid {encoding} text") from None


def cleaned(data: bytes) -> bytes:
    return b"".join(read_lines(io.BufferedReader(io.BytesIO(data))))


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
        f"not a recording: it holds no whole event of {', '.join(protocols.NAMES)}" if seen else "the input is empty"
    )
