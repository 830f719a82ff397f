"""Recognise the events that come before a stream's content, and join a second stream to the opening of a first."""

import re
from abc import ABC, abstractmethod
from typing import ClassVar

from streamsig.formats.jsonio import JSONObject

_NOT_STORED = re.compile(rb'"store"\s*:\s*false')


def may_be_stored(request: bytes) -> bool:
    """True unless the request forbids it. A client may later name a stored response by its id."""
    return not _NOT_STORED.search(request)


class Joiner(ABC):
    """Makes a later stream continue the prelude that a client has been sent: one opening, one id, one numbering."""

    content_line: ClassVar[bytes | None] = None
    """A line that only an event with content has. Looking for it spares the parsing, which is 3% of a small request."""

    def __init__(self) -> None:
        self.opening: JSONObject = {}
        """The event that opened the client's stream, once one has."""
        self.events_sent = 0

    @property
    def has_opened(self) -> bool:
        return bool(self.opening)

    def count(self, event: JSONObject) -> None:
        """Take note of an event that the client has been sent."""
        self.events_sent += 1
        if not self.opening and self.is_opening(event):
            self.opening = event

    @abstractmethod
    def is_prelude(self, event: JSONObject) -> bool:
        """True if an event only opens its stream or keeps it alive, so that another answer could still follow it."""

    def is_opening(self, event: JSONObject) -> bool:
        """True for an event that a stream may have only once."""
        return False

    def continued(self, event: JSONObject) -> JSONObject | None:
        """Edit a later stream's event, and return it. Return None if it would open the stream again."""
        return None if self.is_opening(event) else event


def copy_id(source: JSONObject, target: JSONObject) -> None:
    if source.get("id") and "id" in target:
        target["id"] = source["id"]
