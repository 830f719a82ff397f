"""OpenAI Responses events out."""

import time

from streamsig import events as ev
from streamsig.codec import WireEncoder, named_frame, whole_arguments
from streamsig.context import Context, random_id
from streamsig.jsonio import JSONObject, dumps
from streamsig.limits import RECORD_BYTES, HeldText
from streamsig.protocols.openai_common import error_body
from streamsig.signature.carried import RESPONSES

_INCOMPLETE = {"length": "max_output_tokens", "filter": "content_filter"}
# Codex retries a failed response unless it knows the code to be final.
_FINAL_KINDS = ("authentication", "permission", "not_found", "too_large")

_DELTA = b'event: %b\ndata: {"type":"%b","sequence_number":%%d,%%b%b,"delta":%%b}\n\n'
_TEXT = _DELTA % (*[b"response.output_text.delta"] * 2, b',"content_index":0,"logprobs":[]')
_SUMMARY = _DELTA % (*[b"response.reasoning_summary_text.delta"] * 2, b',"summary_index":0')
_ARGUMENTS = _DELTA % (*[b"response.function_call_arguments.delta"] * 2, b"")


class ResponsesEncoder(WireEncoder):
    """Codex reads only each item's done event and the SDK only the last event, so both repeat everything."""

    frame = staticmethod(named_frame)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._sequence = -1
        self._response: JSONObject = {}
        self._id = ""
        self._output: list[JSONObject] = []
        self._item: JSONObject = {}  # the open one
        self._where = b""  # its id and index, as members of a delta
        self._held = HeldText(context.budget)
        self._annotations: list[JSONObject] = []
        self._earlier_characters = 0

    def start(self, event: ev.Start) -> bytes:
        self._describe(event, f"resp_{self.bare_id(event)}")
        return self._status("created") + self._status("in_progress")

    def resume(self, start: ev.Start, events_sent: int) -> None:
        self._describe(start, start.id)
        self._sequence = max(self._sequence, events_sent - 1)

    def text_start(self, event: ev.TextStart) -> bytes:
        self._annotations = []
        added = self._add("msg", type="message", status="in_progress", role="assistant", content=[])
        return added + self._of_item("content_part.added", content_index=0, part=self._text_part(""))

    def text_delta(self, event: ev.TextDelta) -> bytes:
        self._held.add(event.text)
        self._sequence += 1
        return _TEXT % (self._sequence, self._where, dumps(event.text))

    def citation(self, event: ev.Citation) -> bytes:
        self.context.budget.hold(RECORD_BYTES + len(event.url) + len(event.title))
        start, end = (max(at - self._earlier_characters, 0) for at in (event.start, event.end))
        source = {"type": "url_citation", "url": event.url, "title": event.title}
        self._annotations.append({**source, "start_index": start, "end_index": end})
        return self._of_item(
            "output_text.annotation.added",
            content_index=0,
            annotation_index=len(self._annotations) - 1,
            annotation=self._annotations[-1],
        )

    def text_end(self, event: ev.TextEnd) -> bytes:
        text = self._keep(self._held.take())
        self._earlier_characters += len(text)
        part = self._text_part(text)
        return (
            self._of_item("output_text.done", content_index=0, text=text, logprobs=[])
            + self._of_item("content_part.done", content_index=0, part=part)
            + self._done(status="completed", content=[part])
        )

    def reasoning_start(self, event: ev.ReasoningStart) -> bytes:
        known_id = {"id": event.item_id} if event.item_id.startswith("rs_") else {}  # Codex rewrites any other
        return self._add("rs", type="reasoning", summary=[], **known_id)

    def reasoning_delta(self, event: ev.ReasoningDelta) -> bytes:
        opening = b""
        if not self._item["summary"]:
            self._item["summary"] = [{"type": "summary_text", "text": ""}]
            opening = self._of_item("reasoning_summary_part.added", summary_index=0, part=self._item["summary"][0])
        self._held.add(event.text)
        self._sequence += 1
        return opening + _SUMMARY % (self._sequence, self._where, dumps(event.text))

    def reasoning_end(self, event: ev.ReasoningEnd) -> bytes:
        carried, text = event.carried, self._keep(self._held.take())
        # The SDK refuses an item whose id changes, so ciphertext for another id has to carry that id.
        is_native = carried.prefix == RESPONSES and carried.item_id == self._item["id"]
        value = self._keep(carried.signature if is_native else carried.value)
        out = b""
        for part in self._item["summary"]:
            part["text"] = text
            out += self._of_item("reasoning_summary_text.done", summary_index=0, text=text)
            out += self._of_item("reasoning_summary_part.done", summary_index=0, part=part)
        return out + self._done(encrypted_content=value)

    def call_start(self, event: ev.CallStart) -> bytes:
        tool = self.context.tool(event.name, event.namespace)
        call = {"call_id": event.id, "status": "in_progress"}
        if tool.kind == "tool_search":
            return self._add("tsc", type="tool_search_call", **call, execution="client", arguments={})
        call |= {"name": tool.name, "namespace": tool.namespace} if tool.namespace else {"name": tool.name}
        if tool.kind == "custom":
            return self._add("ctc", type="custom_tool_call", **call, input="")
        return self._add("fc", type="function_call", **call, arguments="")

    def arguments_delta(self, event: ev.ArgumentsDelta) -> bytes:
        self._held.add(event.text)
        if self._item["type"] != "function_call":  # the others take a value out of the JSON, once it is whole
            return b""
        self._sequence += 1
        return _ARGUMENTS % (self._sequence, self._where, dumps(event.text))

    def call_end(self, event: ev.CallEnd) -> bytes:
        text, status = self._keep(self._held.take()), "completed" if event.complete else "incomplete"
        if self._item["type"] == "function_call":
            done = self._of_item("function_call_arguments.done", name=self._item["name"], arguments=text)
            return (done if event.complete else b"") + self._done(status=status, arguments=text)
        arguments = whole_arguments(text, self.context.limits) or {}
        if self._item["type"] == "tool_search_call":
            return self._done(status=status, arguments=arguments)
        given = arguments["input"] if isinstance(arguments.get("input"), str) else text
        return (
            self._of_item("custom_tool_call_input.delta", delta=given)
            + self._of_item("custom_tool_call_input.done", input=given)
            + self._done(status=status, input=given)
        )

    def image(self, event: ev.Image) -> bytes:
        result = self._keep(event.data)
        added = self._add("ig", type="image_generation_call", status="in_progress", result=None)
        return added + self._done(status="completed", result=result, output_format=event.media_type.partition("/")[2])

    def keepalive(self, event: ev.KeepAlive) -> bytes:
        """An event, because comments do not reset Codex's idle timer; and none may precede response.created."""
        return self._status("in_progress") if self._response else b""

    def finish(self, event: ev.Finish) -> bytes:
        ending = {"output": self._output, "usage": _usage(event.usage)}
        if reason := _INCOMPLETE.get(event.reason):
            return self._status("incomplete", **ending, incomplete_details={"reason": reason})
        return self._status("completed", **ending)

    def failure(self, event: ev.Failure) -> bytes:
        """Said twice: the SDK raises at `error`, and Codex reads only `response.failed`."""
        opening = b"" if self._response else self.start(ev.Start(random_id(), ""))
        error = error_body(event.error)["error"]
        code = "invalid_prompt" if event.error.kind in _FINAL_KINDS else error["code"]
        return (
            opening
            + self._event("error", code=error["code"], message=error["message"], param=None, error=error)
            + self._status("failed", output=self._output, error={"code": code, "message": error["message"]})
        )

    def _describe(self, start: ev.Start, response_id: str) -> None:
        self._id = self.bare_id(start)
        self._response = {
            "id": response_id,
            "object": "response",
            "created_at": int(time.time()),
            "model": self.model(start),
            "output": [],
            "error": None,
            "incomplete_details": None,
            "usage": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
        }

    def _event(self, event_type: str, /, **fields: object) -> bytes:
        self._sequence += 1
        data = dumps({"type": event_type, "sequence_number": self._sequence, **fields})
        return b"event: %b\ndata: %b\n\n" % (event_type.encode(), data)

    def _status(self, name: str, **fields: object) -> bytes:
        status = "in_progress" if name == "created" else name
        return self._event(f"response.{name}", response={**self._response, "status": status, **fields})

    def _of_item(self, name: str, /, **fields: object) -> bytes:
        return self._event(f"response.{name}", item_id=self._item["id"], output_index=len(self._output), **fields)

    def _add(self, id_prefix: str, **fields: object) -> bytes:
        self.context.budget.hold(RECORD_BYTES)
        index = len(self._output)
        self._item = {"id": f"{id_prefix}_{self._id}_{index}", **fields}
        self._where = b'"item_id":%b,"output_index":%d' % (dumps(self._item["id"]), index)
        return self._event("response.output_item.added", output_index=index, item=self._item)

    def _done(self, **fields: object) -> bytes:
        self._output.append(self._item | fields)
        return self._event("response.output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _keep(self, text: str) -> str:
        self.context.budget.hold(len(text))
        return text

    def _text_part(self, text: str) -> JSONObject:
        return {"type": "output_text", "text": text, "annotations": self._annotations, "logprobs": []}


def assemble(events: list[JSONObject]) -> JSONObject:
    response: JSONObject = events[-1]["response"]
    return response


def _usage(usage: ev.Usage | None) -> JSONObject | None:
    if usage is None:
        return None
    cache = {"cached_tokens": usage.cache_read_tokens, "cache_write_tokens": usage.cache_write_tokens}
    return {
        "input_tokens": usage.input_tokens,
        "input_tokens_details": cache,
        "output_tokens": usage.output_tokens,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "total_tokens": usage.total_tokens,
    }
