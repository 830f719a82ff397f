"""A requirement is met or refused, and a preference is left out with a note."""

import json
import typing

import pytest

from streamsig import RequestError
from streamsig.errors import UnsupportedContentError
from streamsig.protocols.chat import reader as chat
from streamsig.protocols.claude import reader as claude
from streamsig.protocols.gemini import reader as gemini
from streamsig.protocols.interactions import reader as interactions
from streamsig.protocols.responses import reader as responses
from streamsig.requests.requirements import kind_of
from streamsig.requests.schemas import camel_case
from streamsig.signature import check_history
from tests.support.requests import SCHEMA, translate, user

ASK = {
    "claude": {"messages": [user("U")]},
    "chat": {"messages": [user("U")]},
    "responses": {"input": "U"},
    "interactions": {"input": "U"},
    "gemini": {"contents": [{"parts": [{"text": "U"}]}]},
}
FUNCTION = {"name": "f"}
BLOCKING = {"model": "m", "policy": {"output": {"mode": "block"}}}
PAINTER = {"*": {"makes_images": True}}


def sent(client, fields, upstream=None, **options):
    return translate(ASK[client] | fields, client, upstream or ("responses" if client == "chat" else "chat"), **options)


def config(**fields):
    return {"generationConfig": fields}


def test_every_field_of_the_sdks_requests_is_read_or_sorted():
    from anthropic.types.beta import BetaOutputConfigParam, message_create_params
    from google.genai import types
    from google.genai._gaos.types.interactions import createagentinteraction, createmodelinteraction, generationconfig
    from openai.types.chat import completion_create_params
    from openai.types.responses import response_create_params
    from openai.types.shared_params import Reasoning

    def keys(*typed_dicts):
        return {key for each in typed_dicts for key in each.__annotations__}

    generation = set(map(camel_case, keys(types.GenerationConfigDict)))
    only_in_sdk = {"httpOptions", "shouldReturnHttpResponse", "automaticFunctionCalling", "automaticContinuation"}
    headers, read_first = (
        {"betas", "user_profile_id", "workspace_id"},
        {"previous_response_id", "conversation", "prompt"},
    )
    shapes = [
        (claude.Request, "", keys(message_create_params.MessageCreateParamsBase) - headers - {"compaction"}),
        (claude.OutputConfig, "output_config.", keys(BetaOutputConfigParam)),
        (chat.Request, "", keys(completion_create_params.CompletionCreateParamsBase)),
        (responses.Request, "", keys(response_create_params.ResponseCreateParamsBase) - read_first),
        (responses.Reasoning, "reasoning.", keys(Reasoning)),
        (gemini.GenerationConfig, "generationConfig.", generation),
        (gemini.ToolConfig, "toolConfig.", set(map(camel_case, keys(types.ToolConfigDict)))),
        (
            gemini.Request,
            "",
            set(map(camel_case, keys(types.GenerateContentConfigDict))) - generation - only_in_sdk - {"imageConfig"},
        ),
        (
            interactions.Request,
            "",
            keys(
                createmodelinteraction.CreateModelInteractionParam, createagentinteraction.CreateAgentInteractionParam
            ),
        ),
        (interactions.GenerationConfig, "generation_config.", keys(generationconfig.GenerationConfigParam)),
    ]
    unsorted = [
        path + key
        for shape, path, fields in shapes
        for key in fields - set(shape.__struct_encode_fields__)
        if kind_of(path + key, {"any": "value"}) is None
    ]
    assert unsorted == []


@pytest.mark.parametrize(
    ("client", "fields", "field"),
    [
        ("claude", {"inference_geo": "us"}, "inference_geo"),
        ("claude", {"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "thread"),
        ("claude", {"resumption": {"type": "enabled", "token": "t"}}, "resumption"),
        ("claude", {"container": "container_1"}, "container"),
        ("claude", {"billing_policy": {"bill_to": "user_profile"}}, "billing_policy"),
        ("claude", {"output_config": {"task_budget": {"total": 9}}}, "output_config.task_budget"),
        ("claude", {"mcp_servers": [{"type": "url", "name": "docs"}]}, "mcp_servers[0]"),
        ("claude", {"tools": [FUNCTION, {"type": "computer_20251124", "name": "computer"}]}, "tools[1]"),
        ("claude", {"tools": [FUNCTION | {"allowed_callers": ["code_execution"]}]}, "tools[0].allowed_callers"),
        ("chat", {"modalities": ["text", "audio"]}, "modalities"),
        ("chat", {"modalities": ["image", "text"]}, "modalities"),
        ("chat", {"provider": {"zdr": True}}, "provider"),
        ("chat", {"provider": {"order": ["a"], "allow_fallbacks": False}}, "provider"),
        ("chat", {"moderation": BLOCKING}, "moderation"),
        ("chat", {"guided_choice": ["a", "b"]}, "guided_choice"),
        ("interactions", {"response_format": {"type": "image", "gcs_uri": "gs://b"}}, "response_format.gcs_uri"),
        ("responses", {"background": True}, "background"),
        ("responses", {"storage_routing": {"routing_key": "eu"}}, "storage_routing"),
        ("responses", {"prompt_cache_options": {"prewarm": True}}, "prompt_cache_options"),
        ("responses", {"tools": [FUNCTION, {"type": "apply_patch"}]}, "tools[1]"),
        ("responses", {"tools": [FUNCTION, {"type": "shell"}]}, "tools[1]"),
        ("gemini", config(response_modalities=["TEXT", "IMAGE"]), "generationConfig.responseModalities"),
        ("gemini", config(responseFormat=[{"audio": {}}]), "generationConfig.responseFormat"),
        ("gemini", config(imageConfig={"aspectRatio": "1:1"}), "generationConfig.imageConfig"),
        ("gemini", config(speechConfig={"languageCode": "en"}), "generationConfig.speechConfig"),
        ("gemini", {"model_armor_config": {"promptTemplateName": "t"}}, "modelArmorConfig"),
        ("gemini", {"continuationToken": "dA=="}, "continuationToken"),
        ("gemini", {"tools": [{"functionDeclarations": [FUNCTION], "computerUse": {}}]}, "tools[0]"),
        ("interactions", {"response_modalities": ["audio"]}, "response_modalities"),
        ("interactions", {"webhook_config": {"uris": ["https://hook.example"]}}, "webhook_config"),
        ("interactions", {"tools": [FUNCTION, {"type": "tool_search", "execution": "client"}]}, "tools[1]"),
    ],
)
def test_a_requirement_that_cannot_be_met_is_refused_by_name(client, fields, field):
    with pytest.raises(UnsupportedContentError) as caught:
        sent(client, fields)
    assert caught.value.field == field
    assert fields.items() <= sent(client, fields, client)[0].items()


@pytest.mark.parametrize(
    ("client", "fields", "is_loss"),
    [
        ("claude", {"inference_geo": "global"}, False),
        ("claude", {"thread": {"type": "create"}}, True),
        ("chat", {"provider": {"sort": "price", "zdr": False}}, True),
        ("chat", {"moderation": {"model": "m"}}, True),
        ("chat", {"logit_bias": {"1": 2}}, True),
        ("responses", {"prompt_cache_options": {"ttl": "30m"}}, False),
        ("responses", {"tools": [FUNCTION, {"type": "shell", "environment": {"type": "container_auto"}}]}, True),
        ("responses", {"tools": [{"type": "local_shell"}], "tool_choice": "none"}, True),
        ("gemini", {"safetySettings": [{"threshold": "OFF"}]}, True),
    ],
)
def test_a_preference_is_left_out_with_a_note(client, fields, is_loss):
    assert [not note.is_routine for note in sent(client, fields)[1].notes] == [is_loss]


def test_a_history_is_still_checked_beside_a_requirement():
    orphan = {"type": "tool_result", "tool_use_id": "c"}
    body = json.dumps({"inference_geo": "us", "messages": [user(orphan)]}).encode()
    assert [finding.is_fatal for finding in check_history(body, "claude")] == [True]


@pytest.mark.parametrize(
    ("client", "tool"),
    [
        ("gemini", {"googleSearch": {"timeRangeFilter": {"startTime": "2026-01-01T00:00:00Z"}}}),
        ("gemini", {"googleSearch": {"searchTypes": {"imageSearch": {}}}}),
        ("claude", {"type": "web_fetch_20250910", "name": "web_fetch", "max_content_tokens": 500}),
    ],
)
def test_a_web_tool_does_not_cross_without_its_limit(client, tool):
    with pytest.raises(RequestError, match=r"tools\[0\]"):
        sent(client, {"tools": [tool]}, "interactions")


def test_images_are_asked_of_a_model_that_makes_them():
    wish = {"modalities": ["image", "text"]}
    assert sent("chat", wish, "gemini", traits=PAINTER)[0]["generationConfig"]["responseModalities"] == [
        "IMAGE",
        "TEXT",
    ]
    assert sent("chat", wish, "interactions", traits=PAINTER)[0]["response_modalities"] == ["image", "text"]
    assert sent("gemini", config(responseModalities=["IMAGE"]), traits=PAINTER)[0]["modalities"] == ["image"]
    with pytest.raises(RequestError, match="modalities"):
        sent("chat", wish, "claude", traits=PAINTER)


@pytest.mark.parametrize("wrap", [lambda text: [{"text": text}], lambda text: {"text": text}])
def test_geminis_response_format_keeps_its_schema_as_written(wrap):
    schema = {"type": "object", "properties": {"first_name": {"type": "string"}}}
    body, _ = sent("gemini", config(responseFormat=wrap({"mime_type": "APPLICATION_JSON", "schema": schema})))
    assert body["response_format"]["json_schema"]["schema"] == schema


def test_the_older_name_of_geminis_json_schema_keeps_the_schema():
    schema = {"type": "object", "properties": {"first_name": {"type": "string"}}}
    body, _ = sent("gemini", config(responseMimeType="application/json", _responseJsonSchema=schema))
    assert body["response_format"]["json_schema"]["schema"] == schema


def test_an_enum_is_asked_for_as_bare_text():
    body, _ = sent(
        "gemini", config(responseMimeType="text/x.enum", responseSchema={"type": "STRING", "enum": ["a", "b"]})
    )
    assert "response_format" not in body
    assert body["messages"][0]["content"].endswith('without quotes: ["a","b"]')


@pytest.mark.parametrize(
    ("kind", "name", "commands", "insertion"),
    [
        ("text_editor_20250124", "str_replace_editor", {"undo_edit"}, "new_str"),
        ("text_editor_20250728", "str_replace_based_edit_tool", set(), "insert_text"),
        ("memory_20250818", "memory", {"delete", "rename"}, "insert_text"),
    ],
)
def test_claudes_file_tools_become_functions(kind, name, commands, insertion):
    function = sent("claude", {"tools": [{"type": kind, "name": name}]})[0]["tools"][0]["function"]
    properties = function["parameters"]["properties"]
    assert (function["name"], set(properties["command"]["enum"])) == (
        name,
        {"view", "create", "str_replace", "insert"} | commands,
    )
    assert [key for key, value in properties.items() if "the text to add" in value.get("description", "")] == [
        insertion
    ]


def test_the_memory_function_has_every_argument_of_the_sdks_commands():
    from anthropic.types.beta import BetaMemoryTool20250818Command

    commands = typing.get_args(typing.get_args(BetaMemoryTool20250818Command)[0])
    function = sent("claude", {"tools": [{"type": "memory_20250818", "name": "memory"}]})[0]["tools"][0]["function"]
    assert set(function["parameters"]["properties"]) == {key for command in commands for key in command.model_fields}


def test_bash_can_be_the_forced_tool():
    fields = {"tools": [{"type": "bash_20250124", "name": "bash"}], "tool_choice": {"type": "tool", "name": "bash"}}
    body, turn = sent("claude", fields, "responses")
    assert (list(body["tools"][0]["parameters"]["properties"]), body["tool_choice"]["name"]) == (
        ["command", "restart"],
        "bash",
    )
    assert turn.notes == []


def test_claude_is_told_which_tools_a_choice_allows():
    tools = [{"name": name, "parameters": SCHEMA} for name in "fgh"]
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": name} for name in "fg"]}
    body, _ = sent("responses", {"tools": tools, "tool_choice": choice}, "claude")
    assert body["system"][-1]["text"].endswith("these: f, g.")


@pytest.mark.parametrize(
    ("upstream", "ours"), [("responses", "AB CDEF"), ("claude", " "), ("chat", "DEF"), ("gemini", "EF")]
)
def test_the_stop_sequences_that_are_not_sent_are_enforced(upstream, ours):
    _, turn = sent("interactions", {"generation_config": {"stop_sequences": [*"AB CDEF", ""]}}, upstream, model="m")
    assert sorted(turn._facts.stop) == sorted(ours)
    assert all(note.is_routine for note in turn.notes)


def test_a_files_url_goes_only_to_a_chat_host_that_fetches_it():
    body = {"messages": [user({"type": "document", "source": {"type": "url", "url": "https://files.example/a.pdf"}})]}
    assert "files.example" in json.dumps(sent("claude", body, traits={"*": {"takes_file_urls": True}})[0])
    with pytest.raises(UnsupportedContentError, match="Could not process PDF"):
        sent("claude", body)


def test_a_choice_among_tools_that_are_left_out_allows_no_other():
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "file_search"}]}
    body, _ = sent("responses", {"tools": [FUNCTION, {"type": "file_search"}], "tool_choice": choice})
    assert body["tool_choice"] == "none"


@pytest.mark.parametrize(
    ("client", "fields", "upstream", "path"),
    [
        ("chat", {"modalities": ["image"], "image_config": {"aspect_ratio": "16:9"}}, "gemini", "imageConfig"),
        ("gemini", config(imageConfig={"aspectRatio": "16:9"}), "interactions", "image_config"),
        ("interactions", {"response_format": {"type": "image", "aspect_ratio": "16:9"}}, "chat", "image_config"),
    ],
)
def test_an_image_keeps_its_aspect_ratio(client, fields, upstream, path):
    body, turn = sent(client, fields, upstream, traits=PAINTER)
    holder = body.get("generationConfig") or body.get("generation_config") or body
    assert (list(holder[path].values()), turn.notes) == (["16:9"], [])


def pdf_request(client, options, *later):
    if client == "gemini":
        part = {"inlineData": {"mimeType": "application/pdf", "data": "JVBERi0x"}, "document_metadata": options}
        roles = zip(("model", "user"), later, strict=False)
        return {"contents": [{"parts": [part]}, *({"role": role, "parts": [{"text": text}]} for role, text in roles)]}
    part = {"type": "document", "data": "JVBERi0x", "processing": {"type": "static", "page_options": options}}
    kinds = zip(("model_output", "user_input"), later, strict=False)
    return {"input": [part, *({"type": kind, "content": text} for kind, text in kinds)]}


@pytest.mark.parametrize("client", ["gemini", "interactions"])
def test_a_whole_file_is_not_sent_for_a_range_of_it(client):
    with pytest.raises(UnsupportedContentError, match=r"(documentMetadata|processing): .* only a range"):
        sent(client, pdf_request(client, {"start_page": 2}), "claude")
    earlier = sent(client, pdf_request(client, {"start_page": 2}, "A", "U"), "claude")[1].body
    assert b"JVBERi0x" not in earlier and b"cannot be shown" in earlier
    assert b"JVBERi0x" in sent(client, pdf_request(client, {"content_layers": ["TEXT"]}), "claude")[1].body


@pytest.mark.parametrize(
    ("status", "text"), [("completed", "R"), ("failed", "Error: R"), ("running", "R\n(The call is still running.)")]
)
def test_a_results_status_reaches_the_model(status, text):
    call = {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f"}]}
    result = {"type": "tool_result", "tool_use_id": "c", "content": "R", "status": status}
    body, turn = sent("claude", {"messages": [user("U"), call, user(result)]})
    assert (body["messages"][-1]["content"], turn.notes) == (text, [])


def test_a_stop_sequence_in_a_responses_request_holds():
    assert sent("responses", {"stop": "END"}, model="m")[0]["stop"] == ["END"]


def test_a_forced_tool_is_declared_although_it_is_deferred():
    fields = {"tools": [FUNCTION | {"defer_loading": True}], "tool_choice": {"type": "tool", "name": "f"}}
    assert sent("claude", fields)[0]["tool_choice"]["function"] == FUNCTION


@pytest.mark.parametrize("provider", ["deepseek", "ollama"])
def test_a_host_that_imitates_a_protocol_is_not_left_to_ignore_a_requirement(provider):
    def native(fields, provider=provider):
        return sent("claude", fields, "claude", model="qwen3", provider=provider)[0]

    for fields in {"inference_geo": "us"}, {"thread": {"type": "continue"}}:
        assert fields.items() <= native(fields, "anthropic").items()
        with pytest.raises(UnsupportedContentError, match=next(iter(fields))):
            native(fields)
    (bash,) = native({"tools": [{"type": "bash_20250124", "name": "bash"}]})["tools"]
    assert "command" in bash["input_schema"]["properties"]
    addition = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": FUNCTION}}
    assert native({"messages": [user("U"), {"role": "system", "content": [addition]}]})["tools"][0]["name"] == "f"
    changed = native({"messages": [user("U"), {"role": "system", "output_config": {"effort": "low"}}]})
    assert changed["thinking"]["budget_tokens"] == 2048
    harmless = {"inference_geo": "global", "tools": [FUNCTION | {"type": "custom"}], "unheard_of": 1}
    repeated = {"output_config": {"effort": "low"}}
    harmless |= repeated | {"messages": [user("U"), {"role": "system", "content": "S", **repeated}]}
    assert harmless.items() <= native(harmless).items()


def test_a_host_that_imitates_responses_gets_the_updated_effort():
    update = {"type": "configuration_update", "reasoning": {"effort": "high"}}
    body, _ = sent("responses", {"input": [update, user("U")]}, "responses", model="qwen3", provider="ollama")
    assert body["reasoning"]["effort"] == "high" and len(body["input"]) == 1
