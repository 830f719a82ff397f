"""State that is carried for the client: a hosted search's own blocks, and reasoning in a call's id."""

from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.provenance.call_ids import IdBlock, with_blocks
from streamsig.provenance.carried import Carried
from streamsig.provenance.hosted import carry_hosted
from streamsig.streams.blocks import Blocks
from streamsig.streams.context import RECORD_BYTES, Context


class Sealed:
    """Gathers the issuer's own blocks for a hosted search, and sends them in a `hosted:` carrier.

    A call waits for its result. Searches that overlap share a carrier, so that their blocks keep their order.
    """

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


class IdCarrier:
    """Puts the reasoning since the last call into the next call's id, for a client that may lose the usual field."""

    def __init__(self, context: Context) -> None:
        self.is_on = bool(context.request_facts and context.request_facts.carries_in_ids)
        self._budget = context.budget
        self._blocks: list[IdBlock] = []
        self._held_bytes = 0

    def add(self, carried: Carried, text: str, text_before: int) -> None:
        """Keep a block for the next call. `text_before` counts the characters of the answer so far."""
        if self.is_on:
            size = RECORD_BYTES + len(carried.signature) + len(carried.item_id) + len(text)
            self._budget.hold(size)
            self._held_bytes += size
            self._blocks.append(IdBlock(carried, text, text_before))

    def attach_to(self, call_id: str) -> str:
        """Return the id with the blocks that were kept, and forget them."""
        blocks, self._blocks = self._blocks, []
        self._budget.release(self._held_bytes)
        self._held_bytes = 0
        return with_blocks(call_id, blocks)
