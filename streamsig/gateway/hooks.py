"""What a program's hooks are given, and how their faults are handled."""

import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from msgspec import Struct

from streamsig.errors import StreamsigError
from streamsig.events import Event, Failure, KeepAlive, Start, StopReason, Usage
from streamsig.gateway.secrets import Secrets
from streamsig.gateway.upstreams import Upstream
from streamsig.notes import Note
from streamsig.protocols import ProtocolName
from streamsig.translate.pipelines import Edit, HookGuard, Watch

log = logging.getLogger("streamsig")


class Request(Struct, frozen=True, kw_only=True):
    """A client's request, as hooks see it."""

    protocol: ProtocolName
    path: str
    model: str
    """The model that the client asked for. It is empty until the body has been read, unless the path names it."""
    headers: Mapping[str, str]
    """Look a header up by its lower-case name."""
    key: str
    """The API key that the client gave, wherever its protocol puts one. It is empty if there is none."""

    def __repr__(self) -> str:
        return f"<Request {self.protocol} model={self.model!r}>"  # the headers hold the client's key


class FailedAttempt(Struct, frozen=True):
    """A request to an upstream that ended in an error."""

    upstream: Upstream
    model: str | None
    error: StreamsigError


class Report(Struct, frozen=True, kw_only=True):
    """How one request ended."""

    request: Request
    status: int
    """The client's HTTP status, or 499 if it left early. A stream that fails after its headers keeps 200."""
    error: StreamsigError | None
    upstream: Upstream | None
    """The upstream whose answer or error the client got. It is None if the request reached none."""
    model: str | None
    """The model that this upstream was asked for."""
    usage: Usage | None
    notes: list[Note]
    attempts: int
    """How many requests were sent upstream, retries and fallbacks included."""
    seconds: float
    seconds_to_content: float | None
    """How long a streaming client waited for its first content."""
    stop_reason: StopReason | None = None
    """Why the answer ended. It is None unless it ended well."""
    response_id: str | None = None
    request_id: str | None = None
    """Both ids are the upstream's own. The client gets this one as `x-request-id`."""
    failures: list[FailedAttempt] = []
    """Every attempt that failed, in order: those that were mended or replaced, and the last if it failed too."""


Upstreams: TypeAlias = Upstream | Sequence[Upstream]
Choose: TypeAlias = Callable[[Request], Upstreams | Awaitable[Upstreams]]
OnFinish: TypeAlias = Callable[[Report], object]
WatchHook: TypeAlias = Callable[[Event], object]
EditHook: TypeAlias = Callable[[Event], Iterable[Event] | Awaitable[Iterable[Event]]]


class RunHook(Struct, frozen=True):
    """A step of an exchange: call this hook, and await its result if it is async."""

    name: str
    hook: Callable[[Any], object]
    argument: object

    def failure(self, error: Exception) -> StreamsigError:
        """Return what the client is told if the hook raised. Only a StreamsigError's words are meant for it."""
        if isinstance(error, StreamsigError) and not isinstance(self.argument, Report):  # a report comes too late
            return error
        log.error("the %s hook raised %s", self.name, type(error).__name__, exc_info=error)
        return StreamsigError(f"the {self.name} hook raised {type(error).__name__}")


class AttemptHooks(HookGuard):
    """Keeps one attempt's events from `watch` and `edit` until it has content, since another may take its place."""

    def __init__(self, watch: Watch | None, edit: Edit | None, secrets: Secrets) -> None:
        super().__init__(watch, edit, logs_faults=True)
        self._watch, self._edit, self.secrets = self.watch, self.edit, secrets
        self.watch, self.edit = watch and self._watch_event, edit and self._edit_event
        self._has_content = False
        self._unwatched: list[Event] = []
        self._unedited: list[Event] = []

    @property
    def holds_opening(self) -> bool:
        """True if the client cannot have been sent this attempt's `Start`, because `edit` has not seen it."""
        return bool(self._unedited)

    def show_failure(self) -> None:
        """Show `watch` the held events, once it is known that the client gets this attempt's error."""
        with suppress(StreamsigError):
            self._show_held()

    def _watch_event(self, event: Event) -> None:
        self._hold(event, self._unwatched)
        if self._has_content:
            self._show_held()

    def _show_held(self) -> None:
        held, self._unwatched = self._unwatched, []
        for event in held:
            if self._watch:
                self._watch(event)

    def _edit_event(self, event: Event) -> Iterator[Event]:
        self._hold(event, self._unedited)
        while self._has_content and self._edit and self._unedited:
            yield from self._edit(self._unedited.pop(0))

    def _hold(self, event: Event, held: list[Event]) -> None:
        if isinstance(event, Failure):  # `watch` may log it
            self.secrets.hide_in_error(event.error)
        elif not self._has_content:
            self._has_content = not isinstance(event, Start | KeepAlive)
        if self._has_content or not isinstance(event, KeepAlive):
            held.append(event)
