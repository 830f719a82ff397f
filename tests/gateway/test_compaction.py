"""A compaction is relayed where the upstream has it, and is a request for a summary elsewhere."""

import json

import httpx
import pytest

from streamsig.http import Upstream
from tests.support.gateways import Gateway, fine, refused

USER = {"role": "user", "content": "Where is the parcel?"}
TRIGGER = {"type": "compaction_trigger"}
OPENAI = Upstream("responses", model="gpt-5.5", api_key="made-up-key")
COMPACTED = {
    "object": "response.compaction",
    "output": [{"type": "compaction", "id": "cmp_1", "encrypted_content": "gAAAA"}],
    "usage": {"input_tokens": 70, "output_tokens": 9},
}


def compact(gateway, message=USER):
    client = httpx.Client(transport=gateway.transport)
    return client.post("http://localhost/v1/responses/compact", json={"model": "m", "input": [message]})


def summary_in(output):
    (item,) = (item for item in output if item["type"] == "compaction")
    return item["encrypted_content"].startswith("summary:")


@pytest.mark.parametrize("protocol", ["claude", "gemini", "chat", "responses"])
def test_an_upstream_without_compaction_is_asked_for_a_summary(protocol):
    gateway = Gateway(Upstream(protocol, "http://127.0.0.1:9", "local", api_key=""), lambda _: fine(protocol))
    answer = compact(gateway).json()
    assert answer["object"] == "response.compaction" and summary_in(answer["output"])
    assert USER["content"] in json.dumps(answer["output"]) and "compact" not in gateway.sent[0].url.path


def test_an_upstream_with_compaction_gets_the_request():
    gateway = Gateway(OPENAI, lambda _: httpx.Response(200, json=COMPACTED))
    assert compact(gateway).json() == COMPACTED and gateway.reports[0].usage.total_tokens == 79
    assert gateway.sent[0].url.path == "/v1/responses/compact"
    assert gateway.bodies == [{"model": "gpt-5.5", "input": [USER]}]


@pytest.mark.parametrize("body", [{}, {"error": {"message": "No, made-up-key."}}, COMPACTED | {"output": []}])
def test_an_answer_without_output_is_no_compaction(body):
    response = compact(Gateway(OPENAI, lambda _: httpx.Response(200, json=body)))
    assert response.status_code == 502 and "made-up-key" not in response.text


@pytest.mark.parametrize("status", [404, 405, 501])
def test_a_missing_path_is_mended_and_remembered(status):
    def answer(request):
        return httpx.Response(status, text="No") if request.url.path.endswith("compact") else fine("responses")

    gateway = Gateway(OPENAI, answer)
    assert summary_in(compact(gateway).json()["output"]) and summary_in(compact(gateway).json()["output"])
    assert [request.url.path for request in gateway.sent] == ["/v1/responses/compact", "/v1/responses", "/v1/responses"]


@pytest.mark.parametrize("wording", ["Invalid value: 'compaction_trigger'.", "input[1]: did not match any variant"])
def test_a_refused_trigger_is_mended(wording):
    gateway = Gateway(OPENAI, lambda sent: refused(wording) if b"_trigger" in sent.content else fine("responses"))
    response = gateway.ask("responses", input=[USER, TRIGGER])
    assert "summary:" in response.text and len(gateway.sent) == 2


@pytest.mark.parametrize("status", [401, 429, 500])
def test_other_failures_are_not_taken_for_a_refusal(status):
    gateway = Gateway(OPENAI, lambda _: refused("No.", status))
    assert compact(gateway).status_code == status and len(gateway.sent) == 1


def test_a_refusal_of_another_request_changes_nothing():
    gateway = Gateway(OPENAI, lambda _: refused("No."))
    automatic = [{"type": "compaction", "compact_threshold": 9000}]
    assert gateway.ask("responses", context_management=automatic).status_code == 400
    assert all(body["context_management"] == automatic for body in gateway.bodies)


def test_the_upstreams_own_compaction_still_goes_back_after_a_mend():
    gateway = Gateway(OPENAI, lambda sent: refused("No.", 404) if "compact" in sent.url.path else fine("responses"))
    assert compact(gateway).is_success and gateway.ask("responses", input=[*COMPACTED["output"], USER]).is_success
    assert gateway.bodies[-1]["input"][0] == COMPACTED["output"][0]


def test_claudes_refused_compaction_is_mended():
    upstream = Upstream("claude", model="claude-sonnet-5", api_key="made-up-key")
    wording = "compaction: Extra inputs are not permitted"
    gateway = Gateway(upstream, lambda sent: refused(wording) if b'"compaction"' in sent.content else fine("claude"))
    assert "summary:" in gateway.ask(compaction={"type": "summarize"}).text and len(gateway.sent) == 2


def test_a_refusal_of_one_history_is_not_remembered_for_another():
    gateway = Gateway(OPENAI, lambda sent: refused("Bad item.") if "compact" in sent.url.path else fine("responses"))
    assert compact(gateway).is_success and compact(gateway, {"role": "user", "content": "Another"}).is_success
    assert [request.url.path for request in gateway.sent] == ["/v1/responses/compact", "/v1/responses"] * 2
