"""Check Gemini's rules for a history: where signatures must be, and that responses match calls by position."""

from collections.abc import Iterator

from streamsig.conversation import Call, Message, Result, Text
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.gemini.review import current_turn_start, runs_of
from streamsig.protocols.gemini.spelling import call_of, response_of, signature_of, unwrapped
from streamsig.requests.pairing import Pairing
from streamsig.requests.review import Finding, objects, text_at


def check_history(body: JSONObject) -> Iterator[Finding]:
    runs = runs_of(body)
    current = current_turn_start(runs)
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
