"""The guard that keeps the tests from other hosts. It is shown the events, so that nothing is sent if it is broken."""

import os
import sys
from urllib.parse import urlsplit

import pytest


@pytest.mark.parametrize(
    "event", [("socket.getaddrinfo", b"vendor.test", 443, 0, 0, 0), ("socket.connect", None, ("192.0.2.1", 443))]
)
def test_another_host_is_refused(event):
    with pytest.raises(PermissionError, match="only loopback"):
        sys.audit(*event)


def test_child_processes_get_a_proxy_on_this_machine():
    assert urlsplit(os.environ["HTTPS_PROXY"]).hostname == "127.0.0.1"
