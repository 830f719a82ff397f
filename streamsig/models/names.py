"""Read a model's name, whatever its host has put around it."""

import re
from typing import NamedTuple

_SERIES = (
    *("gemini-nano-banana", "gemini-omni", "gemini-robotics", "gpt-oss"),  # these come before the names they extend
    *("claude", "gemini", "gemma", "gpt", "codex", "deepseek", "kimi", "grok"),
    *("qwen", "glm", "minimax", "llama", "mistral", "command", "nova"),
)
_OTHER_NAMES = {
    **dict.fromkeys(("codestral", "devstral", "magistral", "ministral", "mixtral", "pixtral", "voxtral"), "mistral"),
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
_VERSION = re.compile(
    r"""
    (?<!\d) (?P<major>\d) (?![\db]|x\d)              # a lone digit, so neither a date nor a size such as 8b or 8x7b
    (?: [._p-] (?P<minor>\d\d?) (?![\dbkm]) )?       # 4.5 is also spelt 4-5, 4_5 and 4p5
    """,
    re.VERBOSE,
)
_HOST_SUFFIX = re.compile(r"-v\d+:|[:@]")  # Bedrock's -v1:0, OpenRouter's :nitro, Ollama's :27b, Vertex's @default
_WORD = re.compile(r"\d+b\b|[a-z]{2,}|(?<=\d)[a-z]\b")  # a size, a word, or the letter of 4o and 4.5v
_PACKAGING = frozenset(
    """latest preview exp beta instruct it default free nitro floor online cloud maas hf gguf mlx awq gptq fp bf int
    nvfp mxfp qat""".split()  # noqa: SIM905
)
"""These words tell how a model is offered or stored, and not which model it is."""
_CLOUD_AFFIX = re.compile(
    r"^(?:[a-z-]+\.)+(?=[a-z]{2})|(?:-v\d+|-\d):\d(?!\d*b).*|@default$"
)  # us.anthropic. and -v1:0
_SEPARATOR = re.compile(r"[._@]|(?<=[a-z]{3})(?=\d)|(?<=\d)p(?=\d)")
NEWEST = (10, 0)


class ModelName(NamedTuple):
    series: str
    version: tuple[int, int]
    """`NEWEST` if the name has no version."""
    variant: frozenset[str]
    """The other words, such as "opus", "flash" or "27b"."""


def key_of(model: str) -> str:
    """Return one spelling for the names that hosts give to the same model, such as `claude-opus-4-6`."""
    return _SEPARATOR.sub("-", _CLOUD_AFFIX.sub("", model.lower().rpartition("/")[2]))


def names_of(series: str) -> tuple[str, ...]:
    """Return the words that the keys of a series start with."""
    return series, *(name for name, meant in _OTHER_NAMES.items() if meant == series)


def parse_name(model: str) -> ModelName | None:
    """Return what a name says, or None if it names no series that we know."""
    model = model.lower()
    own_name = model.rpartition("/")[2]
    if found := _SERIES_NAME.search(own_name):
        rest = own_name[found.end() :]
        if found[0] in _OTHER_NAMES:
            return _described(_OTHER_NAMES[found[0]], f"{found[0]}-{rest}")
        return _described(found[0], rest)
    for word in reversed(_WORD.findall(model)):
        if series := _SERIES_OF_VENDOR.get(word):
            return _described(series, model.rpartition(word)[2])
    return None


def _described(series: str, rest: str) -> ModelName:
    version = NEWEST
    if found := _VERSION.search(_HOST_SUFFIX.split(rest, maxsplit=1)[0]):
        minor = int(found["minor"] or 0)
        version = (int(found["major"]), 2 if minor == 20 else minor)  # Grok 4.20 came out between 4.1 and 4.3
    return ModelName(series, version, frozenset(_WORD.findall(rest)) - _PACKAGING - {series})
