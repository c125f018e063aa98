"""Every call into llama-cpp-python's C bindings, and every use of its private members.

Both change between patch releases, and a call with the wrong arguments crashes the process. So the
bindings' declared signatures are checked first. Where releases differ, the choice goes by what the
bindings have and never by their number, since forks count on their own.
"""

import ctypes
import inspect
import logging
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from random import Random
from typing import Any, NamedTuple, Self

import llama_cpp
import numpy as np
from llama_cpp import Llama
from numpy.typing import NDArray

from llamarail._errors import BackendError

TESTED_VERSIONS = "0.3.17 to 0.3.38"
TESTED_WITH_IMAGES = "0.3.28 to 0.3.38"

# Each function's arguments, and after ">" its result: a pointer, an integer, a float, a bool or a
# struct. A function with several forms has them all.
_VOCABULARY = {
    "llama_model_get_vocab": "p>p",
    "llama_model_chat_template": "pp>p",
    "llama_model_has_encoder": "p>b",
    "llama_token_to_piece": "pipiib>i",
    "llama_tokenize": "ppipibb>i",
    "llama_vocab_get_add_bos": "p>b",
    "llama_vocab_get_attr": "pi>i",
    "llama_vocab_get_text": "pi>p",
    "llama_vocab_is_eog": "pi>b",
    "llama_vocab_n_tokens": "p>i",
}
_GENERATION = {
    "llama_batch_free": "s>",
    "llama_batch_init": "iii>s",
    "llama_context_default_params": ">s",
    "llama_decode": "ps>i",
    "llama_free": "p>",
    "llama_get_logits_ith": "pi>p",
    "llama_get_memory": "p>p",
    "llama_init_from_model": "ps>p",
    "llama_max_parallel_sequences": ">i",
    "llama_memory_clear": "pb>",
    "llama_memory_seq_cp": "piiii>",
    "llama_memory_seq_pos_max": "pi>i",
    "llama_memory_seq_pos_min": "pi>i",
    "llama_memory_seq_rm": "piii>b",
    "llama_model_is_hybrid": "p>b",
    "llama_model_is_recurrent": "p>b",
    "llama_model_n_ctx_train": "p>i",
    "llama_model_n_swa": "p>i",
    "llama_n_batch": "p>i",
    "llama_n_ctx": "p>i",
    "llama_sampler_accept": "pi>",
    "llama_sampler_apply": "pp>",
    "llama_sampler_chain_add": "pp>",
    "llama_sampler_chain_default_params": ">s",
    "llama_sampler_chain_init": "s>p",
    "llama_sampler_free": "p>",
    "llama_sampler_init_dist": "i>p",
    "llama_sampler_init_grammar": "ppp>p",
    "llama_sampler_init_greedy": ">p",
    "llama_sampler_init_min_p": "fi>p",
    "llama_sampler_init_mirostat": "iiffi>p",
    "llama_sampler_init_mirostat_v2": "iff>p",
    "llama_sampler_init_penalties": "iifff>p ifff>p",
    "llama_sampler_init_temp": "f>p",
    "llama_sampler_init_top_k": "i>p",
    "llama_sampler_init_top_p": "fi>p",
    "llama_sampler_init_typical": "fi>p",
    "llama_set_adapters_lora": "ppip>i",
    "llama_state_seq_get_data": "ppii>i",
    "llama_state_seq_get_size": "pi>i",
    "llama_state_seq_set_data": "ppii>i",
    "llama_supports_gpu_offload": ">b",
    "llama_synchronize": "p>",
}
_VISION = {
    "mtmd_bitmap_free": "p>",
    "mtmd_bitmap_init": "iip>p",
    "mtmd_context_params_default": ">s",
    "mtmd_decode_use_non_causal": "pp>b",
    "mtmd_default_marker": ">p",
    "mtmd_encode_chunk": "pp>i",
    "mtmd_free": "p>",
    "mtmd_get_output_embd": "p>p",
    "mtmd_helper_decode_image_chunk": "ppppiiip>i ppppiiippp>i",
    "mtmd_helper_log_set": "pp>",
    "mtmd_init_from_file": "pps>p",
    "mtmd_input_chunk_get_n_pos": "p>i",
    "mtmd_input_chunk_get_n_tokens": "p>i",
    "mtmd_input_chunk_get_tokens_text": "pp>p",
    "mtmd_input_chunk_get_type": "p>i",
    "mtmd_input_chunks_free": "p>",
    "mtmd_input_chunks_get": "pi>p",
    "mtmd_input_chunks_init": ">p",
    "mtmd_input_chunks_size": "p>i",
    "mtmd_support_vision": "p>b",
    "mtmd_tokenize": "ppppi>i",
}
# Setting a field that a struct lacks is no error, and does nothing.
_FIELDS = {
    "llama_batch": "n_tokens token pos n_seq_id seq_id logits",
    "llama_context_params": "n_seq_max n_batch kv_unified embeddings flash_attn_type",
    "llama_token_data": "id logit p",
    "llama_token_data_array": "data size selected sorted",
}

_TOKEN_DATA = np.dtype([("id", np.intc), ("logit", np.single), ("p", np.single)])
# GGUF's attributes of a token.
_UNKNOWN, _CONTROL, _USER_DEFINED = 1 << 0, 1 << 3, 1 << 4
_NO_ROOM = 1
_AUTOMATIC = -1
_RANDOM_SEED = 0xFFFFFFFF

Logits = NDArray[np.single]


# The bindings


def check_bindings() -> None:
    """Raise unless all that `LlamaCpp` calls is as it expects."""
    if unknown := [*_unknown(_VOCABULARY), *_unknown(_GENERATION), *_unknown_structs()]:
        raise BackendError(
            f"llama-cpp-python {llama_cpp.__version__} lacks {unknown[0]}, or has it in a form "
            f"that llamarail does not know. LlamaCpp is tested with {TESTED_VERSIONS}, so "
            "install one of those. logits_processor and the exports work with any version"
        )


def _unknown(signatures: dict[str, str], module: Any = None) -> list[str]:
    functions = {name: getattr(module or llama_cpp.llama_cpp, name, None) for name in signatures}
    return [
        name for name, it in functions.items() if _signature(it) not in signatures[name].split()
    ]


def _unknown_structs() -> Iterator[str]:
    for name, needed in _FIELDS.items():
        fields = getattr(getattr(llama_cpp, name, None), "_fields_", ())
        if not {field[0] for field in fields}.issuperset(needed.split()):
            yield name


def _signature(function: Any) -> str | None:
    if (arguments := getattr(function, "argtypes", None)) is None:
        return None
    return f"{''.join(map(_letter, arguments))}>{_letter(getattr(function, 'restype', None))}"


def _letter(kind: Any) -> str:
    if kind is None:
        return ""
    if issubclass(kind, ctypes.Structure):
        return "s"
    code = getattr(kind, "_type_", None)  # For a pointer, the type that it points to.
    if not isinstance(code, str) or code in "Pz":
        return "p"
    return {"?": "b", "f": "f", "d": "d"}.get(code, "i")


def _release_openmp_threads() -> None:
    """A forked child lacks the threads of GNU OpenMP's pool, and would wait for them for ever."""
    if pause := getattr(getattr(llama_cpp.llama_cpp, "_lib", None), "omp_pause_resource_all", None):
        pause(1)  # They are started again on demand.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_release_openmp_threads)


# A model


def has_gpu() -> bool:
    return bool(llama_cpp.llama_supports_gpu_offload())


def most_sequences() -> int:
    return int(llama_cpp.llama_max_parallel_sequences())


def model_options() -> dict[str, Any]:
    """The options that `Llama` takes, with their defaults."""
    # Only the JamePeng fork lacks `flash_attn`, which `open_model` translates.
    parameters = inspect.signature(Llama).parameters
    return {"flash_attn": False} | {name: it.default for name, it in parameters.items()}


def open_model(path: str, options: dict[str, Any]) -> Llama:
    """Whatever the options leave open is left to llama.cpp, where `Llama` would choose for it."""
    theirs = llama_cpp.llama_context_default_params()
    rope = {name: getattr(theirs, name) for name in model_options() if name.startswith("yarn_")}
    if "flash_attn" in options and "flash_attn_type" in model_options():
        options = {"flash_attn_type": int(options["flash_attn"]), **options}
    llm = _Llama(path, **rope | options)
    # `Llama` takes a null pointer for an adapter, and the first step would then crash.
    if options.get("lora_path") and not getattr(llm, "_lora_adapter", True):
        llm.close()
        raise BackendError(f"llama.cpp cannot load the adapter {options['lora_path']}")
    return llm


class _Llama(Llama):
    """A `Llama` that can leave flash attention on automatic, and knows of sliding windows."""

    def __init__(self, model_path: str, **options: Any) -> None:
        self._has_chosen_attention = bool(options.keys() & {"flash_attn", "flash_attn_type"})
        try:
            super().__init__(model_path, **options)
        except BaseException:
            self.close()  # Another try needs the memory.
            raise

    def __setattr__(self, name: str, value: Any) -> None:
        # `Llama` sets this after the context's parameters, and before it makes the context.
        if name == "_model" and value is not None and not self._has_chosen_attention:
            self.context_params.flash_attn_type = _AUTOMATIC
        super().__setattr__(name, value)

    def generate(self, tokens: Sequence[int], *arguments: Any, **options: Any) -> Any:
        """`Llama` would rewind past what a sliding window has dropped, and get wrong logits."""
        window = llama_cpp.llama_model_n_swa(self.model)
        oldest = _window_start(llama_cpp.llama_get_memory(self.ctx), 0, window) if window else 0
        shares_enough = list(tokens[:-1][:oldest]) == self.input_ids[:oldest].tolist()
        if options.get("reset", True) and not shares_enough:
            self.n_tokens = 0
        return super().generate(tokens, *arguments, **options)


def has_encoder(llm: Llama) -> bool:
    return not _unknown(_VOCABULARY) and bool(llama_cpp.llama_model_has_encoder(llm.model))


def has_weights(llm: Llama) -> bool:
    return not llm.model_params.vocab_only


def is_closed(llm: Llama) -> bool:
    return getattr(llm, "_model", None) is None or llm.model is None


def trained_context(llm: Llama) -> int:
    return int(llama_cpp.llama_model_n_ctx_train(llm.model))


def before_closing(llm: Llama, callback: Callable[[], None]) -> None:
    """`Llama.close` unwinds a stack, so this runs before anything is freed."""
    if stack := getattr(llm, "_stack", None):
        stack.callback(callback)


def forget_logits(llm: Llama) -> None:
    """Have the `Llama` read its last token again. Releases without this flag always do."""
    llm._requires_eval = True


def has_vision_handler(llm: Llama) -> bool:
    """Such a handler puts pictures in the cache, and does not note them among the tokens."""
    return hasattr(llm.chat_handler, "clip_model_path")


def next_seed(llm: Llama) -> int:
    """As in `create_completion`, each seed follows from the last, starting with the `Llama`'s."""
    return Random(llm._seed).randrange(_RANDOM_SEED)


def grammar_text(grammar: Any) -> str:
    return str(grammar._grammar)


# Its tokens


class Tokens:
    """The tokens of a model, which must stay open."""

    def __init__(self, llm: Llama) -> None:
        self._vocab: Any = llama_cpp.llama_model_get_vocab(llm.model)
        template = llama_cpp.llama_model_chat_template(llm.model, None)
        self.chat_template = (template or b"").decode(errors="replace")
        self.adds_bos = bool(llama_cpp.llama_vocab_get_add_bos(self._vocab))

    def pieces(self) -> list[bytes]:
        """Each token's bytes as text. `Llama.detokenize` drops long pieces."""
        buffer, pieces = ctypes.create_string_buffer(256), []
        piece_of: Any = llama_cpp.llama_token_to_piece
        for token in range(llama_cpp.llama_vocab_n_tokens(self._vocab)):
            while (size := piece_of(self._vocab, token, buffer, len(buffer), 0, False)) < 0:
                buffer = ctypes.create_string_buffer(-size)
            pieces.append(buffer.raw[:size])
        return pieces

    def name(self, token: int) -> bytes:
        return bytes(llama_cpp.llama_vocab_get_text(self._vocab, token))

    def is_end(self, token: int) -> bool:
        return bool(llama_cpp.llama_vocab_is_eog(self._vocab, token))

    def is_special(self, token: int) -> bool:
        return bool(self._attributes(token) & (_UNKNOWN | _CONTROL | _USER_DEFINED))

    def is_user_defined(self, token: int) -> bool:
        return bool(self._attributes(token) & _USER_DEFINED)

    def tokenize(self, text: bytes, *, special: bool) -> list[int]:
        size = len(text) + 8
        while True:
            tokens = (ctypes.c_int32 * size)()
            count = llama_cpp.llama_tokenize(
                self._vocab, text, len(text), tokens, size, False, special
            )
            if count >= 0:
                return list(tokens[:count])
            size = -count

    def _attributes(self, token: int) -> int:
        return int(llama_cpp.llama_vocab_get_attr(self._vocab, token))


class _PublicTokens(Tokens):
    """The same from `Llama`'s public methods, for unknown bindings. They tell less."""

    def __init__(self, llm: Llama) -> None:
        self._llm = weakref.proxy(llm)
        self.chat_template = llm.metadata.get("tokenizer.chat_template", "")
        self.adds_bos = llm.tokenize(b"")[:1] == [llm.token_bos()]
        self._ends = {llm.token_eos(), int(llm.metadata.get("tokenizer.ggml.eot_token_id", -1))}

    def pieces(self) -> list[bytes]:
        return [self._llm.detokenize([token]) for token in range(self._llm.n_vocab())]

    def name(self, token: int) -> bytes:
        return b""

    def is_end(self, token: int) -> bool:
        return token in self._ends

    def tokenize(self, text: bytes, *, special: bool) -> list[int]:
        return list(self._llm.tokenize(text, add_bos=False, special=special))

    def _attributes(self, token: int) -> int:
        return _USER_DEFINED  # Then any token that looks like a marker is taken for one.


def tokens_of(llm: Llama) -> Tokens:
    if is_closed(llm):
        raise BackendError("the model has been closed")
    return _PublicTokens(llm) if _unknown(_VOCABULARY) else Tokens(llm)


@contextmanager
def without_weights(path: str) -> Iterator[Llama]:
    """A model with only its metadata and its tokens."""
    try:
        llm = Llama(path, vocab_only=True, verbose=False)
    except ValueError:
        raise BackendError(f"llama.cpp cannot read {path} as a GGUF model") from None
    try:
        yield llm
    finally:
        llm.close()


# Sampling


class Sampler:
    """One of llama.cpp's samplers, run on a chosen set of tokens."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        weakref.finalize(self, llama_cpp.llama_sampler_free, handle)

    @classmethod
    def chain(cls, stages: dict[str, tuple[Any, ...]]) -> Self:
        """Each stage is a sampler's name in llama.cpp's newest form, with its arguments."""
        chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
        for name, arguments in stages.items():
            init = getattr(llama_cpp.llama_cpp, f"llama_sampler_init_{name}")
            if name == "penalties":  # Older releases do not take the vocabulary's size first.
                arguments = arguments[-len(init.argtypes) :]
            llama_cpp.llama_sampler_chain_add(chain, init(*arguments))
        return cls(chain)

    @classmethod
    def grammar(cls, llm: Llama, gbnf: str) -> Self:
        vocab: Any = llama_cpp.llama_model_get_vocab(llm.model)
        if not (handle := llama_cpp.llama_sampler_init_grammar(vocab, gbnf.encode(), b"root")):
            raise BackendError("llama.cpp could not load the constraint's GBNF grammar")
        return cls(handle)

    def accept(self, token: int) -> None:
        llama_cpp.llama_sampler_accept(self._handle, token)

    def apply(self, tokens: NDArray[np.intp], logits: Any) -> tuple[NDArray[np.void], int]:
        """The candidates as the sampler leaves them, and the place of the one that it selected."""
        candidates = np.zeros(len(tokens), _TOKEN_DATA)
        candidates["id"] = tokens
        candidates["logit"] = logits
        data = ctypes.cast(candidates.ctypes.data, ctypes.POINTER(llama_cpp.llama_token_data))
        array = llama_cpp.llama_token_data_array(data=data, size=len(tokens), selected=-1)
        llama_cpp.llama_sampler_apply(self._handle, ctypes.byref(array))
        return candidates, array.selected


def seed_or_random(seed: int | None) -> int:
    return _RANDOM_SEED if seed is None else seed


# Evaluating


class Chunk(NamedTuple):
    """Tokens for one sequence to read next."""

    sequence: int
    position: int
    tokens: Sequence[int]
    # How many of the last tokens need logits.
    outputs: int


class Context:
    """Evaluates tokens for numbered sequences, and keeps what they have read."""

    def __init__(self, llm: Llama, handle: Any, sequences: int) -> None:
        self.sequences = sequences
        self.size: int = llama_cpp.llama_n_ctx(handle)
        self.batch_size: int = llama_cpp.llama_n_batch(handle)
        model = llm.model
        # Such a model folds all that it reads into one state, from which nothing can be taken out.
        self.is_recurrent = llama_cpp.llama_model_is_recurrent(
            model
        ) or llama_cpp.llama_model_is_hybrid(model)
        # Layers with a sliding window may drop whatever lies further back than this.
        self.window: int = llama_cpp.llama_model_n_swa(model)
        # Freeing a context reads its model, so the `Llama` must not be collected first.
        self._llm = llm
        self._handle = handle
        self._memory = llama_cpp.llama_get_memory(handle)
        self._vocabulary_size = llm.n_vocab()
        self._batch = llama_cpp.llama_batch_init(self.batch_size, 0, 1)
        self._finalizers = [weakref.finalize(self, llama_cpp.llama_batch_free, self._batch)]

    @classmethod
    def of(cls, llm: Llama) -> Self:
        """The `Llama`'s own, which holds one sequence."""
        return cls(llm, llm.ctx, 1)

    @classmethod
    def beside(cls, llm: Llama, sequences: int) -> Self | None:
        """A second one with the same weights, options and adapter, or None if it does not fit."""
        options = llama_cpp.llama_context_params.from_buffer_copy(llm.context_params)
        options.n_seq_max, options.kv_unified, options.embeddings = sequences, True, False
        options.n_batch = max(options.n_batch, sequences)
        with _without_warnings():
            handle = llama_cpp.llama_init_from_model(llm.model, options)
        if not handle:
            return None
        context = cls(llm, handle, sequences)
        context._finalizers.append(weakref.finalize(context, llama_cpp.llama_free, handle))
        adapter: Any = getattr(llm, "_lora_adapter", None)
        if adapter:
            adapters = (llama_cpp.llama_adapter_lora_p_ctypes * 1)(adapter)
            llama_cpp.llama_set_adapters_lora(
                handle, adapters, 1, (ctypes.c_float * 1)(llm.lora_scale)
            )
        return context

    def close(self) -> None:
        for free in self._finalizers:
            free()

    def decode(self, chunks: Sequence[Chunk]) -> list[list[Logits]] | None:
        """Each chunk's rows of logits, good until the next call, or None if there is no room."""
        batch, rows, count = self._batch, [], 0
        for sequence, position, tokens, outputs in chunks:
            for offset, token in enumerate(tokens):
                batch.token[count] = token
                batch.pos[count] = position + offset
                batch.n_seq_id[count] = 1
                batch.seq_id[count][0] = sequence
                batch.logits[count] = offset >= len(tokens) - outputs
                count += 1
            rows.append(range(count - outputs, count))
        batch.n_tokens = count
        with _without_warnings():
            status = llama_cpp.llama_decode(self._handle, batch)
        if status == _NO_ROOM:
            return None
        if status:
            raise BackendError(f"llama.cpp failed: llama_decode returned {status}")
        llama_cpp.llama_synchronize(self._handle)
        return [list(map(self._logits, places)) for places in rows]

    def decode_tile(self, tile: "Tile", embeddings: Logits, sequence: int, position: int) -> bool:
        """Read a tile. Without room, it says so, and may have read a part."""
        mtmd, most = _mtmd(), min(self.batch_size, self._llm.context_params.n_ubatch)
        if tile.size > most and mtmd.mtmd_decode_use_non_causal(tile.projector, tile.handle):
            raise BackendError(  # llama.cpp would abort.
                f"this model reads an image's {tile.size:,} tokens at once: open it with "
                f"n_batch={tile.size} and n_ubatch={tile.size}, or pass a smaller image"
            )
        decode = mtmd.mtmd_helper_decode_image_chunk
        data = embeddings.ctypes.data_as(ctypes.POINTER(ctypes.c_float))
        arguments = [tile.projector, self._handle, tile.handle, data, position, sequence]
        arguments += [self.batch_size, ctypes.byref(ctypes.c_int32())]
        arguments += [kind() for kind in decode.argtypes[len(arguments) :]]  # No callback.
        with _without_warnings():
            status = decode(*arguments)
        if status not in (0, _NO_ROOM):
            raise BackendError(f"llama.cpp failed to read an image, and returned {status}")
        return not status

    def earliest_cut(self, sequence: int) -> int:
        """The fewest tokens, other than none, that a sequence can be cut back to."""
        if self.is_recurrent:
            return int(llama_cpp.llama_memory_seq_pos_max(self._memory, sequence)) + 1
        return _window_start(self._memory, sequence, self.window)

    def cut(self, sequence: int, length: int) -> bool:
        """Keep only so many tokens of a sequence. If that cannot be done, keep none and say so."""
        if length and length >= self.earliest_cut(sequence) and self._remove(sequence, length):
            return True
        self._remove(sequence, 0)
        return not length

    def clear(self) -> None:
        llama_cpp.llama_memory_clear(self._memory, False)

    def copy(self, source: int, target: int) -> None:
        """Let an empty sequence share all that another has read. It takes no more room."""
        llama_cpp.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def save(self, sequence: int) -> Any:
        size = llama_cpp.llama_state_seq_get_size(self._handle, sequence)
        state = (ctypes.c_uint8 * size)()
        llama_cpp.llama_state_seq_get_data(self._handle, state, size, sequence)
        return state

    def load(self, state: Any, sequence: int) -> bool:
        return bool(llama_cpp.llama_state_seq_set_data(self._handle, state, len(state), sequence))

    def _remove(self, sequence: int, start: int) -> bool:
        return bool(llama_cpp.llama_memory_seq_rm(self._memory, sequence, start, -1))

    def _logits(self, place: int) -> Logits:
        row = llama_cpp.llama_get_logits_ith(self._handle, place)
        if not row:
            raise BackendError("this model gives no logits, so it cannot write text")
        return np.ctypeslib.as_array(row, (self._vocabulary_size,))


# Seeing


class Tile(NamedTuple):
    """An image, or a piece of one, as the projector takes it."""

    projector: Any
    handle: Any
    # The cache cells that it takes, and the positions, which are fewer under M-RoPE.
    size: int
    positions: int
    # The handle is freed with this.
    owner: object


class Projector:
    """A vision model's encoder of images, from libmtmd."""

    def __init__(self, llm: Llama, path: str) -> None:
        mtmd = _mtmd()
        mtmd.mtmd_helper_log_set(llama_cpp._logger.llama_log_callback, None)
        options = mtmd.mtmd_context_params_default()
        options.use_gpu = has_gpu() and llm.model_params.n_gpu_layers != 0
        options.n_threads, options.print_timings, options.warmup = llm.n_threads_batch, False, False
        options.flash_attn_type = llm.context_params.flash_attn_type
        with _without_warnings():
            self._handle = mtmd.mtmd_init_from_file(os.fsencode(path), llm.model, options)
        self.close = weakref.finalize(self, mtmd.mtmd_free, self._handle)
        if not (self._handle and mtmd.mtmd_support_vision(self._handle)):
            raise BackendError(
                f"llama.cpp cannot load {path} as a projector of images for this model: it may be "
                "another model's, or cut short. In Python, verbose=True shows llama.cpp's log"
            )
        self._width = llama_cpp.llama_model_n_embd_inp(llm.model)

    def tiles(self, width: int, height: int, rgb: bytes) -> list[list[int] | Tile]:
        """An image's tiles, among the tokens that the model expects round them."""
        mtmd = _mtmd()
        marker = mtmd.mtmd_default_marker()
        text = mtmd.mtmd_input_text(text=marker, parse_special=True)
        text.text_len = len(marker)  # Older releases have no such field.
        chunks = ctypes.c_void_p(mtmd.mtmd_input_chunks_init())
        weakref.finalize(chunks, mtmd.mtmd_input_chunks_free, chunks.value)
        pixels = ctypes.cast(ctypes.c_char_p(rgb), ctypes.POINTER(ctypes.c_uint8))
        bitmaps = (ctypes.c_void_p * 1)(mtmd.mtmd_bitmap_init(width, height, pixels))
        try:
            if mtmd.mtmd_tokenize(self._handle, chunks, ctypes.byref(text), bitmaps, 1):
                raise BackendError(f"the projector cannot take an image of {width} by {height}")
        finally:
            mtmd.mtmd_bitmap_free(bitmaps[0])
        count = mtmd.mtmd_input_chunks_size(chunks)
        return [self._read(mtmd.mtmd_input_chunks_get(chunks, at), chunks) for at in range(count)]

    def encode(self, tile: Tile) -> Logits:
        mtmd = _mtmd()
        if mtmd.mtmd_encode_chunk(self._handle, tile.handle):
            raise BackendError("the projector failed to encode an image")
        output = mtmd.mtmd_get_output_embd(self._handle)
        return np.ctypeslib.as_array(output, (tile.size * self._width,)).copy()

    def _read(self, chunk: Any, owner: object) -> list[int] | Tile:
        mtmd, count = _mtmd(), ctypes.c_size_t()
        if mtmd.mtmd_input_chunk_get_type(chunk) == mtmd.MTMD_INPUT_CHUNK_TYPE_TEXT:
            tokens = mtmd.mtmd_input_chunk_get_tokens_text(chunk, ctypes.byref(count))
            return list(tokens[: count.value])
        size = mtmd.mtmd_input_chunk_get_n_tokens(chunk)
        return Tile(self._handle, chunk, size, mtmd.mtmd_input_chunk_get_n_pos(chunk), owner)


@cache
def _mtmd() -> Any:
    """Importing it loads a library, which a build may lack."""
    try:
        module = import_module("llama_cpp.mtmd_cpp")
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise BackendError(f"this build of llama-cpp-python takes no images: {error}") from error
    if unknown := _unknown(_VISION, module):
        raise BackendError(
            f"llama-cpp-python {llama_cpp.__version__} lacks {unknown[0]}, or has it in a form "
            f"that llamarail does not know. Images are tested with {TESTED_WITH_IMAGES}"
        )
    return module


def _window_start(memory: Any, sequence: int, window: int) -> int:
    """The shortest length of a sequence at which its sliding window is still whole."""
    oldest = llama_cpp.llama_memory_seq_pos_min(memory, sequence)
    # llama.cpp would cut further back without complaint, and then give wrong logits.
    return int(oldest) + window - 1 if oldest > 0 else 0


@contextmanager
def _without_warnings() -> Iterator[None]:
    """llama-cpp-python prints warnings as errors, even that of a full cache, which is routine."""
    logger = logging.getLogger("llama-cpp-python")
    if logger.level != logging.ERROR:  # The user wants llama.cpp's log.
        yield
        return
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(logging.ERROR)
