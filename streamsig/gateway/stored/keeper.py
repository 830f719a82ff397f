"""The steps that a request takes with the store: expand its history before it is sent, and save its answer."""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from streamsig import protocols
from streamsig.errors import StreamsigError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, dumps, load_object
from streamsig.gateway.attempt import Attempt, ClientRequest
from streamsig.gateway.incoming import Incoming
from streamsig.gateway.replies import EVENT_STREAM, Output
from streamsig.gateway.routing import Route
from streamsig.gateway.settings import Setup
from streamsig.gateway.stored.answer import KeptAnswer
from streamsig.gateway.stored.expansion import Expansion
from streamsig.gateway.stored.lanes import SocketTurn
from streamsig.gateway.stored.shelf import Calls, Entry, Shelf
from streamsig.gateway.stored.short_ids import ShortIds
from streamsig.gateway.stored.turns import History, Turns
from streamsig.limits import UNLIMITED
from streamsig.notes import Notes
from streamsig.protocols.storage import Storage
from streamsig.requests.parsing import ParsedRequest
from streamsig.streams.context import Stamps

log = logging.getLogger("streamsig")


def keeper_for(setup: Setup, incoming: Incoming, socket_turn: SocketTurn | None) -> "Keeper | None":
    """Return None if nothing about the request can be kept, whatever its body holds."""
    may_keep = setup.keeping and (setup.shortens_ids or protocols.get(incoming.client).storage)
    return Keeper(setup, incoming, socket_turn) if may_keep or socket_turn else None


class Keeper:
    """Call `expand`. Then give `pass_on` all that goes to the client, `save` the last outputs, and call `close`."""

    def __init__(self, setup: Setup, incoming: Incoming, socket_turn: SocketTurn | None) -> None:
        self.is_following = False
        """False if the answer can go to the client as it is, which then costs each event nothing."""
        self._setup, self._incoming, self._socket_turn = setup, incoming, socket_turn
        self._protocol = protocols.get(incoming.client)
        self._shelf = Shelf(setup.keeping, incoming)
        self._short_ids = ShortIds(self._shelf, setup.limits) if setup.shortens_ids else None
        self._answer: KeptAnswer | None = None
        self._given = self._expanded = b""  # the request as it came, and with its history
        self._held: list[Output] = []
        self._has_saved = False

    @property
    def backlog(self) -> int:
        """How many bytes of history the next step may have to work through."""
        in_lanes = self._socket_turn.lanes.size if self._socket_turn else 0
        return max(len(self._expanded), self._shelf.bytes_read + in_lanes)

    def expand(self, request: ClientRequest, routes: Sequence[Route], is_only: bool) -> Calls[ClientRequest]:
        """Return the request with all that it names by id and we hold. `is_only` says that there is one upstream."""
        parsed = request.parsed
        self._given = self._expanded = parsed.body
        if storage := self._protocol.storage:
            is_native = any(route.upstream.protocol == self._incoming.client for route in routes)
            fields = parsed.fields
            expanded_id = yield from self._expand_history(storage, fields, is_native, is_only)
            self._plan_answer(storage, fields, expanded_id, is_only)
        body, notes = self._expanded, Notes()
        if self._short_ids:
            body = yield from self._short_ids.lengthened(body, notes)
        if self._short_ids or (self._answer and self._answer.is_for_store):
            yield from self._shelf.renew()
        self.is_following = bool(self._short_ids or self._answer)
        if body is not parsed.body:
            request = replace(request, parsed=ParsedRequest(body, parsed.limits))
        return replace(request, notes=tuple(notes)) if notes else request

    def warm_up(self) -> list[Output]:
        """Return the whole answer, if the client wants none from an upstream."""
        if not (self._socket_turn and self._socket_turn.is_warm_up and self._protocol.storage):
            return []
        return [dict(EVENT_STREAM), self._protocol.storage.empty_answer(load_object(self._given, UNLIMITED))]

    def pass_on(self, outputs: Sequence[Output], attempt: Attempt | None) -> list[Output]:
        """Return the outputs that may leave now. An answer's ending is held, so that it is saved first."""
        if self._short_ids and attempt:
            outputs = [self._short_ids.shortened(output, attempt.stamps or Stamps()) for output in outputs]
        if self._answer and self.is_following:
            passed = self._answer.pass_on(outputs, attempt)
            self.is_following = not self._answer.is_idle
            return passed
        if self._short_ids and self._short_ids.has_entries and attempt and attempt.answer and attempt.answer.has_ended:
            self._held += outputs
            return []
        return list(outputs)

    def save(self, outputs: Sequence[Output], attempt: Attempt | None) -> Calls[list[Output]]:
        """Save what the client has seen and is about to see. Return its last outputs."""
        if not self.is_following:
            return list(outputs)
        passed = self.pass_on(outputs, attempt)
        self._held += passed
        return self.release((yield from self._save()))

    def release(self, is_saved: bool) -> list[Output]:
        """Return what is held."""
        held, self._held = self._held, []
        return held + (self._answer.release(is_saved and self._answer.is_for_store) if self._answer else [])

    def interrupt(self, outputs: Sequence[Output], attempt: Attempt | None) -> list[Output]:
        """Like `save`, for a caller that cannot wait. `close` then saves the answer."""
        return self.pass_on(outputs, attempt) + self.release(is_saved=True)

    def close(self) -> Calls[object]:
        """Save an answer that was abandoned or interrupted."""
        return (yield from self._save()) if self.is_following and not self._has_saved else None

    def _expand_history(self, storage: Storage, fields: JSONObject, is_native: bool, is_only: bool) -> Calls[str]:
        """Return the id of the earlier answer, if its history is now in the request."""
        previous, references = text_at(fields, storage.previous_field), storage.references(fields.get("input"))
        if not (previous or references):
            return ""
        expansion = Expansion(self._turns(storage), storage, self._setup.limits, passes_on=is_native)
        history = self._socket_turn.lanes.history(previous) if self._socket_turn else None
        if previous and not history:
            history = yield from expansion.history(previous, may_be_copy=not is_only)
        if history or references:
            self._expanded = (yield from expansion.request(fields, previous, history)) or self._given
        return previous if history else ""

    def _plan_answer(self, storage: Storage, fields: JSONObject, expanded_id: str, is_only: bool) -> None:
        can_be_kept = not any(map(fields.get, storage.vendors_fields))
        is_for_store = can_be_kept and self._setup.keeping is not None and fields.get("store") in (None, True)
        if self._incoming.operation == "generate" and (is_for_store or self._socket_turn or expanded_id):
            answer = self._answer = KeptAnswer(self._protocol, self._setup.limits)
            answer.is_for_store, answer.is_for_lane = is_for_store, can_be_kept and self._socket_turn is not None
            answer.has_only_upstream, answer.expanded_id = is_only, expanded_id

    def _save(self) -> Calls[bool]:
        """Return False if the answer could not be saved. The client gets it all the same."""
        entries = self._short_ids.entries() if self._short_ids else {}
        is_saved = True
        try:
            if self._answer:
                is_saved = not self._answer.is_too_large
                entries |= yield from self._keep(self._answer)
            if entries:
                yield from self._shelf.put(entries)
        except StreamsigError as error:
            log.warning("an answer was not saved: %s", error.message)
            is_saved = False
        self._has_saved = True
        return is_saved

    def _keep(self, kept: KeptAnswer) -> Calls[dict[str, Entry]]:
        """Give the answer to its lane, and return its entries for the store."""
        storage = self._protocol.storage
        if kept.is_too_large and kept.is_for_store:
            log.warning("an answer was not saved: %s", self._setup.limits.exceeded("max_held_bytes", "it").message)
        if not (storage and (kept.is_for_store or kept.is_for_lane) and (answer := kept.result())):
            return {}
        if self._socket_turn and kept.is_for_lane and answer.get("status") not in ("failed", "cancelled"):
            whole = _history_in(self._expanded, storage)
            history = History(whole.items + answer[storage.output_field], whole.base)
            self._socket_turn.lanes.hold(self._socket_turn.lane, answer["id"], history)
        if not kept.is_for_store:
            return {}
        turns, given = self._turns(storage), _history_in(self._given, storage)
        if not given.base:
            return turns.entries((yield from turns.resent(given.items)), answer, kept.issued_ids())
        turn = (yield from turns.following(given.base, given.items)) if kept.expanded_id else None
        if not turn:  # only a lane or the vendor holds the parent
            whole = _history_in(self._expanded, storage)
            turn = Entry(value=dumps(whole.items), base=dumps(whole.base) if whole.base else b"")
        return turns.entries(turn, answer, kept.issued_ids())

    def _turns(self, storage: Storage) -> Turns:
        return Turns(self._shelf, storage, self._setup.limits)


def _history_in(body: bytes, storage: Storage) -> History:
    """Parse the request again, since translating it has edited its JSON. Most requests never get this far."""
    fields = load_object(body, UNLIMITED)
    return History(storage.inherited(storage.items_in(fields)), text_at(fields, storage.previous_field))
