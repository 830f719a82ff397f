"""Bedrock, Vertex and Antigravity. All credentials are made up."""

import base64
import hashlib
import hmac
import json
import sys
import threading

import httpx
import pytest
from botocore.credentials import Credentials as AwsCredentials
from google.auth.credentials import Credentials as GoogleCredentials

from streamsig import Transcoder, UsageError
from streamsig.http import AsyncTransport, Transport, Upstream
from streamsig.testing import ReplayTransport
from streamsig.testing.serving import replayed
from tests.support.http import HELLO
from tests.support.providers import exchange, sent_to
from tests.support.reading import FOLDER, read
from tests.support.streams import Say, gemini_chunk, sse, stream, whole

RUNTIME = "https://bedrock-runtime.eu-west-1.amazonaws.com"
ARN = "arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-sonnet-5"
COUNT = "/v1/messages/count_tokens"
AWS = AwsCredentials("MADEUPID", "made-up-secret", "made-up-session")
BINARY = FOLDER / "bedrock-thinking-tools.bin"


def bedrock(**options):
    return Upstream("claude", **{"provider": "bedrock", "region": "eu-west-1", "api_key": "made-up"} | options)


def vertex(protocol="claude", **options):
    return Upstream(protocol, **{"provider": "vertex", "project": "p", "api_key": "made-up"} | options)


class CountingToken(GoogleCredentials):
    refreshes = 0

    def refresh(self, request):
        self.refreshes += 1
        self.token = f"made-up-{self.refreshes}"


def test_bedrock_streams():
    answer = httpx.Response(200, content=BINARY.read_bytes())
    response, (sent,) = exchange(bedrock(model=ARN), answers=[answer])
    assert sent.url == f"{RUNTIME}/model/{ARN.replace('/', '%2F')}/invoke-with-response-stream"
    assert (sent.headers["authorization"], sent.headers.get("x-api-key")) == ("Bearer made-up", None)
    expected = {"max_tokens": 9, "messages": HELLO["messages"], "anthropic_version": "bedrock-2023-05-31"}
    assert json.loads(sent.content) == expected
    assert read("claude", response.content).text == "Let me check both."


def test_bedrock_answers_whole():
    answer = httpx.Response(200, json=whole("claude", [Say("Yes.")]))
    response, (sent,) = exchange(bedrock(), HELLO | {"stream": False}, path="/v1/chat/completions", answers=[answer])
    assert (sent.url, response.json()["choices"][0]["message"]["content"]) == (f"{RUNTIME}/model/m/invoke", "Yes.")


def test_bedrock_counts():
    request = {"model": "m", "messages": HELLO["messages"]}
    response, (sent,) = exchange(bedrock(), request, path=COUNT, answers=[httpx.Response(200, json={"inputTokens": 7})])
    counted = json.loads(base64.b64decode(json.loads(sent.content)["input"]["invokeModel"]["body"]))
    assert (sent.url, response.json()) == (f"{RUNTIME}/model/m/count-tokens", {"input_tokens": 7})
    assert counted.keys() == {"messages", "max_tokens", "anthropic_version"}


def test_bedrocks_error_is_known_by_its_header():
    headers = {"x-amzn-errortype": "ServiceQuotaExceededException:http://internal.test/"}
    response, _ = exchange(bedrock(), answers=[httpx.Response(400, json={"message": "Enough."}, headers=headers)])
    assert response.json()["error"] == {"type": "rate_limit_error", "message": "Enough."}


def test_a_url_tells_bedrocks_two_apis_for_claude_apart():
    assert sent_to(Upstream("claude", RUNTIME, api_key="k"))[0] == f"{RUNTIME}/model/m/invoke-with-response-stream"
    url, headers, body = sent_to(Upstream("claude", f"{RUNTIME}/anthropic", api_key="k"))
    assert (url, headers["x-api-key"], body) == (f"{RUNTIME}/anthropic/v1/messages", "k", HELLO)


@pytest.mark.parametrize("model", ["..", "../a", "a/b", "arn:a/..", "arn:a/b/c", "a?b", "a#b", "a%2Fb", "a b"])
@pytest.mark.parametrize("upstream", [bedrock(), vertex(), vertex("gemini")], ids=repr)
def test_a_model_name_cannot_change_the_url(upstream, model):
    response, sent = exchange(upstream, HELLO | {"model": model})
    assert (response.status_code, sent) == (400, [])


def test_a_region_from_the_environment_cannot_change_the_host(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "other.test/")
    with pytest.raises(UsageError, match="region"):
        Transport(bedrock(region=None))


def test_betas_and_their_fields_are_filtered():
    betas = "claude-code-20250219, context-1m-2025-08-07,advanced-tool-use-2025-11-20,context-management-2025-06-27"
    system = [{"type": "text", "text": "Rules.", "cache_control": {"type": "ephemeral", "scope": "global"}}]
    request, options = HELLO | {"context_management": {"edits": []}, "system": system}, {"anthropic-beta": betas}
    accepted = ["context-1m-2025-08-07", "tool-search-tool-2025-10-19"]

    _, headers, body = sent_to(bedrock(headers={"anthropic-beta": "mine"}), request, headers=options)
    assert (body["anthropic_beta"], headers.get("anthropic-beta")) == ([*accepted, "mine"], None)
    assert "context_management" not in body and body["system"][0]["cache_control"] == {"type": "ephemeral"}

    _, headers, body = sent_to(vertex(), request, headers=options)
    assert headers["anthropic-beta"].split(",") == ["claude-code-20250219", *accepted, "context-management-2025-06-27"]
    assert "context_management" in body

    _, headers, body = sent_to(Upstream("claude", api_key="k"), request, headers=options)
    assert (headers["anthropic-beta"], body) == (betas, request)


def expected_signature(request, service):
    """Signature Version 4, from AWS's documentation."""
    names = ["host", "x-amz-date", "x-amz-security-token"]
    path = request.url.raw_path.decode().replace("%", "%25").replace(":", "%3A")
    lines = ["POST", path, "", *(f"{name}:{request.headers[name]}" for name in names), "", ";".join(names)]
    canonical = "\n".join([*lines, hashlib.sha256(request.content).hexdigest()])
    time = request.headers["x-amz-date"]
    scope = [time[:8], "eu-west-1", service, "aws4_request"]
    signed = ["AWS4-HMAC-SHA256", time, "/".join(scope), hashlib.sha256(canonical.encode()).hexdigest()]
    key = b"AWS4made-up-secret"
    for part in (*scope, "\n".join(signed)):
        key = hmac.digest(key, part.encode(), "sha256")
    credential = "/".join(["MADEUPID", *scope])
    return f"AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={';'.join(names)}, Signature={key.hex()}"


@pytest.mark.parametrize("provider", ["bedrock", "bedrock-mantle"])
def test_each_attempt_is_signed_over_its_own_body(provider):
    step = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}]}
    step["content"].append({"type": "text", "text": "Yes."})
    request = HELLO | {"messages": [*HELLO["messages"], step, *HELLO["messages"]]}
    refusal = httpx.Response(400, json={"message": "messages.1.content.0: Invalid `signature` in `thinking` block"})
    upstream = bedrock(provider=provider, model=ARN, api_key=None, credentials=AWS)
    response, sent = exchange(upstream, request, answers=[refusal])
    assert response.status_code == 200 and sent[0].content != sent[1].content
    assert [one.headers["authorization"] for one in sent] == [expected_signature(one, provider) for one in sent]


def test_default_credentials_serve_the_clouds_own_host_alone(monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: AWS)
    monkeypatch.setattr("google.auth.default", lambda scopes: (CountingToken(), None))
    assert "/eu-west-1/bedrock/" in sent_to(Upstream("claude", RUNTIME))[1]["authorization"]
    assert sent_to(vertex(api_key=None))[1]["authorization"] == "Bearer made-up-1"
    for cloud in bedrock, vertex:
        assert "authorization" not in sent_to(cloud(api_key=None, base_url="https://other.test"))[1]


def test_missing_credentials_are_named(monkeypatch):
    monkeypatch.setattr("botocore.session.Session.get_credentials", lambda _: None)
    response, sent = exchange(bedrock(api_key=None))
    assert "NoCredentialsError" in response.text and not sent


@pytest.mark.parametrize(
    ("cloud", "library", "extra"), [(bedrock, "botocore", "aws"), (vertex, "google.auth", "google")]
)
def test_a_missing_library_is_named_at_once(monkeypatch, cloud, library, extra):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UsageError, match=f'extra "{extra}"'):
        Transport(cloud(api_key=None))
    Transport(cloud()).close()  # a key needs no library


def test_a_replay_looks_for_no_credentials():
    http = httpx.Client(transport=Transport(bedrock(api_key=None), transport=ReplayTransport(BINARY)))
    assert read("claude", http.post("http://any/v1/messages", json=HELLO).content).text == "Let me check both."


def test_googles_token_is_refreshed_only_when_it_is_not_valid():
    token = CountingToken()
    upstream = vertex(api_key=None, credentials=token)
    assert [sent_to(upstream)[1]["authorization"] for _ in range(2)] == ["Bearer made-up-1"] * 2
    token.token = None
    assert sent_to(upstream)[1]["authorization"] == "Bearer made-up-2"


@pytest.mark.anyio
async def test_a_key_function_runs_off_the_event_loop_or_is_awaited():
    async def awaited():
        return "awaited"

    def blocking():
        return "on-the-loop" if threading.current_thread() is threading.main_thread() else "in-a-thread"

    sent = []
    mock = httpx.MockTransport(
        lambda one: sent.append(one) or httpx.Response(200, content=stream("claude", [Say("a")]))
    )
    for function in awaited, blocking:
        async with httpx.AsyncClient(transport=AsyncTransport(vertex(api_key=function), transport=mock)) as http:
            await http.post("http://any/v1/messages", json=HELLO)
    assert [one.headers["authorization"] for one in sent] == ["Bearer awaited", "Bearer in-a-thread"]


@pytest.mark.parametrize("function", [lambda: {}["MARK"], lambda: None, lambda: "MARK\r\nx: y"])
def test_a_key_function_that_fails_sends_and_reveals_nothing(function, caplog):
    response, sent = exchange(vertex(api_key=function))
    assert response.status_code >= 500 and "key" in response.text and not sent
    assert "MARK" not in response.text + caplog.text


def test_a_fetched_key_is_hidden_in_errors():
    refusal = httpx.Response(401, json={"error": {"message": "made-up-1234 has expired"}})
    response, _ = exchange(vertex(api_key=lambda: "made-up-1234"), answers=[refusal])
    assert "has expired" in response.text and "made-up-1234" not in response.text


@pytest.mark.parametrize(
    ("region", "host"),
    [(None, "aiplatform"), ("eu", "aiplatform.eu.rep"), ("us-east5", "us-east5-aiplatform")],
)
def test_vertex_has_a_host_for_each_region(region, host):
    place = f"projects/p/locations/{region or 'global'}/publishers"
    url, _, body = sent_to(vertex(region=region, model="claude-haiku-4-5@20251001"))
    assert (
        url == f"https://{host}.googleapis.com/v1/{place}/anthropic/models/claude-haiku-4-5@20251001:streamRawPredict"
    )
    assert (body["anthropic_version"], body["stream"], "model" in body) == ("vertex-2023-10-16", True, False)
    url, headers, _ = sent_to(vertex("gemini", region=region))
    assert url == f"https://{host}.googleapis.com/v1beta1/{place}/google/models/m:streamGenerateContent?alt=sse"
    assert headers["authorization"] == "Bearer made-up"


def test_an_express_key_needs_no_project(monkeypatch):
    monkeypatch.setenv("GOOGLE_API_KEY", "made-up")
    root = "https://aiplatform.googleapis.com/v1beta1/publishers/google"
    for upstream in Upstream("gemini", provider="vertex"), Upstream("gemini", root):
        url, headers, _ = sent_to(upstream)
        assert (url, headers["x-goog-api-key"]) == (f"{root}/models/m:streamGenerateContent?alt=sse", "made-up")
    with pytest.raises(UsageError, match="needs a project"):
        Transport(Upstream("claude", provider="vertex"))
    monkeypatch.delenv("GOOGLE_API_KEY")
    with pytest.raises(UsageError, match="needs a project"):
        Transport(Upstream("gemini", provider="vertex"))


@pytest.mark.parametrize(
    ("upstream", "ending", "fields", "answer"),
    [
        (vertex(), "/models/count-tokens:rawPredict", {"model", "messages", "anthropic_version"}, "input_tokens"),
        (vertex("gemini"), "/models/m:countTokens", {"contents"}, "totalTokens"),
        (Upstream("gemini", provider="antigravity"), "/v1internal:countTokens", {"request"}, "totalTokens"),
    ],
)
def test_googles_clouds_count(upstream, ending, fields, answer):
    request = {"model": "m", "messages": HELLO["messages"]}
    response, (sent,) = exchange(upstream, request, path=COUNT, answers=[httpx.Response(200, json={answer: 7})])
    assert (sent.url.path.endswith(ending), json.loads(sent.content).keys()) == (True, fields)
    assert response.json() == {"input_tokens": 7}


def test_antigravity_has_an_envelope_both_ways():
    url, headers, body = sent_to(Upstream("gemini", provider="antigravity", project="p", api_key="made-up"))
    assert url == "https://cloudcode-pa.googleapis.com/v1internal:streamGenerateContent?alt=sse"
    assert (headers["authorization"], body["model"], body["project"]) == ("Bearer made-up", "m", "p")
    wrapped = sse({"response": gemini_chunk({"text": "Yes."})})
    assert read("gemini", Transcoder("gemini", "gemini", provider="antigravity").feed(wrapped)).text == "Yes."


@pytest.mark.parametrize(
    "upstream",
    [bedrock(model=ARN), vertex(), vertex("gemini"), Upstream("gemini", provider="antigravity", project="p")],
    ids=repr,
)
def test_a_recording_of_a_cloud_is_served_again(tmp_path, upstream):
    answers = [httpx.Response(200, content=BINARY.read_bytes())] if upstream.provider == "bedrock" else []
    recorded, _ = exchange(upstream, answers=answers, record=tmp_path)
    upstreams, replay = replayed([str(tmp_path)])
    again = httpx.Client(transport=Transport(upstreams, transport=replay)).post("http://any/v1/messages", json=HELLO)
    assert read("claude", again.content) == read("claude", recorded.content) and again.status_code == 200
