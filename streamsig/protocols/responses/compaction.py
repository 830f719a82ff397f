"""Turn the compaction of a Responses request into plain messages, in place."""

from streamsig.conversation import MADE_UP_MARK
from streamsig.errors import RequestError
from streamsig.formats.access import objects, remove, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.notes import Notes
from streamsig.provenance.carried import SUMMARY
from streamsig.requests import summaries


def add_trigger(body: JSONObject) -> list[JSONObject]:
    """Make a request to `/responses/compact` an ordinary one. Return the items that its answer repeats."""
    if isinstance(body.get("input"), str):
        body["input"] = [_user_message(body["input"])]
    if not isinstance(body.get("input"), list):
        raise RequestError("input", "is required, because no history is kept")
    retained = []
    for at, item in objects(body, "input"):
        if item.get("role") == "user":
            message = _user_message(item["content"]) if isinstance(item.get("content"), str) else item
            retained.append(message | {"type": "message", "id": f"msg{MADE_UP_MARK}{at}", "status": "completed"})
        elif item.get("type") == "configuration_update":  # it still holds after the summary
            retained.append(item)
    body["input"].append({"type": "compaction_trigger"})
    body |= {"stream": False, "store": False}
    return retained


def ask_for_summary(body: JSONObject, notes: Notes) -> bool:
    """Replace the trigger with a request for a summary. Return True if there was one."""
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
    """Replace each compaction item that streamsig made with a user message. Return True if there was one."""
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
