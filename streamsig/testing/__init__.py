"""Upstreams that answer from recordings, for tests without a network."""

from streamsig.testing.replay import Answer, ReplayTransport

__all__ = ["Answer", "ReplayTransport"]
