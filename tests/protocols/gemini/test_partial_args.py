"""Gemini's streamed arguments, `partialArgs`."""

import pytest

from streamsig import LimitError, Limits, MalformedError
from tests.support.reading import run, seen_by
from tests.support.streams import gemini_turn, sse


def partial(*arguments, stop="STOP", closes=True):
    parts = [
        {"functionCall": {"partialArgs": [{"jsonPath": path} | value], "willContinue": True}}
        for path, value in arguments
    ]
    return sse(
        *gemini_turn(
            {"functionCall": {"name": "f", "willContinue": True}}, *parts, *[{"functionCall": {}}] * closes, stop=stop
        )
    )


def string(text):
    return {"stringValue": text}


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], {}),
        (
            [("$.a", string('"x')), ("$.a", string("\n")), ("$.b", {"boolValue": False}), ("$.c", {"nullValue": None})],
            {"a": '"x\n', "b": False, "c": None},
        ),
        (
            [
                ("$.a[0].x", {"numberValue": 0}),
                ("$.a[0].y[0][0]", string("p")),
                ("$.a[1]", string("")),
                ("$.b.c", {"numberValue": 1.5}),
            ],
            {"a": [{"x": 0, "y": [["p"]]}, ""], "b": {"c": 1.5}},
        ),
        (
            [("$.a", string("x")), ("$.b.c", string("1")), ("$.a", string("y")), ("$.b.d", string("2"))],
            {"a": "xy", "b": {"c": "1", "d": "2"}},
        ),
        ([("$.a[2]", string("x")), ("$.a[0]", string("y"))], {"a": ["y", None, "x"]}),
        ([("$['a.b']", string("x")), ('$["c d"].e-f', string("y"))], {"a.b": "x", "c d": {"e-f": "y"}}),
    ],
)
def test_partial_args_in_any_order(arguments, expected):
    assert seen_by("claude", "gemini", partial(*arguments)).parsed_calls == [("f", expected)]


def test_partial_args_count_as_held_data():
    raw = partial(*((f"$.key{number}", string("x")) for number in range(100)))
    assert "max_held_bytes" in run("gemini", "chat", raw, limits=Limits(max_held_bytes=5000))[1].error.message


def test_partial_args_stream_and_a_cut_one_is_not_closed():
    seen = seen_by("responses", "gemini", partial(("$.a", string("x")), stop="MAX_TOKENS", closes=False))
    assert (seen.calls, seen.closed_calls, seen.stop) == ([["f", '{"a":"x']], 0, "incomplete")


@pytest.mark.parametrize(
    ("paths", "error"),
    [
        (["$.a[999999999999]"], LimitError),
        (["$" + ".a" * 300], LimitError),
        (["a"], MalformedError),
        (["$[0]"], MalformedError),
        (["$.a", "$.a.b"], MalformedError),
    ],
)
def test_bad_partial_args_paths(paths, error):
    assert isinstance(run("gemini", "chat", partial(*((path, string("x")) for path in paths)))[1].error, error)
