import json
import subprocess
import sys

import pytest

from streamsig.cli import main
from tests.support import signatures
from tests.support.reading import FOLDER, payloads, read, steady
from tests.support.streams import PROTOCOLS, Say, stream, whole

REQUEST = FOLDER / "claude-request.json"


@pytest.fixture
def cli(capsysbinary, tmp_path):
    """Runs the command. An argument that is bytes is saved to a file first."""

    def run(*arguments):
        for argument in arguments:
            if isinstance(argument, bytes):
                (tmp_path / "file").write_bytes(argument)
        status = main([str(tmp_path / "file" if isinstance(argument, bytes) else argument) for argument in arguments])
        out, err = capsysbinary.readouterr()
        return status, out, err.decode()

    return run


SAVED = {
    "crlf": lambda raw: raw.replace(b"\n", b"\r\n"),
    "bom": lambda raw: b"\xef\xbb\xbf" + raw,
    "utf-16": lambda raw: raw.decode().encode("utf-16"),
    "curl": lambda raw: (
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200\r\ncontent-type: text/event-stream\r\ndate: now\r\n\r\n" + raw
    ),
    "no final blank line": bytes.rstrip,
    "no blank lines": lambda raw: raw.replace(b"\n\n", b"\n"),
    "only the data": lambda raw: b"".join(line for line in raw.splitlines(True) if line.startswith(b"data:")),
    "indented": lambda raw: b"".join(b"    " + line for line in raw.splitlines(True)),
    "coloured": lambda raw: raw.replace(b"data:", b"\x1b[01;31m\x1b[Kdata\x1b[m\x1b[K:"),
    "lines": lambda raw: "\n".join(map(json.dumps, payloads(raw))).encode(),
    "array": lambda raw: json.dumps(payloads(raw), indent=2).encode(),
}


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("saved", SAVED)
def test_replay_takes_recordings_as_people_save_them(cli, upstream, saved):
    raw = (FOLDER / upstream / "thinking-tools.sse").read_bytes().replace(b"\r", b"")
    for client in ("claude", "gemini"):
        status, out, _ = cli("replay", SAVED[saved](raw), "--to", client)
        assert status == 0 and read(client, out).text == "Let me check both."
        assert payloads(steady(out).replace(b",,", b",")) == payloads(
            steady(cli("replay", raw, "--to", client)[1]).replace(b",,", b",")
        )
        assert client != "claude" or saved == "only the data" or out.startswith(b"event: message_start\n")


def test_replay_leaves_an_event_of_several_lines_whole(cli):
    raw = stream("chat", [Say("a")]).replace(b'":[{', b'":[\ndata: {').replace(b"},", b"}\ndata: ,")
    status, out, _ = cli("replay", raw, "--to", "claude")
    assert (status, read("claude", out).text) == (0, "a")


@pytest.mark.parametrize("upstream", PROTOCOLS)
def test_replay_takes_a_whole_response(cli, upstream):
    status, out, _ = cli("replay", json.dumps(whole(upstream, [Say("a")]), indent=1).encode(), "--to", "chat")
    assert (status, read("chat", out).text) == (0, "a")


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["replay", b"", "--to", "chat"], "empty"),
        (["replay", b"Dear diary\n", "--to", "chat"], "not a recording"),
        (["replay", b"\x89PNG\r\n\x1a\n\x00\x00", "--to", "chat"], "not a recording"),
        (["replay", b"<html>", "--to", "chat"], "HTML"),
        (["replay", REQUEST, "--to", "chat"], "not a recording"),
        (["replay", "missing.sse", "--to", "chat"], "missing.sse: No such file"),
        (["replay", FOLDER / "claude/overloaded.sse", "--to", "chat"], "the stream failed: Overloaded"),
        (["replay", FOLDER / "claude/overloaded.sse", "--from", "chat", "--to", "claude"], "these are claude"),
        (["replay", b'data: {"error":{"message":"a\\n\\u001b[2J"}}\n\n', "--to", "claude"], "a\\n\\x1b[2J"),
        (["translate", b"{", "--from", "chat", "--to", "claude"], "malformed JSON"),
        (["translate", REQUEST, "--from", "gemini", "--to", "claude"], "contents: is required"),
        (["inspect", "missing.json"], "No such file"),
        (["inspect", b'{"messages": [{'], "malformed JSON"),
        (["inspect", b"// saved\n" + REQUEST.read_bytes()], "malformed JSON at line 1, column 1"),
        (["inspect", b""], "empty"),
        (["inspect", b"Dear diary\n"], "not a recording"),
        (["replay", b'data: {"choices":[]}\n\ndata: {"a"}\n\n', "--to", "claude"], "line 3: malformed JSON at char"),
        (["serve", "--upstream", "claude"], "ANTHROPIC_API_KEY"),
        (["serve", "--upstream", "chat", "--base-url", "localhost:1"], "http://"),
        (["serve", "--replay", FOLDER / "claude/overloaded.sse", "--host", "0.0.0.0"], "STREAMSIG_TOKEN"),
        (["serve", "--replay", FOLDER / "claude/overloaded.sse", FOLDER / "gemini/image.sse"], "one protocol"),
        (
            ["serve", "--config", b'[[upstream]]\nprotocol = "chat"\nmodle = "m"'],
            "upstream 1: Object contains unknown field `modle`",
        ),
        (["serve", "--config", b"[[upstream"], "at end of document"),
    ],
)
def test_a_failure_is_one_clear_line(cli, arguments, saying):
    status, _, err = cli(*arguments)
    assert status == 1 and saying in err and err.count("\n") == 1 and "\x1b" not in err


@pytest.mark.parametrize(
    ("client", "carrier"),
    [
        ("responses", "encrypted_content = claude:"),
        ("gemini", "thoughtSignature = a pack of claude:"),
        ("chat", "reasoning_details[anthropic-claude-v1].signature = "),
    ],
)
def test_show_prints_each_signature_and_its_carrier(cli, client, carrier):
    status, out, _ = cli("replay", FOLDER / "claude/thinking-tools.sse", "--to", client, "--show")
    signature = signatures.claude(1)
    assert status == 0 and signature.encode() not in out
    for expected in (
        f"in:  {signature[:8]}...",
        f"out: {carrier}{signature[:8]}...",
        'weather {"city":"Kyoto"}',
        "1000 in",
    ):
        assert expected in out.decode()


def test_standard_input_and_a_closed_pipe():
    command = [sys.executable, "-m", "streamsig", "replay", "-", "--to", "claude"]
    first, rest = stream("chat", [Say("word " * 200)]).split(b"\n\n", 1)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdin.write(first + b"\n\n")
        process.stdin.flush()
        assert process.stdout.readline() == b"event: message_start\n"
        process.stdout.close()
        process.stdin.write(rest)
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@pytest.mark.parametrize("saved", ["crlf", "bom", "utf-16"])
def test_translate(cli, saved):
    status, out, err = cli(
        "translate",
        SAVED[saved](REQUEST.read_bytes()),
        "--from",
        "claude",
        "--to",
        "gemini",
        "--model",
        "gemini-3-pro-preview",
    )
    assert (status, json.loads(out)["contents"][1]["parts"][0]["thoughtSignature"]) == (0, signatures.gemini(1))
    assert "note: setting_changed" not in err
    assert (
        "note: signature_dropped at messages[1]"
        in cli("translate", REQUEST, "--from", "claude", "--to", "responses")[2]
    )


def test_inspect_a_value(cli):
    value = signatures.cais()
    status, out, _ = cli("inspect", value, "--for", "responses")
    assert (
        status == 0
        and all(word in out for word in (b"CAIS", b"claude-opus-5", b"drop_block"))
        and value.encode() not in out
    )
    (row,) = json.loads(cli("inspect", f"{value}\n".encode(), "--json")[1])["signatures"]
    assert (row["provider"], row["details"]["channel_id"]) == ("claude", 16)
    assert b"not base64" in cli("inspect", "what?")[1]


def test_inspect_a_request_or_a_recording(cli):
    status, out, _ = cli("inspect", REQUEST, "--for", "gemini", "--json")
    (row,) = json.loads(out)["signatures"]
    assert (status, row["path"], row["carrier"], row["decision"]["action"]) == (
        0,
        "messages[1].content[0].signature",
        "gemini-next:",
        "keep",
    )
    status, out, _ = cli("inspect", REQUEST.read_bytes().replace(b'"tool_use_id": "call', b'"tool_use_id": "other'))
    assert status == 1 and b"fault at messages[2] (pairing)" in out and b"gemini-next: carrier" in out
    rows = json.loads(cli("inspect", FOLDER / "claude/redacted-search.sse", "--json")[1])["signatures"]
    assert [(row["path"], row["envelope"]) for row in rows] == [("block[0]", "E"), ("block[1]", "CAIS")]
