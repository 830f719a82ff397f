"""Tell why an upstream refused a request, from the codes and the words of its error.

Hosts borrow each other's codes and invent their own words, so most patterns describe a kind of sentence and not one
host's. Each gap in a pattern has a bounded length.
"""

import re
from collections.abc import Sequence

from streamsig.errors import STATUSES, ErrorKind
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Traits


def either(*patterns: str) -> str:
    """Return one pattern for all. `re` compiles it at the first error, and not during the import."""
    return "(?ais)" + "|".join(patterns)


_CODES: dict[ErrorKind, str] = {
    "context_overflow": """context_length_exceeded context_window_exceeded model_context_window_exceeded
        exceed_context_size_error model_max_prompt_tokens_exceeded""",
    "quota": """insufficient_quota billing_error billing_hard_limit_reached billing_not_active usage_limit_reached
        usage_not_included exceeded_current_quota_error insufficient_balance insufficient_balance_error arrearage
        quota_exhausted""",
    "rate_limit": """rate_limit_error rate_limit_exceeded rate_limit_reached_error resource_exhausted
        too_many_requests too_many_requests_error too_many_tokens_error
        ThrottlingException ServiceQuotaExceededException""",
    "overloaded": """overloaded_error unavailable server_is_overloaded slow_down service_unavailable_error
        service_unavailable engine_overloaded_error ServiceUnavailableException ModelNotReadyException""",
    "authentication": """authentication_error unauthenticated invalid_api_key api_key_invalid
        UnrecognizedClientException ExpiredTokenException""",
    "permission": "permission_error permission_denied AccessDeniedException",
    "not_found": "not_found_error not_found model_not_found ResourceNotFoundException",
    "too_large": "request_too_large",
    "timeout": "timeout_error deadline_exceeded gateway_timeout vector_store_timeout ModelTimeoutException",
    # From `invalid_prompt` on, these are the codes of OpenAI's `ResponseError` that no retry can help.
    "invalid_request": """invalid_request invalid_request_error invalid_argument failed_precondition ValidationException
        parameter_unknown content_filter content_policy_violation cyber_policy
        invalid_prompt data_residency_mismatch bio_policy misalignment_policy_violation invalid_image
        invalid_image_format invalid_base64_image invalid_image_url image_too_large image_too_small image_parse_error
        image_content_policy_violation invalid_image_mode image_file_too_large unsupported_image_media_type
        empty_image_file failed_to_download_image image_file_not_found""",
}
_KIND_OF_CODE = {code.lower(): kind for kind, codes in _CODES.items() for code in codes.split()}
_KIND_OF_STATUS: dict[int, ErrorKind] = {
    **{status: kind for kind, status in reversed(STATUSES.items())},
    402: "quota",
    408: "timeout",
    529: "overloaded",
}

_ECHO = either(r""", \\?['"]input\\?['"]: .*""", r"\binput_value=.*")
"""A validator quotes the value that it refused, and a user's own text may hold any of the words below."""

_RATE_LIMIT = either(
    r"(?<!\w_)rate.?limit(?!\w*['\"`\]])|rate_limit_(exceeded|error|reached)",  # but not a tool's name
    r"too many (concurrent |parallel )?requests|throttl",
    r"tokens (per|/) ?(second|min|hour|day)|\b[IO]?TP[MD]\b",  # OpenAI, Groq
    r"too many tokens, please wait",  # Bedrock
)
"""A limit on tokens in a span of time can read like an overflow, but compacting is no cure for it."""
_SPENT_QUOTA = either(
    r"credit balance is too low|reached your specified.{0,20}usage limits",  # Anthropic
    r"insufficient (account )?(balance|credits?|funds)",  # DeepSeek, Z.ai, MiniMax, OpenRouter
    r"used all available credits|monthly spending (limit|cap)",  # xAI, Gemini
)
"""Gemini says "exceeded your current quota" of a limit per minute too, so those words prove nothing."""

_OVERFLOW_CODE = either(
    r"context.{0,12}(exceed|overflow|too.?l|full)|exceed.{0,12}context",
    r"(prompt|input|conversation|history).{0,8}(too.?l(ong|arge)|(token|length).{0,8}exceed)",
    r"^tokens_limit_reached$|^1261$",  # GitHub Models, Z.ai
)
_PROMPT = r"\b(prompt|input|conversation|history|messages|context)(?![\[.]\w|_(?!token|length))"  # and not a path
_TOO_MUCH = r"(exceed|too (long|large|big|many)|(longer|larger|greater|more) than|over the|beyond)"
_OVERFLOW_WORDS = either(
    rf"{_PROMPT} (is |was |are )?too long|\b(prompt|conversation|context) (is |was )?too (large|big)",
    r"(?<![a-z]_)context[ _-]?(length|window|limit|size|overflow)|max_model_len",  # but not `search_context_size`
    rf"{_PROMPT}.{{0,12}}(token|length).{{0,60}}{_TOO_MUCH}",
    rf"{_PROMPT} exceeds.{{0,30}}(length|token)|tokens in.{{0,12}}(request|prompt|input).{{0,20}}{_TOO_MUCH}",
    r"maximum (prompt|input|model|sequence) length",  # xAI, vLLM
    r"token limit.{0,12}(exceed|reach)|exceed.{0,24}(token limit|maximum number of tokens)",  # Kimi, Gemini
    r"range of input length should be",  # Alibaba
    r"reduce the length of the (messages|prompt|input|conversation)",  # Groq, Cerebras
    r"too many (input |prompt )?tokens|total tokens exceeds? the model",  # Cohere, Bedrock
    r"tokens.{0,30}max_new_tokens.{0,10}must be|inputs.? must have less than \d+ tokens",  # Text Generation Inference
    r"total message (size|token length).{0,40}exceed|tokens.{0,40}exceed max message tokens",  # Kimi, Volcengine
    r"(上下文|输入|prompt).{0,12}(超长|过长|超[过出].{0,16}(长度|token))|超[过出].{0,12}上下文|上下文.{0,4}超",
)
_SMALLER_WINDOW = either(r"supports only \d+[km] context")
"""Kimi says this of an overflow, with status 401 (MoonshotAI/kimi-code#2655)."""
_OUTPUT_LIMIT = either(r"max(imum)?[_ ]?(completion|output|new)?[_ ]?tokens|(completion|output) token|budget")
_SIZE_OF_PROMPT = either(
    r"(\b(prompt|inputs?|conversation|messages)(?! (should|request|validation))|\btotal).{0,25}(token|length|\d{3})",
    r"(token|\d{3}|length).{0,25}\b(prompt|inputs?|messages|in (the )?request)\b(?!_)|(input|prompt)_tokens|输入",
)
_ALLOWANCE = r"\b(hourly|daily|weekly|monthly|usage|spend(ing)?) (token |request )?(limit|cap)"
_NO_OVERFLOW = either(
    r"\b(unknown|unsupported|unrecogni[sz]ed|unexpected) (request )?(param|field|argument|key|name)|extra inputs",
    _ALLOWANCE,
    r"\b(description|name|id|metadata|url)\b.{0,12}\btoo long|\btoo (short|small|few)\b",
)

_NUMBER = r"(?<![\w.,/-])(\d{1,3}(?:,\d{3}){1,2}|\d{4,8}|\d{1,4}k)(?!(?!token)[\w/-]|[.,:]\d)"
"""A number that is no part of a name, a date or a decimal."""
_LIMIT_WORD = r"(?:\b(?:max|limit|up to|at most|allow|only|exceed|than|cap|window|support|accept)|>)"
_STATED_LIMIT = either(rf"{_LIMIT_WORD}[^\d,;.]{{0,40}}{_NUMBER}")
_TOKEN_ABROAD = "jetons|токен|トークン|토큰|词元"
_TOKEN_COUNT = either(
    rf"{_NUMBER}\W{{0,3}}(?:[a-z]+ )?(?:tokens?\b|{_TOKEN_ABROAD})",
    rf"(?:(?:\b|input_|prompt_|n_|num_)tokens|token (?:count|length|limit|total)|{_TOKEN_ABROAD}"
    rf"|seq(?:uence)?.len(?:gth)?)\D{{0,16}}{_NUMBER}",
)
_OTHER_COUNTS = either(r"\b(at least|minimum|credits?|afford|quota|balance|daily|monthly|image|description|schema)\b")

_FINAL_CODE = either(
    r"policy|content.?filter|moderation|guardrail|safety|sensitive|inspection.?failed|prohibited|unsafe",
    r"country|region|residency|budget.?exceed|quota|billing|credit|balance|api.?key|unauthori[sz]ed",
    r"(unknown|invalid|unsupported).?model$|model.?(not.?(found|exist|supported|available)|decommissioned|deprecated)",
    r"tool_use_failed|json_validate_failed|output_parse_failed|malformed_function_call",  # the model's own output
    r"^(1301|1211)$",  # Z.ai's moderation and its unknown model
)
_MODEL = r"""\bmodel( name| id)?:?( \W{0,2}[\w./:@-]{1,100}\W{0,2})?"""
_AS_WORD = r"(?![\w'\"`\]-]|\.\w)"  # and not as the name of a tool or an argument
_FINAL_WORDS = either(
    # A policy.
    rf"\b(polic(y|ies)|moderation|safety(?! (setting|identifier))|abuse|nsfw|flagged|jailbreak){_AS_WORD}",
    r"\bviolat\w+.{0,40}\b(guideline|terms|standards|law)|terms of (use|service)|guardrail|prompt injection",
    r"content.?(filter|policy|exists risk)|\bhigh risk|risk control|\bcensor|acceptable use",
    r"\b(inappropriate|unsafe|sensitive|harmful|prohibited|illegal|offensive|disallowed|forbidden|banned|restricted)"
    r"[ _](content(?! (type|block|part))|word|information|topic|subject|material)",
    rf"\b(pii|dlp|classifier){_AS_WORD}|personal(ly identifiable)? (data|information)",
    r"\b(can.?t|cannot|unable to) (help|assist) with",
    r"\b(prompt|request|content|input|message) (was|is|has been) (blocked|filtered)|\bblocked (by|due to|for)\b",
    r"\b(input|output|is) (new_)?sensitive|敏感|违规|不安全|内容(审核|安全)",
    # A country.
    r"\b(user location|countr(y|ies)|territory|your (region|location))\b(?!['\"`.\]]).{0,60}(support|avail|allow)",
    r"(not (supported|available|allowed)|unavailable|unsupported).{0,30}\b(country|countries|your (region|location))\b",
    r"\bjurisdiction",
    # A budget, a quota or a key.
    r"\bbudget (has been |is |was )?(exceeded|exhausted)|exceeded.?budget|\b(over|out of) (budget|credits?)\b",
    rf"\b(quota|billing|payment|subscription){_AS_WORD}|{_ALLOWANCE}|in good standing|余额|额度|欠费",
    r"(invalid|incorrect|missing|expired).{0,12}api.?key|api.?key.{0,20}(not valid|invalid|incorrect|expired|missing)",
    r"\btrial (has )?(ended|expired)|not enough (credits?|balance|funds)|insufficient permissions?",
    r"invalid (access|auth\w*|bearer) token|(^|\b(access|auth\w*|bearer) )token (has |is )?expired",
    r"(account|organi[sz]ation) (has been|is|was) (disabled|suspended|deactivated|banned)",
    # An unknown model.
    rf"{_MODEL} (is |was |has been )?(not found|(does )?not exist|decommissioned|retired|no longer available)",
    rf"{_MODEL} (has been deprecated|is not available (on|in|for|to) your)",
    r"\b(unknown|invalid|no such|not a valid) model\b(?! (turn|message|role|content))|model identifier is invalid",
    r"supported (api )?model names|on-demand throughput isn.t supported|模型不存在",  # DeepSeek, Bedrock
    # A call or an answer that the model itself got wrong.
    r"failed to call a function|tool call validation failed|failed_generation|failed to (generate|validate) json",
    r"model (did not call|called) a tool|error parsing tool call|model (produced|generated) (an? )?(invalid|malformed)",
)

# An English token has about four bytes, so a text with six for each token of the window is half as large again.
_MOST_BYTES_PER_TOKEN = 6
_NOT_PROMPT = either(r"(data|url|uri|signature|encrypted_content|thinking|reasoning_content|id)$")


def kind_of(codes: Sequence[str], wording: str, status: int | None) -> ErrorKind | None:
    """Return the kind of an error, or None if nothing in it tells."""
    kinds = [kind for code in codes if (kind := _kind_of_code(code))]
    kind = next((kind for kind in kinds if kind != "invalid_request"), None)
    if kind is None and status:  # OpenAI labels most errors as invalid requests, and the status says more
        kind = _KIND_OF_STATUS.get(status, "invalid_request" if 400 <= status < 500 else "server")
    elif kind is None and kinds:
        kind = "invalid_request"

    wording = re.sub(_ECHO, "", wording)
    if "quota" in kinds or re.search(_SPENT_QUOTA, wording):
        return "quota"
    if re.search(_SMALLER_WINDOW, wording):
        return "context_overflow"
    if kind in (None, "invalid_request", "too_large", "server"):
        if re.search(_RATE_LIMIT, wording):
            return kind or "rate_limit"
        if any(re.search(_OVERFLOW_CODE, code) for code in codes) or _tells_of_overflow(wording):
            return "context_overflow"
    return kind


def is_final(codes: Sequence[str], wording: str) -> bool:
    """True if the refusal is not about the request's form, so that sending a plainer one would be useless or wrong.

    The cause is then a policy, a country, a budget, a rate, a key, an unknown model, or the model's own failed call.
    """
    wording = re.sub(_ECHO, "", wording)
    return any(re.search(_FINAL_CODE, code) for code in codes) or any(
        re.search(pattern, wording) for pattern in (_FINAL_WORDS, _RATE_LIMIT, _SPENT_QUOTA)
    )


def is_far_too_large(request: JSONObject, traits: Traits) -> bool:
    """True if the request's text cannot fit the model's known window, whatever its tokenizer. Media is not counted."""
    if traits.context_window is None:
        return False
    room, unread = traits.context_window * _MOST_BYTES_PER_TOKEN, list[object]([request])
    while unread and room >= 0:
        match unread.pop():
            case str(text):
                room -= len(text.encode(errors="replace"))
            case list(members):
                unread += members
            case dict(fields):
                unread += (value for key, value in fields.items() if not re.search(_NOT_PROMPT, key))
    return room < 0


def _kind_of_code(code: str) -> ErrorKind | None:
    """Return what a code means. AWS may put a namespace before a `#`, and an address after a colon."""
    name = code.partition(":")[0].rpartition("#")[2]
    return _KIND_OF_CODE.get(name.lower().replace("-", "_"))


def _tells_of_overflow(wording: str) -> bool:
    is_about_output = re.search(_OUTPUT_LIMIT, wording) and not re.search(_SIZE_OF_PROMPT, wording)
    if is_about_output or re.search(_NO_OVERFLOW, wording):
        return False
    return bool(re.search(_OVERFLOW_WORDS, wording)) or _counts_too_many_tokens(wording)


def _counts_too_many_tokens(wording: str) -> bool:
    """True if it gives a count above a limit, and one of the two is in tokens. That holds in any language."""
    numbers, in_tokens = _numbers(either(_NUMBER), wording), _numbers(_TOKEN_COUNT, wording)
    if not in_tokens or re.search(_OTHER_COUNTS, wording):
        return False
    if limits := _numbers(_STATED_LIMIT, wording):
        return max(numbers) > min(limits)
    return max(in_tokens) > min(numbers)


def _numbers(pattern: str, text: str) -> list[int]:
    found = (next(filter(None, match.groups())) for match in re.finditer(pattern, text))
    return [int(number.lower().replace(",", "").replace("k", "000")) for number in found]
