"""Keeps a conversation on one member of a pool, and lets an upstream that has failed rest.

Ciphertext and prompt caches are bound to an account. So the order of a pool's members depends only on their names and
on the request, and every worker and replica finds the same order with nothing stored.
"""

import time
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from hashlib import sha256

from msgspec import Struct

from streamsig.formats.access import objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.gateway.memory import Memory
from streamsig.gateway.routing import Route

_USUAL_REST_SECONDS, _LONGEST_REST_SECONDS = 30.0, 300.0
_FROM_THE_USER = ("", "user", "user_input", "text")  # an item's role, or else its type; Gemini's may have neither


def pools_of(routes: Sequence[Route]) -> list[list[Route]]:
    """Group the routes by pool, each pool at the place of its first member. A route without a pool stands alone."""
    pools: dict[Hashable, list[Route]] = {}
    for route in routes:
        upstream = route.upstream
        pools.setdefault((upstream.pool, upstream.fallback, upstream.search) if upstream.pool else route, []).append(
            route
        )
    return list(pools.values())


def conversation_key(request: JSONObject, history_field: str) -> bytes:
    """Return a hash of what every request of a conversation shares. Codex and Claude Code send a field for that."""
    key = text_at(request, "prompt_cache_key") or text_at(request, "metadata", "user_id")
    return sha256((key or _first_user_text(request.get(history_field))).encode(errors="replace")).digest()


def _first_user_text(history: object) -> str:
    """Only text counts, because a client moves its cache marks, and may resend a string as a list of parts."""
    for item in objects_at(history, ()):
        if (text_at(item, "role") or text_at(item, "type")) in _FROM_THE_USER:
            content = item.get("content") or item.get("parts") or item
            return content if isinstance(content, str) else "".join(text_at(p, "text") for p in objects_at(content, ()))
    return history if isinstance(history, str) else ""


def in_order(members: Sequence[Route], key: bytes) -> list[Route]:
    """This is rendezvous hashing: adding or removing a member moves only that member's own conversations."""
    return sorted(members, key=lambda route: sha256(key + route.upstream.name.encode()).digest())


class Rest(Struct, frozen=True):
    until: float
    is_for_a_limit: bool
    """True after a rate limit or an overload. The upstream is then well, and worth waiting for."""


class Rests:
    """Which upstreams are left alone for now, and for what."""

    def __init__(self) -> None:
        self._rests: Memory[Rest | None] = Memory(_LONGEST_REST_SECONDS)

    def get(self, key: Hashable) -> Rest | None:
        rest = self._rests.get(key)
        return rest if rest and time.monotonic() < rest.until else None

    def begin(self, key: Hashable, headers: Mapping[str, str], is_for_a_limit: bool) -> float:
        """Start a rest as long as the headers of the upstream's error ask, and return its seconds."""
        seconds = min(_seconds_to_wait(headers), _LONGEST_REST_SECONDS)
        self._rests.put(key, Rest(time.monotonic() + seconds, is_for_a_limit))
        return seconds

    def end(self, key: Hashable) -> None:
        self._rests.put(key, None)


def _seconds_to_wait(headers: Mapping[str, str]) -> float:
    for name, seconds_per_unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if (wait := float(headers.get(name, ""))) >= 0:
                return wait * seconds_per_unit
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(mktime_tz(date) - time.time(), 0)
    return _USUAL_REST_SECONDS
