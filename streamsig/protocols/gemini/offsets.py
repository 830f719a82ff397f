"""Convert the offsets of citations. Gemini counts bytes of UTF-8, and the other protocols count characters."""

# These limits bound time and memory, and are far above any cited answer. Past either, a character counts as one byte.
_MOST_BYTES = 128 * 1024
_MOST_CONVERSIONS = 4000


class Offsets:
    def __init__(self) -> None:
        self._ascii_start = 0  # the length of the leading ASCII text, which needs no conversion and is not kept
        self._rest = bytearray()
        self._conversions = 0

    def add(self, text: str) -> None:
        if not self._rest and text.isascii():
            self._ascii_start += len(text)
        elif len(self._rest) < _MOST_BYTES:
            self._rest += text[:_MOST_BYTES].encode("utf-8", "replace")

    def to_characters(self, offset: int) -> int:
        if not self._converts(offset):
            return offset
        known = self._rest[: offset - self._ascii_start]
        return offset - len(known) + len(known.decode(errors="ignore"))

    def to_bytes(self, offset: int) -> int:
        if not self._converts(offset):
            return offset
        known = self._rest.decode()[: offset - self._ascii_start]
        return offset - len(known) + len(known.encode())

    def _converts(self, offset: int) -> bool:
        self._conversions += 1
        return offset > self._ascii_start and self._conversions <= _MOST_CONVERSIONS
