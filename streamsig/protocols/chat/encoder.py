"""Encode events as a Chat Completions stream.

OpenAI's SDK merges list entries by `index` and concatenates repeated strings, so each entry is sent only once.
"""

from collections import defaultdict
from typing import Any

from streamsig import events as ev
from streamsig.formats.access import objects_at
from streamsig.formats.jsonio import JSONObject, dumps, quote_ascii
from streamsig.formats.media import data_url
from streamsig.protocols.chat.details import entries_of, fields_of
from streamsig.protocols.openai import custom_input, error_body, usage_body
from streamsig.protocols.openings import Joiner, copy_id
from streamsig.provenance.carried import GEMINI_NEXT
from streamsig.streams.carriers import IdCarrier
from streamsig.streams.codec import WireEncoder, data_frame, joined_length
from streamsig.streams.context import Context, HeldText

_FINISH_REASONS = {"end": "stop", "tool_calls": "tool_calls", "length": "length", "filter": "content_filter"}
_DELTAS = ("choices", "delta")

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
        self._held = HeldText(context.budget)  # the open block's reasoning, or a custom call's arguments
        self._id_carrier = IdCarrier(context)
        self._call_extras: JSONObject = {}  # further fields for the next call
        self._is_custom_call = False
        self._characters = 0
        self._call_index = 0
        self._found: dict[str, str] = {}  # the title of each page that a search found, by URL
        self._cited: set[str] = set()
        self._lengths: defaultdict[str, int] = defaultdict(int)  # of each list that was sent, such as `tool_calls`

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
        self._characters += len(text) if text.isascii() else joined_length(text)
        return _TEXT % (self._head, quote_ascii(text).encode())

    def citation(self, event: ev.Citation) -> bytes:
        self._cited.add(event.url)
        source = {"url": event.url, "title": event.title, "start_index": event.start, "end_index": event.end}
        if event.quote:
            source["content"] = event.quote
        return self._append("annotations", [{"type": "url_citation", "url_citation": source}])

    def reasoning(self, text: str) -> bytes:
        self._held.add(text)
        return _REASONING % (self._head, quote_ascii(text).encode())

    def reasoning_end(self, event: ev.ReasoningEnd) -> bytes:
        text = self._held.take()
        self._id_carrier.add(event.carried, text, self._characters)
        entries = entries_of(event.carried, text)
        if entries and (fields := fields_of(entries[0])):
            return self._delta(fields)
        return self._append("reasoning_details", self._with_position(entries))

    def part_signature(self, event: ev.PartSignature) -> bytes:
        part_id = self._next_image_id() if event.signs == "image" else event.call_id
        self._id_carrier.add(event.carried, "", self._characters)
        details = self._append("reasoning_details", self._with_position(entries_of(event.carried, "", part_id)))
        if event.carried.prefix != GEMINI_NEXT:
            return details
        googles_field = {"extra_content": {"google": {"thought_signature": event.carried.signature}}}
        if event.signs == "call":
            self._call_extras = googles_field
        elif event.signs == "first_call":  # many clients expect `function` in every fragment
            return details + self._delta({"tool_calls": [{"index": 0, "function": {"arguments": ""}, **googles_field}]})
        return details

    def call_start(self, event: ev.CallStart) -> bytes:
        self._call_index = self._lengths["tool_calls"]
        tool = self.context.tool(event.name)
        self._is_custom_call = tool.kind == "custom"
        kind, field = ("custom", "input") if self._is_custom_call else ("function", "arguments")
        call = {"id": self._id_carrier.attach_to(event.id), "type": kind, kind: {"name": tool.name, field: ""}}
        extras, self._call_extras = self._call_extras, {}
        return self._append("tool_calls", [call | extras])

    def arguments(self, text: str) -> bytes:
        if self._is_custom_call:  # its input is taken from the complete JSON
            self._held.add(text)
            return b""
        return _ARGUMENTS % (self._head, self._call_index, quote_ascii(text).encode())

    def call_end(self, event: ev.CallEnd) -> bytes:
        if not self._is_custom_call:
            return b""
        text = custom_input(self._held.take(), self.context.limits)
        return self._delta({"tool_calls": [{"index": self._call_index, "custom": {"input": text}}]})

    def image(self, event: ev.Image) -> bytes:
        url = data_url(event.media_type, event.data)
        image = {"id": self._next_image_id(), "type": "image_url", "image_url": {"url": url}}
        return self._append("images", self._with_position([image]))

    def search(self, event: ev.Search) -> bytes:
        """Keep the sources. Chat shows a search only by citations, so `finish` cites those that the text did not."""
        if event.error:
            self.note_failed(event)
        else:
            self._found |= {source.url: source.title for source in event.sources}
        if event.queries:
            self.context.note("content_dropped", "search", "Chat has no place for a search's queries", True)
        return b""

    def finish(self, event: ev.Finish) -> bytes:
        uncited = [ev.Citation(url, title) for url, title in self._found.items() if url not in self._cited]
        citations = b"".join(map(self.citation, uncited))
        # Usage goes in this chunk, because a client that did not ask for usage may not expect a chunk without choices.
        ending: JSONObject = {"choices": [{"index": 0, "delta": {}, "finish_reason": _FINISH_REASONS[event.reason]}]}
        if event.usage:
            ending["usage"] = usage_body(event.usage, "prompt_tokens", "completion_tokens")
            if event.usage.web_searches:  # OpenRouter's field
                ending["usage"]["server_tool_use_details"] = {"web_search_requests": event.usage.web_searches}
        return b"%b%b,%b\n\ndata: [DONE]\n\n" % (citations, self._head, dumps(ending)[1:])

    def failure(self, event: ev.Failure) -> bytes:
        return data_frame(dumps(error_body(event.error)))

    def _append(self, field: str, entries: list[JSONObject]) -> bytes:
        for entry in entries:
            entry["index"] = self._lengths[field]
            self._lengths[field] += 1
        return self._delta({field: entries}) if entries else b""

    def _delta(self, delta: JSONObject) -> bytes:
        return _CHUNK % (self._head, dumps(delta))

    def _with_position(self, entries: list[JSONObject]) -> list[JSONObject]:
        before = {"text": self._characters, "calls": self._lengths["tool_calls"]}
        return [entry | {"before": before} for entry in entries] if any(before.values()) else entries

    def _next_image_id(self) -> str:
        return f"image_{self._lengths['images']}"


def assemble(chunks: list[JSONObject]) -> JSONObject:
    """Return the whole completion for the chunks that the encoder wrote."""
    pieces: defaultdict[str, list[Any]] = defaultdict(list)
    for chunk in chunks:
        for field, value in chunk["choices"][0]["delta"].items():
            pieces[field] += value if isinstance(value, list) else [value]

    fragments: defaultdict[int, list[JSONObject]] = defaultdict(list)
    for fragment in pieces.pop("tool_calls", ()):
        fragments[fragment.pop("index")].append(fragment)

    message: JSONObject = {"role": "assistant", "content": None, "refusal": None}
    message |= {field: "".join(values) if isinstance(values[0], str) else values for field, values in pieces.items()}
    if fragments:
        message["tool_calls"] = [_call(of_one_call) for of_one_call in fragments.values()]
    finish_reason = chunks[-1]["choices"][0]["finish_reason"]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}
    # Clients that were written for OpenRouter reject a completion without these two.
    origin = {"system_fingerprint": None, "provider": "streamsig"}
    return chunks[-1] | {"object": "chat.completion", "choices": [choice]} | origin


def _call(fragments: list[JSONObject]) -> JSONObject:
    call = fragments[0]
    kind = call["type"]
    field = "input" if kind == "custom" else "arguments"
    call[kind][field] = "".join(fragment[kind][field] for fragment in fragments if kind in fragment)
    if "extra_content" in fragments[-1]:
        call["extra_content"] = fragments[-1]["extra_content"]
    return call


class ChatJoiner(Joiner):
    def is_prelude(self, event: JSONObject) -> bool:
        output = (value for delta in objects_at(event, _DELTAS) for name, value in delta.items() if name != "role")
        return not any(output) and not any(choice.get("finish_reason") for choice in objects_at(event, ("choices",)))

    def is_opening(self, event: JSONObject) -> bool:
        return any("role" in delta for delta in objects_at(event, _DELTAS))

    def continued(self, event: JSONObject) -> JSONObject:
        for delta in objects_at(event, _DELTAS):
            delta.pop("role", None)  # OpenAI's SDK would append it to the first
        copy_id(self.opening, event)
        return event
