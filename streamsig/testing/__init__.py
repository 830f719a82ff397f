"""Upstreams that answer from recordings, for tests without a network."""

from streamsig.testing.files import Source
from streamsig.testing.matching import NotRecordedError
from streamsig.testing.replay import Answer, ReplayTransport
from streamsig.testing.serving import record_once

__all__ = ["Answer", "NotRecordedError", "ReplayTransport", "Source", "record_once"]
