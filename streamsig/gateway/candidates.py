"""Decides which upstream is tried next, and which of several failures the client is told."""

import logging
from collections.abc import Hashable, Iterator, Sequence

from msgspec import Struct

from streamsig import protocols
from streamsig.errors import (
    MalformedError,
    NoSearchError,
    StreamsigError,
    TruncatedError,
    UnsupportedContentError,
    UpstreamError,
)
from streamsig.gateway.attempt import Attempt, ClientRequest
from streamsig.gateway.pools import Rest, Rests, conversation_key, in_order, pools_of
from streamsig.gateway.replies import Reply
from streamsig.gateway.routing import Route

log = logging.getLogger("streamsig")

_HOW_TO_SEARCH = "To get search, give streamsig an upstream that can run it, marked `search = true` in the routing file"
_LIMIT_KINDS = ("rate_limit", "overloaded")
_TEMPORARY_KINDS = (*_LIMIT_KINDS, "timeout", "server")


class Failed(Struct, frozen=True):
    """An attempt that ended before the client had any content."""

    attempt: Attempt
    error: StreamsigError
    reply: Reply
    """What the client gets for it, unless its stream has started."""

    @property
    def allows_fallback(self) -> bool:
        """False for a bad request, a wrong key outside a pool, and an error that a hook raised about the answer."""
        if self.attempt.answer and not is_upstreams_fault(self.error):
            return False
        is_members_wrong_key = self.error.kind == "authentication" and self.attempt.route.upstream.pool is not None
        return is_members_wrong_key or self.error.kind in (*_TEMPORARY_KINDS, "quota")

    @property
    def is_limit(self) -> bool:
        return self.allows_fallback and self.error.kind in _LIMIT_KINDS

    @property
    def is_plain_500(self) -> bool:
        """Such an error may be about this one request, so it is no reason to keep others from the upstream."""
        return isinstance(self.error, UpstreamError) and (self.error.kind, self.error.status) == ("server", 500)


def is_upstreams_fault(error: StreamsigError | None) -> bool:
    """False for an error that a hook raised, and for a shutdown."""
    return isinstance(error, UpstreamError | TruncatedError | MalformedError)


class Candidates:
    """The routes that one request may take: its usual pool, those for search, the fallbacks, and last those that rest.

    Iterating yields a route to try, or an earlier failure to mend. Report each outcome with `succeed`, `fail` or
    `pass_over`. If the iteration ends, the client gets `most_useful_failure`.
    """

    def __init__(self, routes: Sequence[Route], request: ClientRequest, rests: Rests | None) -> None:
        self._request, self._rests = request, rests if len(routes) > 1 else None
        self._pools = pools_of(routes)
        if len(self._pools) < len(routes):
            key = conversation_key(request.parsed.fields, protocols.get(request.incoming.client).history_field)
            self._pools = [in_order(members, key) for members in self._pools]
        self._unasked = list(routes)
        self._route = routes[0]
        self._failures: list[Failed] = []
        self._refusals: list[Failed] = []  # of a signature, by members of the current pool; they wait to be mended
        self._final: Failed | None = None  # an error that the client must get, whatever failed before it
        self._own_error: NoSearchError | UnsupportedContentError | None = None
        self._was_resting = self._is_mending = self._tries_next_member = self._needs_fallback = False

    def __iter__(self) -> Iterator[Route | Failed]:
        if len(self._unasked) == 1 and not self._route.upstream.pool:  # this saves 2% of a small request
            yield self._unasked.pop()
            return
        for heeds_rests in (True, False):  # the second round asks only those that the first skipped
            for pool in self._pools:
                if self._is_wanted(pool, heeds_rests):
                    yield from self._ask([route for route in pool if route in self._unasked], heeds_rests)
                if self._final:
                    return

    def _is_wanted(self, pool: list[Route], heeds_rests: bool) -> bool:
        if pool is self._pools[0]:
            # Rests are ignored only if all members rest, and one that answered a plain 500 does not.
            return heeds_rests or not any(one.is_plain_500 and one.attempt.route in pool for one in self._failures)
        upstream, needs_search = pool[0].upstream, isinstance(self._own_error, NoSearchError)
        return (upstream.search and needs_search) or (upstream.fallback and self._needs_fallback)

    def _ask(self, members: list[Route], heeds_rests: bool) -> Iterator[Route | Failed]:
        """Yield a pool's members. The one that issued a signature is sought before any goes without reasoning."""
        rests = {route: rest for route in members if heeds_rests and (rest := self._rest_of(route))}
        self._refusals, self._tries_next_member, self._is_mending = [], True, False
        earlier = len(self._failures)
        yield from self._each([route for route in members if route not in rests])
        if self._refusals:
            yield from self._each([route for route, rest in rests.items() if rest.is_for_a_limit])
        if not self._tries_next_member:  # the request itself is the problem, so the other members are no use
            self._unasked = [route for route in self._unasked if route not in members]
            return
        if self._refusals and (limit := next((one for one in self._failures[earlier:] if one.is_limit), None)):
            # The limited member may be the issuer. A history from two accounts would be refused by both for good.
            self._failures[earlier:] = [limit]
            self._unasked = [route for route in self._unasked if route not in members]
        else:
            self._is_mending = True
            yield from self._each(self._refusals)
        self._needs_fallback |= bool(members)

    def _each(self, choices: Sequence[Route | Failed]) -> Iterator[Route | Failed]:
        for choice in choices:
            if not self._tries_next_member:
                return
            self._route = route = choice.attempt.route if isinstance(choice, Failed) else choice
            self._was_resting = bool(self._rest_of(route))
            if route is choice:
                self._unasked.remove(route)
                self._log_move()
            yield choice

    @property
    def has_more(self) -> bool:
        """True if another upstream could take the place of the current one."""
        for route in self._unasked:
            if route.upstream.fallback or route.upstream.pool or not route.upstream.search:
                return True
        return bool(self._refusals)

    def puts_off_mending(self, failed: Failed) -> bool:
        """True if a member refused a signature, which another member may have issued."""
        is_member = self._route.upstream.pool is not None
        return is_member and not self._is_mending and failed.attempt.refused_signature(failed.error)

    def succeed(self) -> None:
        if self._rests and self._was_resting:
            self._rests.end(self._rest_key(self._route))

    def fail(self, failed: Failed) -> None:
        if self.puts_off_mending(failed):
            self._refusals.append(failed)
            return
        self._failures.append(failed)
        self._tries_next_member = failed.allows_fallback
        if not failed.allows_fallback:
            if self._is_fallback or failed.attempt.may_refuse_media(failed.error):
                self._needs_fallback = True
            else:
                self._final = failed
        elif self._rests and not failed.is_plain_500:
            seconds = self._rests.begin(self._rest_key(self._route), failed.reply.headers, failed.is_limit)
            log.warning("%s: %r rests for %.0f seconds", failed.attempt.name, self._route.given, seconds)

    def pass_over(self, error: StreamsigError) -> None:
        """Note that the route cannot take the request. Raises the error unless another route may be tried."""
        self._tries_next_member = False
        if self._is_fallback:
            log.warning("the fallback %r cannot take the request: %r", self._route.given, error.message)
        elif isinstance(error, NoSearchError | UnsupportedContentError):
            self._own_error = error.with_traceback(None)  # its frames would hold the request in a cycle
            self._needs_fallback |= isinstance(error, UnsupportedContentError)
        else:
            raise error

    def most_useful_failure(self) -> Failed:
        """Prefer an error that a retry may cure, then an upstream's own words, then the earlier upstream.

        A fallback's objection to the request says nothing about the first upstream. After its overflow, an agent would
        throw history away for nothing. Raises our own objection to the request if there is nothing better.
        """
        best, own = self._final or max(self._failures, key=_usefulness, default=None), self._own_error
        if best and (self._final or best.allows_fallback or not own):
            return best
        assert own
        advice = f". {_HOW_TO_SEARCH}" if isinstance(own, NoSearchError) else ""
        raise type(own)(own.field, message=own.message + advice)

    @property
    def _is_fallback(self) -> bool:
        return self._route.upstream.fallback and self._needs_fallback and self._route not in self._pools[0]

    def _rest_of(self, route: Route) -> Rest | None:
        return self._rests.get(self._rest_key(route)) if self._rests else None

    def _rest_key(self, route: Route) -> Hashable:
        """Vendors limit each model apart, and counting apart from answering."""
        request = self._request
        return route.upstream, route.model_for(request.model) or request.model, request.incoming.operation == "count"

    def _log_move(self) -> None:
        if earlier := self._refusals or self._failures:
            move = "falling back to" if self._is_fallback else "trying"
            log.warning(
                "%s: %s %r after %r", earlier[-1].attempt.name, move, self._route.given, earlier[-1].error.message
            )


def _usefulness(failed: Failed) -> tuple[bool, ...]:
    is_wrong_key, is_temporary = failed.error.kind == "authentication", failed.error.kind in _TEMPORARY_KINDS
    return failed.allows_fallback, is_temporary, not is_wrong_key, isinstance(failed.error, UpstreamError)
