import json

import pytest
from anthropic.types import Message
from google.genai.types import GenerateContentResponse
from openai.types.responses import Response

import streamsig
from streamsig import events as ev
from streamsig.provenance.hosted import hosted_blocks
from streamsig.streams.context import RequestFacts
from streamsig.translate.transcoder import Transcoder
from streamsig.translate.whole import translate_whole
from tests.support import searches as made
from tests.support.searches import QUERY, RESULT, TEXT, URL, USE

ACTION = {"type": "search", "query": QUERY, "sources": [{"type": "url", "url": URL}, {"type": "api", "name": "x"}]}
CALL = {"type": "tool_use", "id": "toolu_1", "name": "f", "input": {"a": 1}}
GROUNDED = made.sse(
    made.gemini_chunk(made.TOOL_CALL),
    made.gemini_chunk(made.TOOL_RESPONSE, {"text": "Nine "}, groundingMetadata={"webSearchQueries": [QUERY]}),
    made.gemini_chunk({"text": "to five."}),
    made.gemini_chunk(
        {"text": "", "thoughtSignature": "bGF0ZQ=="}, finishReason="STOP", groundingMetadata=made.GROUNDING
    ),
)
SEARCHES = [
    ("claude", made.claude_stream(USE, RESULT, TEXT)),
    ("claude", made.claude_whole(USE, RESULT, TEXT)),
    ("gemini", GROUNDED),
    ("responses", made.responses_whole({"type": "web_search_call", "id": "ws_1", "action": ACTION})),
]
ANNOTATED = made.chat_stream({"content": "Nine.", "annotations": [{"url_citation": {"url": URL, "title": "Hours"}}]})
WHOLE_TYPES = {"claude": Message, "gemini": GenerateContentResponse, "responses": Response}


def decoded(protocol, body):
    decoder = streamsig.Decoder(protocol)
    return decoder.feed(body) + decoder.close()


def searches(protocol, body):
    return [event for event in decoded(protocol, body) if isinstance(event, ev.Search)]


def sealed(protocol, body):
    ends = [event for event in decoded(protocol, body) if isinstance(event, ev.ReasoningEnd)]
    return [hosted_blocks(end.carried) for end in ends if end.carried.prefix == "hosted:"]


def whole(upstream, client, body):
    out = streamsig.translate_response(body, upstream=upstream, client=client)
    if client in WHOLE_TYPES and client != upstream:
        WHOLE_TYPES[client].model_validate_json(out)
    return out


def block_types(out):
    return [block["type"] for block in json.loads(out)["content"]]


@pytest.mark.parametrize(("upstream", "body"), SEARCHES)
@pytest.mark.parametrize("client", WHOLE_TYPES)
def test_each_client_sees_the_query_the_source_and_the_count(upstream, client, body):
    stream = b"".join(streamsig.transcode([body], upstream=upstream, client=client))
    for out in (stream, whole(upstream, client, body)):
        (search,) = searches(client, out)
        assert (search.queries, [source.url for source in search.sources]) == ((QUERY,), [URL])
        assert decoded(client, out)[-1].usage.web_searches == 1
        assert client in (upstream, "gemini") or b"_ss_" in out


@pytest.mark.parametrize(("upstream", "body"), SEARCHES)
def test_a_chat_client_sees_each_source_once_as_a_citation(upstream, body):
    completion = json.loads(whole(upstream, "chat", body))
    assert [one["url_citation"]["url"] for one in completion["choices"][0]["message"]["annotations"]] == [URL]
    assert completion["usage"]["server_tool_use_details"] == {"web_search_requests": 1}


def test_gemini_is_shown_last_and_its_carrier_first():
    types = block_types(whole("gemini", "claude", GROUNDED))
    assert types == ["thinking", "text", "server_tool_use", "web_search_tool_result"]
    assert sealed("gemini", GROUNDED) == [[made.TOOL_CALL, made.TOOL_RESPONSE]]


@pytest.mark.parametrize("form", [made.claude_stream, made.claude_whole])
def test_sealed_blocks_are_whole_and_in_order(form):
    use, result = USE | {"id": "2"}, RESULT | {"tool_use_id": "2"}
    assert sealed("claude", form(USE, RESULT, use, result)) == [[USE, RESULT], [use, result]]
    assert sealed("claude", form(USE, use, RESULT, result)) == [[USE, use, RESULT, result]]
    assert sealed("claude", form(RESULT, TEXT)) == [[RESULT]]


def test_a_search_that_a_call_defers_rides_in_that_calls_id():
    body = made.claude_stream(USE, CALL, stop="tool_use")
    assert (sealed("claude", body), searches("claude", body)) == ([[USE]], [ev.Search((QUERY,))])
    out = translate_whole(body, Transcoder("claude", "chat", _facts=RequestFacts(carries_in_ids=True)))
    assert json.loads(out)["choices"][0]["message"]["tool_calls"][0]["id"].startswith("toolu_1__ss_")


@pytest.mark.parametrize("stop", ["pause_turn", "max_tokens"])
def test_a_search_that_will_get_no_result_is_shown_but_not_sent_back(stop):
    body = made.claude_stream(USE, RESULT, USE | {"id": "2"}, stop=stop)
    assert (sealed("claude", body), len(searches("claude", body))) == ([[USE, RESULT]], 2)


def test_a_search_that_code_ran_is_shown_but_not_sent_back():
    caller = {"caller": {"type": "code_execution_20260120", "tool_id": "srvtoolu_0"}}
    body = made.claude_stream(USE | caller, RESULT | caller)
    assert (sealed("claude", body), len(searches("claude", body))) == ([], 1)


def test_a_failed_search_stays_failed():
    error = {"type": "web_search_tool_result_error", "error_code": "max_uses_exceeded"}
    body = made.claude_stream(USE, RESULT | {"content": error}, TEXT)
    assert searches("claude", body) == [ev.Search((QUERY,), error="max_uses_exceeded")]
    failed = whole("claude", "responses", body)
    assert searches("responses", failed) == [ev.Search((QUERY,), error="failed")]
    assert searches("claude", whole("responses", "claude", failed))[0].error == "unavailable"
    notes = []
    streamsig.translate_response(body, upstream="claude", client="gemini", notes=notes)
    assert "max_uses_exceeded" in notes[0].message


@pytest.mark.parametrize("client", WHOLE_TYPES)
@pytest.mark.parametrize("status", ["SUCCESS", "PAYWALL"])
def test_a_fetch_keeps_its_page_and_outcome(client, status):
    fetches = {"urlMetadata": [{"retrievedUrl": URL, "urlRetrievalStatus": f"URL_RETRIEVAL_STATUS_{status}"}]}
    body = made.sse(made.gemini_chunk({"text": "So."}, finishReason="STOP", urlContextMetadata=fetches))
    (fetch,) = searches(client, whole("gemini", client, body))
    assert (fetch.is_fetch, fetch.sources[0].url, bool(fetch.error)) == (True, URL, status != "SUCCESS")


def test_claude_gets_a_call_for_each_query():
    body = made.responses_whole({"type": "web_search_call", "action": ACTION | {"queries": ["a", QUERY]}})
    assert [one.queries for one in searches("claude", whole("responses", "claude", body))] == [("a",), (QUERY,)]


def test_cited_pages_are_sources_unless_no_search_was_asked_for():
    for asks_for_search, after in ((True, ["server_tool_use", "web_search_tool_result"]), (False, [])):
        transcoder = Transcoder("chat", "claude", _facts=RequestFacts(asks_for_search=asks_for_search))
        assert block_types(translate_whole(ANNOTATED, transcoder)) == ["text", *after]


def test_glms_results_are_sources():
    body = made.chat_stream({"content": "Nine."}, web_search=[{"link": URL, "title": "Hours", "content": "9-5"}])
    assert searches("chat", body) == [ev.Search(sources=(ev.Source(URL, "Hours"),))]
