"""The small models that the demo, the examples and the tests run.

Set MODEL to a GGUF file, or to a name such as hf:OWNER/REPO, to use a model of your own. Run this
file to print the model's path.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import llamarail as lr
from llamarail._model_files import model_file

# The best of those that the benchmarks measure.
GRANITE = "granite-4.0-350m"
GRANITE_REPOSITORY = f"ibm-granite/{GRANITE}-GGUF"
# A second family, with a tokenizer and a template of its own.
SMOLLM2 = "SmolLM2-360M-Instruct"
TEST_MODEL = "SmolLM2-135M-Instruct"


def model_path(name: str | None = None) -> Path:
    """The model that MODEL names, or else the one called `name`, or else Granite."""
    own = os.environ.get("MODEL")
    if name and not own:
        return converted(name)
    try:
        return model_file(own or f"hf:{GRANITE_REPOSITORY}:Q8_0")
    except lr.BackendError as error:
        if own:
            sys.exit(f"MODEL={own}: {error}")
    return converted(GRANITE)  # Some mirrors of the hub have only the original weights.


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llamarail"


def converted(name: str) -> Path:
    """Granite, or one of HuggingFaceTB's SmolLM2 models, converted once to a Q8_0 GGUF file."""
    cache = cache_folder()
    target = cache / f"{name}-Q8_0.gguf"
    if not target.exists():
        from huggingface_hub import snapshot_download

        print(f"Downloading {name} (once)", file=sys.stderr)
        files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
        owner = "ibm-granite" if name == GRANITE else "HuggingFaceTB"
        source = Path(snapshot_download(f"{owner}/{name}", allow_patterns=[*files, "*.jinja"]))
        cache.mkdir(parents=True, exist_ok=True)
        # An interrupted conversion must not leave a file that looks finished.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            draft = Path(scratch) / target.name
            _convert(name, source, draft)
            draft.replace(target)
    return target


def _convert(name: str, source: Path, target: Path) -> None:
    import gguf

    config, tokenizer, tokenizer_config = (
        json.loads((source / f"{stem}.json").read_bytes())
        for stem in ("config", "tokenizer", "tokenizer_config")
    )
    writer = gguf.GGUFWriter(target, "granite" if name == GRANITE else "llama")
    writer.add_name(name)
    add_architecture(writer, config)
    add_tokenizer(writer, config, tokenizer, "dbrx" if name == GRANITE else "smollm")
    template = tokenizer_config.get("chat_template")
    writer.add_chat_template(template or (source / "chat_template.jinja").read_text("utf-8"))
    add_weights(writer, config, _as_llama(read_bfloat16(source / "model.safetensors")))
    finish(writer)


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_architecture(writer: Any, config: dict[str, Any]) -> None:
    import gguf

    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(
        config.get("shared_intermediate_size", config["intermediate_size"])
    )
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    if "logits_scaling" in config:  # Granite is Llama with these four factors.
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(
    writer: Any, config: dict[str, Any], tokenizer: dict[str, Any], splitter: str
) -> None:
    from gguf import TokenType

    ids = tokenizer["model"]["vocab"]
    types = {
        it["id"]: TokenType.CONTROL
        if it["special"] or it["content"].startswith("<|")
        else TokenType.USER_DEFINED
        for it in tokenizer["added_tokens"]
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([types.get(i, TokenType.NORMAL) for i in range(len(ids))])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([it if isinstance(it, str) else " ".join(it) for it in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_weights(writer: Any, config: dict[str, Any], tensors: dict[str, Any]) -> None:
    import gguf
    from tqdm import tqdm

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name in tqdm(tensors, desc="Converting to GGUF", unit="tensor"):
        weights = as_floats(tensors[name])
        if count := heads.get(name.split(".")[-2]):
            # Transformers rotates a head's two halves; llama.cpp rotates neighbouring pairs.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if weights.ndim == 1:
            writer.add_tensor(gguf_name, weights)
        else:
            writer.add_tensor(gguf_name, gguf.quantize(weights, q8), raw_dtype=q8)


def _as_llama(tensors: dict[str, Any]) -> dict[str, Any]:
    """Granite keeps Llama's gate and up projections in one tensor, and under other names."""
    renamed = {}
    for name, weights in tensors.items():
        layer, _, part = name.partition("shared_mlp.")
        if part.startswith("input"):
            middle = len(weights) // 2
            renamed[f"{layer}mlp.gate_proj.weight"] = weights[:middle]
            renamed[f"{layer}mlp.up_proj.weight"] = weights[middle:]
        else:
            renamed[f"{layer}mlp.down_proj.weight" if part else name] = weights
    return renamed


def as_floats(words: Any) -> Any:
    return (words.astype("uint32") << 16).view("float32")


def read_bfloat16(path: Path) -> dict[str, Any]:
    """A safetensors file's tensors by name, as raw 16-bit words."""
    import numpy as np

    data = np.memmap(path, mode="r")
    body = 8 + int.from_bytes(data[:8].tobytes(), "little")
    header = json.loads(data[8:body].tobytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise ValueError(f"{path}: {name} is {entry['dtype']}, not BF16")
        start, end = entry["data_offsets"]
        tensors[name] = np.asarray(data[body + start : body + end]).view("<u2")
        tensors[name] = tensors[name].reshape(entry["shape"])
    return tensors


if __name__ == "__main__":
    print(model_path(*sys.argv[1:]))
