"""What a protocol provides if its clients may name an earlier answer by id, instead of sending it again."""

import re
from abc import ABC, abstractmethod

from streamsig.errors import StreamsigError, excerpt
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.endpoint import Query


class Transcript(ABC):
    """Follows the events of one answer. It edits their ids in place, and collects what the client has seen."""

    def __init__(self) -> None:
        self.members: JSONObject = {}
        """These are set on the answer's object wherever it appears: our id, and what the answer says of the store."""
        self.item_stem = ""
        """If it is set, new items get ids that are made from it."""
        self.is_native = False
        """True if the items come from an upstream of the same protocol."""
        self.has_ended = False
        """True once an event has told the client that the answer is over."""
        self.size = 0
        """About how many bytes have been collected."""

    @abstractmethod
    def take(self, event: JSONObject, size: int) -> None:
        """Follow one event, whose JSON has `size` bytes."""

    @abstractmethod
    def take_whole(self, answer: JSONObject) -> None:
        """Follow an answer that was not streamed."""

    def issued_ids(self) -> dict[str, str]:
        """Return the upstream's id for each id of ours, if it can read its items again only under its own."""
        return {}

    @abstractmethod
    def forget(self) -> None:
        """Drop what has been collected. The ids of later events are still edited."""

    @abstractmethod
    def result(self) -> JSONObject:
        """Return the whole answer. One that has not ended is cancelled, and keeps its half-written text."""


class Storage(ABC):
    noun: str
    """What the protocol calls an answer. An event holds the answer's object under this key."""
    id_prefix: str
    previous_field: str
    output_field: str
    saved_field: str = ""
    """The member in which an answer says whether it was saved."""
    has_references: bool = False
    """True if a request may name a single item by its id."""
    vendors_fields: tuple[str, ...]
    """A request with one of these depends on state that only its vendor has, so a copy would be incomplete."""
    path: re.Pattern[str]
    """What the path of a stored answer ends with. Its groups are `id` and `action`."""
    transcript: type[Transcript]

    @abstractmethod
    def items_in(self, request: JSONObject) -> list[JSONObject]:
        """Return a request's input as a list. Raises RequestError if it has no such form."""

    @abstractmethod
    def is_models(self, item: JSONObject) -> bool:
        """True if the item is part of the model's turn."""

    @abstractmethod
    def deleted(self, answer_id: str) -> JSONObject:
        """Return the body that confirms a deletion."""

    def inherited(self, items: list[JSONObject]) -> list[JSONObject]:
        """Return those of an earlier request's items that a later request inherits."""
        return items

    def references(self, items: object) -> dict[int, str]:
        """Return the id that each reference in a request's input names, by its index."""
        return {}

    def stands_alone(self, reference: JSONObject) -> bool:
        """True if a reference is also an item, so that the request is complete without what it names."""
        return False

    def missing(self, answer_id: str) -> StreamsigError:
        return StreamsigError(f"{self.noun.title()} with id {excerpt(answer_id)} not found.", kind="not_found")

    def missing_previous(self, answer_id: str) -> StreamsigError:
        """Return the error for a history that is not stored, or has a gap."""
        return self.missing(answer_id)

    def listed(self, items: list[JSONObject], query: Query) -> JSONObject:
        """Return one page of an answer's input, if `path` has an action for that."""
        raise NotImplementedError

    def empty_answer(self, request: JSONObject) -> bytes:
        """Return the stream of an answer without output, if the protocol has a websocket that may ask for one."""
        raise NotImplementedError
