"""Antigravity and Code Assist: Gemini's protocol inside an envelope. There is no vendor documentation."""

import re

from streamsig.errors import RequestError
from streamsig.formats.access import object_at
from streamsig.formats.jsonio import JSONObject, present
from streamsig.protocols.endpoint import Counting, Endpoint, Operation, only
from streamsig.providers.api import BearerApi, Envelope

_METHODS: dict[Operation, str] = {
    "generate": "generateContent",
    "stream": "streamGenerateContent?alt=sse",
    "count": "countTokens",
}


class Antigravity(BearerApi):
    is_antigravity = wraps_events = True
    path = re.compile(r"/v1internal:\w+$")
    count_path = re.compile(r"/v1internal:countTokens$")

    def url(self, endpoint: Endpoint, root: str, model: str, operation: Operation) -> str:
        return f"{root.removesuffix('/v1internal')}/v1internal:{_METHODS[operation]}"

    def is_wrapped(self, request: JSONObject) -> bool:
        return "request" in request  # Antigravity's own clients send the envelope

    def wrap(self, request: JSONObject, envelope: Envelope) -> JSONObject:
        if not envelope.model:
            raise RequestError("model", "is required by Antigravity, and the request names none")
        return present(model=envelope.model, project=envelope.project, request=request)

    def unwrap(self, wrapped: JSONObject) -> JSONObject:
        return object_at(wrapped, "request")

    def counting(self, endpoint: Endpoint) -> Counting:
        return Counting(_count_request, "totalTokens")


def _count_request(wrapped: JSONObject, model: str) -> JSONObject:
    request = object_at(wrapped, "request")
    return {"request": {"model": f"models/{model}", **only(request, "contents")}}
