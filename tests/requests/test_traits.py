"""Every trait holds in every writer, and the traits that can mend a request also hold where it keeps its protocol."""

import json

import pytest

from streamsig import RequestError, Traits, protocols
from streamsig.models import with_changes
from streamsig.protocols.chat.details import carry_fields
from streamsig.protocols.claude.native import betas_needed
from streamsig.provenance.policy import Target
from streamsig.requests.job import TranslationJob
from streamsig.streams.context import RequestFacts
from tests.support.requests import PNG, SCHEMA, TOOLS, chat_step, claude_media, translate, user

UPSTREAMS = ("claude", "gemini", "responses", "chat", "interactions")
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
STEP = [user("U"), *chat_step(("a_long_call_id", "f"))]
SCHEMA_FORMAT = {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}
BINDING = {"prefix_mismatch_behavior": "drop_block"}


def written(upstream, traits=None, model="m", **fields):
    """Return the upstream's body for a Chat request, and its notes. A Chat upstream gets it by way of Responses."""
    request, client = {"messages": [user("U")]} | fields, "chat"
    if upstream == "chat":
        request, client = translate(request, "chat", "responses", "m")[0], "responses"
    body, turn = translate(request, client, upstream, model, traits={"*": traits or {}})
    return body, turn.notes


def fit(upstream, body, dialect):
    protocol = protocols.get(upstream)
    job = TranslationJob(Target(upstream, protocol.signatures), protocol.history_field)
    return protocol.fitter(body, dialect).fit(dialect, job, RequestFacts())


def compact(body):
    return json.dumps(body, separators=(",", ":"))


def history(body):
    return body.get("messages") or body.get("contents") or body["input"]


def is_users(message):
    return message.get("role") == "user" or message.get("type") == "user_input"


def is_forced(body):
    return any(word in compact(body) for word in ('"required"', '"ANY"', '"any"'))


def has_schema_format(body):
    return any(key in compact(body) for key in ("json_schema", "responseJsonSchema", '"schema"'))


# Each row has a change of traits, a request, and a fault that the body has only without the change.
RULES = [
    ({"max_output_tokens": 777}, {"max_tokens": 5000}, lambda body: "777" not in compact(body)),
    ({"takes_sampling": False}, {"temperature": 0.25}, lambda body: "0.25" in compact(body)),
    ({"refused_fields": ("top_p",)}, {"top_p": 0.25}, lambda body: "0.25" in compact(body)),
    ({"takes_forced_tools": False}, {"tools": TOOLS, "tool_choice": "required"}, is_forced),
    (
        {"takes_forced_tools_while_thinking": False, "efforts": ["high"]},
        {"tools": TOOLS, "tool_choice": "required"},
        is_forced,
    ),
    (
        {"takes_prefill": False},
        {"messages": [user("U"), {"role": "assistant", "content": "A"}]},
        lambda body: not is_users(history(body)[-1]),
    ),
    (
        {"takes_images": False},
        {"messages": [*STEP[:2], STEP[2] | {"content": [IMAGE]}]},
        lambda body: PNG in compact(body) or "cannot be shown" not in compact(body),
    ),
    (
        {"thinking": "none"},
        {"reasoning_effort": "high"},
        lambda body: "high" in compact(body) or "udget" in compact(body),
    ),
    ({"call_id_length": 9}, {"messages": STEP}, lambda body: "a_long_call_id" in compact(body)),
    ({"takes_json_schema": False}, {"response_format": SCHEMA_FORMAT}, has_schema_format),
    ({"takes_json_with_tools": False}, {"response_format": SCHEMA_FORMAT, "tools": TOOLS}, has_schema_format),
]


@pytest.mark.parametrize("upstream", UPSTREAMS)
@pytest.mark.parametrize(("changes", "fields", "has_fault"), RULES)
def test_a_trait_holds_in_every_writer(upstream, changes, fields, has_fault):
    plain, plain_notes = written(upstream, **fields)
    fitted, notes = written(upstream, changes, **fields)
    assert (has_fault(plain), has_fault(fitted)) == (True, False)
    assert set(notes) - set(plain_notes)


@pytest.mark.parametrize("upstream", UPSTREAMS)
@pytest.mark.parametrize(("changes", "fields", "has_fault"), RULES)
def test_a_trait_holds_in_place(upstream, changes, fields, has_fault):
    body = written(upstream, **fields)[0] | {"unknown": 1}
    if upstream == "chat" and "takes_images" in changes:  # our writer moves the image out of the result
        body["messages"] = json.loads(compact(fields["messages"]))
    assert fit(upstream, body, with_changes(Traits(), changes))
    assert (has_fault(body), body["unknown"]) == (False, 1)


@pytest.mark.parametrize("upstream", UPSTREAMS)
def test_a_dialect_leaves_alone_a_request_that_fits_it(upstream):
    body = written(upstream, max_tokens=100)[0]
    before = compact(body)
    dialect = Traits(max_output_tokens=200, token_limit_field="max_tokens", takes_prefill=False, takes_images=False)
    assert (fit(upstream, body, dialect), compact(body)) == (False, before)


@pytest.mark.parametrize("upstream", UPSTREAMS)
def test_a_later_system_message_stays_in_place_as_the_users(upstream):
    messages = [user("U"), {"role": "system", "content": "S2"}]
    last = history(written(upstream, {"takes_later_system": False}, messages=messages)[0])[-1]
    assert is_users(last) and "S2" in compact(last)


def test_roles_fit_in_place():
    body = {"messages": [{"role": "developer"}, *chat_step(("long_call_id", "f")), {"role": "system"}]}
    dialect = Traits(
        takes_later_system=False, takes_developer_role=False, takes_user_after_tool=False, call_id_length=9
    )
    fit("chat", body, dialect)
    assert [message["role"] for message in body["messages"]] == ["system", "assistant", "tool", "assistant", "user"]
    call_id = body["messages"][1]["tool_calls"][0]["id"]
    assert (len(call_id), body["messages"][2]["tool_call_id"]) == (9, call_id)


@pytest.mark.parametrize("upstream", UPSTREAMS)
def test_a_users_image_is_refused_for_a_text_only_model(upstream):
    with pytest.raises(RequestError, match="cannot be given an image"):
        written(upstream, {"takes_images": False}, messages=[user(IMAGE)])


@pytest.mark.parametrize("upstream", UPSTREAMS)
def test_a_media_type_follows_the_first_bytes(upstream):
    client = "chat" if upstream == "claude" else "claude"
    mislabelled = {"type": "image_url", "image_url": {"url": f"data:image/gif;base64,{PNG}"}}
    part = mislabelled if client == "chat" else claude_media("image", "image/gif", PNG)
    assert "image/png" in compact(translate({"messages": [user(part)]}, client, upstream)[0])


@pytest.mark.parametrize("upstream", UPSTREAMS)
def test_a_schema_that_cannot_be_enforced_is_given_in_the_prompt(upstream):
    body, _ = written(upstream, {"takes_json_schema": False}, response_format=SCHEMA_FORMAT)
    assert compact(compact(SCHEMA["properties"]))[1:-1] in compact(body) and "nothing but JSON" in compact(body)


@pytest.mark.parametrize("upstream", ["chat", "responses"])
def test_json_mode_has_the_word_in_a_message(upstream):
    request = {"contents": [{"parts": [{"text": "U"}]}], "generationConfig": {"responseMimeType": "application/json"}}
    assert "JSON" in compact(history(translate(request, "gemini", upstream)[0]))


@pytest.mark.parametrize(
    ("upstream", "switch", "words"),
    [
        ("claude", "effort", '"thinking":{"type":"disabled"}'),
        ("gemini", "effort", '"thinkingBudget":0'),
        ("responses", "effort", '"reasoning":{"effort":"none"}'),
        ("chat", "effort", '"reasoning_effort":"none"'),
        ("chat", "thinking", '"thinking":{"type":"disabled"}'),
        ("chat", "enable_thinking", ',"enable_thinking":false'),
        ("chat", "template", '"chat_template_kwargs":{"enable_thinking":false}'),
        ("chat", "reasoning", '"reasoning":{"enabled":false}'),
    ],
)
def test_thinking_that_is_off_stays_off(upstream, switch, words):
    assert words in compact(written(upstream, {"thinking_switch": switch}, reasoning_effort="none")[0])


def test_thinking_that_cannot_go_off_is_not_switched_on():
    assert "thinking" not in written("claude", model="kimi-k2.7", reasoning_effort="none")[0]


def test_thinking_goes_off_so_that_a_tool_can_be_forced():
    body, _ = written("chat", model="kimi-k2.6", tools=TOOLS, tool_choice="required", reasoning_effort="high")
    assert (body["tool_choice"], body["thinking"], "reasoning_effort" in body) == (
        "required",
        {"type": "disabled"},
        False,
    )


def test_chats_own_traits():
    traits = {"token_limit_field": "max_completion_tokens", "takes_effort_with_tools": False}
    body, _ = written("chat", traits, tools=TOOLS, max_tokens=99, reasoning_effort="high")
    assert (body["max_completion_tokens"], body["reasoning_effort"]) == (99, "none")
    body, _ = written("chat", {"takes_user_after_tool": False}, messages=[*STEP, user("U2")])
    assert [message["role"] for message in body["messages"]][2:] == ["tool", "assistant", "user"]


THOUGHT_PART = {"type": "thinking", "thinking": [{"type": "text", "text": "T"}]}


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        ("reasoning_content", {"reasoning_content": "T"}),
        ("reasoning", {"reasoning": "T"}),
        ("thinking_part", {"content": [THOUGHT_PART, {"type": "text", "text": "A"}]}),
        ("think_tags", {"content": "<think>\nT\n</think>\n\nA"}),
        ("none", {}),
    ],
)
def test_reasoning_goes_back_in_the_field_that_the_model_reads(field, expected):
    step = [{"type": "thinking", "thinking": "T", "signature": "chat:"}, {"type": "text", "text": "A"}]
    request = {"messages": [user("U"), {"role": "assistant", "content": step}, user("U2")]}
    body, _ = translate(request, "claude", "chat", "m", traits={"*": {"reasoning_field": field}})
    assert body["messages"][1] == {"role": "assistant", "content": "A"} | expected


def test_reasoning_that_a_model_requires_is_added():
    messages = [*STEP, {"role": "assistant", "content": "A"}, user("U2")]
    for model, expected in ("deepseek-v4", ["", ""]), ("kimi-k2.6", [" ", None]), ("m", [None, None]):
        body, _ = written("chat", model=model, messages=messages, tools=TOOLS)
        assert [step.get("reasoning_content") for step in body["messages"][1::2]] == expected


def test_phase_says_which_words_were_the_answer():
    messages = [user("U"), *chat_step(("c", "f"), content="Looking."), {"role": "assistant", "content": "A"}, user("U")]
    items = written("responses", model="gpt-5.5", messages=messages)[0]["input"]
    assert [item["phase"] for item in items if item.get("role") == "assistant"] == ["commentary", "final_answer"]


@pytest.mark.parametrize(("upstream", "marks"), [("chat", 3), ("responses", 1), ("claude", 3)])
def test_cache_breakpoints_reach_only_those_that_need_them(upstream, marks):
    messages = [{"role": "system", "content": "S"}, *STEP]

    def count(model, traits=None):
        return compact(written(upstream, traits, model, messages=messages)[0]).count("cache_control")

    assert count("anthropic/claude-sonnet-5") == marks
    assert count("anthropic/claude-sonnet-5", {"refused_fields": ["cache_control"]}) == 0
    assert upstream == "claude" or count("gpt-5") == 0


def test_a_chat_message_keeps_its_form_when_the_breakpoints_move_on():
    def unmarked(messages):
        body, _ = written("chat", model="claude-sonnet-5", messages=messages)
        return json.loads(compact(body["messages"]).replace(',"cache_control":{"type":"ephemeral"}', ""))

    assert unmarked([*STEP, *chat_step(("d", "f")), *chat_step(("e", "f"))])[:3] == unmarked(STEP)


def test_refused_fields_add_up():
    assert with_changes(Traits(refused_fields=("a",)), {"refused_fields": ("b", "a")}).refused_fields == ("a", "b")


@pytest.mark.parametrize(
    ("upstream", "model"),
    [
        ("claude", "claude-sonnet-4-5"),
        ("gemini", "gemini-3.5-flash"),
        ("responses", "gpt-5.5"),
        ("chat", "deepseek-v4"),
        ("chat", "google/gemini-3.5-flash"),
    ],
)
def test_reasoning_that_did_not_come_back_is_noted_unless_another_model_made_the_step(upstream, model):
    def codes(*reasoning):
        call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
        items = [user("U"), *reasoning, call, {"type": "function_call_output", "call_id": "c", "output": "R"}]
        request, client = {"input": items, "reasoning": {"effort": "low"}}, "responses"
        if upstream == "responses":
            request, client = translate(request, client, "chat", "openrouter/auto")[0], "chat"
        return [note.code for note in translate(request, client, upstream, model)[1].notes]

    foreign = "gemini:c2lnbmVk" if upstream == "claude" else "claude:c2lnbmVk"
    assert codes().count("signature_missing") == 1
    assert "signature_missing" not in codes({"type": "reasoning", "summary": [], "encrypted_content": foreign})


@pytest.mark.parametrize(("model", "binding"), [("claude-opus-5-5", BINDING), ("claude-opus-4-7", None)])
def test_a_model_that_binds_thinking_is_asked_to_skip_blocks_that_no_longer_match(model, binding):
    thought = {"type": "reasoning", "summary": [], "encrypted_content": "claude:c2lnbmVk"}
    replaying = {"input": [user("U"), thought, {"role": "assistant", "content": "A"}, user("U2")]}
    searching = {"input": "U", "tools": [{"type": "tool_search", "execution": "client", "parameters": SCHEMA}]}
    for request, expected in (replaying, binding), (searching, binding), ({"input": "U"}, None):
        body, _ = translate(request, "responses", "claude", model)
        assert (body.get("thinking", {}).get("block_binding"), bool(betas_needed(body))) == (expected, bool(expected))


@pytest.mark.parametrize(
    ("dialect", "given", "expected"),
    [
        (Traits(thinking="adaptive"), {"type": "enabled", "budget_tokens": 2000}, {"type": "adaptive"}),
        (Traits(thinking="budget"), {"type": "adaptive"}, {"type": "enabled", "budget_tokens": 6000}),
        (
            Traits(max_output_tokens=2000),
            {"type": "enabled", "budget_tokens": 4000},
            {"type": "enabled", "budget_tokens": 1500},
        ),
        (Traits(max_output_tokens=1000), {"type": "enabled", "budget_tokens": 4000}, {"type": "disabled"}),
        (Traits(binds_thinking=True), {"type": "adaptive"}, {"type": "adaptive", "block_binding": BINDING}),
        (Traits(binds_thinking=True), {"type": "disabled"}, {"type": "disabled"}),
    ],
)
def test_claudes_thinking_changes_form_in_place(dialect, given, expected):
    body = {"max_tokens": 8000, "thinking": given, "messages": [{"content": [{"type": "thinking"}]}]}
    fit("claude", body, dialect)
    assert body["thinking"] == expected


def test_a_hosts_own_signature_field_goes_back_beside_its_text():
    carrier = "chat:" + carry_fields({"reasoning_opaque": "T3BhcXVl"}).signature
    step = [{"type": "thinking", "thinking": "T", "signature": carrier}, {"type": "text", "text": "A"}]
    body, _ = translate({"messages": [user("U"), {"role": "assistant", "content": step}]}, "claude", "chat", "m")
    expected = {"role": "assistant", "content": "A", "reasoning_text": "T", "reasoning_opaque": "T3BhcXVl"}
    assert body["messages"][1] == expected


@pytest.mark.parametrize(("kind", "is_enforced"), [("object", False), (["object", "null"], True)])
def test_an_object_that_lists_no_keys_in_claudes_output(kind, is_enforced):
    wanted = {"name": "n", "schema": {"type": "object", "properties": {"extra": {"type": kind}}}}
    body, notes = written("claude", response_format={"type": "json_schema", "json_schema": wanted})
    assert (has_schema_format(body), "system" in body) == (is_enforced, not is_enforced)
    assert ("setting_changed", "response_format") in [(note.code, note.place) for note in notes]
