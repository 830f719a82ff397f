import json

import pytest
from anthropic.types.beta import BetaMessage
from openai.types.responses import CompactedResponse

from streamsig import UpstreamError
from streamsig.provenance.hosted import summary_in
from streamsig.streams.context import RequestFacts
from streamsig.translate.transcoder import Transcoder
from streamsig.translate.whole import translate_whole
from tests.support.searches import TEXT, chat_stream, claude_whole, events_in, responses_whole

SUMMARY = "The parcel \U0001f4e6 came."
ANSWER = chat_stream({"reasoning_content": "Hm."}, {"content": "The parcel \ud83d"}, {"content": "\udce6 came."})
CALL = {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "f", "arguments": "{}"}}]}


def summarising(client, upstream="chat", **facts):
    return Transcoder(upstream, client, _facts=RequestFacts(is_summary=True, **facts))


def test_a_responses_client_gets_progress_and_one_item():
    events = events_in(b"".join(summarising("responses").stream([ANSWER])))
    steps = ["output_item.added", *["compaction.compacting"] * 3, "output_item.done", "completed"]
    assert [event["type"].removeprefix("response.") for event in events[2:]] == steps
    (item,) = events[-1]["response"]["output"]
    assert item == events[-2]["item"] and item["id"].startswith("cmp_")
    assert summary_in(item["encrypted_content"]) == SUMMARY


def test_a_compacted_history_is_the_retained_items_and_the_summary():
    user = {"type": "message", "id": "msg_1", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    compacted = json.loads(translate_whole(ANSWER, summarising("responses", retained=[user])))
    first, item = compacted["output"]
    assert first == user and summary_in(item["encrypted_content"]) == SUMMARY
    assert CompactedResponse.model_validate(compacted | {"output": [item]}).object == "response.compaction"


def test_a_claude_client_gets_one_signed_block():
    message = BetaMessage.model_validate_json(translate_whole(ANSWER, summarising("claude")))
    (block,) = message.content
    assert (message.stop_reason, block.content, summary_in(block.signature)) == ("compaction", SUMMARY, SUMMARY)


@pytest.mark.parametrize(("protocol", "body"), [("claude", claude_whole(TEXT)), ("responses", responses_whole())])
def test_a_summary_is_made_between_equal_protocols(protocol, body):
    assert b'"summary:' in translate_whole(body, summarising(protocol, protocol))


@pytest.mark.parametrize("client", ["claude", "responses"])
@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (chat_stream({"content": " \n"}), "empty"),
        (chat_stream({"reasoning_content": "Hm."}), "empty"),
        (chat_stream({"content": "The"}, finish="length"), "cut short"),
        (chat_stream({"content": "The"}, finish="content_filter"), "filtered"),
        (chat_stream({"content": "First"}, CALL), "tool call"),
    ],
)
def test_anything_but_a_complete_summary_is_an_error(client, answer, cause):
    transcoder = summarising(client)
    out = b"".join(transcoder.stream([answer]))
    assert b"summary:" not in out and events_in(out)[-1]["type"] in ("error", "response.failed")
    with pytest.raises(UpstreamError, match=cause):
        translate_whole(answer, summarising(client))
