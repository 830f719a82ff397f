"""Reading an upstream's error and passing it to the client."""

import json

import pytest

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
        "chat": {"code": 400, "message": "This endpoint's maximum context length is 8 tokens."},
    },
    "rate_limit": {
        "claude": {"type": "rate_limit_error", "message": "Slow."},
        "gemini": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Slow."},
        "responses": {"code": "rate_limit_exceeded", "message": "Slow."},
        "chat": {"code": 429, "message": "Slow."},
    },
    "overloaded": {
        "claude": {"type": "overloaded_error", "message": "Busy."},
        "gemini": {"code": 503, "status": "UNAVAILABLE", "message": "Busy."},
        "responses": {"code": "server_is_overloaded", "message": "Busy."},
        "chat": {"code": 503, "message": "Busy."},
    },
}


TOLD = {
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
