"""Search-only requests go to an upstream that can run them, and are never answered from memory."""

import pytest

from streamsig.http import Upstream
from tests.support.gateways import FORMS, Gateway, fine, refused
from tests.support.reading import read
from tests.support.search_tools import SEARCH, SEARCH_TOOLS

MODELS = {"chat": "deepseek-v4-pro", "gemini": "gemini-3.5-flash", "responses": "gpt-5.5", "claude": "claude-sonnet-5"}


def at(protocol, **fields):
    return Upstream(protocol, f"http://{protocol}.localhost", MODELS[protocol], api_key="", **fields)


def protocol_of(request):
    return request.url.host.removesuffix(".localhost")


def answer(request):
    return fine(protocol_of(request))


def reached(gateway):
    return list(map(protocol_of, gateway.sent))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("client", SEARCH_TOOLS)
def test_only_a_search_goes_to_the_upstream_marked_for_it(client, form):
    gateway = Gateway([at("chat"), at("gemini", search=True)], answer, form)
    assert read(client, gateway.ask(client, tools=SEARCH_TOOLS[client]).content).text == "Fine."
    assert gateway.ask(client).is_success
    assert reached(gateway) == ["gemini", "chat"] and gateway.bodies[0]["tools"] == [{"googleSearch": {}}]


@pytest.mark.parametrize(
    ("upstreams", "tools", "expected"),
    [
        ([at("gemini", search=True), at("chat")], [], "chat"),
        ([at("gemini", search=True)], [], "gemini"),
        ([at("responses"), at("gemini", search=True)], [SEARCH], "responses"),
        ([at("chat"), at("gemini", search=True)], [SEARCH, {"name": "f", "input_schema": {"type": "object"}}], "chat"),
        (
            [at("chat"), at("gemini", search=True), at("responses", search=True)],
            [SEARCH | {"allowed_domains": ["example.org"]}],
            "responses",
        ),
    ],
)
def test_which_upstream_serves(upstreams, tools, expected):
    gateway = Gateway(upstreams, answer)
    assert gateway.ask(tools=tools).is_success and reached(gateway) == [expected]


@pytest.mark.parametrize("others", [[], [at("gemini")], [at("gemini", fallback=True)]])
def test_without_a_marked_upstream_the_client_is_told_how_to_get_search(others):
    gateway = Gateway([at("chat"), *others], answer)
    response = gateway.ask(tools=[SEARCH])
    assert response.status_code == 400 and "search = true" in response.json()["error"]["message"] and not gateway.sent


def test_a_fallback_that_cannot_search_is_passed_over():
    upstreams = [at("chat"), at("gemini", search=True), at("chat", fallback=True), at("responses", fallback=True)]
    gateway = Gateway(upstreams, lambda sent: refused("Busy", 429) if protocol_of(sent) == "gemini" else answer(sent))
    assert gateway.ask(tools=[SEARCH]).is_success and reached(gateway) == ["gemini", "responses"]


def test_the_search_upstream_is_no_fallback():
    gateway = Gateway([at("chat"), at("gemini", search=True)], lambda _: refused("Busy", 429))
    assert gateway.ask().status_code == 429 and reached(gateway) == ["chat"]


@pytest.mark.parametrize("protocol", ["claude", "responses", "gemini"])
@pytest.mark.parametrize(
    "wording",
    [
        "Hosted tool 'web_search' is not supported with this model.",
        "tools.0: Input tag 'web_search_20250305' found using 'type' does not match any of the expected tags",
        "Search Grounding is not supported.",
        "Unsupported tool type: web_search",
    ],
)
def test_a_refused_search_is_never_sent_again_without_it(protocol, wording):
    alone = Gateway(at(protocol), lambda _: refused(wording))
    response = alone.ask(tools=[SEARCH])
    assert response.status_code == 400 and "search = true" in response.text and len(alone.sent) == 1

    searcher = Upstream("gemini", "http://searcher.localhost", MODELS["gemini"], api_key="", search=True)
    helped = Gateway(
        [at(protocol), searcher], lambda sent: fine("gemini") if protocol_of(sent) == "searcher" else refused(wording)
    )
    assert helped.ask(tools=[SEARCH]).is_success and reached(helped) == [protocol, "searcher"]


@pytest.mark.parametrize("field", ["tools", "tools[0]", "web_search", "tools.0.type"])
def test_no_mend_takes_the_search_away(field):
    gateway = Gateway(at("responses"), lambda _: refused(f"Unknown parameter: '{field}'."))
    assert gateway.ask(tools=[SEARCH]).status_code == 400
    assert all(body["tools"][0]["type"] == "web_search" for body in gateway.bodies)
