"""The signatures of a Responses request that stays one."""

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.responses.writer import RULES
from streamsig.provenance.carried import RESPONSES
from streamsig.requests.names import CallIds
from streamsig.requests.review import Review, locate, objects, remove, text_at

_STAND_ALONE = ("message", "function_call", "custom_tool_call")  # whole without their id


def review(body: JSONObject, review: Review) -> None:
    dropped: set[int] = set()
    follows_own_reasoning = False
    for at, item in objects(body, "input"):
        if item.get("type") == "reasoning":
            is_dropped, is_carrier = _review_item(item, f"input[{at}]", review)
            follows_own_reasoning = is_dropped and not is_carrier
            if is_dropped:
                dropped.add(at)
        elif item.get("role", "assistant") != "assistant" or "output" in item:
            follows_own_reasoning = False
        elif follows_own_reasoning and item.get("type") in _STAND_ALONE:
            item.pop("id", None)  # by its id, OpenAI would know it and ask for the reasoning that led to it
    if review.has_carriers:
        _repair_ids(body, review)
    remove(body, "input", dropped)


def _review_item(item: JSONObject, path: str, review: Review) -> tuple[bool, bool]:
    """Whether the item goes, and whether it was a carrier."""
    value = text_at(item, "encrypted_content")
    if not value:
        if review.strips_unsigned:
            review.change("content_dropped", path, "all reasoning is stripped")
        return review.strips_unsigned, False
    found = locate(f"{path}.encrypted_content", value, RESPONSES, text_at(item, "id"))
    decision = review.judge(found)
    if decision and decision.is_kept:
        item |= {"id": found.carried.item_id, "encrypted_content": decision.signature}
        if not item["id"]:
            del item["id"]
    return bool(decision and not decision.is_kept), found.is_carrier


def _repair_ids(body: JSONObject, review: Review) -> None:
    """The client kept the ids that another upstream gave its calls."""
    ids, renamed = CallIds(RULES), {}
    for at, item in objects(body, "input"):
        if not (given := text_at(item, "call_id")):
            continue
        if text_at(item, "type").endswith("_call"):
            renamed[given] = ids.upstream(given)
            if renamed[given] != given:
                review.change("renamed", f"input[{at}].call_id", "OpenAI would refuse the id")
        item["call_id"] = renamed.get(given, given)
