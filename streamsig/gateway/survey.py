"""Tells a program what a list of upstreams will do, before any request is sent."""

from collections.abc import Sequence

from msgspec import Struct

from streamsig.gateway.routing import Route, Routes
from streamsig.gateway.upstreams import Upstream, key_owner
from streamsig.models import TraitOverrides, traits_of

_CLOUD_SECRETS = {
    "aws": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "google": ("GOOGLE_APPLICATION_CREDENTIALS",),
}


class ServedModel(Struct, frozen=True):
    """The model that an upstream is asked for. A limit is None if it is not known."""

    name: str
    context_window: int | None
    max_output_tokens: int | None


def served_model(upstreams: Sequence[Upstream], requested: str, traits: TraitOverrides | None = None) -> ServedModel:
    """Return the model that a request for this name gets. Raises StreamsigError if no upstream matches it."""
    route = Routes(upstreams, lambda upstream: Route(upstream, upstream)).serving(requested)[0]
    name = route.model_for(requested) or requested
    found = (route.provider.traits_of if route.provider else traits_of)(name, traits)
    return ServedModel(name, found.context_window, found.max_output_tokens)


def key_variables(upstreams: Sequence[Upstream]) -> set[str]:
    """Return the environment variables that may hold the upstreams' keys or their clouds' credentials."""
    variables = {upstream.key_env for upstream in upstreams if upstream.key_env}
    for owner in map(key_owner, upstreams):
        variables.update(owner.key_variables, _CLOUD_SECRETS[owner.cloud.signer] if owner.cloud else ())
    return variables
