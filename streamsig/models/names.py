"""Reduce the many spellings of a model's name to its series, version and variant."""

import re
from typing import NamedTuple

_SERIES = (
    *("gemini-nano-banana", "gemini-omni", "gemini-robotics", "gpt-oss"),  # these come before the names they extend
    *("claude", "gemini", "gemma", "gpt", "codex", "deepseek", "kimi", "grok"),
    *("qwen", "glm", "minimax", "llama", "mistral", "command", "nova"),
)
_OTHER_NAMES = {
    **dict.fromkeys(("codestral", "devstral", "magistral", "ministral", "mixtral", "pixtral"), "mistral"),
    "qwq": "qwen",
}
_SERIES_OF_VENDOR = {
    **{series: series for series in _SERIES},
    "anthropic": "claude",
    "openai": "gpt",
    "xai": "grok",
    "moonshot": "kimi",
    "moonshotai": "kimi",
    "mistralai": "mistral",
    "openrouter": "openrouter",
    "preset": "openrouter",
}
_SERIES_NAME = re.compile("|".join((*_SERIES, *_OTHER_NAMES, r"\bo(?=[1-9]\b)")))  # the last is OpenAI's o1, o3, ...
_HOST_SUFFIX = re.compile(r"-v\d+:|[:@]")  # Bedrock's -v1:0, OpenRouter's :nitro, Ollama's :27b, Vertex's @default
_VERSION = re.compile(
    r"""
    (?<!\d) (?P<major>\d) (?![\db])                  # a lone digit, so neither a date nor a size such as 8b
    (?: [._p-] (?P<minor>\d\d?) (?![\dbkm]) )?       # 4.5 is also spelt 4-5, 4_5 and 4p5
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"[a-z]+")
NEWEST = (10, 0)


class ModelName(NamedTuple):
    series: str
    version: tuple[int, int]
    """`NEWEST` if the name has no version."""
    variant: frozenset[str]
    """The other words, such as "opus" or "flash"."""


def parse_name(model: str) -> ModelName | None:
    """Return what a name says, whatever its host put around it, or None if it names no series that we know."""
    model = model.lower()
    own_name = model.rpartition("/")[2]
    if found := _SERIES_NAME.search(own_name):
        return _described(_OTHER_NAMES.get(found[0], found[0]), own_name[found.end() :])
    for word in reversed(_WORD.findall(model)):
        if series := _SERIES_OF_VENDOR.get(word):
            return _described(series, model.rpartition(word)[2])
    return None


def _described(series: str, rest: str) -> ModelName:
    rest = _HOST_SUFFIX.split(rest, maxsplit=1)[0]
    found = _VERSION.search(rest)
    version = (int(found["major"]), int(found["minor"] or 0)) if found else NEWEST
    return ModelName(series, version, frozenset(_WORD.findall(rest)))
