"""What a client finds in our output, read with nothing but `json`."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

import streamsig

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "fixtures"
FIXTURES = sorted(path for path in FOLDER.glob("*/*") if path.parent.name != "cassettes")


@dataclass
class Seen:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)  # [name, arguments as text]
    ids: list = field(default_factory=list, compare=False)
    closed_calls: int = 0
    carriers: list = field(default_factory=list)
    stop: str | None = None
    error: dict | None = None
    usage: dict | None = None

    @property
    def parsed_calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.calls]

    def call(self, call_id, name, arguments=""):
        self.ids.append(call_id)
        self.calls.append([name, arguments])


def payloads(raw):
    lines = (line.removeprefix(b"data: ") for line in raw.splitlines())
    return [json.loads(line) for line in lines if line.startswith(b"{")]


def _claude(seen, event, state):
    delta, block = event.get("delta", {}), event.get("content_block", {})
    seen.text += delta.get("text", "")
    seen.reasoning += delta.get("thinking", "")
    if block:
        assert not state.get("open"), "two blocks are open at once"
        state["open"] = block["type"]
    if block.get("type") == "tool_use":
        seen.call(block["id"], block["name"])
    if state.get("open") == "tool_use":
        seen.calls[-1][1] += delta.get("partial_json", "")
    if carrier := delta.get("signature") or block.get("data"):
        seen.carriers.append(carrier)
    if event["type"] == "content_block_stop":
        seen.closed_calls += state.pop("open") == "tool_use"
    if event["type"] == "message_delta":
        state["stop"], seen.usage = delta["stop_reason"], event["usage"]
    if event["type"] == "message_stop":
        seen.stop = state["stop"]


def _gemini(seen, event, state):
    for candidate in event.get("candidates", ()):
        for part in candidate.get("content", {}).get("parts", ()):
            seen.text += "" if part.get("thought") else part.get("text", "")
            seen.reasoning += part["text"] if part.get("thought") else ""
            if "name" in (call := part.get("functionCall", {})):
                seen.call(call.get("id"), call["name"], json.dumps(call.get("args")))
                seen.closed_calls += 1
            if "thoughtSignature" in part:
                seen.carriers.append(part["thoughtSignature"])
        if "finishReason" in candidate:
            seen.stop, seen.usage = candidate["finishReason"], event.get("usageMetadata")


def _responses(seen, event, state):
    kind, item = event["type"].removeprefix("response."), event.get("item", {})
    seen.text += event["delta"] if kind == "output_text.delta" else ""
    seen.reasoning += event["delta"] if kind == "reasoning_summary_text.delta" else ""
    if kind == "output_item.added" and "call_id" in item:
        seen.call(item["call_id"], item.get("name"))
    if kind in ("function_call_arguments.delta", "custom_tool_call_input.delta"):
        seen.calls[-1][1] += event["delta"]
    if kind == "output_item.done":
        seen.closed_calls += "call_id" in item and item["status"] == "completed"
        seen.carriers += filter(None, [item.get("encrypted_content")])
    if kind in ("completed", "incomplete"):
        seen.stop, seen.usage = kind, event["response"]["usage"]


def _chat(seen, event, state):
    seen.usage = event.get("usage", seen.usage)
    for choice in event.get("choices", ()):
        delta = choice["delta"]
        seen.text += delta.get("content") or ""
        seen.reasoning += delta.get("reasoning_content", "")
        seen.carriers += delta.get("reasoning_details", ())
        for call in delta.get("tool_calls", ()):
            if call["index"] == len(seen.calls):
                seen.call(call["id"], call["function"]["name"])
            seen.calls[call["index"]][1] += call["function"]["arguments"]
        seen.stop = choice["finish_reason"] or seen.stop


def _interactions(seen, event, state):
    kind, step, delta = event["event_type"], event.get("step", {}), event.get("delta", {})
    seen.text += delta.get("text", "")
    seen.reasoning += delta.get("content", {}).get("text", "")
    state["open"] = step.get("type", state.get("open"))
    if step.get("type") == "function_call":
        seen.call(step["id"], step["name"])
    if delta.get("type") == "arguments_delta":
        seen.calls[-1][1] += delta["arguments"]
    if carrier := delta.get("signature") or step.get("signature"):
        seen.carriers.append(carrier)
    if kind == "step.stop":
        seen.closed_calls += state.pop("open") == "function_call"
    if kind == "interaction.completed" and event["interaction"]["status"] != "failed":
        seen.stop, seen.usage = event["interaction"]["status"], event["interaction"].get("usage")


_READERS = {"claude": _claude, "gemini": _gemini, "responses": _responses, "chat": _chat, "interactions": _interactions}


def read(protocol, raw):
    seen, state = Seen(), {}
    for event in payloads(raw):
        if event.get("error"):
            seen.error = event["error"]
        else:
            _READERS[protocol](seen, event, state)
    return seen


def run(upstream, client, *chunks, **options):
    """Transcode the chunks. Return the client's bytes and the transcoder."""
    transcoder = streamsig.Transcoder(upstream=upstream, client=client, **options)
    return b"".join(map(transcoder.feed, chunks)) + transcoder.close(), transcoder


def seen_by(client, upstream, *chunks, **options):
    return read(client, run(upstream, client, *chunks, **options)[0])


def steady(raw):
    """Return the bytes without generated ids and timestamps, which differ from run to run."""
    without_ids = re.sub(rb'([_"-])[0-9a-f]{24}(?![0-9a-zA-Z])', lambda found: found[1], raw)
    return re.sub(rb'"(created|created_at|completed_at)":\d+', b"", without_ids)


def read_fixture(name):
    return (FOLDER / name).read_bytes()


REQUEST_FILE = FOLDER / "claude-request.json"
