"""Keeps keys out of recordings."""

from collections.abc import Mapping
from pathlib import Path

from streamsig.errors import StreamsigError
from streamsig.gateway.recorder import Recorder
from streamsig.gateway.secrets import Secrets
from streamsig.gateway.steps import Send


class SafeRecorder:
    """Hides secrets in all that it passes to a `Recorder`."""

    def __init__(self, folder: Path, request: Send, secrets: Secrets) -> None:
        self._secrets = secrets
        self._recorder = Recorder(folder, secrets.hide_text(request.url), secrets.hide(request.body))
        self._held = b""

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._recorder.begin(status, self._secrets.hide_in_headers(headers))

    def write(self, chunk: bytes) -> None:
        """The end of an unfinished line is held back, because the next chunk may complete a secret."""
        data = self._held + chunk
        cut = max(data.rfind(b"\n") + 1, len(data) - self._secrets.longest_match)
        for match in self._secrets.pattern.finditer(data):
            if match.start() < cut < match.end():
                cut = match.end()
        self._held = data[cut:]
        self._recorder.write(self._secrets.hide(data[:cut]))

    def close(self, failure: StreamsigError | None) -> None:
        if self._held:
            self._recorder.write(self._secrets.hide(self._held))
        if failure:
            self._secrets.hide_in_error(failure)
            self._recorder.fail(failure)
