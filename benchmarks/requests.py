"""The time to translate an agent's history, as a ratio to `json.loads` plus `json.dumps`."""

import json
from functools import partial

from benchmarks.measure import in_fresh_process, side_by_side, table
from streamsig import translate_request
from tests.support import signatures
from tests.support.rules import HISTORY
from tests.support.streams import MODELS, PROTOCOLS

SOURCE = 'def area(shape):\n    """In square metres."""\n    return shape["width"] * shape["height"]\n\n'
CARRIERS = {
    "claude": "{signature}",
    "gemini": "gemini-next:{signature}",
    "responses": "responses:rs_{step}:{signature}",
    "chat": "chat:",
    "interactions": "interactions-next:{signature}",
}


def step(client, upstream, number):
    """Yield one step: signed reasoning, a sentence, a call, and a source file of 1.8 kB as its result."""
    signature, call_id = signatures.ISSUE[upstream](number), f"call_{number}"
    carrier = CARRIERS[upstream].format(signature=signature, step=number)
    carrier = f"claude:{carrier}" if upstream == "claude" != client else carrier
    thought = (
        "" if upstream in ("gemini", "interactions") else "I should read the next file before changing anything. " * 4
    )
    said, arguments, result = "Reading the next file.", {"path": f"src/module_{number}.py", "limit": 200}, SOURCE * 20
    if client == "claude":
        blocks = [{"type": "text", "text": said}, {"type": "thinking", "thinking": thought, "signature": carrier}]
        yield {
            "role": "assistant",
            "content": [*blocks, {"type": "tool_use", "id": call_id, "name": "read", "input": arguments}],
        }
        yield {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]}
    elif client == "gemini":
        held = signature if upstream == "gemini" else signatures.b64("streamsig:" + json.dumps([[carrier, thought]]))
        yield {
            "role": "model",
            "parts": [
                {"text": said},
                {"functionCall": {"id": call_id, "name": "read", "args": arguments}, "thoughtSignature": held},
            ],
        }
        yield {
            "role": "user",
            "parts": [{"functionResponse": {"id": call_id, "name": "read", "response": {"output": result}}}],
        }
    elif client == "interactions":
        yield {"type": "model_output", "content": [{"type": "text", "text": said}]}
        call = {"type": "function_call", "id": call_id, "name": "read", "arguments": arguments}
        if upstream == client:
            yield call | {"signature": signature}
        else:
            yield {"type": "thought", "summary": [{"type": "text", "text": thought}], "signature": carrier}
            yield call
        yield {"type": "function_result", "call_id": call_id, "result": result}
    elif client == "responses":
        yield {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": said}]}
        value = signature if upstream == client else carrier
        yield {
            "type": "reasoning",
            "id": f"rs_{number}",
            "summary": [{"type": "summary_text", "text": thought}],
            "encrypted_content": value,
        }
        yield {"type": "function_call", "call_id": call_id, "name": "read", "arguments": json.dumps(arguments)}
        yield {"type": "function_call_output", "call_id": call_id, "output": result}
    else:
        entries = {
            "claude": [
                {"type": "reasoning.text", "format": "anthropic-claude-v1", "text": thought, "signature": signature}
            ],
            "gemini": [{"type": "reasoning.encrypted", "format": "google-gemini-v1", "id": call_id, "data": signature}],
            "interactions": [
                {"type": "reasoning.encrypted", "format": "streamsig-interactions-v1", "id": call_id, "data": signature}
            ],
            "responses": [
                {
                    "type": "reasoning.encrypted",
                    "format": "openai-responses-v1",
                    "id": f"rs_{number}",
                    "data": signature,
                }
            ],
        }
        call = {"id": call_id, "type": "function", "function": {"name": "read", "arguments": json.dumps(arguments)}}
        reasoning = {"reasoning_details": entries[upstream]} if upstream in entries else {"reasoning_content": thought}
        yield {"role": "assistant", "content": said, "tool_calls": [call]} | reasoning
        yield {"role": "tool", "tool_call_id": call_id, "content": result}


def history(client, upstream, size):
    steps = size // len(json.dumps(list(step(client, upstream, 0))))
    opening = {"role": "user", "parts": [{"text": "Go."}]} if client == "gemini" else {"role": "user", "content": "Go."}
    if client == "interactions":
        opening = {"type": "user_input", "content": [{"type": "text", "text": "Go."}]}
    items = [opening, *(item for number in range(steps) for item in step(client, upstream, number))]
    return json.dumps({HISTORY[client]: items}).encode()


def ratio(client, upstream, size):
    body = history(client, upstream, size)
    translate = partial(translate_request, body, client=client, upstream=upstream, model=MODELS[upstream])
    return side_by_side(translate, lambda: json.dumps(json.loads(body)), 21 if size < 5e6 else 5)[1]


def cell(client, upstream):
    return ", ".join(f"{in_fresh_process(ratio, client, upstream, size):.2f}" for size in (10**6, 10**7))


def run():
    rows = ([client, *(cell(client, upstream) for upstream in PROTOCOLS)] for client in PROTOCOLS)
    table(["Client (1 MB, 10 MB)", *(f"to {upstream}" for upstream in PROTOCOLS)], rows)
