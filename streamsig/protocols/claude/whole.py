"""Assemble a whole (not streamed) message from the events that `ClaudeEncoder` wrote."""

from collections import defaultdict

from streamsig.formats.jsonio import JSONObject, complete_arguments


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
                if arguments := pieces.pop("partial_json", None):
                    block["input"] = complete_arguments("".join(arguments)) or {}
                block |= {field: "".join(texts) for field, texts in pieces.items()}
                pieces.clear()
            case "message_delta":
                message |= {**event["delta"], "usage": event["usage"]}
    return message
