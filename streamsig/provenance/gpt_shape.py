"""The shape of OpenAI's `encrypted_content`: a Fernet token."""

from msgspec import Struct

from streamsig.errors import SignatureError
from streamsig.provenance.packing import decode_base64
from streamsig.provenance.protobuf import check_length

START = "gAAAA"
_OVERHEAD = 1 + 8 + 16 + 32  # version, time, IV, HMAC
_BLOCK = 16


class FernetToken(Struct, frozen=True):
    issued_at: int
    """Seconds since 1970."""
    ciphertext_bytes: int


def parse(value: str) -> FernetToken:
    value = value.strip()
    check_length(value)
    if not value.startswith(START):
        raise SignatureError(f"does not start with {START}")
    if "+" in value or "/" in value:
        raise SignatureError("not URL-safe base64")
    token = decode_base64(value)
    size = len(token) - _OVERHEAD
    if size <= 0 or size % _BLOCK:
        raise SignatureError(f"{len(token)} bytes do not make a Fernet token of whole cipher blocks")
    return FernetToken(int.from_bytes(token[1:9]), size)
