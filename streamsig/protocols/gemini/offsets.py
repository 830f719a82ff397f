"""Gemini places a citation by bytes of UTF-8, where the other protocols count characters."""

_KEPT = 128 * 1024  # more than a grounded answer holds; past it memory stays flat and a character counts as a byte


class Offsets:
    __slots__ = ("_text",)

    def __init__(self) -> None:
        self._text = bytearray()

    def add(self, text: str) -> None:
        if len(self._text) < _KEPT:
            self._text += text[:_KEPT].encode("utf-8", "replace")

    def to_characters(self, offset: int) -> int:
        known = self._text[: max(offset, 0)]
        return offset - len(known) + len(known.decode(errors="ignore"))

    def to_bytes(self, offset: int) -> int:
        known = self._text.decode()[: max(offset, 0)]
        return offset - len(known) + len(known.encode())
