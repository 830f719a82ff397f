"""Requests in each protocol, and the pieces to build more."""

import json

from streamsig import translate_request
from tests.support.streams import MODELS, stream

PNG, PDF = "iVBORw0KGgo+/A==", "JVBERi0xLjQ="
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def translate(body, client, upstream, model=None, **options):
    turn = translate_request(
        json.dumps(body).encode(), client=client, upstream=upstream, model=model or MODELS[upstream], **options
    )
    return json.loads(turn.body), turn


def user(*content):
    return {"role": "user", "content": content[0] if isinstance(content[0], str) else list(content)}


def chat_step(*calls, **fields):
    listed = [
        {"id": call_id, "type": "function", "function": {"name": name, "arguments": "{}"}} for call_id, name in calls
    ]
    return [
        {"role": "assistant", "tool_calls": listed} | fields,
        *({"role": "tool", "tool_call_id": c, "content": f"r{n}"} for n, (c, _) in enumerate(calls)),
    ]


def claude_media(kind, media_type, data):
    return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}


RICH = {
    "claude": {
        "system": "S1",
        "tools": [{"name": "weather", "input_schema": SCHEMA}],
        "messages": [
            user(
                {"type": "text", "text": "U1"},
                claude_media("document", "application/pdf", PDF),
                {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
            ),
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "A1"},
                    {"type": "tool_use", "id": "c", "name": "weather", "input": {"city": "X1"}},
                ],
            },
            user(
                {
                    "type": "tool_result",
                    "tool_use_id": "c",
                    "content": [{"type": "text", "text": "R1"}, claude_media("image", "image/png", PNG)],
                },
                {"type": "text", "text": "U2"},
            ),
            {"role": "system", "content": "S2"},
        ],
    },
    "gemini": {
        "system_instruction": {"parts": {"text": "S1"}},
        "tools": [
            {
                "function_declarations": [
                    {"name": "weather", "parameters": {"type": "OBJECT", "properties": {"city": {"type": "STRING"}}}}
                ]
            }
        ],
        "contents": [
            {
                "parts": [
                    {"text": "U1"},
                    {"inline_data": {"mime_type": "application/pdf", "data": PDF}},
                    {"fileData": {"fileUri": "https://example.com/a.png"}},
                ]
            },
            {"role": "model", "parts": [{"text": "A"}]},
            {"role": "model", "parts": [{"text": "1"}, {"function_call": {"name": "weather", "args": {"city": "X1"}}}]},
            {
                "role": "user",
                "parts": [
                    {
                        "functionResponse": {
                            "name": "weather",
                            "response": {"output": "R1"},
                            "parts": [{"inlineData": {"mimeType": "image/png", "data": "iVBORw0KGgo-_A=="}}],
                        }
                    },
                    {"text": "U2"},
                ],
            },
            {"role": "user", "parts": [{"text": "S2"}]},
        ],
    },
    "interactions": {
        "system_instruction": "S1",
        "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
        "input": [
            {"type": "text", "text": "U1"},
            {"type": "document", "mime_type": "application/pdf", "data": PDF},
            {"type": "image", "uri": "https://example.com/a.png"},
            {"type": "model_output", "content": [{"type": "text", "text": "A1"}]},
            {"type": "function_call", "id": "c", "name": "weather", "arguments": {"city": "X1"}},
            {
                "type": "function_result",
                "call_id": "c",
                "result": [{"type": "text", "text": "R1"}, {"type": "image", "mime_type": "image/png", "data": PNG}],
            },
            {"type": "user_input", "content": [{"type": "text", "text": "U2"}]},
            {"type": "system_input", "content": [{"type": "text", "text": "S2"}]},
        ],
    },
    "responses": {
        "instructions": "S1",
        "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
        "input": [
            user(
                {"type": "input_text", "text": "U1"},
                {"type": "input_file", "filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"},
                {"type": "input_image", "image_url": "https://example.com/a.png"},
            ),
            {"role": "assistant", "content": "A1"},
            {"type": "function_call", "call_id": "c", "name": "weather", "arguments": '{"city":"X1"}'},
            {
                "type": "function_call_output",
                "call_id": "c",
                "output": [
                    {"type": "input_text", "text": "R1"},
                    {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"},
                ],
            },
            user("U2"),
            {"role": "developer", "content": "S2"},
        ],
    },
    "chat": {
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}],
        "messages": [
            {"role": "system", "content": "S1"},
            user(
                {"type": "text", "text": "U1"},
                {"type": "file", "file": {"file_data": PDF}},
                {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
            ),
            {
                "role": "assistant",
                "content": "A1",
                "tool_calls": [{"id": "c", "function": {"name": "weather", "arguments": '{"city":"X1"}'}}],
            },
            {
                "role": "tool",
                "tool_call_id": "c",
                "content": [
                    {"type": "text", "text": "R1"},
                    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
                ],
            },
            user("U2"),
            {"role": "developer", "content": "S2"},
        ],
    },
}


def client_stream(turn, *blocks):
    transcoder = turn.transcoder()
    return transcoder.feed(stream(turn.upstream, blocks)) + transcoder.close()


TOOLS = [{"type": "function", "function": {"name": name}} for name in "fg"]


def from_chat(upstream, model=None, **settings):
    return translate({"messages": [user("U")]} | settings, "chat", upstream, model)


def thinking_of(body):
    claude = body.get("thinking", {}) | body.get("output_config", {})
    others = (
        body.get("generationConfig", {}).get("thinkingConfig")
        or body.get("reasoning")
        or {"effort": body.get("reasoning_effort")}
    )
    return {
        key: value
        for key, value in (claude or others).items()
        if value is not None and key not in ("display", "includeThoughts", "summary")
    }
