"""llama.cpp's own grammar sampler as a judge, wrapped so that a bad grammar cannot crash it."""

import ctypes
from contextlib import contextmanager

import llama_cpp
import numpy as np

_CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])


class GrammarRefused(Exception):
    """llama.cpp would not load the grammar."""


class NativeJudge:
    """One vocabulary, from a model or a vocabulary-only GGUF file."""

    def __init__(self, path):
        self.llm = llama_cpp.Llama(str(path), vocab_only=True, verbose=False, n_threads=1)
        self.vocab = llama_cpp.llama_model_get_vocab(self.llm.model)
        self.candidates = np.zeros(self.llm.n_vocab(), _CANDIDATE)
        self.candidates["id"] = np.arange(len(self.candidates))
        self.eos = self.llm.token_eos()

    def tokenize(self, text):
        return self.llm.tokenize(text.encode(), add_bos=False, special=False)

    @contextmanager
    def load(self, grammar):
        """A cursor at the start of the text. Raises `GrammarRefused`."""
        sampler = llama_cpp.llama_sampler_init_grammar(self.vocab, grammar.encode(), b"root")
        if not sampler:
            raise GrammarRefused(grammar[:2000])
        try:
            yield NativeCursor(self, sampler)
        finally:
            llama_cpp.llama_sampler_free(sampler)

    def accepts(self, grammar, text):
        with self.load(grammar) as cursor:
            return cursor.accepts(text)


class NativeCursor:
    def __init__(self, judge, sampler):
        self._judge = judge
        self._sampler = sampler
        self._one = np.zeros(1, _CANDIDATE)
        self._one_array = _as_array(self._one)

    @property
    def is_accepting(self):
        return self.allows(self._judge.eos)

    def accepts(self, text):
        """Whether the text completes a match from here. The cursor stays where it is."""
        sampler = llama_cpp.llama_sampler_clone(self._sampler)
        try:
            fork = NativeCursor(self._judge, sampler)
            return all(map(fork.accept, self._judge.tokenize(text))) and fork.is_accepting
        finally:
            llama_cpp.llama_sampler_free(sampler)

    def allows(self, token):
        """Check one token, which is far cheaper than a mask."""
        self._one[0] = (token, 0, 0)
        llama_cpp.llama_sampler_apply(self._sampler, self._one_array)
        return bool(self._one[0]["logit"] == 0)

    def accept(self, token):
        """Take a token if it is allowed. llama.cpp aborts the process on any other."""
        if not self.allows(token):
            return False
        llama_cpp.llama_sampler_accept(self._sampler, token)
        return True

    def mask(self):
        """Mask the whole vocabulary, as llama-cpp-python does at each step. Returns logits."""
        candidates = self._judge.candidates
        candidates["logit"] = 0
        llama_cpp.llama_sampler_apply(self._sampler, _as_array(candidates))
        return candidates["logit"]

    def allowed_tokens(self):
        return np.flatnonzero(self.mask() == 0)


def _as_array(candidates):
    data = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
    array = llama_cpp.llama_token_data_array(data=data, size=len(candidates), selected=-1)
    return ctypes.pointer(array)
