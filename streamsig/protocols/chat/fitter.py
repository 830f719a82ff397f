"""How a Chat request spells what traits and mends change."""

from collections.abc import Iterator
from typing import assert_never

from streamsig.formats.access import object_at, objects, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort, Traits
from streamsig.protocols.chat import native
from streamsig.protocols.dialects import Fitter
from streamsig.protocols.draft import NOTED, Attachment, with_text
from streamsig.protocols.spellings import join_text
from streamsig.requests.review import IdSlot

_OPTIONAL_FIELDS = {
    "strict": "tools.strict tools.function.strict response_format.json_schema.strict",
    "cache_control": """cache_control tools.cache_control messages.cache_control messages.content.cache_control
        messages.content.content.cache_control""",
    "reasoning": "reasoning messages.reasoning",
    "reasoning_effort": "reasoning_effort reasoning.effort",
    "summary": "reasoning.summary thinking.display",
    "reasoning_content": "messages.reasoning_content",
    "reasoning_details": "messages.reasoning_details",
    "reasoning_opaque": "messages.reasoning_opaque messages.reasoning_text",
    "encrypted_content": "messages.encrypted_content",
    "extra_content": "messages.tool_calls.extra_content",
}
_REASONING_KEYS = """reasoning reasoning_content reasoning_details reasoning_opaque reasoning_text encrypted_content
    thinking_blocks"""
_KNOWN_KEYS = {
    "messages:system messages:developer messages:user": "role content name",
    "messages:assistant": f"""role content name tool_calls function_call refusal audio images prefix partial
        {_REASONING_KEYS}""",
    "messages:tool": "role content tool_call_id",
    "messages.content:text": "type text",
    "messages.content:image_url": "type image_url",
    "messages.tool_calls": "id type function custom",
    "messages.tool_calls.function": "name arguments",
    "tools:function": "type function",
    "tools.function": "name description parameters strict",
}
_PLAIN_TYPES = {"tools messages.tool_calls": "function", "messages.content": "text image_url file input_audio"}
_DEFAULTS: dict[str, object] = {
    "store logprobs tools.function.strict": False,
    "parallel_tool_calls": True,
    "n": 1,
    "tool_choice messages.content.image_url.detail": "auto",
    "stop messages.tool_calls messages.reasoning_details": [],
    "response_format": {"type": "text"},
}


class ChatFitter(Fitter):
    history_field = "messages"
    review = native.review
    optional_fields = _OPTIONAL_FIELDS
    token_limits = "max_tokens max_completion_tokens"
    functions = "tools.function functions"
    calls = "messages.tool_calls.function messages.function_call"
    has_text_arguments = has_marks_on_messages = True
    chosen_names = "tool_choice.function.name tool_choice.allowed_tools.tools.function.name"
    other_names = "messages.name function_call.name"
    contents = "messages.content"
    known_keys = _KNOWN_KEYS
    plain_types = _PLAIN_TYPES
    labels = "metadata"
    defaults = _DEFAULTS

    def id_slots(self) -> Iterator[IdSlot]:
        return native.id_slots_of(self.request)

    def has_call(self, member: JSONObject) -> bool:
        return bool(member.get("tool_calls") or member.get("function_call"))

    def instruct(self, sentence: str) -> None:
        if isinstance(messages := self.request.get("messages"), list):
            if not (messages and text_at(messages[0], "role") in ("system", "developer")):
                messages.insert(0, {"role": "system"})
            messages[0]["content"] = with_text(messages[0].get("content"), sentence)

    def replace_attachment(self, attachment: Attachment, text: str) -> None:
        super().replace_attachment(attachment, text)
        join_text(attachment.holder, "content")  # many hosts that take no media take no parts either

    def respell_own_keys(self) -> bool:
        untyped = [call for call in self.objects("messages.tool_calls") if "function" in call and "type" not in call]
        for call in untyped:
            call["type"] = "function"
        return bool(untyped)

    def drop_unreviewed_reasoning(self) -> bool:
        slots = self.slots(" ".join(f"messages.{key}" for key in _REASONING_KEYS.split()))
        self.delete(slots)
        is_changed = bool(slots)
        for message in self.objects("messages:assistant"):
            if any(part.get("type") == "thinking" for _, part in objects(message, "content")):
                is_changed = True
                message["content"] = [part for part in message["content"] if text_at(part, "type") != "thinking"] or ""
                join_text(message, "content")
        return is_changed

    def output_schema(self) -> JSONObject | None:
        is_json = text_at(self.request, "response_format", "type").startswith("json")
        return object_at(self.request, "response_format", "json_schema", "schema") if is_json else None

    def remove_format(self, keeps_json_mode: bool) -> None:
        del self.request["response_format"]
        if keeps_json_mode:
            self.request["response_format"] = {"type": "json_object"}

    def ask_for_usage(self) -> bool:
        options = object_at(self.request, "stream_options")
        self.request["stream_options"] = options | {"include_usage": True}
        return not options.get("include_usage")

    def write_effort(self, effort: Effort) -> None:
        if effort == "none":
            self.request |= thinking_switch(self.model, is_on=False)
        elif self.model.thinking_switch == "reasoning":
            self.request["reasoning"] = object_at(self.request, "reasoning") | {"effort": effort}
        else:
            self.request["reasoning_effort"] = effort

    def fit_own_fields(self) -> None:
        request, dialect = self.request, self.dialect
        for _, name in self.slots(self.token_limits) if dialect.token_limit_field else ():
            if name != dialect.token_limit_field:
                self.note("renamed", name, f"the upstream calls it {dialect.token_limit_field}", is_routine=True)
                request.setdefault(str(dialect.token_limit_field), request.pop(name))
        if not dialect.takes_effort_with_tools and request.get("tools") and not self.is_thinking_off():
            self._stop_thinking("over Chat, this model takes tools only without reasoning")
        if not (dialect.takes_thinking_without_stream or self.job.stream or self.is_thinking_off()):
            self._stop_thinking("this model thinks only in a stream")
        if dialect.needs_reasoning_content or dialect.needs_reasoning_on_text:
            self._add_blank_reasoning()
        if not dialect.takes_user_after_tool:
            self._separate_users_from_tools()

    def _stop_thinking(self, reason: str) -> None:
        before = dict(self.request)
        was_asked_for = bool(self.slots("thinking reasoning reasoning_effort enable_thinking"))
        self.set_effort("none" if "none" in self.model.efforts else None)
        if was_asked_for or self.request != before:
            self.note("setting_changed", "reasoning", reason, is_routine=not was_asked_for)

    def _add_blank_reasoning(self) -> None:
        dialect, field = self.dialect, self.dialect.reasoning_field
        blank = "" if self.model.takes_empty_reasoning else " "
        on_text = dialect.needs_reasoning_on_text and self.request.get("tools")
        lacking = [
            message
            for message in self.objects("messages:assistant")
            if (dialect.needs_reasoning_content if message.get("tool_calls") else on_text)
            and not (message.get(field) or message.get(field) == blank or "reasoning_opaque" in message)
        ]
        if lacking and field in ("reasoning_content", "reasoning"):
            self.note("content_added", self.job.history_field, f"this model needs a {field} field", is_routine=True)
            for message in lacking:
                message[field] = blank

    def _separate_users_from_tools(self) -> None:
        messages: list[object] = []
        for message in self.history:
            if messages and text_at(message, "role") == "user" and text_at(messages[-1], "role") == "tool":
                messages.append({"role": "assistant", "content": NOTED})
            messages.append(message)
        if len(messages) > len(self.history):
            reason = "this model needs an assistant message between a result and the user"
            self.note("content_added", self.job.history_field, reason, is_routine=True)
            self.request["messages"] = messages


def thinking_switch(traits: Traits, is_on: bool) -> JSONObject:
    """Return the fields that switch a model's thinking on or off."""
    match traits.thinking_switch:
        case "effort":
            return {} if is_on else {"reasoning_effort": "none"}
        case "thinking":
            return {"thinking": {"type": "enabled" if is_on else "disabled"}}
        case "enable_thinking":
            return {"enable_thinking": is_on}
        case "template":
            return {"chat_template_kwargs": {"enable_thinking": is_on}}
        case "reasoning":
            return {"reasoning": {"enabled": is_on}}
        case other:
            assert_never(other)
