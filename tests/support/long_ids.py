"""Histories whose call ids carry signatures."""

from streamsig.provenance.call_ids import IdBlock, with_blocks
from streamsig.signature import Carried
from tests.support import signatures
from tests.support.requests import chat_step, user

CLAUDE, GEMINI, GPT = signatures.claude(), signatures.gemini(), signatures.gpt()
ISSUED = {"claude": CLAUDE, "gemini": GEMINI, "responses": GPT}
ITEM_ID = f"rs_{GPT[20:36]}"
CARRIERS = {"claude": f"claude:{CLAUDE}", "gemini": f"gemini-next:{GEMINI}", "responses": f"responses:{ITEM_ID}:{GPT}"}
THINKING = {"type": "thinking", "thinking": "why", "signature": CLAUDE}


def long_id(*rows, short="c1"):
    return with_blocks(short, [IdBlock(Carried.parse(value), text, before) for value, text, before in rows])


def id_from(issuer):
    return long_id((CARRIERS[issuer], "" if issuer == "gemini" else "why", len("Look.") * (issuer == "gemini")))


def history(protocol, call_id, result_id=None):
    """Return a request whose one step says "Look." and makes a call."""
    result_id = result_id or call_id
    if protocol == "chat":
        step, result = chat_step((call_id, "f"), content="Look.")
        return {"messages": [user("U"), step, result | {"tool_call_id": result_id}]}
    if protocol == "responses":
        call = {"type": "function_call", "id": call_id, "call_id": call_id, "name": "f", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": result_id, "output": "r0"}
        return {"input": [user("U"), {"role": "assistant", "content": "Look."}, call, result]}
    if protocol == "interactions":
        said = (("user_input", "U"), ("model_output", "Look."))
        steps = [{"type": kind, "content": [{"type": "text", "text": text}]} for kind, text in said]
        call = {"type": "function_call", "id": call_id, "name": "f", "arguments": {}}
        return {"input": [*steps, call, {"type": "function_result", "call_id": result_id, "result": "r0"}]}
    if protocol == "claude":
        step = [{"type": "text", "text": "Look."}, {"type": "tool_use", "id": call_id, "name": "f", "input": {}}]
        result = {"type": "tool_result", "tool_use_id": result_id, "content": "r0"}
        return {"messages": [user("U"), {"role": "assistant", "content": step}, user(result)]}
    step = [{"text": "Look."}, {"functionCall": {"id": call_id, "name": "f", "args": {}}}]
    result = {"functionResponse": {"id": result_id, "name": "f", "response": {"output": "r0"}}}
    contents = ("user", [{"text": "U"}]), ("model", step), ("user", [result])
    return {"contents": [{"role": role, "parts": parts} for role, parts in contents]}
