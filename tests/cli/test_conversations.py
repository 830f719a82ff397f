"""The commands on a recording of a whole conversation."""

import json
import re

import pytest

import streamsig
from tests.support import event_stream, signatures
from tests.support.archives import BINARY_FRAMES, URLS, cassette, interaction
from tests.support.clients import CLIENTS, answering
from tests.support.http import HELLO
from tests.support.reading import FOLDER, ROOT
from tests.support.streams import PROTOCOLS, Say, Think, Use, stream

SIGNED = ("claude", "gemini", "responses")


def conversation(protocol):
    """Return the signature and the two interactions of a tool loop that the protocol's own SDK ran."""
    signature, requests, client = signatures.ISSUE[protocol](), [], CLIENTS[protocol]()
    answers = stream(protocol, [Think("why", signature), Use("call_1", "weather", {})]), stream(protocol, [Say("a")])
    http = answering(*answers, requests=requests)
    client.say("What is the weather?")
    for _ in answers:
        client.step("m", "http://127.0.0.1", http)
    pairs = zip(answers, requests, strict=True)
    return signature, [interaction(answer.decode(), URLS[protocol], request.decode()) for answer, request in pairs]


def verdicts(cli, *interactions):
    status, out, _ = cli("inspect", cassette(*interactions), "--json")
    rows = json.loads(out)["signatures"]
    return status, [(row["answer"], row["returned"]["verdict"], row["returned"].get("request")) for row in rows]


def edited(one, old, new):
    assert old in one["request"]["body"]
    return one | {"request": one["request"] | {"body": one["request"]["body"].replace(old, new)}}


def as_returned(signature, protocol):
    return signature.replace("+", "-").replace("/", "_") if protocol == "gemini" else signature


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_signature_that_returns_is_unchanged(cli, protocol):
    signature, (first, second) = conversation(protocol)
    assert verdicts(cli, first, second) == (0, [(1, "unchanged", 2)])
    assert verdicts(cli, first) == (0, [(1, "unknown", None)])
    assert signature.encode() not in cli("inspect", cassette(first, second))[1]


@pytest.mark.parametrize("protocol", SIGNED)
def test_a_signature_that_is_changed_or_lost_is_a_fault(cli, protocol):
    signature, (first, second) = conversation(protocol)
    returned = as_returned(signature, protocol)
    assert verdicts(cli, first, edited(second, returned, returned[:40])) == (1, [(1, "changed", 2)])
    nothing = "skip_thought_signature_validator" if protocol == "gemini" else ""
    assert verdicts(cli, first, edited(second, returned, nothing)) == (1, [(1, "lost", 2)])


def test_claudes_signature_with_another_text_is_changed(cli):
    _, (first, second) = conversation("claude")
    assert b"with another text" in cli("inspect", cassette(first, edited(second, '"why"', '"because"')))[1]


@pytest.mark.parametrize("protocol", SIGNED)
def test_retries_and_other_conversations_are_passed_over(cli, protocol):
    signature, (first, second) = conversation(protocol)
    retry = interaction(stream(protocol, [Say("a")]), URLS[protocol], first["request"]["body"])
    other = edited(edited(second, "the weather?", "a title?"), as_returned(signature, protocol), "")
    assert verdicts(cli, first, retry, other, second) == (0, [(1, "unchanged", 4)])


def test_a_signature_that_the_server_keeps_is_not_lost(cli):
    _, (first, second) = conversation("responses")
    second["request"]["body"] = '{"previous_response_id": "resp_Synthetic01", "input": "more"}'
    assert verdicts(cli, first, second) == (0, [(1, "unknown", 2)])


def test_replay_shows_every_exchange_with_its_status(cli):
    _, (first, second) = conversation("claude")
    refusal = interaction('{"error": {"message": "Slow down"}}', URLS["claude"], status=429)
    count = interaction('{"input_tokens": 3}', "https://api.anthropic.com/v1/messages/count_tokens")
    status, out, err = cli("replay", cassette(count, first, refusal, second), "--to", "chat", "--show")
    assert (status, out.count(b": claude -> chat")) == (0, 3)
    assert cli("replay", cassette(first, refusal), "--to", "chat")[0] == 1
    assert "exchange 2: the stream failed: HTTP 429: Slow down" in err
    assert cli("replay", cassette(first, refusal, second), "--to", "chat", "--exchange", 3)[0] == 0


def test_binary_frames_are_named(cli):
    saved = cassette(interaction(BINARY_FRAMES, "https://host.test/model/m/invoke", json.dumps(HELLO)))
    assert "binary frame" in cli("replay", saved, "--to", "chat")[2]


def test_inspect_prints_what_the_docs_show(cli):
    status, out, _ = cli("inspect", FOLDER / "cassettes/lost-signature.yaml")
    shown = re.findall(r"^    (answer\[\d.*: |  returned .*)", (ROOT / "docs/testing.md").read_text("utf-8"), re.M)
    assert status == 1 and len(shown) == 4 and re.search(".*".join(map(re.escape, shown)), out.decode(), re.S)


def test_a_browsers_file_shows_its_answers(cli):
    _, out, _ = cli("replay", FOLDER / "cassettes/browser.har", "--to", "claude", "--show")
    assert b"HTTP 429: Slow down" in out and b"exchange 2: chat -> claude" in out and b"Hello from" in out


def test_a_signature_is_not_expected_at_another_vendor_but_is_on_the_way_back(cli):
    signature, (first, second) = conversation("claude")
    moved = streamsig.translate_request(second["request"]["body"].encode(), client="claude", upstream="gemini")
    away = interaction(stream("gemini", [Say("a")]), URLS["gemini"], moved.body.decode())
    assert verdicts(cli, first, away) == (0, [(1, "unknown", 2)])
    assert verdicts(cli, first, away, second) == (0, [(1, "unchanged", 3)])
    assert verdicts(cli, first, away, edited(second, signature, "")) == (1, [(1, "lost", 3)])


@pytest.mark.parametrize("protocol", SIGNED)
@pytest.mark.parametrize("answer", [Say("Done."), Use("call_2", "weather", {})])
def test_a_subagent_that_was_asked_the_same_is_not_continued_by_its_parent(cli, protocol, answer):
    _, (first, second) = conversation(protocol)
    signed = stream(protocol, [Think("how", signatures.ISSUE[protocol]("helper")), answer])
    helper = interaction(signed.decode(), URLS[protocol], first["request"]["body"])
    assert verdicts(cli, first, helper, second) == (0, [(1, "unchanged", 3), (2, "unknown", None)])


@pytest.mark.parametrize("path", ["converse-stream", "converse", "invoke-with-response-stream"])
def test_bedrocks_other_formats_are_passed_over(cli, path):
    _, (first, _) = conversation("claude")
    url, asked = f"https://host.test/model/nova/{path}", '{"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}'
    delta = b'{"contentBlockDelta": {"delta": {"text": "Hello"}}}'
    bare = event_stream.message(event_stream.text_header(":event-type", "contentBlockDelta"), delta)
    others = [interaction(body, url, asked) for body in (bare, event_stream.chunk(delta))]
    others += [interaction('{"message": "No"}', url, asked, status=400)] * ("converse" in path)
    status, out, _ = cli("replay", cassette(*others, first), "--to", "chat", "--show")
    assert status == 0 and out.startswith(b"exchange 1: claude -> chat") and b"exchange 2" not in out
