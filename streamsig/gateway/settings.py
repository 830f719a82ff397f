"""What all requests through one proxy or transport share."""

import copy
import logging
import os
from collections.abc import Collection
from functools import lru_cache, partial
from pathlib import Path
from typing import TypedDict

from msgspec.structs import replace

from streamsig.errors import UsageError
from streamsig.gateway.config import CarryInIds
from streamsig.gateway.hooks import Choose, EditHook, OnFinish, Upstreams, WatchHook
from streamsig.gateway.incoming import checked_paths
from streamsig.gateway.lessons import Lessons
from streamsig.gateway.pools import Rests
from streamsig.gateway.request_log import RequestLog
from streamsig.gateway.routing import Route, Routes
from streamsig.gateway.stored.shelf import Keeping, Store
from streamsig.gateway.telemetry import Telemetry
from streamsig.gateway.upstreams import Upstream, with_key
from streamsig.limits import DEFAULT_LIMITS, Limits
from streamsig.models import TraitOverrides, check_overrides, traits_of
from streamsig.translate.pipelines import Edit, Watch

log = logging.getLogger("streamsig")


class Settings(TypedDict, total=False):
    """The keyword arguments that the proxy, the transports and the SDK clients share."""

    traits: TraitOverrides | None
    limits: Limits | None
    carry_in_ids: CarryInIds
    """For clients that cap the length of call ids, "store" keeps the signatures in the store, and False drops them."""
    store: Store | str | None
    """Where the answers that a client may name by id are kept: "memory" (the default), a URL, your own, or nowhere."""
    store_seconds: float | None
    relay: Collection[str]
    """The paths, such as `/v1/embeddings`, that go unchanged to the only upstream, with its key."""
    mend: bool
    """False sends each request once, and passes every refusal on."""
    strict: bool
    """True refuses a request that would lose something, and allows only mends that lose nothing."""
    on_finish: OnFinish | None
    """It is given a `Report` once for each request."""
    watch: WatchHook | None
    edit: EditHook | None
    record: str | os.PathLike[str] | None
    """A folder in which to save each exchange with an upstream."""
    repeatable: bool
    """Derive made-up ids from the request, and use a fixed time, as replays do. It is meant for tests."""
    telemetry: bool
    """Give OpenTelemetry's global providers a span and metrics for each request."""


class Setup:
    """The checked settings, and what has been learnt since. `needs_thread` says that an event hook blocks."""

    def __init__(
        self,
        upstreams: Upstreams | Choose,
        needs_keys: bool,
        *,
        traits: TraitOverrides | None = None,
        limits: Limits | None = None,
        carry_in_ids: CarryInIds = True,
        keeping: Keeping | None = None,
        relay: Collection[str] = (),
        mend: bool = True,
        strict: bool = False,
        on_finish: OnFinish | None = None,
        watch: Watch | None = None,
        edit: Edit | None = None,
        record: str | os.PathLike[str] | None = None,
        repeatable: bool = False,
        telemetry: bool = False,
        needs_thread: bool = False,
        is_replay: bool = False,
    ) -> None:
        for name, hook in (("on_finish", on_finish), ("watch", watch), ("edit", edit)):
            if hook is not None and not callable(hook):
                raise UsageError(f"{name} must be a function")
        self.needs_thread = needs_thread
        self._needs_keys, self.is_replay = needs_keys, is_replay
        self._warn_once = lru_cache(maxsize=256)(log.warning)
        self.routes_of = lru_cache(maxsize=256)(partial(Routes, route_to=self._route_to))
        """Returns the routes for a tuple of upstreams. It keeps them, since a function chooses the same ones often."""
        self.keeping, self.relay = keeping, checked_paths(relay)
        self._set_routing(upstreams, traits, carry_in_ids)
        self.limits, self.repeatable = limits or DEFAULT_LIMITS, repeatable
        self.rests = None if repeatable else Rests()  # in a replay, no request may change how another is sent
        self.lessons = Lessons(learns=not (repeatable or record))  # each recording must hold its own refusals
        self.mend, self.strict = mend, strict

        self.needs_usage, self._has_telemetry = on_finish is not None or telemetry, telemetry
        self.on_finish: list[OnFinish] = [
            RequestLog(),
            *([Telemetry()] if telemetry else []),
            *([on_finish] if on_finish else []),
        ]
        self.watch, self.edit = watch, edit
        self.record_folder = Path(record) if record else None
        if self.record_folder:
            self.record_folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def asks_for_usage(self, route: Route, model: str) -> bool:
        """True if a Chat stream between equal protocols is to be asked for its token counts.

        A host of which nothing is known may reject the question, and `on_finish` may have no use for the counts.
        """
        return self._has_telemetry or (self.needs_usage and bool(route.provider or traits_of(model).family))

    def reloaded(
        self, upstreams: Upstreams | Choose, traits: TraitOverrides | None, carry_in_ids: CarryInIds
    ) -> "Setup":
        """Return a copy with what a routing file holds. It shares all that has been learnt and stored."""
        setup = copy.copy(self)
        setup._set_routing(upstreams, traits, carry_in_ids)
        return setup

    def _set_routing(
        self, upstreams: Upstreams | Choose, traits: TraitOverrides | None, carry_in_ids: CarryInIds
    ) -> None:
        self.routes: Routes | Choose = upstreams if callable(upstreams) else Routes(upstreams, self._route_to)
        self.traits, self.carry_in_ids = check_overrides(traits or {}), bool(carry_in_ids)
        self.shortens_ids = carry_in_ids == "store"
        if isinstance(carry_in_ids, str) and not (self.shortens_ids and self.keeping):
            raise UsageError('carry_in_ids must be True, False or "store", and "store" needs a store')
        if self.relay and isinstance(self.routes, Routes):
            self.routes.only()

    def _route_to(self, upstream: Upstream) -> Route:
        """A replay needs no key, even if `key_env` names one."""
        lacks_key = self.is_replay and upstream.key_env and not os.environ.get(upstream.key_env, "").strip()
        keyless = replace(upstream, api_key="", key_env=None) if lacks_key else upstream
        return Route(upstream, with_key(keyless, self._needs_keys, self._warn_once))
