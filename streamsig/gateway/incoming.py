"""A client's HTTP request, and what its path and headers say."""

from collections.abc import Mapping
from urllib.parse import parse_qs

from streamsig import protocols
from streamsig.protocols import ProtocolName
from streamsig.protocols.endpoint import Operation

ENDPOINTS = {name: protocols.get(name).endpoint for name in protocols.NAMES}

_LONGEST_QUERY = 8192
_ROUTED_CHARACTERS = 320  # a route and its model are at the path's end, and searching more could take quadratic time


class Incoming:
    """`headers` is looked up by lower-case name. `operation` is None if no protocol has this path."""

    def __init__(self, method: str, path: str, query: str, headers: Mapping[str, str]) -> None:
        self.method, self.path, self.headers = method, path[-_ROUTED_CHARACTERS:], headers
        self.is_query_too_long = len(query) > _LONGEST_QUERY
        self.query = parse_qs(query[:_LONGEST_QUERY])
        self.client, self.operation, self.model = self._route()
        self.wants_array = self.operation == "stream" and ENDPOINTS[self.client].wants_array(self.query)

    def _route(self) -> tuple[ProtocolName, Operation | None, str | None]:
        """Return the protocol, operation and model that the path names. For an unknown path, guess the protocol."""
        for client, endpoint in ENDPOINTS.items():
            for operation, pattern in endpoint.paths.items():
                if found := pattern.search(self.path):
                    return client, operation, found.groupdict().get("model")
        likeliest = max(ENDPOINTS, key=lambda name: ENDPOINTS[name].rank_client(self.path, self.query, self.headers))
        return likeliest, None, None
