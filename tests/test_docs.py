"""The examples in the README and docs/, with fixtures in the place of the vendors' servers."""

import re
import shlex
import tomllib

import httpx
import pytest
from starlette.testclient import TestClient

from streamsig import cli
from streamsig.gateway.upstreams import serves
from streamsig.http import load_config
from streamsig.testing import Answer, ReplayTransport
from tests.support.http import HELLO
from tests.support.reading import FOLDER, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
VENDORS = {"api.anthropic.com": "claude", "generativelanguage.googleapis.com": "gemini", "api.openai.com": "responses"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(encoding="utf-8"), re.M | re.S)


def pages_with(language):
    """test_frameworks.py runs the page on frameworks, which needs their packages."""
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if blocks(p, language) and p.name != "clients.md"], ids=lambda page: page.name
    )


@pytest.fixture(autouse=True)
def in_the_checkout_with_fake_vendors(monkeypatch):
    def vendor(request):
        return ReplayTransport(FOLDER / VENDORS[request.url.host] / "thinking-tools.sse")

    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lambda _, sent: vendor(sent).handle_request(sent))
    monkeypatch.setattr(
        httpx.AsyncHTTPTransport, "handle_async_request", lambda _, sent: vendor(sent).handle_async_request(sent)
    )
    for name in ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "made-up")


@pages_with("python")
def test_python_prints_what_the_page_shows(page, capsys):
    """A block that prints nothing, such as a definition, has no text block."""
    names, printed = {}, []
    for code in blocks(page, "python"):
        exec(compile(code, page.name, "exec"), names)
        printed.append(capsys.readouterr().out)
    assert list(filter(None, printed)) == blocks(page, "text")


@pages_with("console")
def test_commands_print_what_the_page_shows(page, capsys):
    for block in blocks(page, "console"):
        command, _, shown = block.partition("\n")
        assert cli.main(shlex.split(command.removeprefix("$ streamsig"))) == 0
        assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), capsys.readouterr().out)


def test_every_other_command_runs_as_far_as_listening(monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "made-up")
    monkeypatch.setattr("uvicorn.Server.run", lambda _, sockets: sockets[0].close())
    monkeypatch.setattr("gc.freeze", lambda: None)
    script = "".join(block for page in PAGES for block in blocks(page, "sh"))
    commands = re.findall(r"(?:^|bin/)streamsig (.*)", script, re.M)
    assert len(commands) >= 5
    for command in (command for command in commands if not command.startswith("run ")):  # `run` would start an agent
        assert cli.main(shlex.split(command) + ["--port", "0"] * command.startswith("serve")) == 0, command


def test_the_company_gateway_checks_keys_and_falls_back(monkeypatch):
    def send(_, request):
        is_down = request.url.host == "api.anthropic.com"
        answer = Answer(b"Overloaded", status=529) if is_down else FOLDER / "gemini/thinking-tools.sse"
        return ReplayTransport(answer).handle_async_request(request)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", send)
    names = {}
    exec(next(code for code in blocks(ROOT / "docs/gateway.md", "python") if "key-of-sales" in code), names)
    with TestClient(names["app"]) as client:
        assert client.post("/llm/v1/messages", json=HELLO, headers={"x-api-key": "a-guess"}).status_code == 401
        assert client.post("/llm/v1/messages", json=HELLO, headers={"x-api-key": "key-of-sales"}).is_success
        assert '{kind="output",model="gemini-3.1-pro-preview",team="sales"}' in client.get("/metrics").text


def test_the_configurations_load(tmp_path):
    tables = [block for page in PAGES for block in blocks(page, "toml")]
    codex = next(tomllib.loads(block) for block in tables if "model_provider" in block)
    assert codex["model_provider"] in codex["model_providers"]
    routing = blocks(ROOT / "docs/gateway.md", "toml")[-1]
    (tmp_path / "routing.toml").write_text(routing)
    config = load_config(tmp_path / "routing.toml")
    assert [serves(upstream, "fast") for upstream in config.upstreams] == [False, True, True, True]
    assert config.upstreams[-1].search and config.upstreams[-2].small_model == "deepseek-flash"
    assert config.traits == {"deepseek-*": {"max_output_tokens": 32000}}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text(encoding="utf-8").lower(), anchor
