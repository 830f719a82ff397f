"""The vendors' SDKs, each keeping a conversation as its users would."""

import json
import ssl

import anthropic
import httpx2
import openai
from google import genai

from streamsig import translate_request
from tests.support.reading import run
from tests.support.streams import MODELS

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
KEY = "the-client's-own-key"

# Without these options, each `genai.Client` spends most of its time loading certificates that no test uses.
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
SHARED_TLS = {"client_args": {"verify": TLS}, "async_client_args": {"verify": TLS, "ssl": TLS}}


class Client:
    """`step` sends one request, stores the answer and a result for each call, and returns the calls."""

    def __init__(self):
        self.history, self.text, self.model = [], "", None

    def say(self, content):
        self.history.append({"role": "user", "content": content})


class Claude(Client):
    def step(self, model, url, http, stream=True):
        sdk = anthropic.Anthropic(api_key=KEY, base_url=url, http_client=http, max_retries=0)
        request = {"model": model, "max_tokens": 8000, "messages": self.history}
        request |= {
            "thinking": {"type": "enabled", "budget_tokens": 2000},
            "tools": [{"name": "weather", "input_schema": SCHEMA}],
        }
        if stream:
            with sdk.messages.stream(**request) as events:
                message = events.get_final_message()
        else:
            message = sdk.messages.create(**request)
        self.model, self.text = message.model, "".join(block.text for block in message.content if block.type == "text")
        self.history.append({"role": "assistant", "content": [b.to_dict(exclude_none=True) for b in message.content]})
        calls = [block for block in message.content if block.type == "tool_use"]
        if calls:
            self.say([{"type": "tool_result", "tool_use_id": call.id, "content": "sunny"} for call in calls])
        return [(call.name, call.input) for call in calls]


class Gemini(Client):
    keeps_thoughts = True

    def say(self, text):
        self.history.append({"role": "user", "parts": [{"text": text}]})

    def step(self, model, url, http, stream=True):
        sdk = genai.Client(api_key=KEY, http_options={"base_url": url, "httpx_client": http} | SHARED_TLS)
        tools = [{"function_declarations": [{"name": "weather", "parameters_json_schema": SCHEMA}]}]
        config = {
            "tools": tools,
            "thinking_config": {"include_thoughts": True},
            "automatic_function_calling": {"disable": True},
        }
        request = {"model": model, "contents": self.history, "config": config}
        chunks = (
            list(sdk.models.generate_content_stream(**request)) if stream else [sdk.models.generate_content(**request)]
        )
        contents = [chunk.candidates[0].content for chunk in chunks if chunk.candidates[0].content]
        parts = [part for content in contents for part in content.parts if not part.thought]
        self.model, self.text = chunks[-1].model_version, "".join(part.text or "" for part in parts)
        self.history += contents if self.keeps_thoughts else [genai.types.Content(role="model", parts=parts)]
        calls = [part.function_call for part in parts if part.function_call]
        if calls:
            results = [
                {"function_response": {"id": c.id, "name": c.name, "response": {"output": "sunny"}}} for c in calls
            ]
            self.history.append({"role": "user", "parts": results})
        return [(call.name, call.args) for call in calls]


class Responses(Client):
    def step(self, model, url, http, stream=True):
        sdk = openai.OpenAI(api_key=KEY, base_url=f"{url}/v1", http_client=http, max_retries=0)
        request = {"model": model, "input": self.history, "store": False, "include": ["reasoning.encrypted_content"]}
        request |= {
            "reasoning": {"effort": "low"},
            "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}],
        }
        if stream:
            with sdk.responses.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = sdk.responses.create(**request)
        self.model, self.text = response.model, response.output_text
        self.history += [item.to_dict(exclude_none=True, warnings=False) for item in response.output]
        calls = [item for item in response.output if item.type == "function_call"]
        self.history += [{"type": "function_call_output", "call_id": call.call_id, "output": "sunny"} for call in calls]
        return [(call.name, json.loads(call.arguments)) for call in calls]


class Chat(Client):
    def step(self, model, url, http, stream=True):
        sdk = openai.OpenAI(api_key=KEY, base_url=f"{url}/v1", http_client=http, max_retries=0)
        request = {"model": model, "messages": self.history, "reasoning_effort": "low"}
        request["tools"] = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
        if stream:
            with sdk.chat.completions.stream(**request) as events:
                completion = events.until_done().current_completion_snapshot
        else:
            completion = sdk.chat.completions.create(**request)
        message = completion.choices[0].message
        self.model, self.text = completion.model, message.content or ""
        self.history.append(message.to_dict(exclude_none=True))
        calls = message.tool_calls or []
        self.history += [{"role": "tool", "tool_call_id": call.id, "content": "sunny"} for call in calls]
        return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


class InteractionFailedError(Exception):
    """The SDK yields an error event without raising, so a program has to check the status."""


class Interactions(Client):
    def say(self, text):
        self.history.append({"type": "user_input", "content": [{"type": "text", "text": text}]})

    def step(self, model, url, http, stream=True):
        sdk = genai.Client(api_key=KEY, http_options={"base_url": url, "httpx_client": http} | SHARED_TLS)
        request = {"model": model, "input": self.history, "store": False, "stream": stream}
        request["generation_config"] = {"thinking_level": "low", "thinking_summaries": "auto"}
        answer = sdk.interactions.create(
            **request, tools=[{"type": "function", "name": "weather", "parameters": SCHEMA}]
        )
        if stream:
            answer = self._assembled([event.model_dump(exclude_none=True) for event in answer])
        else:
            answer = answer.model_dump(exclude_none=True)
        contents = [content for step in answer["steps"] for content in step.get("content", ())]
        self.model, self.text = answer["model"], "".join(content.get("text", "") for content in contents)
        calls = [step for step in answer["steps"] if step["type"] == "function_call"]
        self.history += answer["steps"]
        self.history += [{"type": "function_result", "call_id": call["id"], "result": "sunny"} for call in calls]
        return [(call["name"], call["arguments"]) for call in calls]

    @staticmethod
    def _assembled(events):
        if events[-1].get("interaction", {}).get("status", "failed") == "failed":
            raise InteractionFailedError(*(event["error"]["message"] for event in events if "error" in event))
        steps, arguments = [], ""
        for event in events:
            match event:
                case {"step": step}:
                    steps.append(step)
                case {"delta": {"type": "text" | "image"} as content}:
                    steps[-1].setdefault("content", []).append(content)
                case {"delta": {"type": "thought_summary", "content": content}}:
                    steps[-1].setdefault("summary", []).append(content)
                case {"delta": {"type": "arguments_delta", "arguments": piece}}:
                    arguments += piece
                case {"delta": delta} if delta["type"] != "text_annotation_delta":
                    steps[-1] |= delta | {"type": steps[-1]["type"]}
                case {"event_type": "step.stop"} if arguments:
                    steps[-1]["arguments"], arguments = json.loads(arguments), ""
        return events[-1]["interaction"] | {"steps": steps}


CLIENTS = {"claude": Claude, "gemini": Gemini, "responses": Responses, "chat": Chat, "interactions": Interactions}
API_ERRORS = (InteractionFailedError, anthropic.APIError, openai.APIError, genai.errors.APIError)


def answering(*bodies, requests=None):
    """Return an HTTP client that answers with these streams in turn, and appends each request body to `requests`."""
    remaining = list(bodies)

    def answer(request):
        if requests is not None:
            requests.append(request.content)
        return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=remaining.pop(0))

    return httpx2.Client(transport=httpx2.MockTransport(answer))


def next_request(protocol, stream):
    """Return the body that this protocol's SDK sends after it has consumed the stream."""
    client, requests = CLIENTS[protocol](), []
    http = answering(stream, stream, requests=requests)
    client.say("What is the weather?")
    if not client.step("m", "http://127.0.0.1", http):
        client.say("Thanks.")
    client.step("m", "http://127.0.0.1", http)
    return requests[1]


def replayed(upstream, client, raw, model=None):
    """Return the body that the upstream receives once the client's SDK has consumed the stream and asked again."""
    request = next_request(client, run(upstream, client, raw)[0])
    return json.loads(
        translate_request(request, client=client, upstream=upstream, model=model or MODELS[upstream]).body
    )
