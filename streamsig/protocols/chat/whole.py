"""Assemble a whole (not streamed) completion from the chunks that `ChatEncoder` wrote."""

from collections import defaultdict
from typing import Any

from streamsig.formats.jsonio import JSONObject


def assemble(chunks: list[JSONObject]) -> JSONObject:
    pieces: defaultdict[str, list[Any]] = defaultdict(list)
    for chunk in chunks:
        for field, value in chunk["choices"][0]["delta"].items():
            pieces[field] += value if isinstance(value, list) else [value]

    fragments: defaultdict[int, list[JSONObject]] = defaultdict(list)
    for fragment in pieces.pop("tool_calls", ()):
        fragments[fragment.pop("index")].append(fragment)

    message: JSONObject = {"role": "assistant", "content": None, "refusal": None}
    message |= {field: "".join(values) if isinstance(values[0], str) else values for field, values in pieces.items()}
    if fragments:
        message["tool_calls"] = [_call(of_one_call) for of_one_call in fragments.values()]
    finish_reason = chunks[-1]["choices"][0]["finish_reason"]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish_reason}
    # Clients that were written for OpenRouter reject a completion without these two.
    origin = {"system_fingerprint": None, "provider": "streamsig"}
    return chunks[-1] | {"object": "chat.completion", "choices": [choice]} | origin


def _call(fragments: list[JSONObject]) -> JSONObject:
    call = fragments[0]
    kind = call["type"]
    field = "input" if kind == "custom" else "arguments"
    call[kind][field] = "".join(fragment[kind][field] for fragment in fragments if kind in fragment)
    if "extra_content" in fragments[-1]:
        call["extra_content"] = fragments[-1]["extra_content"]
    return call
