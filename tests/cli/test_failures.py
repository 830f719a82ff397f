"""How every command reports a failure."""

import pytest

from tests.support.reading import FOLDER, REQUEST_FILE


@pytest.mark.parametrize(
    ("arguments", "saying"),
    [
        (["replay", b"", "--to", "chat"], "empty"),
        (["replay", b"Dear diary\n", "--to", "chat"], "not a recording"),
        (["replay", b"\x89PNG\r\n\x1a\n\x00\x00", "--to", "chat"], "not a recording"),
        (["replay", b"<html>", "--to", "chat"], "HTML"),
        (["replay", REQUEST_FILE, "--to", "chat"], "not a recording"),
        (["replay", "missing.sse", "--to", "chat"], "missing.sse: No such file"),
        (["replay", FOLDER / "claude/overloaded.sse", "--to", "chat"], "the stream failed: Overloaded"),
        (["replay", FOLDER / "claude/overloaded.sse", "--from", "chat", "--to", "claude"], "these are claude"),
        (["replay", b'data: {"error":{"message":"a\\n\\u001b[2J"}}\n\n', "--to", "claude"], "a\\n\\x1b[2J"),
        (["translate", b"{", "--from", "chat", "--to", "claude"], "malformed JSON"),
        (["translate", b"{}", "--from", "gemini", "--to", "claude"], "contents: is required"),
        (["inspect", "missing.json"], "No such file"),
        (["inspect", b'{"messages": [{'], "malformed JSON"),
        (["inspect", b"// saved\n" + REQUEST_FILE.read_bytes()], "malformed JSON at line 1, column 1"),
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
