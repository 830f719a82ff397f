"""Missing and changed reasoning in requests that keep their protocol, and references to stored state."""

import json

import pytest

from streamsig import RequestError, error_body, translate_request
from streamsig.signature import without_carried_reasoning
from tests.support.long_ids import CARRIERS, GEMINI, THINKING, history
from tests.support.requests import translate, user
from tests.support.streams import MODELS

LOOSE = {"prefix_mismatch_behavior": "drop_block"}
UNSIGNED_ITEM = {"type": "reasoning", "id": "rs_1", "summary": []}


def native(request, protocol, model):
    raw = json.dumps(request).encode()
    return raw, translate_request(raw, client=protocol, upstream=protocol, requested_model=model)


@pytest.mark.parametrize(
    ("protocol", "model", "fields"),
    [
        ("claude", MODELS["claude"], {"thinking": {"type": "enabled", "budget_tokens": 2000}}),
        ("gemini", MODELS["gemini"], {}),
        ("chat", MODELS["gemini"], {}),
        ("responses", MODELS["responses"], {"store": False, "input": [user("U"), UNSIGNED_ITEM, user("U")]}),
    ],
)
def test_a_missing_signature_is_noted_and_the_request_is_untouched(protocol, model, fields):
    raw, turn = native(history(protocol, "c1") | fields, protocol, model)
    assert (turn.body, [note.code for note in turn.notes]) == (raw, ["signature_missing"])


@pytest.mark.parametrize("protocol", ["claude", "gemini", "chat", "responses"])
def test_nothing_is_missing_where_no_signature_is_expected(protocol):
    model = MODELS["claude"] if protocol == "claude" else "gemini-2.0-flash"
    assert native(history(protocol, "c1"), protocol, model)[1].notes == []


def claudes_history(first_block, **fields):
    steps = [{"role": "assistant", "content": [b, {"type": "text", "text": "A"}]} for b in (first_block, THINKING)]
    return {"messages": [user("U"), steps[0], user("U"), steps[1], user("U")]} | fields


FOREIGN = THINKING | {"signature": CARRIERS["gemini"]}
STRICT = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "error"}}


@pytest.mark.parametrize(
    ("request_", "model", "thinking"),
    [
        (claudes_history(FOREIGN), "claude-opus-5-5", {"type": "adaptive", "block_binding": LOOSE}),
        (claudes_history(FOREIGN, thinking=STRICT), "claude-opus-5-5", STRICT),
        (claudes_history(THINKING), "claude-opus-5-5", None),
        (claudes_history(FOREIGN), MODELS["claude"], None),
    ],
)
def test_only_a_history_that_we_changed_loosens_the_binding(request_, model, thinking):
    _, turn = native(request_, "claude", model)
    assert json.loads(turn.body).get("thinking") == thinking


def test_a_cleaned_history_needs_no_beta_header():
    cleaned = without_carried_reasoning(json.dumps(claudes_history(FOREIGN, model="claude-opus-5-5")).encode())
    assert "thinking" not in json.loads(cleaned)


@pytest.mark.parametrize(("index", "signed_part"), [(0, 0), (1, 1)])
def test_reasoning_that_a_client_moved_to_the_front_still_signs_its_own_part(index, signed_part):
    request = history("responses", "c1")
    item = {"type": "reasoning", "id": f"rs_abc_{index}", "summary": [], "encrypted_content": CARRIERS["gemini"]}
    request["input"].insert(1, item)
    parts = translate(request, "responses", "gemini")[0]["contents"][1]["parts"]
    assert parts[signed_part]["thoughtSignature"] == GEMINI


def test_two_signatures_for_one_call_are_noted():
    request = history("chat", "c1")
    entry = {"type": "reasoning.encrypted", "format": "google-gemini-v1", "id": "c1", "data": GEMINI}
    request["messages"][1]["reasoning_details"] = [entry]
    request["messages"][1]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "b3RoZXI="}}
    body, turn = translate(request, "chat", "gemini")
    assert body["contents"][1]["parts"][-1]["thoughtSignature"] == GEMINI
    assert [note.code for note in turn.notes] == ["signature_dropped"]


@pytest.mark.parametrize(
    ("fields", "wording"),
    [
        ({"previous_response_id": "resp_1"}, "Previous response with id 'resp_1' not found."),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "Item with id 'msg_1' not found."),
    ],
)
def test_an_error_about_stored_state_has_openais_wording_and_names_the_setting(fields, wording):
    with pytest.raises(RequestError) as caught:
        translate({"input": "U"} | fields, "responses", "claude")
    message = json.loads(error_body(caught.value, "responses"))["error"]["message"]
    assert message.startswith(wording) and "`store` to false" in message


def test_a_request_in_another_protocol_is_rejected_for_its_missing_history():
    with pytest.raises(RequestError, match="contents: is required"):
        translate(history("claude", "c1"), "gemini", "chat")
