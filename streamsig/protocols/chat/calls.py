"""Decide which call each fragment of `tool_calls` belongs to. Hosts omit, reuse and change both indexes and ids."""

from collections import deque

from msgspec import Struct

from streamsig.errors import MalformedError
from streamsig.events import CallStart
from streamsig.formats.jsonio import dump_text
from streamsig.protocols.chat import wire
from streamsig.provenance.call_ids import split_foreign
from streamsig.streams.blocks import Blocks
from streamsig.streams.calls import StreamedCall
from streamsig.streams.context import RECORD_BYTES

_NO_FUNCTION, _NO_CUSTOM = wire.Function(), wire.Custom()
_LEGACY_INDEX = -1
_MOST_COMPARED = 16


class _Slot(Struct, eq=False):
    call: StreamedCall
    id: str = ""
    name: str = ""
    signature: str = ""
    is_custom: bool = False
    is_legacy: bool = False  # it came in `function_call`
    has_begun: bool = False  # the name is complete, and `Blocks` has it


def signature_of(call: wire.ToolCall) -> str:
    return next(iter(call.signatures or (call.function or _NO_FUNCTION).signatures), "")


def _text_of(function: wire.Function) -> tuple[str, object]:
    return function.name or "", function.arguments or ""


class CallDecoder:
    def __init__(self, blocks: Blocks, signatures: dict[str, str]) -> None:
        self._blocks, self._signatures = blocks, signatures
        self._by_index: dict[int | None, _Slot] = {}  # None gives the latest
        self._by_id: dict[str, _Slot] = {}
        self._unended: list[_Slot] = []
        self.latest: _Slot | None = None
        self.count = 0
        self.known_signatures: set[str] = set()  # those that have been given to a part
        self.late_signatures: list[str] = []  # each came after its call had begun
        self.has_legacy_call = self._is_mirrored = False
        self._recent: deque[_Slot] = deque(maxlen=_MOST_COMPARED)

    def drop_mirror(self, delta: wire.Delta) -> None:
        """Remove `function_call` if the host only copies `tool_calls` into it, for older clients."""
        if (legacy := delta.function_call) and not self._is_mirrored:
            copies = (call.function for call in delta.tool_calls or () if call.function)
            self._is_mirrored = _text_of(legacy) in map(_text_of, copies)
        if self._is_mirrored:
            delta.function_call = None

    def add_all(self, delta: wire.Delta) -> None:
        for piece in delta.tool_calls or ():
            self._add(piece)
        if delta.function_call:
            self.drop_mirror(delta)
        if (legacy := delta.function_call) and (legacy.name or legacy.arguments):
            self.has_legacy_call = True
            self._add(wire.ToolCall(index=_LEGACY_INDEX, function=legacy))

    def _add(self, piece: wire.ToolCall) -> None:
        function, custom = piece.function or _NO_FUNCTION, piece.custom or _NO_CUSTOM
        name, given = function.name or custom.name or "", function.arguments
        arguments = (dump_text(given) if isinstance(given, dict) else given) or custom.input or ""
        slot = self._by_index.get(piece.index)
        if slot is None or name or piece.id:
            slot = self._slot_for(piece, name, arguments)
            if name and not slot.has_begun:
                self._blocks.context.budget.hold(len(slot.name) + len(name))  # joining copies the name
                slot.name = name if name.startswith(slot.name) else slot.name + name
                slot.is_custom, slot.is_legacy = not function.name, piece.index == _LEGACY_INDEX
        is_only_arguments = arguments and not (name or piece.extra_content or piece.provider_specific_fields)
        if not (is_only_arguments or slot.signature):
            slot.signature = signature_of(piece)
            self._blocks.context.budget.hold(len(slot.signature))
            if slot.has_begun and slot.signature:
                self.late_signatures.append(slot.signature)
                self.known_signatures.add(slot.signature)
        if arguments:
            if not slot.has_begun:
                self._begin(slot)
            if slot.is_custom:
                self._blocks.arguments(slot.call, dump_text(arguments)[1:-1])
            elif not (arguments[0] == "{" and self._repeats(slot, arguments)):
                self._blocks.arguments(slot.call, arguments)

    def begin_latest(self) -> None:
        """Send a call that has only a name so far, because other output follows it."""
        if self.latest:
            self._begin(self.latest)

    def end(self, is_cut: bool) -> None:
        unended, self._unended = self._unended, []
        for slot in unended:
            if not slot.name and (slot.id or slot.call.size or slot.call.has_lone_braces):
                raise MalformedError("a tool call has no name")
            self._begin(slot)
            if not is_cut:
                self._end(slot)

    def _slot_for(self, piece: wire.ToolCall, name: str, arguments: str) -> _Slot:
        """Return the call that a fragment continues or begins, and let the fragment's index and id stand for it."""
        slot = self._continued_slot(piece, name, arguments) or self._new_slot()
        if piece.id and not slot.id:
            self._blocks.context.budget.hold(len(piece.id))
            slot.id, self._by_id[piece.id] = piece.id, slot
        if piece.index not in self._by_index:
            self._blocks.context.budget.hold(RECORD_BYTES)
        self._by_index[piece.index] = self._by_index[None] = slot
        return slot

    def _continued_slot(self, piece: wire.ToolCall, name: str, arguments: str) -> _Slot | None:
        at_index, with_id = self._by_index.get(piece.index), self._by_id.get(piece.id or "")
        has_index = piece.index is not None  # without one, `at_index` is merely the latest call, so the id comes first
        slot = (at_index or with_id) if has_index else (with_id or at_index)
        if slot is None:  # some hosts number the fragments, and not the calls
            is_bare = not (name or piece.id)
            return self.latest if is_bare and self.latest and self._is_awaited(self.latest, arguments) else None
        if not name or self._continues(slot, piece, name, arguments):
            return slot
        # A new call takes this one's place, which ends it. Only calls that are told apart by id alone may overlap.
        if slot is at_index and (has_index or not piece.id):
            self._end(slot)
        return None

    def _new_slot(self) -> _Slot:
        self.begin_latest()
        self._blocks.context.budget.hold(RECORD_BYTES)
        slot = self.latest = _Slot(StreamedCall(self._blocks.context.limits))
        self._unended.append(slot)
        self.count += 1
        return slot

    def _continues(self, slot: _Slot, piece: wire.ToolCall, name: str, arguments: str) -> bool:
        """True if a fragment with a name belongs to `slot`, and does not start another call."""
        if piece.id and slot.id and piece.id != slot.id:  # some hosts make up an id for every fragment
            is_in_the_middle = piece.index is not None and slot.call.size and not arguments.lstrip().startswith("{")
            return bool(is_in_the_middle) and name == slot.name and self._is_awaited(slot, arguments)
        if not slot.name:
            return True
        if self._by_index.get(piece.index) is not slot:  # only the id matches
            return name == slot.name and self._is_awaited(slot, arguments)
        if name != slot.name:  # the rest of the name, unless it has a reason to be a name of its own
            facts = self._blocks.context.request_facts
            is_a_tool = facts is not None and name in facts.tools and slot.name in facts.tools
            return not (slot.has_begun or is_a_tool or (piece.index is None and not slot.id))
        is_whole = slot.call.is_balanced() if slot.call.size else slot.call.has_lone_braces and not slot.id
        return not (arguments.strip() and is_whole) or (bool(slot.id) and self._repeats(slot, arguments))

    @staticmethod
    def _is_awaited(slot: _Slot, arguments: str) -> bool:
        """True if these arguments, under another index, can only be those that `slot` still lacks."""
        if not slot.call.size:
            return bool(arguments and slot.name) and not slot.call.has_lone_braces
        return bool(arguments) and not arguments.startswith('{"') and not slot.call.is_balanced()

    def _repeats(self, slot: _Slot, arguments: str) -> bool:
        """True if the call is complete, and these arguments only repeat it or are an empty placeholder."""
        if not (slot.call.size and slot.call.is_balanced()):
            return False
        return arguments.strip() == "{}" or slot.call.is_repeated_by(arguments)

    def _begin(self, slot: _Slot) -> None:
        if slot.name and not slot.has_begun:
            slot.has_begun = True
            call_id, signature_in_id = split_foreign(slot.id)
            signature = self._signatures.pop(slot.id, None) or slot.signature or signature_in_id
            if signature:
                self.known_signatures.add(signature)
            if self.has_legacy_call:  # a copy may also come in a chunk of its own, and then only its arguments show it
                others = (one for one in self._recent if one.is_legacy != slot.is_legacy)
                slot.call.originals = [one.call for one in others if one.name == slot.name]
            self._recent.append(slot)
            self._blocks.name_call(slot.call, CallStart(call_id, slot.name), signature)
            # A custom tool takes free text, which becomes the arguments {"input": text}.
            self._blocks.arguments(slot.call, '{"input":"' if slot.is_custom else "")

    def _end(self, slot: _Slot) -> None:
        self._begin(slot)
        if slot.has_begun and not slot.call.ended:
            self._blocks.arguments(slot.call, '"}' if slot.is_custom else "")
            self._blocks.end_call(slot.call)
