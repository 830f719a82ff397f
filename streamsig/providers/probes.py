"""The free pages on which a host checks a key and tells a model's window. `http/probing.py` asks for them."""

from collections.abc import Callable, Iterable

from msgspec import Struct

from streamsig.formats.access import object_at, objects, text_at
from streamsig.formats.jsonio import JSONObject

MODEL_LIST = "models"
_WINDOW_FIELDS = "max_model_len", "context_length", "context_window"  # vLLM's, OpenRouter's and our own


def _listed_window(page: JSONObject, model: str) -> int | None:
    """OpenRouter does not list a variant such as `:nitro`, and its best host may allow less than the model does."""
    entry = _entry(page, "data", "id", model) or _entry(page, "data", "id", model.rpartition(":")[0])
    return _least(holder.get(name) for holder in (entry, object_at(entry, "top_provider")) for name in _WINDOW_FIELDS)


def _slot_window(page: JSONObject, _model: str) -> int | None:
    return _least([object_at(page, "default_generation_settings").get("n_ctx")])


def _loaded_window(page: JSONObject, model: str) -> int | None:
    return _least(_entry(page, "models", "name", name).get("context_length") for name in (model, f"{model}:latest"))


def _entry(page: JSONObject, list_key: str, name_key: str, name: str) -> JSONObject:
    entries = (entry for _, entry in objects(page, list_key))
    return next((entry for entry in entries if name and text_at(entry, name_key).lower() == name.lower()), {})


def _least(values: Iterable[object]) -> int | None:
    return min((value for value in values if type(value) is int and value > 0), default=None)


class Probe(Struct, frozen=True, kw_only=True):
    """Each page is a URL relative to the list of models. In it, `{model}` stands for the model's name."""

    key_page: str = MODEL_LIST
    """It rejects a wrong key. Some hosts list their models for anybody."""
    window_page: str = MODEL_LIST
    read_window: Callable[[JSONObject, str], int | None] = _listed_window
    """Takes that page and a model's name."""
    load_page: str = ""
    """If only a loaded model shows its window, a POST of its name to this page loads it."""
    cure: str = "choose a model with a larger window"
    """What to do about a window that is too small."""
    owner: str = ""
    """The `owned_by` in its list of models. It identifies the server when the user names no provider."""


OPENROUTER = Probe(key_page="key")
VLLM = Probe(owner="vllm", cure="start vLLM with --max-model-len 65536")
LLAMA_CPP = Probe(
    owner="llamacpp",
    key_page="../props",
    window_page="../props?model={model}&autoload=false",  # the query is for a server that routes to several models
    read_window=_slot_window,
    cure="start llama-server with --ctx-size 65536",
)
OLLAMA = Probe(
    owner="library",
    window_page="../api/ps",  # `/api/show` gives only the length that the model was trained for
    read_window=_loaded_window,
    load_page="../api/generate",
    cure="start Ollama with OLLAMA_CONTEXT_LENGTH=65536, or raise num_ctx in the Modelfile",
)


def identify(model_list: JSONObject) -> Probe:
    """Return the probe for the server that wrote this list."""
    owners = {text_at(entry, "owned_by") for _, entry in objects(model_list, "data")}
    return next((probe for probe in (VLLM, LLAMA_CPP, OLLAMA) if probe.owner in owners), Probe())
