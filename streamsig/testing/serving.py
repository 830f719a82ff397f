"""Set up a gateway to record, or to answer from recordings."""

import os
from collections.abc import Sequence
from glob import escape
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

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
from streamsig.testing.files import files_in
from streamsig.testing.paths import ModelPath, model_path
from streamsig.testing.recordings import Recording
from streamsig.testing.replay import ReplayTransport
from streamsig.translate.decoding import Decoder


def record_once(folder: str | os.PathLike[str], *, transport: Any = None) -> dict[str, Any]:
    """Return the keyword arguments that make a gateway record into `folder` if it is empty, and else replay it.

    A run that never reached a model, as for want of a key, is replaced. `transport` serves the run that records.
    """
    paths = files_in(Path(folder)) if Path(folder).is_dir() else []
    if paths:
        replay = ReplayTransport(folder)
        is_ours = all(RECORDED_NAME.fullmatch(path.name) for path in paths)
        if not is_ours or any(map(_reached_a_model, replay.recordings)):
            return {"transport": replay}
    for path in paths:
        path.unlink()
    return {"transport": transport, "record": folder, "repeatable": True}


def _reached_a_model(recording: Recording) -> bool:
    """False if the connection failed, or the upstream rejected the key or the account."""
    if recording.is_success or not recording.status:
        return recording.is_success
    return http_error(recording.status, recording.body).kind not in ("authentication", "permission", "quota")


def replayed(paths: Sequence[str], model: str | None = None) -> tuple[list[Upstream], ReplayTransport]:
    """Return a transport that answers from these files or folders for ever, and the upstreams that it stands for."""
    transport = ReplayTransport(*paths, repeat=True)
    recordings = [recording for recording in transport.recordings if not recording.is_count]
    spoken = list(dict.fromkeys(recording.protocol for recording in recordings if recording.protocol))
    if transport.matches_requests:
        upstreams = [_upstream_of(one, one.protocol, model) for one in recordings if one.protocol and one.request]
        by_name = {upstream.model: replace(upstream, match=(escape(upstream.model or "*"),)) for upstream in upstreams}
        if upstreams:
            return [*by_name.values(), upstreams[0]], transport
    if len(spoken) > 1:
        raise UsageError(f"recordings that are served in turn must be of one protocol, but are of {', '.join(spoken)}")
    protocol = spoken[0] if spoken else protocols.NAMES[0]  # an HTTP error reads the same in any protocol
    events = (event for recording in recordings for event in Decoder(protocol).feed(recording.body + b"\n\n"))
    start = next((event for event in events if isinstance(event, ev.Start)), None)
    return [Upstream(protocol, model=model or (start and start.model) or "replay", api_key="")], transport


def _upstream_of(recording: Recording, protocol: ProtocolName, model: str | None) -> Upstream:
    """Return the upstream for which a client's request is translated into the recorded one again."""
    url, request = urlsplit(recording.url), load_object(recording.request or b"")
    path = model_path(recording.url) or ModelPath(protocol, None, "generate", "", "")
    base_url = f"{url.scheme}://{url.netloc}{path.base}" if url.netloc else None
    model = model or path.model or text_at(request, "model")
    provider = path.provider if path.protocol == protocol else None
    project = text_at(request, "project") or None
    return Upstream(protocol, base_url, model or None, api_key="", provider=provider, project=project)
