"""An upstream's response, as its body arrives."""

from collections.abc import Mapping

from streamsig.errors import StreamsigError
from streamsig.gateway.replies import kept_headers
from streamsig.translate.transcoder import Transcoder

_MAX_ERROR_BYTES = 256 * 1024


class Answer:
    """Transcodes a stream at once. Any other body, such as an error's, is collected in `body` up to a limit."""

    def __init__(self, status: int, headers: Mapping[str, str], transcoder: Transcoder, expects_stream: bool) -> None:
        self.status, self.headers = status, kept_headers(headers)
        self.is_success = 200 <= status < 300
        self.is_stream = self.is_success and expects_stream
        self.body = bytearray()
        self._max_bytes = transcoder.limits.max_event_bytes if self.is_success else _MAX_ERROR_BYTES
        self._transcoder = transcoder

    @property
    def is_done(self) -> bool:
        """True if the rest of the body cannot matter, so that it need not be read."""
        return self._transcoder.is_spent if self.is_stream else len(self.body) > self._max_bytes

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the pieces to write to the client."""
        if self.is_stream:
            return self._transcoder.writes(self._transcoder.feed(chunk))
        self.body += chunk
        return []

    def keepalive(self) -> list[bytes]:
        return self._transcoder.writes(self._transcoder.keepalive()) if self.is_stream else []

    def end_stream(self, failure: StreamsigError | None) -> list[bytes]:
        return self._transcoder.writes(self._transcoder.close(failure))
