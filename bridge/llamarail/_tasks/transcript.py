"""`Transcript`: what a back end gives back for a request."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from llamarail._chat.markers import overlap_start
from llamarail._decode.confidence import Rival
from llamarail._decode.cursor import Cursor
from llamarail._grounding.readings import Part
from llamarail._tasks.request import Request
from llamarail._tasks.results import Partial

Features = NDArray[np.single]


@dataclass(frozen=True)
class Piece:
    """Whole characters of the answer, or of the thoughts before it, without their markers."""

    text: str
    is_thought: bool = False
    # That of the token which wrote it, if the back end can tell.
    probability: float | None = None
    rivals: Sequence[Rival] = ()
    features: Features | None = None
    # The prompt's length, if the back end tells it before the end.
    prompt_tokens: int = 0


@dataclass(frozen=True)
class Ending:
    """Why a generation stopped. `"length"` means that the tokens or the context ran out."""

    reason: Literal["stop", "closed", "length"]
    prompt_tokens: int
    completion_tokens: int
    # The text that the model kept repeating, if that is why it was stopped.
    cycle: str | None = None


@dataclass(frozen=True)
class Restart:
    """The back end has lost the reply so far, and writes it anew."""

    cause: Exception


Event = Piece | Ending | Restart
Events = Generator[Event, None, None]


class Token(NamedTuple):
    """A token of the answer. One that wrote no whole character is part of the next."""

    # Where it ends in the bytes that the model wrote.
    end: int
    probability: float
    rivals: Sequence[Rival] = ()


class Transcript:
    """Puts the pieces of a reply together, without the frame and in the constraint's spelling."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self._was_shown = False
        self._start()

    def _start(self) -> None:
        request = self.request
        self.thoughts = "" if request.settings.thinks else None
        self.ending: Ending | None = None
        self._respeller = request.respelling.respeller() if request.respelling else None
        self.parts: list[Part] = self._respeller.parts if self._respeller else []
        self.tokens: list[Token] = []
        # For each token that has them, where it ends in the written bytes, and its features.
        self._features: list[tuple[int, Features]] = []
        # The end of the text, while it may be the frame's closing.
        self._held = ""
        self._written = 0
        # The probability of the tokens since the last one that wrote a character.
        self._carried: float | None = None
        # What the partials so far have shown, and how many parts that is.
        self._shown, self._shown_parts = "", 0

    @property
    def text(self) -> str:
        return b"".join(part.own for part in self.parts).decode()

    def add(self, event: Event) -> None:
        if isinstance(event, Restart):
            if self._was_shown:  # A stream cannot take back its text.
                raise event.cause
            self._start()
        elif isinstance(event, Ending):
            self.ending = event
            if self._carried is not None:  # The end token.
                self.tokens.append(Token(self._written + len(self._held) + 1, self._carried))
            self._write(self._held if event.reason == "length" else "")
            if self._respeller:
                self._respeller.finish()
        elif event.is_thought:
            self.thoughts = ((self.thoughts or "") + event.text).lstrip()
        else:
            self._add_to_answer(event)

    def read(self, events: Iterable[Event]) -> "Transcript":
        for event in events:
            self.add(event)
        return self

    def step(self, event: Event) -> Partial[Any] | None:
        """`add`, and the reply so far if it has grown."""
        thoughts = self.thoughts
        self.add(event)
        delta = self.unshown()
        if not delta and thoughts == self.thoughts:
            return None
        self._was_shown = True
        is_json = self.request.constraint.schema is not None
        return Partial(delta, self._shown, self.thoughts, _is_json=is_json)

    def unshown(self) -> str:
        """The text since the last call. It stops at a value that is still ambiguous."""
        settled = list(takewhile(lambda it: not it.is_ambiguous, self.parts[self._shown_parts :]))
        self._shown_parts += len(settled)
        delta = b"".join(part.own for part in settled).decode()
        self._shown += delta
        return delta

    def confidence(self, values: Iterable[tuple[str, int, bytes]]) -> dict[str, float] | None:
        """For the whole text and for each scalar, the product of its tokens' probabilities.

        Each of `values` is a JSON text, after its pointer and its offset in the answer.
        """
        if not self.tokens:
            return None
        written, as_written = self._offsets()
        # A part's doubt counts as one more token, which ends with it.
        doubts = [
            Token(end, it.chance)
            for end, it in zip(written[1:], self.parts, strict=True)
            if it.chance < 1
        ]
        tokens = sorted([*self.tokens, *doubts], key=lambda it: it.end)
        ends, chances, _ = zip(*tokens, strict=True)
        found = {}
        for pointer, offset, text in values:
            for scalar in Cursor(text).scalars:
                # The token that ends a number is a choice about that number too.
                end = as_written(offset + scalar.end) + text[scalar.end - 1 : scalar.end].isdigit()
                first = bisect_right(ends, as_written(offset + scalar.start))
                stop = max(bisect_left(ends, end) + 1, bisect_right(ends, end))
                found[pointer + scalar.pointer] = math.prod(chances[first:stop])
        return found | {"": math.prod(chances)}

    def features_at(self, offsets: Iterable[int]) -> list[Features | None]:
        """For each offset in the answer, those of the first token that the model chose there."""
        _, as_written = self._offsets()
        ends = [end for end, _ in self._features]
        # A token that ends right at the offset, as the space before a number, may be the choice.
        places = (bisect_left(ends, as_written(offset)) for offset in offsets)
        return [self._features[it][1] if it < len(ends) else None for it in places]

    def _offsets(self) -> tuple[list[int], Callable[[int], int]]:
        """Where each part starts as it was written, and the same for any offset in the answer."""
        own = list(accumulate((len(part.own) for part in self.parts), initial=0))
        written = list(accumulate((len(part.written) for part in self.parts), initial=0))

        def as_written(offset: int) -> int:
            index = bisect_right(own, offset) - 1
            return written[index] + offset - own[index]

        return written, as_written

    def _add_to_answer(self, piece: Piece) -> None:
        frame = self.request.frame
        lead = "" if self._written else frame.lead
        text = (self._held + piece.text).removeprefix(lead)
        kept = overlap_start(text, frame.closing)
        self._write(text[:kept])
        self._held = text[kept:]
        if piece.features is not None:
            self._features.append((self._written + len(self._held), piece.features))
        if piece.probability is None:
            return
        before = 1.0 if self._carried is None else self._carried
        self._carried = before * piece.probability
        if piece.text:
            rivals = [
                Rival(it.piece.removeprefix(lead.encode()), before * it.probability)
                for it in piece.rivals
            ]
            self.tokens.append(Token(self._written + len(self._held), self._carried, rivals))
            self._carried = None

    def _write(self, text: str) -> None:
        data = text.encode(errors="replace")
        self._written += len(data)
        if self._respeller:
            self._respeller.add(data)
        elif data:
            self.parts.append(Part(data))
