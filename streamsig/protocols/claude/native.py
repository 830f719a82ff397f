"""Review the signatures of a Messages request in place, where it keeps its protocol."""

from collections import defaultdict
from collections.abc import Iterator

from streamsig.conversation import MADE_UP_MARK
from streamsig.formats.access import insert, objects, objects_at, remove, text_at
from streamsig.formats.jsonio import JSONObject
from streamsig.protocols.claude.compaction import ask_for_summary, open_summaries, summary_fields
from streamsig.protocols.claude.search import drop_unpaired_searches
from streamsig.protocols.content_blocks import id_slots
from streamsig.protocols.draft import fit_ids
from streamsig.provenance.call_ids import MARK_START, IdBlock
from streamsig.provenance.carried import CLAUDE, CLAUDE_REDACTED, HOSTED, QUOTED_PREFIXES, Carried
from streamsig.provenance.hosted import hosted_blocks
from streamsig.requests.long_ids import Member
from streamsig.requests.names import CallIds, Rules
from streamsig.requests.review import (
    MADE_UP_SEARCH,
    SEARCH_TYPES,
    IdSlot,
    Review,
    is_made_up_search,
    locate,
    note_missing,
)

CARRIER_MARKS = (*QUOTED_PREFIXES, MADE_UP_MARK.encode(), b'"encrypted_index":""', b'"encrypted_index": ""')
LOOSE_BINDING = "Claude may skip thinking that no longer fits"
BINDING_BETA = "thinking-binding-controls-2026-08-01"

_SIGNED_BLOCKS = {"thinking": ("signature", CLAUDE), "redacted_thinking": ("data", CLAUDE_REDACTED)}


def review(body: JSONObject, review: Review) -> None:
    emptied, lost_thinking, last_step_is_foreign = set(), False, False
    notes_before = len(review.notes)
    review.is_summary = review.replaces_compaction and ask_for_summary(body, review.notes)
    if review.is_summary:
        review.echo = summary_fields(body)
    # One quick look at all blocks spares most histories two walks, which is a quarter of the work.
    blocks = [
        block
        for _, message in objects(body, "messages")
        if isinstance(content := message.get("content"), list)
        for block in content
        if isinstance(block, dict)
    ]
    review.is_changed |= review.is_summary
    if "compaction" in [block.get("type") for block in blocks]:
        review.is_changed |= open_summaries(body, review.notes)
    has_long_id = MARK_START in str([block.get("id") or block.get("tool_use_id") for block in blocks])
    in_ids = review.shorten_ids(id_slots_of(body)) if has_long_id else {}
    for at, message in objects(body, "messages"):
        if message.get("role") == "assistant":
            last_step_is_foreign = _review_blocks(message, f"messages[{at}]", review)
            if in_ids:
                last_step_is_foreign |= _restore_from_ids(message, in_ids, review)
            lost_thinking |= last_step_is_foreign
            if last_step_is_foreign and not message["content"]:
                emptied.add(at)
    if review.has_carriers:  # such a history also holds the call ids of another upstream, which Anthropic may reject
        fit_ids(id_slots_of(body), CallIds(Rules(), review.notes))
    remove(body, "messages", emptied)
    messages = [message for _, message in objects(body, "messages")]
    if review.has_search and len(messages) == len(body["messages"]):
        messages = body["messages"] = drop_unpaired_searches(messages, "messages", review.notes)
    has_budget = text_at(body, "thinking", "type") == "enabled"
    if has_budget and open_turn_lacks_thinking(messages, last_step_is_foreign):
        if lost_thinking:
            review.change("setting_dropped", "thinking", "the open tool turn does not begin with a thinking block")
            del body["thinking"]
            drop_thinking_edits(body)
        elif review.traits.family == "claude":
            note_missing("messages", "Claude cannot think for the rest of this tool turn", review.notes)
    is_history_changed = review.has_carriers or len(review.notes) > notes_before
    may_loosen = review.traits.binds_thinking and review.may_use_betas and review.is_changed and is_history_changed
    if may_loosen and loosen_binding(body, thinks_by_default=True):
        review.change("setting_changed", "thinking.block_binding", LOOSE_BINDING, is_routine=True)


def loosen_binding(body: JSONObject, thinks_by_default: bool) -> bool:
    """Keep Claude from rejecting a thinking block whose history has changed. Return True if the request changed."""
    thinking = body.get("thinking") or ({"type": "adaptive"} if thinks_by_default else {})
    if text_at(thinking, "type") not in ("enabled", "adaptive") or thinking.get("block_binding"):
        return False
    if has_blocks := any(
        text_at(block, "type") in _SIGNED_BLOCKS for block in objects_at(body, ("messages", "content"))
    ):
        body["thinking"] = with_loose_binding(thinking)
    return has_blocks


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
    restored: dict[int, list[JSONObject]] = {}  # by index, the blocks that take the place of one
    for index, block in objects(message, "content"):
        kind = text_at(block, "type")
        if kind in SEARCH_TYPES and is_made_up_search(block):
            review.change("content_dropped", f"{path}.content[{index}]", MADE_UP_SEARCH, is_routine=True)
            review.has_carriers = review.has_search = True
            dropped.add(index)
        if block.get("citations"):
            _drop_foreign_citations(block, f"{path}.content[{index}]", review)
        field, prefix = _SIGNED_BLOCKS.get(kind, ("", ""))
        if not field:
            continue
        found = locate(f"{path}.content[{index}].{field}", text_at(block, field), prefix)
        decision = review.judge(found)
        if decision is None:
            continue
        if decision.action == "drop_block" or not (decision.is_kept or block.get("thinking")):
            dropped.add(index)
        else:
            restored[index] = reasoning_blocks(
                Carried(found.carried.prefix, decision.signature), text_at(block, "thinking")
            )
    if dropped:  # another model's turn may hold a blank text block, which Anthropic rejects
        blocks = objects(message, "content")
        dropped |= {i for i, block in blocks if block.get("type") == "text" and not text_at(block, "text").strip()}
    if dropped or restored:
        kept = (restored.get(index, [block]) for index, block in enumerate(message["content"]) if index not in dropped)
        message["content"] = [block for blocks in kept for block in blocks]
    return bool(dropped)


def reasoning_blocks(carried: Carried, text: str) -> list[JSONObject]:
    if carried.prefix == HOSTED:
        return hosted_blocks(carried)
    if carried.prefix == CLAUDE_REDACTED:
        return [{"type": "redacted_thinking", "data": carried.signature}]
    return [{"type": "thinking", "thinking": text, "signature": carried.signature}]


def _restore_from_ids(message: JSONObject, in_ids: dict[int, list[IdBlock]], review: Review) -> bool:
    """Return True if a call's id carried reasoning, and none of it can go upstream."""
    blocks = [block for _, block in objects(message, "content")]
    step = [
        Member(
            text_length=len(text_at(block, "text")),
            signature=text_at(block, "signature") or text_at(block, "data"),
            is_call=block.get("type") == "tool_use",
            blocks=in_ids.get(id(block)),
        )
        for block in blocks
    ]
    restored: dict[int, list[JSONObject]] = defaultdict(list)
    for index, _, (carried, text, _) in review.place_blocks(step):
        restored[id(blocks[index])] += reasoning_blocks(carried, text)
    insert(message, "content", restored)
    return any(member.blocks == [] for member in step)


def _drop_foreign_citations(block: JSONObject, path: str, review: Review) -> None:
    if ours := {index for index, citation in objects(block, "citations") if citation.get("encrypted_index") == ""}:
        review.change("content_dropped", f"{path}.citations", "Anthropic takes back only its own citations")
        remove(block, "citations", ours)
        if not block["citations"]:
            del block["citations"]


def id_slots_of(body: JSONObject) -> Iterator[IdSlot]:
    return (slot for at, message in objects(body, "messages") for slot in id_slots(message, f"messages[{at}]"))


def drop_thinking_edits(body: JSONObject) -> None:
    """Claude Code asks for old thinking to be managed, which Anthropic rejects once thinking is off."""
    if isinstance(management := body.get("context_management"), dict):
        edits = objects(management, "edits")
        remove(management, "edits", {i for i, edit in edits if text_at(edit, "type").startswith("clear_thinking")})


def betas_needed(request: JSONObject) -> tuple[str, ...]:
    """Return the Anthropic betas without which this request would be rejected for a field that we may have added."""
    thinking = request.get("thinking")
    return (BINDING_BETA,) if isinstance(thinking, dict) and "block_binding" in thinking else ()


def with_loose_binding(thinking: JSONObject) -> JSONObject:
    """Ask Claude to skip the thinking blocks that no longer match the history, instead of rejecting the request."""
    return thinking | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
