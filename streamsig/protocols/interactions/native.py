"""Edit an Interactions request in place: review the signatures of a client's own, and fit any to its model."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from streamsig.conversation import MADE_UP_MARK
from streamsig.formats.access import object_at, objects, objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.models import Effort
from streamsig.protocols.dialects import Fitter, replace_images, with_text
from streamsig.protocols.interactions.steps import is_made_up
from streamsig.protocols.interactions.writer import signed, steps_of
from streamsig.provenance.call_ids import IdBlock
from streamsig.provenance.carried import INTERACTIONS, INTERACTIONS_NEXT, QUOTED_PREFIXES, Carried, is_carried
from streamsig.requests.long_ids import Member
from streamsig.requests.review import MADE_UP_SEARCH, IdSlot, Review, locate

CARRIER_MARKS = (*QUOTED_PREFIXES, MADE_UP_MARK.encode())

_OPTIONAL_FIELDS = {
    **{name: f"generation_config.{name}" for name in ("temperature", "top_p", "seed")},
    "stop": "generation_config.stop_sequences",
    "reasoning_effort": "generation_config.thinking_level",
    "summary": "generation_config.thinking_summaries",
    "thinking": "generation_config.thinking_level generation_config.thinking_summaries",
    "store": "",  # without `store: false`, the upstream would keep the conversation
}


def review(body: JSONObject, review: Review) -> None:
    if isinstance(body.get("input"), dict):  # a lone step
        body["input"] = [body["input"]]
    if not isinstance(given := body.get("input"), list):
        return
    in_ids = review.shorten_ids(_id_slots(body))
    reviewed: list[object] = []
    for is_answer, run in groupby(enumerate(given), lambda pair: _is_from_model(pair[1])):
        if is_answer:
            steps = [kept for at, step in run for kept in _review_step(step, f"input[{at}]", review)]
            reviewed += signed(_with_blocks_from_ids(steps, in_ids, review) if in_ids else steps)
        else:
            reviewed += (step for _, step in run)
    body["input"] = reviewed


def _is_from_model(step: object) -> bool:
    kind = text_at(step, "type")
    return kind in ("thought", "model_output") or (kind.endswith(("_call", "_result")) and kind != "function_result")


def _id_slots(body: JSONObject) -> Iterator[IdSlot]:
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


class InteractionsFitter(Fitter):
    optional_fields = _OPTIONAL_FIELDS
    token_limits = "generation_config.max_output_tokens"
    can_stop_thinking = False

    def id_slots(self) -> Iterator[IdSlot]:
        return _id_slots(self.request)

    def fit_roles(self, history: list[object]) -> dict[str, str]:
        steps = () if self.dialect.takes_later_system else objects_at(history, ())
        messages = [step for step in steps if step.get("type") == "system_input" and step.keys() <= {"type", "content"}]
        for step in messages:
            step["type"] = "user_input"
        return {"system": "user"} if messages else {}

    def is_answer(self, message: object) -> bool:
        return text_at(message, "type") == "model_output"

    def user_message(self, text: str) -> JSONObject:
        return {"type": "user_input", "content": [{"type": "text", "text": text}]}

    def replace_tool_images(self, history: list[object]) -> bool:
        return replace_images(objects_at(history, ()), "function_result", "result")

    def move_result_media(self, history: list[object]) -> bool:
        moved: list[object] = []
        for is_result, run in groupby(history, lambda step: text_at(step, "type") == "function_result"):
            moved += (steps := list(run))
            media: list[JSONObject] = []
            for step in objects_at(steps, ()) if is_result else ():
                parts = list(objects_at(step, ("result",)))
                if images := [part for part in parts if part.get("type") == "image"]:
                    step["result"] = [part for part in parts if part.get("type") != "image"] or ""
                    media += images
            moved += [{"type": "user_input", "content": media}] if media else ()
        is_changed, history[:] = len(moved) > len(history), moved
        return is_changed

    def instruct(self, sentence: str) -> None:
        self.request["system_instruction"] = with_text(self.request.get("system_instruction"), sentence)

    def output_schema(self) -> JSONObject | None:
        wanted = object_at(self.request, "response_format")
        if wanted.get("type") in ("object", "array"):  # the older form is a bare schema
            return wanted
        return object_at(wanted, "schema") if wanted.get("mime_type") == "application/json" else None

    def remove_format(self, keeps_json_mode: bool) -> None:
        self.delete(self.slots("response_format response_mime_type"))
        if keeps_json_mode:
            self.request["response_format"] = {"type": "text", "mime_type": "application/json"}

    def write_effort(self, effort: Effort) -> None:
        self.request["generation_config"] = object_at(self.request, "generation_config") | {"thinking_level": effort}

    def forces_tool(self) -> bool:
        choice = object_at(self.request, "generation_config").get("tool_choice")
        return "any" in (choice, text_at(choice, "allowed_tools", "mode"))

    def relax_tool_choice(self) -> None:
        config = self.request["generation_config"]
        if config["tool_choice"] == "any":
            config["tool_choice"] = "auto"
        else:
            config["tool_choice"]["allowed_tools"]["mode"] = "validated"  # it keeps the allowed names
