"""`streamsig replay`."""

import json
import subprocess
import sys

import pytest

from tests.support import signatures
from tests.support.reading import FOLDER, payloads, read, steady
from tests.support.saved_files import SAVED_FORMS
from tests.support.streams import PROTOCOLS, Say, stream, whole


@pytest.mark.parametrize("upstream", PROTOCOLS)
@pytest.mark.parametrize("saved", SAVED_FORMS)
def test_replay_takes_recordings_as_people_save_them(cli, upstream, saved):
    raw = (FOLDER / upstream / "thinking-tools.sse").read_bytes().replace(b"\r", b"")
    for client in ("claude", "gemini"):
        status, out, _ = cli("replay", SAVED_FORMS[saved](raw), "--to", client)
        assert status == 0 and read(client, out).text == "Let me check both."
        assert payloads(steady(out).replace(b",,", b",")) == payloads(
            steady(cli("replay", raw, "--to", client)[1]).replace(b",,", b",")
        )
        assert client != "claude" or saved == "only the data" or out.startswith(b"event: message_start")


def test_replay_leaves_an_event_of_several_lines_whole(cli):
    raw = stream("chat", [Say("a")]).replace(b'":[{', b'":[\ndata: {').replace(b"},", b"}\ndata: ,")
    status, out, _ = cli("replay", raw, "--to", "claude")
    assert (status, read("claude", out).text) == (0, "a")


@pytest.mark.parametrize("upstream", PROTOCOLS)
def test_replay_takes_a_whole_response(cli, upstream):
    status, out, _ = cli("replay", json.dumps(whole(upstream, [Say("a")]), indent=1).encode(), "--to", "chat")
    assert (status, read("chat", out).text) == (0, "a")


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
