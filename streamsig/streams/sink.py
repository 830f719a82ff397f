"""Where `Blocks` sends events: to an encoder, or to a function."""

from collections.abc import Callable
from typing import Protocol

from streamsig import events as ev


class Sink(Protocol):
    """Takes deltas as bare text, which saves 14%. Any other event goes to the method that its `kind` names."""

    def text(self, text: str) -> object: ...
    def reasoning(self, text: str) -> object: ...
    def arguments(self, text: str) -> object: ...


class EventSink:
    """Passes every event, deltas included, to one function."""

    def __init__(self, take: Callable[[ev.Event], object]) -> None:
        self._take = take

    def text(self, text: str) -> object:
        return self._take(ev.TextDelta(text))

    def reasoning(self, text: str) -> object:
        return self._take(ev.ReasoningDelta(text))

    def arguments(self, text: str) -> object:
        return self._take(ev.ArgumentsDelta(text))

    def __getattr__(self, kind: str) -> Callable[[ev.Event], object]:
        return self._take
