"""The shapes of Gemini's thought signatures. Only the envelope is read; its contents are opaque."""

import base64
import re

from msgspec import Struct

from streamsig.errors import SignatureError
from streamsig.provenance.packing import decode_base64
from streamsig.provenance.protobuf import check_length, fields

SENTINEL = "skip_thought_signature_validator"
SENTINELS = (SENTINEL, "context_engineering_is_the_way_to_go")
# Google's Python SDK holds the field as bytes, and so sends a sentinel base64-encoded.
_SPELLINGS = {*SENTINELS, *(base64.b64encode(sentinel.encode()).decode() for sentinel in SENTINELS)}
_UUID_LENGTH = 48  # in base64
_UUID = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)


class GeminiSignature(Struct, frozen=True):
    envelope: str  # field_2 (Gemini 3), repeated_field_1 (Vertex, 2.5), raw (Vertex), bare_uuid or unknown
    decoded_bytes: int
    body: str | None = None  # opaque or uuid
    records: int | None = None

    @property
    def proves_gemini(self) -> bool:
        """True for the envelopes that only Gemini uses. Any issuer could produce the others."""
        return self.envelope in ("field_2", "repeated_field_1")


def is_sentinel(value: str) -> bool:
    return len(value) < 64 and value.strip() in _SPELLINGS


def is_bare_uuid(value: str) -> bool:
    try:
        return len(value) == _UUID_LENGTH and bool(_UUID.fullmatch(decode_base64(value)))
    except SignatureError:
        return False


def parse(value: str) -> GeminiSignature:
    """Return the shape of a value that is assumed to be Gemini's. Raises SignatureError if it is not base64."""
    value = value.strip()
    check_length(value)
    payload = decode_base64(value)
    if _UUID.fullmatch(payload):
        return GeminiSignature("bare_uuid", len(payload), "uuid")
    if payload.startswith(b"\x01"):
        return GeminiSignature("raw", len(payload), "opaque")
    try:
        return _enveloped(payload) or GeminiSignature("unknown", len(payload))
    except SignatureError:
        return GeminiSignature("unknown", len(payload))


def _enveloped(payload: bytes) -> GeminiSignature | None:
    top = fields(payload)
    match top:
        case [(2, bytes(container))]:  # Claude's envelope has more fields after this one
            match fields(container):
                case [(1, bytes(body))] if _UUID.fullmatch(body):
                    return GeminiSignature("field_2", len(payload), "uuid", 1)
                case [(1, bytes(body))] if body.startswith((b"\x01", b"\x08")):
                    return GeminiSignature("field_2", len(payload), "opaque", 1)
        case [(1, bytes(first)), *_] if first.startswith(b"\x01") or len(top) > 1:
            if all(number == 1 and isinstance(record, bytes) and record for number, record in top):
                return GeminiSignature("repeated_field_1", len(payload), "opaque", len(top))
    return None
