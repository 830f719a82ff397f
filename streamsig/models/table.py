"""The rules for each model's requests, with their sources. `facts.py` lays the catalogues' facts over them.

A row holds from its version until a newer row fits, so a model that is newer than the table, or a name without a
version, is treated like the latest one here. A row that names a variant, such as "pro", holds only for that variant.
Each series starts with its oldest row, which also serves anything older. Efforts, caps and input are given only for
the names that the catalogues lack. A source such as `owner/repo#1` is a public report on GitHub.
"""

from msgspec.structs import replace

from streamsig.models.traits import ANY_FAMILY, Effort, Traits

_USUAL: tuple[Effort, ...] = ("low", "medium", "high")
_PENALTIES = ("presence_penalty", "frequency_penalty")

ENDPOINT_RULES = {
    "gpt": ("takes_effort_with_tools",),
    "deepseek": ("takes_json_schema", "takes_forced_tools_while_thinking"),
    "kimi": ("takes_sampling", "takes_forced_tools_while_thinking"),
}
"""For each family, the traits below that are rules of its vendor's endpoint. Other providers have the defaults."""

# Claude's rules are from Anthropic's documentation. That it needs breakpoints behind a router too: getnao/nao#1381.
_CLAUDE_4 = Traits(
    family="claude",
    max_output_tokens=64_000,
    thinking="budget",
    known_media=("image", "file"),
    needs_plain=("argument_names", "tuples"),  # ComposioHQ/composio#3500, anomalyco/opencode#2082
    needs_cache_breakpoints=True,
    compacts=True,
)
_CLAUDE_4_6 = replace(
    _CLAUDE_4, max_output_tokens=128_000, thinking="adaptive", efforts=("none", *_USUAL, "max"), takes_prefill=False
)
_CLAUDE_4_7 = replace(_CLAUDE_4_6, efforts=("none", *_USUAL, "xhigh", "max"), takes_sampling=False)
_FABLE_5 = replace(_CLAUDE_4_7, efforts=(*_USUAL, "xhigh", "max"))
_FABLE_5_1 = replace(_FABLE_5, takes_forced_tools=False, binds_thinking=True)  # the SDK's `thinking.block_binding`
_CLAUDE = {
    "claude-3": replace(_CLAUDE_4, thinking="none", max_output_tokens=4096),
    "claude-3.5": replace(_CLAUDE_4, thinking="none", max_output_tokens=8192),
    "claude-3.7": _CLAUDE_4,
    "claude-opus-4": replace(_CLAUDE_4, max_output_tokens=32_000),
    "claude-4.5": _CLAUDE_4,
    "claude-4.6": _CLAUDE_4_6,
    "claude-4.7": _CLAUDE_4_7,
    "claude-fable-5": _FABLE_5,
    "claude-mythos-5": _FABLE_5,
    "claude-fable-5.1": _FABLE_5_1,
    "claude-mythos-5.1": _FABLE_5_1,
    "claude-5.5": _FABLE_5_1,
    "claude-haiku-5.5": replace(_CLAUDE_4_7, binds_thinking=True),
}

# Budgets, levels, signatures and the mixing of tools are from Google's documentation.
_GEMINI_2_5 = Traits(
    family="gemini",
    known_media=("image", "file"),
    thinking="budget",
    efforts=_USUAL,
    refused_fields=_PENALTIES,  # google-gemini/cookbook#1290
    takes_json_with_tools=False,  # googleapis/python-genai#867
    takes_search_with_tools=False,
    takes_result_media=False,
)
_GEMINI_3 = Traits(
    family="gemini",
    known_media=("image", "file"),
    thinking="level",
    efforts=_USUAL,
    refused_fields=_PENALTIES,
    needs_call_signature=True,
)
_GEMINI_3_FLASH = replace(_GEMINI_3, efforts=("minimal", *_USUAL))
_GEMINI_3_7 = replace(_GEMINI_3, takes_prefill=False)  # anomalyco/opencode#45359
_GEMINI = {
    "gemini-1": replace(_GEMINI_2_5, thinking="none", max_output_tokens=8192, refused_fields=()),
    "gemini-2.5": replace(_GEMINI_2_5, efforts=("none", *_USUAL), least_budget=512, most_budget=24_576),
    "gemini-2.5-pro": replace(_GEMINI_2_5, least_budget=128, most_budget=32_768),
    "gemini-2.5-image": replace(_GEMINI_2_5, thinking="none"),
    "gemini-3": replace(_GEMINI_3, efforts=("low", "high")),
    "gemini-3-flash": _GEMINI_3_FLASH,
    "gemini-3.1-pro": _GEMINI_3,
    "gemini-3.5-flash-lite": replace(_GEMINI_3_FLASH, takes_prefill=False),  # LibreChat-AI/agents#323
    "gemini-3.6": _GEMINI_3_7,
    "gemini-3.6-flash": replace(_GEMINI_3_FLASH, takes_prefill=False),
    "gemini-3.7": _GEMINI_3_7,
    # These series count their versions apart from Gemini's.
    "gemini-nano-banana": _GEMINI_3,
    "gemini-omni": _GEMINI_3,
    "gemini-robotics": _GEMINI_3,
    "gemma-3": Traits(family="gemma", thinking="none"),
    # Gemma 4 rejects a budget, and has two levels: earendil-works/pi#2812.
    "gemma-4": Traits(family="gemma", thinking="level", efforts=("minimal", "high")),
}

# That reasoning models reject sampling and `stop` is from OpenAI's documentation.
_GPT_4 = Traits(family="gpt", thinking="none", known_media=("image", "file"), compacts=True)
_GPT_5 = replace(_GPT_4, thinking="effort", efforts=_USUAL, takes_sampling=False, refused_fields=("stop",))
# Over Chat, only these search. They take no functions or sampling.
_GPT_SEARCH = replace(_GPT_4, searches=True, takes_search_with_tools=False, takes_sampling=False)
_GPT_5_2 = replace(_GPT_5, efforts=("none", *_USUAL, "xhigh"))
_GPT_5_3 = replace(_GPT_5_2, needs_phase=True)  # the SDK's `EasyInputMessageParam.phase`
_GPT_5_4 = replace(_GPT_5_3, takes_effort_with_tools=False)  # openai/openai-openapi#541
_GPT = {
    "gpt-4": _GPT_4,
    "gpt-4-search": _GPT_SEARCH,
    "gpt-4.1-nano": replace(_GPT_4, searches=False),
    "gpt-4.5": _GPT_4,
    "gpt-turbo": _GPT_4,  # Azure's gpt-35-turbo
    "gpt-5": replace(_GPT_5, efforts=("minimal", *_USUAL)),
    "gpt-5-chat": _GPT_4,
    "gpt-5-search": _GPT_SEARCH,
    "gpt-5-codex": _GPT_5,
    "gpt-5-pro": replace(_GPT_5, efforts=("high",)),
    "gpt-5.1": replace(_GPT_5, efforts=("none", *_USUAL)),
    "gpt-5.2": _GPT_5_2,
    "gpt-5.3": _GPT_5_3,
    "gpt-5.4": _GPT_5_4,
    "gpt-5.6": replace(_GPT_5_4, efforts=("none", *_USUAL, "xhigh", "max")),
    "gpt-6": replace(_GPT_5_4, efforts=(*_USUAL, "xhigh", "max")),
    "o1": _GPT_5,
    "codex": _GPT_5,
    # Groq and Cerebras send `reasoning` and reject `reasoning_content`: QwenLM/qwen-code#11045.
    "gpt-oss": Traits(
        family="gpt-oss", efforts=_USUAL, takes_images=False, takes_files=False, reasoning_field="reasoning"
    ),
}

_DEEPSEEK_3 = Traits(
    family="deepseek",
    searches=False,
    thinking_switch="thinking",  # BerriAI/litellm#27453
    takes_json_schema=False,  # BerriAI/litellm#7580
    takes_images=False,
    takes_files=False,
    needs_reasoning_content=True,
)
_DEEPSEEK_4 = replace(
    _DEEPSEEK_3,
    efforts=("none", "low", "high", "max"),
    takes_forced_tools_while_thinking=False,  # deepseek-ai/DeepSeek-V3#1376
    needs_reasoning_on_text=True,  # MoonshotAI/kimi-cli#2141
    takes_images=True,  # V4 Flash does, and V4 Pro does not
)
_KIMI_2 = Traits(
    family="kimi",
    searches=False,
    needs_reasoning_content=True,
    needs_plain=("tool_names", "property_types"),  # MoonshotAI/kimi-cli#1595
)
_KIMI_2_5 = replace(
    _KIMI_2,
    takes_sampling=False,  # iOfficeAI/gemini-cli-pro#30
    thinking_switch="thinking",  # yilewang/llm-for-zotero#65
    takes_forced_tools_while_thinking=False,  # "tool_choice 'specified' is incompatible with thinking enabled"
    takes_empty_reasoning=False,  # theopenco/llmgateway#2093
)
_GLM = Traits(family="glm", searches=False, thinking_switch="thinking")  # the switch is from Z.ai's documentation
# Grok's reasoning models reject `stop` (huggingface/smolagents#1766). Grok 4, 4.1 and 4.20 also reject an effort
# (BerriAI/litellm#16265, chenyme/grok2api#814).
_GROK_4 = Traits(family="grok", efforts=(), refused_fields=("stop", *_PENALTIES))
_OTHERS = {
    "deepseek-v3": _DEEPSEEK_3,
    "deepseek-vl2": replace(_DEEPSEEK_3, takes_images=True),
    "deepseek-v4": _DEEPSEEK_4,
    "kimi-k2": _KIMI_2,
    "kimi-k2.5": _KIMI_2_5,
    "kimi-k2.7": replace(_KIMI_2_5, efforts=_USUAL),  # it always thinks: can1357/oh-my-pi#3853
    "kimi-k3": replace(_KIMI_2_5, efforts=("low", "high", "max")),
    "glm-4": _GLM,
    "glm-5.3": replace(_GLM, efforts=("low", "high", "max")),
    "grok-3": Traits(family="grok", thinking="none"),
    "grok-3-mini": replace(_GROK_4, efforts=("low", "high")),
    "grok-4": _GROK_4,
    "grok-4.3": replace(_GROK_4, efforts=("none", *_USUAL)),  # enricoros/big-AGI#1104
    "grok-4.5": replace(_GROK_4, efforts=(*_USUAL, "xhigh")),  # mnfst/modelparams.dev#330
    "grok-code-1": _GROK_4,
    "qwen": Traits(family="qwen", takes_later_system=False),  # ollama/ollama#17774
    "mistral": Traits(
        family="mistral",
        call_id_length=9,  # anomalyco/opencode#1680
        takes_user_after_tool=False,  # mistralai/mistral-common#169
        reasoning_field="thinking_part",  # BerriAI/litellm#30835
    ),
    "minimax": Traits(family="minimax", searches=False, reasoning_field="think_tags"),  # decolua/9router#2231
    "llama": Traits(family="llama", thinking="none"),  # brendanlong/lion-reader#1325
    "command": Traits(family="command"),
    "nova": Traits(family="nova"),
    "openrouter": Traits(family=ANY_FAMILY),
}

TABLE: dict[str, Traits] = _CLAUDE | _GEMINI | _GPT | _OTHERS
