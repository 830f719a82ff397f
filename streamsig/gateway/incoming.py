"""A client's HTTP request, and what its path and headers say."""

from collections.abc import Mapping
from urllib.parse import parse_qs

from msgspec import Struct

from streamsig import protocols
from streamsig.protocols import ProtocolName
from streamsig.protocols.endpoint import Operation

ENDPOINTS = {name: protocols.get(name).endpoint for name in protocols.NAMES}


class Route(Struct, frozen=True):
    client: ProtocolName
    operation: Operation
    model: str | None
    """The model, if the path names it."""
    wants_array: bool
    """The client wants its stream as a JSON array instead of SSE."""


class Incoming:
    """`headers` is looked up by lower-case name. `route` is None if no protocol has this path."""

    def __init__(self, method: str, path: str, query: str, headers: Mapping[str, str]) -> None:
        self.method, self.path, self.query, self.headers = method, path, parse_qs(query), headers
        self.route = self._find_route()

    @property
    def client(self) -> ProtocolName:
        """The protocol to answer in. Without a route, it is guessed from the rest of the request."""
        if self.route:
            return self.route.client
        return max(ENDPOINTS, key=lambda name: ENDPOINTS[name].rank_client(self.path, self.query, self.headers))

    def _find_route(self) -> Route | None:
        for client, endpoint in ENDPOINTS.items():
            for operation, pattern in endpoint.paths.items():
                if found := pattern.search(self.path):
                    wants_array = operation == "stream" and endpoint.wants_array(self.query)
                    return Route(client, operation, found.groupdict().get("model"), wants_array)
        return None
