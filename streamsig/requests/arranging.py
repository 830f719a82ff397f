"""Put a history in the order that every upstream accepts, and keep only the reasoning that this upstream can read.

Afterwards, each step of the model is one assistant message that holds the results of its own calls. Nothing after
those results affects the message, so appending a turn to the history only appends to the translation.
"""

from streamsig.conversation import Conversation, Media, Message, Part, Reasoning, Result, Text
from streamsig.errors import SignatureError
from streamsig.provenance.carried import CHAT, CLAUDE, CLAUDE_REDACTED, GEMINI, UNSIGNED, Carried
from streamsig.provenance.packing import entry_of
from streamsig.provenance.policy import decide
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import CallIds
from streamsig.requests.pairing import Pairing
from streamsig.requests.review import note_decision


def arrange(conversation: Conversation, job: TranslationJob) -> set[str]:
    """Arrange in place. Return the ids of the history's calls, both as the client and as the upstream knows them."""
    pairing = Pairing(conversation.messages)
    messages = _without_results(pairing, job)
    ids = CallIds(job.rules, job.notes)
    known_ids: set[str] = set()
    conversation.messages = []
    for message in messages:
        if message.role == "system" and not conversation.messages:
            conversation.system += (part.text for part in message.parts if isinstance(part, Text))
            continue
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


def move_generated_media(conversation: Conversation, job: TranslationJob) -> None:
    """Move the model's own images into a user message, for an upstream that accepts images only from the user."""
    messages = []
    for message in conversation.messages:
        messages.append(message)
        if message.role == "assistant" and (media := [part for part in message.parts if isinstance(part, Media)]):
            job.note("content_moved", job.place(media[0].at), "the model's image follows in a user message")
            message.parts = [part for part in message.parts if not isinstance(part, Media)]
            if all(isinstance(part, Reasoning) for part in message.parts):
                message.parts.append(Text("(image)"))
            messages.append(Message("user", [Text("The image that you made:"), *media]))
    conversation.messages = messages


def drop_trailing_reasoning(conversation: Conversation, job: TranslationJob) -> None:
    """Drop reasoning that ends a step, for an upstream that rejects it."""
    for message in conversation.messages:
        while message.parts and isinstance(last := message.parts[-1], Reasoning):
            job.note("signature_dropped", job.place(last.at), "reasoning with nothing after it")
            message.parts.pop()
    conversation.messages = [message for message in conversation.messages if message.parts]


def open_with_user(conversation: Conversation, job: TranslationJob) -> None:
    if not conversation.messages or conversation.messages[0].role == "assistant":
        job.note("content_added", job.place(0), "the history must open with a user message")
        conversation.messages.insert(0, Message("user", [Text("(start)")]))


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
                message.lost_reasoning = True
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
    for part in parts:
        if isinstance(part, Reasoning) and part.text:
            thought = part
        elif isinstance(part, Reasoning) and part.carried.signature and thought:
            if is_antigravity_claude and thought.carried == Carried(GEMINI):
                # Antigravity streams a Claude thought's signature on a later part, and wants it back on the thought.
                thought.carried, thought = Carried(GEMINI, part.carried.signature), None
                continue
            was_interrupted = joined[-1] is not thought
            if was_interrupted and _can_sign(part.carried, thought.carried):
                thought.carried, thought = part.carried, None
                continue
        joined.append(part)
    return joined


def _can_sign(late: Carried, earlier: Carried) -> bool:
    """True if `earlier` closed without a signature, and `late` is of the kind that it lacks."""
    if earlier.prefix != CHAT or late.signs_next_part or late.prefix == CLAUDE_REDACTED:
        return False
    if not earlier.signature:
        return True
    try:
        first, second = entry_of(earlier), entry_of(late)
    except SignatureError:
        return False
    return not first.get("signature") and first.get("type") == second.get("type")
