"""Assemble a whole (not streamed) completion from the chunks that `ChatEncoder` wrote."""

from collections import defaultdict
from typing import Any

from streamsig.formats.jsonio import JSONObject


def assemble(chunks: list[JSONObject]) -> JSONObject:
    pieces: defaultdict[str, list[Any]] = defaultdict(list)
    for chunk in chunks:
        for field, value in chunk["choices"][0]["delta"].items():
            pieces[field] += value if isinstance(value, list) else [value]

    calls: dict[int, JSONObject] = {}
    arguments: defaultdict[int, list[str]] = defaultdict(list)
    for piece in pieces.pop("tool_calls", ()):
        index = piece.pop("index")
        calls.setdefault(index, piece)
        arguments[index].append(piece["function"]["arguments"])
    for index, call in calls.items():
        call["function"]["arguments"] = "".join(arguments[index])

    message: JSONObject = {"role": "assistant", "content": None}
    message |= {field: "".join(values) if isinstance(values[0], str) else values for field, values in pieces.items()}
    if calls:
        message["tool_calls"] = list(calls.values())
    choice = {"index": 0, "message": message, "finish_reason": chunks[-1]["choices"][0]["finish_reason"]}
    return chunks[-1] | {"object": "chat.completion", "choices": [choice]}
