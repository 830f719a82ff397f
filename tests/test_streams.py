"""What upstreams really do in a stream, and similar tools get wrong."""

import base64
import json

import pytest

from streamsig import LimitError, Limits, MalformedError, UpstreamError, translate_request
from tests.support import signatures
from tests.support.clients import next_request
from tests.support.reading import FOLDER, payloads, read, run, seen_by
from tests.support.streams import (
    CHAT_USAGE,
    CROSS,
    MODELS,
    PROTOCOLS,
    Say,
    Think,
    Use,
    chat_call,
    chat_chunk,
    chat_turn,
    claude_block,
    claude_turn,
    events,
    gemini_chunk,
    gemini_turn,
    responses_body,
    responses_item,
    responses_of_items,
    responses_turn,
    sse,
    stream,
)

S = signatures.gemini()
CALL = {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}}


def others(protocol):
    return pytest.mark.parametrize("client", [client for client in PROTOCOLS if client != protocol])


def fixture(name):
    return (FOLDER / name).read_bytes()


def replayed(upstream, client, raw, model=None):
    """What the upstream is sent once the client's SDK has consumed the stream and asked again."""
    request = next_request(client, run(upstream, client, raw)[0])
    return json.loads(
        translate_request(request, client=client, upstream=upstream, model=model or MODELS[upstream]).body
    )


@others("chat")
def test_fragments_whose_signature_comes_after_the_answer_replay_as_one_block(client):
    body = replayed("chat", client, fixture("chat/openrouter-claude.sse"), "anthropic/claude-sonnet-4.5")
    entry = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, "text": "No tool is needed."}
    assert body["messages"][1] == {
        "role": "assistant",
        "content": "Kyoto is in Japan.",
        "reasoning_details": [entry | {"signature": signatures.claude(6)}],
    }


@others("gemini")
def test_signed_text_is_visible_and_keeps_its_signature(client):
    raw = sse(*gemini_turn({"text": "answer", "thoughtSignature": S}))
    assert (seen_by(client, "gemini", raw).text, seen_by(client, "gemini", raw).reasoning) == ("answer", "")
    assert replayed("gemini", client, raw)["contents"][1]["parts"] == [{"text": "answer", "thoughtSignature": S}]


@others("gemini")
def test_a_signature_after_an_unsigned_call_is_that_calls(client):
    raw = sse(*gemini_turn(CALL, CALL, {"text": "", "thoughtSignature": S}))
    assert replayed("gemini", client, raw)["contents"][1]["parts"] == [CALL | {"thoughtSignature": S}, CALL]


@others("gemini")
def test_a_signature_after_the_text_trails_it_except_for_claude(client):
    raw = sse(*gemini_turn({"text": "answer"}, {"text": "", "thoughtSignature": S}))
    trailing = [] if client == "claude" else [{"text": "", "thoughtSignature": S}]
    assert replayed("gemini", client, raw)["contents"][1]["parts"] == [{"text": "answer"}, *trailing]
    assert [note.code for note in run("gemini", client, raw)[1].notes] == ["signature_dropped"] * (client == "claude")


@others("claude")
def test_redacted_and_empty_thinking_survive_each_as_its_own_kind(client):
    content = replayed("claude", client, fixture("claude/redacted-search.sse"))["messages"][1]["content"]
    assert content == [
        {"type": "redacted_thinking", "data": signatures.claude(2)},
        {"type": "thinking", "thinking": "", "signature": signatures.cais(3)},
        {"type": "text", "text": "Fuji (富士山) is 3,776 m high."},
    ]


@others("claude")
def test_thinking_between_calls_keeps_its_place(client):
    blocks = [
        Think("a", signatures.claude(1)),
        Say("😀"),
        Use("t1", "f", {}),
        Think("b", signatures.claude(2)),
        Use("t2", "f", {}),
    ]
    content = replayed("claude", client, stream("claude", blocks))["messages"][1]["content"]
    assert [block.get("thinking") or block.get("text") or block["id"] for block in content] == [
        "a",
        "😀",
        "t1",
        "b",
        "t2",
    ]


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
                CALL | {"thoughtSignature": "Tg=="},
            )
        ),
        "responses": sse(*responses_of_items([item])),
        "chat": sse(*chat_turn({"reasoning_content": "a"}, {"content": "."}, {"reasoning_details": [entry]})),
    }
    assert seen_by("claude", "gemini", turns["gemini"]).carriers == ["gemini:", "gemini:VA==", "gemini-next:Tg=="]
    assert seen_by("claude", "responses", turns["responses"]).carriers == ["responses:rs%3A1%2F%C3%A9:gAAAA="]
    stored = "chat:eyJ0eXBlIjoicmVhc29uaW5nLmVuY3J5cHRlZCIsImZvcm1hdCI6ImFjbWUtdjEiLCJpbmRleCI6MCwiZGF0YSI6IkQifQ=="
    assert seen_by("responses", "chat", turns["chat"]).carriers == ["chat:", stored]
    raw = fixture("claude/redacted-search.sse")
    assert seen_by("responses", "claude", raw).carriers == [
        "claude-redacted:" + signatures.claude(2),
        "claude:" + signatures.cais(3),
    ]
    (pack,) = seen_by("gemini", "claude", stream("claude", [Think("why", "S"), Say(".")])).carriers
    assert base64.b64decode(pack) == b'streamsig:[["claude:S","why"]]'
    thought, part = seen_by("chat", "gemini", turns["gemini"]).carriers
    place = {"format": "google-gemini-v1", "before": {"text": 1, "calls": 0}}
    assert thought == place | {"type": "reasoning.text", "text": "b", "signature": "VA==", "index": 0}
    assert part == place | {"type": "reasoning.encrypted", "data": "Tg==", "index": 1, "id": part["id"]}


def test_a_client_gets_its_own_vendors_signature_without_prefix():
    assert seen_by("claude", "chat", fixture("chat/openrouter-claude.sse")).carriers == ["chat:", signatures.claude(6)]
    assert seen_by("gemini", "chat", fixture("chat/openrouter-gemini.sse")).carriers == [signatures.gemini(7)]
    encrypted = {
        "reasoning_details": [
            {"type": "reasoning.encrypted", "format": "openai-responses-v1", "id": "rs_1", "data": "C"}
        ]
    }
    summary = {"reasoning_details": [{"type": "reasoning.summary", "format": "openai-responses-v1", "summary": "s"}]}
    assert seen_by("responses", "chat", sse(*chat_turn(encrypted))).carriers == ["C"]
    assert seen_by("responses", "chat", sse(*chat_turn(summary, encrypted))).carriers == ["responses:rs_1:C"]


@others("chat")
def test_a_signature_in_googles_extra_content_goes_back_there(client):
    delta = chat_call(0, "{}", "c", "weather")
    delta["tool_calls"][0]["extra_content"] = extra = {"google": {"thought_signature": S}}
    message = replayed("chat", client, sse(*chat_turn(delta)), "gemini-3-pro-preview")["messages"][1]
    assert message["tool_calls"][0]["extra_content"] == extra


@pytest.mark.parametrize(
    ("upstream", "turn"),
    [
        ("gemini", gemini_turn(CALL, CALL)),
        ("chat", chat_turn(*[chat_call(None, '{"city":"Oslo"}', name="weather")] * 2)),
        (
            "chat",
            chat_turn(
                chat_call(None, '{"city":', "a", "weather"),
                chat_call(None, '"Oslo"}'),
                chat_call(None, '{"city":"Oslo"}', "b", "weather"),
            ),
        ),
        ("chat", chat_turn(*(chat_call(0, '{"city":"Oslo"}', call_id, "weather") for call_id in "ab"))),
        ("chat", chat_turn(*(chat_call(index, '{"city":"Oslo"}', "same", "weather") for index in (3, 10**12)))),
    ],
)
@pytest.mark.parametrize("client", ["claude", "responses"])
def test_calls_with_one_name_and_no_usable_index_or_id_stay_apart(upstream, turn, client):
    seen = seen_by(client, upstream, sse(*turn))
    assert seen.parsed_calls == [("weather", {"city": "Oslo"})] * 2
    assert len(set(seen.ids)) == 2


def test_made_up_ids_differ_between_turns():
    first, second = (seen_by("chat", "gemini", sse(*gemini_turn(CALL))).ids[0] for _ in range(2))
    assert first != second and first.startswith("call_ss_") and len(first) <= 40


@others("chat")
def test_interleaved_calls_arrive_whole_and_text_between_them_is_kept(client):
    deltas = (
        chat_call(0, '{"n":', "a", "f"),
        chat_call(1, '{"s":"}', "b", "f"),
        {"content": "hm"},
        chat_call(1, '"}'),
        chat_call(0, "0}"),
    )
    seen = seen_by(client, "chat", sse(*chat_turn(*deltas)))
    assert (seen.parsed_calls, seen.text) == ([("f", {"n": 0}), ("f", {"s": "}"})], "hm")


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


@others("responses")
def test_ciphertext_that_only_the_last_event_holds_comes_home(client):
    turn = events("responses", [Think("why", signatures.gpt()), Use("call_1", "weather", {})])
    for event in turn[:-1]:
        if "item" in event:
            event["item"] = {key: value for key, value in event["item"].items() if key != "encrypted_content"}
    _, reasoning, call, _ = replayed("responses", client, sse(*turn))["input"]
    assert (reasoning["encrypted_content"], reasoning["summary"][0]["text"]) == (signatures.gpt(), "why")
    assert call["call_id"] == "call_1"


@others("responses")
def test_interleaved_responses_calls_arrive_whole(client):
    turn = events("responses", [Use("a", "f", {"n": 0}), Use("b", "f", {"n": 1})], size=4)
    first, second = turn[1:6], turn[6:11]
    interleaved = [event for pair in zip(second, first, strict=True) for event in pair]
    assert seen_by(client, "responses", sse(turn[0], *interleaved, turn[-1])).parsed_calls == [
        ("f", {"n": 1}),
        ("f", {"n": 0}),
    ]


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_a_call_without_arguments_gets_an_empty_object_once(upstream, client):
    turn = {
        "claude": claude_turn(claude_block(0, {"type": "tool_use", "id": "a", "name": "f", "input": {}})),
        "gemini": gemini_turn({"functionCall": {"name": "f"}}),
        "responses": responses_of_items([responses_item(0, Use("a", "f", {})) | {"arguments": ""}]),
        "chat": chat_turn(chat_call(0, "", "a", "f")),
    }[upstream]
    assert seen_by(client, upstream, sse(*turn)).calls == [["f", "{}"]]


@others("responses")
@pytest.mark.parametrize(
    "left_out",
    [
        (),
        (".delta",),
        (".delta", "text.done", "arguments.done"),
        (".delta", "part.done", "item.done"),
        (".delta", "t.added", "text.done", "part.done", "arguments.done"),
        (".delta", ".added", ".done"),
    ],
)
def test_responses_content_is_sent_once_whichever_event_has_it(client, left_out):
    turn = events("responses", [Think("why", signatures.gpt()), Say("answer"), Use("a", "f", {"n": 1})])
    seen = seen_by(client, "responses", sse(*(event for event in turn if not event["type"].endswith(left_out))))
    assert (seen.reasoning, seen.text, seen.parsed_calls) == ("why", "answer", [("f", {"n": 1})])


def test_summary_parts_are_joined_with_a_blank_line_and_a_custom_call_has_one_argument():
    item = responses_item(0, Think("one", "C")) | {
        "summary": [{"type": "summary_text", "text": t} for t in ("one", "two")]
    }
    assert seen_by("claude", "responses", sse(*responses_of_items([item]))).reasoning == "one\n\ntwo"
    assert seen_by("chat", "responses", fixture("responses/custom-tool.sse")).parsed_calls == [
        ("sql", {"input": 'SELECT "name"\nFROM cities'})
    ]


def partial(*arguments, stop="STOP", closes=True):
    parts = [
        {"functionCall": {"partialArgs": [{"jsonPath": path} | value], "willContinue": True}}
        for path, value in arguments
    ]
    return sse(
        *gemini_turn(
            {"functionCall": {"name": "f", "willContinue": True}}, *parts, *[{"functionCall": {}}] * closes, stop=stop
        )
    )


def string(text):
    return {"stringValue": text}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], {}),
        (
            [("$.a", string('"x')), ("$.a", string("\n")), ("$.b", {"boolValue": False}), ("$.c", {"nullValue": None})],
            {"a": '"x\n', "b": False, "c": None},
        ),
        (
            [
                ("$.a[0].x", {"numberValue": 0}),
                ("$.a[0].y[0][0]", string("p")),
                ("$.a[1]", string("")),
                ("$.b.c", {"numberValue": 1.5}),
            ],
            {"a": [{"x": 0, "y": [["p"]]}, ""], "b": {"c": 1.5}},
        ),
        (
            [("$.a", string("x")), ("$.b.c", string("1")), ("$.a", string("y")), ("$.b.d", string("2"))],
            {"a": "xy", "b": {"c": "1", "d": "2"}},
        ),
        ([("$.a[2]", string("x")), ("$.a[0]", string("y"))], {"a": ["y", None, "x"]}),
        ([("$['a.b']", string("x")), ('$["c d"].e-f', string("y"))], {"a.b": "x", "c d": {"e-f": "y"}}),
    ],
)
def test_partial_args_in_any_order(arguments, expected):
    assert seen_by("claude", "gemini", partial(*arguments)).parsed_calls == [("f", expected)]


def test_partial_args_count_as_held_data():
    raw = partial(*((f"$.key{number}", string("x")) for number in range(100)))
    assert "max_held_bytes" in run("gemini", "chat", raw, limits=Limits(max_held_bytes=5000))[1].error.message


def test_partial_args_stream_and_a_cut_one_is_not_closed():
    seen = seen_by("responses", "gemini", partial(("$.a", string("x")), stop="MAX_TOKENS", closes=False))
    assert (seen.calls, seen.closed_calls, seen.stop) == ([["f", '{"a":"x']], 0, "incomplete")


@pytest.mark.parametrize(
    ("paths", "error"),
    [
        (["$.a[999999999999]"], LimitError),
        (["$" + ".a" * 300], LimitError),
        (["a"], MalformedError),
        (["$[0]"], MalformedError),
        (["$.a", "$.a.b"], MalformedError),
    ],
)
def test_bad_partial_args_paths(paths, error):
    assert isinstance(run("gemini", "chat", partial(*((path, string("x")) for path in paths)))[1].error, error)


@pytest.mark.parametrize(("stop", "expected"), [("length", "MAX_TOKENS"), ("tool_calls", "MALFORMED_FUNCTION_CALL")])
def test_arguments_that_the_upstream_cut_pass_on_except_to_gemini(stop, expected):
    raw = sse(*chat_turn(chat_call(0, '{"n":', "a", "f"), stop=stop))
    assert seen_by("claude", "chat", raw).calls == [["f", '{"n":']]
    assert (seen_by("gemini", "chat", raw).calls, seen_by("gemini", "chat", raw).stop) == ([], expected)


@others("gemini")
def test_a_stop_reason_that_means_failure_is_an_error(client):
    out, transcoder = run("gemini", client, sse(*gemini_turn({"text": "so"}, stop="MALFORMED_FUNCTION_CALL")))
    seen = read(client, out)
    assert isinstance(transcoder.error, UpstreamError)
    assert (seen.text, seen.stop) == ("so", None) and "MALFORMED_FUNCTION_CALL" in seen.error["message"]


@pytest.mark.parametrize(
    ("upstream", "turn", "claude", "chat"),
    [
        ("gemini", gemini_turn(CALL), "tool_use", "tool_calls"),
        ("gemini", gemini_turn(stop="SAFETY"), "refusal", "content_filter"),
        ("gemini", [{"promptFeedback": {"blockReason": "OTHER"}}], "refusal", "content_filter"),
        (
            "gemini",
            [gemini_chunk({"text": "a"}, finishReason="STOP"), *gemini_turn(stop="MAX_TOKENS")],
            "max_tokens",
            "length",
        ),
        (
            "responses",
            [
                {
                    "type": "response.incomplete",
                    "response": responses_body([], "incomplete") | {"incomplete_details": {"reason": "content_filter"}},
                }
            ],
            "refusal",
            "content_filter",
        ),
    ],
)
def test_stop_reasons(upstream, turn, claude, chat):
    assert [seen_by(client, upstream, sse(*turn)).stop for client in ("claude", "chat")] == [claude, chat]


def test_a_paused_turn_ends_with_a_note():
    out, transcoder = run("claude", "chat", sse(*claude_turn([], stop="pause_turn")))
    assert read("chat", out).stop == "stop" and "pause_turn" in transcoder.notes[0].message


@pytest.mark.parametrize("ending", [[chat_chunk({}, "stop")], ["[DONE]"]])
def test_chat_has_ended_well_at_either_of_its_endings(ending):
    assert seen_by("claude", "chat", sse(chat_chunk({"refusal": "No."}), *ending)).stop == "end_turn"


def test_usage_keeps_its_totals_even_after_the_finish_reason():
    usage = CHAT_USAGE | {
        "total_tokens": 1070,
        "prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300},
    }
    raw = sse(chat_chunk({"content": "a"}, "stop"), chat_chunk() | {"usage": usage}, "[DONE]")
    assert seen_by("claude", "chat", raw).usage == {
        "input_tokens": 100,
        "cache_creation_input_tokens": 300,
        "cache_read_input_tokens": 600,
        "output_tokens": 70,
    }
    raw = sse(
        {"candidates": [{"finishReason": "STOP"}]},
        {
            "usageMetadata": {
                "promptTokenCount": 7,
                "toolUsePromptTokenCount": 3,
                "candidatesTokenCount": 1,
                "thoughtsTokenCount": 4,
            }
        },
    )
    usage = seen_by("responses", "gemini", raw).usage
    assert (usage["input_tokens"], usage["output_tokens"], usage["output_tokens_details"]) == (
        10,
        5,
        {"reasoning_tokens": 4},
    )


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_unicode_line_breaks_are_text_and_leave_escaped(upstream, client):
    text = "a\u2028b\u2029c\x85d"
    raw = stream(upstream, [Say(text)])
    for character in text[1::2]:
        raw = raw.replace(json.dumps(character)[1:-1].encode(), character.encode())
    out, _ = run(upstream, client, raw)
    assert read(client, out).text == text and out.isascii()


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_an_emoji_split_over_two_deltas_passes(upstream, client):
    halves = "\ud83d\ude00"
    seen = seen_by(client, upstream, stream(upstream, [Think(halves, "Uw=="), Say(halves)], size=1))
    assert (seen.text, seen.reasoning, seen.error) == (halves, halves, None)


@pytest.mark.parametrize("client", ["responses", "chat"])
def test_an_image_and_its_signature_come_home(client):
    raw = fixture("gemini/image.sse")
    sent = [chunk["candidates"][0]["content"]["parts"][0] for chunk in payloads(raw)[:2]]
    assert replayed("gemini", client, raw)["contents"][1]["parts"] == sent


def test_a_claude_client_has_no_place_for_an_image():
    out, transcoder = run("gemini", "claude", fixture("gemini/image.sse"))
    assert read("claude", out).carriers == []
    assert [note.code for note in transcoder.notes] == ["signature_dropped", "content_dropped"]


def test_citations_keep_their_span_between_bytes_and_characters():
    from_gemini, from_claude = fixture("gemini/grounded-answer.json"), fixture("claude/redacted-search.sse")
    part = payloads(run("gemini", "responses", from_gemini)[0])[-1]["response"]["output"][0]["content"][0]
    (source,) = part["annotations"]
    assert (part["text"][source["start_index"] : source["end_index"]], source["url"]) == (
        "3,776 m high.",
        "https://example.com/fuji",
    )
    grounding = payloads(run("claude", "gemini", from_claude)[0])[-1]["candidates"][0]["groundingMetadata"]
    assert grounding["groundingSupports"] == [
        {"segment": {"startIndex": 20, "endIndex": 33}, "groundingChunkIndices": [0]}
    ]
    assert b'"url_citation":{"url":"https://example.com/fuji"' in run("claude", "chat", from_claude)[0]


def test_our_citations_do_not_go_to_anthropic():
    request = next_request("claude", run("gemini", "claude", fixture("gemini/grounded-answer.json"))[0])
    assert b"example.com/fuji" in request
    assert b"citations" not in translate_request(request, client="claude", upstream="claude").body


@pytest.mark.parametrize(
    ("upstream", "turn"),
    [
        (
            "claude",
            claude_turn(
                claude_block(
                    0,
                    {"type": "server_tool_use", "id": "s", "name": "search"},
                    {"type": "input_json_delta", "partial_json": "{}"},
                )
            ),
        ),
        ("gemini", gemini_turn({"executableCode": {"code": "1"}, "thoughtSignature": S})),
        ("gemini", [{"candidates": [{"finishReason": "STOP"}, {"index": 1, "content": {"parts": [{"text": "b"}]}}]}]),
        ("responses", responses_of_items([{"id": "s", "type": "shell_call", "call_id": "c", "action": {}}])),
        ("chat", [chat_chunk() | {"choices": [{"index": 1, "delta": {"content": "b"}}]}, "[DONE]"]),
    ],
)
def test_what_the_client_cannot_take_is_left_out_with_a_note(upstream, turn):
    client = "responses" if upstream == "chat" else "chat"
    out, transcoder = run(upstream, client, sse(*turn))
    seen = read(client, out)
    assert (seen.text, seen.calls, seen.carriers, seen.error) == ("", [], [], None)
    assert [note.code for note in transcoder.notes] == ["content_dropped"]


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_unknown_events_and_fields_are_skipped(upstream, client):
    first, *rest = events(upstream, [Say("answer")])
    raw = sse(first | {"novel": [1]}, {"type": "novel", "delta": {"text": 1}}, *rest)
    assert (seen_by(client, upstream, raw).text, seen_by(client, upstream, raw).error) == ("answer", None)


def test_a_repeated_opening_is_ignored_before_any_block():
    claude, responses = events("claude", [Say("a")]), responses_turn([])
    assert seen_by("chat", "claude", sse(claude[0], *claude)).stop == "stop"
    assert seen_by("chat", "responses", sse(responses[0], *responses)).stop == "stop"
