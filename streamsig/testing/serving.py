"""Set up a gateway to record, or to answer from recordings."""

import os
from collections.abc import Sequence
from glob import escape
from pathlib import Path
from typing import Any, Literal, NoReturn
from urllib.parse import urlsplit

import httpx
from msgspec.structs import replace

from streamsig import events as ev
from streamsig import protocols
from streamsig.errors import UsageError
from streamsig.formats.access import text_at
from streamsig.formats.jsonio import load_object
from streamsig.gateway.recorder import RECORDED_NAME
from streamsig.gateway.upstreams import Upstream
from streamsig.protocols import ProtocolName
from streamsig.protocols.errors import http_error
from streamsig.testing.comparing import Patterns, compiled
from streamsig.testing.files import files_in
from streamsig.testing.matching import NotRecordedError
from streamsig.testing.paths import ModelPath, model_path
from streamsig.testing.recordings import Recording
from streamsig.testing.replay import ReplayTransport
from streamsig.translate.decoding import Decoder


def record_once(
    folder: str | os.PathLike[str],
    *,
    transport: Any = None,
    mode: Literal["once", "none"] = "once",
    ignore: Patterns = (),
) -> dict[str, Any]:
    """Return the keyword arguments that make a gateway record into `folder` if it is empty, and else replay it.

    A run that never reached a model, as for want of a key, is replaced. `transport` serves the run that records. With
    `mode="none"`, nothing is ever recorded or replaced. Text that a pattern in `ignore` matches does not count.
    """
    if mode not in ("once", "none"):
        raise UsageError(f'mode must be "once" or "none", not {mode!r}')
    patterns = compiled(ignore)
    paths = files_in(Path(folder)) if Path(folder).is_dir() else []
    if paths:
        replay = ReplayTransport(folder, ignore=patterns)
        is_ours = all(RECORDED_NAME.fullmatch(path.name) for path in paths)
        if mode == "none" or not is_ours or any(map(_reached_a_model, replay.recordings)):
            return {"transport": replay, "repeatable": True}
    if mode == "none":
        return {"transport": NoRecording(f'nothing is recorded in {folder}; record it with mode="once"')}
    for path in paths:
        path.unlink()
    return {"transport": transport, "record": folder, "repeatable": True}


class NoRecording(httpx.MockTransport):
    """Fails every request with this message."""

    is_replay = True

    def __init__(self, message: str) -> None:
        super().__init__(self._refuse)
        self.message, self.was_asked = message, False

    def _refuse(self, _request: object) -> NoReturn:
        self.was_asked = True
        raise NotRecordedError(self.message)


def _reached_a_model(recording: Recording) -> bool:
    """False if the connection failed, or the upstream rejected the key or the account."""
    if recording.is_success or not recording.status:
        return recording.is_success
    return http_error(recording.status, recording.body).kind not in ("authentication", "permission", "quota")


def replayed(paths: Sequence[str], model: str | None = None) -> tuple[list[Upstream], ReplayTransport]:
    """Return a transport that answers from these files or folders for ever, and the upstreams that it stands for."""
    transport = ReplayTransport(*paths, repeat=True)
    recordings = [recording for recording in transport.recordings if not recording.is_aside]
    spoken = list(dict.fromkeys(recording.protocol for recording in recordings if recording.protocol))
    if transport.matches_requests and (upstreams := _upstreams_of(recordings, model)):
        return upstreams, transport
    if len(spoken) > 1:
        raise UsageError(f"recordings that are served in turn must be of one protocol, but are of {', '.join(spoken)}")
    protocol = spoken[0] if spoken else protocols.NAMES[0]  # an HTTP error reads the same in any protocol
    events = (event for recording in recordings for event in Decoder(protocol).feed(recording.body + b"\n\n"))
    start = next((event for event in events if isinstance(event, ev.Start)), None)
    return [Upstream(protocol, model=model or (start and start.model) or "replay", api_key="")], transport


def _upstreams_of(recordings: list[Recording], model: str | None) -> list[Upstream]:
    """Route each name that was asked for to the upstreams that answered it, and any other name to the first."""
    by_name: dict[str, dict[Upstream, None]] = {}
    for recording in recordings:
        if recording.protocol and recording.request:
            upstream = _upstream_of(recording, recording.protocol, model)
            for name in (recording.client and recording.client.model) or upstream.model, upstream.model:
                by_name.setdefault(escape(name or "*"), {})[upstream] = None
    routed = [
        replace(upstream, match=(name,), fallback=bool(position))
        for name, upstreams in by_name.items()
        for position, upstream in enumerate(upstreams)
    ]
    return routed and [*routed, replace(routed[0], match=("*",))]


def _upstream_of(recording: Recording, protocol: ProtocolName, model: str | None) -> Upstream:
    """Return the upstream for which a client's request is translated into the recorded one again."""
    url, request = urlsplit(recording.url), load_object(recording.request or b"")
    path = model_path(recording.url) or ModelPath(protocol, None, "generate", "", "")
    base_url = f"{url.scheme}://{url.netloc}{path.base}" if url.netloc else None
    model = model or path.model or text_at(request, "model")
    provider = path.provider if path.protocol == protocol else None
    project = text_at(request, "project") or None
    return Upstream(protocol, base_url, model or None, api_key="", provider=provider, project=project)
