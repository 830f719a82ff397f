"""Synthetic answers that hold a hosted web search."""

import json

QUERY, URL, SEALED = "zorb opening hours", "https://zorb.example/hours", "c2VhbGVkIHJlc3VsdA=="
USE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": QUERY}}
HIT = {"type": "web_search_result", "url": URL, "title": "Hours", "encrypted_content": SEALED, "page_age": None}
RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": [HIT]}
TEXT = {"type": "text", "text": "Nine to five."}
TOOL_CALL = {
    "toolCall": {"id": "t1", "toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": [QUERY]}},
    "thoughtSignature": "Y2FsbA==",
}
TOOL_RESPONSE = {
    "toolResponse": {"id": "t1", "toolType": "GOOGLE_SEARCH_WEB", "response": {}},
    "thoughtSignature": SEALED,
}
GROUNDING = {"webSearchQueries": ["", QUERY], "groundingChunks": [{"web": {"uri": URL, "title": "Hours"}}]}


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def events_in(stream):
    return [json.loads(line[6:]) for line in stream.split(b"\n") if line.startswith(b"data: {")]


def claude_whole(*blocks, stop="end_turn", searches=1):
    usage = {"input_tokens": 10, "output_tokens": 3, "server_tool_use": {"web_search_requests": searches}}
    return json.dumps({"type": "message", "id": "m", "content": blocks, "stop_reason": stop, "usage": usage}).encode()


def claude_stream(*blocks, **ending):
    message = json.loads(claude_whole(**ending))
    events = [{"type": "message_start", "message": message | {"stop_reason": None}}]
    for index, block in enumerate(blocks):
        start, deltas = block, []
        if "input" in block:
            text = json.dumps(block["input"])
            start = block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ("", text[:5], text[5:])]
        elif "text" in block:
            start, deltas = {"type": "text", "text": ""}, [{"type": "text_delta", "text": block["text"]}]
            deltas += [{"type": "citations_delta", "citation": one} for one in block.get("citations", ())]
        elif "thinking" in block:
            start = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [{"type": f"{field}_delta", field: block[field]} for field in ("thinking", "signature")]
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}}
    return sse(*events, stop, {"type": "message_stop"})


def gemini_chunk(*parts, **fields):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 3}
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **fields}], "usageMetadata": usage}


def responses_whole(*items, **fields):
    message = {"type": "message", "id": "msg_1", "content": [{"type": "output_text", "text": TEXT["text"]}]}
    usage = {"input_tokens": 10, "output_tokens": 3}
    response = {"object": "response", "status": "completed", "output": [*items, message], "usage": usage}
    return json.dumps(response | fields).encode()


def chat_stream(*deltas, finish="stop", **fields):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return sse(*chunks, {"choices": [{"delta": {}, "finish_reason": finish}], **fields}) + b"data: [DONE]\n\n"
