"""Recognise an error in a stream when it does not have its protocol's usual shape."""

from streamsig.errors import StreamsigError, UpstreamError
from streamsig.formats.jsonio import JSONObject, loads
from streamsig.limits import Limits
from streamsig.protocols.upstream_errors import upstream_error


def raise_if_error(payload: JSONObject) -> None:
    """Raise the error in an event that holds no output, if it reports one."""
    label = payload.get("type") or payload.get("object")
    is_labelled = isinstance(label, str) and label.lower().endswith("error")
    is_bare = not label and any(payload.get(key) for key in ("message", "detail", "msg", "errors", "error_message"))
    if is_labelled or is_bare or payload.get("error"):
        raise upstream_error(payload)
    if isinstance(status := payload.get("base_resp"), dict) and status.get("status_code"):  # MiniMax's form
        raise upstream_error(status.get("status_msg"))


def error_in(data: bytes, limits: Limits) -> UpstreamError:
    """Return the error in a frame that calls itself one."""
    try:
        return upstream_error(loads(bytes(data), limits))
    except StreamsigError:
        return upstream_error(data.decode(errors="replace"))
