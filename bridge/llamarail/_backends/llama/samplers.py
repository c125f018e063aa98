"""llama.cpp's own samplers, run on a chosen set of tokens."""

from collections.abc import Collection
from typing import Any

import numpy as np
from llama_cpp import Llama

from llamarail._backends.llama import native
from llamarail._backends.llama.callback import check_some_token, run_processors
from llamarail._decode.guide import Guide
from llamarail._decode.sequence import Logits
from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.masks import allows, pack, tokens_in
from llamarail._errors import BackendError
from llamarail._tasks.settings import Settings
from llamarail_jit.dfa import Mask

# How many tokens Mirostat 1 estimates from, as in its paper.
_MIROSTAT_TOKENS = 100


class TokenSampler:
    """Draws tokens as `create_completion` does, but from those that a mask allows."""

    def __init__(self, llm: Llama, settings: Settings, prompt: list[int]) -> None:
        self._tuning = tuning = settings.tuning
        tuning.check_tokens(size := llm.n_vocab())
        self._prompt = prompt
        self._biased = np.array(list(tuning.logit_bias), np.intp)
        self._biases = np.array(list(tuning.logit_bias.values()), np.single)
        penalties = (settings.repeat_penalty, tuning.frequency_penalty, tuning.presence_penalty)
        self._takes_likeliest = settings.temperature == 0 and penalties == (1, 0, 0)
        self._seen = 0
        first = {"penalties": (size, llm.last_n_tokens_size, *penalties)}
        self._chain = native.Sampler.chain(first | _drawing_stages(settings, size))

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
            self._chain.accept(token)
        self._seen = len(history)
        candidates, selected = self._chain.apply(allowed, logits[allowed])
        return int(candidates["id"][selected])

    def _processed(self, logits: Logits, mask: Mask, history: list[int]) -> Logits:
        """The caller's logits processors and bias run ahead of the mask."""
        input_ids, scores = np.array([*self._prompt, *history], np.intc), logits.copy()
        run_processors(self._tuning.logits_processor, input_ids, scores)
        scores[self._biased] += self._biases
        check_some_token(scores[tokens_in(mask)])
        return scores


def _drawing_stages(settings: Settings, vocabulary_size: int) -> dict[str, tuple[Any, ...]]:
    tuning, seed = settings.tuning, native.seed_or_random(settings.seed)
    rates = tuning.mirostat_tau, tuning.mirostat_eta
    if settings.temperature == 0:
        return {"greedy": ()}
    if tuning.mirostat_mode == 1:
        return {"mirostat": (vocabulary_size, seed, *rates, _MIROSTAT_TOKENS)}
    if tuning.mirostat_mode == 2:
        return {"mirostat_v2": (seed, *rates)}
    return {
        "top_k": (settings.top_k,),
        "typical": (tuning.typical_p, 1),
        "top_p": (settings.top_p, 1),
        "min_p": (settings.min_p, 1),
        "temp": (settings.temperature,),
        "dist": (seed,),
    }


class GrammarGuide(Guide):
    """llama.cpp's GBNF engine. It aborts the process if it accepts a token outside its mask."""

    def __init__(
        self, llm: Llama, gbnf: str, tokenizer: Tokenizer, named: Collection[int] = ()
    ) -> None:
        self._grammar = native.Sampler.grammar(llm, gbnf)
        # llama.cpp would let a control token match as its spelling, though it prints nothing.
        self._printable = tokenizer.printable.copy()
        self._printable[list(named)] = True
        self._mask: Mask | None = None

    def mask(self) -> Mask:
        if self._mask is None:
            allowed, tokens = self._printable.copy(), np.flatnonzero(self._printable)
            allowed[tokens] = self._grammar.apply(tokens, 0.0)[0]["logit"] == 0
            self._mask = pack(allowed)
        return self._mask

    def accept(self, token: int) -> bool:
        if is_allowed := allows(self.mask(), token):
            self._grammar.accept(token)
            self._mask = None
        return is_allowed
