"""The shapes of Claude's thinking signatures.

E form is base64 of a protobuf that starts with field 2. R form, which Antigravity uses, is base64 of the E text.
CAIS, from the newest models, has an envelope version in front, so its text starts with C.
"""

import base64
import binascii
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct

from streamsig.errors import SignatureError, excerpt
from streamsig.provenance.protobuf import Value, check_length, fields

Depth: TypeAlias = Literal["prefix", "base64", "basic", "strict"]
T = TypeVar("T", int, bytes)

_INFRASTRUCTURES = {None: "infra_default", 1: "infra_aws", 2: "infra_google"}
_COMPACT_SIZES = range(70, 73)


class ClaudeSignature(Struct, frozen=True, kw_only=True):
    form: str  # E, R or CAIS
    channel_id: int
    routing_class: str
    infrastructure_class: str
    schema_features: str
    legacy_route_hint: str | None = None
    model: str | None = None
    envelope_version: int | None = None
    channel_version: int | None = None
    signature_bytes: int | None = None
    block_kind: str | None = None
    context_id: str | None = None


def strip_group(value: str) -> str:
    """Return the value without the `group#` prefix that some signature caches add."""
    value = value.strip()
    return value[value.find("#") + 1 :].strip()


def validate(value: str, depth: Depth = "basic") -> None:
    """Raise SignatureError unless the value is in E or R form. Only the "strict" depth rejects Gemini 3 signatures."""
    text = strip_group(value)
    check_length(text)
    if text[0] not in "ER":
        raise SignatureError("starts with neither E nor R")
    if depth == "prefix":
        return
    payload = _payload(text, b"" if depth == "base64" else b"\x12")
    if depth == "strict":
        _describe(text[0], payload)


def parse(value: str) -> ClaudeSignature:
    """Return what the envelope says, in any of the three forms. Raises SignatureError if it is not strictly valid."""
    text = strip_group(value)
    if not text.startswith("C"):
        validate(text, "prefix")
        return _describe(text[0], _payload(text, b"\x12"))
    check_length(text)
    return _describe("CAIS", _payload(text, b"\x08"))


def to_e_form(value: str) -> str:
    validate(value)
    text = strip_group(value)
    return text if text[0] == "E" else _decode(text).decode()


def to_r_form(value: str) -> str:
    return base64.b64encode(to_e_form(value).encode()).decode()


def antigravity_form(value: str) -> str | None:
    """Return the R form, or None if Antigravity would reject the signature's shape, as it does every CAIS one."""
    try:
        validate(value, "strict")
    except SignatureError:
        return None
    return to_r_form(value)


def _decode(text: str | bytes) -> bytes:
    try:
        return binascii.a2b_base64(text, strict_mode=True)
    except ValueError:
        raise SignatureError("not padded standard base64") from None


def _payload(text: str, first_byte: bytes) -> bytes:
    payload = _decode(text)
    if text[0] == "R":
        if not payload.startswith(b"E"):
            raise SignatureError("its inner layer does not start with E")
        payload = _decode(payload)
    if not payload.startswith(first_byte):
        raise SignatureError(f"its payload does not start with 0x{first_byte.hex()}")
    return payload


def _describe(form: str, payload: bytes) -> ClaudeSignature:
    top = dict(fields(payload))
    container = dict(fields(_required(top, 2, bytes, "the container")))
    block = _required(container, 1, bytes, "the channel block")
    channel = dict(fields(block))
    channel_id = _required(channel, 1, int, "the channel id")
    model = _optional(channel, 6, bytes, "the model")
    infrastructure = _optional(channel, 2, int, "the infrastructure")
    _optional(channel, 7, int, "a flag")
    if form == "CAIS":
        _check_cais(top, channel, model)

    untagged_schema = "compact_schema" if 7 not in channel and len(block) in _COMPACT_SIZES else "unknown"
    version, signature = channel.get(3), channel.get(5)
    return ClaudeSignature(
        form=form,
        channel_id=channel_id,
        routing_class=f"routing_class_{channel_id}" if channel_id in (11, 12) else "unknown",
        infrastructure_class=_INFRASTRUCTURES.get(infrastructure, "infra_unknown"),
        schema_features="extended_model_tagged_schema" if 6 in channel else untagged_schema,
        legacy_route_hint=_route_hint(form, infrastructure) if channel_id == 11 else None,
        model=_label(model),
        envelope_version=_optional(top, 1, int, "the envelope version") if form == "CAIS" else None,
        channel_version=version if isinstance(version, int) else None,
        signature_bytes=len(signature) if isinstance(signature, bytes) else None,
        block_kind=_label(channel.get(8)),
        context_id=_label(channel.get(11)),
    )


def _check_cais(top: dict[int, Value], channel: dict[int, Value], model: bytes | None) -> None:
    """Require only the fields that identify the format, so that a new value from Anthropic does not drop signatures."""
    if not _required(channel, 5, bytes, "the signature bytes"):
        raise SignatureError("the signature bytes are empty")
    if not (model or b"").startswith(b"claude-"):
        raise SignatureError(f"its model is {excerpt(_label(model) or '')}, not one of Claude's")
    _optional(top, 3, int, "the trailer")
    _optional(channel, 3, int, "the version")
    _optional(channel, 8, bytes, "the block kind")
    _optional(channel, 11, bytes, "the context id")


def _route_hint(form: str, infrastructure: int | None) -> str | None:
    vertex = "legacy_vertex_direct" if form == "R" else "legacy_vertex_proxy"
    return {None: "legacy_default_group", 1: "legacy_aws_group", 2: vertex}.get(infrastructure)


def _optional(message: dict[int, Value], number: int, kind: type[T], name: str) -> T | None:
    return _required(message, number, kind, name) if number in message else None


def _required(message: dict[int, Value], number: int, kind: type[T], name: str) -> T:
    value = message.get(number)
    if not isinstance(value, kind):
        problem = "has the wrong wire type" if number in message else "is missing"
        raise SignatureError(f"{name} (field {number}) {problem}")
    return value


def _label(value: Value) -> str | None:
    return value[:64].decode(errors="replace") if isinstance(value, bytes) else None
