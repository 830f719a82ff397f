"""Separate the reasoning in a leading `<think>` tag from the answer that follows it."""

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkTags:
    def __init__(self) -> None:
        self.is_over = False  # all further text is the answer
        self.characters_removed = 0  # from the answer, so far
        self._awaited = _OPEN  # empty after the closing tag, while blank lines are skipped
        self._held = ""  # what may be the start of that tag

    def split(self, text: str) -> tuple[str, str]:
        """Return the reasoning and the answer that can be sent now."""
        if self._awaited == _OPEN and not self._held and text[0].isalnum():  # the usual answer, which has no tag
            self.is_over = True
            return "", text
        self.characters_removed += len(text)
        if self._awaited == _CLOSE and not self._held and "<" not in text:  # the usual delta inside the tag
            return text, ""
        reasoning, answer = self._find_tags(text)
        self.characters_removed -= len(answer)
        return reasoning, answer

    def _find_tags(self, text: str) -> tuple[str, str]:
        text, self._held, reasoning = self._held + text, "", ""
        if self._awaited == _OPEN:
            start = text.lstrip()
            if not start.startswith(_OPEN):
                self.is_over = not _OPEN.startswith(start)
                self._held = "" if self.is_over else start
                return "", text.removesuffix(self._held)
            text, self._awaited = start.removeprefix(_OPEN), _CLOSE
        if self._awaited == _CLOSE:
            reasoning, tag, text = text.partition(_CLOSE)
            if not tag:
                tail = reasoning[max(reasoning.rfind("<"), 0) :]
                self._held = tail if _CLOSE.startswith(tail) else ""
                return reasoning.removesuffix(self._held), ""
            self._awaited = ""
        text = text.lstrip("\r\n")
        self.is_over = bool(text)
        return reasoning, text

    def end(self) -> tuple[str, str]:
        """Return the reasoning and the answer that were held."""
        self.is_over = True
        if self._awaited == _CLOSE:
            return self._held, ""
        self.characters_removed -= len(self._held)
        return "", self._held
