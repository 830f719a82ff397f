"""Citations, from each protocol to the others."""

from streamsig import translate_request
from tests.support.clients import next_request
from tests.support.reading import payloads, read_fixture, run


def test_citations_keep_their_span_between_bytes_and_characters():
    from_gemini, from_claude = read_fixture("gemini/grounded-answer.json"), read_fixture("claude/redacted-search.sse")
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
    request = next_request("claude", run("gemini", "claude", read_fixture("gemini/grounded-answer.json"))[0])
    assert b"example.com/fuji" in request
    assert b"citations" not in translate_request(request, client="claude", upstream="claude").body
