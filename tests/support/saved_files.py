"""The forms in which people save a recording or a request."""

import json

from tests.support.reading import payloads

METER = b"\r100   742    0   741  100     1    861      1  0:00:01 --:--:--  0:00:01   861"
_METER_TITLE = b"  % Total    % Received % Xferd  Average Speed   Time    Time     Time  Current\n    Dload  Upload\n"
_VERBOSE_HEAD = b"* Connected\n> POST /v1 HTTP/2\r\n> \r\n} [9 bytes data]\n< HTTP/2 200 \r\n< date: now\r\n< \r\n"


def _interrupted(raw, noise):
    return noise.join(raw[at : at + 97] for at in range(0, len(raw), 97))


def _json_lines(raw, separator):
    return separator.join(map(json.dumps, payloads(raw))).encode()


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
    "lines": lambda raw: _json_lines(raw, "\n"),
    "lines with spaces between": lambda raw: _json_lines(raw, "\n  \t\n"),
    "spaces in blank lines": lambda raw: raw.replace(b"\n\n", b"\n  \n"),
    "cr": lambda raw: raw.replace(b"\n", b"\r"),
    "progress meter": lambda raw: _METER_TITLE + METER + _interrupted(raw, METER) + METER + b"\n",
    "curl -v": lambda raw: _VERBOSE_HEAD + _interrupted(raw, b"{ [97 bytes data]\n") + b"* Connection left intact\n",
    "shell prompts": lambda raw: b"""$ curl -d '{"model":"m"}' host\n""" + raw.rstrip() + b"\n$ \n",
    "log lines": lambda raw: raw.replace(b"\n\n", b"\n\n[INFO] got one\n"),
    "array": lambda raw: json.dumps(payloads(raw), indent=2).encode(),
}
