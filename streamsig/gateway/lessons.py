"""Remember the mends that worked, for the caller and the conversation that needed them.

A refusal may be about one history, one account or one mistake. So a lesson never reaches another caller, and it reaches
that caller's other conversations only as advice, until three in a row have needed the same cure.
"""

import time
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from hashlib import blake2b
from typing import Any

from msgspec import Struct

from streamsig import protocols
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.gateway.incoming import Incoming
from streamsig.gateway.memory import Memory
from streamsig.gateway.upstreams import Upstream
from streamsig.models import Traits
from streamsig.requests.parsing import ParsedRequest
from streamsig.translate.ladder import Advice
from streamsig.translate.mends import Mend
from streamsig.translate.steps import is_general

_LESSON_SECONDS = 3600  # a host can change, and learning again costs a few refused requests
_HOPELESS_SECONDS = 600
_MOST_FOR_A_CALLER = 512
_ENOUGH_IN_A_ROW = 3
# These servers name themselves in a header of each answer, and ignore what they cannot read instead of refusing it.
_TRAITS_BY_HEADER = {"x-litellm-call-id": {"needs_litellm_fields": True}}
# Agents put a date, a hash or an id in these, which changes with each request.
_VOLATILE = frozenset(
    """system instructions systemInstruction system_instruction metadata client_metadata labels prompt_cache_key
    previous_response_id previous_interaction_id""".split()  # noqa: SIM905
)


class _Lesson(Struct, frozen=True):
    mends: tuple[Mend, ...] = ()
    expiry: float = float("inf")
    count: int = 0
    """How many conversations in a row have needed these mends."""
    failed: frozenset[str] = frozenset()
    """The steps that a search tried in vain. The next one tries the others first."""


class Lessons:
    """What one proxy or transport has learnt. Each caller has its own memory, which no other can fill."""

    def __init__(self, learns: bool) -> None:
        self.learns = learns
        self.by_caller: Memory[Memory[Any]] = Memory(_LESSON_SECONDS)


class Notebook:
    """The lessons that concern one request to one upstream. It costs nothing while its caller has none."""

    def __init__(
        self, lessons: Lessons, incoming: Incoming, parsed: ParsedRequest, upstream: Upstream, model: str
    ) -> None:
        self._lessons, self._incoming, self._parsed, self._upstream = lessons, incoming, parsed, upstream
        self._model, self._recalled = model, _Lesson()
        self._memory = lessons.by_caller.get(self._caller) if lessons.by_caller else None
        self._cured: tuple[str, ...] | None = self._get("cured")

    def shown_traits(self) -> Mapping[str, object]:
        """Return the traits that this upstream's earlier answers showed."""
        return (self._memory.get(self._upstream) if self._memory else None) or {}

    def note_headers(self, headers: Mapping[str, str]) -> None:
        for name, traits in _TRAITS_BY_HEADER.items():
            if name in headers:
                self._own_memory().put(self._upstream, traits)

    def recall(self) -> tuple[Mend, ...]:
        """Return the mends to apply before any refusal."""
        if self._cured is not None:
            streak = self._lesson("streak", self._digests[0]) or _Lesson()
            is_proven = streak.count >= _ENOUGH_IN_A_ROW and not self._conversation.mends
            self._recalled = streak if is_proven else self._conversation
        return self._recalled.mends

    def advice(self) -> Advice:
        return Advice(self._cured or (), self._conversation.failed if self._memory else frozenset())

    def learn(self, mends: tuple[Mend, ...]) -> None:
        """Call this once the upstream has accepted the request with these mends."""
        if mends == self._recalled.mends:
            if self._cured is not None and not mends and self._lesson("streak", self._digests[0]):
                self._put(_Lesson(), "streak", self._digests[0])  # a conversation that needed nothing ends the row
            return
        if not self._lessons.learns:
            return
        hour_from_now, settings = time.monotonic() + _LESSON_SECONDS, self._digests[0]
        streak, cure = self._lesson("streak", settings) or _Lesson(), tuple(filter(is_general, mends))
        count = streak.count if streak.mends == cure else 0
        if not self._conversation.mends and count < _ENOUGH_IN_A_ROW:
            self._put(_Lesson(cure, hour_from_now, count + 1), "streak", settings)
        self._put(_Lesson(mends, min(self._recalled.expiry, hour_from_now)), "conversation", self._digests[-1])
        self._put(tuple(mend.refused for mend in mends), "cured")

    def is_hopeless(self) -> bool:
        return bool(self._memory and self._lesson("hopeless", self._request_digest))

    def give_up(self, tried: Iterable[Mend]) -> None:
        """Call this when no mend has cured the request."""
        if self._lessons.learns:
            earlier, failed = self._conversation, frozenset(mend.refused for mend in tried)
            self._put(_Lesson(earlier.mends, earlier.expiry, failed=failed), "conversation", self._digests[-1])
            self._put(_Lesson(expiry=time.monotonic() + _HOPELESS_SECONDS), "hopeless", self._request_digest)

    @cached_property
    def _caller(self) -> bytes:
        return _digest(self._incoming.for_hooks().key.encode(errors="replace"))

    @cached_property
    def _scope(self) -> Hashable:
        """What is refused depends on the account too, and counting and compacting take fewer fields than answering."""
        incoming = self._incoming
        betas = protocols.get(incoming.client).endpoint.betas
        asked_betas = _digest(incoming.headers.get(betas.header, "").encode(errors="replace")) if betas else b""
        return self._upstream, self._model, incoming.operation, incoming.client, asked_betas

    @cached_property
    def _request_digest(self) -> bytes:
        return _digest(self._parsed.body)

    @cached_property
    def _digests(self) -> list[bytes]:
        """Return a digest of the settings, and then one more for each member of the history."""
        draft = protocols.get(self._incoming.client).fitter(self._parsed.take_fields(), Traits())
        history = draft.request.pop(draft.history_field, None)
        settings = {key: key in _VOLATILE or value for key, value in sorted(draft.request.items())}
        digests = [_digest(dumps([settings, text_at(draft.request, "metadata", "user_id")]))]
        for member in history if isinstance(history, list) and history else [history]:
            digests.append(_digest(digests[-1] + dumps(_unmarked(member))))
        return digests

    @cached_property
    def _conversation(self) -> _Lesson:
        """Return the lesson of the longest refused history that this request's begins with."""
        lessons = (self._lesson("conversation", digest) for digest in reversed(self._digests))
        return next(filter(None, lessons), _Lesson())

    def _lesson(self, *key: Hashable) -> _Lesson | None:
        lesson: _Lesson | None = self._get(*key)
        return lesson if lesson and time.monotonic() < lesson.expiry else None

    def _get(self, *key: Hashable) -> Any:
        return self._memory.get((self._scope, *key)) if self._memory else None

    def _put(self, value: object, *key: Hashable) -> None:
        self._own_memory().put((self._scope, *key), value)

    def _own_memory(self) -> Memory[Any]:
        self._memory = self._lessons.by_caller.renew(self._caller, lambda: Memory(_LESSON_SECONDS, _MOST_FOR_A_CALLER))
        return self._memory


def _digest(data: bytes) -> bytes:
    return blake2b(data, digest_size=16).digest()


def _unmarked(member: object) -> object:
    """Return a message without its cache marks, which move with each turn. A client may wrap a text to mark it."""
    if not isinstance(member, dict):
        return member
    plain: JSONObject = {key: value for key, value in member.items() if "cache" not in key}
    if isinstance(content := plain.get("content"), list):
        parts = plain["content"] = list(map(_unmarked, content))
        if len(parts) == 1 and parts[0] == {"type": "text", "text": (text := text_at(parts[0], "text"))}:
            plain["content"] = text
    return plain
