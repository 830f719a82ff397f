"""Hide keys, which upstreams quote in their errors, from clients, logs and recordings."""

import base64
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlsplit
from zlib import crc32

from streamsig.errors import StreamsigError
from streamsig.formats.eventstream import FIRST_BYTES, is_event_stream

_HIDDEN = b"(the key)"
KEY_NAME = re.compile(r"key|token|secret|pass|auth|sig|^code$", re.I)  # of a header or a parameter
_LONG_RUN = re.compile(r"[\w-]{16,}")
_ESCAPE = re.compile(rb"[\\%&]")
_LONGEST_SPELLING = 12  # bytes for one byte of a key; `_spellings` allows no more
# Bedrock's binary frames start with two lengths and their checksum, and end with a checksum of the whole.
_PRELUDE_BYTES, _CHECKSUM_BYTES = 12, 4
_ENCODED_EVENT = re.compile(rb'("bytes": ?")((?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)')


class Secrets:
    """The credentials of a request with this URL and these headers. Any long value in `others` may be one too."""

    def __init__(self, url: str = "", headers: Mapping[str, str] | None = None, others: Iterable[str] = ()) -> None:
        parts = urlsplit(url)
        fields = [*(headers or {}).items(), *parse_qsl(parts.query.replace("+", "%2B"))]
        values = [value.split(" ", 1)[-1] for name, value in fields if KEY_NAME.search(name)]  # drop "Bearer"
        values += [unquote(parts.netloc.rpartition("@")[0]), unquote(parts.password or parts.username or "")]
        values += filter(_LONG_RUN.search, others)
        values = [value for value in values if not _is_placeholder(value)]
        values += [run for value in values for run in _LONG_RUN.findall(value)]  # in case the rest was shortened
        self._values = frozenset(value.encode() for value in values)
        self._lowered = [value.lower() for value in self._values]
        self._longest_match = _LONGEST_SPELLING * max(map(len, self._values), default=0)

    @property
    def is_empty(self) -> bool:
        return not self._values

    def hide(self, data: bytes) -> bytes:
        return _compile(self._values).sub(_HIDDEN, data) if self._may_be_in(data) else data

    def mask(self, data: bytes) -> bytes:
        """Like `hide`, but the length stays the same."""
        return _compile(self._values).sub(lambda found: b"*" * len(found[0]), data) if self._may_be_in(data) else data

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

    def safe_cut(self, data: bytes) -> int:
        """Return how much of a stream's data can be passed to `hide` now. The rest may be the start of a secret."""
        cut = max(data.rfind(b"\n") + 1, len(data) - self._longest_match)
        matches = _compile(self._values).finditer(data)
        return next((match.end() for match in matches if match.start() < cut < match.end()), cut)


class BodyHider:
    """Hides keys in a body that comes in chunks. It holds back an unfinished line or frame, which may end in a key."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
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
        return bytes(frames) + self._secrets.hide(self._take(self._secrets.safe_cut(bytes(self._held))))

    def close(self) -> bytes:
        hide = self._mask if self._frame_size() else self._secrets.hide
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
        mask = self._secrets.mask
        return _ENCODED_EVENT.sub(
            lambda found: found[1] + base64.b64encode(mask(base64.b64decode(found[2]))), mask(data)
        )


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
