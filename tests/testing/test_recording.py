"""Recording exchanges, and replaying the folder."""

import json
import stat
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from streamsig.gateway.incoming import Incoming
from streamsig.gateway.recorder import OriginalRequest, Recorder
from streamsig.gateway.secrets import Secrets
from streamsig.http import Transport, Upstream, sdk_client
from streamsig.testing import Answer, NotRecordedError, ReplayTransport, record_once
from streamsig.testing.serving import replayed
from tests.support.archives import BINARY_FRAMES, URLS
from tests.support.clients import CLIENTS
from tests.support.http import HELLO
from tests.support.reading import read
from tests.support.streams import Say, Use, stream, whole

KEY = "made-up-and-secret"
CHAT = Upstream("chat", "http://127.0.0.1:9/v1?key=in-the-query", "m", api_key=KEY)
ORIGINAL = OriginalRequest(Incoming("POST", "/v1/messages", "", {}), "m", b"{}")


def ask(gateway, words, path="/v1/messages", **fields):
    body = HELLO | {"messages": [{"role": "user", "content": words}]} | fields
    return httpx.Client(transport=gateway).post(f"http://any{path}", json=body)


def echo(request):
    words = json.loads(request.content)["messages"][0]["content"]
    if words == "refuse":
        return httpx.Response(429, json={"error": {"message": KEY}}, headers={"retry-after": "7", "set-cookie": "a=b"})
    if words == "unreachable":
        raise httpx.ConnectError("refused")
    return httpx.Response(200, content=stream("chat", [Say(words)]))


def recording(folder, transport=None, upstreams=CHAT):
    return Transport(upstreams, transport=transport or httpx.MockTransport(echo), record=folder)


def replaying(folder):
    return Transport(CHAT, transport=ReplayTransport(folder))


def test_concurrent_requests_replay_with_their_own_answers(tmp_path):
    words, gateway = [f"word {number}" for number in range(24)], recording(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda one: ask(gateway, one), words))
        gateway = replaying(tmp_path)
        assert list(pool.map(lambda one: read("claude", ask(gateway, one).content).text, words[::-1])) == words[::-1]


def test_errors_are_recorded_without_secrets(tmp_path):
    assert [ask(recording(tmp_path), words).status_code for words in ("refuse", "unreachable")] == [429, 502]
    for path in tmp_path.iterdir():
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert not any(secret in path.read_text() for secret in (KEY, "in-the-query", "a=b"))
    refusal = ask(replaying(tmp_path), "refuse")
    assert (refusal.status_code, refusal.headers["retry-after"]) == (429, "7")
    assert "refused" in ask(replaying(tmp_path), "unreachable").text


def test_a_stream_that_breaks_is_replayed_as_it_broke(tmp_path):
    breaking = ReplayTransport(Answer(stream("chat", [Say("so far and further")], size=3), fault="reset"))
    for response in ask(recording(tmp_path, breaking), "Hi"), ask(replaying(tmp_path), "Hi"):
        assert b'"so "' in response.content and b"the connection was reset" in response.content


def test_a_request_that_was_recorded_twice_gets_its_answers_in_order(tmp_path):
    gateway = recording(tmp_path, ReplayTransport(Answer(b"{}", status=429), stream("chat", [Say("a")])))
    assert [ask(gateway, "Hi").status_code for _ in range(2)] == [429, 200]
    gateway = replaying(tmp_path)
    assert [ask(gateway, "Hi").status_code for _ in range(3)] == [429, 200, 200]


def test_a_count_of_tokens_is_replayed(tmp_path):
    upstream, path = Upstream("claude", api_key=KEY), "/v1/messages/count_tokens"
    counting = httpx.MockTransport(lambda _: httpx.Response(200, json={"input_tokens": 7}))
    ask(recording(tmp_path, counting, upstream), "Hi", path)
    gateway = Transport(upstream, transport=ReplayTransport(tmp_path))
    assert (ask(gateway, "Hi", path).json(), ask(gateway, "Ho", path).status_code) == ({"input_tokens": 7}, 404)


def test_a_changed_request_fails_with_the_nearest_difference(tmp_path):
    for words in ("Name a river.", "What is the weather in Kyoto?"):
        ask(recording(tmp_path), words)
    response = ask(replaying(tmp_path), "What is the weather in Osaka?")
    assert response.status_code == 400
    difference = 'messages[0].content: recorded "What is the weather in Kyoto?", sent "What is the weather in Osaka?"'
    assert difference in response.json()["error"]["message"]
    with pytest.raises(NotRecordedError, match="not recorded"):
        httpx.Client(transport=ReplayTransport(tmp_path)).post(URLS["gemini"], content=b"?")


@pytest.mark.parametrize(
    ("media_type", "body"),
    [("text/event-stream", 'é😀"\\\r\n'.encode() + b"\xff\xf0\x9f"), ("application/octet-stream", BINARY_FRAMES)],
)
def test_the_file_holds_the_exact_bytes_after_every_write(tmp_path, media_type, body):
    recorder = Recorder(tmp_path, URLS["chat"], b"{}", Secrets(), ORIGINAL)
    recorder.begin(200, {"content-type": media_type})
    for end in range(1, len(body) + 1):
        recorder.write(body[end - 1 : end])
        assert httpx.Client(transport=ReplayTransport(tmp_path)).post(URLS["chat"], json={}).content == body[:end]


def test_recording_takes_flat_memory(tmp_path):
    recorder = Recorder(tmp_path, URLS["chat"], b"{}", Secrets(), ORIGINAL)
    recorder.begin(200, {})
    tracemalloc.start()
    for _ in range(500):
        recorder.write(b"x" * 10_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000 and next(tmp_path.iterdir()).stat().st_size > 5_000_000


def test_a_folder_of_bare_bodies_replays_in_the_order_of_its_names(tmp_path):
    (tmp_path / "20260101T000000.000001-chat-0a1b2c.sse").write_bytes(stream("chat", [Say("one")]))
    (tmp_path / "20260101T000000.000002-chat-0a1b2c.sse").write_bytes(b"data: {")
    (tmp_path / "20260101T000001.000000-chat-ffffff.json").write_text(json.dumps(whole("chat", [Say("two")])))
    for is_mixed in (False, True):
        if is_mixed:
            ask(recording(tmp_path), "new")
        gateway = replaying(tmp_path)
        assert not is_mixed or read("claude", ask(gateway, "new").content).text == "new"
        one, cut, two = (ask(gateway, "any").content for _ in range(3))
        assert (read("claude", one).text, b"event: error" in cut, read("claude", two).text) == ("one", True, "two")


def test_serving_a_folder_finds_its_upstreams(tmp_path):
    upstreams = [Upstream("gemini", model="gemini-3-pro", api_key="", match=("fast",)), Upstream("chat", api_key="")]
    gateway = recording(tmp_path, ReplayTransport(stream("gemini", [Say("a")]), stream("chat", [Say("b")])), upstreams)
    models = ("fast", "gpt-5")
    assert [read("claude", ask(gateway, "Hi", model=model).content).text for model in models] == ["a", "b"]
    upstreams, transport = replayed([tmp_path])
    gateway = Transport(upstreams, transport=transport)
    assert [read("claude", ask(gateway, "Hi", model=model).content).text for model in models[::-1]] == ["b", "a"]


def tool_loop(client, upstream, streams=True, **settings):
    """Return the history of a loop of three turns."""
    agent, http = CLIENTS[client](), sdk_client(Upstream(upstream, model="m", api_key=KEY), **settings)
    agent.say("What is the weather?")
    while agent.step("m", "http://127.0.0.1", http, streams):
        pass
    return str(agent.history)


def upstream_without_call_ids(upstream):
    turns = [Use("", "weather", {"city": "a"})], [Use("", "weather", {"city": "b"})], [Say("Sunny.")]
    bodies = [stream(upstream, blocks) for blocks in turns]
    return httpx.MockTransport(lambda _: httpx.Response(200, content=bodies.pop(0)))


@pytest.mark.parametrize("client", ["claude", "responses"])
def test_a_tool_loop_with_made_up_ids_replays_the_same_each_time(tmp_path, client):
    live = tool_loop(client, "chat", transport=upstream_without_call_ids("chat"), record=tmp_path)
    first, second = (tool_loop(client, "chat", transport=ReplayTransport(tmp_path)) for _ in range(2))
    assert first == second != live and "Sunny." in first and "call_ss_" in first


@pytest.mark.parametrize("upstream", ["chat", "gemini"])
def test_record_once_calls_the_upstream_only_in_the_first_run(tmp_path, upstream):
    transport = upstream_without_call_ids(upstream)  # it has answers for one run
    runs = [tool_loop("claude", upstream, **record_once(tmp_path / "new", transport=transport)) for _ in range(3)]
    assert runs[0] == runs[1] == runs[2] and "Sunny." in runs[0]


@pytest.mark.parametrize(("first", "statuses"), [(401, [401, 200, 200]), (None, [502, 200, 200]), (400, [400] * 3)])
def test_record_once_replaces_a_run_that_never_reached_a_model(tmp_path, first, statuses):
    def fail(request):
        if first is None:
            raise httpx.ConnectError("no network")
        return httpx.Response(first, json={"error": {"message": "No."}})

    transports = [httpx.MockTransport(fail), ReplayTransport(stream("chat", [Say("one")])), httpx.MockTransport(fail)]
    answers = [ask(Transport(CHAT, **record_once(tmp_path, transport=one)), "Hi") for one in transports]
    assert [answer.status_code for answer in answers] == statuses
    assert len({recording.client.id for recording in ReplayTransport(tmp_path).recordings}) == 1


def test_record_once_never_deletes_a_file_that_the_user_named(tmp_path):
    ask(Transport(CHAT, record=tmp_path, transport=httpx.MockTransport(lambda _: httpx.Response(401))), "Hi")
    next(tmp_path.iterdir()).rename(tmp_path / "wrong-key.har")
    assert ask(Transport(CHAT, **record_once(tmp_path)), "Hi").status_code == 401


@pytest.mark.parametrize("status", [200, 429])
@pytest.mark.parametrize(
    "upstream",
    [
        Upstream("gemini", model="m", api_key=KEY),
        Upstream("gemini", model="m", api_key=KEY, provider="vertex", project="p"),
        Upstream("gemini", model="m", api_key=KEY, provider="antigravity", project="p"),
        Upstream("claude", model="m", api_key=KEY, provider="vertex", project="p"),
        Upstream("claude", model="m", api_key=KEY, provider="bedrock", region="eu-west-1"),
    ],
    ids=lambda upstream: f"{upstream.provider}-{upstream.protocol}",
)
@pytest.mark.parametrize("path", ["/v1/messages", "/v1/messages/count_tokens"])
def test_counts_and_errors_replay_at_any_providers_path(tmp_path, upstream, path, status):
    counts = {"input_tokens": 7, "inputTokens": 7, "totalTokens": 7}
    body = counts if status == 200 and "count" in path else {"error": {"message": "Slow down."}}
    mock = httpx.MockTransport(lambda _: httpx.Response(status, json=body))
    live = ask(Transport(upstream, transport=mock, record=tmp_path), "Hi", path, stream=False)
    again = ask(Transport(upstream, transport=ReplayTransport(tmp_path)), "Hi", path, stream=False)
    assert (again.status_code, again.json()) == (live.status_code, live.json())
    assert live.json() == {"input_tokens": 7} if body is counts else "Slow down." in live.text


def test_an_error_after_a_mended_opening_replays_with_the_same_ids():
    def replayed_once():
        refusal = b'data: {"error": {"message": "Unsupported parameter: \'top_p\'"}}\n\n'
        replay = ReplayTransport(refusal, Answer(b'{"error": {"message": "Busy."}}', status=503))
        body = {"model": "m", "input": "Hi", "stream": True, "top_p": 0.5}
        return httpx.Client(transport=Transport(CHAT, transport=replay)).post(URLS["responses"], json=body).text

    assert replayed_once() == replayed_once() and "response.failed" in replayed_once()
