"""Encode events as a Gemini stream.

Gemini CLI discards thought parts, so reasoning is also packed into the `thoughtSignature` of the next visible part.
"""

from streamsig import events as ev
from streamsig.conversation import MADE_UP_CALL
from streamsig.errors import ErrorKind, StreamsigError
from streamsig.formats.access import objects_at
from streamsig.formats.jsonio import JSONObject, complete_arguments, dumps, quote_ascii
from streamsig.protocols.gemini import grounding
from streamsig.protocols.openings import Joiner
from streamsig.provenance.carried import GEMINI_NEXT, Carried
from streamsig.provenance.packing import has_only_base64, is_canonical_base64, pack
from streamsig.streams.codec import WireEncoder, data_frame, meaning_of
from streamsig.streams.context import RECORD_BYTES, Context, HeldText
from streamsig.streams.search import Offsets

_FINISH_REASONS = {"end": "STOP", "tool_calls": "STOP", "length": "MAX_TOKENS", "filter": "SAFETY"}
_STATUSES: dict[ErrorKind, str] = {
    **dict.fromkeys(("invalid_request", "context_overflow", "too_large"), "INVALID_ARGUMENT"),
    **dict.fromkeys(("rate_limit", "quota"), "RESOURCE_EXHAUSTED"),
    "authentication": "UNAUTHENTICATED",
    "permission": "PERMISSION_DENIED",
    "not_found": "NOT_FOUND",
    "timeout": "DEADLINE_EXCEEDED",
    "overloaded": "UNAVAILABLE",
    "server": "INTERNAL",
}

_CHUNK = b'data: {"candidates":[{"content":{"role":"model","parts":[%b]},"index":0}],%b\n\n'
_TEXT = _CHUNK % (b'{"text":%b}', b"%b")
_THOUGHT = _CHUNK % (b'{"text":%b,"thought":true}', b"%b")


class GeminiEncoder(WireEncoder):
    frame = staticmethod(data_frame)
    keepalive_frame = b"\n\n"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._identity: JSONObject = {}
        self._tail = b"}"  # the bytes that every chunk ends with: `_identity`, less its opening brace
        self._held = HeldText(context.budget)  # the open block's reasoning or arguments
        self._unsent_blocks: list[tuple[Carried, str]] = []
        self._call: JSONObject = {}
        self._has_cut_call = False
        self._citations: list[ev.Citation] = []
        self._searches: list[ev.Search] = []
        self._offsets = Offsets(context.budget)

    def start(self, event: ev.Start) -> bytes:
        self._identity = {"modelVersion": self.model(event), "responseId": self.bare_id(event)}
        self._tail = dumps(self._identity)[1:]
        return b""

    def text(self, text: str) -> bytes:
        self._offsets.add(text)
        if self._unsent_blocks and text:
            return self._part(self._signed({"text": text}))
        return _TEXT % (quote_ascii(text).encode(), self._tail)

    def citation(self, event: ev.Citation) -> bytes:
        self._citations.append(event)
        return b""

    def reasoning(self, text: str) -> bytes:
        self._held.add(text)
        return _THOUGHT % (quote_ascii(text).encode(), self._tail)

    def reasoning_end(self, event: ev.ReasoningEnd) -> bytes:
        block = event.carried, self._held.take()
        self.context.budget.hold(_size(*block))
        self._unsent_blocks.append(block)
        return b""

    def call_start(self, event: ev.CallStart) -> bytes:
        self._call = {} if event.id.startswith(MADE_UP_CALL) else {"id": event.id}
        self._call["name"] = self.context.tool(event.name).name
        return b""

    def arguments(self, text: str) -> bytes:
        self._held.add(text)
        return b""

    def call_end(self, event: ev.CallEnd) -> bytes:
        arguments = complete_arguments(self._held.take(), self.context.limits)
        if arguments is None or not event.complete:
            self._has_cut_call = True
            self.context.note("content_dropped", "functionCall", "its arguments are not a complete JSON object")
            return b""
        return self._part(self._signed({"functionCall": {**self._call, "args": arguments}}))

    def image(self, event: ev.Image) -> bytes:
        if not has_only_base64(event.data):  # the SDK would raise, and lose the rest of the turn
            self.context.note("content_dropped", "inlineData", "the image is not valid base64")
            return b""
        part: JSONObject = {"inlineData": {"mimeType": event.media_type, "data": event.data}}
        if self._unsent_blocks and _needs_no_pack(self._unsent_blocks[-1][0]):
            part["thoughtSignature"] = self._unsent_blocks[-1][0].signature
            self.context.budget.release(_size(*self._unsent_blocks.pop()))
        return self._part(part)

    def search(self, event: ev.Search) -> bytes:
        if event.error and not event.is_fetch:
            self.note_failed(event)
        self._searches.append(event)
        return b""

    def finish(self, event: ev.Finish) -> bytes:
        is_malformed = self._has_cut_call and event.reason != "filter" and meaning_of(event.raw_reason) != "length"
        candidate: JSONObject = {
            "content": {"role": "model", "parts": [self._signed({"text": ""})]},
            "finishReason": "MALFORMED_FUNCTION_CALL" if is_malformed else _FINISH_REASONS[event.reason],
            "index": 0,
        }
        if self._citations or self._searches:
            candidate |= grounding.metadata(self._searches, self._citations, self._offsets)
        usage = {"usageMetadata": _usage(event.usage)} if event.usage else {}
        return data_frame(dumps({"candidates": [candidate], **usage, **self._identity}))

    def failure(self, event: ev.Failure) -> bytes:
        return self.relay_error(dumps(error_body(event.error)), b"")

    def relay_error(self, data: bytes, frame: bytes) -> bytes:
        """Return bare JSON. Gemini CLI ignores an error in a `data:` line, and treats the cut answer as a success."""
        return data + b"\n"

    def _part(self, part: JSONObject) -> bytes:
        return _CHUNK % (dumps(part), self._tail)

    def _signed(self, part: JSONObject) -> JSONObject:
        if blocks := self._unsent_blocks:
            is_lone = len(blocks) == 1 and _needs_no_pack(blocks[0][0])
            part["thoughtSignature"] = blocks[0][0].signature if is_lone else pack(blocks)
            self.context.budget.release(sum(_size(*block) for block in blocks))
            blocks.clear()
        return part


def error_body(error: StreamsigError) -> JSONObject:
    return {"error": {"code": error.status, "message": error.message, "status": _STATUSES[error.kind]}}


def _needs_no_pack(carried: Carried) -> bool:
    """True for a Gemini part's signature that survives the SDK, which decodes the base64 and encodes it again."""
    return carried.prefix == GEMINI_NEXT and is_canonical_base64(carried.signature)


def _size(carried: Carried, text: str) -> int:
    return RECORD_BYTES + len(carried.signature) + len(text)


def _usage(usage: ev.Usage) -> JSONObject:
    thoughts = min(usage.reasoning_tokens, usage.output_tokens)
    itemised = {"cachedContentTokenCount": usage.cache_read_tokens, "thoughtsTokenCount": thoughts}
    return {
        "promptTokenCount": usage.input_tokens,
        "candidatesTokenCount": usage.output_tokens - thoughts,
        "totalTokenCount": usage.total_tokens,
        **{name: count for name, count in itemised.items() if count},
    }


def assemble(chunks: list[JSONObject]) -> JSONObject:
    """Return the whole response for the chunks that the encoder wrote."""
    runs: list[list[JSONObject]] = []
    for chunk in chunks:
        (part,) = chunk["candidates"][0]["content"]["parts"]
        if runs and _continues(runs[-1][0], part):
            runs[-1].append(part)
        elif part != {"text": ""} or not runs:
            runs.append([part])
    parts = [run[0] | {"text": "".join(part["text"] for part in run)} if len(run) > 1 else run[0] for run in runs]
    response = chunks[-1]
    response["candidates"][0]["content"]["parts"] = parts
    return response


def _continues(first: JSONObject, part: JSONObject) -> bool:
    is_text = "text" in first and "text" in part
    return is_text and first.get("thought") == part.get("thought") and "thoughtSignature" not in part


class GeminiJoiner(Joiner):
    def is_prelude(self, event: JSONObject) -> bool:
        has_output = any(any(part.values()) for part in objects_at(event, ("candidates", "content", "parts")))
        return not has_output and not any(one.get("finishReason") for one in objects_at(event, ("candidates",)))
