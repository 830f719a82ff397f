"""Review the signatures of an Interactions request in place, where it keeps its protocol."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from streamsig.conversation import MADE_UP_MARK
from streamsig.formats.access import objects, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.interactions.steps import is_made_up
from streamsig.protocols.interactions.writer import signed, steps_of
from streamsig.provenance.call_ids import IdBlock
from streamsig.provenance.carried import INTERACTIONS, INTERACTIONS_NEXT, QUOTED_PREFIXES, Carried, is_carried
from streamsig.requests.long_ids import Member
from streamsig.requests.review import MADE_UP_SEARCH, IdSlot, Review, locate

CARRIER_MARKS = (*QUOTED_PREFIXES, MADE_UP_MARK.encode())


def review(body: JSONObject, review: Review) -> None:
    if isinstance(body.get("input"), dict):  # a lone step
        body["input"] = [body["input"]]
    if not isinstance(given := body.get("input"), list):
        return
    in_ids = review.shorten_ids(id_slots_of(body))
    reviewed: list[object] = []
    for is_answer, run in groupby(enumerate(given), lambda pair: is_from_model(pair[1])):
        if is_answer:
            steps = [kept for at, step in run for kept in _review_step(step, f"input[{at}]", review)]
            reviewed += signed(_with_blocks_from_ids(steps, in_ids, review) if in_ids else steps)
        else:
            reviewed += (step for _, step in run)
    body["input"] = reviewed


def is_from_model(step: object) -> bool:
    kind = text_at(step, "type")
    return kind in ("thought", "model_output") or (kind.endswith(("_call", "_result")) and kind != "function_result")


def id_slots_of(body: JSONObject) -> Iterator[IdSlot]:
    for at, step in objects(body, "input"):
        if step.get("type") == "function_call":
            yield IdSlot(f"input[{at}]", step, "id", is_call=True)
        elif step.get("type") == "function_result":
            yield IdSlot(f"input[{at}]", step, "call_id", is_call=False)


def _review_step(step: JSONObject, path: str, review: Review) -> list[JSONObject | str]:
    """Return what takes the step's place. A string is the signature of the step that follows."""
    kind, value = step["type"], text_at(step, "signature")
    if is_made_up(step):
        review.change("content_dropped", path, MADE_UP_SEARCH, is_routine=True)
        return []
    if kind == "thought" and not value and review.strips_unsigned:
        review.change("content_dropped", path, "all reasoning is stripped")
        return []
    is_hosted = kind not in ("thought", "function_call", "model_output")  # its signature is part of its result
    if not value or (is_hosted and not is_carried(value)):
        return [step]
    own_prefix = INTERACTIONS if kind == "thought" else INTERACTIONS_NEXT
    found = locate(f"{path}.signature", value, own_prefix)
    if (decision := review.judge(found)) is None:
        return [step]
    carried = Carried(found.carried.prefix, decision.signature)
    if decision.is_kept and carried.prefix == own_prefix:
        step["signature"] = decision.signature
        return [step]
    del step["signature"]
    restored = _restored(carried, "") if decision.is_kept else []
    return restored if kind == "thought" else [*restored, step]


def _with_blocks_from_ids(
    steps: list[JSONObject | str], in_ids: dict[int, list[IdBlock]], review: Review
) -> list[JSONObject | str]:
    placed = signed(steps)
    before: dict[int, list[JSONObject | str]] = defaultdict(list)
    for index, _, (carried, text, _) in review.place_blocks([_member(step, in_ids) for step in placed]):
        before[index] += _restored(carried, text)
    return [each for index, step in enumerate(placed) for each in (*before[index], step)]


def _restored(carried: Carried, text: str) -> list[JSONObject | str]:
    return [carried.signature] if carried.signs_next_part else [*steps_of(carried, text)]


def _member(step: JSONObject, in_ids: dict[int, list[IdBlock]]) -> Member:
    signature = text_at(step, "signature")
    if step["type"] == "thought":
        return Member(signature=signature)
    length = sum(len(text_at(content, "text")) for _, content in objects(step, "content"))
    is_call = step["type"] == "function_call"
    return Member(text_length=length, is_call=is_call, blocks=in_ids.get(id(step)), part_signature=signature)
