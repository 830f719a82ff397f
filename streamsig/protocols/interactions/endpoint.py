"""Interactions over HTTP."""

import re

from streamsig.protocols.endpoint import Endpoint, versioned

_PATH = r"/v1(?:beta1?|alpha)?(?:/projects/[^/]+/locations/[^/]+)?/interactions"
_STORED = re.compile(f"{_PATH}/")  # the paths that get, cancel or delete a stored interaction

ENDPOINT = Endpoint(
    key_header="x-goog-api-key",
    key_parameter="key",
    relayed_headers=("api-revision",),
    url=lambda base_url, _model, _operation: f"{versioned(base_url, 'v1beta')}/interactions",
    paths={"generate": re.compile(f"{_PATH}$")},
    rank_client=lambda path, _query, _headers: 4 if _STORED.search(path) else 0,
    list_models=lambda names: {"models": [{"name": f"models/{name}"} for name in names]},
)
