"""Recognise an error in a stream when it does not have its protocol's usual shape."""

from streamsig.errors import StreamsigError, UpstreamError
from streamsig.formats.jsonio import JSONObject, loads
from streamsig.limits import Limits
from streamsig.protocols.upstream_errors import upstream_error

_REASON_KEYS = ("message", "detail", "msg", "error", "errors", "error_message", "error_msg", "errormessage")


def raise_if_error(payload: JSONObject) -> None:
    """Raise the error in an event that holds no output, if it reports one."""
    label = payload.get("type") or payload.get("object")
    is_labelled = isinstance(label, str) and label.lower().endswith("error")
    if is_labelled or payload.get("error") or (not label and _is_bare_error(payload)):
        raise upstream_error(payload)
    if isinstance(status := payload.get("base_resp"), dict) and status.get("status_code"):  # MiniMax's form
        raise upstream_error(status.get("status_msg"))


def _is_bare_error(payload: JSONObject) -> bool:
    if payload.get("success") is False or payload.get("status") in ("error", "failed") or payload == {"error": {}}:
        return True
    is_success = payload.get("code") in (0, 200)  # some hosts put a code and a message in every event
    return not is_success and any(value and key.lower() in _REASON_KEYS for key, value in payload.items())


def error_in(data: bytes, limits: Limits) -> UpstreamError:
    """Return the error in a frame that calls itself one."""
    try:
        return upstream_error(loads(bytes(data), limits))
    except StreamsigError:
        return upstream_error(data.decode(errors="replace"))
