"""Start the proxies that are compared. Each serves a Claude client from a Chat upstream on loopback."""

import asyncio
import json
import os
import resource
import socket
import subprocess
import sys
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

RELAY, STREAMSIG = "A TCP relay", "`streamsig serve`"
KEY = "sk-made-up-for-the-benchmark"
START_SECONDS = 180


def relay(port, upstream_port, _folder):
    return [sys.executable, "-m", "benchmarks.relay", port, upstream_port]


def streamsig(port, upstream_port, _folder):
    url = base_url(upstream_port)
    return [sys.executable, "-m", "streamsig", "serve", "--upstream", "chat", "--base-url", url, "--port", port]


def with_async_watch(port, upstream_port, _folder):
    return [sys.executable, "-m", "benchmarks.watching", port, base_url(upstream_port)]


def peers_in(environment):
    """Return the other gateways, which are installed in this virtual environment."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the peers may call home, so run them in a network namespace with only loopback")
    programs = Path(environment, "bin")

    def rosetta(port, upstream_port, folder):
        settings = {
            "providers": {"openai_chat": {"api_key": KEY, "base_url": base_url(upstream_port)}},
            "models": {"m": "openai_chat"},
            "server": {"host": "127.0.0.1", "port": port, "open_on_no_keys": True, "admin_password": KEY},
        }
        return [programs / "llm-rosetta-gateway", "--config", saved(settings, folder), "--data-dir", folder]

    def litellm(port, upstream_port, folder):
        model = {"model": "hosted_vllm/m", "api_base": base_url(upstream_port), "api_key": KEY}
        settings = {
            "model_list": [{"model_name": "m", "litellm_params": model}],
            "general_settings": {"master_key": KEY},
        }
        return [programs / "litellm", "--config", saved(settings, folder), "--host", "127.0.0.1", "--port", port]

    return {"llm-rosetta's gateway": rosetta, "LiteLLM's proxy": litellm}


def base_url(port):
    return f"http://127.0.0.1:{port}/v1"


def saved(settings, folder):
    path = folder / "settings.yaml"  # JSON is YAML too
    path.write_text(json.dumps(settings))
    return path


def allow_many_connections():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 65_536), hard))


@asynccontextmanager
async def running(command_for, upstream_port):
    """Yield the proxy's port and process id. It logs to a file, and gets none of the user's keys."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        variables = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
        variables |= {"HOME": folder, "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
        command = [str(word) for word in command_for(port, upstream_port, Path(folder))]
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables)
        try:
            async with asyncio.timeout(START_SECONDS):
                while not is_listening(port):
                    if process.poll() is not None:
                        log.seek(0)
                        sys.exit(f"{command[0]} did not start:\n{log.read().decode()[-2000:]}")
                    await asyncio.sleep(0.1)
            yield port, process.pid
        finally:
            process.kill()
            process.wait()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
