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
_LONG_TOKEN = re.compile(r"[A-Za-z0-9+/_=-]{56,}")


def shorten(value: str) -> str:
    """Return enough of a signature to tell it from another, and never all of it."""
    return f"{value[: min(8, len(value) // 2)]}...({len(value)} chars)"


def redact(text: str) -> str:
    """Shorten anything that may be a signature or a key, because upstreams quote both in their errors."""

    def shorten_secret(match: re.Match[str]) -> str:
        token = match[0]
        is_words = token.islower() and not token.isalnum()  # the path of a link to the vendor's docs
        return token if is_words else shorten(token)

    return _LONG_TOKEN.sub(shorten_secret, text[:_LONGEST_MESSAGE])


def excerpt(value: str) -> str:
    """Return a name from the input, quoted and shortened for a note or an error."""
    return repr(value) if len(value) <= 48 else repr(shorten(value))


class StreamsigError(Exception):
    """The base of all streamsig's errors. `kind` and `status` decide how it is reported to a client."""

    kind: ErrorKind = "server"

    def __init__(self, message: str, *, kind: ErrorKind | None = None, status: int | None = None) -> None:
        self.message = redact(message)
        self.kind = kind or self.kind
        self.status = status or STATUSES[self.kind]
        super().__init__(self.message)


class UsageError(StreamsigError, ValueError):
    """The calling program misused the library."""


class UpstreamError(StreamsigError):
    """The upstream reported a failure. The message is its own wording."""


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

    def __init__(self, field: str, problem: str = "") -> None:
        self.field = redact(field)
        super().__init__(f"{field}: {problem}" if problem else field)
