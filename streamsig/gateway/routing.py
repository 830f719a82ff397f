"""Chooses the upstreams for a model."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache

from streamsig.errors import StreamsigError, UsageError, excerpt
from streamsig.gateway.outgoing import RequestBuilder, url_of
from streamsig.gateway.secrets import Secrets
from streamsig.gateway.upstreams import Upstream, key_owner, provider_of, serves

# The names that Claude Code, Gemini CLI and Codex ask for in their side calls.
_SMALL_MODEL = re.compile(r"\bhaiku\b|\bflash-lite\b|\bgpt-.*\b(?:mini|nano)\b")
_CLOUD_SECRETS = {
    "aws": ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"),
    "google": ("GOOGLE_APPLICATION_CREDENTIALS",),
}


class Route:
    """One upstream, and what all of its requests share."""

    def __init__(self, given: Upstream, upstream: Upstream) -> None:
        self.given = given
        """The upstream as the program gave it. Reports hold this one."""
        self.upstream = upstream
        """The same, filled in from the environment."""
        self.provider = provider_of(upstream)

    @cached_property
    def requests(self) -> RequestBuilder:
        return RequestBuilder(self.upstream)

    @cached_property
    def secrets(self) -> Secrets:
        return self.secrets_with({})

    def secrets_with(self, credentials: Mapping[str, str]) -> Secrets:
        headers = {**self.requests.own_headers, **credentials}
        return Secrets(self.upstream.base_url or "", headers, self.upstream.headers.values())

    def model_for(self, requested: str) -> str | None:
        """Return the name that replaces the requested one, or None if that stays."""
        model, small_model = self.upstream.model, self.upstream.small_model
        if small_model and requested != model and (requested == small_model or _SMALL_MODEL.search(requested)):
            return small_model
        return model


class Routes:
    """A list of upstreams, in order. `route_to` makes the route to one."""

    def __init__(self, upstreams: object, route_to: Callable[[Upstream], Route]) -> None:
        self.all = list(map(route_to, listed(upstreams)))
        members = Counter((one.upstream.pool, one.upstream.name) for one in self.all if one.upstream.pool)
        for (pool, name), count in members.items():
            if count > 1:
                raise UsageError(f"the members of the pool {pool!r} need distinct names, and {count} are {name!r}")
        general = [route for route in self.all if route.upstream.fallback or not route.upstream.search]
        self.first_choices = [route for route in general if not route.upstream.fallback] or general or self.all
        self.serving = lru_cache(maxsize=256)(self._serving)

    def urls(self) -> list[str]:
        """Return a sample URL for each upstream."""
        return [url_of(route.upstream, "model", "generate") for route in self.all]

    def only(self) -> Route:
        if len(self.all) > 1:
            raise UsageError("relay needs a single upstream, because a relayed request names no model to choose by")
        return self.all[0]

    def _serving(self, model: str) -> Sequence[Route]:
        """Return the first choice that matches, its pool, those for search, and its fallbacks. Raises if none does."""
        matches = [route for route in self.all if serves(route.upstream, model)]
        first = next((route for route in matches if route in self.first_choices), None)
        if first is None:
            raise StreamsigError(f"model: no upstream serves {excerpt(model)}", kind="not_found")
        pool = first.upstream.pool
        members = [route for route in matches if pool and route.upstream.pool == pool and route in self.first_choices]
        fallbacks = [route for route in matches[matches.index(first) :] if route.upstream.fallback]
        searchers = [route for route in matches if route.upstream.search and route not in fallbacks]
        return list(dict.fromkeys((first, *members, *searchers, *fallbacks)))


def listed(upstreams: object) -> tuple[Upstream, ...]:
    """Return one upstream, or a list of them, as a tuple."""
    given = [upstreams] if isinstance(upstreams, Upstream) else upstreams
    if not (given and isinstance(given, Sequence) and all(isinstance(one, Upstream) for one in given)):
        raise UsageError("give an Upstream, a list of them, or a function that returns either")
    return tuple(given)


def key_variables(upstreams: Sequence[Upstream]) -> set[str]:
    """Return the environment variables that may hold the upstreams' keys or their clouds' credentials."""
    variables = {upstream.key_env for upstream in upstreams if upstream.key_env}
    for owner in map(key_owner, upstreams):
        variables.update(owner.key_variables, _CLOUD_SECRETS[owner.cloud.signer] if owner.cloud else ())
    return variables
