"""Rebuild a whole Claude message from its events, for a client that does not stream or to continue a paused turn."""

from collections import defaultdict
from collections.abc import Iterable

from streamsig.formats.access import objects
from streamsig.formats.jsonio import JSONObject, complete_arguments
from streamsig.limits import UNLIMITED, Limits

_CUTS = ("max_tokens", "refusal")


def assemble(events: Iterable[JSONObject], limits: Limits = UNLIMITED) -> JSONObject:
    """The events are the encoder's, or those that the decoder has accepted. A call that was cut is left out."""
    message: JSONObject = {"content": []}
    latest: dict[object, JSONObject] = {}  # the block that each index stands for
    pieces: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))  # by block and field
    for event in events:
        match event.get("type"):
            case "content_block_delta" if block := latest.get(event["index"]):
                for field, piece in event["delta"].items():
                    if field == "citation" and piece:
                        block["citations"] = block["citations"] if isinstance(block.get("citations"), list) else []
                        block["citations"].append(piece)
                    elif field != "type" and piece and isinstance(piece, str):
                        pieces[id(block)][field].append(piece)
            case "content_block_start":
                latest[event["index"]] = event["content_block"]
                message["content"].append(event["content_block"])
            case "message_start" | "message":
                message = event.get("message", event)
                message["content"] = [block for _, block in objects(message, "content")]
            case "message_delta":
                message |= {**event["delta"], "usage": event.get("usage")}
    for block in message["content"]:
        texts = {field: "".join(of_field) for field, of_field in pieces[id(block)].items()}
        arguments = texts.pop("partial_json", "")
        if arguments or ("input" in block and message.get("stop_reason") in _CUTS):
            block["input"] = complete_arguments(arguments, limits)
        for field, text in texts.items():
            block[field] = text if field == "signature" else f"{block.get(field) or ''}{text}"
    message["content"] = [block for block in message["content"] if block.get("input", {}) is not None]
    return message


def continue_history(request: JSONObject, events: Iterable[JSONObject], limits: Limits) -> None:
    """Add the content of a paused answer to the assistant's last message, less empty text, which Claude rejects."""
    content = [block for block in assemble(events, limits)["content"] if block["type"] != "text" or block.get("text")]
    messages = request["messages"]
    if messages and messages[-1]["role"] == "assistant":
        earlier = messages.pop()["content"]
        content = ([{"type": "text", "text": earlier}] if isinstance(earlier, str) else earlier) + content
    messages.append({"role": "assistant", "content": content})
