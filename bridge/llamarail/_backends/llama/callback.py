"""The logits processor that goes into llama-cpp-python's own calls."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

import numpy as np
from llama_cpp import Llama, LogitsProcessorList
from numpy.typing import NDArray

from llamarail._backends.llama.context import check_decoder_only
from llamarail._decode.budget import check_budget, warn_closed
from llamarail._engine.closing import Closer
from llamarail._engine.logits import apply_mask
from llamarail._engine.matcher import Matcher
from llamarail._engine.vocabulary import Vocabulary
from llamarail._errors import BackendError, LlamarailWarning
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
        _refuse_drafts(llm)
        if compiler.NUMBA_ERROR is not None:
            message = f"Numba cannot be imported ({compiler.NUMBA_ERROR}), so masks will be slow"
            warnings.warn(message, LlamarailWarning, stacklevel=3)
        vocab = Vocabulary.from_llama(llm)
        vocab = vocab._without(vocab._long_tokens)
        matcher = new_matcher(vocab)
        self._masker = (
            _ClosingMasker(matcher, vocab, llm, max_tokens)
            if on_limit == "close"
            else _Masker(matcher, vocab, llm)
        )
        super().__init__([partial(self._masker.step, self._before)])

    @property
    def finish_reason(self) -> Literal["closed"] | None:
        """`"closed"` if the budget overruled the model's choice in the latest generation."""
        return "closed" if self._masker.was_closed else None

    def reset(self) -> None:
        """Start a new text at the next step, even if its prompt continues a text that was cut."""
        self._masker.seen = None

    def raise_if_failed(self) -> None:
        """Raise, once, the error or Ctrl-C that ended a generation. llama.cpp cannot pass it on."""
        error, self._masker.error = self._masker.error, None
        if error is not None:
            raise error

    def extend(self, others: Iterable[Processor]) -> LogitsProcessorList:  # type: ignore[override]
        """A new list in which `others` also run ahead of the mask. This one is left as it is.

        For `logit_bias`, llama-cpp-python goes on with the result of `extend`, so the usual None
        would switch the mask off.
        """
        return LogitsProcessorList([partial(self._masker.step, (*self._before, *others))])


class _Masker:
    """Follows generations through the inputs alone, as the callback gets no other signal."""

    def __init__(self, matcher: Matcher, vocab: Vocabulary, llm: Llama) -> None:
        # The previous input, as bytes: comparing with it is then one memcmp.
        self.seen: bytearray | None = None
        self.error: BaseException | None = None
        self.was_closed = False
        self._matcher = matcher
        self._accept: Callable[[int], bool] = matcher.accept_token
        self._llm = llm
        self._size = len(vocab)
        self._end_tokens = frozenset(vocab.eos_ids)

    def step(self, before: tuple[Processor, ...], input_ids: Tokens, scores: Scores) -> Scores:
        try:
            tokens = np.ascontiguousarray(input_ids, np.intc).data
            if not self._advance(tokens):
                self._restart(len(tokens))
                self.seen = bytearray(tokens)
            for processor in before:
                scores[:] = _checked(processor(input_ids, scores))
            self._restrict(scores, len(tokens))
            if before and not scores.max() > -np.inf:
                raise BackendError(
                    "logit_bias or another processor ruled out every token that the constraint "
                    "allows, or gave a score that is not a number"
                )
        except BaseException as error:
            # llama.cpp would swallow the error and sample with no mask, so end the text instead.
            self.error = self.error or error
            self.seen = None
            scores[:] = -np.inf
            scores[min(self._end_tokens)] = 0
        return scores

    def _advance(self, tokens: memoryview) -> bool:
        """Take the newest token, if the input is the previous one plus one allowed token."""
        seen = self.seen
        if seen is None or not tokens:
            return False
        seen += tokens[-1:]
        return seen == tokens and tokens[-1] not in self._end_tokens and self._accept(tokens[-1])

    def _restart(self, prompt_length: int) -> None:
        _refuse_drafts(self._llm)
        self._matcher.reset()

    def _restrict(self, scores: Scores, length: int) -> None:
        apply_mask(self._matcher._mask(), scores, self._size)


class _ClosingMasker(_Masker):
    def __init__(
        self, matcher: Matcher, vocab: Vocabulary, llm: Llama, max_tokens: int | None
    ) -> None:
        super().__init__(matcher, vocab, llm)
        self._max_tokens = max_tokens
        self._restart(0)

    def _restart(self, prompt_length: int) -> None:
        super()._restart(prompt_length)
        self.was_closed = False
        self._closer = Closer(self._matcher)
        self._accept = self._closer.accept_token
        room = self._llm.n_ctx() - prompt_length
        budget = check_budget(self._closer.tokens_needed(), self._max_tokens, room)
        self._last_length = prompt_length + budget

    def _restrict(self, scores: Scores, length: int) -> None:
        super()._restrict(scores, length)
        fitting = self._closer.mask(self._last_length - length)
        if fitting is not self._matcher._mask():
            choice = scores.argmax()
            apply_mask(fitting, scores, self._size)
            if scores[choice] == -np.inf and not self.was_closed:
                self.was_closed = True
                warn_closed(stacklevel=1)


def _checked(scores: Scores | None) -> Scores:
    if scores is None:
        raise TypeError("a logits processor must return the scores, and one returned None")
    return scores


def _refuse_drafts(llm: Llama) -> None:
    if llm.draft_model is not None:
        raise BackendError(
            "a logits processor cannot follow a Llama that has a draft_model: its guesses hide "
            "the position being sampled. Drop the draft_model, or use LlamaCpp(llm)"
        )
