"""What an error may say, and how it can be made."""

import base64
import random
from urllib.parse import quote

import pytest

from streamsig import StreamsigError, UsageError

HEX = "0123456789abcdef"


@pytest.mark.parametrize(
    "secret",
    [
        "sk-or-v1-" + HEX * 4,
        "sk-made-up-KEY/0123456789abc",
        HEX * 2,
        HEX.upper() * 2,
        HEX * 2 + ".MadeUp0123456789",
        "AIza" + "MadeUp-0_" * 4,
        "0f8fad5b-d9cb-469f-a165-70867728950e",
        "x" * 60,
    ],
)
@pytest.mark.parametrize("sentence", ["bad key {}.", "https://host.example/v1/models?key={}&alt=sse", "Bearer%20{}"])
def test_a_key_is_shortened(secret, sentence):
    assert secret not in StreamsigError(sentence.format(secret)).message


@pytest.mark.parametrize("spell", [str, str.lower, quote, lambda text: text.replace("/", "\\/")])
def test_a_signature_is_shortened_however_it_is_spelt(spell):
    chance = random.Random(1)
    for size in range(30, 300):
        signature = spell(base64.b64encode(chance.randbytes(size)).decode())
        assert signature[:-2] not in StreamsigError(f"bad: {signature}").message


@pytest.mark.parametrize(
    "text",
    [
        "https://docs.example.com/en/docs/build-with-claude/extended-thinking/preserving-thinking-blocks-v2",
        "GenerateContentRequest.tools[0].function_declarations[12].parameters.properties[additionalProperties]",
        "GenerateRequestsPerMinutePerProjectPerModel-FreeTier",
        "projects/123456789012/locations/us-central1/publishers/anthropic/models/claude-sonnet-4-5-20250929",
        "Qwen/Qwen3-235B-A22B-Instruct-2507-FP8",
        "mcp__task-manager__list_repository_security_advisories",
        "req_" + HEX * 2,
    ],
)
def test_links_paths_and_ids_stay_readable(text):
    assert StreamsigError(text).message == text


def test_an_unknown_kind_is_misuse():
    with pytest.raises(UsageError, match=r"'odd'.*rate_limit"):
        StreamsigError("a", kind="odd")


@pytest.mark.parametrize(("given", "sent"), [(999, 502), (200, 502), (-1, 502), (529, 529), (None, 500)])
def test_the_status_is_always_an_http_error(given, sent):
    assert StreamsigError("a", status=given).status == sent
