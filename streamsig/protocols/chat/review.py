"""Edit the signatures of a Chat request in place."""

from streamsig.errors import MalformedError
from streamsig.formats.jsonio import JSONObject, convert
from streamsig.protocols.chat import details
from streamsig.provenance.carried import GEMINI_NEXT, Carried
from streamsig.requests.review import LocatedSignature, Review, first_call_signature, objects, remove, text_at

CARRIER_MARKS = (b'"reasoning_details"', b'"thought_signature"')

_GOOGLE_PLACE = ("extra_content", "google", "thought_signature")


def review(body: JSONObject, review: Review) -> None:
    messages = list(objects(body, "messages"))
    last_question = max((at for at, message in messages if message.get("role") == "user"), default=-1)
    emptied = set()
    for at, message in messages:
        if message.get("role") != "assistant":
            continue
        path = f"messages[{at}]"
        has_lost = _review_entries(message, path, review) | _review_calls(message, path, review)
        if review.strips_unsigned:
            has_lost |= _strip_plain_reasoning(message, path, review)
        if has_lost and not (message.get("content") or message.get("tool_calls") or message.get("reasoning_details")):
            emptied.add(at)
        if has_lost and review.traits.needs_reasoning_content and message.get("tool_calls"):
            message.setdefault("reasoning_content", "")
        if review.traits.needs_call_signature and (has_lost or review.wants_sentinel(at > last_question)):
            _add_sentinel(message, path, text_at(body, "model"), review)
    remove(body, "messages", emptied)


def _first_call(message: JSONObject) -> JSONObject:
    return next((call for _, call in objects(message, "tool_calls")), {})


def _review_entries(message: JSONObject, path: str, review: Review) -> bool:
    """Return True if an entry was dropped. Its unsigned fragments and its summary are dropped with it."""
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
        decision = review.judge(LocatedSignature(here, details.carried_of(entry, fields), False, is_first_call))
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
    holders = [(f"{path}.tool_calls[{index}]", call) for index, call in objects(message, "tool_calls")]
    for position, (here, holder) in enumerate([*holders, (path, message)]):
        if signature := text_at(holder, *_GOOGLE_PLACE):
            is_first_call = position == 0 and holder is not message
            place = ".".join((here, *_GOOGLE_PLACE))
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


def _add_sentinel(message: JSONObject, path: str, model: str, review: Review) -> None:
    call = _first_call(message)
    entries = [entry for _, entry in objects(message, "reasoning_details")]
    if not call or text_at(call, *_GOOGLE_PLACE) or any(e.get("data") or e.get("signature") for e in entries):
        return
    review.is_changed = True
    signature = first_call_signature("", f"{path}.tool_calls[0]", review.notes)
    (entry,) = details.entries_of(Carried(GEMINI_NEXT, signature), "", text_at(call, "id"))
    message["reasoning_details"] = [*entries, entry | {"index": len(entries)}]
    if details.is_googles_own_name(model):
        call["extra_content"] = {"google": {"thought_signature": signature}}
