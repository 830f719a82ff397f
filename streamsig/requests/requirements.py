"""Sort the request fields that no reader translates into preferences and requirements.

A preference is left out with a note. A requirement refuses the request, because an answer without it would be the wrong
answer. A field that is not listed counts as a preference. The tests check that the vendors' SDKs have no such field.
"""

import re
from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from streamsig.errors import UnsupportedContentError
from streamsig.formats.access import object_at, text_at
from streamsig.formats.jsonio import JSONObject

Kind: TypeAlias = Literal["routine", "preference", "destination", "output", "history", "state", "limit"]

# A field is listed by its path. A preference may be listed by its key alone. For a field in two rows, see _IS_BINDING.
_TABLE: dict[Kind, str] = {
    # Agents send these with every request. Leaving them out does not change what the model is asked.
    "routine": """cache_control cacheControl prompt_cache_key prompt_cache_retention prompt_cache_options
        prompt_cache_breakpoint metadata client_metadata labels user safety_identifier store include diagnostics
        service_tier serviceTier stream_options context_management eager_input_streaming caller phase author recipient
        reasoning.context reasoning.hidden text.verbosity response_format.strict response_format.name detail
        parallel_tool_calls search_content_types defer_loading short_description includeServerSideToolInvocations
        streamFunctionCallArguments project requestId requestType sessionId userAgent userPromptId
        internal_chat_message_metadata_passthrough annotations inference_geo billing_policy input_mode""",
    "preference": """n logprobs top_logprobs logit_bias prediction verbosity truncation image access_programs
        multi_agent background_options reasoning.mode reasoning.experimental reasoning.generate_summary speed fallbacks
        fallback_credit_token server_timeout_minutes safetySettings safety_settings retrievalConfig candidateCount
        responseLogprobs mediaResolution audioTimestamp routingConfig modelSelectionConfig enableAffectiveDialog
        enableEnhancedCivicAnswers proactivity_config audio_config provider thread resumption moderation""",
    "destination": """inference_geo storage_routing provider generationOutputConfig webhook_config
        response_format.gcs_uri""",
    "output": """audio prompt_cache_options input_mode generationConfig.speechConfig
        generationConfig.translationConfig generationConfig.audioTranscriptionConfig generation_config.speech_config
        generation_config.transcription_config generation_config.video_config
        structured_outputs guided_json guided_choice guided_regex guided_grammar grammar""",
    "history": """thread resumption previous_interaction_id continuation_token continuationToken cachedContent
        cached_content""",
    "state": "container background agent agent_config environment",
    "limit": "output_config.task_budget billing_policy moderation modelArmorConfig",
}
_REASONS: dict[Kind, str] = {
    "destination": "says where data may go",
    "output": "asks for a kind of output",
    "history": "refers to a history that one vendor stores",
    "state": "needs state that one vendor keeps",
    "limit": "sets a limit on access or cost",
}
_REQUIREMENTS = {name: kind for kind in _REASONS for name in _TABLE[kind].split()}
_PREFERENCES = {name: kind for kind in _TABLE if kind not in _REASONS for name in _TABLE[kind].split()}
_BOUND = re.compile("(start|end)_?(offset|page)|sheet_?index|visible_?cells", re.I)
_ROUTER_LIMITS = ("only", "ignore", "zdr", "max_price", "quantizations", "enforce_distillable_text")

# These fields are requirements with some values, and preferences with the others.
_IS_BINDING: dict[str, Callable[[Any], bool]] = {
    "inference_geo": lambda geo: geo != "global",
    "provider": lambda rules: any(
        value if key in _ROUTER_LIMITS else (key, value) in (("data_collection", "deny"), ("allow_fallbacks", False))
        for key, value in object_at(rules).items()
    ),
    "prompt_cache_options": lambda options: bool(object_at(options).get("prewarm")),
    "input_mode": lambda mode: mode == "silent",
    "thread": lambda thread: text_at(thread, "type") != "create",
    "resumption": lambda resumption: bool(text_at(resumption, "token")),
    "billing_policy": lambda policy: text_at(policy, "bill_to") not in ("", "self"),
    "moderation": lambda rules: "block" in (text_at(rules, "policy", side, "mode") for side in ("input", "output")),
}


def kind_of(path: str, value: object) -> Kind | None:
    """Return the kind of a setting that has this value, or None if the table does not list it."""
    if path in _REQUIREMENTS and _IS_BINDING.get(path, bool)(value):
        return _REQUIREMENTS[path]
    key = path.rpartition(".")[2]
    if key == "citations":  # a list repeats those of an earlier answer, and an object asks for new ones
        return "routine" if isinstance(value, list) else "preference"
    return _PREFERENCES.get(path) or _PREFERENCES.get(key)


def has_requirement(request: JSONObject) -> bool:
    """True if a field at the top of the request is a requirement."""
    return any(kind_of(key, request[key]) in _REASONS for key in request.keys() & _REQUIREMENTS.keys())


def is_range(value: object) -> bool:
    """True for the options of a file that select a part of it. To send the whole file would show the model more."""
    members = object_at(value).items()
    return any(member is not None and (_BOUND.fullmatch(key) or is_range(member)) for key, member in members)


def is_routine(name: str) -> bool:
    return _PREFERENCES.get(name) == "routine"


def unmet(place: str, kind: Kind) -> UnsupportedContentError:
    advice = "Leave it out, or use an upstream that supports it."
    return UnsupportedContentError(place, f"it {_REASONS[kind]}, and this upstream cannot honour that. {advice}")
