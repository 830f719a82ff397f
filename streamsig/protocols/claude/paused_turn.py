"""Continue a turn that Claude paused: its content is sent back, whole, as the end of the history."""

from collections import defaultdict
from collections.abc import Iterable

from streamsig.formats.jsonio import JSONObject, complete_arguments
from streamsig.limits import Limits


def continue_history(request: JSONObject, events: Iterable[JSONObject], limits: Limits) -> None:
    """Add the content of these events, which the decoder has accepted, to the assistant's last message."""
    content = _content(events, limits)
    messages = request["messages"]
    if messages and messages[-1]["role"] == "assistant":
        earlier = messages.pop()["content"]
        content = ([{"type": "text", "text": earlier}] if isinstance(earlier, str) else earlier) + content
    messages.append({"role": "assistant", "content": content})


def _content(events: Iterable[JSONObject], limits: Limits) -> list[JSONObject]:
    content: list[JSONObject] = []
    positions: dict[int, int] = {}  # in `content`, by a block's index
    pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)  # by position and field
    for event in events:
        match event:
            case {"type": "message", "content": list(blocks)} | {"message": {"content": list(blocks)}}:
                content = blocks
            case {"type": "content_block_start", "index": int(index), "content_block": dict(block)}:
                positions[index] = len(content)
                content.append(block)
            case {"type": "content_block_delta", "index": int(index), "delta": dict(delta)} if index in positions:
                if citation := delta.get("citation"):
                    cited = content[positions[index]]
                    cited["citations"] = cited.get("citations") if isinstance(cited.get("citations"), list) else []
                    cited["citations"].append(citation)
                for field, piece in delta.items():
                    if field != "type" and piece and isinstance(piece, str):
                        pieces[positions[index], field].append(piece)
    for (position, field), texts in pieces.items():
        block, text = content[position], "".join(texts)
        if field == "partial_json":
            block["input"] = complete_arguments(text, limits) or {}
        else:
            block[field] = text if field == "signature" else f"{block.get(field) or ''}{text}"
    return [block for block in content if block.get("type") != "text" or block.get("text")]  # Claude rejects empty text
