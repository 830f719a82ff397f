"""Interactions through the gateway: search, mending, compaction, and what Google's SDK sees."""

import asyncio
import json

import httpx
import pytest
from google import genai

from streamsig.errors import NoSearchError
from streamsig.http import Upstream, async_sdk_client, sdk_client
from tests.support.clients import KEY, SHARED_TLS
from tests.support.gateways import FORMS, Gateway, fine, refused
from tests.support.reading import payloads, read
from tests.support.requests import translate, user
from tests.support.search_tools import SEARCH, SEARCH_TOOLS
from tests.support.streams import PROTOCOLS, Say, Think, signed_turn, stream, unfinished_stream, whole

MODEL = "gemini-3.5-flash"
GOOGLE_SEARCH = {"type": "google_search"}
FUNCTION = {"name": "f", "input_schema": {"type": "object"}}
CHAT = Upstream("chat", "http://chat.localhost", "deepseek-v4-pro", api_key="")


def google(**fields):
    return Upstream("interactions", "http://interactions.localhost", MODEL, api_key="", **fields)


def answer(request):
    return fine(request.url.host.removesuffix(".localhost"))


def from_claude(*tools, model=MODEL, **fields):
    return translate({"messages": [user("Q")], "tools": list(tools)} | fields, "claude", "interactions", model)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("client", "tools"), [*SEARCH_TOOLS.items(), ("interactions", [GOOGLE_SEARCH])])
def test_it_serves_the_searches_of_an_upstream_that_has_none(client, tools, form):
    gateway = Gateway([CHAT, google(search=True)], answer, form)
    assert read(client, gateway.ask(client, tools=tools).content).text == "Fine."
    assert [(body["tools"], body["store"]) for body in gateway.bodies] == [([GOOGLE_SEARCH], False)]


def test_its_search_is_never_answered_from_memory():
    gateway = Gateway(CHAT, answer)
    response = gateway.ask("interactions", tools=[GOOGLE_SEARCH])
    assert response.status_code == 400 and "search = true" in response.text and not gateway.sent


@pytest.mark.parametrize(("client", "tool"), [("claude", SEARCH), ("interactions", GOOGLE_SEARCH)])
def test_a_refused_search_is_never_sent_again_without_it(client, tool):
    gateway = Gateway(google(), lambda _: refused("Search Grounding is not supported."))
    assert "search = true" in gateway.ask(client, tools=[tool]).text and len(gateway.sent) == 1


@pytest.mark.parametrize("limit", ["allowed_domains", "blocked_domains"])
def test_a_limit_on_access_is_never_widened(limit):
    tool = SEARCH | {limit: ["a.example"]}
    with pytest.raises(NoSearchError):
        from_claude(tool)
    sent, turn = from_claude(tool, FUNCTION)
    assert [tool["type"] for tool in sent["tools"]] == ["function"]
    assert [note.code for note in turn.notes] == ["tool_dropped"]


def test_a_limit_on_uses_is_given_in_words():
    assert "at most 2 times" in from_claude(SEARCH | {"max_uses": 2})[0]["system_instruction"]


@pytest.mark.parametrize(("model", "count"), [("gemini-2.5-flash", 1), (MODEL, 2)])
def test_only_newer_models_search_beside_functions(model, count):
    assert len(from_claude(SEARCH, FUNCTION, model=model)[0]["tools"]) == count


@pytest.mark.parametrize("upstream", ["claude", "interactions"])
def test_a_forbidden_search_is_left_out_and_not_refused(upstream):
    request = {"input": "Q", "tools": [GOOGLE_SEARCH], "generation_config": {"tool_choice": "none"}}
    assert "tools" not in translate(request, "interactions", upstream, traits={"*": {"searches": False}})[0]


def test_a_search_for_pages_and_images_keeps_its_pages():
    tool = GOOGLE_SEARCH | {"search_types": ["image_search", "web_search"]}
    sent, turn = translate({"input": "Q", "tools": [tool]}, "interactions", "claude")
    assert [tool["type"] for tool in sent["tools"]] == [SEARCH["type"]]
    assert [note.place for note in turn.notes] == ["tools[0].search_types"]


def test_a_refused_thinking_level_is_mended_and_remembered():
    def host(request):
        wording = "'minimal' is not a supported thinking level for this model. Allowed values are: high, low."
        return refused(wording) if b"minimal" in request.content else answer(request)

    gateway = Gateway(google(), host)
    assert all(gateway.ask("chat", reasoning_effort="minimal").is_success for _ in range(2))
    assert [body["generation_config"]["thinking_level"] for body in gateway.bodies] == ["minimal", "low", "low"]


@pytest.mark.parametrize(("status", "summaries"), [("completed", 1), ("incomplete", 0), ("failed", 0)])
def test_codex_gets_only_a_complete_summary(status, summaries):
    raw = stream("interactions", [Think("why", "AAAA"), Say("Done.")]).replace(
        b'"completed"', b'"%b"' % status.encode()
    )
    gateway = Gateway(google(), lambda _: httpx.Response(200, content=raw))
    response = gateway.ask("responses", input=[{"role": "user", "content": "Q"}, {"type": "compaction_trigger"}])
    events = payloads(response.content)
    items = [event["item"]["type"] for event in events if event["type"] == "response.output_item.done"]
    assert items == ["compaction"] * summaries
    assert events[-1]["type"] == ("response.completed" if summaries else "response.failed")


def sdk_answer(upstream, response, is_async, **request):
    """Return the interaction that the SDK returns, or the events that it yields."""
    request |= {"model": "m", "input": "Q", "store": False}
    target = Upstream(upstream, "http://127.0.0.1:9", api_key="")
    http = (async_sdk_client if is_async else sdk_client)(target, transport=httpx.MockTransport(lambda _: response))
    options = {"httpx_async_client" if is_async else "httpx_client": http} | SHARED_TLS
    client = genai.Client(api_key=KEY, http_options=options)

    async def ask():
        result = await client.aio.interactions.create(**request)
        return [event async for event in result] if request.get("stream") else result

    if is_async:
        return asyncio.run(ask())
    result = client.interactions.create(**request)
    return list(result) if request.get("stream") else result


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("upstream", PROTOCOLS)
class TestTheSdk:
    def test_reads_a_whole_answer(self, upstream, is_async):
        body = json.dumps(whole(upstream, signed_turn(upstream)))
        interaction = sdk_answer(upstream, httpx.Response(200, content=body), is_async)
        assert (interaction.status, interaction.output_text) == ("requires_action", "answer")
        assert interaction.steps[-1].arguments == {"n": 10**30}

    def test_sees_a_cut_stream_fail(self, upstream, is_async):
        response = httpx.Response(200, content=unfinished_stream(upstream))
        *_, error, last = sdk_answer(upstream, response, is_async, stream=True)
        assert (error.event_type, last.interaction.status) == ("error", "failed")

    def test_raises_a_refusal(self, upstream, is_async):
        with pytest.raises(Exception, match="Not this") as caught:
            sdk_answer(upstream, refused("Not this."), is_async, stream=True)
        assert caught.value.status_code == 400
