"""Decides which failures allow a fallback, and which of several failures the client is told."""

from msgspec import Struct

from streamsig.errors import MalformedError, StreamsigError, TruncatedError, UpstreamError
from streamsig.gateway.attempt import Attempt
from streamsig.gateway.replies import Reply

_TEMPORARY_KINDS = ("rate_limit", "overloaded", "timeout", "server")


class Failed(Struct, frozen=True):
    """An attempt that ended before the client had any content."""

    attempt: Attempt
    error: StreamsigError
    reply: Reply
    """What the client gets for it, unless its stream has started."""

    @property
    def allows_fallback(self) -> bool:
        """False for a bad request, a wrong key, and an error that a hook raised about the answer."""
        is_bad_answer = isinstance(self.error, UpstreamError | TruncatedError | MalformedError)
        return (is_bad_answer or not self.attempt.answer) and self.error.kind in (*_TEMPORARY_KINDS, "quota")


def most_useful(failures: list[Failed]) -> Failed:
    """Prefer an error that a retry may cure, then an upstream's own words, then the earlier upstream.

    A fallback's objection to the request says nothing about the first upstream. After its overflow, an agent would
    throw history away for nothing.
    """

    def rank(failed: Failed) -> tuple[bool, ...]:
        error = failed.error
        return failed.allows_fallback, error.kind in _TEMPORARY_KINDS, isinstance(error, UpstreamError)

    return max(failures, key=rank)
