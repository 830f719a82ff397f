"""Hide keys, which upstreams quote in their errors, from clients, logs and recordings."""

import base64
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit
from zlib import crc32

from streamsig import protocols
from streamsig.errors import StreamsigError
from streamsig.formats.eventstream import FIRST_BYTES, is_event_stream
from streamsig.formats.jsonio import dumps, loads

_HIDDEN = b"(the key)"
# The name of a header or a parameter that holds a credential. `x-author` and `x-max-tokens` do not.
KEY_NAME = re.compile(
    r"(?i:key|token|secret|(?<!by)pass(?:word|wd|phrase|code)?|auth(?:ori[sz]ation|entication)?|sig(?:nature)?"
    r"|credential|cookie|^code$)(?![a-z])|(?i:keys|secrets|credentials)$"
)
# The fields of a request that hold the credentials of an MCP server, a search service, or a provider behind LiteLLM.
_KEY_FIELD = re.compile(
    r"authorization(?:_token)?|api_?key(?:_?string)?|access_?token|aws_(?:secret_access_key|session_token)"
    r"|vertex_credentials|(?:extra_)?headers",
    re.I,
)
_CONTENT_FIELDS = {"properties", *(protocols.get(name).history_field for name in protocols.NAMES)}

_LONG_RUN = re.compile(r"[\w-]{16,}")
_PIECE_OF_A_NAME = re.compile(r"[a-z]{0,20}(?:[A-Z][a-z]{2,20}){0,5}\d{0,4}[a-z]?|[A-Z]{1,15}|20\d{6}|\w{1,3}")
_ORDINARY_TEXT = re.compile(rb"[A-Za-z _-]{1,15}|\d{1,15}|.{1,8}")  # such as `not-needed`, `123456` or `sk-1234`
# A line of an answer that is not a model's output: an error, a comment, or anything but JSON.
_NOT_OUTPUT = re.compile(
    rb'"(?:error\w{0,20}|detail)"\s*:\s*["{\[]|(?:message|msg)"\s*:\s*"|:\s*"error"|\A(?::|(?!.*"\s*:))', re.I
)
_ESCAPE = re.compile(rb"[\\%&]")
_LONGEST_SPELLING = 12  # bytes for one byte of a key; `_spellings` allows no more
# Bedrock's binary frames start with two lengths and their checksum, and end with a checksum of the whole.
_PRELUDE_BYTES, _CHECKSUM_BYTES = 12, 4
_ENCODED_EVENT = re.compile(rb'("bytes": ?")((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)')


class Secrets:
    """The credentials of a request with this URL and these headers. A value in `others` is one if it looks like one."""

    def __init__(self, url: str = "", headers: Mapping[str, str] | None = None, others: Iterable[str] = ()) -> None:
        parts = urlsplit(url)
        fields = [*(headers or {}).items(), *parse_qsl(parts.query.replace("+", "%2B"))]
        values = [value.split(" ", 1)[-1] for name, value in fields if KEY_NAME.search(name)]  # drop "Bearer"
        values += [unquote(parts.netloc.rpartition("@")[0]), unquote(parts.password or parts.username or "")]
        values += filter(_runs_like_keys, others)
        values = [value for value in values if not _is_placeholder(value)]
        values += [run for value in values for run in _runs_like_keys(value)]  # in case the rest was shortened
        self._values = frozenset(value.encode(errors="replace") for value in values)
        self._lowered = [value.lower() for value in self._values]
        self._longest_match = _LONGEST_SPELLING * max(map(len, self._values), default=0)
        self._distinctive = frozenset(value for value in self._values if not _ORDINARY_TEXT.fullmatch(value))

    @property
    def is_empty(self) -> bool:
        return not self._values

    def hide(self, data: bytes) -> bytes:
        return _compile(self._values).sub(_HIDDEN, data) if self._may_be_in(data) else data

    def hide_in_request(self, body: bytes) -> bytes:
        """A key that could be ordinary text stays, because here it more likely is the user's."""
        return _compile(self._distinctive).sub(_HIDDEN, body) if self._may_be_in(body) else body

    def hide_in_answer(self, data: bytes, is_success: bool, keeps_length: bool = False) -> bytes:
        """A key that could be ordinary text stays in the model's output, which a replay must give as it was."""
        if not self._may_be_in(data):
            return data
        hidden = _asterisks if keeps_length else _HIDDEN
        if not is_success or self._distinctive == self._values:
            return _compile(self._values).sub(hidden, data)
        return b"".join(
            _compile(self._values if _NOT_OUTPUT.search(line) else self._distinctive).sub(hidden, line)
            for line in data.splitlines(keepends=True)
        )

    def _may_be_in(self, data: bytes) -> bool:
        """This quick check avoids compiling the pattern, which takes 10 ms for each new key."""
        lowered = data.lower()
        return bool(_ESCAPE.search(data)) or any(value in lowered for value in self._lowered)

    def hide_text(self, text: str) -> str:
        return self.hide(text.encode(errors="replace")).decode(errors="replace")

    def hide_in_error(self, error: StreamsigError) -> None:
        error.message = self.hide_text(error.message)
        error.args = (error.message,)

    def hide_in_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        if not self._may_be_in(" ".join(headers.values()).encode(errors="replace")):
            return dict(headers)
        return {name: self.hide_text(value) for name, value in headers.items()}

    def safe_cut(self, data: bytes | bytearray, new: int) -> int:
        """Return how much of a stream's data can be hidden now. `new` is how many of its bytes have just come."""
        line_end = max(data.rfind(end, max(len(data) - new, 0)) for end in (b"\n", b"\r")) + 1
        if self._distinctive != self._values:  # only a whole line shows whether it is an error
            return line_end
        cut = max(line_end, len(data) - self._longest_match)
        matches = _compile(self._values).finditer(data)
        return next((match.end() for match in matches if match.start() < cut < match.end()), cut)


class BodyHider:
    """Hides keys in a body that comes in chunks. It holds back an unfinished line or frame, which may end in a key."""

    def __init__(self, secrets: Secrets, is_success: bool = True) -> None:
        self._secrets, self._hide = secrets, partial(secrets.hide_in_answer, is_success=is_success)
        self._held = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        """Return the bytes that are now safe to keep."""
        if self._secrets.is_empty:
            return chunk
        self._held += chunk
        frames = bytearray()
        while size := self._frame_size():
            if len(self._held) < size:
                return bytes(frames)
            frames += self._hide_in_frame(self._take(size))
        return bytes(frames) + self._hide(self._take(self._secrets.safe_cut(self._held, len(chunk))))

    def close(self) -> bytes:
        hide = self._mask if self._frame_size() else self._hide
        return hide(self._take(len(self._held)))

    def _frame_size(self) -> int:
        """Return how many bytes the held frame needs, as far as is known, or 0 if no binary frame begins here."""
        prelude = bytes(self._held[:_PRELUDE_BYTES])
        if len(prelude) < _PRELUDE_BYTES:
            return _PRELUDE_BYTES if prelude and prelude[0] in FIRST_BYTES else 0
        return max(int.from_bytes(prelude[:4]), _PRELUDE_BYTES + _CHECKSUM_BYTES) if is_event_stream(prelude) else 0

    def _take(self, size: int) -> bytes:
        taken = bytes(self._held[:size])
        del self._held[:size]
        return taken

    def _hide_in_frame(self, frame: bytes) -> bytes:
        """The lengths stay the same. The checksum is corrected only by the change, so a damaged frame stays damaged."""
        content, checksum = frame[:-_CHECKSUM_BYTES], int.from_bytes(frame[-_CHECKSUM_BYTES:])
        masked = self._mask(content)
        return masked + (checksum ^ crc32(content) ^ crc32(masked)).to_bytes(_CHECKSUM_BYTES)

    def _mask(self, data: bytes) -> bytes:
        mask = partial(self._hide, keeps_length=True)
        return _ENCODED_EVENT.sub(
            lambda found: found[1] + base64.b64encode(mask(base64.b64decode(found[2]))), mask(data)
        )


def without_credential_fields(body: bytes) -> bytes:
    """Return a request without the credentials that its settings and tools hold, as for an MCP server."""
    with suppress(StreamsigError):
        request = loads(body)
        if (cleaned := _without_credentials(request)) != request:
            return dumps(cleaned)
    return body


def _without_credentials(value: Any, is_key: bool = False, is_content: bool = False) -> Any:
    """A history and a schema are content, whatever their fields are called. But a history may add an MCP server."""
    if isinstance(value, list):
        return [_without_credentials(member, is_key, is_content) for member in value]
    if not isinstance(value, dict):
        return _HIDDEN.decode() if is_key and isinstance(value, str) else value
    is_content = is_content and value.get("type") not in ("mcp", "mcp_server")
    return {
        name: _without_credentials(
            member, is_key or bool(not is_content and _KEY_FIELD.fullmatch(name)), is_content or name in _CONTENT_FIELDS
        )
        for name, member in value.items()
    }


def _runs_like_keys(value: str) -> list[str]:
    """Return the long runs that are not names. The name of an app, a beta or a model is words, versions and dates."""
    return [
        run
        for run in _LONG_RUN.findall(value)
        if KEY_NAME.search(run) or not all(map(_PIECE_OF_A_NAME.fullmatch, re.split("[_-]", run)))
    ]


def _asterisks(found: re.Match[bytes]) -> bytes:
    return b"*" * len(found[0])


def _is_placeholder(value: str) -> bool:
    """True for a key such as `none` or `ollama`. Hiding it would garble ordinary words."""
    return len(value) < (8 if value.isalpha() else 6)


@lru_cache(maxsize=64)
def _compile(secrets: frozenset[bytes]) -> re.Pattern[bytes]:
    """Return a pattern that matches each secret in any spelling."""
    longest_first = sorted(secrets, key=len, reverse=True)
    alternatives = [b"".join(map(_spellings, secret)) for secret in longest_first]
    return re.compile(b"|".join(alternatives) or rb"(?!)", re.I)


def _spellings(byte: int) -> bytes:
    """Return a pattern for a byte as it is, or as JSON, a URL or HTML escapes it, perhaps more than once."""
    plain = re.escape(bytes([byte]))
    escapes = [rb"\\{1,4}u00%02x" % byte, rb"%%(?:25){0,2}%02x" % byte, rb"&\#x%x;" % byte, rb"&\#0?%d;" % byte]
    backslashes = b"" if bytes([byte]).isalnum() else rb"\\{0,7}"
    return b"(?:%b%b|%b)" % (backslashes, plain, b"|".join(escapes))
