"""`streamsig translate`."""

import json

import pytest

from tests.support import signatures
from tests.support.reading import REQUEST_FILE
from tests.support.saved_files import SAVED_FORMS


@pytest.mark.parametrize("saved", ["crlf", "bom", "utf-16"])
def test_a_saved_request_is_translated(cli, saved):
    status, out, err = cli(
        "translate",
        SAVED_FORMS[saved](REQUEST_FILE.read_bytes()),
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
        in cli("translate", REQUEST_FILE, "--from", "claude", "--to", "responses")[2]
    )
