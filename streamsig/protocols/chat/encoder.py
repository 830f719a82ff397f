"""Encode events as a Chat Completions stream.

OpenAI's SDK merges list entries by `index` and concatenates repeated strings, so each entry is sent only once.
"""

from collections import Counter

from streamsig import events as ev
from streamsig.formats.jsonio import JSONObject, dumps, quote_ascii
from streamsig.formats.media import data_url
from streamsig.protocols.chat.details import entries_of
from streamsig.protocols.openai_common import error_body, usage_body
from streamsig.streams.budget import HeldText
from streamsig.streams.codec import WireEncoder, data_frame
from streamsig.streams.context import Context

_FINISH_REASONS = {"end": "stop", "tool_calls": "tool_calls", "length": "length", "filter": "content_filter"}

_CHUNK = b'%b,"choices":[{"index":0,"delta":%b,"finish_reason":null}]}\n\n'
_TEXT = _CHUNK % (b"%b", b'{"content":%b}')
_REASONING = _CHUNK % (b"%b", b'{"reasoning_content":%b}')
_ARGUMENTS = _CHUNK % (b"%b", b'{"tool_calls":[{"index":%d,"function":{"arguments":%b}}]}')


class ChatEncoder(WireEncoder):
    frame = staticmethod(data_frame)
    keepalive_frame = b": keep-alive\n\n"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._head = b""  # the bytes that every chunk starts with
        self._reasoning = HeldText(context.budget)
        self._characters = 0
        self._call_index = 0
        self._lengths: Counter[str] = Counter()  # the number of entries sent in each list, such as `tool_calls`

    def start(self, event: ev.Start) -> bytes:
        identity = {
            "id": f"chatcmpl-{self.bare_id(event)}",
            "object": "chat.completion.chunk",
            "created": self.context.stamps.now(),
            "model": self.model(event),
        }
        self._head = b"data: " + dumps(identity)[:-1]
        return _CHUNK % (self._head, b'{"role":"assistant"}')

    def text(self, text: str) -> bytes:
        ends_a_split_character = "\udc00" <= text < "\ue000"  # the client will join the two surrogates
        self._characters += len(text) - ends_a_split_character
        return _TEXT % (self._head, quote_ascii(text).encode())

    def citation(self, event: ev.Citation) -> bytes:
        source = {"url": event.url, "title": event.title, "start_index": event.start, "end_index": event.end}
        if event.quote:
            source["content"] = event.quote
        return self._append("annotations", [{"type": "url_citation", "url_citation": source}])

    def reasoning(self, text: str) -> bytes:
        self._reasoning.add(text)
        return _REASONING % (self._head, quote_ascii(text).encode())

    def reasoning_end(self, event: ev.ReasoningEnd) -> bytes:
        return self._append("reasoning_details", self._with_position(entries_of(event.carried, self._reasoning.take())))

    def part_signature(self, event: ev.PartSignature) -> bytes:
        part_id = self._next_image_id() if event.signs == "image" else event.call_id
        return self._append("reasoning_details", self._with_position(entries_of(event.carried, "", part_id)))

    def call_start(self, event: ev.CallStart) -> bytes:
        self._call_index = self._lengths["tool_calls"]
        function = {"name": self.context.tool(event.name).name, "arguments": ""}
        return self._append("tool_calls", [{"id": event.id, "type": "function", "function": function}])

    def arguments(self, text: str) -> bytes:
        return _ARGUMENTS % (self._head, self._call_index, quote_ascii(text).encode())

    def image(self, event: ev.Image) -> bytes:
        url = data_url(event.media_type, event.data)
        image = {"id": self._next_image_id(), "type": "image_url", "image_url": {"url": url}}
        return self._append("images", self._with_position([image]))

    def finish(self, event: ev.Finish) -> bytes:
        # Usage goes in this chunk, because a client that did not ask for usage may not expect a chunk without choices.
        ending: JSONObject = {"choices": [{"index": 0, "delta": {}, "finish_reason": _FINISH_REASONS[event.reason]}]}
        if event.usage:
            ending["usage"] = usage_body(event.usage, "prompt_tokens", "completion_tokens")
        return b"%b,%b\n\ndata: [DONE]\n\n" % (self._head, dumps(ending)[1:])

    def failure(self, event: ev.Failure) -> bytes:
        return data_frame(dumps(error_body(event.error)))

    def _append(self, field: str, entries: list[JSONObject]) -> bytes:
        for entry in entries:
            entry["index"] = self._lengths[field]
            self._lengths[field] += 1
        return _CHUNK % (self._head, dumps({field: entries})) if entries else b""

    def _with_position(self, entries: list[JSONObject]) -> list[JSONObject]:
        before = {"text": self._characters, "calls": self._lengths["tool_calls"]}
        return [entry | {"before": before} for entry in entries] if any(before.values()) else entries

    def _next_image_id(self) -> str:
        return f"image_{self._lengths['images']}"
