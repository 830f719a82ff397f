"""The two carrier formats that hold JSON: a Gemini client's pack, and a `chat:` entry."""

import base64
import binascii
from collections.abc import Callable

from streamsig.errors import SignatureError, StreamsigError
from streamsig.formats.conform import convert
from streamsig.formats.jsonio import JSONObject, dumps, load_object, loads
from streamsig.provenance.carried import CHAT, Carried, is_carried

_PAIRS = list[tuple[str, str]]
_PACK_MARK = b"streamsig:"
PACK_START = base64.b64encode(_PACK_MARK)[:13].decode()
"""Every pack starts with these characters. Later ones depend on the bytes after the mark."""

_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="


def standard_alphabet(value: str) -> str:
    """Convert from the URL-safe alphabet, in which Google's Python SDK returns all base64."""
    return value.replace("-", "+").replace("_", "/")


def has_only_base64(value: str) -> bool:
    """True if every character is in the standard alphabet."""
    return value.isascii() and not value.encode().translate(None, _BASE64)


def is_canonical_base64(value: str) -> bool:
    """True if decoding the value and encoding it again gives the same text."""
    try:
        return base64.b64encode(decode_base64(value)).decode() == value
    except SignatureError:
        return False


def decode_base64(value: str) -> bytes:
    """Decode either alphabet, with or without padding."""
    bare = standard_alphabet(value).rstrip("=")
    try:
        return binascii.a2b_base64(bare + "=" * (-len(bare) % 4), strict_mode=True)
    except ValueError:
        raise SignatureError("not base64") from None


def pack(blocks: list[tuple[Carried, str]]) -> str:
    """Pack reasoning blocks, each a signature and its text, into one `thoughtSignature`."""
    return base64.b64encode(_PACK_MARK + dumps([(carried.value, text) for carried, text in blocks])).decode()


def is_pack(value: str) -> bool:
    return value.startswith(PACK_START)


def unpack(value: str, admit: Callable[[bytes], None] | None = None) -> list[tuple[Carried, str]]:
    """Return a pack's blocks. `admit` is given its JSON before that is parsed, and may raise LimitError."""
    document = decode_base64(value).removeprefix(_PACK_MARK)
    if admit:
        admit(document)
    try:
        pairs = convert(loads(document), _PAIRS)
    except StreamsigError:
        raise SignatureError("a damaged pack of carriers") from None
    blocks = [(carried, text) for carrier, text in pairs if (carried := Carried.parse(carrier))]
    if len(blocks) < len(pairs):
        raise SignatureError("a pack holds a value that is no carrier")
    return blocks


def carry_entry(entry: JSONObject) -> Carried:
    """Wrap a `reasoning_details` entry, less its text and position."""
    return Carried(CHAT, base64.urlsafe_b64encode(dumps(without_text(entry))).decode())


def entry_of(carried: Carried) -> JSONObject:
    """Return the entry in a `chat:` carrier, without the fields that no carrier holds."""
    try:
        entry = load_object(decode_base64(carried.signature))
    except StreamsigError:
        raise SignatureError("a damaged reasoning_details entry") from None
    return without_text(entry)


def holds_a_carrier(entry: JSONObject) -> bool:
    """True if an entry, block or part has a carrier in the place of a signature."""
    values = map(entry.get, ("signature", "thoughtSignature", "data"))
    return any(isinstance(value, str) and (is_carried(value) or is_pack(value)) for value in values)


def without_text(entry: JSONObject) -> JSONObject:
    return {key: value for key, value in entry.items() if key not in ("text", "summary", "before")}
