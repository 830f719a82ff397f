"""`streamsig run` and `streamsig check` against llama.cpp's real server."""

import os
from pathlib import Path

import pytest

from streamsig import cli
from tests.support.live import free_port, running

SERVER, MODEL = os.environ.get("STREAMSIG_LLAMA_SERVER"), os.environ.get("STREAMSIG_LLAMA_MODEL")
KEY = "made-up-key-of-the-server"

pytestmark = pytest.mark.skipif(not (SERVER and MODEL), reason="needs STREAMSIG_LLAMA_SERVER and STREAMSIG_LLAMA_MODEL")


@pytest.fixture(scope="module")
def server_url(tmp_path_factory, only_loopback):
    """Its two slots share 3,072 tokens, so the window is neither that nor the length that the model was trained for."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [SERVER, "--model", MODEL, "--chat-template-file", Path(__file__).with_name("template.jinja"), "--jinja"]
    command += f"--port {port} --ctx-size 3072 --parallel 2 --api-key {KEY} --threads 1 --temp 0 --offline".split()
    with running(command, f"{url}/health", tmp_path_factory.mktemp("llama") / "log"):
        yield url


@pytest.fixture
def command(server_url, tmp_path, monkeypatch, capsys):
    (tmp_path / "claude").touch(0o755)  # it is never started
    monkeypatch.setenv("PATH", str(tmp_path))

    def command(*arguments, key=KEY):
        monkeypatch.setenv("MINE", key)
        status = cli.main([*arguments, "--base-url", server_url, "--model", "small", "--key-env", "MINE"])
        return status, "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize(
    "options", ["--provider llama.cpp", "--provider llama.cpp --upstream claude", "--upstream chat"]
)
def test_run_reads_the_window_and_tries_the_key(options, command):
    status, output = command("run", "claude", *options.split())
    assert status == 1 and "a window of 1,536 tokens" in output and "--ctx-size" in output, output
    status, output = command("run", "claude", *options.split(), key="a-wrong-key")
    assert status == 1 and "rejects the key in MINE" in output, output


def test_check_passes(command):
    status, output = command("check", "--provider", "llama.cpp", "--max-output-tokens", "40")
    assert status == 0 and "All 5 passed" in output, output
