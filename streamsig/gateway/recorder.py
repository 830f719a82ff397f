"""Save each exchange with an upstream as a HAR 1.2 file of one entry.

The entry has two fields of our own, which are a stored format: `_client` is a `SavedClient`, and `_seed` is the seed.
"""

import base64
import codecs
import hashlib
import json
import logging
import os
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from streamsig.conversation import MADE_UP_CALL
from streamsig.errors import StreamsigError
from streamsig.formats.jsonio import JSONObject
from streamsig.gateway.incoming import Incoming
from streamsig.gateway.secrets import BodyHider, Secrets, without_credential_fields

log = logging.getLogger("streamsig")

SEED_HEADER = "streamsig-replay-seed"
"""Marks a replayed response. Its value seeds the ids that streamsig makes up, so that each replay gives the same."""
NO_GUESSES_HEADER = "streamsig-replay-no-guesses"
"""Marks a replayed refusal that no search for a mend followed. A guess would take the answer to another request."""
ORIGINAL_EXTENSION = "streamsig_original"
"""The extension of an httpx request in which a replay is given its `OriginalRequest`."""
RELAY = "relay"
"""The operation of a request that goes to the upstream unchanged, such as one for a stored answer."""
RECORDED_NAME = re.compile(r"\d{8}T\d{6}\.\d{6}-[0-9a-f]{8}\.har")
BINARY_TYPES = ("application/vnd.amazon.eventstream", "application/octet-stream")

# Other headers, and other parameters of the query, may hold keys, cookies and account details.
_KEPT_HEADERS = """content-type retry-after retry-after-ms request-id x-request-id x-should-retry x-amzn-errortype
    x-amzn-requestid""".split()  # noqa: SIM905
_KEPT_PARAMETERS = ("alt",)
_MADE_UP_ID = re.compile(MADE_UP_CALL.encode() + rb"[A-Za-z0-9]+")
_MESSAGE_FIELDS = {"httpVersion": "HTTP/1.1", "cookies": [], "headersSize": -1, "bodySize": -1}  # HAR requires them


def seed_of(request: bytes) -> str:
    """Return the seed for a request's answer. It is the same in each run, and differs in each turn."""
    numbers: dict[bytes, int] = {}  # the made-up ids of a live run are random, so only their order counts
    numbered = _MADE_UP_ID.sub(
        lambda found: b"%b%d" % (MADE_UP_CALL.encode(), numbers.setdefault(found[0], len(numbers))), request
    )
    return hashlib.sha256(numbered).hexdigest()[:32]


class SavedClient(NamedTuple):
    """What a recording holds of a client's request."""

    id: str
    """All the upstream's requests that were sent for it share this."""
    operation: str
    """The protocol and the operation that its URL named. The URL itself may hold a key."""
    model: str
    body: bytes


class OriginalRequest:
    """The client's request for which the gateway calls an upstream. Recordings are saved and found by it."""

    def __init__(self, incoming: Incoming, model: str, body: bytes) -> None:
        self._secrets = Secrets(headers={f"key {number}": key for number, key in enumerate(incoming.keys())})
        operation = f"{incoming.client} {incoming.operation or RELAY}"
        self.saved = SavedClient(os.urandom(8).hex(), operation, model, self.without_credentials(body))

    def without_credentials(self, body: bytes) -> bytes:
        return self._secrets.hide_in_request(without_credential_fields(body))


class Recorder:
    """Writes one exchange as it happens, with its keys hidden. Only the file's owner can read it.

    Each write replaces the end of the JSON, so the file is complete whenever the stream or the process stops. The file
    is opened for each write, so that streams hold no descriptors and leave nothing to close.
    """

    def __init__(
        self, folder: Path, url: str, request: bytes, secrets: Secrets, original: OriginalRequest, method: str = "POST"
    ) -> None:
        self._started = datetime.now(UTC)
        self._path = folder / f"{self._started:%Y%m%dT%H%M%S.%f}-{os.urandom(4).hex()}.har"
        self._secrets = secrets
        client = original.saved
        self._request_fields = {
            "_client": client._asdict() | {"body": _as_text(secrets.hide_in_request(client.body))},
            "_seed": seed_of(request),
            "request": _describe_request(method, url, original.without_credentials(request), secrets),
        }
        self._hider = BodyHider(secrets)
        self._text: _Text | _Base64 = _Text()
        self._body_size = 0
        self._end_offset = 0  # where the replaceable end of the JSON starts
        self._has_begun = self._is_stopped = False

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._has_begun, self._hider = True, BodyHider(self._secrets, 200 <= status < 300)
        if seed := headers.get(SEED_HEADER):  # the answer is itself a replay, and this seeded its ids
            self._request_fields["_seed"] = seed
        headers = self._secrets.hide_in_headers(headers)
        media_type = headers.get("content-type", "")
        content = {"mimeType": media_type}
        if media_type.startswith(BINARY_TYPES):
            self._text, content["encoding"] = _Base64(), "base64"
        response = {
            "status": status,
            "statusText": "",
            **_MESSAGE_FIELDS,
            "headers": _pairs({name: headers[name] for name in _KEPT_HEADERS if name in headers}),
            "redirectURL": "",
            "content": content | {"text": ""},
        }
        waited = round((datetime.now(UTC) - self._started).total_seconds() * 1000)
        entry = {
            "startedDateTime": self._started.isoformat(),
            "time": waited,
            "timings": {"send": 0, "wait": waited, "receive": 0},
            "cache": {},
            **self._request_fields,
            "response": response,
        }
        archive = {"log": {"version": "1.2", "creator": {"name": "streamsig", "version": "1"}, "entries": [entry]}}
        self._append(json.dumps(archive, indent=1).rpartition('"')[0])  # up to the inside of the body's string

    def write(self, chunk: bytes) -> None:
        self._append_body(self._hider.feed(chunk))

    def close(self, failure: StreamsigError | None) -> None:
        """A broken connection is recorded as browsers do it: in `_error`, and with status 0 if no answer had begun."""
        if rest := self._hider.close():
            self._append_body(rest)
        if failure:
            if not self._has_begun:
                self.begin(0, {})
            self._append("", f', "_error": {json.dumps(self._secrets.hide_text(failure.message))}')

    def _append_body(self, data: bytes) -> None:
        self._body_size += len(data)
        self._append(self._text.encode(data))

    def _append(self, text: str, last_fields: str = "") -> None:
        if self._is_stopped:
            return
        end = f'{self._text.pending()}", "size": {self._body_size}}}{last_fields}}}}}]}}}}\n'
        try:
            with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.seek(self._end_offset)
                file.write((text + end).encode("ascii"))
                file.truncate()
        except OSError as error:  # a full disk must not cost the client its answer
            log.warning("stopped recording %s: %s", self._path.name, error.strerror)
            self._is_stopped = True
        self._end_offset += len(text)


class _Text:
    """Encodes chunks as the inside of a JSON string. A byte that is not UTF-8 is kept as a lone surrogate."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")

    def encode(self, chunk: bytes) -> str:
        return json.dumps(self._decoder.decode(chunk))[1:-1]

    def pending(self) -> str:
        """Return the bytes of an unfinished character, which the next chunk will write again."""
        return json.dumps(self._decoder.getstate()[0].decode(errors="surrogateescape"))[1:-1]


class _Base64:
    """Like `_Text`, for a binary body."""

    def __init__(self) -> None:
        self._rest = b""

    def encode(self, chunk: bytes) -> str:
        data = self._rest + chunk
        end = len(data) - len(data) % 3
        self._rest = data[end:]
        return base64.b64encode(data[:end]).decode()

    def pending(self) -> str:
        return base64.b64encode(self._rest).decode()


def _describe_request(method: str, url: str, body: bytes, secrets: Secrets) -> JSONObject:
    parts = urlsplit(secrets.hide_text(url))
    query = {name: value for name, value in parse_qsl(parts.query) if name in _KEPT_PARAMETERS}
    return {
        "method": method,
        "url": parts._replace(netloc=parts.netloc.rpartition("@")[2], query=urlencode(query), fragment="").geturl(),
        **_MESSAGE_FIELDS,
        "headers": _pairs({"content-type": "application/json"}),
        "queryString": _pairs(query),
        "postData": {"mimeType": "application/json", "text": _as_text(secrets.hide_in_request(body))},
    }


def _as_text(body: bytes) -> str:
    return body.decode(errors="surrogateescape")


def _pairs(fields: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in fields.items()]
