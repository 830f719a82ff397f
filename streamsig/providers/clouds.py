"""Azure, Bedrock and Vertex, called as the vendors' SDKs call them."""

import base64
import re
from urllib.parse import quote, urlsplit

from msgspec.structs import replace

from streamsig.errors import RequestError, UsageError, excerpt
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.protocols.endpoint import PLAIN_MODEL_NAME, Counting, Endpoint, Operation, only, versioned
from streamsig.providers.api import Api, BearerApi, Envelope

_BEDROCK_VERSION = "bedrock-2023-05-31"
_BEDROCK_ACTIONS: dict[Operation, str] = {
    "generate": "invoke",
    "stream": "invoke-with-response-stream",
    "count": "count-tokens",
}
_BEDROCK_ID = re.compile(r"(?:arn:[a-z0-9:-]+/)?[A-Za-z0-9][A-Za-z0-9._:-]*")  # only an ARN has a slash
_FOUNDATION_MODEL = re.compile(r"\banthropic\..+")  # a count does not take an inference profile, such as us.anthropic.
_COUNTED_OUTPUT = 200_000  # Invoke requires `max_tokens`, above any thinking budget, and a count's request has none

VERTEX_URL = "https://aiplatform.googleapis.com"
_VERTEX_VERSION = "vertex-2023-10-16"
_MULTI_REGIONS = ("us", "eu")
_API_KEY_PREFIXES = ("AIza", "AQ.")
_TOKEN_PREFIX = "ya29."


class Azure(Api):
    def __init__(self, path: str) -> None:
        self._path = path

    def root(self, base_url: str, region: str | None, project: str | None) -> str:
        return base_url if urlsplit(base_url).path else base_url + self._path  # the portal shows only the host

    def is_bearer(self, key: str, project: str | None) -> bool:
        return key.startswith("eyJ")  # an Entra token is a JWT


class Invoke(BearerApi):
    """Claude through Bedrock's own API. `formats/eventstream.py` reads its streams."""

    path = re.compile(r"/model/(?P<model>[^/]+)/invoke[a-z-]*$")
    count_path = re.compile(r"/model/.+/count-tokens$")

    def url(self, endpoint: Endpoint, root: str, model: str, operation: Operation) -> str:
        if not _BEDROCK_ID.fullmatch(model):
            raise RequestError("model", f"{excerpt(model)} is not the id or ARN of a Bedrock model")
        if operation == "count" and (found := _FOUNDATION_MODEL.search(model)):
            model = found[0]
        return f"{root}/model/{quote(model, safe=':')}/{_BEDROCK_ACTIONS[operation]}"

    def is_wrapped(self, request: JSONObject) -> bool:
        return False

    def wrap(self, request: JSONObject, envelope: Envelope) -> JSONObject:
        wrapped = {name: value for name, value in request.items() if name not in ("model", "stream")}
        wrapped.setdefault("anthropic_version", _BEDROCK_VERSION)
        envelope.headers.pop("anthropic-version", None)
        if betas := envelope.headers.pop("anthropic-beta", "").replace(",", " ").split():
            earlier = wrapped.get("anthropic_beta")
            earlier = earlier if isinstance(earlier, list) else []
            wrapped["anthropic_beta"] = earlier + [beta for beta in betas if beta not in earlier]
        return wrapped

    def counting(self, endpoint: Endpoint) -> Counting:
        return Counting(_count_request, "inputTokens")


def _count_request(wrapped: JSONObject, model: str) -> JSONObject:
    body = dumps({"max_tokens": _COUNTED_OUTPUT} | wrapped)
    return {"input": {"invokeModel": {"body": base64.b64encode(body).decode()}}}


class VertexClaude(BearerApi):
    path = re.compile(r"/models/(?P<model>[^/]+):(streamR|r)awPredict$")
    count_path = re.compile(r"/models/count-tokens:rawPredict$")

    def root(self, base_url: str, region: str | None, project: str | None) -> str:
        if not (project or _has_resource_path(base_url)):
            raise UsageError("Claude on Vertex needs a project: give --project or project, or set GOOGLE_CLOUD_PROJECT")
        return _publisher_url(base_url, "v1", region, project, "anthropic")

    def url(self, endpoint: Endpoint, root: str, model: str, operation: Operation) -> str:
        name = "count-tokens" if operation == "count" else model
        if not PLAIN_MODEL_NAME.fullmatch(name):
            raise RequestError("model", f"{excerpt(name)} is not the name of a model")
        return f"{root}/models/{name}:{'streamRawPredict' if operation == 'stream' else 'rawPredict'}"

    def is_wrapped(self, request: JSONObject) -> bool:
        return False

    def wrap(self, request: JSONObject, envelope: Envelope) -> JSONObject:
        envelope.headers.pop("anthropic-version", None)
        return {"anthropic_version": _VERTEX_VERSION} | {
            name: value for name, value in request.items() if name != "model"
        }

    def counting(self, endpoint: Endpoint) -> Counting:
        usual = endpoint.counting
        assert usual

        def count_request(wrapped: JSONObject, model: str) -> JSONObject:
            return usual.request(wrapped | {"model": model}, model) | only(wrapped, "anthropic_version")

        return replace(usual, request=count_request)


class _GoogleApi(Api):
    """Without a project, it is in express mode, which takes an API key."""

    def is_bearer(self, key: str, project: str | None) -> bool:
        return key.startswith(_TOKEN_PREFIX) or (bool(project) and not key.startswith(_API_KEY_PREFIXES))


class VertexGemini(_GoogleApi):
    count_path = re.compile(r"/publishers/google/models/[^/]+:countTokens$")
    path = re.compile(r"(?<=/publishers/google)/models/(?P<model>[^/]+):\w+$")

    def root(self, base_url: str, region: str | None, project: str | None) -> str:
        return _publisher_url(base_url, "v1beta1", region, project, "google")

    def counting(self, endpoint: Endpoint) -> Counting:
        counted = "contents systemInstruction system_instruction tools generationConfig generation_config"
        return Counting(lambda request, _: only(request, counted), "totalTokens")


class VertexInteractions(_GoogleApi):
    def root(self, base_url: str, region: str | None, project: str | None) -> str:
        return _publisher_url(base_url, "v1beta1", region, project, "google").removesuffix("/publishers/google")


def _has_resource_path(base_url: str) -> bool:
    return bool(re.search(r"/(projects|publishers)/", base_url))


def _publisher_url(base_url: str, version: str, region: str | None, project: str | None, publisher: str) -> str:
    if _has_resource_path(base_url):
        return base_url
    region = region or "global"
    if base_url == VERTEX_URL and region in _MULTI_REGIONS:
        base_url = f"https://aiplatform.{region}.rep.googleapis.com"
    elif base_url == VERTEX_URL and region != "global":
        base_url = f"https://{region}-aiplatform.googleapis.com"
    location = f"/projects/{project}/locations/{region}" if project else ""
    return f"{versioned(base_url, version)}{location}/publishers/{publisher}"
