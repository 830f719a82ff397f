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
        self._unanswered: set[str] = set()
        self._held_bytes = 0

    def add_call(self, call_id: str, block: JSONObject) -> None:
        self._hold(block)
        self._unanswered.add(call_id)

    def add_result(self, call_id: str, block: JSONObject) -> None:
        self._hold(block)
        self._unanswered.discard(call_id)
        if not self._unanswered:
            self.flush()

    def flush(self) -> None:
        """Send what is held. Call it before any other output, and at the end of the turn."""
        if self.held:
            carried = carry_hosted(self._protocol, self.held)
            self._blocks.context.budget.release(self._held_bytes)
            self.held, self._unanswered, self._held_bytes = [], set(), 0
            self._blocks.end_reasoning()
            self._blocks.sign(carried)

    def _hold(self, block: JSONObject) -> None:
        size = RECORD_BYTES + len(dumps(block))
        self._blocks.context.budget.hold(size)
        self._held_bytes += size
        self.held.append(block)
