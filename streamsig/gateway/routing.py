"""Chooses the upstreams for a model, and answers the requests that need none."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from streamsig.errors import StreamsigError, UsageError, excerpt
from streamsig.formats.jsonio import JSONObject, dumps
from streamsig.gateway.incoming import ENDPOINTS, Incoming
from streamsig.gateway.replies import JSON, Reply
from streamsig.gateway.upstreams import Upstream, serves, url_of


class Route(Struct, frozen=True):
    given: Upstream
    """The upstream as the program gave it. Reports hold this one."""
    upstream: Upstream
    """The same, filled in from the environment."""


class Routes:
    """A list of upstreams, in order."""

    def __init__(self, upstreams: object, fill_in: Callable[[Upstream], Upstream]) -> None:
        listed = [upstreams] if isinstance(upstreams, Upstream) else upstreams
        if not (listed and isinstance(listed, Sequence) and all(isinstance(one, Upstream) for one in listed)):
            raise UsageError("give an Upstream, a list of them, or a function that returns either")
        self._routes = [Route(upstream, fill_in(upstream)) for upstream in listed]
        self._has_only_fallbacks = all(upstream.fallback for upstream in listed)

    def urls(self) -> list[str]:
        """Return one URL of each upstream's."""
        return [url_of(route.upstream, "model", "generate") for route in self._routes]

    def serving(self, model: str) -> list[Route]:
        """Return the first match that is no fallback, and the matching fallbacks after it. Raises if there is none."""
        matches = [route for route in self._routes if serves(route.upstream, model)]
        for index, route in enumerate(matches):
            if self._has_only_fallbacks or not route.upstream.fallback:
                return [route, *(later for later in matches[index + 1 :] if later.upstream.fallback)]
        raise StreamsigError(f"model: no upstream serves {excerpt(model)}", kind="not_found")

    def describe_models(self, incoming: Incoming) -> Reply:
        """Answer from the configuration, with the list or with one model. The upstreams are not asked."""
        list_models = ENDPOINTS[incoming.client].list_models
        if incoming.model is None:
            return Reply(200, dumps(list_models(self._model_names())), JSON)
        self.serving(incoming.model)
        return Reply(200, dumps(_only_entry(list_models([incoming.model]))), JSON)

    def _model_names(self) -> list[str]:
        first_choices = [r.upstream for r in self._routes if self._has_only_fallbacks or not r.upstream.fallback]
        names = [name for upstream in first_choices for name in (*upstream.match, upstream.model) if name]
        plain_names = dict.fromkeys(name for name in names if not set(name) & set("*?["))
        return [name for name in plain_names if any(serves(upstream, name) for upstream in first_choices)]


def _only_entry(model_list: JSONObject) -> object:
    return next(value[0] for value in model_list.values() if isinstance(value, list))
