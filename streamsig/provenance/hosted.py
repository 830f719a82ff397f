"""The carriers of a hosted search and of a compaction: `hosted:<protocol>:<base64url JSON>` and `summary:<base64url>`."""

import base64

from streamsig.errors import SignatureError, StreamsigError
from streamsig.formats.jsonio import JSONObject, convert, dumps, loads
from streamsig.provenance.carried import HOSTED, Carried
from streamsig.provenance.packing import decode_base64

SUMMARY = "summary:"
"""The text of a compaction that streamsig made. It is no signature, so it is not a `Carried`."""

_BLOCKS = list[JSONObject]


def carry_hosted(protocol: str, blocks: list[JSONObject]) -> Carried:
    """Wrap the issuer's own blocks or parts for one search or fetch."""
    return Carried(HOSTED, f"{protocol}:{base64.urlsafe_b64encode(dumps(blocks)).decode()}")


def hosted_json(carried: Carried) -> bytes:
    return decode_base64(carried.signature.partition(":")[2])


def hosted_blocks(carried: Carried) -> list[JSONObject]:
    """Return the blocks in a `hosted:` carrier, of whatever kind. Raises SignatureError if it is damaged."""
    try:
        return convert(loads(hosted_json(carried)), _BLOCKS)
    except StreamsigError:
        raise SignatureError("it holds no list of blocks") from None


def carry_summary(text: str) -> str:
    return SUMMARY + base64.urlsafe_b64encode(text.encode("utf-8", "replace")).decode()


def summary_in(value: str) -> str:
    """Return the text in a `summary:` carrier. Raises SignatureError if it is damaged or empty."""
    try:
        text = decode_base64(value.removeprefix(SUMMARY)).decode()
    except UnicodeDecodeError:
        raise SignatureError("not UTF-8") from None
    if not text.strip():
        raise SignatureError("empty")
    return text
