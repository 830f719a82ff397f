"""Put a history in the order that its upstream accepts, and keep only the reasoning that this upstream can read.

After `arrange`, each step of the model is one assistant message that holds the results of its own calls. Nothing after
those results affects the message, so appending a turn to the history only appends to the translation. The other public
functions apply rules that only some upstreams have, and each writer calls those that it needs.
"""

from collections.abc import Callable
from itertools import groupby

from streamsig.conversation import Call, Conversation, Media, Message, Part, Reasoning, Result, Text
from streamsig.errors import RequestError, SignatureError
from streamsig.formats.jsonio import JSONObject
from streamsig.provenance.carried import CHAT, CLAUDE, CLAUDE_REDACTED, GEMINI, UNSIGNED, Carried
from streamsig.provenance.packing import entry_of
from streamsig.provenance.policy import decide
from streamsig.requests.attachments import from_result
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import PLACEHOLDER_NAME, CallIds
from streamsig.requests.pairing import Pairing
from streamsig.requests.review import note_decision, note_missing

_USUAL_PARTS: dict[str, set[type[Part]]] = {
    "system": {Text},
    "user": {Text, Media, Result},
    "assistant": {Text, Media, Reasoning, Call},
}


def arrange(conversation: Conversation, job: TranslationJob) -> set[str]:
    """Arrange in place. Return the ids of the history's calls, both as the client and as the upstream knows them."""
    pairing = Pairing(_in_right_roles(conversation.messages, job))
    paired = set(map(id, pairing.results.values()))
    ids = CallIds(job.rules, job.notes)
    known_ids: set[str] = set()
    conversation.messages = []
    for step in pairing.steps:
        if len(step.calls) < len(step.message.parts):  # a step of calls alone has no reasoning
            _settle_reasoning(step.message, job)
        for call in step.calls:
            if not (result := pairing.results.get(id(call))):
                job.note("content_added", job.place(call.at), "a call had no result")
            step.message.answered.append((call, result or Result(call.at, call.id, [Text("(no result)")])))
            known_ids.add(call.id)
            if not ids.take(call.id):
                call.id = ids.for_call(call.id or None, job.place(call.at))
            if not call.name:
                message = f"a call had no name, and is called {PLACEHOLDER_NAME}"
                job.note("renamed", job.place(call.at), message, is_routine=True)
            call.name = job.names.upstream(call.name or PLACEHOLDER_NAME, call.namespace)
        if step.message.parts:
            conversation.messages.append(step.message)
        for reply in step.replies:
            for part in reply.parts:
                if id(part) not in paired:
                    _add_reply(conversation, reply, paired, job)
                    break
    return known_ids | ids.taken


def _in_right_roles(messages: list[Message], job: TranslationJob) -> list[Message]:
    """Return the messages with every part under a role that may hold it."""
    placed = []
    for message in messages:
        for part in message.parts:  # a plain loop takes half the time of a set's `issuperset`
            if type(part) not in _USUAL_PARTS[message.role]:
                placed += _with_other_roles(message, job)
                break
        else:
            placed.append(message)
    return placed


def _with_other_roles(message: Message, job: TranslationJob) -> list[Message]:
    if message.role == "assistant":  # Antigravity's histories give results the model's role
        runs = groupby(message.parts, lambda part: type(part) is Result)
        return [Message("user" if is_result else "assistant", list(parts)) for is_result, parts in runs]
    if places := [part.at for part in message.parts if type(part) is Call or type(part) is Reasoning]:
        raise RequestError(job.place(places[0]), "only the model's own messages can hold calls and reasoning")
    job.fields.note_once(
        "content_moved", job.history_field, "a system message with more than text became the user's", True
    )
    return [Message("user", message.parts)]


def _add_reply(conversation: Conversation, reply: Message, paired: set[int], job: TranslationJob) -> None:
    """Add the parts other than results. A result that has no call stays, as text.

    Its media gets a message of its own, so that it is not taken for the user's.
    """
    rest: list[Part] = []
    for part in reply.parts:
        if type(part) is not Result:
            rest.append(part)
        elif id(part) not in paired:
            job.note("content_moved", job.place(part.at), "a result with no call became text")
            label = "Error from" if part.is_error else "Result of"
            name = part.name or part.call_id
            rest += (Text(f"{label} tool call {name}:"), *(each for each in part.content if type(each) is Text))
            if part.media:
                conversation.messages += Message("user", rest), Message("user", [from_result(name), *part.media])
                rest = []
    if reply.role == "system" and not conversation.messages:
        conversation.system += (part.text for part in rest if type(part) is Text)
    elif rest:
        conversation.messages.append(Message(reply.role, rest))


def _settle_reasoning(message: Message, job: TranslationJob) -> None:
    blocks = [part for part in message.parts if type(part) is Reasoning]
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
        blocks = [part for part in message.parts if type(part) is Reasoning]
    dropped = set()
    for block in blocks:
        decision = decide(block.carried, job.target)
        if decision.action != "keep":
            note_decision(decision, block.carried, job.place(block.at), job.notes)
            if decision.action == "reencode":
                block.carried = Carried(block.carried.prefix, decision.signature)
            else:
                message.lost_reasoning |= not block.is_search
                block.carried = UNSIGNED
                if decision.action == "drop_block" or not block.text:
                    dropped.add(id(block))
        if block.carried.prefix == CLAUDE and job.target.is_antigravity_claude:
            block.carried = Carried(GEMINI, block.carried.signature)
    if dropped:
        message.parts = [part for part in message.parts if id(part) not in dropped]


def _rejoined(parts: list[Part], is_antigravity_claude: bool) -> list[Part]:
    """Move each signature that arrived late, as a block without text, back onto the thought that it signs."""
    joined: list[Part] = []
    thought: Reasoning | None = None  # the latest block with text
    entry: JSONObject | None = None  # what that block carries, parsed once
    for part in parts:
        if type(part) is Reasoning and part.text:
            thought, entry = part, _entry_in(part.carried)
        elif type(part) is Reasoning and part.carried.signature and thought and not part.is_search:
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


def drop_trailing_reasoning(conversation: Conversation, job: TranslationJob) -> None:
    """Drop reasoning that ends a step, for an upstream that rejects it."""
    for message in conversation.messages:
        while message.parts and type(last := message.parts[-1]) is Reasoning and not last.is_search:
            job.note("signature_dropped", job.place(last.at), "reasoning with nothing after it")
            message.parts.pop()
    conversation.messages = [message for message in conversation.messages if message.parts]


def open_with_user(conversation: Conversation, job: TranslationJob) -> None:
    if not conversation.messages or conversation.messages[0].role == "assistant":
        job.note("content_added", job.place(0), "the history must open with a user message", is_routine=True)
        conversation.messages.insert(0, Message("user", [Text("(start)")]))


def drop_empty_text(conversation: Conversation, job: TranslationJob, is_empty: Callable[[str], bool]) -> None:
    """Drop text that the upstream rejects. A user's turn that this empties still separates the model's turns."""
    messages: list[Message] = []
    for message in conversation.messages:
        message.parts = [part for part in message.parts if not (type(part) is Text and is_empty(part.text))]
        if message.parts:
            messages.append(message)
        elif message.role == "user" and messages and messages[-1].role == "assistant" and not messages[-1].answered:
            job.fields.note_once("content_added", job.history_field, "a user's message was empty", is_routine=True)
            messages.append(Message("user", [Text("(empty)")]))
    conversation.messages = messages


def check_open_turn(conversation: Conversation, job: TranslationJob, consequence: str, may_skip: bool = False) -> None:
    """Add a note if a tool turn is under way, and no step of the history came back with reasoning.

    A client that returned the reasoning of an earlier turn would return this turn's too, so the model had none.
    `may_skip` says that the model sometimes calls a tool without reasoning, so that a single step proves no loss.
    """
    first_step = None
    for message in reversed(conversation.messages):
        if message.role != "assistant":
            continue
        if not message.answered:
            break
        if has_reasoning(message):
            return
        first_step = message
    if first_step and not any(map(has_reasoning, conversation.messages)):
        is_routine = may_skip and sum(message.role == "assistant" for message in conversation.messages) == 1
        note_missing(job.place(first_step.answered[0][0].at), consequence, job.notes, is_routine)


def note_step(step: Message, job: TranslationJob, consequence: str) -> None:
    """Note that a step came back without its reasoning, unless that was dropped here and so has a note already."""
    if not step.lost_reasoning:
        note_missing(job.place(step.answered[0][0].at), consequence, job.notes)


def has_reasoning(message: Message) -> bool:
    return message.lost_reasoning or any(type(part) is Reasoning and not part.is_search for part in message.parts)
