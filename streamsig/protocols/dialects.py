"""Fit a request that keeps its protocol to a provider's dialect, or mend it after a refusal.

The request is edited in place, so that unknown fields survive. A change finds its fields by their names, and does
nothing in a protocol that lacks them. Every change adds a note.
"""

from msgspec import Struct

from streamsig.conversation import SAMPLING
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Traits, with_changes
from streamsig.notes import Notes
from streamsig.protocols.optional_fields import drop_refused, objects_at
from streamsig.requests import fitting, settings
from streamsig.requests.names import CallIds, Rules
from streamsig.requests.review import text_at

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_CHAT_LIMITS = ("max_tokens", "max_completion_tokens")
_LIMITS = (*_CHAT_LIMITS, "max_output_tokens", "generationConfig.maxOutputTokens")
_THINKING_FIELDS = ("thinking", "reasoning", "reasoning_effort")
_NO_CHANGES = Traits()


class _History(Struct, frozen=True):
    """How a protocol spells its history."""

    field: str
    model_role: str = "assistant"
    text_type: str | None = "text"
    results: tuple[str, str, str] = ("role", "tool", "content")
    """The key and value that mark a tool's result, and the key of its parts."""

    def user_message(self, text: str) -> JSONObject:
        return {"role": "user", "content": text} if self.text_type else {"role": "user", "parts": [{"text": text}]}


_HISTORIES = {
    "chat": _History("messages"),
    "claude": _History("messages", results=("type", "tool_result", "content")),
    "responses": _History("input", text_type="input_text", results=("type", "function_call_output", "output")),
    "gemini": _History("contents", model_role="model", text_type=None),
}


def fit_in_place(request: JSONObject, protocol: str, dialect: Traits, notes: Notes) -> bool:
    """Apply the traits in which `dialect` differs from the defaults. Return True if the request changed."""
    if dialect == _NO_CHANGES:
        return False
    notes_before = len(notes)
    history = _HISTORIES.get(protocol)
    if history and isinstance(messages := request.get(history.field), list):
        has_preamble = bool(request.get("system") or request.get("instructions"))
        _fit_roles(messages, has_preamble, history, dialect, notes)
        if not dialect.takes_images:
            _replace_tool_images(messages, history, notes)
    if dialect.max_output_tokens:
        _cap_token_limit(request, dialect.max_output_tokens, notes)
    if not dialect.takes_forced_tools or not (dialect.takes_forced_tools_while_thinking or _is_thinking_off(request)):
        _relax_tool_choice(request, notes)
    if protocol == "chat":
        _fit_chat(request, dialect, notes)
    elif protocol == "claude":
        _fit_claude_thinking(request, dialect, notes)
    refused = (*(_THINKING_FIELDS if dialect.thinking == "none" else ()), *(() if dialect.takes_sampling else SAMPLING))
    drop_refused(request, with_changes(dialect, {"refused_fields": refused}), notes)
    return len(notes) > notes_before


def betas_needed(request: JSONObject) -> tuple[str, ...]:
    """Return the Anthropic betas without which this request would be rejected for a field that we may have added."""
    thinking = request.get("thinking")
    return (_BINDING_BETA,) if isinstance(thinking, dict) and "block_binding" in thinking else ()


def with_loose_binding(thinking: JSONObject) -> JSONObject:
    """Ask Claude to skip the thinking blocks that no longer match the history, instead of rejecting the request."""
    return thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}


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


def _fit_roles(messages: list[object], has_preamble: bool, history: _History, dialect: Traits, notes: Notes) -> None:
    changed_roles: dict[str, str] = {}
    for index, message in enumerate(objects_at(messages, ())):
        role = text_at(message, "role")
        if role in ("system", "developer") and (index or has_preamble) and not dialect.takes_later_system:
            message["role"] = changed_roles[role] = "user"
        elif role == "developer" and not dialect.takes_developer_role:
            message["role"] = changed_roles[role] = "system"
    for old, new in changed_roles.items():
        notes.add("content_moved", history.field, f"a {old} message became a {new} message")
    if messages and not dialect.takes_prefill and text_at(messages[-1], "role") == history.model_role:
        notes.add("content_added", history.field, "this model needs the history to end with the user")
        messages.append(history.user_message(fitting.CONTINUE))


def _replace_tool_images(messages: list[object], history: _History, notes: Notes) -> None:
    mark, value, parts_key = history.results
    sentence = fitting.unseen("an image")
    is_changed = False
    for holder in (*objects_at(messages, ()), *objects_at(messages, ("content",))):
        for part in objects_at(holder, (parts_key,)) if holder.get(mark) == value else ():
            if text_at(part, "type") in ("image", "image_url", "input_image"):
                is_changed = True
                part.clear()
                part.update(type=history.text_type, text=sentence)
    for result in objects_at(messages, ("parts", "functionResponse")):  # Gemini's results hold no text parts
        parts = list(objects_at(result, ("parts",)))
        others = [part for part in parts if not text_at(part, "inlineData", "mimeType").startswith("image/")]
        if len(others) < len(parts) and isinstance(result.get("response"), dict):
            is_changed = True
            result["parts"], result["response"]["note"] = others, sentence
    if is_changed:
        notes.add("content_dropped", history.field, "the model is told that it cannot see a tool's image")


def _cap_token_limit(request: JSONObject, most: int, notes: Notes) -> None:
    for path in _LIMITS:
        *parents, key = path.split(".")
        for holder in objects_at(request, parents):
            if isinstance(limit := holder.get(key), int) and limit > most:
                notes.add("setting_changed", path, f"the model does not take {limit}; it gets {most}")
                holder[key] = most


def _is_thinking_off(request: JSONObject) -> bool:
    efforts = request.get("reasoning_effort"), text_at(request, "reasoning", "effort")
    return (
        "none" in efforts
        or text_at(request, "thinking", "type") == "disabled"
        or request.get("enable_thinking") is False
    )


def _relax_tool_choice(request: JSONObject, notes: Notes) -> None:
    choice = request.get("tool_choice")
    if text_at(choice, "type") in ("any", "tool"):
        request["tool_choice"] |= {"type": "auto"}
        request["tool_choice"].pop("name", None)
    elif choice == "required" or text_at(choice, "type") in ("function", "custom"):
        request["tool_choice"] = "auto"
    elif text_at(request, "toolConfig", "functionCallingConfig", "mode") == "ANY":
        request["toolConfig"]["functionCallingConfig"]["mode"] = "VALIDATED"  # it keeps the allowed names
    else:
        return
    notes.add("setting_changed", "tool_choice", settings.CANNOT_BE_FORCED)


def _fit_chat(request: JSONObject, dialect: Traits, notes: Notes) -> None:
    for name in _CHAT_LIMITS:
        if dialect.token_limit_field and name != dialect.token_limit_field and name in request:
            notes.add("renamed", name, f"the upstream calls it {dialect.token_limit_field}")
            request.setdefault(dialect.token_limit_field, request.pop(name))
    _fit_chat_reasoning(request, dialect, notes)
    if not dialect.takes_user_after_tool:
        separate_users_from_tools(request, notes)
    if dialect.call_id_length:
        ids = CallIds(Rules(), notes, dialect.call_id_length)
        for message in objects_at(request, ("messages",)):
            for call in objects_at(message, ("tool_calls",)):
                call["id"] = ids.for_call(text_at(call, "id"), "messages")
            if "tool_call_id" in message:
                ids.update_result(message, "tool_call_id")


def _fit_chat_reasoning(request: JSONObject, dialect: Traits, notes: Notes) -> None:
    if request.get("tools") and not dialect.takes_effort_with_tools and request.get("reasoning_effort") != "none":
        notes.add("setting_changed", "reasoning_effort", settings.NO_EFFORT_WITH_TOOLS)
        request["reasoning_effort"] = "none"
    steps = objects_at(request, ("messages",)) if dialect.needs_reasoning_content else ()
    if lacking := [step for step in steps if step.get("tool_calls") and step.get("reasoning_content") is None]:
        notes.add("content_added", "messages", "this model needs a reasoning field on each message with calls")
        for step in lacking:
            step["reasoning_content"] = "" if dialect.takes_empty_reasoning else " "


def _fit_claude_thinking(request: JSONObject, dialect: Traits, notes: Notes) -> None:
    given, limit = request.get("thinking"), request.get("max_tokens")
    thinking = dict(given) if isinstance(given, dict) else {}
    if dialect.thinking == "adaptive" and thinking.get("type") == "enabled":
        thinking["type"] = "adaptive"
        thinking.pop("budget_tokens", None)
    elif dialect.thinking == "budget" and thinking.get("type") == "adaptive":
        thinking |= {"type": "enabled", "budget_tokens": settings.BUDGETS["medium"]}
    may_have_outgrown_limit = thinking != given or limit == dialect.max_output_tokens
    if may_have_outgrown_limit and isinstance(limit, int) and isinstance(budget := thinking.get("budget_tokens"), int):
        fitted = settings.budget_below(budget, limit)
        thinking = thinking | {"budget_tokens": fitted} if fitted else {"type": "disabled"}
    if dialect.binds_thinking and thinking.get("type") != "disabled" and "block_binding" not in thinking:
        thinking = with_loose_binding(thinking or {"type": "adaptive"})
    if thinking and thinking != given:
        notes.add("setting_changed", "thinking", "it was put in the form that this model accepts")
        request["thinking"] = thinking
