"""The base classes of every protocol's decoder and encoder, and the stop reasons that they all know."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeAlias, TypeVar, cast

import msgspec
from msgspec.structs import astuple, replace

from streamsig import events as ev
from streamsig.errors import FailedStopError, MalformedError, UsageError, excerpt
from streamsig.events import Usage
from streamsig.formats.jsonio import DECODE_ERRORS, JSONObject, check_shape, load_object
from streamsig.formats.unread import UnreadField, fields_with_values, has_content, is_bookkeeping, parser_that_skips
from streamsig.streams.blocks import Blocks
from streamsig.streams.context import RECORD_BYTES, Context
from streamsig.streams.renaming import CallPlace

Wire = TypeVar("Wire")
Shape = TypeVar("Shape")
Meaning: TypeAlias = Literal["end", "length", "filter", "failure", "none"]

# Hosts borrow each other's stop reasons, so one vocabulary serves every protocol.
_WORDS: dict[Meaning, str] = {
    "end": """stop end end_turn stop_sequence tool_use tool_call tool_calls function_call complete completed
        eos eos_token normal requires_action""",
    "length": "continuation incomplete limit time_limit requires_continuation budget_exceeded",
    "none": "null none unspecified",  # some hosts put such a word in every event
    "filter": "language spii model_armor escalation",
    "failure": """other no_image image_other unexpected_tool_call too_many_tool_calls missing_thought_signature
        pup_limited_disabled insufficient_system_resource repetition""",
}
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_UPPER_CASE = {word.upper(): meaning for word, meaning in _MEANINGS.items()}  # Gemini's spelling
_STEMS: dict[Meaning, re.Pattern[str]] = {
    "filter": re.compile("filter|safety|refus|sensitive|block|prohibit|recitation|guardrail|moderat|toxic|censor"),
    "failure": re.compile("err|fail|abort|cancel|time.?out|interrupt|malformed|overload|exception|rate.?limit|quota"),
    "length": re.compile("length|max.*token|token.?limit|context|truncat"),
}
_LONGEST_REASON = 100

_MOST_NOTED = 1000
_MOST_SKIPPED = 24
_LONGEST_SKIPPED_NAME = 64
_METADATA = """object created created_at createTime system_fingerprint service_tier provider obfuscation nonce
    logprobs token_ids prompt_token_ids prompt_logprobs prompt_text matched_stop stop_reason stop_sequence stop_details
    seed channel request_id requestId trace_id traceId metadata modelStatus timings time_info sla_metrics perf_metrics
    content_filter_results content_filter_offsets prompt_filter_results moderation copilot_usage output_sensitive_type
    context_management container native_finish_reason p amazon-bedrock-invocationMetrics"""
_HOLD_NO_OUTPUT = frozenset(_METADATA.split())

_DELTAS = (ev.TextDelta, ev.ReasoningDelta, ev.ArgumentsDelta)
_MOST_MISSES = 100
_LONGEST_MODEL = 256  # some protocols repeat the name with every token
_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")


def meaning_of(raw: str) -> Meaning | None:
    """Return what a stop reason means, in any letter case, or None if it is unknown."""
    if not raw:
        return None
    if meaning := _MEANINGS.get(raw) or _UPPER_CASE.get(raw):
        return meaning
    word = raw[:_LONGEST_REASON].strip().lower().removeprefix("finish_reason_")
    return _MEANINGS.get(word) or next((meaning for meaning, stem in _STEMS.items() if stem.search(word)), None)


class Pauses:
    """What a decoder keeps so that a turn which the upstream paused can go on in a further answer."""

    def __init__(self, context: Context, most: int) -> None:
        self.left = most
        self.is_paused = False
        self.earlier_usage: Usage | None = None
        """The sum for the answers before this one."""
        self._context = context
        self._payloads: list[bytes] = []

    def keep(self, data: bytes) -> None:
        if self.left and data.lstrip().startswith(b"{"):
            self._context.budget.hold(RECORD_BYTES + len(data))
            self._payloads.append(data)

    def take_events(self) -> Iterator[JSONObject]:
        """Yield the events of the paused answer, and forget them."""
        payloads, self._payloads = self._payloads, []
        for data in payloads:
            self._context.budget.release(RECORD_BYTES + len(data))
            yield load_object(data, self._context.limits)


class _UnreadFields:
    """Notes a stream's unknown fields, and learns to skip them: an event that has one takes eight times as long."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._noted: set[tuple[str, bool]] = set()
        self._skipped: frozenset[UnreadField] = frozenset()

    def add(self, owner: type, name: str, value: object) -> None:
        if has_content(value):
            self.note(name, is_routine=is_bookkeeping(owner, name, value))
        if len(self._skipped) < _MOST_SKIPPED and len(name) <= _LONGEST_SKIPPED_NAME:
            self._skipped |= {UnreadField(owner, name, has_content(value) or name in _HOLD_NO_OUTPUT)}

    def note(self, name: str, is_routine: bool = False) -> None:
        key = excerpt(name), is_routine
        if name not in _HOLD_NO_OUTPUT and key not in self._noted and len(self._noted) < _MOST_NOTED:
            self._noted.add(key)
            why = f"{excerpt(name)} has no counterpart in other protocols"
            self._context.note("content_dropped", "fields", why, is_routine)

    def parser(self, shape: Any) -> Callable[[bytes], Any]:
        """Return a parser of `shape` that accepts the fields which have been added."""
        return parser_that_skips(shape, self._skipped).decode


class Counts(Protocol):
    def neutral(self) -> ev.Usage: ...


class WireDecoder(ABC, Generic[Wire]):
    """Tells `Blocks` what each of the upstream's events says. Raises a StreamsigError at a fault."""

    parser: ClassVar[msgspec.json.Decoder[Any]]
    may_stop_early: ClassVar[bool] = False  # some hosts send a stop reason with every event
    has_failing_stop: ClassVar[bool] = False  # the protocol's own clients know that a stop reason can mean failure
    can_pause: ClassVar[bool] = False  # the upstream may stop in mid-turn, and `resume` is implemented

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        self.context = blocks.context
        self.counts: Counts | None = None  # the latest token counts, in the upstream's form
        self.raw_reason = ""  # the latest stop reason, as the upstream gave it
        self.stop_sequence = ""
        self.is_stored = False  # the upstream says that it keeps the answer
        self.withholds_frame = False  # the latest frame must not be relayed
        self.searches = 0  # counted by the decoder, for an upstream whose usage has no such count
        self.pauses: Pauses | None = None  # None if a pause ends the turn
        self.was_whole = False  # the upstream sent a whole response instead of a stream
        self.reads_content = blocks.wants_content
        """False when frames are relayed, and only their order, usage and ending matter. That saves 31%."""
        self.expects_usual = False
        """True in a run of deltas. A subclass may then try a parser that accepts only the usual delta."""
        self._misses_left = _MOST_MISSES
        self._ending: ev.StopReason = "end"
        self.unread = _UnreadFields(self.context)
        self._parse: Callable[[bytes], Wire] = self.parser.decode
        self._max_unchecked_bytes = 2 * self.context.limits.max_json_depth  # anything shorter cannot be too deep

    def decode(self, data: bytes) -> None:
        if len(data) > self._max_unchecked_bytes:
            check_shape(data, self.context.limits)
            if self.pauses:
                self.pauses.keep(data)
        parse = self._parse  # Python 3.11 calls a local faster than a function held in an attribute
        try:
            event = parse(data)
        except DECODE_ERRORS:
            if data.strip() == b"[DONE]":
                self.done()
            elif data.strip():
                self.handle_untyped(load_object(data, self.context.limits))
            else:
                self.withholds_frame = True  # OpenAI's SDK would fail to parse it
        else:
            self.handle(event)

    def expect_usual(self) -> None:
        """Begin a run of usual deltas. A miss parses its event twice, so a stream that keeps missing gets no more."""
        if self._misses_left:
            self._misses_left -= 1
            self.expects_usual = True

    def allow_pauses(self, most: int) -> None:
        self.pauses = Pauses(self.context, most)
        self._misses_left = self._max_unchecked_bytes = 0  # so that `decode` keeps every payload

    def may_be_whole(self, data: bytes) -> bool:
        """Return False if a glance shows that this is an event, which spares parsing the first event twice."""
        return False

    def is_whole(self, payload: JSONObject) -> bool:
        """Return True if the payload is a response that was not streamed, and differs in form from an event."""
        return False

    def decode_whole(self, payload: JSONObject) -> None:
        """Report a payload that `is_whole` accepted. By default it is read as one event."""
        self.handle_untyped(payload)

    @abstractmethod
    def handle(self, event: Wire) -> None: ...

    @staticmethod
    @abstractmethod
    def call_places(payload: JSONObject) -> Iterator[CallPlace]:
        """Yield the places in an event or a whole response that hold the name or the arguments of a client's tool."""

    def usage(self) -> ev.Usage | None:
        usage = self.counts.neutral() if self.counts else None
        if usage and min(astuple(usage)) < 0:  # some hosts give -1 for a count that they do not know
            usage = ev.Usage(*(max(count, 0) for count in astuple(usage)))
        if usage and self.searches > usage.web_searches:
            usage = replace(usage, web_searches=self.searches)
        earlier = self.pauses.earlier_usage if self.pauses else None
        return earlier + usage if earlier and usage else earlier or usage

    def resume(self, request: JSONObject, events: Iterable[JSONObject]) -> None:
        """Add the paused answer's `events` to its request, and expect the answer to that."""
        raise NotImplementedError

    def handle_untyped(self, payload: JSONObject) -> None:
        """Handle an event that the typed parser rejected: it has an unknown type or field, an odd value or a fault."""
        event = self.read_as(payload, cast("type[Wire]", self.parser.type))
        self._parse = self.unread.parser(self.parser.type)
        self.handle(event)

    def read_as(self, payload: JSONObject, shape: type[Shape]) -> Shape:
        """Return the payload as `shape`, with a note for each field of output that `shape` does not know."""
        return self.context.convert(payload, shape, self.unread.add)

    def note_unread_except(self, record: msgspec.Struct, *read: str) -> None:
        """Note each field that holds something and is not in `read`. Use it where one class serves several types."""
        for field in fields_with_values(record):
            if field not in read:
                self.unread.note(field)

    def done(self) -> None:
        """Handle `[DONE]`, which gateways add to streams of any protocol."""
        self.end_of_input()

    def end_of_input(self) -> None:
        """Finish the turn, in a protocol where it may end without a last event."""

    def start(self, response_id: str | None, model: str | None) -> None:
        if not self.blocks.started:
            self.blocks.start(response_id, model, self.usage())

    def require_start(self, what: str) -> None:
        if not self.blocks.started:
            raise MalformedError(f"{what} arrived before the stream's first event")

    def record_stop(self, raw: str, detail: str | None = None) -> bool:
        """Keep a stop reason, and return True if the turn is ending well. A cut stands, and a failure is raised."""
        meaning = meaning_of(raw)
        if meaning == "none":
            return False
        if meaning == "failure":
            self.raw_reason = raw
            raise FailedStopError(f"the upstream stopped with {raw}" + (f": {detail}" if detail else ""))
        if self._ending == "end":
            self.raw_reason, self._ending = raw, meaning or "end"
        return self._ending == "end"

    def finish(self) -> None:
        if self.raw_reason and not meaning_of(self.raw_reason):
            self.context.note(
                "ending", "stop reason", f"{excerpt(self.raw_reason)} has no counterpart, and ends the turn"
            )
        self.blocks.finish(self._ending, self.raw_reason, self.usage(), self.stop_sequence)

    def leave_out(self, place: str, kind: str) -> None:
        self.context.note("content_dropped", place, f"{excerpt(kind)} has no counterpart in other protocols")


class WireEncoder(ABC):
    """Writes events in the client's protocol. It is a `Sink`, so it takes deltas as bare text."""

    keepalive_frame: ClassVar[bytes]
    numbers_events: ClassVar[bool] = False  # an event that is added to a relayed stream moves those after it

    def __init__(self, context: Context) -> None:
        self.context = context

    def encode(self, event: ev.Event) -> bytes:
        write: Callable[[object], bytes] = getattr(self, event.kind.removesuffix("_delta"))
        return write(event.text if isinstance(event, _DELTAS) else event)

    def model(self, event: ev.Start) -> str:
        return self.context.model or event.model[:_LONGEST_MODEL] or "unknown"

    @staticmethod
    def bare_id(event: ev.Start) -> str:
        """Return the turn's id without its prefix, short and plain enough to be part of other ids."""
        tail = event.id.removeprefix("msg_").removeprefix("resp_").removeprefix("chatcmpl-")[-48:]
        return tail if tail.isalnum() and tail.isascii() else _NOT_IN_AN_ID.sub("", tail)

    def resume(self, start: ev.Start, last_event: bytes) -> None:
        """Prepare to add a keep-alive or an error to a stream whose events have been relayed so far."""

    def renumber(self, payload: JSONObject) -> bool:
        """Give a relayed event a number after those that were sent. Return True if that changed it."""
        return False

    def relay_error(self, data: bytes, frame: bytes) -> bytes:
        """Return the client's bytes for an error frame from an upstream of the same protocol."""
        return frame

    @staticmethod
    @abstractmethod
    def frame(data: bytes) -> bytes:
        """Return one event's JSON as an SSE frame."""

    @abstractmethod
    def start(self, event: ev.Start) -> bytes: ...

    def text_start(self, event: ev.TextStart) -> bytes:
        return b""

    @abstractmethod
    def text(self, text: str) -> bytes: ...

    @abstractmethod
    def citation(self, event: ev.Citation) -> bytes: ...

    def text_end(self, event: ev.TextEnd) -> bytes:
        return b""

    def reasoning_start(self, event: ev.ReasoningStart) -> bytes:
        return b""

    @abstractmethod
    def reasoning(self, text: str) -> bytes: ...

    @abstractmethod
    def reasoning_end(self, event: ev.ReasoningEnd) -> bytes: ...

    def part_signature(self, event: ev.PartSignature) -> bytes:
        return self.reasoning_start(ev.ReasoningStart()) + self.reasoning_end(ev.ReasoningEnd(event.carried))

    @abstractmethod
    def call_start(self, event: ev.CallStart) -> bytes: ...

    @abstractmethod
    def arguments(self, text: str) -> bytes: ...

    def call_end(self, event: ev.CallEnd) -> bytes:
        return b""

    @abstractmethod
    def image(self, event: ev.Image) -> bytes: ...

    @abstractmethod
    def search(self, event: ev.Search) -> bytes: ...

    def note_failed(self, search: ev.Search) -> None:
        """Note a search's error, for a protocol that has no place for it."""
        self.context.note("content_dropped", "search", f"the client is not told its error, {excerpt(search.error)}")

    def summary_progress(self) -> bytes:
        """Return a sign that the summary for a compaction is growing."""
        return self.keepalive(ev.KeepAlive())

    def summary(self, text: str, usage: ev.Usage | None) -> bytes:
        """Return the compaction that holds `text`, and the end of the turn."""
        raise UsageError("this client's protocol has no compaction")

    def keepalive(self, event: ev.KeepAlive) -> bytes:
        return self.keepalive_frame

    @abstractmethod
    def finish(self, event: ev.Finish) -> bytes: ...

    @abstractmethod
    def failure(self, event: ev.Failure) -> bytes: ...


def joined_length(delta: str) -> int:
    """Return how many characters a delta adds. The second half of a split character adds none once it is joined."""
    return len(delta) - ("\udc00" <= delta < "\ue000")


def data_frame(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


def named_frame(data: bytes) -> bytes:
    """Return a frame with an `event:` line that repeats the type, which Anthropic's clients need."""
    name = load_object(data).get("type")
    is_plain = isinstance(name, str) and name.isascii() and name.isprintable()
    return b"event: %b\ndata: %b\n\n" % (str(name).encode(), data) if is_plain else data_frame(data)
