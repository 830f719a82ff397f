"""Reading an upstream's error and passing it to the client."""

import json

import pytest

from streamsig.protocols.errors import http_error, upstream_error
from streamsig.signature import is_signature_refusal
from tests.support import signatures
from tests.support.reading import read, run
from tests.support.streams import CROSS, frame, unfinished_stream
from tests.support.upstreams import REFUSALS

ERRORS = {
    "context_overflow": {
        "claude": {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8 maximum"},
        "gemini": {
            "code": 400,
            "status": "INVALID_ARGUMENT",
            "message": "The input token count (9) exceeds the maximum",
        },
        "responses": {"code": "context_length_exceeded", "message": "Too much."},
        "interactions": {"code": "invalid_request", "message": "The input token count (9) exceeds the maximum"},
        "chat": {"code": 400, "message": "This endpoint's maximum context length is 8 tokens."},
    },
    "rate_limit": {
        "claude": {"type": "rate_limit_error", "message": "Slow."},
        "gemini": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Slow."},
        "responses": {"code": "rate_limit_exceeded", "message": "Slow."},
        "chat": {"code": 429, "message": "Slow."},
        "interactions": {"code": "resource_exhausted", "message": "Slow."},
    },
    "overloaded": {
        "claude": {"type": "overloaded_error", "message": "Busy."},
        "gemini": {"code": 503, "status": "UNAVAILABLE", "message": "Busy."},
        "responses": {"code": "server_is_overloaded", "message": "Busy."},
        "chat": {"code": 503, "message": "Busy."},
        "interactions": {"code": "unavailable", "message": "Busy."},
    },
}


TOLD = {
    "interactions": ("code", ["context_length_exceeded", "resource_exhausted", "unavailable"]),
    "claude": ("type", ["invalid_request_error", "rate_limit_error", "overloaded_error"]),
    "gemini": ("code", [400, 429, 503]),
    "responses": ("code", ["context_length_exceeded", "rate_limit_exceeded", "server_error"]),
    "chat": ("code", ["context_length_exceeded", "rate_limit_exceeded", "server_error"]),
}


@pytest.mark.parametrize(("upstream", "client"), CROSS)
@pytest.mark.parametrize("kind", ERRORS)
def test_errors_keep_their_kind_and_wording(upstream, client, kind):
    error = ERRORS[kind][upstream]
    event = {"error": error} | ({"type": "error"} if upstream in ("claude", "responses") else {})
    out, transcoder = run(upstream, client, unfinished_stream(upstream), frame(event))
    field, values = TOLD[client]
    assert transcoder.error.kind == kind
    assert read(client, out).error[field] == values[list(ERRORS).index(kind)]
    assert error["message"] in read(client, out).error["message"]


def test_an_error_does_not_repeat_a_signature():
    signature = signatures.gpt()
    out, transcoder = run("chat", "claude", frame({"error": {"message": f"The content {signature} is bad"}}))
    assert (
        signature.encode() not in out and signature not in repr(transcoder.error) and "is bad" in str(transcoder.error)
    )


@pytest.mark.parametrize(
    "message",
    [
        *REFUSALS.values(),
        "Function call is missing a thought_signature in functionCall parts.",
        "Thought signature is not valid.",
        "invalid_encrypted_content",
        "messages.1.content.0.thinking.signature: Field required",
        "Invalid `data` in `redacted_thinking` block",
        "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified",
        "When providing `thinking` or `redacted_thinking` blocks, the blocks must match the parameters",
        "Your request contains encrypted reasoning or compaction content that was produced under a different model.",
        "Encrypted content cannot be used in a different region from the one that created it.",
        "The requested item was created under a different Azure OpenAI resource.",
        "Item 'rs_01' of type 'reasoning' was provided without its required following item.",
        "Item 'fc_01' of type 'function_call' was provided without its required 'reasoning' item: 'rs_01'.",
        json.dumps({"error": {"message": "Corrupted thought signature."}}),
    ],
)
def test_a_refused_signature_is_recognised(message):
    body = json.dumps({"error": {"message": message}}).encode()
    assert is_signature_refusal(400, body) and not is_signature_refusal(500, body)


@pytest.mark.parametrize(
    ("status", "body"), [(400, b"prompt is too long"), (403, b"Invalid request signature"), (400, b"\xff"), (400, b"")]
)
def test_other_refusals_are_not(status, body):
    assert not is_signature_refusal(status, body)


@pytest.mark.parametrize(
    "message",
    ["Invalid schema for function 'sign': 'signature' is no object", "Tool add_signature is missing", "No signature"],
)
def test_the_word_signature_is_not_enough(message):
    assert not is_signature_refusal(400, json.dumps({"error": {"type": "invalid_request_error", "message": message}}))


DETAIL = {"detail": [{"loc": ["body", "seed"], "msg": "No such field", "input": "private"}]}


@pytest.mark.parametrize(
    ("body", "wording"),
    [
        (DETAIL, "body.seed: No such field"),
        ({"object": "error", "message": DETAIL}, "body.seed: No such field"),
        ({"error": {"message": json.dumps(DETAIL)}}, "body.seed: No such field"),
        ({"code": 401, "msg": "No."}, "No."),
        ([{"error": {"message": "No."}}], "No."),
        ({"error": "Bad Request", "message": "No."}, "No.: Bad Request"),
        ({"error": {"message": "Failed", "metadata": {"raw": '{"error": {"message": "No."}}'}}}, "Failed: No."),
        ({"base_resp": {"status_code": 2013, "status_msg": "No."}}, "No."),
        ({"error": {"message": "[1, 2] is too short"}}, "[1, 2] is too short"),
        ({"why": "No."}, 'the upstream failed: {"why":"No."}'),
        (b"no <eos> token", "the upstream answered HTTP 422: no <eos> token"),
        (b"<html><h1>No.</h1></html>", "the upstream answered HTTP 422: No."),
    ],
)
def test_wording_is_kept_whatever_its_shape(body, wording):
    assert http_error(422, body if isinstance(body, bytes) else json.dumps(body).encode()).message == wording


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (400, "This model's maximum prompt length is 8 but the request contains 9 tokens.", "context_overflow"),
        (500, "the request exceeds the available context size", "context_overflow"),
        (400, "Your request exceeded model token limit: 8", "context_overflow"),
        (400, "Range of input length should be [1, 8]", "context_overflow"),
        (400, {"code": "model_max_prompt_tokens_exceeded"}, "context_overflow"),
        (400, {"message": "Failed", "metadata": {"raw": "prompt is too long"}}, "context_overflow"),
        (400, "Input exceeds the max input token limit", "context_overflow"),
        (400, "total tokens exceeds the model's max of 4096", "context_overflow"),
        (None, {"code": "gateway_timeout"}, "timeout"),
        (None, {"code": "service_unavailable"}, "overloaded"),
        (None, "Too many tokens, please wait before trying again.", "rate_limit"),
        (429, "Too many tokens. Reduce the length of the prompt.", "rate_limit"),
        (413, "Limit on tokens per minute (TPM): reduce the length of the messages", "too_large"),
        (400, "max_tokens: 9 > 8, which is the maximum allowed number of output tokens", "invalid_request"),
        (429, {"status": "RESOURCE_EXHAUSTED", "message": "You exceeded your current quota"}, "rate_limit"),
        (429, {"details": [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}]}, "quota"),
        (429, {"type": "insufficient_quota"}, "quota"),
        (400, "Your credit balance is too low", "quota"),
        (None, {"code": "image_too_large"}, "invalid_request"),
        (None, {"code": "429"}, "rate_limit"),
        (999, "denied", "server"),
    ],
)
def test_the_kind_is_recognised(status, error, kind):
    assert upstream_error({"error": error}, status).kind == kind


def test_an_overflow_is_never_a_server_error():
    assert http_error(500, b"context size exceeded").status == 400


@pytest.mark.parametrize(
    "name", ["throttlingException", "ThrottlingException:http://aws.example/", "a#ThrottlingException"]
)
def test_bedrock_names_the_kind_beside_the_body(name):
    assert upstream_error({"message": "No."}, exception=name).kind == "rate_limit"


@pytest.mark.parametrize(("delay", "seconds"), [("21s", 21), ("0.5s", 0.5), ("-1s", None), ("9" * 400 + "s", None)])
def test_geminis_retry_delay_is_read(delay, seconds):
    assert upstream_error({"error": {"code": 429, "details": [{"retryDelay": delay}]}}).retry_after == seconds
