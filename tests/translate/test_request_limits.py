"""The limits on the size and depth of a request."""

import subprocess
import sys

import pytest

from streamsig import LimitError, Limits, translate_request
from tests.support.requests import RICH, translate


@pytest.mark.parametrize("upstream", ["chat", "claude"])
def test_limits_on_a_request(upstream):
    with pytest.raises(LimitError, match="max_request_bytes=50") as caught:
        translate(RICH["chat"], "chat", upstream, limits=Limits(max_request_bytes=50))
    assert caught.value.status == 413
    with pytest.raises(LimitError, match="max_json_depth") as caught:
        translate_request(b'{"a":' + b"[" * 100_000, client="chat", upstream=upstream)
    assert caught.value.status == 400


@pytest.mark.parametrize("innermost", [b"[]", b"{}", b'{"a":"]]["}', b'["\\ud83d"]'])
def test_the_depth_limit_is_exact(innermost):
    def nested(depth):
        return b'{"a":%b%b%b}' % (b"[" * (depth - 2), innermost, b"]" * (depth - 2))

    assert translate_request(nested(200), client="chat", upstream="chat").body == nested(200)
    with pytest.raises(LimitError, match="max_json_depth=200"):
        translate_request(nested(201), client="chat", upstream="chat")


def test_deep_json_is_refused_under_any_recursion_limit():
    program = "sys.setrecursionlimit(10**8); streamsig.translate_request(b'[' * 10**6, client='chat', upstream='chat')"
    failed = subprocess.run([sys.executable, "-c", f"import streamsig, sys; {program}"], capture_output=True)
    assert (failed.returncode, b"max_json_depth=200" in failed.stderr) == (1, True)


def test_a_request_with_too_many_values():
    body, limits = b'{"a":"%b","b":[%b0]}', Limits(max_json_values=500)
    assert translate_request(body % (b"," * 600, b""), client="chat", upstream="chat", limits=limits).notes == []
    with pytest.raises(LimitError, match="max_json_values=500"):
        translate_request(body % (b"", b"0," * 600), client="chat", upstream="chat", limits=limits)
