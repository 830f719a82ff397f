"""Review the signatures of a Responses request in place, where it keeps its protocol."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from streamsig.formats.access import insert, objects, remove, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.draft import fit_ids
from streamsig.protocols.responses.compaction import ask_for_summary, open_summaries
from streamsig.protocols.responses.writer import RULES, reasoning_items
from streamsig.provenance.call_ids import IdBlock
from streamsig.provenance.carried import HOSTED, RESPONSES, is_carried
from streamsig.provenance.hosted import hosted_blocks
from streamsig.requests.long_ids import Member
from streamsig.requests.names import CallIds
from streamsig.requests.review import MADE_UP_SEARCH, IdSlot, Review, is_made_up_search, locate, note_missing

_VALID_WITHOUT_ID = ("message", "function_call", "custom_tool_call")


def review(body: JSONObject, review: Review) -> None:
    review.is_summary = review.replaces_compaction and ask_for_summary(body, review.notes)
    review.is_changed |= open_summaries(body, review.notes) or review.is_summary
    in_ids = review.shorten_ids(_id_slots(body))
    dropped = _echoes_of_id_blocks(body, in_ids) if in_ids else set()
    searches: dict[int, list[JSONObject]] = {}  # the items of each search, by the identity of its carrier's item
    is_stateless, lost_its_reasoning = body.get("store") is False, False
    for at, item in objects(body, "input"):
        if item.get("type") == "reasoning":
            if at not in dropped and not _review_item(item, f"input[{at}]", is_stateless, searches, review):
                dropped.add(at)
            lost_its_reasoning = at in dropped and not is_carried(text_at(item, "encrypted_content"))
        elif is_made_up_search(item):
            review.change("content_dropped", f"input[{at}]", MADE_UP_SEARCH, is_routine=True)
            dropped.add(at)
        elif not is_models(item):
            lost_its_reasoning = False
        elif lost_its_reasoning and item.get("type") in _VALID_WITHOUT_ID:
            item.pop("id", None)  # OpenAI would recognise the id, and demand the reasoning that was dropped
    if review.has_carriers:  # such a history also holds the call ids of another upstream, which OpenAI may reject
        fit_ids(call_id_slots(body), CallIds(RULES, review.notes))
    remove(body, "input", dropped)
    if in_ids:
        _restore_from_ids(body, in_ids, review)
    if searches:
        body["input"] = [each for item in body["input"] for each in searches.get(id(item), [item])]


def _id_slots(body: JSONObject) -> Iterator[IdSlot]:
    for at, item in objects(body, "input"):
        if "call_id" in item:
            path = f"input[{at}]"
            yield IdSlot(path, item, "call_id", is_call="output" not in item and "tools" not in item)
            if "id" in item:  # some clients copy the call's id here
                yield IdSlot(path, item, "id", is_call=False)


def is_models(item: JSONObject) -> bool:
    return item.get("role", "assistant") == "assistant" and not ("output" in item or "tools" in item)


def _steps(body: JSONObject) -> Iterator[dict[int, JSONObject]]:
    """Yield each run of the model's items, by index."""
    runs = groupby(objects(body, "input"), lambda pair: is_models(pair[1]))
    return (dict(run) for is_step, run in runs if is_step)


def _echoes_of_id_blocks(body: JSONObject, in_ids: dict[int, list[IdBlock]]) -> set[int]:
    """Return the reasoning items that came back without the ciphertext that an id holds. OpenAI cannot look them up."""
    steps = (step for step in _steps(body) if any(id(item) in in_ids for item in step.values()))
    items = (pair for step in steps for pair in step.items())
    return {at for at, item in items if item.get("type") == "reasoning" and not item.get("encrypted_content")}


def _restore_from_ids(body: JSONObject, in_ids: dict[int, list[IdBlock]], review: Review) -> None:
    restored: dict[int, list[JSONObject]] = defaultdict(list)
    for step in _steps(body):
        items = list(step.values())
        for index, _, (carried, text, _) in review.place_blocks([_member(item, in_ids) for item in items]):
            restored[id(items[index])] += reasoning_items(carried, text)
    insert(body, "input", restored)


def _member(item: JSONObject, in_ids: dict[int, list[IdBlock]]) -> Member:
    if item.get("role") != "assistant":
        signature = text_at(item, "encrypted_content")
        return Member(signature=signature, is_call="call_id" in item, blocks=in_ids.get(id(item)))
    texts = [text_at(item, "content"), *(text_at(part, "text") for _, part in objects(item, "content"))]
    return Member(text_length=sum(map(len, texts)))


def _review_item(
    item: JSONObject, path: str, is_stateless: bool, searches: dict[int, list[JSONObject]], review: Review
) -> bool:
    """Return True if the item stays."""
    value = text_at(item, "encrypted_content")
    if not value:
        if review.strips_unsigned:
            review.change("content_dropped", path, "all reasoning is stripped")
        elif is_stateless and item.get("id") and review.traits.family == "gpt":
            note_missing(path, "OpenAI may reject the item", review.notes)
        return not review.strips_unsigned
    found = locate(f"{path}.encrypted_content", value, RESPONSES, text_at(item, "id"))
    decision = review.judge(found)
    if decision and decision.is_kept and found.carried.prefix == HOSTED:
        searches[id(item)] = hosted_blocks(found.carried)
    elif decision and decision.is_kept:
        item |= {"id": found.carried.item_id, "encrypted_content": decision.signature}
        if not item["id"]:
            del item["id"]
    return decision is None or decision.is_kept


def call_id_slots(body: JSONObject) -> Iterator[IdSlot]:
    return (slot for slot in _id_slots(body) if slot.key == "call_id" and slot.holder["call_id"])
