"""Checking the signatures and calls in a history."""

import json

import pytest

from streamsig.signature import SENTINEL, check_history
from tests.support.gemini_history import MISPLACED_SIGNATURE, SIGNED_PART, call_part, history_body, response_part
from tests.support.signatures import UUID, b64, cais, claude, shapeless


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            [
                [call_part(**SIGNED_PART), call_part("g")],
                [response_part(), response_part("g")],
                [call_part(thoughtSignature=SENTINEL)],
            ],
            [],
        ),
        (
            [[call_part(thoughtSignature=SENTINEL), call_part(thoughtSignature=SENTINEL)]],
            [("contents[1].parts[1].thoughtSignature", "sentinel")],
        ),
        ([[{"text": "a", "thought_signature": SENTINEL}]], [("contents[1].parts[0].thought_signature", "sentinel")]),
        *(
            ([[call_part(thoughtSignature=bad)]], [("contents[1].parts[0].thoughtSignature", "shape")])
            for bad in ("no base64!", cais(), shapeless(), b64(UUID))
        ),
        ([[{"text": "a", "thoughtSignature": ""}]], [("contents[1].parts[0].thoughtSignature", "shape")]),
        ([[call_part(), call_part(**SIGNED_PART)]], [("contents[1].parts[0]", "replay")]),
        ([[call_part(**SIGNED_PART)], [response_part(**SIGNED_PART)]], [("contents[2].parts[0]", "replay")]),
        ([[call_part(**SIGNED_PART), call_part("g")], [response_part()]], [("contents[1].parts[1]", "pairing")]),
        (
            [[call_part(**SIGNED_PART)], [response_part("g")]],
            [("contents[1].parts[0]", "pairing"), ("contents[2].parts[0]", "pairing")],
        ),
        (
            [[call_part(**SIGNED_PART), call_part("g")], [response_part("g"), response_part()]],
            [("contents[2].parts[0]", "pairing"), ("contents[2].parts[1]", "pairing")],
        ),
        (
            [
                [{"functionCall": {"name": "f", "id": "1"}} | SIGNED_PART],
                [{"functionResponse": {"name": "g", "id": "1"}}],
            ],
            [("contents[2].parts[0]", "pairing")],
        ),
        (
            [[{"functionCall": {"name": "f", "id": "1"}} | SIGNED_PART], [response_part()]],
            [("contents[2].parts[0]", "pairing")],
        ),
        ([[call_part(**SIGNED_PART), response_part()]], [("contents[1].parts[1]", "pairing")]),
        ([[{"text": "a"}], [response_part()]], [("contents[2].parts[0]", "pairing")]),
        ([[call_part(**MISPLACED_SIGNATURE)]], [("contents[1].parts[0]", "compatibility")]),
    ],
)
def test_geminis_five_tiers(steps, expected):
    assert [(finding.path, finding.tier) for finding in check_history(history_body(*steps), "gemini")] == expected
    enveloped = check_history(b'{"request":%b}' % history_body(*steps), "gemini")
    assert [finding.path for finding in enveloped] == [f"request.{path}" for path, _ in expected]


def test_a_claude_history_names_message_and_block():
    blocks = [
        {"type": "redacted_thinking", "data": "any"},
        {"type": "thinking", "thinking": "", "signature": claude()[:-8]},
        {"type": "tool_use", "id": "a", "name": "f"},
    ]
    results = [{"type": "tool_result", "tool_use_id": "b"}]
    body = json.dumps(
        {"messages": [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]}
    ).encode()
    found = [(finding.path, finding.tier) for finding in check_history(body, "claude", depth="strict")]
    assert found == [
        ("messages[0].content[1].signature", "shape"),
        ("messages[0]", "pairing"),
        ("messages[1]", "pairing"),
    ]
    assert len(check_history(body, "claude")) == 2


@pytest.mark.parametrize(
    ("history", "faulty"),
    [
        ("calls:a,b result:b result:a", []),
        ("calls:a", []),
        ("calls:a,b result:a", [0]),
        ("calls:a text: result:a", [0, 2]),
        ("calls:a result:a result:a", [2]),
        ("calls:a,a result:a result:a", [2]),
        ("calls:a result:b", [1]),
    ],
)
def test_each_result_must_directly_follow_the_call_of_its_id(history, faulty):
    def message(kind, ids):
        calls = [{"id": call_id, "function": {"name": "f"}} for call_id in ids.split(",")]
        return {
            "calls": {"role": "assistant", "tool_calls": calls},
            "result": {"role": "tool", "tool_call_id": ids, "name": "f", "content": "done"},
            "text": {"role": "user", "content": "wait"},
        }[kind]

    body = json.dumps({"messages": [message(*word.split(":")) for word in history.split()]}).encode()
    assert [finding.path for finding in check_history(body, "chat")] == [f"messages[{at}]" for at in faulty]
