"""Turn the compaction of a Messages request into plain messages, in place. Each function returns True if it did."""

from itertools import groupby

from streamsig.errors import RequestError
from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Notes
from streamsig.provenance.carried import SUMMARY
from streamsig.requests import summaries
from streamsig.requests.review import objects, text_at


def ask_for_summary(body: JSONObject, notes: Notes) -> bool:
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
    """Replace each compaction block that streamsig made with a user message."""
    holders = {at: message for at, message in objects(body, "messages") if _holds_summary(message)}
    for at, message in reversed(holders.items()):
        messages = []
        for is_summary, run in groupby(message["content"], _is_summary):
            if is_summary:
                texts = [summaries.summary_text(block["signature"], f"messages[{at}]") for block in run]
                messages.append({"role": "user", "content": [{"type": "text", "text": text} for text in texts]})
            else:
                messages.append(message | {"content": list(run)})
        body["messages"][at : at + 1] = messages
        notes.add("content_moved", f"messages[{at}]", summaries.OPENED, is_routine=True)
    return bool(holders)


def _holds_summary(message: JSONObject) -> bool:
    content = message.get("content")
    return isinstance(content, list) and any(map(_is_summary, content))


def _is_summary(block: object) -> bool:
    is_compaction = isinstance(block, dict) and block.get("type") == "compaction"
    return is_compaction and text_at(block, "signature").startswith(SUMMARY)
