"""Gemini's generateContent, also inside the envelope of Antigravity and Code Assist."""

import re
from collections.abc import Mapping

from streamsig.errors import RequestError, excerpt
from streamsig.formats.jsonio import JSONObject, present
from streamsig.models import Traits
from streamsig.protocols.endpoint import PLAIN_MODEL_NAME, Counting, Endpoint, Operation, Query, versioned
from streamsig.protocols.gemini import reader, spelling, wire, writer
from streamsig.protocols.gemini.decoder import GeminiDecoder
from streamsig.protocols.gemini.encoder import GeminiEncoder, GeminiJoiner, assemble, error_body
from streamsig.protocols.gemini.fitter import GeminiFitter
from streamsig.protocols.gemini.native import CARRIER_MARKS, check_history, review
from streamsig.protocols.protocol import Protocol
from streamsig.provenance.carried import GEMINI, GEMINI_NEXT
from streamsig.provenance.policy import SignatureSupport
from streamsig.requests.names import GEMINI_RULES

_METHODS: dict[Operation, str] = {
    "generate": "generateContent",
    "stream": "streamGenerateContent",
    "count": "countTokens",
}


def _url(base_url: str, model: str, operation: Operation) -> str:
    name = model.removeprefix("models/")
    if not PLAIN_MODEL_NAME.fullmatch(name):
        raise RequestError("model", f"{excerpt(model)} is not the name of a Gemini model")
    query = "?alt=sse" if operation == "stream" else ""
    return f"{versioned(base_url, 'v1beta')}/models/{name}:{_METHODS[operation]}{query}"


def _rank_client(path: str, query: Query, headers: Mapping[str, str]) -> int:
    return 3 if "x-goog-api-key" in headers or "/v1beta/" in path or "key" in query else 0


def _count_request(request: JSONObject, model: str) -> JSONObject:
    return {"generateContentRequest": request | {"model": f"models/{model.removeprefix('models/')}"}}


def _list_models(served: Mapping[str, Traits]) -> JSONObject:
    models = [
        {"name": f"models/{name}", "displayName": name, "supportedGenerationMethods": list(_METHODS.values())}
        | present(inputTokenLimit=traits.context_window, outputTokenLimit=traits.max_output_tokens)
        for name, traits in served.items()
    ]
    return {"models": models}


ENDPOINT = Endpoint(
    key_header="x-goog-api-key",
    key_parameter="key",
    url=_url,
    root=lambda base_url: versioned(base_url, "v1beta"),
    paths={op: re.compile(rf"/v1(?:beta|alpha)?/models/(?P<model>.+):{name}$") for op, name in _METHODS.items()},
    rank_client=_rank_client,
    wants_array=lambda query: query.get("alt") != ["sse"],
    counting=Counting(_count_request, "totalTokens", wrapper_field="generateContentRequest"),
    list_models=_list_models,
)


PROTOCOL = Protocol(
    decoder=GeminiDecoder,
    encoder=GeminiEncoder,
    recognises=wire.recognises,
    assemble=assemble,
    error_body=error_body,
    model_field=("modelVersion", "response"),
    joiner=GeminiJoiner,
    history_field="contents",
    read=reader.read,
    write=writer.write,
    rules=lambda target: writer.CLAUDE_RULES if target.is_antigravity_claude else GEMINI_RULES,
    signatures=SignatureSupport(
        prefixes=(GEMINI, GEMINI_NEXT),
        bare_prefix=GEMINI_NEXT,
        vendor_family="gemini",
        signs_parts=True,
        served_by_antigravity=True,
    ),
    fitter=GeminiFitter,
    review=review,
    carrier_marks=CARRIER_MARKS,
    recognises_request=lambda body: "contents" in spelling.unwrapped(body)[0],
    endpoint=ENDPOINT,
    check_history=check_history,
    has_model_in_url=True,
)
