"""What stop reasons mean. Hosts borrow each other's words, so one vocabulary serves every protocol."""

import re
from typing import Literal, TypeAlias

Meaning: TypeAlias = Literal["end", "length", "filter", "failure", "none"]

_WORDS: dict[Meaning, str] = {
    "end": """stop end end_turn stop_sequence tool_use tool_call tool_calls function_call complete completed
        eos eos_token normal requires_action""",
    "length": "continuation incomplete limit time_limit requires_continuation budget_exceeded",
    "none": "null none unspecified",  # some hosts put such a word in every event
    "filter": "language spii model_armor escalation",
    "failure": """other no_image image_other unexpected_tool_call too_many_tool_calls missing_thought_signature
        pup_limited_disabled insufficient_system_resource repetition""",
}
_MEANINGS = {word: meaning for meaning, words in _WORDS.items() for word in words.split()}
_UPPER_CASE = {word.upper(): meaning for word, meaning in _MEANINGS.items()}  # Gemini's spelling
_STEMS: dict[Meaning, re.Pattern[str]] = {
    "filter": re.compile("filter|safety|refus|sensitive|block|prohibit|recitation|guardrail|moderat|toxic|censor"),
    "failure": re.compile("err|fail|abort|cancel|time.?out|interrupt|malformed|overload|exception|rate.?limit|quota"),
    "length": re.compile("length|max.*token|token.?limit|context|truncat"),
}
_LONGEST = 100


def meaning_of(raw: str) -> Meaning | None:
    """Return what a stop reason means, in any letter case, or None if it is unknown."""
    if not raw:
        return None
    if meaning := _MEANINGS.get(raw) or _UPPER_CASE.get(raw):
        return meaning
    word = raw[:_LONGEST].strip().lower().removeprefix("finish_reason_")
    return _MEANINGS.get(word) or next((meaning for meaning, stem in _STEMS.items() if stem.search(word)), None)
