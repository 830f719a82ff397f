"""Upstreams that answer from recordings, for tests without a network."""

from streamsig.testing.replay import Answer, ReplayTransport, Source

__all__ = ["Answer", "ReplayTransport", "Source"]
