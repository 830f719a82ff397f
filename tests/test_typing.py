"""What mypy tells a user of the package."""

import re
import subprocess
import sys
from typing import get_args

from streamsig.events import Event
from tests.support.reading import ROOT

# A line that mypy must reject ends in a comment with the error's code.
PROGRAM = """
from typing import assert_never, assert_type

import httpx
import httpx2

from streamsig import Decoder, Encoder, Transcoder, events, transcode, translate_request, translate_response
from streamsig.http import Upstream, async_sdk_client, awrap, sdk_client, wrap

Transcoder(upstream="gemini", client="claude")
Transcoder(upstream="gemeni", client="claude")  # arg-type
transcode([b""], upstream="gemini", client="cluade")  # arg-type
translate_request(b"", client="chat", upstream="openai")  # arg-type
translate_response(b"", upstream="response", client="chat")  # arg-type
Decoder("anthropic")  # arg-type
Encoder("anthropic")  # arg-type
Upstream("google")  # arg-type

wrap(httpx.Response(200), upstream="gemini", client="claude")
wrap(httpx2.Response(200), upstream="gemini", client="claude")
wrap(httpx.Response(200), upstream="gemeni", client="claude")  # arg-type
awrap(httpx2.Response(200), upstream="gemini", client="claude")

assert_type(sdk_client(Upstream("gemini")), httpx2.Client)
assert_type(async_sdk_client(Upstream("gemini")), httpx2.AsyncClient)

for event in Decoder("claude").feed(b""):
    event.text  # union-attr
    if isinstance(event, events.TextDelta):
        assert_type(event.text, str)


def handle_all(event: events.Event) -> None:
    if not isinstance(event, ({all_events})):
        assert_never(event)


def forget_one(event: events.Event) -> None:
    if not isinstance(event, ({all_but_one})):
        assert_never(event)  # arg-type
"""


def test_mypy_rejects_a_users_mistakes_and_nothing_else(tmp_path):
    names = [f"events.{kind.__name__}" for kind in get_args(Event)]
    program = PROGRAM.format(all_events=", ".join(names), all_but_one=", ".join(names[1:]))
    (tmp_path / "program.py").write_text(program)
    lines = program.splitlines()

    # As for an installed package, errors in the imported modules are not reported.
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", tmp_path / "program.py"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    errors = re.findall(r"program\.py:(\d+): error: .*\[([\w-]+)\]$", done.stdout, re.M)
    reported = {(lines[int(number) - 1], code) for number, code in errors}
    expected = {(line, line.rpartition("# ")[2]) for line in lines if "# " in line}
    assert reported == expected, done.stdout + done.stderr
