"""Synthetic cassettes and HAR files, in the layouts that their recorders write."""

import base64
import json
import zlib

import yaml

URLS = {
    "interactions": "https://generativelanguage.googleapis.com/v1beta/interactions",
    "claude": "https://api.anthropic.com/v1/messages?beta=true",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse",
    "responses": "https://api.openai.com/v1/responses",
    "chat": "https://openrouter.ai/api/v1/chat/completions",
}
_PRELUDE = (32).to_bytes(4) + bytes(4)
BINARY_FRAMES = _PRELUDE + zlib.crc32(_PRELUDE).to_bytes(4) + b"\r\n\x1b[0m\xff\xfe\n\n{ \x00\x80\r\r" + bytes(4)


def interaction(body, url=URLS["chat"], request="{}", status=200, method="POST", **headers):
    headers = {name.replace("_", "-"): [value] for name, value in headers.items()}
    return {
        "request": {"body": request, "headers": {}, "method": method, "uri": url},
        "response": {"body": {"string": body}, "headers": headers, "status": {"code": status, "message": ""}},
    }


def cassette(*interactions):
    return yaml.safe_dump({"interactions": list(interactions), "version": 1}).encode()


def entry(body, url=URLS["chat"], status=200, method="POST", **more):
    content = {"text": base64.b64encode(body).decode(), "encoding": "base64"} if isinstance(body, bytes) else {}
    content |= {"text": body} if isinstance(body, str) else {}
    headers = [{"name": ":status", "value": "200"}, {"name": "Content-Encoding", "value": "br"}]
    return {
        "request": {"method": method, "url": url},
        "response": {"status": status, "headers": headers, "content": content, **more},
    }


def har(*entries):
    return json.dumps({"log": {"version": "1.2", "entries": entries}}, indent=2).encode()
