"""Claude models behind Antigravity's Gemini API."""

import json

import pytest

from streamsig import translate_request
from tests.support import signatures
from tests.support.clients import next_request
from tests.support.reading import FOLDER
from tests.support.requests import RICH, translate, user
from tests.support.streams import PROTOCOLS


@pytest.mark.parametrize("client", PROTOCOLS)
def test_claude_behind_antigravity(client):
    options = {
        "client": client,
        "upstream": "gemini",
        "model": "claude-sonnet-4-6",
        "antigravity": True,
        "project": "p",
    }
    transcoder = translate_request(json.dumps(RICH[client]).encode(), **options).transcoder()
    out = transcoder.feed((FOLDER / "gemini/antigravity-claude.sse").read_bytes()) + transcoder.close()
    body = json.loads(translate_request(next_request(client, out), **options).body)
    assert (body["model"], body["project"]) == ("claude-sonnet-4-6", "p")
    _, step, responses = (content["parts"] for content in body["request"]["contents"])
    thought = {"thought": True, "text": "One lookup will do.", "thoughtSignature": signatures.antigravity(5)}
    assert step == [thought, {"functionCall": {"id": "toolu_vrtx_01", "name": "weather", "args": {"city": "Kyoto"}}}]
    assert responses[0]["functionResponse"]["id"] == "toolu_vrtx_01"
    assert (
        signatures.antigravity(5).encode()
        not in translate_request(next_request(client, out), **options | {"model": "gemini-3-pro"}).body
    )


def test_antigravitys_rules_for_a_claude_model():
    def thinking(text, signature):
        return {"type": "thinking", "thinking": text, "signature": signature}

    e_form = signatures.claude(channel={2: 2})
    blocks = [
        thinking("a", "gemini:"),
        thinking("", f"gemini-next:{e_form}"),
        thinking("", f"gemini:{signatures.antigravity(1)}"),
        thinking("b", f"gemini:{signatures.gemini()}"),
    ]
    blocks += [{"type": "tool_use", "id": "call_ss_1", "name": "f", "input": {}}, {"type": "text", "text": "late"}]
    body, _ = translate(
        {"messages": [user("U"), {"role": "assistant", "content": blocks}]},
        "claude",
        "gemini",
        "claude-opus-4-6",
        antigravity=True,
    )
    assert body["request"]["contents"][1]["parts"] == [
        {"thought": True, "text": "a", "thoughtSignature": signatures.b64(e_form)},
        {"text": "late"},
        {"functionCall": {"id": "call_ss_1", "name": "f", "args": {}}},
    ]
