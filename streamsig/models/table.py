"""The traits of known models, with their sources.

A row holds from its version until a newer row fits, so a model that is newer than the table is treated like the
latest one here. A row that names a variant, such as "pro", holds only for that variant. A row without a version holds
for names without one. Each series starts with its oldest row, which also serves anything older.

Unless a comment says otherwise, context windows agree with genai-prices 0.4.2, and output caps, efforts and image
support with the model list of LiteLLM 1.115.1. A source such as `owner/repo#1` is a public report on GitHub.
"""

from msgspec.structs import replace

from streamsig.models.traits import ANY_FAMILY, Effort, Traits

_USUAL: tuple[Effort, ...] = ("low", "medium", "high")
_PENALTIES = ("presence_penalty", "frequency_penalty")

# Claude's rules are from Anthropic's documentation. That it needs breakpoints behind a router too: getnao/nao#1381.
_CLAUDE_4 = Traits(
    family="claude",
    context_window=200_000,
    max_output_tokens=64_000,
    thinking="budget",
    efforts=("none", *_USUAL),
    needs_cache_breakpoints=True,
    compacts=True,
)
_CLAUDE_4_6 = replace(
    _CLAUDE_4,
    context_window=1_000_000,
    max_output_tokens=128_000,
    thinking="adaptive",
    efforts=("none", *_USUAL, "max"),
    takes_prefill=False,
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
    context_window=1_048_576,
    max_output_tokens=65_536,
    thinking="budget",
    efforts=_USUAL,
    refused_fields=_PENALTIES,  # google-gemini/cookbook#1290
    takes_json_with_tools=False,  # googleapis/python-genai#867
    takes_search_with_tools=False,
    takes_result_media=False,
)
_GEMINI_3 = Traits(
    family="gemini",
    context_window=1_048_576,
    max_output_tokens=65_536,
    thinking="level",
    efforts=_USUAL,
    refused_fields=_PENALTIES,
    needs_call_signature=True,
)
_GEMINI_3_FLASH = replace(_GEMINI_3, efforts=("minimal", *_USUAL))
_GEMINI_3_7 = replace(_GEMINI_3, takes_prefill=False)  # anomalyco/opencode#45359
_GEMINI_4 = replace(_GEMINI_3_7, max_output_tokens=1_048_576)
_GEMINI = {
    "gemini-1": replace(_GEMINI_2_5, thinking="none", max_output_tokens=8192, refused_fields=()),
    "gemini-2.5": replace(_GEMINI_2_5, efforts=("none", *_USUAL), least_budget=512, most_budget=24_576),
    "gemini-2.5-pro": replace(_GEMINI_2_5, least_budget=128, most_budget=32_768),
    "gemini-2.5-image": replace(_GEMINI_2_5, thinking="none", context_window=None, max_output_tokens=32_768),
    "gemini-3": replace(_GEMINI_3, efforts=("low", "high")),
    "gemini-3-flash": _GEMINI_3_FLASH,
    "gemini-3.1-pro": _GEMINI_3,
    "gemini-3.5-flash-lite": replace(_GEMINI_3_FLASH, takes_prefill=False),  # LibreChat-AI/agents#323
    "gemini-3.6": _GEMINI_3_7,
    "gemini-3.6-flash": replace(_GEMINI_3_FLASH, takes_prefill=False),
    "gemini-3.7": _GEMINI_3_7,
    "gemini-4": _GEMINI_4,
    "gemini-4-hydrogen": replace(_GEMINI_4, efforts=(*_USUAL, "xhigh")),
    "gemini-4-neon": replace(_GEMINI_4, efforts=(*_USUAL, "xhigh")),
    "gemini": _GEMINI_3_7,  # an alias such as gemini-flash-latest may still stand for a model with the lower cap
    # These series count their versions apart from Gemini's.
    "gemini-nano-banana": replace(_GEMINI_3, context_window=None),
    "gemini-omni": replace(_GEMINI_3, context_window=131_072),
    "gemini-robotics": replace(_GEMINI_3, context_window=131_072),
    "gemma-3": Traits(family="gemma", thinking="none"),
    # Gemma 4 rejects a budget, and has two levels: earendil-works/pi#2812.
    "gemma-4": Traits(family="gemma", context_window=262_144, thinking="level", efforts=("minimal", "high")),
}

# That reasoning models reject sampling and `stop` is from OpenAI's documentation.
_GPT_4 = Traits(family="gpt", context_window=128_000, max_output_tokens=16_384, thinking="none", compacts=True)
_GPT_5 = Traits(
    family="gpt",
    context_window=400_000,
    max_output_tokens=128_000,
    thinking="effort",
    efforts=_USUAL,
    takes_sampling=False,
    refused_fields=("stop",),
    compacts=True,
)
_GPT_4_1 = replace(_GPT_4, context_window=1_047_576, max_output_tokens=32_768)
# Over Chat, only these search. They take no functions or sampling.
_GPT_SEARCH = replace(_GPT_4, searches=True, takes_search_with_tools=False, takes_sampling=False)
_GPT_5_2 = replace(_GPT_5, efforts=("none", *_USUAL, "xhigh"))
_GPT_5_3 = replace(_GPT_5_2, needs_phase=True)  # the SDK's `EasyInputMessageParam.phase`
_GPT_5_4 = replace(_GPT_5_3, context_window=1_050_000, takes_effort_with_tools=False)  # openai/openai-openapi#541
_GPT_6 = replace(_GPT_5_4, efforts=(*_USUAL, "xhigh", "max"))
_GPT_6_WITH_NONE = replace(_GPT_6, efforts=("none", *_GPT_6.efforts))
_GPT = {
    "gpt-4": _GPT_4,
    "gpt-4-search": _GPT_SEARCH,
    "gpt-4.1": _GPT_4_1,
    "gpt-4.1-nano": replace(_GPT_4_1, searches=False),
    "gpt-4.5": _GPT_4,
    "gpt-turbo": replace(_GPT_4, context_window=16_385, max_output_tokens=4096),  # Azure's gpt-35-turbo
    "gpt-5": replace(_GPT_5, efforts=("minimal", *_USUAL)),
    "gpt-5-chat": _GPT_4,
    "gpt-5-search": _GPT_SEARCH,
    "gpt-5-codex": _GPT_5,
    "gpt-5-pro": replace(_GPT_5, efforts=("high",)),
    "gpt-5.1": replace(_GPT_5, efforts=("none", *_USUAL)),
    "gpt-5.1-codex": _GPT_5,
    "gpt-5.2": _GPT_5_2,
    "gpt-5.2-codex": _GPT_5,
    "gpt-5.2-pro": replace(_GPT_5, efforts=("medium", "high", "xhigh")),
    "gpt-5.3": _GPT_5_3,
    "gpt-5.4": _GPT_5_4,
    "gpt-5.4-mini": replace(_GPT_5_4, context_window=400_000),
    "gpt-5.4-nano": replace(_GPT_5_4, context_window=400_000),
    "gpt-5.4-pro": replace(_GPT_5_4, efforts=("medium", "high", "xhigh")),
    "gpt-6": _GPT_6,
    "gpt-6-luna": _GPT_6_WITH_NONE,
    "gpt-6-sol": _GPT_6_WITH_NONE,
    "gpt-6-terra": _GPT_6_WITH_NONE,
    "gpt-6.1-sol": _GPT_6,
    "o1": replace(_GPT_5, context_window=200_000, max_output_tokens=100_000),
    "codex": replace(_GPT_5, context_window=None),
    # Groq and Cerebras send `reasoning` and reject `reasoning_content`: QwenLM/qwen-code#11045.
    "gpt-oss": Traits(
        family="gpt-oss", context_window=131_072, efforts=_USUAL, takes_images=False, reasoning_field="reasoning"
    ),
}

# Many hosts serve the models below, each with an output cap of its own, so the rows name none.
_DEEPSEEK_3 = Traits(
    family="deepseek",
    searches=False,
    thinking_switch="thinking",  # BerriAI/litellm#27453
    takes_json_schema=False,  # BerriAI/litellm#7580
    takes_images=False,
    needs_reasoning_content=True,
)
_DEEPSEEK_4 = replace(
    _DEEPSEEK_3,
    context_window=1_000_000,
    takes_forced_tools_while_thinking=False,  # deepseek-ai/DeepSeek-V3#1376
    needs_reasoning_on_text=True,  # MoonshotAI/kimi-cli#2141
    takes_images=True,  # V4 Flash does, and V4 Pro does not
)
_KIMI_2 = Traits(family="kimi", searches=False, needs_reasoning_content=True)
_KIMI_2_5 = replace(
    _KIMI_2,
    context_window=262_144,
    takes_sampling=False,  # iOfficeAI/gemini-cli-pro#30
    thinking_switch="thinking",  # yilewang/llm-for-zotero#65
    takes_forced_tools_while_thinking=False,  # "tool_choice 'specified' is incompatible with thinking enabled"
    takes_empty_reasoning=False,  # theopenco/llmgateway#2093
)
_GLM = Traits(family="glm", searches=False, thinking_switch="thinking")  # the switch is from Z.ai's documentation
# Grok's reasoning models reject `stop` (huggingface/smolagents#1766). Grok 4, 4.1 and 4.20 also reject an effort
# (BerriAI/litellm#16265, chenyme/grok2api#814).
_GROK_4 = Traits(family="grok", efforts=(), refused_fields=("stop", *_PENALTIES))
_GROK_4_6 = replace(_GROK_4, context_window=500_000, efforts=(*_USUAL, "xhigh"))  # mnfst/modelparams.dev#330
_OTHERS = {
    "deepseek-v3": _DEEPSEEK_3,
    "deepseek-vl2": replace(_DEEPSEEK_3, takes_images=True),
    "deepseek-v4": _DEEPSEEK_4,
    "deepseek-v4-pro": replace(_DEEPSEEK_4, takes_images=False),
    "kimi-k2": _KIMI_2,
    "kimi-k2.5": _KIMI_2_5,
    "kimi-k2.7": replace(_KIMI_2_5, efforts=_USUAL),  # it always thinks: can1357/oh-my-pi#3853
    "kimi-k3": replace(_KIMI_2_5, context_window=1_048_576, efforts=("low", "high", "max")),
    "glm-4": replace(_GLM, context_window=128_000),
    "glm-4.5v": replace(_GLM, context_window=65_536),
    "glm-4.6": replace(_GLM, context_window=200_000),
    "glm-4.6v": replace(_GLM, context_window=128_000),
    "glm-5": replace(_GLM, context_window=200_000),
    "glm-5.2": replace(_GLM, context_window=1_000_000),
    "glm-5.3": replace(_GLM, context_window=1_000_000, efforts=("low", "high", "max")),
    "grok-3": Traits(family="grok", context_window=131_072, thinking="none"),
    "grok-3-mini": replace(_GROK_4, context_window=131_072, efforts=("low", "high")),
    "grok-4": replace(_GROK_4, context_window=256_000),
    "grok-4-fast": replace(_GROK_4, context_window=2_000_000),
    "grok-4.3": replace(_GROK_4, context_window=1_000_000, efforts=("none", *_USUAL)),  # enricoros/big-AGI#1104
    "grok-4.5": replace(_GROK_4_6, efforts=_USUAL),
    "grok-4.6": _GROK_4_6,
    "grok-4.20": replace(_GROK_4, context_window=1_000_000),
    "grok-5": _GROK_4_6,  # 4.20 came out before 4.3, so it is no guide to later models
    "grok-code-1": _GROK_4,
    "command": Traits(family="command"),
    "nova": Traits(family="nova"),
    "openrouter": Traits(family=ANY_FAMILY),
}


def _by_window(traits: Traits, windows: dict[str, int | None]) -> dict[str, Traits]:
    """Return the rows of a series whose models differ only in their context windows."""
    return {name: replace(traits, context_window=window) for name, window in windows.items()}


# Each window is the one at the vendor's own service, or else the usual one among the hosts in genai-prices.
_QWEN = _by_window(
    Traits(family="qwen", takes_later_system=False),  # ollama/ollama#17774
    {
        "qwen2": 32_768,
        "qwen3": 131_072,
        "qwen3-coder": 262_144,
        "qwen3-max": 262_144,
        "qwen3-next": 262_144,
        "qwen3.5": 262_144,
        "qwen3.5-flash": 1_000_000,
        "qwen3.5-plus": 1_000_000,
        "qwen3.7-max": 1_000_000,
        "qwen4": 1_000_000,
        "qwen": None,  # these range from 30,000 tokens to a million
        "qwen-plus": 1_000_000,
    },
)
_MISTRAL = _by_window(
    Traits(
        family="mistral",
        call_id_length=9,  # anomalyco/opencode#1680
        takes_user_after_tool=False,  # mistralai/mistral-common#169
        reasoning_field="thinking_part",  # BerriAI/litellm#30835
    ),
    {
        "mistral-v0.1": 32_000,
        "mistral-2": 128_000,
        "mistral-large-3": 256_000,
        "mistral-medium-3.5": 262_144,
        "mistral-large-4": 1_048_576,
        "mistral-5": 1_000_000,
        "mixtral-8x7b": 32_000,
        "mistral": 128_000,  # a date or "latest" shows no version, so this is the least of the current models
    },
)
_MINIMAX = _by_window(
    Traits(family="minimax", searches=False, reasoning_field="think_tags"),  # decolua/9router#2231
    {"minimax-m1": 1_000_000, "minimax-m2": 204_800, "minimax-m3": 1_000_000},
)
_LLAMA = _by_window(
    Traits(family="llama", thinking="none"),  # brendanlong/lion-reader#1325
    {
        "llama-2": 4096,
        "llama-3": 8192,
        "llama-3.1": 128_000,
        "llama-4": 131_072,
        "llama-4-maverick": 1_000_000,
        "llama": None,
    },
)

TABLE: dict[str, Traits] = _CLAUDE | _GEMINI | _GPT | _OTHERS | _QWEN | _MISTRAL | _MINIMAX | _LLAMA
