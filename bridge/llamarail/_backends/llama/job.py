"""One request, as the scheduler runs it and as its caller reads it."""

import codecs
from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator
from contextlib import contextmanager

from llamarail._backends.llama.cache import WORTH_KEEPING
from llamarail._backends.llama.prompter import TokenizedChat
from llamarail._decode.drafts import DraftCost
from llamarail._decode.sequence import Logits, Sampler, Sequence, Step
from llamarail._decode.thinking import ThinkingMarkers, ThoughtFilter
from llamarail._errors import BackendError
from llamarail._tasks.transcript import Ending, Piece

# A stream runs this many tokens ahead of its reader, and then gives up its slot.
_BACKLOG = 64

_new_decoder = codecs.getincrementaldecoder("utf-8")


class Job(ABC):
    def __init__(self, prompt: TokenizedChat) -> None:
        self.prompt = array("i", prompt.tokens)
        # What the model must have read before its logits are wanted.
        self.tokens = array("i", prompt.tokens)
        self.tiles, self.prefix_length = prompt.tiles, prompt.prefix_length
        self.was_admitted = False
        # The lengths, in rising order, at which to keep a snapshot on the way through the prompt.
        self.snapshots: list[int] = []
        self.error: BaseException | None = None
        # The scheduler notices at its next step. Any thread may set it, even in a finalizer.
        self.is_cancelled = False

    @property
    @abstractmethod
    def is_done(self) -> bool: ...

    @abstractmethod
    def _draft(self, cost: DraftCost) -> list[int]: ...

    @abstractmethod
    def _advance(self, rows: list[Logits], draft: list[int]) -> None: ...

    @property
    def is_over(self) -> bool:
        return bool(self.is_done or self.error or self.is_cancelled)

    @property
    def wants_steps(self) -> bool:
        return not self.is_over

    @property
    def has_news(self) -> bool:
        """Whether the caller has something to read: new tokens of a stream, or the end."""
        return self.is_over

    def cancel(self) -> None:
        self.is_cancelled = True

    def plan_snapshots(self, cached: int, shared: int) -> None:
        """Plan a snapshot wherever other prompts are known, or likely, to diverge from this one."""
        self.snapshots = []
        for length in sorted({self.prefix_length, min(shared, len(self.prompt) - 1)}):
            if length >= max([cached, *self.snapshots]) + WORTH_KEEPING:
                self.snapshots.append(length)

    def draft(self, cost: DraftCost) -> list[int]:
        """More tokens to read after `tokens`, each for its own row of logits."""
        with self.recording_errors():
            return self._draft(cost)
        return []

    def advance(self, rows: list[Logits], draft: list[int]) -> None:
        """Take the logits, and move `tokens` on. Row n follows n tokens of the draft."""
        with self.recording_errors():
            self._advance(rows, draft)

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error = error
        except BaseException:
            self.error = BackendError("the generation was interrupted half way through a step")
            raise


class WritingJob(Job):
    def __init__(
        self,
        prompt: TokenizedChat,
        sequence: Sequence,
        sampler: Sampler,
        thinking: ThinkingMarkers | None,
        *,
        is_streamed: bool,
    ) -> None:
        super().__init__(prompt)
        sequence.write_forced()
        self.tokens.extend(sequence.tokens)
        self.sequence = sequence
        self._sampler = sampler
        self._is_streamed = is_streamed
        self.was_read_to_end = False
        self._thoughts = thinking and ThoughtFilter(thinking)
        # Thoughts are free bytes, and a budget may cut them inside a character.
        self._thought_decoder = _new_decoder("ignore")
        self._answer_decoder = _new_decoder("replace")

    @property
    def is_done(self) -> bool:
        return self.sequence.reason is not None

    @property
    def wants_steps(self) -> bool:
        is_ahead = self._is_streamed and len(self.sequence.steps) >= _BACKLOG
        return not (self.is_over or is_ahead)

    @property
    def has_news(self) -> bool:
        return self.is_over or (self._is_streamed and bool(self.sequence.steps))

    def events(self) -> Iterator[Piece | Ending]:
        """The text of the steps so far, and then the ending if there is one."""
        return (event for event in self.steps_and_events() if not isinstance(event, Step))

    def steps_and_events(self) -> Iterator[Step | Piece | Ending]:
        sequence = self.sequence
        was_over = self.is_over  # Another thread may add the last steps while these are read.
        while sequence.steps:
            yield (step := sequence.steps.popleft())
            if not step.is_thought:
                text = self._answer_decoder.decode(step.piece)
                yield Piece(
                    text,
                    probability=step.probability,
                    rivals=step.rivals,
                    features=step.features,
                    prompt_tokens=len(self.prompt),
                )
            elif self._thoughts and not self._thoughts.is_over:
                text = self._thoughts.add(self._thought_decoder.decode(step.piece))
                yield Piece(text, is_thought=True)
        if was_over:
            self.was_read_to_end = True
            if sequence.reason is None:
                raise self.error or BackendError("the generation was cancelled")
            yield Ending(sequence.reason, len(self.prompt), sequence.spent, sequence.cycle)

    def _draft(self, cost: DraftCost) -> list[int]:
        return self.sequence.draft(cost)

    def _advance(self, rows: list[Logits], draft: list[int]) -> None:
        """Sample from each row in turn, while the draft agrees with what has been written.

        Each token is drawn from its own row as usual, so a draft changes only the number of steps.
        """
        sequence, start = self.sequence, len(self.sequence.tokens)
        while not self.is_over and (new := sequence.tokens[start:]) == draft[: len(new)]:
            sequence.advance(rows[len(new)], self._sampler)
        self.tokens.extend(sequence.tokens[start:])
