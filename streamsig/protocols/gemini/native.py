"""Edit a Gemini request in place: review and check the signatures of a client's own, and fit any to its model."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct

from streamsig.conversation import SAMPLING, Call, Message, Result, Text
from streamsig.errors import SignatureError
from streamsig.formats.access import insert, object_at, objects, objects_at, remove, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import EFFORTS, Effort
from streamsig.protocols.dialects import UNSEEN_IMAGE, Fitter
from streamsig.protocols.gemini.spelling import (
    call_of,
    camel_cased,
    response_of,
    set_signature,
    signature_of,
    unwrapped,
)
from streamsig.provenance.call_ids import IdBlock, split_foreign
from streamsig.provenance.carried import GEMINI, GEMINI_NEXT, HOSTED, QUOTED_PREFIXES, Carried
from streamsig.provenance.hosted import hosted_blocks
from streamsig.provenance.packing import PACK_START, is_pack, unpack
from streamsig.requests import settings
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
from streamsig.requests.schemas import camel_case

CARRIER_MARKS = (PACK_START.encode(), *QUOTED_PREFIXES)

_CALLING = ("toolConfig", "functionCallingConfig")
_SCHEMAS = "generationConfig.responseJsonSchema generationConfig.responseSchema"
_THINKING = "generationConfig.thinkingConfig"
_OPTIONAL_FIELDS = {
    **{name: f"generationConfig.{camel_case(name)}" for name in SAMPLING},
    "stop": "generationConfig.stopSequences",
    "thinking": _THINKING,
    "reasoning_effort": f"{_THINKING}.thinkingLevel {_THINKING}.thinkingBudget",
    "summary": f"{_THINKING}.includeThoughts",
}


class _Run(Struct):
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


def _runs_of(body: JSONObject) -> list[_Run]:
    request, prefix = unwrapped(body)
    runs: list[_Run] = []
    for at, content in objects(request, "contents"):
        is_model = content.get("role") == "model"
        if not runs or runs[-1].is_model != is_model:
            runs.append(_Run(is_model, {}, {}))
        runs[-1].contents[at] = content
        for index, part in objects(content, "parts"):
            path = f"{prefix}contents[{at}].parts[{index}]"
            runs[-1].parts[path] = part
            if is_model and not runs[-1].first_call_path and call_of(part):
                runs[-1].first_call_path = path
    return runs


def _current_turn_start(runs: list[_Run]) -> int:
    """Return the index of the last run in which the user does more than answer calls."""
    for index, run in reversed(list(enumerate(runs))):
        if not run.is_model and not all(map(_answers_a_call, run.contents.values())):
            return index
    return 0


def _answers_a_call(content: JSONObject) -> bool:
    return any(response_of(part) for _, part in objects(content, "parts"))


def review(body: JSONObject, review: Review) -> None:
    runs = _runs_of(body)
    in_ids = review.shorten_ids(_id_slots(runs))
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


def _id_slots(runs: list[_Run]) -> Iterator[IdSlot]:
    for run in runs:
        for path, part in run.parts.items():
            if call := call_of(part):
                yield IdSlot(f"{path}.functionCall", call, "id", is_call=True)
            elif response := response_of(part):
                yield IdSlot(f"{path}.functionResponse", response, "id", is_call=False)


def _restore_from_ids(run: _Run, in_ids: dict[int, list[IdBlock]], review: Review) -> None:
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


def _note_if_unsigned(run: _Run, in_ids: dict[int, list[IdBlock]], review: Review) -> None:
    if not (path := run.unsigned_first_call_path) or any(signature_of(part)[1] for part in run.parts.values()):
        return
    call = call_of(run.parts[path])
    if id(call) not in in_ids and not split_foreign(text_at(call, "id"))[1]:
        note_missing(path, "Gemini cannot continue its reasoning", review.notes)


def _sign_first_call(run: _Run, review: Review) -> None:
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


def _review_run(run: _Run, review: Review) -> list[JSONObject] | None:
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
    runs = _runs_of(body)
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


class GeminiFitter(Fitter):
    optional_fields = _OPTIONAL_FIELDS
    token_limits = "generationConfig.maxOutputTokens"
    model_role = "model"

    def prepare(self) -> None:
        self.request = unwrapped(self.request)[0]
        for key in ("generation_config", "tool_config", "system_instruction"):
            if key in self.request:
                self.request.setdefault(camel_case(key), self.request.pop(key))
        camel_cased(object_at(self.request, "generationConfig"))
        camel_cased(object_at(self.request, "toolConfig"))

    def id_slots(self) -> Iterator[IdSlot]:
        return _id_slots(_runs_of(self.request))

    def user_message(self, text: str) -> JSONObject:
        return {"role": "user", "parts": [{"text": text}]}

    def replace_tool_images(self, history: list[object]) -> bool:
        is_changed = False
        for result in objects_at(history, ("parts", "functionResponse")):
            parts = list(objects_at(result, ("parts",)))
            others = [part for part in parts if not text_at(part, "inlineData", "mimeType").startswith("image/")]
            if len(others) < len(parts) and isinstance(result.get("response"), dict):
                is_changed = True
                result["parts"], result["response"]["note"] = others, UNSEEN_IMAGE  # its parts cannot be text
        return is_changed

    def move_result_media(self, history: list[object]) -> bool:
        is_changed = False
        for at in reversed(range(len(history))):
            media: list[JSONObject] = []
            for _, part in objects(object_at(history[at]), "parts"):
                if "parts" in (result := response_of(part)):
                    media += objects_at(result.pop("parts"), ())
            if media:
                history.insert(at + 1, {"role": "user", "parts": media})
                is_changed = True
        return is_changed

    def instruct(self, sentence: str) -> None:
        system = self.request["systemInstruction"] = object_at(self.request, "systemInstruction")
        system["parts"] = [*objects_at(system, ("parts",)), {"text": sentence}]

    def output_schema(self) -> JSONObject | None:
        is_json = text_at(self.request, "generationConfig", "responseMimeType") == "application/json"
        return next((object_at(holder, key) for holder, key in self.slots(_SCHEMAS)), {}) if is_json else None

    def remove_format(self, keeps_json_mode: bool) -> None:
        self.delete(self.slots(_SCHEMAS if keeps_json_mode else f"{_SCHEMAS} generationConfig.responseMimeType"))

    def write_effort(self, effort: Effort) -> None:
        config = self.request["generationConfig"] = object_at(self.request, "generationConfig")
        thinking = config["thinkingConfig"] = object_at(config, "thinkingConfig")
        if effort == "none":
            thinking |= {"includeThoughts": False, "thinkingBudget": 0}
        elif self.model.thinking == "level":
            thinking["thinkingLevel"] = effort.upper()
        else:
            thinking["thinkingBudget"] = min(
                settings.BUDGETS[effort], self.model.most_budget or settings.BUDGETS["max"]
            )

    def forces_tool(self) -> bool:
        return text_at(self.request, *_CALLING, "mode") == "ANY"

    def relax_tool_choice(self) -> None:
        calling = object_at(self.request, *_CALLING)
        calling["mode"] = "VALIDATED"  # it keeps the allowed names

    def fit_own_fields(self) -> None:
        """Ask for thinking by a level or by a budget, whichever the model takes."""
        thinking = object_at(self.request, "generationConfig", "thinkingConfig")
        level, budget = text_at(thinking, "thinkingLevel").lower(), thinking.get("thinkingBudget")
        if self.dialect.thinking == "budget" and level in EFFORTS:
            self.set_effort(level)
        elif self.dialect.thinking == "level" and isinstance(budget, int):
            wanted = settings.effort_of_budget(budget)
            self.set_effort(settings.nearest_effort(wanted, self.model.efforts) if budget >= 0 else None)
        else:
            return
        self.notes.add("setting_changed", _THINKING, "it was put in the form that this model accepts")
