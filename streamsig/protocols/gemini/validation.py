"""Check Gemini's rules for a history: where signatures must be, and that responses match calls by position."""

from collections.abc import Iterator
from itertools import pairwise

from streamsig.errors import excerpt
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.gemini.review import Run, current_turn_start, runs_of
from streamsig.protocols.gemini.spelling import call_of, response_of, signature_of, unwrapped
from streamsig.requests.review import Finding, objects, text_at


def check_history(body: JSONObject) -> Iterator[Finding]:
    runs = runs_of(body)
    current = current_turn_start(runs)
    for index, run in enumerate(runs):
        yield from _placement(run, is_current=index >= current)
    nothing = Run(is_model=True, contents={}, parts={})
    for before, run in pairwise([nothing, *runs]):
        yield from _pairing(before, run, unwrapped(body)[1])


def _placement(run: Run, is_current: bool) -> Iterator[Finding]:
    if path := run.unsigned_first_call_path:
        yield Finding(path, "replay", "the first call of a step has neither signature nor sentinel", is_current)
    for path, part in run.parts.items():
        place, _ = signature_of(part)
        if place and not run.is_model:
            yield Finding(path, "replay", "a signature on a function response or another part of the user's")
        if len(place) > 1:
            yield Finding(path, "compatibility", f"the signature is under {'.'.join(place)}, not on the part itself")


def _pairing(before: Run, run: Run, prefix: str) -> Iterator[Finding]:
    for at, content in run.contents.items():
        parts = [part for _, part in objects(content, "parts")]
        if any(map(response_of if run.is_model else call_of, parts)):
            yield Finding(f"{prefix}contents[{at}]", "pairing", "calls and responses must not share a content or role")
    if run.is_model:
        return
    calls = [call for part in before.parts.values() if (call := call_of(part))]
    for position, (at, content) in enumerate(run.contents.items()):
        path, awaited = f"{prefix}contents[{at}]", [] if position else calls
        responses = [(index, found) for index, part in objects(content, "parts") if (found := response_of(part))]
        if len(responses) != len(awaited):
            yield Finding(path, "pairing", f"{len(responses)} responses follow {len(awaited)} calls")
            continue
        for call, (index, response) in zip(awaited, responses, strict=True):
            for key in ("name", "id"):
                asked, answered = text_at(call, key), text_at(response, key)
                if asked and asked != answered:
                    problem = f"its {key} is {excerpt(answered)}, but that of the call in its place is {excerpt(asked)}"
                    yield Finding(f"{path}.parts[{index}]", "pairing", problem)
