"""Stored responses: how a request names them, how they are listed, and how one is collected from its stream."""

import re
from collections import defaultdict
from io import StringIO

from streamsig.conversation import MADE_UP_MARK
from streamsig.errors import RequestError, StreamsigError, excerpt
from streamsig.events import Usage
from streamsig.formats.access import object_at, objects, text_at
from streamsig.formats.jsonio import JSONObject, dumps, load_object
from streamsig.limits import UNLIMITED
from streamsig.protocols.endpoint import Query
from streamsig.protocols.openai import usage_body
from streamsig.protocols.responses.echo import echoed
from streamsig.protocols.responses.native import is_models
from streamsig.protocols.storage import Storage, Transcript
from streamsig.provenance.carried import RESPONSES, UNSIGNED, Carried, is_carried
from streamsig.requests.parsing import typed
from streamsig.streams.codec import named_frame
from streamsig.streams.context import RECORD_BYTES, Stamps

_USUAL_PAGE, _LONGEST_PAGE = 20, 100
_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "error")
_REFERENCE_TYPES = ("item_reference", None)
_ID_PREFIX = re.compile(r"[a-z]{1,8}(?=_)")
# The id of any other item, such as a hosted tool's call, means something to its issuer, and must return to it.
_RENAMED_KINDS = ("message", "reasoning", "function_call", "custom_tool_call")
# For each kind of delta: the item's list of parts, the event's index into it, the part's type, and its text's key.
_TEXT_DELTAS = {
    "response.output_text.delta": ("content", "content_index", "output_text", "text"),
    "response.refusal.delta": ("content", "content_index", "refusal", "refusal"),
    "response.reasoning_text.delta": ("content", "content_index", "reasoning_text", "text"),
    "response.reasoning.delta": ("content", "content_index", "reasoning_text", "text"),
    "response.reasoning_summary_text.delta": ("summary", "summary_index", "summary_text", "text"),
}


class _Slot:
    """One item of the answer. `id` is the one that we gave it, or empty if it keeps its own."""

    def __init__(self, item: JSONObject, item_id: str, is_done: bool) -> None:
        self.item, self.id, self.issued_id = item, item_id, ""
        self.is_done = is_done
        self.size = 0
        self.texts: defaultdict[tuple[str, str], StringIO] = defaultdict(StringIO)  # by event type and part index

    def rename(self, item: JSONObject) -> None:
        if not self.id:
            return
        ciphertext = text_at(item, "encrypted_content") if item.get("type") == "reasoning" else ""
        if ciphertext and not is_carried(ciphertext):  # it is valid only under the issuer's id, so it carries that id
            item["encrypted_content"] = Carried(RESPONSES, ciphertext, text_at(item, "id")).value
        self.issued_id, item["id"] = text_at(item, "id"), self.id

    def half_written(self) -> JSONObject:
        parts: defaultdict[str, list[JSONObject]] = defaultdict(list)
        for (kind, _), text in self.texts.items():
            field, _, part_type, key = _TEXT_DELTAS[kind]
            annotations: JSONObject = {"annotations": []} if part_type == "output_text" else {}
            parts[field].append({"type": part_type, key: text.getvalue(), **annotations})
        if self.item["type"] == "reasoning":  # its signature never came, and no upstream can look the item up
            return self.item | parts | {"encrypted_content": UNSIGNED.value}
        return self.item | parts | {"status": "incomplete"}


class ResponsesTranscript(Transcript):
    def __init__(self) -> None:
        super().__init__()
        self._response: JSONObject = {}
        self._slots: dict[int, _Slot] = {}  # by the number that ends our id for the item
        self._count = 0
        self._last_named: object = None
        self._last_slot: _Slot | None = None
        # Some hosts give every item one index, some give them one id, and some change an item's id in each event.
        self._by_place: dict[tuple[int | None, str], _Slot] = {}

    def take(self, event: JSONObject, size: int) -> None:
        kind = text_at(event, "type")
        if "item_id" in event or kind in _TEXT_DELTAS:
            self._take_part(kind, event)
        elif isinstance(item := event.get("item"), dict):
            self._take_item(item, event, size, is_done=kind != "response.output_item.added")
        elif isinstance(response := event.get("response"), dict):
            self._take_response(response)
        elif kind == "error" and not self.has_ended:  # `response.failed` may not follow
            error = object_at(event, "error") or event
            self._response |= {"status": "failed", "error": {key: error.get(key) for key in ("code", "message")}}
        self.has_ended |= kind in _ENDINGS

    def take_whole(self, answer: JSONObject) -> None:
        self._take_response(answer)
        self.has_ended = True

    def issued_ids(self) -> dict[str, str]:
        """Reasoning without ciphertext may be stored by a host that does not say so. Its neighbours' ids matter too."""
        slots = self._slots.values()
        if not (self.is_native and any(slot.is_done and _is_bare_reasoning(slot.item) for slot in slots)):
            return {}
        return {slot.id: slot.issued_id for slot in slots if slot.issued_id}

    def forget(self) -> None:
        self._by_place = {place: slot for place, slot in self._by_place.items() if not slot.is_done}
        self._slots, self.size = {}, 0
        for slot in self._by_place.values():
            slot.texts.clear()

    def result(self) -> JSONObject:
        """The last event's output may lack items: a failure leaves out the open one, and some hosts repeat none."""
        repeated = [item for _, item in objects(self._response, "output")]
        streamed = [
            slot.item if slot.is_done else slot.half_written()
            for slot in self._slots.values()
            if slot.is_done or slot.item.get("type") in ("message", "reasoning")
        ]
        response = self._response | {"output": repeated if len(repeated) >= len(streamed) else streamed}
        return response if self.has_ended else response | {"status": "cancelled"}

    def _take_part(self, kind: str, event: JSONObject) -> None:
        named = event.get("output_index"), event.get("item_id")
        if named != self._last_named or not self._last_slot:  # most events are about the same item as the one before
            self._last_named, self._last_slot = named, self._find(event, text_at(event, "item_id"))
        if not (slot := self._last_slot):
            return
        if slot.id:
            event["item_id"] = slot.id
        if (place := _TEXT_DELTAS.get(kind)) and isinstance(text := event.get("delta"), str):
            slot.texts[kind, str(event.get(place[1]))].write(text)
            slot.size += len(text)
            self.size += len(text)

    def _take_item(self, item: JSONObject, event: JSONObject, size: int, is_done: bool) -> None:
        given_id = text_at(item, "id")
        slot = self._find(event, given_id) if is_done else None
        if slot is None or (slot.is_done and slot is not self._by_place.get((None, given_id))):  # it was not announced
            slot = self._add(item, event, self._count)
        slot.rename(item)
        self.size += RECORD_BYTES + size - slot.size
        slot.item, slot.is_done, slot.size = item, is_done, size
        slot.texts.clear()

    def _take_response(self, response: JSONObject) -> None:
        for at, item in objects(response, "output"):
            slot = self._slots.get(at)
            if slot is None or slot.item.get("type") != item.get("type"):
                known = self._by_place.get((None, text_at(item, "id"))) if self._count > at else None
                slot = known or self._add(item, {}, self._count if slot else at)
            slot.rename(item)
        response.update(self.members)
        self._response = dict(response)

    def _add(self, item: JSONObject, event: JSONObject, number: int) -> _Slot:
        given_id, item_id = text_at(item, "id"), ""
        if self.item_stem and (not self.is_native or item.get("type") in _RENAMED_KINDS):
            prefix = _ID_PREFIX.match(given_id)
            item_id = f"{prefix[0] if prefix else 'item'}{MADE_UP_MARK}{self.item_stem}_{number}"
        slot = self._slots[number] = _Slot(item, item_id, is_done=not event)
        self._count, self._last_slot = max(self._count, number + 1), None
        self._by_place |= {place: slot for place in _places(event, given_id) if place != (None, "")}
        return slot

    def _find(self, event: JSONObject, given_id: str) -> _Slot | None:
        for place in _places(event, given_id):
            if slot := self._by_place.get(place):
                return slot
        return None


def _is_bare_reasoning(item: JSONObject) -> bool:
    return item.get("type") == "reasoning" and not item.get("encrypted_content")


def _places(event: JSONObject, item_id: str) -> tuple[tuple[int | None, str], ...]:
    """Return the keys by which an event may name its item, the surest first."""
    index = given if type(given := event.get("output_index")) is int else None
    return (index, item_id), (None, item_id), (index, "")


class ResponsesStorage(Storage):
    noun, id_prefix, output_field = "response", "resp", "output"
    previous_field, saved_field = "previous_response_id", "store"
    has_references = True
    vendors_fields = ("background", "conversation")
    path = re.compile(r"/responses/(?P<id>[^/]+)(?:/(?P<action>input_items|cancel))?$")
    transcript = ResponsesTranscript

    def items_in(self, request: JSONObject) -> list[JSONObject]:
        given = request.get("input")
        if isinstance(given, str):
            return [{"role": "user", "content": given}]
        return [] if given is None else typed(given, list[JSONObject], "input")

    def is_models(self, item: JSONObject) -> bool:
        return is_models(item)

    def deleted(self, answer_id: str) -> JSONObject:
        return {"id": answer_id, "object": "response.deleted", "deleted": True}

    def inherited(self, items: list[JSONObject]) -> list[JSONObject]:
        return [item for item in items if item.get("type") != "compaction_trigger"]

    def references(self, items: object) -> dict[int, str]:
        """Many clients resend reasoning without its ciphertext. That names the item too, if the id is ours."""
        return {
            at: item["id"]
            for at, item in enumerate(items if isinstance(items, list) else ())
            if type(item) is dict
            and "role" not in item
            and isinstance(item.get("id"), str)
            and (item.get("type") in _REFERENCE_TYPES or (MADE_UP_MARK in item["id"] and _is_bare_reasoning(item)))
        }

    def stands_alone(self, reference: JSONObject) -> bool:
        return _is_bare_reasoning(reference)

    def missing_previous(self, answer_id: str) -> StreamsigError:
        # Some clients send their whole history once they read OpenAI's wording.
        return RequestError(self.previous_field, message=f"Previous response with id {excerpt(answer_id)} not found.")

    def listed(self, items: list[JSONObject], query: Query) -> JSONObject:
        order, limit, after = (query.get(name, [""])[0] for name in ("order", "limit", "after"))
        if order not in ("", "asc", "desc"):
            raise RequestError("order", "must be asc or desc")
        if limit and not (limit.isdecimal() and len(limit) < 9 and 1 <= int(limit) <= _LONGEST_PAGE):
            raise RequestError("limit", f"must be from 1 to {_LONGEST_PAGE}")
        by_id: dict[str, JSONObject] = {}
        for at, item in enumerate(items):  # a client that pages by a repeated id would never reach the end
            given = text_at(item, "id")
            by_id[given if given and given not in by_id else f"{given or 'item'}_{at}"] = item
        ids = list(by_id if order == "asc" else reversed(by_id))
        if after and after not in ids:
            raise StreamsigError(f"Item with id {excerpt(after)} not found.", kind="not_found")
        start = ids.index(after) + 1 if after else 0
        end = start + int(limit or _USUAL_PAGE)
        page = [_in_full(by_id[item_id]) | {"id": item_id} for item_id in ids[start:end]]
        first_id, last_id = (page[0]["id"], page[-1]["id"]) if page else (None, None)
        return {"object": "list", "data": page, "first_id": first_id, "last_id": last_id, "has_more": end < len(ids)}

    def empty_answer(self, request: JSONObject) -> bytes:
        now, usage = Stamps().now(), usage_body(Usage(), "input_tokens", "output_tokens")
        response = load_object(b"{%b}" % echoed(request)[0], UNLIMITED) | {"error": None, "incomplete_details": None}
        response |= {"id": "", "object": "response", "created_at": now, "model": request.get("model"), "output": []}
        events = {
            "response.created": response | {"status": "in_progress", "completed_at": None, "usage": None},
            "response.completed": response | {"status": "completed", "completed_at": now, "usage": usage},
        }
        return b"".join(
            named_frame(dumps({"type": kind, "sequence_number": number, "response": events[kind]}))
            for number, kind in enumerate(events)
        )


def _in_full(item: JSONObject) -> JSONObject:
    """Return an item as a list shows it. A request may give a message in a short form, which the SDK cannot read."""
    if "role" not in item or item.get("type") not in (None, "message"):
        return item
    content = item.get("content")
    if isinstance(content, str):
        is_answer = item["role"] == "assistant"
        part = {"type": "output_text", "annotations": []} if is_answer else {"type": "input_text"}
        content = [{**part, "text": content}]
    return {"status": "completed"} | item | {"type": "message", "content": content}
