"""GGUF files of real architectures with two layers of random weights, for llama.cpp to run."""

import string

import gguf
import numpy as np
from gguf import TokenType

WIDTH, HEAD, HIDDEN = 32, 16, 64
WINDOW = 48
ARCHITECTURES = ["llama", "gemma3", "mamba", "lfm2", "qwen35"]

# Tensors by name, each with its shape as (outputs, inputs).
_SQUARE = (WIDTH, WIDTH)
_FEED_FORWARD = {
    "ffn_gate.weight": (HIDDEN, WIDTH),
    "ffn_up.weight": (HIDDEN, WIDTH),
    "ffn_down.weight": (WIDTH, HIDDEN),
}
_HEAD_NORMS = {"attn_q_norm.weight": (HEAD,), "attn_k_norm.weight": (HEAD,)}
_CONVOLUTION = {
    "shortconv.conv.weight": (WIDTH, 3),
    "shortconv.in_proj.weight": (3 * WIDTH, WIDTH),
    "shortconv.out_proj.weight": _SQUARE,
}
_STATE_SPACE = {
    "ssm_in.weight": (2 * HIDDEN, WIDTH),
    "ssm_conv1d.weight": (HIDDEN, 4),
    "ssm_conv1d.bias": (HIDDEN,),
    "ssm_x.weight": (4 + 2 * HEAD, HIDDEN),
    "ssm_dt.weight": (HIDDEN, 4),
    "ssm_dt.bias": (HIDDEN,),
    "ssm_a": (HIDDEN, HEAD),
    "ssm_d": (HIDDEN,),
    "ssm_out.weight": (WIDTH, HIDDEN),
}
_DELTA_NET = {
    "attn_qkv.weight": (3 * WIDTH, WIDTH),
    "attn_gate.weight": _SQUARE,
    "ssm_conv1d.weight": (3 * WIDTH, 4),
    "ssm_dt.bias": (2,),
    "ssm_a": (2,),
    "ssm_beta.weight": (2, WIDTH),
    "ssm_alpha.weight": (2, WIDTH),
    "ssm_norm.weight": (HEAD,),
    "ssm_out.weight": _SQUARE,
}
_SETTINGS = {
    # Older releases of llama.cpp abort on a model in which every layer has a window.
    "gemma3": {"attention.sliding_window": WINDOW, "attention.sliding_window_pattern": 2},
    "lfm2": {"attention.head_count_kv": [0, 2], "shortconv.l_cache": 3},
    "mamba": {
        "attention.head_count": 0,
        "feed_forward_length": 0,
        "ssm.conv_kernel": 4,
        "ssm.inner_size": HIDDEN,
        "ssm.state_size": HEAD,
        "ssm.time_step_rank": 4,
    },
    "qwen35": {
        "full_attention_interval": 2,
        "rope.dimension_sections": [3, 3, 2, 0],
        "ssm.conv_kernel": 4,
        "ssm.group_count": 2,
        "ssm.inner_size": WIDTH,
        "ssm.state_size": HEAD,
        "ssm.time_step_rank": 2,
    },
    "qwen2vl": {"rope.dimension_sections": [3, 3, 2, 0]},
    "t5": {"attention.relative_buckets_count": 32, "decoder_start_token_id": 0},
}


def _norms(*names):
    return {f"{name}_norm.weight": (WIDTH,) for name in names}


def _attention(prefix="attn", output="output"):
    return {f"{prefix}_{part}.weight": _SQUARE for part in ("q", "k", "v", output)}


def _within(prefix, *layers):
    return {
        f"{prefix}blk.{number}.{name}": shape
        for number, layer in enumerate(layers)
        for name, shape in layer.items()
    }


def _shapes(architecture):
    block = _norms("attn", "ffn") | _FEED_FORWARD
    match architecture:
        case "gemma3":
            layer = block | _attention() | _HEAD_NORMS | _norms("post_attention", "post_ffw")
            return _norms("output") | _within("", layer, layer)
        case "mamba":
            layer = _norms("attn") | _STATE_SPACE
            return _norms("output") | _within("", layer, layer)
        case "lfm2":
            layers = block | _CONVOLUTION, block | _attention() | _HEAD_NORMS
            return _norms("token_embd") | _within("", *layers)
        case "qwen35":
            block = _norms("attn", "post_attention") | _FEED_FORWARD
            gated = _attention() | _HEAD_NORMS | {"attn_q.weight": (2 * WIDTH, WIDTH)}
            return _norms("output") | _within("", block | _DELTA_NET, block | gated)
        case "qwen2vl":
            layer = block | _attention() | {f"attn_{it}.bias": (WIDTH,) for it in "qkv"}
            return _norms("output") | _within("", layer, layer)
        case "t5":
            encoder = block | _attention(output="o") | {"attn_rel_b.weight": (32, 2)}
            decoder = encoder | _norms("cross_attn") | _attention("cross_attn", "o")
            layers = _within("enc.", encoder, encoder) | _within("dec.", decoder, decoder)
            return _norms("enc.output", "dec.output") | layers
    return _norms("output") | _within("", block | _attention(), block | _attention())


def tiny_model(path, architecture="llama", *, controls=(), user_defined=(), template=None, **keys):
    """Its SentencePiece vocabulary has ChatML's markers, and one token for each character."""
    kinds = {"<unk>": TokenType.UNKNOWN}
    markers = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", *controls]
    kinds |= dict.fromkeys(markers, TokenType.CONTROL)
    kinds |= dict.fromkeys(user_defined, TokenType.USER_DEFINED)
    kinds |= {f"<0x{byte:02X}>": TokenType.BYTE for byte in range(256)}
    characters = "▁" + string.ascii_letters + string.digits + string.punctuation
    kinds |= dict.fromkeys(characters, TokenType.NORMAL)

    writer = gguf.GGUFWriter(path, architecture)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(list(kinds))
    writer.add_token_types(list(kinds.values()))
    writer.add_token_scores([0.0] * len(kinds))
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_add_bos_token(True)
    if template:
        writer.add_chat_template(template)
    writer.add_layer_norm_rms_eps(1e-5)
    sizes = {"context_length": 8192, "embedding_length": WIDTH, "block_count": 2}
    sizes |= {"feed_forward_length": HIDDEN, "attention.head_count": 2}
    for key, value in (sizes | _SETTINGS.get(architecture, {}) | keys).items():
        add = writer.add_array if isinstance(value, list) else writer.add_uint32
        add(f"{architecture}.{key}", value)
    return _write(writer, {"token_embd.weight": (len(kinds), WIDTH)} | _shapes(architecture))


def tiny_adapter(path):
    """A LoRA adapter for the tiny llama."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 16)
    name = "blk.0.attn_v.weight"
    return _write(writer, {f"{name}.lora_a": (4, WIDTH), f"{name}.lora_b": (WIDTH, 4)})


def tiny_projector(path, kind):
    """`kind` is gemma3, whose tiles are read with no causal mask, or qwen2vl_merger, for M-RoPE."""
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(kind)
    sizes = {"projection_dim": WIDTH, "embedding_length": WIDTH, "feed_forward_length": HIDDEN}
    sizes |= {"image_size": 64, "patch_size": 4, "block_count": 1, "head_count": 2}
    sizes |= {"attention_layernorm_eps": 1e-6, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    for key, value in sizes.items():
        getattr(writer, f"add_vision_{key}")(value)
    layer = _attention(output="out") | {"ln1.weight": (WIDTH,), "ln2.weight": (WIDTH,)}
    layer |= {name: shape for name, shape in _FEED_FORWARD.items() if "gate" not in name}
    layer |= {name.replace("weight", "bias"): shape[:1] for name, shape in layer.items()}
    patches = (WIDTH, 3, 4, 4)
    own = {
        "gemma3": {
            "v.position_embd.weight": (256, WIDTH),
            "mm.input_projection.weight": _SQUARE,
            "mm.soft_emb_norm.weight": (WIDTH,),
        },
        "qwen2vl_merger": {
            "v.patch_embd.weight.1": patches,
            "mm.0.weight": (HIDDEN, 4 * WIDTH),
            "mm.0.bias": (HIDDEN,),
            "mm.2.weight": (WIDTH, HIDDEN),
            "mm.2.bias": (WIDTH,),
        },
    }
    return _write(writer, {"v.patch_embd.weight": patches} | _within("v.", layer) | own[kind])


def _write(writer, shapes):
    rng = np.random.default_rng(0)
    for name, shape in shapes.items():
        weights = rng.normal(0, 0.3, shape)
        if "_norm." in name:
            weights = np.ones(shape)
        elif name.endswith("ssm_a"):  # A slow decay makes the state remember far back.
            weights = np.full(shape, -0.03)
        writer.add_tensor(name, weights.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.path
