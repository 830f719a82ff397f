"""How a Responses request spells what traits and mends change."""

import re
from collections.abc import Iterator

from streamsig.formats.access import object_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.protocols.dialects import Fitter
from streamsig.protocols.responses import native
from streamsig.requests.review import IdSlot

_OPTIONAL_FIELDS = {
    "verbosity": "text.verbosity",
    "strict": "tools.strict text.format.strict",
    "reasoning_effort": "reasoning_effort reasoning.effort",
    "summary": "reasoning.summary",
    "search_hints": "tools.user_location tools.search_context_size tools.search_content_types",
    "defer_loading": "tools.defer_loading",
    "phase": "input.phase",
}
_KNOWN_KEYS = {
    "input:user input:system input:developer input:assistant": "type id role content phase",
    "input.content:input_text input.content:output_text input.output:input_text": "type text",
    "input:function_call": "type id call_id name namespace arguments",
    "input:custom_tool_call": "type id call_id name namespace input",
    "input:function_call_output input:custom_tool_call_output": "type call_id output",
    "input:reasoning": "type id summary content encrypted_content",
    "tools:function": "type name description parameters strict defer_loading",
}
_PLAIN_TYPES = {"tools": "function web_search", "input": "message reasoning function_call function_call_output"}
_DEFAULTS: dict[str, object] = {
    "parallel_tool_calls tools.external_web_access": True,
    "background tools.defer_loading": False,
    "tool_choice": "auto",
    "truncation": "disabled",
    "include": [],
    "text.format": {"type": "text"},
}
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "custom_tool_call": "ctc", "reasoning": "rs"}
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")


class ResponsesFitter(Fitter):
    history_field = "input"
    review = native.review
    optional_fields = _OPTIONAL_FIELDS
    token_limits = "max_output_tokens"
    functions = "tools:function tools.tools:function input.tools:function input.tools.tools:function"
    calls = "input:function_call"
    has_text_arguments = True
    chosen_names = "tool_choice.name tool_choice.tools.name"
    contents = "input.content input.output"
    parts_keys = ("content", "output")
    text_type = "input_text"
    known_keys = _KNOWN_KEYS
    plain_types = _PLAIN_TYPES
    may_store = True
    labels = "metadata client_metadata"
    defaults = _DEFAULTS

    def id_slots(self) -> Iterator[IdSlot]:
        return native.call_id_slots(self.request)

    def has_call(self, member: JSONObject) -> bool:
        return "call_id" in member

    def instruct(self, sentence: str) -> None:
        """OpenAI's JSON mode looks for the word "JSON" in `input`, and not in `instructions`."""
        given = self.request.get("input") or []
        items = given if isinstance(given, list) else [{"role": "user", "content": given}]
        self.request["input"] = [{"type": "message", "role": "developer", "content": sentence}, *items]

    def is_from_model(self, member: object) -> bool:
        return native.is_models(object_at(member))

    def holds_text(self, holder: JSONObject) -> bool:
        """A message that keeps its id is one of the model's own items, whose content is always a list."""
        is_message = "role" in holder and "id" not in holder
        return is_message or holder.get("type") in ("function_call_output", "custom_tool_call_output")

    def respell_own_keys(self) -> bool:
        """Keep an item's id only where OpenAI may look for it: on reasoning, and on the model's items after it."""
        is_changed = follows_reasoning = False
        seen: set[str] = set()
        for item in self.objects("input"):
            kind, given = text_at(item, "type") or "message", text_at(item, "id")
            is_reasoning = kind == "reasoning"
            follows_reasoning = is_reasoning or (follows_reasoning and native.is_models(item))
            before = dict(item)
            if is_reasoning:
                item.setdefault("summary", [])
                if not item.get("content"):
                    item.pop("content", None)
            is_reference = is_reasoning and not item.get("encrypted_content")
            if kind in _ID_PREFIXES and not is_reference:
                is_valid = given.startswith(_ID_PREFIXES[kind]) and _PLAIN_ID.fullmatch(given) and given not in seen
                if not (is_valid and follows_reasoning):
                    item.pop("id", None)
            seen.add(given)
            is_changed |= item.keys() != before.keys()
        return is_changed

    def output_schema(self) -> JSONObject | None:
        is_json = text_at(self.request, "text", "format", "type").startswith("json")
        return object_at(self.request, "text", "format", "schema") if is_json else None

    def remove_format(self, keeps_json_mode: bool) -> None:
        self.request["text"]["format"] = {"type": "json_object"}
        if not keeps_json_mode:
            self.delete(self.slots("text.format"))

    def write_effort(self, effort: Effort) -> None:
        kept = {} if effort == "none" else object_at(self.request, "reasoning")
        self.request["reasoning"] = kept | {"effort": effort}
