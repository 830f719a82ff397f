"""The fields that a request can lose without losing content. Hosts borrow each other's, so one table serves all."""

import re
from collections.abc import Iterator, Sequence

from streamsig.formats.jsonio import JSONObject
from streamsig.models import Traits
from streamsig.notes import Notes

_TOP_LEVEL = """stream_options store include metadata user context_management prompt_cache_key prompt_cache_retention
    safety_identifier logit_bias logprobs top_logprobs enable_thinking chat_template_kwargs"""
# Each name has its places in every protocol. A path passes through every member of a list.
_PLACES = {
    **{name: name for name in _TOP_LEVEL.split()},
    "temperature": "temperature generationConfig.temperature",
    "top_p": "top_p generationConfig.topP",
    "top_k": "top_k generationConfig.topK",
    "seed": "seed generationConfig.seed",
    "presence_penalty": "presence_penalty generationConfig.presencePenalty",
    "frequency_penalty": "frequency_penalty generationConfig.frequencyPenalty",
    "stop": "stop stop_sequences generationConfig.stopSequences",
    "verbosity": "verbosity text.verbosity",
    "parallel_tool_calls": "parallel_tool_calls tool_choice.disable_parallel_tool_use",
    "strict": "tools.strict tools.function.strict text.format.strict response_format.json_schema.strict",
    "cache_control": """cache_control system.cache_control tools.cache_control messages.cache_control
        messages.content.cache_control messages.content.content.cache_control""",
    "thinking": "thinking generationConfig.thinkingConfig",
    "reasoning": "reasoning messages.reasoning",
    "reasoning_effort": """reasoning_effort reasoning.effort output_config.effort
        generationConfig.thinkingConfig.thinkingLevel generationConfig.thinkingConfig.thinkingBudget""",
    "summary": "reasoning.summary thinking.display generationConfig.thinkingConfig.includeThoughts",
    "block_binding": "thinking.block_binding",
    "reasoning_content": "messages.reasoning_content",
    "reasoning_details": "messages.reasoning_details",
    "reasoning_opaque": "messages.reasoning_opaque messages.reasoning_text",
    "encrypted_content": "messages.encrypted_content",
    "extra_content": "messages.tool_calls.extra_content",
    "phase": "input.phase",
}
_WORD = re.compile(r"[A-Za-z_]+")


def _plain(key: str) -> str:
    return key.replace("_", "").lower()  # Gemini's errors spell in snake case what its requests spell in camel case


_NAME_OF_KEY = {_plain(path.rpartition(".")[2]): name for name, paths in _PLACES.items() for path in paths.split()}


def optional_field(path: str) -> str | None:
    """Return the name in `refused_fields` for a field as an upstream spells it, or None if a request needs it."""
    keys = _WORD.findall(path)
    return _NAME_OF_KEY.get(_plain(keys[-1])) if keys else None


def drop_refused(request: JSONObject, traits: Traits, notes: Notes) -> JSONObject:
    """Remove the fields that the upstream rejects, with a note for each, and return the same request."""
    for name in traits.refused_fields:
        is_dropped = False
        for path in _PLACES.get(name, name).split():
            *parents, key = path.split(".")
            for holder in objects_at(request, parents):
                if key in holder:
                    del holder[key]
                    is_dropped = True
            if is_dropped and len(parents) == 1 and request.get(parents[0]) == {}:
                del request[parents[0]]
        if is_dropped:
            notes.add("setting_dropped", name, "the upstream rejects it")
    return request


def objects_at(value: object, keys: Sequence[str]) -> Iterator[JSONObject]:
    """Yield every object at a path of keys, passing through the members of each list on the way."""
    for member in value if isinstance(value, list) else (value,):
        if isinstance(member, dict):
            yield from objects_at(member.get(keys[0]), keys[1:]) if keys else (member,)
