"""Every exception that streamsig raises or reports."""

import re
from typing import Literal, TypeAlias

ErrorKind: TypeAlias = Literal[
    "invalid_request",
    "context_overflow",
    "authentication",
    "permission",
    "not_found",
    "too_large",
    "rate_limit",
    "quota",
    "timeout",
    "overloaded",
    "server",
]

STATUSES: dict[ErrorKind, int] = {
    "invalid_request": 400,
    "context_overflow": 400,
    "authentication": 401,
    "permission": 403,
    "not_found": 404,
    "too_large": 413,
    "rate_limit": 429,
    "quota": 429,
    "timeout": 504,
    "overloaded": 503,
    "server": 500,
}

_LONGEST_MESSAGE = 8000
_SHORTEST_SECRET = 32  # for a token with no known prefix
_LONGEST_ID = 55
_SEPARATORS = r"+/_=%\\-"  # percent signs and backslashes, because a secret may be quoted from a URL or from JSON
_TOKEN = re.compile(rf"[A-Za-z0-9{_SEPARATORS}]{{16,}}")
_PIECE = re.compile(rf"[^{_SEPARATORS}]+")
_WORD = re.compile(r"[a-z]{0,20}(?:[A-Z]{1,5}[a-z]{2,20}){0,12}[A-Z]{0,3}\d{0,3}|[A-Z]{1,15}|\d{1,13}|\w{1,7}")
_KEY_PREFIX = re.compile(r"(?<![A-Za-z0-9])(?:c?sk[-_]|gsk_|hf_|AIza|AKIA|ASIA|ABSK)")
_ID_PREFIX = re.compile(r"(?:req|msg|resp|rs|fc|call|toolu|srvtoolu|chatcmpl|org|proj|file)[-_]")


def shorten(value: str) -> str:
    """Return enough of a signature to tell it from another, and never all of it."""
    return f"{value[: min(8, len(value) // 2)]}...({len(value)} chars)"


def redact(text: str) -> str:
    """Shorten anything that may be a signature or a key, because upstreams quote both in their errors."""
    return _TOKEN.sub(lambda match: shorten(match[0]) if _is_secret(match[0]) else match[0], text[:_LONGEST_MESSAGE])


def _is_secret(token: str) -> bool:
    """False for what a reader needs: the id of a request or call, and words, as in a link, a field or a model."""
    if _KEY_PREFIX.search(token):
        return True
    if len(token) < _SHORTEST_SECRET or (len(token) <= _LONGEST_ID and _ID_PREFIX.match(token)):
        return False
    return not all(_WORD.fullmatch(piece) for piece in _PIECE.findall(token))


def excerpt(value: str) -> str:
    """Return a name from the input, quoted and shortened for a note or an error."""
    return repr(value) if len(value) <= 48 else repr(shorten(value))


class StreamsigError(Exception):
    """The base of all streamsig's errors. `kind` and `status` decide how it is reported to a client."""

    kind: ErrorKind = "server"

    def __init__(
        self,
        message: str,
        *,
        kind: ErrorKind | None = None,
        status: int | None = None,
        retry_after: float | None = None,
    ) -> None:
        self.message = redact(message)
        self.kind = kind or self.kind
        if self.kind not in STATUSES:
            raise UsageError(f"{excerpt(str(kind))} is no kind of error; the kinds are {', '.join(STATUSES)}")
        self.status = status or STATUSES[self.kind]
        if self.status not in range(400, 600):  # a server cannot send 999, and a client takes 200 for success
            self.status = 502
        self.retry_after = retry_after
        """The seconds to wait before a retry, if the upstream's error gave them."""
        super().__init__(self.message)


class UsageError(StreamsigError, ValueError):
    """The calling program misused the library."""


class UpstreamError(StreamsigError):
    """The upstream reported a failure. The message is its own wording."""

    codes: tuple[str, ...] = ()
    param: str = ""
    """The place in the request that the upstream blamed, if it gave one beside its message."""


class FailedStopError(UpstreamError):
    """The upstream ended its turn in the usual way, with a stop reason that means failure."""


class MalformedError(StreamsigError):
    """The input does not follow its protocol."""


class InvalidJSONError(MalformedError):
    """The input is not JSON at all."""


class TruncatedError(StreamsigError):
    """The input ended, or the connection did, before the turn was over."""


class LimitError(StreamsigError):
    """The input went past one of `Limits`, which the message names."""


class SignatureError(StreamsigError, ValueError):
    """A value does not have the shape of the signature or carrier that it should be."""

    kind = "invalid_request"


class RequestError(StreamsigError):
    """A client's request is malformed, or holds something that the upstream cannot be given."""

    kind = "invalid_request"

    def __init__(self, field: str, problem: str = "", *, message: str = "") -> None:
        """The message is the field and the problem, unless `message` gives a wording that clients look for."""
        self.field = redact(field)
        super().__init__(message or (f"{field}: {problem}" if problem else field))


class NoSearchError(RequestError):
    """The request needs a web search or fetch that this upstream cannot run as asked. Another upstream may."""


class UnsupportedContentError(RequestError):
    """The request is well formed, but holds content that this upstream cannot take. A fallback may serve it."""
