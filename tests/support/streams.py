"""A turn, as each vendor would stream it or return it whole."""

import json
from dataclasses import dataclass

import pytest

from tests.support import signatures

PROTOCOLS = ("claude", "gemini", "responses", "chat", "interactions")
MODELS = {"claude": "claude-sonnet-4-5", "gemini": "gemini-3-pro-preview", "responses": "gpt-5", "chat": "x-ai/grok-4"}
MODELS["interactions"] = "gemini-3-flash-preview"
PAIRS = [(upstream, client) for upstream in PROTOCOLS for client in PROTOCOLS]
CROSS = [(upstream, client) for upstream, client in PAIRS if upstream != client]


@dataclass
class Think:
    text: str
    signature: str = ""


@dataclass
class Say:
    text: str


@dataclass
class Use:
    id: str
    name: str
    arguments: dict
    signature: str = ""


def compact(value):
    return json.dumps(value, separators=(",", ":"))


def frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = event.get("type") or event.get("event_type")
    return ((f"event: {name}\n" if name else "") + f"data: {compact(event)}\n\n").encode()


def sse(*events):
    return b"".join(map(frame, events))


def pieces(text, size):
    return [text[at : at + size] for at in range(0, len(text), size)]


def claude_block(index, start, *deltas):
    yield {"type": "content_block_start", "index": index, "content_block": start}
    yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": index}


def claude_turn(events, stop="end_turn", model=MODELS["claude"]):
    usage = {"input_tokens": 100, "cache_creation_input_tokens": 300, "cache_read_input_tokens": 600}
    message = {"id": "msg_01Synthetic", "type": "message", "role": "assistant", "model": model, "content": []}
    yield {"type": "message_start", "message": message | {"stop_reason": None, "usage": usage | {"output_tokens": 1}}}
    yield from events
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": stop, "stop_sequence": None},
        "usage": usage | {"output_tokens": 50},
    }
    yield {"type": "message_stop"}


def claude(blocks, size, model):
    def events():
        for index, block in enumerate(blocks):
            match block:
                case Think(text, signature):
                    deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(text, size)]
                    signed = {"type": "signature_delta", "signature": signature}
                    yield from claude_block(
                        index, {"type": "thinking", "thinking": "", "signature": ""}, *deltas, signed
                    )
                case Say(text):
                    deltas = [{"type": "text_delta", "text": piece} for piece in pieces(text, size)]
                    yield from claude_block(index, {"type": "text", "text": ""}, *deltas)
                case Use(call_id, name, arguments):
                    deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(compact(arguments), size)]
                    yield from claude_block(
                        index, {"type": "tool_use", "id": call_id, "name": name, "input": {}}, *deltas
                    )

    return claude_turn(events(), "tool_use" if has_calls(blocks) else "end_turn", model)


def gemini_chunk(*parts, model=MODELS["gemini"], **candidate):
    usage = {"promptTokenCount": 1000, "totalTokenCount": 1000}
    if "finishReason" in candidate:
        usage |= {"cachedContentTokenCount": 600, "candidatesTokenCount": 30, "thoughtsTokenCount": 20}
        usage["totalTokenCount"] = 1050
    content = {"content": {"parts": list(parts), "role": "model"}} if parts else {}
    identity = {"modelVersion": model, "responseId": "Synthetic01"}
    return {"candidates": [content | candidate | {"index": 0}], "usageMetadata": usage} | identity


def gemini_turn(*parts, stop="STOP", model=MODELS["gemini"]):
    return [*(gemini_chunk(part, model=model) for part in parts), gemini_chunk(model=model, finishReason=stop)]


def gemini_parts(blocks, size):
    for block in blocks:
        signed = {"thoughtSignature": block.signature} if getattr(block, "signature", "") else {}
        match block:
            case Think(text):
                *earlier, last = pieces(text, size) or [""]
                yield from ({"text": piece, "thought": True} for piece in earlier)
                yield {"text": last, "thought": True} | signed
            case Say(text):
                yield from ({"text": piece} for piece in pieces(text, size))
            case Use(_, name, arguments):
                yield {"functionCall": {"name": name, "args": arguments}} | signed


def gemini(blocks, size, model):
    return gemini_turn(*gemini_parts(blocks, size), model=model)


def responses_item(index, block):
    match block:
        case Think(text, signature):
            summary = [{"type": "summary_text", "text": text}] if text else []
            return {
                "id": f"rs_{signature[20:36] or index}",
                "type": "reasoning",
                "summary": summary,
                "encrypted_content": signature,
            }
        case Say(text):
            content = [{"type": "output_text", "annotations": [], "logprobs": [], "text": text}]
            return {
                "id": f"msg_{index}",
                "type": "message",
                "status": "completed",
                "role": "assistant",
                "content": content,
            }
        case Use(call_id, name, arguments):
            call = {"call_id": call_id, "name": name, "arguments": compact(arguments)}
            return {"id": f"fc_{call_id}", "type": "function_call", "status": "completed"} | call


def responses_body(output, status="completed", model=MODELS["responses"]):
    counts = {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 600}, "output_tokens": 50}
    usage = counts | {"output_tokens_details": {"reasoning_tokens": 20}, "total_tokens": 1050}
    identity = {"id": "resp_Synthetic01", "object": "response", "created_at": 1_760_000_000, "model": model}
    tools = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return identity | tools | {"status": status, "output": output, "usage": usage if status != "in_progress" else None}


def responses_turn(events, output=(), model=MODELS["responses"]):
    opening = {"type": "response.created", "response": responses_body([], "in_progress", model)}
    ending = {"type": "response.completed", "response": responses_body(list(output), model=model)}
    return [event | {"sequence_number": number} for number, event in enumerate([opening, *events, ending])]


def responses_item_events(index, item, size):
    def event(name, **fields):
        return {"type": f"response.{name}", "item_id": item["id"], "output_index": index} | fields

    blanks = {
        "summary": [],
        "content": [],
        "arguments": "",
        "input": "",
        "encrypted_content": None,
        "status": "in_progress",
    }
    yield {
        "type": "response.output_item.added",
        "output_index": index,
        "item": {k: blanks.get(k, v) for k, v in item.items()},
    }
    for number, part in enumerate(item.get("summary", ())):
        yield event("reasoning_summary_part.added", summary_index=number, part=part | {"text": ""})
        yield from (
            event("reasoning_summary_text.delta", summary_index=number, delta=p) for p in pieces(part["text"], size)
        )
        yield event("reasoning_summary_text.done", summary_index=number, text=part["text"])
        yield event("reasoning_summary_part.done", summary_index=number, part=part)
    for number, part in enumerate(item.get("content", ())):
        yield event("content_part.added", content_index=number, part=part | {"text": "", "annotations": []})
        yield from (
            event("output_text.delta", content_index=number, delta=p, logprobs=[]) for p in pieces(part["text"], size)
        )
        yield event("output_text.done", content_index=number, text=part["text"], logprobs=[])
        yield event("content_part.done", content_index=number, part=part)
    for field, name in (("arguments", "function_call_arguments"), ("input", "custom_tool_call_input")):
        if field in item:
            yield from (event(f"{name}.delta", delta=piece) for piece in pieces(item[field], size))
            yield event(f"{name}.done", **{field: item[field]})
    yield {"type": "response.output_item.done", "output_index": index, "item": item}


def responses_of_items(items, size=12, model=MODELS["responses"]):
    events = [event for index, item in enumerate(items) for event in responses_item_events(index, item, size)]
    return responses_turn(events, items, model)


def responses(blocks, size, model):
    return responses_of_items([responses_item(index, block) for index, block in enumerate(blocks)], size, model)


CHAT_USAGE = {
    "prompt_tokens": 1000,
    "completion_tokens": 50,
    "total_tokens": 1050,
    "prompt_tokens_details": {"cached_tokens": 600},
}


def chat_chunk(delta=None, finish=None, model=MODELS["chat"]):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]
    identity = {"id": "chatcmpl-Synthetic01", "object": "chat.completion.chunk", "created": 1_760_000_000}
    return identity | {"model": model, "choices": choices}


def chat_turn(*deltas, stop="stop", model=MODELS["chat"]):
    chunks = [chat_chunk(delta, model=model) for delta in ({"role": "assistant"}, *deltas)]
    return [*chunks, chat_chunk({}, stop, model), chat_chunk(model=model) | {"usage": CHAT_USAGE}, "[DONE]"]


def chat_call(index, arguments, call_id=None, name=None):
    opening = {"id": call_id, "type": "function"} if call_id else {}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return {"tool_calls": [({} if index is None else {"index": index}) | opening | {"function": function}]}


def chat_entry(index, block):
    return {
        "type": "reasoning.text",
        "format": "xai-responses-v1",
        "index": index,
        "text": block.text,
        "signature": block.signature,
    }


def chat(blocks, size, model):
    deltas, calls, entries = [], 0, 0
    for block in blocks:
        match block:
            case Think(text, signature):
                deltas += ({"reasoning_content": piece} for piece in pieces(text, size))
                if signature:
                    deltas.append({"reasoning_details": [chat_entry(entries, block)]})
                    entries += 1
            case Say(text):
                deltas += ({"content": piece} for piece in pieces(text, size))
            case Use(call_id, name, arguments):
                deltas.append(chat_call(calls, "", call_id, name))
                deltas += (chat_call(calls, piece) for piece in pieces(compact(arguments), size))
                calls += 1
    return chat_turn(*deltas, stop="tool_calls" if calls else "stop", model=model)


INTERACTIONS_USAGE = {
    "total_tokens": 1050,
    "total_input_tokens": 1000,
    "total_cached_tokens": 600,
    "total_output_tokens": 30,
    "total_thought_tokens": 20,
}


def interactions_step(index, start, *deltas):
    yield {"index": index, "step": start, "event_type": "step.start"}
    yield from ({"index": index, "delta": delta, "event_type": "step.delta"} for delta in deltas)
    yield {"index": index, "event_type": "step.stop"}


def interactions_turn(*steps, status="completed", model=MODELS["interactions"]):
    """Each step is its start, followed by its deltas."""
    identity = {"id": "v1_Synthetic01", "object": "interaction", "model": model}
    ending = identity | {"status": status, "usage": INTERACTIONS_USAGE}
    return [
        {"interaction": identity | {"status": "in_progress"}, "event_type": "interaction.created"},
        {"interaction_id": identity["id"], "status": "in_progress", "event_type": "interaction.status_update"},
        *(event for index, step in enumerate(steps) for event in interactions_step(index, *step)),
        {"interaction": ending, "event_type": "interaction.completed"},
        "[DONE]",
    ]


def interactions_whole_step(block):
    match block:
        case Think(text, signature):
            return {"type": "thought", "summary": [{"type": "text", "text": text}], "signature": signature}
        case Say(text):
            return {"type": "model_output", "content": [{"type": "text", "text": text}]}
        case Use(call_id, name, arguments, signature):
            return {
                "type": "function_call",
                "id": call_id,
                "name": name,
                "arguments": arguments,
                "signature": signature,
            }


def interactions(blocks, size, model):
    def step(block):
        match block:
            case Think(text, signature):
                yield {"type": "thought"}
                yield from (
                    {"content": {"text": p, "type": "text"}, "type": "thought_summary"} for p in pieces(text, size)
                )
                yield from [{"signature": signature, "type": "thought_signature"}] if signature else ()
            case Say(text):
                yield {"type": "model_output"}
                yield from ({"text": piece, "type": "text"} for piece in pieces(text, size))
            case Use(arguments=arguments):
                yield interactions_whole_step(block) | {"arguments": {}}
                yield from ({"arguments": p, "type": "arguments_delta"} for p in pieces(compact(arguments), size))

    status = "requires_action" if has_calls(blocks) else "completed"
    return interactions_turn(*map(step, blocks), status=status, model=model)


def has_calls(blocks):
    return any(isinstance(block, Use) for block in blocks)


def events(protocol, blocks, size=12, model=None):
    build = {"claude": claude, "gemini": gemini, "responses": responses, "chat": chat, "interactions": interactions}[
        protocol
    ]
    return list(build(blocks, size, model or MODELS[protocol]))


def stream(protocol, blocks, size=12, model=None):
    return sse(*events(protocol, blocks, size, model))


def whole(protocol, blocks):
    thoughts, calls = ([block for block in blocks if isinstance(block, kind)] for kind in (Think, Use))
    if protocol == "gemini":
        return gemini_chunk(*gemini_parts(blocks, 10**9), finishReason="STOP")
    if protocol == "interactions":
        ending = interactions(blocks, 10**9, MODELS[protocol])[-2]["interaction"]
        return ending | {"steps": list(map(interactions_whole_step, blocks))}
    if protocol == "responses":
        return responses_body([responses_item(index, block) for index, block in enumerate(blocks)])
    if protocol == "chat":
        message = {"role": "assistant", "content": "".join(block.text for block in blocks if isinstance(block, Say))}
        message["reasoning_details"] = [chat_entry(index, block) for index, block in enumerate(thoughts)]
        message["tool_calls"] = [chat_call(None, compact(c.arguments), c.id, c.name)["tool_calls"][0] for c in calls]
        choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}
        return chat_chunk() | {"object": "chat.completion", "choices": [choice], "usage": CHAT_USAGE}
    shapes = {
        Think: lambda block: {"type": "thinking", "thinking": block.text, "signature": block.signature},
        Say: lambda block: {"type": "text", "text": block.text},
        Use: lambda block: {"type": "tool_use", "id": block.id, "name": block.name, "input": block.arguments},
    }
    message = next(claude_turn([]))["message"]
    message["usage"]["output_tokens"] = 50
    return message | {
        "content": [shapes[type(b)](b) for b in blocks],
        "stop_reason": "tool_use" if calls else "end_turn",
    }


GEMINI_CALL = {"functionCall": {"name": "weather", "args": {"city": "Oslo"}}}


def foreign_clients(protocol):
    return pytest.mark.parametrize("client", [client for client in PROTOCOLS if client != protocol])


def unfinished_stream(upstream):
    """Return a stream that stops after the text "so far"."""
    turn = events(upstream, [Say("so far")])
    return sse(*turn[: next(at for at, event in enumerate(turn) if "so far" in str(event)) + 1])


def signed_turn(upstream):
    return [Think("why", signatures.ISSUE[upstream]()), Say("answer"), Use("call_1", "f", {"n": 10**30})]
