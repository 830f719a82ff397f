"""Encode events as an OpenAI Responses stream.

Each text is sent five times: as deltas, in three done events (Codex reads the item's) and in the final event (which
the SDK reads). To encode it only once, events are assembled from byte templates.
"""

from contextlib import suppress
from itertools import count

from streamsig import events as ev
from streamsig.conversation import MADE_UP_MARK, ToolKind
from streamsig.errors import StreamsigError
from streamsig.formats.access import object_at
from streamsig.formats.jsonio import JSONObject, complete_arguments, dumps, load_object, loads, quote_ascii
from streamsig.limits import UNLIMITED
from streamsig.protocols.openai import custom_input, error_body, usage_body
from streamsig.protocols.openings import Joiner, copy_id
from streamsig.protocols.responses.echo import echoed
from streamsig.protocols.responses.search_items import actions_of
from streamsig.provenance.carried import RESPONSES
from streamsig.provenance.hosted import carry_summary
from streamsig.streams.carriers import IdCarrier
from streamsig.streams.codec import WireEncoder, joined_length, named_frame
from streamsig.streams.context import RECORD_BYTES, Context

_LONGEST_ID = 2048
_SIGNS_OF_LIFE = ("response.in_progress", "response.queued", "keepalive", "ping", None)
_INCOMPLETE = {"length": b'{"reason":"max_output_tokens"}', "filter": b'{"reason":"content_filter"}'}
# Codex retries a failed response unless it knows the code to be final.
_FINAL_KINDS = ("authentication", "permission", "not_found", "too_large")


def _template(name: str, members: str) -> bytes:
    """Return an event's template. Its first placeholder is the sequence number, and the rest are in `members`."""
    return f'event: {name}\ndata: {{"type":"{name}","sequence_number":%d,{members}}}\n\n'.encode()


def _of_item(name: str, members: str) -> bytes:
    return _template(f"response.{name}", f"%b,{members}")


def _of_response(name: str, status: str, **given: str) -> bytes:
    absent = dict.fromkeys(("usage", "error", "incomplete_details", "completed_at"), "null")
    members = ",".join(f'"{key}":{value}' for key, value in ({"output": "[]"} | absent | given).items())
    return _template(f"response.{name}", f'"response":{{%b,"status":"{status}",{members}}}')


_CREATED = _of_response("created", "in_progress")
_IN_PROGRESS = _of_response("in_progress", "in_progress")
_COMPLETED = _of_response("completed", "completed", output="[%b]", usage="%b", completed_at="%d")
_UNFINISHED = _of_response("incomplete", "incomplete", output="[%b]", usage="%b", incomplete_details="%b")
_FAILED = _of_response("failed", "failed", output="[%b]", error="%b")
_ERROR = _template("error", '"code":%b,"message":%b,"param":null,"error":%b')
_ITEM_ADDED = _template("response.output_item.added", '"output_index":%d,"item":{%b,%b}')
_ITEM_DONE = _template("response.output_item.done", '"output_index":%d,"item":%b')
_PART_ADDED = _of_item("content_part.added", '"content_index":0,"part":%b')
_PART_DONE = _of_item("content_part.done", '"content_index":0,"part":%b')
_TEXT = _of_item("output_text.delta", '"content_index":0,"delta":%b,"logprobs":[]')
_TEXT_DONE = _of_item("output_text.done", '"content_index":0,"text":%b,"logprobs":[]')
_ANNOTATION = _of_item("output_text.annotation.added", '"content_index":0,"annotation_index":%d,"annotation":%b')
_SUMMARY_ADDED = _of_item("reasoning_summary_part.added", '"summary_index":0,"part":%b')
_SUMMARY_PART_DONE = _of_item("reasoning_summary_part.done", '"summary_index":0,"part":%b')
_SUMMARY = _of_item("reasoning_summary_text.delta", '"summary_index":0,"delta":%b')
_SUMMARY_DONE = _of_item("reasoning_summary_text.done", '"summary_index":0,"text":%b')
_ARGUMENTS = _of_item("function_call_arguments.delta", '"delta":%b')
_ARGUMENTS_DONE = _of_item("function_call_arguments.done", '"arguments":%b')
_INPUT = _of_item("custom_tool_call_input.delta", '"delta":%b')
_INPUT_DONE = _of_item("custom_tool_call_input.done", '"input":%b')
_SEARCH_STEPS = [
    _template(f"response.web_search_call.{step}", "%b") for step in ("in_progress", "searching", "completed")
]
_COMPACTED = _template("response.completed", '"response":%b')
_COMPACTING = _template("response.compaction.compacting", "%b")

_RESPONSE = b'"id":%b,"object":"response","created_at":%d,"model":%b,'
_TOOL_USAGE = (  # the SDK requires the counts of generated images beside that of searches
    b',"tool_usage":{"web_search":{"num_requests":%d},"image_gen":{"input_tokens":0,"output_tokens":0,"total_tokens":0,'
    b'"input_tokens_details":{"image_tokens":0,"text_tokens":0},'
    b'"output_tokens_details":{"image_tokens":0,"text_tokens":0}}}'
)
_TEXT_PART = b'{"type":"output_text","text":%b,"annotations":[%b],"logprobs":[]}'
_EMPTY_TEXT_PART = _TEXT_PART % (b'""', b"")
_SUMMARY_PART = b'{"type":"summary_text","text":%b}'


class ResponsesEncoder(WireEncoder):
    frame = staticmethod(named_frame)
    numbers_events = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._budget = context.budget
        self._numbers = count()
        self._response = b""  # the JSON members of the response that are the same in every event
        self._brief_response = b""  # the same, without the request's long values
        self._id = b""
        self._id_carrier = IdCarrier(context)
        self._output: list[bytes] = []
        # The rest describes the open item.
        self._item = b""  # its JSON members that are the same when it is added and when it is done
        self._item_id = b""
        self._where = b""  # its id and index, as members of an event
        self._string = bytearray()  # its deltas so far, as the inside of one JSON string
        self._annotations: list[bytes] = []
        self._tool_kind: ToolKind = "function"
        self._characters = self._characters_before = 0

    def start(self, event: ev.Start) -> bytes:
        self._describe(event)
        return _CREATED % (next(self._numbers), self._response) + self.keepalive(ev.KeepAlive())

    def resume(self, start: ev.Start, last_event: bytes) -> None:
        if not self._response:
            self._describe(start, start.id)
        with suppress(StreamsigError):  # it may be `[DONE]`, or blank
            if type(number := load_object(last_event, self.context.limits).get("sequence_number")) is int:
                self._numbers = count(max(next(self._numbers), number + 1))

    def renumber(self, payload: JSONObject) -> bool:
        if type(given := payload.get("sequence_number")) is not int:
            return False
        number = payload["sequence_number"] = max(next(self._numbers), given)
        self._numbers = count(number + 1)
        return number != given

    def text_start(self, event: ev.TextStart) -> bytes:
        self._annotations, self._characters_before = [], self._characters
        added = self._add(b"msg", b'"type":"message","role":"assistant"', b'"status":"in_progress","content":[]')
        return added + self._item_event(_PART_ADDED, _EMPTY_TEXT_PART)

    def text(self, text: str) -> bytes:
        if text.isascii() and len(self._string) < self._budget.left:  # `_keep` without the call, which saves 5%
            self._characters += len(text)
            quoted = quote_ascii(text).encode()
            self._string += quoted[1:-1]
        else:
            self._characters += joined_length(text)
            quoted = self._keep(text)
        return _TEXT % (next(self._numbers), self._where, quoted)

    def citation(self, event: ev.Citation) -> bytes:
        start, end = max(event.start - self._characters_before, 0), max(event.end - self._characters_before, 0)
        span = {"start_index": start, "end_index": end}
        source = dumps({"type": "url_citation", "url": event.url, "title": event.title, **span})
        self._annotations.append(source)
        return _ANNOTATION % (next(self._numbers), self._where, len(self._annotations) - 1, source)

    def text_end(self, event: ev.TextEnd) -> bytes:
        text = self._take_string()
        part = _TEXT_PART % (text, b",".join(self._annotations))
        ends = self._item_event(_TEXT_DONE, text), self._item_event(_PART_DONE, part)
        phase = b',"phase":%b' % dumps(event.phase) if event.phase else b""
        return b"".join((*ends, self._done(b'"status":"completed","content":[%b]%b' % (part, phase))))

    def reasoning_start(self, event: ev.ReasoningStart) -> bytes:
        # Codex rewrites other ids, and a long one would be repeated with every token.
        is_usable = event.item_id.startswith("rs_") and len(event.item_id) <= _LONGEST_ID
        known_id = dumps(event.item_id) if is_usable else b""
        return self._add(b"rs", b'"type":"reasoning"', b'"summary":[]', known_id)

    def reasoning(self, text: str) -> bytes:
        if not text:
            return b""
        added = b"" if self._string else self._item_event(_SUMMARY_ADDED, _SUMMARY_PART % b'""')
        quoted = self._keep(text)
        return added + _SUMMARY % (next(self._numbers), self._where, quoted)

    def reasoning_end(self, event: ev.ReasoningEnd) -> bytes:
        carried, ends, part, text = event.carried, b"", b"", b'""'
        # The SDK rejects an item whose id changes, so ciphertext issued under another id goes in a carrier with it.
        is_native = carried.prefix == RESPONSES and dumps(carried.item_id) == self._item_id
        value = dumps(carried.signature if is_native else carried.value)
        self._budget.hold(len(value))
        if self._string:
            text = self._take_string()
            part = _SUMMARY_PART % text
            ends = self._item_event(_SUMMARY_DONE, text) + self._item_event(_SUMMARY_PART_DONE, part)
        if self._id_carrier.is_on:
            self._id_carrier.add(carried, loads(text), self._characters)
        return ends + self._done(b'"summary":[%b],"encrypted_content":%b' % (part, value))

    def call_start(self, event: ev.CallStart) -> bytes:
        tool = self.context.tool(event.name, event.namespace)
        self._tool_kind = tool.kind
        call = b'"call_id":%b' % dumps(self._id_carrier.attach_to(event.id))
        if tool.kind == "tool_search":
            item = b'"type":"tool_search_call","execution":"client",' + call
            return self._add(b"tsc", item, b'"status":"in_progress","arguments":{}')
        call += b',"name":%b' % dumps(tool.name)
        if tool.namespace:
            call += b',"namespace":%b' % dumps(tool.namespace)
        if tool.kind == "custom":
            return self._add(b"ctc", b'"type":"custom_tool_call",' + call, b'"status":"in_progress","input":""')
        return self._add(b"fc", b'"type":"function_call",' + call, b'"status":"in_progress","arguments":""')

    def arguments(self, text: str) -> bytes:
        quoted = self._keep(text)
        # Other kinds of tool get no deltas: `call_end` takes their input from the complete JSON.
        return _ARGUMENTS % (next(self._numbers), self._where, quoted) if self._tool_kind == "function" else b""

    def call_end(self, event: ev.CallEnd) -> bytes:
        text, status = self._take_string(), b'"status":"completed"' if event.complete else b'"status":"incomplete"'
        if self._tool_kind == "function":
            end = self._item_event(_ARGUMENTS_DONE, text) if event.complete else b""
            return end + self._done(b'%b,"arguments":%b' % (status, text))
        if self._tool_kind == "tool_search":
            arguments = complete_arguments(loads(text), self.context.limits) if event.complete else None
            if arguments is None:
                return self._done(b'"status":"incomplete","arguments":%b' % text)
            return self._done(b'%b,"arguments":%b' % (status, dumps(arguments)))
        if not event.complete:
            return self._done(b'%b,"input":%b' % (status, text))
        text = dumps(custom_input(loads(text), self.context.limits))
        ends = self._item_event(_INPUT, text) + self._item_event(_INPUT_DONE, text)
        return ends + self._done(b'%b,"input":%b' % (status, text))

    def image(self, event: ev.Image) -> bytes:
        self._budget.hold(len(event.data))
        result = dumps(event.data), dumps(event.media_type.partition("/")[2])
        added = self._add(b"ig", b'"type":"image_generation_call"', b'"status":"in_progress","result":null')
        return added + self._done(b'"status":"completed","result":%b,"output_format":%b' % result)

    def search(self, event: ev.Search) -> bytes:
        frames = []
        status, steps = (b"failed", _SEARCH_STEPS[:-1]) if event.error else (b"completed", _SEARCH_STEPS)
        for action in actions_of(event):
            item_id = dumps(f"ws{MADE_UP_MARK}{self.context.stamps.new_id()}")
            item = b'"type":"web_search_call","action":%b' % dumps(action)
            frames.append(self._add(b"ws", item, b'"status":"in_progress"', item_id))
            frames += [step % (next(self._numbers), self._where) for step in steps]
            frames.append(self._done(b'"status":"%b"' % status))
        return b"".join(frames)

    def summary_progress(self) -> bytes:
        added = b"" if self._item else self._add(b"cmp", b'"type":"compaction"', b'"encrypted_content":""')
        return added + _COMPACTING % (next(self._numbers), self._where)

    def summary(self, text: str, usage: ev.Usage | None) -> bytes:
        done = self._done(b'"encrypted_content":%b' % dumps(carry_summary(text)))
        facts = self.context.request_facts
        if not facts or facts.retained is None:
            return done + self.finish(ev.Finish("end", usage))
        compacted = {  # never streamed: `assemble` takes it from this event
            "id": f"resp_{self._id.decode()}",
            "object": "response.compaction",
            "created_at": self.context.stamps.now(),
            "output": [*facts.retained, loads(self._output[-1], UNLIMITED)],
            "usage": usage_body(usage or ev.Usage(), "input_tokens", "output_tokens"),
        }
        return done + _COMPACTED % (next(self._numbers), dumps(compacted))

    def keepalive(self, event: ev.KeepAlive) -> bytes:
        """Return an event, because SSE comments do not reset Codex's idle timer. None may precede response.created."""
        return _IN_PROGRESS % (next(self._numbers), self._brief_response) if self._response else b""

    def finish(self, event: ev.Finish) -> bytes:
        usage = usage_body(event.usage, "input_tokens", "output_tokens") if event.usage else None
        response = self._response
        if event.usage and event.usage.web_searches:
            response += _TOOL_USAGE % event.usage.web_searches
        ending = response, b",".join(self._output), dumps(usage)
        if details := _INCOMPLETE.get(event.reason):
            return _UNFINISHED % (next(self._numbers), *ending, details)
        return _COMPLETED % (next(self._numbers), *ending, self.context.stamps.now())

    def failure(self, event: ev.Failure) -> bytes:
        """Report the error twice: the SDK raises at `error`, and Codex reads only `response.failed`."""
        opening = b"" if self._response else self.start(ev.Start(self.context.stamps.new_id(), ""))
        error = error_body(event.error)["error"]
        code = "invalid_prompt" if event.error.kind in _FINAL_KINDS else error["code"]
        brief = {"code": code, "message": error["message"]}
        for_the_sdk = _ERROR % (next(self._numbers), dumps(error["code"]), dumps(error["message"]), dumps(error))
        for_codex = _FAILED % (next(self._numbers), self._response, b",".join(self._output), dumps(brief))
        return opening + for_the_sdk + for_codex

    def _describe(self, start: ev.Start, known_id: str = "") -> None:
        self._id = self.bare_id(start).encode()
        response_id = dumps(known_id) if known_id else b'"resp_%b"' % self._id
        identity = _RESPONSE % (response_id, self.context.stamps.now(), dumps(self.model(start)))
        full, brief = echoed(self.context.request_facts.echo if self.context.request_facts else {})
        self._response, self._brief_response = identity + full, identity + brief

    def _item_event(self, template: bytes, value: bytes) -> bytes:
        """Return an event about the open item. The delta methods inline this, to save a call for each token."""
        return template % (next(self._numbers), self._where, value)

    def _keep(self, text: str) -> bytes:
        """Add a delta to the open item's string, and return it quoted."""
        quoted = quote_ascii(text).encode() if text.isascii() else dumps(text)  # UTF-8 takes less memory than escapes
        self._string += quoted[1:-1]
        if len(self._string) > self._budget.left:  # raises; otherwise `_take_string` charges it, all at once
            self._budget.hold(len(self._string))
        return quoted

    def _take_string(self) -> bytes:
        string, self._string = self._string, bytearray()
        self._budget.hold(len(string))
        return b"".join((b'"', string, b'"'))

    def _add(self, id_prefix: bytes, members: bytes, opening_members: bytes, known_id: bytes = b"") -> bytes:
        index = len(self._output)
        self._item_id = known_id or b'"%b_%b_%d"' % (id_prefix, self._id, index)
        self._item = b'"id":%b,%b' % (self._item_id, members)
        self._where = b'"item_id":%b,"output_index":%d' % (self._item_id, index)
        self._budget.hold(RECORD_BYTES + len(self._item))
        return _ITEM_ADDED % (next(self._numbers), index, self._item, opening_members)

    def _done(self, closing_members: bytes) -> bytes:
        self._output.append(b"{%b,%b}" % (self._item, closing_members))
        return _ITEM_DONE % (next(self._numbers), len(self._output) - 1, self._output[-1])


def assemble(events: list[JSONObject]) -> JSONObject:
    response: JSONObject = events[-1]["response"]
    return response


class ResponsesJoiner(Joiner):
    content_line = b"event: response.output_item.added\n"

    def is_prelude(self, event: JSONObject) -> bool:
        return self.is_opening(event) or event.get("type") in _SIGNS_OF_LIFE

    def is_opening(self, event: JSONObject) -> bool:
        return event.get("type") == "response.created"

    def continued(self, event: JSONObject) -> JSONObject | None:
        if self.is_opening(event):
            return None
        copy_id(object_at(self.opening, "response"), object_at(event, "response"))
        if "sequence_number" in event:
            event["sequence_number"] = self.events_sent
        self.events_sent += 1
        return event
