"""Decides which upstream is tried next, and which of several failures the client is told."""

import logging
from collections.abc import Iterator, Sequence

from msgspec import Struct

from streamsig.errors import (
    MalformedError,
    NoSearchError,
    StreamsigError,
    TruncatedError,
    UpstreamError,
)
from streamsig.gateway.attempt import Attempt
from streamsig.gateway.replies import Reply
from streamsig.gateway.routing import Route

log = logging.getLogger("streamsig")

_HOW_TO_SEARCH = "To get search, give streamsig an upstream that can run it, marked `search = true` in the routing file"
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
        is_bad_answer = is_upstreams_fault(self.error)
        return (is_bad_answer or not self.attempt.answer) and self.error.kind in (*_TEMPORARY_KINDS, "quota")


def is_upstreams_fault(error: StreamsigError | None) -> bool:
    """False for an error that a hook raised, and for a shutdown."""
    return isinstance(error, UpstreamError | TruncatedError | MalformedError)


class Candidates:
    """The routes that one request may take. After the first, it takes those for search or the fallbacks."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self.failures: list[Failed] = []
        self._routes = routes
        self._no_search: NoSearchError | None = None

    def __iter__(self) -> Iterator[Route]:
        yield self._routes[0]
        for route in self._routes[1:]:
            if self.failures and not self.failures[0].allows_fallback:
                return
            if route.upstream.fallback if self.failures else route.upstream.search:
                yield route

    def has_fallback_after(self, route: Route) -> bool:
        return route is not self._routes[-1] and self._routes[-1].upstream.fallback

    def log_fallback_to(self, route: Route) -> None:
        if self.failures:
            last = self.failures[-1]
            log.warning("%s: falling back to %r after %r", last.attempt.name, route.given, last.error.message)

    def pass_over(self, route: Route, error: StreamsigError) -> None:
        """Note that the route cannot take the request. Raises the error unless another route may be tried."""
        if self.failures:
            log.warning("the fallback %r cannot take the request: %r", route.given, error.message)
        elif isinstance(error, NoSearchError):
            self._no_search = error
        else:
            raise error

    def most_useful_failure(self) -> Failed:
        """Prefer an error that a retry may cure, then an upstream's own words, then the earlier upstream.

        A fallback's objection to the request says nothing about the first upstream. After its overflow, an agent would
        throw history away for nothing. Raises NoSearchError if no upstream could be asked.
        """
        if self._no_search and not self.failures:
            raise NoSearchError(self._no_search.field, message=f"{self._no_search.message}. {_HOW_TO_SEARCH}")
        return max(self.failures, key=_usefulness)


def _usefulness(failed: Failed) -> tuple[bool, ...]:
    return failed.allows_fallback, failed.error.kind in _TEMPORARY_KINDS, isinstance(failed.error, UpstreamError)
