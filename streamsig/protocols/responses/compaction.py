"""Turn the compaction of a Responses request into plain messages, in place. Each function returns True if it did."""

from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Notes
from streamsig.provenance.carried import SUMMARY
from streamsig.requests import summaries
from streamsig.requests.review import objects, remove, text_at


def ask_for_summary(body: JSONObject, notes: Notes) -> bool:
    triggers = {at for at, item in objects(body, "input") if item.get("type") == "compaction_trigger"}
    if not triggers:
        return False
    remove(body, "input", triggers)
    body["input"].append(_user_message(summaries.summary_prompt()))
    if isinstance(body.get("text"), dict):
        body["text"].pop("format", None)  # it shapes an answer, and would spoil a summary
    body["tool_choice"] = "none"
    notes.add("content_added", f"input[{max(triggers)}]", summaries.ASKED, is_routine=True)
    return True


def open_summaries(body: JSONObject, notes: Notes) -> bool:
    """Replace each compaction item that streamsig made with a user message."""
    is_changed = False
    for at, item in objects(body, "input"):
        is_compaction = item.get("type") in ("compaction", "compaction_summary")  # Codex reads both names
        if is_compaction and (value := text_at(item, "encrypted_content")).startswith(SUMMARY):
            body["input"][at] = _user_message(summaries.summary_text(value, f"input[{at}].encrypted_content"))
            notes.add("content_moved", f"input[{at}]", summaries.OPENED, is_routine=True)
            is_changed = True
    return is_changed


def _user_message(text: str) -> JSONObject:
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
