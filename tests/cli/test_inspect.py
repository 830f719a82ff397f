"""`streamsig inspect`."""

import json

from tests.support import signatures
from tests.support.reading import FOLDER, REQUEST_FILE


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
    status, out, _ = cli("inspect", REQUEST_FILE, "--for", "gemini", "--json")
    (row,) = json.loads(out)["signatures"]
    assert (status, row["path"], row["carrier"], row["decision"]["action"]) == (
        0,
        "messages[1].content[0].signature",
        "gemini-next:",
        "keep",
    )
    status, out, _ = cli(
        "inspect", REQUEST_FILE.read_bytes().replace(b'"tool_use_id": "call', b'"tool_use_id": "other')
    )
    assert status == 1 and b"fault at messages[2] (pairing)" in out and b"gemini-next: carrier" in out
    rows = json.loads(cli("inspect", FOLDER / "claude/redacted-search.sse", "--json")[1])["signatures"]
    assert [(row["path"], row["envelope"]) for row in rows] == [("block[0]", "E"), ("block[1]", "CAIS")]
