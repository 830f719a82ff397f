"""Claude through Bedrock's Invoke API, as Anthropic's SDK calls it. `formats/eventstream.py` reads its streams."""

import base64
import re
from urllib.parse import quote

from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.protocols.endpoint import Counting, Endpoint, Operation
from streamsig.providers.api import BearerApi, Envelope

_VERSION = "bedrock-2023-05-31"
_ACTIONS: dict[Operation, str] = {
    "generate": "invoke",
    "stream": "invoke-with-response-stream",
    "count": "count-tokens",
}
_MODEL_ID = re.compile(r"(?:arn:[a-z0-9:-]+/)?[A-Za-z0-9][A-Za-z0-9._:-]*")  # only an ARN has a slash
_COUNTED_OUTPUT = 200_000  # Invoke requires `max_tokens`, above any thinking budget, and a count's request has none


class Invoke(BearerApi):
    path = re.compile(r"/model/(?P<model>[^/]+)/invoke[a-z-]*$")
    count_path = re.compile(r"/model/.+/count-tokens$")

    def url(self, endpoint: Endpoint, root: str, model: str, operation: Operation) -> str:
        if not _MODEL_ID.fullmatch(model):
            raise RequestError("model", f"{excerpt(model)} is not the id or ARN of a Bedrock model")
        return f"{root}/model/{quote(model, safe=':')}/{_ACTIONS[operation]}"

    def is_wrapped(self, request: JSONObject) -> bool:
        return False

    def wrap(self, request: JSONObject, envelope: Envelope) -> JSONObject:
        wrapped = {name: value for name, value in request.items() if name not in ("model", "stream")}
        wrapped.setdefault("anthropic_version", _VERSION)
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
