"""Histories with unpaired calls or damaged carriers."""

import json

import pytest

from tests.support import rules, signatures
from tests.support.requests import translate, user
from tests.support.streams import PROTOCOLS


@pytest.mark.parametrize("upstream", ["claude", "gemini", "chat"])
def test_what_a_retry_or_a_cut_history_leaves_behind(upstream):
    dangling = {
        "type": "reasoning",
        "summary": [],
        "encrypted_content": {"claude": "claude:SIGN", "gemini": "gemini:SIGN", "chat": "chat:"}[upstream],
    }
    orphan = {"type": "function_call_output", "call_id": "gone", "output": "kept words"}
    items = [orphan, {"type": "function_call", "call_id": "c", "name": "f", "arguments": '{"cut'}, user("U"), dangling]
    body, turn = translate({"input": items}, "responses", upstream)
    assert rules.CHECKS[upstream](body) == []
    assert all(words in json.dumps(body) for words in ("kept words", "(no result)", "cut"))
    assert {"content_moved", "content_added", "signature_dropped"} <= {note.code for note in turn.notes}


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize(
    "value",
    [
        "c3RyZWFtc2lnOg",
        "c3RyZWFtc2lnO!",
        signatures.b64('streamsig:[["claude:","a"],["chat:%%","b"],["responses:x","c"]]'),
        signatures.b64('streamsig:[["bare","a"]]'),
    ],
)
def test_a_damaged_carrier_is_stripped_with_a_note(upstream, value):
    contents = [
        {"role": role, "parts": [{"text": "T"} | fields]}
        for role, fields in (("user", {}), ("model", {"thoughtSignature": value}), ("user", {}))
    ]
    body, turn = translate({"contents": contents}, "gemini", upstream)
    assert rules.CHECKS[upstream](body) == [] and "signature_dropped" in [note.code for note in turn.notes]
