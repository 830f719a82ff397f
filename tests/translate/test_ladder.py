"""The search behind `Turn.mended`. The hosts are synthetic, and their wordings follow public bug reports."""

import json

import pytest

from streamsig import RequestError, UsageError
from tests.support.reading import read
from tests.support.requests import PDF, PNG, RICH, SCHEMA, TOOLS, chat_step, client_stream, translate, user
from tests.support.streams import PROTOCOLS, Say, Use

MUTE = "Bad request"
ANSWER = {"role": "assistant", "content": "A"}
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
FILE = {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}}
SETTINGS = {
    "temperature": 0.5,
    "top_p": 0.9,
    "top_k": 5,
    "seed": 7,
    "presence_penalty": 1,
    "frequency_penalty": 1,
    "stop": ["END"],
    "max_tokens": 128_000,
    "reasoning_effort": "low",
    "user": "u",
    "store": True,
    "stream_options": {"include_usage": True},
    "response_format": {"type": "json_object"},
    "unknown": 1,
}
WINDOW = "This model's maximum context length is 131072 tokens. However, you requested {} tokens ({} in the messages)."


def climb(fields, objects, words=MUTE, status=400, client="chat", upstream="chat", model="m", **options):
    """Return the bodies that were sent, and the accepted turn or None. `words` may be a function of the body."""
    request = {"model": model, "messages": [user("U")]} | fields if client == "chat" else fields
    body, turn = translate(request, client, upstream, model, **options)
    sent = [body]
    while objects(sent[-1]):
        said = words(sent[-1]) if callable(words) else words
        turn = turn.mended(
            status, json.dumps({"error": said if isinstance(said, dict) else {"message": said}}).encode()
        )
        if turn is None:
            break
        sent.append(json.loads(turn.body))
    return sent, turn


def holds(text):
    return lambda body: text in json.dumps(body)


def always(_):
    return True


def changes(sent):
    return {key: sent[-1].get(key) for key in sent[0] | sent[-1] if sent[0].get(key) != sent[-1].get(key)}


def without(*keys):
    return dict.fromkeys(keys)


def limit(most):
    return {"max_tokens": most}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("Unsupported parameter: 'top_p' is not supported with this model.", without("top_p")),
        ("Unsupported parameter: 'reasoning.effort' is not supported with this model.", without("reasoning_effort")),
        ("Unknown parameter: 'stream_options.include_usage'.", without("stream_options")),
        ("'temperature' does not support 0.5 with this model. Only the default (1) value", without("temperature")),
        ("temperature参数非法", without("temperature")),
        ({"detail": [{"loc": ["body", "seed"], "msg": "Extra inputs are not permitted"}]}, without("seed")),
        ({"message": "It did not pass.", "param": "user"}, without("user")),
        ("{'loc': ('body', 'seed'), 'msg': 'No', 'input': {'top_k': 5, 'user': 'u'}}", without("seed")),
        ("Unknown name \"topK\" at 'generation_config': Cannot find field.", without("top_k")),
        ("unknown field `store`, expected one of `temperature`, `top_p`", without("store")),
        ("Model grok-4 does not support parameter presencePenalty.", without("presence_penalty")),
        ("Argument not supported on this model: stop", without("stop")),
        ("Penalty is not enabled for models/gemini", without("presence_penalty", "frequency_penalty")),
        ("Unsupported parameter: 'max_tokens'.", {"max_tokens": None, "max_completion_tokens": 128_000}),
        ("max_tokens must be between 1 and 8191", limit(8191)),
        ("max_tokens (128000) exceeds model's maximum output tokens (65536)", limit(65536)),
        ("max_tokens: 128000 > 64000, which is the maximum allowed number of output tokens", limit(64000)),
        ("max_tokens is too large: 128000. This model supports at most 16384 completion tokens", limit(16384)),
        ("`max_tokens` must be less than or equal to `8192`, and less than the `context_window`", limit(8192)),
        ("maxOutputTokens value of 99999 but the range is from 1 (inclusive) to 65537 (exclusive)", limit(65536)),
        ("The maximum tokens you requested exceeds the model limit of 10000.", limit(10000)),
        ("max_tokens参数非法：限制数值范围[1,98304]", limit(98304)),  # noqa: RUF001
        ("Fehler 1210: max_tokens darf 24576 nicht übersteigen", limit(24576)),
        ({"message": "Param Incorrect", "param": "This model supports at most 8192 completion tokens"}, limit(8192)),
        (WINDOW.format(140_000, 12_000), limit(32768)),
        ("input length and `max_tokens` exceed context limit: 100000 + 128000 > 200000", limit(50000)),
        ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 100 `inputs` tokens", limit(1024)),
        ("'low' is not a supported thinking level. Allowed values are: high.", {"reasoning_effort": "high"}),
        ('Invalid option: expected one of "xhigh"|"high"|"medium"', {"reasoning_effort": "medium"}),
    ],
)
def test_a_named_setting_is_mended_by_the_second_request(words, expected):
    first = {"model": "m", "messages": [user("U")]} | SETTINGS
    sent, _ = climb(SETTINGS, lambda body: body == first, words)
    assert (len(sent), changes(sent)) == (2, expected)


@pytest.mark.parametrize("key", ["temperature", "top_p", "top_k", "seed", "stop", "stream_options"])
def test_an_unnamed_setting_goes_alone(key):
    sent, turn = climb(SETTINGS, lambda body: key in body)
    assert sent[0] == sent[1] and changes(sent) == without(key)
    assert [(note.code, note.place) for note in turn.notes if not note.is_routine] == [("mended", key)]


@pytest.mark.parametrize(
    "words",
    [MUTE, "The user sent a request that we cannot store", "Unexpected role 'user'", "{'user': 'u', 'store': true}"],
)
def test_nothing_that_costs_money_or_a_guarantee_goes_on_a_guess(words):
    kept = {key: SETTINGS[key] for key in ("reasoning_effort", "user", "store", "response_format", "unknown")}
    kept |= {"tools": [{"type": "function", "function": {"name": "f", "description": "F", "parameters": SCHEMA}}]}
    kept |= {"tool_choice": "required", "max_tokens": 99, "cache_control": {}, "provider": {"only": ["a"]}}
    sent, turn = climb(kept | {"seed": 1}, always, words)
    assert turn is None and "seed" not in sent[-1]
    assert all(body | kept == body for body in sent)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("temperature", 7),
        ("top_p", "high"),
        ("reasoning_effort", "hihg"),
        ("stop", [1]),
        ("max_tokens", -1),
        ("tool_choice", {"type": "function", "function": {"name": "undeclared"}}),
        ("response_format", {"type": "json_schema", "json_schema": {"strict": True, "schema": SCHEMA}}),
    ],
)
def test_the_clients_own_mistake_or_guarantee_stays_even_when_named(key, value):
    sent, _ = climb({key: value, "tools": TOOLS}, always, f"We cannot work with `{key}`")
    assert all(body[key] == value for body in sent)


def test_a_responses_request_is_never_stored_against_its_wish():
    request = {"input": "U", "store": False}
    sent, _ = climb(request, always, "Unsupported parameter: 'store'", client="responses", upstream="responses")
    assert all(body["store"] is False for body in sent)


def test_a_step_is_kept_only_if_the_complaint_changes():
    def words(body):
        return f"{'No' if 'top_k' in body else 'Never'} (trace {len(json.dumps(body))}af)"

    assert changes(climb(SETTINGS, lambda body: {"top_k", "seed"} & set(body), words)[0]) == without("top_k", "seed")


def test_a_step_that_the_host_objects_to_is_taken_back():
    def words(body):
        return "messages[1].content is blank" if body["messages"][1].get("content") == "" else MUTE

    history = {"messages": [user("U"), *chat_step(("a1b2c3d4e", "f"))], "seed": 1}
    sent, _ = climb(history, lambda body: "seed" in body or words(body) != MUTE, words)
    assert changes(sent) == without("seed")


def test_a_hopeless_request_is_sent_thirteen_times_at_most():
    sent, turn = climb(RICH["chat"] | SETTINGS, always)
    assert (len(sent), turn) == (13, None)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        *((status, "Unsupported parameter: 'seed'") for status in (401, 403, 413, 429, 502, 503)),
        (400, {"message": "Bad seed", "code": "content_policy_violation"}),
        (400, "request (4390 tokens) exceeds the available context size (4096 tokens)"),
        (400, WINDOW.format(140_000, 120_000)),
        (404, "Not found"),
        (500, "Internal error"),
        (500, 'Crashed while thinking about the seed: File "main.py"'),
    ],
)
def test_other_kinds_of_error_are_not_searched(status, words):
    assert len(climb(SETTINGS, always, words, status)[0]) == 1


def test_a_server_error_that_names_a_place_gets_no_guess():
    sent, _ = climb(RICH["chat"] | SETTINGS, always, "The worker died at messages[3].content", 500)
    assert 1 < len(sent) <= 3 and all(body | SETTINGS == body and holds(PNG)(body) for body in sent)


def test_a_request_far_beyond_the_window_is_not_searched():
    assert len(climb({"messages": [user("word " * 2000)]}, always, traits={"*": {"context_window": 999}})[0]) == 1


def test_a_refusal_may_come_as_an_event():
    turn = translate({"messages": [user("U")], "seed": 1}, "chat", "chat", "m")[1]
    event = b'{"error": {"type": "invalid_request_error", "message": "No seed"}}'
    assert b"seed" not in turn.mended(200, event).body and turn.mended(200, event).body == turn.mended(400, event).body
    with pytest.raises(UsageError, match="must be bytes"):
        turn.mended(400, "No seed")


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("is_native", [True, False])
@pytest.mark.parametrize("media", [IMAGE, FILE], ids=["image", "file"])
def test_earlier_media_becomes_a_sentence_and_fresh_media_stays(upstream, is_native, media):
    def search(*later):
        request = {"messages": [user(media), *later]}
        client = upstream if is_native else "responses" if upstream == "chat" else "chat"
        request = translate(request, "chat", client, "m")[0]
        return climb(request, lambda body: holds(PNG)(body) or holds(PDF)(body), client=client, upstream=upstream)

    sent, turn = search(ANSWER, user("U2"))
    assert turn and holds("which you cannot be shown")(sent[-1])
    for later in [], [user("What is it?")], [ANSWER], [*chat_step(("c", "f"), content="Looking."), user("U2")]:
        assert search(*later)[1] is None


@pytest.mark.parametrize("upstream", PROTOCOLS)
def test_a_tools_image_is_not_taken_for_the_users_after_it_was_moved(upstream):
    call, result = chat_step(("c", "f"))
    request = translate({"messages": [user("U"), call, result | {"content": [IMAGE]}]}, "chat", "claude", "m")[0]
    options = {"client": "claude", "upstream": upstream, "traits": {"*": {"takes_result_media": False}}}
    assert climb(request, holds(PNG), **options)[1]


@pytest.mark.parametrize(("words", "is_cured"), [(MUTE, False), ("Bad image", True), ("See messages[0]", True)])
def test_a_model_that_sees_loses_an_image_only_if_it_is_named(words, is_cured):
    request = {"messages": [user(IMAGE), ANSWER, user("U2")]}
    assert bool(climb(request, holds(PNG), words, model="gpt-4o")[1]) is is_cured


def test_an_image_is_moved_out_of_a_result_before_it_is_given_up():
    call, *results = chat_step(("a1b2c3d4e", "f"), ("b1b2c3d4e", "f"))
    request = {"messages": [user("U"), call, results[0] | {"content": [IMAGE]}, results[1]]}
    words = "Image URLs are only allowed for messages with role 'user'"
    sent, _ = climb(request, lambda body: holds(PNG)(body["messages"][2]), words)
    assert [message["role"] for message in sent[-1]["messages"]] == ["user", "assistant", "tool", "tool", "user"]
    assert sent[-1]["messages"][-1]["content"][-1] == IMAGE


def test_a_step_that_failed_does_not_hide_the_place_that_the_error_blamed():
    call, result = chat_step(("a1b2c3d4e", "f"))
    request = {"messages": [user("U"), call, result | {"content": [IMAGE]}], "seed": 1}
    sent, turn = climb(request, holds(PNG), "See messages[2]", model="gpt-4o")
    assert turn and all("seed" in body for body in sent)


def test_a_text_file_becomes_its_text():
    document = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Words"}}
    body, _ = translate({"messages": [user(document)]}, "claude", "claude", "m", provider="ollama")
    assert body["messages"] == [user({"type": "text", "text": "Words"})]


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("is_native", [True, False])
def test_a_stop_sequence_holds_after_it_is_removed(upstream, is_native):
    client = upstream if is_native and upstream != "responses" else "claude" if upstream == "chat" else "chat"
    request = translate({"messages": [user("U")], "stop": ["END"], "stream": True}, "chat", client, "m")[0]
    _, turn = climb(request, holds("END"), client=client, upstream=upstream)
    assert read(client, client_stream(turn, Say("One.END Two."))).text == "One."


@pytest.mark.parametrize("upstream", PROTOCOLS)
def test_a_forced_function_is_asked_for_in_words(upstream):
    request = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "g"}}}
    body = translate({"messages": [user("U")]} | request, "chat", upstream, "m")[0]
    sent, _ = climb(body, lambda sent: sent == body, "Bad tool_choice", client=upstream, upstream=upstream)
    assert holds("Answer by calling g.")(sent[-1])


@pytest.mark.parametrize(("words", "kept"), [(MUTE, "context-management-2025-06-27"), ("What is b-2?", "a-1,context")])
def test_betas_go_unless_a_field_needs_them(words, kept):
    request = {"messages": [user("U")], "context_management": {"edits": []}}
    headers = {"anthropic-beta": "a-1,b-2,context-management-2025-06-27"}
    turn = translate(request, "claude", "claude", "m", headers=headers)[1]
    while "b-2" in turn.headers["anthropic-beta"]:
        turn = turn.mended(400, json.dumps({"message": words}).encode())
    assert turn.headers["anthropic-beta"].startswith(kept) and json.loads(turn.body) == request | {"model": "m"}


def test_a_native_history_is_rewritten_for_a_host_that_knows_only_functions():
    tools = [{"type": "custom", "name": "patch"}, {"type": "web_search", "filters": {"allowed_domains": ["a.org"]}}]
    calls = [{"type": "custom_tool_call", "call_id": "a1b2c3d4e", "name": "patch", "input": "diff"}]
    request = {"input": [user("U"), *calls], "tools": tools, "store": False, "unknown": 1, "safety_identifier": "u"}
    sent, turn = climb(request, holds("custom"), client="responses", upstream="responses")
    assert [item["type"] for item in sent[-1]["input"]] == ["message", "function_call", "function_call_output"]
    assert set(changes(sent)) == {"input", "tools"} and sent[-1]["tools"][1] == tools[1]
    assert b'"custom_tool_call"' in client_stream(turn, Use("c", "patch", {"input": "x"}))
    del request["store"]  # the client may name the answer by its id, which only a relayed answer keeps
    assert climb(request, holds("custom"), client="responses", upstream="responses")[1] is None


def test_strict_refuses_a_loss_and_allows_a_respelling():
    with pytest.raises(RequestError, match=r"^seed: .* a strict request may lose nothing"):
        translate({"messages": [user("U")], "seed": 1}, "chat", "claude", "m", strict=True)
    history = {"messages": [user("U"), *chat_step(("a.b", "f"))], "seed": 1}
    assert climb(history, holds("a.b"), strict=True)[1]
    assert climb(history, holds("seed"), "Unsupported parameter: 'seed'", strict=True)[1] is None


@pytest.mark.parametrize(("words", "sends"), [(MUTE, 6), ("function_response.name: Name cannot be empty.", 3)])
def test_each_result_gets_its_tools_name_for_a_host_that_needs_it(words, sends):
    def lacks_name(body):
        return any(message["role"] == "tool" and "name" not in message for message in body["messages"])

    sent, turn = climb({"messages": [user("U"), *chat_step(("a", "f"), ("b", "g"))]}, lacks_name, words)
    assert [message["name"] for message in sent[-1]["messages"][2:]] == ["f", "g"]
    assert len(sent) <= sends and all(note.is_routine for note in turn.notes)


@pytest.mark.parametrize("is_strict", [False, True])
def test_only_a_strictness_that_is_off_goes_on_a_guess(is_strict):
    request = {"input": "U", "tools": [{"type": "function", "name": "f", "parameters": SCHEMA, "strict": is_strict}]}
    turn = climb(request, holds("strict"), client="responses", upstream="responses")[1]
    assert (turn is None) == is_strict


def test_a_function_without_arguments_loses_its_empty_schema_for_an_older_gemini():
    fields = {"tools": [{"type": "function", "function": {"name": "f"}}]}
    sent, _ = climb(fields, holds('"properties": {}'), "properties: should be non-empty", upstream="gemini")
    assert sent[-1]["tools"] == [{"functionDeclarations": [{"name": "f", "description": "f"}]}]
