"""`Sequence`: the rules of one generation, with no model in it."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from llamarail._decode.confidence import Rival, features_of, likeliest, probability_of
from llamarail._decode.cursor import Cursor
from llamarail._decode.drafts import DraftCost, Drafter, Guess
from llamarail._decode.guide import Guide
from llamarail._decode.loops import LoopDetector
from llamarail._decode.thinking import ThinkingPhase
from llamarail._decode.tokenizer import Tokenizer
from llamarail._engine.masks import allows, count_in, tokens_in
from llamarail._errors import TruncatedError
from llamarail_jit import logits as kernels
from llamarail_jit.dfa import Mask

Logits = NDArray[np.single]


class Sampler(Protocol):
    def pick(self, logits: Logits, mask: Mask, history: list[int]) -> int:
        """One of the mask's tokens. The others are never candidates, whatever their logits."""


class Correction(Protocol):
    """Changes the logits of the answer's tokens, in the light of the text so far."""

    def corrected(self, logits: Logits, mask: Mask, cursor: Cursor) -> Logits:
        """The same logits, or a changed copy."""


@dataclass(frozen=True)
class Step:
    """One token of a generation, and why it was written."""

    # The token's bytes, which may be part of a character. An end token has none.
    piece: bytes
    # Whether it was written without asking the model.
    forced: bool
    # How many tokens the mask allowed.
    allowed: int
    # The model's first choice, if the mask ruled it out. Control tokens are spelt out.
    overridden: bytes | None = None
    is_thought: bool = False
    # Its share of the probability of all the allowed tokens.
    probability: float = 1.0
    rivals: tuple[Rival, ...] = ()
    features: Logits | None = None


class Sequence:
    """The thoughts, if any, and then the answer.

    Where llama-cpp-python samples, call `restrict` and `accept` in turn. Otherwise call
    `write_forced` once, and then `advance` with each row of logits until there is a `reason`.

    The guide may allow a `lead` before the answer and a `closing` after it. A token that holds only
    those is not charged for. Each step lists the likeliest of its rivals, up to `top_logprobs`.
    """

    def __init__(
        self,
        guide: Guide,
        tokenizer: Tokenizer,
        *,
        room: int,
        max_tokens: int | None,
        jump_forward: bool = False,
        thinking: ThinkingPhase | None = None,
        drafter: Drafter | None = None,
        corrections: Iterable[Correction] = (),
        loops: LoopDetector | None = None,
        lead: bytes = b"",
        closing: bytes = b"",
        top_logprobs: int = 0,
        features: bool = False,
    ) -> None:
        # All that the model has to read after the prompt. The end token is not among them.
        self.tokens: list[int] = []
        # What was written, for the caller to take.
        self.steps: deque[Step] = deque()
        self.reason: Literal["stop", "closed", "length"] | None = None
        # The text that the model kept repeating, if that is why it was stopped.
        self.cycle: str | None = None
        # Whether the budget has overruled the model.
        self.was_closed = False
        self._guide = guide
        self._tokenizer = tokenizer
        self._pieces = tokenizer.vocab.pieces
        self._jumps = jump_forward
        self._thinking = thinking
        self._drafter = drafter
        self._corrections = list(corrections)
        self._loops = loops
        self._lead, self._closing = lead, closing
        self._top_logprobs = top_logprobs
        self._gives_features = features
        self._answer = Cursor()
        self._guesses: deque[Guess] = deque()
        # The tokens that the shortest answer needs, which thoughts must leave.
        self._reserve = guide.closer.tokens_needed() if guide.closer else 0
        # A marker written for the model takes room in the context, but is not charged for.
        room -= len(thinking.closing) if thinking else 0
        self._budget = self._left = _checked_budget(self._reserve, max_tokens, room)

    @property
    def spent(self) -> int:
        return self._budget - self._left

    def restrict(self, logits: Logits) -> None:
        """Write -inf over each token that may not come next."""
        mask = self._guide.mask()
        apply_mask(mask, logits, len(self._pieces))
        if (closer := self._guide.closer) and (fitting := closer.mask(self._left)) is not mask:
            self.was_closed |= not allows(fitting, int(logits.argmax()))
            apply_mask(fitting, logits, len(self._pieces))

    def accept(self, token: int) -> bool:
        """Move past a token of the answer if it is allowed, and say whether it was."""
        if token in self._tokenizer.end_tokens or not self._guide.accept(token):
            return False
        self._left -= 1
        return True

    def advance(self, logits: Logits, sampler: Sampler) -> None:
        """Write the token that is drawn, and then whatever it forces."""
        if self._thinking:
            self._think(self._thinking, logits, sampler)
        else:
            corrected = logits
            for correction in self._corrections:
                corrected = correction.corrected(corrected, self._guide.mask(), self._answer)
            token, mask = self._draw(corrected, sampler)
            if self._drafter and self._guesses:
                self._drafter.record(self._guesses[0], token == self._guesses[0].token)
            step = Step(
                self._printed(token),
                forced=False,
                allowed=count_in(mask),
                overridden=self._overridden(logits, mask),
                probability=probability_of(token, corrected, mask),
                rivals=self._rivals(token, corrected, mask) if self._top_logprobs else (),
                features=features_of(logits) if self._gives_features else None,
            )
            self._write(token, step)
            self._break_loop()
        self.write_forced()

    def write_forced(self) -> None:
        """Write the tokens that need no logits."""
        if self._thinking:
            self._limit_thoughts(self._thinking)
        while self._jumps and not self._thinking and not self.reason:
            forced = self._guide.forced(self._tokenizer, self._answer.text) or self._only_choice()
            if not forced:
                return
            for token in forced:
                if self.reason or not self._fits(token):
                    return
                self._write(token, Step(self._printed(token), True, count_in(self._guide.mask())))

    def draft(self, cost: DraftCost) -> list[int]:
        """The next tokens, as far as they are likely to save more than they cost.

        The first guess that is too unlikely is still scored, so that a low rate can recover.
        """
        self._guesses.clear()
        if self._drafter is None or self._thinking:
            return []
        chance, chances = 1.0, []
        for guess in islice(self._drafter.guesses(self._answer.text), self._left):
            self._guesses.append(guess)
            chance *= self._drafter.chance(guess)
            chances.append(chance)
            if chance <= cost.per_guess:
                break
        tokens = [guess.token for guess in self._guesses]
        allowed = self._guide.count_allowed(tokens)
        self._guesses = deque(islice(self._guesses, allowed))
        return tokens[: cost.best_length(chances[:allowed])]

    def _draw(self, logits: Logits, sampler: Sampler) -> tuple[int, Mask]:
        mask = self._guide.mask()
        # Only the drawn token is checked against the budget, so an ample budget changes nothing.
        token = sampler.pick(logits, mask, self.tokens)
        if not self._fits(token):
            assert self._guide.closer
            mask = self._guide.closer.mask(self._left)
            token = sampler.pick(logits, mask, self.tokens)
        return token, mask

    def _write(self, token: int, step: Step) -> None:
        if self._ends_answer(token):
            self.steps.append(replace(step, piece=b""))
            self.reason = "closed" if self.was_closed else "stop"
        elif not self._left:
            self.reason = "length"
        else:
            accepted = self.accept(token)
            assert accepted
            self.tokens.append(token)
            self.steps.append(step)
            self._left += not self._answer.text and step.piece == self._lead
            self._answer.read(step.piece)
            if self._guesses and self._guesses.popleft().token != token:
                self._guesses.clear()

    def _ends_answer(self, token: int) -> bool:
        ends, piece = self._tokenizer.end_tokens, self._pieces[token]
        is_closing = bool(piece) and self._closing.startswith(piece)
        return token in ends or (is_closing and allows(self._guide.mask(), min(ends)))

    def _printed(self, token: int) -> bytes:
        """A token's text. A control token that the constraint names appears as its spelling."""
        return b"" if token in self._tokenizer.end_tokens else self._tokenizer.spelling(token)

    def _break_loop(self) -> None:
        """Stop a loop, or leave it only the tokens that the shortest ending needs."""
        if self.reason or not self._loops or not self._loops.finds_loop(self._answer.text):
            return
        if closer := self._guide.closer:
            needed = closer.tokens_needed()
            self._budget, self._left, self.was_closed = self.spent + needed, needed, True
        else:
            self.reason, self.cycle = "length", self._loops.cycle
        self._loops = None

    def _only_choice(self) -> list[int]:
        """The next token if there is no other, or if the text can only end."""
        mask = self._guide.mask()
        # A byte of the closing may have two tokens.
        if count_in(mask) > len(self._tokenizer.end_tokens) + 2 * len(self._closing):
            return []
        allowed: list[int] = tokens_in(mask).tolist()
        return allowed[:1] if len(allowed) == 1 or all(map(self._ends_answer, allowed)) else []

    def _fits(self, token: int) -> bool:
        """Whether a token leaves room to finish. If not, this sets `was_closed`."""
        closer = self._guide.closer
        if not closer or self._ends_answer(token) or closer.fits(token, self._left):
            return True
        self.was_closed = True
        return False

    def _overridden(self, logits: Logits, mask: Mask) -> bytes | None:
        favourite = int(logits.argmax())
        return None if allows(mask, favourite) else self._tokenizer.spelling(favourite)

    def _rivals(self, token: int, logits: Logits, mask: Mask) -> tuple[Rival, ...]:
        shares = likeliest(self._top_logprobs, logits, mask)
        return tuple(Rival(self._printed(it), shares[it]) for it in shares if it != token)

    def _think(self, thinking: ThinkingPhase, logits: Logits, sampler: Sampler) -> None:
        mask = thinking.mask
        token = sampler.pick(logits, mask, self.tokens)
        is_kept, rest = thinking.read(token)
        if is_kept:
            piece, overridden = self._tokenizer.spelling(token), self._overridden(logits, mask)
            chance = probability_of(token, logits, mask)
            self.tokens.append(token)
            self.steps.append(Step(piece, False, count_in(mask), overridden, True, chance))
            self._left -= 1
        if rest is not None:
            self._end_thoughts(rest)

    def _limit_thoughts(self, thinking: ThinkingPhase) -> None:
        if self.spent == thinking.budget:
            self._end_thoughts(thinking.closing)
        elif self._left <= self._reserve and self._guide.closer:
            self.was_closed = True
            self._end_thoughts(thinking.closing)
        elif self._left <= self._reserve:
            self.reason = "length"

    def _end_thoughts(self, closing: list[int]) -> None:
        self._thinking = None
        self.tokens += closing
        spellings = map(self._tokenizer.spelling, closing)
        self.steps += (Step(piece, True, 1, is_thought=True) for piece in spellings)


def _checked_budget(needed: int, max_tokens: int | None, room: int) -> int:
    """The tokens available to a text, after refusing a budget in which none can finish."""
    if max_tokens is not None and max_tokens < needed:
        raise TruncatedError(
            f"max_tokens={max_tokens} is too small: the output needs at least {needed} tokens"
        )
    if room < needed:
        raise TruncatedError(
            f"the context has room for {room} tokens, and the output needs at least {needed} tokens"
        )
    return room if max_tokens is None else min(max_tokens, room)


def apply_mask(mask: Mask, scores: NDArray[np.float32], vocabulary_size: int) -> None:
    """Write -inf in place over each token that `mask` refuses, and over any padding."""
    if not isinstance(scores, np.ndarray) or scores.dtype != np.float32:
        raise TypeError("the logits must be a NumPy array of float32")
    if scores.ndim != 1 or len(scores) < vocabulary_size:
        raise ValueError(
            f"expected one row of {vocabulary_size} logits or more, not {scores.shape}"
        )
    flags = scores.flags
    if not (flags.writeable and flags.aligned) or abs(scores.strides[0]) < scores.itemsize:
        raise ValueError("the logits must be writable and aligned, and must not overlap")
    kernels.apply_mask(mask, scores)
