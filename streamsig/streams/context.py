"""What the decoder and the encoder of one stream share: its budget, its stamps, its notes and its request."""

import hashlib
import os
import time
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

from msgspec import Struct

from streamsig.conversation import ToolName
from streamsig.errors import RequestError
from streamsig.formats.conform import Slips, convert
from streamsig.formats.jsonio import JSONObject
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.notes import Note, Notes
from streamsig.streams.silent_cuts import SilentCuts

Shape = TypeVar("Shape")

RECORD_BYTES = 320
"""The memory that a small object costs. It is charged for each one, so that many empty ones reach the limit too."""
_REPLAY_TIME = 1_700_000_000
_MOST_NOTES = 200
_MOST_STOP_SEQUENCES, _LONGEST_STOP_SEQUENCE = 256, 1024  # each delta is searched for each of them


class Budget:
    """How much one stream may still hold back."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.left = limits.max_held_bytes

    def hold(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise self._limits.exceeded("max_held_bytes", "the data held back from the client")

    def release(self, size: int) -> None:
        self.left += size


class HeldText:
    """Text gathered from deltas. It is kept as bytes, because a list of short strings takes ten times the memory.

    The text must fit in what the budget has left, but is not charged to it. A caller that keeps it must charge it.
    """

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._data = bytearray()

    def add(self, text: str) -> None:
        self._data += text.encode("utf-8", "surrogatepass")
        if len(self._data) > self._budget.left:
            self._budget.hold(len(self._data))

    def take(self) -> str:
        """Return the text and forget it."""
        text = self._data.decode("utf-8", "surrogatepass")
        self._data.clear()
        return text


class Stamps:
    """The source of the ids and times that a stream has to make up: random ids and the real time."""

    def new_id(self) -> str:
        return os.urandom(12).hex()

    def id_for(self, name: str) -> str:
        """Return an id for something outside the stream. Asking for it does not change the stream's own ids."""
        return os.urandom(12).hex()

    def now(self) -> int:
        return int(time.time())


class RepeatableStamps(Stamps):
    """Ids that depend only on `seed`, and a fixed time. Use a new one for each stream.

    Seed it with the request's body, so that the turns of one conversation get different ids.
    """

    def __init__(self, seed: bytes = b"") -> None:
        self._hash = hashlib.blake2b(seed, digest_size=12)
        self._seed = self._hash.digest()

    def new_id(self) -> str:
        self._hash.update(b"\0")
        return self._hash.hexdigest()

    def id_for(self, name: str) -> str:
        return hashlib.blake2b(name.encode("utf-8", "surrogatepass"), key=self._seed, digest_size=12).hexdigest()

    def now(self) -> int:
        return _REPLAY_TIME


class RequestFacts(Struct, frozen=True):
    """What a stream needs to know of the request that it answers."""

    tools: Mapping[str, ToolName] = {}
    """The client's tools, keyed by the name that the upstream was given. If relayed, only those renamed."""
    call_ids: Collection[str] = ()
    """The ids in the history. They must not be reused: Claude Code deletes a call whose id it has seen before."""
    reencode: bool = False
    """True if the upstream's bytes cannot be relayed even to a client of the same protocol."""
    carries_in_ids: bool = False
    """True if the client may lose the usual field for signatures, so that they must ride in the ids of calls too."""
    echo: JSONObject = {}
    """The request's own members, for a protocol whose answer repeats them."""
    asks_for_search: bool = False
    """True if the upstream was given a hosted search or fetch tool."""
    is_summary: bool = False
    """True if the client asked for a compaction, and the upstream was asked for a summary in its place."""
    retained: list[JSONObject] | None = None
    """The items that stand before the summary, if the client wants a compacted history instead of a response."""
    argument_names: Mapping[str, Mapping[str, str]] = {}
    """For each tool, by the upstream's name: the client's key for each key that the upstream was given in its place."""
    stop: tuple[str, ...] = ()
    """The client's stop sequences that the upstream was not given, and that the stream must enforce."""
    is_plain: bool = False
    """True if the client expects its text in the first block, because it has no tools and did not enable thinking."""
    hides_reasoning: bool = False
    """True if such a client disabled thinking."""
    needs_signatures: bool = False
    """True if the model wants every signature back, as one that makes images does. Even a plain answer keeps them."""
    hides_usage: bool = False
    """True if a relayed stream has an event for its usage only because the gateway asked for one."""
    sent_body: bytes = b""
    """The upstream's request, if that host cuts a long prompt without saying so."""

    def __post_init__(self) -> None:
        if self.stop and (len(self.stop) > _MOST_STOP_SEQUENCES or max(map(len, self.stop)) > _LONGEST_STOP_SEQUENCE):
            most = f"{_MOST_STOP_SEQUENCES} stop sequences of {_LONGEST_STOP_SEQUENCE} characters"
            raise RequestError("stop", f"at most {most} can be enforced for this upstream")


class Context:
    def __init__(
        self,
        model: str | None = None,
        limits: Limits | None = None,
        request_facts: RequestFacts | None = None,
        stamps: Stamps | None = None,
    ) -> None:
        self.stamps = stamps or Stamps()
        self.model = model
        self.limits = limits or DEFAULT_LIMITS
        self.request_facts = request_facts
        self.budget = Budget(self.limits)
        self.notes = Notes(_MOST_NOTES)
        self.note = self.notes.add
        self.makes_up_id = request_facts is not None
        """Claude Code merges turns that share an id, and some upstreams repeat theirs."""
        sent_body = request_facts and request_facts.sent_body
        self.silent_cuts = SilentCuts(sent_body, self.notes) if sent_body else None

    def convert(
        self, value: object, shape: type[Shape], report_unread: Callable[[type, str, object], None] = lambda *_: None
    ) -> Shape:
        """Return the upstream's JSON as `shape`, in spite of its slips."""
        return convert(value, shape, Slips(self.limits, report_unread, self._note_bad_count))

    def _note_bad_count(self, name: str) -> None:
        note = Note("content_dropped", "usage", f"{name} has a value of the wrong type")
        if note not in self.notes:
            self.note(note.code, note.place, note.message)

    def tool(self, upstream_name: str, namespace: str = "") -> ToolName:
        declared = self.request_facts.tools.get(upstream_name) if self.request_facts else None
        return declared or ToolName(upstream_name, namespace)
