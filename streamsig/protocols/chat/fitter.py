"""Fit a Chat request, in place, to a dialect."""

from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Notes
from streamsig.protocols.dialects import Fitter, replace_images
from streamsig.protocols.openai_requests import relax_tool_choice
from streamsig.protocols.optional_fields import objects_at
from streamsig.requests import settings
from streamsig.requests.names import CallIds, Rules
from streamsig.requests.review import text_at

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


class ChatFitter(Fitter):
    optional_fields = _OPTIONAL_FIELDS
    token_limits = ("max_tokens", "max_completion_tokens")

    def replace_tool_images(self, history: list[object]) -> bool:
        return replace_images(objects_at(history, ()), "tool", "content")

    def relax_tool_choice(self) -> bool:
        return relax_tool_choice(self.request)

    def fit_own_fields(self) -> None:
        request, dialect, notes = self.request, self.dialect, self.notes
        for name in self.token_limits:
            if dialect.token_limit_field and name != dialect.token_limit_field and name in request:
                notes.add("renamed", name, f"the upstream calls it {dialect.token_limit_field}")
                request.setdefault(dialect.token_limit_field, request.pop(name))
        self._fit_reasoning()
        if not dialect.takes_user_after_tool:
            separate_users_from_tools(request, notes)
        if dialect.call_id_length:
            ids = CallIds(Rules(), notes, dialect.call_id_length)
            for message in objects_at(request, ("messages",)):
                for call in objects_at(message, ("tool_calls",)):
                    call["id"] = ids.for_call(text_at(call, "id"), "messages")
                if "tool_call_id" in message:
                    ids.update_result(message, "tool_call_id")

    def _fit_reasoning(self) -> None:
        request, dialect, notes = self.request, self.dialect, self.notes
        if request.get("tools") and not dialect.takes_effort_with_tools and request.get("reasoning_effort") != "none":
            notes.add("setting_changed", "reasoning_effort", settings.NO_EFFORT_WITH_TOOLS)
            request["reasoning_effort"] = "none"
        steps = objects_at(request, ("messages",)) if dialect.needs_reasoning_content else ()
        if lacking := [step for step in steps if step.get("tool_calls") and step.get("reasoning_content") is None]:
            notes.add("content_added", "messages", "this model needs a reasoning field on each message with calls")
            for step in lacking:
                step["reasoning_content"] = "" if dialect.takes_empty_reasoning else " "


def separate_users_from_tools(request: JSONObject, notes: Notes) -> None:
    """Put an assistant message between each Chat tool message and a user message that follows it."""
    if not isinstance(given := request.get("messages"), list):
        return
    messages: list[object] = []
    for message in given:
        if messages and text_at(message, "role") == "user" and text_at(messages[-1], "role") == "tool":
            messages.append({"role": "assistant", "content": "(noted)"})
        messages.append(message)
    if len(messages) > len(given):
        notes.add("content_added", "messages", "this model needs an assistant message between a result and the user")
        request["messages"] = messages
