"""Put a history in the order that every upstream takes, with only the reasoning that this one issued.

Afterwards each step of the model is one assistant message that holds the results of its own calls. What a message
becomes depends on nothing after its results, so appending a turn only appends.
"""

from collections import defaultdict

from streamsig.conversation import Call, Conversation, Media, Message, Part, Reasoning, Result, Text
from streamsig.errors import SignatureError, excerpt
from streamsig.provenance.carried import CHAT, CLAUDE, CLAUDE_REDACTED, GEMINI, GEMINI_NEXT, UNSIGNED, Carried
from streamsig.provenance.packing import entry_of
from streamsig.provenance.policy import decide
from streamsig.requests.job import TranslationJob
from streamsig.requests.names import CallIds
from streamsig.requests.review import dropped_code

NO_RESULT = "(no result)"


def arrange(conversation: Conversation, job: TranslationJob) -> set[str]:
    """Returns the ids of the history's calls, both as the client and as the upstream knows them."""
    pairing = _Pairing(conversation, job)
    messages = pairing.steps()
    ids = CallIds(job.rules)
    known_ids: set[str] = set()
    conversation.messages = []
    for message in messages:
        if message.role == "system" and not conversation.messages:
            conversation.system += (part.text for part in message.parts if isinstance(part, Text))
            continue
        if message.role == "assistant":
            _settle_reasoning(message, conversation, job)
            for call in [part for part in message.parts if type(part) is Call]:
                message.answered.append((call, pairing.result_of(call)))
                given_id, call.id = call.id, ids.upstream(call.id)
                known_ids.update((given_id, call.id))
                if given_id and given_id != call.id:
                    job.note("renamed", conversation.place(call.at), f"the id {excerpt(given_id)} became {call.id}")
                call.name = job.names.upstream(call.name, call.namespace)
        if message.parts:
            conversation.messages.append(message)
    return known_ids


def move_generated_media(conversation: Conversation, job: TranslationJob) -> None:
    """For an upstream that takes images only from the user: the model can still see the ones that it made."""
    messages = []
    for message in conversation.messages:
        messages.append(message)
        if message.role == "assistant" and (media := [part for part in message.parts if type(part) is Media]):
            job.note("content_moved", conversation.place(media[0].at), "the model's image follows in a user message")
            message.parts = [part for part in message.parts if not isinstance(part, Media)]
            if all(isinstance(part, Reasoning) for part in message.parts):
                message.parts.append(Text("(image)"))
            messages.append(Message("user", [Text("The image that you made:"), *media]))
    conversation.messages = messages


def drop_trailing_reasoning(conversation: Conversation, job: TranslationJob) -> None:
    """For an upstream that refuses a step whose last word is reasoning."""
    for message in conversation.messages:
        while message.parts and type(last := message.parts[-1]) is Reasoning:
            job.note("signature_dropped", conversation.place(last.at), "reasoning with nothing after it")
            message.parts.pop()
    conversation.messages = [message for message in conversation.messages if message.parts]


def open_with_user(conversation: Conversation, job: TranslationJob) -> None:
    if not conversation.messages or conversation.messages[0].role == "assistant":
        job.note("content_added", conversation.place(0), "the history must open with a user message")
        conversation.messages.insert(0, Message("user", [Text("(start)")]))


class _Pairing:
    """Finds each result's call: the latest step that awaits its id or, failing that, its name."""

    def __init__(self, conversation: Conversation, job: TranslationJob) -> None:
        self._conversation, self._job = conversation, job
        self._results: dict[int, Result] = {}  # by the identity of the call
        self._by_id: dict[str, list[Call]] = {}  # each list has the next call last
        self._latest_step: list[Part] = []
        self._by_name: defaultdict[str, list[Call]] | None = None  # of the latest step, built when first needed

    def steps(self) -> list[Message]:
        messages: list[Message] = []
        is_in_step = False
        for message in self._conversation.messages:
            if not message.parts:
                continue
            if message.role == "assistant":
                if is_in_step:
                    messages[-1].parts += message.parts
                else:
                    messages.append(message)
            else:
                if is_in_step:
                    self._await(messages[-1].parts)
                if rest := self._take_results(message.parts):
                    message.parts = rest
                    messages.append(message)
            is_in_step = message.role == "assistant"
        return messages

    def result_of(self, call: Call) -> Result:
        if result := self._results.get(id(call)):
            return result
        self._job.note("content_added", self._conversation.place(call.at), "a call had no result")
        return Result(call.at, call.id, [Text(NO_RESULT)])

    def _await(self, step: list[Part]) -> None:
        by_id: dict[str, list[Call]] = {}
        for part in reversed(step):
            if type(part) is Call and part.id:
                by_id.setdefault(part.id, []).append(part)
        self._by_id |= by_id
        self._latest_step, self._by_name = step, None

    def _take_results(self, parts: list[Part]) -> list[Part]:
        rest: list[Part] = []
        for part in parts:
            if type(part) is not Result:
                rest.append(part)
            elif call := self._next(self._by_id.get(part.call_id)) or self._next(self._named(part.name)):
                self._results[id(call)] = part
            else:
                self._job.note("content_moved", self._conversation.place(part.at), "a result with no call became text")
                label = "Error from" if part.is_error else "Result of"
                rest += (Text(f"{label} tool call {part.name or part.call_id}:"), *part.content)
        return rest

    def _named(self, name: str) -> list[Call] | None:
        if self._by_name is None:
            self._by_name = defaultdict(list)
            for part in reversed(self._latest_step):
                if isinstance(part, Call):
                    self._by_name[part.name].append(part)
        return self._by_name.get(name)

    def _next(self, calls: list[Call] | None) -> Call | None:
        while calls:
            if id(call := calls.pop()) not in self._results:
                return call
        return None


def _settle_reasoning(message: Message, conversation: Conversation, job: TranslationJob) -> None:
    blocks = [part for part in message.parts if type(part) is Reasoning]
    if not blocks:
        return
    if len(blocks) == len(message.parts):  # left by a retry
        for block in blocks:
            job.note("signature_dropped", conversation.place(block.at), "reasoning with nothing after it")
        message.parts = []
        return
    if len(blocks) > 1:
        message.parts = _rejoined(message.parts, job.target.is_antigravity_claude)

    kept: list[Part] = []
    for part in message.parts:
        if type(part) is Reasoning:
            decision = decide(part.carried, job.target)
            if decision.action == "reencode":
                job.note("signature_reencoded", conversation.place(part.at), decision.reason)
                part.carried = Carried(part.carried.prefix, decision.signature)
            elif decision.action != "keep":
                job.note(dropped_code(part.carried), conversation.place(part.at), decision.reason)
                message.lost_reasoning = True
                if decision.action == "drop_block" or not part.text:
                    continue
                part.carried = UNSIGNED
            if job.target.is_antigravity_claude and part.carried.prefix == CLAUDE:
                part.carried = Carried(GEMINI, part.carried.signature)
        kept.append(part)
    message.parts = kept


def _rejoined(parts: list[Part], joins_gemini_thoughts: bool) -> list[Part]:
    """Give reasoning that closed unsigned the signature that came after the answer had begun."""
    joined: list[Part] = []
    unsigned: Reasoning | None = None
    for part in parts:
        if type(part) is Reasoning:
            is_late = bool(unsigned and not part.text and part.carried.signature)
            if unsigned and is_late and joins_gemini_thoughts and unsigned.carried == Carried(GEMINI):
                # Antigravity streams a Claude thought's signature on a later part, and wants it back on the thought.
                unsigned.carried, unsigned = Carried(GEMINI, part.carried.signature), None
                continue
            if unsigned and is_late and joined[-1] is not unsigned and _awaits(unsigned.carried, part.carried):
                unsigned.carried, unsigned = part.carried, None
                continue
            if part.text:
                unsigned = part
        joined.append(part)
    return joined


def _awaits(earlier: Carried, late: Carried) -> bool:
    if earlier.prefix != CHAT or late.prefix in (GEMINI_NEXT, CLAUDE_REDACTED):
        return False
    if not earlier.signature:
        return True
    try:
        first, second = entry_of(earlier), entry_of(late)
    except SignatureError:
        return False
    return not first.get("signature") and first.get("type") == second.get("type")
