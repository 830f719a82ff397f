"""Assemble a whole (not streamed) message from the events that `ClaudeEncoder` wrote."""

from collections import defaultdict

from streamsig.formats.jsonio import JSONObject, complete_arguments
from streamsig.limits import UNLIMITED


def assemble(events: list[JSONObject]) -> JSONObject:
    message: JSONObject = {}
    pieces: defaultdict[str, list[str]] = defaultdict(list)
    for event in events:
        match event["type"]:
            case "message_start":
                message = event["message"]
            case "content_block_start":
                message["content"].append(event["content_block"])
            case "content_block_delta":
                _, (field, value) = event["delta"].items()  # a delta is its type and one other field
                if field == "citation":
                    message["content"][-1].setdefault("citations", []).append(value)
                else:
                    pieces[field].append(value)
            case "content_block_stop":
                block = message["content"][-1]
                if block["type"] in ("tool_use", "server_tool_use"):
                    block["input"] = complete_arguments("".join(pieces.pop("partial_json", ())), UNLIMITED)
                    if block["input"] is None:  # the stop reason reports the cut
                        message["content"].pop()
                block |= {field: "".join(texts) for field, texts in pieces.items()}
                pieces.clear()
            case "message_delta":
                message |= {**event["delta"], "usage": event["usage"]}
    return message
