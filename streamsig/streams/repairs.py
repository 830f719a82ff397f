"""Repair arguments that a host sends in a form which, joined as it comes, is not a JSON object."""

from abc import ABC, abstractmethod
from contextlib import suppress

from streamsig.errors import MalformedError
from streamsig.formats.jsonio import complete_arguments, loads
from streamsig.formats.nesting import Nesting
from streamsig.formats.object_check import ObjectCheck
from streamsig.streams.budget import RECORD_BYTES
from streamsig.streams.context import Context


class Repair(ABC):
    def __init__(self, context: Context) -> None:
        self.is_over = False  # further fragments are ordinary ones
        self._context = context
        self._held: list[str] = []

    @abstractmethod
    def add(self, fragment: str) -> str:
        """Return the arguments that can be sent now."""

    def end(self, is_cut: bool) -> str:
        """Return the arguments that are still held."""
        return self._take()

    def _hold(self, fragment: str) -> None:
        self._context.budget.hold(RECORD_BYTES + len(fragment))
        self._held.append(fragment)

    def _take(self) -> str:
        held, self._held = self._held, []
        self._context.budget.release(RECORD_BYTES * len(held) + sum(map(len, held)))
        return "".join(held)


class Quoted(Repair):
    """The arguments are a JSON string. If it holds an object, they were encoded twice."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._nesting = Nesting()

    def add(self, fragment: str) -> str:
        self._hold(fragment)
        self._nesting.follow(fragment.encode("utf-8", "surrogatepass"))
        if self._nesting.in_string:
            return ""
        self.is_over, text = True, self._take()
        with suppress(MalformedError):
            inner: str = loads(text, self._context.limits)
            if complete_arguments(inner, self._context.limits) is not None:
                return inner
        return text


class Cumulative(Repair):
    """The second fragment repeats the first, so each may hold all the arguments so far.

    But `{"a":` and `{"a":1}` may also begin a nested object. Fragments are held while they can be read that way.
    """

    def __init__(self, context: Context, first: str) -> None:
        super().__init__(context)
        context.budget.hold(len(first))
        self._latest, self._sent = first, len(first)
        self._joined: ObjectCheck | None = ObjectCheck(context.limits)  # None once joining them has failed
        self._joined.add(first)

    def add(self, fragment: str) -> str:
        if not fragment.startswith(self._latest):
            return self.end(is_cut=True) + fragment
        self._context.budget.hold(len(fragment) - len(self._latest))
        self._latest = fragment
        if self._joined:
            self._joined.add(fragment)
            if not self._joined.has_fault():
                self._hold(fragment)
                return ""
            self._joined = None
            self._take()
        sent, self._sent = self._sent, len(fragment)
        return fragment[sent:]

    def end(self, is_cut: bool) -> str:
        self.is_over, joined = True, self._take()
        self._context.budget.release(len(self._latest))
        is_whole = joined and not is_cut and complete_arguments(self._latest, self._context.limits) is not None
        return self._latest[self._sent :] if is_whole else joined
