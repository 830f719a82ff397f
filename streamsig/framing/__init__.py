"""Cut a byte stream into frames, incrementally and within limits."""

from streamsig.framing.frame import Frame
from streamsig.framing.sse import Framer

__all__ = ["Frame", "Framer"]
