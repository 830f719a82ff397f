"""Review the signatures of a Chat request in place, where it keeps its protocol."""

from collections.abc import Iterator

from streamsig.errors import MalformedError
from streamsig.formats.access import objects, remove, text_at
from streamsig.formats.conform import convert
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols import content_blocks
from streamsig.protocols.chat import details, litellm
from streamsig.protocols.chat.details import fields_of
from streamsig.provenance.call_ids import IdBlock
from streamsig.provenance.carried import CHAT, GEMINI_NEXT, Carried
from streamsig.provenance.gemini_shape import is_sentinel
from streamsig.requests.long_ids import Member
from streamsig.requests.review import IdSlot, LocatedSignature, Review, first_call_signature, note_missing

CARRIER_MARKS = (b'"reasoning_details"', b'"thought_signature"', *litellm.MARKS)

_GOOGLE_PLACE = ("extra_content", "google", "thought_signature")


def review(body: JSONObject, review: Review) -> None:
    messages, model = list(objects(body, "messages")), text_at(body, "model")
    last_question = max((at for at, message in messages if message.get("role") == "user"), default=-1)
    in_ids = review.shorten_ids(id_slots_of(body))
    emptied = set()
    for at, message in messages:
        if message.get("role") != "assistant":
            continue
        path = f"messages[{at}]"
        has_lost = _review_reasoning(message, path, model, in_ids, review)
        if has_lost and not (message.get("content") or message.get("tool_calls") or message.get("reasoning_details")):
            emptied.add(at)
        if review.traits.needs_call_signature and _lacks_call_signature(message):
            _sign_first_call(message, path, model, review, has_lost, is_current_turn=at > last_question)
        if review.traits.needs_litellm_fields and litellm.add_fields(message):
            review.change("content_added", path, "LiteLLM reads signatures from its own fields", is_routine=True)
    remove(body, "messages", emptied)


def _review_reasoning(
    message: JSONObject, path: str, model: str, in_ids: dict[int, list[IdBlock]], review: Review
) -> bool:
    """Review each place where an assistant message can hold reasoning. Return True if any was dropped."""
    has_lost = _review_entries(message, path, review) | _review_calls(message, path, review)
    if litellm.has_fields(message):
        has_lost |= _review_litellm_fields(message, path, model, review)
    if in_ids:
        has_lost |= _restore_from_ids(message, in_ids, model, review)
    if review.strips_unsigned:
        has_lost |= _strip_plain_reasoning(message, path, review)
    if has_lost and review.traits.needs_reasoning_content and message.get("tool_calls"):
        message.setdefault("reasoning_content", "")
    return has_lost


def _sign_first_call(
    message: JSONObject, path: str, model: str, review: Review, has_lost: bool, is_current_turn: bool
) -> None:
    """Give an unsigned first call the signature that LiteLLM kept for it, or else Gemini's sentinel."""
    kept_by_litellm = _litellm_signature(message)
    if is_current_turn and not (has_lost or kept_by_litellm):
        note_missing(path, "Gemini cannot continue its reasoning", review.notes)
    if has_lost or review.wants_sentinel(is_current_turn):
        signature = first_call_signature(kept_by_litellm, f"{path}.tool_calls[0]", review.notes)
        _add_block(message, Carried(GEMINI_NEXT, signature), "", _first_call(message), model)
        review.is_changed = True


def id_slots_of(body: JSONObject) -> Iterator[IdSlot]:
    return (slot for at, message in objects(body, "messages") for slot in _id_slots_in(message, f"messages[{at}]"))


def _id_slots_in(message: JSONObject, path: str) -> Iterator[IdSlot]:
    if "tool_call_id" in message:
        yield IdSlot(path, message, "tool_call_id", is_call=False)
    for field in ("tool_calls", "reasoning_details"):
        if field in message:
            for index, member in objects(message, field):
                yield IdSlot(f"{path}.{field}[{index}]", member, "id", is_call=field == "tool_calls")
    if isinstance(message.get("content"), list):
        yield from content_blocks.id_slots(message, path)


def _restore_from_ids(message: JSONObject, in_ids: dict[int, list[IdBlock]], model: str, review: Review) -> bool:
    """Return True if a call's id carried reasoning, and none of it can go upstream."""
    entries = [entry for _, entry in objects(message, "reasoning_details")]
    calls = [call for _, call in objects(message, "tool_calls")]
    if returned_entries := set(map(_signature_in, entries)) - {""}:  # the usual field has come back
        signed = [block.carried for call in calls for block in in_ids.get(id(call), ()) if block.carried.signature]
        review.note_overruled(
            carried for carried in signed if _signature_in(details.entries_of(carried, "")[-1]) not in returned_entries
        )
        return False
    # A signature in Google's own field is not counted here, because a router reads only `reasoning_details`.
    step = [Member(text_length=len(text_at(message, "content")))]
    step += (Member(is_call=True, blocks=in_ids.get(id(call))) for call in calls)
    unsigned = []
    for index, _, (carried, text, _) in review.place_blocks(step):
        call = calls[index - 1] if index and carried.signs_next_part else {}
        if (returned := text_at(call, *_GOOGLE_PLACE)) and not is_sentinel(returned):
            review.note_overruled([carried] if returned != carried.signature else [])
            carried = Carried(GEMINI_NEXT, returned)
        if carried.signature:
            _add_block(message, carried, text, call, model)
        else:
            unsigned.append(text)
    if unsigned and not (message.get("reasoning_content") or message.get("reasoning")):
        message["reasoning_content"] = "".join(unsigned)
    return any(member.blocks == [] for member in step)


def _signature_in(entry: JSONObject) -> str:
    return text_at(entry, "signature") or text_at(entry, "data")


def _review_litellm_fields(message: JSONObject, path: str, model: str, review: Review) -> bool:
    """Return True if a field was removed. The others stay as they are, because the upstream may be LiteLLM."""
    has_lost, carriers = False, []
    for field in list(litellm.fields_of(message, path)):
        if field.holds_a_carrier:
            carriers.append(field)
        else:
            signed = (block.carried for block in field.blocks if block.carried.prefix != CHAT)
            decisions = [review.judge(LocatedSignature(field.path, carried, False)) for carried in signed]
            if not review.strips_unsigned and all(decision is None or decision.is_kept for decision in decisions):
                continue
        del field.holder[field.key]
        has_lost = review.is_changed = True
    if carriers:
        _move_to_details(carriers, message, model, review)
    return has_lost


def _move_to_details(fields: list[litellm.Field], message: JSONObject, model: str, review: Review) -> None:
    """Put the fields' blocks that may go upstream in `reasoning_details`, each once."""
    returned = {_signature_in(entry) for _, entry in objects(message, "reasoning_details")} | {""}
    calls, first_call = {text_at(call, "id"): call for _, call in objects(message, "tool_calls")}, _first_call(message)
    for field in fields:
        for carried, text, call_id in field.blocks:
            decision = review.judge(LocatedSignature(field.path, carried, is_carrier=True))
            if decision and decision.is_kept and carried.signature not in returned:
                returned.add(carried.signature)
                call = calls.get(call_id, first_call) if carried.signs_next_part else {}
                _add_block(message, Carried(carried.prefix, decision.signature, carried.item_id), text, call, model)


def _litellm_signature(message: JSONObject) -> str:
    """Return the signature that LiteLLM left for the first call, if any."""
    call_id = text_at(_first_call(message), "id")
    entries = (entry for entry in litellm.entries_in(message) if entry.get("id") == call_id)
    return _signature_in(next(entries, {}))


def _first_call(message: JSONObject) -> JSONObject:
    return next((call for _, call in objects(message, "tool_calls")), {})


def _review_entries(message: JSONObject, path: str, review: Review) -> bool:
    """Return True if an entry was dropped. Its unsigned fragments and its summary are dropped with it."""
    if "reasoning_details" not in message:
        return False
    dropped: set[int] = set()
    dropped_formats: set[str] = set()
    unsigned: dict[int, str] = {}
    first_call_id = _first_call(message).get("id")
    for index, fields in objects(message, "reasoning_details"):
        try:
            entry = convert(fields, details.Entry)
        except MalformedError:
            continue
        here = f"{path}.reasoning_details[{index}]"
        if "before" in fields:
            del fields["before"]
            review.change("content_dropped", f"{here}.before", "only streamsig reads it")
        if not entry.is_signed:
            unsigned[index] = entry.format or ""
            continue
        is_first_call = entry.id is not None and entry.id == first_call_id
        decision = review.judge(LocatedSignature(here, details.carried_of(entry, fields), entry.is_ours, is_first_call))
        if decision and decision.is_kept:
            fields["signature" if entry.signature else "data"] = decision.signature
        elif decision:
            dropped.add(index)
            dropped_formats.add(entry.format or "")
            if decision.action == "drop_signature" and entry.words:
                message.setdefault("reasoning_content", entry.words)
    dropped |= {index for index, source in unsigned.items() if source in dropped_formats or review.strips_unsigned}
    review.is_changed |= bool(dropped)
    remove(message, "reasoning_details", dropped)
    if dropped and not message["reasoning_details"]:
        del message["reasoning_details"]
    return bool(dropped)


def _review_calls(message: JSONObject, path: str, review: Review) -> bool:
    """Return True if a signature was dropped from Google's own field, on a call or on the message."""
    has_lost = False
    for position, (index, holder) in enumerate([*objects(message, "tool_calls"), (None, message)]):
        if "extra_content" in holder and (signature := text_at(holder, *_GOOGLE_PLACE)):
            place = ".".join((path if index is None else f"{path}.tool_calls[{index}]", *_GOOGLE_PLACE))
            is_first_call = position == 0 and holder is not message
            if review.judge(LocatedSignature(place, Carried(GEMINI_NEXT, signature), False, is_first_call)):
                del holder["extra_content"]
                holder.pop("thought_signature", None)
                has_lost = True
    return has_lost


def _strip_plain_reasoning(message: JSONObject, path: str, review: Review) -> bool:
    fields = [field for field in ("reasoning_content", "reasoning") if message.get(field)]
    for field in fields:
        review.change("content_dropped", f"{path}.{field}", "all reasoning is stripped")
        del message[field]
    return bool(fields)


def _lacks_call_signature(message: JSONObject) -> bool:
    call = _first_call(message)
    if not call or text_at(call, *_GOOGLE_PLACE):
        return False
    return not any(_signature_in(entry) for _, entry in objects(message, "reasoning_details"))


def _add_block(message: JSONObject, carried: Carried, text: str, signed_call: JSONObject, model: str) -> None:
    """Append a block to `reasoning_details`. `signed_call` is the call that it signs, or else empty."""
    made = details.entries_of(carried, text, text_at(signed_call, "id"))
    if (fields := fields_of(made[0])) is not None:  # this host keeps its signature in a field of its own
        message |= fields | message
        return
    if not isinstance(message.get("reasoning_details"), list):
        message["reasoning_details"] = []
    entries = message["reasoning_details"]
    for entry in made:
        entries.append(entry | {"index": len(entries)})
    if signed_call and details.is_googles_own_name(model):
        signed_call["extra_content"] = {"google": {"thought_signature": carried.signature}}
