"""The smallest client that can run a tool loop, in any protocol. It returns each answer as a vendor's SDK would."""

from collections.abc import Callable
from typing import TypeAlias

import httpx

from streamsig import protocols
from streamsig.formats.access import objects_at
from streamsig.formats.jsonio import JSONObject, dumps, load_object, present
from streamsig.formats.sse import OutputReader
from streamsig.gateway.catalog import ServedModel
from streamsig.models import Traits
from streamsig.protocols import ProtocolName
from streamsig.protocols.errors import http_error
from streamsig.translate.turn import Turn, translate_request
from streamsig.translate.whole import collect

_Additions: TypeAlias = tuple[list[JSONObject], list[JSONObject]]
"""An answer as it goes into the history, and the results of its calls."""

# The question takes some thought, because a model that answers at once issues no signature.
_QUESTION = """Anna lives in Oslo if 17 * 23 is greater than 19 * 21, and otherwise in Lima. Work out which, call the \
weather tool for her city, and then tell me her weather in one sentence."""
# Local servers let even a forced model talk first, and a small one may never stop. Most know this tag.
_ORDER = "Answer with a <tool_call> for the weather in Oslo."
_RESULT = "It is sunny, and 18 degrees."
_SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "enum": ["Oslo", "Lima"]}}, "required": ["city"]}
_TOOL = {"type": "function", "name": "weather", "description": "Returns the weather in a city.", "parameters": _SCHEMA}
_MOST_TOKENS = 4096


class SampleClient:
    """With `forces_call`, it asks for no thinking, since some models can do only one of the two."""

    def __init__(self, protocol: ProtocolName, model: ServedModel, http: httpx.Client, forces_call: bool) -> None:
        self._name, self._protocol, self._http = protocol, protocols.get(protocol), http
        self._model, self._forces_call = model, forces_call
        self._is_native = protocol == model.upstream.protocol
        self._history: list[JSONObject] = []

    def ask(self) -> bool:
        """Send the history, and add the answer and the results to it. Return True if the answer made a call."""
        opening = self._opening()
        request = load_object(opening.body)
        request[self._protocol.history_field] += self._history
        url = self._protocol.endpoint.url("http://localhost", "any", "stream")
        response = self._http.post(url, content=dumps(request), headers=opening.headers)
        if not response.is_success:
            raise http_error(response.status_code, response.content)
        said, results = _ADDITIONS[self._name](self._whole(response.content))
        self._history += said + results
        return bool(results)

    def _opening(self) -> Turn:
        """Return the request without its history, in this client's protocol."""
        model = self._model
        settings = present(
            max_output_tokens=min(_MOST_TOKENS, model.traits.max_output_tokens or _MOST_TOKENS),
            thinking_level=None if self._forces_call else "medium",
            tool_choice="any" if self._forces_call and not self._history else None,
        )
        prompt = {
            "type": "user_input",
            "content": [{"type": "text", "text": _ORDER if self._forces_call else _QUESTION}],
        }
        request = {"stream": True, "store": False, "input": [prompt], "tools": [_TOOL], "generation_config": settings}
        # The gateway passes on a request in the upstream's own protocol, so that one must suit the model already.
        traits = {"*": model.traits if self._is_native else Traits()}
        body = dumps({"model": model.name, **request})
        return translate_request(body, client="interactions", upstream=self._name, model=model.name, traits=traits)

    def _whole(self, stream: bytes) -> JSONObject:
        """Return the answer in a stream, or raise its error. `collect` would put our own carriers in new ones."""
        collected = collect(self._name, stream)
        if self._is_native:
            return load_object(collected)
        return self._protocol.assemble([load_object(data) for data in OutputReader().payloads(stream)])


def _of_type(members: list[JSONObject], kind: str) -> list[JSONObject]:
    return [member for member in members if member.get("type") == kind]


def _claude(answer: JSONObject) -> _Additions:
    calls = _of_type(answer["content"], "tool_use")
    results = [{"type": "tool_result", "tool_use_id": call["id"], "content": _RESULT} for call in calls]
    return [{"role": "assistant", "content": answer["content"]}], [{"role": "user", "content": results}] * bool(calls)


def _gemini(answer: JSONObject) -> _Additions:
    contents = list(objects_at(answer, ["candidates", "content"]))
    results = [
        {"functionResponse": present(id=call.get("id"), name=call["name"], response={"output": _RESULT})}
        for call in objects_at(contents, ["parts", "functionCall"])
    ]
    return contents, [{"role": "user", "parts": results}] * bool(results)


def _responses(answer: JSONObject) -> _Additions:
    calls = _of_type(answer["output"], "function_call")
    return answer["output"], [
        {"type": "function_call_output", "call_id": c["call_id"], "output": _RESULT} for c in calls
    ]


def _chat(answer: JSONObject) -> _Additions:
    messages = list(objects_at(answer, ["choices", "message"]))
    calls = objects_at(messages, ["tool_calls"])
    return messages, [{"role": "tool", "tool_call_id": call["id"], "content": _RESULT} for call in calls]


def _interactions(answer: JSONObject) -> _Additions:
    calls = _of_type(answer["steps"], "function_call")
    results = [{"type": "function_result", "call_id": c["id"], "name": c["name"], "result": _RESULT} for c in calls]
    return answer["steps"], results


_ADDITIONS: dict[ProtocolName, Callable[[JSONObject], _Additions]] = {
    "claude": _claude,
    "gemini": _gemini,
    "responses": _responses,
    "chat": _chat,
    "interactions": _interactions,
}
