"""Clients that keep only the text and calls of an answer, as most frameworks do."""

import json

from tests.support.requests import translate
from tests.support.streams import stream, whole


def answer(turn, blocks):
    """Return the client's whole answer, or for a stream, its events."""
    if not turn.stream:
        return json.loads(turn.translate_response(json.dumps(whole(turn.upstream, blocks)).encode()))
    return events_in(b"".join(turn.transcoder().stream([stream(turn.upstream, blocks)])))


def events_in(sse):
    return [json.loads(line[6:]) for line in sse.split(b"\n") if line.startswith(b"data: {")]


def chat_messages(answered):
    is_stream = isinstance(answered, list)
    pieces = [event["choices"][0]["delta"] for event in answered] if is_stream else [answered["choices"][0]["message"]]
    calls = []
    for call in (call for piece in pieces for call in piece.get("tool_calls") or ()):
        if "id" in call:
            calls.append({"id": call["id"], "type": "function", "function": dict(call["function"])})
        else:
            calls[-1]["function"]["arguments"] += call["function"]["arguments"]
    text = "".join(piece.get("content") or "" for piece in pieces)
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "done"} for call in calls]
    return [{"role": "assistant", "content": text, "tool_calls": calls}, *results]


def responses_items(answered):
    output = (answered[-1]["response"] if isinstance(answered, list) else answered)["output"]
    items = [{key: value for key, value in item.items() if key != "encrypted_content"} for item in output]
    call_ids = [item["call_id"] for item in items if "call_id" in item]
    return items + [{"type": "function_call_output", "call_id": call_id, "output": "done"} for call_id in call_ids]


REMEMBERED = {"chat": ("messages", chat_messages), "responses": ("input", responses_items)}


def after_one_step(client, upstream, blocks, is_stream=True, **options):
    """Return the request that the client sends after the upstream has answered with `blocks`."""
    field, remembered = REMEMBERED[client]
    request = {"model": "m", "stream": is_stream, field: [{"role": "user", "content": "U"}]}
    _, turn = translate(request, client, upstream, **options)
    request[field] += remembered(answer(turn, blocks))
    return request
