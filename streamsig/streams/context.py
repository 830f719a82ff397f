"""What the decoder and the encoder of one stream share."""

from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec import Struct

from streamsig.conversation import ToolName
from streamsig.formats.jsonio import JSONObject
from streamsig.formats.slips import convert_leniently
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.notes import Note, Notes
from streamsig.streams.budget import Budget
from streamsig.streams.stamps import Stamps

Shape = TypeVar("Shape")

_MOST_NOTES = 200


class RequestFacts(Struct, frozen=True):
    """What a stream needs to know of the request that it answers."""

    tools: Mapping[str, ToolName] = {}
    """The client's tools, keyed by the name that the upstream was given."""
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

    def convert(self, value: object, shape: type[Shape]) -> Shape:
        """Return the upstream's JSON as `shape`, with its harmless slips of type mended."""
        return convert_leniently(value, shape, self.limits, self._note_bad_count)

    def _note_bad_count(self, name: str) -> None:
        note = Note("content_dropped", "usage", f"{name} has a value of the wrong type")
        if note not in self.notes:
            self.note(note.code, note.place, note.message)

    def tool(self, upstream_name: str, namespace: str = "") -> ToolName:
        declared = self.request_facts.tools.get(upstream_name) if self.request_facts else None
        return declared or ToolName(upstream_name, namespace)
