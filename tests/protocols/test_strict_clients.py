"""Answers have the members that strict parsers require, and the kinds of call that the client declared."""

import json

import pytest
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from streamsig import translate_request, translate_response
from streamsig.protocols.responses.echo import echoed
from tests.support.reading import payloads, run
from tests.support.streams import Say, Use, stream, unfinished_stream, whole

REQUIRED = """id object created_at completed_at status incomplete_details model previous_response_id instructions output
    error tools tool_choice truncation parallel_tool_calls text top_p presence_penalty frequency_penalty top_logprobs
    temperature reasoning usage max_output_tokens max_tool_calls store background service_tier metadata
    safety_identifier prompt_cache_key"""


def turn_of(client, **request):
    return translate_request(json.dumps(request).encode(), client=client, upstream="claude", model="m")


def responses_in(out):
    return [event["response"] for event in payloads(out) if "response" in event]


@pytest.mark.parametrize("raw", [b"", unfinished_stream("claude"), stream("claude", [Say("a")])])
def test_every_response_object_is_complete(raw):
    responses = responses_in(run("claude", "responses", raw)[0])
    assert [set(response) for response in responses] == [set(REQUIRED.split())] * 3


def test_the_request_is_echoed_but_keepalives_stay_small():
    tool = {"type": "function", "name": "f", "description": "d" * 9000}
    transcoder = turn_of("responses", input="U", instructions="i" * 9000, tools=[tool], temperature=0.5).transcoder()
    raw = stream("claude", [Say("a")])
    out = transcoder.feed(raw[: raw.index(b"\n\n") + 2])
    keepalive = transcoder.keepalive()
    assert len(keepalive) < 1000 and responses_in(keepalive)[0]["temperature"] == 0.5
    created, *_, completed = responses_in(out + transcoder.feed(raw[raw.index(b"\n\n") + 2 :]))
    assert created["tools"] == completed["tools"] == [tool | {"parameters": None, "strict": None}]
    assert Response.model_validate(completed).instructions == "i" * 9000


@pytest.mark.parametrize(
    ("name", "given", "repeated"),
    [
        ("reasoning", {"effort": "minimal"}, {"effort": None, "summary": None}),
        ("text", {"verbosity": "low"}, {"format": {"type": "text"}, "verbosity": "low"}),
        ("tool_choice", {"type": "custom", "name": "f"}, "required"),
        ("tools", [{"type": "mcp", "authorization": "made-up"}, 7], []),
        ("instructions", [{"role": "developer"}], None),
        ("temperature", True, 1),
        ("temperature", 0, 0),
        ("parallel_tool_calls", False, False),
        ("store", True, False),
    ],
)
def test_an_echoed_value_takes_the_schemas_form(name, given, repeated):
    assert json.loads(b"{%b}" % echoed({name: given})[0])[name] == repeated


@pytest.mark.parametrize("upstream", ["claude", "gemini", "chat"])
@pytest.mark.parametrize(("rest", "phase"), [([], "final_answer"), ([Use("a", "f", {})], "commentary")])
def test_a_message_has_its_phase(upstream, rest, phase):
    body = translate_response(stream(upstream, [Say("a"), *rest]), upstream=upstream, client="responses")
    assert json.loads(body)["output"][0]["phase"] == phase


def test_a_whole_completion_suits_openrouters_clients():
    body = json.loads(translate_response(stream("claude", [Say("a")]), upstream="claude", client="chat"))
    assert (body["system_fingerprint"], body["provider"]) == (None, "streamsig")


@pytest.mark.parametrize(("arguments", "text"), [({"input": 'a\n"b"'}, 'a\n"b"'), ({"n": 1}, '{"n":1}')])
def test_a_chat_client_gets_a_custom_call(arguments, text):
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    turn = turn_of("chat", messages=[{"role": "user", "content": "U"}], tools=tools)
    answer = whole("claude", [Use("a", "patch", arguments), Use("b", "f", {})])
    body = turn.translate_response(answer if isinstance(answer, bytes) else json.dumps(answer).encode())
    custom, function = ChatCompletion.model_validate_json(body).choices[0].message.tool_calls
    assert (custom.custom.name, custom.custom.input, function.function.arguments) == ("patch", text, "{}")
