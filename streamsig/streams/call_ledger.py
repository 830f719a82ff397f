"""Keep track of a turn's calls, so that each has an id of its own and a repeated call runs only once."""

from msgspec.structs import replace

from streamsig.conversation import MADE_UP_CALL
from streamsig.errors import excerpt
from streamsig.provenance.call_ids import MARK
from streamsig.streams.calls import StreamedCall
from streamsig.streams.context import Context


class CallLedger:
    def __init__(self, context: Context) -> None:
        self.unclosed: set[StreamedCall] = set()
        self.repeats: dict[StreamedCall, StreamedCall] = {}  # each waits to be compared with the earlier call
        self._by_id: dict[str, StreamedCall] = {}
        self._context = context

    def admit(self, call: StreamedCall) -> bool:
        """Return True if the call can be sent, or False if its id and name repeat, so that its arguments decide."""
        start = call.start
        self.unclosed.add(call)
        earlier = self._by_id.setdefault(start.id, call) if start.id else call
        if earlier is not call and (earlier.start.name, earlier.start.namespace) == (start.name, start.namespace):
            self.repeats[call] = earlier
            return False
        # The next request would cut an id at the mark, which a suffix's first character may complete.
        facts = self._context.request_facts
        if not start.id or earlier is not call or (facts and (start.id in facts.call_ids or MARK in f"{start.id}_")):
            self._replace_id(call)
        return True

    def admit_repeat(self, call: StreamedCall) -> bool:
        """Return True if one of `repeats` is a call of its own. Otherwise end it; it keeps only a new signature."""
        earlier = self.repeats.pop(call)
        if not call.has_same_arguments(earlier):
            self._replace_id(call)
            return True
        self._context.note("content_dropped", "call", f"the call {excerpt(call.start.id)} came twice, and is sent once")
        self.unclosed.discard(call)
        call.waiting = None
        call.settle()
        if call.signature == earlier.signature:
            call.signature = ""
        return False

    def _replace_id(self, call: StreamedCall) -> None:
        if given := call.start.id:
            self._context.note("renamed", "call", f"the id {excerpt(given)} is taken or reserved, and was replaced")
        call.start = replace(call.start, id=MADE_UP_CALL + self._context.stamps.new_id())
