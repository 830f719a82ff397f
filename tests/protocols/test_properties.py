"""Any valid turn, encoded in a protocol and decoded again, keeps its meaning at any chunking."""

import json

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from streamsig import Decoder, Encoder, TruncatedError
from streamsig import events as ev
from streamsig.provenance.packing import is_pack, unpack
from streamsig.signature import CLAUDE, CLAUDE_REDACTED, GEMINI, GEMINI_NEXT, RESPONSES, Carried
from tests.support.cuts import CUTS, cut
from tests.support.streams import PROTOCOLS

DELTAS = st.lists(st.text('ab "\\\n\r\u2028é😀{', min_size=1, max_size=5), min_size=1, max_size=3)
SIGNATURES = st.sampled_from(["QUJD", "+/+/", "U2ln"])


BLOCKS = st.one_of(
    st.tuples(st.just("text"), DELTAS),
    st.tuples(st.just("call"), st.dictionaries(st.text(max_size=3), st.integers() | st.text(max_size=4), max_size=2)),
    st.tuples(st.just("signed call"), SIGNATURES),
    st.tuples(
        st.just("reasoning"), DELTAS | st.just([]), st.builds(Carried, st.sampled_from([CLAUDE, GEMINI]), SIGNATURES)
    ),
    st.tuples(
        st.just("reasoning"),
        DELTAS | st.just([]),
        st.builds(Carried, st.just(RESPONSES), SIGNATURES, st.just("rs_a:b")),
    ),
    st.tuples(st.just("reasoning"), st.just([]), st.builds(Carried, st.just(CLAUDE_REDACTED), SIGNATURES)),
)


@st.composite
def turns(draw):
    turn, reason = [ev.Start("id", "model")], "end"
    for number, (kind, content, *carried) in enumerate(draw(st.lists(BLOCKS, max_size=6))):
        if kind == "text":
            turn += [ev.TextStart(), *map(ev.TextDelta, content), ev.TextEnd()]
        elif kind == "reasoning":
            turn += [ev.ReasoningStart(), *map(ev.ReasoningDelta, content), ev.ReasoningEnd(*carried)]
        else:
            if kind == "signed call":
                turn.append(ev.PartSignature(Carried(GEMINI_NEXT, content), "call", f"c{number}"))
            arguments, reason = json.dumps(content if kind == "call" else {}), "tool_calls"
            turn += [
                ev.CallStart(f"c{number}", "f"),
                ev.ArgumentsDelta(arguments[:1]),
                ev.ArgumentsDelta(arguments[1:]),
                ev.CallEnd(),
            ]
    usage = ev.Usage(1000, 50, draw(st.integers(0, 1000)), 0, draw(st.integers(0, 50)))
    return [*turn, ev.Finish(draw(st.sampled_from([reason, "length", "filter"])), usage)]


def meaning(turn):
    """Return the blocks in order with their signatures, in a form that is the same for every protocol."""
    blocks, words = [], ""
    for event in turn:
        match event:
            case ev.TextDelta(text):
                blocks += [("character", character) for character in text]
            case ev.ReasoningDelta(text) | ev.ArgumentsDelta(text):
                words += text
            case ev.ReasoningEnd(carried) | ev.PartSignature(carried):
                value = carried.signature
                held = unpack(value) if is_pack(value) else [(Carried.parse(value) or carried, words)]
                blocks, words = blocks + [block for block in held if block[0].signature], ""
            case ev.CallStart(call_id, name):
                blocks.append((call_id, name))
            case ev.CallEnd():
                blocks, words = [*blocks, json.loads(words)], ""
            case ev.Finish(reason, usage):
                blocks.append((reason, usage))
    return blocks


def decoded(protocol, chunks):
    decoder = Decoder(protocol)
    return [event for chunk in chunks for event in decoder.feed(chunk)] + decoder.close()


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(max_examples=150)
@given(turns(), CUTS)
def test_a_turn_keeps_its_meaning(protocol, turn, positions):
    assume(protocol != "interactions" or turn[-1].reason != "filter")  # it has one status for every kind of cut
    raw = b"".join(map(Encoder(protocol).encode, turn))
    assert meaning(decoded(protocol, cut(raw, positions))) == meaning(turn)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@given(turns(), st.integers(0, 10**6))
def test_a_turn_cut_before_its_end_fails(protocol, turn, position):
    raw = b"".join(map(Encoder(protocol).encode, turn)).removesuffix(b"data: [DONE]\n\n")
    raw = raw.removesuffix(b"event: done\n").rstrip()
    *earlier, last = decoded(protocol, [raw[: position % len(raw)]])
    assert isinstance(last.error, TruncatedError)
    assert not any(isinstance(event, ev.Finish) for event in earlier)
