"""Read the failure that an interaction or one of its steps reports."""

from streamsig.errors import StreamsigError, UpstreamError, excerpt
from streamsig.protocols.interactions import wire
from streamsig.protocols.upstream_errors import upstream_error
from streamsig.streams.stop_reasons import meaning_of

_HTTP_STATUS_OF_RPC_CODE = {3: 400, 4: 504, 5: 404, 7: 403, 8: 429, 9: 400, 14: 503, 16: 401}


def reported_error(interaction: wire.Interaction) -> StreamsigError | None:
    """Return the error that an interaction holds. Beside a status that is no failure, `errors` are only diagnostics."""
    are_diagnostics = interaction.status and meaning_of(interaction.status) != "failure"
    reason = interaction.error or (None if are_diagnostics else interaction.errors)
    return upstream_error(reason) if reason else None


def failed_status(status: str | None) -> StreamsigError | None:
    """Return an error if the status means failure."""
    is_failure = status and meaning_of(status) == "failure"
    return UpstreamError(f"the upstream stopped with {excerpt(status or '')}") if is_failure else None


def raise_step_error(error: object) -> None:
    """Raise the error in a step or a delta. It is a `google.rpc.Status`, whose code 0 means success."""
    code = error.get("code") if isinstance(error, dict) else None
    if error and code != 0:
        raise upstream_error(error, _HTTP_STATUS_OF_RPC_CODE.get(code) if isinstance(code, int) else None)
