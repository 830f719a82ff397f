"""Why an upstream refused. The wordings follow public bug reports, or are made up in their manner."""

import pytest

from streamsig import Traits
from streamsig.protocols.causes import is_far_too_large, is_final, kind_of

OVERFLOWS = """\
Unable to submit request because the input token count is 32825 but model only supports up to 32768.
tokens in request more than max tokens allowed
Prompt too long
Token limit exceeded for this model
You sent 210,000 tokens, and this deployment reads at most 200,000.
The limit is 8192 tokens. Got 9001.
140k tokens > 128k
n_tokens = 5000 > n_ctx = 4096
sequence length 9000 is greater than max_seq_len 8192
Le prompt est trop long : 50000 jetons pour un maximum de 32768
Die Anfrage hat 210000 Tokens, erlaubt sind 200000.
请求共140000tokens 模型上限131072
输入内容超过模型最大长度
'max_tokens' is too large: 900. The maximum context length is 8192 tokens and your request has 8000 input tokens
Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097. Given: 4000 `inputs` tokens and 900
input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000"""
OTHER_FORMS = """\
max_tokens: 64000 > 32000, which is the maximum allowed number of output tokens for claude-opus-4
max_tokens is too large: 32000. This model supports at most 16384 completion tokens, whereas you provided 32000.
max_tokens (100000) exceeds the context window (32768)
max_tokens=64000 cannot be greater than max_model_len=32768
Malformed input request: #/max_tokens: 64000 is not less or equal to 8192, please reformat your input and try again.
Input validation error: `max_new_tokens` must be <= 4096. Given: 8000
The maximum tokens you requested exceeds the model limit of 4096. Try again with a value that is lower than 4096.
`max_tokens` must be greater than `thinking.budget_tokens`: 4096 < 16000
Unknown parameter: 'web_search_options.search_context_size'.
Unrecognized request argument supplied: context_length
The cached content is of 1200 tokens. The minimum token count to start caching is 4096.
Unexpected token < in JSON at position 12345, request 20260101
tools.0.description: 2500 tokens, the limit is 1024
image exceeds 5 MB maximum: 7340032 bytes > 5242880 bytes
Invalid 'input[5].call_id': string too long. Expected a string with maximum length 64, but got 1200.
[{'loc': ('body', 'messages', 0), 'msg': 'Field required', 'input': 'Is my prompt too long for your usage policy?'}]
Invalid schema for function 'set_quota': In context=('properties', 'country'), 'format' is not supported.
Unknown name "safetySettings" at 'request': Cannot find field.
Invalid 'tools[3].function.name': 'billing.lookup' does not match the pattern.
The model does not support images.
messages[2].name: length 80 exceeds 64
Output token limit exceeded
Illegal content type
Forbidden content block in a system message
Tool 'get_rate_limit' has an invalid schema
Invalid schema for function 'rate_limit_status': 'pii' is not a valid format
For this model temperature is deprecated.
tools.0.custom.input_schema.properties.policy.type: Field required
Prompt caching is not supported in this region.
Requests ending with a model turn are not supported.
Thinking budget 100 is invalid. Please choose a value between 512 and 24576."""
FINAL = """\
Content Exists Risk
The request was rejected because it was considered high risk
Input data may contain inappropriate content.
The response was filtered due to the prompt triggering Azure OpenAI's content management policy.
Invalid prompt: your prompt was flagged as potentially violating our usage policy.
Your request was rejected as a result of our safety system.
Output blocked by content filtering policy
系统检测到输入或生成内容可能包含不安全或敏感内容
User location is not supported for the API use.
Access to Anthropic models is not allowed from unsupported countries, regions, or territories.
Budget has been exceeded! Current cost: 10.2, Max budget: 10.0
Access denied, please make sure your account is in good standing.
API key not valid. Please pass a valid API key.
This organization has been disabled.
Model Not Exist
This request violates our acceptable use rules
Request denied: prohibited topic detected
PII detected in the prompt
Sorry, we cannot help with that.
Access to this model is restricted in your jurisdiction
Model 'big-2' is not available on your plan
Your free trial has ended.
Invalid authentication token
Too many concurrent requests
{"type":"rate_limit_error"}
The model generated malformed JSON
Daily token limit exceeded
Your administrator's policy does not permit this.
messages[2]'s content[1] image is sensitive, please check your input
The model `llama3-70b-8192` has been decommissioned and is no longer supported.
acme/big-2 is not a valid model ID
Tool choice is required, but model did not call a tool
Request too large on tokens per minute (TPM): Limit 30000, Requested 45000."""


@pytest.mark.parametrize("wording", OVERFLOWS.splitlines())
def test_an_overflow_is_known_by_its_words_or_its_counts(wording):
    assert kind_of([], wording, 400) == "context_overflow"


@pytest.mark.parametrize("code", ["ContextWindowExceededError", "prompt_too_long", "InputTokensExceeded", "1261"])
def test_an_overflow_is_known_by_its_code(code):
    assert kind_of([code], "No.", 400) == "context_overflow"


def test_a_wrong_keys_status_is_an_overflow_only_if_it_names_a_smaller_window():
    assert kind_of([], "On your plan, k3 supports only 256K context.", 401) == "context_overflow"
    assert kind_of([], "This key may not use the long context window.", 401) == "authentication"


@pytest.mark.parametrize("wording", OTHER_FORMS.splitlines())
def test_a_refused_form_is_neither_an_overflow_nor_final(wording):
    codes = ["invalid_request_error", "invalid_prompt"]  # OpenRouter gives the second to any malformed request
    assert (kind_of(codes, wording, 400), is_final(codes, wording)) == ("invalid_request", False)


@pytest.mark.parametrize("wording", FINAL.splitlines())
def test_a_final_refusal_is_known_by_its_words(wording):
    assert is_final([], wording) and kind_of([], wording, 400) != "context_overflow"


@pytest.mark.parametrize("code", ["DataInspectionFailed", "SensitiveContentDetected", "bio_policy", "tool_use_failed"])
def test_a_final_refusal_is_known_by_its_code(code):
    assert is_final([code], "No.")


@pytest.mark.parametrize(
    ("part", "window", "is_too_large"),
    [
        ({"text": "word " * 2000}, 1000, True),
        ({"text": "語" * 2500}, 1000, True),
        ({"text": "word " * 1000}, 1000, False),
        ({"text": "word " * 2000}, None, False),
        ({"source": {"data": "A" * 99_000}}, 1000, False),
        ({"image_url": {"url": "A" * 99_000}}, 1000, False),
        ({"thoughtSignature": "A" * 99_000}, 1000, False),
    ],
)
def test_only_text_makes_a_request_far_too_large(part, window, is_too_large):
    assert is_far_too_large({"messages": [{"content": [part]}]}, Traits(context_window=window)) is is_too_large
