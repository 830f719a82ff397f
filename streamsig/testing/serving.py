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
from streamsig.formats.jsonio import load_object
from streamsig.gateway.incoming import Incoming
from streamsig.gateway.upstreams import Upstream
from streamsig.protocols import ProtocolName
from streamsig.requests.review import text_at
from streamsig.testing.files import files_in
from streamsig.testing.recordings import Recording
from streamsig.testing.replay import ReplayTransport
from streamsig.translate.decoding import Decoder


def record_once(folder: str | os.PathLike[str], *, transport: Any = None) -> dict[str, Any]:
    """Return the keyword arguments that make a gateway record into `folder` if it is empty, and else replay it.

    `transport` reaches the upstream in the run that records.
    """
    if Path(folder).is_dir() and files_in(Path(folder)):
        return {"transport": ReplayTransport(folder)}
    return {"transport": transport, "record": folder, "repeatable": True}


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
    url = urlsplit(recording.url)
    paths = protocols.get(protocol).endpoint.paths.values()
    found = next(filter(None, (pattern.search(url.path) for pattern in paths)), None)
    base_url = f"{url.scheme}://{url.netloc}{url.path[: found.start()]}" if found and url.netloc else None
    model = model or Incoming("POST", url.path, "", {}).model or text_at(load_object(recording.request or b""), "model")
    return Upstream(protocol, base_url, model or None, api_key="")
