"""Turn the compaction of a Messages request into plain messages, in place."""

from collections.abc import Iterator
from itertools import groupby

from streamsig.errors import RequestError
from streamsig.formats.access import objects, objects_at, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Notes
from streamsig.protocols.claude.tools import CHANGE_TYPES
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


def summary_fields(body: JSONObject) -> JSONObject:
    """Return the fields of a compaction block that keep the changes of tools in the history that it replaces."""
    changes: list[JSONObject] = []
    for block in objects_at(body, ("messages", "content")):
        changes += [block] if block.get("type") in CHANGE_TYPES else objects_at(block, ("tool_changes",))
    return {"tool_changes": changes} if changes else {}


def open_summaries(body: JSONObject, notes: Notes) -> bool:
    """Replace each compaction block that streamsig made with a user message. Return True if there was one.

    Its changes of tools go into a system message, which Anthropic wants after the user's messages.
    """
    holders = {at for at, message in objects(body, "messages") if holds_summary(message)}
    if not holders:
        return False
    messages: list[JSONObject] = []
    waiting: list[JSONObject] = []  # changes of tools
    for at, old in enumerate(body["messages"]):
        for message, changes in _opened(old, f"messages[{at}]", notes) if at in holders else [(old, [])]:
            if waiting and text_at(message, "role") != "user":
                messages.append({"role": "system", "content": waiting})
                waiting = []
            messages.append(message)
            waiting += changes
    body["messages"] = [*messages, {"role": "system", "content": waiting}] if waiting else messages
    return True


def _opened(message: JSONObject, place: str, notes: Notes) -> Iterator[tuple[JSONObject, list[JSONObject]]]:
    """Yield the messages that take the place of one with a summary, each with the changes of tools that it kept."""
    notes.add("content_moved", place, summaries.OPENED, is_routine=True)
    for is_summary, run in groupby(message["content"], _is_summary):
        blocks = list(run)
        if is_summary:
            texts = [{"type": "text", "text": summaries.summary_text(block["signature"], place)} for block in blocks]
            yield {"role": "user", "content": texts}, list(objects_at(blocks, ("tool_changes",)))
        else:
            yield message | {"content": blocks}, []


def holds_summary(message: object) -> bool:
    content = message.get("content") if isinstance(message, dict) else None
    return isinstance(content, list) and any(map(_is_summary, content))


def _is_summary(block: object) -> bool:
    is_compaction = isinstance(block, dict) and block.get("type") == "compaction"
    return is_compaction and text_at(block, "signature").startswith(SUMMARY)
