"""The signatures of a Gemini request that stays one."""

from itertools import groupby

from msgspec import Struct

from streamsig.errors import SignatureError
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.gemini.spelling import call_of, response_of, set_signature, signature_of, unwrapped
from streamsig.provenance.carried import GEMINI, GEMINI_NEXT, QUOTED_PREFIXES, Carried
from streamsig.provenance.gemini_shape import SENTINEL
from streamsig.provenance.packing import PACK_START, is_pack, unpack
from streamsig.requests.review import LocatedSignature, Review, locate, objects, remove

CARRIER_MARKS = (PACK_START.encode(), *QUOTED_PREFIXES)


class Run(Struct):
    """Neighbouring contents of one side. The SDK stores one content for each chunk, so a step may be many."""

    is_model: bool
    contents: list[tuple[int, JSONObject]]
    parts: list[tuple[str, JSONObject]]
    """With their paths."""

    @property
    def first_call(self) -> tuple[str, JSONObject] | None:
        return next((pair for pair in self.parts if call_of(pair[1])), None) if self.is_model else None


def runs_of(body: JSONObject) -> list[Run]:
    request, prefix = unwrapped(body)
    runs = []
    for is_model, group in groupby(objects(request, "contents"), lambda pair: pair[1].get("role") == "model"):
        contents = list(group)
        parts = [
            (f"{prefix}contents[{at}].parts[{i}]", p) for at, content in contents for i, p in objects(content, "parts")
        ]
        runs.append(Run(is_model, contents, parts))
    return runs


def current_turn_start(runs: list[Run]) -> int:
    """The index of the last run in which the user speaks, and does not only answer calls."""
    for index in reversed(range(len(runs))):
        for _, content in () if runs[index].is_model else runs[index].contents:
            if not any(response_of(part) for _, part in objects(content, "parts")):
                return index
    return 0


def review(body: JSONObject, review: Review) -> None:
    runs, emptied = runs_of(body), set()
    for run in runs:
        if (parts := _review_run(run, review)) is not None:
            run.contents[0][1]["parts"] = parts
            emptied |= {at for at, _ in run.contents[1 if parts else 0 :]}
    remove(unwrapped(body)[0], "contents", emptied)

    is_everywhere = review.sentinels == "every_step" or review.has_carriers
    if review.traits.family != "claude" and (is_everywhere or review.sentinels == "current_turn"):
        for run in runs[0 if is_everywhere else current_turn_start(runs) :]:
            if (first := run.first_call) and not signature_of(first[1])[1]:
                _sign_first_call(run, *first, review)


def _sign_first_call(run: Run, path: str, call: JSONObject, review: Review) -> None:
    last = run.parts[-1][1]
    if last.get("text") == "" and not last.get("thought") and (late := signature_of(last)[1]):
        review.change("content_moved", path, "the signature that came after the first call is that call's")
        set_signature(call, late)
        set_signature(last, "")
    else:
        review.change("sentinel_added", path, "the first call has no signature")
        set_signature(call, SENTINEL)


def _review_run(run: Run, review: Review) -> list[JSONObject] | None:
    """Changes parts in place. If some come or go, returns them all, for one content to hold."""
    first_call = (run.first_call or ("", None))[1]
    has_pack = run.is_model and any(is_pack(signature_of(part)[1]) for _, part in run.parts)
    is_reshaped = has_pack
    kept: list[JSONObject] = []
    for path, part in run.parts:
        place, value = signature_of(part)
        is_thought = run.is_model and bool(part.get("thought"))
        is_kept = True
        if is_pack(value):
            kept += _restore(f"{path}.{'.'.join(place)}", part, value, review)
            is_kept = part != {"text": ""}
        elif place:
            is_kept = _review_own(path, part, is_thought, part is first_call, review)
        elif is_thought and review.strips_unsigned:
            review.change("content_dropped", path, "all reasoning is stripped")
            is_kept = False
        elif is_thought and has_pack:  # another model's, which the pack repeats
            is_kept = False
        if is_kept or not run.is_model:
            kept.append(part)
        is_reshaped |= run.is_model and not is_kept
    return kept if is_reshaped else None


def _review_own(path: str, part: JSONObject, is_thought: bool, is_first_call: bool, review: Review) -> bool:
    """Returns whether the part stays."""
    place, value = signature_of(part)
    prefix = GEMINI if is_thought else GEMINI_NEXT
    decision = review.judge(locate(f"{path}.{'.'.join(place)}", value, prefix, first_call=is_first_call))
    if decision is None:
        is_misplaced = bool(response_of(part)) or len(place) > 1 or not value
        if review.sentinels == "every_step" and is_misplaced:
            review.change("content_moved", path, "a signature belongs in thoughtSignature, on the model's parts")
            set_signature(part, "" if response_of(part) else value)
        return True
    set_signature(part, decision.signature)
    return decision.action != "drop_block" or not (is_thought or part == {"text": ""})


def _restore(path: str, part: JSONObject, pack: str, review: Review) -> list[JSONObject]:
    """Take the pack off a part. Returns the thoughts that go before it."""
    set_signature(part, "")
    try:
        blocks = unpack(pack)
    except SignatureError:
        blocks = []
    thoughts = []
    for carried, text in blocks or [(Carried(GEMINI_NEXT), "")]:  # a damaged pack is judged as an empty carrier
        decision = review.judge(LocatedSignature(path, carried, is_carrier=True))
        if decision and decision.is_kept and carried.prefix == GEMINI_NEXT:
            set_signature(part, decision.signature)
        elif decision and decision.is_kept:
            thoughts.append({"thought": True, "text": text, "thoughtSignature": decision.signature})
    return thoughts
