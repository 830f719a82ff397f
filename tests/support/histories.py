"""Seeded random requests in each protocol: mixed issuers, searches, summaries, odd roles and ids, and empty parts."""

import json
from typing import NamedTuple

from streamsig.provenance.call_ids import IdBlock, with_blocks
from streamsig.provenance.carried import Carried
from streamsig.provenance.hosted import carry_hosted, carry_summary
from streamsig.provenance.packing import pack
from tests.support import signatures
from tests.support.requests import PNG, SCHEMA

CLIENTS = ("claude", "gemini", "responses", "chat")
_PREFIXES = {"claude": "claude:", "gemini": "gemini:", "responses": "responses:"}
_FORMATS = {"claude": "anthropic-claude-v1", "gemini": "google-gemini-v1", "responses": "openai-responses-v1"}
_IMAGE_URL = f"data:image/png;base64,{PNG}"


class Piece(NamedTuple):
    kind: str  # text, image, summary, reasoning, call or result
    text: str = ""
    carried: Carried | None = None
    id: str = ""
    has_image: bool = False


class History:
    """`turns` holds each role with its pieces. `words` must all reach the upstream, and `sealed` only their issuers."""

    def __init__(self, rng, is_tidy=False, in_ids=False):
        self._rng, self._is_tidy, self._in_ids, self._count = rng, is_tidy, in_ids, 0
        self.words, self.sealed = [], {}
        opening = Piece("summary", self._word()) if rng.random() < 0.2 else Piece("text", self._word())
        self.turns = [] if self._is_odd() else [("user", [opening])]
        self.words = self.words if self.turns else []
        self.ends = []  # the number of turns at each point where the client would send a request
        for _ in range(rng.randint(1, 4)):
            self._add_step()
            self.ends.append(len(self.turns))

    def _is_odd(self, chance=0.12):
        return not self._is_tidy and self._rng.random() < chance

    def _word(self):
        self._count += 1
        self.words.append(f"w{self._count}x")
        return self.words[-1]

    def _text(self):
        return Piece("text", self._rng.choice(("", " \n")) if self._is_odd() else self._word())

    def _reasoning(self, issuer):
        self._count += 1
        if issuer == "chat":
            return Piece("reasoning", f"thought {self._count}", Carried("chat:"))
        if issuer == "claude" and self._rng.random() < 0.25:
            call = {"type": "server_tool_use", "id": f"srvtoolu_{self._count}x", "name": "web_search", "input": {}}
            result = {"type": "web_search_tool_result", "tool_use_id": call["id"], "content": []}
            self.sealed[call["id"]] = issuer
            return Piece("reasoning", "", carry_hosted(issuer, [call] if self._is_odd(0.4) else [call, result]))
        signature = signatures.ISSUE[issuer](self._count)
        self.sealed[signature] = issuer
        carried = Carried(_PREFIXES[issuer], signature, f"rs_{self._count}" if issuer == "responses" else "")
        return Piece("reasoning", f"thought {self._count}", carried)

    def _add_step(self):
        rng, issuer = self._rng, self._rng.choice(CLIENTS)
        pieces = [self._reasoning(issuer) for _ in range(rng.choice((0, 1, 1, 2)))]
        calls = []
        for _ in range(rng.choice((0, 1, 1, 2))):
            word = self._word()
            calls.append(Piece("call", word, id=rng.choice(("a", "a.b:0", "x" * 70)) if self._is_odd() else f"c{word}"))
        if calls and self._in_ids and pieces:
            blocks, pieces = [IdBlock(piece.carried, piece.text, 0) for piece in pieces], []
            calls[0] = calls[0]._replace(id=with_blocks(calls[0].id, blocks))
        if not (self._is_odd() or (calls and rng.random() < 0.5)):
            pieces.append(self._text())
        pieces += calls
        if self._is_odd():
            pieces.append(rng.choice((self._text, lambda: self._reasoning(issuer), lambda: Piece("image")))())
        self.turns.append(("assistant", pieces))

        ids = [call.id for call in calls if not self._is_odd()] + (["stray"] if self._is_odd() else [])
        results = [Piece("result", self._text().text, id=each, has_image=rng.random() < 0.15) for each in ids]
        if self._is_odd():
            self.turns.append((rng.choice(("system", "user")), [self._text()]))
        if results:
            self.turns.append(("user", results[::-1] if self._is_odd() else results))
        if not results or rng.random() < 0.3:
            self.turns.append(("user", [Piece("text", self._word()), *([Piece("image")] * (rng.random() < 0.2))]))

    def request(self, client, turns=None):
        write, field = _WRITERS[client]
        return {field: [item for role, pieces in self.turns[:turns] for item in write(role, pieces)]}


def _claude_block(piece):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    text = {"type": "text", "text": piece.text}
    if piece.carried:
        return {"type": "thinking", "thinking": piece.text, "signature": piece.carried.value.removeprefix("claude:")}
    return {
        "text": text,
        "image": image,
        "summary": {"type": "compaction", "content": piece.text, "signature": carry_summary(piece.text)},
        "call": {"type": "tool_use", "id": piece.id, "name": "weather", "input": {"city": piece.text}},
        "result": {"type": "tool_result", "tool_use_id": piece.id, "content": [text, *[image] * piece.has_image]},
    }[piece.kind]


def _claude(role, pieces):
    yield {"role": role, "content": list(map(_claude_block, pieces))}


def _gemini(role, pieces):
    parts, waiting, image = [], [], {"inlineData": {"mimeType": "image/png", "data": PNG}}
    for piece in pieces:
        if piece.carried:
            waiting.append((piece.carried, piece.text))
            continue
        response = {"id": piece.id, "name": "weather", "response": {"output": piece.text}}
        part = {
            "image": image,
            "call": {"functionCall": {"id": piece.id, "name": "weather", "args": {"city": piece.text}}},
            "result": {"functionResponse": response | ({"parts": [image]} if piece.has_image else {})},
        }.get(piece.kind, {"text": piece.text})
        parts.append(part | ({"thoughtSignature": pack(waiting)} if waiting else {}))
        waiting = []
    parts += [{"text": "", "thoughtSignature": pack(waiting)}] if waiting else []
    yield {"role": "model" if role == "assistant" else role, "parts": parts}


def _responses(role, pieces):
    image = {"type": "input_image", "image_url": _IMAGE_URL}
    for piece in pieces:
        if carried := piece.carried:
            value = carried.signature if carried.item_id else carried.value
            summary = [{"type": "summary_text", "text": piece.text}]
            yield {
                "type": "reasoning",
                "id": carried.item_id or "rs_ss_0",
                "summary": summary,
                "encrypted_content": value,
            }
            continue
        output = [{"type": "input_text", "text": piece.text}, image] if piece.has_image else piece.text
        arguments = json.dumps({"city": piece.text})
        yield {
            "text": {"role": role, "content": piece.text},
            "image": {"role": role, "content": [image]},
            "summary": {"type": "compaction", "encrypted_content": carry_summary(piece.text)},
            "call": {"type": "function_call", "call_id": piece.id, "name": "weather", "arguments": arguments},
            "result": {"type": "function_call_output", "call_id": piece.id, "output": output},
        }[piece.kind]


def _chat_entry(piece):
    carried = piece.carried
    if carried.prefix == "hosted:":
        return {"type": "reasoning.encrypted", "format": "streamsig-hosted-v1", "data": carried.value}
    source = {"format": _FORMATS[carried.issuer]}
    if carried.item_id:
        return source | {"type": "reasoning.encrypted", "id": carried.item_id, "data": carried.signature}
    return source | {"type": "reasoning.text", "text": piece.text, "signature": carried.signature}


def _chat(role, pieces):
    message, image = {"role": role, "content": []}, {"type": "image_url", "image_url": {"url": _IMAGE_URL}}
    for piece in pieces:
        if piece.kind == "result":
            yield {"role": "tool", "tool_call_id": piece.id, "content": piece.text}
        elif piece.kind == "call":
            function = {"name": "weather", "arguments": json.dumps({"city": piece.text})}
            message.setdefault("tool_calls", []).append({"id": piece.id, "type": "function", "function": function})
        elif piece.carried and piece.carried.signature:
            message.setdefault("reasoning_details", []).append(_chat_entry(piece))
        elif piece.carried:
            message["reasoning_content"] = piece.text
        else:
            message["content"].append(image if piece.kind == "image" else {"type": "text", "text": piece.text})
    if not (pieces and pieces[0].kind == "result"):
        yield message


_WRITERS = {
    "claude": (_claude, "messages"),
    "gemini": (_gemini, "contents"),
    "responses": (_responses, "input"),
    "chat": (_chat, "messages"),
}
_FUNCTION = {"name": "weather", "description": "D", "parameters": SCHEMA}
_CLAUDE_TOOL = {"name": "weather", "input_schema": SCHEMA}
_SETTINGS = {  # each setting with the values that it may take
    "claude": {
        "system": ["S", [{"type": "text", "text": "S", "cache_control": {"type": "ephemeral"}}], ""],
        "tools": [[_CLAUDE_TOOL], [_CLAUDE_TOOL, {"type": "web_search_20250305", "name": "web_search", "max_uses": 5}]],
        "tool_choice": [{"type": "any"}, {"type": "tool", "name": "weather"}, {"type": "none"}],
        "thinking": [{"type": "enabled", "budget_tokens": 2000}, {"type": "adaptive"}, {"type": "disabled"}],
        "output_config": [{"effort": "max"}, {"format": {"type": "json_schema", "schema": SCHEMA}}],
        "stop_sequences": [["\n"], list("abcdef")],
        "temperature": [0, 1],
    },
    "gemini": {
        "systemInstruction": ["S", {"parts": [{"text": "S"}]}],
        "tools": [[{"functionDeclarations": [_FUNCTION]}], [{"functionDeclarations": [_FUNCTION], "googleSearch": {}}]],
        "toolConfig": [{"functionCallingConfig": {"mode": mode}} for mode in ("ANY", "NONE", "AUTO")],
        "generationConfig": [
            {"maxOutputTokens": 1000, "thinkingConfig": {"thinkingBudget": 5000}},
            {"thinkingConfig": {"thinkingLevel": "low", "includeThoughts": False}, "topK": 3, "temperature": 2},
            {"responseMimeType": "application/json", "responseSchema": {"type": "OBJECT"}},
        ],
    },
    "responses": {
        "instructions": ["S", ""],
        "tools": [[{"type": "function"} | _FUNCTION], [{"type": "custom", "name": "weather"}, {"type": "web_search"}]],
        "tool_choice": ["required", "none", {"type": "function", "name": "weather"}],
        "reasoning": [{"effort": "minimal"}, {"effort": "high", "summary": "auto"}],
        "text": [{"format": {"type": "json_object"}}, {"format": {"type": "json_schema", "schema": SCHEMA}}],
        "max_output_tokens": [1, 1025, 10**6],
    },
    "chat": {
        "tools": [[{"type": "function", "function": _FUNCTION | {"strict": True}}]],
        "tool_choice": ["required", "none", {"type": "function", "function": {"name": "weather"}}],
        "reasoning_effort": ["none", "high"],
        "response_format": [{"type": "json_object"}, {"type": "json_schema", "json_schema": {"schema": SCHEMA}}],
        "max_tokens": [1, 1025, 10**6],
        "stop": ["x", []],
    },
}


def settings(rng, client):
    chosen = {name: rng.choice(values) for name, values in _SETTINGS[client].items() if rng.random() < 0.5}
    return chosen | ({"max_tokens": 4096} if client == "claude" else {})
