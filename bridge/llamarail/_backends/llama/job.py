"""One request, as the scheduler sees it."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Iterator
from contextlib import contextmanager

from llamarail._backends.llama.cache import WORTH_KEEPING
from llamarail._backends.llama.prompter import TokenizedChat
from llamarail._decode.costs import DraftCost
from llamarail._decode.sequence import Logits, Sampler, Sequence
from llamarail._errors import BackendError

# A stream runs this many tokens ahead of its reader, and then gives up its slot.
_BACKLOG = 64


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


class ReadingJob(Job):
    """Only puts tokens into the cache, for a later job to start from."""

    _was_read = False

    @property
    def is_done(self) -> bool:
        return self._was_read

    def _draft(self, cost: DraftCost) -> list[int]:
        return []

    def _advance(self, rows: list[Logits], draft: list[int]) -> None:
        self._was_read = True


class WritingJob(Job):
    def __init__(
        self,
        prompt: TokenizedChat,
        sequence: Sequence,
        sampler: Sampler,
        *,
        is_streamed: bool,
    ) -> None:
        super().__init__(prompt)
        sequence.write_forced()
        self.tokens.extend(sequence.tokens)
        self.sequence = sequence
        self._sampler = sampler
        self._is_streamed = is_streamed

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
