"""Put the reasoning since the last call into the next call's id, for a client that may lose the usual field."""

from streamsig.provenance.call_ids import IdBlock, with_blocks
from streamsig.provenance.carried import Carried
from streamsig.streams.budget import RECORD_BYTES
from streamsig.streams.context import Context


class IdCarrier:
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
