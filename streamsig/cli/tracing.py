"""Follow each signature from the answer that issued it into the next request of its conversation."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Literal

from msgspec import Struct

from streamsig import events as ev
from streamsig import protocols
from streamsig.cli.terminal import failure_of, with_protocol
from streamsig.conversation import Call, Message, Part, Reasoning, Text
from streamsig.errors import StreamsigError, shorten
from streamsig.formats.jsonio import dumps, load_object
from streamsig.protocols import ProtocolName
from streamsig.provenance.carried import CLAUDE, HOSTED, Carried
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.provenance.packing import is_pack, standard_alphabet, unpack
from streamsig.requests.job import TranslationJob
from streamsig.requests.review import LocatedSignature
from streamsig.signature import Target, decide
from streamsig.signature.checking import signatures_in
from streamsig.testing.paths import model_of
from streamsig.testing.recordings import Recording
from streamsig.translate.decoding import Decoder

_COMPARED_CHARACTERS = 40


class Issued(Struct, frozen=True):
    block: int
    carried: Carried
    text: str
    first_call: bool
    is_carrier: bool


class Fate(Struct, frozen=True, omit_defaults=True):
    verdict: Literal["unchanged", "changed", "lost", "unknown"]
    detail: str
    request: int | None = None
    """The number of the exchange whose request was to return the signature."""


class RecordedExchange:
    """The signatures that one request returned, and those that its answer issued."""

    def __init__(self, number: int, recording: Recording, given: ProtocolName | None) -> None:
        self.number, self.has_request = number, bool(recording.request)
        self.request, self.answer = recording.request or b"", recording.body
        self.issued: list[Issued] = []
        self.returned: dict[str, LocatedSignature] = {}  # by `_identity`
        self.history: list[Message] | None = None
        self.response_id = self.failure = ""
        self.block_count = self.call_count = 0
        self.model = model_of(recording.url, self.request)
        self.target: Target | None = None
        self._calls: set[str] = set()
        self._text = ""
        protocol, failure = given or recording.protocol, failure_of(recording)
        if recording.is_success:
            protocol, _ = with_protocol(recording, given)
            decoder = Decoder(protocol)
            self._read_answer([*decoder.feed(self.answer), *decoder.close()])
        if failure and (self.failure or not recording.is_success):
            self.failure = f"the request failed: {failure}"
        if protocol and self.request:
            self.target = Target.of(protocol, self.model)
            with suppress(StreamsigError):  # a request that cannot be translated still shows its signatures
                self._read_request(protocol)

    def continued_in(self, exchanges: Sequence["RecordedExchange"]) -> "RecordedExchange | None":
        """Return the next exchange that goes on from this answer. A file also holds retries and other conversations.

        One whose model cannot take the signatures back counts only if no other follows it.
        """
        following = (other for other in exchanges[self.number :] if self._is_continued_in(other, exchanges))
        first = next(following, None)
        if first is None or self._may_return_in(first):
            return first
        return next(filter(self._may_return_in, following), first)

    def is_foreign_to(self, other: "RecordedExchange", issued: Issued) -> bool:
        """True if the conversation has moved to a model that must not be sent this signature."""
        if not other.target or issued.is_carrier or (other.target, other.model) == (self.target, self.model):
            return False
        return not decide(issued.carried, other.target).is_kept

    def is_named_in(self, other: "RecordedExchange") -> bool:
        """True if the other request refers to this answer by its id, so that the server supplies it."""
        return bool(self.response_id) and dumps(self.response_id) in other.request

    def _may_return_in(self, other: "RecordedExchange") -> bool:
        return self._is_returned_in(other) or not all(self.is_foreign_to(other, issued) for issued in self.issued)

    def _is_returned_in(self, other: "RecordedExchange") -> bool:
        return self.is_named_in(other) or any(_identity(one.carried) in other.returned for one in self.issued)

    def _is_continued_in(self, other: "RecordedExchange", exchanges: Sequence["RecordedExchange"]) -> bool:
        if self._is_returned_in(other):
            return True
        if self.history is None or other.history is None:
            return bool(self.request) and len(other.request) > len(self.request)
        added = _answer_parts(other.history)[len(_answer_parts(self.history)) :]
        if not added or _opening(other.history) != _opening(self.history):
            return False
        # A subagent or a retry may have been asked the same. Then the history holds that answer, and not this one.
        rivals = (one for one in exchanges[: other.number - 1] if one is not self and one._stands_beside(self))
        return self._is_said_in(added) and not any(rival._is_returned_in(other) for rival in rivals)

    def _stands_beside(self, other: "RecordedExchange") -> bool:
        """True if both were asked to go on from histories with the same number of answers."""
        return _count_turns(self.history or []) == _count_turns(other.history or [])

    def _is_said_in(self, parts: list[Part]) -> bool:
        """True if the parts hold one of this answer's calls or, if it made none, the start of its text."""
        if self._calls:
            return any(isinstance(part, Call) and part.name in self._calls for part in parts)
        said = "".join(part.text for part in parts if isinstance(part, Text))
        return "".join(self._text.split())[:_COMPARED_CHARACTERS] in "".join(said.split())

    def _read_answer(self, events: list[ev.Event]) -> None:
        text: list[str] = []
        for event in events:
            if isinstance(event, ev.ReasoningEnd) and event.carried.prefix == HOSTED:
                continue  # the decoder wrapped a search's own blocks, which their client returns as they are
            if isinstance(event, ev.Start):
                self.response_id = event.id
            elif isinstance(event, ev.CallStart):
                self._calls.add(event.name)
            elif isinstance(event, ev.TextDelta) and len(self._text) < _COMPARED_CHARACTERS:
                self._text += event.text
            elif isinstance(event, ev.ReasoningDelta):
                text.append(event.text)
            elif isinstance(event, ev.ReasoningEnd | ev.PartSignature):
                first = "first_call" if self.call_count else "call"
                self._issue(event.carried, "".join(text), isinstance(event, ev.PartSignature) and event.signs == first)
                text.clear()
            elif isinstance(event, ev.Failure):
                self.failure = f"the stream failed: {event.error}"
            self.block_count += isinstance(event, ev.ReasoningEnd | ev.TextEnd | ev.CallEnd | ev.Image)
            self.call_count += isinstance(event, ev.CallStart)

    def _issue(self, carried: Carried, text: str, first_call: bool) -> None:
        """A recording of what streamsig sent to a client holds carriers. The signatures inside them are followed."""
        inner = Carried.parse(carried.signature)
        blocks = unpack(carried.signature) if is_pack(carried.signature) else [(inner or carried, text)]
        self.issued += [
            Issued(self.block_count, one, its_text, first_call, is_carrier=one is not carried)
            for one, its_text in blocks
            if one.signature
        ]

    def _read_request(self, name: ProtocolName) -> None:
        found = signatures_in(self.request, name)
        self.returned = {_identity(one.carried): one for one in found if one.carried.signature}
        protocol = protocols.get(name)
        job = TranslationJob(Target.of(name), protocol.history_field)
        self.history = protocol.read_conversation(load_object(self.request), job).messages


def fates(exchange: RecordedExchange, exchanges: Sequence[RecordedExchange]) -> Iterator[Fate]:
    """Yield what became of each signature that the exchange issued. `exchanges` are all those of its recording."""
    following = exchange.continued_in(exchanges) if exchange.issued else None
    if following is None:
        yield from (Fate("unknown", "no later request continues this conversation") for _ in exchange.issued)
        return
    known = {*exchange.returned, *(_identity(issued.carried) for one in exchanges for issued in one.issued)}
    # A value that nobody issued has taken the place of one that is missing.
    strangers = (one for key, one in following.returned.items() if key not in known)
    replacements = (one for one in strangers if not is_sentinel(one.carried.signature))
    texts = {
        _identity(part.carried): part.text
        for message in following.history or ()
        for part in message.parts
        if isinstance(part, Reasoning)
    }
    for issued in exchange.issued:
        key = _identity(issued.carried)
        if key not in following.returned and exchange.is_foreign_to(following, issued):
            yield Fate("unknown", f"request {following.number} is for a model that cannot read it", following.number)
        elif found := following.returned.get(key) or next(replacements, None):
            change = _change(issued, found, texts.get(key), exchange.answer)
            place = f"request {following.number} has it at {found.path}"
            yield Fate("changed" if change else "unchanged", place + change, following.number)
        elif exchange.is_named_in(following):
            yield Fate("unknown", f"request {following.number} leaves it to the server's copy", following.number)
        else:
            yield Fate("lost", f"request {following.number} does not have it", following.number)


def _change(issued: Issued, found: LocatedSignature, text: str | None, answer: bytes) -> str:
    """Return how the returned signature differs from the issued one, or nothing if it does not."""
    sent, returned = issued.carried, found.carried
    # An answer may hold a second ciphertext for an item, in its last event.
    if _identity(returned) != _identity(sent) and dumps(returned.signature) not in answer:
        return f", as {shorten(returned.signature)}"
    if sent.item_id and returned.item_id and returned.item_id != sent.item_id:
        return ", under another id"
    if sent.prefix == CLAUDE and text not in (None, issued.text):  # Claude's signature covers the text
        return ", with another text"
    return ""


def _identity(carried: Carried) -> str:
    """Google's values are bytes, which its SDK returns in another base64 alphabet. Others must return as they came."""
    is_bytes = carried.family == "gemini"
    return standard_alphabet(carried.signature).rstrip("=") if is_bytes else carried.signature


def _answer_parts(history: list[Message]) -> list[Part]:
    """Reasoning is left out, because a client may lose that of earlier turns too."""
    return [part for one in history if one.role == "assistant" for part in one.parts if not isinstance(part, Reasoning)]


def _count_turns(history: list[Message]) -> int:
    return sum(role == "assistant" for role, _ in groupby(message.role for message in history))


def _opening(history: list[Message]) -> list[str]:
    first = next((message.parts for message in history if message.role == "user"), [])
    return [part.text for part in first if isinstance(part, Text)][:1]
