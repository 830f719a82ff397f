"""Signatures by their shape. Every sample is built here, field by field."""

import base64

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsig import SignatureError, inspect_signature, signature
from streamsig.provenance import claude_shape, gemini_shape, gpt_shape
from tests.support.signatures import UUID, b64, cais, claude, field, gemini, gpt, message, noise, shapeless, vertex


@pytest.mark.parametrize(
    ("channel", "expected"),
    [
        ({}, ("routing_class_11", "infra_default", "compact_schema", "legacy_default_group")),
        ({2: 1}, ("routing_class_11", "infra_aws", "compact_schema", "legacy_aws_group")),
        ({2: 2}, ("routing_class_11", "infra_google", "compact_schema", "legacy_vertex_proxy")),
        ({2: 3}, ("routing_class_11", "infra_unknown", "compact_schema", None)),
        ({1: 12, 6: b"claude-x"}, ("routing_class_12", "infra_default", "extended_model_tagged_schema", None)),
        ({1: 16, 7: 1}, ("unknown", "infra_default", "unknown", None)),
        ({1: 7, 3: None, 5: None, 99: b"unknown"}, ("unknown", "infra_default", "unknown", None)),
    ],
)
def test_claudes_four_dimensions(channel, expected):
    found = claude_shape.parse(claude(channel=channel))
    assert (found.routing_class, found.infrastructure_class, found.schema_features, found.legacy_route_hint) == expected
    assert inspect_signature(claude(channel=channel)).provider == "claude"


def test_claudes_forms():
    e_form = claude(channel={2: 2})
    r_form = b64(e_form)
    assert (e_form[0], r_form[0]) == ("E", "R")
    for value in (e_form, r_form, f" claude#{e_form}\n", f"group#{r_form}"):
        assert (claude_shape.to_e_form(value), claude_shape.to_r_form(value)) == (e_form, r_form)
        assert claude_shape.antigravity_form(value) == r_form and inspect_signature(value).provider == "claude"
    assert claude_shape.parse(r_form).legacy_route_hint == "legacy_vertex_direct"
    assert claude_shape.antigravity_form(cais()) is claude_shape.antigravity_form(gemini()) is None


def test_the_last_of_a_repeated_field_wins():
    assert claude_shape.parse(b64(field(2, field(1, field(1, 11) + field(1, 12))) + field(3, 1))).channel_id == 12


@pytest.mark.parametrize(
    ("value", "passes"),
    [
        ("", 0),
        ("Xabc", 0),
        ("E!!!", 1),
        ("Eg", 1),
        (b64("E!!!"), 1),
        (b64("Gabc"), 1),
        (b64(b"\x10a"), 2),
        (gemini(), 3),
        (claude(channel={1: None}), 3),
        (claude()[:-8], 3),
        (claude(), 4),
    ],
)
def test_claudes_depths(value, passes):
    for number, depth in enumerate(("prefix", "base64", "basic", "strict")):
        if number < passes:
            claude_shape.validate(value, depth)
        else:
            with pytest.raises(SignatureError):
                claude_shape.validate(value, depth)


def test_cais_fields():
    found = inspect_signature(cais())
    expected = {
        "envelope_version": 2,
        "channel_id": 16,
        "channel_version": 2,
        "signature_bytes": 64,
        "model": "claude-opus-5",
        "block_kind": "thinking",
        "context_id": UUID.decode(),
    }
    assert (found.provider, found.envelope) == ("claude", "CAIS") and expected.items() <= found.details.items()
    sparse = cais(channel={1: 14, 3: None, 7: None, 8: b"other", 11: None}, top={1: 3, 3: None})
    assert claude_shape.parse(sparse).envelope_version == 3


@pytest.mark.parametrize(
    "channel", [{1: None}, {5: None}, {5: b""}, {6: None}, {6: b"gpt-5"}, {3: b"x"}, {7: b"x"}, {8: 1}, {11: 1}]
)
def test_what_cais_requires(channel):
    with pytest.raises(SignatureError):
        claude_shape.parse(cais(channel=channel))
    assert inspect_signature(cais(channel=channel)).provider == "unknown"


@pytest.mark.parametrize(
    ("value", "provider", "envelope", "body"),
    [
        (gemini(), "gemini", "field_2", "opaque"),
        (gemini().rstrip("=").replace("+", "-").replace("/", "_"), "gemini", "field_2", "opaque"),
        (b64(field(2, field(1, message({1: 5, 2: noise(0, 40)})))), "gemini", "field_2", "opaque"),
        (b64(field(2, field(1, UUID))), "gemini", "field_2", "uuid"),
        (vertex(), "gemini", "repeated_field_1", "opaque"),
        (b64(field(1, b"\x01abc")), "gemini", "repeated_field_1", "opaque"),
        (b64(UUID), "unknown", "bare_uuid", "uuid"),
        (b64(b"\x01" + noise(0, 50)), "unknown", None, None),
        (b64(field(2, field(1, b"\x01abc")) + field(3, 1)), "unknown", None, None),
        (b64(field(2, field(1, b"\x01a") + field(1, b"\x01b"))), "unknown", None, None),
        (b64(field(2, field(1, b"\x02abc"))), "unknown", None, None),
    ],
)
def test_geminis_envelopes(value, provider, envelope, body):
    found = inspect_signature(value)
    assert (found.provider, found.envelope, found.details.get("body")) == (provider, envelope, body)


def test_the_raw_shape_is_reported_only_for_a_value_known_to_be_geminis():
    raw = b64(b"\x01" + noise(0, 50))
    assert inspect_signature(raw, as_gemini=True).envelope == inspect_signature("gemini-next:" + raw).envelope == "raw"
    assert gemini_shape.parse(cais()).envelope == "unknown"


@pytest.mark.parametrize("sentinel", signature.SENTINELS)
def test_sentinels(sentinel):
    assert inspect_signature(sentinel).provider == inspect_signature(b64(sentinel)).provider == "gemini_bypass"


def test_fernet():
    assert inspect_signature(gpt()).provider == "gpt" and gpt_shape.parse(gpt(blocks=2)).ciphertext_bytes == 32
    for value in (gpt(blocks=0), gpt()[:-8], gpt()[:9] + "+" + gpt()[10:]):
        assert inspect_signature(value).provider == "unknown"


def test_carriers_are_seen_through():
    entry = base64.urlsafe_b64encode(b'{"data":"%b"}' % gpt().encode()).decode()
    carriers = {
        f"claude:{claude()}": "claude",
        f"gemini:{b64(claude())}": "claude",
        f"responses:rs_1:{gpt()}": "gpt",
        f"chat:{entry}": "gpt",
        "chat:": "unknown",
    }
    assert {value: inspect_signature(value).provider for value in carriers} == carriers
    pack = inspect_signature(b64(f'streamsig:[["chat:","a"],["gemini-next:{gemini()}",""]]'))
    assert (pack.provider, pack.carrier, [block.carrier for block in pack.blocks]) == (
        "gemini",
        "pack",
        ["chat:", "gemini-next:"],
    )


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (None, "not a string"),
        (" ", "empty"),
        ("not base64!", "not base64"),
        ("\ud83dé", "not base64"),
        (b64(b"\x12" + b"\xff" * 99), "longer than ten bytes"),
        (b64(b"\x12\xff\xff\xff\xff\x0f"), "past the end"),
        (b64(b"\x12\x00" * 2_000_000), "more than 50000"),
        ("E" * (32 * 2**20 + 4), "over the limit"),
        (shapeless(), "no envelope"),
        (b64("streamsig:[["), "damaged"),
        ("chat:e30", "no signature"),
    ],
    ids=lambda value: str(value)[:20].encode("ascii", "replace").decode(),
)
def test_bad_input_gets_a_reason(value, reason):
    found = inspect_signature(value)
    assert found.provider == "unknown" and reason in found.reason and len(repr(found)) < 300


@st.composite
def damaged(draw):
    data = bytearray(base64.b64decode(draw(st.sampled_from([claude(), cais(), b64(claude()), gemini(), vertex()]))))
    for _ in range(draw(st.integers(0, 3))):
        data[draw(st.integers(0, 40))] = draw(st.integers(0, 255))
    return b64(bytes(data[: draw(st.integers(0, 300))]))


@settings(max_examples=400)
@given(
    st.sampled_from(["", "claude:", "gemini:", "chat:", "responses:", "c3RyZWFtc2lnO", "gAAAA", "#"]),
    damaged() | st.text() | st.binary().map(b64),
)
def test_no_input_crashes_inspection_or_the_policy(prefix, value):
    found = inspect_signature(prefix + value)
    assert found.provider != "unknown" or found.reason
    for target in (
        signature.Target.of("claude"),
        signature.Target.of("gemini", "claude-sonnet-4-6"),
        signature.Target.of("chat"),
    ):
        assert signature.decide(prefix + value, target, provenance="claude").reason
