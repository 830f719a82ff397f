"""OpenAI Responses over HTTP."""

import re

from streamsig.protocols.endpoint import Counting, Endpoint, Operation, only
from streamsig.protocols.openai_common import api_root, list_models

_COUNTED = """model input instructions tools tool_choice parallel_tool_calls reasoning text truncation conversation
    previous_response_id"""


def _url(base_url: str, model: str, operation: Operation) -> str:
    return api_root(base_url) + ("/responses/input_tokens" if operation == "count" else "/responses")


ENDPOINT = Endpoint(
    key_header="authorization",
    key_prefix="Bearer ",
    relayed_headers=("openai-beta",),
    url=_url,
    paths={"generate": re.compile(r"/responses$"), "count": re.compile(r"/responses/input_tokens$")},
    websocket_operation="generate",
    counting=Counting(lambda request, _: only(request, _COUNTED), "input_tokens", {"object": "response.input_tokens"}),
    list_models=list_models,
)
