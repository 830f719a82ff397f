"""Rewrite the tables of facts about models and betas from the newest catalogues: python -m scripts.refresh_facts

It fetches pi-ai with npm, and LiteLLM and genai-prices with pip, and reads their data without running their code.
"""

import ast
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from streamsig.models import EFFORTS
from streamsig.models.facts import ANY_HOST
from streamsig.models.names import NEWEST, key_of, parse_name

PACKAGE = Path(__file__).parents[1] / "streamsig"


class Host(NamedTuple):
    """What each catalogue calls one of our providers, and the series that it makes."""

    pi_ai: str
    litellm: str
    genai_prices: str = ""
    series: str = ""


# For a model that its vendor does not list, the first of these that does gives the general row.
HOSTS = {
    "anthropic": Host("anthropic", "anthropic", "anthropic", "claude"),
    "openai": Host("openai", "openai", "openai", "gpt o codex"),
    "google": Host("google", "gemini", "google", "gemini gemini-nano-banana gemini-omni gemini-robotics gemma"),
    "deepseek": Host("deepseek", "deepseek", "deepseek", "deepseek"),
    "moonshot": Host("moonshotai kimi-coding", "moonshot", "moonshotai", "kimi"),
    "zai": Host("zai", "zai", "zai", "glm"),
    "minimax": Host("minimax", "minimax", "minimax", "minimax"),
    "mistral": Host("mistral", "mistral codestral", "mistral", "mistral"),
    "xai": Host("xai", "xai", "x-ai", "grok"),
    "alibaba": Host("qwen-token-plan", "dashscope", "", "qwen"),
    "openrouter": Host("openrouter", ""),
    "vertex": Host("google-vertex", "vertex_ai-language-models vertex_ai-anthropic_models"),
    "azure": Host("azure", "azure"),
    "bedrock": Host("amazon-bedrock", "bedrock_converse bedrock bedrock_mantle"),
    "groq": Host("groq", "groq"),
    "cerebras": Host("cerebras", "cerebras"),
    # These are no providers of ours, so they give a general row only to a model that ours lack.
    ANY_HOST: Host("meta xiaomi baseten huggingface nvidia together", ""),
}
CLOUDS = {"azure": "azure_ai", "bedrock": "bedrock", "bedrock-mantle": "bedrock_mantle", "vertex": "vertex_ai"}
COLUMNS = ("window", "output_cap", "input", "efforts")
CLOSED_SERIES = ("claude", "gemini", "gpt", "o")  # the limits of any other model depend on its host
HEARS = re.compile("audio|vox|omni")
IS_NO_CHAT = re.compile(r"tts|embed|live|realtime|transcribe|guard|^ft:|^[a-z]+$")  # a bare series is no model


class Entry(NamedTuple):
    """What one catalogue says of one model at one provider."""

    host: str
    key: str
    window: int | None
    output_cap: int | None = None
    input: str | None = None
    efforts: str | None = None
    is_price_tier: bool = False
    """True if the window is only the size at which the price rises."""

    @property
    def series(self):
        return getattr(parse_name(self.key), "series", None)

    @property
    def is_vendors(self):
        return self.series in HOSTS[self.host].series.split()


def chat_models(archive, file):
    by_api = json.load(archive.extractfile(f"package/dist/providers/data/{file}.json"))
    return [model for models in by_api.values() for model in models.values() if model["type"] == "chat"]


def read_pi_ai(archive):
    for host, names in HOSTS.items():
        for file in names.pi_ai.split():
            for model in chat_models(archive, file):
                key, window = key_of(model["id"]), model["contextWindow"]
                media = "image" if "image" in model["input"] else "audio" if HEARS.search(key) else "text"
                is_tier = any(tier["inputTokensAbove"] == window for tier in model["cost"].get("tiers", ()))
                yield Entry(host, key, window, model["maxTokens"], media, efforts_in(model, host), is_tier)


def efforts_in(model, host):
    """A usual level that the map leaves out is accepted. Only for Claude are such short maps also complete."""
    levels = {"none" if level == "off" else level: sent for level, sent in model.get("thinkingLevelMap", {}).items()}
    if not (model["reasoning"] and ("high" in levels or (host == "anthropic" and levels))):
        return None
    sent_as = {level: level for level in ("none", "low", "medium", "high")} | levels
    return ",".join(level for level in EFFORTS if (sent := sent_as.get(level)) and level in (sent.lower(), "none"))


def read_litellm(wheel, whole_windows):
    """Its window is the limit on input, which for some models leaves out the output's share."""
    hosts = {name: host for host, names in HOSTS.items() for name in names.litellm.split()}
    for name, model in json.loads(wheel.read("litellm/model_prices_and_context_window_backup.json")).items():
        host, window, cap = map(model.get, ("litellm_provider", "max_input_tokens", "max_output_tokens"))
        is_chat = model.get("mode") in ("chat", "responses") or "gemini" in name  # Gemini's image models chat too
        if host in hosts and window and cap and is_chat:
            entry = Entry(hosts[host], key_of(name), window + cap if window + cap in whole_windows else window, cap)
            # A missing `supports_vision` means no only for these two vendors' own models.
            sees = model.get("supports_vision", False if entry.is_vendors and host in ("dashscope", "zai") else None)
            media = "image" if sees else "audio" if HEARS.search(name) else None if sees is None else "text"
            yield entry._replace(input=media)


def read_genai_prices(wheel):
    hosts = {names.genai_prices: host for host, names in HOSTS.items()}
    for provider in calls_of("Provider", ast.parse(wheel.read("genai_prices/data.py"))):
        for model in calls_of("ModelInfo", provider["models"]):
            if (host := hosts.get(provider["id"].value)) and "context_window" in model:
                yield Entry(host, key_of(model["id"].value), model["context_window"].value)


def calls_of(name, tree):
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call) and getattr(node.func, "id", "") == name)
    return [{keyword.arg: keyword.value for keyword in call.keywords} for call in calls]


def by_key(entries):
    """Group the entries by model, with its vendor's first."""
    groups = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: not entry.is_vendors):
        groups[entry.key].append(entry)
    return groups


def corrected(entry, others):
    """Return an entry of pi-ai's, without the lower limits that it sets to save money."""
    same = [other for other in others if other.host == entry.host]
    windows = [other.window for other in same if entry.is_price_tier and other.window > entry.window]
    # A cap that is too high is refused and mended, but one that is too low cuts answers.
    cap = max(other.output_cap or 0 for other in (entry, *same))
    return entry._replace(window=[*windows, entry.window][0], output_cap=cap)


def general_row(entries, others):
    """Return the vendor's facts, or else the best that any host offers."""
    first, vendors = entries[0], [other for other in others if other.is_vendors]
    if not first.is_vendors:
        sees = any(entry.input == "image" for entry in (*entries, *vendors))
        first = first._replace(window=max(entry.window for entry in entries), input="image" if sees else first.input)
    if first.series not in CLOSED_SERIES:
        return first._replace(host=ANY_HOST, output_cap=None, efforts=first.efforts if first.is_vendors else None)
    window = vendors[0].window if vendors and not first.is_vendors else first.window
    return first._replace(
        host=ANY_HOST, window=window, output_cap=max(one.output_cap or 0 for one in (first, *vendors))
    )


def host_row(entry, general):
    """A router's cap is that of one of its many hosts."""
    has_own_cap = entry.host != "openrouter" and entry.series not in CLOSED_SERIES
    return entry._replace(
        output_cap=entry.output_cap if has_own_cap else general.output_cap, efforts=entry.efforts or general.efforts
    )


def cells(entry):
    is_capped = entry.output_cap and entry.output_cap < entry.window  # catalogues give the window for "no cap"
    return entry.window, entry.output_cap if is_capped else "", entry.input or "", entry.efforts or ""


def model_rows(pi_ai, others):
    """Return the rows of pi-ai's models, and of the models that only the other catalogues know."""
    others, table = by_key(others), {}
    for key, entries in sorted(by_key(pi_ai).items()):
        ours = [entry for entry in entries if entry.host != ANY_HOST]
        entries = [corrected(entry, others[key]) for entry in ours or entries]
        plain_key = key.partition(":")[0]
        general = general_row(entries, others[key])
        if entries[0].series or re.search(r"\d", key):  # OpenRouter's `auto` would match anybody's alias
            general = table.setdefault((plain_key, ANY_HOST), general._replace(key=plain_key))
        for row in (host_row(entry, general) for entry in entries if ours):
            inherited = table.get((plain_key, row.host)) or table.get((plain_key, ANY_HOST))
            if not inherited or cells(row) != cells(inherited):
                table.setdefault((key, row.host), row)

    windows = {parse_name(key): entry.window for (key, host), entry in table.items() if host == ANY_HOST}
    for key, entries in sorted(others.items()):
        is_listed = (key, ANY_HOST) in table or (f"{key}-latest", ANY_HOST) in table
        if not entries or is_listed or not entries[0].series or IS_NO_CHAT.search(key):
            continue
        entry, name = entries[0], parse_name(key)
        known = windows.get(name) if name.version != NEWEST else None
        if not (known and 0.5 <= entry.window / known <= 2):  # a dated name adds nothing unless its window differs
            has_cap = entry.is_vendors and entry.series in CLOSED_SERIES
            table[key, ANY_HOST] = entry._replace(host=ANY_HOST, output_cap=entry.output_cap if has_cap else None)
            windows.setdefault(name, entry.window)
    return [(*place, *cells(entry)) for place, entry in sorted(table.items())]


def beta_rows(wheel):
    config = json.loads(wheel.read("litellm/anthropic_beta_headers_config.json"))
    return [(host, beta, sent or "") for host, name in CLOUDS.items() for beta, sent in sorted(config[name].items())]


def write(path, sources, columns, rows):
    lines = [
        f"# Generated by scripts/refresh_facts.py from {sources}.",
        "# " + "\t".join(columns),
        *("\t".join(map(str, row)).rstrip("\t") for row in rows),
    ]
    (PACKAGE / path).write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"{path}: {len(lines) - 2} rows")


def refresh(folder):
    """Rewrite both tables from the three packages in this folder."""
    pi_ai, litellm, prices = (next(folder.glob(name)) for name in ("*pi-ai-*.tgz", "litellm-*.whl", "genai_*.whl"))
    credits = (
        f"pi-ai {pi_ai.stem.rpartition('-')[2]} (MIT)",
        f"genai-prices {prices.name.split('-')[1]} (MIT)",
        f"LiteLLM {litellm.name.split('-')[1]} (MIT)",
    )
    with tarfile.open(pi_ai) as archive, ZipFile(litellm) as gateway, ZipFile(prices) as price_list:
        listed = list(read_pi_ai(archive))
        whole_windows = {entry.window for entry in listed if entry.series == "gpt"}
        rows = model_rows(listed, [*read_litellm(gateway, whole_windows), *read_genai_prices(price_list)])
        betas = beta_rows(gateway)
    write("models/facts.tsv", ", ".join(credits), ("model", "provider", *COLUMNS), rows)
    write("providers/betas.tsv", credits[-1], ("provider", "beta", "its name there, if it is accepted"), betas)


def fetch_pi_ai(folder):
    """Without the tag, npm picks the newest version that runs on this Node, which may be far older."""
    command = ["npm", "pack", "--silent", "--ignore-scripts", "@earendil-works/pi-ai@latest"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return next(Path(folder).glob("*.tgz"))


def main():
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary", ":all:"]
        subprocess.run([*pip, "litellm", "genai-prices"], cwd=folder, check=True)
        fetch_pi_ai(folder)
        refresh(Path(folder))


if __name__ == "__main__":
    main()
