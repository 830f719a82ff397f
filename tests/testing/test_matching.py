"""A recording outlives an upgrade, and replays in any order."""

import json

import httpx
import pytest

from streamsig import UsageError
from streamsig.gateway.secrets import without_credential_fields
from streamsig.http import Transport, Upstream
from streamsig.testing import Answer, NotRecordedError, ReplayTransport, record_once
from tests.support.archives import URLS, cassette, interaction
from tests.support.http import HELLO
from tests.support.reading import read
from tests.support.streams import Say, Use, stream

KEY = "made-up-key-0123456789"
CHAT = Upstream("chat", "http://127.0.0.1:9/v1", "m", api_key=KEY)
GEMINI = Upstream("gemini", "http://127.0.0.1:9", "g", api_key=KEY, fallback=True)
REFUSAL = {"error": {"message": "Unsupported parameter: 'top_p'"}}


def counting():
    """Return an upstream that numbers its answers, and refuses `top_p`."""
    numbers = iter(range(99))

    def answer(request):
        if b"top_p" in request.content:
            return httpx.Response(400, json=REFUSAL)
        protocol = "chat" if "chat" in request.url.path else "gemini"
        return httpx.Response(200, content=stream(protocol, [Say(f"answer {next(numbers)}"), Use("", "f", {})]))

    return httpx.MockTransport(answer)


def asker(folder, upstreams=CHAT, host=None, **options):
    http = httpx.Client(transport=Transport(upstreams, **record_once(folder, transport=host or counting(), **options)))

    def ask(words, headers=None, **fields):
        body = HELLO | {"messages": [{"role": "user", "content": words}]} | fields
        return http.post("http://any/v1/messages", json=body, headers=headers)

    return ask


def edit_files(folder, edit):
    for path in folder.iterdir():
        archive = json.loads(path.read_text())
        edit(archive["log"]["entries"][0])
        path.write_text(json.dumps(archive))


def translate_differently(entry):
    sent = entry["request"]["postData"]
    sent["text"] = json.dumps(json.loads(sent["text"]) | {"max_tokens": 5, "user": "an old default"})


def without_the_client(entry):
    del entry["_client"], entry["_seed"]


def test_another_translation_replays_the_same_bytes_with_a_warning(tmp_path, caplog):
    live = asker(tmp_path)("Hi").content
    assert asker(tmp_path)("Hi").content == live and "differs" not in caplog.text
    edit_files(tmp_path, translate_differently)
    assert asker(tmp_path)("Hi").content == live and b"call_ss_" in live
    assert "the upstream's request differs from the recorded one at max_" in caplog.text


@pytest.mark.parametrize(
    "edits", [[], [translate_differently], [without_the_client], [translate_differently, without_the_client]]
)
def test_runs_with_a_mend_replay_in_any_order(tmp_path, edits):
    ask = asker(tmp_path)
    live = {words: read("claude", ask(words, top_p=0.5).content).text for words in "ABC"}
    for edit in edits:
        edit_files(tmp_path, edit)
    ask = asker(tmp_path)
    assert {words: read("claude", ask(words, top_p=0.5).content).text for words in "CBAC"} == live


def test_a_refusal_that_an_upgrade_no_longer_provokes_is_passed_over(tmp_path):
    asker(tmp_path)("Hi", top_p=0.5)
    edit_files(
        tmp_path, lambda entry: entry["_client"].update(body=entry["_client"]["body"].replace('top_p":0.5', 'top_k":5'))
    )
    edit_files(tmp_path, translate_differently)
    assert read("claude", asker(tmp_path)("Hi", top_k=5).content).text == "answer 0"


@pytest.mark.parametrize("edits", [[], [without_the_client]])
def test_a_mend_that_was_never_tried_gets_the_recorded_refusal(tmp_path, edits):
    asker(tmp_path, host=httpx.MockTransport(lambda _: httpx.Response(400, json=REFUSAL)))("Hi", top_p=0.5)
    for later in sorted(tmp_path.iterdir())[1:]:
        later.unlink()
    for edit in edits:
        edit_files(tmp_path, edit)
    assert "Unsupported parameter" in asker(tmp_path)("Hi", top_p=0.5).text


def test_the_last_of_the_answers_in_order_refuses_each_mend():
    replay = ReplayTransport(Answer(json.dumps(REFUSAL).encode(), status=400))
    http = httpx.Client(transport=Transport(CHAT, transport=replay))
    assert http.post("http://any/v1/messages", json=HELLO | {"top_p": 0.5}).status_code == 400
    assert len(replay.requests) > 1
    with pytest.raises(AssertionError, match="after the last"):
        http.post("http://any/v1/messages", json=HELLO)


def test_the_same_request_twice_gets_each_run_whole(tmp_path):
    for ask in (asker(tmp_path), None):
        ask = ask or asker(tmp_path)
        assert [read("claude", ask("Hi", top_p=0.5).content).text for _ in range(2)] == ["answer 0", "answer 1"]


def test_a_fallback_replays_even_if_the_first_upstream_was_not_asked(tmp_path):
    healthy = counting()
    busy = httpx.MockTransport(lambda sent: httpx.Response(503) if "chat" in sent.url.path else healthy.handler(sent))
    live = asker(tmp_path, [CHAT, GEMINI], busy)("Hi").content
    assert asker(tmp_path, [CHAT, GEMINI])("Hi").content == live
    min(tmp_path.iterdir()).unlink()
    assert asker(tmp_path, [CHAT, GEMINI])("Hi").content == live


def test_a_changed_setting_or_model_is_not_recorded(tmp_path):
    asker(tmp_path)("Hi", temperature=0.5)
    changed = asker(tmp_path)("Hi", temperature=0.7)
    assert changed.status_code == 400 and "temperature: recorded 0.5, sent 0.7" in changed.text
    moved = asker(tmp_path, Upstream("chat", CHAT.base_url, "newer"))("Hi", temperature=0.5)
    assert moved.status_code == 400 and 'model: recorded "m", sent "newer"' in moved.json()["error"]["message"]


@pytest.mark.parametrize("edits", [[], [without_the_client], [translate_differently, without_the_client]])
def test_ignored_text_does_not_count_and_changes_no_id(tmp_path, edits, caplog):
    asker(tmp_path)('On day 1 in "Zürich"\nsun')
    for edit in edits:
        edit_files(tmp_path, edit)
    first = asker(tmp_path)('On day 1 in "Zürich"\nsun').content
    files = [path.read_bytes() for path in tmp_path.iterdir()]
    ask = asker(tmp_path, ignore=[r"\d+", r'(?<="Zürich"\n)\w+'])
    assert ask('On day 22 in "Zürich"\nrain').content == first and b"call_ss_" in first
    assert ask('By day 22 in "Zürich"\nrain').status_code == 400
    assert files == [path.read_bytes() for path in tmp_path.iterdir()]
    assert ("differs from" in caplog.text) == (translate_differently in edits)


@pytest.mark.parametrize("options", [{"mode": "all"}, {"ignore": ["("]}, {"ignore": [7]}])
def test_bad_options_fail_before_anything_is_recorded(tmp_path, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        record_once(tmp_path, **options)


def test_the_mode_none_only_replays(tmp_path):
    missing = asker(tmp_path / "new", mode="none")("Hi")
    assert (missing.status_code, list(tmp_path.iterdir())) == (400, []) and "nothing is recorded" in missing.text
    with pytest.raises(NotRecordedError):
        httpx.Client(transport=record_once(tmp_path, mode="none")["transport"]).post(URLS["chat"])
    asker(tmp_path, host=httpx.MockTransport(lambda _: httpx.Response(401)))("Hi")
    assert asker(tmp_path, mode="none")("Hi").status_code == 401


def test_only_a_replay_does_without_the_variable_of_key_env(tmp_path):
    asker(tmp_path)("Hi")
    unset = Upstream("chat", CHAT.base_url, "m", key_env="NOT_SET_ANYWHERE")
    assert asker(tmp_path, unset)("Hi").status_code == 200
    with pytest.raises(UsageError, match="NOT_SET_ANYWHERE"):
        asker(tmp_path / "new", unset)


def test_no_credential_of_the_client_is_saved_or_compared(tmp_path):
    def ask(mark):
        headers = {"x-api-key": f"own-{mark}-0123456789", "cookie": f"session={mark}"}
        server = {"type": "url", "url": "https://mcp.test", "name": "a", "authorization_token": f"token-{mark}"}
        upstream = Upstream("claude", "http://127.0.0.1:9", api_key=KEY)
        host = httpx.MockTransport(lambda _: httpx.Response(200, content=stream("claude", [Say("Fine")])))
        fields = {"mcp_servers": [server], "extra_headers": {"x-team": mark}}
        return asker(tmp_path, upstream, host)(f"My key is {headers['x-api-key']}", headers, **fields)

    assert ask("FIRST").content == ask("SECOND").content
    [saved] = [path.read_text() for path in tmp_path.iterdir()]
    assert "FIRST" not in saved and "mcp.test" in saved


def test_a_prompt_that_holds_the_upstreams_key_still_replays(tmp_path):
    assert asker(tmp_path)(f"Is {KEY} a key?").content == asker(tmp_path)(f"Is {KEY} a key?").content
    assert KEY not in next(tmp_path.iterdir()).read_text()


def test_a_recording_of_a_replay_keeps_its_ids(tmp_path):
    live = asker(tmp_path, host=ReplayTransport(stream("chat", [Use("", "f", {})])))("Hi").content
    assert asker(tmp_path)("Hi").content == live and b"call_ss_" in live


def test_a_request_that_an_earlier_one_would_have_taught_replays_alone(tmp_path):
    def host(request):
        [tool] = [one["function"]["name"] for one in json.loads(request.content)["tools"]]
        refusal = httpx.Response(400, json={"error": {"message": "Invalid tools[0].function.name"}})
        return refusal if "-" in tool else httpx.Response(200, content=stream("chat", [Use("c", tool, {})]))

    def calls(http, words):
        messages = [{"role": "user", "content": word} for word in words]
        body = HELLO | {"messages": messages, "tools": [{"name": "a-tool", "input_schema": {"type": "object"}}]}
        return read("claude", http.post("http://any/v1/messages", json=body).content).calls

    http = httpx.Client(transport=Transport(CHAT, transport=httpx.MockTransport(host), record=tmp_path))
    live = [calls(http, words) for words in ("A", "AB")]
    alone = calls(httpx.Client(transport=Transport(CHAT, transport=ReplayTransport(tmp_path))), "AB")
    assert alone == live[1] and "a-tool" in str(alone)


@pytest.mark.parametrize("upstream", ["chat", "gemini"])
def test_chains_of_stored_answers_in_a_pool_replay_in_any_order(tmp_path, upstream):
    pool = [Upstream(upstream, f"http://127.0.0.1:9/{name}", name, api_key=KEY, pool="p", name=name) for name in "abc"]

    def run(order, day):
        settings = record_once(tmp_path, transport=counting(), ignore=[r"day \d+"])
        http, answers = httpx.Client(transport=Transport(pool, **settings), base_url="http://any/v1"), {}
        for word in order:
            first = http.post("responses", json={"model": "m", "input": f"{word} on day {day}"}).json()
            second = http.post("responses", json={"model": "m", "input": "Go on", "previous_response_id": first["id"]})
            answers[word] = first, second.raise_for_status().json()
        return answers

    assert run("ABCDEF", 1) == run("FEDCBA", 22)


def test_chains_with_live_ids_are_told_apart_after_an_upgrade(tmp_path):
    def run(order, **settings):
        http, texts = httpx.Client(transport=Transport(CHAT, **settings), base_url="http://any/v1"), {}
        for word in order:
            first = http.post("responses", json={"model": "m", "input": word}).json()
            second = http.post("responses", json={"model": "m", "input": "Go on", "previous_response_id": first["id"]})
            texts[word] = second.json()["output"][0]["content"][0]["text"]
        return texts

    live = run("AB", transport=counting(), record=tmp_path)
    edit_files(tmp_path, translate_differently)
    assert run("BA", transport=ReplayTransport(tmp_path)) == live == {"A": "answer 1", "B": "answer 3"}


def test_relayed_requests_replay_by_method_and_path(tmp_path):
    def run(host, order):
        settings = record_once(tmp_path, transport=httpx.MockTransport(host))
        gateway = Transport(Upstream("responses", CHAT.base_url, api_key=KEY), relay=["/v1/embeddings"], **settings)
        http = httpx.Client(transport=gateway, base_url="http://any/v1")
        return {one: http.request(*one.split()).json() for one in order}

    asked = ["GET responses/resp_1", "DELETE responses/resp_1", "GET responses/resp_2", "POST embeddings"]
    live = run(lambda sent: httpx.Response(200, json=[sent.method, sent.url.path]), asked)
    assert run(None, asked[::-1]) == live and live[asked[1]] == ["DELETE", "/v1/responses/resp_1"]
    assert "not recorded" in str(run(None, ["DELETE responses/resp_2"]))


def test_a_server_in_the_history_loses_its_credentials_and_a_schema_or_a_call_keeps_its_fields():
    def request(token):
        server = {"type": "mcp", "authorization": token, "headers": {"X-Team": token}}
        schema = {"properties": {"headers": {"type": "object"}}}
        history = [{"type": "additional_tools", "tools": [server]}, {"type": "call", "args": {"api_key": "a name"}}]
        return {"tools": [server, {"parameters": schema}, {"search": {"apiKey": token}}], "input": history}

    assert json.loads(without_credential_fields(json.dumps(request("private")).encode())) == request("(the key)")


def test_a_pattern_never_blanks_the_model(tmp_path):
    asker(tmp_path, Upstream("chat", CHAT.base_url, "m1"))("Hi")
    moved = asker(tmp_path, Upstream("chat", CHAT.base_url, "m2"), ignore=[r"\d+"])("Hi")
    assert 'model: recorded "m1", sent "m2"' in moved.json()["error"]["message"]


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
RECORDED = {
    "model": "m",
    "system": "Be brief.\n\nBe kind.",
    "tools": [{"name": "f", "input_schema": {}}, {"name": "g", "input_schema": {}}],
    "messages": [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Done"}, IMAGE]},
    ],
    "stream": True,
}
THOUGHT = '{"type": "thinking", "thinking": "Hm", "signature": "c2ln"}'


@pytest.mark.parametrize(
    ("old", "new", "matches"),
    [
        (
            '"Be brief.\\n\\nBe kind."',
            '[{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}]',
            True,
        ),
        ('"Hi"', '[{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}]', True),
        ('{"type": "tool_use"', THOUGHT + ', {"type": "tool_use"', True),
        ('"a"', '"another_id"', True),
        ('"input_schema": {}', '"input_schema": {"type": "object"}', True),
        ('"stream": true', '"stream": true, "temperature": 1', True),
        ('"Done"}, ' + json.dumps(IMAGE), '[{"type": "text", "text": "Done"}, ' + json.dumps(IMAGE) + "]}", True),
        ('"m"', '"n"', False),
        ("kind", "rude", False),
        ('"g"', '"h"', False),
        ("Hi", "H i", False),
        ('"x": 1', '"x": 2', False),
        ("Done", "Failed", False),
        ("AAAA", "BBBB", False),
    ],
)
def test_a_cassette_is_matched_by_what_the_model_reads(old, new, matches, caplog):
    recorded = json.dumps(RECORDED)
    saved = cassette(interaction(stream("claude", [Say("a")]).decode(), URLS["claude"], recorded))
    http = httpx.Client(transport=ReplayTransport(saved, match=True))
    assert old in recorded
    try:
        http.post(URLS["claude"], content=recorded.replace(old, new))
    except NotRecordedError:
        assert not matches
    else:
        assert matches and "differs from the recorded one" in caplog.text


def test_the_exact_body_comes_before_a_like_one_and_a_stored_parent_counts():
    bodies = [{"model": "m", "input": "Hi", "previous_response_id": "resp_1", "top_p": value} for value in (0.1, 0.2)]
    answers = [stream("responses", [Say(str(body["top_p"]))]).decode() for body in bodies]
    saved = cassette(
        *(interaction(one, URLS["responses"], json.dumps(body)) for one, body in zip(answers, bodies, strict=True))
    )
    http = httpx.Client(transport=ReplayTransport(saved, match=True))
    assert http.post(URLS["responses"], json=bodies[1]).text == answers[1]
    assert http.post(URLS["responses"], json=bodies[1] | {"stream": True}).text == answers[1]
    assert (
        http.post(URLS["responses"], json=bodies[0] | {"user": "me"}).json()["output"][0]["content"][0]["text"] == "0.1"
    )
    with pytest.raises(NotRecordedError, match="previous_response_id"):
        http.post(URLS["responses"], json=bodies[0] | {"previous_response_id": "resp_2"})


def tools(*names):
    return [{"name": name, "input_schema": {"type": "object"}} for name in names]


BASH = {"type": "bash_20250124", "name": "bash"}
OLLAMA = Upstream("chat", CHAT.base_url, "m", provider="ollama")
F, FG = ({"tools": tools(*names)} for names in (["f"], ["f", "g.h"]))


@pytest.mark.parametrize(
    ("then", "now", "matches"),
    [
        (F, {"tools": [*tools("f"), BASH]}, True),
        (FG, FG | {"tool_choice": {"type": "none"}}, True),
        (FG, FG | {"tool_choice": {"type": "tool", "name": "f"}}, True),
        (F, FG, False),
        (FG, F, False),
        (FG, F | {"tool_choice": {"type": "none"}}, False),
        (F, F | {"tool_choice": {"type": "any"}, "system": "Be brief."}, False),
    ],
)
def test_an_older_recording_outlives_a_change_in_which_tools_are_sent(tmp_path, then, now, matches):
    """The request `then` stands for an earlier translation of `now`."""
    asker(tmp_path, OLLAMA)("Hi", **then)
    edit_files(tmp_path, without_the_client)
    assert asker(tmp_path, OLLAMA)("Hi", **now).is_success == matches


@pytest.mark.parametrize("upstream", ["claude", "gemini", "chat", "interactions"])
@pytest.mark.parametrize(
    "fields",
    [
        {"text": {"format": {"type": "json_object"}}},
        {"text": {"format": {"type": "json_schema", "name": "n", "schema": {"type": "array"}}}},
        {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "f"}]}},
    ],
)
def test_a_setting_that_is_asked_for_in_words_is_still_a_setting(tmp_path, upstream, fields):
    def ask(more):
        host = httpx.MockTransport(lambda _: httpx.Response(200, content=stream(upstream, [Say("{}")])))
        gateway = Transport(Upstream(upstream, CHAT.base_url, "m"), **record_once(tmp_path, transport=host))
        body = {"model": "m", "input": "Hi", "tools": [{"type": "function", "name": name} for name in "fg"]}
        return httpx.Client(transport=gateway).post("http://any/v1/responses", json=body | more)

    ask({})
    edit_files(tmp_path, without_the_client)
    assert ask(fields).is_success


def test_an_older_recording_outlives_a_change_in_which_media_are_sent(tmp_path):
    def ask(takes_images, *images):
        call = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": list(images)}
        history = [*HELLO["messages"], {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
        settings = record_once(tmp_path, transport=counting())
        gateway = Transport(CHAT, traits={"m": {"takes_images": takes_images}}, **settings)
        return httpx.Client(transport=gateway).post("http://any/v1/messages", json=HELLO | F | {"messages": history})

    ask(True, IMAGE)
    edit_files(tmp_path, without_the_client)
    assert [ask(False, *[IMAGE] * count).status_code for count in (0, 1, 2)] == [400, 200, 400]


@pytest.mark.parametrize(
    ("words", "statuses"),
    [
        ("Bad request", [400, 200]),
        ("top_p: must be below 0.4", [400, 200]),
        ("messages.0.content: must not be empty", [400, 200]),
        ("Unsupported parameter: 'top_p'", [200]),
    ],
)
def test_a_scripted_refusal_reaches_the_client_unless_it_says_what_to_mend(words, statuses):
    refusal = Answer(json.dumps({"error": {"message": words}}).encode(), status=400)
    replay = ReplayTransport(refusal, stream("chat", [Say("Fine")]))
    http = httpx.Client(transport=Transport(CHAT, transport=replay))
    assert [http.post("http://any/v1/messages", json=HELLO | {"top_p": 0.5}).status_code for _ in statuses] == statuses
    assert len(replay.requests) == 2


@pytest.mark.parametrize("match", [True, False])
@pytest.mark.parametrize("edits", [[], [without_the_client]])
@pytest.mark.parametrize("mend", [True, False])
def test_a_replay_guesses_at_a_mend_only_if_the_recorded_run_did(tmp_path, match, edits, mend):
    def host(request):
        return httpx.Response(400, text="No.") if b"top_p" in request.content else healthy.handler(request)

    def run(**settings):
        http = httpx.Client(transport=Transport(CHAT, **settings))
        return [http.post("http://any/v1/messages", json=HELLO | more).status_code for more in ({"top_p": 0.5}, {})]

    healthy = counting()
    live = run(transport=httpx.MockTransport(host), record=tmp_path, mend=mend)
    for edit in edits:
        edit_files(tmp_path, edit)
    assert run(transport=ReplayTransport(tmp_path, match=match)) == live == [200 if mend else 400, 200]
