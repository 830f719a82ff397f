"""Encode events as an Interactions stream. Each block is one step, and a carrier is a thought's signature."""

from streamsig import events as ev
from streamsig.conversation import MADE_UP_MARK
from streamsig.errors import ErrorKind, StreamsigError
from streamsig.formats.access import object_at
from streamsig.formats.jsonio import JSONObject, complete_arguments, dumps, load_object, present, quote_ascii
from streamsig.limits import UNLIMITED
from streamsig.protocols.interactions import wire
from streamsig.protocols.openings import Joiner, copy_id
from streamsig.provenance.carried import INTERACTIONS, INTERACTIONS_NEXT
from streamsig.streams.codec import WireEncoder, data_frame
from streamsig.streams.context import Context
from streamsig.streams.search import Offsets

_STATUSES = {"end": "completed", "tool_calls": "requires_action", "length": "incomplete", "filter": "incomplete"}
_ERROR_CODES: dict[ErrorKind, str] = {
    "invalid_request": "invalid_argument",
    "context_overflow": "context_length_exceeded",
    "too_large": "request_too_large",
    "rate_limit": "resource_exhausted",
    "quota": "quota_exhausted",
    "authentication": "unauthenticated",
    "permission": "permission_denied",
    "not_found": "not_found",
    "timeout": "deadline_exceeded",
    "overloaded": "unavailable",
    "server": "internal",
}

_START = b'event: step.start\ndata: {"index":%d,"step":%b,"event_type":"step.start"}\n\n'
_DELTA = b'event: step.delta\ndata: {"index":%d,"delta":%b,"event_type":"step.delta"}\n\n'
_STOP = b'event: step.stop\ndata: {"index":%d,"event_type":"step.stop"}\n\n'
_TEXT = _DELTA.replace(b"%b", b'{"text":%b,"type":"text"}')
_SUMMARY = _DELTA.replace(b"%b", b'{"content":{"text":%b,"type":"text"},"type":"thought_summary"}')
_ARGUMENTS = _DELTA.replace(b"%b", b'{"arguments":%b,"type":"arguments_delta"}')
_DONE = b"event: done\ndata: [DONE]\n\n"


class InteractionsEncoder(WireEncoder):
    keepalive_frame = b": keep-alive\n\n"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._identity: JSONObject = {"id": "", "object": "interaction"}
        self._index = -1  # of the latest step
        self._call_signature: str | None = None
        self._offsets = Offsets(context.budget)  # of the open text
        self._characters_before = 0
        self._citations: list[ev.Citation] = []

    @staticmethod
    def frame(data: bytes) -> bytes:
        name = load_object(data, UNLIMITED).get("event_type")
        is_known = name in (*wire.EVENT_TYPES, "error")
        return b"event: %b\n%b" % (str(name).encode(), data_frame(data)) if is_known else data_frame(data)

    def resume(self, start: ev.Start, last_event: bytes) -> None:
        self._identity |= {"id": start.id, "model": self.model(start)}

    def start(self, event: ev.Start) -> bytes:
        self._identity |= {"id": self.bare_id(event), "model": self.model(event)}
        return _event("interaction.created", interaction=self._identity | {"status": "in_progress"})

    def text_start(self, event: ev.TextStart) -> bytes:
        return self._open(type="model_output")

    def text(self, text: str) -> bytes:
        self._offsets.add(text)
        return _TEXT % (self._index, quote_ascii(text).encode())

    def citation(self, event: ev.Citation) -> bytes:
        self._citations.append(event)  # it may cite text that is still to come, whose bytes cannot be counted yet
        return b""

    def text_end(self, event: ev.TextEnd) -> bytes:
        annotations = list(map(self._annotation, self._citations))
        self._citations.clear()
        self._characters_before += self._offsets.characters
        self._offsets = Offsets(self.context.budget)
        cited = self._delta(type="text_annotation_delta", annotations=annotations) if annotations else b""
        return cited + _STOP % self._index

    def reasoning_start(self, event: ev.ReasoningStart) -> bytes:
        return self._open(type="thought")

    def reasoning(self, text: str) -> bytes:
        return _SUMMARY % (self._index, quote_ascii(text).encode())

    def reasoning_end(self, event: ev.ReasoningEnd) -> bytes:
        value = event.carried.signature if event.carried.prefix == INTERACTIONS else event.carried.value
        return (self._delta(type="thought_signature", signature=value) if value else b"") + _STOP % self._index

    def part_signature(self, event: ev.PartSignature) -> bytes:
        if event.carried.prefix != INTERACTIONS_NEXT or event.signs != "call":
            return super().part_signature(event)
        self._call_signature = event.carried.signature
        return b""

    def call_start(self, event: ev.CallStart) -> bytes:
        signature, self._call_signature = self._call_signature, None
        name = self.context.tool(event.name).name
        return self._open(type="function_call", id=event.id, name=name, arguments={}, signature=signature)

    def arguments(self, text: str) -> bytes:
        return _ARGUMENTS % (self._index, quote_ascii(text).encode())

    def call_end(self, event: ev.CallEnd) -> bytes:
        """A cut call gets no `step.stop`, because a client that runs calls as they stop would run it."""
        if not event.complete:
            self.context.note("ending", f"steps[{self._index}]", "the call is cut; a whole response leaves it out")
        return _STOP % self._index if event.complete else b""

    def image(self, event: ev.Image) -> bytes:
        opening = self._open(type="model_output")
        return opening + self._delta(type="image", mime_type=event.media_type, data=event.data) + _STOP % self._index

    def search(self, event: ev.Search) -> bytes:
        if event.is_fetch:
            call, result = wire.FETCH_CALL, wire.FETCH_RESULT
            arguments = {"urls": [source.url for source in event.sources]}
            found = [{"url": url, "status": "error" if event.error else "success"} for url in arguments["urls"]]
        else:
            call, result = wire.SEARCH_CALL, wire.SEARCH_RESULT
            arguments = {"queries": list(event.queries)}
            found = [{"url": source.url, "title": source.title} for source in event.sources]
        call_id = f"web{MADE_UP_MARK}{self.context.stamps.new_id()}"
        out = self._open(type=call, id=call_id, arguments={})
        out += self._delta(type=call, arguments=arguments) + _STOP % self._index
        out += self._open(type=result, call_id=call_id, result=[])
        return out + self._delta(type=result, result=found, is_error=bool(event.error)) + _STOP % self._index

    def finish(self, event: ev.Finish) -> bytes:
        if event.reason == "filter":
            self.context.note("ending", "status", "no status means a filter, so the interaction is only incomplete")
        return self._completed(status=_STATUSES[event.reason], usage=event.usage and _usage(event.usage)) + _DONE

    def failure(self, event: ev.Failure) -> bytes:
        """The SDK yields an error event without raising, so the status that programs check must say it too."""
        body = error_body(event.error)
        return _event("error", **body) + self._completed(status="failed", errors=[body["error"]])

    def _open(self, **step: object) -> bytes:
        self._index += 1
        return _START % (self._index, dumps(present(**step)))

    def _delta(self, **delta: object) -> bytes:
        return _DELTA % (self._index, dumps(delta))

    def _completed(self, **fields: object) -> bytes:
        return _event("interaction.completed", interaction=self._identity | present(**fields))

    def _annotation(self, source: ev.Citation) -> JSONObject:
        start, end = (self._offsets.to_bytes(max(at - self._characters_before, 0)) for at in (source.start, source.end))
        return {
            "type": "url_citation",
            "url": source.url,
            "title": source.title,
            "start_index": start,
            "end_index": end,
        }


def error_body(error: StreamsigError) -> JSONObject:
    return {"error": {"code": _ERROR_CODES[error.kind], "message": error.message}}


def _event(name: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), dumps({**fields, "event_type": name}))


def _usage(usage: ev.Usage) -> JSONObject:
    thoughts = min(usage.reasoning_tokens, usage.output_tokens)
    return present(
        total_tokens=usage.total_tokens,
        total_input_tokens=usage.input_tokens,
        total_cached_tokens=usage.cache_read_tokens,
        total_output_tokens=usage.output_tokens - thoughts,
        total_thought_tokens=thoughts,
        total_tool_use_tokens=0,
        grounding_tool_count=[{"type": "google_search", "count": usage.web_searches}] if usage.web_searches else None,
    )


def assemble(events: list[JSONObject]) -> JSONObject:
    """Return the whole interaction for the events that the encoder wrote."""
    steps: list[JSONObject] = []
    step: JSONObject = {}
    deltas: list[JSONObject] = []
    for event in events:
        match event["event_type"]:
            case "step.start":
                step, deltas = event["step"], []
            case "step.delta":
                deltas.append(event["delta"])
            case "step.stop":  # a cut call has none
                steps.append(step | _fields(step["type"], deltas))
    interaction: JSONObject = events[-1]["interaction"]
    return interaction | {"steps": steps}


def _fields(kind: str, deltas: list[JSONObject]) -> JSONObject:
    if kind == "function_call":
        return {"arguments": complete_arguments("".join(delta["arguments"] for delta in deltas), UNLIMITED) or {}}
    last = deltas[-1] if deltas else {}  # a signature or the citations end their step
    if kind == "thought":
        text = "".join(delta["content"]["text"] for delta in deltas if "content" in delta)
        return present(summary=[{"type": "text", "text": text}] if text else None, signature=last.get("signature"))
    if kind != "model_output":
        return last
    if last.get("type") == "image":
        return {"content": deltas}
    text = "".join(delta.get("text", "") for delta in deltas)
    return {"content": [present(type="text", text=text, annotations=last.get("annotations"))]}


class InteractionsJoiner(Joiner):
    def is_prelude(self, event: JSONObject) -> bool:
        return self.is_opening(event) or event.get("event_type") == "interaction.status_update"

    def is_opening(self, event: JSONObject) -> bool:
        return event.get("event_type") == "interaction.created"

    def continued(self, event: JSONObject) -> JSONObject | None:
        first = object_at(self.opening, "interaction")
        copy_id(first, object_at(event, "interaction"))
        if "interaction_id" in event:
            event["interaction_id"] = first.get("id", "")
        return super().continued(event)
