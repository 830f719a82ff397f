"""What an exchange asks its driver to do. The other step is a hook's `Call`."""

from typing import TypeAlias

from msgspec import Struct

from streamsig.gateway.replies import Reply
from streamsig.gateway.upstreams import Upstream

Head: TypeAlias = dict[str, str]
"""The headers of a stream, whose status is 200."""
Output: TypeAlias = Reply | Head | bytes
"""A client gets one `Reply`, or a `Head` and then bytes."""


class Send(Struct, frozen=True):
    """POST this request to an upstream. The outcome is None, or why it could not be sent or its answer not be read."""

    url: str
    headers: dict[str, str]
    body: bytes
    needs_new_connection: bool = False

    def __repr__(self) -> str:
        return f"<Send {len(self.body)} bytes>"  # the headers hold a key, and the body holds signatures


class Authorize(Struct, frozen=True):
    """Fetch the credentials for one request. The outcome is their headers, or an error."""

    upstream: Upstream
    url: str
    body: bytes

    def __repr__(self) -> str:
        return f"<Authorize {self.upstream!r}>"


class Finish(Struct, frozen=True):
    """Write these last outputs, and end the response."""

    outputs: list[Output]
