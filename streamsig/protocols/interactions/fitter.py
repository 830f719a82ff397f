"""How an Interactions request spells what traits and mends change."""

from collections.abc import Iterable, Iterator

from streamsig.formats.access import object_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.protocols.dialects import Fitter
from streamsig.protocols.draft import with_text
from streamsig.protocols.interactions import native
from streamsig.requests.review import IdSlot

_OPTIONAL_FIELDS = {
    **{name: f"generation_config.{name}" for name in ("temperature", "top_p", "seed")},
    "stop": "generation_config.stop_sequences",
    "reasoning_effort": "generation_config.thinking_level",
    "summary": "generation_config.thinking_summaries",
    "thinking": "generation_config.thinking_level generation_config.thinking_summaries",
    "store": "",  # without `store: false`, the upstream would keep the conversation
}
_KNOWN_KEYS = {
    "input:user_input input:model_output": "type content",
    "input.content:text input.result:text": "type text",
    "input:thought": "type summary",
    "input:function_call": "type id name arguments",
    "input:function_result": "type call_id name result is_error",
    "tools:function": "type name description parameters",
}
_DEFAULTS: dict[str, object] = {"background input.is_error": False, "generation_config.tool_choice": "auto"}


class InteractionsFitter(Fitter):
    history_field = "input"
    review = native.review
    optional_fields = _OPTIONAL_FIELDS
    token_limits = "generation_config.max_output_tokens"
    functions = "tools:function"
    calls = "input:function_call"
    chosen_names = "generation_config.tool_choice.allowed_tools.tools"
    other_names = "input.name"
    contents = "input.content"
    parts_keys = ("content", "result")
    has_string_contents = False
    known_keys = _KNOWN_KEYS
    labels = "labels"
    defaults = _DEFAULTS
    can_stop_thinking = False

    def id_slots(self) -> Iterator[IdSlot]:
        return native.id_slots_of(self.request)

    def has_call(self, member: JSONObject) -> bool:
        return member.get("type") == "function_call"

    def instruct(self, sentence: str) -> None:
        self.request["system_instruction"] = with_text(self.request.get("system_instruction"), sentence)

    def is_answer(self, member: object) -> bool:
        return text_at(member, "type") == "model_output"

    def is_from_model(self, member: object) -> bool:
        return native.is_from_model(member)

    def user_message(self, text: str, media: Iterable[JSONObject] = ()) -> JSONObject:
        return {"type": "user_input", "content": [{"type": "text", "text": text}, *media]}

    def fit_roles(self) -> dict[str, str]:
        steps = () if self.dialect.takes_later_system else self.objects("input:system_input")
        messages = [step for step in steps if step.keys() <= {"type", "content"}]
        for step in messages:
            step["type"] = "user_input"
        return {"system": "user"} if messages else {}

    def forces_tool(self) -> bool:
        choice = object_at(self.request, "generation_config").get("tool_choice")
        return "any" in (choice, text_at(choice, "allowed_tools", "mode"))

    def relax_tool_choice(self) -> None:
        config = self.request["generation_config"]
        if config["tool_choice"] == "any":
            config["tool_choice"] = "auto"
        else:
            config["tool_choice"]["allowed_tools"]["mode"] = "validated"  # it keeps the allowed names

    def output_schema(self) -> JSONObject | None:
        wanted = object_at(self.request, "response_format")
        if wanted.get("type") in ("object", "array"):  # the older form is a bare schema
            return wanted
        return object_at(wanted, "schema") if wanted.get("mime_type") == "application/json" else None

    def remove_format(self, keeps_json_mode: bool) -> None:
        self.delete(self.slots("response_format response_mime_type"))
        if keeps_json_mode:
            self.request["response_format"] = {"type": "text", "mime_type": "application/json"}

    def write_effort(self, effort: Effort) -> None:
        self.request["generation_config"] = object_at(self.request, "generation_config") | {"thinking_level": effort}
