"""How a Messages request spells what traits and mends change."""

from collections.abc import Iterator

from streamsig.formats.access import object_at, objects, objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.protocols.claude import native
from streamsig.protocols.dialects import Fitter
from streamsig.protocols.draft import with_text
from streamsig.requests import settings
from streamsig.requests.review import IdSlot

_FORMATS = "output_config.format output_format"
_OPTIONAL_FIELDS = {
    "stop": "stop_sequences",
    "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
    "strict": "tools.strict",
    "cache_control": """cache_control system.cache_control tools.cache_control messages.cache_control
        messages.content.cache_control messages.content.content.cache_control""",
    "reasoning_effort": "reasoning_effort output_config.effort",
    "summary": "thinking.display",
    "cache_scope": "system.cache_control.scope tools.cache_control.scope messages.content.cache_control.scope",
    "cache_ttl": "system.cache_control.ttl tools.cache_control.ttl messages.content.cache_control.ttl",
    "defer_loading": "tools.defer_loading",
    "search_hints": "tools.user_location",
    "block_binding": "thinking.block_binding",
}
_KNOWN_KEYS = {
    "messages:user messages:assistant": "role content",
    "system:text messages.content:text messages.content.content:text": "type text citations",
    "messages.content:image messages.content.content:image": "type source",
    "messages.content:thinking": "type thinking signature",
    "messages.content:tool_use": "type id name input caller",
    "messages.content:tool_result": "type tool_use_id content is_error",
    "tools:custom tools:": "type name description input_schema input_examples strict defer_loading allowed_callers",
}
_PLAIN_TYPES = {"messages.content messages.content.content": "text image document thinking tool_use tool_result"}
_DEFAULTS: dict[str, object] = {
    "tools.strict tools.defer_loading messages.content.is_error": False,
    "tools.type": "custom",
    "tool_choice": {"type": "auto"},
    "messages.content.caller": {"type": "direct"},
    "stop_sequences messages.content.citations": [],
}


class ClaudeFitter(Fitter):
    history_field = "messages"
    review = native.review
    optional_fields = _OPTIONAL_FIELDS
    token_limits = "max_tokens"
    functions = "tools:custom tools:"
    schema_keys = ("input_schema",)
    calls = "messages.content:tool_use"
    arguments_key = "input"
    chosen_names = "tool_choice.name"
    other_names = "messages.content.content.tool_name"
    contents = "system messages.content messages.content.content"
    known_keys = _KNOWN_KEYS
    plain_types = _PLAIN_TYPES
    defaults = _DEFAULTS
    has_json_mode = False

    def id_slots(self) -> Iterator[IdSlot]:
        return native.id_slots_of(self.request)

    def has_call(self, member: JSONObject) -> bool:
        return any(block.get("type") == "tool_use" for _, block in objects(member, "content"))

    def instruct(self, sentence: str) -> None:
        self.request["system"] = with_text(self.request.get("system") or [], sentence)

    def holds_text(self, holder: JSONObject) -> bool:
        return holder.get("type") in (None, "message", "tool_result")  # a hosted tool's result has a `content` too

    def respell_own_keys(self) -> bool:
        """Anthropic rejects an answer that is begun for the model and ends in white space."""
        last = object_at(self.history[-1]) if self.history and self.is_answer(self.history[-1]) else {}
        holder, key = next(((block, "text") for block in list(objects_at(last, ("content",)))[-1:]), (last, "content"))
        if is_changed := (text := text_at(holder, key)) != text.rstrip():
            holder[key] = text.rstrip()
        return is_changed

    def relax_tool_choice(self) -> None:
        self.request["tool_choice"] = object_at(self.request, "tool_choice") | {"type": "auto"}
        self.request["tool_choice"].pop("name", None)

    def output_schema(self) -> JSONObject | None:
        return next((object_at(holder, key, "schema") for holder, key in self.slots(_FORMATS) if holder[key]), None)

    def remove_format(self, keeps_json_mode: bool) -> None:
        self.delete(self.slots(_FORMATS))

    def write_effort(self, effort: Effort) -> None:
        if effort == "none":
            self.request["thinking"] = {"type": "disabled"}
            native.drop_thinking_edits(self.request)
        elif self.model.thinking == "adaptive":
            self.request["output_config"] = object_at(self.request, "output_config") | {"effort": effort}

    def fit_own_fields(self) -> None:
        request, dialect = self.request, self.dialect
        self._fit_form_of_thinking()
        has_budget = self.model.family == "claude" and text_at(request, "thinking", "type") == "enabled"
        has_lost_thinking = has_budget and "reasoning" in (self.reach or ())
        if has_lost_thinking and native.open_turn_lacks_thinking(list(self.objects("messages")), False):
            self.note("setting_dropped", "thinking", "the open tool turn does not begin with a thinking block")
            del request["thinking"]
            native.drop_thinking_edits(request)
        if "thinking" in dialect.refused_fields and "thinking" in request:
            native.drop_thinking_edits(request)
        elif dialect.binds_thinking and native.loosen_binding(request, "none" not in self.model.efforts):
            self.note("setting_changed", "thinking.block_binding", native.LOOSE_BINDING, is_routine=True)

    def _fit_form_of_thinking(self) -> None:
        dialect, given, limit = self.dialect, object_at(self.request, "thinking"), self.request.get("max_tokens")
        thinking = dict(given)
        if dialect.thinking == "adaptive" and thinking.get("type") == "enabled":
            thinking["type"] = "adaptive"
            thinking.pop("budget_tokens", None)
        elif dialect.thinking == "budget" and thinking.get("type") == "adaptive":
            thinking |= {"type": "enabled", "budget_tokens": settings.BUDGETS["medium"]}
        may_exceed_limit = thinking != given or limit == dialect.max_output_tokens
        if may_exceed_limit and isinstance(limit, int) and isinstance(budget := thinking.get("budget_tokens"), int):
            fitted = settings.budget_below(budget, limit)
            thinking = thinking | {"budget_tokens": fitted} if fitted else {"type": "disabled"}
        if thinking != given:
            is_still_on = thinking.get("type") != "disabled"
            self.note("setting_changed", "thinking", "it was put in the form that this model accepts", is_still_on)
            self.request["thinking"] = thinking
