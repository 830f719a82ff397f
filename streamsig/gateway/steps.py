"""What the gateway tells the HTTP layer to do."""

from typing import TypeAlias

from msgspec import Struct


class Send(Struct, frozen=True):
    """POST this request to an upstream."""

    url: str
    headers: dict[str, str]
    body: bytes

    def __repr__(self) -> str:
        return f"<Send {len(self.body)} bytes>"  # the headers hold a key, and the body holds signatures


class Reply(Struct, frozen=True):
    """Give the client this complete response."""

    status: int
    body: bytes
    headers: dict[str, str] = {}


class StartStream(Struct, frozen=True):
    """Send the client status 200 and these headers. A stream follows."""

    headers: dict[str, str]


class Finish(Struct, frozen=True):
    """Write these last pieces of the client's stream, and end it."""

    pieces: list[bytes]


Step: TypeAlias = Send | Reply | Finish
