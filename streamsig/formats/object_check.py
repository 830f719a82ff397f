"""Check that text which arrives in pieces is one JSON object, without keeping more than its last batch."""

import re
import zlib

import ijson
import msgspec

from streamsig.formats.jsonio import complete_arguments, dump_text
from streamsig.formats.nesting import Nesting
from streamsig.limits import Limits

_BATCH = 8192
SURELY_SHORT = _BATCH // 4
"""Text of this many characters fits in one batch, so its checksum ignores spacing, escapes and the order of keys."""
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_CONTENT = rb'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*+'
_STRING = re.compile(rb'"%b"' % _CONTENT)
_UP_TO_AN_OPEN_STRING = re.compile(rb'((?:[^"]++|"%b")*+)(?:(")%b(\\(?:u[0-9a-fA-F]{0,3})?)?)?' % (_CONTENT, _CONTENT))
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_ENDLESS_NUMBER = b"0" * 4300  # Python rejects it, and ijson would scan it again for every batch


class ObjectCheck:
    """Short text is parsed at its end. Longer text goes through ijson in batches, with its strings emptied."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._batch = bytearray()
        self._followed = 0  # how much of the batch `_nesting` has seen
        self._nesting = Nesting()
        self._grammar: _Grammar | None = None

    def add(self, text: str) -> None:
        self._batch += text.encode("utf-8", "surrogatepass")
        if len(self._batch) > _BATCH:
            self._check_batch(self._grammar or _Grammar())

    def is_balanced(self) -> bool:
        """Return True if an object or array was opened and has ended."""
        self._nesting.follow(bytes(self._batch[self._followed :]))
        self._followed = len(self._batch)
        if self._nesting.deepest > self._limits.max_json_depth:
            raise self._limits.too_deep()
        return self._nesting.deepest > 0 and self._nesting.depth <= 0

    def has_fault(self) -> bool:
        """Return True if no further text can make this valid JSON."""
        grammar = self._grammar or _Grammar()
        self._check_batch(grammar)
        return grammar.is_broken

    def checksum(self) -> int | None:
        """Return a number that tells this object from others, or None if the text so far is not a JSON object."""
        if self._grammar:
            self._check_batch(self._grammar)
            return self._grammar.checksum if self._grammar.is_object() else None
        value = complete_arguments(self._batch.decode("utf-8", "surrogatepass"), self._limits)
        try:
            return None if value is None else hash(_encode_sorted(value))
        except UnicodeEncodeError:  # it holds a lone surrogate
            return hash(dump_text(value))

    def _check_batch(self, grammar: "_Grammar") -> None:
        self.is_balanced()
        for start in range(0, len(self._batch), _BATCH):
            grammar.add(bytes(self._batch[start : start + _BATCH]))
        self._grammar, self._batch, self._followed = grammar, bytearray(), 0


class _Grammar:
    def __init__(self) -> None:
        self.checksum = 0
        self._events = ijson.sendable_list()
        self._parser = ijson.basic_parse_coro(self._events)
        self._open_string = b""  # its quote, and any half of an escape
        self._depth = 0  # of objects
        self._first = ""  # the name of the first event
        self.is_broken = False

    def add(self, data: bytes) -> None:
        self.checksum = zlib.crc32(data, self.checksum)
        found = _UP_TO_AN_OPEN_STRING.fullmatch(self._open_string + data)
        if found is None or self.is_broken:
            self.is_broken = True
            return
        self._open_string = (found[2] or b"") + (found[3] or b"")
        outline = _STRING.sub(b'""', found[1])
        self.is_broken = _ENDLESS_NUMBER in outline.translate(_DIGITS_AS_ZERO)
        try:
            self._parser.send(outline or b" ")  # no bytes would mean the end of input
        except (ijson.JSONError, ValueError, ArithmeticError, SystemError):
            self.is_broken = True
        for name, _ in self._events:
            self._first = self._first or name
            self._depth += (name == "start_map") - (name == "end_map")
        self._events.clear()

    def is_object(self) -> bool:
        return self._first == "start_map" and not (self._depth or self._open_string or self.is_broken)
