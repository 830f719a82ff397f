"""Saved turns. Each holds only its new items and names its ancestors, so a conversation's size grows linearly.

A turn is saved as these entries. The first lists the others as its companions.

    NOUN:ID       its new input, its output and its ancestors
    NOUN-body:ID  the rest of its answer, which repeats the request's tools and is read only to be shown
    input:HASH    points to the turn, so that a client that resends this input finds its parent
    item:ID       points to the turn, for each item whose id does not say which turn it belongs to
"""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from streamsig.conversation import MADE_UP_MARK
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import JSONObject, dumps, load_object, loads
from streamsig.gateway.stored.shelf import Calls, Entry, Shelf, digest, name_of
from streamsig.limits import UNLIMITED, Limits
from streamsig.protocols.storage import Storage
from streamsig.requests.parsing import request_too_large

_MOST_ANCESTORS = 32
_STEM_LENGTH = 24
_OUR_ITEM_ID = re.compile(rf"[a-z]+{MADE_UP_MARK}([0-9a-f]{{{_STEM_LENGTH}}})_(?:in)?\d+")


class History(Struct, frozen=True):
    """All that came before a request."""

    items: list[JSONObject]
    base: str = ""
    """The id of a still earlier answer that only its vendor holds."""


def is_ours(given_id: str) -> bool:
    return MADE_UP_MARK in given_id


def our_id(storage: Storage, stem: str) -> str:
    return f"{storage.id_prefix}{MADE_UP_MARK}{stem}"


class Turns:
    def __init__(self, shelf: Shelf, storage: Storage, limits: Limits) -> None:
        self._shelf, self._storage, self._limits = shelf, storage, limits
        self.issued_ids: dict[str, str] = {}
        """The ids that an upstream must be given for some of the items that have been returned."""

    def holds(self, answer_id: str) -> Calls[bool]:
        """It reads the turn's body too, so that a store which drops what is unused keeps both."""
        turn, _ = yield from self._shelf.get([self._name(answer_id), self._body_name(answer_id)])
        return turn is not None

    def answer(self, answer_id: str) -> Calls[JSONObject | None]:
        turn, body = yield from self._shelf.get([self._name(answer_id), self._body_name(answer_id)])
        if not (turn and body):
            return None
        return load_object(body.value, UNLIMITED) | {self._storage.output_field: loads(turn.output, UNLIMITED)}

    def history(self, answer_id: str, has_output: bool = True, names_items: bool = False) -> Calls[History | None]:
        """Return a turn's whole input and its output, or None if the turn or any ancestor is missing."""
        if not ((yield from self.holds(answer_id)) and (chain := (yield from self._chain(self._name(answer_id))))):
            return None
        items: list[JSONObject] = []
        outputs_inherited = [*(turn.follows_output for _, turn in chain[1:]), has_output]
        for (name, turn), is_inherited in zip(chain, outputs_inherited, strict=True):
            items += _named_input(name, turn) if names_items else loads(turn.value, UNLIMITED)
            items += self._output_of(turn) if is_inherited else ()
        return History(items, loads(base) if (base := chain[0][1].base) else "")

    def items(self, item_ids: Iterable[str]) -> Calls[dict[str, JSONObject]]:
        """Return the items that are held, by id."""
        owners = {item_id: self._owner(item_id) for item_id in item_ids}
        unknown = [item_id for item_id, owner in owners.items() if not owner]
        pointers = yield from self._shelf.get(name_of("item", item_id) for item_id in unknown)
        owners |= {item_id: one.value.decode() for item_id, one in zip(unknown, pointers, strict=True) if one}
        names = [name for name in dict.fromkeys(owners.values()) if name]
        with_input = {owner for item_id, owner in owners.items() if item_id.rpartition("_")[2].startswith("in")}
        found: dict[str, JSONObject] = {}
        for name, turn in zip(names, (yield from self._shelf.get(names)), strict=True):
            if turn:
                held = self._output_of(turn) + (_named_input(name, turn) if name in with_input else [])
                found |= {item["id"]: item for item in held if owners.get(text_at(item, "id")) == name}
        return found

    def following(self, parent_id: str, items: list[JSONObject]) -> Calls[Entry | None]:
        """Return the entry for a turn that names its parent, or None if the parent's history is not stored."""
        chain = yield from self._chain(self._name(parent_id))
        yield from self._shelf.renew()  # if a lane gave the history, it has not been read before
        return Entry(value=dumps(items), ancestors=_ancestors(chain), follows_output=True) if chain else None

    def resent(self, items: list[JSONObject]) -> Calls[Entry]:
        """Return the entry for a turn that brought its whole history. It holds only what its parent's input lacks."""
        whole, is_models = dumps(items), self._storage.is_models
        link = name_of("input", digest(whole))
        end = next((at + 1 for at in reversed(range(len(items))) if is_models(items[at])), 0)
        start = next((at + 1 for at in reversed(range(end)) if not is_models(items[at])), 0)
        if start:  # the parent is the turn whose input ended where the model's last turn begins
            parents_link = name_of("input", digest(dumps(items[:start])))
            # Two conversations may begin alike, and the link names only the later one. An item's id is exact.
            parent = next(filter(None, (self._owner(text_at(item, "id")) for item in items[start:end])), "")
            if not parent and (pointer := (yield from self._shelf.get([parents_link]))[0]):
                parent = pointer.value.decode()
            chain = (yield from self._chain(parent)) if parent else []
            if chain and parents_link in chain[-1][1].companions:
                yield from self._shelf.renew()
                return Entry(value=dumps(items[start:]), ancestors=_ancestors(chain), companions=[link])
        return Entry(value=whole, companions=[link])

    def entries(self, turn: Entry, answer: JSONObject, issued_ids: dict[str, str]) -> dict[str, Entry]:
        """Return all that is saved for an answer. `turn` has its input and ancestors."""
        name, body_name = self._name(answer["id"]), self._body_name(answer["id"])
        output = answer[self._storage.output_field]
        item_ids = [text_at(item, "id") for item in output] if self._storage.has_references else []
        pointers = [*turn.companions, *(name_of("item", one) for one in item_ids if one and self._owner(one) != name)]
        turn = replace(turn, issued_ids=dumps(issued_ids)) if issued_ids else turn
        return {
            **dict.fromkeys(pointers, Entry(value=name.encode())),
            body_name: Entry(value=dumps(answer | {self._storage.output_field: []})),
            name: replace(turn, output=dumps(output), companions=[body_name, *pointers]),
        }

    def delete(self, answer_id: str) -> Calls[bool]:
        """Return False if the turn is not held."""
        name, body_name = self._name(answer_id), self._body_name(answer_id)
        turn, body = yield from self._shelf.get([name, body_name])
        if turn or body:
            yield from self._shelf.delete([name, *(turn.companions if turn else [body_name])])
        return bool(turn)

    def _chain(self, name: str) -> Calls[list[tuple[str, Entry]]]:
        """Return a turn and all its ancestors by name, the root first. The list is empty if there is a gap."""
        chain: dict[str, Entry] = {}
        read: dict[str, Entry | None] = {}
        ahead, size, is_inherited = [name], 0, False
        while ahead:
            if (name := ahead[0]) not in read:
                read = dict(zip(ahead, (yield from self._shelf.get(ahead)), strict=True))
            if (turn := read[name]) is None or name in chain:
                return []
            chain[name] = turn
            size += len(turn.value) + (len(turn.output) if is_inherited else 0)
            if size > self._limits.max_request_bytes:
                raise request_too_large(self._limits)
            ahead, is_inherited = turn.ancestors, turn.follows_output
        return list(reversed(chain.items()))

    def _output_of(self, turn: Entry) -> list[JSONObject]:
        self.issued_ids |= loads(turn.issued_ids, UNLIMITED) if turn.issued_ids else {}
        output: list[JSONObject] = loads(turn.output, UNLIMITED)
        return output

    def _name(self, answer_id: str) -> str:
        return name_of(self._storage.noun, answer_id)

    def _body_name(self, answer_id: str) -> str:
        return name_of(f"{self._storage.noun}-body", answer_id)

    def _owner(self, item_id: str) -> str:
        """Return the name of the turn that an item's id names, or "" if it names none."""
        return self._name(our_id(self._storage, found[1])) if (found := _OUR_ITEM_ID.fullmatch(item_id)) else ""


def _ancestors(chain: list[tuple[str, Entry]]) -> list[str]:
    return [name for name, _ in reversed(chain[-_MOST_ANCESTORS:])]


def _named_input(name: str, turn: Entry) -> list[JSONObject]:
    """Return a turn's new input. An item without an id gets one that names the turn."""
    stem = name[-_STEM_LENGTH:] if is_ours(name) else digest(name.encode())[:_STEM_LENGTH]
    return [
        item | {"id": text_at(item, "id") or f"{'msg' if 'role' in item else 'item'}{MADE_UP_MARK}{stem}_in{at}"}
        for at, item in enumerate(loads(turn.value, UNLIMITED))
    ]
