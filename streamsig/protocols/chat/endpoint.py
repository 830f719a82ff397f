"""Chat Completions over HTTP."""

import re

from streamsig.protocols.endpoint import Endpoint
from streamsig.protocols.openai_common import api_root, list_models

ENDPOINT = Endpoint(
    key_header="authorization",
    key_prefix="Bearer ",
    url=lambda base_url, _model, _operation: f"{api_root(base_url)}/chat/completions",
    paths={"generate": re.compile(r"/chat/completions$")},
    rank_client=lambda _path, _query, _headers: 1,  # the default, for a client that shows no sign of another protocol
    list_models=list_models,
)
