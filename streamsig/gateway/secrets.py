"""Hides keys, which upstreams quote in their errors."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlsplit

from streamsig.errors import StreamsigError

_HIDDEN = b"(the key)"
_KEY_NAME = re.compile(r"key|token|secret|pass|auth|sig|^code$", re.I)  # of a header or a parameter
_LONG_RUN = re.compile(r"[\w-]{16,}")
_ESCAPE = re.compile(rb"[\\%&]")
_LONGEST_SPELLING = 12  # bytes for one byte of a key; `_spellings` allows no more


class Secrets:
    """The credentials of a request with this URL and these headers. Any long value in `others` may be one too."""

    def __init__(self, url: str = "", headers: Mapping[str, str] | None = None, others: Iterable[str] = ()) -> None:
        parts = urlsplit(url)
        fields = [*(headers or {}).items(), *parse_qsl(parts.query.replace("+", "%2B"))]
        values = [value.split(" ", 1)[-1] for name, value in fields if _KEY_NAME.search(name)]  # drop "Bearer"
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
