"""`streamsig check`, against synthetic upstreams."""

import json
import re
import ssl

import pytest

from streamsig import cli, protocols
from tests.support import streams
from tests.support.hosts import Host, error
from tests.support.streams import MODELS, Say, Use
from tests.support.upstreams import FakeUpstream

KEY = "sk-made-up-key-of-the-check"
CALL = [("weather", {"city": "Lima"})]


@pytest.fixture(autouse=True)
def with_a_key(monkeypatch):
    monkeypatch.setenv("MINE", KEY)
    monkeypatch.setattr("httpx.create_ssl_context", lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))  # it is slow


def answering(answer):
    """Return a host that has no free pages, and gives `answer` the path and body of each paid request."""
    return Host(
        other=lambda handler: answer(handler.path.partition("?")[0], handler.body) if handler.body else (404, b"")
    )


def signing(protocol, forgets=False):
    """Each conversation has a fake of its own. With `forgets`, it rejects the signatures that it issued."""
    fakes = []

    def answer(path, raw):
        if b"18 degrees" not in raw:
            fakes.append(FakeUpstream(protocol, [CALL]))
        elif forgets:
            fakes[-1].issued.clear()
        return fakes[-1].answer(path, raw)

    return answering(answer), fakes


@pytest.fixture
def check(capsys):
    def check(host, *options, protocol="chat"):
        """Return the status, the output, and each client's cells."""
        one = "--upstream", protocol, "--base-url", host.url, "--model", MODELS[protocol], "--key-env", "MINE"
        with host:
            status = cli.main(["check", *(() if "--config" in options else one), *options])
        out, err = capsys.readouterr()
        assert "paid requests" in out.splitlines()[0] and KEY[:8] not in out and not err
        rows = [re.split(r"\s{2,}", line) for line in out.splitlines()]
        return status, out, {row[0]: row[1:] for row in rows if row[0] in protocols.NAMES}

    return check


@pytest.mark.parametrize("protocol", protocols.NAMES)
def test_every_client_brings_the_signature_home(protocol, check):
    host, fakes = signing(protocol)
    status, out, rows = check(host, protocol=protocol)
    assert {name: row[:3] for name, row in rows.items()} == {
        name: ["ok", "1 of 1 home", "0"] for name in protocols.NAMES
    }, out
    assert status == 0 and [len(fake.requests) for fake in fakes] == [2] * 5
    for fake in fakes:
        assert protocol == "chat" or re.search("thinking|effort", json.dumps(fake.requests[0]))  # Grok takes no effort
        fake.assert_every_signature_came_back()
    spent = sum(int(row[3].replace(",", "")) for row in rows.values())
    assert spent and f"They spent {spent:,} tokens in" in out


@pytest.mark.parametrize("protocol", ["claude", "gemini", "responses", "chat"])
def test_a_rejected_signature_fails_though_a_mend_gets_an_answer(protocol, check):
    host, fakes = signing(protocol, forgets=True)
    status, out, rows = check(host, protocol=protocol)
    assert all(fake.refusals and len(fake.requests) == 2 for fake in fakes)
    assert status == 1 and [row[:2] for row in rows.values()] == [["FAILED", "0 of 1 home"]] * 5
    assert "only without its signatures" in out and "Mended at " in out


def test_an_error_that_quotes_secrets_can_be_pasted(check):
    fake = FakeUpstream("claude", [CALL] * 5)

    def answer(path, raw):
        words = f"No.\x1b[2J\n{KEY} {list(fake.issued)[-1:]}"
        return error(402, words) if b"18 degrees" in raw else fake.answer(path, raw)

    status, out, _ = check(answering(answer), protocol="claude")
    assert status == 1 and "FAILED: No." in out and "\x1b" not in out
    assert len(fake.issued) == 5 and not any(signature[:8] in out for signature in fake.issued)


def test_a_mend_that_keeps_the_signatures_is_shown_and_passes(check):
    host, _ = signing("chat")
    usual, refusal = host.other, error(400, "Unrecognized request argument supplied: stream_options")
    host.other = lambda handler: refusal if b"stream_options" in handler.body else usual(handler)
    status, out, rows = check(host)
    assert status == 0 and rows["claude"][:3] == ["ok", "1 of 1 home", "1"] and "Mended at " in out, out


@pytest.mark.parametrize(
    ("forced", "last", "wanted", "words"),
    [
        ([Use("a", *CALL[0])], [Say("Sunny.")], 0, "only when forced"),
        ([Say("No.")], [], 1, "made no call"),
        ([Use("a", *CALL[0])], [], 1, "is empty"),
    ],
)
def test_a_model_that_does_not_call_is_forced(forced, last, wanted, words, check):
    def answer(_, raw):
        is_forced = json.loads(raw).get("tool_choice") == "required"
        return 200, streams.stream("chat", last if b"18 degrees" in raw else forced if is_forced else [Say("No.")])

    status, out, _ = check(answering(answer))
    assert status == wanted and out.count(words) == 1 and ("issued no signature" in out) == (not wanted), out


def test_a_wrong_key_costs_nothing(check):
    host = Host(other=error(401, f"Incorrect API key provided: {KEY}"))
    status, out, _ = check(host)
    assert status == 1 and "rejects the key in MINE" in out and host.paths == ["/v1/models"]


@pytest.mark.parametrize(
    ("options", "wanted", "headings"),
    [
        ((), 1, ["one at broken", "two at spare"]),
        (("--model", "x-ai/grok-4"), 0, ["x-ai/grok-4 at any", "two at spare"]),
    ],
)
def test_each_upstream_of_a_file_is_checked_alone(options, wanted, headings, check, tmp_path):
    host, _ = signing("chat")
    host.pages["/broken/chat/completions"] = error(503, "Overloaded")
    rows = [("broken", "one", 'match = "one"'), ("any", "", 'match = "x-ai/*"'), ("spare", "two", "fallback = true")]
    tables = [
        f'[[upstream]]\nprotocol = "chat"\nname = "{name}"\nbase_url = "{host.url}/{name}"\n{more}\n'
        + (f'model = "{model}"\n' if model else "")
        for name, model, more in rows
    ]
    (tmp_path / "routes.toml").write_text("".join(tables))
    status, out, _ = check(host, "--config", str(tmp_path / "routes.toml"), *options)
    assert (status, re.findall("^(.*), over chat$", out, re.M)) == (wanted, headings)
    assert ("Not checked: any names no model" in out) == (not options)


def test_the_check_needs_a_model(capsys):
    assert cli.main(["check", "--upstream", "chat", "--base-url", "http://127.0.0.1:9"]) == 1
    assert "give --model" in capsys.readouterr().err
