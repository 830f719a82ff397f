"""What a program's hooks are given, and how their faults are handled."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct

from streamsig.errors import StreamsigError, UsageError
from streamsig.events import Event, Failure, Usage
from streamsig.gateway.upstreams import Upstream
from streamsig.notes import Note
from streamsig.protocols import ProtocolName

log = logging.getLogger("streamsig")

_Result = TypeVar("_Result")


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


Upstreams: TypeAlias = Upstream | Sequence[Upstream]
Choose: TypeAlias = Callable[[Request], Upstreams | Awaitable[Upstreams]]
OnFinish: TypeAlias = Callable[[Report], object]
WatchHook: TypeAlias = Callable[[Event], object]
EditHook: TypeAlias = Callable[[Event], Iterable[Event] | Awaitable[Iterable[Event]]]


class Call(Struct, frozen=True):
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


def guarded(name: str, hook: Callable[[Event], _Result]) -> Callable[[Event], _Result | tuple[()]]:
    """Return an event hook whose faults end the client's stream with an error, and are not raised to the server."""

    def run(event: Event) -> _Result | tuple[()]:
        try:
            result = hook(event)
            if inspect.iscoroutine(result):
                result.close()
                raise UsageError(f"the {name} hook returned a coroutine; give the async function itself")
            return result
        except Exception as error:
            failure = Call(name, hook, event).failure(error)
            if isinstance(event, Failure):  # the stream has its error already
                return ()
            raise failure from None

    return run
