"""Put what a request names by id in its place. An id of ours that is not found is an error, never a shorter history."""

from streamsig.errors import StreamsigError, excerpt
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.gateway.stored.shelf import Calls, StoreError
from streamsig.gateway.stored.turns import History, Turns, is_ours
from streamsig.limits import Limits
from streamsig.protocols.storage import Storage
from streamsig.requests.parsing import request_too_large

_ADVICE = "It has expired, was deleted, or was never saved. Set `store` to false, and send the whole history."


class Expansion:
    """`passes_on` says that an upstream speaks the client's protocol, and so may know the ids that are not ours."""

    def __init__(self, turns: Turns, storage: Storage, limits: Limits, passes_on: bool) -> None:
        self._turns, self._storage, self._limits, self._passes_on = turns, storage, limits, passes_on

    def history(self, answer_id: str, may_be_copy: bool) -> Calls[History | None]:
        """Return None if the id is left to the upstream. `may_be_copy` says that we may hold an upstream's answer."""
        if self._is_upstreams(answer_id):
            try:
                if not (may_be_copy and (yield from self._turns.holds(answer_id))):
                    return None
                history = yield from self._turns.history(answer_id)
            except StoreError:  # the upstream has the original
                return None
        else:
            history = yield from self._turns.history(answer_id)
        if history is None:
            raise self._storage.missing_previous(answer_id)
        return history

    def request(self, fields: JSONObject, previous_id: str, history: History | None) -> Calls[bytes | None]:
        """Return the request with `history` before its input, and its references resolved. None means no change."""
        storage, earlier = self._storage, history.items if history else []
        items = earlier + storage.items_in(fields)
        if not ((yield from self.resolve(items, previous_id, inherited=len(earlier))) or history):
            return None
        if issued := self._turns.issued_ids:
            items = [item | {"id": issued[item["id"]]} if text_at(item, "id") in issued else item for item in items]
        expanded = fields | {"input": items}
        if history:
            del expanded[storage.previous_field]
            expanded |= {storage.previous_field: history.base} if history.base else {}
        return dumps(expanded)

    def resolve(self, items: list[JSONObject], previous_id: str, inherited: int) -> Calls[bool]:
        """Replace the references that we hold, in place. Return True if there was one.

        The first `inherited` items are the history of `previous_id`, so a missing one is a gap in that.
        """
        references = self._storage.references(items)
        needed = {
            at
            for at, item_id in references.items()
            if not (self._is_upstreams(item_id) or self._storage.stands_alone(items[at]))
        }
        try:
            found = yield from self._turns.items(references.values())
        except StoreError:
            if needed:
                raise
            return False
        sizes = {item_id: len(dumps(item)) for item_id, item in found.items()}
        if sum(sizes.get(item_id, 0) for item_id in references.values()) > self._limits.max_request_bytes:
            raise request_too_large(self._limits)
        for at, item_id in references.items():
            if item_id in found:
                items[at] = found[item_id]
            elif at in needed:
                missing = StreamsigError(f"Item with id {excerpt(item_id)} not found. {_ADVICE}", kind="not_found")
                raise self._storage.missing_previous(previous_id) if at < inherited else missing
        return bool(found)

    def _is_upstreams(self, given_id: str) -> bool:
        return self._passes_on and not is_ours(given_id)
