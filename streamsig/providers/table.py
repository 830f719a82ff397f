"""The built-in providers. The first that speaks a protocol is its vendor."""

from streamsig.providers.antigravity import Antigravity
from streamsig.providers.api import AzureApi, BearerApi
from streamsig.providers.bedrock import Invoke
from streamsig.providers.provider import REGION, Cloud, Provider
from streamsig.providers.vertex import GLOBAL_URL, VertexClaude, VertexGemini

_BEARER = BearerApi()
_AWS = Cloud(signer="aws", library="botocore", service="bedrock", region_variables=("AWS_REGION", "AWS_DEFAULT_REGION"))

OPENAI = Provider(
    "openai", {"responses": "https://api.openai.com/v1", "chat": "https://api.openai.com/v1"}, ("OPENAI_API_KEY",)
)
ANTIGRAVITY = Provider("antigravity", {"gemini": "https://cloudcode-pa.googleapis.com"}, apis={"gemini": Antigravity()})
ROWS = (
    OPENAI,
    Provider("anthropic", {"claude": "https://api.anthropic.com"}, ("ANTHROPIC_API_KEY",)),
    Provider("google", {"gemini": "https://generativelanguage.googleapis.com"}, ("GEMINI_API_KEY", "GOOGLE_API_KEY")),
    Provider(
        "azure", {"responses": "", "chat": "", "claude": ""}, ("AZURE_OPENAI_API_KEY",), apis={"claude": AzureApi()}
    ),
    Provider("openrouter", {"chat": "https://openrouter.ai/api/v1"}, ("OPENROUTER_API_KEY",), apis={"claude": _BEARER}),
    Provider(
        "bedrock",
        {"claude": "https://bedrock-runtime.{region}.amazonaws.com"},
        ("AWS_BEARER_TOKEN_BEDROCK",),
        apis={"claude": Invoke()},
        cloud=_AWS,
    ),
    Provider(
        "vertex",
        {"gemini": GLOBAL_URL, "claude": GLOBAL_URL},
        ("GOOGLE_API_KEY",),
        other_hosts=(rf"{REGION}-aiplatform\.googleapis\.com",),
        apis={"gemini": VertexGemini(), "claude": VertexClaude()},
        cloud=Cloud(signer="google", library="google.auth"),
    ),
    ANTIGRAVITY,
)
