"""Decide which calls and results belong together. Arranging repairs a history from this, and checks report from it."""

from collections.abc import Iterator
from itertools import takewhile

from streamsig.conversation import Call, Message, Reasoning, Result, Text
from streamsig.errors import excerpt
from streamsig.formats.jsonio import Record
from streamsig.provenance.carried import RESPONSES


class Step(Record):
    message: Message  # neighbouring assistant messages, merged
    replies: list[Message] = []  # the other messages that follow it
    calls: list[Call] = []


class Pairing:
    """Pairs each result with the latest unanswered call of its id, or else with one of its name in the last step."""

    def __init__(self, messages: list[Message]) -> None:
        self.steps = _steps(messages)
        self.results: dict[int, Result] = {}  # by the identity of the call, since two calls can be equal
        by_id: dict[str, list[Call]] = {}  # each list has the next call last
        for step in self.steps:
            calls = step.calls
            for part in step.message.parts:
                if type(part) is Call:
                    calls.append(part)
                    by_id[part.id] = []  # a later step's call hides an earlier one of the same id
            for call in calls[::-1]:
                by_id[call.id].append(call)
            by_name = None  # few histories need it
            for reply in step.replies:
                for result in reply.parts:
                    if type(result) is Result and not (
                        result.call_id and self._pair(result, by_id.get(result.call_id))
                    ):
                        by_name = by_name or _by_name(calls)
                        self._pair(result, by_name.get(result.name))

    def _pair(self, result: Result, calls: list[Call] | None) -> bool:
        while calls:
            if self.results.setdefault(id(calls.pop()), result) is result:
                return True
        return False

    def faults(self, by_position: bool = False) -> Iterator[tuple[int, str]]:
        """Yield the `at` of each call or result that an upstream would reject, with the reason.

        Results must directly follow their step. With `by_position`, they must share a message and mirror the calls.
        """
        for step in filter(lambda step: step.replies, self.steps):
            batches = [reply.results for reply in step.replies]
            prompt = batches[:1] if by_position else takewhile(bool, batches)
            positions = {id(result): n for n, result in enumerate(result for batch in prompt for result in batch)}
            answers: dict[int, Call] = {}  # by the identity of the result, in the order of the calls
            for call in step.calls:
                if (key := id(self.results.get(id(call)))) in positions:
                    answers[key] = call
                else:
                    yield call.at, f"the call {excerpt(call.id or call.name)} has no result directly after it"
            expected = dict(zip(sorted(answers, key=positions.__getitem__), answers.values(), strict=True))
            seen_ids = set()
            for result in (result for batch in batches for result in batch):
                label, asked = f"the result for {excerpt(result.call_id or result.name)}", answers.get(id(result))
                if asked is None or (not by_position and result.call_id in seen_ids):
                    yield result.at, f"{label} follows no call that awaits it"
                elif asked.id not in ("", result.call_id) or (by_position and asked.name != result.name):
                    yield result.at, f"{label} differs in id or name from its call, {excerpt(asked.id)}"
                elif by_position and asked is not expected[id(result)]:
                    yield result.at, f"{label} is not in the order of the calls"
                seen_ids.add(result.call_id)


def _steps(messages: list[Message]) -> list[Step]:
    steps = [Step(Message("assistant", []))]
    for message in messages:
        if not message.parts:
            continue
        if message.role != "assistant":
            steps[-1].replies.append(message)
        elif steps[-1].replies:
            steps.append(Step(message))
        else:
            _merge(steps[-1].message, message)
    return steps


def _by_name(calls: list[Call]) -> dict[str, list[Call]]:
    groups: dict[str, list[Call]] = {}
    for call in reversed(calls):
        groups.setdefault(call.name, []).append(call)
    return groups


def _merge(step: Message, message: Message) -> None:
    """Append a neighbouring assistant message, and mark where its text begins."""
    last = step.parts[-1] if step.parts else None
    # A signature that arrives in mid-answer splits one text over two items. OpenAI's never arrives there.
    continues_text = type(last) is Reasoning and not last.text and last.carried.prefix != RESPONSES
    step.parts += message.parts
    if continues_text:
        return
    for part in message.parts:
        if type(part) is Text:
            part.opens_message = True
            return
