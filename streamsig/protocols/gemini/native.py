"""Review the signatures of a Gemini request in place, where it keeps its protocol."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from streamsig.conversation import Call, Message, Result, Text
from streamsig.errors import SignatureError
from streamsig.formats.access import insert, objects, remove, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.gemini.spelling import (
    call_of,
    response_of,
    set_signature,
    signature_of,
    unwrapped,
)
from streamsig.provenance.call_ids import IdBlock, split_foreign
from streamsig.provenance.carried import GEMINI, GEMINI_NEXT, HOSTED, QUOTED_PREFIXES, Carried
from streamsig.provenance.hosted import hosted_blocks
from streamsig.provenance.packing import PACK_START, is_pack, unpack
from streamsig.requests.long_ids import Member
from streamsig.requests.pairing import Pairing
from streamsig.requests.review import (
    Finding,
    IdSlot,
    LocatedSignature,
    Review,
    first_call_signature,
    locate,
    note_missing,
)

CARRIER_MARKS = (PACK_START.encode(), *QUOTED_PREFIXES)


class Run(Struct):
    """Neighbouring contents with one role. Google's SDK stores a content for each chunk, so one step can be many."""

    is_model: bool
    contents: dict[int, JSONObject]
    """By index in the request."""
    parts: dict[str, JSONObject]
    """By path in the request."""
    first_call_path: str | None = None

    @property
    def unsigned_first_call_path(self) -> str | None:
        path = self.first_call_path
        return path if path and not signature_of(self.parts[path])[1] else None


def runs_of(body: JSONObject) -> list[Run]:
    request, prefix = unwrapped(body)
    runs: list[Run] = []
    for at, content in objects(request, "contents"):
        is_model = content.get("role") == "model"
        if not runs or runs[-1].is_model != is_model:
            runs.append(Run(is_model, {}, {}))
        runs[-1].contents[at] = content
        for index, part in objects(content, "parts"):
            path = f"{prefix}contents[{at}].parts[{index}]"
            runs[-1].parts[path] = part
            if is_model and not runs[-1].first_call_path and call_of(part):
                runs[-1].first_call_path = path
    return runs


def _current_turn_start(runs: list[Run]) -> int:
    """Return the index of the last run in which the user does more than answer calls."""
    for index, run in reversed(list(enumerate(runs))):
        if not run.is_model and not all(map(_answers_a_call, run.contents.values())):
            return index
    return 0


def _answers_a_call(content: JSONObject) -> bool:
    return any(response_of(part) for _, part in objects(content, "parts"))


def review(body: JSONObject, review: Review) -> None:
    runs = runs_of(body)
    in_ids = review.shorten_ids(id_slots_of(runs))
    turn_start = _current_turn_start(runs)
    if review.traits.needs_call_signature:
        for run in runs[turn_start:]:
            _note_if_unsigned(run, in_ids, review)
    emptied: set[int] = set()
    for run in runs:
        if (parts := _review_run(run, review)) is not None:
            first, *others = run.contents
            run.contents[first]["parts"] = parts
            emptied.update(others if parts else run.contents)
        if in_ids and run.is_model:
            _restore_from_ids(run, in_ids, review)
    remove(unwrapped(body)[0], "contents", emptied)

    if review.traits.family != "claude":
        for index, run in enumerate(runs):
            if review.has_carriers or review.wants_sentinel(index >= turn_start):
                _sign_first_call(run, review)


def id_slots_of(runs: list[Run]) -> Iterator[IdSlot]:
    for run in runs:
        for path, part in run.parts.items():
            if call := call_of(part):
                yield IdSlot(f"{path}.functionCall", call, "id", is_call=True)
            elif response := response_of(part):
                yield IdSlot(f"{path}.functionResponse", response, "id", is_call=False)


def _restore_from_ids(run: Run, in_ids: dict[int, list[IdBlock]], review: Review) -> None:
    parts = list(run.parts.values())
    step = [_member(part, in_ids) for part in parts]
    thoughts: dict[int, list[JSONObject]] = defaultdict(list)
    for index, _, (carried, text, _) in review.place_blocks(step):
        if carried.signs_next_part:
            set_signature(parts[index], carried.signature)
        else:
            thoughts[id(parts[index])] += reasoning_parts(carried, text)
    for content in run.contents.values():
        insert(content, "parts", thoughts)


def reasoning_parts(carried: Carried, text: str) -> list[JSONObject]:
    if carried.prefix == HOSTED:
        return hosted_blocks(carried)
    return [{"thought": True, "text": text, "thoughtSignature": carried.signature}]


def _member(part: JSONObject, in_ids: dict[int, list[IdBlock]]) -> Member:
    signature, call = signature_of(part)[1], call_of(part)
    if part.get("thought") and not call:
        return Member(signature=signature)
    blocks = in_ids.get(id(call))
    return Member(text_length=len(text_at(part, "text")), is_call=bool(call), blocks=blocks, part_signature=signature)


def _note_if_unsigned(run: Run, in_ids: dict[int, list[IdBlock]], review: Review) -> None:
    if not (path := run.unsigned_first_call_path) or any(signature_of(part)[1] for part in run.parts.values()):
        return
    call = call_of(run.parts[path])
    if id(call) not in in_ids and not split_foreign(text_at(call, "id"))[1]:
        note_missing(path, "Gemini cannot continue its reasoning", review.notes)


def _sign_first_call(run: Run, review: Review) -> None:
    if not (path := run.unsigned_first_call_path):
        return
    *_, last = run.parts.values()
    late_signature = signature_of(last)[1] if last.get("text") == "" and not last.get("thought") else ""
    if late_signature:
        review.change("content_moved", path, "the signature that came after the first call is that call's")
        set_signature(last, "")
    signature = late_signature or split_foreign(text_at(call_of(run.parts[path]), "id"))[1]
    set_signature(run.parts[path], first_call_signature(signature, path, review.notes))
    review.is_changed = True


def _review_run(run: Run, review: Review) -> list[JSONObject] | None:
    """Edit the parts in place. If any are added or removed, return the new parts, which one content must then hold."""
    signatures = list(map(signature_of, run.parts.values()))
    has_pack = run.is_model and any(is_pack(value) for _, value in signatures)
    kept: list[JSONObject] = []
    for (path, part), (keys, value) in zip(run.parts.items(), signatures, strict=True):
        is_thought = run.is_model and bool(part.get("thought"))
        if is_pack(value) or value.startswith(HOSTED):
            kept += _restore(".".join((path, *keys)), part, value, review)
            is_kept = part != {"text": ""}  # an empty part was there only to hold the pack
        elif keys:
            is_kept = _review_signed_part(path, part, is_thought, path == run.first_call_path, review)
        elif is_thought and review.strips_unsigned:
            review.change("content_dropped", path, "all reasoning is stripped")
            is_kept = False
        else:
            is_kept = not (is_thought and has_pack)  # the pack repeats the text of such a thought
        if is_kept:
            kept.append(part)
    return kept if run.is_model and (has_pack or len(kept) != len(run.parts)) else None


def _review_signed_part(path: str, part: JSONObject, is_thought: bool, is_first_call: bool, review: Review) -> bool:
    """Return True if the part stays."""
    keys, value = signature_of(part)
    prefix = GEMINI if is_thought else GEMINI_NEXT
    decision = review.judge(locate(".".join((path, *keys)), value, prefix, first_call=is_first_call))
    if decision is None:
        is_misplaced = bool(response_of(part)) or len(keys) > 1 or not value
        if review.sentinels == "every_step" and is_misplaced:
            review.change("content_moved", path, "a signature belongs in thoughtSignature, on the model's parts")
            set_signature(part, "" if response_of(part) else value)
        return True
    set_signature(part, decision.signature)
    return decision.action != "drop_block" or not (is_thought or part == {"text": ""})


def _restore(path: str, part: JSONObject, pack: str, review: Review) -> list[JSONObject]:
    """Take a pack, or a lone `hosted:` carrier, off a part, and return the thoughts that go before the part."""
    set_signature(part, "")
    try:
        blocks = [(lone, "")] if (lone := Carried.parse(pack)) else unpack(pack, review.allowance.admit)
    except SignatureError:
        blocks = []
    thoughts = []
    for carried, text in blocks or [(Carried(GEMINI_NEXT), "")]:  # a damaged pack is judged as an empty carrier
        decision = review.judge(LocatedSignature(path, carried, is_carrier=True))
        if decision and decision.is_kept and carried.prefix == GEMINI_NEXT:
            set_signature(part, decision.signature)
        elif decision and decision.is_kept:
            thoughts += reasoning_parts(Carried(carried.prefix, decision.signature), text)
    return thoughts


def check_history(body: JSONObject) -> Iterator[Finding]:
    runs = runs_of(body)
    current = _current_turn_start(runs)
    for index, run in enumerate(runs):
        if path := run.unsigned_first_call_path:
            yield Finding(path, "replay", "a step's first call has neither signature nor sentinel", index >= current)
        for path, part in run.parts.items():
            keys, _ = signature_of(part)
            if keys and not run.is_model:
                yield Finding(path, "replay", "a signature on a function response or another part of the user's")
            if len(keys) > 1:
                yield Finding(path, "compatibility", f"the signature is under {'.'.join(keys)}, not on the part itself")
    yield from _pairing(*unwrapped(body))


def _pairing(request: JSONObject, prefix: str) -> Iterator[Finding]:
    """Pair from the JSON itself, because the reader rejects what only Gemini accepts, such as a cached context."""
    messages: list[Message] = []
    paths: list[str] = []  # each call's and result's `at` is an index into this
    for at, content in objects(request, "contents"):
        is_model = content.get("role") == "model"
        messages.append(message := Message("assistant" if is_model else "user", [Text("")]))
        for index, part in objects(content, "parts"):
            call, response, here = call_of(part), response_of(part), len(paths)
            paths.append(f"{prefix}contents[{at}].parts[{index}]")
            if response if is_model else call:
                yield Finding(paths[here], "pairing", "calls and responses must not share a content or role")
            elif call:
                if not text_at(call, "name"):
                    yield Finding(paths[here], "pairing", "a call has no name")
                message.parts.append(Call(here, text_at(call, "id"), text_at(call, "name"), {}))
            elif response:
                message.parts.append(Result(here, text_at(response, "id"), [], name=text_at(response, "name")))
    for here, problem in Pairing(messages).faults(by_position=True):
        yield Finding(paths[here], "pairing", problem)
