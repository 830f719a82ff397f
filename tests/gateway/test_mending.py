"""Requests that mend themselves. The upstreams are synthetic, and their wordings follow public bug reports."""

import json

import httpx
import pytest

from streamsig import StreamsigError, Traits
from streamsig.gateway import memory
from streamsig.http import Transport, Upstream
from streamsig.protocols.errors import http_error
from streamsig.translate.mends import mends_for
from tests.support import signatures
from tests.support.gateways import FORMS, Gateway, fine, refused
from tests.support.reading import read
from tests.support.streams import PROTOCOLS, Say, sse, stream

LOCAL = Upstream("chat", "http://127.0.0.1:9/v1", api_key="")
USER = {"role": "user", "content": "Hi"}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "TUFSSw=="}}
WINDOW = "This model's maximum context length is 131072 tokens. However, you requested {} tokens ({} in the messages)."


def fields(*names):
    return {"refused_fields": names}


def limit(most):
    return {"max_output_tokens": most}


def first_mend(wording, status=400):
    body = json.dumps(wording if isinstance(wording, dict) else {"error": {"message": wording}}).encode()
    return next(mends_for(http_error(status, body), body, Traits()), None)


@pytest.mark.parametrize(
    ("wording", "changes"),
    [
        ("Unsupported parameter: 'top_p' is not supported with this model.", fields("top_p")),
        ("Unsupported parameter: 'reasoning.effort' is not supported with this model.", fields("reasoning_effort")),
        ("Unknown parameter: 'stream_options.include_usage'.", fields("stream_options")),
        ("Unrecognized request arguments supplied: seed, store", fields("seed", "store")),
        (
            "'temperature' does not support 0.1 with this model. Only the default (1) value is supported.",
            fields("temperature"),
        ),
        ("`temperature` is deprecated for this model.", fields("temperature")),
        ("invalid temperature: only 1 is allowed for this model", fields("temperature")),
        ("system.0.cache_control: Extra inputs are not permitted", fields("cache_control")),
        ({"detail": [{"loc": ["body", "seed"], "msg": "Extra inputs are not permitted"}]}, fields("seed")),
        ("[{'loc': ('body', 'stream_options'), 'msg': 'Extra inputs are not permitted'}]", fields("stream_options")),
        (
            "Invalid JSON payload received. Unknown name \"topK\" at 'generation_config': Cannot find field.",
            fields("top_k"),
        ),
        ("unknown field `store`, expected one of `temperature`, `top_p`", fields("store")),
        ("Model grok-4 does not support parameter presencePenalty.", fields("presence_penalty")),
        ("top_k is not a supported parameter", fields("top_k")),
        ("Extra inputs are not permitted, field: 'stream_options', value: {}", fields("stream_options")),
        ("Unknown field for GenerationConfig: seed", fields("seed")),
        ("max_tokens must be between 1 and 8192", limit(8192)),
        ("max_tokens (128000) exceeds model's maximum output tokens (65536)", limit(65536)),
        ("Argument not supported on this model: stop", fields("stop")),
        ("Penalty is not enabled for models/gemini", fields("presence_penalty", "frequency_penalty")),
        ("property 'messages.1.assistant.reasoning_content' is unsupported", fields("reasoning_content")),
        (
            "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
            {"token_limit_field": "max_completion_tokens"},
        ),
        ("max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens", limit(64000)),
        ("max_tokens is too large: 128000. This model supports at most 16384 completion tokens", limit(16384)),
        ("`max_tokens` must be less than or equal to `8192`, and less than the `context_window`", limit(8192)),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 8192]", limit(8192)),
        (
            "maxOutputTokens value of 99999 but the supported range is from 1 (inclusive) to 65537 (exclusive)",
            limit(65536),
        ),
        (WINDOW.format(140_000, 12_000), limit(32768)),
        ("input length and `max_tokens` exceed context limit: 100000 + 128000 > 200000", limit(50000)),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 100 `inputs` tokens", limit(1024)),
        ("Jinja Exception: System message must be at the beginning.", {"takes_later_system": False}),
        ("Unexpected role 'system' after role 'user'", {"takes_later_system": False}),
        ("messages[0].role: unknown variant `developer`, expected one of `system`", {"takes_developer_role": False}),
        ("Unexpected role 'user' after role 'tool'", {"takes_user_after_tool": False}),
        ("This model does not support assistant message prefill.", {"takes_prefill": False}),
        ("image input is not supported - hint: you may need to provide the mmproj", {"takes_images": False}),
        ("No endpoints found that support image input", {"takes_images": False}),
        ("Tool call id was toolu_1 but must be a-z, A-Z, 0-9, with a length of 9.", {"call_id_length": 9}),
        ("Function tools with reasoning_effort are not supported for gpt-9", {"takes_effort_with_tools": False}),
        ('"thinking.type.enabled" is not supported for this model.', {"thinking": "adaptive"}),
        ("Reasoning is mandatory for this endpoint and cannot be disabled.", {"efforts": ("low", "medium", "high")}),
        ("This response_format type is unavailable now", {"takes_json_schema": False}),
        (
            "'minimal' is not a supported thinking level for this model. Allowed values are: high, low.",
            {"efforts": ("low", "high")},
        ),
        (
            "The value 'max' is not supported for 'generation_config.thinking_level'. Supported values: 'low', 'high'.",
            {"efforts": ("low", "high")},
        ),
        ('Invalid option: expected one of "xhigh"|"high"|"low"', {"efforts": ("low", "high", "xhigh")}),
        (
            "The thinking budget 256 is invalid. Please choose a value between 512 and 24576.",
            {"efforts": ("medium", "high")},
        ),
        ("Image input modality is not enabled for models/gemma", {"takes_images": False}),
        (
            "The parameter `max_tokens` specified in the request are not valid: integer above maximum value, "
            "expected a value <= 32768, but got 64000 instead.",
            limit(32768),
        ),
        ("The maximum tokens you requested exceeds the model limit of 10000.", limit(10000)),
        ("max_tokens参数非法：限制数值范围[1,131072]", limit(131072)),  # noqa: RUF001
        (
            {"error": {"message": "Param Incorrect", "param": "This model supports at most 8192 completion tokens"}},
            limit(8192),
        ),
        ("adaptive thinking is not supported on this model", {"thinking": "budget"}),
        (
            "'reasoning_effort' does not support 'xhigh'. Supported values are: 'low' and 'high'.",
            {"efforts": ("low", "high")},
        ),
    ],
)
def test_a_refusal_names_its_mend(wording, changes):
    mend = first_mend(wording)
    assert (mend.changes, mend.is_lasting) == (changes, True)


@pytest.mark.parametrize(
    "wording",
    [
        "temperature must be between 0 and 1",
        "Invalid 'stop': array too long. Expected an array with maximum length 4.",
        "Unsupported value: 'temperature' does not support 3.5",
        "Unsupported parameter: 'tools'",
        "Unsupported parameter: 'max_tool_calls'",
        "Unsupported parameter: 'response_format'",
        "Unknown parameter: 'tools[0].filters.allowed_domains'.",
        "The model does not support image format bmp.",
        'Invalid option: expected one of "auto"|"low"|"high"',
        "Request contains an invalid argument.",
        "Country, region, or territory not supported",
        "request (4390 tokens) exceeds the available context size (4096 tokens)",
        WINDOW.format(140_000, 120_000),
    ],
)
def test_a_bad_value_or_a_needed_field_has_no_mend(wording):
    assert first_mend(wording) is None


@pytest.mark.parametrize(
    "wording",
    [
        "temperature is not supported when thinking is enabled",
        "`temperature` and `top_p` cannot both be specified for this model.",
    ],
)
def test_a_refusal_that_depends_on_the_request_is_not_remembered(wording):
    assert first_mend(wording).is_lasting is False


def test_a_field_is_not_given_up_for_good_because_of_one_value():
    body = b'{"error": {"message": "This model does not support effort level \'xhigh\'. Supported levels: high, low."}}'
    mends = mends_for(http_error(400, body), body, Traits())
    assert [(*mend.changes, mend.is_lasting) for mend in mends] == [("efforts", True), ("refused_fields", False)]


def rejecting(*names, refuse=refused):
    def answer(request):
        present = [name for name in names if name in json.loads(request.content)]
        return refuse(f"Unsupported parameter: '{present[0]}'") if present else fine()

    return answer


def as_event(message):
    return httpx.Response(200, content=sse({"error": {"message": message}}))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("client", ["claude", "chat", "responses"])
@pytest.mark.parametrize("refuse", [refused, as_event])
def test_mends_add_up_and_are_remembered_for_that_model(form, client, refuse, caplog):
    gateway = Gateway(LOCAL, rejecting("top_p", "temperature", refuse=refuse), form)
    for model in ("a", "a", "b"):
        assert read(client, gateway.ask(client, model=model, top_p=0.5, temperature=0.5).content).text == "Fine."
    assert [report.attempts for report in gateway.reports] == [3, 1, 3]
    assert {"top_p", "temperature"} <= {note.place for note in gateway.reports[1].notes}
    assert "the upstream refused top_p" in caplog.text


def test_a_mend_that_did_not_help_is_forgotten():
    gateway = Gateway(LOCAL, lambda _: refused("Unsupported parameter: 'top_p'"))
    assert [gateway.ask(top_p=0.5).status_code for _ in range(2)] == [400, 400]
    assert ["top_p" in body for body in gateway.bodies] == [True, False, True, False]


def test_an_upstream_that_keeps_asking_for_more_is_given_up():
    gateway = Gateway(LOCAL, lambda _: refused(f"max_tokens must be at most {9000 - len(gateway.sent)}"))
    assert (gateway.ask(max_tokens=9000).status_code, len(gateway.sent)) == (400, 7)


def test_a_tools_image_is_replaced_but_a_users_is_never_dropped():
    gateway = Gateway(
        LOCAL, lambda sent: refused("image input is not supported", 500) if b"TUFSSw" in sent.content else fine()
    )
    response = gateway.ask(messages=[{"role": "user", "content": [IMAGE]}])
    assert (response.status_code, len(gateway.sent)) == (500, 1)
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}
    result = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE]}]}
    assert gateway.ask(messages=[USER, call, result]).status_code == 200


def test_an_overflow_that_a_quarter_of_the_window_does_not_cure_is_passed_on():
    gateway = Gateway(LOCAL, lambda _: refused("Your request exceeded model token limit: 131072"))
    assert "prompt is too long" in gateway.ask(max_tokens=128_000).text
    gateway.ask(max_tokens=128_000)
    assert [body["max_tokens"] for body in gateway.bodies] == [128_000, 32_768] * 2


@pytest.mark.parametrize("client", PROTOCOLS)
def test_a_refusal_after_the_opening_event_gives_one_clean_stream(client):
    created = {"type": "response.created", "sequence_number": 0, "response": {"id": "resp_first", "model": "m"}}
    failed = {"type": "error", "sequence_number": 1, "message": "Unsupported parameter: 'top_p'"}

    def answer(request):
        return (
            httpx.Response(200, content=iter([sse(created), sse(failed)]))
            if b"top_p" in request.content
            else fine("responses")
        )

    setting = {"generationConfig": {"topP": 0.5}} if client == "gemini" else {"top_p": 0.5}
    out = Gateway(Upstream("responses", LOCAL.base_url), answer).ask(client, **setting).content
    assert (read(client, out).text, read(client, out).error) == ("Fine.", None)


def test_the_memory_is_bounded_and_expires(monkeypatch):
    kept = memory.Memory(60)
    for number in range(2000):
        kept.put(number, "value")
    assert (kept.get(0), kept.get(1999)) == (None, "value")
    monkeypatch.setattr(memory.time, "monotonic", lambda: float("inf"))
    assert kept.get(1999) is None


@pytest.mark.parametrize(
    "wording",
    [
        "max_tokens must be at most 2768 (context 32768 minus 30000 input tokens)",
        "max_tokens must be less than or equal to 3121 for this prompt",
        "image/bmp images are not supported",
        "messages.1.content: content must be a string or an array",
        "messages[0].role: Input should be 'developer', 'system', 'user'",
        "Unknown name \"seed\" at 'tools[0].function_declarations[0].parameters'",
        "cache_control is not allowed for empty text blocks",
        "Negative temperature is not allowed",
    ],
)
def test_one_requests_bad_value_teaches_nothing_about_others(wording):
    assert first_mend(wording).is_lasting is False


def test_what_one_account_is_refused_is_not_remembered_for_another():
    def answer(request):
        is_limited = request.headers["authorization"] == "Bearer free" and b"top_p" in request.content
        return refused("Unsupported parameter: 'top_p'") if is_limited else fine()

    gateway = Gateway(lambda request: Upstream("chat", LOCAL.base_url, api_key=request.key), answer)
    for key in ("free", "paid", "free"):
        gateway.ask(headers={"x-api-key": key}, top_p=0.5)
    assert ["top_p" in body for body in gateway.bodies] == [True, False, True, False]


def test_what_a_count_is_refused_is_not_remembered_for_answers():
    def answer(request):
        if not request.url.path.endswith("count_tokens"):
            return fine("claude")
        if b"cache_control" in request.content:
            return refused("messages.0.content.0.cache_control: Extra inputs are not permitted")
        return httpx.Response(200, json={"input_tokens": 7})

    gateway = Gateway(Upstream("claude", LOCAL.base_url, api_key=""), answer)
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]}]
    client = httpx.Client(transport=gateway.transport)
    count = client.post("http://any/v1/messages/count_tokens", json={"model": "m", "messages": messages})
    assert count.json() == {"input_tokens": 7} and gateway.ask(messages=messages).is_success
    assert gateway.bodies[-1]["messages"] == messages


def test_a_hooks_error_is_not_taken_for_a_refusal():
    def edit(event):
        raise StreamsigError("temperature is not allowed", kind="invalid_request")

    gateway = Gateway(LOCAL, lambda _: fine(), edit=edit)
    assert (gateway.ask(temperature=0.5, stream=False).status_code, len(gateway.sent)) == (400, 1)


@pytest.mark.parametrize(("headers", "is_litellm"), [({"X-LiteLLM-Call-Id": "1"}, True), ({}, False)])
def test_litellms_proxy_is_known_by_its_answer_and_gets_signatures_in_its_own_field(headers, is_litellm):
    thinking = {"type": "thinking", "thinking": "why", "signature": signatures.claude()}
    step = {"role": "assistant", "content": [thinking, {"type": "text", "text": "Yes."}]}
    sent = []

    def answer(request):
        sent.append(json.loads(request.content))
        return httpx.Response(200, headers=headers, content=stream("chat", [Say("Yes.")]))

    with httpx.Client(transport=Transport(LOCAL, transport=httpx.MockTransport(answer))) as http:
        for messages in [USER], [USER, step, USER]:
            body = {"model": "claude-sonnet-4-5", "max_tokens": 9, "stream": True, "messages": messages}
            assert http.post("http://any/v1/messages", json=body).is_success
    assert sent[1]["messages"][1].get("thinking_blocks") == ([thinking] if is_litellm else None)
