"""The pytest recipes in docs/testing.md, each run first with an upstream and a key, and then with neither."""

import os
import re
import subprocess
import sys

from tests.support.reading import ROOT
from tests.support.streams import Say, stream
from tests.support.upstreams import Server

KEY = "made-up-and-secret"
TEST = """
def test_{0}({0}):
    with {0}.messages.stream(model="m", max_tokens=99, messages=[{{"role": "user", "content": "Hi"}}]) as events:
        assert events.get_final_text().startswith("Hello")
"""


def test_the_recipes_record_once_and_keep_the_key_out(tmp_path):
    recipes = re.findall(r"^```py\n(.*?)^```$", (ROOT / "docs/testing.md").read_text(encoding="utf-8"), re.M | re.S)
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}

    def run(**variables):
        command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        env = environment | variables | {"PYTHONPATH": str(ROOT)}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert "2 passed" in done.stdout, done.stdout

    answer = stream("gemini", [Say(f"Hello, {KEY}")], size=99)
    with Server(behave=lambda handler: handler.reply(200, answer, set_cookie=KEY)) as upstream:
        code = "\n".join(recipes).replace('Upstream("gemini"', f'Upstream("gemini", "{upstream.url}"')
        (tmp_path / "conftest.py").write_text(code)
        (tmp_path / "test_it.py").write_text(TEST.format("claude") + TEST.format("claude_with_vcr"))
        run(GEMINI_API_KEY=KEY)
    run()
    assert [headers["x-goog-api-key"] for _, headers in upstream.seen] == [KEY, KEY]
    saved = [*tmp_path.glob("recordings/**/*.har"), *tmp_path.glob("cassettes/**/*.yaml")]
    assert len(saved) == 2 and not any(KEY in path.read_text() for path in saved)
