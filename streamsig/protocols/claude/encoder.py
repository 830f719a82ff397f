"""Encode events as an Anthropic Messages stream."""

from streamsig import events as ev
from streamsig.conversation import MADE_UP_MARK
from streamsig.errors import ErrorKind, StreamsigError
from streamsig.formats.access import object_at
from streamsig.formats.jsonio import JSONObject, dumps, quote_ascii
from streamsig.formats.media import data_url
from streamsig.notes import NoteCode
from streamsig.protocols.claude.search import shown_calls
from streamsig.protocols.openings import Joiner
from streamsig.provenance.carried import CLAUDE, CLAUDE_REDACTED, Carried
from streamsig.provenance.hosted import carry_summary
from streamsig.streams.codec import WireEncoder, named_frame
from streamsig.streams.context import RECORD_BYTES, Context, HeldText

_STOP_REASONS = {"end": "end_turn", "tool_calls": "tool_use", "length": "max_tokens", "filter": "refusal"}
# The type of any other kind of error is its name followed by "_error".
_ERROR_TYPES: dict[ErrorKind, str] = {
    "context_overflow": "invalid_request_error",
    "too_large": "request_too_large",
    "quota": "billing_error",
    "server": "api_error",
}
_TOO_LONG = "prompt is too long"  # Claude Code compacts its history when an error contains these words

_START = b'event: content_block_start\ndata: {"type":"content_block_start","index":%d,"content_block":%b}\n\n'
_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%%d,"delta":{%b:%%b}}\n\n'
_TEXT = _DELTA % b'"type":"text_delta","text"'
_THINKING = _DELTA % b'"type":"thinking_delta","thinking"'
_SIGNATURE = _DELTA % b'"type":"signature_delta","signature"'
_ARGUMENTS = _DELTA % b'"type":"input_json_delta","partial_json"'
_CITATION = _DELTA % b'"type":"citations_delta","citation"'
_COMPACTION = _DELTA % b'"type":"compaction_delta","content"'
_STOP = b'event: content_block_stop\ndata: {"type":"content_block_stop","index":%d}\n\n'
_MESSAGE_STOP = b'event: message_stop\ndata: {"type":"message_stop"}\n\n'


class ClaudeEncoder(WireEncoder):
    frame = staticmethod(named_frame)
    keepalive_frame = b'event: ping\ndata: {"type":"ping"}\n\n'

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._index = -1  # of the latest block
        self._delta = b""  # the template of its deltas, with the index filled in
        self._thinking_is_open = False

    def start(self, event: ev.Start) -> bytes:
        message: JSONObject = {
            "id": f"msg_{self.bare_id(event)}",
            "type": "message",
            "role": "assistant",
            "model": self.model(event),
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": _usage(event.usage),
        }
        return _event("message_start", message=message)

    def text_start(self, event: ev.TextStart) -> bytes:
        return self._open(b'{"type":"text","text":""}', _TEXT)

    def text(self, text: str) -> bytes:
        return self._delta % quote_ascii(text).encode()

    def citation(self, event: ev.Citation) -> bytes:
        citation = {
            "type": "web_search_result_location",
            "url": event.url,
            "title": event.title,
            "cited_text": event.quote,
            "encrypted_index": "",  # only Anthropic can issue one, so an empty one marks the citation as ours
        }
        return _CITATION % (self._index, dumps(citation))

    def text_end(self, event: ev.TextEnd) -> bytes:
        return _STOP % self._index

    def reasoning(self, text: str) -> bytes:
        opening = b"" if self._thinking_is_open else self._open_thinking()
        return opening + self._delta % quote_ascii(text).encode()

    def reasoning_end(self, event: ev.ReasoningEnd) -> bytes:
        carried = event.carried
        if carried.prefix == CLAUDE_REDACTED and not self._thinking_is_open:
            return self._open(dumps({"type": "redacted_thinking", "data": carried.signature})) + _STOP % self._index
        opening = b"" if self._thinking_is_open else self._open_thinking()
        self._thinking_is_open = False
        value = carried.signature if carried.prefix == CLAUDE else carried.value
        return opening + _SIGNATURE % (self._index, dumps(value)) + _STOP % self._index

    def part_signature(self, event: ev.PartSignature) -> bytes:
        if event.signs != "nothing":
            return super().part_signature(event)
        why = "a thinking block after the answer would hide the answer from Claude Code's hooks"
        self.context.note("signature_dropped", f"content[{self._index + 1}]", why, is_routine=True)
        return b""

    def call_start(self, event: ev.CallStart) -> bytes:
        name = self.context.tool(event.name).name
        return self._open(dumps({"type": "tool_use", "id": event.id, "name": name, "input": {}}))

    def arguments(self, text: str) -> bytes:
        return self._delta % quote_ascii(text).encode()

    def call_end(self, event: ev.CallEnd) -> bytes:
        if not event.complete:
            self.context.note("ending", f"content[{self._index}]", "the call is cut; a whole message leaves it out")
        return _STOP % self._index

    def image(self, event: ev.Image) -> bytes:
        """Return a text block that shows the image, because Claude has no block for one."""
        markdown = f"![image]({data_url(event.media_type, event.data)})"
        return self.text_start(ev.TextStart()) + self.text(markdown) + self.text_end(ev.TextEnd())

    def search(self, event: ev.Search) -> bytes:
        frames: list[bytes] = []
        for tool, arguments, content in shown_calls(event):
            call_id = f"srvtoolu{MADE_UP_MARK}{self.context.stamps.new_id()}"
            call = {"type": "server_tool_use", "id": call_id, "name": tool, "input": {}}
            result = {"type": f"{tool}_tool_result", "tool_use_id": call_id, "content": content}
            frames += self._open(dumps(call)), self.arguments(arguments), _STOP % self._index
            frames += self._open(dumps(result)), _STOP % self._index
        return b"".join(frames)

    def summary(self, text: str, usage: ev.Usage | None) -> bytes:
        """The signature is in the block's start, because the SDK takes only the content from its delta."""
        kept = self.context.request_facts.echo if self.context.request_facts else {}
        opening = self._open(dumps({"type": "compaction", "content": "", "signature": carry_summary(text)} | kept))
        return opening + _COMPACTION % (self._index, dumps(text)) + _STOP % self._index + _ending("compaction", usage)

    def finish(self, event: ev.Finish) -> bytes:
        if event.stop_sequence and event.reason == "end":
            return _ending("stop_sequence", event.usage, event.stop_sequence)
        return _ending(_STOP_REASONS[event.reason], event.usage)

    def failure(self, event: ev.Failure) -> bytes:
        return _event("error", **error_body(event.error))

    def _open(self, block: bytes, delta: bytes = _ARGUMENTS) -> bytes:
        self._index += 1
        self._delta = delta % (self._index, b"%b")
        return _START % (self._index, block)

    def _open_thinking(self) -> bytes:
        """Open the thinking block on first use. At `reasoning_start` it could still turn out to be a redacted block."""
        self._thinking_is_open = True
        return self._open(b'{"type":"thinking","thinking":"","signature":""}', _THINKING)


class _PlainEncoder(ClaudeEncoder):
    """For a client that reads `content[0].text`. It writes no thinking block without text, unless that must go back."""

    def __init__(self, context: Context, hides_reasoning: bool, needs_signatures: bool) -> None:
        super().__init__(context)
        self._hides_reasoning, self._needs_signatures = hides_reasoning, needs_signatures
        self._blank = HeldText(context.budget)  # the open reasoning, while it is only white space
        self._has_unsent_text = False  # in the open reasoning
        self._withheld: list[Carried] = []  # signatures without text, which only a call or an image needs

    def reasoning(self, text: str) -> bytes:
        if self._thinking_is_open:
            return super().reasoning(text)
        if text.strip() and not self._hides_reasoning:
            return super().reasoning(self._blank.take() + text)
        self._has_unsent_text = True
        self._blank.add("" if self._hides_reasoning else text)
        return b""

    def reasoning_end(self, event: ev.ReasoningEnd) -> bytes:
        had_text, self._has_unsent_text = self._has_unsent_text, False
        if self._thinking_is_open:
            return super().reasoning_end(event)
        self._blank.take()
        carried = event.carried
        is_usable = carried.signature and not (had_text and carried.prefix == CLAUDE)  # Claude signs the text too
        if had_text or not is_usable:
            self._note_left_out("content_dropped", "reasoning")
        if is_usable:
            self.context.budget.hold(RECORD_BYTES + len(carried.signature))
            self._withheld.append(carried)
        return self._send_withheld() if self._needs_signatures else b""

    def text_start(self, event: ev.TextStart) -> bytes:
        self._drop_withheld()
        return super().text_start(event)

    def call_start(self, event: ev.CallStart) -> bytes:
        self._needs_signatures = True
        return self._send_withheld() + super().call_start(event)

    def image(self, event: ev.Image) -> bytes:
        self._needs_signatures = True
        return self._send_withheld() + super().image(event)

    def finish(self, event: ev.Finish) -> bytes:
        self._drop_withheld()
        return super().finish(event)

    def _take_withheld(self) -> list[Carried]:
        withheld, self._withheld = self._withheld, []
        self.context.budget.release(sum(RECORD_BYTES + len(carried.signature) for carried in withheld))
        return withheld

    def _send_withheld(self) -> bytes:
        return b"".join(map(super().reasoning_end, map(ev.ReasoningEnd, self._take_withheld())))

    def _drop_withheld(self) -> None:
        if self._withheld:
            self._take_withheld()
            self._note_left_out("signature_dropped", "a signature that the upstream does not need back")

    def _note_left_out(self, code: NoteCode, what: str) -> None:
        why = f"{what} is left out, because the client has no tools and did not enable thinking"
        self.context.note(code, f"content[{self._index + 1}]", why, is_routine=True)


def encoder_for(context: Context) -> ClaudeEncoder:
    if (facts := context.request_facts) and facts.is_plain:
        return _PlainEncoder(context, facts.hides_reasoning, facts.needs_signatures)
    return ClaudeEncoder(context)


def error_body(error: StreamsigError) -> JSONObject:
    message = error.message
    if error.kind == "context_overflow" and _TOO_LONG not in message.lower():
        message = f"{_TOO_LONG}: {message}"
    error_type = _ERROR_TYPES.get(error.kind, f"{error.kind}_error")
    return {"type": "error", "error": {"type": error_type, "message": message}}


def _event(name: str, **fields: object) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), dumps({"type": name, **fields}))


def _ending(stop_reason: str, usage: ev.Usage | None, stop_sequence: str | None = None) -> bytes:
    stop = {"stop_reason": stop_reason, "stop_sequence": stop_sequence}
    return _event("message_delta", delta=stop, usage=_usage(usage)) + _MESSAGE_STOP


def _usage(usage: ev.Usage | None) -> JSONObject:
    usage = usage or ev.Usage()
    # Claude's three input counts must add up to the total, though one host reports more cache reads than input.
    read = min(usage.cache_read_tokens, usage.input_tokens)
    written = min(usage.cache_write_tokens, usage.input_tokens - read)
    counts: JSONObject = {
        "input_tokens": usage.input_tokens - read - written,
        "cache_creation_input_tokens": written,
        "cache_read_input_tokens": read,
        "output_tokens": usage.output_tokens,
    }
    if usage.reasoning_tokens:
        counts["output_tokens_details"] = {"thinking_tokens": usage.reasoning_tokens}
    if usage.web_searches or usage.web_fetches:
        counts["server_tool_use"] = {"web_search_requests": usage.web_searches, "web_fetch_requests": usage.web_fetches}
    return counts


class ClaudeJoiner(Joiner):
    content_line = b"event: content_block_start\n"

    def __init__(self) -> None:
        super().__init__()
        self._opening_usage: JSONObject = {}  # of the later stream

    def is_prelude(self, event: JSONObject) -> bool:
        return event.get("type") in ("message_start", "ping", "keepalive", None)

    def is_opening(self, event: JSONObject) -> bool:
        return event.get("type") == "message_start"

    def continued(self, event: JSONObject) -> JSONObject | None:
        if self.is_opening(event):
            self._opening_usage = object_at(event, "message", "usage")
            return None
        if event.get("type") == "message_delta":  # it may lack the input's counts, which the opening had
            event["usage"] = self._opening_usage | object_at(event, "usage")
        return event
