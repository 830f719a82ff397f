"""Turn the compaction of a Messages request into plain messages, in place."""

from itertools import groupby

from streamsig.errors import RequestError
from streamsig.formats.access import objects, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Notes
from streamsig.provenance.carried import SUMMARY
from streamsig.requests import summaries


def ask_for_summary(body: JSONObject, notes: Notes) -> bool:
    """Replace the `compaction` parameter with a request for a summary. Return True if there was one."""
    if body.get("compaction") is None or not isinstance(body.get("messages"), list):
        return False
    config = body.pop("compaction")
    if text_at(config, "type") != "summarize":
        raise RequestError("compaction.type", "must be 'summarize'")
    body["messages"].append({"role": "user", "content": summaries.summary_prompt(text_at(config, "instructions"))})
    for holder, key in (body, "stop_sequences"), (body, "output_format"), (body.get("output_config"), "format"):
        if isinstance(holder, dict):
            holder.pop(key, None)  # these shape an answer, and would spoil a summary
    if body.get("tools"):
        body["tool_choice"] = {"type": "none"}
    notes.add("content_added", "compaction", summaries.ASKED, is_routine=True)
    return True


def open_summaries(body: JSONObject, notes: Notes) -> bool:
    """Replace each compaction block that streamsig made with a user message. Return True if there was one."""
    holders = {at: message for at, message in objects(body, "messages") if holds_summary(message)}
    replacements: dict[int, list[JSONObject]] = {}
    for at, message in holders.items():
        messages = replacements[at] = []
        for is_summary, run in groupby(message["content"], _is_summary):
            if is_summary:
                texts = [summaries.summary_text(block["signature"], f"messages[{at}]") for block in run]
                messages.append({"role": "user", "content": [{"type": "text", "text": text} for text in texts]})
            else:
                messages.append(message | {"content": list(run)})
        notes.add("content_moved", f"messages[{at}]", summaries.OPENED, is_routine=True)
    if holders:
        body["messages"] = [new for at, old in enumerate(body["messages"]) for new in replacements.get(at, [old])]
    return bool(holders)


def holds_summary(message: object) -> bool:
    content = message.get("content") if isinstance(message, dict) else None
    return isinstance(content, list) and any(map(_is_summary, content))


def _is_summary(block: object) -> bool:
    is_compaction = isinstance(block, dict) and block.get("type") == "compaction"
    return is_compaction and text_at(block, "signature").startswith(SUMMARY)
