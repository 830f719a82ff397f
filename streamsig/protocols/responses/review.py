"""Edit the signatures of a Responses request in place."""

from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.responses.writer import RULES
from streamsig.provenance.carried import RESPONSES, is_carried
from streamsig.requests.names import CallIds
from streamsig.requests.review import Review, locate, objects, remove, text_at

_VALID_WITHOUT_ID = ("message", "function_call", "custom_tool_call")


def review(body: JSONObject, review: Review) -> None:
    dropped: set[int] = set()
    lost_its_reasoning = False
    for at, item in objects(body, "input"):
        if item.get("type") == "reasoning":
            if not _review_item(item, f"input[{at}]", review):
                dropped.add(at)
            lost_its_reasoning = at in dropped and not is_carried(text_at(item, "encrypted_content"))
        elif item.get("role", "assistant") != "assistant" or "output" in item:
            lost_its_reasoning = False
        elif lost_its_reasoning and item.get("type") in _VALID_WITHOUT_ID:
            item.pop("id", None)  # OpenAI would recognise the id, and demand the reasoning that was dropped
    if review.has_carriers:
        _repair_ids(body, review)
    remove(body, "input", dropped)


def _review_item(item: JSONObject, path: str, review: Review) -> bool:
    """Return True if the item stays."""
    value = text_at(item, "encrypted_content")
    if not value:
        if review.strips_unsigned:
            review.change("content_dropped", path, "all reasoning is stripped")
        return not review.strips_unsigned
    found = locate(f"{path}.encrypted_content", value, RESPONSES, text_at(item, "id"))
    decision = review.judge(found)
    if decision and decision.is_kept:
        item |= {"id": found.carried.item_id, "encrypted_content": decision.signature}
        if not item["id"]:
            del item["id"]
    return decision is None or decision.is_kept


def _repair_ids(body: JSONObject, review: Review) -> None:
    """A history with carriers also holds the call ids of another upstream, which OpenAI may reject."""
    ids = CallIds(RULES, review.notes)
    for at, item in objects(body, "input"):
        if (given := text_at(item, "call_id")) and text_at(item, "type").endswith("_call"):
            item["call_id"] = ids.for_call(given, f"input[{at}].call_id")
        else:
            ids.update_result(item, "call_id")
