"""Tool calls on their way through a stream: one call, its repeats, and repairs of its arguments."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from streamsig.conversation import MADE_UP_CALL
from streamsig.errors import MalformedError, excerpt
from streamsig.events import CallStart
from streamsig.formats.jsonio import complete_arguments, loads
from streamsig.formats.nesting import Nesting
from streamsig.formats.object_check import SURELY_SHORT, ObjectCheck
from streamsig.limits import Limits
from streamsig.provenance.call_ids import MARK
from streamsig.streams.context import RECORD_BYTES, Context

_UNNAMED = CallStart("", "")


class _Repair(ABC):
    """Rewrites arguments that a host sends in a form which, joined as it comes, is not a JSON object."""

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


class _Quoted(_Repair):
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


class _Cumulative(_Repair):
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


class StreamedCall:
    """A decoder's handle on a call. It knows whether the arguments are a JSON object, without keeping them."""

    def __init__(self, limits: Limits, is_trusted: bool = False) -> None:
        """`is_trusted` says that we write the arguments' JSON ourselves, so it needs no check. That saves 5%."""
        self._limits = limits
        self.start = _UNNAMED
        self.signature = ""  # Gemini's
        self.size = 0
        self.has_lone_braces = False
        """True if `{}` came first. It is not sent or counted yet, because it may be a placeholder."""
        self._first_hash = 0  # of the first fragment, to see whether the second repeats it
        self.repair: _Repair | None = None
        self.originals: Sequence[StreamedCall] = ()
        """The earlier calls that it may only repeat. It waits until its arguments can be compared with theirs."""
        self.ended = False
        self.was_cut = False  # nothing showed that it was finished, so it must not get `{}`
        self.waiting: list[str] | None = []
        """The arguments that arrived before the call could open, or None once it has."""
        self._is_trusted = is_trusted
        self._check = None if is_trusted else ObjectCheck(limits)
        self._checksum: int | None = None

    def add(self, text: str) -> None:
        self.size += len(text)
        if self._check:
            self._check.add(text)
        elif self._is_trusted:
            self._checksum = zlib.crc32(text.encode("utf-8", "surrogatepass"), self._checksum or 0)

    def tidied(self, fragment: str, context: Context) -> str:
        """Return what a fragment adds to the arguments now. It may add nothing, while a repair holds it."""
        if not self.repair:
            if not self.size and fragment.lstrip().startswith('"'):
                self.repair = _Quoted(context)
            elif 0 < self.size <= len(fragment) and hash(first := fragment[: self.size]) == self._first_hash:
                self.repair = _Cumulative(context, first)
        if self.repair:
            fragment = self.repair.add(fragment)
            self.repair = None if self.repair.is_over else self.repair
        return fragment if self.size else self._opening_in(fragment)

    def _opening_in(self, text: str) -> str:
        """Return what begins the arguments: `text` less a leading `{}`, which may be a placeholder, unless blank."""
        if text.lstrip().startswith("{}"):
            self.has_lone_braces, text = True, text.lstrip().removeprefix("{}")
        self._first_hash = hash(text)
        return "" if text.isspace() else text

    def end_repair(self, is_cut: bool) -> str:
        """Return the arguments that a repair still holds."""
        repair, self.repair = self.repair, None
        return repair.end(is_cut) if repair else ""

    def is_balanced(self) -> bool:
        """Return True if no more arguments can follow."""
        if self._is_trusted:
            return self.ended
        return self._check is None or self._check.is_balanced()

    def checksum(self) -> int | None:
        """Return a number that identifies the arguments, or None if they are not a JSON object."""
        if not self.size:
            return 0
        if self._is_trusted:
            return self._checksum if self.ended and not self.was_cut else None
        return self._check.checksum() if self._check else self._checksum

    def has_object(self) -> bool:
        """Return True if the arguments so far are a JSON object, even an empty one."""
        return self.checksum() is not None if self.size else self.has_lone_braces

    def settle(self) -> bool:
        """Free the check, and return True if the arguments are empty or a JSON object."""
        self._checksum, self._check = self.checksum(), None
        return self._checksum is not None

    def settle_if_complete(self) -> bool:
        """Free the check and return True if the arguments are a JSON object. Otherwise more of them may follow."""
        if (checksum := self.checksum()) is not None:
            self._checksum, self._check = checksum, None
        return checksum is not None

    def has_same_arguments(self, other: "StreamedCall") -> bool:
        is_complete = not self.size or self.is_balanced()
        return is_complete and (checksum := self.checksum()) is not None and checksum == other.checksum()

    def is_repeated_by(self, text: str) -> bool:
        """Return True if `text` is the same JSON object as the arguments."""
        return (checksum := self.checksum()) is not None and checksum == self._checksum_of(text)

    def contradicts(self, text: str) -> bool:
        """Return True if the arguments and `text` are both objects with members, and are known to differ."""
        # A long object's checksum depends on its spacing and escapes, so another length proves nothing.
        is_comparable = len(text) == self.size or max(len(text), self.size) <= SURELY_SHORT
        if not (self.size and is_comparable) or text.strip() == "{}":
            return False
        checksums = {self.checksum(), self._checksum_of(text)}
        return None not in checksums and len(checksums) == 2

    def _checksum_of(self, text: str) -> int | None:
        check = ObjectCheck(self._limits)
        check.add(text)
        return check.checksum()


class CallLedger:
    """Keeps track of a turn's calls, so that each has an id of its own and a repeated call runs only once."""

    def __init__(self, context: Context) -> None:
        self.unclosed: set[StreamedCall] = set()
        self.repeats: dict[StreamedCall, None] = {}  # those that have `originals`, in order
        self._by_id: dict[str, StreamedCall] = {}
        self._context = context

    def admit(self, call: StreamedCall) -> bool:
        """Return True if the call can be sent, or False if it may repeat another, so that its arguments decide."""
        start = call.start
        self.unclosed.add(call)
        earlier = self._by_id.setdefault(start.id, call) if start.id else call
        if earlier is not call and (earlier.start.name, earlier.start.namespace) == (start.name, start.namespace):
            call.originals = [earlier]
        if call.originals:
            self.repeats[call] = None
            return False
        self._give_own_id(call)
        return True

    def admit_repeat(self, call: StreamedCall) -> bool:
        """Return True if one of `repeats` is a call of its own. Otherwise end it; it keeps only a new signature."""
        del self.repeats[call]
        earlier = next(filter(call.has_same_arguments, call.originals), None)
        if earlier is None:
            self._give_own_id(call)
            return True
        name = excerpt(call.start.id or call.start.name)
        self._context.note("content_dropped", "call", f"the call {name} came twice, and is sent once", is_routine=True)
        self.unclosed.discard(call)
        call.waiting = None
        call.settle()
        if call.signature == earlier.signature:
            call.signature = ""
        return False

    def _give_own_id(self, call: StreamedCall) -> None:
        given, facts = call.start.id, self._context.request_facts
        # The next request would cut an id at the mark, which a suffix's first character may complete.
        is_reserved = facts and (given in facts.call_ids or MARK in f"{given}_")
        if self._by_id.get(given) is call and not is_reserved:
            return
        if given:
            why = f"the id {excerpt(given)} is taken or reserved, and was replaced"
            self._context.note("renamed", "call", why, is_routine=True)
        call.start = replace(call.start, id=MADE_UP_CALL + self._context.stamps.new_id())
