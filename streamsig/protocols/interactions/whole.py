"""Assemble a whole (not streamed) interaction from the events that `InteractionsEncoder` wrote."""

from streamsig.formats.jsonio import JSONObject, complete_arguments, present
from streamsig.limits import UNLIMITED


def assemble(events: list[JSONObject]) -> JSONObject:
    steps: list[JSONObject] = []
    step: JSONObject = {}
    deltas: list[JSONObject] = []
    for event in events:
        match event["event_type"]:
            case "step.start":
                step, deltas = event["step"], []
            case "step.delta":
                deltas.append(event["delta"])
            case "step.stop":  # a cut call has none
                steps.append(step | _fields(step["type"], deltas))
    interaction: JSONObject = events[-1]["interaction"]
    return interaction | {"steps": steps}


def _fields(kind: str, deltas: list[JSONObject]) -> JSONObject:
    if kind == "function_call":
        return {"arguments": complete_arguments("".join(delta["arguments"] for delta in deltas), UNLIMITED) or {}}
    last = deltas[-1] if deltas else {}  # a signature or the citations end their step
    if kind == "thought":
        text = "".join(delta["content"]["text"] for delta in deltas if "content" in delta)
        return present(summary=[{"type": "text", "text": text}] if text else None, signature=last.get("signature"))
    if kind != "model_output":
        return last
    if last.get("type") == "image":
        return {"content": deltas}
    text = "".join(delta.get("text", "") for delta in deltas)
    return {"content": [present(type="text", text=text, annotations=last.get("annotations"))]}
