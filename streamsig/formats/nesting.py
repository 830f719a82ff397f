"""Follow JSON's strings and brackets across chunks without parsing it, using only whole-buffer operations."""

from itertools import accumulate

_BACKSLASH = ord("\\")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_NOT_STRUCTURE_OR_COMMA = _NOT_STRUCTURE.replace(b",", b"")
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # +1 and -1 as signed bytes
_SLICE = 256 * 1024  # bounds the lists that splitting makes


class Nesting:
    def __init__(self, counts_values: bool = False) -> None:
        self.depth = 0
        self.deepest = 0
        self.has_been_closed = False
        self.values = 0  # an estimate: one for each opening bracket and each comma
        self._ignored = _NOT_STRUCTURE_OR_COMMA if counts_values else _NOT_STRUCTURE
        self.in_string = False
        self._in_escape = False

    def follow(self, data: bytes) -> None:
        for start in range(0, len(data), _SLICE):
            structure = self._mask_escapes(data[start : start + _SLICE]).translate(_STEPS, self._ignored)
            pieces = structure.replace(b'""', b"").split(b'"')
            steps = b"".join(pieces[self.in_string :: 2])
            self.in_string ^= len(pieces) % 2 == 0
            self.values += len(steps) - steps.count(b"\xff")
            brackets = memoryview(steps.replace(b",", b"")).cast("b")
            if depths := list(accumulate(brackets, initial=self.depth))[1:]:
                self.depth = depths[-1]
                self.deepest = max(self.deepest, max(depths))
                self.has_been_closed |= 0 in depths

    def blank_strings(self, data: bytes) -> bytes:
        """Return `data` with the content of each string replaced by as many spaces."""
        pieces = self._mask_escapes(data).split(b'"')
        inside = slice(not self.in_string, None, 2)
        pieces[inside] = [b" " * len(piece) for piece in pieces[inside]]
        self.in_string ^= len(pieces) % 2 == 0
        return b'"'.join(pieces)

    def _mask_escapes(self, data: bytes) -> bytes:
        """Replace escaped quotes and backslashes, so that every remaining quote opens or closes a string."""
        if self._in_escape and data:
            data, self._in_escape = b"_" + data[1:] if data[0] in b'"\\' else data, False
        if _BACKSLASH in data:
            data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
            self._in_escape = data[-1] == _BACKSLASH
        return data
