"""The rules that belong to a model wherever it runs."""

from typing import Literal, TypeAlias, get_args

from msgspec import Struct

from streamsig.errors import UsageError

Effort: TypeAlias = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS: tuple[Effort, ...] = get_args(Effort)
ANY_FAMILY = "any"
Spelling: TypeAlias = Literal[
    "call_ids",
    "tool_names",
    "argument_names",
    "schemas",
    "tuples",
    "property_types",
    "arguments",
    "blank_text",
    "null_content",
    "text_parts",
    "marked_text_parts",
    "item_keys",
    "labels",
    "empty_content",
    "result_names",
    "schema_subset",
]


class Traits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults describe a model that we do not know."""

    family: str | None = None
    """Whose signatures it reads: "claude", "gemini", "gpt", another name, or "any" for a router."""
    context_window: int | None = None
    """The most tokens of input and output together. A host may allow fewer."""
    max_output_tokens: int | None = None
    token_limit_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """Chat's name for the token limit. If None, it is `max_completion_tokens` only for OpenAI's models."""
    cuts_prompts: bool = False
    """It cuts a prompt that does not fit its window, and reports success."""

    thinking: Literal["unknown", "none", "budget", "adaptive", "level", "effort"] = "unknown"
    efforts: tuple[Effort, ...] = ("none", "low", "medium", "high")
    """The efforts that it accepts, if any. They include "none" if its thinking can be switched off."""
    least_budget: int = 1024
    most_budget: int | None = None
    thinking_switch: Literal["effort", "thinking", "enable_thinking", "template", "reasoning"] = "effort"
    """The field that switches thinking on and off over Chat. "template" is `chat_template_kwargs`."""
    binds_thinking: bool = False
    """It rejects a thinking block if the system prompt, the tools or an earlier message have changed since."""
    takes_thinking_without_stream: bool = True
    """If false, a Chat request that does not stream must switch thinking off."""

    takes_sampling: bool = True
    refused_fields: tuple[str, ...] = ()
    """The optional request fields that it rejects. A setting that Chat has goes by Chat's name in every protocol."""
    needs_plain: tuple[Spelling, ...] = ()
    """What it accepts only in the plainest spelling."""
    takes_json_schema: bool = True
    """It accepts a schema for its answer, and not only a request for JSON of any shape."""
    takes_json_mode: bool = True
    """It obeys a request for JSON of any shape."""
    needs_cache_breakpoints: bool = False
    """It caches a prompt only up to a `cache_control` mark."""
    takes_cache_breakpoints: bool = True
    """If false, streamsig adds no cache marks of its own."""
    cache_marks: Literal["cache_control", "prompt_cache_breakpoint"] = "cache_control"

    takes_forbidden_tools: bool = True
    """If false, it ignores the `tool_choice` "none", so such a request is sent without its tools."""
    takes_forced_tools: bool = True
    takes_forced_tools_while_thinking: bool = True
    """If false, a request that forces a tool must switch thinking off or relax the choice."""
    takes_effort_with_tools: bool = True
    """If false, a Chat request with tools must name the effort "none". Responses has no such rule."""
    takes_json_with_tools: bool = True
    takes_search_with_tools: bool = True
    """It accepts its vendor's hosted search beside the client's functions."""

    searches: bool | None = None
    """It has a hosted web search. If None, only a vendor's own models do, over that vendor's protocol."""
    search_dialect: Literal["usual", "openrouter", "vertex"] = "usual"
    compacts: bool = False
    """Its vendor's protocol can compact a history for it. If false, it is asked for a summary instead."""

    takes_prefill: bool = True
    """It accepts a history that ends with an assistant message."""
    takes_later_system: bool = True
    """It accepts a system message that is not the first message."""
    takes_developer_role: bool = True
    takes_user_after_tool: bool = True
    """It accepts a user message directly after a tool message."""
    takes_images: bool = True
    makes_images: bool = False
    """It can answer with images."""
    takes_files: bool = True
    """It accepts media other than images: documents, audio and video."""
    known_media: tuple[Literal["image", "file"], ...] = ()
    """What it is known to accept, where `takes_images` and `takes_files` may only assume so."""
    takes_media_urls: bool = True
    """If false, it accepts only media whose bytes are in the request."""
    takes_file_urls: bool = False
    """Over Chat, it accepts a URL in the place of a file's bytes."""
    takes_result_media: bool = True
    """It accepts images inside a Gemini function response."""
    call_id_length: int | None = None
    """If set, every call id must be exactly this many letters and digits."""
    needs_phase: bool = False
    """It expects each assistant message of a Responses history to say whether it was commentary or the answer."""
    needs_call_signature: bool = False
    """It rejects a step whose first call has neither a signature nor the sentinel."""

    reasoning_field: Literal["reasoning_content", "reasoning", "thinking_part", "think_tags", "none"] = (
        "reasoning_content"
    )
    """Where a Chat history holds its unsigned reasoning: in a field, in the content, or nowhere."""
    needs_litellm_fields: bool = False
    """Over Chat, it reads signatures from `thinking_blocks` and LiteLLM's other fields, not `reasoning_details`."""
    needs_reasoning_content: bool = False
    """It rejects an assistant message that has calls and no reasoning field."""
    needs_reasoning_on_text: bool = False
    """In a request with tools, it also rejects an assistant message that has only text and no reasoning field."""
    takes_empty_reasoning: bool = True
    """If false, a reasoning field that is required must hold at least a space."""

    def __post_init__(self) -> None:
        for name in ("context_window", "max_output_tokens", "most_budget", "call_id_length"):
            if (count := getattr(self, name)) is not None and count < 1:
                raise UsageError(f"{name} must be positive")
        if self.call_id_length and not 8 <= self.call_id_length <= 40:  # shorter ids could run out
            raise UsageError("call_id_length must be from 8 to 40")
