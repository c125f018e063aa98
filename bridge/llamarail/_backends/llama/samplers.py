"""llama.cpp's own samplers, run on a chosen set of tokens."""

import ctypes
import weakref
from typing import Any, Protocol

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from llamarail._errors import BackendError

TokenIds = NDArray[np.intp]

_TOKEN_DATA = np.dtype([("id", np.intc), ("logit", np.single), ("p", np.single)])


class Sampling(Protocol):
    """The settings that decide how a token is drawn."""

    @property
    def temperature(self) -> float: ...
    @property
    def top_k(self) -> int: ...
    @property
    def top_p(self) -> float: ...
    @property
    def min_p(self) -> float: ...
    @property
    def repeat_penalty(self) -> float: ...
    @property
    def seed(self) -> int | None: ...


class _NativeSampler:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        weakref.finalize(self, llama_cpp.llama_sampler_free, handle)

    def accept(self, token: int) -> None:
        llama_cpp.llama_sampler_accept(self._handle, token)

    def _apply(self, tokens: TokenIds, logits: Any) -> tuple[NDArray[np.void], int]:
        """The candidates as the sampler leaves them, and the place of the one that it selected."""
        candidates = np.zeros(len(tokens), _TOKEN_DATA)
        candidates["id"] = tokens
        candidates["logit"] = logits
        data = ctypes.cast(candidates.ctypes.data, llama_cpp.llama_token_data_p)
        array = llama_cpp.llama_token_data_array(data, len(tokens), -1, False)
        llama_cpp.llama_sampler_apply(self._handle, ctypes.byref(array))
        return candidates, array.selected


class TokenSampler(_NativeSampler):
    """Draws tokens as `create_completion` does, but remembers only those that are accepted."""

    def __init__(self, llm: llama_cpp.Llama, sampling: Sampling) -> None:
        chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
        super().__init__(chain)
        stages = [
            llama_cpp.llama_sampler_init_penalties(
                llm.n_vocab(), llm.last_n_tokens_size, sampling.repeat_penalty, 0.0, 0.0
            )
        ]
        if sampling.temperature == 0:
            stages.append(llama_cpp.llama_sampler_init_greedy())
        else:
            seed = llama_cpp.LLAMA_DEFAULT_SEED if sampling.seed is None else sampling.seed
            stages += [
                llama_cpp.llama_sampler_init_top_k(sampling.top_k),
                llama_cpp.llama_sampler_init_top_p(sampling.top_p, 1),
                llama_cpp.llama_sampler_init_min_p(sampling.min_p, 1),
                llama_cpp.llama_sampler_init_temp(sampling.temperature),
                llama_cpp.llama_sampler_init_dist(seed),
            ]
        for stage in stages:
            llama_cpp.llama_sampler_chain_add(chain, stage)

    def pick(self, logits: NDArray[np.single], allowed: TokenIds) -> int:
        """One of `allowed`. The other tokens are never candidates, whatever their logits."""
        if not allowed.size:
            raise BackendError("no token of this model's vocabulary can continue the text")
        candidates, selected = self._apply(allowed, logits[allowed])
        return int(candidates["id"][selected])


class GrammarSampler(_NativeSampler):
    """llama.cpp's GBNF engine. It aborts the process if it accepts a token that it did not keep."""

    def __init__(self, llm: llama_cpp.Llama, gbnf: str) -> None:
        vocab = llama_cpp.llama_model_get_vocab(llm.model)
        assert vocab is not None
        handle = llama_cpp.llama_sampler_init_grammar(vocab, gbnf.encode(), b"root")
        if not handle:
            raise BackendError("llama.cpp could not load the constraint's GBNF grammar")
        super().__init__(handle)

    def keep(self, tokens: TokenIds) -> TokenIds:
        """Those of `tokens` that the grammar allows next."""
        candidates, _ = self._apply(tokens, 0.0)
        return tokens[np.flatnonzero(candidates["logit"] == 0)]
