"""Convert SmolLM2-135M-Instruct for llama.cpp: python -m tests.live.make_model OUT.gguf

llama.cpp's own converter needs PyTorch. This one needs the extra `live`.
"""

import json
import struct
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def download(name):
    return Path(hf_hub_download(REPOSITORY, name))


def read_tensors(path):
    """Yield each tensor of a safetensors file as float32. NumPy has no bfloat16, which is a float32's upper half."""
    with path.open("rb") as file:
        (header_size,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(header_size))
        data = file.read()
    header.pop("__metadata__", None)
    for name, tensor in header.items():
        assert tensor["dtype"] == "BF16", name
        upper = np.frombuffer(data[slice(*tensor["data_offsets"])], "<u2")
        yield name, np.stack([np.zeros_like(upper), upper], axis=1).view("<f4").reshape(tensor["shape"])


def interleave_halves(weights, head_size):
    """The checkpoint rotates row i of a head with row i + half, and llama.cpp rotates neighbouring rows."""
    within_head = np.arange(head_size).reshape(2, -1).T.ravel()
    return weights[np.concatenate([start + within_head for start in range(0, len(weights), head_size)])]


def describe(writer, config):
    for add, key in (
        (writer.add_block_count, "num_hidden_layers"),
        (writer.add_context_length, "max_position_embeddings"),
        (writer.add_embedding_length, "hidden_size"),
        (writer.add_feed_forward_length, "intermediate_size"),
        (writer.add_head_count, "num_attention_heads"),
        (writer.add_head_count_kv, "num_key_value_heads"),
        (writer.add_layer_norm_rms_eps, "rms_norm_eps"),
        (writer.add_rope_freq_base, "rope_theta"),
        (writer.add_bos_token_id, "bos_token_id"),
        (writer.add_eos_token_id, "eos_token_id"),
    ):
        add(config[key])


def add_tokenizer(writer, tokenizer):
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)


def convert(destination):
    config = json.loads(download("config.json").read_bytes())
    writer = gguf.GGUFWriter(destination, "llama")
    describe(writer, config)
    add_tokenizer(writer, json.loads(download("tokenizer.json").read_bytes()))
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in read_tensors(download("model.safetensors")):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = interleave_halves(weights, config["hidden_size"] // config["num_attention_heads"])
        precision = np.float32 if weights.ndim == 1 else np.float16  # llama.cpp wants its norms in full
        writer.add_tensor(names.get_name(name.removesuffix(".weight")) + ".weight", weights.astype(precision))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    convert(sys.argv[1])
