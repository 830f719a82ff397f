"""The carriers in which clients store signatures."""

import base64
import json

import pytest

from streamsig import signature, translate_request
from streamsig.signature import Carried
from tests.support import signatures
from tests.support.clients import next_request
from tests.support.reading import read_fixture, run, seen_by
from tests.support.signatures import claude
from tests.support.streams import (
    CROSS,
    GEMINI_CALL,
    MODELS,
    Say,
    Think,
    Use,
    chat_turn,
    gemini_turn,
    responses_item,
    responses_of_items,
    sse,
    stream,
)


def test_the_stored_carrier_formats():
    """Clients keep these in their histories, so they must never change."""
    item = responses_item(0, Think("why", "gAAAA=")) | {"id": "rs:1/é"}
    entry = {"type": "reasoning.encrypted", "format": "acme-v1", "index": 0, "data": "D"}
    turns = {
        "gemini": sse(
            *gemini_turn(
                {"thought": True, "text": "a"},
                {"text": "."},
                {"thought": True, "text": "b", "thoughtSignature": "VA=="},
                GEMINI_CALL | {"thoughtSignature": "Tg=="},
            )
        ),
        "responses": sse(*responses_of_items([item])),
        "chat": sse(*chat_turn({"reasoning_content": "a"}, {"content": "."}, {"reasoning_details": [entry]})),
    }
    assert seen_by("claude", "gemini", turns["gemini"]).carriers == ["gemini:", "gemini:VA==", "gemini-next:Tg=="]
    assert seen_by("claude", "responses", turns["responses"]).carriers == ["responses:rs%3A1%2F%C3%A9:gAAAA="]
    stored = "chat:eyJ0eXBlIjoicmVhc29uaW5nLmVuY3J5cHRlZCIsImZvcm1hdCI6ImFjbWUtdjEiLCJpbmRleCI6MCwiZGF0YSI6IkQifQ=="
    assert seen_by("responses", "chat", turns["chat"]).carriers == ["chat:", stored]
    raw = read_fixture("claude/redacted-search.sse")
    *signed, search = seen_by("responses", "claude", raw).carriers
    assert signed == ["claude-redacted:" + signatures.claude(2), "claude:" + signatures.cais(3)]
    blocks = json.loads(base64.urlsafe_b64decode(search.removeprefix("hosted:claude:") + "=="))
    assert [block["type"] for block in blocks] == ["server_tool_use", "web_search_tool_result"]
    (pack,) = seen_by("gemini", "claude", stream("claude", [Think("why", "S"), Say(".")])).carriers
    assert base64.b64decode(pack) == b'streamsig:[["claude:S","why"]]'
    thought, part = seen_by("chat", "gemini", turns["gemini"]).carriers
    place = {"format": "google-gemini-v1", "before": {"text": 1, "calls": 0}}
    assert thought == place | {"type": "reasoning.text", "text": "b", "signature": "VA==", "index": 0}
    assert part == place | {"type": "reasoning.encrypted", "data": "Tg==", "index": 1, "id": part["id"]}


def test_a_client_gets_its_own_vendors_signature_without_prefix():
    assert seen_by("claude", "chat", read_fixture("chat/openrouter-claude.sse")).carriers == [
        "chat:",
        signatures.claude(6),
    ]
    assert seen_by("gemini", "chat", read_fixture("chat/openrouter-gemini.sse")).carriers == [signatures.gemini(7)]
    encrypted = {
        "reasoning_details": [
            {"type": "reasoning.encrypted", "format": "openai-responses-v1", "id": "rs_1", "data": "C"}
        ]
    }
    summary = {"reasoning_details": [{"type": "reasoning.summary", "format": "openai-responses-v1", "summary": "s"}]}
    assert seen_by("responses", "chat", sse(*chat_turn(encrypted))).carriers == ["C"]
    assert seen_by("responses", "chat", sse(*chat_turn(summary, encrypted))).carriers == ["responses:rs_1:C"]


@pytest.mark.parametrize(("upstream", "client"), [pair for pair in CROSS if pair[0] != "chat"])
@pytest.mark.parametrize("vendor", ["claude", "gemini", "responses"])
def test_a_signature_comes_home_whatever_model_the_client_asks_for(upstream, client, vendor):
    signature = signatures.ISSUE[upstream]()
    raw = stream(
        upstream, [Think("why", "" if upstream == "gemini" else signature), Use("c", "weather", {}, signature)]
    )
    request = next_request(client, run(upstream, client, raw)[0])
    turn = translate_request(request, client=client, upstream=upstream, requested_model=MODELS[vendor])
    assert signature.encode() in turn.body and turn.model == MODELS[vendor]


def test_the_carrier_functions():
    assert (signature.claude("S"), signature.gemini_next("S")) == ("claude:S", "gemini-next:S")
    assert (signature.gemini_thought("S"), signature.gemini_thought(None)) == ("gemini:S", "gemini:")
    values = ["gemini:", "gemini-next:S", "claude:S", "claude-redacted:S", "responses:a%3Ab:S:T", "chat:"]
    assert [Carried.parse(value).value for value in values] == values and all(map(signature.is_carried, values))
    assert [signature.is_gemini(value) for value in values] == [True, True, False, False, False, False]
    assert Carried.parse("responses:a%3Ab:S") == Carried(signature.RESPONSES, "S", "a:b")
    assert Carried.parse("S") is None and not signature.is_carried(claude())
