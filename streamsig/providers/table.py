"""The built-in providers. The first that speaks a protocol is its vendor.

URLs, variables and dialects agree with the vendors' SDKs and documentation, or else with the providers of pydantic-ai
2.85.0 or LiteLLM 1.115.1. The Messages URLs of Moonshot, Z.ai and Alibaba, and Alibaba's coding hosts, rest only on
their use in public projects. A source such as `owner/repo#1` is a public report on GitHub. Rules that follow a model
wherever it runs are in `models/table.py`.
"""

from msgspec.structs import replace

from streamsig.providers.antigravity import Antigravity
from streamsig.providers.api import BearerApi
from streamsig.providers.betas import RENAMED, accepted_at, rejected_at
from streamsig.providers.clouds import VERTEX_URL, Azure, Invoke, VertexClaude, VertexGemini, VertexInteractions
from streamsig.providers.probes import LLAMA_CPP, OLLAMA, OPENROUTER, VLLM, Probe
from streamsig.providers.provider import REGION, Cloud, Dialect, Service

_BEARER = BearerApi()
_GOOGLE = "https://generativelanguage.googleapis.com"

_VENDORS = (
    Service(
        "openai",
        {"responses": "https://api.openai.com/v1", "chat": "https://api.openai.com/v1"},
        ("OPENAI_API_KEY",),
        keeps_rules_of=("gpt",),
    ),
    Service(
        "anthropic",
        {"claude": "https://api.anthropic.com", "chat": "https://api.anthropic.com/v1"},
        ("ANTHROPIC_API_KEY",),
    ),
    Service(
        "google",
        {"gemini": _GOOGLE, "interactions": _GOOGLE, "chat": f"{_GOOGLE}/v1beta/openai"},
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    ),
)

# These hosts know Chat as it was before `max_completion_tokens` and the developer role.
_OLDER_CHAT: dict[str, object] = {"token_limit_field": "max_tokens", "takes_developer_role": False}
# These hosts speak a vendor's protocol without its hosted search or its compaction.
_NO_SERVICES: dict[str, object] = {"searches": False, "compacts": False}
_OPENROUTER_SERVICES: dict[str, object] = {
    "searches": True,
    "search_dialect": "openrouter",
    "takes_search_with_tools": True,
    "compacts": False,
}
# It turns a PDF into text for a model that reads none.
_OPENROUTER_FILES: dict[str, object] = {"takes_files": True, "takes_file_urls": True}
# These take an effort and `reasoning` for every model, whatever the model's own vendor takes.
_UNIFORM_REASONING: dict[str, object] = {"thinking_switch": "effort", "reasoning_field": "reasoning"}
_OTHERS_FIELDS = ("reasoning_content", "reasoning_details")  # QwenLM/qwen-code#11045, charmbracelet/crush#1590

_HOSTS = (
    Service(
        "openrouter",
        {
            "chat": "https://openrouter.ai/api/v1",
            "responses": "https://openrouter.ai/api/v1",
            "claude": "https://openrouter.ai/api",
        },
        ("OPENROUTER_API_KEY",),
        dialect={
            "*": _OPENROUTER_SERVICES
            | {"thinking_switch": "reasoning", "reasoning_field": "reasoning"}
            | _OPENROUTER_FILES
        },
        apis={"claude": _BEARER},
        probe=OPENROUTER,
    ),
    Service(
        "deepseek",
        {"chat": "https://api.deepseek.com/v1", "claude": "https://api.deepseek.com/anthropic"},
        ("DEEPSEEK_API_KEY",),
        is_imitator=True,
        dialect={"*": _NO_SERVICES | _OLDER_CHAT | {"thinking_switch": "thinking", "takes_files": False}},
        keeps_rules_of=("deepseek",),
    ),
    Service(
        "moonshot",
        {"chat": "https://api.moonshot.ai/v1", "claude": "https://api.moonshot.ai/anthropic"},
        ("MOONSHOT_API_KEY", "MOONSHOTAI_API_KEY"),
        is_imitator=True,
        dialect={
            "*": _NO_SERVICES
            | {
                "takes_developer_role": False,
                "thinking_switch": "thinking",
                "needs_plain": ("tool_names", "property_types"),
            }
        },
        keeps_rules_of=("kimi",),
        other_origins=(r"https://api\.moonshot\.cn",),
        apis={"claude": _BEARER},
    ),
    Service(
        "zai",
        {"chat": "https://api.z.ai/api/paas/v4", "claude": "https://api.z.ai/api/anthropic"},
        ("ZAI_API_KEY",),
        is_imitator=True,
        dialect={"*": _NO_SERVICES | _OLDER_CHAT | {"thinking_switch": "thinking"}},
        other_origins=(r"https://open\.bigmodel\.cn",),
        apis={"claude": _BEARER},
    ),
    Service(
        "minimax",
        {"claude": "https://api.minimax.io/anthropic", "chat": "https://api.minimax.io/v1"},
        ("MINIMAX_API_KEY",),
        is_imitator=True,
        dialect={"*": _NO_SERVICES | {"takes_developer_role": False}},
        other_origins=(r"https://api\.minimaxi\.com",),
    ),
    Service(
        "alibaba",
        {
            "chat": "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
            "claude": "https://dashscope-intl.aliyuncs.com/apps/anthropic",
        },
        ("DASHSCOPE_API_KEY", "ALIBABA_API_KEY"),
        is_imitator=True,
        dialect={"*": _NO_SERVICES | {"takes_developer_role": False, "thinking_switch": "enable_thinking"}},
        protocol_dialects={"chat": {"qwen3-[0-9]*b": {"takes_thinking_without_stream": False}}},  # OpenBMB/UltraRAG#287
        other_origins=(r"https://dashscope(-us)?\.aliyuncs\.com", r"https://coding(-intl)?\.dashscope\.aliyuncs\.com"),
    ),
    Service(
        "mistral",
        {"chat": "https://api.mistral.ai/v1"},
        ("MISTRAL_API_KEY",),
        # It rejects every field that it does not know: Gitlawb/openclaude#739. It reports usage without being asked.
        dialect={
            "*": _NO_SERVICES
            | _OLDER_CHAT
            | {
                "refused_fields": (*_OTHERS_FIELDS, "store", "user", "seed", "logit_bias", "stream_options"),
                "reasoning_field": "thinking_part",
                "call_id_length": 9,
                "takes_user_after_tool": False,
            }
        },
        other_origins=(r"https://codestral\.mistral\.ai",),
    ),
    Service(
        "groq",
        {"chat": "https://api.groq.com/openai/v1", "responses": "https://api.groq.com/openai/v1"},
        ("GROQ_API_KEY",),
        dialect={  # groq/groq-python#31
            "*": _NO_SERVICES
            | _UNIFORM_REASONING
            | {"refused_fields": (*_OTHERS_FIELDS, "logprobs", "top_logprobs", "logit_bias")}
        },
    ),
    Service(
        "cerebras",
        {"chat": "https://api.cerebras.ai/v1"},
        ("CEREBRAS_API_KEY",),
        dialect={"*": _NO_SERVICES | _UNIFORM_REASONING | {"refused_fields": (*_OTHERS_FIELDS, "store")}},
    ),
    Service("xai", {"chat": "https://api.x.ai/v1", "responses": "https://api.x.ai/v1"}, ("XAI_API_KEY",)),
)


def _local_server(name: str, port: int, key_variable: str, dialect: dict[str, object], probe: Probe) -> Service:
    root = f"http://127.0.0.1:{port}"
    return Service(
        name,
        {"chat": f"{root}/v1", "responses": f"{root}/v1", "claude": root},
        (key_variable,),
        is_imitator=True,
        # Whoever starts it chooses the window, and whether a model's vision is loaded.
        dialect={"*": _NO_SERVICES | {"context_window": None, "known_media": ()} | dialect},
        apis={"claude": _BEARER},
        is_known_by_url=False,  # any program may listen on that port
        probe=probe,
    )


# Ollama ignores much that it cannot do, and answers all the same. `tests/live` checks these against its server.
_OLLAMA: dict[str, object] = {
    "cuts_prompts": True,
    "takes_forced_tools": False,
    "takes_forbidden_tools": False,
    "takes_files": False,
    "takes_media_urls": False,
}
_OLLAMA_EFFORTS: dict[str, object] = {"efforts": ("none", "low", "medium", "high", "max")}
_ALWAYS_THINKS: Dialect = {"*gpt-oss*": {"efforts": ("low", "medium", "high")}}

_LOCAL_SERVERS = (
    replace(
        _local_server("ollama", 11434, "OLLAMA_API_KEY", _OLDER_CHAT | _UNIFORM_REASONING | _OLLAMA, OLLAMA),
        protocol_dialects={
            "chat": {"*": _OLLAMA_EFFORTS, **_ALWAYS_THINKS},
            "responses": {"*": _OLLAMA_EFFORTS | {"takes_json_mode": False}, **_ALWAYS_THINKS},
            "claude": {"*": {"takes_json_schema": False}},
        },
        other_origins=(r"http://(localhost|::1):11434", r"https://ollama\.com"),
        is_known_by_url=True,
    ),
    _local_server(
        "llama.cpp",
        8080,
        "LLAMA_API_KEY",
        {"thinking_switch": "template", "reasoning_field": "reasoning_content"},
        LLAMA_CPP,
    ),
    _local_server("vllm", 8000, "VLLM_API_KEY", {"thinking_switch": "template", "reasoning_field": "reasoning"}, VLLM),
    # A gateway, whose models keep their vendors' windows and services.
    replace(
        _local_server("litellm", 4000, "LITELLM_PROXY_API_KEY", {}, Probe()),
        is_imitator=False,
        dialect={"*": {"needs_litellm_fields": True}},
        keeps_rules_of=("deepseek", "kimi"),  # it sends GPT's tools and effort over Responses
    ),
)

# GPT-5.6 and later read no cache on Bedrock without marks: BerriAI/litellm#41424.
_GPT_MARKS: dict[str, object] = {"needs_cache_breakpoints": True, "cache_marks": "prompt_cache_breakpoint"}
_BEDROCK_GPT: Dialect = {"*gpt-5.[6-9]*": _GPT_MARKS, "*gpt-[6-9]*": _GPT_MARKS}
_INLINE_MEDIA: Dialect = {"*": {"takes_media_urls": False}}  # for Vertex: anthropics/anthropic-sdk-typescript#1038

_RUNTIME, _MANTLE = "https://bedrock-runtime.{region}.amazonaws.com", "https://bedrock-mantle.{region}.api.aws"
_AWS = Cloud(
    signer="aws",
    library="botocore",
    service="bedrock",
    region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"),
    own_domains=(  # as in botocore's partitions
        ("cn-", ".amazonaws.com", ".amazonaws.com.cn"),
        ("cn-", ".api.aws", ".api.amazonwebservices.com.cn"),
        ("eusc-", ".amazonaws.com", ".amazonaws.eu"),
        ("eusc-", ".api.aws", ".api.amazonwebservices.eu"),
    ),
)
_BEDROCK = Service(
    "bedrock",
    {"claude": _RUNTIME, "responses": f"{_RUNTIME}/openai/v1", "chat": f"{_RUNTIME}/openai/v1"},
    ("AWS_BEARER_TOKEN_BEDROCK",),
    dialect={"*": _NO_SERVICES},
    protocol_dialects={"claude": _INLINE_MEDIA, "responses": _BEDROCK_GPT, "chat": _BEDROCK_GPT},
    keeps_rules_of=("gpt",),
    # LiteLLM now leaves out these three, which AWS lists: BerriAI/litellm#19877.
    betas=(*accepted_at("bedrock"), "interleaved-thinking-*", "output-128k-*", "tool-examples-*"),
    rejected_betas=("context-management-*", "compact-*"),  # Invoke has rejected their field for some models
    renamed_betas=RENAMED,
    listed_as="bedrock",
    other_origins=(
        rf"https://bedrock-runtime-fips\.{REGION}\.amazonaws\.com",
        rf"https://vpce-[a-z0-9-]+\.bedrock-runtime\.{REGION}\.vpce\.amazonaws\.com",
    ),
    protocol_of_family={"gpt": "responses", "gpt-oss": "chat"},
    apis={"claude": Invoke()},
    cloud=_AWS,
)
ANTIGRAVITY = Service(
    "antigravity",
    {"gemini": "https://cloudcode-pa.googleapis.com"},
    dialect={"*": {"takes_search_with_tools": False}},
    apis={"gemini": Antigravity()},
)

_CLOUDS = (
    _BEDROCK,
    replace(
        _BEDROCK,
        name="bedrock-messages",
        urls={"claude": f"{_RUNTIME}/anthropic"},
        protocol_dialects={"claude": _INLINE_MEDIA},
        protocol_of_family={},
        apis={},
    ),
    replace(
        _BEDROCK,
        name="bedrock-mantle",
        urls={"claude": f"{_MANTLE}/anthropic", "responses": f"{_MANTLE}/openai/v1", "chat": f"{_MANTLE}/v1"},
        dialect={"*": {"searches": False}},
        betas=accepted_at("bedrock-mantle"),
        rejected_betas=(),
        other_origins=(),
        apis={"claude": _BEARER},
        cloud=replace(_AWS, service="bedrock-mantle"),
    ),
    Service(
        "vertex",
        {"gemini": VERTEX_URL, "claude": VERTEX_URL, "interactions": VERTEX_URL},
        ("GOOGLE_API_KEY",),
        dialect={"*": {"search_dialect": "vertex"}},
        protocol_dialects={"claude": _INLINE_MEDIA},
        betas=accepted_at("vertex"),
        rejected_betas=("prompt-caching-*", "oauth-*"),  # anthropics/claude-code#21625; the login is not Anthropic's
        renamed_betas=RENAMED,
        other_origins=(
            rf"https://{REGION}-aiplatform\.googleapis\.com",
            rf"https://aiplatform\.{REGION}\.rep\.googleapis\.com",
        ),
        protocol_of_family={"claude": "claude"},
        apis={"gemini": VertexGemini(), "claude": VertexClaude(), "interactions": VertexInteractions()},
        cloud=Cloud(
            signer="google",
            library="google.auth",
            region_variables=("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"),
            project_variables=("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"),
        ),
    ),
    Service(
        "azure",
        {"responses": "", "chat": "", "claude": ""},
        ("AZURE_OPENAI_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY"),
        keeps_rules_of=("gpt",),
        betas=("*",),  # it accepts nearly all of Anthropic's
        rejected_betas=rejected_at("azure"),
        url_variable="AZURE_OPENAI_ENDPOINT",
        other_origins=(r"https://[a-z0-9-]+\.(openai|services\.ai|cognitiveservices)\.azure\.com",),
        protocol_of_family={"claude": "claude"},
        apis={"responses": Azure("/openai/v1"), "chat": Azure("/openai/v1"), "claude": Azure("/anthropic")},
    ),
    ANTIGRAVITY,
)

ROWS = (*_VENDORS, *_HOSTS, *_LOCAL_SERVERS, *_CLOUDS)
