"""What each upstream is documented or reported to reject.

Each check raises `RefusedError`, or returns the request's signatures as (signature, signed text or None).
"""

import base64
import re
from itertools import groupby, pairwise

SENTINEL = "skip_thought_signature_validator"


class RefusedError(Exception):
    pass


def require(condition, why):
    if not condition:
        raise RefusedError(why)


def claude(body):
    def blocks(message):
        content = message["content"]
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    messages, signed, ids = body["messages"], [], []
    thinking = body.get("thinking", {})
    require(messages[0]["role"] == "user", "the first message must be the user's")
    for message, following in pairwise([*messages, {"content": []}]):
        require(message["content"], "empty content")
        require(all(b["text"].strip() for b in blocks(message) if b["type"] == "text"), "a blank text block")
        require(blocks(message)[-1]["type"] != "thinking", "a message ends with thinking")
        signed += [(b["signature"], b["thinking"]) for b in blocks(message) if b["type"] == "thinking"]
        calls = [b["id"] for b in blocks(message) if b["type"] == "tool_use"]
        results = [b["tool_use_id"] for b in blocks(following) if b["type"] == "tool_result"]
        require(sorted(calls) == sorted(results), "calls and results do not pair")
        ids += calls
    require(len(set(ids)) == len(ids) and all(re.fullmatch(r"[A-Za-z0-9_-]+", i) for i in ids), "a bad tool id")
    for tool in body.get("tools", ()):
        require(tool["input_schema"]["type"] == "object" and re.fullmatch(r"[\w-]{1,64}", tool["name"]), "a bad tool")
    if thinking.get("type") == "enabled":
        require(1024 <= thinking["budget_tokens"] < body["max_tokens"], "the budget is out of range")
        require(not {"temperature", "top_k"} & body.keys(), "sampling with thinking")
        runs = [(role, [b for m in run for b in blocks(m)]) for role, run in groupby(messages, lambda m: m["role"])]
        asked = max(n for n, (role, held) in enumerate(runs) if role == "user" and held[0]["type"] != "tool_result")
        require(asked == len(runs) - 1 or runs[asked + 1][1][0]["type"] == "thinking", "a turn begins without thinking")
    return signed


def gemini(body):
    """Adjacent model contents count as one, because Google's SDK stores one per chunk and the service accepts that."""
    steps = []
    for content in body["contents"]:
        require(content["parts"], "empty content")
        if steps and content["role"] == steps[-1][0] == "model":
            steps[-1][1].extend(content["parts"])
        else:
            steps.append((content["role"], list(content["parts"])))
    signed = []
    require(steps[0][0] == "user", "the first content must be the user's")
    for (_, parts), (_, following) in pairwise([*steps, ("user", [])]):
        require(all(part.keys() - {"thought", "thoughtSignature"} for part in parts), "a part without data")
        calls = [part for part in parts if "functionCall" in part]
        answers = [part["functionResponse"]["name"] for part in following if "functionResponse" in part]
        require([part["functionCall"]["name"] for part in calls] == answers, "calls and responses do not pair")
        require(not answers or not any("text" in part for part in following), "text beside function responses")
        require(not calls or calls[0].get("thoughtSignature"), "Function call is missing a thought_signature")
        require(not any(p["functionCall"].get("id", "").startswith("call_ss_") for p in calls), "a made-up id")
        for part in parts:
            signature = part.get("thoughtSignature", "").replace("-", "+")
            if signature in (SENTINEL, base64.b64encode(SENTINEL.encode()).decode()):
                require(calls and part is calls[0], "a sentinel outside the first call")
            elif signature:
                signed.append((signature.replace("_", "/"), None))
    for tool in body.get("tools", ()):
        for declared in tool["functionDeclarations"]:
            require(re.fullmatch(r"[A-Za-z_][\w.:-]{0,63}", declared["name"]), "a bad function name")
    return signed


def responses(body):
    items, signed = body["input"], []
    require(body["store"] is False and "reasoning.encrypted_content" in body["include"], "ciphertext is not asked for")
    for item, following in pairwise([*items, {"role": "user"}]):
        require(item.get("role") != "system" and len(item.get("call_id", "")) <= 64, "a system message or a long id")
        if item.get("type") == "reasoning":
            require("summary" in item and not item.get("content"), "a reasoning item needs a summary and no content")
            require(following.get("role") != "user", "a reasoning item with nothing after it")
            ciphertext = item["encrypted_content"]
            require(item.get("id") in (None, f"rs_{ciphertext[20:36]}"), "invalid_encrypted_content: another id")
            signed.append((ciphertext, None))
    calls, outputs = (
        [i["call_id"] for i in items if i.get("type") == kind] for kind in ("function_call", "function_call_output")
    )
    require(sorted(calls) == sorted(outputs), "calls and outputs do not pair")
    for tool in body.get("tools", ()):
        require(re.fullmatch(r"[\w-]{1,64}", tool["name"]) and tool["strict"] is False, "a bad tool")
    return signed


def chat(body):
    messages, signed = body["messages"], []
    for at, message in enumerate(messages):
        ids = [call["id"] for call in message.get("tool_calls") or ()]
        require(
            ids == [m.get("tool_call_id") for m in messages[at + 1 : at + 1 + len(ids)]], "tool messages do not follow"
        )
        require(all(len(call_id) <= 40 for call_id in ids), "a long id")
        for entry in message.get("reasoning_details", ()):
            require("before" not in entry, "an unknown field")
            signed.append((entry.get("signature") or entry.get("data"), entry.get("text")))
    for tool in body.get("tools", ()):
        require(re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"]), "a bad tool name")
    return signed


def interactions(body):
    steps = body["input"]
    require(body["store"] is False, "the conversation would be stored")
    require(steps[0]["type"] == "user_input", "the first step must be the user's")
    require(all(step.get("content", True) for step in steps), "empty content")
    calls = [step["id"] for step in steps if step["type"] == "function_call"]
    results = [step["call_id"] for step in steps if step["type"] == "function_result"]
    require(calls == results and all(calls), "calls and results do not pair")
    require(all(step.get("signature") for step in steps if step["type"] == "thought"), "an unsigned thought")
    return [(step["signature"], None) for step in steps if step.get("signature")]


CHECKS = {"claude": claude, "gemini": gemini, "responses": responses, "chat": chat, "interactions": interactions}
HISTORY = {
    "claude": "messages",
    "gemini": "contents",
    "responses": "input",
    "chat": "messages",
    "interactions": "input",
}
