"""`wrap` and `awrap` take each library's answer, as the real library gives it from a local server."""

import gc
import gzip
import json
import threading
from contextlib import aclosing

import aiohttp
import anthropic
import botocore.session
import httpx
import openai
import pytest
import requests
from google import genai
from google.genai import types

from streamsig import UsageError, translate_request
from streamsig.http import awrap, wrap
from tests.support import event_stream
from tests.support.http import HELLO
from tests.support.reading import payloads, read, run
from tests.support.streams import Say, chat_chunk, signed_turn, sse, stream
from tests.support.upstreams import Server

pytestmark = pytest.mark.anyio
KEY = "made-up-key-0123456789"
ASKED = {"model": "m", "messages": HELLO["messages"]}
SLOW_DOWN = {"type": "error", "error": {"type": "rate_limit_error", "code": 429, "message": f"Slow down, {KEY}"}}
TO_CHAT = {"upstream": "claude", "client": "chat"}
CLAUDE_HELLO = stream("claude", [Say("Hello from the upstream.")], size=4)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def server():
    with Server(behave=print) as server:
        yield server


@pytest.fixture(scope="module")
def sources(server):
    """Return the functions that open each source. Those whose name starts with `async` take aiohttp's session."""
    sdk, auth = {"api_key": KEY, "base_url": server.url, "max_retries": 0}, {"x-api-key": KEY}
    claude, gpt = anthropic.Anthropic(**sdk), openai.OpenAI(**sdk)
    google = genai.Client(api_key=KEY, http_options={"base_url": server.url})
    aws = botocore.session.Session().create_client(
        "bedrock-runtime", "us-east-1", endpoint_url=server.url, aws_access_key_id="a", aws_secret_access_key="b"
    )

    def passed_on(events):
        with events:
            yield from events

    async def async_events(_):
        async def events():
            client = openai.AsyncOpenAI(**sdk)
            async with client, await client.responses.create(model="m", input="Hi", stream=True) as opened:
                async for event in opened:
                    yield event

        return events()

    return {
        "requests": lambda: requests.post(server.url, b"{}", headers=auth, stream=True),
        "async_aiohttp": lambda session: session.post(server.url, data=b"{}", headers=auth),
        "anthropic": lambda: claude.messages.create(**HELLO),
        "anthropic_helper": lambda: claude.messages.stream(**ASKED, max_tokens=9).__enter__(),
        "anthropic_events": lambda: passed_on(claude.messages.create(**HELLO)),
        "openai_helper": lambda: gpt.chat.completions.stream(**ASKED).__enter__(),
        "openai_chunks": lambda: passed_on(gpt.chat.completions.create(**ASKED, stream=True)),
        "async_openai_events": async_events,
        "genai": lambda: google.models.generate_content_stream(model="m", contents="Hi"),
        "boto3": lambda: aws.invoke_model_with_response_stream(modelId="m", body=b"{}")["body"],
    }


PROTOCOL_OF = dict.fromkeys(["requests", "anthropic", "anthropic_helper", "anthropic_events", "boto3"], "claude") | {
    "async_aiohttp": "gemini",
    "genai": "gemini",
    "openai_helper": "chat",
    "openai_chunks": "chat",
    "async_openai_events": "responses",
}
every_source = pytest.mark.parametrize("name", PROTOCOL_OF)


async def wrapped(sources, name, client, on_text=lambda: False):
    """Return the stream and its bytes. It leaves early if `on_text` returns True."""
    options, got = {"upstream": PROTOCOL_OF[name], "client": client}, bytearray()

    def has_enough(piece):
        got.extend(piece)
        return read(client, bytes(got)).text and on_text()

    if not name.startswith("async"):
        with wrap(source := sources[name](), **options) as result:
            any(map(has_enough, result))
        return result, bytes(got), source
    async with aiohttp.ClientSession() as session:
        async with (
            awrap(source := await sources[name](session), **options) as result,
            aclosing(aiter(result)) as pieces,
        ):
            async for piece in pieces:
                if has_enough(piece):
                    break
        assert not session.connector._acquired
    return result, bytes(got), source


def sending(server, name, raw, then=lambda handler: handler.chunk(b"")):
    def behave(handler):
        handler.begin(content_type="text/event-stream", set_cookie="account=private", X_Request_Id="req_1")
        handler.chunk(b"".join(event_stream.frames_of(raw)) if name == "boto3" else raw)
        then(handler)

    server.behave = behave


def half_of(protocol):
    raw = stream(protocol, [Say("Hello from the upstream, at some length.")], size=4)
    return raw[: raw.index(b"\n\n", len(raw) // 2) + 2]


@every_source
@pytest.mark.parametrize("is_native", [False, True])
async def test_content_and_signatures_are_those_of_the_raw_bytes(server, sources, name, is_native):
    protocol = PROTOCOL_OF[name]
    client = protocol if is_native else "responses" if protocol == "claude" else "claude"
    sending(server, name, raw := stream(protocol, signed_turn(protocol)))
    result, got, _ = await wrapped(sources, name, client)
    assert read(client, got) == read(client, run(protocol, client, raw)[0]) and result.error is None
    assert b"private" not in got and got.endswith(b"[DONE]\n\n") == (client == "chat")
    assert client != "claude" or got.count(b"event: ") == got.count(b"data: ")


@every_source
async def test_text_comes_at_once_and_leaving_closes_the_connection(server, sources, name):
    closed = threading.Event()
    sending(server, name, half_of(PROTOCOL_OF[name]), lambda handler: (handler.stall(), closed.set()))
    result, _, _source = await wrapped(sources, name, "claude", on_text=lambda: True)
    assert closed.wait(10) and result.error is None


@every_source
@pytest.mark.parametrize("ending", ["cut", "reset", "error"])
async def test_a_bad_ending_is_the_clients_error(server, sources, name, ending):
    has_text, protocol = threading.Event(), PROTOCOL_OF[name]

    def end(handler):
        has_text.wait(10)
        if ending == "error":
            event = sse({"error": SLOW_DOWN["error"]} if protocol == "gemini" else SLOW_DOWN)
            handler.chunk(event_stream.exception("throttlingException", "Slow down") if name == "boto3" else event)
        handler.reset() if ending == "reset" else handler.chunk(b"")

    sending(server, name, half_of(protocol), end)
    result, got, _ = await wrapped(sources, name, "claude", on_text=has_text.set)
    seen = read("claude", got)
    assert seen.text.startswith("Hell") and seen.error and result.error
    assert ending != "error" or ("Slow down" in seen.error["message"] and result.error.kind == "rate_limit")
    assert KEY.encode() not in got or name.endswith(("genai", "_events", "_chunks"))  # parsed events show no request


@pytest.mark.parametrize("name", ["requests", "async_aiohttp"])
async def test_an_http_error_keeps_its_status_and_headers_but_not_the_key(server, sources, name):
    server.behave = lambda handler: handler.reply(429, json.dumps(SLOW_DOWN).encode(), Retry_After="7")
    result, got, _ = await wrapped(sources, name, "chat")
    assert (result.status_code, result.headers["retry-after"]) == (429, "7")
    assert json.loads(got)["error"]["message"] == "Slow down, (the key)"


def test_the_error_of_a_lazy_sdk_is_the_status_if_the_client_asked_for_no_stream(server, sources):
    server.behave = lambda handler: handler.reply(429, json.dumps(SLOW_DOWN).encode(), Retry_After="7")
    turn = translate_request(json.dumps(ASKED).encode(), client="chat", upstream="gemini")
    result = wrap(sources["genai"](), turn=turn)
    assert (result.status_code, result.headers["retry-after"], str(result.error)) == (429, "7", "Slow down, (the key)")


def test_requests_gives_a_gzipped_body_without_chunks_at_once(server, sources):
    def behave(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(half_of("claude")))
        handler.stall()

    server.behave = behave
    with wrap(sources["requests"](), **TO_CHAT) as result:
        assert b"Hell" in next(iter(result))


def test_a_session_of_requests_keeps_its_connection(server):
    def behave(handler):
        handler.close_connection = False
        ports.add(handler.client_address[1])
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        handler.chunk(CLAUDE_HELLO), handler.chunk(b"")

    server.behave, ports = behave, set()
    with requests.Session() as session:
        assert all(list(wrap(session.post(server.url, b"{}", stream=True), **TO_CHAT)) for _ in range(2))
    assert len(ports) == 1


def test_an_sdks_stream_need_not_be_kept(server, sources):
    sending(server, "anthropic", CLAUDE_HELLO)
    result = wrap(sources["anthropic_helper"](), **TO_CHAT)
    gc.collect(0)
    assert read("chat", b"".join(result)).text == "Hello from the upstream."


async def test_a_body_that_was_read_whole_still_works(server):
    sending(server, "", CLAUDE_HELLO)
    async with aiohttp.ClientSession() as session, session.post(server.url, data=b"{}") as response:
        await response.read()
    bodies = [b"".join([piece async for piece in await awrap(response, **TO_CHAT)])]
    bodies.append(b"".join(wrap(requests.post(server.url, b"{}"), **TO_CHAT)))
    assert [read("chat", body).text for body in bodies] == ["Hello from the upstream."] * 2


async def test_a_response_that_is_closed_or_partly_read_is_refused(server, sources):
    sending(server, "", CLAUDE_HELLO)
    with httpx.stream("POST", server.url, content=b"{}") as closed:
        too_early = wrap(closed, **TO_CHAT)
    next(begun := sources["anthropic"]())
    (half_read := sources["requests"]()).raw.read(1)
    next(_kept := (iterated := sources["requests"]()).iter_content(9))
    (shut := sources["requests"]()).close()
    for source in (closed, begun, half_read, iterated, shut):
        with pytest.raises(UsageError, match="is closed, or some of its bytes have been read"):
            wrap(source, **TO_CHAT)
    with pytest.raises(UsageError, match="without `with`"):
        list(too_early)
    async with aiohttp.ClientSession() as session:
        released, half_read = [await sources["async_aiohttp"](session) for _ in range(2)]
        released.release(), await half_read.content.read(1)
        for source in (released, half_read):
            with pytest.raises(UsageError, match="is closed"):
                awrap(source, **TO_CHAT)
    begun.close()


async def test_the_wrong_form_is_named(server, sources):
    sending(server, "", CLAUDE_HELLO)
    with httpx.stream("POST", server.url, content=b"{}") as response, sources["requests"]() as other:
        for source in (response, other, [b""]):
            with pytest.raises(UsageError, match="is sync: use wrap"):
                awrap(source, **TO_CHAT)
    async with aiohttp.ClientSession() as session:
        with pytest.raises(UsageError, match="await this"):
            awrap(opening := sources["async_aiohttp"](session), **TO_CHAT)
        with pytest.raises(UsageError, match="is async: use awrap"):
            wrap(await opening, **TO_CHAT)


@pytest.mark.parametrize(
    "source",
    [None, 7, b"data: {}", "data: {}", {"body": []}, types.GenerateContentResponse(), [7], ["text"], threading.Lock()],
    ids=lambda source: type(source).__name__,
)
def test_anything_else_is_refused_with_what_is_accepted(source):
    with pytest.raises(UsageError, match="httpx, requests or aiohttp"):
        list(wrap(source, **TO_CHAT))


class OwnError(Exception):
    message = body = details = response = "private"


class LiteLLMError(Exception):
    """It has the members of `litellm.RateLimitError`."""

    llm_provider, status_code, message = "gemini", 429, "Slow down"


@pytest.mark.parametrize(
    ("error", "told", "kind"),
    [
        (OwnError("private"), "reading the upstream's stream failed with OwnError", "server"),
        (TimeoutError("private"), "the upstream timed out (TimeoutError)", "timeout"),
        (LiteLLMError(), "Slow down", "rate_limit"),
    ],
)
def test_only_an_sdks_exception_keeps_its_wording(error, told, kind):
    def events():
        yield from payloads(half_of("claude"))
        raise error

    seen = read("chat", b"".join(result := wrap(events(), **TO_CHAT)))
    assert (seen.error["message"], result.error.kind, result.error.__cause__) == (told, kind, error) and seen.text


def test_a_hooks_exception_is_not_taken_for_the_sources():
    with pytest.raises(ZeroDivisionError):
        list(wrap([CLAUDE_HELLO], watch=lambda _: 1 / 0, **TO_CHAT))


def test_done_is_put_back_only_after_a_finish_reason():
    text, finish = chat_chunk({"content": "Hello"}), chat_chunk({}, "stop")
    whole, cut = (wrap(chunks, upstream="chat", client="chat") for chunks in ([text, finish], [text]))
    assert b"".join(whole).endswith(b"[DONE]\n\n") and b"[DONE]" not in b"".join(cut) and cut.error


def test_a_signature_keeps_the_standard_alphabet_and_a_name_stays_in_its_line():
    part = types.Part(function_call={"name": "f", "args": {}}, thought_signature=b"\xfb\xff\xfe")
    chunk = types.GenerateContentResponse(candidates=[{"content": {"parts": [part]}, "finish_reason": "STOP"}])
    for item in (chunk, chunk.model_dump(by_alias=True, exclude_unset=True)):
        assert b"gemini-next:+//+" in b"".join(wrap([item], upstream="gemini", client="claude"))
    odd = [*payloads(CLAUDE_HELLO)[:1], {"type": "a\ndata: b"}, *payloads(CLAUDE_HELLO)[1:]]
    assert read("chat", b"".join(wrap(odd, **TO_CHAT))).text == "Hello from the upstream."


def test_the_end_closes_a_generator_that_has_more():
    def events():
        try:
            yield CLAUDE_HELLO
            yield b"more"
        finally:
            closed.append(True)

    closed, source = [], events()
    list(wrap(source, **TO_CHAT))
    assert closed == [True]
