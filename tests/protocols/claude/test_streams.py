"""Claude streams: the decoder and the encoder."""

from tests.support import signatures
from tests.support.clients import replayed
from tests.support.reading import read, read_fixture, run
from tests.support.streams import Say, Think, Use, claude_turn, foreign_clients, sse, stream


@foreign_clients("claude")
def test_redacted_and_empty_thinking_survive_each_as_its_own_kind(client):
    content = replayed("claude", client, read_fixture("claude/redacted-search.sse"))["messages"][1]["content"]
    assert content == [
        {"type": "redacted_thinking", "data": signatures.claude(2)},
        {"type": "thinking", "thinking": "", "signature": signatures.cais(3)},
        {"type": "server_tool_use", "id": "srvtoolu_01", "name": "web_search", "input": {"query": "Fuji height"}},
        {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_01", "content": []},
        {"type": "text", "text": "Fuji (富士山) is 3,776 m high."},
    ]


@foreign_clients("claude")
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


def test_a_paused_turn_ends_with_a_note():
    out, transcoder = run("claude", "chat", sse(*claude_turn([], stop="pause_turn")))
    assert read("chat", out).stop == "stop" and "pause_turn" in transcoder.notes[0].message


def test_a_claude_client_gets_an_image_as_markdown_with_its_signature():
    out, transcoder = run("gemini", "claude", read_fixture("gemini/image.sse"))
    seen = read("claude", out)
    assert "![image](data:image/png;base64," in seen.text and seen.carriers[0].startswith("gemini-next:")
    assert transcoder.notes == []
