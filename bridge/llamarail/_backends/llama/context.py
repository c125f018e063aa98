"""A llama.cpp context: evaluates tokens for numbered sequences, and keeps what they have read."""

import ctypes
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import llama_cpp
import numpy as np
from llama_cpp import Llama

from llamarail._decode.sequence import Logits
from llamarail._errors import BackendError

_NO_ROOM = 1


class Chunk(NamedTuple):
    """Tokens for one sequence to read next."""

    sequence: int
    position: int
    tokens: Sequence[int]
    # How many of the last tokens need logits.
    outputs: int


class Context:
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
        handle = llama_cpp.llama_init_from_model(llm.model, options)
        if not handle:
            return None
        context = cls(llm, handle, sequences)
        context._finalizers.append(weakref.finalize(context, llama_cpp.llama_free, handle))
        adapter: Any = llm._lora_adapter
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
        status = llama_cpp.llama_decode(self._handle, batch)
        if status == _NO_ROOM:
            return None
        if status:
            raise BackendError(f"llama.cpp failed: llama_decode returned {status}")
        llama_cpp.llama_synchronize(self._handle)
        return [list(map(self._logits, places)) for places in rows]

    def earliest_cut(self, sequence: int) -> int:
        """The fewest tokens, other than none, that a sequence can be cut back to."""
        if self.is_recurrent:
            return int(llama_cpp.llama_memory_seq_pos_max(self._memory, sequence)) + 1
        oldest = llama_cpp.llama_memory_seq_pos_min(self._memory, sequence)
        # llama.cpp would cut further back without complaint, and then give wrong logits.
        return int(oldest) + self.window - 1 if oldest > 0 else 0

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
