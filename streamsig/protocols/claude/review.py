"""Edit the signatures of a Messages request in place."""

from streamsig.formats.jsonio import JSONObject
from streamsig.provenance.carried import CLAUDE, CLAUDE_REDACTED, QUOTED_PREFIXES
from streamsig.requests.names import CallIds, Rules
from streamsig.requests.review import Review, locate, objects, remove, text_at

CARRIER_MARKS = (*QUOTED_PREFIXES, b'"encrypted_index":""', b'"encrypted_index": ""')

_SIGNED_BLOCKS = {"thinking": ("signature", CLAUDE), "redacted_thinking": ("data", CLAUDE_REDACTED)}


def review(body: JSONObject, review: Review) -> None:
    emptied, lost_thinking, last_step_is_foreign = set(), False, False
    for at, message in objects(body, "messages"):
        if message.get("role") == "assistant":
            last_step_is_foreign = _review_blocks(message, f"messages[{at}]", review)
            lost_thinking |= last_step_is_foreign
            if last_step_is_foreign and not message["content"]:
                emptied.add(at)
    if review.has_carriers:
        _repair_ids(body, review)
    remove(body, "messages", emptied)
    has_budget = text_at(body, "thinking", "type") == "enabled"
    messages = [message for _, message in objects(body, "messages")]
    if lost_thinking and has_budget and open_turn_lacks_thinking(messages, last_step_is_foreign):
        review.change("setting_dropped", "thinking", "the open tool turn does not begin with a thinking block")
        del body["thinking"]
        _drop_thinking_edits(body)


def open_turn_lacks_thinking(messages: list[JSONObject], last_step_is_foreign: bool) -> bool:
    """True if a tool turn is under way that did not start with thinking. Anthropic then rejects a thinking budget."""
    starts_with_thinking: bool | None = None  # of the earliest step seen so far, walking backwards
    is_answered = False
    for message in reversed(messages):
        kinds = [text_at(block, "type") for _, block in objects(message, "content")]
        if message.get("role") != "assistant":
            is_answered |= "tool_result" in kinds
        elif is_answered:
            is_last_step = starts_with_thinking is None
            starts_with_thinking, is_answered = bool(kinds) and kinds[0] in _SIGNED_BLOCKS, False
            if is_last_step and last_step_is_foreign and not starts_with_thinking:
                return True
        else:
            break
    return starts_with_thinking is False


def _review_blocks(message: JSONObject, path: str, review: Review) -> bool:
    """Return True if a block was dropped."""
    dropped = set()
    for index, block in objects(message, "content"):
        if block.get("citations"):
            _drop_foreign_citations(block, f"{path}.content[{index}]", review)
        field, prefix = _SIGNED_BLOCKS.get(text_at(block, "type"), ("", ""))
        if not field:
            continue
        found = locate(f"{path}.content[{index}].{field}", text_at(block, field), prefix)
        decision = review.judge(found)
        if decision is None:
            continue
        if decision.action == "drop_block" or not (decision.is_kept or block.get("thinking")):
            dropped.add(index)
        elif found.carried.prefix == CLAUDE_REDACTED:
            message["content"][index] = {"type": "redacted_thinking", "data": decision.signature}
        else:
            text = text_at(block, "thinking")
            message["content"][index] = {"type": "thinking", "thinking": text, "signature": decision.signature}
    if dropped:  # another model's turn may hold a blank text block, which Anthropic rejects
        blocks = objects(message, "content")
        dropped |= {i for i, block in blocks if block.get("type") == "text" and not text_at(block, "text").strip()}
    remove(message, "content", dropped)
    return bool(dropped)


def _drop_foreign_citations(block: JSONObject, path: str, review: Review) -> None:
    if ours := {index for index, citation in objects(block, "citations") if citation.get("encrypted_index") == ""}:
        review.change("content_dropped", f"{path}.citations", "Anthropic takes back only its own citations")
        remove(block, "citations", ours)
        if not block["citations"]:
            del block["citations"]


def _repair_ids(body: JSONObject, review: Review) -> None:
    """A history with carriers also holds the call ids of another upstream, which Anthropic may reject."""
    ids = CallIds(Rules(), review.notes)
    for at, message in objects(body, "messages"):
        for index, block in objects(message, "content"):
            if block.get("type") == "tool_use":
                block["id"] = ids.for_call(text_at(block, "id"), f"messages[{at}].content[{index}].id")
            elif block.get("type") == "tool_result":
                ids.update_result(block, "tool_use_id")


def _drop_thinking_edits(body: JSONObject) -> None:
    """Claude Code asks for old thinking to be managed, which Anthropic rejects once thinking is off."""
    if isinstance(management := body.get("context_management"), dict):
        edits = objects(management, "edits")
        remove(management, "edits", {i for i, edit in edits if text_at(edit, "type").startswith("clear_thinking")})
