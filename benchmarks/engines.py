"""Each engine behind one interface: compile a constraint, then fill masks and accept tokens."""

import ctypes
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import llama_cpp
import numpy as np

import llamarail as lr
from llamarail._engine import utf8
from llamarail._regex import unicode
from llamarail._schema.spelling import KeyOrder, spell_set


class Cursor(NamedTuple):
    fill: Callable[[], object]
    accept: Callable[[int], object]


class RefusedError(Exception):
    pass


def load_vocabulary(path: Path) -> llama_cpp.Llama:
    return llama_cpp.Llama(str(path), vocab_only=True, verbose=False)


class Tokenizer:
    def __init__(self, llm: llama_cpp.Llama) -> None:
        self.llm = llm
        self.vocab = lr.Vocabulary.from_llama(self.llm)
        self.end = self.llm.token_eos()

    def encode(self, text: str) -> list[int]:
        return [*self.llm.tokenize(text.encode(errors="replace"), add_bos=False), self.end]


class Engine:
    """`schema` and `regex` compile, and return a function that starts a text."""

    name: str

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.bitmask = np.zeros((1, -(-len(tokenizer.vocab) // 32)), np.int32)

    def schema(self, schema: Any) -> Callable[[], Cursor]:
        raise NotImplementedError

    def forget(self) -> None:
        """Empty any cache that one schema could leave for the next."""

    def allows(self, token: int) -> bool:
        return bool(int(self.bitmask[0, token >> 5]) >> (token & 31) & 1)


class Llamarail(Engine):
    name = "llamarail"
    key_order: KeyOrder = "declared"

    def schema(self, schema: Any) -> Callable[[], Cursor]:
        try:
            return self.starter(
                lr.json_schema(
                    schema, whitespace="flexible", extra_keys=True, key_order=self.key_order
                )
            )
        except lr.ConstraintError as error:
            raise RefusedError(error) from None

    def regex(self, pattern: str) -> Callable[[], Cursor]:
        return self.starter(lr.regex(pattern))

    def lark(self, grammar: str) -> Callable[[], Cursor]:
        return self.starter(lr.lark(grammar))

    def starter(self, constraint: lr.Constraint[Any]) -> Callable[[], Cursor]:
        def start() -> Cursor:
            matcher = constraint.matcher(self.tokenizer.vocab)
            return Cursor(
                partial(matcher.fill_next_token_bitmask, self.bitmask), matcher.accept_token
            )

        return start

    def forget(self) -> None:
        unicode.fold_case.cache_clear()
        utf8.read_character.cache_clear()
        spell_set.cache_clear()


class AnyKeyOrder(Llamarail):
    name = "llamarail, any order"
    key_order = "any"


class Llguidance(Engine):
    name = "llguidance"

    def __init__(self, tokenizer: Tokenizer) -> None:
        import llguidance.llamacpp

        super().__init__(tokenizer)
        self._matcher = llguidance.LLMatcher
        vocab = llama_cpp.llama_model_get_vocab(tokenizer.llm.model)
        self._tokens = llguidance.llamacpp.lltokenizer_from_vocab(vocab)

    def schema(self, schema: Any) -> Callable[[], Cursor]:
        try:
            return self._starter(self._matcher.grammar_from_json_schema(json.dumps(schema)))
        except ValueError as error:
            raise RefusedError(error) from None

    def regex(self, pattern: str) -> Callable[[], Cursor]:
        return self._starter(self._matcher.grammar_from_regex(pattern))

    def lark(self, grammar: str) -> Callable[[], Cursor]:
        return self._starter(self._matcher.grammar_from_lark(grammar))

    def _starter(self, grammar: str) -> Callable[[], Cursor]:
        first = self._matcher(self._tokens, grammar, log_level=0)
        if first.is_error():
            raise RefusedError(first.get_error())
        address, size = self.bitmask.ctypes.data, self.bitmask.nbytes

        def start() -> Cursor:
            matcher = first.deep_copy()  # Its rawest calls, which skip the checks in Python.
            return Cursor(
                partial(matcher.unsafe_compute_mask_ptr, address, size), matcher.consume_token
            )

        return start


class XGrammar(Engine):
    name = "XGrammar"

    def __init__(self, tokenizer: Tokenizer) -> None:
        import torch
        import xgrammar

        super().__init__(tokenizer)
        info = xgrammar.TokenizerInfo(list(tokenizer.vocab.pieces), stop_token_ids=[tokenizer.end])
        self._compiler = xgrammar.GrammarCompiler(info, max_threads=1, cache_enabled=False)
        self._matcher = xgrammar.GrammarMatcher
        self._tensor = torch.from_numpy(self.bitmask)

    def schema(self, schema: Any) -> Callable[[], Cursor]:
        try:
            grammar = self._compiler.compile_json_schema(json.dumps(schema), strict_mode=False)
        except RuntimeError as error:
            raise RefusedError(error) from None

        def start() -> Cursor:
            matcher = self._matcher(grammar)
            return Cursor(
                partial(matcher.fill_next_token_bitmask, self._tensor), matcher.accept_token
            )

        return start


class OutlinesCore(Engine):
    name = "outlines-core"

    def __init__(self, tokenizer: Tokenizer) -> None:
        import outlines_core

        super().__init__(tokenizer)
        self._core = outlines_core
        ids: dict[bytes, list[int]] = {}
        for token, piece in enumerate(tokenizer.vocab.pieces):
            if piece:
                ids.setdefault(piece, []).append(token)
        self._vocab = outlines_core.Vocabulary(tokenizer.end, ids)

    def schema(self, schema: Any) -> Callable[[], Cursor]:
        try:
            pattern = self._core.json_schema.build_regex_from_schema(json.dumps(schema))
            index = self._core.Index(pattern, self._vocab)
        except (TypeError, ValueError) as error:
            raise RefusedError(error) from None

        def start() -> Cursor:
            guide = self._core.Guide(index)
            return Cursor(
                partial(guide.write_mask_into, self.bitmask.ctypes.data, self.bitmask.size, 4),
                lambda token: token == self.tokenizer.end or guide.advance(token, False),
            )

        return start


class LlamaCppSampler(Engine):
    """llama.cpp's grammar sampler, on llama-cpp-python's conversion of the schema."""

    name = "llama.cpp"

    def __init__(self, tokenizer: Tokenizer) -> None:
        from llama_cpp._internals import LlamaTokenDataArray

        super().__init__(tokenizer)
        self._candidates = LlamaTokenDataArray(n_vocab=len(tokenizer.vocab))
        self._zeros = np.zeros(len(tokenizer.vocab), np.float32)

    def schema(self, schema: Any) -> Callable[[], Cursor]:
        try:
            grammar = llama_cpp.llama_grammar.json_schema_to_gbnf(json.dumps(schema))
        except Exception as error:  # The converter raises whatever it trips over.
            raise RefusedError(error) from None
        vocab = llama_cpp.llama_model_get_vocab(self.tokenizer.llm.model)

        def start() -> Cursor:
            sampler = llama_cpp.llama_sampler_init_grammar(vocab, grammar.encode(), b"root")
            if not sampler:
                raise RefusedError("llama.cpp cannot read the converted grammar")

            def fill() -> None:
                self._candidates.copy_logits(self._zeros)
                llama_cpp.llama_sampler_apply(sampler, ctypes.byref(self._candidates.candidates))

            return Cursor(fill, partial(llama_cpp.llama_sampler_accept, sampler))

        return start

    def allows(self, token: int) -> bool:
        return bool(self._candidates.candidates_data.logit[token] == 0)
