"""The logits processor that goes into llama-cpp-python's own calls."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

import numpy as np
from llama_cpp import Llama, LogitsProcessorList
from numpy.typing import NDArray

from llamarail._backends.llama.loading import check_decoder_only
from llamarail._backends.llama.tokenizer import LlamaTokenizer
from llamarail._decode.guide import MaskGuide
from llamarail._decode.sequence import Sequence
from llamarail._engine.matcher import Matcher
from llamarail._engine.vocabulary import Vocabulary, without_long_tokens
from llamarail._errors import BackendError, warn, warn_closed
from llamarail_jit import compiler

Tokens = NDArray[np.intc]
Scores = NDArray[np.single]
Processor = Callable[[Tokens, Scores], Scores]


class LogitsProcessor(LogitsProcessorList):
    """Masks each step's logits. It serves one generation at a time, and any number in turn."""

    def __init__(
        self,
        new_matcher: Callable[[Vocabulary], Matcher],
        llm: Llama,
        *,
        before: Iterable[Processor] = (),
        on_limit: Literal["raise", "close"] = "raise",
        max_tokens: int | None = None,
    ) -> None:
        if not isinstance(llm, Llama):
            raise TypeError(f"expected a llama_cpp.Llama, not {type(llm).__name__}")
        if on_limit not in ("raise", "close"):
            raise ValueError(f'on_limit must be "raise" or "close", not {on_limit!r}')
        if max_tokens is not None and (type(max_tokens) is not int or max_tokens < 1):
            raise ValueError(f"max_tokens must be a positive integer, not {max_tokens!r}")
        self._before = tuple(before)
        if not all(map(callable, self._before)):
            raise TypeError("before must be a list of logits processors")
        check_decoder_only(llm)
        if compiler.NUMBA_ERROR is not None:
            warn(f"Numba cannot be imported ({compiler.NUMBA_ERROR}), so masks will be slow")
        vocab = Vocabulary.from_llama(llm)
        tokenizer = LlamaTokenizer(llm, without_long_tokens(vocab))
        matcher = new_matcher(tokenizer.vocab)

        def start(prompt_length: int) -> Sequence:
            _refuse_drafts(llm)
            matcher.reset()
            guide = MaskGuide(matcher, close=on_limit == "close")
            room = llm.n_ctx() - prompt_length if guide.closer else sys.maxsize
            return Sequence(guide, tokenizer, room=room, max_tokens=max_tokens)

        self._masker = _Masker(start, min(tokenizer.end_tokens))
        self._llm, self._held = llm, _tokens_held(llm)
        super().__init__([partial(self._masker.step, self._before)])

    @property
    def finish_reason(self) -> Literal["closed"] | None:
        """`"closed"` if the budget overruled the model's choice in the latest generation."""
        return "closed" if self._masker.sequence.was_closed else None

    def reset(self) -> None:
        """Start a new text at the next step, even if its prompt continues a text that was cut."""
        self._masker.seen = None

    def raise_if_failed(self) -> None:
        """Raise, once, the error or Ctrl-C that ended a generation. llama.cpp cannot pass it on.

        It also raises if the model has been used since the last call, and this processor has not.
        """
        error, self._masker.error = self._masker.error, None
        has_run, self._masker.has_run = self._masker.has_run, False
        before, self._held = self._held, _tokens_held(self._llm)
        if error is not None:
            raise error
        if not has_run and self._held not in (before, b""):
            raise BackendError(
                "the processor never ran, so the text is not constrained. llama-cpp-python drops "
                "a list of processors beside logit_bias: pass it alone, with any others in before="
            )

    def extend(self, others: Iterable[Processor]) -> LogitsProcessorList:  # type: ignore[override]
        """A new list in which `others` also run ahead of the mask. This one is left as it is.

        For `logit_bias`, llama-cpp-python goes on with the result of `extend`, so the usual None
        would switch the mask off.
        """
        return LogitsProcessorList([partial(self._masker.step, (*self._before, *others))])


class _Masker:
    """Follows generations through the inputs alone, as the callback gets no other signal."""

    def __init__(self, start: Callable[[int], Sequence], end_token: int) -> None:
        # The previous input, as bytes: comparing with it is then one memcmp.
        self.seen: bytearray | None = None
        self.error: BaseException | None = None
        self.has_run = False
        self.sequence = start(0)
        self._start = start
        self._end_token = end_token

    def step(self, before: tuple[Processor, ...], input_ids: Tokens, scores: Scores) -> Scores:
        self.has_run = True
        try:
            tokens = np.ascontiguousarray(input_ids, np.intc).data
            if not self._advance(tokens):
                self.sequence = self._start(len(tokens))
                self.seen = bytearray(tokens)
            run_processors(before, input_ids, scores)
            had_closed = self.sequence.was_closed
            self.sequence.restrict(scores)
            if self.sequence.was_closed and not had_closed:
                warn_closed()
            if before:
                check_some_token(scores)
        except BaseException as error:
            # llama.cpp would swallow the error and sample with no mask, so end the text instead.
            self.error = self.error or error
            self.seen = None
            scores[:] = -np.inf
            scores[self._end_token] = 0
        return scores

    def _advance(self, tokens: memoryview) -> bool:
        """Take the newest token, if the input is the previous one plus one allowed token."""
        seen = self.seen
        if seen is None or not tokens:
            return False
        seen += tokens[-1:]
        return seen == tokens and self.sequence.accept(tokens[-1])


def run_processors(processors: Iterable[Processor], input_ids: Tokens, scores: Scores) -> None:
    for processor in processors:
        if (result := processor(input_ids, scores)) is None:
            raise TypeError("a logits processor must return the scores, and one returned None")
        scores[:] = result


def check_some_token(masked_scores: Scores) -> None:
    if not masked_scores.max() > -np.inf:
        raise BackendError(
            "logit_bias or another processor ruled out every token that the constraint "
            "allows, or gave a score that is not a number"
        )


def _tokens_held(llm: Llama) -> bytes:
    return llm.input_ids[: llm.n_tokens].tobytes()


def _refuse_drafts(llm: Llama) -> None:
    if llm.draft_model is not None:
        raise BackendError(
            "a logits processor cannot follow a Llama that has a draft_model: its guesses hide "
            "the position being sampled. Drop the draft_model, or use LlamaCpp(llm)"
        )
