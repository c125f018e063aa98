"""SmolVLM-256M-Instruct as a model and its projector. Run this file to convert it, once."""

import json
import math
import shutil
import tempfile
from pathlib import Path

import gguf

from examples import demo_model
from tests.support.needs import missing

NAME = "SmolVLM-256M-Instruct"
# The longest side that a picture is scaled to: the model's own, and for tests that of one tile. A
# quarter of a tile still shows a colour, and the servers' portable builds are slow on a whole one.
FULL_SIZE, ONE_TILE, QUARTER_TILE = 2048, 512, 256


def paths(size):
    folder = demo_model.cache_folder()
    return folder / f"{NAME}-Q8_0.gguf", folder / f"mmproj-{NAME}-{size}.gguf"


def converted_or_skip(size=QUARTER_TILE):
    if not all(map(Path.exists, paths(size))):
        missing("get the vision model with: python -m tests.support.vision_model")
    return paths(size)


def converted(size):
    from huggingface_hub import snapshot_download

    for target, convert in zip(paths(size), (_convert_model, _convert_projector), strict=True):
        if not target.exists():
            files = ["*.json", "model.safetensors"]
            source = Path(snapshot_download(f"HuggingFaceTB/{NAME}", allow_patterns=files))
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
                demo_model.finish(convert(source, Path(scratch) / "draft", size))
                shutil.move(Path(scratch) / "draft", target)
    return paths(size)


def _read(source, stem):
    return json.loads((source / f"{stem}.json").read_bytes())


def _convert_model(source, target, size):
    tokenizer = _read(source, "tokenizer")
    ids = tokenizer["model"]["vocab"]
    ids |= {it["content"]: it["id"] for it in tokenizer["added_tokens"]}
    config = _read(source, "config")["text_config"] | {"eos_token_id": ids["<end_of_utterance>"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(NAME)
    demo_model.add_architecture(writer, config)
    demo_model.add_tokenizer(writer, config, tokenizer, "smollm")
    writer.add_chat_template(_read(source, "chat_template")["chat_template"])
    tensors = demo_model.read_bfloat16(source / "model.safetensors")
    text = {name.replace("text_model.", ""): it for name, it in tensors.items() if not _sees(name)}
    demo_model.add_weights(writer, config, text)
    return writer


def _convert_projector(source, target, size):
    config, preprocessor = _read(source, "config"), _read(source, "preprocessor_config")
    vision, writer = config["vision_config"], gguf.GGUFWriter(target, "clip")
    coarseness = max(vision["image_size"] // size, 1)
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    for key, value in {
        "projection_dim": config["text_config"]["hidden_size"],
        "projector_scale_factor": config["scale_factor"] // coarseness,
        "preproc_image_size": size,
        "image_size": vision["image_size"] // coarseness,
        "patch_size": vision["patch_size"],
        "embedding_length": vision["hidden_size"],
        "feed_forward_length": vision["intermediate_size"],
        "block_count": vision["num_hidden_layers"],
        "head_count": vision["num_attention_heads"],
        "attention_layernorm_eps": vision["layer_norm_eps"],
        "image_mean": preprocessor["image_mean"],
        "image_std": preprocessor["image_std"],
        "use_gelu": True,
    }.items():
        getattr(writer, f"add_vision_{key}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for name, words in demo_model.read_bfloat16(source / "model.safetensors").items():
        if _sees(name):
            weights = _coarser(
                name, demo_model.as_floats(words), coarseness, config["scale_factor"]
            )
            # The tests' llama-server is a portable build, which is three times as slow on halves.
            is_half = weights.ndim == 2 and ".embeddings." not in name and size == FULL_SIZE
            gguf_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            writer.add_tensor(gguf_name, weights.astype("float16") if is_half else weights)
    return writer


def _coarser(name, weights, coarseness, patches_a_side):
    """For a smaller tile that gives as many tokens, so each patch stands for a square of them."""
    if "position_embedding" in name:
        side = math.isqrt(len(weights))
        grid = weights.reshape(side, side, -1)[::coarseness, ::coarseness]
        return grid.reshape(-1, weights.shape[1])
    if "modality_projection" in name:
        side = patches_a_side // coarseness
        squares = weights.reshape(len(weights), side, coarseness, side, coarseness, -1)
        return squares.sum(axis=(2, 4)).reshape(len(weights), -1)
    return weights


def _sees(name):
    return name.startswith(("model.vision_model.", "model.connector."))


if __name__ == "__main__":
    print(*converted(ONE_TILE), converted(QUARTER_TILE)[1], sep="\n")
