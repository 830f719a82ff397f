"""Stored interactions: how a request names them, and how one is collected from its stream."""

import re
from io import StringIO

from streamsig.formats.access import object_at, objects, text_at
from streamsig.formats.jsonio import JSONObject, arguments_text, complete_arguments
from streamsig.limits import UNLIMITED
from streamsig.protocols.interactions.native import is_from_model
from streamsig.protocols.storage import Storage, Transcript
from streamsig.requests.parsing import typed
from streamsig.streams.context import RECORD_BYTES

PATH = r"/v1(?:beta1?|alpha)?(?:/projects/[^/]+/locations/[^/]+)?/interactions"

_MEDIA_TYPES = ("image", "audio", "video", "document")
_PARTS = {"thought": "summary", "model_output": "content"}


class _Step:
    """One step, and the deltas that it has had so far."""

    def __init__(self, step: JSONObject) -> None:
        self.kind, self.has_stopped = text_at(step, "type"), False
        self._step = dict(step)
        self._parts = [dict(part) for _, part in objects(step, _PARTS.get(self.kind, ""))]
        self._text = StringIO()  # the latest run of text, or a call's arguments

    def add(self, delta: JSONObject) -> int:
        """Return how many characters of text the delta held."""
        part = object_at(delta, "content") or delta
        if signature := delta.get("signature"):
            self._step["signature"] = signature
        if self.kind == "function_call":
            self._step |= {key: delta[key] for key in ("id", "name") if delta.get(key)}
            return self._text.write(arguments_text(delta.get("partial_arguments") or delta.get("arguments")))
        if self.kind not in _PARTS:  # the delta fills in a hosted tool's step
            self._step |= {key: value for key, value in delta.items() if key != "type"}
        elif part.get("type") in _MEDIA_TYPES:
            self._end_text()
            self._parts.append(part)
        written = self._text.write(text_at(part, "text"))
        if isinstance(annotations := delta.get("annotations"), list) and self.kind in _PARTS:
            self._end_text()
            self._last_text()["annotations"] = [*(self._last_text().get("annotations") or ()), *annotations]
        return written

    def result(self) -> JSONObject:
        if self.kind == "function_call":
            arguments = complete_arguments(self._text.getvalue(), UNLIMITED)
            return self._step | {"arguments": arguments or self._step.get("arguments") or {}}
        if self.kind in _PARTS:
            self._end_text()
        return self._step | {_PARTS[self.kind]: self._parts} if self._parts else self._step

    def _end_text(self) -> None:
        if text := self._text.getvalue():
            self._last_text()["text"] = text_at(self._last_text(), "text") + text
            self._text = StringIO()

    def _last_text(self) -> JSONObject:
        if not (self._parts and self._parts[-1].get("type") == "text"):
            self._parts.append({"type": "text", "text": ""})
        return self._parts[-1]


class InteractionsTranscript(Transcript):
    def __init__(self) -> None:
        super().__init__()
        self._interaction: JSONObject = {}
        self._steps: list[_Step] = []
        self._by_index: dict[str, _Step] = {}

    def take(self, event: JSONObject, size: int) -> None:
        kind, index = event.get("event_type"), str(event.get("index") or 0)  # Google's JSON often leaves out a zero
        if kind == "step.delta" and index in self._by_index:
            self.size += self._by_index[index].add(object_at(event, "delta")) or RECORD_BYTES + size
        elif kind == "step.start":
            step = self._by_index[index] = _Step(object_at(event, "step"))
            self._steps.append(step)
            self.size += RECORD_BYTES + size
        elif kind == "step.stop" and index in self._by_index:
            self._by_index[index].has_stopped = True
        elif kind == "error":
            self._interaction |= {"status": "failed", "errors": [event.get("error")]}
        elif isinstance(interaction := event.get("interaction"), dict):
            interaction.update(self.members)
            self._interaction |= interaction
        if "interaction_id" in event and "id" in self.members:
            event["interaction_id"] = self.members["id"]
        self.has_ended |= kind in ("interaction.completed", "error")

    def take_whole(self, answer: JSONObject) -> None:
        answer.update(self.members)
        self._interaction, self.has_ended = dict(answer), True

    def forget(self) -> None:
        self._steps, self._by_index, self.size = [], {}, 0

    def result(self) -> JSONObject:
        repeated = [step for _, step in objects(self._interaction, "steps")]
        streamed = [step.result() for step in self._steps if step.has_stopped or step.kind in _PARTS]
        interaction = self._interaction | {"steps": repeated if len(repeated) > len(streamed) else streamed}
        return interaction if self.has_ended else interaction | {"status": "cancelled"}


class InteractionsStorage(Storage):
    noun, id_prefix, output_field = "interaction", "int", "steps"
    previous_field = "previous_interaction_id"
    vendors_fields = ("background", "continuation_token", "agent", "environment")
    path = re.compile(PATH + r"/(?P<id>[^/]+)(?:/(?P<action>cancel))?$")
    transcript = InteractionsTranscript

    def items_in(self, request: JSONObject) -> list[JSONObject]:
        """Content without a step around it gets one, because a list may hold contents or steps, but not both."""
        given = request.get("input")
        given = {"type": "text", "text": given} if isinstance(given, str) else given
        steps: list[JSONObject] = []
        contents: list[JSONObject] = []
        for item in typed([given] if isinstance(given, dict) else given or [], list[JSONObject], "input"):
            if item.get("type") not in ("text", *_MEDIA_TYPES):
                steps.append(item)
                contents = []
            elif contents:
                contents.append(item)
            else:
                steps.append({"type": "user_input", "content": (contents := [item])})
        return steps

    def is_models(self, item: JSONObject) -> bool:
        return is_from_model(item)

    def deleted(self, answer_id: str) -> JSONObject:
        return {}
