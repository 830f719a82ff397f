"""Hooks and key functions that wait hold none of the app's threads, and credentials obey the timeout."""

import logging
import threading
from contextvars import ContextVar

import anyio
import anyio.to_thread
import httpx
import pytest

from streamsig.http import AsyncTransport, Proxy, Upstream
from tests.support.gateways import FORMS, Gateway, fine
from tests.support.http import HELLO

URL = "http://127.0.0.1:9/v1"


@pytest.fixture
def stalled():
    """A key function that waits until the test has ended."""
    ended = threading.Event()
    yield lambda: ended.wait(20) and "late"
    ended.set()


@pytest.mark.anyio
@pytest.mark.parametrize("name", ["watch", "edit"])
async def test_more_hooks_than_the_app_has_threads_wait_at_once(name):
    anyio.to_thread.current_default_thread_limiter().total_tokens = 2
    waiting, all_wait = [], anyio.Event()

    async def hook(event):
        waiting.append(event)
        if len(waiting) == 5:
            all_wait.set()
        await all_wait.wait()
        return await anyio.to_thread.run_sync(lambda: [event])

    gateway = Gateway(Upstream("chat", URL), lambda _: fine(), "proxy", **{name: hook})
    with anyio.fail_after(10):
        async with anyio.create_task_group() as tasks:
            for _ in range(5):
                tasks.start_soon(gateway.ask_async)
    assert [report.stop_reason for report in gateway.reports] == ["end"] * 5


@pytest.mark.anyio
@pytest.mark.parametrize("build", [AsyncTransport, lambda *args, **more: httpx.ASGITransport(Proxy(*args, **more))])
async def test_a_client_that_leaves_during_a_hook_is_no_fault_of_the_hook(build, caplog):
    reports, mock = [], httpx.MockTransport(lambda _: fine())

    async def watch(_event):
        scope.cancel()
        await anyio.sleep(20)

    transport = build(Upstream("chat", URL), transport=mock, watch=watch, on_finish=reports.append)
    with anyio.fail_after(10), anyio.CancelScope() as scope:
        await httpx.AsyncClient(transport=transport).post("http://localhost/v1/messages", json=HELLO)
    assert len(reports) == 1 and reports[0].failures == []
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.ERROR] == []


@pytest.mark.anyio
async def test_a_stalled_key_function_takes_no_thread_from_the_app_or_another_upstream(stalled, monkeypatch):
    monkeypatch.setattr("streamsig.http.threads._THREADS_PER_OWNER", 2)
    upstreams = [Upstream("chat", URL, api_key=stalled, match="sick"), Upstream("chat", URL, api_key=lambda: "key")]
    gateway = Gateway(upstreams, lambda _: fine(), "proxy")
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(lambda: gateway.ask_async(model="sick"))
        await anyio.wait_all_tasks_blocked()
        with anyio.fail_after(10):
            assert (await gateway.ask_async()).is_success
        assert anyio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
        tasks.cancel_scope.cancel()


class StalledLogin:
    valid = False

    def __init__(self, wait):
        self.get_frozen_credentials, self.refresh = wait, lambda _: wait()


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("source", ["function", "bedrock", "vertex"])
def test_credentials_that_stall_time_out_and_fall_back(stalled, form, source):
    cloud = {"provider": source, "region": "eu-west-1", "project": "p", "credentials": StalledLogin(stalled)}
    slow = Upstream("claude", name="slow", timeout=0.05, **({"api_key": stalled} if source == "function" else cloud))
    gateway = Gateway([slow, Upstream("chat", URL, fallback=True)], lambda _: fine(), form)
    assert "Fine." in gateway.ask().text
    [failed] = gateway.reports[0].failures
    assert failed.error.kind == "timeout" and failed.error.message.endswith("timed out. Upstream: slow")


def test_an_async_key_function_obeys_the_gateways_timeout():
    async def key():
        await anyio.sleep(20)

    gateway = Gateway(Upstream("chat", URL, api_key=key), lambda _: fine(), "proxy", timeout=0.05)
    assert gateway.ask().status_code == 504


@pytest.mark.parametrize("form", FORMS)
def test_a_key_function_sees_the_callers_context(form):
    key = ContextVar("key")
    key.set("the-callers-key")
    gateway = Gateway(Upstream("chat", URL, api_key=key.get), lambda _: fine(), form)
    gateway.ask()
    assert gateway.sent[0].headers["authorization"] == "Bearer the-callers-key"
