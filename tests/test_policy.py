"""Where a signature may go, and requests that stay in their own protocol."""

import json

import pytest

from streamsig import RequestError, translate_request
from streamsig.signature import (
    SENTINEL,
    Target,
    check_history,
    decide,
    is_signature_refusal,
    sanitise,
    without_carried_reasoning,
    without_reasoning,
)
from tests.support import rules
from tests.support.clients import next_request
from tests.support.reading import run
from tests.support.signatures import ISSUE, UUID, antigravity, b64, cais, claude, gemini, gpt, shapeless, vertex
from tests.support.streams import CROSS, MODELS, PROTOCOLS, Say, Think, Use, stream
from tests.support.upstreams import REFUSALS

ANTIGRAVITY = Target.of("gemini", "claude-sonnet-4-6", antigravity=True)
ON_GOOGLE = claude(channel={2: 2})


@pytest.mark.parametrize(
    ("value", "provenance", "target", "action", "sent"),
    [
        (shapeless(), "claude", Target.of("claude"), "keep", shapeless()),
        (f"gemini-next:{shapeless()}", None, Target.of("gemini"), "keep", shapeless()),
        (f"responses:rs_1:{shapeless()}", None, Target.of("responses", "grok-4"), "keep", shapeless()),
        (f"claude:{cais()}", None, Target.of("chat", "anthropic/claude-opus-5"), "keep", cais()),
        (vertex(), None, Target.of("gemini"), "keep", vertex()),
        (shapeless(), None, Target.of("claude"), "drop_block", ""),
        (f"claude:{claude()}", None, Target.of("responses"), "drop_block", ""),
        (f"claude:{claude()}", None, Target.of("gemini"), "drop_block", ""),
        (f"claude:{claude()}", None, Target.of("chat", "openai/gpt-5"), "drop_block", ""),
        (f"claude:{claude()}", None, Target.of("chat", "unheard-of"), "drop_block", ""),
        (f"claude:{claude()}", None, Target.of("chat", "kimi-k2"), "drop_signature", ""),
        (f"claude:{claude()}", None, Target.of("claude", "glm-4.6"), "drop_block", ""),
        (gemini(), "claude", Target.of("claude"), "drop_block", ""),
        (gpt(), "responses", Target.of("responses", "grok-4"), "drop_block", ""),
        (gpt(), "gemini", Target.of("gemini"), "drop_signature", ""),
        (f"gemini:{antigravity()}", None, Target.of("gemini"), "drop_block", ""),
        (f"gemini:{antigravity()}", None, ANTIGRAVITY, "keep", antigravity()),
        (f"gemini:{antigravity()}", None, Target.of("claude"), "reencode", ON_GOOGLE),
        (f"group#{antigravity()}", "claude", Target.of("claude"), "reencode", ON_GOOGLE),
        (ON_GOOGLE, "claude", ANTIGRAVITY, "reencode", antigravity()),
        (claude(), "claude", ANTIGRAVITY, "drop_block", ""),
        (f"gemini:{cais()}", None, ANTIGRAVITY, "drop_block", ""),
        (f"gemini:{gemini()}", None, ANTIGRAVITY, "drop_block", ""),
        ("gemini:", None, Target.of("gemini"), "drop_block", ""),
        ("claude:", None, Target.of("claude"), "drop_block", ""),
        ("claude:gemini:abc", None, Target.of("claude"), "drop_block", ""),
        ("gemini-next:not base64!", None, Target.of("gemini"), "drop_signature", ""),
        ("chat:!!", None, Target.of("chat"), "drop_block", ""),
        (SENTINEL, "gemini", Target.of("gemini"), "drop_signature", ""),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_policy(value, provenance, target, action, sent):
    decision = decide(value, target, provenance=provenance)
    assert (decision.action, decision.signature) == (action, sent)
    assert not sent or sent not in repr(decision)


def test_a_first_call_gets_the_sentinel_and_only_the_strict_rule_goes_by_shape():
    target = Target.of("gemini")
    assert decide(f"claude:{claude()}", target, first_call=True).signature == SENTINEL
    for value in (shapeless(), b64(UUID)):
        assert decide(value, target, provenance="gemini", first_call=True).action == "keep"
        assert decide(value, target, provenance="gemini", first_call=True, by_shape=True).action == "sentinel"


def after(upstream, client, signature=None):
    """The client's next request after a step by this upstream."""
    signature = signature or ISSUE[upstream]()
    blocks = [
        Think("why", "" if upstream == "gemini" else signature),
        Say("Looking."),
        Use("call_1", "weather", {}, signature),
    ]
    request = json.loads(next_request(client, run(upstream, client, stream(upstream, blocks))[0]))
    return json.dumps(request | ({} if client == "gemini" else {"model": MODELS[client]})).encode()


@pytest.mark.parametrize(("upstream", "client"), CROSS)
def test_carried_reasoning_is_stripped_and_the_rest_is_acceptable(upstream, client):
    for body in (
        without_carried_reasoning(after(upstream, client), client),
        translate_request(after(upstream, client), client=client, upstream=client, model=MODELS[client]).body,
    ):
        assert rules.CHECKS[client](json.loads(body)) == []
        assert b"Looking." in body and b"sunny" in body


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_protocols_own_reasoning_stays_until_all_is_stripped(protocol):
    body = after(protocol, protocol)
    assert without_carried_reasoning(body, protocol) is None
    assert translate_request(body, client=protocol, upstream=protocol, model=MODELS[protocol]).body == body
    stripped = without_reasoning(body, protocol)
    assert rules.CHECKS[protocol](json.loads(stripped)) == [] and b"why" not in stripped
    assert without_reasoning(stripped, protocol) is None


def test_a_body_without_a_prefix_is_only_scanned():
    assert without_carried_reasoning(b"not JSON") is None
    assert without_carried_reasoning(b'{"input":[{"role":"user","content":"claude: hello"}]}') is None
    assert (
        without_carried_reasoning(b'{"input":[{"type":"reasoning","encrypted_content":"\\u0063laude:S"}]}')
        == b'{"input":[]}'
    )
    with pytest.raises(RequestError, match="malformed JSON"):
        without_carried_reasoning(b'{"claude:')


@pytest.mark.parametrize("protocol", ["claude", "gemini", "responses"])
def test_sanitising_drops_an_unknown_shape_and_nothing_else_does(protocol):
    body = after(protocol, protocol, shapeless())
    assert translate_request(body, client=protocol, upstream=protocol, model=MODELS[protocol]).body == body
    assert rules.CHECKS[protocol](json.loads(sanitise(body, protocol))) == []
    assert sanitise(after(protocol, protocol), protocol) is None


def call(name="f", **fields):
    return {"functionCall": {"name": name}} | fields


def response(name="f", **fields):
    return {"functionResponse": {"name": name, "response": {}}} | fields


def history(*steps):
    contents = [{"role": "user", "parts": [{"text": "Hi"}]}]
    contents += ({"role": "user" if number % 2 else "model", "parts": parts} for number, parts in enumerate(steps))
    return json.dumps({"contents": contents}).encode()


SIGNED = {"thoughtSignature": gemini()}
MISPLACED = {"extra_content": {"google": {"thought_signature": gemini()}}}


def test_sanitising_gemini_neither_deletes_nor_reorders_parts():
    parts = [
        {"thought": True, "text": "a", "thoughtSignature": claude()},
        call(thoughtSignature=cais()),
        call(thoughtSignature=SENTINEL),
        call(**MISPLACED),
    ]
    contents = json.loads(sanitise(history(parts, [response(**SIGNED)]), "gemini"))["contents"]
    assert contents[1]["parts"] == [
        {"thought": True, "text": "a"},
        call(thoughtSignature=SENTINEL),
        call(),
        call(**SIGNED),
    ]
    assert contents[2]["parts"] == [response()]


def test_only_a_given_model_changes_a_native_request():
    body = history([{"thought": True, "text": "a", "thoughtSignature": antigravity()}, call()], [response()])
    assert translate_request(body, client="gemini", upstream="gemini").body == body
    for model, signature in (("gemini-3-pro-preview", {"thoughtSignature": SENTINEL}), ("gemini-2.5-pro", {})):
        turn = translate_request(body, client="gemini", upstream="gemini", model=model)
        assert json.loads(turn.body)["contents"][1]["parts"] == [call(**signature)]
    renamed = translate_request(b'{"model":"a","messages":[],"novel":1}', client="claude", upstream="claude", model="b")
    assert (renamed.body, renamed.transcoder().model) == (b'{"model":"b","messages":[],"novel":1}', "a")


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([[call(**SIGNED), call("g")], [response(), response("g")], [call(thoughtSignature=SENTINEL)]], []),
        (
            [[call(thoughtSignature=SENTINEL), call(thoughtSignature=SENTINEL)]],
            [("contents[1].parts[1].thoughtSignature", "sentinel")],
        ),
        ([[{"text": "a", "thought_signature": SENTINEL}]], [("contents[1].parts[0].thought_signature", "sentinel")]),
        *(
            ([[call(thoughtSignature=bad)]], [("contents[1].parts[0].thoughtSignature", "shape")])
            for bad in ("no base64!", cais(), shapeless(), b64(UUID))
        ),
        ([[{"text": "a", "thoughtSignature": ""}]], [("contents[1].parts[0].thoughtSignature", "shape")]),
        ([[call(), call(**SIGNED)]], [("contents[1].parts[0]", "replay")]),
        ([[call(**SIGNED)], [response(**SIGNED)]], [("contents[2].parts[0]", "replay")]),
        ([[call(**SIGNED), call("g")], [response()]], [("contents[2]", "pairing")]),
        ([[call(**SIGNED)], [response("g")]], [("contents[2].parts[0]", "pairing")]),
        ([[{"functionCall": {"name": "f", "id": "1"}} | SIGNED], [response()]], [("contents[2].parts[0]", "pairing")]),
        ([[call(**SIGNED), response()]], [("contents[1]", "pairing")]),
        ([[{"text": "a"}], [response()]], [("contents[2]", "pairing")]),
        ([[call(**MISPLACED)]], [("contents[1].parts[0]", "compatibility")]),
    ],
)
def test_geminis_five_tiers(steps, expected):
    assert [(finding.path, finding.tier) for finding in check_history(history(*steps), "gemini")] == expected
    enveloped = check_history(b'{"request":%b}' % history(*steps), "gemini")
    assert [finding.path for finding in enveloped] == [f"request.{path}" for path, _ in expected]


def test_a_claude_history_names_message_and_block():
    blocks = [
        {"type": "redacted_thinking", "data": "any"},
        {"type": "thinking", "thinking": "", "signature": claude()[:-8]},
        {"type": "tool_use", "id": "a", "name": "f"},
    ]
    results = [{"type": "tool_result", "tool_use_id": "b"}]
    body = json.dumps(
        {"messages": [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]}
    ).encode()
    found = [(finding.path, finding.tier) for finding in check_history(body, "claude", depth="strict")]
    assert found == [
        ("messages[0].content[1].signature", "shape"),
        ("messages[0]", "pairing"),
        ("messages[1]", "pairing"),
    ]
    assert len(check_history(body, "claude")) == 2


@pytest.mark.parametrize(
    "message",
    [
        *REFUSALS.values(),
        "Function call is missing a thought_signature in functionCall parts.",
        "Thought signature is not valid.",
        "invalid_encrypted_content",
        "messages.1.content.0.thinking.signature: Field required",
        "Invalid `data` in `redacted_thinking` block",
        "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified",
    ],
)
def test_a_refused_signature_is_recognised(message):
    body = json.dumps({"error": {"message": message}}).encode()
    assert is_signature_refusal(400, body) and not is_signature_refusal(500, body)


@pytest.mark.parametrize(
    ("status", "body"), [(400, b"prompt is too long"), (403, b"Invalid request signature"), (400, b"\xff"), (400, b"")]
)
def test_other_refusals_are_not(status, body):
    assert not is_signature_refusal(status, body)
