"""OpenAI Responses over HTTP."""

import re

from streamsig.errors import MalformedError
from streamsig.events import Usage
from streamsig.formats.jsonio import JSONObject, convert
from streamsig.protocols.endpoint import Counting, Endpoint, Operation, only
from streamsig.protocols.error_events import raise_if_error
from streamsig.protocols.openai_common import api_root, list_models
from streamsig.protocols.responses import wire

_PATHS: dict[Operation, str] = {
    "generate": "/responses",
    "count": "/responses/input_tokens",
    "compact": "/responses/compact",
}
_COUNTED = """model input instructions tools tool_choice parallel_tool_calls reasoning text truncation conversation
    previous_response_id"""


def _url(base_url: str, model: str, operation: Operation) -> str:
    return api_root(base_url) + _PATHS.get(operation, _PATHS["generate"])


def _read_compaction(answer: JSONObject) -> Usage | None:
    raise_if_error(answer)
    if not answer.get("output"):  # the client would replace its history by nothing
        raise MalformedError("the upstream's compaction has no output")
    return convert(answer["usage"], wire.Usage).neutral() if answer.get("usage") else None


ENDPOINT = Endpoint(
    key_header="authorization",
    key_prefix="Bearer ",
    relayed_headers=("openai-beta",),
    url=_url,
    paths={operation: re.compile(f"{path}$") for operation, path in _PATHS.items()},
    websocket_operation="generate",
    counting=Counting(lambda request, _: only(request, _COUNTED), "input_tokens", {"object": "response.input_tokens"}),
    read_compaction=_read_compaction,
    list_models=list_models,
)
