"""Recognise the events that come before a stream's content, and join a second stream to the opening of a first.

No two protocols use the same field differently here, so one reader serves them all.
"""

import re
from typing import Any

from streamsig.formats.jsonio import JSONObject

_OPENINGS = ("message_start", "response.created")
_SIGNS_OF_LIFE = ("ping", "keepalive", "response.in_progress", "response.queued")
_ERRORS = ("error", "response.failed")
_NOT_STORED = re.compile(rb'"store"\s*:\s*false')


def may_be_stored(request: bytes) -> bool:
    """True unless the request forbids it. A client may later name a stored response by its id."""
    return not _NOT_STORED.search(request)


def is_error_event(event: JSONObject) -> bool:
    return event.get("type") in _ERRORS or bool(event.get("error"))


def is_prelude(event: JSONObject) -> bool:
    """True if an event only opens its stream or keeps it alive, so that another answer could still follow it."""
    if "type" in event:
        return event["type"] in _OPENINGS + _SIGNS_OF_LIFE
    for choice in _objects(event.get("choices")):
        has_output = any(value for name, value in _object(choice.get("delta")).items() if name != "role")
        if has_output or choice.get("finish_reason"):
            return False
    for candidate in _objects(event.get("candidates")):
        parts = _objects(_object(candidate.get("content")).get("parts"))
        if any(any(part.values()) for part in parts) or candidate.get("finishReason"):
            return False
    return True


class Joiner:
    """Makes a later stream continue the prelude that a client has been sent: one opening, one id, one numbering."""

    def __init__(self) -> None:
        self.has_opened = False
        self._id: object = None
        self._events_sent = 0
        self._opening_usage: JSONObject = {}

    def count(self, event: JSONObject) -> None:
        """Take note of an event that the client has been sent."""
        self._events_sent += 1
        if not self.has_opened and (event.get("type") in _OPENINGS or any("role" in d for d in _deltas(event))):
            self.has_opened, self._id = True, _id_holder(event).get("id")

    def continued(self, event: JSONObject) -> JSONObject | None:
        """Edit a later stream's event, and return it. Return None if it would open the stream again."""
        if event.get("type") in _OPENINGS:
            self._opening_usage = _object(_object(event.get("message")).get("usage"))
            return None
        if event.get("type") == "message_delta":  # it may lack the input's counts, which the opening had
            event["usage"] = self._opening_usage | _object(event.get("usage"))
        for delta in _deltas(event):
            delta.pop("role", None)  # OpenAI's SDK would append it to the first
        if self._id and "id" in (holder := _id_holder(event)):
            holder["id"] = self._id
        if "sequence_number" in event:
            event["sequence_number"] = self._events_sent
        self._events_sent += 1
        return event


def _id_holder(event: JSONObject) -> JSONObject:
    return event if "choices" in event else _object(event.get("response"))


def _deltas(event: JSONObject) -> list[JSONObject]:
    return [_object(choice.get("delta")) for choice in _objects(event.get("choices"))]


def _object(value: Any) -> JSONObject:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> list[JSONObject]:
    return [_object(member) for member in value] if isinstance(value, list) else []
