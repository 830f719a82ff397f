"""The transport that answers from recordings."""

import httpx2
import pytest

from streamsig.testing import ReplayTransport
from tests.support.http import GEMINI_HELLO, URL


def test_a_replay_that_runs_out_says_so():
    client = httpx2.Client(transport=ReplayTransport(b"\xef\xbb\xbf" + GEMINI_HELLO.replace(b"\n", b"\r\n")))
    assert client.get(URL).content == GEMINI_HELLO
    with pytest.raises(AssertionError, match="request 2 came after the last of 1"):
        client.get(URL)
