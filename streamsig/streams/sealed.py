"""Gather the issuer's own blocks for a hosted search, and send them in a `hosted:` carrier."""

from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.provenance.hosted import carry_hosted
from streamsig.streams.blocks import Blocks
from streamsig.streams.budget import RECORD_BYTES


class Sealed:
    """A call waits for its result. Searches that overlap share a carrier, so that their blocks keep their order."""

    def __init__(self, blocks: Blocks, protocol: str) -> None:
        self.held: list[JSONObject] = []
        self._blocks, self._protocol = blocks, protocol
        self._unanswered: dict[str, JSONObject] = {}
        self._held_bytes = 0

    def add_call(self, call_id: str, block: JSONObject) -> None:
        self._hold(block)
        self._unanswered[call_id] = block

    def add_result(self, call_id: str, block: JSONObject) -> None:
        self._hold(block)
        self._unanswered.pop(call_id, None)
        if not self._unanswered:
            self.flush()

    def drop_unanswered(self) -> None:
        """Forget the calls that no result will answer."""
        if self._unanswered:
            self._blocks.context.note("content_dropped", "search", "a search without a result will not be sent back")
            unanswered = set(map(id, self._unanswered.values()))
            self.held = [block for block in self.held if id(block) not in unanswered]

    def flush(self) -> None:
        """Send what is held. Call it before any other output, and at the end of the turn."""
        if self.held:
            carried = carry_hosted(self._protocol, self.held)
            self._blocks.context.budget.release(self._held_bytes)
            self.held, self._unanswered, self._held_bytes = [], {}, 0
            self._blocks.end_reasoning()
            self._blocks.sign(carried)

    def _hold(self, block: JSONObject) -> None:
        size = RECORD_BYTES + len(dumps(block))
        self._blocks.context.budget.hold(size)
        self._held_bytes += size
        self.held.append(block)
