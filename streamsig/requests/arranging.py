"""Put a history in the order that every upstream accepts, and keep only the reasoning that this upstream can read.

Afterwards, each step of the model is one assistant message that holds the results of its own calls. Nothing after
those results affects the message, so appending a turn to the history only appends to the translation.
"""

from itertools import groupby

from streamsig.conversation import Call, Conversation, Message, Part, Reasoning, Result, Text
from streamsig.errors import RequestError, SignatureError
from streamsig.formats.jsonio import JSONObject
from streamsig.provenance.carried import CHAT, CLAUDE, CLAUDE_REDACTED, GEMINI, UNSIGNED, Carried
from streamsig.provenance.packing import entry_of
from streamsig.provenance.policy import decide
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import CallIds
from streamsig.requests.pairing import Pairing
from streamsig.requests.review import note_decision


def arrange(conversation: Conversation, job: TranslationJob) -> set[str]:
    """Arrange in place. Return the ids of the history's calls, both as the client and as the upstream knows them."""
    pairing = Pairing(_in_right_roles(conversation.messages, job))
    messages = _without_results(pairing, job)
    ids = CallIds(job.rules, job.notes, job.traits.call_id_length)
    known_ids: set[str] = set()
    conversation.messages = []
    for message in messages:
        if message.role == "system" and not conversation.messages:
            conversation.system += (part.text for part in message.parts if isinstance(part, Text))
            continue
        if message.role == "system" and not job.traits.takes_later_system:
            job.fields.note_once("content_moved", job.history_field, "a later system message became the user's")
            message.role = "user"
        if message.role == "assistant":
            _settle_reasoning(message, job)
            for call in message.calls:
                if not (result := pairing.results.get(id(call))):
                    job.note("content_added", job.place(call.at), "a call had no result")
                message.answered.append((call, result or Result(call.at, call.id, [Text("(no result)")])))
                given_id, call.id = call.id, ids.for_call(call.id or None, job.place(call.at))
                known_ids.update((given_id, call.id))
                call.name = job.names.upstream(call.name, call.namespace)
        if message.parts:
            conversation.messages.append(message)
    return known_ids


def _in_right_roles(messages: list[Message], job: TranslationJob) -> list[Message]:
    """Return the messages with every part under a role that may hold it."""
    placed = []
    for message in messages:
        kinds = set(map(type, message.parts))
        if message.role == "assistant" and Result in kinds:  # Antigravity's histories give results the model's role
            for is_result, parts in groupby(message.parts, lambda part: isinstance(part, Result)):
                placed.append(Message("user" if is_result else "assistant", list(parts)))
            continue
        if message.role != "assistant" and (Call in kinds or Reasoning in kinds):
            at = next(part.at for part in message.parts if isinstance(part, (Call, Reasoning)))
            raise RequestError(job.place(at), "only the model's own messages can hold calls and reasoning")
        if message.role == "system" and not kinds <= {Text}:
            job.fields.note_once(
                "content_moved", job.history_field, "a system message with more than text became the user's"
            )
            message.role = "user"
        placed.append(message)
    return placed


def _without_results(pairing: Pairing, job: TranslationJob) -> list[Message]:
    """Return the messages with their results taken out. A result that has no call stays, as text."""
    paired = set(map(id, pairing.results.values()))
    messages = []
    for step in pairing.steps:
        messages.append(step.message)
        for reply in step.replies:
            rest: list[Part] = []
            for part in reply.parts:
                if not isinstance(part, Result):
                    rest.append(part)
                elif id(part) not in paired:
                    job.note("content_moved", job.place(part.at), "a result with no call became text")
                    label = "Error from" if part.is_error else "Result of"
                    rest += (Text(f"{label} tool call {part.name or part.call_id}:"), *part.content)
            if rest:
                messages.append(Message(reply.role, rest))
    return messages


def _settle_reasoning(message: Message, job: TranslationJob) -> None:
    blocks = [part for part in message.parts if isinstance(part, Reasoning)]
    if not blocks:
        return
    if len(blocks) == len(message.parts):  # a retry can leave a message of reasoning alone
        for block in blocks:
            job.note("signature_dropped", job.place(block.at), "reasoning with nothing after it")
        message.parts = []
        return
    for block in blocks:
        job.allowance.admit_carrier(block.carried)
    if len(blocks) > 1:
        message.parts = _rejoined(message.parts, job.target.is_antigravity_claude)

    kept: list[Part] = []
    for part in message.parts:
        if isinstance(part, Reasoning):
            decision = decide(part.carried, job.target)
            if decision.action != "keep":
                note_decision(decision, part.carried, job.place(part.at), job.notes)
            if decision.action == "reencode":
                part.carried = Carried(part.carried.prefix, decision.signature)
            elif not decision.is_kept:
                message.lost_reasoning |= not part.is_search
                if decision.action == "drop_block" or not part.text:
                    continue
                part.carried = UNSIGNED
            if job.target.is_antigravity_claude and part.carried.prefix == CLAUDE:
                part.carried = Carried(GEMINI, part.carried.signature)
        kept.append(part)
    message.parts = kept


def _rejoined(parts: list[Part], is_antigravity_claude: bool) -> list[Part]:
    """Move each signature that arrived late, as a block without text, back onto the thought that it signs."""
    joined: list[Part] = []
    thought: Reasoning | None = None  # the latest block with text
    entry: JSONObject | None = None  # what that block carries, parsed once
    for part in parts:
        if isinstance(part, Reasoning) and part.text:
            thought, entry = part, _entry_in(part.carried)
        elif isinstance(part, Reasoning) and part.carried.signature and thought and not part.is_search:
            if is_antigravity_claude and thought.carried == Carried(GEMINI):
                # Antigravity streams a Claude thought's signature on a later part, and wants it back on the thought.
                thought.carried, thought = Carried(GEMINI, part.carried.signature), None
                continue
            was_interrupted = joined[-1] is not thought
            if was_interrupted and _can_sign(part.carried, thought.carried, entry):
                thought.carried, thought = part.carried, None
                continue
        joined.append(part)
    return joined


def _can_sign(late: Carried, earlier: Carried, earlier_entry: JSONObject | None) -> bool:
    """True if `earlier` closed without a signature, and `late` is of the kind that it lacks."""
    if earlier.prefix != CHAT or late.signs_next_part or late.prefix == CLAUDE_REDACTED:
        return False
    if not earlier.signature:
        return True
    late_entry = _entry_in(late)
    if earlier_entry is None or late_entry is None:
        return False
    return not earlier_entry.get("signature") and earlier_entry.get("type") == late_entry.get("type")


def _entry_in(carried: Carried) -> JSONObject | None:
    try:
        return entry_of(carried) if carried.prefix == CHAT and carried.signature else None
    except SignatureError:
        return None
