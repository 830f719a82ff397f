"""The forms in which people save a recording or a request."""

import json

from tests.support.reading import payloads

SAVED_FORMS = {
    "crlf": lambda raw: raw.replace(b"\n", b"\r\n"),
    "bom": lambda raw: b"\xef\xbb\xbf" + raw,
    "utf-16": lambda raw: raw.decode().encode("utf-16"),
    "curl": lambda raw: (
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\ncontent-type: text/event-stream\r\ndate: now\r\n\r\n" + raw
    ),
    "no final blank line": bytes.rstrip,
    "no blank lines": lambda raw: raw.replace(b"\n\n", b"\n"),
    "only the data": lambda raw: b"".join(line for line in raw.splitlines(True) if line.startswith(b"data:")),
    "indented": lambda raw: b"".join(b"    " + line for line in raw.splitlines(True)),
    "coloured": lambda raw: raw.replace(b"data:", b"\x1b[01;31m\x1b[Kdata\x1b[m\x1b[K:"),
    "lines": lambda raw: "\n".join(map(json.dumps, payloads(raw))).encode(),
    "array": lambda raw: json.dumps(payloads(raw), indent=2).encode(),
}
