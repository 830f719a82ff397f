"""Write Amazon's binary event stream, as Bedrock does."""

import base64
import json
import struct
from zlib import crc32


def text_header(name, value):
    return bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value.encode())) + value.encode()


def prelude(size, header_size):
    lengths = struct.pack(">II", size, header_size)
    return lengths + crc32(lengths).to_bytes(4)


def message(headers, payload):
    start = prelude(len(headers) + len(payload) + 16, len(headers)) + headers + payload
    return start + crc32(start).to_bytes(4)


CHUNK_HEADERS = text_header(":event-type", "chunk") + text_header(":message-type", "event")


def chunk(data, headers=CHUNK_HEADERS):
    return message(headers, json.dumps({"bytes": base64.b64encode(data).decode(), "p": "abcde"}).encode())


def exception(name, text):
    headers = text_header(":exception-type", name) + text_header(":message-type", "exception")
    return message(headers, json.dumps({"message": text}).encode())


def frames_of(sse):
    """Return a frame for each event of an SSE stream."""
    return [chunk(line.removeprefix(b"data: ")) for line in sse.splitlines() if line.startswith(b"data: ")]
