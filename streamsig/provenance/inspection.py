"""Identify the issuer of a signature from its shape."""

import binascii
import re
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import asdict, replace

from streamsig.errors import SignatureError, redact
from streamsig.provenance import call_ids, claude_shape, gemini_shape, gpt_shape
from streamsig.provenance.carried import CHAT, GEMINI_NEXT, HOSTED, Carried, is_carried
from streamsig.provenance.packing import entry_of, is_pack, standard_alphabet, unpack
from streamsig.provenance.protobuf import check_length

Issuer: TypeAlias = Literal["claude", "gemini", "gemini_bypass", "gpt", "unknown"]

_UUID_LENGTH = 36  # a context id is a UUID, which `redact` would take for a key
_LONGEST_ID = 128
_VARINT = rb"[\x80-\xff]*[\x00-\x7f]"
_CLAUDE_START = re.compile(rb"(?:\x08.)?\x12%b\x0a%b\x08" % (_VARINT, _VARINT), re.S)
_GEMINI_START = re.compile(rb"(?:\x12%b)?\x0a%b\x01" % (_VARINT, _VARINT))


class Inspection(Struct, frozen=True):
    provider: Issuer
    envelope: str | None = None
    details: dict[str, str | int] = {}
    reason: str = ""
    """Why the issuer is unknown."""
    carrier: str | None = None
    """The value's carrier prefix; or "pack" or "call id" for several carriers that a client holds as one value."""
    blocks: "tuple[Inspection, ...]" = ()
    """The blocks in a pack or an id. The other fields then describe the first whose issuer is known."""


def inspect_signature(value: object, *, as_gemini: bool = False) -> Inspection:
    """Return what a value's shape shows; never raise. `as_gemini` also counts ambiguous envelopes as Gemini's."""
    if not isinstance(value, str):
        return Inspection("unknown", reason=f"a {type(value).__name__}, not a string")
    value = value.strip()
    try:
        check_length(value)
        container, inside = carriers_in(value)
        if container:
            blocks = tuple(map(inspect_carried, inside))
            known = next((block for block in blocks if block.provider != "unknown"), None)
            first = known or Inspection("unknown", reason=f"the {container} holds no signature of a known shape")
            return replace(first, carrier=container, blocks=blocks)
    except SignatureError as error:
        return Inspection("unknown", reason=error.message)
    carried = Carried.parse(value)
    return inspect_carried(carried) if carried else _inspect(value, as_gemini)


def carriers_in(value: str) -> tuple[str, list[Carried]]:
    """Return "pack" or "call id" with the carriers inside, or "" for any other value. Raises SignatureError."""
    if is_pack(value):
        return "pack", [carried for carried, _ in unpack(value)]
    short, suffix = call_ids.split(value)
    is_id = len(short) <= _LONGEST_ID and not is_carried(value)  # a URL-safe signature may hold a mark by chance
    if suffix and is_id and not value.startswith(gpt_shape.START):
        return "call id", [block.carried for block in call_ids.blocks_in(suffix)]
    if signature := call_ids.split_foreign(value)[1]:
        return "call id", [Carried(GEMINI_NEXT, signature)]
    return "", []


def inspect_carried(carried: Carried) -> Inspection:
    signature = carried.signature
    if carried.prefix == HOSTED:
        return Inspection("unknown", reason="it holds the blocks of a search, and is no signature", carrier=HOSTED)
    if carried.prefix == CHAT and signature:
        try:
            entry = entry_of(carried)
        except SignatureError as error:
            return Inspection("unknown", reason=error.message, carrier=CHAT)
        signature = str(entry.get("signature") or entry.get("data") or "")
    if not signature:
        return Inspection("unknown", reason="the carrier holds no signature", carrier=carried.prefix)
    return replace(_inspect(signature, carried.family == "gemini"), carrier=carried.prefix)


def provider_other_than(expected: str, value: str) -> Inspection | None:
    """Return the inspection of a value without a prefix if its shape proves another issuer, or else None."""
    if _likely_issuer(value) in (None, expected):  # the first bytes usually settle it, which saves a full parse
        return None
    found = _inspect(value, as_gemini=False)
    return None if found.provider in ("unknown", expected) else found


def is_prose(value: str) -> bool:
    """True for words in the place of a signature. No vendor's signature has a space or is more than ASCII."""
    return not value.isascii() or " " in value.strip()


def _likely_issuer(value: str) -> Issuer | None:
    if value.startswith(gpt_shape.START):
        return "gpt"
    if value.startswith("R") or "#" in value:
        return "claude"
    try:
        start = binascii.a2b_base64(standard_alphabet(value[:16]))
    except ValueError:
        return None
    return "gemini" if _GEMINI_START.match(start) else "claude" if _CLAUDE_START.match(start) else None


def _inspect(value: str, as_gemini: bool) -> Inspection:
    if gemini_shape.is_sentinel(value):
        return Inspection("gemini_bypass", "sentinel")
    try:
        if value.startswith(gpt_shape.START):
            return Inspection("gpt", "fernet", _details(gpt_shape.parse(value)))
    except SignatureError as error:
        return Inspection("unknown", reason=f"starts like OpenAI's, but: {error.message}")

    claude = gemini = None
    try:
        claude = claude_shape.parse(value)
    except SignatureError as error:
        reason = f"not Claude's ({error.message})"
    try:
        gemini = gemini_shape.parse(value)
    except SignatureError as error:
        if not claude:
            return Inspection("unknown", reason=error.message)
    # A Gemini body that starts with 0x08 can parse as a channel block, though never as one with signature bytes.
    if claude and (claude.signature_bytes or not (gemini and gemini.proves_gemini)):
        return Inspection("claude", claude.form, _details(claude))
    assert gemini
    if gemini.proves_gemini or (as_gemini and gemini.envelope != "unknown"):
        return Inspection("gemini", gemini.envelope, _details(gemini))
    if gemini.envelope == "bare_uuid":
        return Inspection("unknown", "bare_uuid", _details(gemini), "a bare UUID, which anyone may have made")
    return Inspection("unknown", reason=f"{reason}, and in no envelope of Gemini's or OpenAI's")


def _details(shape: Struct) -> dict[str, str | int]:
    fields = asdict(shape).items()
    known = {name: value for name, value in fields if value is not None and name not in ("form", "envelope")}
    return {name: _printable(value) for name, value in known.items()}


def _printable(value: str | int) -> str | int:
    return redact(value) if isinstance(value, str) and len(value) > _UUID_LENGTH else value
