"""Other transcoders, each through the streaming path that it documents, from SSE bytes to SSE bytes."""

import asyncio
import json
import os
from functools import cache
from importlib.util import find_spec

import httpx

QUESTION = [{"role": "user", "content": "Hi"}]


def parsed(chunks):
    """Yield parsed events, which the peers need, with the simplest framing that works for any chunking."""
    rest = b""
    for chunk in chunks:
        *frames, rest = (rest + chunk.replace(b"\r\n", b"\n")).split(b"\n\n")
        for frame in frames:
            if (data := frame.partition(b"data: ")[2]).startswith(b"{"):
                yield json.loads(data)


def framed(event):
    return b"data: %b\n\n" % json.dumps(event).encode()


def rosetta(upstream, client, chunks):
    from llm_rosetta.pipeline import ConversionPipeline

    names = {"claude": "anthropic", "gemini": "google", "responses": "openai_responses", "chat": "openai_chat"}
    history = {"gemini": {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}, "responses": {"input": QUESTION}}
    pipeline = ConversionPipeline(names[client], names[upstream])
    pipeline.convert_request({"model": "m", "max_tokens": 9} | history.get(client, {"messages": QUESTION}))
    processor = pipeline.create_stream_processor()
    return [framed(made) for event in parsed(chunks) for made in processor.process_chunk(event)]


def linguafranca(upstream, client, chunks):
    import linguafranca

    names = linguafranca.FormatName
    formats = {
        "claude": names.ANTHROPIC_MESSAGES,
        "responses": names.OPEN_RESPONSES,
        "chat": names.OPENAI_CHAT_COMPLETIONS,
    }
    if upstream not in formats or client not in formats:
        raise NotImplementedError("it has no Gemini")
    made = linguafranca.convert_response_stream_json(
        parsed(chunks), source_format=formats[upstream], target_format=formats[client]
    )
    return list(map(framed, made))


@cache
def _litellm():
    """LiteLLM makes the HTTP call itself, so the transports under it are replaced by one that answers from memory."""
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    import litellm

    litellm.disable_aiohttp_transport = litellm.suppress_debug_info = True
    answer = []

    async def body():
        for chunk in answer:
            yield chunk

    for library in [httpx, *([__import__("httpx2")] if find_spec("httpx2") else [])]:

        async def respond(self, request, library=library):
            return library.Response(200, headers={"content-type": "text/event-stream"}, content=body())

        library.AsyncHTTPTransport.handle_async_request = respond
    return litellm, answer, asyncio.new_event_loop()


def lite(upstream, client, chunks):
    litellm, answer, loop = _litellm()
    answer[:] = chunks
    models = {
        "claude": "anthropic/claude-sonnet-4-5",
        "gemini": "gemini/gemini-3-pro-preview",
        "responses": "openai/responses/gpt-5",
        "chat": "deepseek/deepseek-chat",
    }
    model = "openai/gpt-5" if (upstream, client) == ("responses", "claude") else models[upstream]
    common = {"model": model, "api_key": "unused", "api_base": "http://127.0.0.1:9"}

    async def run():
        if client == "chat":
            made = await litellm.acompletion(messages=QUESTION, stream=True, **common)
        elif client == "responses":
            made = await litellm.aresponses(input="Hi", stream=True, **common)
        elif client == "claude":
            made = await litellm.anthropic.messages.acreate(messages=QUESTION, max_tokens=9, stream=True, **common)
        else:
            from litellm.google_genai import agenerate_content_stream

            made = await agenerate_content_stream(contents=[{"role": "user", "parts": [{"text": "Hi"}]}], **common)
        return [
            event if isinstance(event, bytes) else b"data: %b\n\n" % event.model_dump_json().encode()
            async for event in made
        ]

    return loop.run_until_complete(run())


_ALL = {
    "llm-rosetta": ("llm_rosetta", rosetta),
    "martian-linguafranca": ("linguafranca", linguafranca),
    "litellm": ("litellm", lite),
}
INSTALLED = {name: run for name, (module, run) in _ALL.items() if find_spec(module)}
