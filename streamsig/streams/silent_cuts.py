"""Find out from the token counts whether a host cut the prompt or the answer, for a host that does not say so."""

import re
from collections.abc import Iterator

from streamsig.errors import UpstreamError
from streamsig.events import StopReason, Usage
from streamsig.formats.jsonio import load_object
from streamsig.limits import UNLIMITED
from streamsig.notes import Notes

# The fields, in any protocol, that lead to text which every chat template shows to the model.
_SHOWN = """messages input contents system instructions systemInstruction content parts text output tool_calls function
    arguments tools functionDeclarations description"""
_SHOWN_FIELDS = frozenset(_SHOWN.split())
_OUTPUT_LIMITS = ("max_output_tokens", "max_completion_tokens", "max_tokens")
# A tokenizer needs at least about one token for each of these: a word, or three characters of a script without spaces.
_WORD = re.compile(r"[\u3040-\u9fff\uac00-\ud7af]{1,3}|\w{1,12}")
_FEWEST_TOKENS_FOR_A_WORD = 0.7
_WINDOW_STEP = 1024  # windows are multiples of this, and a prompt that was cut to fit has exactly that size
_FEWEST_BYTES_FOR_A_TOKEN = 2


class SilentCuts:
    def __init__(self, sent_body: bytes, notes: Notes) -> None:
        self._body, self._notes = sent_body, notes

    def check(self, reason: StopReason, usage: Usage) -> StopReason:
        """Return the true stop reason. Raises an overflow if the prompt was certainly cut, and notes a doubt."""
        request = load_object(self._body, UNLIMITED)
        if counted := usage.input_tokens:
            words = sum(1 for text in _texts(request) for _ in _WORD.finditer(text))
            fills_a_window = counted % _WINDOW_STEP == 0 and len(self._body) > counted * _FEWEST_BYTES_FOR_A_TOKEN
            counts = f"the upstream read {counted} tokens of a prompt that has about {words} words"
            if counted < words * (1 if fills_a_window else _FEWEST_TOKENS_FOR_A_WORD):
                remedy = "Shorten the conversation, or give the model a larger context window"
                raise UpstreamError(f"{counts}, and cut the rest. {remedy}", kind="context_overflow")
            if counted < words or fills_a_window:
                self._notes.add("content_dropped", "prompt", f"{counts}, so it may have cut the prompt to its window")
        is_at_limit = usage.output_tokens and usage.output_tokens in map(request.get, _OUTPUT_LIMITS)
        return "length" if reason == "end" and is_at_limit else reason


def _texts(value: object) -> Iterator[str]:
    """Yield the texts of a request, less earlier reasoning, which templates leave out."""
    if isinstance(value, str):
        yield value.rpartition("</think>")[2]
    elif isinstance(value, list):
        for member in value:
            yield from _texts(member)
    elif isinstance(value, dict) and value.get("type") != "reasoning" and not value.get("thought"):
        for field in value.keys() & _SHOWN_FIELDS:
            yield from _texts(value[field])
