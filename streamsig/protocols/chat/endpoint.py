"""Chat Completions over HTTP."""

import re

from streamsig.protocols.endpoint import Endpoint
from streamsig.protocols.openai_common import BASE_URL, api_root, list_models

ENDPOINT = Endpoint(
    base_url=BASE_URL,
    key_variables=("OPENAI_API_KEY",),
    key_header=("authorization", "Bearer "),
    url=lambda base_url, _model, _operation: f"{api_root(base_url)}/chat/completions",
    paths={"generate": re.compile(r"/chat/completions$")},
    list_models=list_models,
)
