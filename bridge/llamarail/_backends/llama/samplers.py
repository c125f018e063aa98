"""llama.cpp's own samplers, run on a chosen set of tokens."""

import ctypes
import weakref
from collections.abc import Collection
from typing import Any

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from llamarail._backends.llama.callback import check_some_token, run_processors
from llamarail._decode.guide import Guide
from llamarail._decode.masks import allows, tokens_in
from llamarail._decode.sequence import Logits
from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.lexicon import pack
from llamarail._errors import BackendError
from llamarail._tasks.settings import Settings
from llamarail_jit.dfa import Mask

TokenIds = NDArray[np.intp]

_TOKEN_DATA = np.dtype([("id", np.intc), ("logit", np.single), ("p", np.single)])

# How many tokens Mirostat 1 estimates from, as in its paper.
_MIROSTAT_TOKENS = 100


class _NativeSampler:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        weakref.finalize(self, llama_cpp.llama_sampler_free, handle)

    def _accept(self, token: int) -> None:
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
    """Draws tokens as `create_completion` does, but from those that a mask allows."""

    def __init__(self, llm: llama_cpp.Llama, sampling: Settings, prompt: list[int]) -> None:
        self._tuning = tuning = sampling.tuning
        tuning.check_tokens(llm.n_vocab())
        self._prompt = prompt
        self._biased = np.array(list(tuning.logit_bias), np.intp)
        self._biases = np.array(list(tuning.logit_bias.values()), np.single)
        chain = llama_cpp.llama_sampler_chain_init(llama_cpp.llama_sampler_chain_default_params())
        super().__init__(chain)
        penalties = (sampling.repeat_penalty, tuning.frequency_penalty, tuning.presence_penalty)
        self._takes_likeliest = sampling.temperature == 0 and penalties == (1, 0, 0)
        self._seen = 0
        seed = llama_cpp.LLAMA_DEFAULT_SEED if sampling.seed is None else sampling.seed
        size, rates = llm.n_vocab(), (tuning.mirostat_tau, tuning.mirostat_eta)
        stages = [llama_cpp.llama_sampler_init_penalties(size, llm.last_n_tokens_size, *penalties)]
        if sampling.temperature == 0:
            stages.append(llama_cpp.llama_sampler_init_greedy())
        elif tuning.mirostat_mode == 1:
            stages.append(
                llama_cpp.llama_sampler_init_mirostat(size, seed, *rates, _MIROSTAT_TOKENS)
            )
        elif tuning.mirostat_mode == 2:
            stages.append(llama_cpp.llama_sampler_init_mirostat_v2(seed, *rates))
        else:
            stages += [
                llama_cpp.llama_sampler_init_top_k(sampling.top_k),
                llama_cpp.llama_sampler_init_typical(tuning.typical_p, 1),
                llama_cpp.llama_sampler_init_top_p(sampling.top_p, 1),
                llama_cpp.llama_sampler_init_min_p(sampling.min_p, 1),
                llama_cpp.llama_sampler_init_temp(sampling.temperature),
                llama_cpp.llama_sampler_init_dist(seed),
            ]
        for stage in stages:
            llama_cpp.llama_sampler_chain_add(chain, stage)

    def pick(self, logits: Logits, mask: Mask, history: list[int]) -> int:
        if self._tuning.logits_processor or self._tuning.logit_bias:
            logits = self._processed(logits, mask, history)
        # Listing the candidates takes ten times as long as this.
        if self._takes_likeliest and allows(mask, likeliest := int(logits.argmax())):
            return likeliest
        allowed = tokens_in(mask)
        if not allowed.size:
            raise BackendError("no token of this model's vocabulary can continue the text")
        if self._takes_likeliest:
            return int(allowed[logits[allowed].argmax()])
        for token in history[self._seen :]:
            self._accept(token)
        self._seen = len(history)
        candidates, selected = self._apply(allowed, logits[allowed])
        return int(candidates["id"][selected])

    def _processed(self, logits: Logits, mask: Mask, history: list[int]) -> Logits:
        """The caller's logits processors and bias run ahead of the mask."""
        input_ids, scores = np.array([*self._prompt, *history], np.intc), logits.copy()
        run_processors(self._tuning.logits_processor, input_ids, scores)
        scores[self._biased] += self._biases
        check_some_token(scores[tokens_in(mask)])
        return scores


class GrammarGuide(_NativeSampler, Guide):
    """llama.cpp's GBNF engine. It aborts the process if it accepts a token outside its mask."""

    def __init__(
        self, llm: llama_cpp.Llama, gbnf: str, tokenizer: Tokenizer, named: Collection[int] = ()
    ) -> None:
        vocab = llama_cpp.llama_model_get_vocab(llm.model)
        assert vocab is not None
        handle = llama_cpp.llama_sampler_init_grammar(vocab, gbnf.encode(), b"root")
        if not handle:
            raise BackendError("llama.cpp could not load the constraint's GBNF grammar")
        super().__init__(handle)
        # llama.cpp would let a control token match as its spelling, though it prints nothing.
        self._printable = tokenizer.printable.copy()
        self._printable[list(named)] = True
        self._mask: Mask | None = None

    def mask(self) -> Mask:
        if self._mask is None:
            allowed, tokens = self._printable.copy(), np.flatnonzero(self._printable)
            allowed[tokens] = self._apply(tokens, 0.0)[0]["logit"] == 0
            self._mask = pack(allowed)
        return self._mask

    def accept(self, token: int) -> bool:
        if is_allowed := allows(self.mask(), token):
            self._accept(token)
            self._mask = None
        return is_allowed
