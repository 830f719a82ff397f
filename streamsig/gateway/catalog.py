"""Says which models a list of upstreams serves, from the configuration alone."""

from collections.abc import Sequence

from msgspec import Struct

from streamsig.errors import StreamsigError
from streamsig.formats.jsonio import dumps
from streamsig.gateway.incoming import ENDPOINTS, Incoming
from streamsig.gateway.replies import JSON, Reply
from streamsig.gateway.routing import Route, Routes
from streamsig.gateway.upstreams import Upstream
from streamsig.models import TraitOverrides, Traits
from streamsig.providers import traits_of


class ServedModel(Struct, frozen=True):
    """The model that an upstream is asked for."""

    upstream: Upstream
    name: str
    traits: Traits


class Catalog:
    def __init__(self, routes: Routes, traits: TraitOverrides | None) -> None:
        self._routes, self._traits = routes, traits

    @classmethod
    def of(cls, upstreams: Sequence[Upstream], traits: TraitOverrides | None = None) -> "Catalog":
        """Return the catalog of these upstreams. It needs none of their keys."""
        return cls(Routes(upstreams, lambda upstream: Route(upstream, upstream)), traits)

    def serving(self, requested: str) -> list[ServedModel]:
        """Return the model that a request for this name gets, then those that may stand in. It may be empty."""
        try:
            usual, *others = self._routes.serving(requested)
        except StreamsigError:
            return []
        stand_ins = [route for route in others if route.upstream.fallback or not route.upstream.search]
        return [self._served(route, requested) for route in (usual, *stand_ins)]

    def first_choices(self) -> list[ServedModel]:
        """Return the model of each upstream that is no fallback. Its name is empty if the client chooses it."""
        return [self._served(route, "") for route in self._routes.first_choices]

    def named(self) -> dict[str, ServedModel]:
        """Return the models by the names that the configuration spells out and that clients can ask for."""
        models = {}
        for upstream in (route.upstream for route in self._routes.first_choices):
            aliases = [pattern for pattern in upstream.match if not set(pattern) & set("*?[")]
            for name in filter(None, (*aliases, upstream.model, upstream.small_model)):
                # Another upstream may answer to a model's own name, with a different model.
                if (served := self.serving(name)) and (name in aliases or served[0].name == name):
                    models[name] = served[0]
        return models

    def describe(self, incoming: Incoming) -> Reply:
        """Answer a client that asks for the list of models, or for one."""
        list_models = ENDPOINTS[incoming.client].list_models
        if incoming.model is None:
            return Reply(200, dumps(list_models({name: one.traits for name, one in self.named().items()})), JSON)
        route = self._routes.serving(incoming.model)[0]  # this raises if no upstream matches
        page = list_models({incoming.model: self._served(route, incoming.model).traits})
        [model] = next(value for value in page.values() if isinstance(value, list))
        return Reply(200, dumps(model), JSON)

    def _served(self, route: Route, requested: str) -> ServedModel:
        name = route.model_for(requested) or requested
        traits = traits_of(name, self._traits, provider=route.provider, upstream=route.given.protocol)
        return ServedModel(route.given, name, traits)
