"""One in-process generation, token by token: the thoughts, if any, and then the answer."""

from collections.abc import Generator, Iterator
from typing import Literal

import numpy as np
from llama_cpp import Llama
from numpy.typing import NDArray

from llamarail._backends.base import Ending
from llamarail._backends.llama.context import Context, check_open
from llamarail._backends.llama.guides import Guide
from llamarail._backends.llama.jump import tokens_in
from llamarail._backends.llama.samplers import TokenIds, TokenSampler
from llamarail._backends.llama.tokenizer import Tokenizer
from llamarail._backends.results import Step
from llamarail._chat.thinking import Thinking
from llamarail._decode.budget import check_budget
from llamarail._decode.settings import Settings


class Decoding:
    """Iterate over `steps()` to run it. `ending` then says how it went."""

    def __init__(
        self,
        llm: Llama,
        tokenizer: Tokenizer,
        prompt: list[int],
        room: int,
        guide: Guide,
        settings: Settings,
        thinking: Thinking | None,
    ) -> None:
        self._llm = llm
        self._tokenizer = tokenizer
        self.thinking = thinking
        self._pieces = self._tokenizer.vocab.pieces
        self._context = Context(llm, prompt)
        self._sampler = TokenSampler(llm, settings)
        self._guide = guide
        self._settings = settings
        self._prompt_length = len(prompt)
        self._reason: Literal["stop", "closed", "length"] = "stop"
        # The tokens that the shortest answer needs, which thoughts must leave.
        self._reserve = guide.closer.tokens_needed() if guide.closer else 0
        if thinking:
            # A marker written for the model takes room in the context, but is not charged for.
            self._closing = self._tokenizer.fragment(thinking.closing)
            room -= len(self._closing)
        self._budget = self._left = check_budget(self._reserve, settings.max_tokens, room)

    @property
    def ending(self) -> Ending:
        return Ending(self._reason, self._prompt_length, self._budget - self._left)

    def steps(self, *, jump_forward: bool) -> Iterator[Step]:
        for step in self._think_then_answer(jump_forward):
            yield step
            check_open(self._llm)  # The caller may have closed it meanwhile.

    def _think_then_answer(self, jump_forward: bool) -> Iterator[Step]:
        if self.thinking:
            for token in (yield from self._think(self.thinking)):
                self._context.append(token)
                yield Step(self._tokenizer.spelling(token), True, 1, is_thought=True)
        if self._reason != "length":
            yield from self._answer(jump_forward)

    def _think(self, thinking: Thinking) -> Generator[Step, None, list[int]]:
        """Sample freely, and return the tokens that remain to be written to shut the block."""
        tokenizer, marker = self._tokenizer, thinking.end
        # Either marker may be a control token, and no other control token belongs in thoughts.
        markers = tokenizer.fragment(thinking.opening + marker)
        allowed = np.union1d(tokenizer.printable, markers).astype(int)
        end = marker.encode()
        recent = b""
        while self._budget - self._left != self._settings.thinking_budget:
            if self._left <= self._reserve:
                self._reason = "closed" if self._guide.closer else "length"
                return self._closing if self._guide.closer else []
            logits = self._context.logits()
            token = self._sampler.pick(logits, allowed)
            if token in tokenizer.end_tokens:
                break
            piece = tokenizer.spelling(token)
            recent = recent[-len(end) :] + piece
            overhang = recent.partition(end)[2]
            if overhang.strip():
                # The token runs on into the answer, unchecked: write only the marker's part of it.
                rest = piece.removesuffix(overhang).decode(errors="ignore") + thinking.after_end
                return min(tokenizer.fragment(rest), self._closing, key=len)
            self._write(token)
            overridden = self._overridden(logits, allowed)
            yield Step(piece, False, len(allowed), overridden, is_thought=True)
            if end in recent:
                return [] if overhang else tokenizer.fragment(thinking.after_end)
        return self._closing

    def _answer(self, jump_forward: bool) -> Iterator[Step]:
        guide, end_tokens = self._guide, self._tokenizer.end_tokens
        forced: list[int] = []
        while True:
            allowed = guide.allowed()
            if jump_forward and not forced:
                forced = (guide.forced() or self._only_choice(allowed))[::-1]
            if forced and self._fits(forced[-1]):
                token = forced.pop()
                step = Step(self._pieces[token], True, len(allowed))
            else:
                forced = []
                token, step = self._sample(allowed)
            if token in end_tokens:
                yield step
                return
            if not self._left:
                self._reason = "length"
                return
            guide.accept(token)
            self._write(token)
            yield step

    def _only_choice(self, allowed: TokenIds) -> list[int]:
        """The next token if there is no other, or if the text can only end."""
        end_tokens = self._tokenizer.end_tokens
        if len(allowed) == 1 or (len(allowed) <= len(end_tokens) and end_tokens >= set(allowed)):
            return [int(token) for token in allowed[:1]]
        return []

    def _sample(self, allowed: TokenIds) -> tuple[int, Step]:
        logits = self._context.logits()
        # The budget is tried only on the token drawn, so it changes nothing until it binds.
        token = self._sampler.pick(logits, allowed)
        if not self._fits(token):
            assert self._guide.closer
            allowed = tokens_in(self._guide.closer.mask(self._left))
            token = self._sampler.pick(logits, allowed)
        return token, Step(
            self._pieces[token], False, len(allowed), self._overridden(logits, allowed)
        )

    def _fits(self, token: int) -> bool:
        """Whether a token leaves room to finish. If it does not, the budget has bound."""
        closer = self._guide.closer
        if (
            closer
            and token not in self._tokenizer.end_tokens
            and not closer.fits(token, self._left)
        ):
            self._reason = "closed"
            return False
        return True

    def _overridden(self, logits: NDArray[np.single], allowed: TokenIds) -> bytes | None:
        favourite = int(logits.argmax())
        place = np.searchsorted(allowed, favourite)
        is_allowed = place < len(allowed) and allowed[place] == favourite
        return None if is_allowed else self._tokenizer.spelling(favourite)

    def _write(self, token: int) -> None:
        self._context.append(token)
        self._sampler.accept(token)
        self._left -= 1
