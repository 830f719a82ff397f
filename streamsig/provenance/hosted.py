"""The carriers of a search, `hosted:<protocol>:<base64url JSON>`, and of a compaction, `summary:<base64url text>`."""

import base64
from collections.abc import Callable

from streamsig.errors import SignatureError, StreamsigError
from streamsig.formats.conform import convert
from streamsig.formats.jsonio import JSONObject, dumps, loads
from streamsig.provenance.carried import HOSTED, SUMMARY, Carried
from streamsig.provenance.packing import decode_base64, holds_a_carrier

_BLOCKS = list[JSONObject]
_INTERACTIONS_STEPS = ("google_search_call", "google_search_result", "url_context_call", "url_context_result")


def is_claude_search(block: JSONObject) -> bool:
    if block.get("type") == "server_tool_use":
        return block.get("name") in ("web_search", "web_fetch")
    return block.get("type") in ("web_search_tool_result", "web_fetch_tool_result")


# A carrier is the client's input, so it must not be able to hold a call, a result or a message.
_IS_LISTED: dict[str, Callable[[JSONObject], bool]] = {
    "claude": is_claude_search,
    "gemini": lambda part: part.keys() - {"thoughtSignature", "thought"} in ({"toolCall"}, {"toolResponse"}),
    "responses": lambda item: item.get("type") == "web_search_call" and "role" not in item,
    "interactions": lambda step: step.get("type") in _INTERACTIONS_STEPS,
}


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


def check_hosted(carried: Carried) -> None:
    """Raise SignatureError unless the carrier holds only its issuer's blocks for a search or a fetch."""
    blocks, is_listed = hosted_blocks(carried), _IS_LISTED.get(carried.issuer)
    if not (blocks and is_listed and all(map(is_listed, blocks))):
        raise SignatureError("it holds something other than a search or a fetch")
    if any(map(holds_a_carrier, blocks)):
        raise SignatureError("it holds another carrier")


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
