"""Fit a Messages request, in place, to a dialect."""

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.dialects import Fitter, replace_images
from streamsig.protocols.optional_fields import objects_at
from streamsig.requests import settings
from streamsig.requests.review import text_at

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_OPTIONAL_FIELDS = {
    "stop": "stop_sequences",
    "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
    "strict": "tools.strict",
    "cache_control": """cache_control system.cache_control tools.cache_control messages.cache_control
        messages.content.cache_control messages.content.content.cache_control""",
    "reasoning_effort": "reasoning_effort output_config.effort",
    "summary": "thinking.display",
    "block_binding": "thinking.block_binding",
}


class ClaudeFitter(Fitter):
    optional_fields = _OPTIONAL_FIELDS
    token_limits = ("max_tokens",)

    def replace_tool_images(self, history: list[object]) -> bool:
        return replace_images(objects_at(history, ("content",)), "tool_result", "content")

    def relax_tool_choice(self) -> bool:
        if is_forced := text_at(self.request, "tool_choice", "type") in ("any", "tool"):
            self.request["tool_choice"]["type"] = "auto"
            self.request["tool_choice"].pop("name", None)
        return is_forced

    def fit_own_fields(self) -> None:
        request, dialect, notes = self.request, self.dialect, self.notes
        given, limit = request.get("thinking"), request.get("max_tokens")
        thinking = dict(given) if isinstance(given, dict) else {}
        if dialect.thinking == "adaptive" and thinking.get("type") == "enabled":
            thinking["type"] = "adaptive"
            thinking.pop("budget_tokens", None)
        elif dialect.thinking == "budget" and thinking.get("type") == "adaptive":
            thinking |= {"type": "enabled", "budget_tokens": settings.BUDGETS["medium"]}
        may_have_outgrown_limit = thinking != given or limit == dialect.max_output_tokens
        if (
            may_have_outgrown_limit
            and isinstance(limit, int)
            and isinstance(budget := thinking.get("budget_tokens"), int)
        ):
            fitted = settings.budget_below(budget, limit)
            thinking = thinking | {"budget_tokens": fitted} if fitted else {"type": "disabled"}
        if dialect.binds_thinking and thinking.get("type") != "disabled" and "block_binding" not in thinking:
            thinking = with_loose_binding(thinking or {"type": "adaptive"})
        if thinking and thinking != given:
            notes.add("setting_changed", "thinking", "it was put in the form that this model accepts")
            request["thinking"] = thinking


def betas_needed(request: JSONObject) -> tuple[str, ...]:
    """Return the Anthropic betas without which this request would be rejected for a field that we may have added."""
    thinking = request.get("thinking")
    return (_BINDING_BETA,) if isinstance(thinking, dict) and "block_binding" in thinking else ()


def with_loose_binding(thinking: JSONObject) -> JSONObject:
    """Ask Claude to skip the thinking blocks that no longer match the history, instead of rejecting the request."""
    return thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
